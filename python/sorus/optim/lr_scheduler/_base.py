"""The base of all schedulers, and the two that combine others."""

from __future__ import annotations

import bisect
import copy
import functools
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from sorus import _C
from sorus.optim.optimizer import Optimizer


def _saved_function(function: object) -> dict[str, Any] | None:
    """The attributes of a callable object. Plain functions have no state to save."""
    is_plain = isinstance(function, (types.FunctionType, types.MethodType))
    return None if is_plain or not hasattr(function, "__dict__") else dict(vars(function))


def _on_every_step(step: Callable[..., None]) -> Callable[..., None]:
    """In a compiled function, the plan calls `step` each time, in its place among the ops."""

    @functools.wraps(step)
    def wrapper(self: LRScheduler, *args: Any, **kwargs: Any) -> None:
        if not _C.is_compiling():
            return step(self, *args, **kwargs)
        from sorus._compiler import host

        name = f"{type(self).__name__}.step"
        host.call(lambda args, kwargs: step(self, *args, **kwargs), args, kwargs, name=name, has_effects=True)

    return wrapper


class LRScheduler:
    """A subclass defines `get_lr`, from `last_epoch`, `base_lrs` and the optimizer's present rates."""

    last_epoch: Any
    _is_initial = False
    _functions: ClassVar[str | None] = None  # the attribute that lists the user's functions, if there is one
    _needs_metric: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "step" in vars(cls):
            cls.step = _on_every_step(cls.step)  # type: ignore[method-assign]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"group {number} has no 'initial_lr': to resume, load the optimizer's state first")
            group.setdefault("initial_lr", copy.deepcopy(group["lr"]))
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an Optimizer, not a {type(optimizer).__name__}")
        self.optimizer = optimizer

    def _per_group(self, name: str, value: Any) -> list[Any]:
        """One value for all groups, or one for each, as a list."""
        count = len(self.optimizer.param_groups)
        if not isinstance(value, (list, tuple)):
            return [value] * count
        if len(value) != count:
            raise ValueError(f"{type(self).__name__}: {name} has {len(value)} values for {count} parameter groups")
        return list(value)

    def _current_lrs(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_lrs(self, lrs: Iterable[float]) -> None:
        for group, lr in zip(self.optimizer.param_groups, lrs, strict=False):  # groups added later keep their rate
            group["lr"] = lr
        self._last_lr = self._current_lrs()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def get_lr(self) -> list[float]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def _get_closed_form_lr(self) -> list[float]:
        """The rates at `last_epoch`, whatever they were before."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    @_on_every_step
    def step(self, epoch: Any = None) -> None:
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_lrs(self.get_lr() if epoch is None else self._get_closed_form_lr())

    def state_dict(self) -> dict[str, Any]:
        """Everything but the optimizer and the user's functions. Save the optimizer's state with it."""
        state = {name: value for name, value in vars(self).items() if name != "optimizer"}
        if self._functions:
            state[self._functions] = [_saved_function(function) for function in state[self._functions]]
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = dict(state_dict)
        if self._functions:
            for function, saved in zip(getattr(self, self._functions), state.pop(self._functions, ()), strict=False):
                if saved is not None:
                    vars(function).update(saved)
        vars(self).update(state)


class _Combination(LRScheduler):
    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name}: needs at least one scheduler")
        self._attach(optimizer or schedulers[0].optimizer)
        for number, scheduler in enumerate(schedulers):
            if scheduler._needs_metric:
                raise ValueError(f"{name}: cannot step a {type(scheduler).__name__}, which needs a metric")
            if scheduler.optimizer is not self.optimizer:
                raise ValueError(f"{name}: scheduler {number} belongs to another optimizer")
        self._schedulers = list(schedulers)
        self._last_lr = self._current_lrs()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class ChainedScheduler(_Combination):
    """Steps all its schedulers, one after the other."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(optimizer, schedulers)

    def step(self, epoch: Any = None) -> None:
        if epoch is not None:
            raise NotImplementedError("ChainedScheduler: cannot jump to an epoch, or start after a milestone")
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._current_lrs()


def _rewind(scheduler: LRScheduler) -> None:
    """Takes back the step that constructing it made."""
    if isinstance(scheduler, _Combination):
        for part in scheduler._schedulers:
            _rewind(part)
    if hasattr(scheduler, "last_epoch"):
        scheduler.last_epoch -= 1


class SequentialLR(_Combination):
    """Starts the next scheduler, from the initial rates, at each milestone."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, schedulers)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"SequentialLR: {len(schedulers)} schedulers need one milestone less, not {len(milestones)}"
            )
        self._milestones = list(milestones)
        self.last_epoch = last_epoch
        self._set_lrs(group["initial_lr"] for group in optimizer.param_groups)
        for scheduler in schedulers:
            _rewind(scheduler)
        self._initial_step()

    def _initial_step(self) -> None:
        self.last_epoch += 1
        self._schedulers[0]._initial_step()
        self._last_lr = self._current_lrs()

    def step(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        stage = bisect.bisect_right(self._milestones, self.last_epoch)
        within = self.last_epoch - (self._milestones[stage - 1] if stage else 0)
        if epoch is None and (within or not stage):
            self._schedulers[stage].step()
        else:
            self._schedulers[stage].step(within)
        self._last_lr = self._current_lrs()
