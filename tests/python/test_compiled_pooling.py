"""Max poolings in compiled functions: activations that move behind them, and batch norms that take them in."""

import re

import numpy as np
import pytest
import torch
from threads import assert_same_at_any_thread_count

import sorus
from sorus import nn
from sorus.nn import functional as F

ACTIVATIONS = {
    "none": lambda f, x: x,
    "relu": lambda f, x: f.relu(x),
    "relu in place": lambda f, x: f.relu(x, inplace=True),
    "leaky": lambda f, x: f.leaky_relu(x, 0.25),
    "leaky in place": lambda f, x: f.leaky_relu(x, 0.25, inplace=True),
    "hardtanh": lambda f, x: f.hardtanh(x, -0.5, 1),
}
POOLINGS = {
    "2": lambda f, x: f.max_pool2d(x, 2),
    "overlapping": lambda f, x: f.max_pool2d(x, 3, 2, 1),
    "overhanging": lambda f, x: f.max_pool2d(x, 3, 2, ceil_mode=True),
    "3": lambda f, x: f.max_pool2d(x, 3),
    "with gaps": lambda f, x: f.max_pool2d(x, 2, (4, 3)),
    "along columns": lambda f, x: f.max_pool2d(x, (3, 2), (3, 1), (1, 1)),
    "adaptive": lambda f, x: f.adaptive_max_pool2d(x, (3, 4)),
}


@pytest.fixture(autouse=True)
def seeded():
    sorus.manual_seed(0)


def primitives(compiled, *args):
    return re.findall(r" = (\w+)", compiled.plan(*args).graph)


def block(activation="relu", pooling=POOLINGS["2"]):
    return lambda f, x, weight, bias: pooling(
        f, ACTIVATIONS[activation](f, f.batch_norm(x, None, None, weight, bias, training=True))
    )


def differentiated(fw, fn, wanted=(0, 1, 2)):
    def step(*inputs):
        inputs = [x.detach().requires_grad_(index in wanted) for index, x in enumerate(inputs)]
        y = fn(fw.nn.functional, *inputs)
        grad = fw.arange(y.numel()).remainder(7).sub(2).to(y.dtype).view(y.shape)
        return [y.detach() * 2, *fw.autograd.grad(y, [inputs[index] for index in wanted], grad)]

    return step


def operands(shape, memory_format=sorus.contiguous_format):
    """The input has ties, and the weights have both signs and a zero, which ties a whole channel."""
    weight = sorus.randn(shape[1])
    weight[1:2] = 0
    x = (sorus.randn(shape) * 8).round() + 3
    return x.to(memory_format=memory_format), weight, sorus.rand(shape[1]) * 0.8 + 0.1


def check(fn, inputs, wanted=(0, 1, 2)):
    """Compares with PyTorch in float64, and returns the names of the primitives in the plan."""
    step = differentiated(sorus, fn, wanted)
    compiled = sorus.compile(step, fullgraph=True)
    exact = differentiated(torch, fn, wanted)(*(torch.from_numpy(x.numpy()).double().contiguous() for x in inputs))
    results = compiled(*inputs)
    for result, expected in zip(results, exact, strict=True):
        np.testing.assert_allclose(result.numpy(), expected, rtol=0, atol=2e-5 * expected.abs().max().item())
    assert sorus.equal(results[0], step(*inputs)[0])
    return primitives(compiled, *inputs)


def is_joined(names):
    return "pooled_batch_norm" in names and not {"batch_norm", "max_pool", "max_pool_backward"} & set(names)


@pytest.mark.parametrize("window", [(2,), (3, 2, 1), (2, 1, 1, 12)])
@pytest.mark.parametrize("also", ["nothing", "indices", "activated"])
@pytest.mark.parametrize("name", ["relu", "leaky", "hardtanh"])
def test_pooling_of_activated_values_is_exact(window, also, name):
    def step(x, grad):
        x = x.detach().requires_grad_()
        activated = ACTIVATIONS[name](F, x)
        pooled, indices = F.max_pool2d(activated, *window, return_indices=True)
        extra = {"nothing": [], "indices": [indices + 0], "activated": [activated.detach() + 0]}[also]
        return pooled.detach() * 2, *sorus.autograd.grad(pooled, x, grad.expand_as(pooled)), *extra

    x, grad = (sorus.randn(2, 3, 11, 11) - 1).round(), (sorus.randn(2, 3, 1, 1) * 9).round()
    compiled = sorus.compile(step, fullgraph=True)
    assert all(sorus.equal(a, e) for a, e in zip(compiled(x, grad), step(x, grad), strict=True))
    graph = compiled.plan(x, grad).graph
    assert (graph.index("= max_pool") < re.search("relu|clamp", graph).start()) == (
        also == "nothing" and len(window) < 4
    )


