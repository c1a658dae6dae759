"""PyTorch's surface: the registry, argument conventions, error messages and own functions."""
