"""Every family's formulas beside PyTorch's, its samples beside its formulas, and the gamma functions beneath them."""

import numpy as np
import pytest
import torch
from oracle import assert_same, check, check_raises, rand, randn, tensors

import sorus


def covariance(a, b):
    return a[..., None] * a[..., None, :] + b.diag_embed()


def squashed(d, a, b):
    steps = [d.TanhTransform(cache_size=1), d.AffineTransform(b, -2.0, event_dim=1)]
    return d.TransformedDistribution(d.Normal(a / 3, b / 3), steps)


MAKERS = {
    "beta": lambda d, a, b: d.Beta(a.exp(), b),
    "binomial": lambda d, a, b: d.Binomial(40, logits=a * b),
    "cauchy": lambda d, a, b: d.Cauchy(a, b),
    "chi2": lambda d, a, b: d.Chi2(a.exp() + b),
    "dirichlet": lambda d, a, b: d.Dirichlet(a.exp() * b),
    "exponential": lambda d, a, b: d.Exponential(a.exp() * b),
    "gamma": lambda d, a, b: d.Gamma(a.exp().detach(), b),
    "geometric": lambda d, a, b: d.Geometric((a * b / 2).sigmoid()),
    "gumbel": lambda d, a, b: d.Gumbel(a, b),
    "half normal": lambda d, a, b: d.HalfNormal(a.exp() * b),
    "laplace": lambda d, a, b: d.Laplace(a, b),
    "log normal": lambda d, a, b: d.LogNormal(a, b / 4),
    "mixture": lambda d, a, b: d.MixtureSameFamily(d.Categorical(b.expand(2, 3)), d.Normal(a, b)),
    "mixture of vectors": lambda d, a, b: d.MixtureSameFamily(d.Categorical(b[:2]), d.Independent(d.Normal(a, b), 1)),
    "multinomial": lambda d, a, b: d.Multinomial(7, logits=a * b),
    "by covariance": lambda d, a, b: d.MultivariateNormal(a, covariance(a[0], b)),
    "by precision": lambda d, a, b: d.MultivariateNormal(b, precision_matrix=covariance(a, b)),
    "by factor": lambda d, a, b: d.MultivariateNormal(a, scale_tril=covariance(a, b).tril()),
    "negative binomial": lambda d, a, b: d.NegativeBinomial(b * 3, logits=a),
    "one hot": lambda d, a, b: d.OneHotCategorical(logits=a * b),
    "poisson": lambda d, a, b: d.Poisson(a.exp() * b),
    "squashed": squashed,
    "student": lambda d, a, b: d.StudentT(b + 8, a, b),
    "transformed": lambda d, a, b: d.TransformedDistribution(
        d.Normal(a, 1), [d.SoftplusTransform(), d.PowerTransform(-b), d.ExpTransform().inv, d.SigmoidTransform()]
    ),
}
PARAMETERS = randn(2, 3, dtype=np.float64), rand(3, low=0.5, high=2, dtype=np.float64)
each_maker = pytest.mark.parametrize("name", MAKERS)


def made(fw, name):
    return MAKERS[name](fw.distributions, *tensors(fw, PARAMETERS, grad=True))


def defined(formula, *args):
    try:
        return formula(*args) is not None
    except NotImplementedError:
        return False


@each_maker
def test_formulas_and_their_gradients(name):
    sorus.manual_seed(0)
    values = made(sorus, name).sample((4,)).numpy()
    formulas = [
        lambda d, p, q, x: p.log_prob(x),
        lambda d, p, q, x: p.expand((4, *p.batch_shape)).log_prob(x[0]),
        lambda d, p, q, x: p.entropy(),
        lambda d, p, q, x: p.mean,
        lambda d, p, q, x: p.mode,
        lambda d, p, q, x: p.variance,
        lambda d, p, q, x: p.icdf(x.sigmoid().clamp(0.1, 0.9)),
        lambda d, p, q, x: p.enumerate_support(),
        lambda d, p, q, x: d.kl_divergence(p, q),
        lambda d, p, q, x: p.cdf(x) if name not in ("chi2", "mixture of vectors") else None,
    ]

    def evaluate(fw, a, b):
        d = fw.distributions
        operands = d, MAKERS[name](d, a, b), MAKERS[name](d, a / 2, b * 1.5), fw.tensor(values)
        if not evaluate.chosen:
            evaluate.chosen = [formula for formula in formulas if defined(formula, *operands)]
        return [formula(*operands) for formula in evaluate.chosen]

    evaluate.chosen = None
    evaluate(torch, *tensors(torch, PARAMETERS))
    check(evaluate, *PARAMETERS, strides=False, meta=False, tol=1e-5)


