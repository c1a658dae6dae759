"""The workloads in JAX, as one jitted step with channels-last images and donated state."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks import tasks
from benchmarks.contender import Contender

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the other contenders need the GPU too
jax = import_module("jax")
jnp, lax = jax.numpy, jax.lax
Weights = dict[str, Any]


def _conv(w: Weights, name: str, x: Any, stride: int = 1, padding: int = 0) -> Any:
    axes, edges = ("NHWC", "HWIO", "NHWC"), [(padding, padding)] * 2
    y = lax.conv_general_dilated(x, w[f"{name}.weight"], [stride] * 2, edges, None, None, axes)
    return y + w[f"{name}.bias"] if f"{name}.bias" in w else y


def _linear(w: Weights, name: str, x: Any) -> Any:
    """Like PyTorch and retape, it allows TF32 in convolutions only."""
    return jnp.matmul(x, w[f"{name}.weight"].T, precision="highest") + w[f"{name}.bias"]


def _norm(w: Weights, name: str, x: Any) -> Any:
    """Keeps no running statistics, which spares JAX a little work."""
    unit = jax.nn.standardize(x, (0, 1, 2), epsilon=1e-5)
    return unit * w[f"{name}.weight"] + w[f"{name}.bias"]


def _resnet50(w: Weights, images: Any, labels: Any) -> Any:
    x = jax.nn.relu(_norm(w, "bn1", _conv(w, "conv1", images, 2, 3)))
    edges = (0, 0), (1, 1), (1, 1), (0, 0)
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), edges)
    for stage, depth in enumerate((3, 4, 6, 3), 1):
        for block in range(depth):
            at, stride = f"layer{stage}.{block}.", 2 if stage > 1 and block == 0 else 1
            y = jax.nn.relu(_norm(w, at + "bn1", _conv(w, at + "conv1", x)))
            y = jax.nn.relu(_norm(w, at + "bn2", _conv(w, at + "conv2", y, stride, 1)))
            if block == 0:
                x = _norm(w, at + "downsample.1", _conv(w, at + "downsample.0", x, stride))
            x = jax.nn.relu(x + _norm(w, at + "bn3", _conv(w, at + "conv3", y)))
    scores = jax.nn.log_softmax(_linear(w, "fc", x.mean((1, 2))))
    return -jnp.take_along_axis(scores, labels[:, None], 1).mean()


def _critic(w: Weights, x: Any) -> Any:
    def cells(x: Any) -> Any:
        return x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1)

    x = cells(jax.nn.leaky_relu(_conv(w, "0", x, 1, 1), 0.2)).max((2, 4))
    x = cells(jax.nn.leaky_relu(_conv(w, "3", x, 1, 1), 0.2)).mean((2, 4))
    x = jax.nn.leaky_relu(_conv(w, "6", x, 2, 1), 0.2)
    return _linear(w, "9", x.transpose(0, 3, 1, 2).reshape(len(x), -1))


def _gradient_penalty(w: Weights, real: Any, fake: Any, mix: Any) -> Any:
    between = real + jax.nn.sigmoid(mix) * (fake - real)
    slope = jax.grad(lambda x: _critic(w, x).sum())(between)
    penalty = jnp.square(jnp.linalg.norm(slope.reshape(len(slope), -1), axis=1) - 1).mean()
    return _critic(w, fake).mean() - _critic(w, real).mean() + 10 * penalty


def _mlp(w: Weights, x: Any) -> Any:
    for layer in range(0, len(w) - 2, 2):
        x = jnp.tanh(_linear(w, str(layer), x))
    return _linear(w, str(len(w) - 2), x)


def _derivative(direction: str, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Of a function that treats each row on its own."""
    if direction == "forward":
        return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]
    return lambda x: jax.grad(lambda x: function(x).sum())(x)


def _burgers(direction: str, w: Weights, t: Any, x: Any) -> Any:
    def u(t: Any, x: Any) -> Any:
        return _mlp(w, jnp.concatenate([t, x], 1))

    u_t, u_x = _derivative(direction, partial(u, x=x)), _derivative(direction, partial(u, t))
    u_xx = _derivative(direction, u_x)
    return jnp.square(u_t(t) + u(t, x) * u_x(x) - 0.01 / np.pi * u_xx(x)).mean()


