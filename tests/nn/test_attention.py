"""Attention over more queries than one block holds."""

import numpy as np
import pytest
import torch

import retape
from retape.nn import functional as F
from retape_normalization import attention_ops

QUERIES, KEYS = 11, 9
rng = np.random.default_rng(0)
BLIND = (rng.random((QUERIES, KEYS)) < 0.6) & (np.arange(QUERIES) != 5)[:, None]
FAINT = np.where(BLIND, 0, np.finfo(float).min)
CASES = {
    "causal": ((2, 3), (2, 3), KEYS, {"is_causal": True}),
    "more_keys": ((2,), (2,), 15, {"is_causal": True, "scale": 0.3}),
    "broadcast": ((2, 1), (3,), KEYS, {}),
    "groups": ((2, 4), (2, 2), KEYS, {"enable_gqa": True}),
    "a_blind_query": ((2,), (2,), KEYS, {"attn_mask": BLIND}),
    "huge_penalties": ((), (), KEYS, {"attn_mask": FAINT}),
    "padding": ((2, 3), (2, 3), KEYS, {"attn_mask": rng.normal(size=(2, 1, 1, KEYS))}),
}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setitem(attention_ops.QUERIES, "cpu", 4)
    monkeypatch.setitem(attention_ops.QUERIES, "cuda", 4)


def derivatives(fw, device, case, wrap=lambda function: function):
    batch, key_batch, keys, options = CASES[case]
    values = np.random.default_rng(1)
    shapes = (*batch, QUERIES, 4), (*key_batch, keys, 4), (*key_batch, keys, 3)
    inputs = [fw.tensor(values.normal(size=x), device=device).requires_grad_() for x in shapes]
    options = {k: fw.tensor(x, device=device) if np.ndim(x) else x for k, x in options.items()}

    def step():
        out = fw.nn.functional.scaled_dot_product_attention(*inputs, **options)
        first = fw.autograd.grad(out.sin().sum(), inputs, retain_graph=True)
        again = fw.autograd.grad(out.sin().sum(), inputs, create_graph=True)
        return out, *first, *fw.autograd.grad(sum(x.square().sum() for x in again), inputs)

    return [x.detach().cpu().numpy() for x in wrap(step)()]


def check(device, case, *wrap):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = derivatives(torch, "cpu", case)
    for found, wanted in zip(derivatives(retape, device, case, *wrap), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("case", CASES)
def test_two_derivatives_are_torchs(small_blocks, case):
    check("cpu", case)


@pytest.mark.full
@pytest.mark.parametrize("case", ["causal", "a_blind_query"])
@pytest.mark.parametrize("wrap", [retape.compiler.disable, retape.compile])
def test_on_each_device_and_compiled(small_blocks, device, case, wrap):
    check(device, case, wrap)


def test_transforms(small_blocks):
    x = retape.tensor(rng.normal(size=(3, QUERIES, 2)))

    def loss(x):
        return F.scaled_dot_product_attention(x, x, x.cos(), is_causal=True).square().sum()

    each = retape.stack([retape.func.grad(loss)(example) for example in x])
    retape.testing.assert_close(retape.vmap(retape.func.grad(loss))(x), each)
    retape.testing.assert_close(retape.func.jvp(loss, (x,), (x,))[1], (each * x).sum())


def test_memory_is_linear_in_the_length():
    def step(x):
        out = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        return retape.autograd.grad(out.sum(), x)

    sizes = []
    for length in 256, 1024:
        (compiled := retape.compile(step))(retape.randn(2, length, 16, requires_grad=True))
        sizes += [graph.arena_bytes for graph in retape.compiler.graphs(compiled)]
    assert sizes[1] < 4.5 * sizes[0]
