"""The ratio of two Gaussians."""

from __future__ import annotations

import math
from collections.abc import Sequence

import sorus
from sorus import Tensor
from sorus.distributions._families import LocationScale


class Cauchy(LocationScale):
    @property
    def mean(self) -> Tensor:
        return sorus.full_like(self.loc, sorus.nan)

    @property
    def variance(self) -> Tensor:
        return sorus.full_like(self.loc, sorus.inf)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * self._noise(sample_shape).cauchy_()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardized(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standardized(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()
