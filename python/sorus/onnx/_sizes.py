"""During an export, the sizes that a model reads remember what is computed from them, and note their comparisons."""

from __future__ import annotations

import builtins
import collections
import contextlib
import math
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from sorus import _C
from sorus._tensor import Tensor
from sorus._types import Size

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MOST_STEPS = 64
_MOST_NAMED = 16


class Read(NamedTuple):
    """A number whose formula is not known. It is the same read in every call of the model."""

    code: CodeType
    instruction: int
    earlier: int
    """How many that instruction has given before."""


Formula = Any
"""A number, a `Read`, or a tuple of a function on arrays and the formulas of its arguments."""


class Comparison(NamedTuple):
    """Of `margin` with zero."""

    relation: Callable[[Any, Any], Any]
    margin: Formula
    holds: bool
    line: str


class _Length:
    """`len` makes a plain number of what an object gives it, so this stands in for it while any model is watched."""

    def __init__(self) -> None:
        self._lock, self._users, self._plain = threading.Lock(), 0, len

    def __call__(self, value: Any, /) -> int:
        if getattr(type(value), "__len__", None) is Tensor.__len__ and value.dim() > 0:
            size: int = value.shape[0]
            return size
        return self._plain(value)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._plain, builtins.len = builtins.len, self
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    builtins.len = self._plain


_LENGTH = _Length()


def _named_numbers(frame: FrameType) -> set[float]:
    """The whole numbers among a function's constants, arguments, globals and attributes of `self`, or in those."""
    code, scope = frame.f_code, frame.f_locals
    values: list[Any] = [*code.co_consts, *map(scope.get, code.co_varnames[: code.co_argcount] + code.co_freevars)]
    for table in (frame.f_globals, getattr(scope.get("self"), "__dict__", {})):
        values += map(table.get, code.co_names)
    tables = [value for value in values if type(value) in (tuple, list, set, frozenset, dict)]
    values += [item for table in tables if len(table) <= _MOST_NAMED for item in table]
    return {value for value in values if type(value) in (int, float) and value > 1 and value % 1 == 0}


class Call:
    """What one call of the model did with its sizes."""

    def __init__(self) -> None:
        self.reads: dict[Read, float] = {}
        self.comparisons: dict[Comparison, None] = {}
        self.guesses: dict[Comparison, None] = {}
        """What a size may have been compared with after it became a plain number."""
        self.has_returned = False
        self.is_running = True
        self._counts: collections.Counter[tuple[CodeType, int]] = collections.Counter()

    def run(self, function: Callable[[], Any]) -> Any:
        try:
            with _LENGTH.installed():
                result = _C.call_watching_sizes(function, self._watched)
        finally:
            self.is_running = False
        self.has_returned = True
        return result

    def _watched(self, sizes: Any) -> Any:
        frame = sys._getframe(1)
        if frame.f_code is _Length.__call__.__code__:
            frame = sys._getframe(2)
        if isinstance(sizes, tuple):
            return Size([self.read(size, frame) for size in sizes])
        return self.read(sizes, frame)

    def read(self, value: float, frame: FrameType) -> Any:
        site = frame.f_code, frame.f_lasti
        read = Read(*site, self._counts[site])
        self._counts[site] += 1
        self.reads[read] = value
        return _traced(value, self, read, 1)

    def note(self, relation: Callable[[Any, Any], Any], margin: Formula, holds: bool, frame: FrameType) -> None:
        # The package's own code checks sizes, and is otherwise written to do the same at all of them.
        if not frame.f_code.co_filename.startswith(_PACKAGE):
            self.comparisons[Comparison(relation, margin, holds, f"{frame.f_code.co_filename}:{frame.f_lineno}")] = None

    def lose(self, number: _Traced, frame: FrameType) -> None:
        if self.is_running and not frame.f_code.co_filename.startswith(_PACKAGE):
            for named in sorted(_named_numbers(frame)):
                self.guesses[Comparison(operator.eq, (np.subtract, number.formula, named), False, "")] = None


class _Traced:
    """After its call it acts as a plain number."""

    plain: Any
    call: Call
    formula: Formula
    steps: int

    def __bool__(self) -> bool:
        if self.call.is_running:
            self.call.note(operator.ne, self.formula, bool(self.plain), sys._getframe(1))
        return bool(self.plain)

    def __int__(self) -> int:
        self.call.lose(self, sys._getframe(1))
        return int(self.plain)

    def __float__(self) -> float:
        self.call.lose(self, sys._getframe(1))
        return float(self.plain)

    def __hash__(self) -> int:
        self.call.lose(self, sys._getframe(1))
        return hash(self.plain)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return type(self.plain), (self.plain,)


