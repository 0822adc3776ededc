"""A compiled function follows Python's state as the eager one does, and traces again only when it must."""

import collections
import functools
import gc
import random
import sys
import types

import numpy as np
import pytest

import sorus
from sorus import nn

X = sorus.arange(8.0).reshape(2, 4) / 8


def assert_same(actual, expected):
    np.testing.assert_allclose(actual.detach().numpy(), expected.detach().numpy(), rtol=1e-5, atol=1e-6)


def assert_follows(function, *changes, harmless=lambda: None):
    compiled = sorus.compile(function, fullgraph=True)
    previous = None
    for count, change in enumerate((lambda: None, *changes), 1):
        change()
        for _ in range(2):
            result = compiled(X)
            assert_same(result, function(X))
            harmless()
        assert compiled.stats().traces == count
        assert previous is None or not sorus.equal(result, previous), "the change must show in the result"
        previous = result


def setter(owner, name, value):
    return lambda: setattr(owner, name, value)


class Scaled(nn.Module):
    offset = 1.0

    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.scale, self.epoch = nn.Linear(4, 4), nn.LayerNorm(4), 2.0, 0

    def forward(self, x):
        return self.norm(self.linear(x)) * (self.scale if self.training else 7) + self.offset


def test_closures_containers_and_arrays():
    scale, config, shifts, table = 2, {"power": 2, "step": 0}, [1.0], np.ones(4, np.float32)

    def rescale():
        nonlocal scale
        scale = 3

    assert_follows(
        lambda x: (x * scale) ** config["power"] + sum(shifts) + sorus.tensor(table * 2),
        rescale,
        lambda: config.update(power=3),
        lambda: shifts.append(2.0),
        lambda: table.fill(5),
        harmless=lambda: config.update(step=config["step"] + 1),
    )


@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: m,
        lambda m: sorus.compile(m),
        lambda m: sorus.compile(m.forward),
        lambda m: m.compile() or m,
        lambda m: nn.Sequential(sorus.compile(m)),
        lambda m: functools.partial(lambda model, x: model(x), m),
    ],
)
def test_a_module_however_it_is_called(wrap, monkeypatch):
    module = Scaled()
    inner = wrap(module)
    assert_follows(
        lambda x: inner(x),
        setter(module, "scale", 3.0),
        setter(module.norm, "eps", 1.0),
        setter(module.linear, "bias", nn.Parameter(sorus.arange(4.0))),
        lambda: monkeypatch.setattr(Scaled, "offset", 5.0),
        module.eval,
        lambda: module.linear.register_forward_hook(lambda _, __, output: -output),
        harmless=lambda: setattr(module, "epoch", module.epoch + 1),
    )


def test_attributes_and_parameters_of_a_compiled_module(monkeypatch):
    module = sorus.compile(Scaled())
    assert_follows(
        lambda x: x * module.scale + module.offset + sum(p.sum() for p in module.parameters()),
        setter(module, "scale", 3.0),
        lambda: monkeypatch.setattr(Scaled, "offset", 5.0),
        setter(module, "extra", nn.Parameter(sorus.ones(1))),
    )


class Scaler:
    def __init__(self, settings):
        self.settings = settings

    def __call__(self, grad):
        return grad * self.settings.scale


HOOKS = {
    "closure": lambda settings: lambda grad: grad * settings.scale,
    "object": Scaler,
    "method": lambda settings: Scaler(settings).__call__,
    "partial": lambda settings: functools.partial(lambda s, grad: grad * s.scale, settings),
}


@pytest.mark.parametrize("make_hook", HOOKS.values(), ids=HOOKS)
@pytest.mark.parametrize("is_registered_inside", [False, True])
def test_state_that_a_gradient_hook_reads(make_hook, is_registered_inside):
    settings, weight = types.SimpleNamespace(scale=2.0, step=0), nn.Parameter(sorus.ones(4))
    outside = None if is_registered_inside else weight.register_hook(make_hook(settings))
    held = settings if outside is None else None

    def gradient(x):
        y = weight * x
        if held is not None:
            y.register_hook(make_hook(held))
        return sorus.autograd.grad(y.square().sum(), weight)[0]

    assert_follows(
        gradient, setter(settings, "scale", 3.0), harmless=lambda: setattr(settings, "step", random.random())
    )


def test_state_that_a_custom_function_reads():
    settings, weight = {"forward": 2.0}, nn.Parameter(sorus.ones(4))

    class Scale(sorus.autograd.Function):
        backward_scale = 3.0

        @staticmethod
        def forward(ctx, x, options):
            ctx.options, ctx.x = options, x
            return x * settings["forward"]

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.x * Scale.backward_scale + ctx.options.shift, None

    options = types.SimpleNamespace(shift=1.0)
    assert_follows(
        lambda x: sorus.autograd.grad(Scale.apply(weight * x, options).square().sum(), weight)[0],
        lambda: settings.update(forward=4.0),
        setter(Scale, "backward_scale", 5.0),
        setter(options, "shift", 2.0),
    )


class Recorder:
    def __init__(self, log):
        self.log = log

    def record(self, *args):
        self.log.append(args[-1])


