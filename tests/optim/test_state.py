"""Optimizers and schedules keep their state, and call subclasses and hooks, as PyTorch's do."""

import copy
import io
import pickle
import weakref

import numpy as np
import pytest
import torch

import retape
from retape.optim import lr_scheduler

pytestmark = pytest.mark.filterwarnings("ignore:.*(epoch parameter|lr_scheduler.step)")

SCHEDULES = {
    "StepLR": lambda: (2, 0.5),
    "MultiStepLR": lambda: ([1, 4, 4], 0.5),
    "ExponentialLR": lambda: (0.9,),
    "CosineAnnealingLR": lambda: (3, 0.01),
    "LambdaLR": lambda: (Decay(),),
    "ReduceLROnPlateau": lambda: ("min", 0.5, 1),
}


class Decay:
    def __init__(self):
        self.calls, self.shape = 0, abs

    def __call__(self, epoch):
        self.calls += 1
        return self.shape(1 / self.calls)


def weight(fw, value=1.0):
    x = fw.tensor([value], requires_grad=True)
    x.grad = fw.ones(1)
    return x


def saved(state):
    retape.save(state, file := io.BytesIO())
    file.seek(0)
    return retape.load(file)


def scheduled(fw, name, lr, **options):
    optimizer = fw.optim.SGD([{"params": weight(fw)}, {"params": weight(fw)}], lr=lr)
    return optimizer, getattr(fw.optim.lr_scheduler, name)(optimizer, *SCHEDULES[name](), **options)


def advance(schedule, *epoch):
    schedule.step(*[1.0] * (type(schedule).__name__ == "ReduceLROnPlateau"), *epoch)
    return [float(rate) for rate in schedule.get_last_lr()]


def like_torch(scenario):
    """A test that `scenario(fw)` yields the same in both frameworks."""

    def test():
        expected = list(scenario(torch))
        assert expected and list(scenario(retape)) == expected

    return test


@like_torch
def test_a_group_is_the_users_own_dict(fw):
    first, second = {"params": iter([weight(fw)])}, {"params": weight(fw), "momentum": 0.5}
    optimizer = fw.optim.SGD([first], lr=1.0)
    optimizer.add_param_group(second)
    first["lr"], second["maximize"] = 0.25, True
    first["params"].append(weight(fw))
    optimizer.step()
    yield [[x.item() for x in group["params"]] for group in (first, second)]
    yield optimizer.param_groups[0] is first, second["lr"], type(optimizer.param_groups)


@like_torch
def test_hooks_get_torchs_calls(fw):
    class Twice(fw.optim.Optimizer):
        def step(self, closure=None):
            log.append(("step", closure))

    class Inheriting(Twice):
        pass

    optimizer, log = Inheriting([weight(fw)], {"lr": 1}), []
    optimizer.register_step_post_hook(lambda o, args, kwargs: log.append((args[1:], kwargs)))
    with optimizer.register_step_pre_hook(lambda o, args, kwargs: (args, {"closure": 7})):
        optimizer.step()
    optimizer.step(8)
    optimizer.register_state_dict_pre_hook(lambda o: log.append("second"))
    optimizer.register_state_dict_pre_hook(lambda o: log.append("first"), prepend=True)
    optimizer.register_state_dict_post_hook(lambda o, state: {"inner": state})
    optimizer.register_load_state_dict_pre_hook(lambda o, state: state.pop("inner"))
    optimizer.register_load_state_dict_post_hook(lambda o: log.append(o.param_groups[0]["lr"]))
    state = optimizer.state_dict()
    optimizer.param_groups[0]["lr"] = 2
    optimizer.load_state_dict(state)
    copy.deepcopy(optimizer).step(9)
    yield log, state


