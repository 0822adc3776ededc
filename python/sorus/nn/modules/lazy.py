"""Layers that take their number of input features from their first input, or from a state dict."""

from __future__ import annotations

from typing import Any, ClassVar

import sorus
from sorus import Tensor
from sorus.nn.modules.batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from sorus.nn.modules.conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from sorus.nn.modules.linear import Linear
from sorus.nn.modules.module import Module

__all__ = [
    "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d", "LazyConv1d", "LazyConv2d", "LazyConv3d",
    "LazyConvTranspose1d", "LazyConvTranspose2d", "LazyConvTranspose3d", "LazyLinear",
]  # fmt: skip


class _Lazy(Module):
    """Starts as its layer with no input features, and turns into that layer with the same parameter objects."""

    _size: ClassVar[str]  # the setting that is left open

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)  # type: ignore[call-arg]  # the layer comes next

    def _features_of(self, input: Tensor) -> int:
        raise NotImplementedError

    def _features_in(self, weight: Tensor) -> int:
        raise NotImplementedError

    def _shape_of(self, name: str, tensor: Tensor, features: int) -> list[int]:
        raise NotImplementedError

    def _become_layer(self, features: int) -> None:
        if sorus._C.is_compiling():
            raise RuntimeError(f"{type(self).__name__}: call the module once before it is compiled")
        with sorus.inference_mode(False), sorus._C.long_lived():
            for name, tensor in self._persistent_tensors().items():
                tensor.data = tensor.new_empty(self._shape_of(name, tensor, features))
        setattr(self, self._size, features)
        self.__class__ = type(self).__bases__[-1]
        self.reset_parameters()

    def has_uninitialized_params(self) -> bool:
        return True

    def __call__(self, /, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        self._become_layer(self._features_of(input))
        return self(input, *args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:  # type: ignore[override]
        weight = state_dict.get(prefix + "weight", state_dict.get(prefix + "running_mean"))
        if isinstance(weight, Tensor) and weight.numel():
            self._become_layer(self._features_in(weight))
        Module._load_from_state_dict(self, state_dict, prefix, *args)


class LazyLinear(_Lazy, Linear):
    _size = "in_features"

    def _features_of(self, input: Tensor) -> int:
        return input.size(-1)

    _features_in = _features_of  # type: ignore[assignment]

    def _shape_of(self, name: str, tensor: Tensor, features: int) -> list[int]:
        return [self.out_features, features] if name == "weight" else [self.out_features]


class _LazyConv(_Lazy):
    _size = "in_channels"

    def _features_of(self, input: Tensor) -> int:
        channels = input.size(-1 - self._dims)
        if channels % self.groups:
            raise ValueError(f"{type(self).__name__}: {self.groups} groups do not divide {channels} channels")
        return channels

    def _features_in(self, weight: Tensor) -> int:
        return weight.size(0) if self.transposed else weight.size(1) * self.groups

    def _shape_of(self, name: str, tensor: Tensor, features: int) -> list[int]:
        shape = list(tensor.shape)
        if name == "weight":
            shape[0 if self.transposed else 1] = features if self.transposed else features // self.groups
        return shape


class _LazyBatchNorm(_Lazy):
    _size = "num_features"

    def _features_of(self, input: Tensor) -> int:
        return input.size(1)

    def _features_in(self, weight: Tensor) -> int:
        return weight.size(0)

    def _shape_of(self, name: str, tensor: Tensor, features: int) -> list[int]:
        return [features] * tensor.dim()


class LazyConv1d(_LazyConv, Conv1d):
    pass


class LazyConv2d(_LazyConv, Conv2d):
    pass


class LazyConv3d(_LazyConv, Conv3d):
    pass


class LazyConvTranspose1d(_LazyConv, ConvTranspose1d):
    pass


class LazyConvTranspose2d(_LazyConv, ConvTranspose2d):
    pass


class LazyConvTranspose3d(_LazyConv, ConvTranspose3d):
    pass


class LazyBatchNorm1d(_LazyBatchNorm, BatchNorm1d):
    pass


class LazyBatchNorm2d(_LazyBatchNorm, BatchNorm2d):
    pass


class LazyBatchNorm3d(_LazyBatchNorm, BatchNorm3d):
    pass
