"""Each pass of a convolution as strided views for the contraction, on any device.

Groups are the contraction's batches. No patch matrix is made: taps are axes of a padded image.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from retape.plugin import Buffer, Epilogue, Plan, Scalar, ceil_div, import_lazily
from retape_conv import ops
from retape_conv.ops import Window
from retape_matmul.contraction import Contraction
from retape_matmul.dispatch import contract

_MOST_FILLED = 1 << 19  # elements, about what the L2 caches hold


class _Walk(NamedTuple):
    """The windows along one axis: `stride` apart from `start` on, with taps `dilation` apart."""

    start: int
    output_size: int
    stride: int
    taps: int
    dilation: int

    @property
    def ends(self) -> tuple[int, int]:
        """The lowest position that is read, and one past the highest."""
        reach = (self.taps - 1) * self.dilation
        last = self.start + (self.output_size - 1) * self.stride
        return self.start + min(reach, 0), last + max(reach, 0) + 1


class _Padded(NamedTuple):
    """An image whose position 0 along each spatial axis is at `origin`."""

    image: Buffer
    origin: Sequence[int]

    @staticmethod
    def of(plan: Plan, image: Buffer, walks: Sequence[Sequence[_Walk]], regroup: bool) -> _Padded:
        """`image`, with zeros around it if any of the walks along an axis leaves it.

        With `regroup`, its channels come last.
        """
        sizes = image.shape[2:]
        ends = [[walk.ends for walk in along if walk.taps] for along in walks]
        before = [-min([0, *(low for low, _ in along)]) for along in ends]
        after = [max([size, *(high for _, high in along)]) for size, along in zip(sizes, ends)]
        shape = (*image.shape[:2], *map(sum, zip(before, after)))
        channels_last = image.shape[1] > 1 and image.strides[1] == 1
        if shape == image.shape and (channels_last or not regroup):
            return _Padded(image, before)
        order = (0, *range(2, image.ndim), 1) if channels_last or regroup else None
        padded = inside = plan.scratch(shape, image.dtype, order=order)
        if plan.device_type != "cpu" and (gpu := import_lazily("retape_conv.cuda")).can_pad(padded):
            gpu.plan_padding(plan, image, padded, before)
            return _Padded(padded, before)
        borders = []
        for axis, (start, size, end) in enumerate(zip(before, sizes, after), 2):
            sides = (0, start), (start + size, end - size)
            borders += [inside.narrow(axis, first, width) for first, width in sides if width]
            inside = inside.narrow(axis, start, size)
        # A launch for each border pays in a large image, if its pixels are whole vectors.
        apart = plan.device_type == "cpu" and channels_last and shape[1] >= 16
        if borders and not (apart and padded.numel > _MOST_FILLED):
            borders = [padded]
        for border in borders:
            plan.fill(border, 0)
        plan.copy(image, inside)
        return _Padded(padded, before)

    def patches(self, walks: Sequence[_Walk], groups: int) -> Buffer:
        """Axes (group, channel, *taps, image, *output positions)."""
        (count, channels), (per_image, per_channel, *steps) = (
            self.image.shape[:2],
            self.image.strides,
        )
        channels //= groups
        return self.image.strided(
            (groups, channels, *(w.taps for w in walks), count, *(w.output_size for w in walks)),
            (
                channels * per_channel,
                per_channel,
                *(walk.dilation * step for walk, step in zip(walks, steps)),
                per_image,
                *(walk.stride * step for walk, step in zip(walks, steps)),
            ),
            sum((at + walk.start) * step for at, walk, step in zip(self.origin, walks, steps)),
        )


def _grouped(x: Buffer, groups: int) -> Buffer:
    """The first axis split into (group, rest)."""
    size = x.shape[0] // groups
    return x.strided((groups, size, *x.shape[1:]), (size * x.strides[0], *x.strides))


def _by_channel(image: Buffer, groups: int) -> Buffer:
    """Axes (group, channel, image, *output positions)."""
    return _grouped(image.permute((1, 0, *range(2, image.ndim))), groups)


def _regroups(plan: Plan, image: Buffer, window: Window) -> bool:
    """A GPU copies aligned vectors. Taps shift the positions, so vectors run along channels."""
    channels, taps = image.shape[1] // window.groups, math.prod(window.kernel)
    return plan.device_type != "cpu" and taps > 1 and channels % 16 == 0


def _input_patches(plan: Plan, x: Buffer, window: Window, regroup: bool) -> Buffer:
    sizes = zip(window.padding, window.output, window.stride, window.kernel, window.dilation)
    walks = [_Walk(-padding, *rest) for padding, *rest in sizes]
    return _Padded.of(plan, x, [[walk] for walk in walks], regroup).patches(walks, window.groups)


def _biased(epilogue: Epilogue, bias: Buffer | None) -> Epilogue:
    return epilogue if bias is None else epilogue.after(operator.add, bias)


def _winograd(plan: Plan, image: Buffer, weight: Buffer, window: Window) -> Any:
    """The module that does this convolution with fewer multiplications, if that pays."""
    if plan.device_type != "cpu" or window.kernel != (3, 3):
        return None
    winograd = import_lazily("retape_conv.winograd")
    return winograd if winograd.pays(image.shape[0], weight, window) else None


@ops.convolution.planner(epilogue=True)
def _plan_forward(
    plan: Plan, x: Buffer, weight: Buffer, bias: Buffer | None, out: Epilogue, *, window: Window
) -> None:
    direct, out = functools.partial(_contract_forward, plan, x, weight, window), _biased(out, bias)
    if winograd := _winograd(plan, x, weight, window):
        filters = weight.permute((1, 0, 2, 3))
        winograd.plan_correlation(plan, x, filters, out, window.padding, direct, flipped=False)
    else:
        direct(out)


def _contract_forward(plan: Plan, x: Buffer, weight: Buffer, window: Window, out: Epilogue) -> None:
    results = out.viewed(lambda image: _by_channel(image, window.groups))
    filters = _grouped(weight, window.groups)
    patches = _input_patches(plan, x, window, _regroups(plan, x, window))
    contract(plan, Contraction(filters, patches, results, 1, 1), tf32=window.tf32, tune=window.tune)


@ops.convolution_weights.planner(epilogue=True)
def _plan_weights(
    plan: Plan, x: Buffer, y: Buffer, out: Epilogue, *, window: Window, order: object
) -> None:
    direct = functools.partial(_contract_weights, plan, x, y, window)
    if winograd := _winograd(plan, x, out.outputs[0], window):
        winograd.plan_weights(plan, x, y, out, window.padding, direct)
    else:
        direct(out)


def _contract_weights(plan: Plan, x: Buffer, y: Buffer, window: Window, out: Epilogue) -> None:
    # With a small output the results cost the most, and they lie in the filters' order.
    large_output = y.numel > y.shape[1] ** 2
    patches = _input_patches(plan, x, window, large_output and _regroups(plan, x, window))
    patches = patches.permute((0, *range(x.ndim, patches.ndim), *range(1, x.ndim)))
    results = out.viewed(lambda weight: _grouped(weight, window.groups))
    problem = Contraction(_by_channel(y, window.groups), patches, results, 1, 1)
    contract(plan, problem, tf32=window.tf32, tune=window.tune)


class _Phase(NamedTuple):
    """Every `stride`th input position from `first` on. They meet every `tap_step`th tap."""

    first: int
    first_tap: int
    tap_step: int
    walk: _Walk


def _phases(size: int, kernel: int, stride: int, padding: int, dilation: int) -> list[_Phase]:
    common, phases = math.gcd(stride, dilation), []
    for first in range(min(stride, size)):
        taps = [k for k in range(kernel) if (first + padding - k * dilation) % stride == 0]
        first_tap = taps[0] if taps else 0
        start = (first + padding - first_tap * dilation) // stride if taps else 0
        walk = _Walk(start, ceil_div(size - first, stride), 1, len(taps), -dilation // common)
        phases.append(_Phase(first, first_tap, stride // common, walk))
    return phases


@ops.convolution_transposed.planner(epilogue=True)
def _plan_transposed(
    plan: Plan, y: Buffer, weight: Buffer, bias: Buffer | None, out: Epilogue, *, window: Window
) -> None:
    direct, out = functools.partial(_contract_phases, plan, y, weight, window), _biased(out, bias)
    if winograd := _winograd(plan, y, weight, window):
        padding = [taps - 1 - before for taps, before in zip(window.kernel, window.padding)]
        winograd.plan_correlation(plan, y, weight, out, padding, direct, flipped=True)
    else:
        direct(out)


def _contract_phases(
    plan: Plan, y: Buffer, weight: Buffer, window: Window, epilogue: Epilogue
) -> None:
    """One dense convolution for each phase of the stride, so that no term is a skipped zero."""
    sizes = window.input, window.kernel, window.stride, window.padding, window.dilation
    axes = [_phases(*along) for along in zip(*sizes)]
    walks = [[phase.walk for phase in along] for along in axes]
    padded = _Padded.of(plan, y, walks, _regroups(plan, y, window))
    filters = _grouped(weight, window.groups).permute((0, 2, 1, *range(3, weight.ndim + 1)))
    if any(phase.walk.taps == 0 for along in axes for phase in along):
        zero = Scalar.of(0, y.dtype)
        plan.map(lambda *rest: epilogue.function(zero, *rest), epilogue.operands, epilogue.outputs)
    epilogue = epilogue.viewed(lambda image: _by_channel(image, window.groups))
    for phases in itertools.product(*([p for p in along if p.walk.taps] for along in axes)):
        taps, results = filters, epilogue
        for axis, (phase, stride) in enumerate(zip(phases, window.stride), 3):
            taps = taps.narrow(axis, phase.first_tap, phase.walk.taps, phase.tap_step)
            results = _narrowed(results, axis, phase.first, phase.walk.output_size, stride)
        patches = padded.patches([phase.walk for phase in phases], window.groups)
        contract(
            plan, Contraction(taps, patches, results, 1, 1), tf32=window.tf32, tune=window.tune
        )


def _narrowed(epilogue: Epilogue, *window: int) -> Epilogue:
    return epilogue.viewed(lambda buffer: buffer.narrow(*window))
