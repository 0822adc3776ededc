"""The successes before a number of failures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import sorus
from sorus import Tensor
from sorus.distributions import constraints
from sorus.distributions._families import Trials, gamma_variates


class NegativeBinomial(Trials):
    arg_constraints: ClassVar = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0, 1),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args, _total_count=total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with sorus.no_grad():
            return sorus.poisson(
                gamma_variates(self.total_count, self._extended_shape(sample_shape)) * self.logits.exp()
            )

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        orders = (self.total_count + value).lgamma() - (value + 1).lgamma() - self.total_count.lgamma()
        return orders.masked_fill(self.total_count + value == 0, 0) + self._log_sequence(value, self.total_count)
