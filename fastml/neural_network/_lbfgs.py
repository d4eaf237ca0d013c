"""Full-batch training by SciPy's L-BFGS-B, on our gradient."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import minimize

from fastml._budget import Budget
from fastml._threads import single_threaded_blas
from fastml._typing import Array
from fastml.neural_network._layers import Layers
from fastml.neural_network._network import Architecture, Rows, run_pass


class _OutOfTime(Exception):
    pass


def _flatten(layers: Layers) -> Array:
    return np.concatenate([array.ravel() for part in layers for array in part], dtype=np.float64)


def _unflatten(vector: Array, sizes: tuple[int, ...]) -> Layers:
    arrays, start = [], 0
    for shape in [*pairwise(sizes), *((size,) for size in sizes[1:])]:
        end = start + shape[0] * (shape[1] if len(shape) == 2 else 1)
        arrays.append(vector[start:end].reshape(shape))
        start = end
    return arrays[: len(sizes) - 1], arrays[len(sizes) - 1 :]


def minimise(
    budget: Budget,
    architecture: Architecture,
    layers: Layers,
    rows: Rows,
    *,
    alpha: float,
    tol: float,
    max_iter: int,
    max_fun: int,
) -> tuple[Layers, int, float, str | None]:
    """The best weights, the iterations, the loss to report and any complaint."""
    network = architecture.network(layers, rows.X, rows.X.shape[0])
    complaint = None
    latest = {"loss": np.nan}
    accepted: dict[str, Any] = {"vector": _flatten(network.read("parameters")), "n_iter": 0}

    def loss_and_gradient(vector: Array) -> tuple[float, Array]:
        with np.errstate(over="ignore"):
            network.write("parameters", *_unflatten(vector, network.sizes))
        step = ("gradient", 0, 0, 0, 0)
        objective, _, loss = run_pass(
            budget, network, rows, order=rows.used, step=step, alpha=alpha
        )[0]
        if budget.timed_out or not budget.has_time():
            raise _OutOfTime
        if not objective < np.inf:
            return np.inf, np.zeros_like(vector)
        latest["loss"] = loss
        accepted.setdefault("loss", loss)
        return objective, _flatten(network.read("gradient"))

    def accept(vector: Array) -> None:
        accepted.update(vector=vector, loss=latest["loss"], n_iter=accepted["n_iter"] + 1)
        budget.report(loss=latest["loss"])

    options = {"maxiter": max_iter, "maxfun": max_fun, "gtol": tol}
    try:
        with single_threaded_blas():
            result = minimize(
                loss_and_gradient,
                accepted["vector"],
                method="L-BFGS-B",
                jac=True,
                callback=accept,
                options=options,
            )
        if "loss" not in accepted:
            raise ValueError("The loss overflows at the starting weights.")
        if result.status != 0:
            complaint = (
                f"did not converge in {result.nit} iterations of lbfgs: {result.message}. "
                "Raise max_iter or max_fun."
            )
    except _OutOfTime:
        pass
    network.write("parameters", *_unflatten(accepted["vector"], network.sizes))
    return network.read("parameters"), accepted["n_iter"], accepted.get("loss", np.nan), complaint
