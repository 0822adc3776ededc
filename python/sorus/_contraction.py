"""The contractions whose arguments take more forms than a schema row can state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sorus import _C
from sorus._tensor import Tensor

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def _subscripts(labels: Iterable[Any]) -> str:
    text = ""
    for label in labels:
        if label is not Ellipsis and label not in range(len(_LETTERS)):
            raise ValueError(f"einsum: a subscript in a list must be from 0 to 51 or an ellipsis, but got {label!r}")
        text += "..." if label is Ellipsis else _LETTERS[label]
    return text


def einsum(*args: Any) -> Tensor:
    """Takes an equation and the operands, or each operand followed by its subscripts as a list of integers."""
    if len(args) < 2:
        raise ValueError("einsum: expected an equation and operands, or an operand and its list of subscripts")
    if isinstance(args[0], Tensor):
        equation = ",".join(map(_subscripts, args[1::2]))
        if len(args) % 2:
            equation += "->" + _subscripts(args[-1])
        args = (equation, *args[:-1:2])
    result: Tensor = _C.ops._einsum(*args)
    return result


def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Any] | Tensor = 2, out: Tensor | None = None) -> Tensor:
    """`dims` is a number of dimensions, or a list of them for each operand."""
    given: Any = dims
    if isinstance(dims, Tensor):
        given = dims.item() if dims.numel() == 1 else dims.tolist()
    result: Tensor = _C.ops._tensordot(a, b, *(given if isinstance(given, (list, tuple)) else (given,)), out=out)
    return result
