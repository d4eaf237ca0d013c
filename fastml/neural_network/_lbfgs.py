"""Full-batch training by SciPy's L-BFGS-B, on our gradient."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import minimize

from fastml import _core
from fastml._threads import single_threaded_blas
from fastml._training import Training
from fastml._typing import Array
from fastml.neural_network._data import Layers, Rows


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
    rows: Rows,
    *,
    alpha: float,
    tol: float,
    max_iter: int,
    max_fun: int,
) -> tuple[int, float, float]:
    """Leaves the best weights in the network. Returns the iterations and the loss's two terms."""
    n_rows = len(rows.used)
    latest: dict[str, Any] = {"terms": (np.nan, 0.0)}
    accepted: dict[str, Any] = {"vector": _flatten(network.read("parameters")), "n_iter": 0}

    def loss_and_gradient(vector: Array) -> tuple[float, Array]:
        with np.errstate(over="ignore"):
            network.write("parameters", *_unflatten(vector, network.sizes))
        epoch = rows.epoch(network, training.n_threads, step=("gradient", 0, 0, 0, 0), alpha=alpha)
        if not training.run(epoch) or not training.has_time():
            raise _OutOfTime
        status, data_loss, penalty, _, _ = epoch.result()
        if status == "diverged":
            return np.inf, np.zeros_like(vector)
        latest["terms"] = (data_loss / n_rows, penalty / n_rows)
        accepted.setdefault("terms", latest["terms"])
        return sum(latest["terms"]), _flatten(network.read("gradient"))

    def accept(vector: Array) -> None:
        accepted.update(vector=vector, terms=latest["terms"], n_iter=accepted["n_iter"] + 1)
        training.report(loss=sum(latest["terms"]))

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
        if "terms" not in accepted:
            raise ValueError("The loss overflows at the starting weights. Scale X and y.")
        if result.status != 0:
            training.complain(
                f"did not converge in {result.nit} iterations of lbfgs: {result.message}. "
                "Raise max_iter or max_fun, or scale the data."
            )
    except _OutOfTime:
        pass
    network.write("parameters", *_unflatten(accepted["vector"], network.sizes))
    return accepted["n_iter"], *accepted.get("terms", latest["terms"])
