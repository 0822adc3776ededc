"""Two exponential tails, back to back."""

from __future__ import annotations

from collections.abc import Sequence

import sorus
from sorus import Tensor
from sorus.distributions._families import LocationScale


class Laplace(LocationScale):
    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * (
            self._noise(sample_shape).exponential_() - self._noise(sample_shape).exponential_()
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardized(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        return sorus.where(z < 0, z.clamp(max=0).exp() / 2, 1 - (-z.clamp(min=0)).exp() / 2)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (value - 0.5).sign() * (-2 * (value - 0.5).abs()).log1p()

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()
