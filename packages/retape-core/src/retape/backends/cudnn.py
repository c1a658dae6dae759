"""Settings for convolution on a GPU. retape uses its own kernels, under cuDNN's switches."""

allow_tf32 = True
"""Whether float32 convolutions may round their operands to TF32 and use tensor cores."""

# Programs set these as a matter of course. Any value is met: convolution has one algorithm, which
# repeats bit for bit and never calls cuDNN.
enabled = True
benchmark = False
deterministic = False


def is_available() -> bool:
    return False


def version() -> int | None:
    return None
