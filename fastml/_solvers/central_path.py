"""A primal-dual interior-point method (Mehrotra, 1992) for sums of piecewise linear losses:

    minimise  z' diag(ridge) z / 2 + linear' z + sum_i cost_i * (max_k piece_ik(z)) ** power.

Each piece is affine, and has a multiplier and a slack, its distance below its row's maximum. The
number of steps hardly depends on scale, conditioning or degeneracy, but each one costs a
factorisation.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from fastml._budget import Budget
from fastml._typing import Array

# A path takes tens of steps, but over a hundred where very long rows keep them short.
_MAX_STEPS = 250
_ROUNDING = 1e-13
_MAX_REFINEMENTS = 12
# A step goes this share of the way to the nearest bound.
_STEP_SHARE = 0.995


class Pieces(Protocol):
    """Arrays over the pieces are (n_pieces, n_rows)."""

    ridge: Array
    linear: Array
    offsets: Array  # the pieces at z = 0
    costs: Array
    is_squared: Array  # for each row

    def changes(self, z: Array) -> Array:
        """The pieces less their offsets."""

    def forces(self, multipliers: Array) -> Array:
        """The transpose of `changes`."""

    def factor(self, stiffness: Array, curvature: Array, budget: Budget) -> Array:
        """Cholesky's, of z -> ridge * z + forces(respond(changes(z))), unless time runs out."""


class NewtonSystem(NamedTuple):
    """The optimality conditions, linearised, with the rows' maxima eliminated."""

    pieces: Pieces
    stiffness: Array  # multiplier over slack
    curvature: Array  # of each row's loss in its maximum
    factor: Array  # of the Hessian, or of a matrix near it

    def respond(self, changes: Array, push: Array | float) -> tuple[Array, Array]:
        """How the slacks and multipliers move when the pieces change, and the latter are pushed."""
        stiffness, curvature = self.stiffness, self.curvature
        total = stiffness.sum(0) + curvature
        rise = (push + stiffness * changes).sum(0) / total
        d_slack = rise - changes
        # The stiffest piece's slack is a small difference, so it needs a second pass.
        d_slack += ((push - stiffness * d_slack).sum(0) - curvature * rise) / total
        return d_slack, push - stiffness * d_slack

    def solve(self, gradient: Array, drift: Array, push: Array) -> tuple[Array, Array, Array]:
        """The moves of z, the slacks and the multipliers. `drift` is the error in the slacks.

        Conjugate gradients win back the digits that the factorisation has lost.
        """
        pieces = self.pieces
        d_slack, d_multipliers = self.respond(drift, push)
        residual = -gradient - pieces.forces(d_multipliers)
        dz, direction, last_size, goal = 0 * residual, 0 * residual, np.inf, 0.0
        for _ in range(_MAX_REFINEMENTS):
            preconditioned = dpotrs(self.factor, residual)[0]
            size = residual @ preconditioned
            if not size > goal:
                break
            direction = preconditioned + size / last_size * direction
            of_slack, of_multipliers = self.respond(pieces.changes(direction), 0.0)
            product = pieces.ridge * direction + pieces.forces(of_multipliers)
            if not (bend := direction @ product) > 1e-8 * size:
                break
            step, last_size, goal = size / bend, size, goal or 1e-14 * size
            dz, residual = dz + step * direction, residual - step * product
            d_slack, d_multipliers = (
                d_slack + step * of_slack,
                d_multipliers + step * of_multipliers,
            )
        return dz, d_slack, d_multipliers


class Point(NamedTuple):
    z: Array
    multipliers: Array
    slack: Array
    #: The pieces whose slack fell faster than their multiplier: those that hold at the optimum.
    is_active: Array
    system: NewtonSystem


def _gradient(pieces: Pieces, z: Array, multipliers: Array) -> Array:
    """Of the Lagrangian."""
    return pieces.ridge * z + pieces.linear + pieces.forces(multipliers)


