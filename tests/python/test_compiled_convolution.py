"""Compiled convolutional networks against eager ones: folding, layouts, packed weights and epilogues."""

import copy
import random
import re

import numpy as np
import pytest
from threads import assert_same_at_any_thread_count

import sorus
from sorus import nn
from sorus.nn import functional as F


@pytest.fixture(autouse=True)
def seeded():
    sorus.manual_seed(0)


def flat(results):
    return list(results) if isinstance(results, (tuple, list)) else [results]


def assert_close(actual, expected, tolerance=2e-5):
    for a, e in zip(flat(actual), flat(expected), strict=True):
        assert (a.shape, a.dtype) == (e.shape, e.dtype)
        assert all(x == y for x, y, size in zip(a.stride(), e.stride(), e.shape, strict=True) if size > 1)
        wanted = np.array(e.detach().double().numpy())
        np.testing.assert_allclose(a.detach().double().numpy(), wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def compare(fn, *args, tolerance=2e-5):
    """Returns the names of the primitives in the plan."""
    compiled = sorus.compile(fn, fullgraph=True)
    expected = fn(*args)
    for _ in range(2):
        assert_close(compiled(*args), expected, tolerance)
    return re.findall(r" = (\w+)", compiled.plan(*args).graph)


def infer(fn, *args, **options):
    with sorus.no_grad():
        return compare(fn, *args, **options)


def with_gradients(fn, *modules):
    parameters = [p for module in modules for p in module.parameters()]

    def step(x):
        x = x.detach().requires_grad_()
        y = fn(x)
        return [y.detach(), *sorus.autograd.grad(y.sin().sum(), [x, *parameters])]

    return step


def batch_norm(channels, kind=nn.BatchNorm2d, **options):
    norm = kind(channels, **options)
    with sorus.no_grad():
        for values in (*norm.parameters(), norm.running_mean, norm.running_var):
            values.uniform_(0.5, 2)
    return norm


# (batch, inputs, height, width), outputs, kernel, options
GEOMETRIES = {
    "3x3": ((3, 35, 19, 22), 37, 3, {"padding": 1}),
    "3x3 unpadded": ((2, 32, 18, 18), 80, 3, {}),
    "3x3 widely padded": ((4, 24, 9, 14), 72, 3, {"padding": (3, 2)}),
    "3x3 deep": ((1, 270, 7, 7), 150, 3, {"padding": 1}),
    "3x3 of many squares": ((5, 52, 30, 29), 70, 3, {"padding": 1}),
    "3x3 strided": ((4, 40, 17, 20), 48, 3, {"stride": 2, "padding": 1}),
    "one pixel": ((70, 64, 1, 1), 40, 3, {"padding": 1}),
    "one channel": ((5, 1, 28, 28), 32, 3, {"padding": 1}),
    "stem": ((1, 3, 61, 70), 33, 7, {"stride": 2, "padding": 3}),
    "long rows": ((2, 20, 2, 1100), 24, (2, 5), {"padding": (0, 2)}),
    "1x1": ((3, 330, 9, 11), 300, 1, {}),
    "1x1 strided": ((6, 70, 14, 15), 64, 1, {"stride": 2}),
    "patches": ((4, 5, 32, 40), 48, 4, {"stride": 4}),
    "uneven": ((6, 18, 19, 40), 41, (2, 3), {"stride": (3, 2), "padding": (1, 4), "dilation": (1, 2)}),
    "groups": ((4, 54, 10, 9), 60, 3, {"padding": 1, "groups": 3}),
    "depthwise": ((3, 37, 15, 23), 37, 3, {"padding": 1, "groups": 37}),
    "depthwise strided": ((2, 18, 21, 38), 18, 5, {"stride": 2, "padding": 2, "groups": 18}),
}


def layer_and_input(name, transposed, channels_last=True):
    shape, outputs, kernel, options = GEOMETRIES[name]
    layer = (nn.ConvTranspose2d if transposed else nn.Conv2d)(shape[1], outputs, kernel, **options)
    x = sorus.randn(shape)
    if channels_last:
        layer.weight.data = layer.weight.data.contiguous(memory_format=sorus.channels_last)
        x = x.contiguous(memory_format=sorus.channels_last)
    return layer, x


@pytest.mark.kernels
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", GEOMETRIES)
def test_packed_kernels_with_an_epilogue(name, transposed):
    layer, x = layer_and_input(name, transposed)
    with sorus.no_grad():
        residual = sorus.randn_like(layer(x))
    scale = sorus.randn(layer.out_channels, 1, 1)
    names = infer(lambda x, residual: F.relu(layer(x) * scale + residual), x, residual)
    assert "packed_convolution" in names or name == "one channel"  # which counts as contiguous


@pytest.mark.kernels
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", GEOMETRIES)
def test_gradients(name, channels_last):
    layer, x = layer_and_input(name, False, channels_last)
    names = compare(with_gradients(lambda x: F.silu(layer(x)), layer), x)
    assert "winograd_weight" in names or name != "3x3 of many squares"
    assert not any("convolution" in other for other in names) or (name, channels_last) != ("1x1", True)


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["3x3", "3x3 strided", "1x1", "depthwise"])
@pytest.mark.parametrize("limit", [F.relu, F.relu6, lambda x: x.clamp(0.5, -0.5), lambda x: x.clamp(float("nan"), 1)])
def test_limits_keep_nan(name, limit):
    layer, x = layer_and_input(name, True)
    with sorus.no_grad():
        layer.bias[3] = float("nan")
        actual = sorus.compile(lambda x: limit(layer(x)), fullgraph=True)(x * 9)
        np.testing.assert_allclose(actual.numpy(), limit(layer(x * 9)).numpy(), rtol=0, atol=2e-4)