def test_step_hooks_run_once_around_a_step_that_calls_its_base():
    class Noting:
        def step(self):
            log.append("mixin")
            super().step()

    class Mixed(Noting, retape.optim.SGD):
        pass

    optimizer, log = Mixed([x := weight(retape)], lr=1.0), []
    optimizer.register_step_pre_hook(lambda *_: log.append(x.item()))
    optimizer.register_step_post_hook(lambda *_: log.append(x.item()))
    optimizer.step()
    assert log == [1, "mixin", 0]
    optimizer.register_step_pre_hook(lambda *_: 3)
    with pytest.raises(RuntimeError, match="returned 3; return None or a pair"):
        optimizer.step()


@like_torch
def test_loading_replaces_the_groups_through_setstate(fw):
    class Migrating(fw.optim.Optimizer):
        def __setstate__(self, state):
            super().__setstate__(state)
            for group in self.param_groups:
                group.setdefault("added", "old behaviour")

    old = Migrating([weight(fw)], {"lr": 1})
    new = Migrating([("name", weight(fw))], {"lr": 2, "added": "new behaviour"})
    new._parameters = new._groups = "the subclass's own"
    (before,) = new.param_groups
    new.load_state_dict(old.state_dict())
    yield new.state_dict(), before["lr"]


@like_torch
def test_a_wrapper_may_skip_init(fw):
    class Wrapper(fw.optim.Optimizer):
        def __init__(self, inner):
            self.inner, self.defaults = inner, inner.defaults
            self.state, self.param_groups = inner.state, inner.param_groups

    wrapper = Wrapper(fw.optim.SGD([x := weight(fw)], lr=1.0))
    wrapper.param_groups[0]["lr"] = 0.5
    wrapper.inner.step()
    wrapper.zero_grad()
    yield x.item(), x.grad


@pytest.mark.parametrize("name", ["Adam", "RMSprop", "Adadelta"])
def test_a_state_with_plain_steps_and_no_flags_loads(name):
    (optimizer := getattr(retape.optim, name)([x := weight(retape)])).step()
    state = saved(optimizer.state_dict())
    state["state"][0]["step"] = 1
    del state["param_groups"][0]["maximize"]
    resumed = type(optimizer)([twin := weight(retape, x.item())], maximize=True)
    resumed.load_state_dict(state)
    optimizer.step(), resumed.step()
    assert twin.item() == x.item()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_by_itself(duplicate):
    optimizer = retape.optim.AdamW([x := weight(retape)], lr=0.1)
    optimizer.register_step_post_hook(lambda *_: None)
    schedule = lr_scheduler.StepLR(optimizer, 1)
    optimizer.step()
    twins = duplicate((x, optimizer, schedule))
    for y, stepper, rates in (x, optimizer, schedule), twins:
        y.grad = retape.ones(1) * 3
        rates.step(), stepper.step()
    assert twins[0].item() == x.item() and twins[0] is not x


def test_doubtful_groups_are_named():
    x, y = weight(retape), weight(retape)
    with pytest.warns(UserWarning, match="duplicate parameters"):
        assert retape.optim.SGD([x, x]).state_dict()["param_groups"][0]["params"] == [0, 0]
    with pytest.raises(ValueError, match="only some parameters have names"):
        retape.optim.SGD([("x", x), y])
    with pytest.raises(ValueError, match="only some groups have names"):
        retape.optim.SGD([("x", x)]).add_param_group({"params": y})
    schedule = lr_scheduler.LambdaLR(retape.optim.SGD([x]), abs)
    schedule.optimizer.add_param_group({"params": y})
    with pytest.raises(ValueError, match="1 rates for 2 parameter groups"):
        schedule.step()


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_tensor_rate_is_written_in_place_and_never_aliased(name, device):
    rate = retape.tensor([0.5], device=device)
    (optimizer, schedule), (_, oracle) = scheduled(retape, name, rate), scheduled(torch, name, 0.5)
    history, expected = [], []
    for _ in range(8):
        advance(schedule)
        history.append(schedule.get_last_lr()[0])
        expected.append(advance(oracle)[0])
        assert all(group["lr"] is rate for group in optimizer.param_groups)
    if name != "LambdaLR":  # which gives two rates to the one tensor
        np.testing.assert_allclose([x.item() for x in history], expected, 1e-5)
    assert history[0].item() != history[-1].item() == rate.item()
    assert optimizer.param_groups[0].get("initial_lr", 0.5) == 0.5


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("lr", [float, retape.tensor], ids=["float", "tensor"])
def test_a_schedule_resumes_from_a_checkpoint(name, lr):
    first, second = scheduled(retape, name, lr(0.5)), scheduled(retape, name, lr(7.0))
    for _ in range(3):
        advance(first[1])
    for target, state in zip(second, saved([x.state_dict() for x in first])):
        target.load_state_dict(state)
    assert [advance(second[1]) for _ in range(5)] == [advance(first[1]) for _ in range(5)]


