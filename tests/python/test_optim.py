"""Optimizers, schedulers and gradient clipping against PyTorch's."""

import copy

import numpy as np
import pytest
import torch
from oracle import assert_same, check_raises, randn, tensors

import sorus

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "dampening": 0.3, "maximize": True}),
    ("Adam", {"weight_decay": 0.1, "foreach": True}),
    ("Adam", {"amsgrad": True, "betas": (0.5, 0.6), "maximize": True}),
    ("AdamW", {"fused": True}),
    ("RMSprop", {}),
    ("RMSprop", {"centered": True, "momentum": 0.5, "weight_decay": 0.1, "alpha": 0.9}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adadelta", {"rho": 0.8, "weight_decay": 0.1, "maximize": True}),
    ("Adamax", {"betas": (0.5, 0.6), "weight_decay": 0.1}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "momentum_decay": 0.5}),
    ("NAdam", {"betas": (0.0, 0.9)}),
    ("RAdam", {"weight_decay": 0.1}),
]


def parameters(fw):
    return tensors(fw, [randn(3, 4), randn(37), randn()], grad=True)


def optimizer_for(fw, name, options):
    first, *rest = parameters(fw)
    return getattr(fw.optim, name)([{"params": first, "lr": 0.1}, {"params": rest}], lr=0.02, **options)


def train(optimizer, steps):
    """The last parameter has no gradient on every other step."""
    params = [param for group in optimizer.param_groups for param in group["params"]]

    def closure():
        optimizer.zero_grad()
        loss = sum((param * (step + 1)).sin().sum() for param in params[: 2 + step % 2])
        loss.backward()
        return loss

    losses = []
    for step in steps:  # noqa: B007
        losses.append(optimizer.step(closure))
    return losses, params


def converted(value):
    if isinstance(value, dict):
        return {key: converted(part) for key, part in value.items()}
    return sorus.from_numpy(value.numpy()) if isinstance(value, torch.Tensor) else value


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_steps_and_state(name, options, tmp_path):
    ours, theirs = (optimizer_for(fw, name, options) for fw in (sorus, torch))
    assert_same(train(ours, range(3)), train(theirs, range(3)))
    state, expected = ours.state_dict(), copy.deepcopy(theirs.state_dict())
    assert state["param_groups"] == expected["param_groups"] and repr(ours) == repr(theirs)
    for number, entries in expected["state"].items():
        assert_same([state["state"][number][key] for key in entries], list(entries.values()))

    sorus.save(state, tmp_path / "state.safetensors")
    resumed = [copy.deepcopy(ours)]
    for source in (state, sorus.load(tmp_path / "state.safetensors"), converted(expected)):
        resumed.append(copy.deepcopy(ours))
        resumed[-1].state.clear()
        resumed[-1].param_groups[0]["lr"] = 5.0
        resumed[-1].load_state_dict(source)
    later = train(theirs, range(3, 5))
    for optimizer in (ours, *resumed):
        assert_same(train(optimizer, range(3, 5)), later, tol=1e-4)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_a_step_reads_no_values(name, options):
    layer = sorus.nn.Linear(3, 2, device="meta")
    optimizer = getattr(sorus.optim, name)(layer.parameters(), **options)
    for _ in range(2):
        layer(sorus.empty(4, 3, device="meta")).sum().backward()
        assert sorus.nn.utils.clip_grad_norm_(layer.parameters(), 1.0).is_meta
        optimizer.step()
    assert all(value.is_meta for state in optimizer.state.values() for value in state.values())


def test_radam_after_its_warm_up():
    options = {"betas": (0.8, 0.9), "eps": 0.1, "weight_decay": 0.1, "decoupled_weight_decay": True}
    assert_same(*(train(optimizer_for(fw, "RAdam", options), range(9)) for fw in (sorus, torch)), tol=1e-4)


