"""Finds the sizes at which a model's comparisons come out otherwise, so that the export calls it at those too.

From each path through the code, the sizes move along one line at a time. What the model would read there is
interpolated between the calls on that line, so each call that is made improves the next guess.
"""

from __future__ import annotations

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sorus._tensor import Tensor
from sorus.onnx._sizes import Call, Comparison, Formula, Read, evaluate, replace_reads

Point = tuple[int, ...]
"""A size for each symbol."""
Array = np.ndarray[Any, Any]

# Every size up to the first is considered. From there to the second, the boundaries are found by bisection.
_ALL_SIZES = 2**16
_LARGEST_SIZE = 2**32
# Some kernels prepare tables that are as long as a dimension.
_LARGEST_TRIED = 2**22
_MOST_PROPOSALS = 300
_MOST_GUESSES = 64


class _Symbol(NamedTuple):
    name: str
    min: int
    max: int
    argument: int
    dim: int


class _Line:
    """The points that differ from `origin` by one step for all the symbols of `direction`."""

    def __init__(self, explorer: Explorer, origin: Point, direction: Sequence[int]) -> None:
        self._origin, self._direction = origin, direction
        symbols = [(explorer.symbols[index], origin[index]) for index in direction]
        self.size = symbols[0][1]
        self.low = max(max(symbol.min, 1) - size for symbol, size in symbols)
        self.high = max(min(min(symbol.max, _LARGEST_SIZE) - size for symbol, size in symbols), 0)
        steps = {point[direction[0]] - self.size: point for point in explorer.calls if self._has(point)}
        self.calls = {step: explorer.calls[point] for step, point in sorted(steps.items())}
        self._series: dict[Read, Array] = {}

    def point(self, step: int) -> Point:
        return tuple(size + step * (index in self._direction) for index, size in enumerate(self._origin))

    def _has(self, point: Point) -> bool:
        return self.point(point[self._direction[0]] - self.size) == point

    def flips(self) -> Iterator[tuple[Comparison, Array]]:
        """Each comparison at the origin, with the steps at which it is expected to be the first that flips."""
        varying = self._varying(self.calls[0].comparisons)
        if not varying:
            return
        with np.errstate(all="ignore"):
            steps = self._candidates([margin for _, margin in varying])
            read = functools.cache(lambda read: self._estimate(read, steps))
            outcomes = [comparison.relation(evaluate(margin, read), 0) for comparison, margin in varying]
        is_alike = np.ones(len(steps), bool)
        for (comparison, _), outcome in zip(varying, outcomes):
            flips = is_alike & (outcome != comparison.holds)
            is_alike &= ~flips
            yield comparison, steps[flips & (steps != 0)]

    def _varying(self, comparisons: Iterable[Comparison]) -> list[tuple[Comparison, Formula]]:
        """The comparisons that depend on the step, with their margins. Those that layers repeat come once."""
        firsts: dict[Any, Read] = {}
        varying: list[Read] = []

        @functools.cache
        def simplest(read: Read) -> Formula:
            series = tuple((step, call.reads[read]) for step, call in self.calls.items() if read in call.reads)
            if len({value for _, value in series}) == 1:
                return series[0][1]
            self._series[read] = np.array(series, np.float64).T
            return firsts.setdefault(series, read)

        def noted(read: Read) -> Formula:
            if isinstance(simplest(read), Read):
                varying.append(read)
            return simplest(read)

        found: dict[Any, tuple[Comparison, Formula]] = {}
        for comparison in comparisons:
            varying.clear()
            margin = replace_reads(comparison.margin, noted)
            if varying:
                found.setdefault((comparison.relation, margin), (comparison, margin))
        return list(found.values())

    def _estimate(self, read: Read, steps: Array) -> Array:
        known, values = self._series[read]
        inside = np.clip(steps, known[0], known[-1])
        estimate = np.interp(inside, known, values) + (steps - inside) * (values[-1] - values[0]) / (
            known[-1] - known[0]
        )
        return np.rint(estimate) if isinstance(self.calls[0].reads[read], int) else estimate

    def _candidates(self, margins: Sequence[Formula]) -> Array:
        edge = min(self.low + _ALL_SIZES, self.high)
        far = np.unique(edge - 1 + np.geomspace(1, self.high - edge + 1, 256).round().astype(np.int64))
        found = [np.arange(self.low, edge), far, np.arange(max(self.low, -256), min(self.high, 256))]
        for margin in margins:

            def sign(steps: Array, margin: Formula = margin) -> Array:
                signs: Array = np.sign(evaluate(margin, lambda read: self._estimate(read, steps)))
                return signs

            signs = sign(far)
            changes = signs[:-1] != signs[1:]
            left, right, before = far[:-1][changes], far[1:][changes], signs[:-1][changes]
            while (right - left > 1).any():
                middle = (left + right) // 2
                is_before = sign(middle) == before
                left, right = np.where(is_before, middle, left), np.where(is_before, right, middle)
            found += [left, right, np.minimum(right + 1, self.high)]
        steps = np.sort(np.concatenate(found), kind="stable")
        return steps[np.diff(steps, prepend=self.low - 1) > 0]

    def wanted(self) -> Iterator[int]:
        """The steps at which the model should be called."""
        # The model may take only multiples of some size.
        period = math.gcd(*(step for step, call in self.calls.items() if call.has_returned)) or 1
        yield from (step for step in (period, self.size + 3 * period) if len(self.calls) < 3 and step <= self.high)
        for _, steps in self.flips():
            for side in (steps[steps > 0], steps[steps < 0][::-1]):
                for fitting in (side, side[side % period == 0]):
                    yield from fitting[:1].tolist()
                    # Once the boundary is certain, more calls show what happens beyond it.
                    if len(fitting) and fitting[0] in self.calls:
                        yield from fitting[1:8:5].tolist()

    def guessed(self) -> Iterator[int]:
        """The nearest step at which each guess holds."""
        steps = np.arange(self.low, min(self.low + _ALL_SIZES, self.high + 1))
        read = functools.cache(lambda read: self._estimate(read, steps))
        for _, margin in self._varying(self.calls[0].guesses):
            with np.errstate(all="ignore"):
                found = steps[np.floor(evaluate(margin, read)) == 0]
            if len(found):
                yield int(found[np.abs(found).argmin()])


