"""The probability distributions that policies, variational models and samplers use."""

from sorus.distributions import constraints as constraints, transforms as transforms, utils as utils
from sorus.distributions.bernoulli import Bernoulli as Bernoulli
from sorus.distributions.beta import Beta as Beta
from sorus.distributions.binomial import Binomial as Binomial
from sorus.distributions.categorical import Categorical as Categorical
from sorus.distributions.cauchy import Cauchy as Cauchy
from sorus.distributions.chi2 import Chi2 as Chi2
from sorus.distributions.dirichlet import Dirichlet as Dirichlet
from sorus.distributions.distribution import Distribution as Distribution
from sorus.distributions.exponential import Exponential as Exponential
from sorus.distributions.gamma import Gamma as Gamma
from sorus.distributions.geometric import Geometric as Geometric
from sorus.distributions.gumbel import Gumbel as Gumbel
from sorus.distributions.half_normal import HalfNormal as HalfNormal
from sorus.distributions.independent import Independent as Independent
from sorus.distributions.kl import kl_divergence as kl_divergence, register_kl as register_kl
from sorus.distributions.laplace import Laplace as Laplace
from sorus.distributions.log_normal import LogNormal as LogNormal
from sorus.distributions.mixture_same_family import MixtureSameFamily as MixtureSameFamily
from sorus.distributions.multinomial import Multinomial as Multinomial
from sorus.distributions.multivariate_normal import MultivariateNormal as MultivariateNormal
from sorus.distributions.negative_binomial import NegativeBinomial as NegativeBinomial
from sorus.distributions.normal import Normal as Normal
from sorus.distributions.one_hot_categorical import (
    OneHotCategorical as OneHotCategorical,
    OneHotCategoricalStraightThrough as OneHotCategoricalStraightThrough,
)
from sorus.distributions.poisson import Poisson as Poisson
from sorus.distributions.studentT import StudentT as StudentT
from sorus.distributions.transformed_distribution import TransformedDistribution as TransformedDistribution
from sorus.distributions.transforms import *  # noqa: F403
from sorus.distributions.uniform import Uniform as Uniform
