"""A place is one piece of Python's state with the value that it had: what a guard tests, and what a dry run resets."""

from __future__ import annotations

import _thread
import array
import functools
import itertools
import sys
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from sorus import _C

# The kinds of entry that `_C.Guards` tests; `python/bindings/guards.cpp` describes them.
ITEM, TRUTH, CLASS_ATTRIBUTE, CELL, INSTANCE, SLOT, FUNCTION, LIST, DICT, ITERATION, CALL = range(11)
Entry = tuple[int, Any, Any, Any]

ABSENT: Any = object()
CONTENTS: Any = object()
"""The key of the place that stands for all that a container holds."""

# Larger things than these are known by their size and by evenly spread samples, so that a check stays cheap.
MAX_LIST_LENGTH = 100_000
MAX_LENGTH = 10_000
MAX_ARRAY_BYTES = 1 << 20
_ITEM_SAMPLES = 256
_ARRAY_SAMPLES = 4096

_Guards: Any = _C.Guards  # its stub has no members

CONTAINERS = (list, dict, set, deque, bytearray, array.array)


class Place:
    __slots__ = (
        "entries", "is_read", "is_stored", "is_tallied", "key", "onward", "owner", "path", "takes_anything", "value",
    )  # fmt: skip

    def __init__(self, owner: Any, key: Any, value: Any, path: str, *entries: Entry) -> None:
        self.owner, self.key, self.value, self.path, self.entries = owner, key, value, path, entries
        self.is_read = self.is_stored = self.is_tallied = False
        self.takes_anything = False  # it is appended to, and so is a tally whatever the items are
        self.onward: list[Any] = []  # the accesses that went on from `value`, trusting it to stay

    def now(self) -> Iterable[Any]:
        """The values that it holds at present."""
        return ()

    def restore(self) -> None:
        """Puts the value back, where that can be done."""


class Item(Place):
    """An entry of a dict, which may be a global or an attribute."""

    __slots__ = ()

    def __init__(self, owner: dict[Any, Any], key: Any, path: str) -> None:
        value = dict.get(owner, key, ABSENT)
        super().__init__(owner, key, value, path, (ITEM, owner, key, value))

    def now(self) -> Iterable[Any]:
        return (dict.get(self.owner, self.key, ABSENT),)

    def restore(self) -> None:
        base = _builtin_base(self.owner)
        if self.value is ABSENT:
            base.__delitem__(self.owner, self.key)
        else:
            base.__setitem__(self.owner, self.key, self.value)


class ClassAttribute(Place):
    __slots__ = ("_is_own",)

    def __init__(self, owner: type, key: str, path: str) -> None:
        value = look_up(owner, key)
        super().__init__(owner, key, value, path, (CLASS_ATTRIBUTE, owner, key, value))
        self._is_own = key in namespace_of_class(owner)

    def now(self) -> Iterable[Any]:
        return (look_up(self.owner, self.key),)

    def restore(self) -> None:
        if self._is_own:
            type.__setattr__(self.owner, self.key, self.value)
        elif self.key in namespace_of_class(self.owner):
            type.__delattr__(self.owner, self.key)


class Cell(Place):
    __slots__ = ()

    def __init__(self, owner: CellType, key: None, path: str) -> None:
        value = contents_of_cell(owner)
        super().__init__(owner, key, value, path, (CELL, owner, None, value))

    def now(self) -> Iterable[Any]:
        return (contents_of_cell(self.owner),)

    def restore(self) -> None:
        if self.value is ABSENT:
            del self.owner.cell_contents
        else:
            self.owner.cell_contents = self.value


class Slot(Place):
    """An attribute that a built-in descriptor, the key, keeps."""

    __slots__ = ()

    def __init__(self, owner: Any, key: Any, path: str) -> None:
        value = _contents_of_slot(owner, key)
        super().__init__(owner, key, value, path, (SLOT, owner, key, value))

    def now(self) -> Iterable[Any]:
        return (_contents_of_slot(self.owner, self.key),)

    def restore(self) -> None:
        if self.value is ABSENT:
            self.key.__delete__(self.owner)
        else:
            self.key.__set__(self.owner, self.value)


class Instance(Place):
    """An object's class and `__dict__`."""

    __slots__ = ()

    def __init__(self, owner: Any, key: None, path: str) -> None:
        value = namespace_of(owner)
        if issubclass(type(owner), _thread._local):  # each thread has a dict of its own
            entry: Entry = (CALL, _thread._local.__getattribute__, (owner, "__dict__"), value)
        else:
            entry = (INSTANCE, owner, type(owner), value)
        super().__init__(owner, key, value, path, entry)


class Function(Place):
    """A function's code and defaults."""

    __slots__ = ()

    def __init__(self, owner: FunctionType, key: str, path: str) -> None:
        value = owner.__defaults__, owner.__kwdefaults__
        super().__init__(owner, key, value, path, (FUNCTION, owner, owner.__code__, value))

    def restore(self) -> None:
        self.owner.__defaults__, self.owner.__kwdefaults__ = self.value


class Result(Place):
    """What a built-in method, named by the key, returns: the target of a weak reference, say."""

    __slots__ = ()

    def __init__(self, owner: Any, key: str, path: str) -> None:
        method = getattr(owner, key)
        try:
            value = method()
        except LookupError:
            value = ABSENT
        super().__init__(owner, key, value, path, (CALL, method, (), value))


