"""Views by strides."""

import pytest
import torch

import retape


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "geometry", [((), ()), ((2, 2), (1, 3), 7), ((4, 3), (1, 1)), ((2, 3), (0, 2), 1)], ids=str
)
def test_values_gradients_and_later_writes(geometry, compiled):
    def program(fw):
        x = fw.arange(24.0).requires_grad_()
        base = (x * 2).view(4, 6).clone()
        view = (
            base[1:, ::2].as_strided(*geometry) if len(geometry) < 3 else base.as_strided(*geometry)
        )
        with fw.no_grad():
            base.add_(1)
        seen = view.detach().clone()
        fresh = (x * 2).as_strided(*geometry)
        return seen, *fw.autograd.grad(fresh.pow(3).sum(), x)

    found = (retape.compile(program) if compiled else program)(retape)
    assert [x.tolist() for x in found] == [x.tolist() for x in program(torch)]


def test_a_write_through_distinct_elements_reaches_the_base():
    x = retape.ones(3, 3, requires_grad=True)
    (y := x.clone()).as_strided((3,), (4,)).mul_(5)
    y.sum().backward()
    assert y.equal(x.grad) and y.trace() == 15 and y.sum() == 21


def test_nothing_is_read_out_of_bounds():
    with pytest.raises(RuntimeError, match="as_strided: 7 elements from 0 on are out of bounds"):
        retape.ones(6).as_strided((3,), (3,))
