"""The conformance kit catches planted faults, and passes the same ops without them."""

import sys

import numpy as np
import pytest

import retape
from retape.plugin import Sample, Values, elementwise, op
from retape_testing import Skipped, suite
from retape_testing._cases import cases_for

X = Values(3, 4)


def failures(sample, device="cpu"):
    """The message of each check that fails."""
    found = {}
    for case in cases_for("planted", sample, device):
        try:
            case.run()
        except AssertionError as error:
            found[case.check.__name__] = str(error)
    return found


def exponential(wrong_order=None):
    """exp(x) as a chain of ops, each the derivative of the last; one may be off by 0.1%."""

    def link(order):
        @elementwise()
        def term(x):
            return retape.plugin.scalar.exp(x) * (1.001 if order == wrong_order else 1)

        term.gradients(x=lambda grad, x: grad * link(order + 1)(x))
        return term

    return Sample(link(0), X).against(np.exp)


def doubling(planner, **options):
    @op()
    def double(x):
        return x.like()

    double.planner(**options)(planner)
    double.gradients(x=lambda grad: double(grad))
    return double


def plan_doubling(plan, x, out):
    plan.map(lambda value: value * 2, [x], [out])


def doubled(function):
    return Sample(lambda x: function(x), X).against(lambda x: x * np.array(2, x.dtype))


def test_sound_ops_pass(device):
    assert failures(exponential(), device) == {}
    assert failures(doubled(doubling(plan_doubling)), device) == {}


def test_a_wrong_value_is_caught():
    assert "values" in failures(exponential(wrong_order=0))


@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_wrong_derivative_is_caught(order):
    found = failures(exponential(wrong_order=order))
    assert list(found) == ["gradients"]
    assert found["gradients"].startswith(f"derivative {order} is")


def test_a_backward_that_leaves_the_tape_is_caught():
    square = elementwise()(lambda x: x * x)
    square.gradients(x=lambda grad, x: grad * x.detach() * 2)
    assert failures(Sample(square, X))["gradients"].startswith("derivative 2 is")


def test_a_kernel_that_ignores_strides_is_caught():
    def planner(plan, x, out):
        plan_doubling(plan, x.strided([x.numel], [1]).reshape(x.shape), out)

    assert list(failures(doubled(doubling(planner)))) == ["strided"]


def test_a_kernel_that_ignores_its_output_order_is_caught_unless_dense(device):
    def planner(plan, x, out):
        plan_doubling(plan, *(y.strided([y.numel], [1]) for y in (plan.dense(x), out)))

    assert list(failures(doubled(doubling(planner)), device)) == ["reordered"]
    double = doubling(planner, dense=True)
    assert failures(doubled(double), device) == {}
    x = retape.arange(6.0, device=device).view(2, 3)
    assert retape.compile(lambda: double(x).T.contiguous())().tolist() == (2 * x.T).tolist()


def test_dense_is_refused_where_outputs_cannot_be_told_from_inputs():
    with pytest.raises(ValueError, match=r"dense=True cannot serve .* \*inputs"):
        op()(lambda *inputs: inputs[0].like()).planner(dense=True)
    pair = op()(lambda x: (x.like(), x.like()))
    pair.planner(dense=True)(lambda plan, *buffers: None)
    with pytest.raises(TypeError, match="needs each output named"):
        pair(retape.ones(2))


def test_a_refusal_of_empty_input_is_caught():
    def picky(x):
        if not x.numel():
            raise RuntimeError("no elements")
        return x * 2

    assert list(failures(doubled(picky))) == ["degenerate"]


def test_a_changed_input_is_caught():
    def careless(x):
        result = x * 2
        x.detach().zero_()
        return result

    assert "an input was changed" in failures(doubled(careless))["values"]


def test_a_definition_that_differs_from_the_kernel_is_caught():
    double = doubling(plan_doubling)
    double.definition(lambda x: x * 3)
    assert list(failures(doubled(double))) == ["batched", "definition"]  # vmap uses it too


def test_a_device_that_differs_from_the_cpu_is_caught():
    sample = Sample(lambda x: x * (2.001 if x.is_cuda else 2), X)
    assert list(failures(sample, "cuda")) == ["devices"]


@pytest.mark.parametrize(("error", "caught"), [(2**-11, False), (0.02, True)])
def test_tf32_may_round_but_no_more(error, caught):
    sample = Sample(lambda x: x * (1 + error * retape.backends.cudnn.allow_tf32), X)
    assert ("TF32 against float32" in failures(sample, "cuda").get("devices", "")) == caught


def test_a_missing_error_or_a_wrong_message_is_caught():
    assert "nothing was raised" in failures(Sample("add", X, X).raises(RuntimeError, "."))["errors"]
    mismatched = Sample("add", X, Values(5))
    assert failures(mismatched.raises(RuntimeError, "shapes")) == {}
    assert "lacks 'dtypes'" in failures(mismatched.raises(RuntimeError, "dtypes"))["errors"]


def test_without_pytorch_values_are_skipped_not_passed(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(Skipped, match="PyTorch"):
        cases_for("planted", Sample("exp", X), "cpu")[0].run()


def test_a_name_that_pytorch_lacks_needs_a_reference(monkeypatch):
    monkeypatch.setattr(retape, "novel", retape.exp, raising=False)
    assert "give the sample a reference" in failures(Sample("novel", X))["values"]


def test_a_rule_may_ask_for_zeros_in_place_of_none():
    @elementwise(outputs=["twice", "thrice"])
    def multiples(x):
        return x * 2, x * 3

    multiples.gradient("x", zeros=True)(lambda grad, grad_thrice: grad * 2 + grad_thrice * 3)
    x = retape.ones(2, requires_grad=True)
    slopes = [retape.autograd.grad(multiples(x)[i].sum(), x)[0].tolist() for i in (0, 1)]
    assert slopes == [[2, 2], [3, 3]]


def test_the_suite_has_both_devices_or_says_why_not(monkeypatch):
    checks = {(case.check.__name__, case.device) for case in suite("conv")}
    assert {("gradients", "cpu"), ("gradients", "cuda"), ("assembly", "cuda")} <= checks
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    (only,) = [case for case in suite("conv") if case.device == "cuda"]
    with pytest.raises(Skipped, match="`cuda` extra"):
        only.run()


def test_a_derivative_that_only_pytorch_has_is_caught(monkeypatch):
    sample = Sample("F.avg_pool1d", X, 1)
    assert failures(sample) == {}
    monkeypatch.setattr(retape.nn.functional, "avg_pool1d", lambda x, size: x.clone())
    found = failures(sample)
    assert {"reachability", "outer_reachability"} <= set(found)
    assert "a history for the gradient of the results by input 0" in found["reachability"]


def test_without_pytorch_reachability_is_skipped_not_passed(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    cases = cases_for("planted", Sample("exp", X), "cpu")
    with pytest.raises(Skipped, match="PyTorch"):
        next(case for case in cases if case.check.__name__ == "reachability").run()
