"""Apple's GPUs, which programs ask about before they fall back to the CPU."""


def is_available() -> bool:
    return False


def is_built() -> bool:
    return False
