"""Subclasses and hooks are called as PyTorch calls them."""

import copy
import io
import json
import pickle
import random

import pytest
import safetensors
import torch

import retape
from retape import nn


def like_torch(scenario):
    """A test that `scenario(fw)` yields the same in both frameworks."""

    def test():
        expected = list(scenario(torch))
        assert expected and list(scenario(retape)) == expected

    return test


def plain(state):
    return {key: x.tolist() if hasattr(x, "tolist") else x for key, x in state.items()}


def outcome(action, *arguments):
    try:
        return action(*arguments)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        return type(error)


def through_a_checkpoint(fw, state):
    fw.save(state, file := io.BytesIO())
    file.seek(0)
    return fw.load(file)


def logged_tree(fw, log):
    """Modules that note each call of an override or a hook."""

    class Logged(fw.nn.Module):
        _version = 3

        def __init__(self, name, **children):
            super().__init__()
            self.name, self.words = name, [name]
            self.weight = fw.nn.Parameter(fw.full((2,), float(len(name))))
            self.register_buffer("cache", fw.zeros(1), persistent=False)
            for key, child in children.items():
                self.add_module(key, child)
            self.register_state_dict_pre_hook(lambda m, *rest: log.append(("pre", m.name, rest)))
            self.register_state_dict_post_hook(
                lambda m, state, *rest: log.append(("post", m.name, list(state), rest))
            )
            self.register_load_state_dict_pre_hook(
                lambda m, state, *rest: log.append(("load", m.name, [*state], copy.deepcopy(rest)))
            )
            self.register_load_state_dict_post_hook(
                lambda m, keys: log.append(("loaded", m.name, copy.deepcopy(tuple(keys))))
            )

        def get_extra_state(self):
            return {"words": self.words}

        def set_extra_state(self, state):
            log.append(("extra", self.name, state, self.weight.tolist()))

        def state_dict(self, destination=None, prefix="", keep_vars=False):
            log.append(("state_dict", prefix))
            return super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)

        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[prefix + "doubled"] = self.weight.detach() * 2

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            log.append(("doubled", plain({"": state.pop(prefix + "doubled", None)}), metadata))
            super()._load_from_state_dict(state, prefix, metadata, *rest)

        def _apply(self, fn, recurse=True):
            log.append(("apply", self.name, fn(fw.ones(1)).element_size()))
            return super()._apply(fn, recurse)

        def train(self, mode=True):
            log.append(("train", self.name, mode))
            return super().train(mode)

    shared = Logged("shared")
    body = fw.nn.Sequential(shared, fw.nn.BatchNorm1d(1), Logged("inner", again=shared))
    return Logged("root", body=body, body2=Logged("second"), gone=None)


@like_torch
def test_overrides_and_hooks_get_torchs_calls(fw):
    model = logged_tree(fw, log := [])
    state = through_a_checkpoint(fw, model.state_dict())
    yield plain(state), list(state), state._metadata
    yield tuple(model.double().eval().to(fw.float32).load_state_dict(state)), log
    yield list(state)


@pytest.mark.parametrize("seed", range(12))
def test_an_edited_state_loads_as_in_torch(seed):
    def loaded(fw):
        chance, model = random.Random(seed), logged_tree(fw, log := [])
        if seed % 2:
            model = fw.nn.ModuleList([fw.nn.BatchNorm1d(2), fw.nn.ParameterList([fw.ones(2)])])
        state = model.state_dict()
        for key in chance.sample(list(state), 2):
            del state[key]
        for key in chance.sample(list(state), 2):
            state[chance.choice([f"{key}.x", f"{key}x", f"x.{key}"])] = fw.ones(1)
        for key in chance.sample(["cache", "gone.weight", "_extra_state", "0._extra_state"], 2):
            state[key] = 1
        state = chance.choice([dict, copy.deepcopy])(state)  # only a copy keeps the versions
        keys = model.load_state_dict(state, strict=False, assign=seed % 3 == 0)
        return [*map(sorted, keys)], log, plain(model.state_dict())

    assert loaded(retape) == loaded(torch)


