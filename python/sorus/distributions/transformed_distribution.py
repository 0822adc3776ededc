"""A distribution pushed through invertible functions."""

from __future__ import annotations

from collections.abc import Sequence

import sorus
from sorus import Tensor
from sorus.distributions import constraints
from sorus.distributions.distribution import Distribution
from sorus.distributions.independent import Independent
from sorus.distributions.transforms import ComposeTransform, Transform
from sorus.distributions.utils import (
    _sum_rightmost,
)


class TransformedDistribution(Distribution):
    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if not all(isinstance(transform, Transform) for transform in self.transforms):
            raise ValueError("TransformedDistribution: expected a Transform or a list of them")
        whole, base = ComposeTransform(self.transforms), base_distribution
        given = base._extended_shape()
        if len(given) < whole.domain.event_dim:
            raise ValueError(
                f"TransformedDistribution: the transforms take {whole.domain.event_dim} dimensions, not {list(given)}"
            )
        shape = whole.forward_shape(given)
        if (needed := whole.inverse_shape(shape)) != given:
            base = base.expand(needed[: len(needed) - len(base.event_shape)])
        if (missing := whole.domain.event_dim - len(base.event_shape)) > 0:
            base = Independent(base, missing)
        self.base_dist, self.has_rsample = base, base.has_rsample
        if type(self).support is None and self.transforms:
            spare = len(base.event_shape) - whole.domain.event_dim
            self.support = constraints.independent(whole.codomain, spare) if spare else whole.codomain
        super().__init__(shape[: len(base.batch_shape)], shape[len(base.batch_shape) :], validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with sorus.no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        stretches = []
        for transform in reversed(self.transforms):
            source = transform.inv(value)
            spare = len(self.base_dist.event_shape) - transform.domain.event_dim
            stretches.append(_sum_rightmost(transform.log_abs_det_jacobian(source, value), spare))
            value = source
        return self.base_dist.log_prob(value) - sum(stretches)

    def _oriented(self, share: Tensor) -> Tensor:
        """A decreasing function exchanges the tails."""
        sign = ComposeTransform(self.transforms).sign
        return share if isinstance(sign, int) and sign == 1 else sign * (share - 0.5) + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._oriented(value)))
