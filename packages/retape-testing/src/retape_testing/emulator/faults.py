"""What the emulator raises."""


class KernelFault(RuntimeError):
    """A kernel did something that is undefined on a GPU."""
