"""DeepXDE's kinds of problem: `use_deepxde.py PROBLEM [time]`."""

import os
import sys

import numpy as np
from common import report, seed_weights

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde

NORMAL = "Glorot normal"


def everywhere(_, on_boundary):
    return on_boundary


def burgers():
    def residual(x, u):
        u_x, u_t = dde.grad.jacobian(u, x, i=0, j=0), dde.grad.jacobian(u, x, i=0, j=1)
        return u_t + u * u_x - 0.01 / np.pi * dde.grad.hessian(u, x, i=0, j=0)

    region = dde.geometry.GeometryXTime(dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 1))
    conditions = [
        dde.icbc.DirichletBC(region, lambda x: 0, everywhere),
        dde.icbc.IC(region, lambda x: -np.sin(np.pi * x[:, :1]), everywhere),
    ]
    data = dde.data.TimePDE(region, residual, conditions, 2540, 80, 160)
    return data, dde.nn.FNN([2, 20, 20, 20, 1], "tanh", NORMAL), {}


def forward_mode():
    def residual(x, u):
        u_t, u_xx = dde.grad.jacobian(u, x, i=0, j=1), dde.grad.hessian(u, x, i=0, j=0)
        return u_t[0] - 0.1 * u_xx[0]

    dde.config.set_default_autodiff("forward")
    region = dde.geometry.GeometryXTime(dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 1))
    start = dde.icbc.IC(region, lambda x: np.sin(np.pi * x[:, :1]), everywhere)
    data = dde.data.TimePDE(region, residual, [start], 200, 0, 20)
    return data, dde.nn.FNN([2, 20, 20, 1], "tanh", NORMAL), {}


def kovasznay():
    def residual(x, y):
        u, v, first = y[:, :1], y[:, 1:2], dde.grad.jacobian

        def momentum(i):
            diffusion = sum(dde.grad.hessian(y, x, component=i, i=j, j=j) for j in (0, 1))
            carried = u * first(y, x, i=i, j=0) + v * first(y, x, i=i, j=1)
            return carried + first(y, x, i=2, j=i) - diffusion / 20

        return [momentum(0), momentum(1), first(y, x, i=0, j=0) + first(y, x, i=1, j=1)]

    def inflow(x):
        rate = 10 - np.sqrt(100 + 4 * np.pi**2)
        return 1 - np.exp(rate * x[:, :1]) * np.cos(2 * np.pi * x[:, 1:])

    region = dde.geometry.Rectangle([-0.5, -0.5], [1, 1.5])
    walls = dde.icbc.DirichletBC(region, inflow, everywhere, component=0)
    data = dde.data.PDE(region, residual, [walls], 600, 100)
    return data, dde.nn.FNN([2, 50, 50, 3], "tanh", NORMAL), {}


def inverse():
    rate, times = dde.Variable(2.0), np.linspace(0, 1, 10)[:, None]
    seen = dde.icbc.PointSetBC(times, np.exp(-times))
    data = dde.data.PDE(
        dde.geometry.TimeDomain(0, 1),
        lambda t, y: dde.grad.jacobian(y, t) + rate * y,
        [seen],
        num_domain=40,
        anchors=times,
    )
    return data, dde.nn.FNN([1, 32, 32, 1], "tanh", NORMAL), {"external_trainable_variables": rate}


def deeponet():
    region = dde.geometry.TimeDomain(0, 1)
    start = dde.icbc.IC(region, lambda _: 0, everywhere)
    pde = dde.data.PDE(region, lambda t, u, v: dde.grad.jacobian(u, t) - v, start, 20, 2)
    sensors = np.linspace(0, 1, 20)[:, None]
    data = dde.data.PDEOperatorCartesianProd(pde, dde.data.PowerSeries(3), sensors, 8)
    return data, dde.nn.DeepONetCartesianProd([20, 32, 32], [1, 32, 32], "tanh", NORMAL), {}


dde.config.set_random_seed(0)
data, net, options = globals()[sys.argv[1]]()
model = dde.Model(data, seed_weights(net))
model.compile("adam", lr=1e-3, **options)
resampler = [dde.callbacks.PDEPointResampler(period=20)] if sys.argv[1] == "kovasznay" else []
history, _ = model.train(iterations=60, display_every=10, callbacks=resampler, verbose=0)
if "time" in sys.argv:
    report([], lambda: model.train(iterations=1000, verbose=0))
    sys.exit()
dde.optimizers.LBFGS_options.update(maxiter=4, iter_per_step=4, fun_per_step=8)
model.compile("L-BFGS", **options)
history, _ = model.train(verbose=0)
report(np.sum(history.loss_train, axis=1))
