"""Wrong and extreme arguments get a clear error, or the answer that PyTorch gives.

The calls run in another process, whose memory and time are capped, so that a crash or a hang is
reported as one. Compiling is slow, so most are only planned: they pass through every check, shape
rule and planner, and their kernels are skipped.
"""

import ctypes
import dis
import multiprocessing
import os
import random
import re
import resource
import signal
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import pytest
import torch

import retape
from hostile.wrong_calls import NAMESPACES, public, spoilt, valid_calls
from retape._api.registry import registry
from retape._core.origins import is_retape
from retape._runtime.cuda.driver import Unavailable
from retape._runtime.device import backend_of, resolve

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")

SPARE_BYTES, CPU_SECONDS = 2**30, 60
SEED = int(os.environ.get("RETAPE_TEST_SEED", "0"))
PATHS = [path for namespace in NAMESPACES for path in public(namespace)]
NAMES = {path.rpartition(".")[2] for path in PATHS}
NAMES |= {*registry.ops, "index", "set_state", "ZeroDivisionError"}
SELF_EXPLANATORY = retape.OutOfMemoryError, Unavailable, OSError, BufferError
PYTHONS_WORDING = (  # of a call, and of bool(), len(), int(), float() and operator.index()
    r"\(\) (missing|takes|got) |^Boolean value of Tensor|^len\(\) of a 0-d"
    r"|^cannot convert float \w+ to integer$|^int too large to convert to float$"
    r"|^only integer tensors"
)
ORDINARY = TypeError, ValueError, IndexError, RuntimeError, OverflowError, AssertionError
SETTINGS = r"(set_|get_|seed|manual_seed|initial_seed|save|load|compile|[a-z_]*_(grad|mode)$)"
UNINITIALISED = r".*(empty|Tensor$|\.new$)"

NOT_COMPARED = {
    r"div.*-9223372036854775808.*'trunc'": "PyTorch dies of SIGFPE",
    r"trunc_normal_": "PyTorch hangs far from the mean, and draws other numbers anyway",
    r"(?i)norm.*of -100": "normalising a constant leaves only rounding errors",
    r"(?i)conv.*of (inf|nan)": "the zeros of padding count",
    r"(sort|topk|median|mode)\(<(.* of |.* expanded|bool|u?int)": "PyTorch leaves ties open",
    r"(?i)(loss|entropy|cosine|^normal|rtruediv).*<(float16|float64|uint8)": "we promote first",
    r"^einsum.*<(int32|uint8)": "a dimension that only one operand has is summed in its dtype",
    r"\b_*(eq|ne|[gl][et]|not_equal|(greater|less)(_equal)?)_*\(<(int32|uint8)[^>]*>, "
    r"(-\d+|\d{10,})\)": "PyTorch wraps the number round",
    r"pixel_unshuffle\(<\w+\[[^>]*\b0\b": "PyTorch leaves an empty tensor's shape as it is",
    r"dist\(.*p=\d{19,}": "PyTorch's powers underflow, where the norm is the largest element",
    r"isclose.*rtol=1e\+300": "integers are compared in float64",
    r"^(linspace.*-.*uint8|nn.functional.pad\(<uint8.*value=-)": "negative bytes wrap as in fill_",
    r"^(Tensor\.)?sub.*alpha=-9223372036854775808": "PyTorch's -alpha wraps around",
    r"^logspace.*dtype=u?int": "PyTorch truncates the exponents",
    r"(var|std).*correction=nan": "NaN is passed on",
    r"attention.*(scale=|of nan|of inf)": "PyTorch scales its causal mask, and zeroes NaN rows",
    r"^Tensor\.(data_ptr|stride\(<\w+\[.*0)": "addresses, and the strides of nothing",
    r"^(bucketize|searchsorted)": "spoilt boundaries are not sorted",
    r"(pinv|lstsq|solve|inv|det|rank|qr).*(of -?\d| expanded)": "rounding decides a singular one",
    r"(eigh|svd)\(": "vectors are unique only up to sign",
    r"lstsq.*rcond=": "PyTorch's default driver keeps one singular value",
    r"(prod|polygamma_?|matrix_exp)\(<float16": "PyTorch rounds at each step, and we only once",
    r"^optim\.Muon": "PyTorch orthogonalises in bfloat16",
    r"^optim\.SGD.*momentum=(inf|1e\+300)": "the first velocity is momentum * 0 + gradient",
}
"""The calls that are kept from PyTorch, and why."""


def unclear(error):
    """Why this error is not one that retape wrote for the user, if it is not."""
    if isinstance(error, SELF_EXPLANATORY) or re.search(PYTHONS_WORDING, str(error)):
        return None
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code, module = last.tb_frame.f_code, last.tb_frame.f_globals["__name__"]
    deliberate = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    if not (deliberate and is_retape(module) and isinstance(error, ORDINARY)):
        return f"leaks from {Path(code.co_filename).name}:{last.tb_lineno}"
    author = re.match(r"\w*", str(error))[0]
    is_optimizer_op = author.endswith("_step")  # these are not in the registry
    return None if author in NAMES or is_optimizer_op else "names no function"


