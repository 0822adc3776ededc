import math

import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_raises, randn

import sorus

FACTORIES = {
    "zeros": lambda fw, **k: fw.zeros(2, 3, **k),
    "zeros_0d": lambda fw, **k: fw.zeros((), **k),
    "ones_empty": lambda fw, **k: fw.ones([2, 0], dtype=fw.int8, **k),
    "full": lambda fw, **k: [fw.full((2, 1), value, **k) for value in (True, 7, -0.5, math.inf, 2**62 + 1)],
    "scalar_tensor": lambda fw, **k: fw.scalar_tensor(3, **k),
    "eye": lambda fw, **k: [fw.eye(3, **k), fw.eye(2, 5, dtype=fw.bool, **k), fw.eye(4, 1, **k), fw.eye(0, **k)],
    "arange": lambda fw, **k: [fw.arange(*a, **k) for a in [(40000,), (2, 2), (5, -4, -3), (2.5,), (0, 1, 0.1)]],
    "arange_large": lambda fw, **k: fw.arange(2**62, 2**62 + 5, 2, **k),
    "arange_cast": lambda fw, **k: [fw.arange(0.5, 5.5, 1.5, dtype=t, **k) for t in (fw.int64, fw.int32, fw.half)],
    "linspace": lambda fw, **k: [fw.linspace(-2, 7.5, steps, **k) for steps in (0, 1, 2, 1001)],
    "linspace_int": lambda fw, **k: fw.linspace(-2.5, 4.3, 5, dtype=fw.int64, **k),
    "linspace_tensor": lambda fw, **k: fw.linspace(fw.tensor(1), fw.tensor(2.5), 4, **k),
    "logspace": lambda fw, **k: [fw.logspace(-1, 3, 7, **k), fw.logspace(0, 5, 6, base=2, dtype=fw.int32, **k)],
    "windows": lambda fw, **k: [
        getattr(fw, f"{name}_window")(length, periodic, **k)
        for name in ("bartlett", "blackman", "hamming", "hann")
        for length in (0, 1, 6, 9)
        for periodic in (True, False)
    ],
}


@pytest.mark.parametrize("name", FACTORIES)
def test_factory(name):
    expected = FACTORIES[name](torch)
    assert_same(FACTORIES[name](sorus), expected, strides=True)
    assert_same(FACTORIES[name](sorus, device="meta"), expected, values=False)


@pytest.mark.parametrize(
    "fn",
    [
        lambda fw, x: fw.zeros_like(x.permute(2, 0, 3, 1)),
        lambda fw, x: fw.ones_like(x[:, ::2].mT, dtype=fw.int16),
        lambda fw, x: fw.full_like(x, 2.5, memory_format=fw.channels_last),
        lambda fw, x: fw.empty_like(x.mT, memory_format=fw.contiguous_format).fill_(1),
        lambda fw, x: [x.new_zeros(2, 1), x.new_ones((3,), dtype=fw.bool), x.new_full((2,), 3), x.new_empty(0)],
        lambda fw, x: x.new_empty_strided((2, 3), (1, 5)).fill_(2),
    ],
)
def test_from_an_input(fn):
    check(fn, randn(2, 3, 4, 5, dtype=np.float64), order=0)


def test_requires_grad_makes_a_leaf():
    for make in (sorus.zeros, sorus.eye, sorus.randn, sorus.hann_window):
        x = make(3, requires_grad=True)
        assert x.requires_grad
        assert x.is_leaf


def test_sizes_past_32_bits():
    assert sorus.arange(2**40, device="meta").numel() == 2**40
    assert sorus.zeros(2**20, 2**21, device="meta").stride() == (2**21, 1)


@pytest.mark.parametrize(
    "fn",
    [
        lambda fw: fw.zeros(2, -1),
        lambda fw: fw.empty(2**40, 2**40),
        lambda fw: fw.empty(2**62),
        lambda fw: fw.empty(2, memory_format=fw.channels_last),
        lambda fw: fw.empty(2, memory_format=fw.preserve_format),
        lambda fw: fw.empty_strided((2,), (-1,)),
        lambda fw: fw.empty_strided((2, 2), (1,)),
        lambda fw: fw.empty_strided((5,), (2**62,)),
        lambda fw: fw.zeros(2, dtype=fw.int64, requires_grad=True),
        lambda fw: fw.full((2,), 300, dtype=fw.uint8),
        lambda fw: fw.full((2,), 1e39),
        lambda fw: fw.eye(-1),
        lambda fw: fw.arange(0, 5, 0),
        lambda fw: fw.arange(0, 5, -1),
        lambda fw: fw.arange(0, math.inf),
        lambda fw: fw.arange(0, 1e30),
        lambda fw: fw.arange(0, 2, 0.5, dtype=fw.int64),
        lambda fw: fw.arange(3, dtype=fw.bool),
        lambda fw: fw.linspace(0, 1, -1),
        lambda fw: fw.linspace(0, 300, 2, dtype=fw.uint8),
        lambda fw: fw.linspace(fw.ones(1), 2, 3),
        lambda fw: fw.hann_window(3, dtype=fw.int64),
    ],
)
def test_bad_input(fn):
    check_raises(fn)
