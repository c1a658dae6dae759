"""Tensor subclasses and `__torch_function__`.

Defining a subclass changes Tensor's methods for good, so each program has a process of its own.
"""

import pytest

import retape

SUBCLASSES = """
    import copy, sys, torch
    earlier = {torch.Tensor.mul: "mul", torch.cat: "cat", torch.nn.functional.linear: "linear"}

    class Plain(torch.Tensor):
        pass

    class Logged(Plain):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func in earlier:
                print(earlier[func], [kind.__name__ for kind in types])
            return super().__torch_function__(func, types, args, kwargs)

    class Other(torch.Tensor):
        pass

    leaf = torch.ones(2, 2, requires_grad=True)
    x, y = leaf.as_subclass(Plain), torch.ones(2, 2).as_subclass(Logged)
    layer = torch.nn.Linear(2, 1)
    results = [
        x + 1, leaf * x, leaf.mul(y), x.T, x[0], x.max(0).values, x.split(1)[1], x.detach(),
        torch.cat([x, y]), layer(y), x.as_subclass(torch.Tensor), layer.weight * 2, Other([1.0]),
        torch.zeros_like(x), torch.Tensor._make_subclass(Other, leaf, True).exp(), x > 0,
    ]
    print([type(result).__name__ for result in results])
    (x * 3).sum().backward()
    print(leaf.grad.tolist(), type(leaf).__name__, torch.overrides.has_torch_function([x]))
    try:
        torch.add(x, Other([1.0]))
    except TypeError:
        print("unrelated classes are refused")
"""


def test_subclasses_behave_as_in_pytorch(python):
    ours = SUBCLASSES.replace("sys, torch", "sys, retape as torch")
    assert python("-c", ours).stdout == python("-c", SUBCLASSES).stdout


class Diagonal:
    """No tensor, but it knows one function."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return ("mean", kwargs) if func is retape.mean else NotImplemented


def test_another_class_takes_over_a_function():
    assert retape.mean(Diagonal(), dim=0) == ("mean", {"dim": 0})
    with pytest.raises(TypeError, match=r"cat: no implementation found .*Diagonal"):
        retape.cat([retape.ones(1), Diagonal()])
    assert retape.overrides.is_tensor_like(Diagonal())
    assert not retape.overrides.has_torch_function([retape.nn.Parameter(), retape.ones(1)])


def test_a_subclass_may_be_made_in_new_or_in_init():
    class InNew(retape.Tensor):
        def __new__(cls, data, label):
            return super().__new__(cls, data)

        def __init__(self, data, label):
            super().__init__()
            self.label = label

    class InInit(retape.Tensor):
        def __init__(self, data, label):
            super().__init__(data)
            self.label = label

    for kind in InNew, InInit:
        x = retape.ones(2, requires_grad=True)
        (made := kind(2 * x, "u")).sum().backward()
        assert (type(made), made.label, made.tolist(), x.grad.tolist()) == (
            kind,
            "u",
            [2, 2],
            [2, 2],
        )
