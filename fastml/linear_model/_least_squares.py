"""Full-batch descent that ends at the least-squares fit, with a bound to prove it.

For errors r = t - A v, the loss |r|^2 exceeds the least by |A A^+ r|^2. Conjugate gradients bound
that in two ways: the least loss is at least the targets' scatter among equal rows, and the excess
is at most |A' r|^2 / s^2 if singular values below s are rounding. Where they have not proved it by
the time that a factorisation would have, A^+ is applied directly.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy import sparse

from fastml._budget import Budget
from fastml._statistics import stored_per_row
from fastml._threads import single_threaded_blas
from fastml._typing import Array
from fastml.linear_model._coordinates import EPSILON, Standardised
from fastml.linear_model._design import SLOW_COST, Design
from fastml.linear_model._epochs import History
from fastml.linear_model._pseudoinverse import Pseudoinverse

# A Gram matrix may have this many values, or as many as the data.
_MAX_GRAM_VALUES = 5000**2
# Conjugate gradients seldom prove anything in fewer epochs.
_FEW_EPOCHS = 30
# The calls of an epoch, in multiply-adds.
_EPOCH_OVERHEAD = 1e6
_REFINEMENTS = 8
# A squared gradient over the loss, for rows of norm 1, that is as good as zero.
_VANISHED = 1e-11
# The most rounding, relative to its spread, that one column may pass on to the rows.
_MAX_ROW_NOISE = 1e-8


class _OutOfTimeError(Exception):
    pass


def _dots(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->j", first, second)


def _squares(columns: Array) -> Array:
    return _dots(columns, columns)


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


class LeastSquares:
    """Minimises |t - A v|^2 for each unit: A is the centred rows times the roots of their weights.

    The targets must have had their level taken off, which is then the best intercept for the
    centred rows, whatever the weights v.
    """

    def __init__(self, budget: Budget, space: Standardised) -> None:
        self.budget, self.space = budget, space
        X, targets, weights = space.examples[:3]
        self.design = Design(X, np.ones(len(targets)), space.centre)
        self.roots = np.ones(len(targets)) if weights is None else np.sqrt(weights)
        if weights is not None:
            self.design = self.design.scaled_rows(self.roots)
        self.targets = targets * self.roots[:, None]
        #: Of each column, relative to its spread: its values' rounding, and that of long sums.
        # A huge constant column is all noise, whose square must not overflow.
        self.noise = np.minimum(space.rounding, 1e50) + EPSILON * max(X.shape) / 2
        self.can_factor = min(X.shape) ** 2 <= max(_MAX_GRAM_VALUES, X.shape[0] * stored_per_row(X))

    def descend(
        self, vectors: Array, allowed: Array | None, max_iter: int, records_path: bool
    ) -> tuple[Array, History]:
        """Better vectors for the units, whose losses are at most `allowed` too high."""
        weights = self.space.slopes(vectors).copy().T
        n_units, status = len(vectors), "max_iter"
        records = []
        with single_threaded_blas():
            try:
                for losses, excess, is_last in self._epochs(weights, max_iter, allowed):
                    path = [self.space.through_centre(weights.T)] if records_path else []
                    records.append(np.column_stack([losses, np.zeros(n_units), *path]))
                    self.budget.report(loss=losses.sum())
                    if allowed is not None and (is_last or (excess <= allowed).all()):
                        status = "converged" if (excess <= allowed).all() else "stalled"
                        break
            except _OutOfTimeError:
                status = "interrupted"
            if records:
                vectors = self.space.through_centre(weights.T)
        width = 2 + records_path * vectors.shape[1]
        by_unit = np.reshape(records, (len(records), n_units, width)).swapaxes(0, 1)
        return vectors, History([status] * n_units, list(by_unit))

    def _epochs(
        self, weights: Array, max_iter: int, allowed: Array | None
    ) -> Iterator[tuple[Array, Array, bool]]:
        """After each step: the losses, bounds on their excess, and whether more would be futile."""
        if max_iter == 0:
            return
        n_conjugate = self._count_conjugate_epochs(max_iter) if self.can_factor else max_iter
        self._drop_harmful_starts(weights, allowed)
        n_done = 0
        for losses, excess in islice(
            self._conjugate_steps(weights, n_conjugate, allowed), n_conjugate
        ):
            n_done += 1
            is_done = allowed is not None and (excess <= allowed).all()
            if is_done and self.can_factor and self._rounds_badly(weights, allowed).any():
                # The steps have fitted the rounding in X, which the exact step leaves alone.
                yield losses, np.full_like(excess, np.inf), False
                break
            yield losses, excess, False
        if n_done < max_iter:
            if n_done:
                self._drop_harmful_starts(weights, allowed)
            losses, excess = self._exact_step(weights)
            for _ in range(max_iter - n_done):
                yield losses, excess, True
                self._check_time()

    def _check_time(self) -> None:
        if not self.budget.has_time():
            raise _OutOfTimeError

    def _errors(self, weights: Array) -> Array:
        return self.targets - self.design.times(weights)

    def _rounds_badly(self, weights: Array, allowed: Array | None) -> Array:
        rounding = len(self.targets) * _squares(self.space.rounding[:, None] * weights)
        return ~(rounding <= (np.inf if allowed is None else allowed))

    def _drop_harmful_starts(self, weights: Array, allowed: Array | None) -> None:
        """No step removes weights that cancel each other, and large ones round every output."""
        if allowed is not None:
            is_better = _squares(self._errors(weights)) <= _squares(self.targets)
            weights[:, ~is_better | self._rounds_badly(weights, allowed)] = 0

    def _count_conjugate_epochs(self, max_iter: int) -> int:
        """As many as take the time of the exact step, and leave an epoch for it."""
        X = self.design.stored
        size, length = sorted(X.shape)
        n_stored = X.shape[0] * stored_per_row(X)
        gram_cost = min(length * size**2 / 2, 4 * SLOW_COST * n_stored**2 / length)
        passes = (1 + self.targets.shape[1] / 4) * (2 * n_stored + 8 * (size + length))
        n_epochs = int((gram_cost + size**3) / (SLOW_COST / 2 * passes + _EPOCH_OVERHEAD))
        return 0 if n_epochs < _FEW_EPOCHS else min(n_epochs, max_iter - 1)

    def _conjugate_steps(
        self, weights: Array, n_epochs: int, allowed: Array | None
    ) -> Iterator[tuple[Array, Array]]:
        X, targets = self.space.examples[:2]
        # Rows that differ have different products with a random vector.
        probe = np.random.default_rng(0).normal(size=X.shape[1] + 2)
        groups = np.unique(self.space.outputs(probe), return_inverse=True)[1]
        members = sparse.csr_array((self.roots**2, (groups, np.arange(len(groups)))))
        group_weights = members.sum(axis=1)[:, None]
        means = _ratio(members @ targets, group_weights)
        floors = _squares(self.roots[:, None] * (targets - means[groups]))
        # A little within what is allowed, so that rounding cannot leave a resting unit beyond it.
        goals = floors + (0 if allowed is None else 0.99 * allowed)
        if allowed is not None and len(means) <= X.shape[1]:
            # Independent rows are all fitted exactly, so they may be given any weights, and equal
            # norms take far fewer steps. If a gradient vanishes too soon, they were not.
            emphasis = _ratio(np.minimum(self.space.max_rates, 1)[:, None], group_weights[groups])
            for losses, gradients in islice(
                self._conjugate(weights, emphasis, goals), n_epochs // 2
            ):
                yield losses, losses - floors
                if (
                    (losses - floors > allowed)
                    & (gradients <= _VANISHED * losses * emphasis.mean())
                ).any():
                    break
        least_curvature = len(targets) * (EPSILON * max(X.shape)) ** 2
        for losses, gradients in self._conjugate(weights, np.ones((1, 1)), goals):
            yield losses, np.minimum(losses - floors, gradients / least_curvature)

    def _conjugate(
        self, weights: Array, emphasis: Array, goals: Array
    ) -> Iterator[tuple[Array, Array]]:
        """Minimises sum(emphasis * r^2). Yields |r|^2 and the squared gradients after each step.

        A unit rests once its |r|^2 is down to its goal, or its gradient is all rounding and so
        points along directions that change no output.
        """
        transposed, errors = self.design.transposed(), self._errors(weights)
        rounding = len(errors) * (8 * EPSILON * emphasis.mean()) ** 2
        direction = transposed.times(emphasis * errors)
        gradients, losses = _squares(direction), _squares(errors)
        units = np.arange(len(losses))
        while True:
            self._check_time()
            goes_on = ((losses > goals) & (gradients > rounding * losses))[units]
            if not goes_on.all():
                units = units[goes_on]
                direction, errors = direction.compress(goes_on, 1), errors.compress(goes_on, 1)
            if len(units):
                change = self.design.times(direction)
                stressed = emphasis * change
                step = _ratio(_dots(stressed, errors), _dots(stressed, change))
                weights.T[units] += (step * direction).T
                errors -= step * change
                steepest, earlier = transposed.times(emphasis * errors), gradients[units]
                gradients[units], losses[units] = _squares(steepest), _squares(errors)
                direction *= gradients[units] / earlier
                direction += steepest
            yield losses.copy(), np.where(gradients > rounding * losses, gradients, 0)

    def _exact_step(self, weights: Array) -> tuple[Array, Array]:
        """Adds A^+ r, and refines that until it changes the outputs no more."""
        n_rows, n_columns = self.design.stored.shape
        if n_rows >= n_columns:
            inverse = Pseudoinverse(self.design, np.sqrt(n_rows) * self.noise, self._check_time)

            def solve(errors: Array) -> Array:
                return inverse.times(self.design.transposed().times(errors))
        else:
            damping = np.minimum(1, _MAX_ROW_NOISE / self.noise)
            columns = self.design.transposed().scaled_rows(damping)
            noise = np.linalg.norm(damping * self.noise) * np.where(self.roots > 0, self.roots, 1)
            inverse = Pseudoinverse(columns, noise, self._check_time)

            def solve(errors: Array) -> Array:
                return damping[:, None] * columns.times(inverse.times(errors))

        errors = self._errors(weights)
        for _ in range(_REFINEMENTS):
            weights += solve(errors)
            earlier, errors = errors, self._errors(weights)
            excess = _squares(earlier - errors)
            if (excess <= EPSILON * _squares(self.targets)).all():
                break
        return _squares(errors), excess
