"""PyTorch's files load without it, and can neither run code nor reach outside their storages."""

import argparse
import collections
import contextlib
import dataclasses
import io
import os
import pickle
import random
import zipfile

import numpy as np
import pytest
import torch

import retape
from retape import serialization

FORMATS = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"


def saved(value, zipped=True, **options):
    torch.save(value, file := io.BytesIO(), _use_new_zipfile_serialization=zipped, **options)
    return io.BytesIO(file.getvalue())


def rezipped(file, changes, compression=zipfile.ZIP_STORED):
    with (
        zipfile.ZipFile(file) as old,
        zipfile.ZipFile(result := io.BytesIO(), "w", compression) as new,
    ):
        for name in old.namelist():
            change = changes.get(name.partition("/")[2], bytes)
            new.writestr(name, change(old.read(name)))
    return io.BytesIO(result.getvalue())


def with_pickle(data):
    return rezipped(saved(torch.zeros(4)), {"data.pkl": lambda _: data})


def plain_values():
    return {
        "options": argparse.Namespace(lr=0.1, sizes=(1, 2), name="é"),
        "containers": [
            {1, 2},
            frozenset("a"),
            collections.Counter("aab"),
            collections.OrderedDict(a=1),
        ],
        "lists": collections.defaultdict(list, a=[1]),
        ("a", 1): [None, True, 2**70, -1.5, 1j, b"\xff\0", b"", bytearray(b"a"), np.float32(2)],
    }


@FORMATS
def test_every_dtype(zipped):
    tensors = {name: torch.arange(6).view(2, 3).to(getattr(torch, name)) for name in DTYPES.split()}
    for name, x in retape.load(saved(tensors, zipped)).items():
        assert x.dtype is getattr(retape, name) and x.tolist() == tensors[name].tolist()


@FORMATS
def test_views_keep_their_strides_and_share_their_memory(zipped):
    base, z = torch.arange(24.0).view(2, 3, 4), torch.tensor([1 + 2j])
    views = [
        base,
        base.permute(2, 0, 1)[1:],
        base[1, 1, 1].expand(5),
        base[:0],
        z.conj(),
        z.conj().imag.clone(),
    ]
    found = retape.load(saved(views, zipped))
    assert [x.tolist() for x in found] == [x.tolist() for x in views]
    assert found[1].stride() == views[1].stride()
    found[0].add_(100)
    assert found[2].tolist() == [117] * 5


@FORMATS
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_plain_and_numpy_values(zipped, protocol):
    arrays = [np.arange(6, dtype=">i2").reshape(2, 3).T, np.array(["ab"]), np.zeros((0, 2))]
    names = [torch.Size([2]), torch.device("cuda", 1), torch.float16]
    found = retape.load(saved([plain_values(), arrays, names], zipped, pickle_protocol=protocol))
    assert found[0] == plain_values() and found[0]["lists"].default_factory is list
    assert [x.tolist() for x in found[1]] == [x.tolist() for x in arrays]
    assert found[2] == [retape.Size([2]), retape.device("cuda:1"), retape.float16]


@FORMATS
def test_training_resumes(zipped, device):
    def make(fw):
        model = fw.nn.Sequential(fw.nn.Linear(3, 2), fw.nn.BatchNorm1d(2), fw.nn.Linear(2, 1))
        return model, fw.optim.Adam(model.parameters(), 0.1, eps=1e-3)

    def step(fw, model, optimizer, device="cpu"):
        optimizer.zero_grad()
        (loss := model(fw.arange(12.0, device=device).view(4, 3).sin()).cos().sum()).backward()
        optimizer.step()
        return loss.item()

    torch.manual_seed(0)
    theirs, ours = make(torch), make(retape)
    step(torch, *theirs)
    ours[0].to(device)
    states = retape.load(saved([x.state_dict() for x in theirs], zipped), device)
    assert states[0]._metadata["1"] == {"version": 2} and states[0]["0.bias"].device.type == device
    for part, state in zip(ours, states):
        part.load_state_dict(state)
    for _ in range(2):
        assert step(retape, *ours, device) == pytest.approx(step(torch, *theirs), 1e-4)


