"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import sorus
from sorus import Tensor
from sorus.distributions._families import log_beta
from sorus.distributions.bernoulli import Bernoulli
from sorus.distributions.beta import Beta
from sorus.distributions.binomial import Binomial
from sorus.distributions.categorical import Categorical
from sorus.distributions.cauchy import Cauchy
from sorus.distributions.dirichlet import Dirichlet
from sorus.distributions.distribution import Distribution
from sorus.distributions.exponential import Exponential
from sorus.distributions.gamma import Gamma
from sorus.distributions.geometric import Geometric
from sorus.distributions.gumbel import EULER, Gumbel
from sorus.distributions.half_normal import HalfNormal
from sorus.distributions.independent import Independent
from sorus.distributions.laplace import Laplace
from sorus.distributions.multivariate_normal import MultivariateNormal
from sorus.distributions.normal import Normal
from sorus.distributions.one_hot_categorical import OneHotCategorical
from sorus.distributions.poisson import Poisson
from sorus.distributions.transformed_distribution import TransformedDistribution
from sorus.distributions.uniform import Uniform
from sorus.nn.functional import logsigmoid

Formula = Callable[[Any, Any], Tensor]

_FORMULAS: dict[tuple[type, type], Formula] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """A decorator that gives `kl_divergence` its formula for two classes and their subclasses."""

    def register(formula: Formula) -> Formula:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q), for each distribution of the batch."""
    for types in itertools.product(type(p).__mro__, type(q).__mro__):
        if types in _FORMULAS:
            return _FORMULAS[types](p, q)
    raise NotImplementedError(f"kl_divergence: no formula for {type(p).__name__} and {type(q).__name__}")


def _terms(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """`p * log(p / q)`. An outcome that `p` rules out adds nothing, to the gradient either."""
    is_possible = p != 0
    return (p * sorus.where(is_possible, log_ratio, 0.0)).masked_fill(is_possible & (q == 0), sorus.inf)


@register_kl(Categorical, Categorical)
def _between_categoricals(p: Categorical, q: Categorical) -> Tensor:
    return _terms(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _between_bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = _terms(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return ones + _terms(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(Normal, Normal)
def _between_normals(p: Normal, q: Normal) -> Tensor:
    spread, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (spread.square() + shift.square() - 1) / 2 - spread.log()


@register_kl(Uniform, Uniform)
def _between_uniforms(p: Uniform, q: Uniform) -> Tensor:
    return sorus.where((q.low <= p.low) & (p.high <= q.high), q.entropy() - p.entropy(), sorus.inf)


@register_kl(Independent, Independent)
def _between_independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: the two Independents must reinterpret equally many dimensions")
    return p._total(kl_divergence(p.base_dist, q.base_dist))


@register_kl(OneHotCategorical, OneHotCategorical)
def _between_one_hots(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return kl_divergence(p._categorical, q._categorical)


@register_kl(Dirichlet, Dirichlet)
def _between_dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    shift = ((p.concentration - q.concentration) * p._mean_logs()).sum(-1)
    return shift + log_beta(q.concentration) - log_beta(p.concentration)


@register_kl(Beta, Beta)
def _between_betas(p: Beta, q: Beta) -> Tensor:
    return kl_divergence(p._pair, q._pair)


@register_kl(Gamma, Gamma)
def _between_gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + b.lgamma() - a.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Exponential, Exponential)
def _between_exponentials(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - 1 - ratio.log()


@register_kl(Laplace, Laplace)
def _between_laplaces(p: Laplace, q: Laplace) -> Tensor:
    spread, shift = p.scale / q.scale, (p.loc - q.loc).abs()
    return spread * (-shift / p.scale).exp() + shift / q.scale - spread.log() - 1


@register_kl(Laplace, Normal)
def _laplace_from_normal(p: Laplace, q: Normal) -> Tensor:
    return (p.variance + (p.loc - q.loc).square()) / (2 * q.variance) + q.entropy() - 0.5 - p.entropy()


@register_kl(Normal, Laplace)
def _normal_from_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    distance = p.scale * math.sqrt(2) * ((-z.square()).exp() / math.sqrt(math.pi) + z * z.erf())
    return distance / q.scale + q.entropy() - 1 - p.entropy()


@register_kl(Cauchy, Cauchy)
def _between_cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale + q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log()


@register_kl(Gumbel, Gumbel)
def _between_gumbels(p: Gumbel, q: Gumbel) -> Tensor:
    spread, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return shift + EULER * (spread - 1) + ((1 + spread).lgamma() - shift).exp() - spread.log() - 1


@register_kl(Poisson, Poisson)
def _between_poissons(p: Poisson, q: Poisson) -> Tensor:
    return _terms(p.rate, q.rate, p.rate.log() - q.rate.log()) - p.rate + q.rate


@register_kl(Geometric, Geometric)
def _between_geometrics(p: Geometric, q: Geometric) -> Tensor:
    return -p.entropy() - q.probs.log() - sorus.special.xlog1py(p.mean, -q.probs)


@register_kl(Binomial, Binomial)
def _between_binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("kl_divergence: no formula for a Binomial with fewer trials than the other")
    one_trial = kl_divergence(Bernoulli(logits=p.logits), Bernoulli(logits=q.logits))
    return (p.total_count * one_trial).masked_fill(p.total_count > q.total_count, sorus.inf)


@register_kl(MultivariateNormal, MultivariateNormal)
def _between_multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes {list(p.event_shape)} and {list(q.event_shape)} differ")
    squares = q._whitened_squares(p._factor) + q._whitened_squares((p.loc - q.loc).unsqueeze(-1))
    return (squares - p.event_shape[0]) / 2 + q._log_scale() - p._log_scale()


@register_kl(HalfNormal, HalfNormal)
def _between_half_normals(p: HalfNormal, q: HalfNormal) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(TransformedDistribution, TransformedDistribution)
def _between_transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    pairs = itertools.zip_longest(p.transforms, q.transforms)
    if p.event_shape != q.event_shape or not all(a and b and a.bijective and a._is_same(b) for a, b in pairs):
        raise NotImplementedError("kl_divergence: the two distributions must have the same invertible transforms")
    return kl_divergence(p.base_dist, q.base_dist)