def test_states_with_fewer_keys_and_plainer_types_load():
    _, steps = scheduled(retape, "MultiStepLR", 1.0)
    steps.load_state_dict({"milestones": [2, 2], "last_epoch": 1})
    _, function = scheduled(retape, "LambdaLR", 1.0)
    function.load_state_dict({"base_lrs": [3, 4], "last_epoch": 1})
    assert (advance(steps), advance(function)) == ([0.25, 0.25], [1, 1])


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("seed", range(3))
def test_jumps_edits_and_restarts_follow_torch(name, seed):
    def rates(fw):
        chance, (optimizer, schedule) = np.random.default_rng(seed), scheduled(fw, name, 0.5)
        for action in chance.integers(0, 8, 30).tolist():
            if action == 0:
                optimizer.param_groups[1]["lr"] *= 0.75
            elif action == 1 and name != "ReduceLROnPlateau":
                arguments = SCHEDULES[name]()
                schedule = type(schedule)(optimizer, *arguments, last_epoch=schedule.last_epoch)
            yield advance(schedule, *[int(chance.integers(9))] * (action == 2))

    np.testing.assert_allclose(list(rates(retape)), list(rates(torch)), 1e-12)


@like_torch
def test_subclasses_of_schedules_see_torchs_calls(fw):
    class Warm(fw.optim.lr_scheduler.LRScheduler):
        def get_lr(self):
            log.append((self._is_initial, self._get_lr_called_within_step, self._step_count))
            return [self.last_epoch]

        def step(self, epoch=None):
            super().step(epoch)

    class Impatient(fw.optim.lr_scheduler.ReduceLROnPlateau):
        def _is_better(self, metric, best):
            return False

        def _reduce_lr(self, epoch):
            log.append(epoch)

    optimizer, log = fw.optim.SGD([weight(fw)]), []
    warm, impatient = Warm(optimizer), Impatient(optimizer, patience=1)
    for metric in 3, 2, 1:
        warm.step(), warm.get_lr(), impatient.step(metric)
    yield log


def test_a_cosine_of_no_epochs_keeps_the_rate_and_cannot_step():
    schedule = lr_scheduler.CosineAnnealingLR(retape.optim.SGD([weight(retape)], 0.5), T_max=0)
    assert schedule.get_last_lr() == [0.5]
    with pytest.raises(ZeroDivisionError, match="T_max is 0"):
        schedule.step()


# Compiled steps


@pytest.mark.parametrize("lr", [float, retape.tensor], ids=["float", "tensor"])
def test_one_graph_follows_a_schedule_and_the_users_group(lr):
    group = {"params": [x := weight(retape, 0.0)], "lr": lr(8.0)}
    optimizer = retape.optim.SGD([group], weight_decay=1e-30)
    schedule = lr_scheduler.ExponentialLR(optimizer, 0.5)

    @retape.compile
    def step():
        for each in optimizer.param_groups:
            retape.nn.utils.clip_grad_value_(each["params"], 1)
        optimizer.step()

    for _ in range(3):
        step(), schedule.step()
    group["weight_decay"] = 1
    step()
    assert x.item() == -1 and len(retape.compiler.graphs(step)) == 1


