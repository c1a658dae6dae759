"""Modules and containers, against PyTorch's."""

import copy
import pickle
from collections import OrderedDict

import pytest
import torch

import retape
from nn.arrays import close
from retape import nn


def tree(fw):
    """A model with a shared module, a tied weight, and every kind of member."""
    nn = fw.nn
    root, shared = nn.Module(), nn.Linear(2, 2)
    root.scale = nn.Parameter(fw.ones(2))
    root.register_parameter("absent", None)
    root.register_buffer("steps", fw.zeros(1, dtype=fw.int64))
    root.register_buffer("cache", fw.zeros(2), persistent=False)
    root.body = nn.Sequential(shared, nn.BatchNorm1d(2), shared)
    root.heads = nn.ModuleDict({"tied": nn.Linear(2, 2, bias=False), "none": nn.Identity()})
    root.heads["tied"].weight = shared.weight
    root.extras = nn.ParameterList([fw.ones(1), nn.Parameter(fw.ones(2, 3))])
    root.tail = nn.ModuleList([nn.ReLU(), nn.LayerNorm(2)])
    return root


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("named_children", {}),
        ("named_modules", {}),
        ("named_modules", {"prefix": "top", "remove_duplicate": False}),
        ("named_parameters", {}),
        ("named_parameters", {"remove_duplicate": False}),
        ("named_parameters", {"prefix": "top", "recurse": False}),
        ("named_buffers", {}),
        ("state_dict", {"prefix": "top."}),
    ],
)
def test_members_have_torchs_names_and_order(method, options):
    ours, theirs = (list(dict(getattr(tree(fw), method)(**options))) for fw in (retape, torch))
    assert ours == theirs


def test_printing():
    assert repr(tree(retape)).split() == repr(tree(torch)).replace("torch", "retape").split()
    assert repr(nn.Sequential(tree(retape).body)) == repr(torch.nn.Sequential(tree(torch).body))
    runs = (fw.nn.ModuleList([*[tree(fw).body] * 3, fw.nn.ReLU()]) for fw in (retape, torch))
    assert len(set(map(repr, runs))) == 1
    assert repr(nn.Parameter(retape.ones(2))) == repr(torch.nn.Parameter(torch.ones(2)))


def test_a_parameter_is_a_leaf_on_the_same_memory():
    source = retape.ones(2, requires_grad=True) * 2
    parameter = nn.Parameter(source)
    assert parameter.is_leaf and parameter.data_ptr() == source.data_ptr()
    assert type(parameter * 2) is retape.Tensor
    assert not nn.Parameter(retape.arange(2), requires_grad=False).requires_grad
    with pytest.raises(RuntimeError, match="floating point"):
        nn.Parameter(retape.arange(2))


def test_assignment_moves_a_name_between_kinds():
    module = nn.Module()
    module.part = 3
    module.part = nn.ReLU()
    assert isinstance(module.part, nn.ReLU) and "part" in dir(module)
    module.part = nn.Parameter(retape.ones(1))
    assert (list(module._parameters), list(module._modules)) == (["part"], [])
    del module.part
    assert not hasattr(module, "part")


def test_misuse_is_explained():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    class Misspelt(nn.Module):
        width = property(lambda self: self.widht)

    layer = nn.Linear(1, 1)
    with pytest.raises(AttributeError, match=r"super\(\).__init__\(\)"):
        Forgetful()
    with pytest.raises(AttributeError, match="widht"):
        _ = Misspelt().width
    with pytest.raises(NotImplementedError, match="Misspelt has no forward"):
        Misspelt()()
    with pytest.raises(TypeError, match="cannot assign Tensor as 'weight'"):
        layer.weight = retape.ones(1, 1)
    with pytest.raises(KeyError, match="already exists"):
        layer.register_buffer("weight", retape.ones(1))
    with pytest.raises(KeyError, match=r"a\.b"):
        layer.add_module("a.b", nn.ReLU())
    with pytest.raises(TypeError, match="cannot assign list"):
        nn.Sequential([layer])
    with pytest.raises(TypeError, match="floating-point"):
        layer.to(retape.int64)


def test_loading_copies_values_in_place():
    source, model = tree(retape).double(), tree(retape)
    address = model.body[0].weight.data_ptr()
    assert repr(model.load_state_dict(source.state_dict())) == "<All keys matched successfully>"
    assert model.body[0].weight.data_ptr() == address
    close(model.body[0].weight, source.body[0].weight.float())
    assert not any(value.requires_grad for value in model.state_dict().values())


def test_a_bad_checkpoint_names_every_problem_and_changes_nothing():
    model = tree(retape)
    state = {name: value + 1 for name, value in model.state_dict().items()}
    del state["steps"], state["body.1.num_batches_tracked"]
    state["stray"] = retape.ones(1)
    problems = r"(?s)Missing.*'steps';.*Unexpected.*'stray'.*extras.0: .* \[4\] and the model \[1\]"
    with pytest.raises(RuntimeError, match=problems):
        model.load_state_dict({**state, "extras.0": retape.ones(4)})
    assert model.scale.tolist() == [1, 1]
    assert model.load_state_dict(state, strict=False) == (["steps"], ["stray"])
    assert model.scale.tolist() == [2, 2]


