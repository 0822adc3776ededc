"""Runs random programs eagerly and compiled, and prints each that differs, cut down to what it needs.

python tests/python/random_programs.py FIRST_SEED END_SEED [--graph] [--budget]
"""

import argparse
import collections
import dataclasses
import functools
import itertools
import random
import re
import sys
import types
import warnings

import numpy as np
from program_generator import generate
from program_text import NAME, new_scope, storage_of

import sorus

# How each call's arguments are made, and whether it must be a replay. The second call may be traced again, because the
# first leaves gradients and optimizer state. "other" stands for one of `VARIANTS`.
CALLS = [("plain", False), ("plain", False), ("plain", True), ("other", False), ("other", True), ("last", False)]
VARIANTS = ["plain", "strided", "offset", "same", "overlapping"]
LAST_VARIANTS = ["plain", "fed back", "bad index"]
# Why a program may run eagerly, if autograd records its writes: an outside tensor gets a history, which the next call
# finds there, or a tensor is kept alive by its own history.
EXCUSES = ".*(in a way that autograd records|runs backward through ops from outside it|keeps new tensors elsewhere)"
EXPECTED_WARNINGS = EXCUSES + "|var. 0 elements"


class Difference(AssertionError):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind
        self.call = ""


def values_of(tensor):
    tensor = tensor.detach()
    return (tensor.double() if tensor.is_floating_point() else tensor.clone()).numpy()


def make_argument(spec, variant, rng, bases):
    """Arguments of one kind are views of one of the `bases`, if the variant has them share memory."""
    shape = spec.shape
    if variant == "strided" and shape:
        tensor = spec.values(rng, (*shape[::-1], 2))[..., 1].permute(*range(len(shape) - 1, -1, -1))
    elif variant in ("offset", "overlapping") and shape:
        base, start = spec.values(rng, (shape[0] + 1, *shape[1:])), 1
        if variant == "overlapping":
            base, start = bases.setdefault(spec, base), int(bases[spec] is base)
        tensor = base[start : start + shape[0]]
    else:
        tensor = spec.values(rng)
        if variant == "same":
            tensor = bases.setdefault(spec, tensor)
        if variant == "bad index" and spec.limit:
            tensor += spec.limit
    return tensor.requires_grad_() if spec.requires_grad else tensor


class Squeezed:
    """Makes each call in a budget between the smallest that works and what the call would like."""

    def __init__(self, function, share):
        self.function, self.share = function, share
        self.plan = sorus.compile(function).plan
        self.by_budget = {}

    def __call__(self, *arguments):
        report = self.plan(*arguments)
        budget = max(report.min_budget_bytes + int(self.share * (report.peak_bytes - report.min_budget_bytes)), 1)
        if budget not in self.by_budget:
            self.by_budget[budget] = sorus.compile(self.function, memory_budget=budget)
        return self.by_budget[budget](*arguments)

    def stats(self):
        return types.SimpleNamespace(replays=sum(each.stats().replays for each in self.by_budget.values()))


class World:
    """A program's function with tensors of its own. Two worlds with one seed draw the same data."""

    def __init__(self, program, data_seed, compiles):
        self.program = program
        self.rng = random.Random(program.seed * 8 + data_seed)
        self.captured = {name: spec.make(self.rng) for name, spec in program.tensors.items() if name[0] == "w"}
        self.scope = new_scope() | self.captured
        if program.optimizer:
            self.scope["optimizer"] = eval(program.optimizer, self.scope)
        exec(program.source(), self.scope)
        self.function = sorus.compile(self.scope["f"], fullgraph=True) if compiles else self.scope["f"]
        if compiles and program.is_budgeted:
            self.function = Squeezed(self.scope["f"], [0, 0, 0.3, 0.7][program.seed % 4])
        self.results = []

    def arguments(self, variant):
        bases, arguments = {}, {}
        for name in self.program.arguments:
            spec = self.program.tensors[name]
            arguments[name] = tensor = make_argument(spec, variant, self.rng, bases)
            for result in self.results if variant == "fed back" and not spec.limit else []:
                if (result.shape, result.dtype) == (tensor.shape, tensor.dtype) and 0 not in result.stride():
                    arguments[name] = result.detach()
        return arguments

    def change_captured(self, name, way):
        tensor, values = self.captured[name], self.program.tensors[name].values(self.rng)
        with sorus.no_grad():
            [tensor, tensor.data, tensor[None]][way].copy_(values)

    def call(self, arguments, seed):
        """Returns the error, if any."""
        sorus.manual_seed(seed)
        error = None
        try:
            with sorus.set_grad_enabled(self.program.mode != "no_grad"):
                self.results = self.function(*arguments.values())
            if self.program.mode == "outer" and (ends := [r for r in self.results if r.requires_grad]):
                sum((end * (k + 1)).sum() for k, end in enumerate(ends)).backward()
        except (RuntimeError, IndexError, ValueError, TypeError) as caught:
            error = caught
        self.next_random = sorus.rand(2).tolist()
        return error

    def visible(self, arguments):
        tensors = arguments | self.captured
        grads = {f"{name}.grad": t.grad for name, t in tensors.items() if t.is_leaf and t.grad is not None}
        return tensors | grads | {f"result {index}": result for index, result in enumerate(self.results)}


