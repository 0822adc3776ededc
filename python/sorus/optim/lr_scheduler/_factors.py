"""Schedules that scale the rate by a factor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from sorus.optim.lr_scheduler._base import LRScheduler
from sorus.optim.optimizer import Optimizer

Factor = Callable[[int], float]


class _UserFactor(LRScheduler):
    _functions = "lr_lambdas"

    def __init__(self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def _scaled(self, lrs: list[float]) -> list[float]:
        return [lr * factor(self.last_epoch) for lr, factor in zip(lrs, self.lr_lambdas, strict=False)]


class LambdaLR(_UserFactor):
    def get_lr(self) -> list[float]:
        return self._scaled(self.base_lrs)


class MultiplicativeLR(_UserFactor):
    def get_lr(self) -> list[float]:
        return self._current_lrs() if self._is_initial else self._scaled(self._current_lrs())


class _Scaling(LRScheduler):
    """A step changes the present rate by a ratio, so that several of these can act on one optimizer."""

    def _factor(self, epoch: int) -> float:
        """The rate at `epoch` over the initial one."""
        raise NotImplementedError

    def _ratio(self, epoch: int) -> float:
        """The rate at `epoch`, which is positive, over the one before."""
        before = self._factor(epoch - 1)
        return self._factor(epoch) / before if before else 1.0

    def get_lr(self) -> list[float]:
        epoch = self.last_epoch
        ratio = self._factor(0) if epoch == 0 else 1.0 if self._is_initial else self._ratio(epoch)
        return [lr * ratio for lr in self._current_lrs()]

    def _get_closed_form_lr(self) -> list[float]:
        return [lr * self._factor(self.last_epoch) for lr in self.base_lrs]


class _Stepwise(_Scaling):
    """As in PyTorch, a drop that is due on the epoch at which it resumes does take place."""

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return super().get_lr()
        return [lr * self._ratio(self.last_epoch) for lr in self._current_lrs()]


class StepLR(_Stepwise):
    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _ratio(self, epoch: int) -> float:
        return 1.0 if epoch % self.step_size else self.gamma


class MultiStepLR(_Stepwise):
    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)

    def _ratio(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ConstantLR(_Stepwise):
    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"ConstantLR: the factor must be between 0 and 1, not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0


class ExponentialLR(_Scaling):
    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch

    def _ratio(self, epoch: int) -> float:
        return self.gamma


def _progress(epoch: int, total: int) -> float:
    return 0.0 if epoch == 0 else 1.0 if epoch >= total else epoch / total


class LinearLR(_Scaling):
    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(f"LinearLR: the factors must be in (0, 1] and [0, 1], not {start_factor} and {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * _progress(epoch, self.total_iters)


class PolynomialLR(_Scaling):
    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return (1 - _progress(epoch, self.total_iters)) ** self.power
