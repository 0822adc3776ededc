"""Batches of sequences of different lengths, padded or packed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

import sorus
from sorus import Tensor


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None


class PackedSequence(_Fields):
    """The elements step by step, longest sequence first. `batch_sizes` counts the sequences that reach each step."""

    __slots__ = ()

    def __new__(
        cls, data: Tensor, batch_sizes: Tensor, sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> PackedSequence:  # fmt: skip
        inverse = invert_permutation(sorted_indices) if unsorted_indices is None else unsorted_indices
        return super().__new__(cls, data, batch_sizes, sorted_indices, inverse)

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        data = self.data.to(*args, **kwargs)
        order, inverse = (None if x is None else x.to(data.device) for x in self[2:])
        return PackedSequence(data, self.batch_sizes, order, inverse)

    def cpu(self) -> PackedSequence:
        return self.to("cpu")

    def half(self) -> PackedSequence:
        return self.to(sorus.float16)

    def float(self) -> PackedSequence:
        return self.to(sorus.float32)

    def double(self) -> PackedSequence:
        return self.to(sorus.float64)

    def long(self) -> PackedSequence:
        return self.to(sorus.int64)


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    return None if permutation is None else permutation.argsort()


def _as_tensor(indices: np.ndarray, like: Tensor) -> Tensor:
    return sorus.from_numpy(indices.astype(np.int64)).to(like.device)


def _as_ints(lengths: Tensor | Sequence[int]) -> list[int]:
    return [int(length) for length in (lengths.tolist() if isinstance(lengths, Tensor) else lengths)]


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    input = input.transpose(0, 1) if batch_first else input
    steps, batch = input.shape[:2]
    sizes = np.array(_as_ints(lengths), dtype=np.int64)
    if not batch or sizes.shape != (batch,) or sizes.min() < 1 or sizes.max() > steps:
        raise RuntimeError(f"pack_padded_sequence: expected {batch} lengths from 1 to {steps}, not {sizes.tolist()}")
    if enforce_sorted and (np.diff(sizes) > 0).any():
        raise RuntimeError("pack_padded_sequence: the lengths must be decreasing, unless enforce_sorted=False")
    order = np.argsort(-sizes, kind="stable")
    present = np.arange(sizes.max())[:, None] < sizes[order]
    step, rank = np.nonzero(present)
    data = input[_as_tensor(step, input), _as_tensor(order[rank], input)]
    permutation = None if enforce_sorted else _as_tensor(order, input)
    return PackedSequence(data, sorus.from_numpy(present.sum(1, dtype=np.int64)), permutation)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded batch and its lengths."""
    data, counts = sequence.data, sequence.batch_sizes.numpy()
    if total_length is not None and total_length < len(counts):
        raise ValueError(f"pad_packed_sequence: total_length is {total_length}, but a sequence has {len(counts)} steps")
    batch = int(counts[0])
    order = np.arange(batch) if sequence.sorted_indices is None else sequence.sorted_indices.cpu().numpy()
    step, rank = np.nonzero(np.arange(batch) < counts[:, None])
    padded = data.new_full((total_length or len(counts), batch, *data.shape[1:]), padding_value)
    padded[_as_tensor(step, data), _as_tensor(order[rank], data)] = data
    lengths = sorus.from_numpy(np.bincount(order[rank]).astype(np.int64))
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    sequences = list(sequences)
    if not sequences:
        raise RuntimeError("pad_sequence: received an empty list of sequences")
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: padding_side must be 'left' or 'right', not {padding_side!r}")
    steps = max(len(sequence) for sequence in sequences)

    def padded(sequence: Tensor) -> Tensor:
        missing = steps - len(sequence)
        ends = (missing, 0) if padding_side == "left" else (0, missing)
        return sorus.constant_pad_nd(sequence.to(dtype), (0, 0) * (sequence.dim() - 1) + ends, padding_value)

    dtype = sequences[0].dtype
    return sorus.stack([padded(sequence) for sequence in sequences], 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False
) -> list[Tensor]:
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    return [sequence[:length] for sequence, length in zip(sequences, _as_ints(lengths), strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
