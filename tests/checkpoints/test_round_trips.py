"""What is saved comes back exactly, here and in other tools."""

import io
import random
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings, strategies

import retape
from retape import nn, optim
from retape.utils.data import DataLoader
from tests.checkpoints.states import DTYPES, exactly, version_1, version_2, version_3
from tests.data.sources import Computed

FIXTURES = [Path(__file__).with_name(f"version-{n}.safetensors") for n in (1, 2, 3)]


def saved(state):
    retape.save(state, file := io.BytesIO())
    file.seek(0)
    return file


@pytest.mark.parametrize(
    ("fixture", "contents"), [*zip(FIXTURES, (version_1, version_2, version_3))]
)
def test_every_version_still_loads(fixture, contents):
    state = retape.load(fixture, weights_only=True)
    assert exactly(state) == exactly(contents())
    model = state["model"]
    assert model["again"] is model["weight"] is not model["tied"]
    assert model["tied"].data_ptr() == model["weight"].data_ptr()


def test_the_last_version_is_still_what_is_written(tmp_path):
    def contents(path):
        with safetensors.safe_open(path, "pt") as file:
            return file.metadata(), dict(safetensors.deserialize(path.read_bytes()))

    retape.save(version_3(), path := tmp_path / "again.pt")
    assert contents(path) == contents(FIXTURES[-1])
    assert path.read_bytes() == saved(version_3()).read()
    assert [*tmp_path.iterdir()] == [path]


def test_the_checksum_is_as_documented():
    with safetensors.safe_open(FIXTURES[1], "pt") as file:
        metadata = file.metadata()
    crcs = [
        zlib.crc32(f"{name} {entry['dtype']} {entry['shape']}".encode() + entry["data"])
        for name, entry in safetensors.deserialize(FIXTURES[1].read_bytes())
    ]
    total = sum(crcs) + zlib.crc32(metadata["retape"].encode())
    assert metadata["retape.crc32"] == f"{total % 2**32:08x}"


def test_a_file_that_another_tool_has_rewritten_still_loads(tmp_path):
    retape.save(state := {"z": retape.ones(2), "a": retape.arange(3.0)}, path := tmp_path / "ours")
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() | {"format": "pt"}
    safetensors.torch.save_file(safetensors.torch.load_file(path), tmp_path / "theirs", metadata)
    assert exactly(retape.load(tmp_path / "theirs")) == exactly(state)


@pytest.mark.parametrize("seed", range(8))
def test_tensors_of_many_pieces_return_in_any_layout(tmp_path, seed):
    chance = np.random.default_rng(seed)
    values = chance.integers(0, 200, (3, *chance.integers(200, 400, 2)), np.uint8)
    values = values.astype(chance.choice(["uint8", "float16", "float32", "int64"]))
    values = values.transpose(chance.permutation(3))
    state = retape.from_numpy(values), values[::-1, :, ::2]
    retape.save(state, tmp_path / "a")
    assert exactly(retape.load(tmp_path / "a")) == exactly(state)
    assert np.array_equal(safetensors.torch.load_file(tmp_path / "a")["0"], values)


def test_a_stream_may_move_a_few_bytes_at_a_time():
    class Trickle(io.RawIOBase):
        def write(self, content):
            return file.write(content[:7])

        def readinto(self, memory):
            return file.readinto(memoryview(memory)[:5])

    file = io.BytesIO()
    retape.save(version_1(), Trickle())
    file.seek(0)
    assert exactly(retape.load(Trickle())) == exactly(version_1())


