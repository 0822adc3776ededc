"""Functions that enumerate or convert positions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from sorus._creation import tensor
from sorus._tensor import Tensor
from sorus._types import bool_, int64


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The coordinates of row-major positions."""
    sizes = [shape] if isinstance(shape, int) else list(shape)
    if indices.is_floating_point() or indices.dtype is bool_:
        raise TypeError(f"unravel_index: the indices must be integers, not {indices.dtype}")
    if min(sizes, default=0) < 0:
        raise ValueError(f"unravel_index: a size is negative in {sizes}")
    return tuple(indices.long() // math.prod(sizes[dim + 1 :]) % size for dim, size in enumerate(sizes))


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` elements, in the order of `itertools`."""
    if input.dim() != 1 or r < 0:
        raise RuntimeError(f"combinations: expected a vector and an r from 0 up, not {list(input.shape)} and {r}")
    if r == 0:
        return input.new_empty(0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    count = math.comb(max(len(input) + (r - 1) * with_replacement, 0), r)
    if count * r > 1 << 26:
        raise RuntimeError(f"combinations: {count} rows of {r} are over the limit of {1 << 26} elements")
    return input[tensor(list(choose(range(len(input)), r)), dtype=int64, device=input.device).view(count, r)]
