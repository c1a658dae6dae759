# Written by tools/stubs.py; do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"

from collections.abc import Sequence
from retape import Tensor
from retape._runtime.dtypes import dtype
from typing import Any

def adaptive_avg_pool1d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Average pooling with the windows that give `output_size`, in which None keeps a size."""
def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Average pooling with the windows that give `output_size`, in which None keeps a size."""
def adaptive_avg_pool3d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Average pooling with the windows that give `output_size`, in which None keeps a size."""
def adaptive_max_pool1d(input: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False) -> Any:
    """Max pooling with the windows that give `output_size`, in which None keeps a size."""
def adaptive_max_pool2d(input: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False) -> Any:
    """Max pooling with the windows that give `output_size`, in which None keeps a size."""
def adaptive_max_pool3d(input: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False) -> Any:
    """Max pooling with the windows that give `output_size`, in which None keeps a size."""
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies an affine map, for results of shape `size`."""
def avg_pool1d(input: Tensor, kernel_size: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = 0, ceil_mode: bool = False, count_include_pad: bool = True) -> Tensor:
    """The mean of each window over the last dimension."""
def avg_pool2d(input: Tensor, kernel_size: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """The mean of each window over the last dimensions."""
def avg_pool3d(input: Tensor, kernel_size: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """The mean of each window over the last dimensions."""
def batch_norm(input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None, bias: Tensor | None = None, training: bool = False, momentum: float | Tensor = 0.1, eps: float = 1e-05) -> Tensor:
    """Normalise each channel by the batch's statistics in training, else by the running ones."""
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]`, for each `k`."""
def binary_cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = 'mean') -> Tensor:
    """The cross entropy between predicted and target probabilities."""
def binary_cross_entropy_with_logits(input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = 'mean', pos_weight: Tensor | None = None) -> Tensor:
    """The cross entropy between `sigmoid(input)` and target probabilities."""
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Each element `x` if it is positive, else `alpha * (exp(x / alpha) - 1)`."""
def celu_(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`celu`, in place."""
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Deals out the channels of `groups` equal runs in turn."""
def conv1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int | Sequence[int] = 1, padding: int | Sequence[int] | str = 0, dilation: int | Sequence[int] = 1, groups: int = 1) -> Tensor:
    """Slide filters (out channels, in channels / groups, *kernel) over the input."""
def conv2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int | Sequence[int] = 1, padding: int | Sequence[int] | str = 0, dilation: int | Sequence[int] = 1, groups: int = 1) -> Tensor:
    """Slide filters (out channels, in channels / groups, *kernel) over the input."""
def conv3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int | Sequence[int] = 1, padding: int | Sequence[int] | str = 0, dilation: int | Sequence[int] = 1, groups: int = 1) -> Tensor:
    """Slide filters (out channels, in channels / groups, *kernel) over the input."""
def conv_transpose1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int | Sequence[int] = 1, padding: int | Sequence[int] = 0, output_padding: int | Sequence[int] = 0, groups: int = 1, dilation: int | Sequence[int] = 1) -> Tensor:
    """The adjoint of a convolution, with filters (in channels, out channels / groups, ...)."""
def conv_transpose2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int | Sequence[int] = 1, padding: int | Sequence[int] = 0, output_padding: int | Sequence[int] = 0, groups: int = 1, dilation: int | Sequence[int] = 1) -> Tensor:
    """The adjoint of a convolution, with filters (in channels, out channels / groups, ...)."""
def conv_transpose3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int | Sequence[int] = 1, padding: int | Sequence[int] = 0, output_padding: int | Sequence[int] = 0, groups: int = 1, dilation: int | Sequence[int] = 1) -> Tensor:
    """The adjoint of a convolution, with filters (in channels, out channels / groups, ...)."""
def cosine_embedding_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = 'mean') -> Tensor:
    """`1 - cos` where the target is 1, and how far `cos` exceeds `margin` where it is -1."""
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-08) -> Tensor:
    """The cosine of the angle between vectors along `dim`. No length counts as below `eps`."""
def cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = 'mean', label_smoothing: float = 0.0) -> Tensor:
    """The cross entropy between `softmax(input)` and labels or class probabilities."""
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and scale the others to keep the mean."""
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels."""
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels."""
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels."""
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Each element `x` if it is positive, else `alpha * (exp(x) - 1)`."""
def elu_(input: Tensor, *args: float, **kwargs: float) -> Tensor:
    """`elu`, in place."""
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: float | None = None, norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False) -> Tensor:
    """The row of `weight` for each index. The row `padding_idx` gets no gradient.

    Rows that are used and are longer than `max_norm` are first shortened, in place."""
def embedding_bag(input: Tensor, weight: Tensor, offsets: Tensor | None = None, max_norm: float | None = None, norm_type: float = 2, scale_grad_by_freq: bool = False, mode: str = 'mean', sparse: bool = False, per_sample_weights: Tensor | None = None, include_last_offset: bool = False, padding_idx: int | None = None) -> Tensor:
    """The "sum", "mean" or "max" of each bag's embeddings, leaving out `padding_idx`."""
def fold(input: Tensor, output_size: int | Sequence[int], kernel_size: int | Sequence[int], dilation: int | Sequence[int] = 1, padding: int | Sequence[int] = 0, stride: int | Sequence[int] = 1) -> Tensor:
    """The transpose of `unfold`: an image in which the windows are added up."""
def gaussian_nll_loss(input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-06, reduction: str = 'mean') -> Tensor:
    """Minus the log-density of `target` about `input`, and with `full` its constant term."""
def gelu(input: Tensor, *, approximate: str = 'none') -> Tensor:
    """Each element times the normal distribution function of it, exact or by "tanh"."""
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along `dim`, times the sigmoid of the second."""
def grid_sample(input: Tensor, grid: Tensor, mode: str = 'bilinear', padding_mode: str = 'zeros', align_corners: bool | None = None) -> Tensor:
    """The images or volumes at the points of `grid`, whose x, y and z run from -1 to 1."""
def group_norm(input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-05) -> Tensor:
    """Normalise each sample's channels in `num_groups` groups, then scale and shift each."""
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Each element, or zero if it is within `lambd` of zero."""
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """A line from 0 at -3 to 1 at 3, and flat outside."""
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`"""
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Each element, but at least `min_val` and at most `max_val`."""
def hardtanh_(input: Tensor, *args: float, **kwargs: float) -> Tensor:
    """`hardtanh`, in place."""
def huber_loss(input: Tensor, target: Tensor, reduction: str = 'mean', delta: float = 1.0, weight: Tensor | None = None) -> Tensor:
    """Half the squared error up to an error of `delta`, and from there a straight line."""
def instance_norm(input: Tensor, running_mean: Tensor | None = None, running_var: Tensor | None = None, weight: Tensor | None = None, bias: Tensor | None = None, use_input_stats: bool = True, momentum: float = 0.1, eps: float = 1e-05) -> Tensor:
    """Normalise each channel of each sample by its own statistics, or by the running ones."""
def interpolate(input: Tensor, size: int | Sequence[int] | None = None, scale_factor: float | Sequence[float] | None = None, mode: str = 'nearest', align_corners: bool | None = None, recompute_scale_factor: bool | None = None, antialias: bool = False) -> Tensor:
    """Resample the dimensions after batch and channel to `size`, or by `scale_factor`."""
def kl_div(input: Tensor, target: Tensor, *, reduction: str = 'mean', log_target: bool = False) -> Tensor:
    """The Kullback-Leibler divergence from log-probabilities. "batchmean" averages over samples."""
def l1_loss(input: Tensor, target: Tensor, *, reduction: str = 'mean', weight: Tensor | None = None) -> Tensor:
    """The absolute error."""
def layer_norm(input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-05) -> Tensor:
    """Normalise over the last dimensions, which must have `normalized_shape`."""
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Each element, times `negative_slope` if it is negative."""
def leaky_relu_(input: Tensor, *args: float, **kwargs: float) -> Tensor:
    """`leaky_relu`, in place."""
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`"""
def local_response_norm(input: Tensor, size: int, alpha: float = 0.0001, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divides by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` channels."""
def log_softmax(input: Tensor, dim: int | None = None, dtype: dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, without underflow."""
def logsigmoid(input: Tensor) -> Tensor:
    """The logarithm of `sigmoid`, without underflow."""
def margin_ranking_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = 'mean') -> Tensor:
    """How far `target * (input1 - input2)` falls short of `margin`."""
def max_pool1d(input: Tensor, kernel_size: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """The maximum of each window over the last dimensions, and optionally its index."""
def max_pool2d(input: Tensor, kernel_size: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """The maximum of each window over the last dimensions, and optionally its index."""
def max_pool3d(input: Tensor, kernel_size: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """The maximum of each window over the last dimensions, and optionally its index."""
def max_unpool1d(input: Tensor, indices: Tensor, kernel_size: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = 0, output_size: Sequence[int] | None = None) -> Tensor:
    """Zeros, with the results of max pooling where they came from."""
def max_unpool2d(input: Tensor, indices: Tensor, kernel_size: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = 0, output_size: Sequence[int] | None = None) -> Tensor:
    """Zeros, with the results of max pooling where they came from."""
def max_unpool3d(input: Tensor, indices: Tensor, kernel_size: int | Sequence[int], stride: int | Sequence[int] | None = None, padding: int | Sequence[int] = 0, output_size: Sequence[int] | None = None) -> Tensor:
    """Zeros, with the results of max pooling where they came from."""
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`"""
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = 'mean', weight: Tensor | None = None) -> Tensor:
    """The squared error."""
def nll_loss(input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = 'mean') -> Tensor:
    """Minus the log-probability that `input` gives to each label."""
def normalize(input: Tensor, p: float = 2.0, dim: int | Sequence[int] | None = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `p`-norm along `dim` or of all elements, or by `eps` if that is larger."""
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last dimension that is 1 at each index. By default the largest index sets its size."""
def pad(input: Tensor, pad: Sequence[int], mode: str = 'constant', value: bool | int | float | None = None) -> Tensor:
    """Margins as (before, after), from the last dimension on. Negative ones crop."""
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-06, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps`, along the last dimension."""
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Makes each `upscale_factor ** 2` channels one, with a square of pixels for each pixel."""
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
def poisson_nll_loss(input: Tensor, target: Tensor, log_input: bool = True, full: bool = False, *, eps: float = 1e-08, reduction: str = 'mean') -> Tensor:
    """Minus the log-probability of the counts `target`, and with `full` Stirling's term."""
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with one slope, or one for each channel."""
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element, or zero if it is negative."""
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element, but at least 0 and at most 6."""
def relu_(input: Tensor, *args: float, **kwargs: float) -> Tensor:
    """`relu`, in place."""
def rms_norm(input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divide by the root mean square over the last dimensions. `eps` defaults to the dtype's."""
def scaled_dot_product_attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0, is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False) -> Tensor:
    """`softmax(scale * query @ key.T + attn_mask) @ value`; a bool mask is True to attend.

    Memory grows linearly with the sequence, except with dropout, a mask that requires grad, or
    derivatives of higher order."""
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the `alpha` and the scale that keep a network's activations standardised."""
def sigmoid(input: Tensor) -> Tensor:
    """`sigmoid` of each element."""
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`"""
def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = 'mean', beta: float = 1.0) -> Tensor:
    """The absolute error, less `beta / 2`, with a parabola for errors below `beta`."""
def softmax(input: Tensor, dim: int | None = None, dtype: dtype | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`."""
def softmin(input: Tensor, dim: int | None = None, dtype: dtype | None = None) -> Tensor:
    """`softmax` of the negated elements."""
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input > threshold`."""
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Each element, moved towards zero by up to `lambd`."""
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`"""
def tanh(input: Tensor) -> Tensor:
    """`tanh` of each element."""
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`"""
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Each element, or `value` if it is at most `threshold`."""
def threshold_(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`threshold`, in place."""
def triplet_margin_loss(anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2, eps: float = 1e-06, swap: bool = False, *, reduction: str = 'mean') -> Tensor:
    """How far `negative` falls short of being `margin` further from `anchor` than `positive` is."""
def unfold(input: Tensor, kernel_size: int | Sequence[int], dilation: int | Sequence[int] = 1, padding: int | Sequence[int] = 0, stride: int | Sequence[int] = 1) -> Tensor:
    """The windows of a convolution, as columns: (N, C * window's elements, windows)."""