@pytest.mark.parametrize("name", ["3x3", "3x3 strided", "1x1", "groups", "depthwise strided"])
def test_gradients_of_a_transpose(name):
    layer, x = layer_and_input(name, True)
    compare(with_gradients(lambda x: F.silu(layer(x)), layer), x)


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(4))
def test_random_geometries(seed):
    rng = random.Random(seed)

    def pair(*values):
        return rng.choice(values), rng.choice(values)

    for _ in range(20):
        groups, inputs, outputs = rng.choice([(1, 17, 16), (1, 24, 67), (1, 3, 40), (2, 5, 17), (19, 1, 1)])
        kernel, options = (3, 3), {"padding": pair(0, 1, 2), "groups": groups}
        if rng.random() < 0.7:
            kernel = pair(1, 2, 3, 5)
            options |= {"stride": pair(1, 1, 2, 3), "dilation": pair(1, 1, 2)}
            options["padding"] = tuple(rng.randrange(size) for size in kernel)
        if transposed := rng.random() < 0.4:
            options["output_padding"] = tuple(rng.randrange(step) for step in options.get("stride", (1, 1)))
        layer = (nn.ConvTranspose2d if transposed else nn.Conv2d)(groups * inputs, groups * outputs, kernel, **options)
        height, width = rng.choice([(1, 9), (2, 300), (9, 1), (11, 14), (23, 5)])
        x = sorus.randn(rng.choice([1, 2, 7]), height, width + 1, layer.in_channels + 2).permute(0, 3, 1, 2)
        x = x[:, 1:-1, :, 1:]
        try:
            layer(x)
        except RuntimeError:  # the image is too small
            continue
        exact = copy.deepcopy(layer).double()
        with sorus.no_grad():
            actual = sorus.compile(lambda x, layer=layer: F.leaky_relu(layer(x)), fullgraph=True)(x)
            assert_close(actual.contiguous(), F.leaky_relu(exact(x.double())).float().contiguous())
        compare(with_gradients(layer, layer), x)


def test_results_do_not_depend_on_the_thread_count():
    for name in ("3x3 of many squares", "3x3 strided"):
        layer, x = layer_and_input(name, False)
        assert_same_at_any_thread_count(lambda: sorus.compile(with_gradients(layer, layer))(x))  # noqa: B023


def test_winograd_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("SORUS_WINOGRAD", "0")
    layer, x = layer_and_input("3x3", False)
    x[0, 0, 5, 5] = float("inf")
    with sorus.no_grad():
        assert sorus.equal(sorus.compile(layer)(x).isfinite(), layer(x).isfinite())


