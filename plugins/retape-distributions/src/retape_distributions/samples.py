"""Inputs for the conformance kit."""

from scipy.special import gammainc

import retape
from retape import Tensor
from retape.plugin import Sample, Values
from retape_distributions.positive import Gamma


def gamma_cdf(concentration: Tensor, value: Tensor) -> Tensor:
    return Gamma(concentration, retape.ones_like(concentration)).cdf(value)


_POSITIVE = Values(2, 3, low=0.3, high=6)

SAMPLES = [
    Sample(gamma_cdf, _POSITIVE, _POSITIVE).against(gammainc),
    Sample(gamma_cdf, Values(3, high=-1), Values(3, low=0)).raises(ValueError, "constraint"),
]
