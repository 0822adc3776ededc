"""Functions of shapes alone."""

from collections.abc import Sequence

from sorus import _C
from sorus._types import Size


def broadcast_shapes(*shapes: int | Sequence[int]) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    result = Size(())
    for shape in shapes:
        result = Size(_C.ops._broadcast_shapes(result, shape))
    return result
