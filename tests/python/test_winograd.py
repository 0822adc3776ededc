"""Eager 3x3 convolutions use Winograd's method, and keep what users rely on in direct sums."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from oracle import check, randint, randn, to_numpy
from threads import assert_same_at_any_thread_count

import sorus

pytestmark = pytest.mark.kernels

X, W = randn(2, 40, 21, 26), randn(48, 40, 3, 3)


def convolve(fw, x, w):
    return to_numpy(fw.conv2d(fw.from_numpy(x), fw.from_numpy(w), padding=1))


def arranged(fw, x, layout):
    if layout == "channels-last":
        return x.contiguous(memory_format=fw.channels_last)
    return x.mT.contiguous().mT if layout == "transposed" else x


@pytest.mark.parametrize("seed", range(40))
def test_any_geometry_and_layout(seed):
    rng = random.Random(seed)
    inputs, outputs = rng.choice([32, 37, 64, 131]), rng.choice([32, 45, 64, 70])
    size = rng.choice([(4, 4), (7, 7), (8, 61), (23, 9), (18, 20), (6, 203)])
    x = randn(rng.choice([1, 2]) + 600 // (size[0] * size[1]), inputs, *size)
    padding = rng.choice([0, 1, 1, (2, 0), (1, 4)])
    layouts = rng.choices(["contiguous", "channels-last", "transposed"], k=2)

    def call(fw, x, w, b):
        return fw.conv2d(*(arranged(fw, each, layout) for each, layout in zip((x, w), layouts)), b, padding=padding)

    check(call, x, randn(outputs, inputs, 3, 3), randn(outputs), meta=False)


@pytest.mark.parametrize("padding", [0, 1, 3])
def test_transposed(padding):
    check(lambda fw, x, w, b: fw.conv_transpose2d(x, w, b, padding=padding), X, randn(40, 70, 3, 3), randn(70))


def test_it_is_used_unless_turned_off(tmp_path):
    np.savez(tmp_path / "operands.npz", x=X, w=W)
    program = """import numpy as np, sorus
x, w = map(sorus.from_numpy, np.load("operands.npz").values())
np.save("direct.npy", sorus.conv2d(x, w, padding=1).numpy())"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"SORUS_WINOGRAD": "0"}, cwd=tmp_path, check=True)
    direct, result = np.load(tmp_path / "direct.npy"), convolve(sorus, X, W)
    assert (direct != result).mean() > 0.5
    np.testing.assert_allclose(result, direct, atol=1e-4)


@pytest.mark.parametrize("mean", [0, 3])
@pytest.mark.parametrize("channels", [32, 64, 256])
def test_the_error_is_a_few_roundings(channels, mean):
    x, w = randn(4, channels, 16, 16) + np.float32(mean), randn(64, channels, 3, 3)
    exact = convolve(torch, x.astype(np.float64), w.astype(np.float64))
    assert np.std(convolve(sorus, x, w) - exact) < 6e-7 * np.std(exact)


def test_whole_numbers_are_exact():
    x, w = randint(0, 256, *X.shape, dtype=np.float32), 2 * randint(-8, 8, *W.shape, dtype=np.float32) + 1
    np.testing.assert_array_equal(convolve(sorus, x, w), convolve(torch, x.astype(float), w.astype(float)))


def test_a_pixel_changes_nothing_outside_its_windows():
    before = convolve(sorus, X, W)
    for row, column in [(8, 8), (8, 11), (13, 8), (13, 13)]:
        x = X.copy()
        x[1, :, row, column] = 1e20
        changed = np.argwhere((convolve(sorus, x, W) != before).any(axis=1))
        assert changed.tolist() == [[1, row + i, column + j] for i in (-1, 0, 1) for j in (-1, 0, 1)]


def test_blank_flat_and_striped_parts_stay_so():
    x = X.copy()
    x[0, :, 3:9, 4:11] = 0
    x[0, :, 10:19, 7:20] = X[0, :, :1, :1]
    x[1, :, :10] = X[1, :, :10, :1]
    x[1, :, 11:] = X[1, :, 11:12]
    y = convolve(sorus, x, W)
    assert not y[0, :, 4:8, 5:10].any()
    assert (y[0, :, 11:18, 8:19] == y[0, :, 11:12, 8:9]).all()
    assert (y[1, :, :9, 1:-1] == y[1, :, :9, 1:2]).all()
    assert (y[1, :, 12:-1] == y[1, :, 12:13]).all()


def test_a_masked_weight_is_causal():
    w = W.copy()
    w[:, :, 2] = w[:, :, 1, 2] = 0
    later = X.copy()
    later[:, :, 10:] *= 1000
    np.testing.assert_array_equal(convolve(sorus, X, w)[:, :, :10], convolve(sorus, later, w)[:, :, :10])
    x = sorus.from_numpy(X).requires_grad_()
    sorus.conv2d(x, sorus.from_numpy(w), padding=1)[:, :, 9].sum().backward()
    assert x.grad[:, :, 9].all()
    assert not x.grad[:, :, 10:].any()


def test_an_identity_copies():
    w = np.zeros((40, 40, 3, 3), np.float32)
    w[:, :, 1, 1] = np.eye(40)
    np.testing.assert_array_equal(convolve(sorus, X, w), X)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 3e38])
def test_values_at_the_limits(value):
    x, w = X.copy(), W / 100
    x[1, 39, 20, 24:] = value
    ours, theirs = convolve(sorus, x, w), convolve(torch, x, w)
    np.testing.assert_array_equal(np.where(np.isfinite(ours), 0, ours), np.where(np.isfinite(theirs), 0, theirs))
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)


@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
def test_same_bits_with_any_thread_count(layout):
    def results():
        x = arranged(sorus, sorus.from_numpy(X), layout).requires_grad_()
        y = sorus.conv2d(x, sorus.from_numpy(W), padding=1)
        return [y, *sorus.autograd.grad(y, x, y.detach())]

    assert_same_at_any_thread_count(results)


def test_a_tight_budget_does_not_have_to_hold_the_larger_workspace():
    x, w = sorus.tensor(randn(1, 256, 14, 14)), sorus.tensor(randn(256, 256, 3, 3))
    threads = sorus.get_num_threads()
    sorus.set_num_threads(2)
    try:
        y = sorus.compile(lambda x, w: sorus.conv2d(x, w, padding=1), memory_budget="7MiB")(x, w)
    finally:
        sorus.set_num_threads(threads)
    np.testing.assert_allclose(to_numpy(y), convolve(torch, x.numpy(), w.numpy()), atol=1e-3)
