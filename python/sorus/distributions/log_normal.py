"""The exponential of a Gaussian."""

from __future__ import annotations

from typing import ClassVar

from sorus import Tensor
from sorus.distributions import constraints
from sorus.distributions.normal import Normal
from sorus.distributions.transformed_distribution import TransformedDistribution
from sorus.distributions.transforms import ExpTransform


class LogNormal(TransformedDistribution):
    """`loc` and `scale` are those of the logarithm."""

    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    base_dist: Normal

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        return self.base_dist.loc

    @property
    def scale(self) -> Tensor:
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc
