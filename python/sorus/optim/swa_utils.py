"""Running averages of a model's weights, with equal or with exponentially falling shares."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sorus
from sorus import Tensor, nn
from sorus.nn.modules.batchnorm import _BatchNorm
from sorus.optim.lr_scheduler import LRScheduler
from sorus.optim.optimizer import Optimizer

__all__ = [
    "SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn", "get_swa_multi_avg_fn",
    "update_bn",
]  # fmt: skip

_Count = Tensor | int
_Device = str | sorus.device | None
_Average = Callable[[Tensor, Tensor, _Count], Tensor]
_Update = Callable[[Sequence[Tensor], Sequence[Tensor], _Count], None]


def get_swa_avg_fn() -> _Average:
    return lambda average, current, count: average + (current - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    if not 0 <= decay <= 1:
        raise ValueError(f"the decay must be from 0 to 1, but is {decay}")

    def blend(average: Tensor, current: Tensor, count: _Count) -> Tensor:
        return (
            average.lerp(current, 1 - decay) if average.is_floating_point() else average * decay + current * (1 - decay)
        )

    return blend


def _for_each(function: _Average) -> _Update:
    @sorus.no_grad()
    def update(averages: Sequence[Tensor], currents: Sequence[Tensor], count: _Count) -> None:
        for average, current in zip(averages, currents, strict=True):
            average.copy_(function(average, current, count))

    return update


def get_swa_multi_avg_fn() -> _Update:
    return _for_each(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> _Update:
    return _for_each(get_ema_avg_fn(decay))


class AveragedModel(nn.Module):
    """A copy of `model`, in `module`. Its buffers are averaged too with `use_buffers`, and else follow the model's."""

    n_averaged: Tensor

    def __init__(
        self, model: nn.Module, device: _Device = None, avg_fn: _Average | None = None,
        multi_avg_fn: _Update | None = None, use_buffers: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: give either avg_fn or multi_avg_fn")
        if any(isinstance(module, nn.HashEmbedding) for module in model.modules()):
            warnings.warn(
                "AveragedModel: a HashEmbedding is not averaged; its copy keeps the present rows", stacklevel=2
            )
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", sorus.zeros((), dtype=sorus.int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @sorus.no_grad()
    def update_parameters(self, model: nn.Module) -> None:
        """It may be part of a compiled step."""
        averages, currents = (
            [tensor.detach() for tensor in (*owner.parameters(), *(owner.buffers() if self.use_buffers else ()))]
            for owner in (self.module, model)
        )
        currents = [current.to(average.device) for average, current in zip(averages, currents, strict=True)]
        is_first, is_traced = self.n_averaged == 0, sorus.compiler.is_compiling()
        if is_traced or not is_first:
            update = self.multi_avg_fn or _for_each(self.avg_fn or get_swa_avg_fn())
            update(averages, currents, self.n_averaged)
        if is_traced or is_first:
            for average, current in zip(averages, currents, strict=True):
                average.copy_(sorus.where(is_first, current, average))
        if not self.use_buffers:
            for own, theirs in zip(self.module.buffers(), model.buffers(), strict=True):
                own.copy_(theirs)
        self.n_averaged.add_(1)


@sorus.no_grad()
def update_bn(loader: Iterable[Any], model: nn.Module, device: _Device = None) -> None:
    """Sets the batch norms' statistics to their means over the batches. A tuple or list starts with the input."""
    momenta = {module: module.momentum for module in model.modules() if isinstance(module, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        model.train()
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        for batch in loader:
            input = batch[0] if isinstance(batch, (tuple, list)) else batch
            model(input if device is None else input.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Takes each rate to `swa_lr` in `anneal_epochs`, along half a cosine or a line, and leaves it there."""

    def __init__(
        self, optimizer: Optimizer, swa_lr: float | Sequence[float], anneal_epochs: int = 10,
        anneal_strategy: str = "cos", last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"SWALR: anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}")
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"SWALR: anneal_epochs must be an integer from 0, not {anneal_epochs!r}")
        self._attach(optimizer)
        for group, rate in zip(optimizer.param_groups, self._per_group("swa_lr", swa_lr), strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _way_left(self, epoch: int) -> float:
        done = min(max(epoch, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return 1 - done if self._anneal_strategy == "linear" else (1 + math.cos(math.pi * done)) / 2

    def get_lr(self) -> list[float]:
        before, now = self._way_left(self._step_count - 2), self._way_left(self._step_count - 1)
        ratio = now / before if before else 0
        return [group["swa_lr"] + (group["lr"] - group["swa_lr"]) * ratio for group in self.optimizer.param_groups]
