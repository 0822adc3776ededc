"""Takes the tensors out of nested results, and puts other tensors in their places."""

from __future__ import annotations

import copy
import enum
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sorus import _types
from sorus._tensor import Tensor
from sorus._tree import tensors_in

MAX_DEPTH = 100

_UNCHANGING = (
    type(None), bool, int, float, complex, str, bytes, range, slice, type, enum.Enum, np.generic, np.dtype,
    _types.dtype, _types.device, _types.layout, _types.memory_format,
)  # fmt: skip

_Builder = Callable[[Iterator[Tensor]], Any]


class Structure:
    """All of a value but its tensors. It looks into tuples, lists, dicts, dataclasses and namespaces."""

    def __init__(self, value: Any, tensors: list[Tensor], is_old: Callable[[Any], bool] = lambda _: False) -> None:
        """Appends the value's tensors to `tensors`. An object that `is_old` is kept as it is."""
        self.objects: list[Any] = []
        """The leaves that are neither tensors nor plain values."""
        self._signature: list[Any] = []
        self._build = self._describe(value, tensors, is_old, 0)

    def fill(self, tensors: Sequence[Tensor]) -> Any:
        return self._build(iter(tensors))

    def matches(self, other: Structure) -> bool:
        return self._signature == other._signature

    def _describe(self, value: Any, tensors: list[Tensor], is_old: Callable[[Any], bool], depth: int) -> _Builder:
        if depth > MAX_DEPTH:
            raise ValueError(f"compile: a value is nested more than {MAX_DEPTH} deep, or contains itself")
        if isinstance(value, Tensor):
            tensors.append(value)
            self._signature.append(Tensor)
            return next
        kind = type(value)
        is_record = (hasattr(kind, "__dataclass_fields__") or kind is types.SimpleNamespace) and not is_old(value)
        if not is_record and not _can_be_rebuilt(value):
            is_plain = isinstance(value, _UNCHANGING)
            self.objects += [] if is_plain else [value]
            self._signature.append(repr(value) if is_plain else id(value))
            return lambda _: value
        fields: dict[Any, Any] = (
            _fields(value) if is_record else value if isinstance(value, dict) else dict(enumerate(value))
        )
        names = list(fields)
        self._signature.append((kind, names))
        parts = [self._describe(fields[name], tensors, is_old, depth + 1) for name in names]
        make = _record_maker(kind, names) if is_record else _container_maker(value, names)
        return lambda source: make([part(source) for part in parts])


def _can_be_rebuilt(value: Any) -> bool:
    """Whether it is a container that can be made again from other items. A subclass may hold or need more."""
    if not isinstance(value, (tuple, list, dict)):
        return False
    attributes, kind = getattr(value, "__dict__", None), type(value)
    if isinstance(value, dict):
        return not tensors_in(attributes)
    has_constructor = any(hasattr(getattr(kind, name), "__code__") for name in ("__new__", "__init__"))
    return not attributes and (hasattr(kind, "_make") or not has_constructor)


def _fields(record: Any) -> dict[str, Any]:
    declared = {
        name: getattr(record, name) for name in getattr(record, "__dataclass_fields__", ()) if hasattr(record, name)
    }
    return declared if isinstance(record, dict) else declared | getattr(record, "__dict__", {})


def _record_maker(kind: Any, names: list[Any]) -> Callable[[list[Any]], Any]:
    if issubclass(kind, dict):  # it keeps its fields as items too
        return lambda values: kind(**dict(zip(names, values)))

    def make(values: list[Any]) -> Any:
        record = kind.__new__(kind)
        for name, value in zip(names, values):
            object.__setattr__(record, name, value)
        return record

    return make


def _container_maker(container: Any, names: list[Any]) -> Callable[[list[Any]], Any]:
    if not isinstance(container, dict):
        maker: Callable[[list[Any]], Any] = getattr(type(container), "_make", type(container))
        return maker
    empty = copy.copy(container)
    empty.clear()

    def make(values: list[Any]) -> Any:
        filled = copy.copy(empty)
        filled.update(zip(names, values))
        return filled

    return make
