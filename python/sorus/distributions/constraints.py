"""The regions in which parameters and samples lie."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import sorus
from sorus import Tensor

Bound = Tensor | float


class Constraint:
    """`check` gives a flag for each event, which is the last `event_dim` dimensions of a value."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define check()")

    def __repr__(self) -> str:
        return type(self).__name__


class _Region(Constraint):
    def __init__(
        self, text: str, holds: Callable[[Tensor], Tensor], event_dim: int = 0, is_discrete: bool = False
    ) -> None:
        self._text, self._holds, self.event_dim, self.is_discrete = text, holds, event_dim, is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self._holds(value)

    def __repr__(self) -> str:
        return self._text


class _Interval(Constraint):
    """`ends` has a bracket for each side: square if the bound belongs to the interval."""

    def __init__(self, lower_bound: Bound, upper_bound: Bound, ends: str, is_discrete: bool = False) -> None:
        self.lower_bound, self.upper_bound, self._ends, self.is_discrete = lower_bound, upper_bound, ends, is_discrete

    def check(self, value: Tensor) -> Tensor:
        above = value >= self.lower_bound if self._ends[0] == "[" else value > self.lower_bound
        inside = above & (value <= self.upper_bound if self._ends[1] == "]" else value < self.upper_bound)
        return inside & (value % 1 == 0) if self.is_discrete and value.is_floating_point() else inside

    def __repr__(self) -> str:
        """It reads no tensor, since every check has it in its message."""
        low, high = (
            name if isinstance(bound, Tensor) else bound
            for name, bound in (("low", self.lower_bound), ("high", self.upper_bound))
        )
        return f"{'integers' if self.is_discrete else 'numbers'} in {self._ends[0]}{low}, {high}{self._ends[1]}"


class _Dependent(Constraint):
    """Stands for a region that the other parameters decide."""

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot be checked by itself")


class independent(Constraint):
    """Takes more dimensions as one event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete

    def check(self, value: Tensor) -> Tensor:
        if value.dim() < self.event_dim:
            raise ValueError(f"expected at least {self.event_dim} dimensions, but got shape {list(value.shape)}")
        holds = self.base_constraint.check(value)
        return holds.flatten(-self.reinterpreted_batch_ndims).all(-1) if self.reinterpreted_batch_ndims else holds

    def __repr__(self) -> str:
        return repr(self.base_constraint)


def is_dependent(constraint: Any) -> bool:
    return isinstance(constraint, _Dependent)


def interval(lower_bound: Bound, upper_bound: Bound) -> Constraint:
    return _Interval(lower_bound, upper_bound, "[]")


def half_open_interval(lower_bound: Bound, upper_bound: Bound) -> Constraint:
    return _Interval(lower_bound, upper_bound, "[)")


def integer_interval(lower_bound: Bound, upper_bound: Bound) -> Constraint:
    return _Interval(lower_bound, upper_bound, "[]", is_discrete=True)


def greater_than(lower_bound: Bound) -> Constraint:
    return _Interval(lower_bound, sorus.inf, "(]")


def greater_than_eq(lower_bound: Bound) -> Constraint:
    return interval(lower_bound, sorus.inf)


def less_than(upper_bound: Bound) -> Constraint:
    return half_open_interval(-sorus.inf, upper_bound)


def _is_simplex(value: Tensor) -> Tensor:
    slack = max(1e-6, 8 * sorus.finfo(value.dtype).eps) if value.is_floating_point() else 0
    return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() <= slack)


def _is_one_hot(value: Tensor) -> Tensor:
    return boolean.check(value).all(-1) & (value.sum(-1) == 1)


def _is_lower_triangular(value: Tensor) -> Tensor:
    return (value.tril() == value).all((-2, -1))


def _is_lower_cholesky(value: Tensor) -> Tensor:
    return _is_lower_triangular(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


def _is_symmetric(value: Tensor) -> Tensor:
    return sorus.isclose(value, value.mT, atol=1e-6).all((-2, -1))


def _is_positive_definite(value: Tensor) -> Tensor:
    return _is_symmetric(value) & (sorus.linalg.cholesky_ex(value).info == 0)


dependent = _Dependent()
real = interval(-sorus.inf, sorus.inf)
real_vector = independent(real, 1)
positive = greater_than(0)
nonnegative = greater_than_eq(0)
unit_interval = interval(0, 1)
boolean = integer_interval(0, 1)
nonnegative_integer = integer_interval(0, sorus.inf)
positive_integer = integer_interval(1, sorus.inf)
simplex = _Region("rows of shares that add up to one", _is_simplex, 1)
one_hot = _Region("one-hot rows", _is_one_hot, 1, is_discrete=True)
lower_triangular = _Region("lower triangular matrices", _is_lower_triangular, 2)
lower_cholesky = _Region("lower triangular matrices with a positive diagonal", _is_lower_cholesky, 2)
symmetric = _Region("symmetric matrices", _is_symmetric, 2)
positive_definite = _Region("positive-definite matrices", _is_positive_definite, 2)
