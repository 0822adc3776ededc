"""One choice among several."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import sorus
from sorus import Tensor
from sorus.distributions import constraints
from sorus.distributions.distribution import Distribution
from sorus.distributions.utils import (
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)


class Categorical(Distribution):
    """An index into the last dimension of `probs` or `logits`, which need not be normalised."""

    arg_constraints: ClassVar = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None):
            raise ValueError("Categorical: give either probs or logits")
        if given.dim() == 0:
            raise ValueError("Categorical: the choices need a dimension, but the parameter has none")
        self._choices = given.shape[-1]
        self.support = constraints.integer_interval(0, self._choices - 1)
        if probs is None:
            self.logits = given.log_softmax(-1)
        else:
            self.probs = given / given.sum(-1, keepdim=True)
        super().__init__(given.shape[:-1], (), validate_args)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.detach().reshape(-1, self._choices)
        draws = sorus.multinomial(rows, math.prod(sample_shape), replacement=True)
        return draws.t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        shape = sorus.broadcast_shapes(value.shape, self.batch_shape)
        index = value.long().expand(shape).unsqueeze(-1)
        return self.logits.expand(*shape, self._choices).gather(-1, index).squeeze(-1)

    def entropy(self) -> Tensor:
        logits = self.logits.masked_fill(self.probs == 0, 0)  # a masked choice adds 0 and not NaN, to gradients too
        return -(self.probs * logits).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._for_each_batch(sorus.arange(self._choices, device=self.probs.device), expand)
