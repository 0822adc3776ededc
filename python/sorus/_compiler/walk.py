"""Follows the accesses of each frame that starts through the objects that existed before the call.

All of a frame's accesses are followed when it starts, so each place is recorded before the code that could change it
runs. Only recorded values are followed further, so objects that the call makes are never reached.

An object has *escaped* once the code may have put it in any variable. From then on all of a container counts as read,
and the loose accesses, whose starting point the bytecode does not show, are tried on the object.
"""

from __future__ import annotations

import functools
import operator
import os
import sys
from collections import deque
from types import BuiltinFunctionType, CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from sorus._compiler import optimizers, places, reach
from sorus._compiler.accesses import CALL, GROW, READ, STORE, TALLY, WHOLE, Access
from sorus._compiler.classes import Class
from sorus._compiler.impurity import Outside
from sorus._compiler.loose import ALL_ATTRIBUTES, Loose
from sorus._compiler.origins import LIBRARY, USER, is_installed, origin_of_namespace
from sorus._compiler.places import ABSENT, CONTENTS, Place
from sorus._compiler.reach import PLAIN
from sorus._compiler.snapshot import Snapshot, is_countable

ALL_KEYS = "<all keys>"
_MAX_OBJECTS = 100_000


def _writes(access: Access, index: int) -> bool:
    """Whether it replaces what its first `index` links lead to."""
    return index == len(access.links) and access.use in (STORE, TALLY)


