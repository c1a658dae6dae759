"""Single expressions give what PyTorch gives: the same result, or the same class of exception."""

import copy
import pickle

import numpy as np
import pytest
import torch

import retape

VIEWS = """
    x.view(-1, 4); x.view(5, -1); x.view(-1, -1); x.view(()); x[0, 0, :1].view(()); x.view(2.0, 12)
    x.transpose(0, 2).view(-1); x.transpose(0, 2).reshape(-1); x[:0].view(-1, 4); x[:0].view(0, -1)
    x.flatten(1); x.flatten(2, 1); x[0, 0, 0].flatten(); x.unflatten(2, (2, -1)); x.unflatten(0, ())
    x.unsqueeze(-1); x.unsqueeze(4); x[:, :1].squeeze(); x[:, :1].squeeze((0, 1)); x.squeeze(3)
    x.permute(2, 0, 1); x.permute(0, 0, 1); x.permute(0, 1); x.t(); x[0].T; x.mT; x[0, 0].mT
    x.movedim(0, -1); x.movedim((0, 1), (2, 0)); x.movedim((0, 1), (2,))
    x[:, :1].expand(5, -1, 7, -1); x.expand(2, 4, 4); x.expand(3, 4); x.expand(-1, 2, 3, 4)
    x[:, :1].expand(2, 0, 4); x.sum_to_size(3, 1); x.sum_to_size(5)
    x.narrow(1, -2, 2); x.narrow(1, 2, 2); x.narrow(1, 3, 0); x.narrow(1, 4, 0); x.narrow(1, 0, -1)
    x.select(2, -1); x.select(2, 4); x[0, 0, 0].select(0, 0); x.unbind(1); list(x); list(x[0, 0, 0])
    x.split(3, 2); x.split([1, 2], 1); x.split([1, 1], 1); x.split(0); x.chunk(3, 2); x.chunk(0)
    x.size(-1); x.size(3); x.stride(1); len(x); len(x[0, 0, 0]); x[1].storage_offset()
"""
WRITES = """
    x.copy_(x[0].clone()); x[0].copy_(x); x.copy_(n[0]); n.copy_(x[0, 0] * 1.5); x.fill_(n[1])
    x.fill_(n); x.zero_(); n.fill_(2.7); n.add_(0.5); n.div_(2); x.add_(n); x.add_(x.double())
    x[0].add_(x[1]); x[0, 0, 1:].add_(x[0, 0, :-1]); x[:, :1].expand(2, 3, 4).add_(1); x.add_(x)
    x[:, :1].expand(2, 3, 4).fill_(1); x[:, :1].expand(2, 3, 4).zero_(); x.copy_(x)
    n.byte().fill_(300); n.byte().fill_(-1); n.int().fill_(2**40); n.fill_(float("nan"))
    x.fill_("1"); fw.full((1,), 256, dtype=fw.uint8); fw.full_like(n, 1e30)
"""
CONVERSIONS = """
    x.to(fw.float64); x.to("cpu", fw.int32); x.to(n); x.to(x) is x; x.to(copy=True) is x
    x.to("tpu"); x.bool(); x.long(); x.half().float(); (x / 7).bfloat16().float(); x.type_as(n)
    x.transpose(0, 2).clone(); x.transpose(0, 2).contiguous(); x[:, ::2].clone(); x.mT.double()
    x[None].contiguous(memory_format=fw.channels_last); x.contiguous(memory_format=fw.channels_last)
    x.mT.is_contiguous(); x.item(); x[0, 0, 1].item(); bool(x); bool(x[:0]); int(x[0, 0, 3])
    float(n[1]); [5, 6][n[1]]; [5, 6][x[0, 0, 0]]; x.tolist(); f"{x[0, 1, 0]:.2f}"; f"{n:d}"
    np.asarray(x).tolist(); x.requires_grad_().numpy(); n.requires_grad_(); fw.is_tensor(x)
    pickle.loads(pickle.dumps(x.mT)); copy.deepcopy(x.mT); copy.deepcopy(x.requires_grad_())
    copy.deepcopy(x.requires_grad_() * 2); copy.copy(x).data_ptr() == x.data_ptr()
    (x.requires_grad_().sum().backward(), copy.deepcopy(x).grad); copy.deepcopy(x).add_(1)
    pickle.loads(pickle.dumps(fw.nn.functional.relu))(x - 5)
"""
CREATION = """
    fw.tensor(1); fw.tensor(True); fw.tensor([1, 2.5]); fw.tensor([]); fw.tensor([[], []])
    fw.tensor([[1], [2, 3]]); fw.tensor("a"); fw.tensor(range(3)); fw.tensor(np.ones(2))
    fw.tensor([np.float64(1)]); fw.tensor([x[0, 0, 0], x[0, 0, 1]]); fw.tensor([n[0], n[1]])
    fw.tensor([1.7], dtype=fw.int32); fw.tensor([1], requires_grad=True); fw.tensor([1], dtype="a")
    fw.tensor([n[0].int()]); fw.tensor([n[1].double(), 1.5]); fw.tensor(np.ones((2, 3)).T).shape
    fw.as_tensor(x) is x; fw.as_tensor([1], dtype=fw.float32); fw.from_numpy(np.ones((2, 3)).T)
    fw.from_numpy(np.ones(3)[::-1]); fw.from_numpy([1]); fw.from_numpy(np.array(["a"]))
    fw.zeros(2, 3); fw.zeros(()); fw.zeros(-1); fw.zeros(2.0); fw.ones(size=(2,))
    fw.zeros(2**40, 2**40); fw.empty(0, 3); fw.full((2,), 1); fw.full((2,), True)
    n.new_full((2,), -3.5); x.new_full((), 1, dtype=fw.int32)
    fw.ones_like(x.mT); fw.zeros_like(x[:, ::2]); fw.full_like(n, 2.5); fw.zeros_like([1])
    x.new_ones(2); n.new_zeros((1, 2), dtype=fw.bool); fw.ones(2, dtype=fw.float16)
    fw.arange(4); fw.arange(1, 2, 0.25); fw.arange(5, 0, -2); fw.arange(0); fw.arange(1, 0)
    fw.arange(0, 1, 0); fw.arange(n[3]); fw.arange(3, dtype=fw.float64); fw.arange(end=3)
    fw.linspace(0, 1, 5); fw.linspace(3, 1, 1); fw.linspace(0, 1, 0); fw.linspace(0, 1, -1)
    fw.reshape([1], (1,)); fw.clone(1); fw.flatten(None); fw.transpose(np.ones((2, 2)), 0, 1)
"""


