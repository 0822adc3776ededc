"""Layers and losses as functions. Most are C++ ops; those below are put together from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import sorus
from sorus import Tensor
from sorus.nn import _functional_ops as _ops
from sorus.nn._attention import attend as _attend
from sorus.nn._fractional import (
    fractional_max_pool2d as fractional_max_pool2d,
    fractional_max_pool3d as fractional_max_pool3d,
)
from sorus.nn._functional_ops import *  # noqa: F403

upsample = _ops.interpolate


def _kept_where_none(input: Tensor, sizes: int | Sequence[int | None]) -> Any:
    if not isinstance(sizes, Sequence) or None not in sizes:
        return sizes
    return [input.shape[dim] if size is None else size for dim, size in enumerate(sizes, -len(sizes))]


def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:  # type: ignore[no-redef]
    return _ops.adaptive_avg_pool2d(input, _kept_where_none(input, output_size))


def adaptive_max_pool2d(input: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False) -> Any:  # type: ignore[no-redef]
    return _ops.adaptive_max_pool2d(input, _kept_where_none(input, output_size), return_indices)


def adaptive_avg_pool3d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:  # type: ignore[no-redef]
    return _ops.adaptive_avg_pool3d(input, _kept_where_none(input, output_size))


def adaptive_max_pool3d(input: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False) -> Any:  # type: ignore[no-redef]
    return _ops.adaptive_max_pool3d(input, _kept_where_none(input, output_size), return_indices)


def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    """A leaky ReLU whose slopes are random in training, and their mean otherwise."""
    if lower > upper:
        raise RuntimeError(f"rrelu: the lower bound {lower} is above the upper bound {upper}")
    if not training:
        return _ops.leaky_relu(input, (lower + upper) / 2, inplace)
    slopes = sorus.empty_like(input).uniform_(lower, upper).masked_fill(input > 0, 1)
    return input.mul_(slopes) if inplace else input * slopes


def rrelu_(input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Tensor:
    return rrelu(input, lower, upper, training, inplace=True)


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"the reduction must be 'none', 'mean' or 'sum', not {reduction!r}")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor | Sequence[int], target_lengths: Tensor | Sequence[int],
    blank: int = 0, reduction: str = "mean", zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    """Connectionist temporal classification. Lengths that are tensors may change without a new trace."""
    steps, labels = (
        x if isinstance(x, Tensor) else sorus.tensor(x, device=log_probs.device)
        for x in (input_lengths, target_lengths)
    )
    return sorus._C.ops._ctc_loss(log_probs, targets, steps, labels, blank, reduction, zero_infinity)


def triplet_margin_with_distance_loss(
    anchor: Tensor, positive: Tensor, negative: Tensor, *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None, margin: float = 1.0, swap: bool = False,
    reduction: str = "mean",
) -> Tensor:  # fmt: skip
    if margin <= 0:
        raise ValueError(f"triplet_margin_with_distance_loss: the margin must be positive, not {margin}")
    distance = _ops.pairwise_distance if distance_function is None else distance_function
    far = distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return _reduced((margin + distance(anchor, positive) - far).clamp(min=0), reduction)


def multi_head_attention_forward(
    query: Tensor, key: Tensor, value: Tensor, embed_dim_to_check: int, num_heads: int,
    in_proj_weight: Tensor | None, in_proj_bias: Tensor | None, bias_k: Tensor | None, bias_v: Tensor | None,
    add_zero_attn: bool, dropout_p: float, out_proj_weight: Tensor, out_proj_bias: Tensor | None,
    training: bool = True, key_padding_mask: Tensor | None = None, need_weights: bool = True,
    attn_mask: Tensor | None = None, use_separate_proj_weight: bool = False, q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None, v_proj_weight: Tensor | None = None, static_k: Tensor | None = None,
    static_v: Tensor | None = None, average_attn_weights: bool = True, is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """What `nn.MultiheadAttention` computes, for inputs whose first dimension is the position."""
    if query.shape[-1] != embed_dim_to_check or embed_dim_to_check % num_heads:
        raise AssertionError(
            f"multi_head_attention: a query of shape {tuple(query.shape)} must have {embed_dim_to_check} features, "
            f"which {num_heads} heads must divide"
        )
    if (bias_k is None) != (bias_v is None) or (bias_k is not None and (static_k is not None or static_v is not None)):
        raise AssertionError("multi_head_attention: bias_k and bias_v go together, and not with static_k or static_v")
    weight: Any = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else in_proj_weight
    return _attend(
        (query, key, value),
        weight,
        in_proj_bias,
        (out_proj_weight, out_proj_bias),
        heads=num_heads,
        batch_first=False,
        appended=(bias_k, bias_v),
        add_zero_attn=add_zero_attn,
        dropout_p=dropout_p if training else 0.0,
        attn_mask=attn_mask,
        key_padding_mask=key_padding_mask,
        is_causal=is_causal,
        need_weights=need_weights,
        average_weights=average_attn_weights,
        static=(static_k, static_v),
    )
