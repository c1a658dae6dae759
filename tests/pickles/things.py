"""One of each kind of thing that can be pickled, and a use of each that gives plain values.

With a release on the path, `python -c "import things; things.write()"` in this folder stores them
with what they give there.
"""

import contextlib
import gzip
import importlib
import inspect
import math
import pickle
import pkgutil
from pathlib import Path

import numpy as np

import retape
import retape_vision
from retape import nn, optim
from retape.optim import lr_scheduler as schedules
from retape.utils import data
from retape_vision import transforms


def rows():
    return retape.tensor([[1.0, -2.0], [0.5, 3.0]])


def plain(value):
    if isinstance(value, retape.Tensor):
        return value.tolist(), str(value.dtype), value.stride(), value.requires_grad
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value).__name__, [plain(item) for item in value]
    return value if isinstance(value, int | float | None) else repr(value)


def agree(found, expected):
    """Whether two plain values differ only by rounding."""
    if isinstance(expected, dict):
        return agree(list(found.items()), list(expected.items()))
    if isinstance(expected, tuple | list):
        return len(found) == len(expected) and all(map(agree, found, expected))
    if isinstance(expected, float):
        return math.isclose(found, expected, rel_tol=1e-5)
    return found == expected


def double(*arguments):
    last = arguments[-1]
    return tuple(2 * x for x in last) if isinstance(last, tuple) else 2 * last


def square(x):
    return x * x


@retape.compile
def decorated(x):
    return x * x


class Cube(retape.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * x * x


class Training(nn.Graph):
    def __init__(self):
        super().__init__()
        self.model = nn.Linear(2, 2)
        sgd = optim.SGD(self.model.parameters(), 0.1, momentum=0.9)
        self.add_optimizer(sgd, schedules.StepLR(sgd, 1))

    def build(self, x):
        loss = square(self.model(x)).sum()
        loss.backward()
        return loss.detach()


def values():
    leaf, noted = rows().requires_grad_(), nn.Parameter(rows())
    leaf.grad, noted.note = rows(), "kept"
    kinds = "bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"
    dtypes = [getattr(retape, kind) for kind in kinds]
    images = retape.ones(1, 2, 2, 2).contiguous(memory_format=retape.channels_last)
    yield "tensors", [rows().T, rows()[0, 0], rows()[:0], images, *map(rows().to, dtypes)], plain
    yield "leaf", leaf, lambda x: plain([x, x.grad])
    yield "parameter", noted, lambda x: plain([x, x.note, isinstance(x, nn.Parameter)])
    yield "dtypes", dtypes, lambda found: [x is y for x, y in zip(found, dtypes)]
    yield (
        "limits",
        [retape.finfo(retape.float32), retape.iinfo(retape.int32)],
        lambda x: [y.max for y in x],
    )
    yield "devices", [retape.device("cpu"), retape.device("cuda:1")], plain
    yield "size", rows().shape, lambda size: (size.numel(), type(size) is retape.Size)
    yield "format", retape.channels_last, lambda x: plain(images.clone(memory_format=x))
    yield "tensor type", retape.LongTensor, lambda make: plain(make([1]))
    yield "return type", rows().max(0), lambda x: plain([x, x.values, x.indices])
    yield "state dict", nn.BatchNorm1d(2).state_dict(), plain
    generator = retape.Generator().manual_seed(3)
    retape.rand(2, generator=generator)
    yield "generator", generator, lambda x: plain(retape.rand(2, generator=x))
    yield "scaler", retape.amp.GradScaler(enabled=False), lambda x: plain(x.scale(rows()))


def differentiated(module):
    module(rows().requires_grad_()).sum().backward()
    return plain([module.state_dict(), [x.grad for x in module.parameters()]])


def layers():
    """Each layer that simple arguments can make."""
    for name in nn.__all__:
        kind = getattr(nn, name)
        for arguments in (), (2,), (2, 2), (2, 2, 1), (0, (1, 2)):
            if inspect.isclass(kind) and issubclass(kind, nn.Module):
                with contextlib.suppress(Exception):
                    yield kind(*arguments)
                    break


def containers():
    weight, layer = nn.Parameter(rows()), nn.Linear(2, 2)
    lists = nn.ModuleList([layer]), nn.ParameterList([weight])
    return [*lists, nn.ModuleDict({"a": layer}), nn.ParameterDict({"a": weight})]


def modules():
    hooked = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    handle = hooked.register_forward_hook(double)
    hooked[0].register_forward_pre_hook(double)
    hooked[1].register_forward_hook(double, with_kwargs=True)
    hooked.register_buffer("saved", rows())
    hooked.register_buffer("unsaved", rows(), persistent=False)
    yield "hooks", hooked, differentiated
    yield "handle", (hooked, handle), lambda x: (x[1].remove(), differentiated(x[0]))
    yield "layers", list(layers()), lambda x: [plain([y, y.state_dict()]) for y in x]
    yield "containers", containers(), lambda x: [plain([y, y.state_dict()]) for y in x]
    yield "functions", [retape.tanh, nn.functional.relu, retape.Tensor.tanh, Cube.apply], called
    yield "compiled functions", [retape.compile(square), decorated], called
    yield "compiled module", retape.compile(nn.Linear(2, 2)), differentiated
    (graph := Training())(rows())
    yield "graph", graph, lambda x: plain([x(rows()), x(rows())])


def called(functions):
    return [plain(function(rows())) for function in functions]


def stepped(optimizer):
    (weight,) = optimizer.param_groups[0]["params"]

    def closure():
        optimizer.zero_grad()
        (loss := square(square(weight)).sum()).backward()
        return loss

    optimizer.step(closure)
    return plain(weight)


def scheduled(schedule):
    rates = []
    for _ in range(4):
        schedule.step(*[1.0] * isinstance(schedule, schedules.ReduceLROnPlateau))
        rates.append(schedule.optimizer.param_groups[0]["lr"])
    return rates


def training():
    options = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}
    for name, kind in sorted(vars(optim).items()):
        if inspect.isclass(kind) and kind is not optim.Optimizer:
            stepped(optimizer := kind([nn.Parameter(rows())], lr=0.01, **options.get(name, {})))
            yield name, optimizer, stepped
    arguments = {
        "LambdaLR": lambda _: [square],
        "MultiplicativeLR": lambda _: [square],
        "StepLR": lambda _: [2],
        "MultiStepLR": lambda _: [[2, 6]],
        "ConstantLR": lambda _: [],
        "LinearLR": lambda _: [],
        "ExponentialLR": lambda _: [0.5],
        "PolynomialLR": lambda _: [9],
        "CosineAnnealingLR": lambda _: [9],
        "CosineAnnealingWarmRestarts": lambda _: [3],
        "OneCycleLR": lambda _: [0.1, 20],
        "ReduceLROnPlateau": lambda _: ["min", 0.5, 4],
        "SequentialLR": lambda x: [[schedules.LinearLR(x), schedules.StepLR(x, 1)], [6]],
    }
    for name in filter(vars(schedules).get, arguments):
        stepped(sgd := optim.SGD([nn.Parameter(rows())], 0.01, momentum=0.9))
        scheduled(schedule := getattr(schedules, name)(sgd, *arguments[name](sgd)))
        yield name, schedule, scheduled


