# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from retape._exported import optim_swa_utils as _optim_swa_utils
from retape_composites.classic_optimizers import ASGD as _classic_optimizers_ASGD
from retape_composites.classic_optimizers import Adagrad as _classic_optimizers_Adagrad
from retape_composites.classic_optimizers import Adamax as _classic_optimizers_Adamax
from retape_composites.classic_optimizers import Rprop as _classic_optimizers_Rprop
from retape_composites.optimizers import Adafactor as _optimizers_Adafactor
from retape_composites.optimizers import Muon as _optimizers_Muon
from retape_composites.optimizers import NAdam as _optimizers_NAdam
from retape_composites.optimizers import RAdam as _optimizers_RAdam

ASGD = _classic_optimizers_ASGD
Adafactor = _optimizers_Adafactor
Adagrad = _classic_optimizers_Adagrad
Adamax = _classic_optimizers_Adamax
Muon = _optimizers_Muon
NAdam = _optimizers_NAdam
RAdam = _optimizers_RAdam
Rprop = _classic_optimizers_Rprop
swa_utils = _optim_swa_utils
