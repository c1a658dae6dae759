"""Settings for convolution on a GPU. retape uses its own kernels, under cuDNN's switch."""

allow_tf32 = True
"""Whether float32 convolutions may round their operands to TF32 and use tensor cores."""
