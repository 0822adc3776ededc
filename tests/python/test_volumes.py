"""Convolution and pooling in three dimensions, unpooling, and sampling on grids."""

import itertools

import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_raises, rand, randint, randn

import sorus
from sorus import nn

F64 = {"dtype": "float64"}


@pytest.mark.parametrize(
    ("weight", "options"),
    [
        ((6, 4, 3, 3, 3), {"padding": 1}),
        ((6, 2, 2, 3, 1), {"stride": (2, 1, 3), "padding": (3, 0, 1), "dilation": (2, 1, 1), "groups": 2}),
        ((8, 1, 3, 2, 3), {"padding": (1, 1, 0), "groups": 4}),
        ((3, 4, 1, 1, 1), {"stride": 2}),
        ((3, 4, 2, 3, 4), {"padding": "same", "dilation": (3, 1, 1)}),
        ((3, 4, 5, 1, 2), {"padding": "valid"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_conv3d(weight, options):
    def convolve(fw, *args):
        return fw.conv3d(*args, **options)

    check(convolve, randn(2, 4, 5, 6, 7), randn(*weight), randn(weight[0]))
    check(convolve, randn(4, 5, 6, 7), randn(*weight), order=2, **F64)
    check(convolve, randn(0, 4, 5, 6, 7), randn(*weight), order=0)


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2},
        {"stride": (3, 1, 2), "padding": (2, 1, 0), "output_padding": (2, 0, 1), "groups": 2},
        {"dilation": (3, 2, 1), "output_padding": (2, 1, 0), "padding": 1},
    ],
)
def test_conv_transpose3d(options):
    def convolve(fw, *args):
        return fw.conv_transpose3d(*args, **options)

    check(convolve, randn(2, 4, 3, 4, 5), randn(4, 3, 2, 3, 2), randn(3 * options.get("groups", 1)))
    check(convolve, randn(4, 3, 4, 5), randn(4, 3, 2, 3, 2), order=2, **F64)


def test_dtypes_and_layouts():
    def last(fw, x):
        return x.contiguous(memory_format=fw.channels_last_3d)

    x, w = randn(2, 4, 5, 6, 7), randn(6, 4, 3, 3, 3)
    check(lambda fw, x, w: fw.conv3d(last(fw, x), w), x, w)
    check(lambda fw, x: fw.nn.functional.max_pool3d(last(fw, x), 2, return_indices=True), x)
    check(lambda fw, x, w: fw.conv3d(x, w), x, w, dtype="bfloat16", order=0)
    check(lambda fw, x, w: fw.conv3d(x, w, padding=1), randint(-9, 9, 1, 2, 3, 3, 3), randint(-9, 9, 2, 2, 2, 2, 2))
    check(lambda fw, x: fw.nn.functional.avg_pool3d(x, 3, 2, 1, True, False), randint(-99, 99, 1, 2, 4, 5, 6))


POOLS = {
    "max": lambda F, x: F.max_pool3d(x, 2),
    "max with indices": lambda F, x: F.max_pool3d(x, (3, 2, 3), (2, 1, 2), (1, 0, 1), (2, 1, 1), True, True),
    "ties": lambda F, x: F.max_pool3d(x.round(), 3, 1, return_indices=True),
    "mean": lambda F, x: F.avg_pool3d(x, (2, 3, 2), (2, 2, 3), (1, 1, 0), ceil_mode=True),
    "mean without padding": lambda F, x: F.avg_pool3d(x, 3, 2, 1, True, False),
    "divisor": lambda F, x: F.avg_pool3d(x, 2, divisor_override=3),
    "lp": lambda F, x: F.lp_pool3d(x, 2, (2, 3, 2), 2, ceil_mode=True),
    "adaptive mean": lambda F, x: F.adaptive_avg_pool3d(x, (3, None, 9)),
    "global mean": lambda F, x: F.adaptive_avg_pool3d(x, 1),
    "adaptive max": lambda F, x: F.adaptive_max_pool3d(x, (3, 4, None), return_indices=True),
    "unpool": lambda F, x: F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2, output_size=x.shape[-3:]),
    "unpool images": lambda F, x: F.max_unpool2d(*F.max_pool2d(x[0], 3, 3, 1, return_indices=True), 3, 3, 1, (6, 7)),
    "unpool rows": lambda F, x: F.max_unpool1d(*F.max_pool1d(x[0, 0], 2, return_indices=True), 2),
}


