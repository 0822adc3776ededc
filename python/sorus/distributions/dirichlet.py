"""Random shares of a whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import sorus
from sorus import Tensor
from sorus.distributions import constraints
from sorus.distributions._families import gamma_variates, log_beta
from sorus.distributions.distribution import Distribution


class Dirichlet(Distribution):
    arg_constraints: ClassVar = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.dim() == 0:
            raise ValueError("Dirichlet: the shares need a dimension, but the concentration has none")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        first = sorus.arange(self.event_shape[0], device=excess.device) == 0
        return sorus.where((self.concentration < 1).all(-1, True), first, excess / excess.sum(-1, keepdim=True))

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        # Small concentrations give variates below float32's range. At 0 or 1, log_prob would be infinite.
        parts = gamma_variates(self.concentration.double(), self._extended_shape(sample_shape))
        limits = sorus.finfo(self.concentration.dtype)
        return parts.log().softmax(-1).to(self.concentration.dtype).clamp(limits.tiny, 1 - limits.eps / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return sorus.xlogy(self.concentration - 1, value).sum(-1) - log_beta(self.concentration)

    def _mean_logs(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()

    def entropy(self) -> Tensor:
        return log_beta(self.concentration) - ((self.concentration - 1) * self._mean_logs()).sum(-1)
