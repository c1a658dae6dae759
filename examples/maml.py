"""Learn initial weights from which one gradient step fits a new sine wave.

This is model-agnostic meta-learning (Finn, Abbeel and Levine, 2017), to second order: the outer
optimizer differentiates through each task's own gradient step.
"""

import argparse
import math

from tqdm import trange

import retape
from retape import Tensor, nn
from retape.func import functional_call
from retape.nn import functional as F

WIDTH = 40
INNER_RATE = 0.01
TEST_TASKS, TEST_POINTS = 100, 100


def sample_tasks(count: int, points: int, device: str) -> tuple[Tensor, Tensor]:
    """Points on `count` random sine waves, as x and y of shape (count, points, 1)."""
    amplitude = 0.1 + 4.9 * retape.rand(count, 1, 1, device=device)
    phase = math.pi * retape.rand(count, 1, 1, device=device)
    x = 10 * retape.rand(count, points, 1, device=device) - 5
    return x, amplitude * retape.sin(x + phase)


def adapted_error(model: nn.Module, x: Tensor, y: Tensor, shots: int) -> Tensor:
    """Take one gradient step on a wave's first `shots` points, and test on the others."""
    weights = dict(model.named_parameters())
    loss = F.mse_loss(model(x[:shots]), y[:shots])
    grads = retape.autograd.grad(loss, list(weights.values()), create_graph=True)
    adapted = {name: w - INNER_RATE * grad for (name, w), grad in zip(weights.items(), grads)}
    return F.mse_loss(functional_call(model, adapted, x[shots:]), y[shots:])


def train(model: nn.Module, options: argparse.Namespace) -> None:
    optimizer = retape.optim.Adam(model.parameters(), options.lr)

    def meta_step() -> Tensor:
        tasks = zip(*sample_tasks(options.tasks, 2 * options.shots, options.device))
        loss = retape.stack([adapted_error(model, x, y, options.shots) for x, y in tasks]).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = (retape.compiler.disable if options.eager else retape.compile)(meta_step)
    with trange(options.steps, desc="training", unit="step") as progress:
        for _ in progress:
            progress.set_postfix(loss=step().item(), refresh=False)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--eager", action="store_true", help="do not compile the training step")
    parser.add_argument("--steps", type=int, default=5000, help="of the outer optimizer")
    parser.add_argument("--tasks", type=int, default=8, help="waves per step")
    parser.add_argument("--shots", type=int, default=10, help="points of a wave to adapt to")
    parser.add_argument("--lr", type=float, default=3e-3, help="the outer learning rate")
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the waves")
    options = parser.parse_args()
    for name in ("steps", "tasks", "shots", "lr"):
        if not 0 < getattr(options, name) < math.inf:
            parser.error(f"--{name} must be positive")
    try:
        retape.empty(0, device=options.device)
    except (AssertionError, RuntimeError) as error:
        parser.error(f"--device {options.device}: {error}")
    return options


def main() -> None:
    options = parse_options()
    retape.manual_seed(options.seed)
    model = nn.Sequential(
        nn.Linear(1, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1)
    ).to(options.device)
    xs, ys = sample_tasks(TEST_TASKS, options.shots + TEST_POINTS, options.device)
    train(model, options)
    before = F.mse_loss(model(xs), ys).item()
    after = sum(adapted_error(model, x, y, options.shots).item() for x, y in zip(xs, ys)) / len(xs)
    print(f"squared error on {len(xs)} new waves: {before:.3f}, and {after:.3f} after one step")


if __name__ == "__main__":
    main()
