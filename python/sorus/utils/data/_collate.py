"""Turning samples into tensors, whatever containers they come in."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

import sorus
from sorus import Tensor


def _like_mapping(original: Mapping[Any, Any], entries: dict[Any, Any]) -> Any:
    if not isinstance(original, MutableMapping):
        return entries
    result = copy.copy(original)
    result.update(entries)
    return result


def _like_sequence(original: Sequence[Any], parts: list[Any]) -> Any:
    return type(original)(*parts) if hasattr(original, "_fields") else parts


def _is_numeric(value: object) -> bool:
    return isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind not in "SUO"


def default_convert(data: Any) -> Any:
    """Replaces NumPy's arrays and numbers with tensors."""
    if _is_numeric(data):
        return sorus.as_tensor(data)
    if isinstance(data, Mapping):
        return _like_mapping(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return _like_sequence(data, [default_convert(part) for part in data])
    return data


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks the samples' numbers, arrays and tensors along a new first dimension. Strings stay as they are."""
    first = batch[0]
    if isinstance(first, Tensor):
        return sorus.stack(list(batch))
    if isinstance(first, (str, bytes)):
        return batch
    if _is_numeric(first):
        if len(shapes := {np.shape(sample) for sample in batch}) > 1:
            raise RuntimeError(f"default_collate: the arrays must be of equal size, but have shapes {sorted(shapes)}")
        return sorus.from_numpy(np.array(batch))
    if isinstance(first, (int, float)):
        return sorus.tensor(batch, dtype=sorus.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _like_mapping(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(
                f"default_collate: the sequences must be of equal size, but have {sorted(lengths)} items"
            )
        return _like_sequence(first, [default_collate(column) for column in zip(*batch, strict=True)])
    found = f"an array of {first.dtype}" if isinstance(first, np.ndarray) else type(first).__name__
    raise TypeError(f"default_collate: expected tensors, arrays, numbers, strings, dicts or lists, but found {found}")
