"""A top-k mixture of experts trains as in PyTorch, whichever usual way it routes its tokens."""

import pytest
import torch
from oracle import assert_same, randn

import sorus

EXPERTS, TOP, WIDTH, CAPACITY = 4, 2, 8, 7


def by_selection(fw, experts, x, gates, chosen):
    """Each expert gets exactly its tokens, so sizes depend on the data."""
    out = fw.zeros_like(x)
    for number, expert in enumerate(experts):
        token, rank = fw.where(chosen == number)
        out.index_add_(0, token, expert(x[token]) * gates[token, rank, None])
    return out


def by_capacity(fw, experts, x, gates, chosen):
    """Each expert has a fixed number of slots. The tokens that overflow go to a spare slot, which is dropped."""
    wanted, spare = chosen.flatten(), EXPERTS * CAPACITY
    place = fw.nn.functional.one_hot(wanted, EXPERTS).cumsum(0).gather(1, wanted[:, None])[:, 0] - 1
    slot = fw.where(place < CAPACITY, wanted * CAPACITY + place, spare)
    queues = x.new_zeros(spare + 1, WIDTH).index_add(0, slot, x.repeat_interleave(TOP, 0)).split(CAPACITY)
    results = fw.cat([*(expert(queue) for expert, queue in zip(experts, queues)), x.new_zeros(1, WIDTH)])
    return (results[slot].view(-1, TOP, WIDTH) * gates[..., None]).sum(1)


def build(nn):
    experts = [nn.Sequential(nn.Linear(WIDTH, 16), nn.GELU(), nn.Linear(16, WIDTH)) for _ in range(EXPERTS)]
    return nn.ModuleDict({"router": nn.Linear(WIDTH, EXPERTS), "experts": nn.ModuleList(experts)})


def train(fw, model, route, wrap=lambda step: step):
    optimizer = fw.optim.AdamW(model.parameters(), 0.03, eps=1e-4)

    @wrap
    def step(x):
        scores = model["router"](x).softmax(-1)
        gates, chosen = scores.topk(TOP)
        out = route(fw, model["experts"], x, gates / gates.sum(-1, keepdim=True), chosen)
        load = fw.nn.functional.one_hot(chosen, EXPERTS).float().mean((0, 1))
        loss = fw.nn.functional.mse_loss(out, x.sin()) + 0.01 * EXPERTS * (load * scores.mean(0)).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    losses = [step(fw.tensor(randn(12, WIDTH, seed=seed % 3))) for seed in range(15)]
    assert losses[-3] < losses[0] / 2
    return (losses, list(model.parameters())), step


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("route", [by_selection, by_capacity])
@pytest.mark.filterwarnings("ignore:.*eagerly")
def test_training(route, compiled):
    torch.manual_seed(0)
    ours, theirs = build(sorus.nn), build(torch.nn)
    ours.load_state_dict({key: sorus.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    wrap = [sorus.compile(fullgraph=route is by_capacity)] if compiled else []
    result, step = train(sorus, ours, route, *wrap)
    assert_same(result, train(torch, theirs, route)[0], tol=2e-4)
    if compiled and route is by_capacity:
        assert (step.stats().traces, step.stats().eager_calls) == (1, 0)