FOLDED = {
    "plain": lambda: (nn.Conv2d(6, 8, 3, bias=False), batch_norm(8)),
    "bias": lambda: (nn.Conv2d(6, 32, 3, groups=2), batch_norm(32, affine=False)),
    "transposed": lambda: (nn.ConvTranspose2d(6, 9, 2, 2, groups=3), batch_norm(9, eps=0.3)),
    "1d": lambda: (nn.Flatten(2), nn.Conv1d(6, 40, 3), batch_norm(40, nn.BatchNorm1d), nn.ReLU()),
}


@pytest.mark.parametrize("name", FOLDED)
def test_batch_norm_is_folded(name):
    assert "batch_norm" not in infer(nn.Sequential(*FOLDED[name]()).eval(), sorus.randn(2, 6, 9, 10))


def test_batch_norm_stays_where_folding_would_be_wrong():
    layer, norm, x = nn.Conv2d(6, 8, 3), batch_norm(8).eval(), sorus.randn(2, 6, 10, 10)

    def overwrites_input(x):
        x = x.clone()
        y = layer(x)
        x[0].zero_()
        return norm(y), x

    infer(overwrites_input, x)
    assert "batch_norm" in infer(lambda x: norm(y := layer(x)) + y, x)
    assert "batch_norm" in infer(lambda x: norm(layer(x).view(1, 8, 16, 8)), x)
    assert "batch_norm" in infer(lambda x: norm(layer(x).transpose(1, 2)), x)
    assert "batch_norm" in compare(with_gradients(lambda x: norm(layer(x)), layer, norm), x)


def test_changed_weights_are_folded_and_packed_again():
    model = nn.Sequential(nn.Conv2d(32, 32, 3), batch_norm(32), nn.ReLU()).eval()
    compiled, x = sorus.compile(model, fullgraph=True), sorus.randn(2, 32, 14, 14)
    with sorus.no_grad():
        for changed in (model[0].weight, model[0].bias, model[1].running_var, model[1].weight):
            compiled(x)
            changed.mul_(1.5)
            assert_close(compiled(x), model(x))


@pytest.mark.kernels
@pytest.mark.parametrize("outlier", [0.0, 1e4, float("inf")])
def test_channels_last_statistics_do_not_rely_on_the_first_pixels(outlier):
    x = (sorus.randn(40, 16, 23, 23) + 100).contiguous(memory_format=sorus.channels_last)
    x[0, :8] += outlier
    x[-1, 4:12, -1] -= outlier
    mean, variance = sorus.zeros(16), sorus.zeros(16)
    F.batch_norm(x, mean, variance, training=True, momentum=1)
    np.testing.assert_allclose(mean.numpy(), x.double().mean((0, 2, 3)).numpy(), rtol=1e-5)
    np.testing.assert_allclose(variance.numpy(), x.double().var((0, 2, 3)).numpy(), rtol=1e-5)


def overwrite_part(x):
    y = x * 2
    y[:, 3:9, 1:] += x[:, :6, :-1]
    return y


# Each keeps 32 channels. These can stay channels-last.
EITHER_ORDER = {
    "activation": F.hardswish,
    "in place": lambda x: F.relu(x + 1, inplace=True).mul_(2),
    "max pool": lambda x: F.max_pool2d(x, 3, 1, 1),
    "average pool": lambda x: F.avg_pool2d(x, 2, 1, 1),
    "upsample": lambda x: F.interpolate(x, size=(13, 15), mode="bilinear"),
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True),
    "gate": lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
    "cat": lambda x: sorus.cat([x[:, 20:], x[:, :20].tanh()], 1),
    "pad": lambda x: F.pad(x, (0, 1, 2, 0), value=0.5),
    "crop": lambda x: x[:, :, 1:, :-1],
}
OTHERS = {
    "group norm": lambda x: F.group_norm(x, 4),
    "softmax": lambda x: x.softmax(1),
    "layer norm": lambda x: F.layer_norm(x.permute(0, 2, 3, 1), (32,)).permute(0, 3, 1, 2),
    "transpose": lambda x: x.mT + 1,
    "shuffle": lambda x: x.unflatten(1, (4, 8)).transpose(1, 2).flatten(1, 2),
    "other sizes": lambda x: x.reshape(1, 32, -1, x.shape[3]).cos(),
    "flat": lambda x: x.flatten().roll(7).view(x.shape),
    "across channels": lambda x: x - x.mean(1, keepdim=True),
    "overwrite part": overwrite_part,
    "mask": lambda x: sorus.where(sorus.arange(x.shape[3]) % 2 == 0, x, -x),
    "double": lambda x: (x.double() * 3).float(),
    "rows": lambda x: F.max_pool1d(x.flatten(2), 3, 1, 1).view(x.shape),
}


