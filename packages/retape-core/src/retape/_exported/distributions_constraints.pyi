# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from retape_distributions.constraints import Constraint as _constraints_Constraint
from retape_distributions.constraints import dependent_property as _constraints_dependent_property
from retape_distributions.constraints import greater_than as _constraints_greater_than
from retape_distributions.constraints import greater_than_eq as _constraints_greater_than_eq
from retape_distributions.constraints import half_open_interval as _constraints_half_open_interval
from retape_distributions.constraints import independent as _constraints_independent
from retape_distributions.constraints import integer_interval as _constraints_integer_interval
from retape_distributions.constraints import interval as _constraints_interval
from retape_distributions.constraints import less_than as _constraints_less_than
from retape_distributions.constraints import multinomial as _constraints_multinomial

Constraint = _constraints_Constraint
boolean: _constraints_Constraint
dependent: _constraints_Constraint
dependent_property = _constraints_dependent_property
greater_than = _constraints_greater_than
greater_than_eq = _constraints_greater_than_eq
half_open_interval = _constraints_half_open_interval
independent = _constraints_independent
integer_interval = _constraints_integer_interval
interval = _constraints_interval
def is_dependent(constraint: object) -> bool:
    """Whether the constraint depends on other parameters, so that it cannot be checked alone."""
less_than = _constraints_less_than
lower_cholesky: _constraints_Constraint
lower_triangular: _constraints_Constraint
multinomial = _constraints_multinomial
nonnegative: _constraints_greater_than_eq
nonnegative_integer: _constraints_Constraint
one_hot: _constraints_Constraint
positive: _constraints_greater_than
positive_definite: _constraints_Constraint
positive_integer: _constraints_Constraint
real: _constraints_Constraint
real_vector: _constraints_independent
simplex: _constraints_Constraint
symmetric: _constraints_Constraint
unit_interval: _constraints_interval
