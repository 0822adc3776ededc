"""Convolutions and transposed convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from sorus import Tensor
from sorus.nn import functional as F
from sorus.nn.modules.linear import _Affine
from sorus.nn.modules.utils import Sizes, _repeated

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(_Affine):
    _dims: ClassVar[int]
    transposed: ClassVar[bool]
    _unnamed = 2
    _usual: ClassVar = {
        "padding": 0,
        "dilation": 1,
        "output_padding": 0,
        "groups": 1,
        "bias": True,
        "padding_mode": "zeros",
    }

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes, padding: Sizes | str,
        dilation: Sizes, output_padding: Sizes, groups: int, bias: bool, padding_mode: str, device: Any, dtype: Any,
    ) -> None:  # fmt: skip
        name, dims = type(self).__name__, self._dims
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {groups} groups do not divide {in_channels} and {out_channels} channels")
        modes = _PADDING_MODES[:1] if self.transposed else _PADDING_MODES
        if padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode must be one of {modes}, not {padding_mode!r}")
        if isinstance(padding, str):
            if self.transposed or padding not in ("same", "valid"):
                raise ValueError(f"{name}: unknown padding {padding!r}")
            if padding == "same" and set(_repeated(stride, dims)) != {1}:
                raise ValueError(f"{name}: padding='same' needs a stride of 1, not {stride}")
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            kernel_size=_repeated(kernel_size, dims),
            stride=_repeated(stride, dims),
            padding=padding if isinstance(padding, str) else _repeated(padding, dims),
            dilation=_repeated(dilation, dims),
            output_padding=_repeated(output_padding, dims),
            groups=groups,
            bias=bias,
            padding_mode=padding_mode,
        )
        outer, inner = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        self._create((outer, inner // groups, *self.kernel_size), out_channels if bias else None, device, dtype)

    def _spans(self) -> list[int]:
        """How far a window reaches past its first element, in each dimension."""
        return [dilation * (size - 1) for dilation, size in zip(self.dilation, self.kernel_size, strict=True)]


class _Conv(_ConvNd):
    transposed = False

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
        dilation: Sizes = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros",
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            0,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _pad_widths(self) -> list[int]:
        if isinstance(self.padding, str):
            totals = [span if self.padding == "same" else 0 for span in self._spans()]
        else:
            totals = [2 * width for width in self.padding]
        return [width for total in reversed(totals) for width in (total // 2, total - total // 2)]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._pad_widths(), mode=self.padding_mode), 0
        convolve = F.conv2d if self._dims == 2 else F.conv1d if self._dims == 1 else F.conv3d
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0,
        output_padding: Sizes = 0, groups: int = 1, bias: bool = True, dilation: Sizes = 1,
        padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, output_padding, groups, bias,
            padding_mode, device, dtype,
        )  # fmt: skip

    def _padding_to_reach(self, input: Tensor, output_size: Sequence[int]) -> list[int]:
        name, dims = type(self).__name__, self._dims
        if len(output_size) not in (dims, input.dim()):
            raise ValueError(f"{name}: output_size must have {dims} or {input.dim()} values, not {len(output_size)}")
        result = []
        columns = output_size[-dims:], input.shape[-dims:], self.stride, self.padding, self._spans()
        for wanted, size, stride, padding, span in zip(*columns, strict=True):
            least = (size - 1) * stride - 2 * padding + span + 1
            if not least <= wanted < least + stride:
                raise ValueError(f"{name}: an input size of {size} gives {least} to {least + stride - 1}, not {wanted}")
            result.append(wanted - least)
        return result

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_to_reach(input, output_size)
        convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._dims - 1]
        return convolve(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)


class Conv1d(_Conv):
    _dims = 1


class Conv2d(_Conv):
    _dims = 2


class Conv3d(_Conv):
    _dims = 3


class ConvTranspose1d(_ConvTransposeNd):
    _dims = 1


class ConvTranspose2d(_ConvTransposeNd):
    _dims = 2


class ConvTranspose3d(_ConvTransposeNd):
    _dims = 3
