"""The guards on Python's state, collected from functions that run eagerly."""

# ruff: noqa: E501

import collections
import contextvars
import cProfile
import dataclasses
import datetime
import functools
import gc
import itertools
import logging
import operator
import os
import random
import subprocess
import sys
import textwrap
import threading
import time
import types
import warnings
import weakref

import numpy as np
import pytest
from compiling import restore

import sorus
from sorus import nn
from sorus._compiler.guards import Collector, current

X = sorus.ones(2, 4)
PRELUDE = {
    module.__name__: module
    for module in (collections, contextvars, dataclasses, datetime, functools, itertools, logging, operator, os, random,
                   sorus, threading, time, types, warnings, weakref)
} | {"np": np, "nn": nn, "X": X, "Box": types.SimpleNamespace, "current": current}  # fmt: skip


def collect(function, *args, roots=()):
    collector = Collector([function, *roots])
    with collector:
        function(*args)
    return collector.finish()


def script(source):
    """The globals of a user's script, which defines `f`."""
    namespace = {**PRELUDE, "__name__": "script"}
    exec(textwrap.dedent(source).replace(" | ", "\n"), namespace)
    return namespace


def run(namespace):
    return collect(namespace["f"])


def assert_clean(found):
    assert (found.changed, found.impure, found.tallies) == (None, None, [])
    assert found.guards.holds()