def difference(ours, theirs, *, values):
    if isinstance(theirs, tuple | list):
        if not isinstance(ours, tuple | list) or len(ours) != len(theirs):
            return f"gives {type(ours).__name__}, not a sequence of {len(theirs)}"
        return next(filter(None, (difference(*x, values=values) for x in zip(ours, theirs))), None)
    if isinstance(theirs, torch.Tensor):
        if not isinstance(ours, retape.Tensor):
            return f"gives {type(ours).__name__}, not a tensor"
        found, wanted = (f"{str(x.dtype).split('.')[1]}{list(x.shape)}" for x in (ours, theirs))
        if found != wanted:
            return f"gives {found}, not {wanted}"
        if not values or theirs.numel() > 2**20:  # a view can be that large
            return None
        ours, theirs = (x.tolist() for x in (ours, theirs))
    elif not (values and isinstance(theirs, int | float)):
        return None
    ours, theirs = np.array(ours), np.array(theirs)
    close = ours == theirs
    if theirs.dtype.kind in "fc":
        close = np.isclose(ours, theirs, 1e-4, 1e-5)
        for a, b in (ours, theirs), (theirs, ours):  # the order of a sum can turn infinity to NaN
            close |= np.isnan(a) & ~np.isfinite(b)
    return None if close.all() else f"gives {ours[~close][:3]}, not {theirs[~close][:3]}"


def fault(call, *, computed):
    """What is wrong with retape's response to a call, if anything."""
    if computed and "on cuda" in str(call):  # planning such a call is enough
        return None
    try:
        ours = call.run(retape)
    except Exception as error:
        return (reason := unclear(error)) and f"{error!r:.150} {reason}"
    finally:
        restore_settings()
    if not computed or ours is NotImplemented or re.match(SETTINGS, call.path):
        return None
    if any(re.search(pattern, str(call)) for pattern in NOT_COMPARED):
        return None
    state = torch.get_rng_state()
    try:
        theirs = call.run(torch)
    except Exception as error:
        wraps = re.search(r"converted to type u?int\w* without overflow", str(error))
        return wraps and "wraps a number around"
    drew = not torch.equal(state, torch.get_rng_state())
    is_layer = (
        re.match(r"nn\.(?!Dropout|Transformer)[A-Z]", call.path) and "dropout" not in call.arguments
    )
    repeatable = (is_layer or not drew) and not re.match(UNINITIALISED, call.path)
    return difference(ours, theirs, values=repeatable)


def restore_settings():
    retape.set_grad_enabled(True)
    retape.set_default_dtype(retape.float32)
    retape.set_default_device(None)
    retape.set_printoptions(profile="default")
    if retape.get_num_threads() != 1:
        retape.set_num_threads(1)


def skip_kernels(backend):
    """Plans run nothing, and every new tensor holds zeros."""
    supplier = backend.supplier

    def zeroed(nbytes):
        storage = supplier(nbytes)()
        ctypes.memset(storage.address, 0, nbytes)
        return storage

    backend.supplier = lambda nbytes: lambda: zeroed(nbytes)
    backend.link = lambda plan: lambda *addresses: None


def confine(folder, computed):
    os.chdir(folder)
    os.environ["RETAPE_CUDA"] = "emulate"
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    restore_settings()
    for device in ("cuda",) if computed else ("cpu", "cuda"):
        skip_kernels(backend_of(resolve(device)))
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_BYTES,) * 2)


def faults(paths, count, computed):
    """Try `count` calls of each function with one wrong argument, and a third as many with two."""
    found = []
    for path in paths:
        rng = random.Random(f"{SEED} {path}")
        if not (valid := watched(path, valid_calls, path)):
            found.append(f"{path}: no valid call is known; add a sample, or one to _UNGUESSABLE")
            continue
        restore_settings()
        once = [spoilt(rng.choice(valid), rng) for _ in range(count)]
        twice = [spoilt(call, rng) for call in once[: count // 3]]
        for call in (*once, *twice):
            if problem := watched(call, fault, call, computed=computed):
                found.append(f"{call}: {problem}")
    return found


def watched(label, function, *args, **kwargs):
    """Leave a note of what is being tried, and die if it hangs."""
    Path("latest").write_text(str(label))
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    return function(*args, **kwargs)


@pytest.fixture
def check(tmp_path):
    def run(paths, count, *, computed):
        spawning = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawning, confine, (tmp_path, computed)) as worker:
            try:
                found = worker.submit(faults, paths, count, computed).result()
            except BrokenProcessPool:
                found = [f"{(tmp_path / 'latest').read_text()}: crashes or hangs"]
        assert not found, "\n".join([f"{len(found)} faults with seed {SEED}:", *found[:40]])

    return run


def test_every_function_refuses_clearly(check):
    check(PATHS, 6, computed=False)


def test_some_functions_agree_with_pytorch_on_what_both_accept(check):
    check(random.Random(SEED).sample(PATHS, 6), 21, computed=True)


@pytest.mark.full
def test_every_function_refuses_clearly_in_many_more_calls(check):
    check(PATHS, 30, computed=False)


@pytest.mark.full
def test_every_function_agrees_with_pytorch_on_what_both_accept(check):
    check(PATHS, 6, computed=True)


def test_every_export_is_tried():
    places = {"retape": "", "F": "nn.functional.", "linalg": "linalg.", "Tensor": "Tensor."}
    exported = {
        places[namespace] + name
        for namespace, name in registry.exports
        if namespace in places and not name.startswith("_")
    }
    assert exported <= set(PATHS)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: retape.Size().missing, "leaks from test_wrong_arguments.py"),
        (lambda: retape.Tensor.dim(1), "leaks from tensor.py"),
        (lambda: setattr(retape.empty(1), "grad", 1), "names no function"),
    ],
)
def test_an_obscure_error_is_noticed(mistake, complaint):
    with pytest.raises((AttributeError, RuntimeError)) as caught:
        mistake()
    assert unclear(caught.value).startswith(complaint)


