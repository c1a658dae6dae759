"""The CUDA device. Importing this package loads neither Numba nor the driver."""
