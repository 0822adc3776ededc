"""What random nodes do not cover: narrow types, random numbers, sequences, refusals, and the table in the docs."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import sorus

pytest.importorskip("onnxruntime")

import ml_dtypes
import onnx.parser
from onnx import helper
from operator_cases import MICROSOFT, Case, evaluate, setting

from sorus.onnx import backend


def run(op, *inputs, opset=25, domain="", **options):
    case = Case(inputs, opset, **options)
    case.op, case.domain = op, domain
    model, feeds = case.model(store_settings=True)
    results = backend.prepare(model).run(feeds)
    return results[0] if len(results) == 1 else results


def number(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def f32(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", ["8_e4m3fn", "8_e4m3fnuz", "8_e5m2", "8_e5m2fnuz", "4_e2m1fn", "6_e2m3fn", "6_e3m2fn"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_float16_rounds_to_a_small_float_as_in_ml_dtypes(name, saturate):
    dtype = getattr(ml_dtypes, f"float{name}")
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = x if name.startswith("8") else x[~np.isnan(x)]
    largest = float(ml_dtypes.finfo(dtype).max)
    expected = (np.clip(x, -largest, largest) if saturate else x).astype(dtype).astype(np.float32)
    result = run("Cast", x, opset=28, to=number(dtype), saturate=saturate)
    np.testing.assert_array_equal(result, expected)
    assert np.array_equal(np.signbit(result[result == 0]), np.signbit(expected[expected == 0]))


def test_infinity_saturates_without_a_negative_zero_only_from_opset_24():
    results = [run("Cast", f32(np.inf), opset=v, to=number(ml_dtypes.float8_e4m3fnuz)) for v in (23, 24)]
    np.testing.assert_array_equal(results, [[np.nan], [240]])


@pytest.mark.parametrize(
    ("mode", "expected"), [("up", [1, 2, 2, 4]), ("down", [1, 1, 1, 2]), ("nearest", [1, 1, 2, 2])]
)
def test_rounding_to_a_power_of_two(mode, expected):
    x, to = f32(1, 1.25, 1.5, 2.5, 0, np.inf, np.nan), number(ml_dtypes.float8_e8m0fnu)
    np.testing.assert_array_equal(run("Cast", x, to=to, round_mode=mode), [*expected, 2.0**-127, 2.0**127, np.nan])
    np.testing.assert_array_equal(run("Cast", x, to=to, round_mode=mode, saturate=0), [*expected, *[np.nan] * 3])


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2])
def test_narrow_integers_wrap_in_a_cast_and_saturate_when_quantized(dtype):
    x, info = np.arange(-20, 20), ml_dtypes.iinfo(dtype)
    assert run("Cast", x, to=number(dtype)).tolist() == x.astype(dtype).astype(int).tolist()
    result = run("QuantizeLinear", x.astype(np.float32), setting(2, np.float32), output_dtype=number(dtype))
    assert result.tolist() == np.clip(np.round(x / 2), info.min, info.max).tolist()


def test_integer_products_are_exact_beyond_float32_and_under_autocast():
    a = np.full((1, 5001), 255, np.uint8)
    with sorus.autocast("cpu"):
        assert run("MatMulInteger", a, a.T).item() == 5001 * 255 * 255
        assert run("ConvInteger", a[..., None], a[..., None]).item() == 5001 * 255 * 255


@pytest.mark.parametrize("group", [1, 64])
def test_a_compiled_integer_convolution_is_exact_where_a_float_one_uses_winograd(group):
    rng = np.random.default_rng(0)
    x, weight = rng.integers(0, 256, (1, 64, 32, 32), np.uint8), rng.integers(0, 256, (64, 64 // group, 3, 3), np.uint8)
    case = Case([x, setting(weight, np.uint8)], pads=[1] * 4, group=group)
    case.op = "ConvInteger"
    module = sorus.onnx.load(case.model(store_settings=True)[0].SerializeToString())
    np.testing.assert_array_equal(sorus.compile(module, fullgraph=True)(sorus.tensor(x))[0].numpy(), *case.expected())


def test_resize_settles_inexact_scales_as_float32_does():
    x = np.arange(10, dtype=np.float32)
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    assert run("Resize", x, None, setting([0.6], np.float32), **options).tolist() == [0, 1, 3, 5, 6, 8]
    assert len(run("Resize", x, None, setting([0.7], np.float32))) == 7
    assert run("Resize", x, None, None, setting([410]), **options).tolist() == x.repeat(41).tolist()


def test_random_operators_follow_their_distributions():
    sorus.manual_seed(0)
    like = np.zeros(20000, np.float32)
    for uniform in (
        run("RandomUniform", shape=[20000], low=2.0, high=4.0),
        run("RandomUniformLike", like, low=2.0, high=4.0),
    ):
        assert 2 <= uniform.min() < 2.01 and 3.99 < uniform.max() < 4 and uniform.mean() == pytest.approx(3, abs=0.03)
    for normal in (
        run("RandomNormal", shape=[20000], mean=1.0, scale=3.0),
        run("RandomNormalLike", like, mean=1.0, scale=3.0),
    ):
        assert (normal.mean(), normal.std()) == pytest.approx((1, 3), abs=0.1)
    assert run("Bernoulli", like + 0.2).mean() == pytest.approx(0.2, abs=0.02)
    samples = run("Multinomial", np.log(f32([1, 3])), sample_size=20000)
    assert samples.dtype == np.int32 and samples.mean() == pytest.approx(0.75, abs=0.02)
    y, mask = run("Dropout", like + 1, np.array(0.75, np.float32), np.array(True), outputs=2)
    assert np.array_equal(y, mask * 4) and mask.mean() == pytest.approx(0.25, abs=0.02)


def test_a_seeded_node_warns_and_draws_anew_from_the_default_generator():
    sorus.manual_seed(0)
    with pytest.warns(UserWarning, match="manual_seed"):
        first, second = (run("RandomNormal", shape=[4], seed=1.0).tolist() for _ in range(2))
    sorus.manual_seed(0)
    assert second != first == run("RandomNormal", shape=[4]).tolist()


def test_sequences_and_optionals():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        graph (float[5, 2] x, int64 at)
            => (float[?, ?] joined, float[?, ?] stacked, float[?, ?] item, int64 n, bool has) {
            two = Constant<value_int = 2>()
            parts = SplitToSequence(x, two)
            more = SequenceInsert(parts, x, at)
            fewer = SequenceErase(more)
            joined = ConcatFromSequence<axis = 0>(fewer)
            columns = SplitToSequence<axis = -1, keepdims = 0>(x)
            stacked = ConcatFromSequence<axis = -2, new_axis = 1>(columns)
            empty = SequenceEmpty()
            one = SequenceInsert(empty, x)
            n = SequenceLength(one)
            three = SequenceConstruct(x, joined, stacked)
            maybe = Optional(three)
            has = OptionalHasElement(maybe)
            surely = OptionalGetElement(maybe)
            item = SequenceAt(surely, at)
        }""")
    x = np.arange(10, dtype=np.float32).reshape(5, 2)
    for at in range(-3, 3):
        feeds = {"x": x, "at": np.array(at)}
        for ours, theirs in zip(backend.prepare(model).run(feeds), evaluate(model, feeds, "runtime"), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
    for at in (3, -4, 2**62):
        with pytest.raises(IndexError, match="out of range"):
            backend.prepare(model).run({"x": x, "at": np.array(at)})


X = np.ones((1, 2, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("error", "op", "inputs", "options"),
    [
        (IndexError, "Gather", [X, np.array([-2])], {}),
        (RuntimeError, "GatherElements", [f32(1, 2), np.array([-3])], {}),
        (IndexError, "ScatterND", [f32(1, 2), np.array([[2]]), f32(0)], {"reduction": "max"}),
        (RuntimeError, "ReverseSequence", [X[0, 0], np.array([1, 4, 1])], {}),
        (RuntimeError, "ReverseSequence", [X[0, 0], np.array([1, -1, 1])], {}),
        (IndexError, "RNN", [X[0, :, :1], X[0, :1], X[0, :1], None, np.int32([3])], {}),
        (IndexError, "RoiAlign", [X, f32([0, 0, 1, 1]), np.array([-1])], {}),
        (ValueError, "RoiAlign", [X, f32([0, 0, 1e9, 1]), np.array([0])], {}),
        (TypeError, "Gather", [X, np.array([True])], {}),
        (ValueError, "TopK", [X, setting([1])], {"largest": 2, "outputs": 2}),
        (TypeError, "Add", [X, X.astype(np.float64)], {}),
        (ValueError, "Squeeze", [X, setting([1])], {}),
        (ValueError, "Slice", [X, setting([0]), setting([1]), setting([0]), setting([0])], {}),
        (ValueError, "Range", [setting(0), setting(1), setting(0)], {}),
        (ValueError, "MaxPool", [X], {"kernel_shape": [2, 2], "strides": [0, 1]}),
        (ValueError, "Conv", [X, X], {"kernel_shape": [2, 2]}),
        (ValueError, "Pad", [X, setting([0] * 8)], {"mode": "mirror"}),
        (
            NotImplementedError,
            "AveragePool",
            [np.ones((1, 1, 4), np.float32)],
            {"kernel_shape": [2], "strides": [2], "dilations": [2], "ceil_mode": 1, "count_include_pad": 1},
        ),
        (NotImplementedError, "Cast", [X], {"to": onnx.TensorProto.STRING}),
        (NotImplementedError, "Conv", [X[None, None], X[None, None]], {}),
        (NotImplementedError, "DFT", [np.ones((1, 4099, 1), np.float32)], {}),
        (NotImplementedError, "BatchNormalization", [X, *[f32(1, 1)] * 4], {"opset": 11, "outputs": 5}),
        (NotImplementedError, "Attention", [X[0], X[0, 0]], {"domain": MICROSOFT, "num_heads": 1, "do_rotary": 1}),
    ],
)
def test_refusals(error, op, inputs, options):
    with pytest.raises(error, match=op):
        run(op, *inputs, **options)


def test_the_table_in_the_docs_is_current():
    script = runpy.run_path(str(Path(__file__).resolve().parents[2] / "scripts/generate_onnx_table.py"))
    assert script["PAGE"].read_text() == script["generate"](), "run `make stubs`"
