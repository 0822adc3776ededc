"""Affine layers, and layers that only reshape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from sorus import Tensor
from sorus.nn import functional as F, init
from sorus.nn.modules.module import Module
from sorus.nn.modules.utils import _Layer
from sorus.nn.parameter import Parameter

__all__ = ["Bilinear", "Flatten", "Identity", "Linear", "Unflatten"]


class Identity(Module):
    def __init__(self, *ignored: Any, **also_ignored: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class _Affine(_Layer):
    """A weight whose first dimension is not summed over, and an optional bias."""

    weight: Parameter
    bias: Parameter | None

    def _create(self, shape: Sequence[int], bias_size: int | None, device: Any, dtype: Any) -> None:
        self._add_parameter("weight", shape, device, dtype)
        self._add_parameter("bias", None if bias_size is None else (bias_size,), device, dtype)
        self.reset_parameters()

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        fan_in = self._fan_in()
        bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
        for param in (self.weight, self.bias):
            if param is not None:
                init.uniform_(param, -bound, bound)


class Linear(_Affine):
    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(in_features=in_features, out_features=out_features, bias=bias)
        self._create((out_features, in_features), out_features if bias else None, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Bilinear(_Affine):
    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in1_features=in1_features, in2_features=in2_features, out_features=out_features, bias=bias)
        self._create((out_features, in1_features, in2_features), out_features if bias else None, device, dtype)

    def _fan_in(self) -> int:
        return self.in1_features

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)


class Flatten(_Layer):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim=start_dim, end_dim=end_dim)

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(_Layer):
    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__(dim=dim, unflattened_size=unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)
