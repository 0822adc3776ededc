"""Tensors inside nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sorus._tensor import Tensor


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """The same structure, with `function` applied to each tensor in order."""
    if isinstance(tree, Tensor):
        return function(tree)
    if isinstance(tree, dict):
        mapped = tree.copy()
        mapped.update((key, map_tensors(function, value)) for key, value in tree.items())
        return mapped
    if isinstance(tree, (tuple, list)):
        items = [map_tensors(function, item) for item in tree]
        return getattr(type(tree), "_make", type(tree))(items)
    return tree


def tensors_in(tree: Any) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    items = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, (tuple, list)) else ()
    return [tensor for item in items for tensor in tensors_in(item)]
