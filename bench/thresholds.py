"""Times both sides of each threshold in fastml/_solvers/routes.py and rows.py.

python -m bench.thresholds [NAME ...]

One input, just at the threshold, is fitted with the constant lowered and with it raised. A ratio
near 1 says that the threshold is well placed, and one far from 1 which way to move it. A trial, or
a limit on one, is a wager: its input shows what a win or a loss is worth, not how often each comes.
"""

import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from scipy import sparse

from bench.results import record
from bench.synthetic import problem_for
from bench.timing import best_time
from fastml import SVC, SVR, HardMarginSVC, LinearSVC, _core
from fastml._solvers import routes, rows

SECONDS_PER_TURN, TURNS = 0.4, 3
#: The constants that choose nothing: no limit, a fact of float32, the work between two checks
#: of the clock, and a limit on memory.
NOT_THRESHOLDS = {"NO_LIMIT", "FLOAT32_ROUNDING", "BLOCK_COST", "MAX_DENSIFIED_VALUES"}


class Case(NamedTuple):
    model: Any
    n_rows: float
    n_columns: float
    n_classes: int = 2
    #: Below 1, the rows are sparse.
    density: float = 1.0
    change: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda X, y: X
    #: The constant is divided and multiplied by this.
    factor: float = 2


def shifted(offset: float) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    return lambda X, y: X + offset