class Contents(Place):
    """All that one of the `CONTAINERS` holds. The value is a tuple; a dict's has keys and values in turn."""

    __slots__ = ()

    def __init__(self, owner: Any, key: Any, path: str) -> None:
        base = _builtin_base(owner)
        if base in (bytearray, array.array):
            value = base.__getitem__(owner, slice(None))
            super().__init__(owner, key, value, path, (CALL, bytes, (owner,), bytes(value)))
            return
        value, size = _flattened(owner), base.__len__(owner)
        entries: list[Entry]
        if size > (MAX_LIST_LENGTH if base is list else MAX_LENGTH):
            entries = [(CALL, base.__len__, (owner,), size)]
            if issubclass(base, dict):
                entries += [(ITEM, owner, value[2 * i], value[2 * i + 1]) for i in spread(range(size))]
            elif base is not set:
                entries += [(CALL, base.__getitem__, (owner, i), value[i]) for i in spread(range(size))]
        elif base is list:
            entries = [(LIST, owner, None, value)]
        elif issubclass(base, dict):
            entries = [(DICT, owner, None, tuple(itertools.chain.from_iterable(dict.items(owner))))]
            if base is OrderedDict:  # it keeps its order apart from the dict
                entries.append((ITERATION, owner, base.__iter__, value[::2]))
        else:
            entries = [(ITERATION, owner, base.__iter__, value)]
        super().__init__(owner, key, value, path, *entries)

    def now(self) -> Iterable[Any]:
        return dict.values(self.owner) if issubclass(type(self.owner), dict) else _flattened(self.owner)

    def restore(self) -> None:
        base = _builtin_base(self.owner)
        if base in (list, bytearray, array.array):
            base.__setitem__(self.owner, slice(None), self.value)
        elif issubclass(base, dict):
            # A module's registry has to keep the module's attributes in step.
            cls = type(self.owner) if type(self.owner).__module__.startswith("sorus.") else base
            cls.clear(self.owner)
            for key, value in zip(self.value[::2], self.value[1::2]):
                cls.__setitem__(self.owner, key, value)
        else:
            base.clear(self.owner)
            (base.update if base is set else base.extend)(self.owner, self.value)


class Array(Place):
    """The shape, dtype and elements of a NumPy array. The value is a copy, or None for a large one."""

    __slots__ = ()

    def __init__(self, owner: Any, key: Any, path: str) -> None:
        ndarray = sys.modules["numpy"].ndarray
        view = ndarray.view(owner, ndarray)
        entries: list[Entry] = [
            (SLOT, owner, getattr(ndarray, name), getattr(view, name)) for name in ("shape", "dtype")
        ]
        if view.nbytes <= MAX_ARRAY_BYTES:
            value, read, arguments = view.copy(), ndarray.tobytes, (owner,)
            entries.append((CALL, read, arguments, read(owner)))
        else:
            # An odd step does not keep meeting the same column. Calls of calls, all built in, take the samples.
            take = functools.partial(view.flat.__getitem__, slice(None, None, view.size // _ARRAY_SAMPLES | 1))
            value, samples = None, map(ndarray.tobytes, itertools.starmap(take, itertools.repeat(())))
            entries.append((CALL, next, (samples,), next(samples)))
        super().__init__(owner, key, value, path, *entries)

    def restore(self) -> None:
        if self.value is not None and self.owner.flags.writeable and self.owner.shape == self.value.shape:
            sys.modules["numpy"].copyto(self.owner, self.value)


def contents_within(nested: Any) -> list[Place]:
    """A place for each list and dict among nested tuples, lists and dicts."""
    found: dict[int, Place] = {}
    pending = [nested]
    while pending:
        value = pending.pop()
        if isinstance(value, tuple):
            pending += value
        elif isinstance(value, (list, dict)) and id(value) not in found:
            found[id(value)] = Contents(value, CONTENTS, "")
            pending += found[id(value)].value
    return list(found.values())


def guards_of(places: Iterable[Place]) -> Any:
    return _Guards(tuple(entry for place in places for entry in place.entries), ABSENT)


def changed_among(places: Sequence[Place]) -> list[Place]:
    owners = [place for place in places for _ in place.entries]
    return list(dict.fromkeys(owners[position] for position in guards_of(places).failures()))


def spread(items: Sequence[Any]) -> list[Any]:
    """Evenly spread samples, with the first item and the last."""
    return [*items[:: max(1, len(items) // _ITEM_SAMPLES)], items[-1]]


# These look at objects without running any of their code.

namespace_of_class = type.__dict__["__dict__"].__get__
bases_of = type.__dict__["__mro__"].__get__


def look_up(cls: type, name: str) -> Any:
    for base in bases_of(cls):
        if (value := namespace_of_class(base).get(name, ABSENT)) is not ABSENT:
            return value
    return ABSENT


def namespace_of(instance: Any) -> Any:
    """The `__dict__` of an object that is not a class, or `ABSENT`."""
    cls = type(instance)
    if issubclass(cls, _thread._local):
        return _thread._local.__getattribute__(instance, "__dict__")
    for base in bases_of(cls):
        descriptor = namespace_of_class(base).get("__dict__")
        if type(descriptor) in (GetSetDescriptorType, MemberDescriptorType):
            namespace = descriptor.__get__(instance)
            return namespace if issubclass(type(namespace), dict) else ABSENT
    return ABSENT


def contents_of_cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _contents_of_slot(owner: Any, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return ABSENT


def _builtin_base(container: Any) -> Any:
    return next(base for base in (OrderedDict, *CONTAINERS) if issubclass(type(container), base))


def _flattened(container: Any) -> tuple[Any, ...]:
    base = _builtin_base(container)
    return tuple(
        itertools.chain.from_iterable(base.items(container)) if issubclass(base, dict) else base.__iter__(container)
    )