class Walk:
    def __init__(self, journal: list[Place], classes: dict[int, Class]) -> None:
        self.snapshot = Snapshot(journal)
        self.known: dict[int, Any] = {id(os.environ): os.environ}  # `os.getenv` finds it among its own globals
        self.paths: dict[int, str] = {id(os.environ): "os.environ"}
        self.outside = Outside(self.known)
        self.tensors: list[Any] = []
        self.functions: list[FunctionType] = []  # those that have escaped, for the caller to take
        self.loose = Loose()
        self.origin = USER  # of the code whose accesses are being followed
        self.classes = classes  # shared by the walks of one call
        self._escaped: set[int] = set()
        self._queue: deque[Any] = deque()
        self._followed_in_classes: set[tuple[Any, ...]] = set()
        self._groups: dict[int, dict[str, Any]] = {}  # of the built-in optimizers
        self._keys: set[str] = set()  # the strings that the user's code may take as keys of those groups

    def knows(self, value: Any) -> bool:
        return id(value) in self.known

    def class_of(self, cls: type) -> Class:
        info = self.classes.get(id(cls))
        if info is None:
            info = self.classes[id(cls)] = Class(cls)
        return info

    def meet(self, value: Any, path: str) -> None:
        if id(value) not in self.known:
            self.known[id(value)], self.paths[id(value)] = value, path
            info = self.class_of(type(value))
            if info.is_tensor:
                self.tensors.append(value)
            elif info.is_optimizer:
                self._groups.update((id(group), group) for group in optimizers.groups_of(value))

    # Following an access

    def follow(self, value: Any, path: str, access: Access, index: int = 0) -> None:
        """`value` is what the first `index` links of the access lead to."""
        cls = type(value)
        if cls in PLAIN:
            return self.escape(value, path) if cls is str else None
        self.meet(value, path)
        if self.class_of(cls).is_compiled_module:
            return self.follow(value._orig_mod, path, access, index)
        if index == len(access.links):
            return self._use(value, path, access)
        link = access.links[index]
        if isinstance(link, str):
            self._follow_attribute(value, f"{path}.{link}", access, index)
        elif self.class_of(cls).has_plain_items and id(value) not in self._escaped:
            place = self.snapshot.take(places.Item, value, link[0], path := f"{path}[{link[0]!r}]")
            self.through(place, path, access, index + 1)
        elif access.use == TALLY and index + 1 == len(access.links):
            self._use(value, path, Access((), GROW))
        else:
            self.escape(value, path)
            self.loosen(access, index + 1)

    def through(self, place: Place, path: str, access: Access, index: int) -> None:
        """`place` is what the first `index` links of the access lead to."""
        value = place.value
        if _writes(access, index):
            place.path = path
            if access.use == TALLY and is_countable(value):
                place.is_tallied = True
            elif access.use == TALLY and type(value) in (list, deque):
                place.is_read = True
                self._use(value, path, Access((), GROW, "extend"))
            else:
                self.store(place)
                if access.use == TALLY:
                    self.read(place)
            return
        place.is_read = True
        if value is ABSENT or place.is_stored:
            self.escape(value, path)
            self.loosen(access, index)
        else:
            place.onward.append((access, index, self.origin))
            self.follow(value, path, access, index)

    def read(self, place: Place) -> None:
        place.is_read = True
        self.escape(place.value, place.path)

    def store(self, place: Place) -> None:
        place.is_stored = True
        self._distrust(place)

    def _distrust(self, place: Place) -> None:
        """The place may hold something else by the time that the code reads it."""
        onward, place.onward, origin = place.onward, [], self.origin
        for access, index, self.origin in onward:  # noqa: B020
            self.escape(place.value, place.path)
            self.loosen(access, index)
        self.origin = origin

    def _follow_attribute(self, owner: Any, path: str, access: Access, index: int) -> None:
        name: Any = access.links[index]
        take, info = self.snapshot.take, self.class_of(type(owner))
        is_write = _writes(access, index + 1)
        if info.is_class:
            if self.class_of(owner).is_mutable:
                self.follow_in_class(owner, path, access, index, is_write)
            if places.look_up(owner, name) is ABSENT or not self.class_of(owner).is_mutable:
                self._give_up(owner, path, access, index)
            return
        if info.is_opaque or (info.is_sealed and name in info.names):
            return self._give_up(owner, path, access, index)
        found = info.look_up(name)
        instance = take(places.Instance, owner, None, self.paths[id(owner)])
        instance.is_read |= info.is_mutable
        if type(found) is MemberDescriptorType and info.is_mutable:
            return self.through(take(places.Slot, owner, found, path), path, access, index + 1)
        if instance.value is not ABSENT and not self.class_of(type(found)).is_data_descriptor:
            place = take(places.Item, instance.value, name, path)
            if place.value is not ABSENT:
                return self.through(place, path, access, index + 1)
            if is_write and (access.use == STORE or is_countable(found)):
                return self.through(place, path, access, index + 1)
            place.is_read = True
            if found is not ABSENT and not place.is_stored:
                place.onward.append((access, index + 1, self.origin))
        if info.is_mutable and not info.is_tensor:
            self.follow_in_class(type(owner), path, access, index, is_write=False)
        if found is ABSENT or self.class_of(type(found)).is_descriptor:
            self._give_up(owner, path, access, index)

    def follow_in_class(self, cls: type, path: str, access: Access, index: int, is_write: bool) -> None:
        if (key := (id(cls), access, index, is_write, self.origin)) in self._followed_in_classes:
            return
        self._followed_in_classes.add(key)
        name: Any = access.links[index]
        place = self.snapshot.take(places.ClassAttribute, cls, name, path)
        is_method = self.class_of(type(place.value)).is_descriptor
        if is_write or not (is_method or _writes(access, index + 1)):
            self.through(place, path, access, index + 1)
        else:
            self.read(place)
            self.loosen(access, index + 1)
        # `super()` finds the later ones. The first is where a change through another class would be recorded.
        for base in self.class_of(cls).definers(name)[is_write or is_method :]:
            self.read(self.snapshot.take(places.ClassAttribute, base, name, path))

    def _give_up(self, owner: Any, path: str, access: Access, index: int) -> None:
        """Code makes the attribute's value, and could take it from anywhere."""
        self.escape(owner, path)
        self.loosen(access, index + 1)
        if type(owner) is functools.partial:
            self.escape((owner.args, owner.keywords), path)
        if id(owner) in self._groups and access.links[index] != "get":
            self.read_contents(owner, self.paths[id(owner)])

    def _use(self, value: Any, path: str, access: Access) -> None:
        if access.use == GROW and self._can_only_grow(value, access.method):
            place = self.snapshot.take(places.Contents, value, CONTENTS, path)
            place.is_tallied, place.takes_anything = True, place.takes_anything or access.method is not None
        elif access.use == GROW and access.method is not None:
            self._follow_attribute(value, f"{path}.{access.method}", Access((access.method,), CALL), 0)
        else:
            self.escape(value, path)
            if access.use == WHOLE:
                self._read_all_attributes(value, path)

    def _can_only_grow(self, value: Any, method: str | None) -> bool:
        if method is not None:
            return type(value) in (list, deque, set)
        if id(value) in self._groups or not (type(value) is list or self.class_of(type(value)).has_plain_items):
            return False
        return all(map(is_countable, value if type(value) is list else dict.values(value)))

    def _read_all_attributes(self, value: Any, path: str) -> None:
        info = self.class_of(type(value))
        if info.is_class:
            info = self.class_of(value)
        elif info.is_opaque or (type(value) is ModuleType and origin_of_namespace(value.__dict__) is LIBRARY):
            return
        else:
            instance = self.snapshot.take(places.Instance, value, None, path)
            instance.is_read = True
            self.escape(instance.value, f"{path}.__dict__")
        for name in info.own_names():
            self._follow_attribute(value, f"{path}.{name}", Access((name,), READ), 0)

    # Loose accesses

    def loosen(self, access: Access, index: int) -> None:
        """The links from `index` on start from an object that is not known, and may be any that has escaped."""
        for value, part in self.loose.add_access(access, index, self.origin):
            self._try_loose(value, part)

    def _add_holder(self, value: Any, info: Class, namespace: Any) -> None:
        for access, self.origin in self.loose.add_holder(value, info, namespace):  # noqa: B020
            self._try_loose(value, access)

    def _try_loose(self, value: Any, access: Access) -> None:
        if access is ALL_ATTRIBUTES:
            self._read_all_attributes(value, self.paths[id(value)])
        else:
            self._follow_attribute(value, f"{self.paths[id(value)]}.{access.links[0]}", access, 0)

    # The groups of the built-in optimizers, whose entries count as read only if the code could name them

    def add_keys(self, keys: set[str]) -> None:
        keys = keys - self._keys
        self._keys |= keys
        for group in tuple(self._groups.values()) if keys else ():
            if id(group) in self._escaped:
                self._read_options(group, keys)

    def _read_options(self, group: dict[str, Any], keys: set[str]) -> None:
        if ALL_KEYS in keys:
            return self.read_contents(group, self.paths[id(group)])
        for key in filter(str.isidentifier, tuple(keys)):
            self.read(self.snapshot.take(places.Item, group, key, f"{self.paths[id(group)]}[{key!r}]"))

    # Escaping

    def escape(self, value: Any, path: str) -> None:
        if type(value) in PLAIN:
            if type(value) is str and self.origin is USER and value not in self._keys:
                self.add_keys({value})
        elif id(value) not in self._escaped:
            self.meet(value, path)
            self._escaped.add(id(value))
            self._queue.append(value)

    def settle(self) -> None:
        """Deals with the objects that have escaped. A queue keeps long chains of them off the stack."""
        while self._queue:
            value = self._queue.popleft()
            path, info = self.paths[id(value)], self.class_of(type(value))
            self.origin = USER
            if len(self.known) > _MAX_OBJECTS:
                self.outside.note(f"more than {_MAX_OBJECTS:,} Python objects, which are too many to check")
                self._queue.clear()
            elif info.is_class:
                self._open_class(value, path)
            elif info.is_compiled_module:
                self.escape(value._orig_mod, path)
            elif not info.is_opaque and value is not sys.modules:  # which leads to all that is installed
                self._open(value, info, path)

    def _open_class(self, cls: type, path: str) -> None:
        info = self.class_of(cls)
        if info.is_mutable:
            self.escape(type(cls), path)
            for name, method in info.special_methods():
                self.escape(method, f"{path}.{name}")
                self.snapshot.take(places.ClassAttribute, cls, name, f"{path}.{name}").is_read = True
            self._add_holder(cls, info, ())

    def _open(self, value: Any, info: Class, path: str) -> None:
        cls = type(value)
        if cls is FunctionType:
            self.functions.append(value)
            if not value.__dict__ and is_installed(value.__globals__):  # registries hold hundreds of these
                return
        elif cls is CellType:
            self.read(self.snapshot.take(places.Cell, value, None, path))
        elif id(value) in self._groups:
            self._read_options(value, self._keys | {"params"})
        elif info.is_container:
            self.read_contents(value, path)
        elif info.is_array:
            place = self.snapshot.take(places.Array, value, CONTENTS, path)
            place.is_read = True
            self.outside.has_output |= place.value is None  # a write could miss the samples
        elif cls in reach.RESULT_METHODS:
            self.read(self.snapshot.take(places.Result, value, reach.RESULT_METHODS[cls], path))
        elif cls in (operator.attrgetter, operator.methodcaller):
            self.loosen(ALL_ATTRIBUTES, 0)
        elif info.is_compiled_function:
            self.follow(value, path, Access(("__wrapped__",), READ))
        elif cls is functools.partial and reach.names_its_arguments(value.func):
            # The function's own accesses will say what it does with them, if it runs.
            self.snapshot.take(places.Contents, value.keywords, CONTENTS, path).is_read = True
            for argument in reach.worth_following((*value.args, *value.keywords.values())):
                self.meet(argument, path)
            return self.escape(value.func, path)
        elif cls is functools.partial and type(value.func) is BuiltinFunctionType:
            self.outside.on_builtin(value.func)  # a call from C is not seen
        elif not info.is_tensor:
            self.outside.on_object(value, path)
            self.outside.has_output |= info.is_foreign
        if not info.is_tensor:
            for base in info.built_in_bases:
                for part in reach.parts_of(value, base):
                    self.escape(part, f"{path}[...]" if base is tuple else path)
            if info.is_mutable:
                self.escape(cls, cls.__name__)
        namespace = places.namespace_of(value)
        if namespace is not ABSENT or (info.is_mutable and not info.is_sealed):
            self._add_holder(value, info, () if namespace is ABSENT else namespace)

    def read_contents(self, container: Any, path: str) -> None:
        for place in self.snapshot.of(container):
            self._distrust(place)
        place = self.snapshot.take(places.Contents, container, CONTENTS, path)
        place.is_read = True
        if type(place.value) is tuple:
            items = place.value
            if type(container) is dict and "__builtins__" in container:  # a module's globals
                items = tuple(item for key, item in container.items() if not str(key).startswith("__"))
            if self.origin is USER and len(items) < 100 and not issubclass(type(container), dict):
                self.add_keys({item for item in items if type(item) is str})
            registered = reach.registered_code(container)
            for item in reach.worth_following(items):
                (self.meet if id(item) in registered else self.escape)(item, f"{path}[...]")
