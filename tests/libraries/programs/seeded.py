"""Runs a script as it is, on random numbers that both frameworks share, and reports its losses.

`seeded.py LIMIT script.py ...` stops after `LIMIT` backward passes, or with 0 at the script's end.
"""

import itertools
import os
import random
import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from common import report

limit, script, losses, seeds = int(sys.argv[1]), sys.argv[2], [], itertools.count()
F = torch.nn.functional


def replace(home, name):
    """The decorated function gets the original as its first argument."""

    def install(new):
        old = getattr(home, name)
        setattr(home, name, lambda *args, **kwargs: new(old, *args, **kwargs))

    return install


def refilled(x, method, *args):
    values = getattr(np.random.default_rng(next(seeds)), method)(*args, size=tuple(x.shape))
    with torch.no_grad():
        return x.copy_(torch.tensor(values))


def share(home, name, method, parameters=lambda *args: ()):
    """Only the script's own draws count, as the frameworks make other numbers of their own."""

    @replace(home, name)
    def _(draw, *args, **kwargs):
        x, is_scripts = draw(*args, **kwargs), sys._getframe(2).f_globals["__name__"] == "__main__"
        return refilled(x, method, *parameters(*args)) if is_scripts else x


share(torch, "randn", "normal")
share(torch, "randn_like", "normal")
share(torch, "rand", "uniform")
share(torch, "randint", "integers", lambda *args: [x for x in args if isinstance(x, int)])


@replace(torch, "randperm")
def _(draw, count, **options):
    return torch.tensor(np.random.default_rng(count).permutation(count))


@replace(torch.distributions.Categorical, "sample")
def _(draw, self):
    unit = refilled(torch.empty(*self.batch_shape, 1), "uniform")
    return (self.probs.cumsum(-1)[..., :-1] < unit).sum(-1)


torch.utils.data.RandomSampler.__iter__ = lambda self: iter(range(len(self)))
F.dropout = F.dropout2d = lambda input, *args, **kwargs: input


def draw_again(weights):
    for weight in weights:
        if weight.requires_grad and not hasattr(weight, "is_seeded"):
            fan_in = weight[0].numel() if weight.ndim > 1 else 100
            is_gain = weight.ndim == 1 and weight.min() > 0.8
            refilled(weight, "normal", float(is_gain), 0.5 * fan_in**-0.5)
            weight.is_seeded = True


@replace(torch.nn.Module, "__call__")
def _(call, self, *args, **kwargs):
    """Some scripts have no optimizer."""
    draw_again(self.parameters())
    return call(self, *args, **kwargs)


@replace(torch.optim.Optimizer, "add_param_group")
def _(add, self, group):
    add(self, group)
    draw_again(self.param_groups[-1]["params"])


@replace(torch.Tensor, "backward")
def _(backward, self, *args, **kwargs):
    losses.append(self.item())
    if len(losses) == limit:
        report(losses[:4])
        sys.stdout.flush()
        os._exit(0)
    return backward(self, *args, **kwargs)


random.seed(0)
sys.argv[:2] = []
sys.path.insert(0, str(Path(script).resolve().parent))
runpy.run_path(script, run_name="__main__")
report(losses[:4])
