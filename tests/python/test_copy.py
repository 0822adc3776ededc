"""Copies, fills, conversions and the choice of instruction set."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_raises, rand, randn

import sorus

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.kernels
@pytest.mark.parametrize("source", DTYPES)
def test_every_conversion(source):
    def fn(fw, x):
        x = x.to(getattr(fw, source))
        return [view.to(getattr(fw, target)) for target in DTYPES for view in (x, x[::3])]

    check(fn, rand(700, high=100) * (rand(700, seed=1) > 0.2), order=0, tol=0)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_round_to_even_and_widen_exactly(dtype):
    patterns = np.arange(0, 2**32, 2**12, dtype=np.uint32)  # with every tie
    x = np.concatenate([patterns, patterns[::16] + 1]).view(np.float32)
    ours, theirs = (fw.from_numpy(x).to(getattr(fw, dtype)).float().numpy() for fw in (sorus, torch))
    assert np.array_equal(ours, theirs, equal_nan=True)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize(
    "shape", [(16, 16), (15, 40), (197, 333), (3, 9000), (2, 37, 7, 7), (5, 3, 33, 20), (90, 2, 2, 2)]
)
def test_permutations(shape, dtype):
    x = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    for order in itertools.permutations(range(len(shape))):
        assert np.array_equal(sorus.from_numpy(x).permute(order).contiguous().numpy(), x.transpose(order))


CASES = {
    "clone keeps the order": lambda fw, x, y: x.permute(2, 0, 3, 1).clone(),
    "clone closes gaps": lambda fw, x, y: x.transpose(0, 3)[::2].clone(),
    "clone to a format": lambda fw, x, y: x.clone(memory_format=fw.channels_last),
    "clone of an expanded tensor": lambda fw, x, y: y.expand(3, 5).clone(),
    "contiguous": lambda fw, x, y: x.transpose(1, 2).contiguous(),
    "channels last": lambda fw, x, y: x.contiguous(memory_format=fw.channels_last),
    "to": lambda fw, x, y: x.transpose(1, 2).to(fw.float64),
    "to a format": lambda fw, x, y: x.to(fw.float64, memory_format=fw.channels_last),
    "type_as": lambda fw, x, y: x.type_as(y.double()),
    "copy_ broadcasts": lambda fw, x, y: (x * 2).copy_(y.double()),
    "copy_ into a view": lambda fw, x, y: ((z := x * 2)[:, 1].copy_(y), z),
    "copy_ to itself": lambda fw, x, y: (z := x * 2).copy_(z),
    "copy_ of a number": lambda fw, x, y: (x * 2).copy_(3),
    "fill_": lambda fw, x, y: ((z := x * 2)[..., ::2].fill_(1.5), z),
    "fill_ with a tensor": lambda fw, x, y: (x * 2).fill_(y[1]),
    "fill_ of an expanded tensor": lambda fw, x, y: y.detach().clone().expand(3, 5).fill_(2),
    "fill": lambda fw, x, y: (fw.fill(x, 2), x),
    "zero_": lambda fw, x, y: (x * 2).zero_(),
    "empty": lambda fw, x, y: x[:, :0].transpose(0, 1).clone().fill_(1),
}


@pytest.mark.parametrize("name", CASES)
def test_copies(name):
    check(CASES[name], randn(2, 3, 4, 5), randn(5), order=2, tol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_long_fills(dtype):
    for value in (0, 3):
        assert_same(*(fw.ones(70_001, dtype=getattr(fw, dtype))[1:].fill_(value) for fw in (sorus, torch)))


def test_nothing_is_copied_without_need():
    x = sorus.ones(2, 3)
    assert x.contiguous() is x.to(sorus.float32) is x.to("cpu") is x
    assert x.to(sorus.float32, copy=True).data_ptr() != x.data_ptr()


def test_meta():
    x = sorus.ones(2, 3).t().to("meta")
    assert (x.is_meta, x.stride()) == (True, (1, 3))
    assert x.copy_(sorus.ones(2)) is x


ERRORS = {
    "shapes": lambda fw, x: x[0].copy_(x),
    "expanded target": lambda fw, x: x[0].expand(3, 3).copy_(x * 2),
    "partial overlap": lambda fw, x: x.view(-1)[1:].copy_(x.view(-1)[:-1]),
    "leaf": lambda fw, x: x.requires_grad_().zero_(),
    "fill overflows": lambda fw, x: x.to(fw.int8).fill_(300),
    "fill with a matrix": lambda fw, x: x.fill_(x),
    "rank of channels last": lambda fw, x: x.contiguous(memory_format=fw.channels_last),
    "out of meta": lambda fw, x: x.to("meta").to("cpu"),
    "copy out of meta": lambda fw, x: x.copy_(x.to("meta")),
}


@pytest.mark.parametrize("name", ERRORS)
def test_errors(name):
    check_raises(ERRORS[name], randn(3, 3))


def run_with_instruction_set(name):
    code = "import sorus; sorus.ones(3).exp(); print(sorus._C.cpu_instruction_set())"
    env = os.environ | {"SORUS_ISA": name}
    return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=False)


def test_the_instruction_set_can_be_lowered():
    assert run_with_instruction_set("baseline").stdout.strip() in {"baseline", "neon"}
    assert "SORUS_ISA is 'mmx'" in run_with_instruction_set("mmx").stderr