def apart(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return X + y[:, None]


def of_variance(total: float) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    return lambda X, y: X * np.sqrt(total / X.var(0).sum())


def in_groups(count: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    return lambda X, y: np.hstack([X, 5 * np.eye(count)[np.arange(len(X)) % count]])


def unscaled(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return X * np.logspace(-1, 3, X.shape[1])


def few_large(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return X * 10 / np.arange(1, X.shape[1] + 1)


def correlated(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Neighbouring columns are alike, as pixels are. Coordinate descent finds that hard."""
    return (X + np.roll(X, 1, 1) + np.roll(X, 2, 1)) / np.sqrt(X.shape[1])


def sparse_break_even(n_columns: int) -> Case:
    n_vectors = n_columns / _core.float32_lanes()
    row_size = rows.SPARSE_BASE_VALUES + rows.SPARSE_VALUES_PER_VECTOR * n_vectors
    return Case(SVC(), 3000, n_columns, density=row_size / n_columns)


def cases() -> dict[str, Case]:
    """For each threshold, an input on which it alone decides."""
    hinge, linear, hard = LinearSVC(loss="hinge"), SVC(kernel="linear"), HardMarginSVC()
    joint = LinearSVC(multi_class="crammer_singer")
    wide = Case(LinearSVC(C=10, loss="hinge"), 2000, 1000, change=correlated)
    n_classes = int(np.ceil(0.5 + np.sqrt(0.25 + 2 * routes.TABLE_PAIRS)))
    exact, narrow = SVC(precision="float64"), SVC(C=10, gamma=1)
    return {
        "MIN_FLOAT32_ROWS": Case(SVC(), routes.MIN_FLOAT32_ROWS, 20),
        "TABLE_PAIRS": Case(exact, 80 * n_classes, 300, n_classes),
        "TABLE_PAIR_ROWS": Case(exact, 5 * routes.TABLE_PAIR_ROWS, 300, 10),
        "TABLE_ROW_SIZE": Case(exact, 1000, routes.TABLE_ROW_SIZE, 20),
        "TABLE_ROWS": Case(linear, routes.TABLE_ROWS, 1000, change=apart),
        "TABLE_REGRESSION_ROWS": Case(SVR(precision="float64"), routes.TABLE_REGRESSION_ROWS, 300),
        "MIN_SKIPPING_ROWS": Case(narrow, routes.MIN_SKIPPING_ROWS, 3, change=in_groups(8)),
        "MIN_LOCAL_START_ROWS": Case(narrow, routes.MIN_LOCAL_START_ROWS, 3, change=in_groups(8)),
        "CRAWLING_ITERATIONS": Case(SVC(C=1e4), 500, 3, factor=4),
        "CRAWLING_ITERATIONS_PER_ROW": Case(SVC(C=1e3), 8000, 3, factor=4),
        "MIN_SKIPPED_SHARE": Case(narrow, 30_000, 3, change=in_groups(2), factor=1.5),
        "CELL_ROWS": Case(narrow, 50_000, 3, change=lambda X, y: 10 * X, factor=3),
        "MAX_FACTORISED_COLUMNS": Case(hinge, 500, routes.MAX_FACTORISED_COLUMNS, change=few_large),
        "FEW_COLUMNS": Case(hinge, routes.FEW_COLUMNS / 2, routes.FEW_COLUMNS),
        "PASSES_PER_FACTORISATION": Case(
            hinge, 800**2 / routes.PASSES_PER_FACTORISATION, 800, change=correlated
        ),
        "TRIAL_PASSES": wide,
        "FURTHER_PASSES": wide,
        "PROMISING_GAP": wide._replace(factor=10),
        "SMALL_CLASS_SHARE": Case(hinge, 4000, 400, round(1 / routes.SMALL_CLASS_SHARE)),
        "DESCENT_ROWS_PER_COLUMN": Case(hinge, 300 * routes.DESCENT_ROWS_PER_COLUMN, 300, 10),
        "MANY_SHARING": Case(hinge, 20_000, 300, routes.MANY_SHARING, change=of_variance(1)),
        "MAX_TEAM_VARIANCE": Case(
            hinge, 20_000, 300, 10, change=of_variance(routes.MAX_TEAM_VARIANCE)
        ),
        "COLUMNS_PER_PASS": Case(hinge, 4000, 400, 10),
        "NEWTON_STEPS": Case(LinearSVC(C=1e4, loss="hinge"), 3000, 100, change=unscaled, factor=10),
        "JOINT_PASSES": Case(joint, 2000, 20, 5, change=unscaled),
        "FEW_ROWS": Case(linear, 5 * routes.FEW_ROWS, 20, 10),
        "MAX_LONG_ROWS": Case(linear, routes.MAX_LONG_ROWS, 400, change=apart),
        "LONG_ROW_SIZE": Case(linear, 2 * routes.LONG_ROW_SIZE, routes.LONG_ROW_SIZE),
        "LONG_ROW_SHARE": Case(linear, 150 / routes.LONG_ROW_SHARE, 150),
        "BRIEF_ROW_SIZE": Case(linear, 2000, routes.BRIEF_ROW_SIZE, change=apart),
        "BRIEF_ITERATIONS": Case(linear, 2000, 2 * routes.BRIEF_ROW_SIZE, change=apart, factor=4),
        "TRIAL_ITERATIONS_PER_ROW": Case(linear, 600, 200, factor=20),
        "TALL_ROWS": Case(hard, routes.TALL_ROWS, 30),
        "TALL_ROWS_PER_COLUMN": Case(hard, 1000 * routes.TALL_ROWS_PER_COLUMN, 1000),
        "HARD_ITERATIONS_PER_COLUMN": Case(hard, 2000, 30),
        "MIN_SPARSE_VALUES": Case(SVC(), rows.MIN_SPARSE_VALUES / 128, 128, density=0.1),
        "MIN_SPARSE_COLUMNS": Case(SVC(), 5000, rows.MIN_SPARSE_COLUMNS, density=0.2),
        "SPARSE_FOR_KERNELS": Case(SVC(), 3000, 40, density=rows.SPARSE_FOR_KERNELS),
        "SPARSE_BASE_VALUES": sparse_break_even(100),
        "SPARSE_VALUES_PER_VECTOR": sparse_break_even(1000),
        "SPARSE_FOR_PASSES": Case(
            hinge,
            20_000,
            100,
            change=lambda X, y: (
                X * (np.abs(X) > np.quantile(np.abs(X), 1 - rows.SPARSE_FOR_PASSES))
            ),
        ),
        "SPARSE_FOR_GRAMS": Case(hinge, 20_000, 100, density=rows.SPARSE_FOR_GRAMS),
        "MIN_QUANTISED_COLUMNS": Case(SVC(), 5000, rows.MIN_QUANTISED_COLUMNS),
        "LARGE_OFFSET": Case(hinge, 50_000, 50, change=shifted(0.8 * rows.LARGE_OFFSET)),
        "MODEST_OFFSET": Case(hinge, 1000, 2000, change=shifted(np.sqrt(rows.MODEST_OFFSET))),
        "MAX_DENSE_WEIGHTS": Case(linear, 1000, rows.MAX_DENSE_WEIGHTS / 45, 10, density=0.005),
    }


def patched(name: str, factor: float) -> ExitStack:
    """Scales the constant in every module that has imported it."""
    value, stack = getattr(routes, name, None) or getattr(rows, name), ExitStack()
    if isinstance(value, tuple):
        scaled = tuple(each * factor for each in value)
    else:
        scaled = type(value)(value * factor)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("fastml.") and vars(module).get(name) is value:
            stack.enter_context(patch.object(module, name, scaled))
    return stack


def time_both_sides(name: str, case: Case) -> None:
    shape = int(case.n_rows), int(case.n_columns)
    X, y = problem_for(case.model, *shape, case.n_classes, case.density)
    X = case.change(X, y) if case.density == 1 else sparse.csr_array(X)

    def seconds(factor: float) -> float:
        with patched(name, factor):
            return best_time(lambda: case.model.fit(X, y), SECONDS_PER_TURN)

    turns = [(seconds(1 / case.factor), seconds(case.factor)) for _ in range(TURNS)]
    lowered, raised = np.min(turns, axis=0)
    figures = {"raised/lowered": raised / lowered, "seconds lowered": lowered, "raised": raised}
    record("thresholds", name, figures | {"shape": shape})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    every_case = cases()
    for threshold in sys.argv[1:] or every_case:
        time_both_sides(threshold, every_case[threshold])