RECORDERS = {
    "closure": lambda log: lambda *args: log.append(args[-1]),
    "method": lambda log: Recorder(log).record,
    "partial": lambda log: functools.partial(lambda log, a, b=None, c=None: log.append(a), log),
}


@pytest.mark.parametrize(
    "where, make_hook",
    [(where, make) for where in ("tensor", "leaf", "forward", "backward") for make in RECORDERS.values()]
    + [("tensor", lambda log: log.append)],
)
def test_a_hook_with_effects_runs_on_every_step_of_one_plan(where, make_hook):
    model, log = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)), []
    {
        "tensor": model[0].weight.register_hook,
        "leaf": model[0].weight.register_post_accumulate_grad_hook,
        "forward": model[1].register_forward_hook,
        "backward": model[1].register_full_backward_hook,
    }[where](make_hook(log))

    @sorus.compile(fullgraph=True)
    def step(x):
        model.zero_grad()
        model(x).sum().backward()

    for _ in range(4):
        step(X)
    assert len(log) == 4 and step.stats().replays >= 2


class Trainer:
    def __init__(self):
        sorus.manual_seed(0)
        self.model, self.step = Scaled(), 0
        self.optimizer = sorus.optim.SGD(self.model.parameters(), 0.1, momentum=0.9)
        self.scheduler = sorus.optim.lr_scheduler.OneCycleLR(self.optimizer, 0.01, 20)

    def train(self, x):
        self.optimizer.zero_grad()
        loss = self.model(x).square().mean()
        loss.backward()
        self.optimizer.step()
        self.scheduler.step()
        return loss.detach()

    def train_by_rate(self, x):
        return self.train(x) * self.optimizer.param_groups[0]["lr"]

    def train_by_last_rate(self, x):
        return self.train(x) * self.scheduler.get_last_lr()[0]


@pytest.mark.parametrize("method", ["train", "train_by_rate", "train_by_last_rate"])
@pytest.mark.filterwarnings("ignore:compile")
def test_a_schedule_keeps_the_plan_unless_the_function_reads_it(method):
    trainer, eager = Trainer(), Trainer()
    compiled = sorus.compile(getattr(trainer, method))
    for step in range(6):
        trainer.step = step
        assert_same(compiled(X), getattr(eager, method)(X))
    assert compiled.stats().replays >= 4 if method == "train" else compiled.stats().replays == 0


@pytest.mark.filterwarnings("ignore:compile")
def test_functions_that_no_plan_can_stand_for_give_eager_results():
    def programs():
        state, rng, queue = types.SimpleNamespace(n=0), np.random.default_rng(0), collections.deque(range(9))
        numbers, weight = iter(range(9)), nn.Parameter(sorus.ones(4))

        def counts(x):
            state.n += 1
            return x * state.n

        def collects(x):
            norms = []
            y = weight * x
            y.register_hook(lambda grad: norms.append(grad.norm().item()))
            y.square().sum().backward()
            return x * norms[0]

        return counts, collects, lambda x: x * rng.random(), lambda x: x * queue.pop(), lambda x: x * next(numbers)

    for function, eager in zip(programs(), programs()):
        compiled = sorus.compile(function)
        for step in range(4):
            assert_same(compiled(X + step), eager(X + step))


def test_a_tally_warns_and_keeps_the_plan():
    calls = [0]

    @sorus.compile
    def double(x):
        calls[0] += 1
        return x * 2

    with pytest.warns(UserWarning, match="adds to calls"):
        double(X)
    assert_same(double(X + 1), (X + 1) * 2)
    assert calls == [1]


def test_a_computed_attribute_name_does_not_lead_through_all_that_is_installed():
    import torch  # noqa: F401  (a large package among the modules)

    def function(x, names):
        return "torch" in sys.modules and [getattr(each, name) for each in [x] for name in names][0] + 1

    compiled = sorus.compile(function)
    for _ in range(2):
        assert compiled(sorus.ones(1, 1), ["T"]).item() == 2
    assert compiled.stats().replays == 1


def test_what_the_garbage_collector_runs_is_no_part_of_the_function():
    state = {"sweeps": 0}

    def count(*_):
        state["sweeps"] = state["sweeps"] * 1 + 1

    compiled = sorus.compile(lambda x: ([[] for _ in range(5000)], x + 1)[1])
    gc.callbacks.append(count)
    try:
        compiled(sorus.ones(1)), compiled(sorus.ones(1))
    finally:
        gc.callbacks.remove(count)
    assert state["sweeps"] > 0 and compiled.stats().replays == 1


def test_a_large_registry_is_guarded_in_its_entries_and_in_the_users_code():
    from torch.utils._pytree import SUPPORTED_NODES

    class Own:
        scale = 2.0

    registry = {**SUPPORTED_NODES, Own: (Own,)}
    assert len(registry) > 32
    function = sorus.compile(lambda x, key: x * registry[key][0].scale * len(registry), fullgraph=True)
    x, size = sorus.ones(1), len(registry)
    assert function(x, Own).item() == 2 * size
    Own.scale = 3.0
    assert function(x, Own).item() == 3 * size
    del registry[next(key for key in registry if key.__module__.startswith("torch"))]
    assert function(x, Own).item() == 3 * (size - 1)
