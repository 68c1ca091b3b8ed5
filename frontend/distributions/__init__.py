"""Probability distributions."""

import re

from braze.distributions import constraints
from braze.distributions.continuous import Cauchy, Exponential, Gumbel, Laplace, LogNormal, Normal, Uniform
from braze.distributions.discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Geometric,
    Multinomial,
    OneHotCategorical,
    Poisson,
)
from braze.distributions.distribution import Distribution
from braze.distributions.gamma_family import Beta, Chi2, Dirichlet, Gamma, StudentT
from braze.distributions.joint import Independent, MixtureSameFamily, MultivariateNormal
from braze.distributions.kl import kl_divergence, register_kl
from braze.distributions.relaxed import (
    OneHotCategoricalStraightThrough,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
)
from braze.distributions.transforms import (
    AffineTransform,
    ExpTransform,
    SigmoidTransform,
    TanhTransform,
    Transform,
    TransformedDistribution,
)
from braze.compat.spellings import add_module


def _add_modules() -> None:
    """Let programs import each class from a module named after it, as in `distributions.normal`."""
    for name, member in list(globals().items()):
        if isinstance(member, type) and issubclass(member, Distribution) and member is not Distribution:
            short = "studentT" if member is StudentT else re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
            add_module(f"{__name__}.{short}", **{name: member})


_add_modules()
