"""A world of one, what is refused in any world, and how graphs treat ops with effects."""

import ctypes
import os

import numpy as np
import pytest

import retape
import retape.distributed as dist
from retape import nn
from retape.nn.parallel import DistributedDataParallel
from retape.plugin import Effect


@pytest.fixture
def group(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    dist.init_process_group("nccl")
    yield
    dist.destroy_process_group()


def test_without_mpiexec_there_is_one_rank(group):
    assert dist.is_initialized() and (dist.get_rank(), dist.get_world_size()) == (0, 1)
    assert [os.environ[name] for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")] == ["0", "0", "1"]
    x, parts = retape.tensor([1.0, 2.0]), [retape.zeros(2)]
    dist.all_reduce(x, dist.ReduceOp.AVG, dist.group.WORLD)
    dist.all_gather(parts, x)
    dist.barrier()
    model = DistributedDataParallel(nn.Linear(2, 1))
    model(parts[0]).backward()
    assert model.module.weight.grad.tolist() == [[1, 2]]
    assert list(model.state_dict()) == ["module.weight", "module.bias"]


def test_a_closed_group_is_named():
    assert dist.is_available() and not dist.is_initialized()
    for call in dist.get_rank, dist.barrier, lambda: DistributedDataParallel(nn.Linear(1, 1)):
        with pytest.raises(ValueError, match="call init_process_group first"):
            call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "ucc"}, "backend 'ucc' is unknown"),
        ({"init_method": "file:///rendezvous"}, "unsupported; start the job with: mpiexec"),
        ({"world_size": 2}, "world_size is 2, but this is rank 0 of 1; start the job with"),
        ({"timeout": 5}, "must be a datetime.timedelta"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dist.init_process_group(**options)
    assert not dist.is_initialized()


def test_another_launcher_is_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(ValueError, match=r"WORLD_SIZE is 4, .* mpiexec"):
        dist.init_process_group()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: dist.init_process_group(), "open already"),
        (lambda x: dist.all_reduce(1.0), "expected a Tensor, got float"),
        (lambda x: dist.all_reduce(x, "sum"), "must be a ReduceOp"),
        (lambda x: dist.all_reduce(x.long(), dist.ReduceOp.AVG), "cannot average int64"),
        (lambda x: dist.all_reduce(x, group=[0]), "the only group"),
        (lambda x: dist.broadcast(x, 1), "there is no rank 1"),
        (lambda x: dist.all_gather([x, x], x), "must hold 1 tensors"),
        (lambda x: dist.all_gather_into_tensor(x[:1], x), r"need float32\[2\]"),
        (lambda x: DistributedDataParallel(nn.ReLU()), "no parameter requires a gradient"),
        (lambda x: DistributedDataParallel(nn.Linear(1, 1), [0]), "but it is on cpu"),
    ],
)
def test_bad_calls_are_refused(group, call, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        call(retape.ones(2))


def test_ranks_take_the_gpus_of_their_host_in_turn(python):
    script = """
        import retape, retape_testing.emulator as emulator
        emulator.device_count = lambda: 2
        retape.cuda.set_device(1)
        print(retape.tensor([1.0]).cuda().device, retape.tensor([1.0], device="cuda:0").device)
    """
    assert python("-c", script, LOCAL_RANK="3", RETAPE_CUDA="emulate").stdout == "cuda:1 cuda:0\n"


def test_a_rank_seeds_and_restores_its_own_gpu(python):
    script = """
        import retape, retape_testing.emulator as emulator
        emulator.device_count = lambda: 2
        retape.cuda.manual_seed_all(1)
        retape.cuda.manual_seed(7)
        states = [retape.cuda.get_rng_state(name) for name in ("cuda:0", "cuda:1", "cuda")]
        print([retape.Generator().set_state(state).initial_seed() for state in states])
    """
    assert python("-c", script, LOCAL_RANK="1", RETAPE_CUDA="emulate").stdout == "[1, 7, 7]\n"


heard = []


@Effect
def announce(x, *, name):
    return x.like()


@announce.planner()
def _(plan, x, out, *, name):
    def note(queue, address):
        queue.download(found := np.empty(x.numel, ctypes.c_float), address)
        heard.append((name, *found.tolist()))

    plan.copy(x, out)
    plan.call(note, out)


announce.gradients(x=lambda grad, name: announce(grad, name=f"{name}'"))


def hearing(function, *arguments):
    heard.clear()
    function(*arguments)
    return list(heard)


def test_graphs_never_drop_merge_or_reorder_effects(device):
    def talk(x):
        late = announce(x + x, name="used last")
        for _ in range(2):
            announce(x, name="unused")
        announce(x.cpu(), name="elsewhere")
        return announce(x, name="used first") + x + late

    x, compiled = retape.tensor([1.0], device=device), retape.compile(talk)
    assert len(expected := hearing(talk, x)) == 5
    assert hearing(compiled, x) == hearing(compiled, x) == expected


@pytest.mark.parametrize("compile_all", [False, True])
def test_gradients_never_repeat_or_share_effects(compile_all):
    def forward(x):
        return announce(x * x, name="a") * announce(x, name="b").tanh()

    def second_derivative(function, x):
        y = function(x).sum()
        slopes = [retape.autograd.grad(y, x, create_graph=True)[0] for _ in range(2)]
        return retape.autograd.grad(slopes[0].sum(), x)[0]

    x = retape.tensor([0.5], requires_grad=True)
    whole = retape.compile(second_derivative) if compile_all else second_derivative
    expected = hearing(second_derivative, forward, x)
    found = hearing(whole, retape.compile(forward), x)
    assert [name for name, _ in found] == [name for name, _ in expected]
