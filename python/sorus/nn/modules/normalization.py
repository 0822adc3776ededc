"""Normalisation within each sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sorus import Tensor
from sorus.nn import functional as F, init
from sorus.nn.modules.utils import Sizes, _Layer, _single

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class _Norm(_Layer):
    """An optional scale that starts at one and an optional shift that starts at zero."""

    _unnamed = 1

    def _create(self, shape: Sequence[int], weight: bool, bias: bool, device: Any, dtype: Any) -> None:
        self._add_parameter("weight", shape if weight else None, device, dtype)
        if "bias" in self._settings:
            self._add_parameter("bias", shape if weight and bias else None, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name, value in (("weight", 1), ("bias", 0)):
            if (param := getattr(self, name, None)) is not None:
                init.constant_(param, value)


class LayerNorm(_Norm):
    def __init__(
        self, normalized_shape: Sizes, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        shape = _single(normalized_shape)
        super().__init__(normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine, bias=bias)
        self._create(shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    def __init__(
        self, normalized_shape: Sizes, eps: float | None = None, elementwise_affine: bool = True,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(normalized_shape=_single(normalized_shape), eps=eps, elementwise_affine=elementwise_affine)
        self._create(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    _unnamed = 2

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True,
        device: Any = None, dtype: Any = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        if num_groups <= 0 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_groups} groups do not divide {num_channels} channels")
        super().__init__(num_groups=num_groups, num_channels=num_channels, eps=eps, affine=affine, bias=bias)
        self._create((num_channels,), affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LocalResponseNorm(_Layer):
    _unnamed = 1

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k)

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
