"""Normalisation of each channel, with running statistics."""

from __future__ import annotations

from typing import Any, ClassVar

import sorus
from sorus import Tensor
from sorus.nn import functional as F
from sorus.nn.modules.normalization import _Norm

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _NormBase(_Norm):
    _ranks: ClassVar[tuple[int, ...]]

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, device: Any = None, dtype: Any = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        track = track_running_stats
        super().__init__(
            num_features=num_features, eps=eps, momentum=momentum, affine=affine, bias=bias, track_running_stats=track
        )
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, sorus.empty(num_features, device=device, dtype=dtype) if track else None)
        self.register_buffer(
            "num_batches_tracked", sorus.empty((), device=device, dtype=sorus.int64) if track else None
        )
        self._create((num_features,), affine, bias, device, dtype)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() not in self._ranks:
            ranks = " or ".join(f"{rank}-d" for rank in self._ranks)
            raise ValueError(f"{type(self).__name__}: expected a {ranks} input, not one of shape {tuple(input.shape)}")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # Many published weights are older than this counter.
        if (count := self.num_batches_tracked) is not None:
            fallback = sorus.zeros_like(count, device="cpu") if count.is_meta else count
            state_dict.setdefault(prefix + "num_batches_tracked", fallback)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = var = None
        elif self.training and (count := self.num_batches_tracked) is not None:
            count.add_(1)
            if momentum is None and mean is not None and var is not None and input.numel() > 0:
                return self._forward_averaging(input, (mean, var), count)
        from_batch = self.training or mean is None
        return F.batch_norm(input, mean, var, self.weight, self.bias, from_batch, momentum or 0.0, self.eps)

    def _forward_averaging(self, input: Tensor, running: tuple[Tensor, Tensor], count: Tensor) -> Tensor:
        """Keeps plain averages over all batches so far. The count is not read, so that this can be compiled."""
        mean, var = map(sorus.zeros_like, running)
        output = F.batch_norm(input, mean, var, self.weight, self.bias, True, 1.0, self.eps)
        for average, latest in zip(running, (mean, var), strict=True):
            average.add_((latest - average) / count)
        return output


class _InstanceNorm(_NormBase):
    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = False,
        track_running_stats: bool = False, device: Any = None, dtype: Any = None, *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batched = input.dim() == self._ranks[1]
        batch = input if batched else input.unsqueeze(0)
        if self.affine and batch.shape[1] != self.num_features:
            raise ValueError(f"{type(self).__name__}: expected {self.num_features} channels, not {batch.shape[1]}")
        from_input = self.training or not self.track_running_stats
        statistics = self.running_mean, self.running_var
        output = F.instance_norm(batch, *statistics, self.weight, self.bias, from_input, self.momentum or 0.0, self.eps)
        return output if batched else output.squeeze(0)


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)


class InstanceNorm1d(_InstanceNorm):
    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    _ranks = (4, 5)
