"""Finds the angle by which a blurred image was turned."""

import kornia
import torch
from common import descend, normal, report

image = kornia.filters.gaussian_blur2d(normal(1, 1, 3, 24, 24), (5, 5), (2.0, 2.0))
target, angle = (
    kornia.geometry.rotate(image, torch.tensor([9.0])),
    torch.ones(1, requires_grad=True),
)


def loss():
    return kornia.losses.ssim_loss(kornia.geometry.rotate(image, angle), target, 5)


report(descend(torch.optim.Adam([angle], 1.0), loss, 5))