@like_torch
def test_an_old_version_is_migrated_and_a_new_one_is_not(fw):
    class Old(fw.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = fw.nn.Parameter(fw.tensor(3.0))

    class New(Old):
        _version = 2

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            if metadata.get("version", 1) < 2:
                state[prefix + "scale"] = state[prefix + "scale"].square()
            super()._load_from_state_dict(state, prefix, metadata, *rest)

    for saved in Old, New:
        state = through_a_checkpoint(fw, {"model": fw.nn.Sequential(saved()).state_dict()})
        (model := fw.nn.Sequential(New())).load_state_dict(state["model"])
        yield model[0].scale.item(), state["model"]["0.scale"].item()


def test_versions_have_a_fixed_place_in_the_file(tmp_path):
    retape.save(nn.Tanh().state_dict(), tmp_path / "a")
    with safetensors.safe_open(tmp_path / "a", "pt") as file:
        tree = json.loads(file.metadata()["retape"])["tree"]
    assert tree == {"state_dict": [[], {"OrderedDict": [["", {"dict": [["version", 1]]}]]}]}


@like_torch
def test_extra_state_may_rebuild_a_child_before_that_loads(fw):
    class Tagger(fw.nn.Module):
        def __init__(self, words):
            super().__init__()
            self.set_extra_state(words)

        def get_extra_state(self):
            return self.words

        def set_extra_state(self, words):
            self.words, self.table = words, fw.nn.Embedding(len(words), 1)

    saved, model = Tagger(["a", "b"]), Tagger(["c"])
    model.load_state_dict(through_a_checkpoint(fw, saved.state_dict()))
    yield model.words, model.table.weight.equal(saved.table.weight)


@like_torch
def test_hooks_edit_keys_until_they_are_removed(fw):
    model = fw.nn.Linear(1, 1)
    with model._register_state_dict_hook(lambda m, state, *_: {"w": state["weight"]}):
        yield list(state := model.state_dict())
    with model._register_load_state_dict_pre_hook(lambda s, *_: s.update(weight=s.pop("w"))):
        yield outcome(model.load_state_dict, state)
        with model.register_load_state_dict_post_hook(lambda m, keys: keys.missing_keys.clear()):
            yield tuple(model.load_state_dict(state))
    yield list(model.state_dict()), outcome(model.load_state_dict, state)
    model.register_state_dict_post_hook(lambda m, state, *_: state)
    yield outcome(model.state_dict)


@like_torch
def test_a_copy_has_hooks_of_its_own(fw):
    model, seen = fw.nn.Linear(1, 1), []
    model.register_load_state_dict_pre_hook(lambda module, *_: seen.append(module))
    model.register_forward_pre_hook(hook := lambda module, args: None)
    (twin := copy.deepcopy(model)).load_state_dict(model.state_dict())
    yield seen == [twin], list(twin._forward_pre_hooks.values()) == [hook]


@like_torch
def test_assign_takes_the_tensors_themselves(fw):
    model = fw.nn.BatchNorm1d(2)
    model.bias.requires_grad_(False)
    state = fw.nn.BatchNorm1d(2).double().state_dict()
    state["num_batches_tracked"] = fw.tensor([5])
    model.load_state_dict(state, assign=True)
    for name, x in model.state_dict(keep_vars=True).items():
        yield type(x).__name__, x.requires_grad, x.tolist(), x.data_ptr() == state[name].data_ptr()


@pytest.mark.parametrize("seed", range(8))
def test_random_assignments_follow_torch(seed):
    def history(fw):
        class Logged(fw.nn.Module):
            c = None

            def register_parameter(self, name, param):
                log.append(("parameter", name))
                super().register_parameter(name, param)

            def register_buffer(self, name, tensor, persistent=True):
                log.append(("buffer", name, persistent))
                super().register_buffer(name, tensor, persistent)

        chance, module, log = random.Random(seed), Logged(), []
        values = [
            *(fw.nn.Parameter, fw.nn.Buffer, fw.nn.Identity, fw.clone),
            *(lambda x: fw.nn.Buffer(x, persistent=False), lambda x: None, lambda x: 3),
        ]
        actions = [
            *[lambda name, value: setattr(module, name, value)] * 4,
            lambda name, value: delattr(module, name),
            lambda name, value: module.register_buffer(name, fw.ones(1), persistent=False),
            lambda name, value: module.register_parameter(name, None),
        ]
        for _ in range(100):
            arguments = chance.choice("abc"), chance.choice(values)(fw.ones(1))
            yield outcome(chance.choice(actions), *arguments), list(log), list(module.state_dict())
            yield [list(x) for x in (module._parameters, module._buffers, module._modules)]
            yield set(module._non_persistent_buffers_set), [hasattr(module, x) for x in "abc"]

    assert list(history(retape)) == list(history(torch))


@like_torch
def test_a_subclass_may_narrow_a_method_or_reuse_a_name(fw):
    class Narrow(fw.nn.Sequential):
        def __init__(self):
            super().__init__(fw.nn.Linear(1, 1), fw.nn.Tanh())
            self._name = self._register = self._member = "mine"
            self.register_buffer("total", fw.zeros(1))

        def register_buffer(self, name, tensor):
            super().register_buffer(name, tensor + 1)

        def to(self, precise):
            return self.double() if precise else self.float()

        def __iter__(self):
            return iter([self[1]])

        def _get_name(self):
            return "Wide"

    model = Narrow().to(True)
    model.total = model.total * 2
    yield model.get_buffer("total").tolist(), model[0].bias.element_size(), repr(model)
    yield model(fw.zeros(2)).tolist(), model.type(fw.float32).total.element_size()


@like_torch
def test_layers_call_the_methods_that_subclasses_override(fw):
    class Negated(fw.nn.Conv1d):
        def _conv_forward(self, input, weight, bias):
            return super()._conv_forward(input, -fw.ones_like(weight), None)

    class AnyRank(fw.nn.BatchNorm2d):
        def _check_input_dim(self, input):
            pass

    yield Negated(1, 1, 2)(fw.ones(1, 1, 3)).tolist(), AnyRank(1)(fw.ones(2, 1)).tolist()


@like_torch
def test_a_mixin_is_initialised_on_request(fw):
    class Sized:
        def __init__(self, size):
            self.size = size

    class Mixed(fw.nn.Module, Sized):
        call_super_init = True

    yield Mixed(3).size, outcome(fw.nn.Module, 3)


@like_torch
def test_members_are_replaced_by_their_dotted_names(fw):
    model = fw.nn.Sequential(fw.nn.Linear(1, 1))
    for target, strict in ("0.a", True), ("0.a", False), ("0.a", True), ("0.bias", False), ("", 0):
        yield outcome(model.set_submodule, target, fw.nn.Tanh(), strict), repr(model)
    frozen = fw.nn.Parameter(fw.ones(1), requires_grad=False).add_(model[0].bias)
    yield outcome(setattr, model, "computed", frozen)


class Forwarding(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.unpicklable = inner, lambda: 1
        self.count = nn.Buffer(retape.zeros(1))

    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(self._modules["inner"], name)

    def __getstate__(self):
        state = super().__getstate__()
        del state["unpicklable"]
        return state

    def __setstate__(self, state):
        super().__setstate__(state)
        self.unpicklable = lambda: 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_wrapper_chooses_what_its_copies_keep(duplicate):
    model = Forwarding(nn.Linear(2, 3))
    twin = duplicate(model)
    assert (twin.in_features, twin.unpicklable(), model.unpicklable()) == (2, 2, 1)
    assert twin.weight.equal(model.weight) and twin.weight is not model.weight
    assert list(through_a_checkpoint(retape, twin.state_dict(keep_vars=True))) == [
        *("count", "inner.weight", "inner.bias")
    ]


def test_a_shared_buffer_is_still_shared_after_a_cast():
    model = nn.ModuleList([nn.BatchNorm1d(2), nn.BatchNorm1d(2)])
    model[1].running_mean = model[0].running_mean
    assert model.double()[0].running_mean is model[1].running_mean
    assert model[0].running_mean.dtype is retape.float64


def test_a_compiled_function_notices_state_hooks_only_if_it_saves():
    model, x = nn.Linear(1, 1), retape.ones(1)
    calling, saving = retape.compile(model), retape.compile(lambda: model.state_dict()["bias"] + x)
    calling(x), saving()
    model.register_state_dict_post_hook(lambda m, state, *_: state.update(bias=x * 4))
    calling(x)
    assert saving().tolist() == [5] and len(retape.compiler.graphs(calling)) == 1
