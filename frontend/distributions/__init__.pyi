# Written by `make stubs`.
# ruff: noqa
# fmt: off
# mypy: disable-error-code=override
from . import constraints as constraints
from . import continuous as continuous
from . import discrete as discrete
from . import distribution as distribution
from . import gamma_family as gamma_family
from . import joint as joint
from . import kl as kl
from . import relaxed as relaxed
from . import transforms as transforms
from . import utils as utils
from braze.distributions.continuous import Cauchy as Cauchy
from braze.distributions.continuous import Exponential as Exponential
from braze.distributions.continuous import Gumbel as Gumbel
from braze.distributions.continuous import Laplace as Laplace
from braze.distributions.continuous import LogNormal as LogNormal
from braze.distributions.continuous import Normal as Normal
from braze.distributions.continuous import Uniform as Uniform
from braze.distributions.discrete import Bernoulli as Bernoulli
from braze.distributions.discrete import Binomial as Binomial
from braze.distributions.discrete import Categorical as Categorical
from braze.distributions.discrete import Geometric as Geometric
from braze.distributions.discrete import Multinomial as Multinomial
from braze.distributions.discrete import OneHotCategorical as OneHotCategorical
from braze.distributions.discrete import Poisson as Poisson
from braze.distributions.distribution import Distribution as Distribution
from braze.distributions.gamma_family import Beta as Beta
from braze.distributions.gamma_family import Chi2 as Chi2
from braze.distributions.gamma_family import Dirichlet as Dirichlet
from braze.distributions.gamma_family import Gamma as Gamma
from braze.distributions.gamma_family import StudentT as StudentT
from braze.distributions.joint import Independent as Independent
from braze.distributions.joint import MixtureSameFamily as MixtureSameFamily
from braze.distributions.joint import MultivariateNormal as MultivariateNormal
from braze.distributions.kl import kl_divergence as kl_divergence
from braze.distributions.kl import register_kl as register_kl
from braze.distributions.relaxed import OneHotCategoricalStraightThrough as OneHotCategoricalStraightThrough
from braze.distributions.relaxed import RelaxedBernoulli as RelaxedBernoulli
from braze.distributions.relaxed import RelaxedOneHotCategorical as RelaxedOneHotCategorical
from braze.distributions.transforms import AffineTransform as AffineTransform
from braze.distributions.transforms import ExpTransform as ExpTransform
from braze.distributions.transforms import SigmoidTransform as SigmoidTransform
from braze.distributions.transforms import TanhTransform as TanhTransform
from braze.distributions.transforms import Transform as Transform
from braze.distributions.transforms import TransformedDistribution as TransformedDistribution
