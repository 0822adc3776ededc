"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import sorus
from sorus import Tensor
from sorus.distributions.bernoulli import Bernoulli
from sorus.distributions.categorical import Categorical
from sorus.distributions.distribution import Distribution
from sorus.distributions.independent import Independent
from sorus.distributions.normal import Normal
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
