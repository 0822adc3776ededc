"""How often each choice is made in a number of draws."""

from __future__ import annotations

import math
from collections.abc import Sequence

import sorus
from sorus import Tensor
from sorus.distributions import constraints
from sorus.distributions.binomial import Binomial
from sorus.distributions.one_hot_categorical import _OverChoices


class Multinomial(_OverChoices):
    """`total_count` matters for samples and moments. `log_prob` takes each value's own total, up to that."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("Multinomial: total_count must be one integer")
        self.total_count = total_count
        self.support = constraints.independent(constraints.interval(0, total_count), 1)
        super().__init__(probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        counts = self.probs.new_zeros(self._extended_shape(sample_shape))
        if self.total_count == 0:
            return counts
        choices = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        return counts.scatter_add(-1, choices, counts.new_ones(choices.shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        self._require("a value's total", value.sum(-1), constraints.interval(0, self.total_count))
        terms = value * sorus.where(value == 0, 0.0, self.logits) - (value + 1).lgamma()
        return terms.sum(-1) + (value.sum(-1) + 1).lgamma()

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = sorus.arange(self.total_count + 1, dtype=self.probs.dtype, device=self.probs.device)
        counts = each._for_each_batch(counts, expand=False)
        orders = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._categorical.entropy() - math.lgamma(self.total_count + 1) + orders
