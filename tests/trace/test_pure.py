"""A pure function is replayed without its Python, yet misses no change to a tensor."""

import pytest

import retape
from retape import autograd, nn, optim
from tests.trace.scenarios import (
    CALLS,
    data,
    either_way,
    like_eager_even_if_pure,
    like_eager_on_each_device,
    network,
    pure,
)


def test_the_python_runs_at_first_and_then_ever_more_seldom():
    runs = []
    double = pure(lambda x: runs.append(call) or x * 2)
    for call in range(1, 40):
        assert double(retape.tensor(call)).item() == 2 * call
    assert runs == [1, 2, 4, 8, 16, 32]


@like_eager_even_if_pure
def test_tuples_are_compared_by_their_items(jit):
    scale = jit(lambda x, sizes: (x * sizes[0][1] + sizes[1][0]).long())
    for sizes in [((1, 2), (3,)), ((1, 4), (3,)), ((1, 4), (3, 0)), ((1, 4), [5]), ((1, 4), [7])]:
        for _ in range(3):
            yield scale(retape.ones(2), sizes)


def read_only():
    array = data().numpy().copy()
    array.flags.writeable = False
    return retape.from_numpy(array)


@like_eager_even_if_pure
def test_each_trait_of_an_argument_counts(jit):
    held = data()
    shift = jit(lambda x: held.add_(1) + x)
    others = [held, held[0], data(3), data(requires_grad=True), data(requires_grad=True) * 1]
    for argument in [data(), *others, read_only()]:
        for _ in range(5):
            yield shift(argument)


@like_eager_even_if_pure
def test_a_captured_tensor_is_the_argument_at_first(jit):
    start = data()
    distance = jit(lambda x: 2 * x - start)
    for i in CALLS:
        yield distance(start if i < 5 else data())


@like_eager_even_if_pure
def test_an_argument_that_is_written_turns_read_only(jit):
    bump = jit(lambda x: x.add_(1))
    for _ in range(5):
        yield bump(retape.from_numpy(data().numpy().copy()))
    with pytest.raises(RuntimeError, match="read-only"):
        bump(read_only())


@like_eager_even_if_pure
def test_a_weight_gets_other_memory(jit):
    weight = nn.Parameter(data())
    functions = jit(lambda: weight.detach() * 2), jit(retape.no_grad(lambda: weight * 2))
    for i in CALLS:
        if i in (4, 9):
            weight.data = data()
        yield [function() for function in functions]


@like_eager_even_if_pure
def test_hooks_come_and_go(jit):
    weight, handles = data(requires_grad=True), []
    step = jit(lambda: weight.square().sum().backward())
    for i in range(24):
        if i in (4, 10):
            handles.append(weight.register_hook(lambda grad: grad * 2))
        if i == 20:
            handles.pop().remove()
        weight.grad = None
        yield step(), weight.grad


@like_eager_even_if_pure
def test_train_and_eval_mode(jit):
    model = network(nn.BatchNorm1d(3), nn.Dropout())
    forward = jit(retape.no_grad(lambda x: model(x)))
    for i in range(24):
        model.train(i % 7 < 5)
        yield forward(data()), model.state_dict()


@like_eager_even_if_pure
def test_the_generator_is_seeded_and_restored(jit):
    draw, start = jit(lambda: retape.rand(3)), retape.get_rng_state()
    for i in CALLS:
        if i == 5:
            retape.manual_seed(3)
        if i == 9:
            retape.set_rng_state(start)
        yield draw()


@either_way
def test_a_view_is_seen_to_follow_its_base_onto_the_tape(jit):
    base, double = data(), jit(lambda x: 2 * x)
    view = base[:]
    assert not any(double(view).requires_grad for _ in range(5))
    base += data(requires_grad=True)
    assert double(view).requires_grad


@like_eager_on_each_device
def test_results_on_one_memory_are_different_objects(jit, device):
    @jit
    def parts(x):
        y = x + 1
        return y.detach(), y.detach().requires_grad_(), y[1:, 1:].t()[1].detach(), x[1:].detach()

    for _ in range(3):
        results = parts(data().to(device))
        yield results, [(x.storage_offset(), (x * 2).tolist()) for x in results]
        results[0].zero_()
        yield results


@pytest.mark.parametrize("cleared", ["inside", "outside"])
def test_gradients_keep_their_addresses(device, cleared):
    """Otherwise a CUDA graph has to be updated for each call."""
    model = nn.ParameterList([data(4, 8) for _ in range(4)]).to(device)
    optimizer = optim.SGD(model.parameters(), 0.1)

    @retape.compile
    def step():
        if cleared == "inside":
            optimizer.zero_grad()
        sum(weight.square() for weight in model).sum().backward()
        optimizer.step()

    addresses = []
    for _ in range(4):
        if cleared == "outside":
            optimizer.zero_grad()
        step()
        addresses.append([weight.grad.data_ptr() for weight in model])
    assert addresses[1] == addresses[2] == addresses[3]


