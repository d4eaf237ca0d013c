"""Solves duals over one set of rows by block SMO."""

import numpy as np

from fastml import _core
from fastml._training import Training
from fastml._typing import Array, Matrix
from fastml.svm._duals import Dual
from fastml.svm._kernels import Form, Frame, float32_error, typical_norm, value_bound

# float32 is worth trying while one variable at its bound moves a score's error by less than this.
_FLOAT32_LIMIT = 1e-2
# Smaller problems are over before float32 has repaid its verification.
_MIN_FLOAT32_ROWS = 200


class SmoSolver:
    def __init__(
        self,
        training: Training,
        form: Form,
        X: Matrix,
        rows: Array | None,
        *,
        precision: str,
        cache_size: float,
        shrinking: bool,
        max_iter: int,
    ) -> None:
        self.training, self.form, self.precision = training, form, precision
        self.cache_bytes = int(min(cache_size * 2**20, 2**60))
        self.shrinking, self.max_iter = shrinking, max_iter
        self.points = Frame(form, X, rows).points(X, training.n_threads, precision != "float64")
        largest = (
            np.abs(X.diagonal()).max() if form.metric == "lookup" else self.points.largest_norm
        )
        self.kernel_bound = value_bound(form, largest)
        is_small = X.shape[0] < _MIN_FLOAT32_ROWS and precision == "auto"
        self.error = (
            np.inf if precision == "float64" or is_small else float32_error(form, self.points, X)
        )

    def _rounding_error(self, duals: list[Dual]) -> float:
        """That of float32 if it is to be used, else 0."""
        is_small = max(len(dual.rows) for dual in duals) < _MIN_FLOAT32_ROWS
        if self.error == np.inf or (is_small and self.precision == "auto"):
            return 0.0
        largest_bound = np.concatenate([dual.upper - dual.lower for dual in duals]).max()
        is_safe = self.error * largest_bound <= _FLOAT32_LIMIT or self.precision == "float32"
        return self.error if is_safe and 1e-15 < largest_bound < 1e15 else 0.0

    def solve(self, duals: list[Dual], by_sign: bool = False) -> None:
        """Fills in each dual's solution. `by_sign` keeps the sum of each sign."""
        self.attempt(duals, by_sign)
        for dual in duals:
            self._report(dual)

    def attempt(self, duals: list[Dual], by_sign: bool = False) -> None:
        """The same, leaving failure to the caller."""
        solver = _core.Smo(
            self.points,
            duals,
            rounding_error=self._rounding_error(duals),
            typical_norm=typical_norm(self.form, self.points) if self.error < np.inf else 0,
            kernel_bound=self.kernel_bound,
            cache_bytes=self.cache_bytes,
            max_iter=2**62 if self.max_iter < 0 else self.max_iter,
            shrinking=self.shrinking,
            groups_by_sign=by_sign,
            n_threads=self.training.n_threads,
        )
        self.training.run(solver, "KKT violation")
        for dual, result in zip(duals, solver.results()):
            (
                dual.status,
                dual.n_iter,
                dual.violation,
                dual.levels,
                objective,
                gap,
                dual.squared_norm,
                dual.noise,
                stale,
            ) = result
            dual.intercept = -sum(dual.levels) / (2 if by_sign else 1)
            dual.known = dual.coef()
            dual.objective = np.nan if stale else objective
            dual.duality_gap = np.nan if stale else gap / max(abs(objective), gap, 1e-300)

    def _report(self, dual: Dual) -> None:
        if dual.status == "diverged":
            raise ValueError("The solver overflowed: C, the weights or the data are too large.")
        if dual.status == "max_iter":
            self.training.complain(
                f"stopped at max_iter={self.max_iter} with a KKT violation of "
                f"{dual.violation:.2g}, above tol={dual.tol:g}. Raise max_iter, or scale the data."
            )
        if dual.status == "stalled":
            self.training.complain(
                f"stalled with a KKT violation of {dual.violation:.2g} (tol={dual.tol:g}): the "
                f"problem is too ill-conditioned, with kernel values up to {self.kernel_bound:.2g} "
                f"and coefficients up to {np.abs(dual.beta).max():.2g}. Scale the data, lower C, "
                "gamma or degree, or raise tol."
            )
