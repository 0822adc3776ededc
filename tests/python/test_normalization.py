"""Softmax, and the norms that work within a sample."""

import math

import numpy as np
import pytest
from oracle import check, check_raises, evaluate, flatten, randn
from threads import assert_same_at_any_thread_count

import sorus

FUSED = {
    "softmax": lambda fw, x, w, b: (x.softmax(-1), x.log_softmax(-1)),
    "softmax_down_columns": lambda fw, x, w, b: (x.softmax(1), x.log_softmax(0), fw.nn.functional.softmin(x, 1)),
    "layer_norm": lambda fw, x, w, b: fw.nn.functional.layer_norm(x, x.shape[-1:], w, b),
    "layer_norm_plain": lambda fw, x, w, b: fw.nn.functional.layer_norm(x, x.shape[1:], eps=0.1),
    "layer_norm_two_dims": lambda fw, x, w, b: fw.nn.functional.layer_norm(x, x.shape[1:], x[0] * w, x[1] * b),
    "layer_norm_of_data": lambda fw, x, w, b: fw.nn.functional.layer_norm(x.detach(), x.shape[-1:], w),
    "rms_norm": lambda fw, x, w, b: fw.nn.functional.rms_norm(x, x.shape[-1:], w, 1e-3),
    "group_norm": lambda fw, x, w, b: fw.nn.functional.group_norm(x, 2, w[:1] + x[0, :, 0], b[:1] * x[1, :, 0]),
    "group_norm_plain": lambda fw, x, w, b: fw.nn.functional.group_norm(x, 1),
}


def operands(*shape, dtype=np.float32):
    return randn(*shape, dtype=dtype), randn(shape[-1], dtype=dtype), randn(shape[-1], dtype=dtype, seed=1)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(2, 4, 5), (3, 6, 16), (40, 4, 151), (2, 2, 4500)])
@pytest.mark.parametrize("name", FUSED)
def test_kernels(name, shape):
    check(FUSED[name], *operands(*shape), tol=1e-4, meta=False)


@pytest.mark.parametrize("name", FUSED)
def test_second_gradients(name):
    check(FUSED[name], *operands(2, 4, 5), order=2, tol=1e-3)
    check(FUSED[name], *operands(2, 4, 5, dtype=np.float64), order=2, tol=1e-8)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", FUSED)
def test_narrow_floats(name, dtype):
    check(FUSED[name], *operands(3, 4, 37), dtype=dtype, tol=1e-2 if dtype == "float16" else 6e-2)


def test_narrow_input_with_float32_parameters():
    check(lambda fw, x, w, b: FUSED["layer_norm"](fw, x.bfloat16(), w, b), *operands(3, 4, 37), tol=3e-2)
    check(lambda fw, x, w, b: fw.nn.functional.group_norm(x.bfloat16(), 2, w, b), *operands(3, 4, 4), tol=3e-2)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softmax_of_extreme_rows(dtype):
    x = randn(6, 21)
    x[0], x[1, ::2], x[2, 20], x[3, 7] = -math.inf, -math.inf, math.inf, math.nan
    x[4] += 1e4
    x[5] *= 100

    def ops(fw, x):
        return x.softmax(1), x.log_softmax(1), x.t().softmax(0), x.t().log_softmax(0)

    check(ops, x, dtype=dtype)


def test_softmax_arguments():
    check(lambda fw, x: (x.softmax(0, fw.float64), x.long().log_softmax(1, dtype=fw.float32)), randn(3, 4))
    check(lambda fw, x: (x[0, 0].softmax(0), x[:0].softmax(0), x[:, :0].log_softmax(0)), randn(3, 4))


@pytest.mark.kernels
def test_layer_norm_far_from_zero():
    x = randn(3, 100000) + np.float32(1000)
    exact = (x - x.mean(1, np.float64, keepdims=True)) / x.std(1, np.float64, keepdims=True)
    np.testing.assert_allclose(sorus.layer_norm(sorus.from_numpy(x), (100000,)).numpy(), exact, atol=1e-3)
    assert not sorus.layer_norm(sorus.full((768,), 1000.1), (768,)).any()


def test_layouts_and_empty_batches():
    def ops(fw, x, w, b):
        last = x.contiguous(memory_format=fw.channels_last)
        return [(fw.group_norm(v, 2, w, b), fw.layer_norm(v, (4,), w, b)) for v in (last, x[:0])]

    check(ops, *operands(2, 4, 3, 4), tol=1e-4)


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["softmax", "layer_norm", "group_norm"])
def test_same_bits_at_any_thread_count(name):
    assert_same_at_any_thread_count(
        lambda: flatten(evaluate(sorus, FUSED[name], operands(100, 6, 200), 1, dtype="float16"))
    )


COMPOSITES = {
    "normalize": lambda f, x, y: (f.normalize(x), f.normalize(x, 1, (0, 2)), f.normalize(x, eps=10)),
    "cosine_similarity": lambda f, x, y: (f.cosine_similarity(x, y), f.cosine_similarity(x, y[0, :1], -1, 2.0)),
    "pairwise_distance": lambda f, x, y: f.pairwise_distance(x, y, 3, keepdim=True),
    "local_response_norm": lambda f, x, y: [f.local_response_norm(x, size, 0.5) for size in (2, 3)],
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_composites(name):
    check(lambda fw, x, y: COMPOSITES[name](fw.nn.functional, x, y), randn(2, 4, 5), randn(2, 4, 5, seed=1))


BAD = {
    "softmax_dim": lambda f, x: x.softmax(2),
    "softmax_of_integers": lambda f, x: x.long().softmax(0),
    "normalized_shape": lambda f, x: f.layer_norm(x, (4,)),
    "no_normalized_shape": lambda f, x: f.layer_norm(x, ()),
    "weight_shape": lambda f, x: f.layer_norm(x, (3,), x),
    "weight_dtype": lambda f, x: f.layer_norm(x, (3,), x[0].double()),
    "groups": lambda f, x: f.group_norm(x, 2),
    "single_values": lambda f, x: f.group_norm(x[:1], 3),
}


@pytest.mark.parametrize("name", BAD)
def test_errors(name):
    check_raises(lambda fw, x: BAD[name](fw.nn.functional, x), randn(2, 3))