@each_maker
def test_samples_follow_the_distribution(name):
    sorus.manual_seed(0)
    p = made(sorus, name)
    samples = p.sample((50, 200))
    assert samples.shape == (50, 200, *p.batch_shape, *p.event_shape) and not samples.requires_grad
    assert p.has_rsample == made(torch, name).has_rsample and (not p.has_rsample or p.rsample().requires_grad)
    torch.manual_seed(0)
    theirs = made(torch, name).sample((10000,)).numpy()
    for level in np.quantile(theirs, [0.1, 0.5, 0.9], axis=0):
        np.testing.assert_allclose((samples.numpy() <= level).mean((0, 1)), (theirs <= level).mean(0), atol=0.03)


@pytest.mark.parametrize("name", ["beta", "by covariance", "binomial", "squashed", "mixture", "multinomial"])
def test_compiled_samples_are_eager_ones(name):
    def draw(a, b):
        p = MAKERS[name](sorus.distributions, a, b)
        x = p.rsample((3,)) if p.has_rsample else p.sample((3,))
        return x.detach(), sorus.autograd.grad(p.log_prob(x).sum(), [a, b])

    def three_calls(function):
        sorus.manual_seed(0)
        return [function(*tensors(sorus, PARAMETERS, grad=True)) for _ in range(3)]

    sorus.testing.assert_close(three_calls(sorus.compile(draw, fullgraph=True)), three_calls(draw))
    assert draw(*tensors(sorus, PARAMETERS, grad=True, device="meta"))[0].is_meta


def test_divergences_between_families():
    def both_ways(fw, a, b):
        d = fw.distributions
        p, q = d.Normal(a, b), d.Laplace(b, a.exp())
        return d.kl_divergence(p, q), d.kl_divergence(q, p)

    check(both_ways, *PARAMETERS)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda d, t: d.Gamma(0, 1),
        lambda d, t: d.Beta(1, 1).log_prob(t(1.5)),
        lambda d, t: d.Dirichlet(t([1.0, 1.0])).log_prob(t([0.5, 0.6])),
        lambda d, t: d.Binomial(3, 0.5).log_prob(t(4.0)),
        lambda d, t: d.Poisson(1).log_prob(t(0.5)),
        lambda d, t: d.LogNormal(0, 1).log_prob(t(0.0)),
        lambda d, t: d.Multinomial(2, t([1.0, 1.0])).log_prob(t([2.0, 1.0])),
        lambda d, t: d.OneHotCategorical(t([1.0, 1.0])).log_prob(t([1.0, 1.0])),
        lambda d, t: d.MultivariateNormal(t([0.0, 0.0]), t([[1.0, 2.0], [2.0, 1.0]])),
        lambda d, t: d.MultivariateNormal(t([0.0, 0.0]), scale_tril=t([[1.0, 2.0], [0.0, 1.0]])),
        lambda d, t: d.MultivariateNormal(t([0.0]), t([[1.0]])).log_prob(t([0.0, 0.0])),
        lambda d, t: d.MixtureSameFamily(d.Categorical(t([1.0, 1.0])), d.Normal(t([0.0, 0.0, 0.0]), 1)),
    ],
)
def test_bad_input(misuse):
    check_raises(lambda fw: misuse(fw.distributions, fw.tensor))


def test_incomplete_gamma():
    shapes = np.float64([1e-3, 0.5, 1, 3, 19.5, 150, 4e4, 9e5, 3e6, 1e10])[:, None]
    points = shapes * (1 + np.float64([-0.99, -0.5, 0, 0.1, 2, 6]) / np.sqrt(np.maximum(shapes, 1)))
    check(lambda fw, a, x: (fw.igamma(a, x), fw.igammac(a, x)), shapes, points, order=0, tol=1e-8)
    check(
        lambda fw, a, x: (a.detach().igamma(x), fw.special.gammaincc(a.detach(), x)),
        shapes[:5],
        points[:5],
        order=2,
        tol=1e-8,
    )
    edges = np.float32([-1, 0, 2, np.inf])
    check(lambda fw, a, x: (fw.igamma(a, x), fw.igammac(a, x)), edges[:, None], edges, order=0)


def test_a_gamma_sample_keeps_its_quantile_as_the_shape_changes():
    sorus.manual_seed(0)
    shape = sorus.tensor([0.1, 0.9, 1, 2, 7.5, 300, 5e6], dtype=sorus.float64).repeat(20).requires_grad_()
    sample = sorus.distributions.Gamma(shape, 1).rsample()
    a, x = torch.tensor(shape.detach().numpy()), torch.tensor(sample.detach().numpy())
    step = a.sqrt() * 1e-5
    change = (torch.igamma(a + step, x) - torch.igamma(a - step, x)) / (2 * step)
    expected = -change / torch.distributions.Gamma(a, 1).log_prob(x).exp()
    assert_same(sorus.autograd.grad(sample.sum(), shape), expected, tol=1e-4)
