"""One choice among several."""

from __future__ import annotations

import math
from collections.abc import Sequence

import sorus
from sorus import Tensor
from sorus.distributions.distribution import Distribution, away_from_zero_and_one, derived


class Categorical(Distribution):
    """An index into the last dimension of `probs` or `logits`, which need not be normalised."""

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None):
            raise ValueError("Categorical: give either probs or logits")
        if given.dim() == 0:
            raise ValueError("Categorical: the choices need a dimension, but the parameter has none")
        super().__init__(given.shape[:-1], (), validate_args)
        self._choices = given.shape[-1]
        if probs is None:
            self.logits = given.log_softmax(-1)
            self._require("logits below infinity, with a finite one in each row", self.logits, lambda x: x == x)
        else:
            self.probs = given / given.sum(-1, keepdim=True)
            self._require("finite probs that are not negative or all zero", self.probs, lambda p: p >= 0)

    @derived
    def logits(self) -> Tensor:
        return away_from_zero_and_one(self.probs).log()

    @derived
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.detach().reshape(-1, self._choices)
        draws = sorus.multinomial(rows, math.prod(sample_shape), replacement=True)
        return draws.t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        last = self._choices - 1
        self._require_sample(f"integers from 0 to {last}", value, lambda x: (x >= 0) & (x <= last) & (x % 1 == 0))
        shape = sorus.broadcast_shapes(value.shape, self.batch_shape)
        index = value.long().expand(shape).unsqueeze(-1)
        return self.logits.expand(*shape, self._choices).gather(-1, index).squeeze(-1)

    def entropy(self) -> Tensor:
        logits = self.logits.masked_fill(self.probs == 0, 0)  # a masked choice adds 0 and not NaN, to gradients too
        return -(self.probs * logits).sum(-1)