@pytest.mark.parametrize("activation", [lambda x: F.leaky_relu(x, -0.5), lambda x: F.leaky_relu(x, 0), F.silu])
def test_an_activation_that_falls_or_ties_stays_before_the_pooling(activation):
    step, x = differentiated(sorus, lambda f, x: f.max_pool2d(activation(x), 2), [0]), sorus.randn(2, 3, 8, 8) - 1
    assert all(sorus.equal(a, e) for a, e in zip(sorus.compile(step)(x), step(x), strict=True))


@pytest.mark.kernels
@pytest.mark.parametrize("memory_format", [sorus.contiguous_format, sorus.channels_last], ids=str)
@pytest.mark.parametrize("shape", [(2, 1, 9, 8), (3, 5, 11, 38), (5, 19, 24, 23), (40, 32, 12, 12)], ids=str)
@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_batch_norm_takes_in_the_pooling(pooling, shape, memory_format):
    assert is_joined(check(block("relu", POOLINGS[pooling]), operands(shape, memory_format)))


@pytest.mark.parametrize("wanted", [(0, 1, 2), (0,), (1, 2), (0, 2)], ids=str)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_and_choice_of_gradients(activation, wanted):
    assert is_joined(check(block(activation), operands((4, 9, 10, 10), sorus.channels_last), wanted))


def test_sequences_and_instance_norms():
    def instance(f, x, weight, bias):
        return f.max_pool2d(f.instance_norm(x, weight=weight, bias=bias).relu(), 2)

    assert is_joined(check(block("relu", lambda f, x: f.max_pool1d(x, 2)), operands((3, 5, 71))))
    assert is_joined(check(instance, operands((3, 5, 8, 9))))


def fixed_statistics(f, x, weight, bias):
    return f.max_pool2d(f.batch_norm(x, bias.detach(), bias.detach() + 9, weight, bias).relu(), 2)


@pytest.mark.parametrize(
    "fn",
    [
        block("none", lambda f, x: f.max_pool2d(x, 2) + x[:, :, :4, :4]),
        block("none", lambda f, x: f.max_pool2d(x.mT, 2)),
        block("none", lambda f, x: f.max_pool2d(x[:, 1:], 2)),
        block("none", lambda f, x: f.max_pool2d(x.view(2, 3, 16, 8), 2)),
        block("none", lambda f, x: f.max_pool2d(x, 2, dilation=2)),
        block("none", lambda f, x: f.max_pool2d(x, 2, 1)),
        block("none", lambda f, x: sum(f.max_pool2d(x, 2, return_indices=True))),
        fixed_statistics,
    ],
    ids=["two readers", "transposed", "part", "other planes", "dilated", "as large", "indices", "fixed"],
)
def test_what_cannot_be_joined(fn):
    assert "pooled_batch_norm" not in check(fn, operands((2, 6, 8, 8)))


@pytest.mark.kernels
@pytest.mark.parametrize("memory_format", [sorus.contiguous_format, sorus.channels_last], ids=str)
def test_inference_keeps_infinities_and_nan(memory_format):
    model = nn.Sequential(nn.BatchNorm2d(17), nn.MaxPool2d(3, 2, 1)).eval()
    x = sorus.randn(3, 17, 9, 9).to(memory_format=memory_format)
    x[0, :, :4], x[1, ::2, 3, 3], x[2, :, 8, 8] = -np.inf, np.nan, np.inf
    with sorus.no_grad():
        compiled = sorus.compile(model)
        np.testing.assert_array_equal(compiled(x).numpy(), model(x).numpy())
        assert primitives(compiled, x) == ["pooled_batch_norm"]


@pytest.mark.kernels
@pytest.mark.parametrize("memory_format", [sorus.contiguous_format, sorus.channels_last], ids=str)
def test_same_bits_at_any_thread_count(memory_format):
    step, inputs = (
        differentiated(sorus, block("relu", POOLINGS["overlapping"])),
        operands((9, 24, 37, 35), memory_format),
    )
    assert_same_at_any_thread_count(lambda: sorus.compile(step)(*inputs))


def test_a_budget_need_not_hold_what_follows_the_pooling_at_once():
    def step(x, p, q, r):
        return F.max_pool1d(F.batch_norm(x, None, None, training=True), 2) * p + q - r

    inputs = sorus.randn(32, 16, 1024), *sorus.randn(3, 32, 16, 512)
    least = sorus.compile(step).plan(*inputs).min_budget_bytes
    assert least < 2.1 * inputs[0].nbytes
    assert sorus.allclose(sorus.compile(step, memory_budget=least)(*inputs), step(*inputs), atol=1e-5)


def test_a_numerics_check_names_the_batch_norm():
    x, weight, bias = operands((2, 3, 8, 8))
    bias[0] = np.nan
    compiled = sorus.compile(differentiated(sorus, block()))
    assert is_joined(primitives(compiled, x, weight, bias))
    with pytest.raises(sorus.debug.NumericsError, match="batch_norm"), sorus.debug.check_numerics():
        compiled(x, weight, bias)
