"""A random probability."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import sorus
from sorus import Tensor
from sorus.distributions import constraints
from sorus.distributions.dirichlet import Dirichlet
from sorus.distributions.distribution import Distribution
from sorus.distributions.utils import (
    broadcast_all,
)


class Beta(Distribution):
    """`concentration1` draws it towards one, and `concentration0` towards zero."""

    arg_constraints: ClassVar = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        self._pair = Dirichlet(sorus.stack([self.concentration1, self.concentration0], -1), validate_args=False)
        super().__init__(self._pair.batch_shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self._pair.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._pair.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._pair.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._pair.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._pair.log_prob(sorus.stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._pair.entropy()
