"""Training steps as people write them."""

import copy

import pytest

import retape
import retape.nn.functional as F
from retape import autograd, nn, optim
from retape.plugin import elementwise
from tests.trace.scenarios import (
    CALLS,
    agree,
    data,
    eager,
    either_way,
    graph_count,
    like_eager,
    like_eager_even_if_pure,
    like_eager_on_each_device,
    network,
    weights_and_grads,
)


def stepper(model, optimizer):
    def step(x):
        optimizer.zero_grad()
        loss = (model(x) - x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


@like_eager
def test_gan_with_a_gradient_penalty(jit):
    maker, critic = network(), network()
    optimizers = optim.Adam(maker.parameters(), 0.01), optim.SGD(critic.parameters(), 0.1, 0.9)

    @jit
    def step(real, both):
        critic.requires_grad_(True)
        fake = maker(retape.randn(4, 3))
        mixed = retape.lerp(real, fake.detach(), retape.rand(4, 1)).requires_grad_()
        (slope,) = autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
        optimizers[1].zero_grad()
        critic(fake.detach()).mean().backward()
        ((slope.norm(dim=1) - 1).square().mean() - critic(real).mean()).backward()
        optimizers[1].step()
        if both:
            critic.requires_grad_(False)
            optimizers[0].zero_grad()
            (-critic(fake).mean()).backward()
            optimizers[0].step()

    for i in CALLS:
        step(data(), i % 3 == 0)
        yield weights_and_grads(maker, critic), [p.requires_grad for p in critic.parameters()]


@pytest.mark.parametrize("set_to_none", [True, False])
@either_way
def test_gradient_accumulation(jit, set_to_none):
    def scenario(jit):
        model = network()
        optimizer = optim.SGD(model.parameters(), 0.1)
        accumulate = jit(lambda x: model(x).square().mean().backward())

        @jit
        def update():
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad(set_to_none)
            return norm

        for i in CALLS:
            before = model[0].weight.grad
            accumulate(data())
            yield before is model[0].weight.grad, update() if i % 3 == 2 else None
            yield weights_and_grads(model)

    agree(scenario, jit)


def in_place(p, state):
    if not state:
        state["velocity"] = retape.zeros_like(p)
    p.sub_(state["velocity"].mul_(0.9).add_(p.grad), alpha=0.1)


def out_of_place(p, state):
    state["velocity"] = 0.9 * state.get("velocity", 0) + p.grad
    p.copy_(p - 0.1 * state["velocity"])


def replacing_data(p, state):
    p.data = p.data - 0.1 * p.grad.data


def through_data(p, state):
    p.data -= 0.1 * p.grad


def keeping_the_gradient(p, state):
    p -= 0.1 * (2 * p.grad - state.get("previous", p.grad))
    state["previous"] = p.grad


def on_the_parameter(p, state):
    p.velocity = 0.9 * getattr(p, "velocity", 0) + p.grad
    p -= 0.1 * p.velocity


UPDATES = (
    in_place,
    out_of_place,
    replacing_data,
    through_data,
    keeping_the_gradient,
    on_the_parameter,
)


@pytest.mark.parametrize("base", [optim.Optimizer, object])
@pytest.mark.parametrize("update", UPDATES)
def test_user_written_optimizers(update, base):
    class Own(base):
        def __init__(self, params):
            self.params, self.state = list(params), {}
            if base is not object:
                super().__init__(self.params, {})

        def zero_grad(self):
            for p in self.params:
                p.grad = None

        @retape.no_grad()
        def step(self):
            for p in self.params:
                update(p, self.state.setdefault(p, {}))

    def scenario(jit):
        model = network()
        step = jit(stepper(model, Own(model.parameters())))
        for _ in CALLS:
            yield step(data()), weights_and_grads(model)

    agree(scenario)


@either_way
def test_hyperparameters_weights_and_data_need_no_new_graph(jit):
    def scenario(jit):
        model = network()
        optimizer = optim.Adam(model.parameters(), 0.01, weight_decay=0.1)
        step, start = jit(stepper(model, optimizer)), copy.deepcopy(model.state_dict())
        for i in CALLS:
            yield step(data()), weights_and_grads(model)
            options = {"lr": 0.1 / (i + 1), "betas": (0.5 + i / 50, 0.9), "weight_decay": 0.1 + i}
            optimizer.param_groups[0].update(options, eps=1e-3 * (i + 1))
            model[0].weight.data = data(3, 3)
            if i == 5:
                model.load_state_dict(start)
        assert jit is eager or graph_count(step) == 1

    agree(scenario, jit)


@like_eager_even_if_pure
def test_optimizer_state_is_loaded_cleared_and_extended(jit):
    model = network()
    optimizer = optim.Adam(model[0].parameters(), 0.01)
    step = jit(stepper(model, optimizer))
    for i in CALLS:
        yield step(data()), weights_and_grads(model), optimizer.state_dict()
        if i == 1:
            saved = copy.deepcopy(optimizer.state_dict())
        elif i == 3:
            optimizer.load_state_dict(saved)
        elif i == 5:
            optimizer.state.clear()
        elif i == 7:
            optimizer.add_param_group({"params": model[2].parameters(), "lr": 0.1})
        elif i == 9:
            optimizer.param_groups[0]["maximize"] = True


@like_eager_even_if_pure
def test_damped_momentum_and_a_frozen_layer(jit):
    model = network()
    step = jit(stepper(model, optim.SGD(model.parameters(), 0.1, 0.9, dampening=0.5)))
    for i in CALLS:
        model[0].requires_grad_(i % 6 > 2)
        yield step(data()), weights_and_grads(model)


@pytest.mark.parametrize("tie", ["the same parameter", "the same memory", "a flat buffer"])
@either_way
def test_weights_that_share_memory(jit, tie):
    def scenario(jit):
        model, flat = network(), data(25)
        if tie == "the same parameter":
            model[2].weight = model[0].weight
        elif tie == "the same memory":
            model[2].weight.data = model[0].weight.data.t()
        else:
            for p, part in zip(model.parameters(), flat[1:].split([9, 3, 9, 3])):
                p.data = part.view(p.shape)
        train = stepper(model, optim.SGD(model.parameters(), 0.1))
        step = jit(lambda x: (flat.mul_(0.9).sum(), train(x), flat.norm()))
        for _ in CALLS:
            yield step(data()), weights_and_grads(model), flat

    agree(scenario, jit)


@like_eager_even_if_pure
def test_a_flat_gradient_buffer(jit):
    model, flat = network(), retape.zeros(24)
    for p, part in zip(model.parameters(), flat.split([9, 3, 9, 3])):
        p.grad = part.view(p.shape)
    optimizer = optim.SGD(model.parameters(), 0.1)

    @jit
    def step(x):
        flat.zero_()
        model(x).square().sum().backward()
        flat.div_(flat.norm())
        optimizer.step()

    for _ in CALLS:
        yield step(data()), weights_and_grads(model), flat


@pytest.mark.parametrize("pack", [tuple, list, lambda items: dict(enumerate(items))])
def test_recurrent_state_in_an_attribute(pack):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.hidden = nn.Linear(3, 3), None

        def forward(self, x):
            h, c = (x, x) if self.hidden is None else (self.hidden[0], self.hidden[1])
            self.hidden = pack([(self.layer(h) + x).tanh(), c * h])
            return self.hidden[0] + self.hidden[1]

    def scenario(jit):
        model = jit(Recurrent())
        for i in range(24):
            yield (y := model(data())), model.hidden
            if i % 12 == 11:
                y.sum().backward()
                model.hidden = pack([model.hidden[0].detach(), model.hidden[1].detach()])
                yield weights_and_grads(model)

    agree(scenario)


@like_eager_even_if_pure
def test_a_moving_average_of_weights(jit):
    model = network(nn.BatchNorm1d(3))
    average = copy.deepcopy(model)
    train = jit(stepper(model, optim.SGD(model.parameters(), 0.1)))

    @jit
    def step(x):
        loss = train(x)
        for slow, fast in zip(average.state_dict().values(), model.state_dict().values()):
            slow.copy_(0.9 * slow + 0.1 * fast if slow.is_floating_point() else fast)
        return loss

    for _ in CALLS:
        yield step(data()), weights_and_grads(model, average)


@like_eager
def test_modules_and_optimizers_that_are_made_inside_start_afresh(jit):
    model = network()

    @jit
    def step(x, lr):
        twin = copy.deepcopy(model)
        for each in model, twin:
            train = stepper(each, optim.Adam(each.parameters(), lr))
            train(x), train(x)
        return nn.MSELoss()(nn.Linear(3, 3)(twin(x)), x).detach()

    for i in CALLS:
        yield step(data(), 0.1 if i < 6 else 0.01), weights_and_grads(model)


@like_eager
def test_an_optimizer_is_made_on_first_use(jit):
    model, optimizer = network(), None

    @jit
    def step(x):
        nonlocal optimizer
        optimizer = optimizer or optim.SGD(model.parameters(), 0.1, 0.9)
        return stepper(model, optimizer)(x)

    for _ in CALLS:
        yield step(data()), weights_and_grads(model)
        optimizer.param_groups[0]["lr"] *= 0.9


@like_eager_even_if_pure
def test_meta_learning(jit):
    weight = data(3, 3, requires_grad=True)

    @jit
    def adapted_loss(x):
        fast = weight
        for _ in range(2):
            (slope,) = autograd.grad((x @ fast).tanh().sum(), fast, create_graph=True)
            fast = fast - 0.1 * slope
        return (x @ fast).square().mean()

    for _ in CALLS:
        adapted_loss(data()).backward()
        yield weight.grad


@like_eager_even_if_pure
def test_backward_keeps_a_graph_in_the_gradient(jit):
    weight = data(3, requires_grad=True)
    fill = jit(lambda x: (x * weight).sin().sum().backward(create_graph=True))
    for _ in CALLS:
        weight.grad = None
        fill(data())
        yield weight.grad, autograd.grad(weight.grad.square().sum(), weight)


@like_eager_on_each_device
def test_a_batch_moves_to_the_device_inside(jit, device):
    weight = data(3).to(device).requires_grad_()
    optimizer = optim.SGD([weight], 0.1)

    @jit
    def step(x):
        optimizer.zero_grad()
        loss = (x.to(device) * weight).cpu().square().sum()
        loss.backward()
        optimizer.step()
        return loss, weight * 1

    for _ in range(3):
        x = data(requires_grad=True)
        yield step(x), weight, weight.grad, x.grad


@pytest.mark.parametrize("good_calls", [0, 2])
def test_no_weight_is_written_after_a_bad_label(device, good_calls):
    weight = data().to(device).requires_grad_()
    optimizer = optim.SGD([weight], 0.1, 0.9)

    @retape.compile
    def step(labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(weight, labels)
        loss.backward()
        optimizer.step()
        return loss

    good, bad = (retape.tensor([0, 1, 2, last], device=device) for last in (0, 3))
    for _ in range(good_calls):
        step(good)
    before = weight.tolist()
    with pytest.raises(IndexError):
        step(bad).item()
    assert weight.tolist() == before
    step(good)
    assert weight.tolist() != before


def test_a_fault_in_a_graph_names_its_line(device):
    def pick(x, index):
        doubled = x * 2
        return doubled[index].sum()

    fast, x = retape.compile(pick, pure=True), data().to(device)
    for _ in range(5):
        fast(x, retape.tensor([0], device=device))
    with pytest.raises(IndexError) as caught:
        fast(x, retape.tensor([9], device=device)).item()
    line = pick.__code__.co_firstlineno + 2
    assert caught.value.__notes__ == [f"This was deferred at {__file__}:{line}"]


def test_nn_graph_clears_steps_and_schedules():
    class Training(nn.Graph):
        def __init__(self, model, optimizer, schedule):
            super().__init__()
            self.model = model
            self.add_optimizer(optimizer, lr_sch=schedule)

        def build(self, x):
            loss = (self.model(x) - x).square().mean()
            loss.backward()
            return loss

    def scenario(jit):
        model = network()
        optimizer = optim.Adam(model.parameters(), 0.1)
        schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.7)
        graph, step = Training(model, optimizer, schedule), stepper(model, optimizer)
        for _ in CALLS:
            x = data()
            yield graph(x) if jit is retape.compile else (step(x), schedule.step())[0]
        assert graph_count(graph) == (jit is retape.compile)
        twin = copy.deepcopy(graph)
        twin(data())
        yield weights_and_grads(model)
        yield twin.model.state_dict()

    agree(scenario)


def test_nn_graph_takes_gradients_without_an_optimizer():
    class Slope(nn.Graph):
        def build(self, x):
            return autograd.grad(x.square().sum(), x)[0]

    assert Slope()(retape.tensor([1.0, 2.0], requires_grad=True)).tolist() == [2, 4]


def test_nn_graph_says_what_is_missing():
    class Forgetful(nn.Graph):
        def __init__(self):
            pass

    with pytest.raises(NotImplementedError, match="no build method"):
        nn.Graph()()
    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful()()
    with pytest.raises(TypeError, match="not an Optimizer"):
        nn.Graph().add_optimizer(network())


@like_eager
def test_a_derived_gradient_is_summed_once_when_it_fuses_into_its_broadcast(jit):
    shifted = elementwise()(lambda x, by: x * (by * by + 1))

    @jit
    def slope(x, by):
        return autograd.grad(shifted(x, by).sum(), by)

    yield slope(data(), data(3, requires_grad=True))


@like_eager
def test_weights_are_rebound_by_a_functional_update(jit):
    weights = [data(3, requires_grad=True)]

    @jit
    def step(x):
        nonlocal weights
        slopes = autograd.grad((x * weights[0]).square().sum(), weights)
        weights = [(w - 0.01 * g).detach().requires_grad_() for w, g in zip(weights, slopes)]

    for _ in CALLS:
        yield step(data()), weights