# A script, with " | " for a line break; a change that `f` could not notice; and one that it could.
STALE = {
    "global": ("a = 1; b = 1 | def f(): return a", "b = 2; c = 3", "a = 2"),
    "deleted global": ("a = 1 | def f(): return a", "a = 1", "del a"),
    "shadowed builtin": ("def f(): return abs(1)", "min = max", "abs = float"),
    "global of a callee": ("a = 1 | def g(): return a | def f(): return g()", "b = 2", "a = 2"),
    "replaced callee": ("def g(): pass | def f(): return g()", "h = g", "def g(): pass"),
    "global of a lambda": ("a = 1 | def f(): return [(lambda: a)() for _ in 'ab']", "b = 2", "a = 2"),
    "eval": ("a = 1 | def f(): return eval('a')", "b = 2", "a = 2"),
    "globals()": ("a = 1 | def f(): return globals()['a']", "a = 1", "a = 2"),
    "attribute": ("o = Box(a=1, b=1) | def f(): return o.a", "o.b = 2; o.c = 3", "o.a = 2"),
    "chain": ("o = Box(p=Box(a=1), a=1) | def f(): return o.p.a", "o.a = 2", "o.p.a = 2"),
    "through a variable": ("o = Box(a=1, b=1) | def f(): p = o; return p.a", "o.b = 2", "o.a = 2"),
    "through a call": ("o = Box(a=1, b=1) | def f(): return (lambda: o)().a", "o.b = 2", "o.a = 2"),
    "either of two": ("o, p = Box(a=1), Box(a=1) | def f(): return (o if o else p).a", "o.b = 2", "o.a = 2"),
    "through a new object": ("o = Box(a=1) | def g(n): return n.o.a | def f(): g(Box(o=o))", "o.b = 2", "o.a = 2"),
    "swapped in and out": (
        "p = Box(a=1); q = Box(a=1); o = Box(c=p) | def g(): return o.c.a | def f(): g(); o.c = q; g(); o.c = p",
        "q.b = 2", "q.a = 2"),
    "stored unchanged": ("o = Box(a=1) | def f(): o.a = 1", "o.b = 2", "o.a = 2"),
    "hasattr": ("o = Box() | def f(): return hasattr(o, 'a')", "o.b = 2", "o.a = 2"),
    "getattr": ("o = Box() | def f(): return getattr(o, 'a', None)", "o.b = 2", "o.a = 2"),
    "getattr in a loop": ("l = [Box()] | def f(): return [getattr(o, 'a', 0) for o in l]", "l[0].b = 2", "l[0].a = 2"),
    "AttributeError": (
        "l = [Box()] | def f(): |  for o in l: |   try: o.a |   except AttributeError: pass", "l[0].b = 2", "l[0].a = 2"),
    "computed name": ("o = Box(a0=1); p = Box() | def f(): return getattr(o, f'a{0}'), p", "p.a0 = 2", "o.a0 = 2"),
    "computed name of an item": ("l = [Box(a0=1)] | def f(i=0): return getattr(l[i], f'a{i}')", "b = 1", "l[0].a0 = 2"),
    "vars": ("o = Box(a=1) | def f(): return dict(**vars(o))", "b = 2", "o.b = 2"),
    "__dict__": ("o = Box(a=1) | def f(): return o.__dict__['a']", "b = 2", "o.a = 2"),
    "replaced __dict__": ("class C: pass | o = C(); o.a = 1 | def f(): return o.a", "o.b = 2", "o.__dict__ = {'a': 2}"),
    "attrgetter": ("o = Box(a=1); g = operator.attrgetter('a') | def f(): return g(o)", "b = 2", "o.a = 2"),
    "match": ("o = Box(a=1) | def f(): |  match o: |   case Box(a=1): pass", "b = 2", "o.a = 2"),
    "asdict": ("@dataclasses.dataclass | class C: a: int = 1 | o = C() | def f(): dataclasses.asdict(o)", "b = 2", "o.a = 2"),
    "class attribute": ("class C: a = 1 | def f(): return C.a", "C.b = 2", "C.a = 2"),
    "inherited": ("class B: a = 1 | class C(B): pass | o = C() | def f(): return o.a", "B.b = 2", "B.a = 2"),
    "overridden later": ("class B: a = 1 | class C(B): pass | o = C() | def f(): return o.a", "C.b = 2", "C.a = 2"),
    "shadowed by the instance": ("class C: a = 1 | o = C() | def f(): return o.a", "o.b = 2", "o.a = 2"),
    "class of a new object": ("class C: |  a = 1 |  def g(s): return s.a | def f(): C().g()", "C.b = 2", "C.a = 2"),
    "other class": ("class B: a = 1 | class C: a = 2 | o = B() | def f(): return o.a", "C.a = 3", "o.__class__ = C"),
    "method": ("class C: |  def g(s): pass | o = C() | def f(): o.g()", "C.h = len", "C.g = len"),
    "method of a base": (
        "class B: |  def g(s): pass | class C(B): |  def g(s): super().g() | o = C() | def f(): o.g()", "B.h = 1", "B.g = id"),
    "special method": ("class C: |  def __call__(s): pass | o = C() | def f(): o()", "C.h = 1", "C.__call__ = len"),
    "property": ("class C: a = property(lambda s: s.b) | o = C(); o.b = 1 | def f(): return o.a", "o.c = 2", "o.b = 2"),
    "__getattr__": ("class C(dict): |  def __getattr__(s, k): return s[k] | o = C(a=1) | def f(): o.a", "b = 1", "o['a'] = 2"),
    "built-in __getattr__": ("class C(dict): __getattr__ = dict.get | o = C(a=1) | def f(): o.a", "b = 1", "o['a'] = 2"),
    "slot": ("class C: __slots__ = 'a', 'b' | o = C(); o.a = 1 | def f(): return o.a", "o.b = 2", "o.a = 2"),
    "empty slot": ("class C: __slots__ = 'a', 'b' | o = C() | def f(): hasattr(o, 'a')", "o.b = 2", "o.a = 2"),
    "Python module": ("m = types.ModuleType('m'); m.a = 1 | def f(): return m.a", "m.b = 2", "m.a = 2"),
    "attribute of a function": ("def f(): return f.a | f.a = 1", "f.b = 2", "f.a = 2"),
    "attribute of a tensor": ("l = [X + 1] | def f(): [getattr(t, 'a', 0) for t in l]", "l[0].b = 2", "l[0].a = 2"),
    "default": ("def f(a=1): pass", "f.__defaults__ = (int('1'),)", "f.__defaults__ = (2,)"),
    "mutable default": ("def f(a=[1]): return a[0]", "b = 2", "f.__defaults__[0][0] = 2"),
    "keyword default": ("def f(*, a=1): pass", "b = 2", "f.__kwdefaults__['a'] = 2"),
    "code": ("def f(): pass", "b = 2", "f.__code__ = (lambda: 1).__code__"),
    "partial": ("o = Box(a=1); f = functools.partial(lambda p: p.a, o)", "o.b = 2", "o.a = 2"),
    "keyword of a partial": ("f = functools.partial(lambda a: a, a=1)", "b = 2", "f.keywords['a'] = 2"),
    "bound method": ("class C: |  def g(s): return s.a | o = C(); o.a = 1; f = o.g", "o.b = 2", "o.a = 2"),
    "bound built-in": ("d = {1: 1}; g = d.get | def f(): g(1)", "b = 2", "d[1] = 2"),
    "cell": ("def m(a): return lambda: a | f = m(1); g = m(1)", "g.__closure__[0].cell_contents = 2",
             "f.__closure__[0].cell_contents = 2"),
    "cell passed on": ("def m(a): return lambda: (lambda: a)() | f = m(1)", "b = 2", "f.__closure__[0].cell_contents = 2"),
    "new cell": ("o = Box(a=1) | def f(): p = o; return (lambda: p.a)()", "o.b = 2", "o.a = 2"),
    "closure under a decorator": ("def m(l): return lambda: l[0] | l = [1]; f = sorus.no_grad()(m(l))", "b = 2", "l[0] = 2"),
    "closure held from C": (
        "def m(l): return lambda _: l[0] | l = [1]; k = functools.cmp_to_key(lambda a, b, g=m(l): 0) | "
        "h = m(l); s = slice(h) | def f(): s.stop(0)", "b = 2", "l[0] = 2"),
    "object held from C": ("class C: |  def __init__(s): s.a = 1 |  def g(s): s.a | o = C(); s = slice(o.g) | def f(): s.stop()", "o.b = 2", "o.a = 2"),
    "computed name on a new object": ("class C: |  a = 1 |  def g(s, k): getattr(s, k) | def f(): C().g('a')", "b = 2", "C.a = 2"),
    "cached result": ("g = functools.lru_cache(lambda: Box(a=1)); o = g() | def f(): g().a", "o.b = 2", "o.a = 2"),
    "item": ("d = {'a': 1, 'b': 1} | def f(): return d['a']", "d['b'] = 2; d['c'] = 3", "d['a'] = 2"),
    "nested item": ("d = {'p': {'a': 1}} | def f(): return d['p']['a']", "d['p']['b'] = 2", "d['p']['a'] = 2"),
    "computed key": ("d = {'a': 1} | def f(k='a'): return d[k]", "d['a'] = 1", "d['a'] = 2"),
    "new key": ("d = {} | def f(): return 'a' in d", "b = 1", "d['a'] = 2"),
    "order of a dict": ("d = {1: 1, 2: 2} | def f(): return list(d)", "d[2] = d.pop(2)", "d[1] = d.pop(1)"),
    "OrderedDict": ("d = collections.OrderedDict(a=1, b=2) | def f(): list(d)", "d.move_to_end('b')", "d.move_to_end('a')"),
    "view of a dict": ("d = {1: 1}; v = d.values() | def f(): return sum(v)", "b = 1", "d[1] = 2"),
    "list": ("l = [1000] | def f(): return l[0]", "l[0] = int('1000')", "l[0] = 2"),
    "length": ("l = [1] | def f(): return len(l)", "l.append(l.pop())", "l.append(1)"),
    "list in a tuple": ("t = ([1],) | def f(): return t[0][0]", "t = (t[0],)", "t[0][0] = 2"),
    "namedtuple": ("t = collections.namedtuple('T', 'p')(Box(a=1)) | def f(): return t.p.a", "t.p.b = 1", "t.p.a = 2"),
    "set": ("s = {1} | def f(): return 2 in s", "s.add(1)", "s.add(2)"),
    "deque": ("q = collections.deque([1, 2]) | def f(): return q[0]", "q.rotate(2)", "q.rotate(1)"),
    "bytearray": ("b = bytearray(2) | def f(): return b[0]", "b[0] = 0", "b[0] = 1"),
    "long list": ("l = [0] * 50_000 | def f(): return l[1]", "l[1] = 0", "l[12_345] = 1"),
    "huge list": ("l = [0] * 200_000 | def f(): return l[1]", "l[1] = 0", "l[-1] = 1"),
    "huge dict": ("d = dict.fromkeys(range(20_000)) | def f(): return len(d)", "d[0] = None", "del d[77]"),
    "long chain of objects": (
        "l = first = [] | for _ in range(3000): l.append([]); l = l[0] | def f(): return first", "b = 1", "l.append(1)"),
    "array": ("a = np.zeros((3, 4))[:, ::2] | def f(): return a.sum()", "a[1] = 0", "a[2, 1] = 1"),
    "shape of an array": ("a = np.zeros(4) | def f(): return a.sum()", "a[1] = 0", "a.resize((2, 2), refcheck=False)"),
    "large array": ("a = np.zeros((1024, 1024)) | def f(): return a[0]", "a[1] = 0", "a[:, 1] = 1"),
    "weak reference": ("class C: a = 1 | o = C(); r = weakref.ref(o) | def f(): return r().a", "o.b = 1", "o.a = 2"),
    "thread-local": ("t = threading.local(); t.a = 1 | def f(): return t.a", "t.b = 1", "t.a = 2"),
    "context variable": ("v = contextvars.ContextVar('v', default=1) | def f(): v.get()", "v.set(1)", "v.set(2)"),
    "counter named as a method": (
        "class C: |  def step(s): pass | o = Box(step=0, l=[C()], a=1) | def f(): p = o; [c.step() for c in p.l]; p.a",
        "o.step += 1", "o.a = 2"),
    "flag named as a method": ("l = [Box(add=True)] | def f(): return [o.add for o in l]", "l[0].b = 1", "l[0].add = False"),
    "tensor that is added to": ("t = X + 1 | def f(): global t; t += 1", "t += 1", "t = t + 1"),
    "list that is added to": ("l = [] | def f(): l.extend(())", "l.append(1)", "l = []"),
    "container changed and changed back": ("l = [] | def f(): l.append(1); l.pop()", "b = 1", "l.append(1)"),
}  # fmt: skip


