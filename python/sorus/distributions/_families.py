"""What several distributions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import sorus
from sorus import Tensor
from sorus.distributions import constraints
from sorus.distributions.distribution import Distribution
from sorus.distributions.utils import (
    broadcast_all,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from sorus.nn.functional import logsigmoid


class LocationScale(Distribution):
    """A standard distribution on the real numbers, stretched by `scale` and moved by `loc`."""

    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    @property
    def mode(self) -> Tensor:
        return self.loc

    def _noise(self, sample_shape: Sequence[int]) -> Tensor:
        """Room for samples of the standard distribution."""
        return self.loc.new_empty(self._extended_shape(sample_shape))

    def _standardized(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (value - self.loc) / self.scale


class Trials(Distribution):
    """Built on trials that succeed with probability `probs`, which may be given by its `logits` instead."""

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
        *,
        _total_count: Tensor | float | None = None,
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None):
            raise ValueError(f"{type(self).__name__}: give either probs or logits")
        (parameter,) = broadcast_all(given)
        if _total_count is not None:
            parameter, counts = broadcast_all(parameter, _total_count)
            self.total_count = counts.to(parameter.dtype)
        setattr(self, "logits" if probs is None else "probs", parameter)
        super().__init__(parameter.shape, (), validate_args)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, is_binary=True)

    def _log_sequence(self, successes: Tensor | float, failures: Tensor | float) -> Tensor:
        """The log-probability of one sequence of trials. An outcome that never occurs in it adds nothing."""
        terms = (
            count * logsigmoid(logits).clamp(min=sorus.finfo(logits.dtype).min)
            for count, logits in ((successes, self.logits), (failures, -self.logits))
        )
        return next(terms) + next(terms)


def gamma_variates(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    return sorus._C.ops._standard_gamma(concentration.expand(shape))


def log_beta(concentration: Tensor) -> Tensor:
    """The normaliser of a Dirichlet distribution."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()
