"""One trace of a Python function: what the plan needs to know of Python's side."""

from __future__ import annotations

import gc
import reprlib
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sorus import _C
from sorus._compiler.guards import Collector
from sorus._compiler.structure import Structure
from sorus._tensor import Tensor


class _Active(threading.local):
    record: Record | None = None


_active = _Active()


def current() -> Record | None:
    """The trace that the calling thread's ops go to, if it guards Python's state. That of a backward does not."""
    return _active.record if _C.is_guarded() else None


def existed(value: Any) -> bool:
    """Whether a function is being traced, and is known not to have made this object."""
    record = current()
    return record is not None and record.collector.knows(value)


def was_made(value: Any) -> bool:
    """Whether the function being traced made this object, one of whose methods is running."""
    record = current()
    return record is not None and not record.collector.knows_here(value)


class Record:
    """It lives as long as its plan, and holds every Python object that the plan refers to."""

    guards: _C.Guards
    collector: Collector
    """Only while the function runs."""

    def __init__(self, objects: list[Any], is_dry: bool, may_undo: bool) -> None:
        self.kept = objects
        self.is_dry = is_dry
        self._may_undo = may_undo or is_dry
        self._restorers: list[Callable[[], None]] = []
        self.given_to_host: set[int] = set()
        """The tensors that host calls were given, and so may keep."""
        self.reached: list[Tensor] = []
        self.obstacle = ""
        self.may_have_stored = True
        self._tallies: list[str] = []

    def trace(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        arguments = _C.argument_parts(args, kwargs)
        references = list(map(sys.getrefcount, arguments))
        outputs = self._collect(function, args, kwargs)

        def keeps_argument() -> bool:
            ours = list(map(id, outputs))
            excused = self.given_to_host.union(map(id, self.reached))
            counts = list(map(sys.getrefcount, arguments))
            return any(
                now > before + ours.count(identity) and identity not in excused
                for identity, before, now in zip(map(id, arguments), references, counts)
            )

        if not self.obstacle and keeps_argument():
            gc.collect()
            if keeps_argument():
                self.obstacle = "keeps an argument elsewhere than in its result"
        return outputs

    def _collect(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        parts = _C.argument_parts(args, kwargs)
        collector = self.collector = Collector([function, *self.kept], parts)
        outer, _active.record = _active.record, self
        outputs: list[Tensor] = []
        try:
            try:
                with collector:
                    result = function(*args, **kwargs)
            finally:
                _active.record = outer
                del self.collector
                found = collector.finish()
                self.may_have_stored = bool(found.changed or found.tallies)
            structure = Structure(result, outputs, collector.knows)
        finally:
            if self._may_undo:
                self._restorers = collector.restorers()
            if self.is_dry:
                self.undo()
        self.guards, self.reached, self._tallies = found.guards, found.tensors, found.tallies
        self._paths, self._states = found.paths, found.states
        self.result, self.is_one_tensor = structure.fill, isinstance(result, Tensor)
        self.obstacle = _describe(found.changed, found.impure, [x for x in structure.objects if not collector.knows(x)])
        given = set(map(id, parts))
        if any((type(x) is not Tensor or vars(x)) and not collector.knows(x) and id(x) not in given for x in outputs):
            self.obstacle = self.obstacle or "returns a new tensor with attributes or a class of its own"
        return outputs

    def is_obsolete(self) -> bool:
        """Whether an optimizer's state has been replaced, as by `load_state_dict`."""
        return any(vars(optimizer).get("state") is not state for optimizer, state in self._states)

    def changes(self) -> str:
        """For the log: the state that keeps the guards from holding."""
        guards: Any = self.guards
        return ", ".join(list(dict.fromkeys(self._paths[position] for position in guards.failures()))[:3])

    def collect_garbage(self) -> None:
        if not self._tallies:
            gc.collect()

    def undo(self) -> None:
        """Takes back what the function did to Python's state."""
        restorers, self._restorers = self._restorers, []
        for restore in restorers:
            restore()

    def accept(self) -> None:
        """The plan has run, and will be kept."""
        self._restorers = []
        if self._tallies:
            warnings.warn(
                f"compile: the function adds to {', '.join(self._tallies)}, which happens only when it is traced: "
                "later calls replay the plan and run no Python",
                stacklevel=3,
            )


def plain_arguments(args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> list[tuple[str, str]]:
    """For the log: what the arguments hold beside tensors, by place."""

    def walk(value: Any, name: str) -> Iterator[tuple[str, str]]:
        if isinstance(value, (tuple, list, dict)):
            yield f"the length of {name}", str(len(value))
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from walk(item, f"{name}[{reprlib.repr(key)}]")
        elif value is None or isinstance(value, (int, float, str, slice)):
            yield name, reprlib.repr(value)
        elif not isinstance(value, Tensor):
            yield name, object.__repr__(value)

    named = [*enumerate(args), *(kwargs or {}).items()]
    return [fact for name, value in named for fact in walk(value, f"argument {name}")]


def _describe(changed: str | None, impure: str | None, made: Sequence[Any]) -> str:
    if changed:
        return f"changes {changed} (a plan can only write to tensors in place, and return new ones)"
    if impure:
        return f"uses {impure}"
    return f"returns a new {type(made[0]).__name__}" if made else ""
