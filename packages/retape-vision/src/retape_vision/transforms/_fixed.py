"""Transforms that always do the same. Most are a function of `functional` and its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import retape
from retape import Tensor, nn
from retape_vision.transforms import functional as F
from retape_vision.transforms._geometry import BILINEAR
from retape_vision.transforms._images import Fill, Interpolation, Picture, Size, check_tensor, sides

Step = Callable[[Any], Any]


class Transform(nn.Module):
    """A module whose subclasses are dataclasses, whose `__init__` would not call `Module`'s."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        nn.Module.__init__(self)
        return self


@dataclass(eq=False)
class Compose(Transform):
    """Apply transforms one after another."""

    transforms: Sequence[Step]

    def __post_init__(self) -> None:
        for step in self.transforms:
            if isinstance(step, type) or not callable(step):
                raise TypeError(
                    f"{type(self).__name__}: {step!r} is not a transform like ToTensor()"
                )

    def forward(self, img: Any) -> Any:
        for step in self.transforms:
            img = step(img)
        return img


@dataclass(eq=False)
class Lambda(Transform):
    """Apply a function."""

    lambd: Step

    def forward(self, img: Any) -> Any:
        return self.lambd(img)


@dataclass(eq=False)
class ToTensor(Transform):
    """A PIL image or a (height, width, channels) array, channels first. Bytes scale to [0, 1]."""

    def forward(self, pic: Picture) -> Tensor:
        return F.to_tensor(pic)


@dataclass(eq=False)
class PILToTensor(Transform):
    """A PIL image's values as they are stored, channels first."""

    def forward(self, pic: Picture) -> Tensor:
        return F.pil_to_tensor(pic)


@dataclass(eq=False)
class ToPILImage(Transform):
    """A PIL image of a tensor or an array."""

    mode: str | None = None

    def forward(self, pic: Picture) -> Picture:
        return F.to_pil_image(pic, self.mode)


@dataclass(eq=False)
class ConvertImageDtype(Transform):
    """The same picture in another type: floats reach 1, and integers their largest value."""

    dtype: retape.dtype

    def forward(self, image: Tensor) -> Tensor:
        check_tensor("ConvertImageDtype", image)
        return F.convert_image_dtype(image, self.dtype)


@dataclass(eq=False)
class Normalize(Transform):
    """`(tensor - mean) / std`, with a mean and a deviation for each channel."""

    mean: Sequence[float] | float | Tensor
    std: Sequence[float] | float | Tensor
    inplace: bool = False

    def forward(self, tensor: Tensor) -> Tensor:
        check_tensor("Normalize", tensor)
        return F.normalize(tensor, self.mean, self.std, self.inplace)


@dataclass(eq=False)
class Resize(Transform):
    """Resize to (height, width), or the shorter side to `size` and the longer to `max_size`."""

    size: Size
    interpolation: Interpolation = BILINEAR
    max_size: int | None = None
    antialias: bool | None = True

    def __post_init__(self) -> None:
        sides("Resize", self.size)

    def forward(self, img: Picture) -> Picture:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


@dataclass(eq=False)
class Sized(Transform):
    """A transform whose results have this height and width."""

    size: Size

    def __post_init__(self) -> None:
        self.size = sides(type(self).__name__, self.size)


class CenterCrop(Sized):
    """The middle of the image, with black margins if it is too small."""

    def forward(self, img: Picture) -> Picture:
        return F.center_crop(img, self.size)


class FiveCrop(Sized):
    """The four corners and the middle."""

    def forward(self, img: Picture) -> tuple[Picture, ...]:
        return F.five_crop(img, self.size)


@dataclass(eq=False)
class TenCrop(Sized):
    """The four corners and the middle, of the image and of its mirror image."""

    vertical_flip: bool = False

    def forward(self, img: Picture) -> tuple[Picture, ...]:
        return F.ten_crop(img, self.size, self.vertical_flip)


@dataclass(eq=False)
class Pad(Transform):
    """Add margins: one width, (left and right, top and bottom), or (left, top, right, bottom)."""

    padding: Size
    fill: Fill = 0
    padding_mode: str = "constant"

    def forward(self, img: Picture) -> Picture:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


@dataclass(eq=False)
class Grayscale(Transform):
    """The image's luma, in one channel or in three equal ones."""

    num_output_channels: int = 1

    def forward(self, img: Picture) -> Picture:
        return F.rgb_to_grayscale(img, self.num_output_channels)
