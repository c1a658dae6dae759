"""What everyday PyTorch programs do besides computing."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import retape

TYPES = ["Bool", "Byte", "Int", "Long", "Half", "BFloat16", "Float", "Double"]


def outcome(source, framework):
    try:
        x = eval(source, {"t": framework, "np": np, "Variable": framework.autograd.Variable})
    except Exception as error:
        return type(error)
    if not isinstance(x, framework.Tensor):
        return x
    return x.type(), tuple(x.shape), x.tolist(), x.requires_grad, x.is_leaf


@pytest.mark.parametrize(
    "source",
    [
        *(f"t.{name}Tensor([[0, 1]])" for name in TYPES),
        "t.Tensor()",
        "t.Tensor([1, 2])",
        "t.Tensor((2, 3))",
        "t.Tensor(range(3))",
        "t.Tensor(np.arange(3))",
        "t.Tensor(2, 3).shape",
        "t.Tensor(np.int64(2)).shape",
        "t.Tensor(t.Size([2, 3])).shape",
        "t.Tensor(t.tensor([1]))",
        "t.Tensor(t.tensor([1.0], requires_grad=True))",
        "t.Tensor(2.0)",
        "t.Tensor(-1)",
        "t.Tensor([1], device='cuda')",
        "t.Tensor([1], dtype=t.float32)",
        "t.LongTensor([1.7])",
        "t.LongTensor(t.tensor([1]))",
        "t.LongTensor(t.tensor([1.0]))",
        "t.FloatTensor(a := np.ones(2, 'f')).data_ptr() == a.ctypes.data",
        "[isinstance(t.tensor(1), kind) for kind in (t.LongTensor, t.FloatTensor, Variable)]",
        "isinstance(1.0, (t.FloatTensor, Variable))",
        "t.tensor(1).new([2.5])",
        "t.tensor(1).new(2, 3).shape",
        "t.tensor(1).new()",
        "t.tensor([1.5]).type(t.int64)",
        "t.tensor([1.5]).type(t.LongTensor)",
        "t.tensor([1]).type(t.Tensor)",
        "t.tensor([1.5], requires_grad=True).type('torch.DoubleTensor')",
        "(x := t.tensor([1.5])).type(x.type()) is x",
        "t.tensor([1.5]).type('Long')",
        "t.tensor([1.5]).type(3)",
        "Variable(t.tensor([1.0]), requires_grad=True)",
        "Variable(t.tensor([1.0], requires_grad=True))",
        "Variable(x := t.tensor([1.0])).data_ptr() == x.data_ptr()",
        "Variable(t.tensor([1]), requires_grad=True)",
        "Variable([1.0])",
        "t.tensor(1).is_cpu",
        "(x := t.ones(2, 3)).get_device(), x.ndimension(), t.numel(x), t.is_floating_point(x)",
        "(t.ones(2, requires_grad=True) * 2).detach_()",
        "t.ones(2)[0].detach_()",
        "t.tensor([1.0, 3]).clamp_min(2).clamp_max_(max=2.5)",
        "t.tensor([1.0, 3]).clamp_min(max=2)",
        "t.tensor([1.0, 3]).clamp_max_(2, min=1)",
        "t.tensor([1.0, 3]).clamp_min()",
        "(x := t.ones(2)).to(t.float32, False, True) is x",
        "(x := t.ones(2)).to('cpu', t.float32, True, True) is x",
        "(x := t.ones(2)).to('cpu', t.float32, True) is x",
        "t.full((2,), t.tensor(3.0))",
        "t.ones(2).new_full((2,), t.tensor(3))",
        "t.nn.functional.leaky_relu(-t.ones(2), t.tensor(0.5))",
        "t.ones(1).index_add(0, t.tensor([0]), t.ones(1), alpha=t.tensor(0.5))",
        "t.full((2,), t.ones(2))",
        "t.full((2,), t.tensor(3.0, requires_grad=True))",
        "t.nn.functional.dropout2d(t.ones(1, 1, 2, 2), 7, training=False)",
        "t.tensor([[1, 2]]).tile(2)",
        "f'{t.tensor(1.25):.1f} {t.tensor(3):03d} {t.tensor(0.5)} {t.tensor([1.0])}'",
        "f'{t.tensor([1.0, 2.0]):.1f}'",
        "len({(x := t.tensor(1)), x, t.tensor(1)})",
    ],
)
def test_as_in_pytorch(source):
    assert outcome(source, retape) == outcome(source, torch)


@pytest.mark.parametrize(
    "source",
    [
        "F.mse_loss(x, x[:1])",
        "nn.L1Loss()(x, x[:1])",
        "F.kl_div(x, x)",
        "F.mse_loss(x, x, size_average=False)",
        "x[:1].var()",
        "F.softmax(x)",
        "nn.Sequential(nn.InstanceNorm1d(3))(x.expand(1, 2))",
        "retape.cuda.amp.autocast()",
    ],
)
def test_a_warning_names_the_callers_line(source, monkeypatch):
    monkeypatch.setattr(retape.cuda, "is_available", lambda: False)
    names = {"retape": retape, "nn": retape.nn, "F": retape.nn.functional, "x": retape.ones(2)}
    with pytest.warns(UserWarning) as caught:
        eval(compile(source, "script.py", "eval"), names)
    assert [warning.filename for warning in caught] == ["script.py"]


def test_tensor_types_on_cuda():
    x = retape.cuda.FloatTensor([1, 2])
    assert x.type() == "torch.cuda.FloatTensor" and x.tolist() == [1, 2] and x.new(2).is_cuda
    assert isinstance(x, retape.cuda.FloatTensor) and not isinstance(x, retape.FloatTensor)
    assert x.type(retape.FloatTensor).is_cpu and x.cpu().type(x.type()).is_cuda


def test_a_constructed_tensor_and_its_type_can_be_copied():
    x, kind = pickle.loads(pickle.dumps((retape.Tensor([1, 2]), retape.cuda.LongTensor)))
    assert copy.deepcopy(x).tolist() == [1, 2] and kind is retape.cuda.LongTensor


def test_the_older_constructors_compile():
    @retape.compile
    def step(x):
        weight = retape.autograd.Variable(retape.Tensor([1, 2]), requires_grad=True)
        scaled = retape.Tensor(weight * x) * retape.FloatTensor(2).fill_(3)
        return retape.autograd.grad(scaled.sum(), weight)[0].type(retape.LongTensor)

    assert [step(retape.Tensor([n, 1])).tolist() for n in range(3)] == [[0, 3], [3, 3], [6, 3]]


def test_optimizers_take_hints_but_no_unknown_options():
    weights = [retape.ones(1, requires_grad=True)]
    assert retape.optim.AdamW(weights, fused=True, differentiable=False).defaults["lr"] == 1e-3
    with pytest.raises(TypeError, match="SGD: differentiable=True is not supported"):
        retape.optim.SGD(weights, differentiable=True)


@pytest.fixture
def cuda_by_default():
    retape.set_default_device("cuda")
    yield
    retape.set_default_device(None)


def test_the_default_device(cuda_by_default):
    host = retape.tensor([1.0, 2.0], device="cpu")
    assert retape.get_default_device() == retape.device("cuda:0")
    made = retape.tensor(1), retape.tensor(host), retape.as_tensor(np.ones(1)), retape.empty(1)
    assert all(x.is_cuda for x in made)
    stayed = retape.empty_like(host), host.new_empty(1), host[[0]], retape.Tensor(1)
    assert all(x.is_cpu for x in (*stayed, retape.from_numpy(np.ones(1)), retape.get_rng_state()))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(retape.empty, 1).result().is_cpu


@pytest.mark.full
def test_a_graph_follows_the_default_device(cuda_by_default):
    make = retape.compile(lambda: retape.ones(2))
    for place in "cuda", "cpu", "cuda":
        retape.set_default_device(place)
        assert make().device.type == place
    assert len(retape.compiler.graphs(make)) == 2


@pytest.mark.full
@pytest.mark.parametrize("seed", [retape.cuda.manual_seed, retape.cuda.manual_seed_all])
@pytest.mark.parametrize("wrap", [lambda function: function, retape.compile])
def test_seeding_cuda_leaves_the_cpu_alone(seed, wrap):
    retape.manual_seed(7)
    expected, before = retape.rand(4).tolist(), retape.get_rng_state().tolist()
    draw = wrap(lambda: seed(7) or retape.rand(4, device="cuda"))
    assert [draw().tolist() for _ in range(3)] == [expected] * 3
    assert retape.cuda.initial_seed() == 7 and retape.get_rng_state().tolist() == before


@pytest.mark.full
def test_the_cuda_generator_is_saved_and_restored():
    state, first = retape.cuda.get_rng_state(), retape.rand(4, device="cuda")
    retape.cuda.set_rng_state(state, 0)
    assert retape.rand(4, device="cuda").tolist() == first.tolist()
    with pytest.raises(ValueError, match="expected a CUDA device"):
        retape.cuda.get_rng_state("cpu")


@pytest.mark.cold
def test_queries_with_a_gpu():
    cuda, accelerator = retape.cuda, retape.accelerator
    assert accelerator.current_accelerator() == retape.device("cuda")
    accelerator.set_device_index(0)
    assert accelerator.current_device_index() == 0 and cuda.is_initialized()
    with pytest.raises(NotImplementedError, match="always means cuda:0"):
        cuda.set_device(1)
    x = retape.empty(1024, device="cuda")
    held = accelerator.memory_allocated()
    del x
    assert held - cuda.memory_allocated() == 4096 and accelerator.memory_reserved() >= held


def test_the_usual_preamble_without_a_gpu(python):
    script = """
        import retape as torch
        torch.cuda.manual_seed(1), torch.cuda.manual_seed_all(1), torch.cuda.empty_cache()
        torch.backends.cudnn.benchmark = not torch.backends.cudnn.deterministic
        assert not (torch.accelerator.is_available() or torch.backends.mps.is_available())
        assert torch.accelerator.current_accelerator() is None
        assert not torch.cuda.is_initialized() and torch.cuda.memory_allocated() == 0
    """
    python("-c", script, RETAPE_CUDA="", CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize(
    "options",
    [
        {"precision": 2},
        {"precision": 10, "linewidth": 120},
        {"sci_mode": False},
        {"sci_mode": True},
        {"threshold": 5, "edgeitems": 1},
        {"profile": "short"},
        {"profile": "full", "precision": 1},
    ],
    ids=str,
)
def test_print_options(options):
    spread = np.random.default_rng(0).normal(size=(30, 40))
    try:
        for framework in retape, torch:
            framework.set_printoptions(**options)
        for values in spread, spread[0], np.arange(9.0), np.zeros(2), np.arange(2000):
            ours, theirs = (
                repr(framework.tensor(values.tolist())) for framework in (retape, torch)
            )
            assert ours == theirs
    finally:
        for framework in retape, torch:
            framework.set_printoptions(profile="default")


@pytest.mark.parametrize("options", [{"precision": -1}, {"profile": "long"}])
def test_bad_print_options_are_refused(options):
    with pytest.raises(ValueError, match="set_printoptions"):
        retape.set_printoptions(**options)


def test_a_factory_computes_in_the_dtype_of_out():
    out = retape.empty(4, dtype=retape.float64)
    assert retape.linspace(0, 1, 4, out=out)[1].item() == 1 / 3
    assert retape.full((4,), 0.1, out=out).tolist() == [0.1] * 4
    assert retape.arange(0, 0.35, 0.1, out=out)[1].item() == 0.1
    assert not retape.rand(4, out=out).equal(out.float().double())
    assert retape.ones(2, out=retape.empty(2, dtype=retape.int64)).tolist() == [1, 1]
    assert retape.normal(out.clone().fill_(2), 0.0, out=out).tolist() == [2] * 4


def test_out_receives_the_result():
    x = retape.tensor([[1.0, 5.0], [4.0, 2.0]])
    total, values, indices = retape.zeros(2, 2), retape.empty(0), retape.empty(0).long()
    assert retape.add(x, 1, out=total) is total
    assert total.tolist() == [[2, 6], [5, 3]]
    assert retape.max(x, 1, out=(values, indices)).indices is indices
    assert (values.tolist(), indices.tolist()) == ([5, 4], [1, 0])
    for unfit in retape.zeros(3), retape.zeros(2, 2).long():
        with pytest.raises(RuntimeError, match=r"exp: the result.*does not fit in out"):
            retape.exp(x, out=unfit)
    with pytest.raises(RuntimeError, match="exp: out= cannot be differentiated"):
        retape.exp(x.requires_grad_(), out=total)


@pytest.mark.parametrize("reduce", [None, True, False])
@pytest.mark.parametrize("size_average", [True, False])
def test_losses_take_the_old_keywords(size_average, reduce):
    def losses(fw):
        x, y, old = fw.tensor([1.0, 3.0]), fw.zeros(2), {"size_average": size_average}
        with pytest.warns(UserWarning, match="reduction="):
            layer = fw.nn.MSELoss(**old, reduce=reduce)
            return layer(x, y).tolist(), fw.nn.functional.l1_loss(x, y, **old).tolist()

    assert losses(retape) == losses(torch)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64", "uint8", "int64"])
def test_limits_of_dtypes(name):
    def limits(fw):
        kind = getattr(fw, name)
        info = (fw.finfo if kind.is_floating_point else fw.iinfo)(kind)
        fields = "dtype", "bits", "min", "max", "eps", "tiny", "resolution"
        return [getattr(info, field, None) for field in fields]

    assert limits(retape) == limits(torch)


def test_a_slice_of_a_size_is_a_size():
    assert retape.zeros(2, 3, 4).shape[1:].numel() == 12


def test_mixed_precision_may_be_present_if_it_is_off(monkeypatch):
    weight = retape.ones(1, requires_grad=True)
    optimizer, scaler = (
        retape.optim.SGD([weight], lr=0.25),
        retape.cuda.amp.GradScaler(enabled=False),
    )
    with retape.autocast("cpu", enabled=False):
        loss = weight.square()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()
    assert weight.item() == 0.5
    monkeypatch.setattr(retape.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="CUDA is not available"):
        assert not retape.amp.GradScaler().is_enabled()