def describe(tensors):
    """All but the values. Tensors that share a storage, or are one object, name the first of them."""
    storages, objects, described = {}, {}, {}
    for name, t in tensors.items():
        strides = [stride for size, stride in zip(t.shape, t.stride()) if size > 1]
        place = (strides, storages.setdefault(storage_of(t), name), t.storage_offset()) if t.numel() else ()
        described[name] = (tuple(t.shape), t.dtype, t.requires_grad, objects.setdefault(id(t), name), *place)
    return described


def magnitude(values):
    return np.abs(values[np.isfinite(values)]).max(initial=1)


def compare(expected, actual, tolerance):
    wanted, found = describe(expected), describe(actual)
    for name in [*wanted, *found]:
        if wanted.get(name) != found.get(name):
            raise Difference("layout", f"{name} is {wanted.get(name)} eagerly, and {found.get(name)} compiled")
    learned = [name for name, t in expected.items() if name.endswith(".grad") or (name[0] == "w" and t.requires_grad)]
    for name, tensor in expected.items():
        if tensor.equal(actual[name]):
            continue
        a, b = values_of(tensor), values_of(actual[name])
        scale = magnitude(a) if tensor.is_floating_point() else 0
        if name in learned:  # A gradient that cancels to zero keeps the rounding of those around it.
            scale = max(scale, *(magnitude(values_of(expected[other])) / 10 for other in learned))
        if not np.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True):
            raise Difference("values", f"{name} is\n{a}\neagerly, and compiled\n{b}")


def are_unchanged(pairs):
    return all(t.equal(old) or np.array_equal(values_of(t), values_of(old), equal_nan=True) for t, old in pairs)


def plan_of(world, variant):
    with sorus.set_grad_enabled(world.program.mode != "no_grad"):
        return world.function.plan(*world.arguments(variant).values())


def call_both(worlds, variant, seed, must_replay):
    """Returns whether the call succeeded."""
    eager, compiled = worlds
    arguments = [world.arguments(variant) for world in worlds]
    if variant == "fed back":  # Rounding must not carry over from call to call.
        for name, tensor in arguments[0].items():
            exact = eager.program.tensors[name].values(random.Random(seed))
            tensor.data.copy_(exact)
            arguments[1][name].data.copy_(exact)
    inputs = {storage_of(t) for t in (arguments[1] | compiled.captured).values()}
    earlier = [(t, t.detach().clone()) for t in compiled.results if storage_of(t) not in inputs]

    # Eager mode stops halfway through a failing call, but a plan undoes it.
    state = [(t, t.detach().clone()) for t in compiled.captured.values() if variant == "bad index"]
    replays = compiled.function.stats().replays
    expected, found = eager.call(arguments[0], seed), compiled.call(arguments[1], seed)
    if eager.program.records_writes and "CondBackward: trying to backward" in str(found):
        return False  # It saves its operands even if the branch needs none, so a later call finds them freed.
    if eager.program.is_budgeted and found is not None:
        is_refused = eager.program.records_writes and re.match(EXCUSES, str(found))
        # A backward outside the function has a smallest budget of its own.
        if is_refused or (eager.program.mode == "outer" and isinstance(found, sorus.OutOfMemoryError)):
            return False
    if type(expected) is not type(found):
        raise Difference("errors", f"{expected!r} eagerly, and {found!r} compiled")
    if expected is not None:
        if not are_unchanged(state):
            raise Difference("commit", f"a captured tensor was changed before {found!r}")
        return False
    compare(eager.visible(arguments[0]), compiled.visible(arguments[1]), eager.program.tolerance)
    if eager.next_random != compiled.next_random:
        raise Difference("generator", "it is left in another state")
    if not are_unchanged(earlier):
        raise Difference("ownership", "a result of the call before has changed")
    if must_replay and compiled.function.stats().replays == replays:
        obstacle = plan_of(compiled, variant).obstacle
        if eager.program.records_writes and re.match(EXCUSES, obstacle):
            return False
        raise Difference("replay", f"the function's Python ran again. {obstacle}")
    return True


