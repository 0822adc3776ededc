"""Equal density over an interval."""

from __future__ import annotations

from collections.abc import Sequence

import sorus
from sorus import Tensor
from sorus.distributions.distribution import Distribution, as_parameters


class Uniform(Distribution):
    """From `low` up to, but not including, `high`."""

    has_rsample = True

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        self.low, self.high = as_parameters(low, high)
        super().__init__(self.low.shape, (), validate_args)
        self._require("low below high", self.low, lambda x: x < self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shares = sorus.rand(self._extended_shape(sample_shape), dtype=self.low.dtype, device=self.low.device)
        return self.icdf(shares)

    def _require_inside(self, value: Tensor) -> None:
        self._require_sample("values from low to high", value, lambda x: (x >= self.low) & (x <= self.high))

    def log_prob(self, value: Tensor) -> Tensor:
        self._require_inside(value)
        return sorus.where((self.low <= value) & (self.high > value), -self.entropy(), -sorus.inf)

    def cdf(self, value: Tensor) -> Tensor:
        self._require_inside(value)
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
