"""The sizes of a problem's costs, targets and scores, in whatever units they come."""

import numpy as np

from fastml._solvers.problems import LARGEST_PLAIN_SCORE, Loss, Problems
from fastml._statistics import smallest
from fastml._typing import Array


def costs_of_rows(C: float, weights: Array | None, n_rows: int) -> Array:
    largest = float(C) if weights is None else float(C) * float(weights.max())
    if not 1e-150 < largest < 1e150:
        raise ValueError(
            f"C times the weights must lie between 1e-150 and 1e150, but reaches {largest:g}."
        )
    return np.full(n_rows, largest) if weights is None else C * weights


def level_of(y: Array, weights: Array | None) -> float:
    """A typical target. Solving about it keeps an offset from using up the digits."""
    y = y if weights is None else y[weights > 0]
    sample = y[:: len(y) // 1000 + 1].copy()
    sample.sort()
    return float(sample[len(sample) // 2])


def target_spread(problems: Problems) -> Array:
    """The mean distance of each regression's targets from their mean."""
    shares = problems.costs / problems.spread(problems.totals)
    means = problems.sums(shares * problems.targets)
    return problems.sums(shares * np.abs(problems.targets - problems.spread(means)))


def score_units(problems: Problems, kernel_bound: float) -> Array:
    """The size of score in which `tol` is meant: 1, unless that would swamp the problem."""
    objective = problems.objective
    if objective.loss is Loss.TUBE:
        sizes = target_spread(problems)
        return np.maximum(np.minimum(sizes, 1.0), sizes / LARGEST_PLAIN_SCORE) + (sizes == 0.0)
    total = problems.totals
    # The coefficients of one sign sum to at most this, and no score can reach beyond their pull.
    if objective.loss is Loss.ONE_CLASS:
        largest = np.minimum((objective.nu or 0) * total, total / problems.sizes)
    else:
        positive = problems.sums(problems.costs * (problems.targets > 0.0))
        largest = np.minimum(positive, total - positive) + 1e-15 * total
        if objective.nu is not None:
            largest_nu = 2 * smallest(largest / total)
            if objective.nu > largest_nu * (1 + 1e-12):
                raise ValueError(
                    f"specified nu is infeasible: for the weights of two of the classes, "
                    f"nu={objective.nu} must be at most {largest_nu:.4g}."
                )
            largest = objective.nu * total / 2
    reach = np.minimum(largest, 1 / (kernel_bound or 1)) * (kernel_bound or 1)
    reach[reach > 1 - 1e-9] = 1.0
    # A classifier's scores are compared with 1, whose rounding no tolerance can go below.
    return np.maximum(reach, 1e-9) if objective.fixed_margin > 0 else reach