class Scaled(torch.nn.Module):
    pass


LAYERS = [
    (
        lambda nn: nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(),
            nn.Linear(16, 3),
            nn.Softmax(1),
        ),
        (2, 2, 4, 4),
    ),
    (
        lambda nn: nn.Sequential(
            nn.ConvTranspose2d(2, 4, 3),
            nn.GroupNorm(2, 4),
            nn.GELU(),
            nn.AvgPool2d(2),
            nn.Upsample(scale_factor=2),
            nn.AdaptiveAvgPool2d(2),
            nn.LeakyReLU(0.2),
            nn.PReLU(),
            nn.Hardswish(),
            nn.LayerNorm(2),
        ),
        (2, 2, 4, 4),
    ),
    (lambda nn: nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"), (3, 2, 4)),
    (lambda nn: nn.GRUCell(4, 3), (2, 4)),
]


@pytest.mark.parametrize(
    "case", [0, *(pytest.param(at, marks=pytest.mark.full) for at in (1, 2, 3))]
)
@FORMATS
def test_whole_modules_need_to_be_asked_for(case, zipped):
    make, shape = LAYERS[case]
    model, x = make(torch.nn).eval(), torch.randn(shape)
    with pytest.raises(pickle.UnpicklingError, match=r"the module torch\.nn.*weights_only=False"):
        retape.load(saved(model, zipped))
    found = retape.load(saved(model, zipped), weights_only=False)(retape.tensor(x.numpy()))
    np.testing.assert_allclose(found.detach(), model(x).detach().numpy(), 1e-4, 1e-4)


@dataclasses.dataclass
class Settings:
    width: int


def test_a_class_is_made_only_while_it_is_allowed():
    with serialization.safe_globals([Settings]):
        assert retape.load(saved([Settings(3)])) == [Settings(3)]
    with serialization.safe_globals([retape.nn.ReLU]):
        assert type(retape.load(saved(torch.nn.ReLU()))) is retape.nn.ReLU
    for value in Settings(3), Scaled():  # the second is one of PyTorch's modules, and not of ours
        with pytest.raises(
            pickle.UnpicklingError, match=rf"{type(value).__name__}, which is not allowed"
        ):
            retape.load(saved(value), weights_only=False)


@FORMATS
def test_no_code_runs(tmp_path, zipped):
    class Making:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(pickle.UnpicklingError, match="mkdir, which is not allowed"):
        retape.load(saved(Making(), zipped), weights_only=False)
    assert not [*tmp_path.iterdir()]


STORAGE = b"(U\x07storagectorch\nFloatStorage\nU\x010U\x03cpuK\x04tQ"


def tensor(offset=b"K\0", size=b"K\x04", stride=b"K\x01", storage=STORAGE):
    return b"ctorch._utils\n_rebuild_tensor_v2\n(%b%b%b\x85%b\x85\x89}tR" % (
        storage,
        offset,
        size,
        stride,
    )


