"""Past 2^31 elements, and up to the limit on rank."""

import numpy as np
import pytest

import retape
from retape._runtime.device import backend_of, resolve
from retape.nn import functional as F

ROWS, COLUMNS = 2**16 + 1, 2**15
COUNT, LAST = ROWS * COLUMNS, ROWS * COLUMNS - 1
MOST_DIMENSIONS = 16


@pytest.fixture
def room_for():
    """Skips on a small machine, and gives the memory back afterwards."""
    places = []

    def reserve(count, device="cpu", dtype=retape.uint8):
        places.append(resolve(device))
        try:
            copies = [retape.empty(COUNT, dtype=dtype, device=device) for _ in range(count)]
        except retape.OutOfMemoryError:
            pytest.skip(f"needs {2 * count * dtype.itemsize} GiB of memory")
        return copies[0]

    yield reserve
    for place in places:
        backend_of(place).allocator.release()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.full)])
def test_views_and_indices_reach_past_32_bits(room_for, device):
    whole = room_for(1, device)  # only a few pages are touched
    corners = whole.view(ROWS, COLUMNS)[:: ROWS - 1, :: COLUMNS - 1]
    corners.copy_(retape.tensor([[1, 2], [3, 4]], dtype=retape.uint8))
    assert [whole[at].item() for at in (0, COLUMNS - 1, 2**31, -1)] == [1, 2, 3, 4]
    assert corners.sum(0).tolist() == [4, 6]
    assert whole[[LAST, 0, -COLUMNS]].tolist() == [4, 1, 3]
    corner_sum = retape.compile(lambda x: x.view(ROWS, COLUMNS)[:: ROWS - 1, 0].sum())
    assert corner_sum(whole).item() == 4
    with pytest.raises(IndexError, match=f"index {COUNT} is out of bounds"):
        whole[[COUNT]].tolist()


@pytest.mark.full
def test_counts_and_positions_pass_32_bits():
    ones = retape.ones(1).expand(2**32 + 2**12)
    assert ones.sum().item() == 2**32 + 2**12
    assert ones[:COUNT].mean().item() == 1


@pytest.mark.full
def test_kernels_cover_every_element(room_for):
    x = room_for(2).zero_()
    x[2**31 + 1], x[-1] = 5, 9
    assert (x + 1).numpy()[[0, 2**31, 2**31 + 1, -1]].tolist() == [1, 1, 6, 10]
    assert x.sum().item() == 14 and x.argmax().item() == LAST
    assert x.view(ROWS, COLUMNS).amax(1)[-2:].tolist() == [0, 9]
    assert x.view(ROWS, COLUMNS).sum(0)[:3].tolist() == [0, 5, 0]
    assert x.nonzero().tolist() == [[2**31 + 1], [LAST]]
    assert x.flip(0)[0].item() == 9
    assert retape.cat([x[:3], x])[-1].item() == F.pad(x, (3, 1))[-2].item() == 9
    assert x.view(ROWS, COLUMNS)[retape.arange(ROWS)][-1, -1].item() == 9
    assert retape.compile(lambda x: (x * 2 + 1).sum())(x).item() == COUNT + 28


@pytest.mark.full
def test_random_numbers_do_not_repeat_after_31_bits(room_for):
    coins = room_for(2).bernoulli_(generator=retape.Generator())
    start, end = coins[:COLUMNS], coins[2**31 :]
    assert 0.45 < (start == end).float().mean().item() < 0.55
    assert 0.45 < end.float().mean().item() < 0.55


@pytest.mark.full
def test_heavy_ops_read_operands_whose_elements_lie_far_apart(room_for):
    whole = room_for(1, dtype=retape.float32)  # only a few pages are touched
    near = retape.tensor(np.random.default_rng(0).normal(size=(3, 2, 4, 4)).astype("float32"))
    far = whole.view(ROWS, COLUMNS)[:: ROWS // 2, :32].view(near.shape).copy_(near)
    for function in (
        lambda x: x.flatten(1) @ x.flatten(1).t(),
        lambda x: x.flatten(1).t() @ x.flatten(1),
        lambda x: x @ x,
        lambda x: F.conv2d(x, x[..., :2, :2]),
        lambda x: F.max_pool2d(x, 2),
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: x.softmax(0).cumsum(0),
        lambda x: x.sort(0).values,
    ):
        np.testing.assert_allclose(function(far).numpy(), function(near).numpy(), atol=1e-5)


def tangled(rank, device):
    """An array and its tensor, with no two dimensions that a kernel could merge."""
    array = (np.arange(2**rank, dtype="float32") % 251).reshape((2,) * rank)
    return array.T, retape.tensor(array, device=device).permute(*reversed(range(rank)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.full)])
def test_ops_work_at_the_highest_rank(device):
    array, x = tangled(MOST_DIMENSIONS, device)
    odd = tuple(range(1, MOST_DIMENSIONS, 2))
    np.testing.assert_array_equal(x.contiguous().cpu().numpy(), array)
    np.testing.assert_array_equal(x.sum(odd).cpu().numpy(), array.sum(odd))
    np.testing.assert_array_equal(x[:, [1, 0]].cpu().numpy(), array[:, [1, 0]])


@pytest.mark.parametrize(
    "grow",
    [
        lambda x: retape.zeros((1,) * 17),
        lambda x: retape.from_numpy(np.zeros((1,) * 17)),
        lambda x: retape.tensor([x.tolist()]),
        lambda x: x[None],
        lambda x: x.view(1, *x.shape),
        lambda x: x.expand(2, *x.shape),
        lambda x: x[x.long(), x.long()][x.long()],
        lambda x: retape.stack([x, x]),
        retape.compile(lambda x: x.unsqueeze(0)),
    ],
)
def test_a_higher_rank_is_refused(grow):
    with pytest.raises(RuntimeError, match="at most 16 dimensions"):
        grow(retape.zeros((1,) * MOST_DIMENSIONS))


def test_a_size_beyond_64_bits_is_refused():
    with pytest.raises(RuntimeError, match="overflows 64 bits"):
        retape.zeros(1).expand(2**32, 2**32)