def test_a_compiled_step_notices_every_change_to_the_groups():
    def history(jit):
        x, y = weight(retape), weight(retape)
        optimizer = retape.optim.AdamW([x], lr=0.5, weight_decay=0.5)
        adams = retape.optim.Adam([x], lr=0.25, weight_decay=0.5).state_dict()

        @jit
        def step():
            optimizer.step()
            return sum(x * group.get("bonus", 1) for group in optimizer.param_groups).detach()

        for change in (
            lambda: optimizer.load_state_dict(adams),
            lambda: optimizer.param_groups[0].update(bonus=2),
            lambda: optimizer.param_groups[0].pop("bonus"),
            lambda: optimizer.add_param_group({"params": y}),
            lambda: optimizer.param_groups.pop(0),
            lambda: optimizer.param_groups[0]["params"].append(x),
            lambda: optimizer.param_groups.__setitem__(0, optimizer.param_groups[0] | {"lr": 2}),
            lambda: setattr(optimizer, "param_groups", [optimizer.param_groups[0] | {"lr": 1}]),
            lambda: optimizer.register_step_post_hook(lambda *_: y.detach().add_(5)),
            lambda: None,
        ):
            yield [(step().item(), x.item(), y.item()) for _ in range(2)]
            change()

    np.testing.assert_allclose(list(history(retape.compile)), list(history(lambda f: f)), 1e-5)


def test_a_copy_that_is_made_inside_follows_the_rate():
    optimizer = retape.optim.SGD([weight(retape)])

    @retape.compile
    def look_ahead():
        (x,) = (twin := copy.deepcopy(optimizer)).param_groups[0]["params"]
        twin.step()
        return x.detach()

    for optimizer.param_groups[0]["lr"] in 1, 2, 3:
        assert look_ahead().item() == 1 - optimizer.param_groups[0]["lr"]


def test_a_compiled_function_reads_the_last_rate_afresh():
    _, schedule = scheduled(retape, "ExponentialLR", 1.0)
    scaled = retape.compile(lambda x: x * schedule.get_last_lr()[0])
    for _ in range(3):
        rate = advance(schedule)[0]
        assert scaled(retape.ones(1)).item() == pytest.approx(rate)


@pytest.mark.parametrize("lr", [float, retape.tensor], ids=["float", "tensor"])
def test_a_schedule_may_step_inside_a_compiled_function(lr):
    optimizer, schedule = scheduled(retape, "StepLR", lr(1.0))
    step = retape.compile(lambda: (optimizer.step(), schedule.step()))
    for _ in range(5):
        step()
    assert (schedule.last_epoch, float(optimizer.param_groups[0]["lr"])) == (5, 0.25)
    assert optimizer.param_groups[0]["params"][0].item() == -2.25
    for _ in range(20):
        step()
    assert (schedule.last_epoch, float(optimizer.param_groups[0]["lr"])) == (25, 0.5**12)


def test_a_dropped_group_is_freed_and_a_stepped_optimizer_has_no_new_attribute():
    weight = retape.ones(3, requires_grad=True)
    optimizer, held = retape.optim.Adam([weight]), weakref.ref(weight)
    weight.grad, attributes = retape.ones(3), set(vars(optimizer))
    optimizer.step()
    assert set(vars(optimizer)) == attributes
    optimizer.param_groups.clear(), optimizer.state.clear()
    del weight
    assert held() is None


def test_each_step_reads_the_options_as_they_are_now():
    def train(t):
        weight, betas = t.ones(3, requires_grad=True), [0.9, 0.99]
        optimizer = t.optim.Adam([weight])
        (group,) = optimizer.param_groups
        for step, change in enumerate(
            [{}, {}, {"lr": 0.1}, {"maximize": True}, {"betas": betas}, {}]
        ):
            group.update(change)
            betas[0] -= 0.1
            weight.grad = t.full((3,), 1.0 + step)
            optimizer.step()
            yield weight[0].item()

    assert list(train(retape)) == pytest.approx(list(train(torch)), rel=1e-5)