class Explorer:
    """The calls of one export. `sorus::onnx::exporting::Guide` describes `begin`, `propose` and `path`."""

    def __init__(self) -> None:
        self.begin([])

    def begin(self, symbols: Sequence[tuple[str, int, int, int, int]]) -> None:
        self.symbols = [_Symbol(*symbol) for symbol in symbols]
        self.calls: dict[Point, Call] = {}
        self._proposed: set[Point] = set()
        self._guessed: set[Point] = set()
        self._paths: dict[Any, int] = {}
        self._path_at: dict[Point, int] = {}

    def watch(self, function: Callable[[], Any], tensors: Sequence[Tensor]) -> Any:
        """Calls `function`, which runs the model on `tensors`. A second call at the same sizes is not watched."""
        point = tuple(tensors[symbol.argument].shape[symbol.dim] for symbol in self.symbols)
        if not point or point in self.calls:
            return function()
        call = self.calls[point] = Call()
        try:
            return call.run(function)
        finally:
            outcomes = tuple((comparison.line, comparison.holds) for comparison in call.comparisons)
            self._path_at[point] = self._paths.setdefault(outcomes, len(self._paths))

    def path(self, point: Sequence[int]) -> int:
        return self._path_at.get(tuple(point), 0)

    def _origins(self) -> list[Point]:
        """The first point on each path. Sizes of one are explored by an export of their own."""
        origins: dict[int, Point] = {}
        for point, call in self.calls.items():
            if call.has_returned and min(point) > 1:
                origins.setdefault(self.path(point), point)
        return list(origins.values())

    def _varies(self, comparison: Comparison, call: Call) -> bool:
        reads: list[Read] = []
        replace_reads(comparison.margin, reads.append)
        others = self.calls.values()
        return any(other.reads.get(read, call.reads[read]) != call.reads[read] for read in reads for other in others)

    def _guess(self, directions: list[list[int]]) -> list[Point]:
        origins = [origin for origin in self._origins() if self.calls[origin].guesses]
        lines = [_Line(self, origin, direction) for origin in origins for direction in directions]
        points = {line.point(step) for line in lines for step in line.guessed()}
        new = sorted(points - self.calls.keys() - self._guessed)[: _MOST_GUESSES - len(self._guessed)]
        self._guessed.update(new)
        return new

    def propose(self, directions: list[list[int]]) -> list[Point]:
        if guessed := self._guess(directions):
            return guessed
        together = [list(range(len(self.symbols)))] if len(directions) > 1 else []
        points: dict[Point, None] = {}
        for origin in self._origins():
            call = self.calls[origin]
            if not any(self._varies(comparison, call) for comparison in call.comparisons):
                continue
            for direction in directions + together:
                line = _Line(self, origin, direction)
                points |= dict.fromkeys(line.point(step) for step in line.wanted())
        new = [point for point in points if point not in self.calls and point not in self._proposed]
        self._proposed.update(new)
        limit = max([_LARGEST_TRIED, *(4 * size for size in next(iter(self.calls), ()))])
        tried = [point for point in new if max(point) <= limit]
        if len(self._proposed) > _MOST_PROPOSALS:
            self._warn("in too many ways to try them all")
            return []
        if not tried and any(max(point) > limit for point in self._proposed):
            self._warn("with limits that are too large to try")
        return tried

    def _warn(self, how: str) -> None:
        message = f"onnx.export: the model compares its sizes {how}, so the file may be wrong at some.{self._advice()}"
        warnings.warn(message, stacklevel=4)

    def _advice(self) -> str:
        """The ranges in which the comparisons come out as in the example."""
        origins = self._origins()
        if not origins:
            return ""
        seen = {comparison for call in self.calls.values() for comparison in call.comparisons}
        accepted = {comparison for call in self.calls.values() if call.has_returned for comparison in call.comparisons}
        # These only guard an error.
        guards = {comparison._replace(holds=not comparison.holds) for comparison in seen - accepted}
        advice = ""
        for index, symbol in enumerate(self.symbols):
            line = _Line(self, origins[0], [index])
            flips = [(each.line, line.size + steps) for each, steps in line.flips() if each not in guards]
            flips = [(place, sizes[sizes > 1]) for place, sizes in flips if (sizes > 1).any()]
            if not flips:
                continue
            sizes = np.concatenate([sizes for _, sizes in flips])
            low = int(sizes[sizes < line.size].max(initial=symbol.min - 1)) + 1
            high = int((sizes[sizes > line.size] - 1).min(initial=symbol.max))
            bounds = (f", min={low}" if low > 1 else "") + (f", max={high}" if high < _LARGEST_SIZE else "")
            advice += f" It branches on {symbol.name!r} at {', '.join(dict.fromkeys(place for place, _ in flips))}"
            advice += f"; Dim({symbol.name!r}{bounds}) keeps to the example's branch." if low < high else "."
        return advice

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Adds to a refusal of a dynamic size where the model branches on it."""
        try:
            yield
        except NotImplementedError as error:
            if "dynamic size" in str(error) and (advice := self._advice()):
                error.args = (f"{error}.{advice}",)
            raise
