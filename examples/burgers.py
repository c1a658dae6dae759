"""Solve the viscous Burgers equation with a physics-informed network, and plot the result.

    u_t + u u_x = (0.01 / pi) u_xx,   u(0, x) = -sin(pi x),   u(t, -1) = u(t, 1) = 0,   t <= 1

The network sees only the equation. The exact solution serves to measure its error.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import tqdm

import retape
from retape import Tensor, nn

Array = NDArray[np.float64]

VISCOSITY = 0.01 / np.pi
WIDTH, DEPTH = 16, 4
STRETCH = 10  # of x, so that the first layer starts with features as steep as a shock needs
ROUND = 100  # BFGS iterations between updates of the progress bar
TIMES, PLACES = np.linspace(0, 1, 101), np.linspace(-1, 1, 256)  # where the error is measured


class Solution(nn.Module):
    """u(t, x), in a form that meets the initial and boundary values whatever its weights."""

    def __init__(self) -> None:
        super().__init__()
        sizes = [2, *[WIDTH] * DEPTH, 1]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(sizes))
        for layer in self.layers:
            nn.init.xavier_normal_(layer.weight)

    def forward(self, t: Tensor, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        features = retape.cat([t, STRETCH * x], dim=1)
        for layer in hidden:
            features = layer(features).tanh()
        u: Tensor = t * (1 - x * x) * last(features) - retape.sin(np.pi * x)
        return u


def residual(model: Solution, t: Tensor, x: Tensor) -> Tensor:
    """By how much the model misses the equation at each point."""
    t, x = t.detach().requires_grad_(), x.detach().requires_grad_()
    u: Tensor = model(t, x)
    u_t, u_x = retape.autograd.grad(u.sum(), (t, x), create_graph=True)
    (u_xx,) = retape.autograd.grad(u_x.sum(), x, create_graph=True)
    miss: Tensor = u_t + u * u_x - VISCOSITY * u_xx
    return miss


def sample_points(count: int, device: str) -> tuple[Tensor, Tensor]:
    """Times and places on a golden-ratio lattice, crowded near x = 0, where a shock forms."""
    index = retape.arange(count, dtype=retape.float64, device=device).unsqueeze(1) + 0.5
    t, even = index * (5**0.5 - 1) / 2 % 1, 2 * index / count - 1
    return t, 0.25 * even + 0.75 * even**3


def train(model: Solution, t: Tensor, x: Tensor, options: argparse.Namespace) -> None:
    adam = retape.optim.Adam(model.parameters(), lr=1e-2)
    bfgs = retape.optim.BFGS(model.parameters(), tolerance_grad=0, tolerance_change=0)

    def closure() -> Tensor:
        model.zero_grad()
        loss = residual(model, t, x).square().mean()
        loss.backward()
        return loss.detach()

    with tqdm(total=options.adam_steps + options.bfgs_steps, unit="step") as progress:
        progress.set_description("Adam")
        for _ in range(options.adam_steps):
            progress.set_postfix(loss=adam.step(closure).item(), refresh=False)
            progress.update()
        progress.set_description("BFGS")
        for done in range(0, options.bfgs_steps, ROUND):
            steps = min(ROUND, options.bfgs_steps - done)
            bfgs.param_groups[0].update(max_iter=steps, max_eval=2 * ROUND)
            progress.set_postfix(loss=bfgs.step(closure).item(), refresh=False)
            progress.update(steps)


@retape.no_grad()
def predict(model: Solution, device: str) -> Array:
    grid = np.meshgrid(TIMES, PLACES, indexing="ij")
    t, x = (retape.tensor(z.reshape(-1, 1), device=device) for z in grid)
    return np.asarray(model(t, x).cpu().numpy(), np.float64).reshape(grid[0].shape)


def exact(t: float, x: Array) -> Array:
    """The Cole-Hopf solution: a ratio of two Gaussian integrals, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    angle = np.pi * (x[:, None] - np.sqrt(4 * VISCOSITY * t) * nodes)
    heat = weights * np.exp(-np.cos(angle) / (2 * np.pi * VISCOSITY))
    return np.asarray(-(np.sin(angle) * heat).sum(1) / heat.sum(1))


def plot(found: Array, expected: Array, path: Path) -> None:
    figure = Figure(figsize=(10, 6), layout="constrained")
    rows = [50, 75, 100]
    mosaic: list[Any] = [["field"] * 3, [str(row) for row in rows]]
    axes: dict[str, Any] = figure.subplot_mosaic(mosaic)
    field = axes["field"].pcolormesh(TIMES, PLACES, found.T, cmap="RdBu_r", shading="gouraud")
    axes["field"].set(title="The network's solution of Burgers' equation", xlabel="t", ylabel="x")
    figure.colorbar(field, label="u")
    for row in rows:
        panel = axes[str(row)]
        panel.plot(PLACES, expected[row], color="silver", linewidth=4, label="exact")
        panel.plot(PLACES, found[row], "k--", linewidth=1, label="network")
        panel.set(title=f"t = {TIMES[row]:g}", xlabel="x", ylabel="u", ylim=(-1.1, 1.1))
    panel.legend(loc="upper right")
    figure.savefig(path)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--points", type=int, default=4000, help="where the equation is imposed")
    parser.add_argument("--adam-steps", type=int, default=1000, help="to come near a solution")
    parser.add_argument("--bfgs-steps", type=int, default=8000, help="to refine it")
    parser.add_argument("--plot", type=Path, default="burgers.png", help="the picture to write")
    parser.add_argument("--seed", type=int, default=0, help="for the initial weights")
    options = parser.parse_args()
    if options.points < 1:
        parser.error("--points must be positive")
    if min(options.adam_steps, options.bfgs_steps) < 0:
        parser.error("--adam-steps and --bfgs-steps must not be negative")
    formats = FigureCanvasBase.get_supported_filetypes()
    if options.plot.suffix[1:].lower() not in formats or not options.plot.parent.is_dir():
        parser.error(f"--plot {options.plot}: name a .png, .pdf or .svg in a folder that exists")
    try:
        retape.empty(0, device=options.device)
    except (AssertionError, RuntimeError) as error:
        parser.error(f"--device {options.device}: {error}")
    return options


def main() -> None:
    options = parse_options()
    retape.manual_seed(options.seed)
    model = Solution().to(options.device, retape.float64)  # float32 would stop BFGS early
    train(model, *sample_points(options.points, options.device), options)
    found, expected = predict(model, options.device), np.stack([exact(t, PLACES) for t in TIMES])
    plot(found, expected, options.plot)
    print(f"saved {options.plot}")
    print(f"relative L2 error: {np.linalg.norm(found - expected) / np.linalg.norm(expected):.1e}")


if __name__ == "__main__":
    main()
