"""Student's t."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import sorus
from sorus import Tensor
from sorus.distributions import constraints
from sorus.distributions._families import LocationScale, gamma_variates
from sorus.distributions.utils import (
    broadcast_all,
)


class StudentT(LocationScale):
    """`df` is the number of degrees of freedom."""

    arg_constraints: ClassVar = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, loc, scale = broadcast_all(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, sorus.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).masked_fill(self.df <= 2, 1)
        return finite.masked_fill(self.df <= 2, sorus.inf).masked_fill(self.df <= 1, sorus.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise, half = self._noise(sample_shape).normal_(), self.df / 2
        return self.loc + self.scale * noise * (gamma_variates(half, noise.shape) / half).rsqrt()

    def _log_normalizer(self) -> Tensor:
        return self.scale.log() + (math.pi * self.df).log() / 2 + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def log_prob(self, value: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (self._standardized(value).square() / self.df).log1p() - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return half * (half.digamma() - (self.df / 2).digamma()) + self._log_normalizer()
