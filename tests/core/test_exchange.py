"""Sharing memory with NumPy and PyTorch, and being used by matplotlib."""

import gc
import importlib.util
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import retape
from retape.utils.dlpack import from_dlpack, to_dlpack

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "offset": lambda x: x[1:, 1::2],
    "expanded": lambda x: x[0].expand(2, 4),
    "0-d": lambda x: x[1, 2],
    "empty": lambda x: x[:0],
}
VALUES = np.arange(12.0).reshape(3, 4)


def assert_shared(a, b):
    assert (a.shape, str(a.dtype).split(".")[1]) == (b.shape, str(b.dtype).split(".")[1])
    if a.numel():
        assert (a.data_ptr(), a.stride()) == (b.data_ptr(), b.stride())


def cuda_array(x, **changes):
    """What CuPy or Numba would hand over."""
    return SimpleNamespace(owner=x, __cuda_array_interface__=x.__cuda_array_interface__ | changes)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorch_shares_every_dtype_and_layout(dtype, layout):
    theirs = torch.tensor(VALUES).to(getattr(torch, dtype))
    ours = LAYOUTS[layout](from_dlpack(theirs))
    theirs = LAYOUTS[layout](theirs)
    for other in torch.from_dlpack(ours), torch.from_dlpack(to_dlpack(ours)):
        assert_shared(other, theirs)
        assert torch.equal(other, theirs)
    for source in theirs, torch.to_dlpack(theirs):
        assert_shared(from_dlpack(source), theirs)


@pytest.mark.full
def test_jax_shares_memory_both_ways(python):
    script = """
        import jax, retape
        x = retape.arange(6.0).view(2, 3)
        lent = jax.dlpack.from_dlpack(x)
        borrowed = retape.from_dlpack(doubled := lent * 2)
        assert lent.unsafe_buffer_pointer() == x.data_ptr()
        assert doubled.unsafe_buffer_pointer() == borrowed.data_ptr()
        del x, doubled
        assert (lent * 2).tolist() == borrowed.tolist() == [[0, 2, 4], [6, 8, 10]]
    """
    if importlib.util.find_spec("jax") is None:
        pytest.skip("JAX is not installed")
    python("-c", script, JAX_PLATFORMS="cpu")  # apart, since its threads do not survive a fork


def test_numpy_and_retape_see_each_others_writes():
    array = np.zeros(3, np.float32)
    x = from_dlpack(array)
    x += 1
    assert array.tolist() == [1, 1, 1]
    back = np.from_dlpack(x)
    array[0] = 5
    assert x.tolist() == back.tolist() == [5, 1, 1]


@pytest.mark.parametrize("lend", [np.from_dlpack, torch.from_dlpack, to_dlpack, np.asarray])
def test_lent_memory_lives_as_long_as_the_borrower(lend):
    x = retape.tensor([1.0, 2.0])
    storage, borrower = weakref.ref(x._storage), lend(x)
    del x
    assert storage() is not None
    del borrower
    assert storage() is None


def test_borrowed_memory_lives_as_long_as_any_view():
    array = np.arange(4.0)
    alive, view = weakref.ref(array), from_dlpack(array)[1:]
    del array
    assert alive() is not None and view.tolist() == [1, 2, 3]
    del view
    assert alive() is None


def test_memory_can_be_given_back_while_an_exception_is_raised():
    with pytest.raises(ZeroDivisionError):
        _ = [from_dlpack(np.ones(2)), to_dlpack(retape.tensor([1.0])), 1 // 0]


def test_read_only_memory_stays_so():
    array = np.ones(3)
    array.flags.writeable = False
    x = from_dlpack(array)
    with pytest.raises(RuntimeError, match="read-only"):
        x.zero_()
    assert not np.from_dlpack(x).flags.writeable


def test_a_producer_from_before_versions():
    array = np.arange(3.0)
    old = SimpleNamespace(
        __dlpack__=lambda stream=None: array.__dlpack__(), __dlpack_device__=lambda: (1, 0)
    )
    assert from_dlpack(old).data_ptr() == array.ctypes.data


def test_copies_and_moves_are_made_only_on_request():
    x = retape.tensor([1.0, 2.0])
    assert np.from_dlpack(x, copy=True).ctypes.data != x.data_ptr()
    assert from_dlpack(x, copy=True).data_ptr() != x.data_ptr()
    on_gpu = from_dlpack(x, device="cuda")
    assert on_gpu.__dlpack_device__() == (2, 0)
    assert np.from_dlpack(on_gpu, device="cpu").tolist() == [1, 2]
    with pytest.raises(ValueError, match="needs a copy"):
        from_dlpack(x, device="cuda", copy=False)
    with pytest.raises(BufferError, match="needs a copy"):
        on_gpu.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises((RuntimeError, BufferError), match="Unsupported device"):
        np.from_dlpack(on_gpu)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (np.ones(3)[::-1], BufferError, "negative strides"),
        (np.zeros(17, np.uint8)[1:].view(np.float32), BufferError, "unaligned"),
        (np.ones(3, np.uint16), BufferError, "16-bit elements of type uint"),
        (retape.tensor([1.0], requires_grad=True), BufferError, "detach"),
        ([1.0], RuntimeError, "this list has no __dlpack__"),
    ],
    ids=["backwards", "unaligned", "uint16", "requires grad", "list"],
)
def test_what_cannot_be_shared_is_refused(source, error, message):
    with pytest.raises(error, match=message):
        from_dlpack(source)


