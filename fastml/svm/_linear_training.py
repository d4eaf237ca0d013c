"""What the linear machines share: their start, and solving their problems in batches."""

from typing import Any

import numpy as np

from fastml._linear import LinearModel
from fastml._parameters import (
    BOOLEAN,
    COMMON,
    NONE,
    POSITIVE,
    RANDOM_STATE,
    integer,
    one_of,
)
from fastml._training import Training
from fastml._typing import Array, Matrix
from fastml._validation import seed_from
from fastml.svm._primal import Objective, PrimalSolver, Problem
from fastml.svm._rules import KERNEL_RULES

# Classes are solved in batches of at most about this many rows, which bounds their memory.
_BATCH_ROWS = 1 << 22

LINEAR_RULES = COMMON | {
    "C": POSITIVE.means(KERNEL_RULES["C"].meaning),
    "tol": POSITIVE.means("The relative duality gap at which the fit ends."),
    "dual": (one_of("auto") | BOOLEAN).means(
        "True starts with coordinate descent on the dual, and False with Newton's method; 'auto' "
        "chooses by the shape of X. All end at the same optimum."
    ),
    "fit_intercept": BOOLEAN.means("Learn an intercept."),
    "intercept_scaling": (NONE | POSITIVE).means(
        "None leaves the intercept free. A number gives the homogeneous form: the intercept is the "
        "weight, penalised as any other, of one more feature with this value."
    ),
    "max_iter": integer(0).means("The most Newton steps and passes of descent, for each problem."),
    "random_state": RANDOM_STATE.means(
        "Seeds the order of coordinate descent. None is a fixed order."
    ),
    "warm_start": BOOLEAN.means(
        "Start from the last solution. The model then keeps a value for each row."
    ),
}


class LinearMachine(LinearModel):
    C: float
    tol: float
    loss: str
    dual: Any
    fit_intercept: bool
    intercept_scaling: float | None
    max_iter: int
    random_state: Any
    warm_start: bool
    _multipliers: list[Array] | None

    def _objective(self, **particulars: Any) -> Objective:
        is_scaled = self.fit_intercept and self.intercept_scaling is not None
        return Objective(
            squared=self.loss.startswith("squared"),
            fit_intercept=self.fit_intercept,
            intercept_penalty=float(self.intercept_scaling or 1) ** -2 if is_scaled else 0.0,
            **particulars,
        )

    def _refuse(self, combination: str) -> None:
        raise ValueError(f"Unsupported set of arguments: {combination} cannot be combined.")

    def _start(self, shape: tuple[int, int]) -> tuple[Array, list[Array] | None]:
        """The weights to start from, a row for each unit, and the multipliers if there are any."""
        weights = np.zeros(shape)
        if not (self.warm_start and "coef_" in vars(self)):
            return weights, None
        coef, intercepts = self._weights()
        if coef.shape != weights[:, :-1].shape:
            return weights, None
        weights[:, :-1], weights[:, -1] = coef, intercepts * self.fit_intercept
        return weights, self._multipliers

    def _solve(
        self,
        training: Training,
        X: Matrix,
        objective: Objective,
        weights: Array,
        earlier: list[Array] | None,
        tasks: Any,
    ) -> None:
        """Trains `weights` in place. `tasks` yields the targets and costs of each of its rows."""
        seed = 0 if self.random_state is None else seed_from(self.random_state)
        solver = PrimalSolver(
            training, X, objective, max_iter=self.max_iter, dual=self.dual, seed=seed
        )
        shape = (
            (X.shape[0], objective.n_joint_classes) if objective.n_joint_classes else (X.shape[0],)
        )
        units = [weights] if objective.n_joint_classes else list(weights)
        if earlier is not None and [each.shape for each in earlier] != [shape] * len(units):
            earlier = None
        batch_size = max(training.n_threads, _BATCH_ROWS // X.shape[0])
        summaries, kept = [], []
        for first in range(0, len(units), batch_size):
            problems = [
                Problem(
                    None,
                    targets,
                    costs,
                    units[unit],
                    np.zeros(shape) if earlier is None else np.array(earlier[unit]),
                    self.tol,
                )
                for unit, (targets, costs) in zip(range(first, len(units))[:batch_size], tasks)
            ]
            for problem in problems if objective.n_joint_classes else ():
                # A row whose class has changed has multipliers of the wrong signs.
                own = problem.multipliers[np.arange(shape[0]), problem.targets.astype(np.intp)]
                problem.multipliers[own < problem.multipliers.max(1)] = 0
            solver.solve(problems)
            summaries += [
                (problem.n_iter, problem.objective, problem.duality_gap) for problem in problems
            ]
            kept += [problem.multipliers for problem in problems if self.warm_start]
        n_iter, self.objective_, self.duality_gap_ = np.array(summaries).T.copy()
        self.n_iter_, self._multipliers = int(n_iter.max()), kept or None
        self.coef_ = weights[:, :-1].copy()
        self.intercept_ = weights[:, -1].copy() if self.fit_intercept else 0.0