def plain(result):
    if isinstance(result, list | tuple):
        return [plain(item) for item in result]
    if isinstance(result, retape.Tensor | torch.Tensor):
        steps = [step for size, step in zip(result.shape, result.stride()) if size > 1]
        kind = str(result.dtype).partition(".")[2]
        return (
            result.tolist(),
            [*result.shape],
            result.numel() and steps,
            kind,
            result.requires_grad,
        )
    return result


def outcome(fw, expression):
    x, n = fw.tensor(np.arange(24, dtype=np.float32).reshape(2, 3, 4)), fw.tensor([0, 1, 2, 3])
    names = {"fw": fw, "x": x, "n": n, "np": np, "copy": copy, "pickle": pickle}
    try:
        return plain([eval(expression, names), x, n])
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        return type(error)


@pytest.mark.parametrize(
    "expression",
    [
        expression.strip()
        for line in (VIEWS + WRITES + CONVERSIONS + CREATION).splitlines()
        for expression in line.split(";")
        if expression.strip()
    ],
)
def test_expression(expression):
    assert outcome(retape, expression) == outcome(torch, expression)


def test_numpy_and_a_tensor_share_memory_and_keep_it_alive():
    array = np.zeros(3)
    retape.from_numpy(array).add_(1)
    assert array.tolist() == [1, 1, 1]
    orphan = retape.full((3,), 7.0).numpy()
    retape.zeros(3)
    assert orphan.tolist() == [7, 7, 7]


def test_read_only_memory_is_never_written():
    with pytest.raises(RuntimeError, match="read-only"):
        retape.from_numpy(np.frombuffer(bytes(8))).add_(1)
