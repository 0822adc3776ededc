"""What distributions do with their parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import sorus
from sorus import Tensor

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Broadcasts the values. Numbers take the dtype and device of the first tensor among them."""
    like = next((value for value in values if isinstance(value, Tensor)), None)
    if like is None:
        like = sorus.empty(())
    dtype = like.dtype if like.is_floating_point() else sorus.get_default_dtype()
    tensors = [v if isinstance(v, Tensor) else sorus.full((), v, dtype=dtype, device=like.device) for v in values]
    return tuple(sorus.broadcast_tensors(*tensors))


def clamp_probs(probs: Tensor) -> Tensor:
    """Keeps logarithms of the probabilities, and their gradients, finite."""
    eps = sorus.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    return clamp_probs(probs).logit() if is_binary else clamp_probs(probs).log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def lazy_property(compute: Callable[[Any], Tensor]) -> functools.cached_property[Tensor]:
    """A parameter that is computed from another on first use. It keeps its history even if that is under `no_grad`."""
    return functools.cached_property(sorus.enable_grad()(compute))


def _sum_rightmost(terms: Tensor, dims: int) -> Tensor:
    return terms.sum(tuple(range(-dims, 0))) if dims else terms
