"""Inputs for the conformance kit."""

from typing import Any

from retape.plugin import Sample, Values


def _sample(name: str, *shapes: tuple[int, ...], **options: Any) -> Sample:
    return Sample(f"F.{name}", *(Values(*shape, low=-1, high=1) for shape in shapes), **options)


_IMAGE, _FILTERS = (2, 3, 6, 7), (4, 3, 3, 3)

SAMPLES = [
    _sample("conv2d", _IMAGE, _FILTERS, (4,), padding=1),
    _sample("conv2d", (3, 4, 7, 8), (6, 2, 3, 2), stride=2, dilation=(1, 2), groups=2),
    _sample("conv2d", _IMAGE, (3, 1, 3, 3), padding=(0, 2), groups=3).full_only(),
    _sample("conv2d", _IMAGE, (5, 3, 1, 1), stride=2).full_only(),
    _sample("conv2d", _IMAGE, (4, 3, 2, 2), padding="same").full_only(),
    _sample("conv1d", (2, 3, 11), (4, 3, 4), (4,), stride=3, padding=2).full_only(),
    _sample("conv3d", (2, 3, 4, 5, 4), (5, 3, 2, 3, 2), stride=(1, 2, 1), padding=1).full_only(),
    _sample("conv_transpose2d", _IMAGE, (3, 4, 3, 3), (4,), stride=2, output_padding=1).full_only(),
    _sample("conv_transpose1d", (2, 4, 5), (4, 3, 2), (6,), stride=3, groups=2).full_only(),
    _sample("conv2d", _IMAGE, (4, 2, 3, 3)).raises(
        RuntimeError, "to have 2 channels, but it has 3"
    ),
    _sample("conv2d", _IMAGE, (4, 3, 7, 7)).raises(RuntimeError, r"kernel spans \[7, 7\]"),
    _sample("conv2d", _IMAGE, _FILTERS, (3,)).raises(RuntimeError, r"a bias of shape \[4\]"),
    _sample("conv2d", _IMAGE, _FILTERS, stride=0).raises(RuntimeError, "stride must be positive"),
    _sample("conv2d", _IMAGE, _FILTERS, padding=-1).raises(RuntimeError, "must not be negative"),
    _sample("conv2d", _IMAGE, _FILTERS, stride=2, padding="same").raises(RuntimeError, "'same'"),
    _sample("conv2d", (6, 7), _FILTERS).raises(RuntimeError, r"4-D \(batched\) input"),
]