@pytest.mark.parametrize(
    ("ours", "noticed"),
    [([1.0, 2.0], False), ([1.0, 2.1], True), ([1.0, np.nan], True), ([1, 2], True), ([1.0], True)],
)
def test_a_wrong_answer_is_noticed(ours, noticed):
    assert bool(difference(retape.tensor(ours), torch.tensor([1.0, 2.0]), values=True)) == noticed


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("x.sum(True)", TypeError, "sum: expected a dimension, got True"),
        ("x.to(True)", TypeError, "to: expected a device, a dtype or a tensor"),
        ("x.reshape(2, shape=(1, 2))", TypeError, "reshape: got both"),
        ("x.expand_as(3)", TypeError, "expand_as: expected a Tensor, got int 3 for other"),
        ("retape.zeros(-1)", RuntimeError, r"zeros: shape \[-1\] has a negative size"),
        ("nn.Linear(2.0, 3)", TypeError, "Linear: expected an integer, got float 2.0 for in_feat"),
        ("nn.Tanh()([1])", TypeError, r"Tanh: expected a Tensor, got list \[1\] for input"),
        ("retape.optim.SGD([x], '1')", TypeError, "SGD: expected a number or a Tensor, .* for lr"),
        ("retape.optim.SGD([x], dampening='')", TypeError, "SGD: expected a Tensor or a number"),
        ("retape.tensor([2**31], dtype=retape.int32)", RuntimeError, "without overflow"),
        ("whole.clamp(max=2**31)", RuntimeError, "clamp: 2147483648 cannot be converted to int32"),
        ("whole.masked_fill(mask, 2**31)", RuntimeError, "masked_fill: 2147483648 cannot be"),
        ("retape.where(mask, whole, 2**31)", RuntimeError, "where: 2147483648 cannot be"),
        ("x.round(decimals=39)", RuntimeError, "round: float32 takes -38 to 38 decimals"),
        ("F.hardtanh(x, retape.nan)", ValueError, "hardtanh: .* must not be NaN"),
        ("F.conv_transpose1d(x[None], x[None, None], stride=2**31)", RuntimeError, "at most"),
    ],
)
def test_a_mistake_is_explained(source, error, message):
    tensors = {"x": [1.0, 2.0], "mask": [True, False], "whole": np.array([1, 2], "int32")}
    names = {name: retape.tensor(data) for name, data in tensors.items()}
    with pytest.raises(error, match=message):
        eval(source, {"retape": retape, "nn": retape.nn, "F": retape.nn.functional, **names})


def test_an_error_in_the_users_code_is_left_alone():
    def hook(gradient):
        raise TypeError("mine")

    x = retape.tensor(1.0, requires_grad=True)
    x.register_hook(hook)
    with pytest.raises(TypeError, match=r"^mine$"):
        x.backward(retain_graph="not a bool")


@pytest.mark.full
def test_a_truncated_normal_far_from_its_mean_lies_at_the_nearer_bound():
    assert retape.nn.init.trunc_normal_(retape.empty(2), mean=2.0**63).tolist() == [2, 2]


@pytest.mark.full
def test_alpha_does_not_widen_a_sum_of_bools():
    x, y = retape.tensor([False, False]), retape.tensor([False, True])
    total = x.add(y, alpha=7)
    assert (total.dtype, total.tolist()) == (retape.bool, [False, True])


def test_huber_loss_that_never_bends_is_half_the_squared_error():
    x, target = retape.tensor([1.0, -3.0]), retape.tensor([0.0, 0.0])
    assert retape.nn.functional.huber_loss(x, target, "none", retape.inf).tolist() == [0.5, 4.5]
