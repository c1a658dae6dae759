"""A physics-informed network for u'' = -u, with u(0) = 1."""

import lightning
import pina
from common import report, seed_weights
from pina.domain import CartesianDomain
from pina.equation import Equation
from pina.equation.zoo import FixedValue
from pina.model import FeedForward
from pina.operator import laplacian
from pina.problem import SpatialProblem
from pina.solver import PhysicsInformedSingleModelSolver

losses = []


def residual(x, u):
    return laplacian(u, x, components=["u"], d=["x"]) + u.extract(["u"])


class Oscillator(SpatialProblem):
    output_variables = ["u"]  # noqa: RUF012
    spatial_domain = CartesianDomain({"x": [0, 1]})
    domains = {"start": CartesianDomain({"x": 0.0}), "inside": spatial_domain}  # noqa: RUF012
    conditions = {  # noqa: RUF012
        "start": pina.Condition(domain="start", equation=FixedValue(1.0)),
        "inside": pina.Condition(domain="inside", equation=Equation(residual)),
    }


class Noting(lightning.Callback):
    def on_train_batch_end(self, trainer, solver, outputs, *others):
        losses.append(outputs["loss"].item())


(problem := Oscillator()).discretise_domain(n=50, mode="grid", domains=["inside", "start"])
solver = PhysicsInformedSingleModelSolver(problem, seed_weights(FeedForward(1, 1, layers=[16, 16])))
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
pina.Trainer(solver, max_epochs=6, accelerator="cpu", callbacks=[Noting()], **quiet).train()
report(losses)
