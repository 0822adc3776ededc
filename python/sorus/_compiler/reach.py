"""What comes with an object once code has it in hand, without any attribute being named."""

from __future__ import annotations

import collections
import contextvars
import functools
import gc
import sys
import weakref
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, MethodType, MethodWrapperType
from typing import Any

from sorus._compiler.origins import COMPILER, is_installed, module_of_class
from sorus._compiler.places import MAX_LENGTH, contents_of_cell, spread

PLAIN = frozenset((type(None), bool, int, float, complex, str, bytes, range, object, type(...), CodeType))
"""Classes whose instances hold nothing that can change."""

RESULT_METHODS = {weakref.ref: "__call__", contextvars.ContextVar: "get"}
"""Classes whose instances give out another object through this method."""

_PARTS: dict[Any, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinFunctionType: ("__self__",),
    MethodWrapperType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.partial: ("func", "args", "keywords"),
}
_DICTS: tuple[dict[Any, Any], ...] = ({}, collections.OrderedDict())
_VIEWS = (MappingProxyType, *(type(view) for each in _DICTS for view in (each.keys(), each.values(), each.items())))
_STARRED = 4 | 8  # inspect.CO_VARARGS and CO_VARKEYWORDS
_SMALL_REGISTRY = 32
_CACHE = type(functools.cache(len))


def parts_of(value: Any, base: type) -> Iterator[Any]:
    """The objects that `value` keeps for good, as an instance of the built-in class `base`."""
    if base in _PARTS:
        yield from (getattr(base, name).__get__(value) for name in _PARTS[base])
    elif base in (tuple, frozenset):
        yield from worth_following(tuple(base.__iter__(value)))  # type: ignore[attr-defined]
    elif base in _VIEWS:
        yield from gc.get_referents(value)
    elif base is collections.defaultdict:
        yield value.default_factory
    elif base is _CACHE:  # the function and the results so far; that a new result is added is no change
        for part in gc.get_referents(value):
            yield from worth_following(tuple(part.values())) if type(part) is dict else (part,)
    elif base is getattr(sys.modules.get("numpy"), "ndarray", None) and value.dtype == object:
        yield from worth_following(tuple(value.flat))


def _is_installed_code(value: Any, depth: int = 2) -> bool:
    if type(value) is FunctionType:
        if not is_installed(value.__globals__) or value.__dict__ or depth == 0:
            return False
        return all(_is_installed_code(contents_of_cell(cell), depth - 1) for cell in value.__closure__ or ())
    module = sys.modules.get(module_of_class(value)) if issubclass(type(value), type) else None
    return type(module) is type(sys) and is_installed(module.__dict__)


def registered_code(container: Any) -> set[int]:
    """The ids of the keys and entries of a large registry that hold only installed classes and functions.

    Walking the hundreds of them in PyTorch's table of tree types would take most of a small function's trace.
    """
    found: set[int] = set()
    if type(container) is dict and len(container) > _SMALL_REGISTRY:
        for key, entry in tuple(container.items()):
            if issubclass(type(key), type) and issubclass(type(entry), tuple) and _is_installed_code(key):
                if all(type(part) in PLAIN or _is_installed_code(part) for part in tuple.__iter__(entry)):
                    found.update((id(key), id(entry)))
    return found


def names_its_arguments(function: Any) -> bool:
    """Whether it is written in Python, and has a parameter for each argument."""
    function = function.__func__ if type(function) is MethodType else function
    return type(function) is FunctionType and not function.__code__.co_flags & _STARRED


def without_wrappers(function: Any) -> Iterator[Any]:
    """The compiler wraps a hook in closures of its own, whose frames are not followed. This gives what they hold."""
    if type(function) is FunctionType and str(function.__globals__.get("__name__")).startswith(COMPILER):
        for cell in function.__closure__ or ():
            if callable(part := contents_of_cell(cell)):
                yield from without_wrappers(part)
    else:
        yield function


def worth_following(items: tuple[Any, ...]) -> list[Any]:
    if len(items) > MAX_LENGTH:
        items = tuple(spread(items))
    return [item for item in items if type(item) not in PLAIN]