def test_a_subclass_with_hooks():
    def run(fw):
        class Signs(fw.optim.Optimizer):
            @fw.no_grad()
            def step(self, closure):
                with fw.enable_grad():
                    loss = closure()
                for group in self.param_groups:
                    for param in (p for p in group["params"] if p.grad is not None):
                        count = self.state[param]["count"] = self.state[param].get("count", 0) + 1
                        param.sub_(param.grad.sign(), alpha=group["lr"] / count)
                return loss

        optimizer, log = Signs(zip("abc", parameters(fw)), {"lr": 0.1}), []
        optimizer.register_step_pre_hook(lambda _, args, kwargs: log.append(len(args)))
        with optimizer.register_step_post_hook(lambda *_: log.append("after")):
            train(optimizer, range(2))
        optimizer.load_state_dict(optimizer.state_dict())
        return train(optimizer, range(2)), log, optimizer.state_dict()

    assert_same(run(sorus), run(torch))


@pytest.mark.parametrize(
    "fn",
    [
        lambda fw, p: fw.optim.SGD([]),
        lambda fw, p: fw.optim.SGD(p),
        lambda fw, p: fw.optim.SGD([1.0]),
        lambda fw, p: fw.optim.SGD([p.requires_grad_() * 2]),
        lambda fw, p: fw.optim.SGD([{"params": p}, {"params": [p]}]),
        lambda fw, p: fw.optim.SGD([{"params": {p}}]),
        lambda fw, p: fw.optim.SGD([p], nesterov=True),
        lambda fw, p: fw.optim.Adam([p], lr=-1),
        lambda fw, p: fw.optim.Adam([p], betas=(0.9, 1.0)),
        lambda fw, p: fw.optim.Adam([p]).load_state_dict(fw.optim.Adam([p, p.clone()]).state_dict()),
        lambda fw, p: fw.optim.lr_scheduler.StepLR(fw.optim.SGD([p]), 2, last_epoch=3),
        lambda fw, p: fw.optim.lr_scheduler.LambdaLR(fw.optim.SGD([p]), [abs, abs]),
        lambda fw, p: fw.optim.lr_scheduler.OneCycleLR(fw.optim.SGD([p]), 0.1),
        lambda fw, p: [s.step() for s in [fw.optim.lr_scheduler.OneCycleLR(fw.optim.SGD([p]), 0.1, 5)] * 6],
    ],
)
def test_misuse(fn):
    check_raises(fn, randn(2))


SCHEDULERS = {
    "lambda": lambda s, o, **k: s.LambdaLR(o, [lambda e: 0.9**e, lambda e: 1 / (e + 1)], **k),
    "multiplicative": lambda s, o, **k: s.MultiplicativeLR(o, lambda e: 0.9, **k),
    "step": lambda s, o, **k: s.StepLR(o, 3, 0.5, **k),
    "multistep": lambda s, o, **k: s.MultiStepLR(o, [0, 4, 4, 9], 0.5, **k),
    "constant": lambda s, o, **k: s.ConstantLR(o, 0.25, 9, **k),
    "linear": lambda s, o, **k: s.LinearLR(o, 0.5, 0.0, 12, **k),
    "exponential": lambda s, o, **k: s.ExponentialLR(o, 0.8, **k),
    "polynomial": lambda s, o, **k: s.PolynomialLR(o, 12, 2.0, **k),
    "cosine": lambda s, o, **k: s.CosineAnnealingLR(o, 5, 0.001, **k),
    "restarts": lambda s, o, **k: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.001, **k),
    "cyclic": lambda s, o, **k: s.CyclicLR(o, 0.01, [0.1, 0.2], 2, 3, "triangular2", **k),
    "cyclic_exp": lambda s, o, **k: s.CyclicLR(o, 0.01, 0.1, 3, mode="exp_range", gamma=0.9, **k),
    "cyclic_fn": lambda s, o, **k: s.CyclicLR(o, 0.01, 0.1, 2, scale_fn=lambda c: 1 / c, cycle_momentum=False, **k),
    "one_cycle": lambda s, o, **k: s.OneCycleLR(o, [0.5, 0.1], epochs=4, steps_per_epoch=6, **k),
    "three_phases": lambda s, o, **k: s.OneCycleLR(o, 0.5, 21, anneal_strategy="linear", three_phase=True, **k),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.1, 3), s.StepLR(o, 2, 0.9)]),
    "sequential": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 9), s.ConstantLR(o)], [5, 12]
    ),
    "chain_first": lambda s, o: s.SequentialLR(
        o, [SCHEDULERS["chained"](s, o), s.CosineAnnealingWarmRestarts(o, 4)], [6]
    ),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=2, threshold=0.05, min_lr=0.015),
    "plateau_max": lambda s, o: s.ReduceLROnPlateau(o, "max", patience=2, threshold=0.5, threshold_mode="abs"),
}


