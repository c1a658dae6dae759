"""`torch.utils.tensorboard`, whose writer is that of tensorboardX."""

from __future__ import annotations

import importlib
from typing import Any


class SummaryWriter:
    """Writes events for TensorBoard."""

    def __init__(self, log_dir: Any = None, *args: Any, **kwargs: Any) -> None:
        try:
            writer = importlib.import_module("tensorboardX").SummaryWriter
        except ModuleNotFoundError as error:
            error.add_note("On retape, SummaryWriter needs it: pip install tensorboardX")
            raise
        self._writer = writer(log_dir and str(log_dir), *args, **kwargs)
        self.log_dir = self._writer.logdir

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_writer"), name)

    def get_logdir(self) -> str:
        return str(self.log_dir)

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def hparams(hparam_dict: Any = None, metric_dict: Any = None) -> Any:
    """The three summaries that record an experiment's hyperparameters."""
    return importlib.import_module("tensorboardX.summary").hparams(hparam_dict, metric_dict)
