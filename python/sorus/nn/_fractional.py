"""Max pooling over windows whose starts are spread at random, so that the size can shrink by any ratio."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import sorus
from sorus import Tensor

Sizes = int | Sequence[int]
Ratios = float | Sequence[float]


def _for_each(op: str, name: str, values: Any, dims: int) -> list[Any]:
    listed = list(values) if isinstance(values, Sequence) else [values] * dims
    if len(listed) != dims or min(listed) <= 0:
        raise RuntimeError(f"{op}: {name} must be one positive number or {dims}, but is {values}")
    return listed


def _pool(
    dims: int, input: Tensor, kernel_size: Sizes, output_size: Sizes | None, output_ratio: Ratios | None,
    return_indices: bool, samples: Tensor | None,
) -> Any:  # fmt: skip
    op, sizes = f"fractional_max_pool{dims}d", input.shape[-dims:]
    if input.dim() not in (dims + 1, dims + 2):
        raise RuntimeError(f"{op}: expected a {dims + 1}-d or {dims + 2}-d input, but got shape {list(input.shape)}")
    if output_size is None:
        if output_ratio is None:
            raise ValueError(f"{op}: give output_size or output_ratio")
        ratios = _for_each(op, "output_ratio", output_ratio, dims)
        output_size = [int(size * ratio) for size, ratio in zip(sizes, ratios, strict=True)]
    kernel, counts = _for_each(op, "kernel_size", kernel_size, dims), _for_each(op, "output_size", output_size, dims)
    if any(count + width - 1 > size for count, width, size in zip(counts, kernel, sizes, strict=True)):
        raise RuntimeError(f"{op}: {counts} windows of {kernel} do not fit in {list(sizes)}")
    planes = input.shape[:-dims]
    wide = sorus.promote_types(input.dtype, sorus.float32)
    if samples is None:
        samples = sorus.rand(*planes, dims, dtype=wide, device=input.device)
    elif input.dim() == dims + 1 and samples.dim() == 3:
        samples = samples[0]
    samples = samples.detach().to(wide).view(*planes, dims)
    samples = samples.flip(-1) if dims == 2 else samples  # PyTorch draws for the width of an image first

    strides = [math.prod(sizes[axis + 1 :]) for axis in range(dims)]
    corners = sorus.zeros((*planes, 1), dtype=sorus.int64, device=input.device)
    for sample, count, width, size, stride in zip(samples.split(1, -1), counts, kernel, sizes, strides, strict=True):
        step, places = (size - width) / max(count - 1, 1), sorus.arange(count, device=input.device)
        starts = (((places + sample) * step).long() - (sample * step).long()).masked_fill(
            places == count - 1, size - width
        )
        corners = (corners.unsqueeze(-1) + stride * starts.unsqueeze(-2)).flatten(-2)
    window = [
        sum(i * stride for i, stride in zip(at, strides, strict=True)) for at in itertools.product(*map(range, kernel))
    ]
    places = corners.unsqueeze(-1) + sorus.tensor(window, device=input.device)
    values, best = input.flatten(-dims).gather(-1, places.flatten(-2)).view(places.shape).max(-1, keepdim=True)
    values = values.view(*planes, *counts)
    return (values, places.gather(-1, best).view(values.shape)) if return_indices else values


def fractional_max_pool2d(
    input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None, output_ratio: Ratios | None = None,
    return_indices: bool = False, _random_samples: Tensor | None = None,
) -> Any:  # fmt: skip
    return _pool(2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


def fractional_max_pool3d(
    input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None, output_ratio: Ratios | None = None,
    return_indices: bool = False, _random_samples: Tensor | None = None,
) -> Any:  # fmt: skip
    return _pool(3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)
