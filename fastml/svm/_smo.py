"""Solves duals over one set of rows by block SMO."""

import numpy as np

from fastml import _core
from fastml._training import Training
from fastml._typing import Array, Matrix
from fastml.svm._duals import Duals
from fastml.svm._kernels import Form, Frame, float32_error, typical_norm, value_bound
from fastml.svm._table import has_few_rows, has_many_small_pairs, may_tabulate, tabulated

# float32 is worth trying while one variable at its bound moves a score's error by less than this.
_FLOAT32_LIMIT = 1e-2
_FLOAT64_ROUNDING = 2.0**-53
# Smaller problems are over before float32 has repaid its verification.
_MIN_FLOAT32_ROWS = 200
# What `attempt` allows for each row: several times what a well-conditioned problem needs, and
# more for many or long rows, where the other methods are dear.
_TRIAL_ITERATIONS, _MOST_TRIAL_ITERATIONS = 60, 200
# To copy a value of a support vector into the model, if the memory for it is new to the process.
_COPY_SECONDS = 6e-9


class SmoSolver:
    def __init__(
        self,
        training: Training,
        form: Form,
        X: Matrix,
        rows: Array | None = None,
        *,
        precision: str = "float64",
        cache_size: float = 200,
        shrinking: bool = True,
        max_iter: int = -1,
    ) -> None:
        self.training, self.form, self.precision = training, form, precision
        self.cache_bytes = int(min(cache_size * 2**20, 2**60))
        self.shrinking, self.max_iter = shrinking, max_iter
        frame = Frame(form, X, rows)
        self.n_rows, self.row_size = X.shape[0], frame.row_size(X) * (form.metric != "lookup")
        self._may_tabulate = precision != "float32" and may_tabulate(frame, X, self.cache_bytes)
        has_table = self._may_tabulate and has_few_rows(frame, X)
        is_small = X.shape[0] < _MIN_FLOAT32_ROWS and precision == "auto"
        in_float64 = precision == "float64" or is_small or has_table
        self.points = frame.points(X, training.n_threads, may_quantise=not in_float64)
        largest = (
            np.abs(X.diagonal()).max() if form.metric == "lookup" else self.points.largest_norm
        )
        self.kernel_bound = value_bound(form, largest)
        self.error = np.inf if in_float64 else float32_error(form, self.points, X)
        if has_table:
            self._tabulate()

    def _tabulate(self) -> None:
        self.points = tabulated(self.training, self.points, self.n_rows, self.row_size)
        self._may_tabulate, self.error = False, np.inf

    def _rounding_error(self, versions: tuple[Duals, ...]) -> float:
        """That of float32 if it is to be used, else 0."""
        if self.error == np.inf:
            return 0.0
        if self.precision == "auto" and versions[0].most_rows() < _MIN_FLOAT32_ROWS:
            return 0.0
        largest_bound = max((duals.upper - duals.lower).max() for duals in versions)
        is_safe = self.error * largest_bound <= _FLOAT32_LIMIT or self.precision == "float32"
        return self.error if is_safe and 1e-15 < largest_bound < 1e15 else 0.0

    def solve(self, *versions: Duals, by_sign: bool = False, chosen: Array | None = None) -> None:
        """Solves the problems, or only the `chosen` ones. `by_sign` keeps the sum of each sign.

        Versions have the same rows, and share their kernel values.
        """
        self._run(versions, chosen, True, by_sign, self.max_iter)
        if len(versions) > 1 and len(parted := np.flatnonzero(versions[0].status == "parted")):
            self._run(versions, parted.astype(np.int32), False, by_sign, self.max_iter)
        for duals in versions:
            self._report(duals)

    def attempt(
        self, duals: Duals, aims: float | Array, chosen: Array | None = None, limit: float = np.inf
    ) -> Array:
        """Solves to their aims the problems that SMO finds easy, of all or of the `chosen` ones.

        Returns the others' numbers, and resets them.
        """
        start, tol = duals.beta.copy(), duals.tol
        if chosen is None:
            duals.known[:] = duals.scores[:] = 0
        duals.tol = np.full(len(tol), aims)
        n_rows = duals.most_rows()
        per_row = min(
            max(_TRIAL_ITERATIONS, n_rows / 10, self.row_size / 3), _MOST_TRIAL_ITERATIONS
        )
        self._run(
            (duals,), chosen, True, False, int(duals.n_iter.max() + min(limit, per_row * n_rows))
        )
        duals.tol = tol
        rounding = _FLOAT64_ROUNDING * self.kernel_bound * duals.sums(np.abs(duals.beta))
        is_done = (duals.status == "converged") & (rounding < tol / 1000)
        is_hard = ~is_done & (duals.status != "interrupted")
        duals.intercept[is_hard] = 0
        np.copyto(duals.beta, start, where=duals.spread(is_hard))
        return is_hard.nonzero()[0]

    def _run(
        self,
        versions: tuple[Duals, ...],
        chosen: Array | None,
        together: bool,
        by_sign: bool,
        max_iter: int,
    ) -> None:
        if (
            self._may_tabulate
            and has_many_small_pairs(versions[0])
            and not self._rounding_error(versions)
        ):
            self._tabulate()
        solver = _core.Smo(
            self.points,
            versions,
            chosen,
            together,
            rounding_error=self._rounding_error(versions),
            typical_norm=typical_norm(self.form, self.points) if self.error < np.inf else 0,
            kernel_bound=self.kernel_bound,
            cache_bytes=self.cache_bytes,
            max_iter=2**62 if max_iter < 0 else max_iter,
            shrinking=self.shrinking,
            groups_by_sign=by_sign,
            n_threads=self.training.n_threads,
        )
        self.training.run(solver, "KKT violation", lambda: self._copying_seconds(versions[0]))
        solver.write_results()
        for duals in versions:
            duals.known[:] = duals.coef()

    def _copying_seconds(self, duals: Duals) -> float:
        return min(np.count_nonzero(duals.beta), self.n_rows) * self.row_size * _COPY_SECONDS

    def _report(self, duals: Duals) -> None:
        statuses = duals.status.tolist()
        if "diverged" in statuses:
            raise ValueError("The solver overflowed: C, the weights or the data are too large.")
        if "max_iter" in statuses:
            at = statuses.index("max_iter")
            self.training.complain(
                f"stopped at max_iter={self.max_iter} with a KKT violation of "
                f"{duals.violation[at]:.2g}, above tol={duals.tol[at]:g}. Raise max_iter, or scale "
                "the data."
            )
        if "stalled" in statuses:
            at = statuses.index("stalled")
            self.training.complain(
                f"stalled with a KKT violation of {duals.violation[at]:.2g} "
                f"(tol={duals.tol[at]:g}): the problem is too ill-conditioned, with kernel values "
                f"up to {self.kernel_bound:.2g} and coefficients up to "
                f"{np.abs(duals.beta).max():.2g}. Scale the data, lower C, gamma or degree, or "
                "raise tol."
            )
