"""Pooling and interpolation."""

import numpy as np
import pytest
from oracle import check, check_raises, rand, randint, randn

X = randn(2, 19, 11, 37)
LINES = randn(2, 3, 41)
VOLUMES = randn(2, 2, 4, 5, 6)

IMAGE_OPS = {
    "max": lambda f, x: f.max_pool2d(x, 2),
    "max overlapping": lambda f, x: f.max_pool2d(x, 3, 2, 1, return_indices=True),
    "max dilated": lambda f, x: f.max_pool2d(x, (2, 3), 1, 1, (3, 2), return_indices=True),
    "max ceil": lambda f, x: f.max_pool2d(x, (2, 4), (2, 3), (1, 0), ceil_mode=True, return_indices=True),
    "max unbatched": lambda f, x: f.max_pool2d(x[0], 3, 2, ceil_mode=True),
    "max empty batch": lambda f, x: f.max_pool2d(x[:0], 2),
    "adaptive max": lambda f, x: f.adaptive_max_pool2d(x, (4, 40), return_indices=True),
    "mean": lambda f, x: f.avg_pool2d(x, 2),
    "mean padded": lambda f, x: f.avg_pool2d(x, (3, 4), (2, 3), 1, ceil_mode=True),
    "mean without padding": lambda f, x: f.avg_pool2d(x, 3, 2, 1, True, False),
    "mean with divisor": lambda f, x: f.avg_pool2d(x, 3, 1, 1, divisor_override=-4),
    "adaptive mean": lambda f, x: f.adaptive_avg_pool2d(x, (13, 5)),
    "global mean": lambda f, x: f.adaptive_avg_pool2d(x, 1),
    "lp": lambda f, x: f.lp_pool2d(x, 2, 3, 2, ceil_mode=True),
    "nearest": lambda f, x: f.interpolate(x, scale_factor=(1.7, 0.6)),
    "nearly doubled": lambda f, x: f.upsample_nearest(x, scale_factor=(2.08, 1.02)),
    "nearest-exact": lambda f, x: f.interpolate(x, (5, 50), mode="nearest-exact"),
    "bilinear": lambda f, x: f.interpolate(x, scale_factor=2.3, mode="bilinear"),
    "bilinear aligned": lambda f, x: f.interpolate(x, (1, 20), mode="bilinear", align_corners=True),
    "bilinear by its old name": lambda f, x: f.upsample_bilinear(x, (12, 5)),
    "recomputed": lambda f, x: f.interpolate(x, scale_factor=0.6, mode="bilinear", recompute_scale_factor=True),
    "bicubic": lambda f, x: f.interpolate(x, (17, 9), mode="bicubic"),
    "bilinear antialiased": lambda f, x: f.interpolate(x, (15, 8), mode="bilinear", antialias=True),
    "bicubic antialiased": lambda f, x: f.interpolate(x, scale_factor=0.4, mode="bicubic", antialias=True),
    "area": lambda f, x: f.interpolate(x, scale_factor=0.6, mode="area"),
}


def on_images(name, channels_last=False):
    def apply(fw, x):
        return IMAGE_OPS[name](fw.nn.functional, x.contiguous(memory_format=fw.channels_last) if channels_last else x)

    return apply


@pytest.mark.kernels
@pytest.mark.filterwarnings("ignore:.*upsample.* is deprecated")
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", IMAGE_OPS)
def test_images(name, channels_last):
    check(on_images(name, channels_last), X, order=2)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "float16"])
@pytest.mark.parametrize("name", ["max overlapping", "mean padded", "mean with divisor", "nearest", "bicubic"])
def test_other_floats(name, dtype):
    check(on_images(name), X, dtype=dtype)


@pytest.mark.parametrize("name", ["max ceil", "mean padded", "mean without padding", "mean with divisor"])
def test_integers(name):
    check(on_images(name), randint(-(2**55), 2**55, 2, 3, 7, 9))


def test_bytes():
    image = randint(0, 256, 1, 3, 8, 10, dtype=np.uint8)
    check(on_images("nearest"), image)
    check(on_images("max"), image)
    check(lambda fw, x: fw.nn.functional.interpolate(x, scale_factor=2, mode="bilinear"), image)


