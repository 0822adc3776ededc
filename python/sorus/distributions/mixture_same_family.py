"""A random choice among distributions of one kind."""

from __future__ import annotations

from collections.abc import Sequence

import sorus
from sorus import Tensor
from sorus.distributions.categorical import Categorical
from sorus.distributions.distribution import Distribution


class MixtureSameFamily(Distribution):
    """The components lie along the last batch dimension of `component_distribution`."""

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not isinstance(mixture_distribution, Categorical) or not isinstance(component_distribution, Distribution):
            raise ValueError("MixtureSameFamily: expected a Categorical and a Distribution")
        weights, components = mixture_distribution.logits.shape, component_distribution.batch_shape
        pairs = zip(weights[-2::-1], components[-2::-1], strict=False)
        if weights[-1:] != components[-1:] or any(a != b and 1 not in (a, b) for a, b in pairs):
            raise ValueError(f"MixtureSameFamily: weights {list(weights)} do not fit components {list(components)}")
        self.mixture_distribution, self.component_distribution = mixture_distribution, component_distribution
        self._axis = -1 - len(component_distribution.event_shape)
        super().__init__(components[:-1], component_distribution.event_shape, validate_args)

    def _average(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs[(..., *[None] * len(self.event_shape))]
        return (weights * values).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        return self._average(components.variance + (components.mean - self.mean.unsqueeze(self._axis)).square())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        batch = sorus.broadcast_shapes(self.batch_shape, self.mixture_distribution.batch_shape)
        choices = self.mixture_distribution.expand(batch).sample(sample_shape)
        components = self.component_distribution
        if batch != self.batch_shape:
            components = components.expand((*batch, components.batch_shape[-1]))
        chosen = components.sample(sample_shape).take_along_dim(choices[(..., *[None] * -self._axis)], self._axis)
        return chosen.squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        logs = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (logs + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._axis)))
