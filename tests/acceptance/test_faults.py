"""Files, memory and processes, where nothing may be lost."""

import contextlib
import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import retape as rt

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def python(code, *launcher, cwd=None, timeout=150):
    command = [*launcher, sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, cwd=cwd)


@pytest.mark.parametrize("splits", [("Train", "Test"), ("training", "testing")])
def test_example_does_not_take_splits_for_classes(tmp_path, splits):
    from PIL import Image

    for split, name, n in itertools.product(splits, ("cat", "dog", "fox"), range(3)):
        (tmp_path / split / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(tmp_path / split / name / f"{n}.jpg")
    with contextlib.suppress(SystemExit):  # a refusal is right too
        assert example("train_resnet").load_photos(tmp_path, 32)[2] == ["cat", "dog", "fox"]


@pytest.mark.parametrize(
    ("name", "kind", "white"), [("a.png", "uint16", 4095), ("a.tif", "int32", 255)]
)
def test_deep_grey_image_keeps_its_levels(tmp_path, name, kind, white):
    from PIL import Image

    from retape_vision.datasets.folder import default_loader

    ramp = np.tile(np.linspace(0, white, 64), (8, 1)).astype(kind)
    Image.fromarray(ramp).save(tmp_path / name)
    with contextlib.suppress(OSError):  # a refusal is right too
        assert len(np.unique(default_loader(tmp_path / name))) == 64


def test_white_drawing_on_a_clear_ground_is_not_blank(tmp_path):
    from PIL import Image

    from retape_vision.datasets.folder import default_loader

    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[2:6, 2:6] = 255  # torchvision gives white on black
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert len(np.unique(default_loader(tmp_path / "a.png"))) > 1


@pytest.mark.parametrize("suffix", [".raf", ".hif"])
def test_raw_photos_are_left_out_with_a_warning(tmp_path, suffix):
    from retape_vision.datasets import ImageFolder

    (tmp_path / "cat").mkdir()
    for name in "1.jpg", f"2{suffix}":
        (tmp_path / "cat" / name).touch()
    with pytest.warns(UserWarning, match="left out"):
        ImageFolder(tmp_path)


def test_damaged_tensor_bytes_are_noticed(tmp_path):
    rt.save({"w": rt.ones(5000)}, path := tmp_path / "a")
    path.write_bytes(path.read_bytes()[:-4096] + bytes(4096))  # an unfinished preallocated copy
    with pytest.raises(RuntimeError):
        rt.load(path)


@pytest.mark.skipif(os.getuid() != 0, reason="needs chown")
def test_saving_over_a_file_keeps_its_owner(tmp_path):
    rt.save(1, path := tmp_path / "a")
    os.chown(path, 1234, 2345)
    path.chmod(0o640)
    rt.save(2, path)  # as root in a container, on a mounted folder
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 2345)


_CAP = """
import os, resource, retape, safetensors
os.environ.pop('RUST_BACKTRACE', None)  # with it set to 1, the panic hangs
cap = int(open('/proc/self/statm').read().split()[0]) * 4096 + (%d << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    retape.load('a')
    print('loaded')
except BaseException as error:
    print(type(error).__name__)
"""


def test_load_without_twice_the_memory_loads_or_raises_a_memory_error(tmp_path):
    arrays = {str(n): rt.from_numpy(np.ones(5_000_000, np.float32)) for n in range(10)}
    rt.save(arrays, tmp_path / "a")  # 200 MB
    outcome = python(_CAP % 320, cwd=tmp_path, timeout=20).stdout.strip()
    (tmp_path / "a").unlink()
    assert outcome in ("loaded", "MemoryError", "OutOfMemoryError")


@pytest.mark.cold  # or the tree would keep a step for each view
def test_a_view_does_not_keep_its_chain():
    x = rt.zeros(4, 4).t().t()
    tracemalloc.start()
    for _ in range(10_000):
        x = x.t()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 200_000


def test_worker_forked_during_a_plugins_import_does_not_hang():
    result = python("""
        import sys, threading, time, retape as rt
        from retape.utils.data import DataLoader
        def slow(frame, event, _):  # widens the window of the lazy import
            if frame.f_globals.get("__name__") == "retape_pooling.cpu" and not inside.is_set():
                inside.set(); time.sleep(1)
        pool = lambda: rt.nn.functional.avg_pool1d(rt.ones(1, 4), 2)
        class Data:
            def __len__(self): return 1
            def __getitem__(self, index): return pool()
        list(DataLoader([1], num_workers=1))
        inside = threading.Event(); threading.setprofile(slow)
        threading.Thread(target=pool).start()
        assert inside.wait(20)
        print(len(list(DataLoader(Data(), num_workers=1, timeout=15))))
    """)
    assert result.stdout == "1\n", result.stderr[-200:]


MPIEXEC = shutil.which("mpiexec", path=str(Path(sys.executable).parent)) or "mpiexec"


_JOB = "import os, retape as rt, retape.distributed as dist\ndist.init_process_group()\n"


def test_all_reduce_max_of_nan_agrees_between_ranks():
    code = _JOB + (
        "x = rt.tensor([1.0 if dist.get_rank() else float('nan')])\n"
        "dist.all_reduce(x, dist.ReduceOp.MAX)\nos.write(1, f'{x.item()} '.encode())"
    )
    first, second = python(code, MPIEXEC, "-n", "2").stdout.split()
    assert first == second