def run(program, data_seed):
    """Raises a `Difference`, or returns how many calls succeeded."""
    worlds = [World(program, data_seed, compiles) for compiles in (False, True)]
    choices = random.Random(program.seed)
    variants = {"plain": "plain", "other": choices.choice(VARIANTS), "last": choices.choice(LAST_VARIANTS)}
    if program.uses_streams:  # In eager mode, an error on a stream shows only when its result is read.
        variants["last"] = "plain"
    for index, (kind, must_replay) in enumerate(CALLS):
        before = {name: tensor.detach().clone() for name, tensor in worlds[0].captured.items()}
        try:
            if not call_both(worlds, variants[kind], program.seed + index, must_replay):
                return index
        except Difference as difference:
            difference.call = f"in call {index}, with {variants[kind]} arguments"
            raise
        # What the program wrote gets exact values again, and the rest changes now and then.
        for name, old in before.items():
            way = hash((program.seed, index, int(name[1:]))) % 9
            if way < 3 or not old.equal(worlds[0].captured[name]):
                for world in worlds:
                    world.change_captured(name, way % 3)
    return len(CALLS)


def find_difference(program):
    """Returns a `Difference` or None, and how many calls succeeded.

    Rounding alone may flip a `relu` or a maximum beneath a gradient. That takes bad luck with the data, so a difference
    in values counts only if other data show one too.
    """
    found = None
    for data_seed in range(4):
        try:
            calls = run(program, data_seed)
            if found is None:
                return None, calls
        except Difference as difference:
            if found is not None or difference.kind != "values":
                return difference, 0
            found = difference
    return None, calls


def smaller(program):
    """Programs with one result or one line less. The readers of a line that goes may read its operands instead."""
    replace = dataclasses.replace
    if program.optimizer and "optimizer" not in program.source():
        yield replace(program, optimizer="")
    for index in range(len(program.results)):
        yield replace(program, results=program.results[:index] + program.results[index + 1 :])
    for index, line in reversed(list(enumerate(program.lines))):
        rest = replace(program, lines=program.lines[:index] + program.lines[index + 1 :])
        names = NAME.findall(line)
        if " = " not in line or names[0] not in NAME.findall(rest.source()):
            yield rest
            continue
        for operand in dict.fromkeys(names[1:]):
            rename = functools.partial(re.compile(rf"\b{names[0]}\b").sub, operand)
            yield replace(rest, lines=list(map(rename, rest.lines)), results=list(map(rename, rest.results)))


def minimize(program, difference):
    for candidate in smaller(program):
        try:
            found, _ = find_difference(candidate)
        except (NameError, AttributeError):
            continue
        if found is not None and found.kind == difference.kind:
            return minimize(candidate, found)
    used = NAME.findall(" ".join([*program.lines, *program.results, program.optimizer]))
    tensors = {name: spec for name, spec in program.tensors.items() if name in used}
    return dataclasses.replace(program, tensors=tensors), difference


def check(seeds, counts, shows_graph=False, is_budgeted=False):
    """Yields a report for each program that differs. `counts` tallies the programs by how many calls succeeded."""
    for seed in seeds:
        program = generate(seed, is_budgeted)
        difference, calls = find_difference(program)
        counts[calls] += 1
        if difference is not None:
            program, difference = minimize(program, difference)
            graph = (
                [plan_of(World(program, 0, True), "plain").graph] if shows_graph and difference.kind != "errors" else []
            )
            yield "\n".join([str(program), str(difference), difference.call, *graph])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--graph", action="store_true", help="also print each failing program's optimised graph")
    parser.add_argument("--budget", action="store_true", help="compile with tight memory budgets")
    parser.add_argument("--limit", type=int, default=10, help="stop after so many failures")
    options = parser.parse_args()
    np.set_printoptions(threshold=30, linewidth=120)
    warnings.filterwarnings("ignore", EXPECTED_WARNINGS)
    counts, failures = collections.Counter(), 0
    for report in itertools.islice(
        check(range(options.first, options.end), counts, options.graph, options.budget), options.limit
    ):
        print(report, end="\n\n", flush=True)
        failures += 1
    replayed = sum(count for calls, count in counts.items() if calls >= 3)
    print(f"{counts.total()} programs, of which {replayed} got as far as a replay; {failures} differ")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
