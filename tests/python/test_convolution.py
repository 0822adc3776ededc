"""Convolution, its transpose, and the unfolding of windows."""

import random

import numpy as np
import pytest
from oracle import check, check_raises, randint, randn, to_numpy
from threads import assert_same_at_any_thread_count

import sorus

# (batch, inputs, height, width), outputs, kernel, options
GEOMETRIES = {
    "3x3": ((2, 19, 13, 21), 21, (3, 3), {"padding": 1}),
    "one channel": ((5, 1, 28, 28), 32, (3, 3), {"padding": 1}),
    "stem": ((1, 3, 61, 70), 17, (7, 7), {"stride": 2, "padding": 3}),
    "small map": ((1, 70, 7, 7), 40, (3, 3), {"padding": 1}),
    "images side by side": ((7, 24, 5, 6), 50, (3, 3), {"padding": 1}),
    "bands of rows": ((1, 9, 75, 41), 18, (3, 2), {"padding": (2, 0)}),
    "long rows": ((2, 5, 2, 2100), 20, (1, 5), {"padding": (0, 2)}),
    "1x1": ((3, 330, 9, 11), 200, (1, 1), {}),
    "1x1 strided": ((2, 20, 14, 15), 33, (1, 1), {"stride": 2}),
    "one pixel": ((3, 64, 1, 1), 24, (3, 3), {"padding": 1}),
    "patches": ((2, 3, 16, 20), 18, (4, 4), {"stride": 4}),
    "uneven": ((2, 6, 19, 40), 9, (2, 3), {"stride": (3, 2), "padding": (1, 4), "dilation": (2, 3)}),
    "wide dilation": ((1, 8, 20, 20), 16, (3, 3), {"padding": 18, "dilation": 18}),
    "few outputs": ((2, 50, 17, 18), 3, (3, 3), {"padding": 1}),
    "groups": ((2, 28, 10, 9), 21, (3, 3), {"padding": 1, "groups": 7}),
    "wide groups": ((2, 12, 8, 9), 54, (3, 3), {"groups": 3}),
    "depthwise": ((3, 37, 15, 23), 37, (3, 3), {"padding": 1, "groups": 37}),
    "depthwise strided": ((2, 18, 21, 38), 18, (5, 5), {"stride": 2, "padding": 2, "groups": 18}),
    "depthwise multiplier": ((2, 5, 9, 9), 10, (3, 3), {"dilation": 2, "groups": 5}),
}


def arranged(fw, x, channels_last):
    return x.contiguous(memory_format=fw.channels_last) if channels_last else x


def operands(name):
    shape, outputs, kernel, options = GEOMETRIES[name]
    return randn(*shape), randn(outputs, shape[1] // options.get("groups", 1), *kernel), randn(outputs), options


@pytest.mark.kernels
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", GEOMETRIES)
def test_conv2d(name, dtype, channels_last):
    *inputs, options = operands(name)

    def convolve(fw, x, w, b):
        return fw.conv2d(arranged(fw, x, channels_last), arranged(fw, w, channels_last), b, **options)

    check(convolve, *inputs, dtype=dtype)


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(60))
def test_depthwise_planes_of_any_geometry(seed):
    rng = random.Random(seed)

    def pair(*choices):
        return rng.choice(choices), rng.choice(choices)

    channels, kernel = rng.choice([1, 2, 7, 40]), pair(1, 2, 3, 3, 5, 7, 10)
    options = {"stride": pair(1, 1, 2, 2, 3), "dilation": pair(1, 1, 1, 2, 3), "padding": pair(0, 1, 2, 5)}
    extra = pair(3, 4, 6, 7, 8, 15, 16, 17, 30, 150)
    size = [(k - 1) * d + more for k, d, more in zip(kernel, options["dilation"], extra)]
    x, w, b = randn(rng.choice([1, 3, 11]), channels, *size), randn(channels, 1, *kernel), randn(channels)
    exact = [np.round(2 * each) for each in (x, w, b)]
    check(lambda fw, x, w, b: fw.conv2d(x, w, b, groups=channels, **options), *exact, meta=False)
    check(
        lambda fw, x, w, b: fw.conv_transpose2d(x[..., :40, :], w, b, **options | {"padding": 0}, groups=channels),
        *exact,
        meta=False,
    )


@pytest.mark.kernels
def test_the_error_of_a_large_filter_stays_small():
    y = sorus.conv2d(sorus.full((1, 1, 80, 80), 0.7), sorus.full((1, 1, 51, 51), 1 / 51**2))
    np.testing.assert_allclose(to_numpy(y), 0.7, rtol=1e-5)


