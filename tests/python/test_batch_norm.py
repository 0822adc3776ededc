"""Batch and instance normalisation."""

import numpy as np
import pytest
from oracle import check, check_raises, rand, randn, to_numpy
from threads import assert_same_at_any_thread_count

import sorus

SHAPES = [(5, 3, 9, 7), (2, 2, 70, 71), (37, 300), (600, 5), (6, 19, 3), (2, 3, 2, 4, 5)]


def parameters(channels):
    return randn(channels), randn(channels, seed=1)


def normalise(name, from_input, channels_last=False):
    """The op, giving the running statistics too."""

    def apply(fw, x, weight=None, bias=None):
        dtype = x.dtype if weight is None else weight.dtype
        mean, var = (fw.from_numpy(rand(x.shape[1], low=0.5, seed=seed)).to(x.device).to(dtype) for seed in (2, 3))
        if channels_last:
            x = x.contiguous(memory_format=fw.channels_last)
        return getattr(fw.nn.functional, name)(x, mean, var, weight, bias, from_input, 0.3, 1e-3), mean, var

    return apply


@pytest.mark.kernels
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_batch_norm(shape, training):
    check(normalise("batch_norm", training), randn(*shape) + 2, *parameters(shape[1]), tol=1e-4)


@pytest.mark.kernels
@pytest.mark.parametrize("training", [False, True])
def test_channels_last(training):
    check(normalise("batch_norm", training, channels_last=True), randn(4, 21, 30, 31), *parameters(21))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("from_input", [False, True])
@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_second_gradients(name, from_input, dtype):
    x = randn(3, 4, 5, 6)
    check(normalise(name, from_input), x, *parameters(4), order=2, dtype=dtype)
    check(normalise(name, from_input), x, order=2, dtype=dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_floats(dtype):
    op, inputs = normalise("batch_norm", True), (randn(4, 3, 5, 6), *parameters(3))
    check(op, *inputs, dtype=dtype)
    check(lambda fw, x, w, b: op(fw, x.to(getattr(fw, dtype)), w, b), *inputs, tol=3e-2)


def test_strided_and_empty_inputs():
    op = normalise("batch_norm", True)
    check(lambda fw, x, w, b: op(fw, x[..., ::2].mT, w[::2], b[::2]), randn(4, 3, 5, 6), *parameters(6))
    check(op, randn(0, 3, 5), *parameters(3), order=0)


def test_top_level_argument_order():
    check(lambda fw, x, w, b: fw.batch_norm(x, w, b, None, None, True, 0.1, 1e-5, False), randn(4, 3), *parameters(3))


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(2, 2, 500_000), (1_000_000, 2)])
def test_variance_of_many_values_far_from_zero(shape):
    x = randn(*shape) + np.float32(1e4)
    mean, var = sorus.zeros(2), sorus.zeros(2)
    sorus.nn.functional.batch_norm(sorus.from_numpy(x), mean, var, training=True, momentum=1.0)
    exact = np.moveaxis(x, 1, 0).reshape(2, -1).astype(np.float64)
    np.testing.assert_allclose(to_numpy(mean), exact.mean(1), rtol=1e-7)
    np.testing.assert_allclose(to_numpy(var), exact.var(1, ddof=1), rtol=1e-5)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(8, 12, 40, 41), (3000, 40)])
def test_same_bits_with_any_thread_count(shape):
    def results():
        inputs = [sorus.from_numpy(v).requires_grad_() for v in (randn(*shape), *parameters(shape[1]))]
        outputs = normalise("batch_norm", True)(sorus, *inputs)
        return [*outputs, *sorus.autograd.grad(outputs[0], inputs, outputs[0].detach())]

    assert_same_at_any_thread_count(results)


@pytest.mark.parametrize(
    "op",
    [
        lambda f, x, v: f.batch_norm(x, None, None),
        lambda f, x, v: f.batch_norm(x, v, None, training=True),
        lambda f, x, v: f.batch_norm(x, v[:2], v[:2]),
        lambda f, x, v: f.batch_norm(x, v, v, v.double()),
        lambda f, x, v: f.batch_norm(x.long(), v, v),
        lambda f, x, v: f.batch_norm(x, v.requires_grad_(), v),
        lambda f, x, v: f.batch_norm(x, v, v, eps=-1.0),
        lambda f, x, v: f.batch_norm(x[:1, :, :1], v, v, training=True),
        lambda f, x, v: f.batch_norm(v, v, v),
        lambda f, x, v: f.instance_norm(x[..., :1]),
        lambda f, x, v: f.instance_norm(x, use_input_stats=False),
    ],
)
def test_bad_arguments(op):
    check_raises(lambda fw, x, v: op(fw.nn.functional, x, v), randn(2, 3, 4), rand(3), match="_norm")
