"""One choice among several, as a row of zeros with a single one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from sorus import Tensor
from sorus.distributions import constraints
from sorus.distributions.categorical import Categorical
from sorus.distributions.distribution import Distribution
from sorus.nn.functional import one_hot


class _OverChoices(Distribution):
    """Rows with an entry for each choice of a categorical distribution."""

    arg_constraints: ClassVar = Categorical.arg_constraints

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self._categorical.batch_shape, [self._categorical._choices], validate_args)

    @property
    def probs(self) -> Tensor:
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        return self._categorical.logits


class OneHotCategorical(_OverChoices):
    support = constraints.one_hot
    has_enumerate_support = True

    def _rows(self, choices: Tensor) -> Tensor:
        return one_hot(choices, self.event_shape[0]).to(self.probs.dtype)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._rows(self._categorical.mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._rows(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._categorical.log_prob(value.argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._rows(self._categorical.enumerate_support(expand))


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its samples pass their gradient on to `probs` unchanged."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
