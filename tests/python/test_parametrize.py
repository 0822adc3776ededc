"""Parametrized and normalised weights."""

import copy
import pickle

import pytest
import torch
from oracle import assert_same, check_raises, randn

import sorus

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

NORMS = {
    "weight": lambda u, m: u.parametrizations.weight_norm(m),
    "whole weight": lambda u, m: u.parametrizations.weight_norm(m, dim=None),
    "older weight": lambda u, m: u.weight_norm(m, dim=2),
    "spectral": lambda u, m: u.parametrizations.spectral_norm(m, n_power_iterations=2),
    "older spectral": lambda u, m: u.spectral_norm(m),
}


def pair(normalize):
    """The same model in both frameworks."""

    def build(nn):
        layers = nn.Conv1d(2, 4, 3), nn.ConvTranspose1d(4, 3, 2)
        return nn.Sequential(*(normalize(nn.utils, layer) for layer in layers))

    torch.manual_seed(0)
    ours, theirs = build(sorus.nn), build(torch.nn)
    ours.load_state_dict({key: sorus.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    assert list(ours.state_dict()) == list(theirs.state_dict())
    return ours, theirs


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", NORMS)
def test_training(name, compiled):
    def train(fw, model):
        optimizer = fw.optim.SGD(model.parameters(), 0.05)

        def step(x):
            loss = (model(x) - model(x.flip(0))).square().mean()  # two passes before one backward, as in a GAN
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        run = sorus.compile(step, fullgraph=True) if compiled and fw is sorus else step
        losses = [run(fw.tensor(randn(3, 2, 6, seed=seed))) for seed in range(5)]
        assert run is step or run.stats().replays >= 3
        return losses, model.eval()(fw.tensor(randn(1, 2, 6))), list(model.state_dict().values())

    ours, theirs = pair(NORMS[name])
    assert_same(train(sorus, ours), train(torch, theirs), tol=1e-4)


@pytest.mark.parametrize("name", NORMS)
def test_copies_and_removal_keep_the_function(name):
    model, x, utils = pair(NORMS[name])[0], sorus.randn(1, 2, 6), sorus.nn.utils
    model(x)
    expected, copies = model.eval()(x), [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    removers = {"older weight": utils.remove_weight_norm, "older spectral": utils.remove_spectral_norm}
    for layer in model:
        removers.get(name, utils.parametrize.remove_parametrizations)(layer, "weight")
    assert sorted(model[0].state_dict()) == ["bias", "weight"] and model[0].weight.requires_grad
    for other in (model, *copies):
        sorus.testing.assert_close(other(x), expected)


@pytest.mark.parametrize("name", ["weight", "older weight"])
def test_a_compiled_module_sees_a_norm_come_and_go(name):
    layer, x, utils = sorus.nn.Conv1d(2, 2, 3), sorus.randn(1, 2, 6), sorus.nn.utils
    remove = utils.parametrize.remove_parametrizations if name == "weight" else utils.remove_weight_norm
    compiled = sorus.compile(layer, fullgraph=True)
    for change in (lambda: None, lambda: NORMS[name](utils, layer), lambda: remove(layer, "weight")) * 2:
        change()
        for param in layer.parameters():
            param.data.mul_(1.5)
        sorus.testing.assert_close(compiled(x), layer(x))


def test_older_weight_norm_states_load():
    older, newer = pair(lambda u, m: u.weight_norm(m))[0], pair(NORMS["weight"])[0]
    older[0].weight_g.data.mul_(3)
    newer.load_state_dict(older.state_dict())
    sorus.testing.assert_close(newer[0].weight, older[0].weight)


def test_initialising_reaches_a_spectrally_normalised_weight():
    layer = sorus.nn.utils.spectral_norm(sorus.nn.Linear(2, 2))
    sorus.nn.init.constant_(layer.weight, 3)
    assert (layer.weight_orig == 3).all()


def test_a_parametrization_of_ones_own():
    def run(fw):
        calls, parametrize = [], fw.nn.utils.parametrize

        class Symmetric(fw.nn.Module):
            def forward(self, x):
                calls.append(1)
                return x.triu() + x.triu(1).T

            def right_inverse(self, x):
                return x.triu()

        layer = fw.nn.Linear(3, 3, bias=False)
        original = layer.weight
        parametrize.register_parametrization(layer, "weight", Symmetric())
        layer.weight = fw.tensor(randn(3, 3))
        parametrize.register_parametrization(layer, "weight", fw.nn.Tanh())
        calls.clear()
        with parametrize.cached():
            result = layer(layer(fw.tensor(randn(2, 3))))
        result.sum().backward()
        facts = [len(calls), parametrize.is_parametrized(layer, "weight"), list(layer.state_dict())]
        parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
        return result, original.grad, layer.weight, facts, layer.weight is original, parametrize.is_parametrized(layer)

    assert_same(run(sorus), run(torch))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda nn, m: nn.utils.parametrize.register_parametrization(m, "other", nn.Tanh()),
        lambda nn, m: nn.utils.parametrize.register_parametrization(m, "weight", nn.Flatten(0)),
        lambda nn, m: nn.utils.parametrize.remove_parametrizations(m, "weight"),
        lambda nn, m: nn.utils.remove_weight_norm(m),
        lambda nn, m: nn.utils.weight_norm(nn.utils.weight_norm(m)),
        lambda nn, m: nn.utils.spectral_norm(m, n_power_iterations=0),
    ],
)
def test_misuse(misuse):
    check_raises(lambda fw: misuse(fw.nn, fw.nn.Linear(2, 2)))


def test_skip_init():
    state = sorus.get_rng_state()
    assert sorus.nn.utils.skip_init(sorus.nn.Linear, 2, 3).weight.is_cpu and sorus.equal(state, sorus.get_rng_state())