X, W, B = randn(2, 4, 7, 9), randn(6, 2, 3, 2), randn(6)
WT = randn(4, 3, 3, 2)
ROWS = {
    "2d": (lambda fw, x, w, b: fw.conv2d(x, w, b, (2, 1), 1, (1, 2), 2), X, W, B),
    "2d unbatched": (lambda fw, x, w: fw.conv2d(x[0], w, groups=2), X, W),
    "2d same": (lambda fw, x, w: fw.conv2d(x, w, padding="same", dilation=(2, 3), groups=2), X, W),
    "2d valid": (lambda fw, x, w: fw.nn.functional.conv2d(x, w, stride=2, padding="valid", groups=2), X, W),
    "2d strided": (lambda fw, x, w, b: fw.conv2d(x[..., ::2].mT, w[::3], b[::3], groups=2), X, W, B),
    "2d channels-last weight": (lambda fw, x, w: fw.conv2d(x, arranged(fw, w, True), groups=2), X, W),
    "2d empty batch": (lambda fw, x, w, b: fw.conv2d(x[:0], w, b, groups=2), X, W, B),
    "1d": (lambda fw, x, w, b: fw.conv1d(x[:, :, 0], w[:, :, 0], b, 2, 3, 2, 2), X, W, B),
    "1d same": (lambda fw, x, w: fw.conv1d(x[0, :, 0], w[:, :, 0], padding="same", groups=2), X, W),
    "transposed": (lambda fw, x, w, b: fw.conv_transpose2d(x, w, b, (2, 3), 1, (1, 2), 2, (1, 2)), X, WT, B),
    "transposed dilated": (lambda fw, x, w: fw.conv_transpose2d(x[0], w, output_padding=2, dilation=3), X, WT),
    "transposed channels-last": (lambda fw, x, w: fw.conv_transpose2d(arranged(fw, x, True), w, stride=2), X, WT),
    "transposed 1d": (lambda fw, x, w, b: fw.conv_transpose1d(x[:, :, 0], w[..., 0], b, 4, 1, 3, 2), X, WT, B),
    "unfold": (lambda fw, x: fw.nn.functional.unfold(x, (2, 3), (2, 1), 1, (1, 2)), X),
    "unfold unbatched": (lambda fw, x: fw.nn.functional.unfold(x[0], 3), X),
    "fold": (lambda fw, x: fw.nn.functional.fold(x, (5, 6), (2, 3), 1, (0, 1), (1, 2)), randn(2, 18, 12)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ROWS)
def test_ops(name, dtype):
    check(*ROWS[name], order=2, dtype=dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_floats(dtype):
    check(*ROWS["2d"], dtype=dtype)


def test_integers():
    check(lambda fw, x, w: fw.conv2d(x, w, padding=1), randint(-(2**40), 2**40, 2, 3, 5, 5), randint(-9, 9, 4, 3, 3, 3))


def test_expanded_gradient():
    check(lambda fw, x, w: fw.conv2d(x, w, groups=2).sum(), X, W)


def test_autocast():
    def convolve(fw, x, w, b):
        with fw.autocast("cpu", dtype=fw.bfloat16):
            return fw.conv2d(x, w, b, groups=2)

    check(convolve, X, W, B, tol=3e-2, meta=False)


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["images side by side", "groups", "depthwise"])
def test_nan_reaches_only_what_depends_on_it(name):
    x, w, _, options = operands(name)
    x[1, 2, 2, 3] = np.nan
    check(lambda fw, x, w: fw.conv2d(x, w, **options), x, w, meta=False)


def test_weights_are_read_anew():
    values = randn(6, 4, 3, 3)
    x, w = sorus.from_numpy(X), sorus.from_numpy(values)
    before = to_numpy(sorus.conv2d(x, w))
    values *= 2
    np.testing.assert_array_equal(to_numpy(sorus.conv2d(x, w)), 2 * before)


@pytest.mark.kernels
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", ["one channel", "bands of rows", "1x1", "depthwise"])
def test_same_bits_with_any_thread_count(name, channels_last):
    x, w, _, options = operands(name)

    def results():
        inputs = [arranged(sorus, sorus.from_numpy(v), channels_last).requires_grad_() for v in (x, w)]
        y = sorus.conv2d(*inputs, **options)
        return [y, *sorus.autograd.grad(y, inputs, y.detach())]

    assert_same_at_any_thread_count(results)


@pytest.mark.parametrize(
    "fn",
    [
        lambda fw, x, w: fw.conv2d(x, w),
        lambda fw, x, w: fw.conv2d(x, w, groups=0),
        lambda fw, x, w: fw.conv2d(x, w[:5], groups=2),
        lambda fw, x, w: fw.conv2d(x[0, 0], w, groups=2),
        lambda fw, x, w: fw.conv2d(x, w[0], groups=2),
        lambda fw, x, w: fw.conv2d(x, w.double(), groups=2),
        lambda fw, x, w: fw.conv2d(x, w, fw.ones(5), groups=2),
        lambda fw, x, w: fw.conv2d(x, w, stride=0, groups=2),
        lambda fw, x, w: fw.conv2d(x, w, stride=(1, 1, 1), groups=2),
        lambda fw, x, w: fw.conv2d(x, w, padding=-1, groups=2),
        lambda fw, x, w: fw.conv2d(x, w, padding=2**62, groups=2),
        lambda fw, x, w: fw.conv2d(x, w, dilation=4, groups=2),
        lambda fw, x, w: fw.conv2d(x, w, padding="full", groups=2),
        lambda fw, x, w: fw.conv2d(x, w, stride=2, padding="same", groups=2),
        lambda fw, x, w: fw.conv2d(x[:, :, :0], w, padding=2, groups=2),
        lambda fw, x, w: fw.conv_transpose2d(x, w),
        lambda fw, x, w: fw.conv_transpose2d(x, w[:4], output_padding=1),
        lambda fw, x, w: fw.conv_transpose2d(x, w[:4], padding=9),
        lambda fw, x, _: fw.nn.functional.unfold(x, 8),
        lambda fw, x, _: fw.nn.functional.fold(x[0], (4, 4), 2),
    ],
)
def test_bad_arguments(fn):
    check_raises(fn, X, W, match="conv|fold")
