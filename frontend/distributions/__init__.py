"""Probability distributions."""

import re

from braze.distributions import constraints, relaxed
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
    AbsTransform,
    AffineTransform,
    CatTransform,
    ComposeTransform,
    CorrCholeskyTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
    Transform,
    TransformedDistribution,
    identity_transform,
)
from braze.distributions.constraint_registry import biject_to, transform_to
from braze.distributions.covariances import LKJCholesky, LowRankMultivariateNormal, Wishart
from braze.distributions.derived import (
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Kumaraswamy,
    LogisticNormal,
    Pareto,
    Weibull,
)
from braze.distributions.exp_family import ExponentialFamily
from braze.distributions.exponential_families import ContinuousBernoulli
from braze.distributions.specialised import FisherSnedecor, GeneralizedPareto, NegativeBinomial, VonMises
from braze.distributions import more_kl as _more_kl
from braze.compat.spellings import add_module

_IRREGULAR_MODULES = {
    "FisherSnedecor": "fishersnedecor",
    "LKJCholesky": "lkj_cholesky",
    "LowRankMultivariateNormal": "lowrank_multivariate_normal",
    "RelaxedOneHotCategorical": "relaxed_categorical",
    "StudentT": "studentT",
}


def _add_modules() -> None:
    """Let programs import each class from a module named after it, as in `distributions.normal`."""
    for name, member in list(globals().items()):
        if (
            isinstance(member, type)
            and issubclass(member, Distribution)
            and member not in (Distribution, ExponentialFamily)
        ):
            short = _IRREGULAR_MODULES.get(name) or re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
            add_module(f"{__name__}.{short}", **{name: member})


_add_modules()
vars(globals()["relaxed_bernoulli"]).update(LogitRelaxedBernoulli=relaxed.LogitRelaxedBernoulli)
vars(globals()["relaxed_categorical"]).update(ExpRelaxedCategorical=relaxed.ExpRelaxedCategorical)
__all__ = [name for name, member in globals().items() if name[0] != "_" and callable(member)]
__all__.remove("add_module")
