"""A coin flip."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import sorus
from sorus import Tensor
from sorus.distributions import constraints
from sorus.distributions._families import Trials
from sorus.distributions.utils import (
    broadcast_all,
)
from sorus.nn.functional import binary_cross_entropy_with_logits


class Bernoulli(Trials):
    """One with probability `probs`, and otherwise zero."""

    arg_constraints: ClassVar = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, sorus.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return sorus.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        logits, target = broadcast_all(self.logits, value)
        return -binary_cross_entropy_with_logits(logits, target, reduction="none")

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._for_each_batch(sorus.arange(2, dtype=self.probs.dtype, device=self.probs.device), expand)