def seeded(use):
    return lambda thing: (retape.manual_seed(0), plain(use(thing)))[1]


def feeding():
    table = data.TensorDataset(rows())
    yield "datasets", [table + table, data.Subset(table, [1])], lambda x: [plain(y[0]) for y in x]
    samplers = [
        data.RandomSampler(range(5), generator=retape.Generator().manual_seed(1)),
        data.BatchSampler(data.SequentialSampler(range(5)), 2, False),
        data.SubsetRandomSampler([1, 3, 4]),
        data.WeightedRandomSampler([0.2, 0.8], 4),
        data.DistributedSampler(range(6), num_replicas=2, rank=1),
    ]
    yield "samplers", samplers, seeded(lambda x: list(map(list, x)))
    yield "loader", data.DataLoader(table, 2, shuffle=True, num_workers=1), seeded(list)
    steps = [
        transforms.Resize(3, transforms.InterpolationMode.NEAREST),
        transforms.RandomCrop(2),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.5] * 3, [0.25] * 3),
    ]
    picture = transforms.ToPILImage()(np.arange(48, dtype=np.uint8).reshape(4, 4, 3))
    yield "transforms", transforms.Compose(steps), seeded(lambda x: x(picture))


def things():
    """Each thing's name, the thing, and its use."""
    retape.manual_seed(0)
    return [*values(), *modules(), *training(), *feeding()]


def public_names(module):
    """The functions and classes that a pickle may refer to."""
    for home in (module, retape.Tensor) if module is retape else (module,):
        for name in getattr(home, "__all__", dir(home)):
            origin = getattr(value := getattr(home, name), "__module__", None)
            offered = origin == home.__name__ or module is retape or hasattr(home, "__all__")
            if offered and origin and callable(value) and not name.startswith("_"):
                yield value
    for _, name, _ in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not name.startswith("_") and name != "plugin":
            yield from public_names(importlib.import_module(f"{module.__name__}.{name}"))


def write():
    stored = {"things": {}, "names": set()}
    for name, thing, use in things():
        pickled = pickle.dumps(thing)
        stored["things"][name] = pickled, use(pickle.loads(pickled))
    for value in (*public_names(retape), *public_names(retape_vision)):
        with contextlib.suppress(pickle.PicklingError, AttributeError):
            stored["names"].add(pickle.dumps(value))
    path = Path(__file__).with_name(f"release-{retape.__version__}.pickle.gz")
    path.write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))
