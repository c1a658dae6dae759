"""Fits a ring of three tensors."""

import opt_einsum
import torch
from common import descend, normal, report

cores, target = [normal(at, 3, 4, 3).requires_grad_() for at in range(3)], normal(3, 4, 4, 4)


def loss():
    return (opt_einsum.contract("aib,bjc,cka->ijk", *cores) - target).square().mean()


report(descend(torch.optim.RAdam(cores, 0.01), loss, 8))
