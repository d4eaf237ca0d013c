"""One call of `fit` on a linear machine whose rows are in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml._solvers.driver import NO_SHORTFALL
from fastml._training import Training
from fastml._typing import Array, Data
from fastml._validation import check_samples, check_weights
from fastml.svm._linear_task import Earlier, LinearTask
from fastml.svm._probability import fit_linear_sigmoids
from fastml.svm._task import Solved


def fit_linear_machine(
    machine: Any,
    training: Training,
    X: Data,
    y: Data,
    sample_weight: Data,
    earlier: Earlier | None = None,
) -> None:
    """Gives the machine its fitted attributes."""
    X = check_samples(machine, X, training.n_threads, reset=True)
    task = LinearTask(machine, X, y, check_weights(sample_weight, X.shape[0]), training.n_threads)
    shortfalls, multipliers = [NO_SHORTFALL], list[Array]()
    sigmoids: list[Array] = []

    def batches() -> Iterator[Solved[Array]]:
        for numbers, problems in task.pose(machine.C, task.weights):
            start = earlier and task.start_from(earlier, numbers, problems)
            solved = task.solve(numbers, problems, start or None, training)
            shortfalls.append(task.shortfall(solved))
            if machine.warm_start:
                shares = solved.solutions.coef.T / np.where(problems.costs, problems.costs, 1)
                multipliers.extend(np.split(shares.T, len(numbers)))
            if getattr(machine, "probability", False):
                sigmoids.append(fit_linear_sigmoids(task, solved, training))
            yield solved

    state = vars(machine)
    state.update(task.keep(machine.C, batches()), _multipliers=multipliers or None)
    if sigmoids:
        state["probA_"], state["probB_"] = np.hstack(sigmoids)
    training.complain(max(shortfalls, key=lambda each: each.distance).complaint)
