"""The base of all distributions."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import sorus
from sorus import _C, Size, Tensor
from sorus.distributions.constraints import Constraint, is_dependent

D = TypeVar("D", bound="Distribution")


class Distribution:
    """A batch of distributions. A sample has the shape `sample_shape + batch_shape + event_shape`.

    A subclass sets its parameters, the attributes in `arg_constraints`, before it calls `__init__`.
    Checking parameters and samples takes a pass over them, which `validate_args=False` avoids.
    """

    arg_constraints: ClassVar[dict[str, Constraint]] = {}
    support: Any = None
    has_rsample = False
    has_enumerate_support = False
    _validate_args = True

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items():
            if name in self.__dict__ and not is_dependent(constraint):
                self._require(name, sorus.as_tensor(self.__dict__[name]), constraint)

    def expand(self: D, batch_shape: Sequence[int]) -> D:
        """The same distribution with a larger batch. It shares its parameters' memory."""
        expanded = copy.copy(self)
        expanded.batch_shape = Size(batch_shape)
        for name, value in self.__dict__.items():
            if isinstance(value, Tensor) and name in self.arg_constraints:
                event = value.shape[value.dim() - self.arg_constraints[name].event_dim :]
                setattr(expanded, name, value.expand((*batch_shape, *event)))
            elif isinstance(value, Distribution):  # one that this is made of, whose batch may have more dimensions
                setattr(expanded, name, value.expand((*batch_shape, *value.batch_shape[len(self.batch_shape) :])))
        return expanded

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = bool(value)

    @property
    def mean(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no mean")

    @property
    def mode(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no mode")

    @property
    def variance(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with sorus.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """A sample through which gradients reach the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no differentiable samples; use sample()")

    def log_prob(self, value: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define log_prob()")

    def cdf(self, value: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define cdf()")

    def icdf(self, value: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define icdf()")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension."""
        raise NotImplementedError(f"{type(self).__name__} cannot list its values")

    def _for_each_batch(self, values: Tensor, expand: bool) -> Tensor:
        values = values.view(-1, *[1] * len(self.batch_shape), *self.event_shape)
        return values.expand(-1, *self._extended_shape()) if expand else values

    def entropy(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define entropy()")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _require(self, what: str, value: Tensor, constraint: Constraint) -> None:
        if self._validate_args:
            with sorus.no_grad():
                holds = constraint.check(value)[(..., *[None] * constraint.event_dim)]
            holds, value = sorus.broadcast_tensors(holds, value)
            _C.ops._require(holds, value, f"{type(self).__name__}: expected {constraint!r} for {what}")

    def _validate_sample(self, value: Tensor) -> None:
        if not self._validate_args:
            return
        name, shape = type(self).__name__, self._extended_shape()
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: a value must be a tensor, not a {type(value).__name__}")
        if value.shape[max(value.dim() - len(self.event_shape), 0) :] != self.event_shape:
            raise ValueError(f"{name}: a value of shape {list(value.shape)} must end in {list(self.event_shape)}")
        if any(a != b and 1 not in (a, b) for a, b in zip(value.shape[::-1], shape[::-1], strict=False)):
            raise ValueError(f"{name}: a value of shape {list(value.shape)} does not broadcast with {list(shape)}")
        if self.support is not None:
            self._require("the value", value, self.support)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={list(self.batch_shape)}, event_shape={list(self.event_shape)})"