@pytest.mark.parametrize("source, harmless, harmful", STALE.values(), ids=STALE)
def test_a_change_is_noticed_if_the_function_could_see_it(source, harmless, harmful):
    namespace = script(source)
    found = run(namespace)
    assert_clean(found)
    exec(harmless, namespace)
    assert found.guards.holds()
    exec(harmful, namespace)
    assert not found.guards.holds()


@pytest.mark.parametrize(
    "before, after, holds",
    [
        ("1", "True", False), ("1", "1.0", False), ("0.0", "-0.0", False), ("float('nan')", "-float('nan')", True),
        ("10**30", "int('1' + '0' * 30)", True), ("'ab'", "''.join('ab')", True), ("(1, (2.5,))", "(1, (5 / 2,))", True),
        ("(1,)", "(True,)", False), ("1j", "complex(0, 1)", True), ("[1]", "[1]", False), ("None", "0", False),
        ("np.float32(2)", "np.float32(2)", True), ("np.float32(2)", "np.float32(3)", False),
        ("np.float64(2)", "2.0", False), ("np.timedelta64(1, 's')", "np.timedelta64(1, 'D')", False),
        ("X.shape", "X.clone().shape", True), ("X + 1", "X + 1", False),
    ],
)  # fmt: skip
def test_plain_values_compare_by_type_and_value(before, after, holds):
    namespace = script(f"a = {before} | def f(): return a")
    found = run(namespace)
    exec(f"a = {after}", namespace)
    assert found.guards.holds() is holds