@pytest.mark.parametrize("name", EITHER_ORDER)
def test_only_the_borders_are_converted(name):
    first, second = nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(32, 32, 3, padding=1)
    names = infer(lambda x: second(EITHER_ORDER[name](first(x))), sorus.randn(2, 32, 12, 12))
    assert names.count("packed_convolution") == 2
    assert names.count("copy") <= (4 if name in ("pad", "cat") else 2)


def test_a_convolution_that_gains_less_than_its_conversions_cost_is_left_alone():
    assert "copy" not in infer(nn.Conv2d(32, 32, 3, groups=32), sorus.randn(2, 32, 12, 12))


def test_writes_to_arguments_and_indices_keep_their_layouts():
    layer = nn.Conv2d(32, 32, 3, padding=1)

    def update(x):
        x.add_(layer(x))
        x[:, 1].zero_()
        return F.max_pool2d(layer(x), 2, return_indices=True)

    x = sorus.randn(2, 32, 12, 12)
    y = x.clone()
    with sorus.no_grad():
        assert_close([*sorus.compile(update, fullgraph=True)(x), x], [*update(y), y])


@pytest.mark.parametrize("seed", range(40))
def test_random_networks(seed):
    rng = random.Random(seed)
    # The gradients of the others jump where rounding changes a sign or a maximum.
    steps = {**EITHER_ORDER, **OTHERS}
    smooth = [step for name, step in steps.items() if name not in ("activation", "in place", "max pool", "rows")]
    trains = seed % 2 == 1
    layers = [nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(32, 32, 1), nn.Conv2d(32, 32, 3, padding=1, groups=32)]
    program = [*layers, *rng.sample(smooth if trains else list(steps.values()), 5)]
    rng.shuffle(program)
    skips = [rng.randrange(index + 1) for index in range(len(program))]

    def network(x):
        values = [x]
        for step, skip in zip(program, skips, strict=True):
            y = step(values[-1])
            values.append(y + values[skip] if y.shape == values[skip].shape else y)
        return values[-1] if trains else (values[-1], values[skips[-1]].clone())

    for layer in layers:
        layer.bias = None
    x = sorus.randn(3, 32, 12, 12)
    if trains:
        compare(with_gradients(network, *layers), x, tolerance=2e-4)
    else:
        infer(network, x, tolerance=1e-4)


def test_training_follows_eager():
    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), batch_norm(outputs), nn.ReLU(), nn.MaxPool2d(2)

    def trainer(model):
        optimizer = sorus.optim.SGD(model.parameters(), lr=0.01)

        def step(x, y):
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return step

    model = nn.Sequential(*block(1, 32), *block(32, 48), nn.Flatten(), nn.Linear(48 * 16, 5))
    twin = copy.deepcopy(model)
    eager, compiled = trainer(model), sorus.compile(trainer(twin), fullgraph=True)
    for _ in range(3):
        x, y = sorus.randn(24, 1, 16, 16), sorus.randint(5, (24,))
        assert_close(compiled(x, y), eager(x, y), 1e-4)
    assert_close(list(twin.state_dict().values()), list(model.state_dict().values()), 1e-3)


@pytest.mark.kernels
@pytest.mark.parametrize("memory_format", [sorus.contiguous_format, sorus.channels_last], ids=str)
@pytest.mark.parametrize("shape", [(3, 5, 2, 3), (40, 7, 33, 31), (6, 300, 9, 9)], ids=str)
def test_a_batch_norm_takes_what_follows_it_in_training(shape, memory_format):
    first, second = nn.BatchNorm2d(shape[1]), nn.BatchNorm2d(shape[1])

    def block(x):
        early = first(x).sigmoid()
        late = second(x * x)
        return ((early + late).tanh() * x.cos()).flatten(1).cumsum(1)[:, ::7] * 0.01

    step, x = with_gradients(block, first, second), sorus.randn(shape).to(memory_format=memory_format)
    compare(step, x, tolerance=1e-3)
    graph = sorus.compile(step).plan(x).graph
    assert "batch_norm<sigmoid" in graph and "batch_norm<add, tanh" in graph
