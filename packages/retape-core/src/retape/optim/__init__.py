"""Optimizers and learning-rate schedules."""

from retape.optim import lr_scheduler
from retape.optim._adam import Adam, AdamW
from retape.optim._bfgs import BFGS
from retape.optim._classic import ASGD, Adagrad, Adamax, Rprop
from retape.optim._composed import Adafactor, Muon, NAdam, RAdam
from retape.optim._lbfgs import LBFGS
from retape.optim._optimizer import Optimizer
from retape.optim._rms import Adadelta, RMSprop
from retape.optim._sgd import SGD

__all__ = [
    "ASGD",
    "BFGS",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "lr_scheduler",
]