def _drift(pieces: Pieces, z: Array, slack: Array, multipliers: Array) -> Array:
    """How far the slacks' updates have strayed from the pieces, where that is beyond rounding."""
    changes = pieces.changes(z)
    values = changes + pieces.offsets + slack
    maxima = np.where(pieces.is_squared, multipliers.sum(0) / (2 * pieces.costs), values[-1])
    drift = values - maxima
    return drift * (
        np.abs(drift) > _ROUNDING * (np.abs(values) + np.abs(changes).mean() + abs(z[-1]))
    )


def cholesky(matrix: Array) -> Array:
    """Of the matrix with as much added to its diagonal as rounding has made necessary."""
    diagonal = matrix.diagonal() + 1e-300
    for excess in (1e-15 * len(matrix), 1e-10, 1e-5, 1):
        np.fill_diagonal(matrix, diagonal * (1 + excess))
        factor, failure = dpotrf(matrix)
        if not failure:
            break
    return factor


def _longest_step(slack: Array, multipliers: Array, d_slack: Array, d_multipliers: Array) -> float:
    fastest = -min((d_slack / slack).min(), (d_multipliers / multipliers).min())
    return 1 / max(1, fastest / _STEP_SHARE)


def central_path(pieces: Pieces, budget: Budget) -> Iterator[Point]:
    """Ever better points, until rounding or the time puts an end to them."""
    offsets, costs = pieces.offsets, pieces.costs
    curvature = 2 * costs * pieces.is_squared
    z, size = np.zeros(len(pieces.ridge)), np.abs(offsets).mean()
    if not size:  # the pieces are then as large as the multipliers' own pull makes them
        pull = pieces.ridge * pieces.forces(costs / len(offsets) + offsets)
        size = np.abs(pieces.changes(pull)).mean() or 1
    maxima = offsets.max(0) + size
    slack = maxima - offsets
    multipliers = np.where(pieces.is_squared, curvature * maxima, costs) / len(offsets) + 0 * slack
    for _ in range(_MAX_STEPS):
        stiffness = multipliers / slack
        factor = pieces.factor(stiffness, curvature, budget)
        if not (budget.has_time() and np.isfinite(factor).all()):
            return
        system = NewtonSystem(pieces, stiffness, curvature, factor)
        gradient = _gradient(pieces, z, multipliers)
        drift = _drift(pieces, z, slack, multipliers)
        # The step that aims straight at the optimum shows how much centring is needed.
        _, d_slack, d_multipliers = system.solve(gradient, drift, -multipliers)
        step, gap = (
            _longest_step(slack, multipliers, d_slack, d_multipliers),
            np.vdot(slack, multipliers),
        )
        reached = np.vdot(slack + step * d_slack, multipliers + step * d_multipliers)
        aim = (reached / gap) ** 3 * gap / slack.size - step * d_slack * d_multipliers
        dz, d_slack, d_multipliers = system.solve(gradient, drift, aim / slack - multipliers)
        step = _longest_step(slack, multipliers, d_slack, d_multipliers)
        if not np.isfinite(dz * step).all():
            return
        is_active = d_slack / slack < d_multipliers / multipliers
        z, slack, multipliers = (
            z + step * dz,
            slack + step * d_slack,
            multipliers + step * d_multipliers,
        )
        budget.report()
        yield Point(z, multipliers, slack, is_active, system)


def purified(point: Point) -> Point:
    """The point with the multipliers of inactive pieces at 0, and the others making up for them."""
    system, z, multipliers = point.system, point.z, point.multipliers
    is_active = point.is_active | (~point.is_active.any(0) & (multipliers == multipliers.max(0)))
    multipliers, zeros = multipliers * is_active, 0 * multipliers
    multipliers *= system.pieces.costs / multipliers.sum(0)
    system = system._replace(stiffness=system.stiffness * is_active)
    for _ in range(3):
        dz, _, d_multipliers = system.solve(_gradient(system.pieces, z, multipliers), zeros, zeros)
        z, multipliers = z + dz, multipliers + d_multipliers
    return point._replace(z=z, multipliers=multipliers)