def test_the_environment_is_guarded(monkeypatch):
    found = collect(lambda: os.getenv("SORUS_TEST_SCALE"))
    assert_clean(found)
    monkeypatch.setenv("SORUS_TEST_SCALE", "2")
    assert not found.guards.holds()


def test_a_module_imported_inside_the_function(tmp_path, monkeypatch):
    (tmp_path / "guarded_settings.py").write_text("import time\nscale = 1\nloaded = time.time()\n")
    monkeypatch.syspath_prepend(tmp_path)
    namespace = script("def f(): from guarded_settings import scale")
    first, second = run(namespace), run(namespace)
    assert_clean(first)
    sys.modules.pop("guarded_settings").scale = 2
    assert not first.guards.holds() and not second.guards.holds()


# A script, the state that it changes, and an expression that is true while that state is as it was.
CHANGED = [
    ("n = 0 | def f(): global n; n += 1; return n", "n", "n == 0"),
    ("def f(): global n; n = 1", "n", "'n' not in globals()"),
    ("class C: |  n = 0 |  def g(self): self.n += 1; return self.n | o = C(); f = o.g", "self.n", "not vars(o)"),
    ("class C: n = 0 | def f(): C.n = 1", "C.n", "C.n == 0"),
    ("class B: n = 0 | class C(B): pass | def f(): C.n = 1", "C.n", "'n' not in vars(C)"),
    ("class C: __slots__ = 'n' | o = C() | def f(): o.n = 1", "o.n", "not hasattr(o, 'n')"),
    ("o = Box(n=0) | def f(): del o.n", "o.n", "vars(o) == {'n': 0}"),
    ("o = Box() | def f(): setattr(o, 'n', 1)", "o.n", "not vars(o)"),
    ("o = Box() | def f(k='n'): setattr(o, k, 1)", "o.__dict__", "not vars(o)"),
    ("l = [Box()] | def f(): |  for o in l: o.n = 1", "l[...].n", "not vars(l[0])"),
    ("o = Box(n=0) | def g(): return o.n | def f(): o.n += 1; g()", "o.n", "o.n == 0"),
    ("o = Box(n=0) | def f(): o.n += 1; return vars(o)", "o.n", "o.n == 0"),
    ("o = Box(n=0.0) | def f(): o.n += X", "o.n", "type(o.n) is float"),
    ("l = [0] | def f(): l[0] += X", "l", "type(l[0]) is int"),
    ("class B: n = 0 | class C(B): pass | def g(): return C.n | def f(): B.n += 1; g()", ".n", "B.n == 0"),
    ("l = [] | def f(): l.append(1); return len(l)", "l", "l == []"),
    ("l = []; k = l | def g(): return k[-1] | def f(): l.append(1); g()", "l", "l == []"),
    ("l = [0] | def f(): l[0] += 1; return l[0]", "l", "l == [0]"),
    ("l = [1, 2] | def f(): l.pop()", "l", "l == [1, 2]"),
    ("d = {'a': 0} | def f(): d['a'] += 1; return d.copy()", "d['a']", "d == {'a': 0}"),
    ("d = {'a': 0} | def f(k='a'): d[k] += 1; return d['a']", "d", "d == {'a': 0}"),
    ("d = {} | def f(): d['a'] = X", "d['a']", "d == {}"),
    ("d = collections.OrderedDict(a=1, b=2) | def f(): d.move_to_end('a')", "d", "list(d) == ['a', 'b']"),
    ("s = {1} | def f(): s.clear()", "s", "s == {1}"),
    ("a = np.zeros(2) | def f(): a[0] += 1", "a", "a[0] == 0"),
    ("def m(n): |  def f(): nonlocal n; n *= 2; return n |  return f | f = m(1)", "n", "f.__closure__[0].cell_contents == 1"),
    ("m = nn.Linear(2, 2) | def f(): m.eval()", "self.training", "m.training"),
    ("m = nn.Linear(2, 2) | def f(): m.register_buffer('b', X)", "._buffers", "not hasattr(m, 'b')"),
    ("m = nn.Module(); m.register_buffer('b', X) | def f(): m.b = m.b + 1", "m.b", "m.b is m._buffers['b'] is X"),
]  # fmt: skip


@pytest.mark.parametrize("source, path, is_as_before", CHANGED)
def test_changed_state_is_reported_and_can_be_restored(source, path, is_as_before):
    namespace = script(source)
    with Collector([namespace["f"]]) as collector:
        namespace["f"]()
    assert collector.finish().changed.endswith(path)
    assert not eval(is_as_before, namespace)
    restore(collector)
    assert eval(is_as_before, namespace)


