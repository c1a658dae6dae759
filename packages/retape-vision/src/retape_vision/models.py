"""ResNets (He et al., 2015, arXiv:1512.03385), which load torchvision's and timm's checkpoints."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from retape import Tensor, nn

__all__ = [
    "BasicBlock",
    "Bottleneck",
    "ResNet",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
]

_NormLayer = Callable[[int], nn.Module]


def _conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)


class _Block(nn.Module):
    """`relu(branch(x) + x)`, where `downsample` fits `x` to a branch that changes its shape."""

    expansion: ClassVar[int]
    downsample: nn.Module | None
    _branch: Callable[..., Tensor]

    def forward(self, x: Tensor) -> Any:
        out = self._branch(x)
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


class BasicBlock(_Block):
    """Two 3x3 convolutions beside a shortcut."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        *,
        norm_layer: _NormLayer | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width) != (1, 64):
            raise ValueError(
                f"BasicBlock: groups={groups} and base_width={base_width} must be 1 and 64; "
                "use Bottleneck for other widths"
            )
        norm = norm_layer or nn.BatchNorm2d
        self.conv1, self.bn1 = _conv(inplanes, planes, 3, stride), norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = _conv(planes, planes, 3), norm(planes)
        self.downsample, self.stride = downsample, stride

    def _branch(self, x: Tensor) -> Any:
        x = self.relu(self.bn1(self.conv1(x)))
        return self.bn2(self.conv2(x))


class Bottleneck(_Block):
    """1x1, 3x3 and 1x1 convolutions beside a shortcut. The 3x3 one has the stride ("v1.5")."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        *,
        norm_layer: _NormLayer | None = None,
    ) -> None:
        super().__init__()
        norm = norm_layer or nn.BatchNorm2d
        width, outputs = planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = _conv(inplanes, width, 1), norm(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride, groups), norm(width)
        self.conv3, self.bn3 = _conv(width, outputs, 1), norm(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.downsample, self.stride = downsample, stride

    def _branch(self, x: Tensor) -> Any:
        x = self.relu(self.bn1(self.conv1(x)))
        x = self.relu(self.bn2(self.conv2(x)))
        return self.bn3(self.conv3(x))


class ResNet(nn.Module):
    """A stem, four stages whose numbers of blocks are `layers`, and a linear classifier.

    `zero_init_residual` starts every branch at zero, so that each block starts as its shortcut.
    """

    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        *,
        norm_layer: _NormLayer | None = None,
    ) -> None:
        super().__init__()
        if len(layers) != 4 or min(layers) < 1:
            raise ValueError(f"ResNet: layers={layers} must be four positive numbers of blocks")
        norm, channels = norm_layer or nn.BatchNorm2d, 64

        def next_block(planes: int, stride: int) -> _Block:
            nonlocal channels
            inputs, channels, shortcut = channels, planes * block.expansion, None
            if stride != 1 or inputs != channels:
                shortcut = nn.Sequential(_conv(inputs, channels, 1, stride), norm(channels))
            made = block(inputs, planes, stride, shortcut, groups, width_per_group, norm_layer=norm)
            if zero_init_residual:
                nn.init.zeros_((made.bn3 if isinstance(made, Bottleneck) else made.bn2).weight)
            return made

        def stage(planes: int, depth: int, stride: int) -> nn.Sequential:
            return nn.Sequential(*(next_block(planes, s) for s in [stride] + [1] * (depth - 1)))

        self.conv1, self.bn1 = _conv(3, channels, 7, 2), norm(channels)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2 = stage(64, layers[0], 1), stage(128, layers[1], 2)
        self.layer3, self.layer4 = stage(256, layers[2], 2), stage(512, layers[3], 2)
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(channels, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


def _variant(
    name: str, block: type[BasicBlock | Bottleneck], *layers: int
) -> Callable[..., ResNet]:
    def build(*, weights: None = None, **options: Any) -> ResNet:
        if weights is not None:
            raise NotImplementedError(
                f"{name}: weights={weights!r} cannot be downloaded by name; "
                "build the model without them and call load_state_dict"
            )
        return ResNet(block, layers, **options)

    build.__name__ = build.__qualname__ = name
    build.__doc__ = f"An untrained ResNet-{name.removeprefix('resnet')}; see `ResNet` for options."
    return build


resnet18 = _variant("resnet18", BasicBlock, 2, 2, 2, 2)
resnet34 = _variant("resnet34", BasicBlock, 3, 4, 6, 3)
resnet50 = _variant("resnet50", Bottleneck, 3, 4, 6, 3)
resnet101 = _variant("resnet101", Bottleneck, 3, 4, 23, 3)
resnet152 = _variant("resnet152", Bottleneck, 3, 8, 36, 3)
