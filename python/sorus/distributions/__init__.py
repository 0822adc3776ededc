"""The probability distributions that policies, variational models and samplers use."""

from sorus.distributions.bernoulli import Bernoulli
from sorus.distributions.categorical import Categorical
from sorus.distributions.distribution import Distribution
from sorus.distributions.independent import Independent
from sorus.distributions.kl import kl_divergence, register_kl
from sorus.distributions.normal import Normal
from sorus.distributions.uniform import Uniform

__all__ = [
    "Bernoulli", "Categorical", "Distribution", "Independent", "Normal", "Uniform", "kl_divergence", "register_kl",
]  # fmt: skip