OTHER_OPS = {
    "max": (lambda f, x: f.max_pool1d(x, 3, 2, 1, 2, True, True), LINES),
    "max unbatched": (lambda f, x: f.max_pool1d(x[0], 4), LINES),
    "mean": (lambda f, x: f.avg_pool1d(x, 4, 3, 2, True, False), LINES),
    "mean of a long row": (lambda f, x: f.avg_pool1d(x, 3, 2), randn(1, 40000)),
    "adaptive max": (lambda f, x: f.adaptive_max_pool1d(x, 7), LINES),
    "adaptive mean": (lambda f, x: f.adaptive_avg_pool1d(x.mT, 5), LINES),
    "global mean": (lambda f, x: f.adaptive_avg_pool1d(x.mT, 1), LINES),
    "lp": (lambda f, x: f.lp_pool1d(x, 1.5, 3), rand(2, 3, 10)),
    "lp infinite": (lambda f, x: f.lp_pool1d(x, float("inf"), 3), LINES),
    "linear": (lambda f, x: f.interpolate(x, 100, mode="linear"), LINES),
    "trilinear": (lambda f, x: f.interpolate(x, (7, 3, 8), mode="trilinear"), VOLUMES),
    "nearest volume": (lambda f, x: f.interpolate(x, scale_factor=2), VOLUMES),
    "area volume": (lambda f, x: f.interpolate(x, 3, mode="area"), VOLUMES),
}


@pytest.mark.kernels
@pytest.mark.parametrize("name", OTHER_OPS)
def test_lines_and_volumes(name):
    op, x = OTHER_OPS[name]
    check(lambda fw, x: op(fw.nn.functional, x), x, order=2)


@pytest.mark.kernels
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", ["max overlapping", "max dilated", "max ceil", "mean padded", "nearest"])
def test_ties_infinities_and_nan(name, channels_last):
    values = np.array([-np.inf] * 20 + [0, 0, 0, 1, 1, np.inf, np.nan], dtype=np.float32)
    x = values[randint(0, len(values), *X.shape)]
    check(on_images(name, channels_last), x, meta=False)


def test_lp_pool_has_a_gradient_at_zero():
    check(on_images("lp"), np.zeros((1, 1, 5, 5), np.float32))


@pytest.mark.parametrize(
    "op",
    [
        lambda f, x: f.max_pool2d(x, 0),
        lambda f, x: f.max_pool2d(x, 12),
        lambda f, x: f.max_pool2d(x, 2, 0),
        lambda f, x: f.max_pool2d(x, 2, padding=2),
        lambda f, x: f.max_pool2d(x, (2, 2, 2)),
        lambda f, x: f.max_pool2d(x[0, 0], 2),
        lambda f, x: f.max_pool2d(x[:, :0], 2),
        lambda f, x: f.max_pool2d(x > 0, 2),
        lambda f, x: f.avg_pool2d(x, 2, divisor_override=0),
        lambda f, x: f.avg_pool2d(x.int(), 2),
        lambda f, x: f.adaptive_avg_pool2d(x, (-1, 2)),
        lambda f, x: f.adaptive_max_pool2d(x[..., :0], 2),
        lambda f, x: f.interpolate(x),
        lambda f, x: f.interpolate(x, 3, 2.0),
        lambda f, x: f.interpolate(x, (3, 3, 3)),
        lambda f, x: f.interpolate(x, 0),
        lambda f, x: f.interpolate(x, scale_factor=0.01),
        lambda f, x: f.interpolate(x, 3, align_corners=False),
        lambda f, x: f.interpolate(x, 3, antialias=True),
        lambda f, x: f.interpolate(x, 3, mode="linear"),
        lambda f, x: f.interpolate(x, 3, mode="quintic"),
        lambda f, x: f.interpolate(x.long(), 3),
    ],
)
def test_bad_arguments(op):
    check_raises(lambda fw, x: op(fw.nn.functional, x), X, match="pool|interpolate")