TALLIES = [
    ("n = 0 | def f(): global n; n += 1", "n", "n"),
    ("n = 0 | def f(): global n; n = n + len('a')", "n", "n"),
    ("def m(n): |  def f(): nonlocal n; n += 1 |  return f | f = m(0)", "n", "f.__closure__[0].cell_contents"),
    ("o = Box(n=0) | def f(): o.n += 1", "o.n", "o.n"),
    ("o = Box(n=0) | def f(): o.n = o.n + 1", "o.n", "o.n"),
    ("class C: |  n = 0 |  def f(self): self.n += 1 | o = C(); f = o.f", "self.n", "o.n"),
    ("class C: n = 0 | def f(): C.n += 1", "C.n", "C.n"),
    ("class C(nn.Module): |  def forward(self): self.n += 1 | f = C(); f.n = 0", "self.n", "f.n"),
    ("l = [Box(n=0)] | def f(): |  for o in l: o.n += 1", "l[...].n", "l[0].n"),
    ("l = [0] | def f(): l[0] += 1", "l", "l[0]"),
    ("d = {'a': 0, 'b': 1} | def f(): d['a'] += d['b']", "d['a']", "d['a']"),
    ("d = collections.Counter() | def f(): d['a'] += 1", "d['a']", "d['a']"),
    ("d = collections.defaultdict(int) | def f(k='a'): d[k] += 1", "d", "d['a']"),
    ("l = [] | def f(): l.append(X + 1)", "l", "len(l)"),
    ("o = Box(l=[]) | def f(): o.l += [1]", "o.l", "len(o.l)"),
    ("k = [Box(l=[])] | def f(): |  for o in k: o.l.append(1)", "k[...].l", "len(k[0].l)"),
    ("def m(l): return lambda: l.append(1) | l = []; f = m(l)", "l", "len(l)"),
]


@pytest.mark.parametrize("source, path, count", TALLIES)
def test_state_that_is_only_added_to_is_a_tally(source, path, count):
    namespace = script(source)
    with Collector([namespace["f"]]) as collector:
        namespace["f"]()
    found = collector.finish()
    assert (found.changed, found.tallies) == (None, [path])
    assert eval(count, namespace) == 1 and found.guards.holds()
    restore(collector)
    assert eval(count, namespace) == 0 and found.guards.holds()


@pytest.mark.parametrize(
    "source",
    [
        "def f(): random.random()",
        "def f(): random.choice('ab')",
        "r = random.Random(0) | def f(): r.gauss(0, 1)",
        "def f(): random.Random().random()",
        "def f(): np.random.rand()",
        "def f(): from numpy.random import rand; rand()",
        "r = np.random.default_rng(0) | def f(): r.normal()",
        "g = np.random.default_rng(0).normal | def f(): g()",
        "def f(): np.random.default_rng().normal()",
        "def f(): time.time()",
        "g = functools.partial(time.perf_counter) | def f(): g()",
        "def f(): datetime.datetime.now()",
        "def f(): os.urandom(1)",
        "def f(): os.path.exists('.')",
        "i = itertools.count() | def f(): next(i)",
        "i = iter([1, 2]) | def f(): |  for _ in i: break",
        "i = (n for n in range(3)) | def f(): next(i)",
        "def f(): open(os.devnull).close()",
        "import io | s = io.StringIO('a') | def f(): s.read()",
        "def f(): t = threading.Thread(); t.start(); t.join()",
        "l = [[[] for _ in range(5000)] for _ in range(21)] | def f(): return l",
        "def f(): import sys; sys.setprofile(None)",
    ],
)
def test_sources_of_changing_values(source):
    assert run(script(source)).impure


@pytest.mark.parametrize(
    "source",
    [
        "def f(): random.Random(0).random(); np.random.default_rng(0).normal()",
        "def f(a=0): return np.random.rand() + random.random() if a else 0",
        "def f(): print(1); logging.getLogger('guards').warning('a')",
        "def f(): return list(zip(itertools.count(), (n for n in range(3))))",
        "def f(): sorus.randn(2); np.ones(3).mean(); sorus.einsum('ij,kj', X, X)",
        "def f(): o = Box(n=0); l = []; o.n += 1; l.append(o.n); return l.pop()",
        "def f(): |  n = 0 |  def g(): nonlocal n; n += 1; return n |  g()",
        "def w(g): return lambda s: g(s) | class C: |  @w |  def __init__(s): s.n = 0 |  def g(s): s.n += 1; s.n | def f(): C().g()",
        "import copy | class C: |  def __init__(s): s.n = 0 |  def g(s): s.n += 1; s.n | o = C() | def f(): copy.copy(o).g()",
        "def f(): nn.Linear(4, 4).eval()(X)",
        "mode = sorus.no_grad() | def f(): |  with mode, sorus.autocast('cpu'): X + 1",
        "g = functools.cache(lambda: [1]) | def f(): g()",
    ],
)
def test_what_is_neither_state_nor_impure(source):
    assert_clean(run(script(source)))


def test_random_states_are_restored():
    namespace = script("def f(): return random.random(), np.random.rand()")
    with Collector([namespace["f"]]) as collector:
        drawn = namespace["f"]()
    restore(collector)
    assert namespace["f"]() == drawn


# Modules and optimizers

