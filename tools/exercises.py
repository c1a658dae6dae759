"""What tools/installs.py has a new installation do. Usage: python tools/exercises.py EXERCISE."""

import io
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import retape
from retape import Tensor, nn
from retape.nn import functional as F
from retape.utils.data import DataLoader, TensorDataset


def _expect_remedy(distribution: str, call: Callable[[], object]) -> None:
    try:
        call()
    except (AttributeError, TypeError) as error:
        assert f"install {distribution}" in str(error), error
    else:
        raise AssertionError(f"the call ran without {distribution}")


def differentiate() -> None:
    """With the core alone."""
    x = retape.tensor([1.0, 2.0], requires_grad=True)
    x.expand(3, 2).backward(retape.ones(3, 2))
    assert x.grad is not None and x.grad.tolist() == [3, 3]
    print(x.grad)
    _expect_remedy("retape-elementwise", lambda: x * x)
    _expect_remedy("retape-reductions", lambda: x.sum())


def regress() -> None:
    """With the elementwise, reductions and matmul plugins."""
    x = retape.tensor(np.random.default_rng(0).normal(size=(64, 3)))
    truth = retape.tensor([1.0, -2.0, 3.0], dtype=x.dtype)
    weight = retape.zeros_like(truth, requires_grad=True)
    optimizer = retape.optim.SGD([weight], lr=0.2)

    @retape.compile
    def step() -> None:
        optimizer.zero_grad()
        ((x @ weight - x @ truth) ** 2).mean().backward()
        optimizer.step()

    for _ in range(100):
        step()
    assert np.allclose(weight.tolist(), truth.tolist()), weight
    _expect_remedy("retape-conv", lambda: F.conv2d(x, x))
    _expect_remedy("retape-random", lambda: nn.Linear(3, 3))


def classify() -> None:
    """Tell upright stripes from level ones, eagerly and then compiled, and keep the weights."""
    retape.manual_seed(0)
    labels, stripes = retape.arange(128) % 2, (retape.arange(8.0) % 2).expand(8, 8)
    images = retape.stack([stripes, stripes.T])[labels, None] + retape.randn(128, 1, 8, 8) / 4

    def network() -> nn.Module:
        features = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
        return nn.Sequential(*features, nn.Flatten(), nn.Linear(72, 2))

    model = network()
    optimizer = retape.optim.Adam(model.parameters(), lr=0.01)

    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        (loss := F.cross_entropy(model(x), y)).backward()
        optimizer.step()
        return loss.detach()

    batches: DataLoader[Any] = DataLoader(
        TensorDataset(images, labels), batch_size=16, shuffle=True
    )
    eager, compiled = ([f(*x).item() for x in batches] for f in (step, retape.compile(step)))
    print(f"loss {eager[0]:.3f}, {eager[-1]:.3f} after an eager epoch, {compiled[-1]:.3f} compiled")
    assert eager[0] > eager[-1] > compiled[-1]

    retape.save(model.state_dict(), file := io.BytesIO())
    (restored := network()).load_state_dict(retape.load(io.BytesIO(file.getvalue())))
    assert restored.eval()(images).argmax(1).tolist() == labels.tolist()


def transform() -> None:
    """With the `vision` extra."""
    from PIL import Image

    from retape_vision import transforms as T

    augment = T.Compose(
        [T.RandomResizedCrop(8), T.RandomRotation(9), T.RandAugment(), T.ToTensor()]
    )
    assert all(augment(Image.new("RGB", (20, 12))).shape == (3, 8, 8) for _ in range(50))


def communicate() -> None:
    """With the `mpi` extra, on two ranks."""
    retape.distributed.init_process_group("mpi")
    retape.distributed.all_reduce(x := retape.ones(2))
    assert x.tolist() == [2, 2]
    retape.distributed.destroy_process_group()


if __name__ == "__main__":
    assert Path(retape.__file__).is_relative_to(sys.prefix), "retape is not the installed one"
    assert not any(map(shutil.which, ["cc", "gcc", "clang", "ld"])), "a compiler is at hand"
    globals()[sys.argv[1]]()
