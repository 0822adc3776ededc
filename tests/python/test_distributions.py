"""Distributions: their formulas beside PyTorch's, and their samples beside their formulas."""

import math

import numpy as np
import pytest
from oracle import check, check_raises, rand, randn

import sorus

MAKERS = {
    "categorical logits": lambda d, a, b: d.Categorical(logits=a * b),
    "categorical probs": lambda d, a, b: d.Categorical(a.exp() * b),
    "bernoulli logits": lambda d, a, b: d.Bernoulli(logits=a * b),
    "bernoulli probs": lambda d, a, b: d.Bernoulli((a * b).sigmoid()),
    "normal": lambda d, a, b: d.Normal(a, b),
    "uniform": lambda d, a, b: d.Uniform(a - 9 * b, 9 * b),
    "independent": lambda d, a, b: d.Independent(d.Normal(a, b), 1),
    "independent in nothing": lambda d, a, b: d.Independent(d.Normal(a, b), 0),
}
PARAMETERS = randn(2, 3), rand(3, low=0.5, high=2)
each_maker = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@each_maker
def test_formulas_and_their_gradients(make):
    def formulas(fw, a, b):
        p, q = make(fw.distributions, a, b), make(fw.distributions, a / 2, b * 1.5)
        shape = p.sample((4,)).shape
        values = (fw.arange(shape.numel(), device=a.device) % 3 % 2).view(shape).float()
        kl = fw.distributions.kl_divergence(p, q)
        return p.log_prob(values), p.log_prob(values[0, :1]), p.entropy(), p.perplexity(), kl

    check(formulas, *PARAMETERS)


@each_maker
def test_samples_follow_the_distribution(make):
    sorus.manual_seed(0)
    p = make(sorus.distributions, *(sorus.tensor(x, requires_grad=True) for x in PARAMETERS))
    samples = p.sample((100, 100))
    assert samples.shape == (100, 100, *p.batch_shape, *p.event_shape) and not samples.requires_grad
    assert p.sample().shape == samples.shape[2:]
    assert sorus.allclose(-p.log_prob(samples).mean((0, 1)), p.entropy(), atol=0.05)
    if samples.is_floating_point():
        assert ((samples.mean((0, 1)) - p.mean).abs() < 0.05 * p.stddev).all()
        assert sorus.allclose(samples.var((0, 1)), p.variance, rtol=0.15)
    else:
        assert sorus.allclose(sorus.nn.functional.one_hot(samples, 3).float().mean((0, 1)), p.probs, atol=0.02)
    if p.has_rsample:
        assert p.rsample().requires_grad


@pytest.mark.parametrize("name", ["Normal", "Uniform"])
def test_cumulative_functions_with_a_number_as_a_parameter(name):
    def both_ways(fw, first, shares):
        p = getattr(fw.distributions, name)(first, 5)
        return p.icdf(shares), p.cdf(shares + 3)

    check(both_ways, randn(3, dtype=np.float64), rand(2, 3, dtype=np.float64))


def test_modes():
    check(lambda fw, x: fw.distributions.Categorical(logits=x).mode, randn(4, 3))
    check(lambda fw: fw.distributions.Bernoulli(fw.tensor([0.2, 0.5, 0.7])).mode)


def test_a_masked_choice_is_never_drawn_and_leaves_everything_finite():
    logits = sorus.tensor([0.0, 1.0, 0.0], requires_grad=True)
    p = sorus.distributions.Categorical(logits=logits.masked_fill(logits == 1, -math.inf))
    with sorus.no_grad():  # the first use of `probs`, which the entropy must still differentiate
        assert (p.sample((1000,)) != 1).all()
    assert p.probs.requires_grad
    even = sorus.distributions.Categorical(sorus.ones(3))
    results = [p.entropy(), sorus.distributions.kl_divergence(p, even)]
    assert [x.item() for x in results] == pytest.approx([math.log(2), math.log(1.5)])
    assert sorus.distributions.kl_divergence(even, p) == math.inf
    assert sorus.autograd.grad(sum(results) * 100, logits)[0].abs().max() < 1e-4


def test_a_policy_gradient_finds_the_best_arm():
    sorus.manual_seed(0)
    logits, rewards = sorus.zeros(3, requires_grad=True), sorus.tensor([0.0, 1.0, 0.2])
    optimizer = sorus.optim.SGD([logits], lr=2.0)
    for _ in range(50):
        policy = sorus.distributions.Categorical(logits=logits)
        actions = policy.sample((16,))
        optimizer.zero_grad()
        (-policy.log_prob(actions) * rewards[actions]).mean().backward()
        optimizer.step()
    assert policy.probs[1] > 0.9


@pytest.mark.parametrize(
    "misuse",
    [
        lambda d, t: d.Categorical(),
        lambda d, t: d.Categorical(t([1.0]), t([1.0])),
        lambda d, t: d.Categorical(t(1.0)),
        lambda d, t: d.Categorical(t([-1.0, 2.0])),
        lambda d, t: d.Categorical(t([0.0, 0.0])),
        lambda d, t: d.Categorical(logits=t([math.nan, 0.0])),
        lambda d, t: d.Categorical(t([1.0, 1.0])).log_prob(t(2)),
        lambda d, t: d.Categorical(t([1.0, 1.0])).log_prob(t(0.5)),
        lambda d, t: d.Bernoulli(1.5),
        lambda d, t: d.Bernoulli(0.5).log_prob(t(0.5)),
        lambda d, t: d.Normal(0, 0),
        lambda d, t: d.Normal(math.nan, 1),
        lambda d, t: d.Normal(0, 1).log_prob(0.5),
        lambda d, t: d.Normal(t([0.0, 0.0]), 1).log_prob(t([0.0, 0.0, 0.0])),
        lambda d, t: d.Uniform(1, 0),
        lambda d, t: d.Uniform(t([0.0, 3.0]), 4).log_prob(t(2.0)),
        lambda d, t: d.Independent(d.Normal(0, 1), 1),
        lambda d, t: d.Bernoulli(0.5).rsample(),
        lambda d, t: d.kl_divergence(d.Normal(0, 1), d.Categorical(t([1.0]))),
    ],
)
def test_bad_input(misuse):
    check_raises(lambda fw: misuse(fw.distributions, fw.tensor))


def test_checks_can_be_switched_off():
    check(lambda fw: fw.distributions.Uniform(0, 2, validate_args=False).log_prob(fw.tensor([-1.0, 1.0, 2.0])))
