"""Settings for convolution on a GPU. retape uses its own kernels, under cuDNN's switches."""

allow_tf32 = True
"""Whether float32 convolutions may round their operands to TF32 and use tensor cores."""

benchmark = False
"""Whether a convolution's tiles are chosen by timing them on the GPU, once for each shape."""

deterministic = False
"""Whether to ignore `benchmark`, so that no sum's order depends on a timing."""

enabled = True  # programs set this as a matter of course; cuDNN is never called


def is_available() -> bool:
    return False


def version() -> int | None:
    return None