MODEL = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
        self.unused, self.scale, self.step = nn.Linear(1, 1), 2.0, 0

    def forward(self, x):
        return self.layers(x) * self.scale

m = Block()
"""


@pytest.mark.parametrize(
    "change",
    [
        "m.eval()", "m.scale = 3.0", "m.layers[2].p = 0.1", "m.layers[1].eps = 1.0", "m.layers[0].bias = None",
        "m.layers[0].weight = nn.Parameter(X)", "m.layers[1].running_mean = X", "m.layers[2] = nn.ReLU()",
        "m.layers.append(nn.ReLU())", "m.layers[0].register_forward_hook(print)", "m.layers[0].forward = abs",
        "m.register_full_backward_hook(print)", "Block.forward = abs", "m.layers[2].__class__ = nn.Identity",
        "m.load_state_dict(m.state_dict(), assign=True)",
    ],
)  # fmt: skip
@pytest.mark.parametrize("function", ["m", "lambda x: m(x)"])
def test_changes_to_a_module(function, change):
    namespace = script(MODEL)
    found = collect(eval(function, namespace), X)
    assert_clean(found)
    exec("m.step += 1; m.note = 'a'; m.eval(); m.train(); m.load_state_dict(m.state_dict()); m(X)", namespace)
    assert found.guards.holds()
    exec(change, namespace)
    assert not found.guards.holds()


@pytest.mark.parametrize(
    "layer, arguments",
    [
        ("LSTM(4, 4, 2)", "X"), ("GRU(4, 4, bidirectional=True)", "X"), ("RNN(4, 4)", "X"), ("RNNCell(4, 4)", "X"),
        ("LSTMCell(4, 4)", "X"), ("GRUCell(4, 4)", "X"), ("MultiheadAttention(4, 2)", "X, X, X"), ("PReLU()", "X"),
        ("TransformerDecoderLayer(4, 2, 8)", "X, X"), ("Conv1d(2, 2, 1)", "X"), ("ConvTranspose1d(2, 2, 1)", "X"),
        ("GroupNorm(2, 4)", "X"), ("RMSNorm(4)", "X"), ("Embedding(2, 2)", "X.long()"), ("BatchNorm1d(4)", "X"),
    ],
)  # fmt: skip
def test_every_parameter_of_a_layer_is_guarded(layer, arguments):
    namespace = script(f"m = nn.{layer} | def f(): m({arguments})")
    found = run(namespace)
    assert_clean(found)
    for module in namespace["m"].modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            setattr(module, name, nn.Parameter(parameter.detach()))
            assert not found.guards.holds(), name
            setattr(module, name, parameter)
            assert found.guards.holds()


def test_a_second_hook_and_a_removed_one():
    module = nn.ReLU()
    handle = module.register_forward_hook(lambda *_: None)
    found = collect(module, X)
    with module.register_forward_pre_hook(print):
        assert not found.guards.holds()
    assert found.guards.holds()
    handle.remove()
    assert not found.guards.holds()


def test_enumerated_parameters_are_guarded_and_listed():
    model = script(MODEL)["m"]
    with Collector([model]) as collector:
        made = [p * 2 for p in model.parameters()]
    found = collector.finish()
    assert {id(p) for p in model.parameters()} <= set(map(id, found.tensors))
    assert collector.knows(model.unused) and not collector.knows(made[0])
    model.unused.extra = nn.Parameter(X)
    assert not found.guards.holds()


def training(optimizer, extra="pass"):
    return script(f"""{MODEL}
opt = sorus.optim.{optimizer}
group = opt.param_groups[0]
def f():
    opt.zero_grad()
    m(X).sum().backward()
    for g in opt.param_groups:
        nn.utils.clip_grad_norm_(g["params"], 1.0)
        {extra}
    opt.step()
""")


@pytest.mark.parametrize(
    "optimizer, change",
    [
        ("SGD(m.parameters(), momentum=0.9)", "group['momentum'] = 0"),
        ("SGD(m.parameters(), momentum=0.9)", "group['dampening'] = 0.5"),
        ("SGD(m.parameters(), momentum=0.9)", "group['nesterov'] = True"),
        ("RMSprop(m.parameters(), momentum=0.9)", "group['centered'] = True"),
        ("AdamW(m.parameters())", "group['params'].pop()"),
        ("AdamW(m.parameters())", "opt.add_param_group({'params': nn.Parameter(X)})"),
        ("AdamW(m.parameters())", "opt.load_state_dict(opt.state_dict())"),
        ("AdamW(m.parameters())", "opt.state.clear()"),
        ("AdamW(m.parameters())", "opt.state[m.layers[0].bias]['exp_avg'] = X"),
        ("AdamW(m.parameters())", "opt.register_step_post_hook(print)"),
    ],
)
def test_an_optimizer_is_guarded_but_for_its_numbers(optimizer, change):
    namespace = training(optimizer)
    found = run(namespace)
    assert_clean(found)
    exec("s = sorus.optim.lr_scheduler.OneCycleLR(opt, 0.1, 10); f(); s.step(); group['weight_decay'] = 1", namespace)
    assert found.guards.holds()
    exec(change, namespace)
    assert not found.guards.holds()


@pytest.mark.parametrize(
    "read", ["g['lr']", "group['lr']", "g.get(KEY)", "list(g.values())", "dict(g)", "group.copy()", "opt.state_dict()"]
)
def test_an_option_that_the_function_reads_is_guarded(read):
    namespace = training("SGD(m.parameters())", read)
    namespace["KEY"] = "lr"
    found = run(namespace)
    assert_clean(found)
    namespace["group"]["lr"] = 0.5
    assert not found.guards.holds()


def test_a_keyword_named_as_an_option_is_not_a_read_of_it():
    namespace = training("SGD(m.parameters(), momentum=0.9)", "Box(momentum=1)")
    found = run(namespace)
    namespace["group"]["momentum"] = 0.8
    assert found.guards.holds()


@pytest.mark.parametrize("base", ["Optimizer", "SGD"])
def test_an_optimizer_with_a_step_of_its_own_is_ordinary_code(base):
    namespace = script(f"""
        class Mine(sorus.optim.{base}):
            def step(self):
                return [list(group.items()) for group in self.param_groups]
        opt = Mine([nn.Parameter(X)], {"{'lr': 1}" if base == "Optimizer" else 1})
        f = opt.step
    """)
    found = run(namespace)
    assert_clean(found)
    namespace["opt"].param_groups[0]["lr"] = 2
    assert not found.guards.holds()


def test_the_state_of_an_optimizer_is_restored():
    namespace = training("Adam(m.parameters())")
    with Collector([namespace["f"]]) as collector:
        namespace["f"]()
    assert namespace["opt"].state
    restore(collector)
    assert not namespace["opt"].state


# Regions

REGION = """
def call(hook, *args, discard=False, scratch=()):
    with current().paused():
        with current().region(hook, scratch) as region:
            hook(*args)
        if discard:
            region.discard()
        EFFECTS(region.has_effects)
"""


def run_regions(source):
    """`call` stands for the compiler's own code."""
    effects = []
    compiler = {"__name__": "sorus._compiler.caller", "current": current, "EFFECTS": effects.append}
    exec(REGION, compiler)
    namespace = script(source)
    namespace["call"] = compiler["call"]
    with Collector([namespace["f"]]) as collector:
        namespace["f"]()
    return namespace, effects, collector


@pytest.mark.parametrize(
    "source",
    [
        "l = [] | def f(): call(lambda: l.append(1))",
        "n = 0 | def g(): global n; n += 1; return n | def f(): call(g)",
        "def m(l): return lambda: call(lambda: l.append(len(l))) | f = m([])",
        "o = Box() | def g(p): p.n = 1 | def f(): call(g, o)",
        "l = [] | def g(c): c.a = 1; l.append(1) | def f(): c = Box(); call(g, c, scratch=[c])",
        "def f(): call(lambda: print(1))",
        "def f(): call(print, 1)",
        "l = [] | def f(): call(l.append, 1)",
        "def m(l): return lambda: l.append(1) | g = m([]) | def f(): call(lambda: g())",
        "def f(): call(lambda: logging.getLogger('guards').debug('a'))",
        "def f(): call(lambda: warnings.warn('a', DeprecationWarning))",
        "def f(): call(lambda: open(os.devnull, 'w').close())",
        "def f(): call(lambda: random.random() + np.random.rand())",
        "l = [] | def f(): call(lambda: call(lambda: l.append(1)))",
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_effects_of_a_region_are_not_held_against_the_call(source):
    _, effects, collector = run_regions(source)
    assert effects and all(effects)
    assert_clean(collector.finish())


@pytest.mark.parametrize(
    "source",
    [
        "o = Box(a=1) | def f(): call(lambda: o.a)",
        "o = Box(a=1) | def f(): call(lambda p: p.a, o)",
        "o = Box(a=1) | def f(): p = o; call(lambda: p.a)",
        "o = Box(a=1) | def m(p): return lambda: call(lambda: p.a) | f = m(o)",
        "o = Box(a=1) | def g(c): c.b = o.a | def f(): c = Box(); call(g, c, scratch=[c])",
        "o = Box(a=1) | def f(): call(lambda: call(lambda: [o.a].append(1)))",
        "class C: |  def __call__(s): s.a | o = C(); o.a = 1; s = slice(o) | def f(): call(s.stop)",
    ],
)
def test_a_region_without_effects_is_guarded_unless_discarded(source):
    for is_discarded in (False, True):
        start = source.rindex("call(") if source.count("call(") > 1 else source.index("call(")
        text = source[:start] + "functools.partial(call, discard=True)(" + source[start + 5 :]
        namespace, effects, collector = run_regions(text if is_discarded else source)
        found = collector.finish()
        assert effects and not any(effects)
        assert_clean(found)
        namespace["o"].a = 2
        assert found.guards.holds() is is_discarded


@pytest.mark.parametrize(
    "source",
    [
        "o = Box(n=0) | def g(): o.n += 1 | def f(): call(g); return o.n",
        "o = Box(n=0) | def g(): o.n += 1 | def f(): call(g); (lambda: o.n)()",
        "o = Box(n=0) | def g(): o.n += 1 | def f(): call(g); call(lambda: o.n)",
        "o = Box(n=0) | def g(): o.n = 0; print() | def f(): call(g); return o.n",
        "d = {'a': 0} | def g(): e = d; e['a'] = 0; print() | def f(): call(g); return d['a']",
        "l = [] | def f(): call(lambda: l.append(1)); (lambda: len(l))()",
        "d = {} | def f(): call(lambda: d.update(a=1)); (lambda: d['a'])()",
        "def f(): l = []; call(lambda: l.append(1)); return l",
        "def f(): |  n = 0 |  def g(): nonlocal n; n += 1 |  call(g); return n",
        "def f(): l = []; call(l.append, 1); return l",
        "def g(c): c.l.append(1) | def f(): c = Box(l=[]); call(g, c, scratch=[c])",
    ],
)
def test_state_that_a_region_changes_and_the_call_reads(source):
    assert run_regions(source)[2].finish().changed


def test_the_changes_of_a_region_are_restored():
    namespace, _, collector = run_regions("l = [] | def f(): call(lambda: l.append(1)); call(lambda: l.append(2))")
    assert namespace["l"] == [1, 2]
    restore(collector)
    assert namespace["l"] == []


# The collector itself


def test_nothing_is_collected_while_paused():
    namespace = script("n = 0 | def g(): global n; n += 1; return n, time.time()")
    with Collector([]) as collector, collector.paused():
        namespace["g"]()
    assert_clean(collector.finish())


def test_collectors_nest_and_belong_to_their_thread():
    namespace, seen = script("a = 1 | def f(): return a"), []
    with Collector([]) as outer:
        with Collector([]) as inner:
            namespace["f"]()
            thread = threading.Thread(target=lambda: seen.append(current()))
            with inner.paused(), outer.paused():
                thread.start()
                thread.join()
            seen.append(current())
        seen.append(current())
    assert seen == [None, inner, outer] and current() is None
    guards = [inner.finish().guards, outer.finish().guards]
    namespace["a"] = 2
    assert not any(each.holds() for each in guards)


def test_a_profiler_goes_on_working():
    namespace, names = script("def f(): pass | def g(): pass"), []
    sys.setprofile(lambda frame, *_: names.append(frame.f_code.co_name))
    try:
        found = run(namespace)
        namespace["g"]()
    finally:
        sys.setprofile(None)
    assert "f" in names and "g" in names
    assert_clean(found)

    with cProfile.Profile() as profile:
        found = run(namespace)
        namespace["g"]()
    assert namespace["g"].__code__ in [entry.code for entry in profile.getstats()]
    assert_clean(found)


def test_a_call_from_a_debuggers_prompt_is_not_trusted():
    """Python sends no events while a trace function runs."""
    namespace, results = script("def f(): pass"), []
    before = sys.gettrace()
    sys.settrace(lambda *_: results.append(run(namespace)))
    try:
        namespace["f"]()
    finally:
        sys.settrace(before)
    assert results[0].impure


def test_guards_can_be_collected_as_garbage():
    module = nn.ReLU()
    module.guards = collect(module, X).guards
    reference = weakref.ref(module)
    del module
    gc.collect()
    assert reference() is None


def test_a_collector_holds_no_cycle():
    """Or a model, and the tensors that hooks were given, would live until the next garbage collection."""
    gc.disable()
    try:
        namespace, _, collector = run_regions(
            "def f(): t = X + 1; R.append(weakref.ref(t)); call(lambda g: g, t) | R = []"
        )
        assert namespace["R"][0]() is None
        module = nn.ReLU()
        reference = weakref.ref(module)
        collect(module, X)
        del module
        assert reference() is None
    finally:
        gc.enable()


def test_a_script_that_runs_again_has_equal_code():
    for _ in range(2):
        namespace = script("def m(a): return lambda: (lambda: a)() | f = m(1)")
        found = run(namespace)
        namespace["f"].__closure__[0].cell_contents = 2
        assert not found.guards.holds()


def test_checking_runs_no_python_code():
    namespace = script("class C: |  def __eq__(s, o): 1 / 0 | a = C() | def f(): return a")
    found, calls = run(namespace), []
    namespace["a"] = namespace["C"]()
    sys.setprofile(lambda _, event, __: calls.append(event))
    holds = found.guards.holds()
    sys.setprofile(None)
    assert not holds and "call" not in calls


@pytest.mark.parametrize("entry", [None, (0, {}), (0, [], 1, 1), (7, [], None, None), (99, 1, 1, 1)])
def test_malformed_entries_are_refused(entry):
    with pytest.raises(TypeError, match="Guards"):
        sorus._C.Guards((entry,), object())


def test_importing_sorus_does_not_load_the_collector():
    """A fresh process also shows that modules which load on first use are neither a change nor overlooked."""
    check = """if True:
        import sys, sorus, numpy
        assert "sorus._compiler.guards" not in sys.modules
        from sorus._compiler.guards import Collector
        with Collector([]) as collector:
            (lambda: (sorus.nn.functional, numpy.random.rand()))()
        found = collector.finish()
        assert found.changed is None and "random" in found.impure and found.guards.holds(), found
    """
    subprocess.run([sys.executable, "-c", check], check=True)
