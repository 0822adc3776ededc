"""Random programs over a web of Python objects. While the guards hold, running one again must give the same result."""

import os
import random

import pytest
from compiling import restore

from sorus._compiler.guards import Collector

PROGRAMS = int(os.environ.get("SORUS_GUARD_PROGRAMS", 300))

WORLD = """
class Base:
    k = 1
    def get(self): return self.a
    def bump(self): self.n += 1
    @property
    def other(self): return self.p

class Node(Base):
    def __init__(self, a):
        self.a, self.b, self.n, self.l, self.d = a, a + 1, 0, [a], {"a": a, "n": 0}
    def get(self): return super().get() + self.k

def make(node, c):
    def read(): return c + node.b
    def count():
        nonlocal c
        c += 1
    return read, count

def same(value): return value

A, B, C = Node(10), Node(20), Node(30)
A.p, B.p, C.p, C.l = B, C, A, A.l
L, D, G = [A, B], {"x": B, "y": C}, 5
read, count = make(C, 7)
"""
STATE = "G, Base.k, Node.k, read(), [(o.a, o.b, o.n, o.k, o.p.a, o.l, o.d) for o in (A, B, C, *L, *D.values())]"


def node(rng, depth=2):
    simple = ["A", "B", "C", "u", "u", "L[0]", "L[i]", "D['x']", "D[key]"]
    derived = ["{}.p", "{}.p", "{}.other", "same({})", "({} if G else {})", "getattr({}, 'p')", "(lambda: {})()"]
    return rng.choice(simple + derived * bool(depth)).format(*(node(rng, depth - 1) for _ in range(2 * bool(depth))))


def number(rng):
    forms = [
        "G", "read()", "Node.k", "{}.a", "{}.b", "{}.n", "{}.k", "{}.get()", "{}.l[-1]", "len({}.l)", "{}.d['a']",
        "{}.d.get('n')", "sum({}.d.values())", "type({}).k", "sum(o.a for o in [{}])", "vars({})['b']",
        "getattr({}, name)",
    ]  # fmt: skip
    return rng.choices(forms, [4] * (len(forms) - 2) + [1, 1])[0].format(node(rng))


def write(rng):
    forms = [
        "G += 1", "count()", "Base.k += 1", "Node.k = 1", "{0}.n += 1", "{0}.k += 1", "{0}.a = 10", "{0}.b += 1",
        "{0}.bump()", "{0}.l.append(3)", "{0}.l[0] += 1", "{0}.d['n'] += 1", "{0}.d[name] += 1", "{0}.d['a'] = 20",
        "{0}.p = {1}", "L[0] = {0}", "D['x'] = {0}", "D[key] = {0}", "L.reverse()", "setattr({0}, 'b', 11)",
    ]  # fmt: skip
    return rng.choice(forms).format(node(rng), node(rng))


def function(rng, name, callees):
    lines = [f"def {name}(u, i=1, key='y', name='a'):", "global G", "r = []"]
    for _ in range(rng.randint(1, 3)):
        slot = rng.choice(["A.p", "B.p", "D['x']", "L[0]"])
        swap = f"t = {slot}; {slot} = {node(rng)}; r.append({number(rng)}); {slot} = t"
        calls = [f"r.append({callee}({node(rng)}))" for callee in callees]
        lines.append(rng.choice([*[f"r.append({number(rng)})"] * 3, write(rng), f"u = {node(rng)}", swap, *calls]))
    return "\n    ".join([*lines, "return r"])


def world(source):
    namespace = {"__name__": "script"}
    exec(source, namespace)
    return namespace


@pytest.mark.parametrize("first", range(0, PROGRAMS, 100))
def test_guards_that_hold_mean_an_equal_result(first):
    replays = 0
    for seed in range(first, first + 100):
        rng = random.Random(seed)
        text = "\n".join([function(rng, "g", []), function(rng, "f", ["g", "g"])])
        source = compile(WORLD + text, "<script>", "exec")
        state = world(source)
        before = repr(eval(STATE, state))
        with Collector([state["f"], state["A"]]) as collector:
            result = state["f"](state["A"])
        found = collector.finish()
        assert found.impure is None, text
        if found.changed or found.tallies:
            restore(collector)
        assert repr(eval(STATE, state)) == before, text
        if found.changed:
            continue
        state["f"](state["A"])
        changes = []
        while found.guards.holds() and len(changes) < 8:
            assert state["f"](state["A"]) == result, (text, changes)
            replays += 1
            changes.append(write(rng))
            exec(f"u, i, key, name = B, 0, 'x', 'n'; {changes[-1]}", state)
    assert replays > 50