@pytest.mark.parametrize("name", POOLS)
def test_pooling(name):
    check(lambda fw, x: POOLS[name](fw.nn.functional, x), randn(2, 3, 5, 6, 7))
    check(lambda fw, x: POOLS[name](fw.nn.functional, x), randn(3, 5, 6, 7), order=2, **F64)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample(mode, padding):
    shapes = [(4, 5), (1, 3)] + ([] if mode == "bicubic" else [(3, 4, 5)])
    for shape, align in itertools.product(shapes, (False, True)):
        grid = rand(2, *(3, 6, 2)[: len(shape)], len(shape), low=-4, high=4) * rand(1, low=0.4, high=0.9)
        grid[0] /= 3
        check(
            lambda fw, x, grid, align=align: fw.nn.functional.grid_sample(x, grid, mode, padding, align),
            randn(2, 3, *shape),
            grid,
            **F64,
        )


def test_points_outside_do_not_read_the_input():
    image, grid = np.full((1, 1, 2, 2), np.nan, np.float32), np.float32([[[[5, 0], [-3, -3], [1e30, 0]]]])
    assert nn.functional.grid_sample(sorus.tensor(image), sorus.tensor(grid)).flatten().tolist() == [0, 0, 0]


@pytest.mark.parametrize("align", [False, True])
def test_affine_grid(align):
    check(lambda fw, theta: fw.nn.functional.affine_grid(theta, (2, 3, 4, 5), align), randn(2, 2, 3))
    check(lambda fw, theta: fw.nn.functional.affine_grid(theta, (2, 1, 3, 2, 4), align), randn(2, 3, 4), order=2)


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.conv3d(x, x[:, :1]),
        lambda F, x: F.conv3d(x[:, :, :2], x),
        lambda F, x: F.conv3d(x, x, x[0, 0, 0, 0]),
        lambda F, x: F.conv3d(x, x, stride=2, padding="same"),
        lambda F, x: F.conv_transpose3d(x, x, output_padding=(1, 0, 0)),
        lambda F, x: F.max_pool3d(x, (2, 2)),
        lambda F, x: F.max_pool3d(x, 4),
        lambda F, x: F.avg_pool3d(x, 2, padding=2),
        lambda F, x: F.max_unpool3d(x, (x * 0).long() + 999, 2),
        lambda F, x: F.max_unpool3d(x, (x * 0).long(), 2, output_size=(9, 9, 9)),
        lambda F, x: F.grid_sample(x, x[..., :2], align_corners=True),
        lambda F, x: F.grid_sample(x, x, "bicubic", align_corners=True),
        lambda F, x: F.grid_sample(x, x, "cubic", align_corners=True),
        lambda F, x: F.affine_grid(x[0, 0], (3, 1, 2, 2), True),
    ],
)
def test_errors(call):
    check_raises(lambda fw, x: call(fw.nn.functional, x), randn(2, 2, 3, 3, 3))


def test_a_compiled_step_matches_pytorch():
    def build(nn):
        return nn.Sequential(
            nn.Conv3d(2, 8, 3, padding=1, padding_mode="replicate"), nn.BatchNorm3d(8), nn.ReLU(), nn.MaxPool3d(2),
            nn.Conv3d(8, 8, 3, padding="same", groups=8), nn.ConvTranspose3d(8, 4, 2, 2), nn.AvgPool3d(2, 1),
            nn.LPPool3d(2, 2, 1), nn.AdaptiveMaxPool3d(3), nn.AdaptiveAvgPool3d(2),
        )  # fmt: skip

    def step(fw, model, x, theta):
        F = fw.nn.functional
        loss = model(F.grid_sample(x, F.affine_grid(theta, x.shape, False), align_corners=False)).square().sum()
        return loss.detach(), fw.autograd.grad(loss, [theta, *model.parameters()])

    torch.manual_seed(0)
    theirs, ours = build(torch.nn).double(), build(nn).double()
    ours.load_state_dict({key: sorus.from_numpy(value.numpy()) for key, value in theirs.state_dict().items()})
    x, theta = randn(2, 2, 6, 8, 8, dtype=np.float64), np.eye(3, 4) + randn(2, 3, 4) / 20
    compiled = sorus.compile(lambda *args: step(sorus, ours, *args), fullgraph=True)
    expected = step(torch, theirs, torch.tensor(x), torch.tensor(theta, requires_grad=True))
    assert_same(compiled(sorus.tensor(x), sorus.tensor(theta, requires_grad=True)), expected)
