"""Multi-head attention with its projections and masks, for the module and for the function."""

from __future__ import annotations

import math
from collections.abc import Sequence

import sorus
from sorus import Tensor
from sorus.nn import _functional_ops as ops

Mask = Tensor | None
Pair = tuple[Tensor | None, Tensor | None]


def _project(inputs: Sequence[Tensor], weight: Tensor | Sequence[Tensor], bias: Tensor | None) -> Sequence[Tensor]:
    if isinstance(weight, Tensor) and inputs[0] is inputs[1] is inputs[2]:
        return ops.linear(inputs[0], weight, bias).chunk(3, -1)
    weights = weight.chunk(3) if isinstance(weight, Tensor) else weight
    biases = (None,) * 3 if bias is None else bias.chunk(3)
    return [ops.linear(*operands) for operands in zip(inputs, weights, biases, strict=True)]


def _additive(name: str, mask: Tensor, shapes: list[tuple[int, ...]], dtype: sorus.dtype) -> Tensor:
    """A mask to add to the scores. A bool mask is true where attention is forbidden."""
    if tuple(mask.shape) not in shapes:
        error = AssertionError if name == "key_padding_mask" else RuntimeError
        raise error(
            f"multi_head_attention: {name} must have shape {' or '.join(map(str, shapes))}, not {tuple(mask.shape)}"
        )
    if mask.dtype == sorus.bool:
        return sorus.zeros_like(mask, dtype=dtype).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise AssertionError(f"multi_head_attention: {name} must be bool or floating-point, not {mask.dtype}")
    return mask.to(dtype)


def _combined_mask(attn_mask: Mask, key_padding_mask: Mask, query: Tensor, keys: int, batched: bool) -> Mask:
    batch, heads, queries, _ = query.shape
    mask = None
    if attn_mask is not None:
        mask = _additive("attn_mask", attn_mask, [(queries, keys), (batch * heads, queries, keys)], query.dtype)
        mask = mask.unflatten(0, (batch, heads)) if mask.dim() == 3 else mask
    if key_padding_mask is not None:
        padding = _additive("key_padding_mask", key_padding_mask, [(batch, keys) if batched else (keys,)], query.dtype)
        padding = padding.reshape(batch, 1, 1, keys)
        mask = padding if mask is None else mask + padding
    return mask


def _check_shapes(inputs: Sequence[Tensor], batch_first: bool) -> None:
    query, key, value = shapes = [tuple(x.shape) for x in inputs]
    batch = 0 if batch_first else 1
    if len(query) not in (2, 3) or len(key) != len(query) or key[:-1] != value[:-1]:
        raise AssertionError(f"multi_head_attention: the shapes of query, key and value do not go together: {shapes}")
    if len(query) == 3 and query[batch] != key[batch]:
        raise RuntimeError(f"multi_head_attention: query, key and value differ in their batch size: {shapes}")


def attend(
    inputs: tuple[Tensor, Tensor, Tensor], in_weight: Tensor | Sequence[Tensor], in_bias: Tensor | None,
    out_proj: tuple[Tensor, Tensor | None], *, heads: int, batch_first: bool, appended: Pair, add_zero_attn: bool,
    dropout_p: float, attn_mask: Mask, key_padding_mask: Mask, is_causal: bool, need_weights: bool,
    average_weights: bool, static: Pair = (None, None),
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """`appended` is one more key and value for every sequence. `static` replaces the projected keys and values."""
    _check_shapes(inputs, batch_first)
    if is_causal and attn_mask is None:
        raise RuntimeError("multi_head_attention: is_causal only describes attn_mask, which must be given too")
    batched = inputs[0].dim() == 3

    def by_head(x: Tensor) -> Tensor:
        """A view of shape [batch, heads, positions, features]."""
        x = x.unsqueeze(0) if not batched else x if batch_first else x.transpose(0, 1)
        return x.unflatten(-1, (heads, x.shape[-1] // heads)).transpose(1, 2)

    query, key, value = map(by_head, _project(inputs, in_weight, in_bias))
    batch, _, _, features = query.shape
    key, value = (
        x if fixed is None else fixed.unflatten(0, (batch, heads))
        for x, fixed in zip((key, value), static, strict=True)
    )
    mask = _combined_mask(attn_mask, key_padding_mask, query, key.shape[2], batched)

    extras = [] if appended[0] is None else [[x.reshape(1, heads, 1, features) for x in appended if x is not None]]
    if add_zero_attn:
        extras.append([key.new_zeros(1, heads, 1, features)] * 2)
    for extra in extras:
        key, value = (
            sorus.cat([x, more.expand(batch, -1, -1, -1)], 2) for x, more in zip((key, value), extra, strict=True)
        )
        mask = None if mask is None else ops.pad(mask, (0, 1))

    weights = None
    if need_weights:
        scores = (query / math.sqrt(features)) @ key.transpose(2, 3)
        weights = ops.dropout((scores if mask is None else scores + mask).softmax(-1), dropout_p)
        mixed = weights @ value
        weights = weights.mean(1) if average_weights else weights
    else:
        causal = is_causal and key_padding_mask is None and not extras
        mixed = ops.scaled_dot_product_attention(query, key, value, None if causal else mask, dropout_p, causal)

    mixed = mixed.transpose(1, 2) if batch_first or not batched else mixed.permute(2, 0, 1, 3)
    output = ops.linear(mixed.flatten(2), *out_proj)
    if batched:
        return output, weights
    return output.squeeze(0), None if weights is None else weights.squeeze(0)
