"""The layers of this plugin's functions."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

import retape
from retape import Tensor, nn
from retape.plugin import export
from retape_composites import activations, bags, images, losses, products

layer = export("nn")
_FOR_FORWARD = ("output_size", None), ("dtype", None)  # parameters, with their defaults


class _Applying(nn.Module):
    """Takes the arguments of a function that follow its `inputs`, and keeps them as attributes."""

    _function: ClassVar[Callable[..., Tensor]]
    _options: ClassVar[inspect.Signature]

    def __init_subclass__(cls, function: Any = None, inputs: int = 1) -> None:
        super().__init_subclass__()
        if function is not None:
            parameters = list(inspect.signature(function).parameters.values())[inputs:]
            options = [x for x in parameters if (x.name, x.default) not in _FOR_FORWARD]
            cls._function, cls.__doc__ = staticmethod(function), function.__doc__
            cls._options = inspect.Signature(options)
            cls._printed_attributes = tuple(cls._options.parameters)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        try:
            given = self._options.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}; it takes {self._options}") from None
        given.apply_defaults()
        vars(self).update(given.arguments)

    def forward(self, *inputs: Any, **more: Any) -> Tensor:
        options = {name: getattr(self, name) for name in self._options.parameters}
        return type(self)._function(*inputs, **options, **more)


def _layer(name: str, function: Any, inputs: int = 1) -> Any:
    return layer(
        type(name, (_Applying,), {"__module__": __name__}, function=function, inputs=inputs)
    )


CELU, GLU = _layer("CELU", activations.celu), _layer("GLU", activations.glu)
Hardshrink = _layer("Hardshrink", activations.hardshrink)
Softshrink = _layer("Softshrink", activations.softshrink)
Tanhshrink = _layer("Tanhshrink", activations.tanhshrink)
Hardsigmoid = _layer("Hardsigmoid", activations.hardsigmoid)
Hardswish, Mish = _layer("Hardswish", activations.hardswish), _layer("Mish", activations.mish)
Softmin, Softsign = _layer("Softmin", activations.softmin), _layer("Softsign", activations.softsign)
Threshold = _layer("Threshold", activations.threshold)

PixelShuffle = _layer("PixelShuffle", images.pixel_shuffle)
PixelUnshuffle = _layer("PixelUnshuffle", images.pixel_unshuffle)
ChannelShuffle = _layer("ChannelShuffle", images.channel_shuffle)
LocalResponseNorm = _layer("LocalResponseNorm", images.local_response_norm)
Unfold, Fold = _layer("Unfold", images.unfold), _layer("Fold", images.fold)
MaxUnpool1d = _layer("MaxUnpool1d", images.max_unpool1d, 2)
MaxUnpool2d = _layer("MaxUnpool2d", images.max_unpool2d, 2)
MaxUnpool3d = _layer("MaxUnpool3d", images.max_unpool3d, 2)

PairwiseDistance = _layer("PairwiseDistance", losses.pairwise_distance, 2)
CosineEmbeddingLoss = _layer("CosineEmbeddingLoss", losses.cosine_embedding_loss, 3)
MarginRankingLoss = _layer("MarginRankingLoss", losses.margin_ranking_loss, 3)
TripletMarginLoss = _layer("TripletMarginLoss", losses.triplet_margin_loss, 3)
GaussianNLLLoss = _layer("GaussianNLLLoss", losses.gaussian_nll_loss, 3)
PoissonNLLLoss = _layer("PoissonNLLLoss", losses.poisson_nll_loss, 2)


@layer
class PReLU(nn.Module):
    """`LeakyReLU` that learns its slope, or one for each channel."""

    _printed_attributes = ("num_parameters",)

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = nn.Parameter(retape.empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return activations.prelu(input, self.weight)


@layer
class Bilinear(nn.Module):
    """A bilinear form of two inputs for each output."""

    _printed_attributes = ("in1_features", "in2_features", "out_features")

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        weight = retape.empty(out_features, in1_features, in2_features, device=device, dtype=dtype)
        self.weight = nn.Parameter(weight)
        self.register_parameter(
            "bias", nn.Parameter(weight.new_empty(out_features)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in1_features)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return products.bilinear(input1, input2, self.weight, self.bias)


@layer
class EmbeddingBag(nn.Module):
    """A table of embeddings, of which it gives the "sum", "mean" or "max" for each bag."""

    _printed_attributes = ("num_embeddings", "embedding_dim", "mode")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.max_norm, self.norm_type, self.mode, self.sparse = max_norm, norm_type, mode, sparse
        self.scale_grad_by_freq, self.padding_idx = scale_grad_by_freq, padding_idx
        self.include_last_offset = include_last_offset
        given = retape.empty(shape, device=device, dtype=dtype) if _weight is None else _weight
        self.weight = nn.Parameter(given)
        if _weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        more = per_sample_weights, self.include_last_offset, self.padding_idx
        return bags.embedding_bag(input, self.weight, offsets, *options, *more)
