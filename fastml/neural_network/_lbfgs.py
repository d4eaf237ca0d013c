"""Full-batch training by SciPy's L-BFGS-B, on our gradient."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import minimize

from fastml import _core
from fastml._threads import single_threaded_blas
from fastml._training import Training
from fastml._typing import Array
from fastml.neural_network._data import Layers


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
    training: Training,
    network: _core.Network,
    evaluate: Callable[[], tuple[float, float]],
    *,
    tol: float,
    max_iter: int,
    max_fun: int,
) -> tuple[int, float]:
    """Leaves the best weights in the network. Returns the iterations and the loss to report.

    `evaluate` leaves the gradient in the network, and returns the objective and that loss.
    """
    latest = {"loss": np.nan}
    accepted: dict[str, Any] = {"vector": _flatten(network.read("parameters")), "n_iter": 0}

    def loss_and_gradient(vector: Array) -> tuple[float, Array]:
        with np.errstate(over="ignore"):
            network.write("parameters", *_unflatten(vector, network.sizes))
        objective, loss = evaluate()
        if training.timed_out or not training.has_time():
            raise _OutOfTime
        if not objective < np.inf:
            return np.inf, np.zeros_like(vector)
        latest["loss"] = loss
        accepted.setdefault("loss", loss)
        return objective, _flatten(network.read("gradient"))

    def accept(vector: Array) -> None:
        accepted.update(vector=vector, loss=latest["loss"], n_iter=accepted["n_iter"] + 1)
        training.report(loss=latest["loss"])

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
            training.complain(
                f"did not converge in {result.nit} iterations of lbfgs: {result.message}. "
                "Raise max_iter or max_fun."
            )
    except _OutOfTime:
        pass
    network.write("parameters", *_unflatten(accepted["vector"], network.sizes))
    return accepted["n_iter"], accepted.get("loss", np.nan)
