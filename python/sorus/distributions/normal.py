"""The Gaussian."""

from __future__ import annotations

import math
from collections.abc import Sequence

import sorus
from sorus import Tensor
from sorus.distributions.distribution import Distribution, as_parameters

_LOG_SQRT_TAU = math.log(math.tau) / 2


class Normal(Distribution):
    """`loc` is the mean, and `scale` the standard deviation."""

    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = as_parameters(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)
        self._require("a loc that is a number", self.loc, lambda x: x == x)
        self._require("a positive scale", self.scale, lambda x: x > 0)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = sorus.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + self.scale * noise

    def _standardized(self, value: Tensor) -> Tensor:
        self._require_sample("values that are numbers", value, lambda x: x == x)
        return (value - self.loc) / self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._standardized(value).square() - self.scale.log() - _LOG_SQRT_TAU

    def cdf(self, value: Tensor) -> Tensor:
        return 0.5 * (self._standardized(value) * -math.sqrt(0.5)).erfc()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * (2 * value - 1).erfinv()

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + _LOG_SQRT_TAU)
