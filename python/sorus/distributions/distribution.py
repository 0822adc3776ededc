"""The base of all distributions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import sorus
from sorus import _C, Size, Tensor


def as_parameters(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Broadcasts the values. Numbers take the dtype and device of the first tensor among them."""
    like = next((value for value in values if isinstance(value, Tensor)), None)
    if like is None:
        like = sorus.empty(())
    dtype = like.dtype if like.is_floating_point() else sorus.get_default_dtype()
    tensors = [v if isinstance(v, Tensor) else sorus.full((), v, dtype=dtype, device=like.device) for v in values]
    return tuple(sorus.broadcast_tensors(*tensors))


def away_from_zero_and_one(probs: Tensor) -> Tensor:
    """Keeps logarithms of the probabilities, and their gradients, finite."""
    eps = sorus.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def derived(compute: Callable[[Any], Tensor]) -> functools.cached_property[Tensor]:
    """A parameter that is computed from another on first use. It keeps its history even if that is under `no_grad`."""
    return functools.cached_property(sorus.enable_grad()(compute))


class Distribution:
    """A batch of distributions. A sample has the shape `sample_shape + batch_shape + event_shape`.

    Checking parameters and samples takes a pass over them, which `validate_args=False` avoids.
    """

    has_rsample = False
    _validate_args = True

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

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

    def entropy(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define entropy()")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _require(self, what: str, values: Tensor, holds: Callable[[Tensor], Tensor]) -> None:
        if self._validate_args:
            _C.ops._require(holds(values.detach()), values, f"{type(self).__name__}: expected {what}")

    def _require_sample(self, what: str, value: Tensor, holds: Callable[[Tensor], Tensor]) -> None:
        if not self._validate_args:
            return
        name, shape = type(self).__name__, self._extended_shape()
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: a value must be a tensor, not a {type(value).__name__}")
        if any(a != b and 1 not in (a, b) for a, b in zip(value.shape[::-1], shape[::-1], strict=False)):
            raise ValueError(f"{name}: a value of shape {list(value.shape)} does not broadcast with {list(shape)}")
        self._require(what, value, holds)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={list(self.batch_shape)}, event_shape={list(self.event_shape)})"