def test_a_capsule_is_consumed_once():
    capsule = to_dlpack(retape.tensor([1.0]))
    from_dlpack(capsule)
    with pytest.raises(RuntimeError, match="only once"):
        from_dlpack(capsule)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("share", [from_dlpack, lambda x: retape.as_tensor(cuda_array(x))])
def test_cuda_memory_is_shared_and_kept_alive(share, layout):
    x = LAYOUTS[layout](retape.tensor(VALUES, device="cuda"))
    storage, shared = weakref.ref(x._storage), share(x)
    assert_shared(shared, x)
    del x
    assert shared.is_cuda and storage() is not None
    assert shared.tolist() == LAYOUTS[layout](torch.tensor(VALUES)).tolist()
    del shared
    gc.collect(0)
    assert storage() is None


def test_the_cuda_array_interface():
    x = retape.tensor(VALUES, device="cuda")
    assert x.T.__cuda_array_interface__ == {
        "version": 3,
        "shape": (4, 3),
        "strides": (8, 32),
        "typestr": "<f8",
        "data": (x.data_ptr(), False),
    }
    assert not hasattr(x.cpu(), "__cuda_array_interface__")
    assert retape.as_tensor(cuda_array(x, strides=None)).stride() == (4, 1)
    assert retape.tensor(cuda_array(x), device="cpu").tolist() == VALUES.tolist()
    with pytest.raises(RuntimeError, match="read-only"):
        retape.as_tensor(cuda_array(x, data=(x.data_ptr(), True))).zero_()
    for changes in {"mask": x}, {"strides": (32, 3)}, {"typestr": ">f8"}:
        with pytest.raises(ValueError, match="cannot share a CUDA array"):
            retape.as_tensor(cuda_array(x, **changes))
    with pytest.raises(RuntimeError, match="detach"):
        cuda_array(x.requires_grad_())


@pytest.mark.parametrize("share", [np.from_dlpack, retape.Tensor.numpy])
def test_memory_that_is_shared_inside_a_compiled_function_is_up_to_date_both_ways(share):
    @retape.compile
    def double_twice(x):
        array = share(y := x * 2)
        before = y + 0
        array *= 2
        return before, y.add_(1) + 0, array.tolist()

    for value in (1.0, 2.0, 3.0):
        before, after, seen = double_twice(retape.tensor([value]))
        assert [before.item(), after.item(), *seen] == [2 * value, 4 * value + 1, 4 * value + 1]


@pytest.mark.parametrize("share", [to_dlpack, cuda_array])
def test_a_pure_function_refuses_to_share(share):
    with pytest.raises(RuntimeError, match=r"test_exchange\.py:\d+.* reads a tensor's value"):
        retape.compile(lambda x: share(x), pure=True)(retape.tensor([1.0], device="cuda"))


@pytest.mark.parametrize(
    "use",
    [
        lambda x: np.float32(2) * x,
        lambda x: np.float64(2) - x,
        lambda x: np.int64(2) < x,
        np.exp,
        np.isfinite,
        lambda x: np.sqrt(x[0]),
    ],
)
@pytest.mark.filterwarnings("ignore:__array_wrap__ must accept")  # PyTorch's
def test_numpy_scalars_and_functions_give_tensors(use):
    ours, theirs = use(retape.tensor([1.0, 3.0])), use(torch.tensor([1.0, 3.0]))
    assert isinstance(ours, retape.Tensor) and ours.tolist() == theirs.tolist()


def test_a_numpy_scalar_keeps_the_gradient():
    x = retape.tensor(1.0, requires_grad=True)
    (np.float32(2) * x).backward()
    assert x.grad.item() == 2


def test_numpy_is_told_when_a_copy_is_needed():
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(retape.tensor([1.0]), np.float64, copy=False)


def test_matplotlib_plots_tensors():
    from matplotlib.figure import Figure

    x, axes = retape.tensor(VALUES), Figure().subplots()
    (line,) = axes.plot(x[0], x[1])
    assert line.get_xydata().tolist() == VALUES[:2].T.tolist()
    assert axes.imshow(x).get_array().tolist() == VALUES.tolist()
    assert axes.hist(x[0], bins=2)[0].tolist() == [2, 2]
    assert axes.scatter(x[0], x[1], c=x[2]).get_array().tolist() == VALUES[2].tolist()
    axes.figure.draw_without_rendering()
