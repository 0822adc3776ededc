"""Making one batch, in a worker or in the caller's own process."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import sorus
from sorus import Tensor
from sorus.utils.data._collate import default_collate
from sorus.utils.data.dataset import IterableDataset, Subset, TensorDataset
from sorus.utils.data.sampler import _batches


class Exhausted:
    """The class itself stands in for a batch once a stream has no more."""


def _indexes_like(dataset: object, kind: Any) -> bool:
    return getattr(type(dataset), "__getitem__", None) is kind.__getitem__ and not hasattr(dataset, "__getitems__")


def _gather_rows(dataset: TensorDataset, indices: Any) -> list[Tensor] | None:
    """What collating the samples one by one would give, with a single index op for each tensor."""
    if not all(isinstance(tensor, Tensor) for tensor in dataset.tensors):
        return None
    positions = np.array(indices.tolist() if isinstance(indices, Tensor) else indices)
    if positions.ndim != 1 or positions.dtype != np.int64:
        return None
    rows = sorus.from_numpy(positions)
    return [tensor[rows].contiguous() for tensor in dataset.tensors]


class Fetcher:
    """`batch_size` and `drop_last` are for streams; for other datasets, a request is the list of indices."""

    def __init__(
        self, dataset: Any, collate: Callable[[Any], Any], batched: bool, batch_size: Any, drop_last: bool
    ) -> None:
        self.dataset, self.collate, self.batched = dataset, collate, batched
        self.batch_size, self.drop_last = batch_size, drop_last
        self.stream: Iterator[Any] | None = None

    def start_epoch(self) -> None:
        if isinstance(self.dataset, IterableDataset):
            self.stream = iter(())  # in case the next line raises
            self.stream = iter(self.dataset)

    def _next_of(self, stream: Iterator[Any]) -> Any:
        # Grouped afresh each time, because a generator that has passed on an error cannot be resumed.
        samples: Any = next(_batches(stream, self.batch_size, self.drop_last) if self.batched else stream, Exhausted)
        if samples is Exhausted or (self.batched and len(samples) < self.batch_size):
            self.stream = iter(())
        return Exhausted if samples is Exhausted else self.collate(samples)

    def _batch_at(self, indices: Any) -> Any:
        dataset = self.dataset
        while _indexes_like(dataset, Subset):
            dataset, indices = dataset.dataset, [dataset.indices[i] for i in indices]
        if self.collate is default_collate and _indexes_like(dataset, TensorDataset):
            if (batch := _gather_rows(dataset, indices)) is not None:
                return batch
        fetch_many = getattr(dataset, "__getitems__", None)
        return self.collate(fetch_many(indices) if fetch_many else [dataset[i] for i in indices])

    def fetch(self, request: Any) -> Any:
        try:
            if self.stream is not None:
                return self._next_of(self.stream)
            return self._batch_at(request) if self.batched else self.collate(self.dataset[request])
        except StopIteration as error:  # it would end the caller's epoch without a word
            raise RuntimeError("DataLoader: the dataset or collate_fn raised StopIteration") from error