def _beam(direction: str, w: Weights, x: Any) -> Any:
    u: Callable[[Any], Any] = partial(_mlp, w)
    for _ in range(4):
        u = _derivative(direction, u)
    return jnp.square(u(x) + 1).mean()


def _second_order(direction: str, w: Weights, x: Any) -> Any:
    """For each point: the outputs, their slopes by input and output, and their Laplacians."""
    model = partial(_mlp, w)
    if direction == "folx":
        found = jax.vmap(import_module("folx").forward_laplacian(model))(x)
        return found.x, found.jacobian.dense_array, found.laplacian
    jacobian = jax.jacfwd if direction == "forward" else jax.jacrev
    hessians = jax.vmap(jax.jacfwd(jacobian(model)))(x)
    return model(x), jax.vmap(jacobian(model))(x).mT, jnp.trace(hessians, axis1=2, axis2=3)


def _navier_stokes(direction: str, w: Weights, x: Any, wall: Any) -> Any:
    out, slopes, laplacians = _second_order(direction, w, x)
    dx, dy = slopes[:, 0], slopes[:, 1]
    flow = out[:, :1] * dx + out[:, 1:2] * dy - laplacians / 20
    terms = flow[:, 0] + dx[:, 2], flow[:, 1] + dy[:, 2], dx[:, 0] + dy[:, 1]
    return sum(jnp.square(term).mean() for term in (*terms, _mlp(w, wall)[:, :2] - 1))


def _poisson(direction: str, w: Weights, x: Any) -> Any:
    return jnp.square(_second_order(direction, w, x)[2][:, 0] + jnp.sin(x).sum(1)).mean()


def _update(options: dict[str, Any], count: Any, state: Any, gradient: Any) -> Any:
    """SGD with momentum, or Adam, on one weight and its moments."""
    if "betas" not in options:
        velocity = options["momentum"] * state[1] + gradient
        return state[0] - options["lr"] * velocity, velocity
    (weight, mean, square), (first, second) = state, options["betas"]
    mean = first * mean + (1 - first) * gradient
    square = second * square + (1 - second) * gradient * gradient
    spread = jnp.sqrt(square / (1 - second**count)) + options["eps"]
    return weight - options["lr"] / (1 - first**count) * mean / spread, mean, square


def step_of(task: str, device: str, contender: Contender) -> tasks.Step:
    """retape only supplies the starting weights, the data and the optimizer's options."""
    jax.config.update("jax_platforms", device.partition(":")[0])
    workload = tasks.WORKLOADS[task](import_module("retape"), "cpu")
    options = workload.optimizer.defaults
    loss: Any = {
        "burgers": partial(_burgers, contender.variant),
        "beam": partial(_beam, contender.variant),
        "stokes": partial(_navier_stokes, contender.variant),
        "poisson": partial(_poisson, contender.variant),
        "penalty": _gradient_penalty,
    }.get(task.rpartition("_")[2], _resnet50)

    def array(x: Any, *order: int) -> Any:
        return jnp.array((x.permute(order) if x.ndim == 4 else x).detach().numpy())

    batch = [array(x, 0, 2, 3, 1) for x in workload.batch]
    weights = {name: array(x, 2, 3, 1, 0) for name, x in workload.model.named_parameters()}
    moments = range(2 if "betas" in options else 1)
    state = jnp.zeros(()), {k: (x, *(0 * x for _ in moments)) for k, x in weights.items()}

    @partial(jax.jit, donate_argnums=0)
    def train(state: Any, batch: Any) -> Any:
        count, parts = state[0] + 1, state[1]
        value, gradients = jax.value_and_grad(loss)({k: x[0] for k, x in parts.items()}, *batch)
        return value, (count, {k: _update(options, count, parts[k], gradients[k]) for k in parts})

    def step() -> Any:
        nonlocal state
        value, state = train(state, batch)
        return value

    return step
