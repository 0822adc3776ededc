"""The example call of an export: its tensors in a flat list, with their names and dynamic dimensions."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from sorus._compiler.structure import Structure
from sorus._tensor import Tensor
from sorus._tree import tensors_in
from sorus.export import Dim
from sorus.nn import Module

Axis = tuple[int, str, int, int]
"""The dimension, its name, and its least and greatest size."""

_NO_LIMIT = 2**63 - 1


def _count_tensors(value: Any) -> int:
    tensors: list[Tensor] = []
    Structure(value, tensors)
    return len(tensors)


def _axis(dim: int, size: Dim | str) -> Axis:
    if isinstance(size, str):
        size = Dim(size)
    if not isinstance(size, Dim):
        raise TypeError(f"onnx.export: a dynamic size must be a name or a sorus.export.Dim, not {size!r}")
    low, high = 1 if size.min is None else size.min, _NO_LIMIT if size.max is None else size.max
    return operator.index(dim), size.__name__, low, high


def listed_axes(axes: Mapping[int, Dim | str] | Sequence[int]) -> list[Axis]:
    """From an entry of `dynamic_axes`."""
    return [_axis(*item) for item in (axes if isinstance(axes, Mapping) else dict.fromkeys(axes, "")).items()]


def _shaped_axes(value: Any, shapes: Any, name: str) -> list[list[Axis]]:
    """From the part of `dynamic_shapes` that mirrors `value`: a list for each of its tensors."""
    if shapes is None:
        return [[] for _ in range(_count_tensors(value))]
    if isinstance(value, Tensor) and isinstance(shapes, (Mapping, tuple, list)):
        sizes = shapes.items() if isinstance(shapes, Mapping) else enumerate(shapes)
        return [[_axis(dim, size) for dim, size in sizes if size is not None and not isinstance(size, int)]]
    parts = vars(value) if hasattr(value, "__dataclass_fields__") else value
    if isinstance(parts, (tuple, list)):
        parts = dict(enumerate(parts))
    if isinstance(parts, dict) and isinstance(shapes, (tuple, list)) and len(shapes) == len(parts):
        shapes = dict(zip(parts, shapes))
    if not isinstance(parts, dict) or not isinstance(shapes, Mapping) or not shapes.keys() <= parts.keys():
        expected = f"the parts {list(parts)}" if isinstance(parts, dict) else f"a {type(value).__name__}"
        raise ValueError(f"onnx.export: {name} is {shapes!r}, which does not fit {expected}")
    return [axes for key, part in parts.items() for axes in _shaped_axes(part, shapes.get(key), f"{name}[{key!r}]")]


def _parameter_names(model: Callable[..., Any], count: int) -> list[str]:
    """Of the first `count` arguments by position."""
    original = getattr(model, "_orig_mod", model)
    try:
        parameters = inspect.signature(original.forward if isinstance(original, Module) else original).parameters
    except (TypeError, ValueError):
        parameters = inspect.Signature().parameters
    names = [name for name, p in parameters.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"input_{index}" for index in range(len(names), count)]


class Arguments:
    def __init__(self, model: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        self.structure = Structure((args, dict(kwargs)), self.tensors)
        for value in self.structure.objects:
            if not isinstance(value, Module) and tensors_in(getattr(value, "__dict__", None)):
                raise TypeError(
                    f"onnx.export: the tensors in a {type(value).__name__} cannot be inputs; "
                    "pass them in tuples, lists, dicts or dataclasses"
                )
        self._by_name = dict(zip(_parameter_names(model, len(args)), args)) | dict(kwargs)

    def names(self, given: Sequence[str], taken: Container[str]) -> list[str]:
        """`given`, and then the parameters' names. The tensors of a container are numbered."""
        names = list(given)
        defaults = [
            name if isinstance(value, Tensor) else f"{name}_{index}"
            for name, value in self._by_name.items()
            for index in range(_count_tensors(value))
        ]
        for name in defaults[len(names) :]:
            while name in taken or name in names:
                name += "_input"
            names.append(name)
        return names

    def axes(self, dynamic_shapes: Any) -> list[list[Axis]]:
        return _shaped_axes(self._by_name, dynamic_shapes, "dynamic_shapes")
