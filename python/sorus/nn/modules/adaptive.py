"""A softmax over many classes that spends little on the rare ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import sorus
from sorus import Tensor
from sorus.nn import functional as F
from sorus.nn.modules.container import ModuleList, Sequential
from sorus.nn.modules.linear import Linear
from sorus.nn.modules.module import Module

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class _Result(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Classes are numbered from the most frequent. Those past each cutoff form a cluster with a narrower layer.

    `forward` runs a cluster only on the rows whose target is in it, so it reads the targets.
    """

    def __init__(
        self, in_features: int, n_classes: int, cutoffs: Sequence[int], div_value: float = 4.0, head_bias: bool = False,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.in_features, self.n_classes, self.cutoffs = in_features, n_classes, [*cutoffs, n_classes]
        if len(self.cutoffs) < 2 or any(a >= b or a != int(a) for a, b in itertools.pairwise([0, *self.cutoffs])):
            raise ValueError(f"AdaptiveLogSoftmaxWithLoss: cutoffs must rise from 1 to {n_classes - 1}: {cutoffs}")
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(self.cutoffs) - 1
        self.head = Linear(in_features, self.shortlist_size + self.n_clusters, head_bias, device, dtype)
        self.tail = ModuleList()
        for level, (first, end) in enumerate(itertools.pairwise(self.cutoffs), 1):
            width = int(in_features // div_value**level)
            sizes = (in_features, width), (width, end - first)
            self.tail.append(Sequential(*(Linear(*size, False, device, dtype) for size in sizes)))

    def forward(self, input_: Tensor, target_: Tensor) -> _Result:
        if target_.dim() > 1 or input_.shape[:-1] != target_.shape:
            shapes = f"{list(input_.shape)} and {list(target_.shape)}"
            raise RuntimeError(f"AdaptiveLogSoftmaxWithLoss: expected a target for each row, but got shapes {shapes}")
        rows, target = sorus.atleast_2d(input_), sorus.atleast_1d(target_)
        if ((target < 0) | (target >= self.n_classes)).any():
            raise RuntimeError(f"AdaptiveLogSoftmaxWithLoss: targets must be from 0 to {self.n_classes - 1}")
        in_head, losses = target, rows.new_zeros(len(rows))
        for cluster, (first, end) in enumerate(itertools.pairwise(self.cutoffs)):
            inside = (target >= first) & (target < end)
            if len(members := inside.nonzero().squeeze(1)):
                in_head = in_head.masked_fill(inside, self.shortlist_size + cluster)
                part = F.cross_entropy(self.tail[cluster](rows[members]), target[members] - first, reduction="none")
                losses = losses.index_copy(0, members, part.to(losses.dtype))
        losses = losses + F.cross_entropy(self.head(rows), in_head, reduction="none")
        return _Result(-losses.view(target_.shape), losses.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        frequent, clusters = self.head(input).log_softmax(1).split([self.shortlist_size, self.n_clusters], 1)
        rare = (layer(input).log_softmax(1) + part for layer, part in zip(self.tail, clusters.split(1, 1), strict=True))
        return sorus.cat([frequent, *rare], 1)

    def predict(self, input: Tensor) -> Tensor:
        return self.log_prob(input).argmax(1)
