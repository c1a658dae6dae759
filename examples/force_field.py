"""Learn the energy of small clusters of atoms from their forces alone.

The network gives an energy, and its gradient is the force, so training needs second derivatives.
It passes messages that depend only on distances, as SchNet does (Schütt and others, 2017).
"""

import argparse
from collections.abc import Callable

from tqdm import trange

import retape
from retape import Tensor, nn

WIDTH, BASIS, REACH = 32, 24, 3.5
CUBE = [[x, y, z] for x in (0, 1.1) for y in (0, 1.1) for z in (0, 1.1)]  # where the atoms rest
TEST_CLUSTERS = 256


def distances(places: Tensor) -> Tensor:
    """From each atom to each other one, as (clusters, atoms, atoms - 1)."""
    return (others(places) - places.unsqueeze(2)).norm(dim=-1)


def others(features: Tensor) -> Tensor:
    """For each atom, the features of all other atoms in its cluster."""
    return retape.stack([features.roll(shift, 1) for shift in range(1, len(CUBE))], dim=2)


def true_energy(places: Tensor) -> Tensor:
    """A metal's: pairs repel, and each atom binds by the root of its neighbours' density."""
    stretch = distances(places) - 1
    return ((-6 * stretch).exp().sum(2) / 4 - 2 * (-3 * stretch).exp().sum(2).sqrt()).sum(1)


class Energy(nn.Module):
    """A sum over atoms, which does not change when they are moved, turned or exchanged."""

    centres: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centres", retape.linspace(0, REACH, BASIS))
        self.embed, self.filter = nn.Linear(BASIS, WIDTH), nn.Linear(BASIS, WIDTH)
        self.read = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 1))

    def forward(self, places: Tensor) -> Tensor:
        basis = (-8 * (distances(places).unsqueeze(-1) - self.centres).square()).exp()
        atoms = nn.functional.silu(self.embed(basis.sum(2)))
        atoms = atoms + (others(atoms) * self.filter(basis)).mean(2)
        energies: Tensor = self.read(atoms)
        return energies.sum((1, 2))


def forces(energy: Callable[[Tensor], Tensor], places: Tensor) -> Tensor:
    places = places.detach().requires_grad_()
    slope: Tensor = retape.autograd.grad(energy(places).sum(), places, create_graph=True)[0]
    return -slope


def force_error(model: Energy, clusters: int, device: str) -> Tensor:
    """The mean squared error on new clusters, as a share of the mean squared force."""
    jitter = 0.08 * retape.randn(clusters, len(CUBE), 3, device=device)
    places = retape.tensor(CUBE, device=device) + jitter
    expected = forces(true_energy, places).detach()
    return (forces(model, places) - expected).square().mean() / expected.square().mean()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--steps", type=int, default=3000, help="of the optimizer")
    parser.add_argument("--batch-size", type=int, default=32, help="clusters per step")
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the clusters")
    options = parser.parse_args()
    if min(options.steps, options.batch_size) < 1:
        parser.error("--steps and --batch-size must be positive")
    try:
        retape.empty(0, device=options.device)
    except (AssertionError, RuntimeError) as error:
        parser.error(f"--device {options.device}: {error}")
    return options


def main() -> None:
    options = parse_options()
    retape.manual_seed(options.seed)
    model = Energy().to(options.device)
    optimizer = retape.optim.Adam(model.parameters(), lr=1e-2)
    schedule = retape.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    with trange(options.steps, desc="training", unit="step") as progress:
        for _ in progress:
            optimizer.zero_grad()
            loss = force_error(model, options.batch_size, options.device)
            loss.backward()
            optimizer.step()
            schedule.step()
            progress.set_postfix(loss=loss.item(), refresh=False)
    error = force_error(model, TEST_CLUSTERS, options.device).sqrt().item()
    print(f"relative error of the forces: {error:.1%}")


if __name__ == "__main__":
    main()