def follow(scheduler, epochs):
    rows = []
    for epoch in epochs:
        groups = scheduler.optimizer.param_groups
        assert scheduler.get_last_lr() == [group["lr"] for group in groups]
        rows.append([(group["lr"], group.get("momentum", 0), *group.get("betas", ())) for group in groups])
        scheduler.step(*([abs(epoch - 6.0) + 1] if "Plateau" in type(scheduler).__name__ else []))
    return rows


def scheduled(fw, name, optimizer):
    return SCHEDULERS[name](fw.optim.lr_scheduler, optimizer_for(fw, optimizer, {}))


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_schedule_across_a_checkpoint(name, optimizer, tmp_path):
    first, second = scheduled(sorus, name, optimizer), scheduled(sorus, name, optimizer)
    rates = follow(first, range(8))
    sorus.save({"optimizer": first.optimizer.state_dict(), "scheduler": first.state_dict()}, tmp_path / "state")
    state = sorus.load(tmp_path / "state")
    second.optimizer.load_state_dict(state["optimizer"])
    second.load_state_dict(state["scheduler"])
    expected = follow(scheduled(torch, name, optimizer), range(20))
    np.testing.assert_allclose(rates + follow(second, range(8, 20)), expected, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("name", list(SCHEDULERS)[: list(SCHEDULERS).index("chained")])
def test_resuming_and_jumping_by_epoch(name):
    def run(fw):
        first = scheduled(fw, name, "SGD")
        follow(first, range(8))
        second = SCHEDULERS[name](fw.optim.lr_scheduler, first.optimizer, last_epoch=8)
        rates = follow(second, range(5))
        second.step(10.5 if name == "restarts" else 7)
        return rates + follow(second, range(3))

    np.testing.assert_allclose(run(sorus), run(torch), rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize(
    "clip",
    [
        lambda utils, params: utils.clip_grad_norm_(iter(params), 1.5),
        lambda utils, params: utils.clip_grad_norm_(params, 100),
        lambda utils, params: utils.clip_grad_norm_(params, 0.5, "inf"),
        lambda utils, params: utils.clip_grad_norm_(params[0], 0.5, 1, error_if_nonfinite=True),
        lambda utils, params: utils.clip_grad_norm_(params[2:], 1),
        lambda utils, params: utils.clip_grad_value_(params, 0.5),
        lambda utils, params: utils.vector_to_parameters(utils.parameters_to_vector(params).flip(0), params),
    ],
)
def test_utilities(clip):
    def run(fw):
        params = parameters(fw)
        sum(param.square().sum() for param in params[:2]).backward()
        return clip(fw.nn.utils, params), params, [param.grad for param in params]

    assert_same(run(sorus), run(torch))


def test_clipping_can_refuse_nan():
    param = sorus.ones(2, requires_grad=True)
    param.grad = sorus.tensor([1.0, float("nan")])
    with pytest.raises(RuntimeError, match="non-finite"):
        sorus.nn.utils.clip_grad_norm_(param, 1, error_if_nonfinite=True)
