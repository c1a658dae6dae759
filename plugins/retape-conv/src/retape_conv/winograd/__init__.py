"""3x3 convolution on a CPU with a quarter of the multiplications: Winograd's F(4x4, 3x3).

An input transform turns each window of the image, and each filter, into 6x6 values. At each of
those 36 points, the sum over channels is a matrix product. The output transform turns the 6x6 sums
into 4x4 results.

That mixes each pixel's rounding error, or NaN, into all results of its tile. So results that could
be mostly such error are computed again directly.
"""

from retape_conv.winograd.planning import pays, plan_correlation, plan_weights

__all__ = ["pays", "plan_correlation", "plan_weights"]
