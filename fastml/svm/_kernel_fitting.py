"""One call of `fit` on a kernel machine, from its input to its attributes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin

from fastml._base import Estimator
from fastml._models.attributes import Attributes, refreshed
from fastml._solvers.driver import NO_SHORTFALL, Shortfall
from fastml._solvers.problems import Loss, Problems, Solutions, Status
from fastml._solvers.starts import start_from_cheaper, warm_start
from fastml._statistics import dense
from fastml._training import Training
from fastml._typing import Array, Data, Matrix
from fastml._validation import check_matrix, check_samples, check_weights, seed_from
from fastml.svm import _figures
from fastml.svm._kernel_task import KernelTask, Settings
from fastml.svm._pairs import Pairs
from fastml.svm._probability import fit_sigmoids
from fastml.svm._scales import score_units, target_spread
from fastml.svm._stand_in import StandIn
from fastml.svm._task import Solved

# Shares of a precomputed kernel's largest value: the asymmetry that is no rounding, and that which
# changes the model enough to be told.
_SLIGHT_ASYMMETRY, _GREAT_ASYMMETRY = 1e-6, 1e-2
_ROWS_TESTED_FOR_SYMMETRY = 24
# An infinite C in regression rises from this, in units of the targets and the kernel, by that
# factor and that many times.
_FIRST_COST, _COST_GROWTH, _COST_STEPS = 1e3, 100, 7


def loss_of(machine: Estimator) -> Loss:
    if isinstance(machine, ClassifierMixin):
        return Loss.HINGE
    return Loss.TUBE if isinstance(machine, RegressorMixin) else Loss.ONE_CLASS


def calibrates(machine: Estimator) -> bool:
    probability = getattr(machine, "probability", False)
    return probability != "deprecated" and bool(probability)


def kernel_input(
    machine: Estimator, X: Data, objects: Data, n_threads: int, reset: bool = False
) -> Matrix:
    """The checked samples, or for a callable kernel their values against the training objects."""
    kernel = vars(machine)["kernel"]
    if callable(kernel):
        return check_matrix(np.asarray(dense(kernel(X, objects))), "the kernel's result", n_threads)
    if kernel == "precomputed" and sparse.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported; pass a dense array.")
    return check_samples(machine, X, n_threads, reset=reset)


def _symmetric(gram: Array, training: Training) -> Array:
    """The dual objective depends only on a kernel matrix's symmetric part."""
    if gram.shape[0] != gram.shape[1]:
        raise ValueError(f"Precomputed matrix must be a square matrix, got shape {gram.shape}.")
    tested = slice(None, None, 1 if len(gram) < 500 else len(gram) // _ROWS_TESTED_FOR_SYMMETRY)
    asymmetry, size = np.abs(gram[tested] - gram[:, tested].T).max(), np.abs(gram[tested]).max()
    if asymmetry > _GREAT_ASYMMETRY * size:
        training.complain(
            f"was given a kernel matrix that is not symmetric: K and K.T differ by {asymmetry:.2g} "
            "or more. It was fitted to their mean. Check the order of its rows and columns."
        )
    return gram if asymmetry <= _SLIGHT_ASYMMETRY * size else np.add(gram, gram.T, order="C") / 2


def _warm_start(
    task: KernelTask, earlier: Attributes, pairs: Pairs, problems: Problems
) -> Solutions:
    """From the coefficients of an earlier fit to as many rows and classes, scaled to the new C."""
    growth = task.settings.C / earlier["_fitted_cost"]
    coef = np.zeros((earlier["dual_coef_"].shape[0], task.X.shape[0]))
    coef[:, earlier["support_"]] = dense(earlier["dual_coef_"]) * (
        growth if 0 < growth < np.inf else 1
    )
    weights, model = earlier["_linear_coef"], None
    if task.rows.is_linear and weights is not None and weights.shape[1] == task.X.shape[1]:
        at = pairs.numbers
        model = task.rows.inwards(
            task.sign * weights[at], task.sign * earlier["intercept_"][at] - task.level
        )
    return warm_start(task.rows, problems, task.sign * coef[pairs.lines, pairs.rows], model)


def _as_soft_margin(task: KernelTask, solved: Solved, training: Training) -> Solved:
    """A nu classifier's solutions as those of SVC, whose free support vectors score 1 and -1."""
    pairs, problems, solutions = solved
    factors = 1.0 / np.where(solutions.margins > 0.0, solutions.margins, 1.0)
    if len(flat := solutions.are(Status.NO_MARGIN).nonzero()[0]):
        factors[flat] = (problems.sizes / problems.totals)[flat]
    each, objective = problems.spread(factors), problems.objective._replace(nu=None)
    problems = replace(problems, objective=objective, costs=problems.costs * each)
    problems = problems.with_units(score_units(problems, task.rows.kernel_bound))
    solutions = solutions.scaled(problems, factors)
    solutions = solutions._replace(
        margins=np.ones(len(factors)),
        objective=solutions.squared_norm / 2 - problems.sums(np.abs(solutions.coef)),
        gap=solutions.gap * factors**2,
    )
    if len(flat):
        training.complain(
            f"found no margin between two of the classes: nu={task.settings.nu} is below the share "
            "of their rows that overlap. They were given the machine of SVC(C=1) instead. Raise nu."
        )
        instead = task.solve(pairs, problems.take(flat), None, training).solutions
        solutions = solutions.replaced(problems, flat, instead.with_status(Status.NO_MARGIN))
    return Solved(pairs, problems, solutions)


def _enclosing(solved: Solved) -> Solved:
    """Moves one class's boundary, within the tolerance, so that the rows on it count as inside.

    Left to rounding, half of them would be outliers, and more than a share nu in all.
    """
    pairs, problem, solution = solved
    if not solution.all_are(Status.CONVERGED):
        return solved
    level, unit = -solution.intercepts.item(), problem.units.item()
    lowest = float(np.minimum.reduce(solution.scores[solution.coef < problem.costs], initial=level))
    unit = min(max(abs(lowest), unit / 1000), unit)
    intercepts = np.array([problem.tol * unit / 20 + 1e-14 * abs(lowest) - lowest])
    return Solved(pairs, problem, solution._replace(intercepts=intercepts))


def _hard_tube(task: KernelTask, training: Training) -> Solved:
    """Regression with an infinite C: it rises until no coefficient is at its bound."""
    pairs, problem = next(
        task.pose(1.0, None if task.weights is None else 1.0 * (task.weights > 0))
    )
    growth = _FIRST_COST * (target_spread(problem)[0] or 1) / (task.rows.kernel_bound or 1)
    best, start = None, None
    for _ in range(_COST_STEPS):
        problem = replace(problem, costs=problem.costs * growth)
        solved = task.solve(pairs, problem, start, training)
        if not solved.solutions.are(Status.CONVERGED):
            break
        if (np.abs(solved.solutions.coef) < problem.costs).all():
            return solved
        best, growth = solved, _COST_GROWTH
        start = start_from_cheaper(problem, solved.solutions, growth)
    training.complain(
        "found no function that keeps every error within epsilon, as C=inf asks, and kept the one "
        "of the largest C that it could solve. Use a finite C, or raise epsilon."
    )
    return (
        solved
        if best is None
        else best._replace(solutions=best.solutions.with_status(Status.STALLED))
    )


def _fitted(
    task: KernelTask, training: Training, earlier: Attributes | None, seed: int | None
) -> Attributes:
    """The attributes of the task's machine, with probabilities unless `seed` is None."""
    C, loss, n_pairs = task.settings.C, task.objective.loss, len(task.pairing)
    sigmoids = {} if seed is None else {"probA_": -np.ones(n_pairs), "probB_": np.zeros(n_pairs)}
    shortfalls: list[Shortfall] = [NO_SHORTFALL]

    def batches() -> Iterator[Solved]:
        if loss is Loss.TUBE and np.inf == C:
            yield _hard_tube(task, training)
            return
        for pairs, problems in task.pose(C, task.weights):
            training.begin_part(pairs.numbers.start / n_pairs, pairs.numbers.stop / n_pairs)
            start = earlier and _warm_start(task, earlier, pairs, problems)
            solved = task.solve(pairs, problems, start or None, training)
            shortfalls.append(task.shortfall(solved))
            if loss is Loss.ONE_CLASS:
                solved = _enclosing(solved)
            elif task.objective.seeks_margin:
                solved = _as_soft_margin(task, solved, training)
            if seed is not None:
                for kept, found in zip(
                    sigmoids.values(), fit_sigmoids(task, solved, seed, training)
                ):
                    kept[pairs.numbers] = found
            yield solved
            if training.timed_out:
                return

    attributes = task.keep(C, batches())
    training.complain(max(shortfalls, key=lambda each: each.distance).complaint)
    return attributes | sigmoids


def _in_time(task: KernelTask, training: Training, seed: int | None) -> Attributes:
    """Those of the whole fit, or if that is cut short early, of a subsample's."""
    stand_in = StandIn(task, training, partial(_fitted, earlier=None, seed=seed))
    try:
        attributes = _fitted(task, training, None, seed)
    finally:
        training.on_slice = None
    if stand_in.attributes is None or not stand_in.is_better():
        return attributes
    training.stopped_model = f"that of a subsample of {stand_in.n_rows:,} rows"
    return stand_in.attributes | {"_figures": _figures.Figures(len(task.pairing)), "fit_status_": 1}


def fit_machine(
    machine: Estimator,
    training: Training,
    X: Data,
    y: Data,
    sample_weight: Data,
    wants_unfinished: bool = True,
) -> None:
    """Gives the machine its fitted attributes. Without `wants_unfinished`, no time is spent on
    making a good model of a fit that is cut short."""
    state, settings, loss = machine.__dict__, Settings.of(machine), loss_of(machine)
    earlier = refreshed(state).copy() if state["warm_start"] and "_model" in state else None
    objects = {"_training_objects": X} if callable(settings.kernel) else {}
    X = kernel_input(machine, X, X, training.n_threads, reset=True)
    if objects or settings.kernel == "precomputed":
        X = _symmetric(X, training)
    weights = check_weights(sample_weight, X.shape[0])
    task = KernelTask(settings, loss, X, y, weights, training.n_threads)
    if earlier and (earlier["shape_fit_"][0], len(earlier["n_support_"])) != (
        X.shape[0],
        len(task.classes),
    ):
        earlier = None
    seed = seed_from(state["random_state"]) if calibrates(machine) else None
    # A subsample's model would be no step towards the whole for a later, warm fit.
    is_plain = not (state["warm_start"] or task.rows.is_linear or np.inf == settings.C)
    if training.deadline < np.inf and is_plain and wants_unfinished:
        attributes = _in_time(task, training, seed)
    else:
        attributes = _fitted(task, training, earlier, seed)
    for name in (*_figures.NAMES, "_training_objects", "_is_from_libsvm"):
        state.pop(name, None)
    state.update(attributes | objects)
