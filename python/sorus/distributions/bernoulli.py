"""A coin flip."""

from __future__ import annotations

from collections.abc import Sequence

import sorus
from sorus import Tensor
from sorus.distributions.distribution import Distribution, as_parameters, away_from_zero_and_one, derived
from sorus.nn.functional import binary_cross_entropy_with_logits


class Bernoulli(Distribution):
    """One with probability `probs`, and otherwise zero."""

    def __init__(
        self, probs: Tensor | float | None = None, logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None):
            raise ValueError("Bernoulli: give either probs or logits")
        (parameter,) = as_parameters(given)
        super().__init__(parameter.shape, (), validate_args)
        if probs is None:
            self.logits = parameter
            self._require("logits that are numbers", parameter, lambda x: x == x)
        else:
            self.probs = parameter
            self._require("probs from 0 to 1", parameter, lambda p: (p >= 0) & (p <= 1))

    @derived
    def logits(self) -> Tensor:
        return away_from_zero_and_one(self.probs).logit()

    @derived
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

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
        self._require_sample("zeros and ones", value, lambda x: (x == 0) | (x == 1))
        logits, target = as_parameters(self.logits, value)
        return -binary_cross_entropy_with_logits(logits, target, reduction="none")

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")
