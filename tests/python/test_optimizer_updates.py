"""The fused updates behind the optimizers: dtypes, layouts, tails and extreme values."""

import numpy as np
import pytest
import torch
from oracle import assert_same, randn

import sorus

pytestmark = pytest.mark.kernels

RULES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.4, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"betas": (0.5, 0.6), "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("AdamW", {"weight_decay": 0.2}),
    ("RMSprop", {"alpha": 0.5}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True, "eps": 1e-3}),
]
rules = pytest.mark.parametrize(("kind", "options"), RULES)


def train(fw, kind, options, params, steps=3, gradient=None):
    optimizer = getattr(fw.optim, kind)(params, lr=0.05, **options)
    for step in range(1, steps + 1):
        for param in params:
            values = randn(*param.shape, seed=step) if gradient is None else gradient
            param.grad = fw.from_numpy(values.copy()).to(param.dtype)
        optimizer.step()
    return params


@rules
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sizes_and_layouts(kind, options, dtype):
    def run(fw):
        def make(*shape):
            return fw.from_numpy(randn(*shape, dtype=dtype))

        whole = make(20, 40)
        params = [make(), make(0, 3), make(16), make(37), make(20011), make(33, 19).t(), whole[2:, 1::2]]
        params.append(make(4, 5, 3, 3).contiguous(memory_format=fw.channels_last))
        return train(fw, kind, options, params), whole

    assert_same(run(sorus), run(torch))


@rules
@pytest.mark.parametrize(("dtype", "tol"), [("bfloat16", 2e-2), ("float16", 3e-3)])
def test_narrow_floats_are_computed_in_float32(kind, options, dtype, tol):
    gradient = np.copysign(1 + np.abs(randn(700, seed=1)), randn(700, seed=2))
    ours = train(sorus, kind, options, [sorus.from_numpy(randn(700)).to(getattr(sorus, dtype))], gradient=gradient)
    theirs = train(torch, kind, options, [torch.from_numpy(randn(700))], gradient=gradient)
    assert_same(ours[0].float(), theirs[0], tol)


@rules
def test_extreme_gradients(kind, options):
    gradient = np.array([0, 1e-19, -1e-25, 1e-40, np.nan, 1e15], np.float32)
    assert_same(*(train(fw, kind, options, [fw.zeros(6)], gradient=gradient) for fw in (sorus, torch)))


def test_tiny_moments_survive_where_no_epsilon_hides_them():
    gradient = np.full(3, 1e-18, np.float32)
    assert_same(*(train(fw, "Adam", {"eps": 0.0}, [fw.zeros(3)], gradient=gradient) for fw in (sorus, torch)), 1e-3)


def test_idle_moments_reach_zero_and_never_stay_subnormal():
    param = sorus.zeros(19)
    optimizer = sorus.optim.Adam([param], betas=(0.6, 0.6))
    for step in range(200):
        param.grad = sorus.full((19,), float(step == 0))
        optimizer.step()
    assert not optimizer.state[param]["exp_avg"].any()
    assert not optimizer.state[param]["exp_avg_sq"].any()


def test_a_step_is_a_write_that_autograd_sees():
    param = sorus.ones(3, requires_grad=True)
    loss = (param * param).sum()
    train(sorus, "SGD", {}, [param], steps=1)
    with pytest.raises(RuntimeError, match=r"in.?place"):
        loss.backward()


def test_operands_that_do_not_fit_are_refused():
    def update(params, grads, buffers):
        options = {"dampening": 0.0, "weight_decay": 0.0, "nesterov": False, "maximize": False}
        sorus._C.ops._sgd_update(params, grads, buffers, [], lr=0.1, momentum=0.9, **options)

    param, other = sorus.zeros(3), sorus.zeros(3)
    for args, match in [
        (([param], [], [other]), "0 gradients"),
        (([param], [other], []), "needs a buffer"),
        (([param], [other], [sorus.zeros(2)]), r"state has shape \[2\]"),
        (([param.long()], [other.long()], [other.long()]), "floating-point"),
        (([sorus.zeros(1).expand(3)], [param], [other]), None),
    ]:
        with pytest.raises(RuntimeError, match=match):
            update(*args)
