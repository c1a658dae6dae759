"""Optimizers and learning-rate schedules."""

from typing import TYPE_CHECKING

from retape.optim import lr_scheduler
from retape.optim._adam import Adam, AdamW
from retape.optim._bfgs import BFGS
from retape.optim._lbfgs import LBFGS
from retape.optim._optimizer import Optimizer
from retape.optim._rms import Adadelta, RMSprop
from retape.optim._sgd import SGD

if TYPE_CHECKING:
    from retape._exported.optim import *

__all__ = [
    "BFGS",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
]
