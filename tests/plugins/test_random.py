"""The generator's bits, its state, and seeded statistics of each distribution."""

import collections
import copy
import itertools
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import retape
from retape.nn import functional as F
from retape.plugin import elementwise
from retape_random.philox import philox

COUNT = 200_000
FLOATS = [retape.float32, retape.float64]


@pytest.fixture(autouse=True)
def seeded():
    retape.manual_seed(0)


def host(tensor):
    return tensor.numpy(force=True)


def assert_uniform(values):
    """Kolmogorov and Smirnov's test, and no correlation between neighbours; each at p = 0.001."""
    values = values.ravel().astype("float64")
    distance = np.abs(np.sort(values) - (np.arange(values.size) + 0.5) / values.size).max()
    assert distance * math.sqrt(values.size) < 1.95
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) * math.sqrt(values.size) < 3.3


def assert_frequency(hits, probability):
    assert abs(hits.mean() - probability) < 4 * math.sqrt(
        probability * (1 - probability) / hits.size
    )


def normal_cdf(values):
    return np.vectorize(math.erfc)(-values.astype("float64") / math.sqrt(2)) / 2


def test_philox_gives_the_published_answers():
    @elementwise(outputs="abcd")
    def words(seed, offset, position):
        return philox(seed, offset, position)

    seeds = [0, 2**64 - 1, 0x299F31D0_A4093822]
    offsets = [0, 2**64 - 1, 0x03707344_13198A2E]
    positions = [0, 2**64 - 1, 0x85A308D3_243F6A88]
    inputs = (
        retape.tensor(np.array(x, "uint64").view("int64")) for x in (seeds, offsets, positions)
    )
    assert list(zip(*(word.tolist() for word in words(*inputs)))) == [
        (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8),
        (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ]


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_and_normal(dtype):
    assert_uniform(host(retape.rand(COUNT, dtype=dtype)))
    assert_uniform((host(retape.empty(COUNT, dtype=dtype).uniform_(-3, 5)) + 3) / 8)
    assert_uniform(normal_cdf((host(retape.empty(COUNT, dtype=dtype).normal_(2, 3)) - 2) / 3))
    assert_frequency(np.abs(host(retape.randn(10 * COUNT, dtype=dtype))) > 4, math.erfc(8**0.5))


def test_normal_with_tensor_parameters():
    mean, std = retape.tensor([[-50.0], [50]], requires_grad=True), retape.linspace(1, 9, 20_000)
    drawn = retape.normal(mean, std)
    assert_uniform(normal_cdf(host((drawn - mean) / std)))
    assert retape.autograd.grad(drawn.sum(), mean)[0].tolist() == [[0], [0]]


def test_successive_draws_and_seeds_are_independent():
    assert_uniform(np.array([retape.rand(()).item() for _ in range(2000)]))
    seeded_by = retape.Generator().manual_seed
    assert_uniform(np.array([retape.rand(1, generator=seeded_by(n)).item() for n in range(2000)]))


@pytest.mark.parametrize("dtype", [retape.float32, retape.float16, retape.bfloat16])
def test_uniform_never_reaches_its_upper_end(dtype):
    assert retape.rand(COUNT, dtype=dtype).float().max() < 1
    assert retape.empty(1000).uniform_(2**23, 2**23 + 2).max() == 2**23 + 1


@pytest.mark.parametrize(("low", "high"), [(0, 10**6), (-(2**62), 2**63), (-(2**63), 2**63)])
def test_randint_is_unbiased_over_wide_ranges(low, high):
    drawn = host(retape.randint(low, high, (COUNT,)))
    assert_uniform((drawn.astype("float64") - float(low)) / float(high - low))
    assert_frequency(drawn % 2, 1 / 2)


def test_randint_forms():
    assert set(retape.randint(3, (99,)).tolist()) == {0, 1, 2}
    assert set(retape.randint(high=2, size=[99], dtype=retape.bool).tolist()) == {False, True}
    assert set(retape.randint(-2, 1, size=(99,)).tolist()) == {-2, -1, 0}
    like = retape.randint_like(retape.ones(99), 2)
    assert like.dtype is retape.float32 and set(like.tolist()) == {0, 1}


BOUNDS = {
    "retape.arange": ("start", "end"),
    "retape.randint": ("low", "high"),
    "retape.randint_like": ("low", "high"),
    "Tensor.random_": ("from", "to"),
    "Tensor.uniform_": ("from", "to"),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_bounds_mean_what_they_do_in_pytorch_however_they_are_passed(name):
    def outcome(framework, values, named):
        home, function = name.split(".")
        function = getattr(framework if home == "retape" else framework.Tensor, function)
        if name == "retape.randint":
            named = named | {"size": (2000,)}
        elif name != "retape.arange":
            values = framework.zeros(2000), *values
        try:
            drawn = function(*values, **named)
        except (TypeError, RuntimeError) as error:
            return type(error)
        return [min(round(x.item()), 99) for x in (drawn.min(), drawn.max())]

    low, high = BOUNDS[name]
    keywords = {}, {low: 3}, {high: 7}, {low: 3, high: 7}, {"a": 1}
    for values, named in itertools.product([(), (2,), (2, 5)], keywords):
        assert outcome(retape, values, named) == outcome(torch, values, named), (values, named)


def test_random_without_an_upper_bound_goes_to_the_dtypes_limit():
    x = retape.empty(999, dtype=retape.uint8)
    assert set(x.random_(253, None).tolist()) == {253, 254, 255}
    assert set(x.random_(**{"from": 254, "to": None}).tolist()) == {254, 255}


def test_randperm():
    assert sorted(retape.randperm(5000).tolist()) == list(range(5000))
    assert retape.randperm(0).shape == (0,)
    counts = collections.Counter(tuple(retape.randperm(3).tolist()) for _ in range(1200))
    assert len(counts) == 6 and sum((n - 200) ** 2 / 200 for n in counts.values()) < 20.5


def test_bernoulli():
    assert_frequency(host(retape.empty(COUNT).bernoulli_(0.1)), 0.1)
    never, some, always = host(retape.tensor([[0], [0.8], [1]]).expand(3, COUNT).bernoulli())
    assert not never.any() and always.all()
    assert_frequency(some, 0.8)


def test_dropout_scales_what_it_keeps_and_its_gradient_alike():
    x = retape.ones(COUNT, requires_grad=True)
    dropped = F.dropout(x, 0.2)
    retape.manual_seed(5)
    dropped.sum().backward()
    assert set(dropped.tolist()) == {0, 1.25} and x.grad.equal(dropped)
    assert_frequency(host(dropped) == 0, 0.2)
    assert F.dropout(x, 0) is x


def test_like_forms_keep_the_layout():
    x = retape.empty(2, 3, 4, 5).contiguous(memory_format=retape.channels_last)
    assert retape.rand_like(x).stride() == F.dropout(x).stride() == x.stride()
    assert retape.randn_like(x, memory_format=retape.contiguous_format).is_contiguous()
    assert retape.rand(2, 0, requires_grad=True).is_leaf


def test_seeding_restarts_every_device_alike(device):
    first = host(retape.rand(50))
    retape.manual_seed(0)
    assert (host(retape.rand(50, device=device)) == first).all()
    assert (host(retape.rand(50, device=device)) != first).all()


def test_state_round_trip():
    assert retape.manual_seed(-1).initial_seed() == retape.initial_seed() == 2**64 - 1
    retape.rand(3)
    saved, expected = retape.get_rng_state(), retape.rand(3)
    assert retape.seed() == retape.initial_seed() != 2**64 - 1
    retape.set_rng_state(saved)
    assert retape.rand(3).equal(expected)
    with pytest.raises(RuntimeError, match="a state has 16 bytes"):
        retape.set_rng_state(retape.zeros(5056, dtype=retape.uint8))
    with pytest.raises(TypeError, match="uint8"):
        retape.set_rng_state(retape.zeros(16))


def test_a_generator_is_a_stream_of_its_own():
    own, before = retape.Generator().manual_seed(3), retape.get_rng_state()
    twin = copy.deepcopy(own)
    assert retape.rand(4, generator=own).equal(retape.rand(4, generator=twin))
    assert retape.get_rng_state().equal(before)
    with pytest.raises(RuntimeError, match="generator is on cpu but the result is on cuda"):
        retape.rand(4, generator=own, device="cuda")


def test_replays_draw_afresh_and_follow_the_seed():
    eager = [retape.rand(4).tolist() for _ in range(7)]
    draw = retape.compile(lambda: retape.rand(4), pure=True)
    for _ in range(2):
        retape.manual_seed(0)
        assert [draw().tolist() for _ in range(7)] == eager


def test_threads_never_share_a_draw():
    with ThreadPoolExecutor(4) as pool:
        firsts = pool.map(lambda _: host(retape.rand(20_000))[:4].tobytes(), range(200))
        assert len(set(firsts)) == 200


@pytest.mark.parametrize("threads", ["1", "3"])
def test_bits_do_not_depend_on_the_thread_count(threads):
    script = (
        "import retape, sys; retape.manual_seed(0);"
        "sys.stdout.buffer.write(retape.randn(100_003).numpy())"
    )
    environment = os.environ | {"OMP_NUM_THREADS": threads}
    written = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert written == host(retape.randn(100_003)).tobytes()


def test_sobol_points_are_pytorchs_and_stay_balanced_when_scrambled():
    ours, theirs = (framework.quasirandom.SobolEngine(5) for framework in (retape, torch))
    assert ours.draw(3).tolist() == theirs.draw(3).tolist()
    assert ours.fast_forward(5).draw_base2(3).tolist() == theirs.fast_forward(5).draw(8).tolist()
    with pytest.raises(ValueError, match="no power of 2"):
        ours.draw_base2(1)
    scrambled = retape.quasirandom.SobolEngine(2, scramble=True, seed=1)
    points = scrambled.draw(16, dtype=retape.float64)
    assert (points * 16).long().sort(0).values.T.tolist() == [[*range(16)]] * 2
    assert points[0].any() and scrambled.reset().draw(1).tolist() == points[:1].float().tolist()