KEYS = strategies.none() | strategies.integers() | strategies.text("a.#0\ud800", max_size=3)
ARRAYS = strategies.lists(strategies.floats(), max_size=2).map(np.array)
STATES = strategies.recursive(
    KEYS | strategies.floats() | ARRAYS | ARRAYS.map(retape.tensor),
    lambda inner: (
        strategies.lists(inner, max_size=3)
        | strategies.tuples(inner, inner)
        | strategies.dictionaries(KEYS, inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(STATES)
def test_any_nesting_returns(state):
    assert exactly(retape.load(saved(state))) == exactly(state)


def test_names_that_would_clash_stay_apart():
    x = [retape.tensor(n) for n in range(6)]
    state = {"a.b": x[0], "a": {"b": x[1]}, 0: x[2], "0": x[3], "__metadata__": x[4], "0#3": x[5]}
    state["tensor"] = {"tensor": {"entry": "0"}}
    assert exactly(retape.load(saved(state))) == exactly(state)


def test_a_view_stores_only_its_own_elements(device):
    x = retape.tensor(np.arange(60_000.0).reshape(200, 300), device=device)
    views = [x[3, ::100], x[:2, :3].t(), x[5, 5], x[0, :2].expand(3, 2), x[:0], x[0, :2]]
    file = saved(views)
    assert len(file.getvalue()) < 2000
    for found, view in zip(retape.load(file), views, strict=True):
        assert (found.device, found.shape) == (view.device, view.shape)
        assert found.tolist() == view.tolist() and 0 not in found.stride()


def test_awkward_arrays_and_random_states_return():
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid.T, grid[::-1], grid.astype(">i4"), np.array(1.5)]
    for found, array in zip(retape.load(saved(arrays)), arrays, strict=True):
        assert found.tolist() == array.tolist() and found.flags.writeable
    states = random.getstate(), np.random.get_state(), np.random.default_rng(0).bit_generator.state
    assert exactly(retape.load(saved(states))) == exactly(states)


def test_a_compiled_function_may_load(tmp_path):
    retape.save((table := retape.arange(6.0).view(2, 3).t()), path := tmp_path / "a")
    shifted = retape.compile(lambda x: retape.load(path).add_(x))
    for n in range(3):
        assert shifted(retape.full((3, 2), float(n))).equal(table + n)


def test_checkpoints_can_follow_each_other_in_a_stream():
    file = io.BytesIO(saved(retape.tensor([1])).read() + saved("second").read())
    assert retape.load(file).tolist() == [1] and retape.load(file) == "second"


def test_other_tools_read_ours_and_we_read_theirs(tmp_path):
    theirs = {x: torch.tensor([[0, 1, 3], [2, 0, 1]]).to(getattr(torch, x)) for x in DTYPES}
    safetensors.torch.save_file(theirs, path := tmp_path / "plain", {"format": "pt"})
    ours = retape.load(path)
    assert {k: (x.dtype.name, x.tolist()) for k, x in ours.items()} == {
        k: (k, x.tolist()) for k, x in theirs.items()
    }
    retape.save({"model": {k: x.t() for k, x in ours.items()}, "epoch": 3}, path)
    expected = {f"model.{k}": x.t() for k, x in theirs.items()}
    torch.testing.assert_close(safetensors.torch.load_file(path), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        (None, ["cpu", "cuda:0"]),
        ("cpu", ["cpu", "cpu"]),
        (retape.device("cuda"), ["cuda:0", "cuda:0"]),
        ({"cuda:0": "cpu"}, ["cpu", "cpu"]),
        ({"cpu": "cuda", "cuda:0": "cpu"}, ["cuda:0", "cpu"]),
        (lambda storage, location: storage, ["cpu", "cpu"]),
        (lambda storage, location: storage.cuda(0) if location == "cpu" else None, ["cuda:0"] * 2),
    ],
)
def test_map_location(location, expected):
    state = [nn.Parameter(retape.tensor([1.0], device=place)) for place in ("cpu", "cuda")]
    found = retape.load(saved(state), location)
    assert [str(x.device) for x in found] == expected
    assert all(x.is_leaf and x.requires_grad and x.item() == 1 for x in found)


SCHEDULES = {
    "StepLR": lambda o: optim.lr_scheduler.StepLR(o, 2, 0.5),
    "MultiStepLR": lambda o: optim.lr_scheduler.MultiStepLR(o, [1, 3]),
    "ExponentialLR": lambda o: optim.lr_scheduler.ExponentialLR(o, 0.9),
    "CosineAnnealingLR": lambda o: optim.lr_scheduler.CosineAnnealingLR(o, 5),
    "LambdaLR": lambda o: optim.lr_scheduler.LambdaLR(o, lambda epoch: 1 / (1 + epoch)),
    "ReduceLROnPlateau": lambda o: optim.lr_scheduler.ReduceLROnPlateau(o, "max", patience=1),
}


def augmented(index):
    return np.float32([index / 8, np.random.random(), random.random()]), retape.rand(3)


class Run:
    def __init__(self, seed, optimizer, schedule):
        retape.manual_seed(seed)
        self.model = nn.Linear(3, 3)
        options = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(optimizer, {})
        self.optimizer = getattr(optim, optimizer)(self.model.parameters(), lr=0.05, **options)
        self.schedule = SCHEDULES[schedule](self.optimizer)
        self.loader = DataLoader(
            Computed(augmented), 4, shuffle=True, num_workers=2, persistent_workers=True
        )

    def train(self, epochs):
        for _ in range(epochs):
            for batch in self.loader:
                self.batch = batch
                loss = self.optimizer.step(self.loss)
            plateau = isinstance(self.schedule, optim.lr_scheduler.ReduceLROnPlateau)
            self.schedule.step(*[loss.item()] * plateau)
        parts = {
            name: getattr(self, name).state_dict() for name in ("model", "optimizer", "schedule")
        }
        return parts | {"random": retape.get_rng_state()}

    def loss(self):
        self.optimizer.zero_grad()
        x, y = self.batch
        (loss := (nn.functional.dropout(self.model(x), 0.2) - y).square().mean()).backward()
        return loss


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("optimizer", "schedule"),
    [
        ("Adam", "CosineAnnealingLR"),
        ("SGD", "ReduceLROnPlateau"),
        slow("AdamW", "LambdaLR"),
        slow("RMSprop", "MultiStepLR"),
        slow("Adadelta", "ExponentialLR"),
        slow("LBFGS", "StepLR"),
    ],
)
def test_training_resumes_bit_for_bit(optimizer, schedule, tmp_path):
    unbroken = Run(0, optimizer, schedule)
    retape.save(unbroken.train(2), path := tmp_path / "run.pt")
    expected = unbroken.train(2)
    resumed, state = Run(1, optimizer, schedule), retape.load(path)
    assert exactly(state["model"]) != exactly(expected["model"])
    retape.set_rng_state(state.pop("random"))
    for name, part in state.items():
        getattr(resumed, name).load_state_dict(part)
    found = resumed.train(2)
    assert exactly(found) == exactly(expected)
