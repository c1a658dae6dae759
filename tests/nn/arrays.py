"""Inputs for both frameworks, and comparing their results."""

import numpy as np


def host(x):
    return x.detach().cpu().numpy()


def close(ours, theirs, tolerance=1e-9):
    np.testing.assert_allclose(host(ours), host(theirs), tolerance, tolerance, strict=True)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)