def test_moving_keeps_parameters_and_takes_gradients_along(device):
    model = tree(retape)
    weight = model.body[0].weight
    weight.grad = retape.ones(2, 2)
    assert model.to(device, retape.float64) is model
    assert model.heads["tied"].weight is weight and weight.is_leaf and weight.requires_grad
    for x in weight, weight.grad, model.cache:
        assert (x.device.type, x.dtype) == (device, retape.float64)
    assert (model.steps.device.type, model.steps.dtype) == (device, retape.int64)
    assert model.cpu().float().cache.tolist() == [0, 0]


def test_memory_format_reaches_only_image_shaped_tensors():
    layer = nn.Conv2d(2, 3, 2).to(memory_format=retape.channels_last)
    assert (layer.weight.stride(), layer.bias.stride()) == ((8, 1, 4, 2), (1,))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_its_ties_and_shares_nothing(duplicate):
    model = tree(retape).eval()
    model.scale.requires_grad_(False)
    twin = duplicate(model)
    assert twin.body[0] is twin.body[2] and twin.heads["tied"].weight is twin.body[0].weight
    assert not twin.training and not twin.scale.requires_grad
    assert all(type(parameter) is nn.Parameter for parameter in twin.parameters())
    for ours, theirs in zip(twin.state_dict().values(), model.state_dict().values(), strict=True):
        assert ours.tolist() == theirs.tolist() and ours.data_ptr() != theirs.data_ptr()


def test_modes_freezing_and_zero_grad():
    model, visited = nn.Sequential(nn.Linear(1, 1), nn.Sequential(nn.Tanh())), []
    model.eval().apply(lambda module: visited.append((type(module), module.training)))
    assert visited == [(kind, False) for kind in (nn.Linear, nn.Tanh, *[nn.Sequential] * 2)]
    assert model.train().get_submodule("1.0").training
    model(retape.ones(1)).backward()
    model.zero_grad(set_to_none=False)
    assert model[0].bias.grad.tolist() == [0]
    model.zero_grad()
    assert model[0].bias.grad is None
    assert not model.requires_grad_(False)(retape.ones(1)).requires_grad


def test_hooks_change_inputs_and_outputs_until_removed():
    layer = nn.Identity()
    before = layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_hook(lambda module, args, output: None)
    with layer.register_forward_hook(lambda module, args, output: (args, output * 10)):
        assert layer(1) == ((2,), 20)
    assert layer(1) == 2
    before.remove()
    assert layer(1) == 1


def test_hooks_go_first_and_see_keywords_on_request():
    def calls(fw):
        layer, seen = fw.nn.Identity(), []
        layer.register_forward_pre_hook(lambda _, args: seen.append(args))
        layer.register_forward_pre_hook(
            lambda _, args, kwargs: ((kwargs["x"],), {}), prepend=True, with_kwargs=True
        )
        layer.register_forward_hook(lambda _, *rest: seen.append(rest), with_kwargs=True)
        layer.register_forward_hook(lambda _, args, output: output + 1, prepend=True)
        return layer(x=1), seen

    assert calls(retape) == calls(torch)


def test_members_are_found_by_their_dotted_names():
    model = tree(retape)
    assert model.get_parameter("body.0.bias") is model.body[0].bias
    assert model.get_buffer("steps") is model.steps
    with pytest.raises(AttributeError, match="get_buffer: 'scale' is not among"):
        model.get_buffer("scale")


def test_containers_behave_like_lists_and_dicts():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    for layers in nn.Sequential(a), nn.ModuleList([a]):
        layers.insert(0, b)
        layers += [c, a]
        del layers[1]
        assert list(layers.named_children()) == [("0", b), ("1", c), ("2", a)]
        assert type(layers[1:]) is type(layers) and list(layers[1:].append(b)) == [c, a, b]
        layers[-1] = b
        assert layers.pop(-1) is b and len(layers) == 2
        with pytest.raises(IndexError, match="index 2"):
            layers[2]
    assert nn.Sequential(OrderedDict(first=a, second=b))[1:].second is b
    named = nn.ModuleDict([("a", a), ("b", b)])
    assert named.pop("a") is a and "a" not in named and list(named.items()) == [("b", b)]
    assert named != nn.ModuleDict(named) and len({named}) == 1


def test_a_parameter_dict_follows_torch():
    def history(fw):
        table = fw.nn.ParameterDict({"b": fw.ones(1), "a": fw.nn.Parameter(fw.ones(2, 3))})
        table["d"] = fw.zeros(4)
        table.update([("f", fw.ones(1)), ("e", fw.ones(2))])
        yield list(table.state_dict()), [x.requires_grad for x in table.values()]
        yield table.popitem()[0], table.pop("b").shape, table.get("b"), "b" in table, len(table)
        yield table.copy()["a"] is table.a, list(table.copy()), len({table})

    assert list(history(retape)) == list(history(torch))


def test_a_parameters_dict_holds_only_what_was_attached():
    weight = retape.nn.Parameter(retape.ones(2))
    weight.sum().backward()
    weight.note = "mine"
    assert vars(weight) == {"note": "mine"}
