# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Callable
from retape import Tensor
from retape._exported import distributions_constraints as _distributions_constraints
from retape._exported import distributions_transforms as _distributions_transforms
from retape._exported import distributions_utils as _distributions_utils
from retape_distributions.composite import Independent as _composite_Independent
from retape_distributions.composite import MixtureSameFamily as _composite_MixtureSameFamily
from retape_distributions.composite import TransformedDistribution as _composite_TransformedDistribution
from retape_distributions.constraints import Constraint
from retape_distributions.discrete import Bernoulli as _discrete_Bernoulli
from retape_distributions.discrete import Binomial as _discrete_Binomial
from retape_distributions.discrete import Categorical as _discrete_Categorical
from retape_distributions.discrete import Geometric as _discrete_Geometric
from retape_distributions.discrete import Multinomial as _discrete_Multinomial
from retape_distributions.discrete import OneHotCategorical as _discrete_OneHotCategorical
from retape_distributions.discrete import Poisson as _discrete_Poisson
from retape_distributions.distribution import Distribution as _distribution_Distribution
from retape_distributions.divergences import _F
from retape_distributions.location_scale import Cauchy as _location_scale_Cauchy
from retape_distributions.location_scale import Gumbel as _location_scale_Gumbel
from retape_distributions.location_scale import Laplace as _location_scale_Laplace
from retape_distributions.location_scale import Normal as _location_scale_Normal
from retape_distributions.location_scale import StudentT as _location_scale_StudentT
from retape_distributions.location_scale import Uniform as _location_scale_Uniform
from retape_distributions.multivariate import MultivariateNormal as _multivariate_MultivariateNormal
from retape_distributions.positive import Chi2 as _positive_Chi2
from retape_distributions.positive import Exponential as _positive_Exponential
from retape_distributions.positive import Gamma as _positive_Gamma
from retape_distributions.positive import HalfCauchy as _positive_HalfCauchy
from retape_distributions.positive import HalfNormal as _positive_HalfNormal
from retape_distributions.positive import LogNormal as _positive_LogNormal
from retape_distributions.positive import Weibull as _positive_Weibull
from retape_distributions.proportions import Beta as _proportions_Beta
from retape_distributions.proportions import Dirichlet as _proportions_Dirichlet
from retape_distributions.transforms import AbsTransform as _transforms_AbsTransform
from retape_distributions.transforms import AffineTransform as _transforms_AffineTransform
from retape_distributions.transforms import ComposeTransform as _transforms_ComposeTransform
from retape_distributions.transforms import ExpTransform as _transforms_ExpTransform
from retape_distributions.transforms import IndependentTransform as _transforms_IndependentTransform
from retape_distributions.transforms import LowerCholeskyTransform as _transforms_LowerCholeskyTransform
from retape_distributions.transforms import PowerTransform as _transforms_PowerTransform
from retape_distributions.transforms import ReshapeTransform as _transforms_ReshapeTransform
from retape_distributions.transforms import SigmoidTransform as _transforms_SigmoidTransform
from retape_distributions.transforms import SoftmaxTransform as _transforms_SoftmaxTransform
from retape_distributions.transforms import SoftplusTransform as _transforms_SoftplusTransform
from retape_distributions.transforms import StickBreakingTransform as _transforms_StickBreakingTransform
from retape_distributions.transforms import TanhTransform as _transforms_TanhTransform
from retape_distributions.transforms import Transform as _transforms_Transform

AbsTransform = _transforms_AbsTransform
AffineTransform = _transforms_AffineTransform
Bernoulli = _discrete_Bernoulli
Beta = _proportions_Beta
Binomial = _discrete_Binomial
Categorical = _discrete_Categorical
Cauchy = _location_scale_Cauchy
Chi2 = _positive_Chi2
ComposeTransform = _transforms_ComposeTransform
Dirichlet = _proportions_Dirichlet
Distribution = _distribution_Distribution
ExpTransform = _transforms_ExpTransform
Exponential = _positive_Exponential
Gamma = _positive_Gamma
Geometric = _discrete_Geometric
Gumbel = _location_scale_Gumbel
HalfCauchy = _positive_HalfCauchy
HalfNormal = _positive_HalfNormal
Independent = _composite_Independent
IndependentTransform = _transforms_IndependentTransform
Laplace = _location_scale_Laplace
LogNormal = _positive_LogNormal
LowerCholeskyTransform = _transforms_LowerCholeskyTransform
MixtureSameFamily = _composite_MixtureSameFamily
Multinomial = _discrete_Multinomial
MultivariateNormal = _multivariate_MultivariateNormal
Normal = _location_scale_Normal
OneHotCategorical = _discrete_OneHotCategorical
Poisson = _discrete_Poisson
PowerTransform = _transforms_PowerTransform
ReshapeTransform = _transforms_ReshapeTransform
SigmoidTransform = _transforms_SigmoidTransform
SoftmaxTransform = _transforms_SoftmaxTransform
SoftplusTransform = _transforms_SoftplusTransform
StickBreakingTransform = _transforms_StickBreakingTransform
StudentT = _location_scale_StudentT
TanhTransform = _transforms_TanhTransform
Transform = _transforms_Transform
TransformedDistribution = _composite_TransformedDistribution
Uniform = _location_scale_Uniform
Weibull = _positive_Weibull
def biject_to(constraint: Constraint) -> _transforms_Transform:
    """A bijection onto the constraint, with a Jacobian, as sampling needs."""
constraints = _distributions_constraints
identity_transform: _transforms_ComposeTransform
def kl_divergence(p: _distribution_Distribution, q: _distribution_Distribution) -> Tensor:
    """The mean under `p` of `log p - log q`, by the formula for the nearest pair of classes."""
def register_kl(type_p: type, type_q: type) -> Callable[[_F], _F]:
    """Declare `formula(p, q)` for two classes and their subclasses."""
def transform_to(constraint: Constraint) -> _transforms_Transform:
    """A map onto the constraint, which may have spare inputs, as suits optimization."""
transforms = _distributions_transforms
utils = _distributions_utils
