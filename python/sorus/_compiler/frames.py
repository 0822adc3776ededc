"""Starts the walk from the variables of each frame: its arguments, its globals and the cells of its closure."""

from __future__ import annotations

import functools
import gc
import sys
from collections import defaultdict
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType
from typing import Any

from sorus._compiler import optimizers, places
from sorus._compiler.accesses import READ, WHOLE, Access, Scan, nested_in, scan
from sorus._compiler.classes import Class
from sorus._compiler.origins import USER, origin_of_namespace
from sorus._compiler.places import ABSENT, Place
from sorus._compiler.reach import PLAIN
from sorus._compiler.walk import ALL_KEYS, Walk

Variables = dict[str, tuple[int, type]]
"""The identity and class of what a frame's variables hold. The objects themselves would keep tensors alive."""

# What `nn.Module` takes from `__dict__` by a name that the bytecode does not show.
_MODULE_FILES = ("sorus.nn.modules.module", "sorus.nn.modules._registry")
_REGISTRIES = ("_parameters", "_buffers", "_modules")
# Ways to make an object without `__init__`.
_COPYING = ("__new__", "copy", "deepcopy", "load", "loads")


class Frames:
    def __init__(self, journal: list[Place], classes: dict[int, Class]) -> None:
        self.walk = Walk(journal, classes)
        self.options: list[Place] = []
        self.optimizers: dict[int, tuple[Any, str]] = {}
        self._journal = journal
        self._ran: dict[int, CodeType] = {}
        self._started: dict[tuple[int, int], tuple[Scan, str, dict[str, Any]]] = {}
        self._followed: set[tuple[int, str, int]] = set()
        self._functions: defaultdict[int, list[FunctionType]] = defaultdict(list)
        self._cells: defaultdict[int, dict[tuple[str, int], CellType]] = defaultdict(dict)  # by code
        self._nested: set[int] = set()  # the code of the functions that the call may have made
        self._initialized: set[int] = set()
        self._names: set[str] = set()  # those in the user's code

    def fork(self) -> Frames:
        """A fresh walk that can tell the same functions and cells to be old."""
        fork = Frames([], self.walk.classes)
        fork._nested = set(self._nested)
        fork._cells.update((code, dict(cells)) for code, cells in self._cells.items())
        return fork

    def add_root(self, root: Any, path: str) -> None:
        self.walk.escape(root, path)
        self._settle()

    def add_given(self, value: Any) -> None:
        """The call's key covers what `value` holds, so another like it may take its place. Its class is state."""
        self._initialized.add(id(value))
        info = self.walk.class_of(type(value))
        if info.is_mutable and not info.is_tensor:
            self.add_root(type(value), type(value).__name__)

    def _settle(self) -> None:
        walk = self.walk
        walk.settle()
        while walk.functions:
            function = walk.functions.pop()
            if id(function.__code__) in self._ran:  # what a function holds matters only once it runs
                self._guard_function(function)
            else:
                self._functions[id(function.__code__)].append(function)
            walk.settle()

    def is_stranger(self, value: Any, code: CodeType) -> bool:
        """Whether an argument of `code` existed before the call, though the walk has found no way to it."""
        if id(value) in self.walk.known or id(value) in self._initialized or code.co_name == "__init__":
            return False
        initializer = self.walk.class_of(type(value)).initializer
        if initializer is code:  # a decorator's
            self._initialized.add(id(value))
        return initializer is not None and initializer is not code and self._names.isdisjoint(_COPYING)

    def was_made(self, value: Any) -> bool:
        """Whether a callable was made during the call, as far as can be told."""
        if self.walk.knows(value):
            return False
        if type(value) is MethodType:
            return self.was_made(value.__self__)
        if type(value) is FunctionType:
            return id(value.__code__) in self._nested
        if type(value) is BuiltinFunctionType:
            return value.__name__ in self._names
        return "partial" in self._names if type(value) is functools.partial else id(value) in self._initialized

    def enter(self, code: CodeType, namespace: dict[str, Any], variables: Variables) -> None:
        walk = self.walk
        started = self._started.get((id(code), id(namespace))) or self._start(code, namespace)
        found, walk.origin, _ = started
        if code.co_name in ("__init__", "step") and found.parameters and found.parameters[0] in variables:
            identity, cls = variables[found.parameters[0]]
            if code.co_name == "__init__":
                self._initialized.add(identity)
            elif identity in walk.known and walk.class_of(cls).is_optimizer:
                self._enter_step(walk.known[identity])
        if namespace.get("__name__") == optimizers.MODULE:
            return self._settle()
        for name, accesses in found.arguments.items():
            if name in variables:
                self._enter_argument(code, name, *variables[name], accesses)
        for name, accesses in found.free.items():
            self._enter_free(code, name, variables.get(name, (id(ABSENT),))[0], accesses)
        self._settle()

    def _is_new(self, code: CodeType, name: str, identity: int) -> bool:
        count = len(self._followed)
        self._followed.add((id(code), name, identity))
        return len(self._followed) > count

    def _enter_argument(self, code: CodeType, name: str, identity: int, cls: type, accesses: list[Access]) -> None:
        walk = self.walk
        if identity in walk.known:
            if self._is_new(code, name, identity):
                value = walk.known[identity]
                for access in accesses:
                    walk.follow(value, name, access)
        elif cls not in PLAIN and self._is_new(code, name, id(cls)):
            # An object made by the call is not state, but its class and what it holds may be.
            known = [base for base in places.bases_of(cls) if walk.knows(base) and walk.class_of(base).is_mutable]
            for access in accesses:
                if access.method is not None and not access.links:
                    access = Access((access.method,), READ)
                if access.use == WHOLE and not access.links and known and walk.origin is USER:
                    walk.follow(known[0], known[0].__name__, access)
                elif access.links:
                    walk.loosen(access, 1)
                    if isinstance(access.links[0], str) and known and not walk.class_of(cls).is_tensor:
                        walk.follow_in_class(known[0], f"{name}.{access.links[0]}", access, 0, is_write=False)

    def _enter_free(self, code: CodeType, name: str, identity: int, accesses: list[Access]) -> None:
        walk, is_known = self.walk, False
        for (cell_name, _), cell in tuple(self._cells[id(code)].items()):
            if cell_name == name and (id(places.contents_of_cell(cell)) == identity or walk.snapshot.find(cell, None)):
                is_known |= id(places.contents_of_cell(cell)) == identity
                if self._is_new(code, name, id(cell)):
                    place = walk.snapshot.take(places.Cell, cell, None, name)
                    for access in accesses:
                        walk.through(place, name, access, 0)
        if not is_known and self._is_new(code, name, 0):
            for access in accesses:
                walk.loosen(access, 0)
        if not is_known and identity in walk.known and self._is_new(code, name, identity):
            for access in accesses:  # loose accesses of library code do not cover all objects, nor all attributes
                walk.follow(walk.known[identity], name, access)

    def _start(self, code: CodeType, namespace: dict[str, Any]) -> tuple[Scan, str, dict[str, Any]]:
        """Follows what does not depend on the frame."""
        walk, origin = self.walk, origin_of_namespace(namespace)
        found = scan(code, _REGISTRIES) if namespace.get("__name__") in _MODULE_FILES else scan(code)
        started = self._started[id(code), id(namespace)] = found, origin, namespace
        if namespace.get("__name__") == optimizers.MODULE:
            return started
        self._ran[id(code)] = code
        self._nested.update(id(nested) for nested in nested_in(code))
        walk.origin = origin
        for function in self._functions.pop(id(code), ()):
            self._guard_function(function)
        if origin is USER:
            if set(found.free) - {"__class__"} and not self._cells[id(code)] and id(code) not in self._nested:
                self._search_for_functions(code)
            self._names.update(code.co_names)
            self._start_globals(found, namespace)
        if origin is USER or str(namespace.get("__name__")).startswith("sorus.optim."):
            walk.add_keys(found.strings)
            if "param_groups" in code.co_names and found.may_read_whole_dict:
                walk.add_keys({ALL_KEYS})
        for access in found.loose:
            walk.loosen(access, 0)
        return started

    def _start_globals(self, found: Scan, namespace: dict[str, Any]) -> None:
        walk = self.walk
        for name, accesses in found.globals.items():
            place = walk.snapshot.take(places.Item, namespace, name, name)
            for access in accesses:
                walk.through(place, name, access, 0)
        if "globals" in found.globals:
            walk.escape(namespace, "globals()")
        for name in found.imports:
            package = f"{namespace.get('__package__')}.{name}".rstrip(".")
            for candidate in (name, name.partition(".")[0], package):
                walk.escape(sys.modules.get(candidate), candidate)

    def _search_for_functions(self, code: CodeType) -> None:
        """A closure was called that something written in C holds. The search is slow, and seldom needed."""
        for function in gc.get_referrers(code):
            if type(function) is FunctionType:
                self._guard_function(function)

    def _guard_function(self, function: FunctionType) -> None:
        walk, code = self.walk, function.__code__
        if origin_of_namespace(function.__globals__) is USER:
            walk.read(walk.snapshot.take(places.Function, function, "__defaults__", f"the defaults of {code.co_name}"))
        self._add_cells(code, dict(zip(code.co_freevars, function.__closure__ or ())))

    def _add_cells(self, code: CodeType, cells: dict[str, CellType]) -> None:
        """The functions that the code makes share some of its cells."""
        if cells:
            self._cells[id(code)].update(((name, id(cell)), cell) for name, cell in cells.items())
            for nested in nested_in(code):
                self._add_cells(nested, {name: cells[name] for name in nested.co_freevars if name in cells})

    def _enter_step(self, optimizer: Any) -> None:
        walk = self.walk
        path = walk.paths[id(optimizer)]
        if walk.origin is USER:
            for group in optimizers.groups_of(optimizer):
                walk.read_contents(group, f"{path}.param_groups")
        if id(optimizer) not in self.optimizers:
            self.optimizers[id(optimizer)] = optimizer, path
            for name in ("param_groups", "_update", "_state_names"):
                walk.follow(optimizer, path, Access((name,), READ))
            self.options += optimizers.deciding_options(optimizer, path)
            state = optimizers.state_of(optimizer, path)
            self._journal += state
            for table in state[2:]:
                for value in table.value[1::2]:
                    walk.meet(value, table.path)
