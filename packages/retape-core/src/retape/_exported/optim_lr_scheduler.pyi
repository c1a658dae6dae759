# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from retape_composites.schedules import ChainedScheduler as _schedules_ChainedScheduler
from retape_composites.schedules import ConstantLR as _schedules_ConstantLR
from retape_composites.schedules import CosineAnnealingWarmRestarts as _schedules_CosineAnnealingWarmRestarts
from retape_composites.schedules import CyclicLR as _schedules_CyclicLR
from retape_composites.schedules import LinearLR as _schedules_LinearLR
from retape_composites.schedules import MultiplicativeLR as _schedules_MultiplicativeLR
from retape_composites.schedules import OneCycleLR as _schedules_OneCycleLR
from retape_composites.schedules import PolynomialLR as _schedules_PolynomialLR
from retape_composites.schedules import SequentialLR as _schedules_SequentialLR

ChainedScheduler = _schedules_ChainedScheduler
ConstantLR = _schedules_ConstantLR
CosineAnnealingWarmRestarts = _schedules_CosineAnnealingWarmRestarts
CyclicLR = _schedules_CyclicLR
LinearLR = _schedules_LinearLR
MultiplicativeLR = _schedules_MultiplicativeLR
OneCycleLR = _schedules_OneCycleLR
PolynomialLR = _schedules_PolynomialLR
SequentialLR = _schedules_SequentialLR
