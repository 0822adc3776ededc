"""Schedules that rise and fall."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from sorus.optim.lr_scheduler._base import LRScheduler
from sorus.optim.optimizer import Optimizer

PerGroup = float | Sequence[float]


def _falling_cosine(fraction: float) -> float:
    return (1 + math.cos(math.pi * fraction)) / 2


class CosineAnnealingLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        lrs, low = self._current_lrs(), self.eta_min
        if self._is_initial:
            return lrs
        before, now = (_falling_cosine(epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if before == 0:  # no ratio leads up from the minimum
            return [lr + (base - low) * now for lr, base in zip(lrs, self.base_lrs, strict=False)]
        return [low + (lr - low) * now / before for lr in lrs]

    def _get_closed_form_lr(self) -> list[float]:
        height = _falling_cosine(self.last_epoch / self.T_max)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """`step` also takes a fractional epoch, for changing the rate after every batch."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not all(isinstance(value, int) and value > 0 for value in (T_0, T_mult)):
            raise ValueError(f"CosineAnnealingWarmRestarts: T_0 {T_0} and T_mult {T_mult} must be positive integers")
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * _falling_cosine(self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        if epoch is None and self.last_epoch >= 0:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        elif epoch is not None and epoch < 0:
            raise ValueError(f"CosineAnnealingWarmRestarts: the epoch must not be negative, but is {epoch}")
        else:
            self.last_epoch, self.T_cur, self.T_i = math.floor(epoch or 0), epoch or 0, self.T_0
            if self.T_mult == 1:
                self.T_cur %= self.T_i
            while self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set_lrs(self.get_lr())


class _WithMomentum(LRScheduler):
    """Moves the momentum, or Adam's first beta, against the learning rate."""

    def _start_momentum(self, cycle: bool, base: PerGroup, most: PerGroup, last_epoch: int) -> None:
        self.cycle_momentum = cycle
        if not cycle:
            return
        if not {"momentum", "betas"} & self.optimizer.defaults.keys():
            raise ValueError(f"{type(self).__name__}: cycle_momentum needs an optimizer with a momentum or betas")
        self.use_beta1 = "betas" in self.optimizer.defaults
        self.base_momentums = self._per_group("base_momentum", base)
        self.max_momentums = self._per_group("max_momentum", most)
        if last_epoch == -1:
            self._store("base_momentum", self.base_momentums)
            self._store("max_momentum", self.max_momentums)

    def _store(self, option: str, values: Sequence[float]) -> None:
        for group, value in zip(self.optimizer.param_groups, values, strict=True):
            group[option] = value

    def _set_momentum(self, height: float) -> None:
        """`height` is 0 at the lowest learning rate and 1 at the highest."""
        if self.cycle_momentum:
            for group, low, high in zip(
                self.optimizer.param_groups, self.base_momentums, self.max_momentums, strict=False
            ):
                momentum = high - (high - low) * height
                group.update({"betas": (momentum, *group["betas"][1:])} if self.use_beta1 else {"momentum": momentum})


class CyclicLR(_WithMomentum):
    _functions = "_scale_fns"

    def __init__(
        self, optimizer: Optimizer, base_lr: PerGroup, max_lr: PerGroup, step_size_up: int = 2000,
        step_size_down: int | None = None, mode: str = "triangular", gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None, scale_mode: str = "cycle", cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8, max_momentum: PerGroup = 0.9, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self._attach(optimizer)
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"CyclicLR: mode must be 'triangular', 'triangular2' or 'exp_range', not {mode!r}")
        self._start_momentum(cycle_momentum, base_momentum, max_momentum, last_epoch)
        base_lrs, self.max_lrs = self._per_group("base_lr", base_lr), self._per_group("max_lr", max_lr)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma = mode, gamma
        self._scale_fns = [] if scale_fn is None else [scale_fn]
        self.scale_mode = scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        if last_epoch == -1:
            self._store("lr", base_lrs)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    def scale_fn(self, x: float) -> float:
        if self._scale_fns:
            return self._scale_fns[0](x)
        return self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[float]:
        cycles, phase = divmod(self.last_epoch / self.total_size, 1)
        height = phase / self.step_ratio if phase <= self.step_ratio else (1 - phase) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        self._set_momentum(height)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs, strict=True)]


class OneCycleLR(_WithMomentum):
    def __init__(
        self, optimizer: Optimizer, max_lr: PerGroup, total_steps: int | None = None, epochs: int | None = None,
        steps_per_epoch: int | None = None, pct_start: float = 0.3, anneal_strategy: str = "cos",
        cycle_momentum: bool = True, base_momentum: PerGroup = 0.85, max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0, final_div_factor: float = 1e4, three_phase: bool = False, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self._attach(optimizer)
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(count, int) and count > 0 for count in counts):
            raise ValueError(f"OneCycleLR: needs positive total_steps, or epochs and steps_per_epoch, not {counts}")
        if not 0 <= pct_start <= 1:
            raise ValueError(f"OneCycleLR: pct_start must be between 0 and 1, not {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"OneCycleLR: anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}")
        self.total_steps, self._anneal_func_type = math.prod(counts), anneal_strategy
        peak = pct_start * self.total_steps - 1
        # The corners of the schedule: the step, the group's option that holds the rate there, the momentum's height.
        self._corners = [
            (0.0, "initial_lr", 0),
            (peak, "max_lr", 1),
            *([(2 * peak, "initial_lr", 0)] if three_phase else []),
            (self.total_steps - 1, "min_lr", 0),
        ]
        self._start_momentum(cycle_momentum, base_momentum, max_momentum, last_epoch)
        peaks = self._per_group("max_lr", max_lr)
        if last_epoch == -1:
            self._store("max_lr", peaks)
            self._store("initial_lr", [lr / div_factor for lr in peaks])
            self._store("min_lr", [lr / div_factor / final_div_factor for lr in peaks])
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, corners = self.last_epoch, self._corners
        if step > self.total_steps:
            raise ValueError(f"OneCycleLR: stepped {step} times, but total_steps is {self.total_steps}")
        phase = next((i for i, corner in enumerate(corners[1:]) if step <= corner[0]), len(corners) - 2)
        (first, start, start_height), (last, end, end_height) = corners[phase : phase + 2]
        fraction = (step - first) / (last - first) if last != first else 1.0
        done = fraction if self._anneal_func_type == "linear" else 1 - _falling_cosine(fraction)
        self._set_momentum(start_height + (end_height - start_height) * done)
        return [group[start] * (1 - done) + group[end] * done for group in self.optimizer.param_groups]