class _Int(_Traced, int):
    pass


class _Float(_Traced, float):
    pass


def _traced(value: float, call: Call, formula: Formula, steps: int) -> _Traced:
    number = _Int(value) if isinstance(value, int) else _Float(value)
    number.plain, number.call, number.formula, number.steps = value, call, formula, steps
    return number


def _parts(operands: tuple[Any, ...]) -> tuple[list[Any], list[Formula], list[_Traced]]:
    """Their values and formulas, and those that are still traced."""
    values = [x.plain if isinstance(x, _Traced) else x for x in operands]
    are_live = [isinstance(x, _Traced) and x.call.is_running for x in operands]
    formulas = [x.formula if is_live else value for x, value, is_live in zip(operands, values, are_live)]
    return values, formulas, [x for x, is_live in zip(operands, are_live) if is_live]


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, np.integer, np.floating))


def _arithmetic(exact: Callable[..., Any], on_arrays: Callable[..., Any], *, order: int = 1) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        values, formulas, live = _parts(operands[::order])
        if not all(map(_is_number, values)):
            return NotImplemented
        result = exact(*values)
        if not live or type(result) not in (int, float):
            return result
        steps = 1 + sum(x.steps for x in live)
        if steps > _MOST_STEPS:
            return live[0].call.read(result, sys._getframe(1))
        return _traced(result, live[0].call, (on_arrays, *formulas), steps)

    return method


def _comparison(relation: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def method(self: _Traced, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        values, formulas, live = _parts((self, other))
        holds = relation(*values)
        if live:
            live[0].call.note(relation, (np.subtract, *formulas), bool(holds), sys._getframe(1))
        return holds

    return method


def _on_bits(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arrays: function(*(np.asarray(array).astype(np.int64) for array in arrays)).astype(np.float64)


def _rounded(array: Any, digits: float = 0) -> Any:
    return np.rint(array * 10.0**digits) / 10.0**digits


def _define_operators() -> None:
    binary: dict[str, Any] = {
        "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
        "mod": np.mod, "and": _on_bits(np.bitwise_and), "or": _on_bits(np.bitwise_or), "xor": _on_bits(np.bitwise_xor),
        "lshift": _on_bits(np.left_shift), "rshift": _on_bits(np.right_shift),
    }  # fmt: skip
    others: dict[str, tuple[Any, Any]] = {
        "neg": (operator.neg, np.negative), "pos": (operator.pos, np.positive), "abs": (abs, np.abs),
        "invert": (operator.invert, _on_bits(np.invert)), "floor": (math.floor, np.floor), "ceil": (math.ceil, np.ceil),
        "trunc": (math.trunc, np.trunc), "round": (round, _rounded),
    }  # fmt: skip
    methods = {name: _arithmetic(*functions) for name, functions in others.items()}
    methods |= {name: _comparison(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    pairs = {name: (getattr(operator, f"__{name}__"), function) for name, function in binary.items()}
    pairs["pow"] = pow, lambda base, power, modulus=None: base**power % modulus if modulus else np.power(base, power)
    for name, functions in pairs.items():
        methods |= {name: _arithmetic(*functions), f"r{name}": _arithmetic(*functions, order=-1)}
    methods |= {"divmod": lambda a, b: (a // b, a % b), "rdivmod": lambda b, a: (a // b, a % b)}
    for name, method in methods.items():
        setattr(_Traced, f"__{name}__", method)


_define_operators()


def evaluate(formula: Formula, read: Callable[[Read], Any]) -> Any:
    """In float64, where `read` may give arrays."""
    if isinstance(formula, Read):
        return read(formula)
    if isinstance(formula, tuple):
        return formula[0](*(evaluate(part, read) for part in formula[1:]))
    return np.float64(min(max(formula, -sys.float_info.max), sys.float_info.max))


def replace_reads(formula: Formula, replace: Callable[[Read], Formula]) -> Formula:
    if isinstance(formula, Read):
        return replace(formula)
    if isinstance(formula, tuple):
        return (formula[0], *(replace_reads(part, replace) for part in formula[1:]))
    return formula