@either_way
def test_a_gradient_that_is_added_to_outlasts_a_failed_call(jit):
    weight = data(requires_grad=True)
    accumulate = jit(lambda rows: weight[rows].sum().backward())
    for _ in range(10):
        accumulate(retape.tensor([0]))
    with pytest.raises(IndexError):
        accumulate(retape.tensor([9]))
    assert weight.grad[:, 0].tolist() == [10, 0, 0, 0]


@like_eager_even_if_pure
def test_a_number_argument_comes_back(jit):
    scale = jit(lambda x, by: x * by)
    for by in [2.0] * 6 + [3.0] * 6 + [2.0] * 3:
        yield scale(data(), by)


@like_eager_even_if_pure
def test_a_temporary_from_a_number_is_written(jit):
    @jit
    def total(x):
        found = retape.tensor(0.0)
        found += x.sum()
        return found * 2

    for _ in CALLS:
        yield total(data())


@like_eager_even_if_pure
def test_an_argument_comes_with_a_hook(jit):
    differentiate = jit(lambda x: x.square().sum().backward())
    for i in CALLS:
        x = data(requires_grad=True)
        if i == 5:
            x.register_hook(lambda grad: grad * 10)
        yield differentiate(x), x.grad


@like_eager_even_if_pure
def test_an_argument_is_a_list_that_grows(jit):
    extend = jit(lambda items: items.append(items[-1] * 2))
    for _ in CALLS:
        yield extend(items := [data()]), items


@like_eager_even_if_pure
def test_two_arguments_borrow_one_array(jit):
    mix = jit(lambda x, y: x.mul_(2) + y)
    for _ in CALLS:
        array = data().numpy()
        yield mix(retape.from_numpy(array), retape.from_numpy(array[:]))


@like_eager_even_if_pure
def test_slices_start_at_any_address(jit):
    @jit
    def slope(x):
        y = x.detach().requires_grad_()
        return x[1:] * 2, x[15:].sum(), autograd.grad(y[3:].square().sum(), y)

    numbers = data(200)
    for start in range(36):
        yield slope(numbers[start : start + 100])


@like_eager_even_if_pure
def test_parts_of_a_captured_tensor_follow_its_new_memory(jit):
    weight = nn.Parameter(data())
    functions = [jit(lambda: weight.data * 2), jit(lambda: weight.data[1:] * 2)]
    functions.append(jit(retape.no_grad(lambda: weight[1] * 2)))
    for i in range(20):
        if i in (5, 10):
            weight.data = data()
        if i in (6, 12):
            weight.data.mul_(2)
        yield [function() for function in functions]


@like_eager_even_if_pure
def test_a_captured_tensor_changes_its_shape_in_place(jit):
    held = data(3, 3)
    functions = jit(lambda: held.data * 2), jit(lambda: held[1] * 2), jit(lambda: held.detach() * 2)
    for i in range(20):
        if i in (5, 10):
            held.t_()
        yield [function() for function in functions]


@like_eager_even_if_pure
def test_a_weight_that_is_seen_through_an_alias_is_frozen(jit):
    weight, other = data(requires_grad=True), data(requires_grad=True)
    step = jit(lambda: (weight[1:] * other[1:]).sum().backward())
    for i in range(20):
        weight.grad = other.grad = None
        weight.requires_grad_(i % 10 < 5)
        yield step(), weight.grad, other.grad


@like_eager_even_if_pure
def test_an_argument_is_a_part_of_a_captured_tensor(jit):
    held = data()
    mix = jit(lambda x: held[:2].mul_(2) + x)
    for i in range(20):
        yield mix(held[1:3] if i % 10 > 4 else data(2, 3)), held


@like_eager_even_if_pure
def test_an_argument_borrows_the_array_of_a_captured_tensor(jit):
    held = data()
    mix = jit(lambda x: held.mul_(2) + x)
    for i in range(20):
        yield mix(retape.from_numpy((held if i % 10 > 4 else data()).numpy())), held


@like_eager_even_if_pure
def test_two_captured_tensors_borrow_one_array(jit):
    array = data().numpy()
    first, second = retape.from_numpy(array), retape.from_numpy(array[:])
    mix = jit(lambda: first.mul_(2) + second)
    for _ in CALLS:
        yield mix()


@like_eager_even_if_pure
def test_another_loss_leaves_a_gradient_for_the_step(jit):
    used, other = data(requires_grad=True), data(requires_grad=True)
    optimizer = optim.SGD([used, other], 0.1)

    @jit
    def step():
        used.square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    for i in range(24):
        if i in (5, 6, 11) or i > 17:
            other.square().sum().backward()
        yield step(), used, other, other.grad


@like_eager_even_if_pure
def test_a_result_retains_its_gradient(jit):
    weight = data(requires_grad=True)

    @jit
    def step():
        (hidden := weight * 2).retain_grad()
        hidden.square().sum().backward()
        return hidden

    for _ in CALLS:
        yield step().grad


@like_eager_even_if_pure
def test_a_result_is_a_view_of_another(jit):
    parts = jit(lambda x: ((y := x + 1), y[1:], x[1:]))
    for _ in CALLS:
        whole, part, given_part = parts(x := data())
        whole += data(requires_grad=True)
        x += data(requires_grad=True)
        yield part, given_part
