"""The tables in which a module keeps its parameters, buffers and children."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any, TypeVar

V = TypeVar("V")


class Registry(dict[str, V]):
    """A dict that repeats its entries in its owner's `__dict__`, so that `self.weight` is an ordinary attribute.

    The owner is held weakly: a cycle would keep a model's memory until the next garbage collection.
    """

    __slots__ = ("owner",)

    def __init__(self, owner: object, entries: Mapping[str, V]) -> None:
        self.owner = weakref.ref(owner)
        self.update(entries)

    def __setitem__(self, name: str, value: V) -> None:
        super().__setitem__(name, value)
        owner = self.owner()
        if owner is not None and not hasattr(type(owner), name):
            owner.__dict__[name] = value

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        owner = self.owner()
        if owner is not None:
            owner.__dict__.pop(name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())

    # The remaining mutators of `dict` do not go through the two above.

    def update(self, *entries: Any, **more: V) -> None:
        for name, value in dict(*entries, **more).items():
            self[name] = value

    def __ior__(self, entries: Any) -> Any:  # type: ignore[misc]
        self.update(entries)
        return self

    def setdefault(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self[name] = default
        return self[name]

    def pop(self, name: str, *default: Any) -> Any:  # type: ignore[override]
        if name not in self:
            return super().pop(name, *default)
        value = self[name]
        del self[name]
        return value

    def popitem(self) -> tuple[str, V]:
        if not self:
            raise KeyError("popitem(): dictionary is empty")
        name = next(reversed(self))
        return name, self.pop(name)

    def clear(self) -> None:
        for name in list(self):
            del self[name]
