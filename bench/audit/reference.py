"""A slow, plain solver for the linear machines' problems, with which to find a better model.

    minimise  z' diag(ridge) z / 2 + sum_g cost_g * max(0, max_k (A[g, k] @ z + h[g, k])) ** power

It follows the central path of the logarithmic barrier by primal-dual Newton steps.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

_MAX_STEPS = 150


class Terms(NamedTuple):
    A: np.ndarray  # (n_groups, n_pieces, n_unknowns)
    h: np.ndarray  # (n_groups, n_pieces)
    costs: np.ndarray
    is_squared: np.ndarray  # for each group

    def value(self, z: np.ndarray) -> float:
        excess = (self.A @ z + self.h).max(1).clip(0)
        return float(self.costs @ np.where(self.is_squared, excess**2, excess))


class Bounds(NamedTuple):
    upper: float  # the objective of a model that was found
    lower: float  # the Lagrangian's minimum, at multipliers that were found


def _longest_step(values: np.ndarray, changes: np.ndarray) -> float:
    return 1 / max(1, (-changes / values).max() / 0.995)


def solve(ridge: np.ndarray, terms: Terms, accuracy: float) -> Bounds:
    """Bounds on the optimum, which are within `accuracy` of each other unless rounding forbids."""
    n_groups, _, size = terms.A.shape
    A = np.concatenate([terms.A, np.zeros((n_groups, 1, size))], 1)
    h = np.column_stack([terms.h, np.zeros(n_groups)])
    flat = A.reshape(-1, size)
    slope = terms.costs * ~terms.is_squared
    curvature = 2 * terms.costs * terms.is_squared
    z, top = np.zeros(size), h.max(1) + (np.abs(h).mean() or 1)
    slack = top[:, None] - h
    dual = np.ones_like(h) * ((slope + curvature * top) / h.shape[1])[:, None]
    upper, lower = terms.value(z), 0.0
    for _ in range(_MAX_STEPS):
        gradient = ridge * z + dual.ravel() @ flat
        unbalanced = slope + curvature * top - dual.sum(1)
        infeasible = A @ z + h + slack - top[:, None]
        stiffness = dual / slack
        total = stiffness.sum(1)
        mean = np.einsum("gk,gkj->gj", stiffness / total[:, None], A)
        spread = ((A - mean[:, None]) * np.sqrt(stiffness)[..., None]).reshape(-1, size)
        hessian = np.diag(ridge) + spread.T @ spread
        if curvature.any():
            hessian += mean.T * (total * curvature / (total + curvature)) @ mean
        hessian[np.diag_indices(size)] *= 1 + 1e-14 * size
        try:
            factor = cho_factor(hessian + 1e-300 * np.eye(size))
        except (np.linalg.LinAlgError, ValueError):
            break

        aim = np.zeros_like(h)
        for is_corrector in (False, True):
            push = aim / slack - dual + stiffness * infeasible
            rise = (push.sum(1) - unbalanced) / (total + curvature)
            dz = cho_solve(
                factor, (rise * total) @ mean - gradient - push.ravel() @ flat, False, False
            )
            d_top = rise + mean @ dz * total / (total + curvature)
            d_slack = d_top[:, None] - A @ dz - infeasible
            d_dual = aim / slack - dual - stiffness * d_slack
            step = min(_longest_step(slack, d_slack), _longest_step(dual, d_dual))
            if not is_corrector:
                gap = (slack * dual).mean()
                reached = ((slack + step * d_slack) * (dual + step * d_dual)).mean()
                aim = gap * max(reached / gap, 0.05) ** 3 - step * d_slack * d_dual
        z, top = z + step * dz, top + step * d_top
        slack, dual = slack + step * d_slack, dual + step * d_dual
        if not np.isfinite(z).all():
            break
        upper = min(upper, ridge @ z**2 / 2 + terms.value(z))
        lower = max(lower, _lagrangian(ridge, terms, dual[:, :-1], z))
        if upper - lower <= accuracy * upper or (slack * dual).sum() < 1e-6 * accuracy * upper:
            break
    return Bounds(upper, lower)


def _lagrangian(ridge: np.ndarray, terms: Terms, dual: np.ndarray, z: np.ndarray) -> float:
    """The dual objective, or 0 unless the multipliers balance on the unknowns with no ridge."""
    sums = dual.sum(1)
    dual = dual / np.where(terms.is_squared, 1, np.maximum(sums / terms.costs, 1))[:, None]
    flat = terms.A.reshape(dual.size, -1)
    forces, is_free = dual.ravel() @ flat, ridge == 0
    if (np.abs(forces[is_free]) > 1e-7 * (dual.ravel() @ np.abs(flat[:, is_free]))).any():
        return 0.0
    return float(
        (dual * terms.h).sum()
        - (sums**2 / (4 * terms.costs))[terms.is_squared].sum()
        - (forces[~is_free] ** 2 / ridge[~is_free]).sum() / 2
        - 2 * np.abs(forces * z)[is_free].sum()
    )
