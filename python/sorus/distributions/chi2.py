"""Sums of squared Gaussians."""

from __future__ import annotations

from sorus import Tensor
from sorus.distributions.gamma import Gamma


class Chi2(Gamma):
    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration
