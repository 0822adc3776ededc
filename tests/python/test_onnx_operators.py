"""Each ONNX operator on seeded random nodes: values, traces, gradients and nonsense."""

import contextlib
import os
import re

import numpy as np
import pytest

import sorus

pytest.importorskip("onnxruntime")

import operator_cases_attention  # noqa: F401
import operator_cases_layers  # noqa: F401
import operator_cases_quantized  # noqa: F401
import operator_cases_tensors  # noqa: F401
from operator_cases import MAKERS, Draw, Setting, make_case

from sorus.onnx import backend

# Set the variable for a longer search.
SEEDS = range(int(os.environ.get("SORUS_TEST_SEEDS", "12")))
each_operator = pytest.mark.parametrize(("domain", "op"), sorted(MAKERS))

# The shapes of their results or of their samples depend on values.
READ_VALUES = {"NonZero", "Compress", "Unique", "NonMaxSuppression"}
NO_GRADIENT = re.compile("Quantize|^Q(Linear|Gemm)|Integer|^Bit|^Arg|^Is|Equal|Less|Greater|Window|Pack|Unpack")
NATIVE = {"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"}


def assert_same(ours, theirs, case):
    assert len(ours) == len(theirs), case
    for mine, expected in zip(ours, map(np.asarray, theirs), strict=True):
        assert (mine.dtype, mine.shape) == (expected.dtype, expected.shape), case
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(mine, expected, repr(case))
        else:
            tolerance = 2e-3 if expected.itemsize == 2 else case.tolerance
            mine, expected = mine.astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(mine, expected, tolerance, tolerance, err_msg=repr(case))


def assert_agrees(case, store_settings):
    expected = case.expected()
    model, feeds = case.model(store_settings, like=expected)
    assert_same(backend.prepare(model).run(feeds), expected, case)


def loaded(case):
    """The module with its settings stored and its inputs, or None if Sorus has no dtype for one."""
    model, feeds = case.model(store_settings=True)
    if any(x.dtype.name not in NATIVE for x in feeds.values()):
        return None
    return sorus.onnx.load(model.SerializeToString()), [sorus.tensor(x) for x in feeds.values()]


@each_operator
def test_values_agree_with_the_oracle(domain, op):
    for seed in SEEDS:
        case = make_case(domain, op, seed)
        assert_agrees(case, store_settings=seed % 2)


@each_operator
def test_traces_whole_and_leaves_its_inputs_alone(domain, op):
    for seed in SEEDS[::6]:
        case = make_case(domain, op, seed)
        if not (found := loaded(case)):
            continue
        module, inputs = found
        before = [x.clone() for x in inputs]
        with sorus.no_grad():
            eager = module(*inputs)
            if op not in READ_VALUES and case.attributes.get("sampling_ratio") != 0:
                compiled = sorus.compile(module, fullgraph=True)(*inputs)
                assert_same([y.double().numpy() for y in compiled], [y.double().numpy() for y in eager], case)
        assert_same([x.numpy() for x in inputs], [x.numpy() for x in before], case)


@pytest.mark.parametrize(("domain", "op"), [key for key in sorted(MAKERS) if not NO_GRADIENT.search(key[1])])
def test_gradients_agree_with_finite_differences(domain, op):
    for seed in SEEDS[::4]:
        case, rng = make_case(domain, op, seed), np.random.default_rng(seed)
        for i, x in enumerate(case.inputs):
            if x is not None and x.dtype.kind == "f":
                case.inputs[i] = x.astype(np.float64)
                if not isinstance(x, Setting):  # away from ties and kinks
                    case.inputs[i] += rng.uniform(1e-3, 2e-3, x.shape)
        if not (found := loaded(case)):
            continue
        module, inputs = found
        directions = {
            x.requires_grad_(): sorus.tensor(rng.normal(size=x.shape)) for x in inputs if x.is_floating_point()
        }

        def loss(step, module=module, inputs=inputs, directions=directions):
            outputs = module(*(x + step * directions[x] if x in directions else x for x in inputs))
            flat = [y.flatten() for y in outputs if y.dtype == sorus.float64]
            return sum((y[y.isfinite()] * sorus.arange(y.numel())[y.isfinite()].cos()).sum() for y in flat)

        if not isinstance(total := loss(0), sorus.Tensor) or not all(x.isfinite().all() for x in directions):
            continue
        if total.requires_grad:
            total.backward()
        slope = sum((x.grad * along).sum().item() for x, along in directions.items() if x.grad is not None)
        assert slope == pytest.approx((loss(1e-7) - loss(-1e-7)).item() / 2e-7, rel=1e-4, abs=1e-4), case


def spoil(case, d):
    """Makes one attribute or input wrong, or at least strange."""
    odd = d.one(-1, 0, 1, 2, 7, -7, 2**44, 2**62, 2**63 - 1, -(2**63))
    unreal = d.one(np.nan, np.inf, -1.0, 0.0, 1e30, 1e-30)
    if case.attributes and d.int(0, 2) == 0:
        value = case.attributes.pop(name := d.one(*case.attributes))
        if isinstance(value, list):
            case.attributes[name] = d.one(value * 2, value[:1], [odd] * len(value), [odd, *[1] * (len(value) - 1)])
        elif d.int(0, 4):
            case.attributes[name] = {int: odd, float: unreal}.get(type(value), "nonsense")
        return
    x = case.inputs[i := d.int(0, len(case.inputs) - 1)]
    if x is None or x.size == 0:
        case.inputs[i] = d.normal(*d.shape(least_size=0))
    elif d.flag() and x.dtype.kind in "fi":
        case.inputs[i] = x = x.astype(x.dtype if x.dtype.kind == "f" else np.int64)
        x.flat[d.int(0, x.size - 1)] = unreal if x.dtype.kind == "f" else odd
    else:
        shape = [d.one(size, size, size, 0, 1, size + 1) for size in x.shape]
        shape = d.one(shape, shape, shape[1:], [2, *shape], [])
        other = x.astype(d.one(np.float32, np.float16, np.int64, np.uint8, np.uint64, bool))
        case.inputs[i] = d.one(None, other, np.resize(x, shape), np.resize(x, shape), np.resize(x, shape))


@each_operator
@pytest.mark.filterwarnings("ignore")
def test_nonsense_raises_or_runs_and_does_no_harm(domain, op):
    for seed in SEEDS[: len(SEEDS) // 2 + 1]:
        case, d = make_case(domain, op, seed), Draw(np.random.default_rng(seed))
        for _ in range(d.int(1, 2)):
            spoil(case, d)
        model, feeds = case.model(store_settings=seed % 2)
        with contextlib.suppress(ValueError, TypeError, IndexError, RuntimeError):
            sorus.onnx.load(model.SerializeToString())(*(sorus.tensor(x, dtype=carrier(x)) for x in feeds.values()))
    assert_agrees(make_case(domain, op, 0), store_settings=False)


def carrier(x):
    return None if x.dtype.name in NATIVE else sorus.int32 if x.dtype == np.uint16 else sorus.int64


def test_every_operator_has_cases():
    elsewhere = ("Sequence", "Optional", "Random")
    others = {"Constant", "If", "Loop", "Scan", "Bernoulli", "Multinomial"}
    untested = {op for domain, op, _ in sorus._C._onnx_operators() if (domain, op) not in MAKERS}
    assert {op for op in untested if not any(word in op for word in elsewhere)} == others