@pytest.mark.parametrize(
    ("instructions", "message"),
    [
        (tensor(offset=b"K\x01"), "reaches past the 4 elements"),
        (tensor(stride=b"K\x02"), "reaches past"),
        (tensor(stride=b"J\xff\xff\xff\xff"), "not all natural numbers"),
        (tensor(storage=STORAGE.replace(b"K\x04", b"K\x05")), "wrong size, 16 bytes"),
        (tensor(storage=tensor(stride=b"K\0")), "a Tensor stands where"),
        (tensor() + b"}U\x07_offsetJ\0\0\0\x7fsb", "own attribute '_offset'"),
        (b"cargparse\nNamespace\n}U\x01aK\0sb", "a change to Namespace"),
        (b"cargparse\nNamespace\n)\x81}U\x09__class__ctorch\nTensor\nsb", "an object's class"),
        (b"cargparse\nNamespace\n)\x81}(U\x05_specNU\x08_storageNub", "poses as a tensor"),
        (b"ccollections\nOrderedDict\n)R}U\x05itemsNsb", "own attribute 'items'"),
        (b"ctorch\nSize\n}U\x01aK\0sb", "a change to a function"),
        (b"cbuiltins\nlist\n)R", "a call of list"),
        (b"ctorch.nn.modules.linear\nLinear\nK\x01K\x01\x86R", "a call of Linear"),
        (b"cbuiltins\nbytearray\nJ\0\0\0\x7f\x85R", "damaged"),
        (b"cnumpy\ndtype\nU\x02O8\x89\x88\x87R", "NumPy values of type 'O8'"),
        (b"cnumpy\nndarray\nK\x01\x85\x81", "a new ndarray"),
        (b"})" + b"\x85" * 5000 + b"Ns", "more than 1000 items"),
        (b"cthis\ns\n", r"this\.s, which is not allowed"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_crafted_pickle_is_refused(instructions, message):
    assert retape.load(with_pickle(b"\x80\x02" + tensor() + b".")).tolist() == [0] * 4
    with pytest.raises(RuntimeError, match=message):
        retape.load(with_pickle(b"\x80\x02" + instructions + b"."), weights_only=False)


def test_records_may_be_compressed_but_not_larger_than_their_storages():
    x = torch.arange(1000.0)
    assert retape.load(rezipped(saved(x), {}, zipfile.ZIP_DEFLATED)).tolist() == x.tolist()
    swapped = {"byteorder": lambda _: b"big", "data/0": lambda _: x.numpy().byteswap().tobytes()}
    assert retape.load(rezipped(saved(x), swapped)).tolist() == x.tolist()
    with pytest.raises(RuntimeError, match="data/0 has the wrong size"):
        retape.load(rezipped(saved(x), {"data/0": lambda _: bytes(1 << 24)}, zipfile.ZIP_DEFLATED))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_other_archives_are_named():
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), program := io.BytesIO())
    with pytest.raises(RuntimeError, match="holds a TorchScript program"):
        retape.load(io.BytesIO(program.getvalue()))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("run/last.pt", saved(1).read())
    with pytest.raises(RuntimeError, match="unpack it first"):
        retape.load(io.BytesIO(archive.getvalue()))


@FORMATS
def test_every_truncation_is_an_error(zipped):
    whole = saved({"x": torch.ones(3)}, zipped).read()
    for length in range(0, len(whole), 7):
        with pytest.raises(RuntimeError, match="load: "):
            retape.load(io.BytesIO(whole[:length]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("part", ["archive", "its pickle", "legacy"])
def test_random_damage_gives_a_value_or_an_error(part, pytestconfig):
    weight = torch.nn.Parameter(torch.ones(2, 3))
    state = [weight, weight.detach().T[1:], np.arange(3.0), plain_values(), torch.nn.Linear(1, 1)]
    whole, rng = saved(state, part != "legacy"), random.Random(0)
    original = (
        zipfile.ZipFile(whole).read("archive/data.pkl") if part == "its pickle" else whole.read()
    )
    for _ in range(5000 if pytestconfig.getoption("--full") else 300):
        data = bytearray(original)
        for at in rng.sample(range(len(data)), rng.randint(1, 3)):
            data[at : at + rng.choice([0, 1, 1, 1, 9])] = rng.randbytes(1)
        file = (
            rezipped(whole, {"data.pkl": lambda _, data=data: data})
            if part == "its pickle"
            else io.BytesIO(data)
        )
        with contextlib.suppress(RuntimeError):
            found = retape.load(file, "cpu", weights_only=False)
            for x in found if isinstance(found, list) else ():
                if isinstance(x, retape.Tensor):
                    assert x._offset + x._spec.nbytes <= len(data)
