import math

import numpy as np
import pytest
import torch
from oracle import randint, randn

import sorus

ARRAYS = [
    np.float32(1.5),
    np.int64(-3),
    np.array([True, False]),
    np.zeros(3, np.float32),
    np.array([1, -0.0, 200, math.nan, -math.inf], np.float32),
    np.array([math.nan, math.inf], np.float64),
    np.array([1, 2e9]),
    np.array([1e-5, 2e-5], np.float32),
    np.array([0.25, 1000.5, 0, math.nan], np.float32),
    np.zeros(0, np.float32),
    np.zeros((2, 0, 3), np.int64),
    randn(23),
    randn(2, 3, 2, 11, dtype=np.float16),
    randn(1001),
    randn(7, 2, 100, dtype=np.float64),
    randn(40, 50).T,
    *(randint(-50, 50, length, dtype=np.int8) for length in range(9, 16)),  # the suffix crosses the line's end
    randint(0, 10**12, 30, 40),
]

OPTIONS = [
    {},
    {"profile": "short"},
    {"profile": "full", "linewidth": 200},
    {"precision": 7, "threshold": 5, "edgeitems": 1, "linewidth": 30},
    {"threshold": 2, "edgeitems": 0},
    {"sci_mode": True},
    {"sci_mode": False, "threshold": math.inf},
]


def assert_prints_alike(make):
    assert repr(make(sorus)) == repr(make(torch)).replace("torch.", "sorus.")


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_values(options):
    try:
        for fw in (sorus, torch):
            fw.set_printoptions(**options)
        for array in ARRAYS:
            assert_prints_alike(lambda fw, array=array: fw.from_numpy(np.asarray(array)))
    finally:
        for fw in (sorus, torch):
            fw.set_printoptions(profile="default")


@pytest.mark.parametrize(
    "make",
    [
        lambda fw: fw.ones(2, dtype=fw.bfloat16, requires_grad=True),
        lambda fw: fw.empty(3, device="meta"),
        lambda fw: fw.empty((), device="meta", dtype=fw.int64),
        lambda fw: fw.empty(2, 0, device="meta", requires_grad=True),
        lambda fw: fw.ones(1).expand(2**20, 2**20),
    ],
)
def test_suffixes(make):
    assert_prints_alike(make)


def test_names_the_gradient_function():
    assert repr(sorus.ones(1, requires_grad=True) * 2).startswith("tensor([2.], grad_fn=<MulBackward")


@pytest.mark.parametrize("options", [{"precision": -1}, {"edgeitems": -1}, {"profile": "long"}])
def test_bad_options(options):
    with pytest.raises(ValueError, match="set_printoptions"):
        sorus.set_printoptions(**options)
