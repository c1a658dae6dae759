"""Cells, packed sequences and the Transformer follow PyTorch's, to second order."""

import numpy as np
import pytest
import torch

import retape

full = pytest.mark.full


def twins(make):
    torch.manual_seed(0)
    theirs, ours = (make(fw.nn).double() for fw in (torch, retape))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: retape.tensor(x.numpy()) for key, x in theirs.state_dict().items()})
    return (retape, ours), (torch, theirs)


def normal(fw, *shape):
    return fw.tensor(np.random.default_rng(shape).normal(size=shape), requires_grad=True)


def assert_same(make, run, shape, order=1):
    def results(fw, layer):
        outputs = run(fw, layer, x := normal(fw, *shape))
        loss = sum(y.sin().sum() for y in outputs)
        if order == 2:
            loss = fw.autograd.grad(loss, x, create_graph=True)[0].square().sum()
        return [*outputs, *fw.autograd.grad(loss, [x, *layer.parameters()])]

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        found, expected = (results(*twin) for twin in twins(make))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.detach(), theirs.detach().numpy(), 1e-8, 1e-10, strict=True)


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("LSTMCell", {}, (2, 3)),
        pytest.param("GRUCell", {"bias": False}, (3,), marks=full),
        pytest.param("RNNCell", {"nonlinearity": "relu"}, (2, 3), marks=full),
    ],
)
def test_cells(name, options, shape):
    def run(fw, cell, x):
        state = cell(x, cell(2 * x))
        return state if name == "LSTMCell" else [state]

    assert_same(make := lambda nn: getattr(nn, name)(3, 4, **options), run, shape, order=2)
    assert repr(make(retape.nn)) == repr(make(torch.nn))


@pytest.mark.parametrize(
    ("name", "lengths"), [("LSTM", [2, 4, 1]), pytest.param("GRU", [4, 2, 2], marks=full)]
)
def test_packed_sequences_end_and_begin_at_their_own_lengths(name, lengths):
    def run(fw, layer, x):
        rnn = fw.nn.utils.rnn
        packed = rnn.pack_padded_sequence(x, fw.tensor(lengths), True, name == "GRU")
        outputs, state = layer(packed, layer(x.transpose(0, 1))[1])
        padded, found = rnn.pad_packed_sequence(outputs, True, -1.0, total_length=5)
        assert found.tolist() == lengths
        return [packed.data, padded, *state]

    assert_same(lambda nn: getattr(nn, name)(2, 3, 2, bidirectional=True), run, (3, 4, 2))


def test_padding_and_packing_of_lists(device):
    rnn, lists = retape.nn.utils.rnn, [[1], [2, 3, 4], [5, 6]]
    sequences = [retape.tensor(x, device=device) for x in lists]
    assert rnn.pad_sequence(sequences, True, 9, "left").tolist() == [
        [9, 9, 1],
        [2, 3, 4],
        [9, 5, 6],
    ]
    packed = rnn.pack_sequence(sequences, enforce_sorted=False)
    assert packed.data.tolist() == [2, 5, 1, 3, 6, 4] and packed.batch_sizes.is_cpu
    assert [x.tolist() for x in rnn.unpack_sequence(packed)] == lists
    with pytest.raises(RuntimeError, match=r"\[1, 3, 2\] are not in decreasing order"):
        rnn.pack_sequence(sequences)
    with pytest.raises(RuntimeError, match="a length from 1 to 3"):
        rnn.pack_padded_sequence(rnn.pad_sequence(sequences), [4, 1, 0])


@pytest.mark.filterwarnings("ignore:.*(nested_tensor|mismatched)")
@pytest.mark.parametrize(
    ("options", "order"),
    [
        ({}, 1),
        pytest.param({"norm_first": True, "bias": False, "activation": "gelu"}, 2, marks=full),
    ],
)
def test_the_transformer(options, order):
    def run(fw, model, x):
        padding = fw.tensor([[False] * 3, [False, False, True]])
        later = model.generate_square_subsequent_mask(2, dtype=fw.float64)
        masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        return [model(x, x[:, 1:].cos(), tgt_mask=later, tgt_is_causal=True, **masks)]

    assert_same(
        lambda nn: nn.Transformer(4, 2, 2, 1, 6, 0.0, batch_first=True, **options),
        run,
        (2, 3, 4),
        order,
    )
