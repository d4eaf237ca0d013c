"""Fits a linear machine to a Dask array or frame, whose blocks stay on their workers."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from fastml._cluster.blocks import without_rows
from fastml._cluster.newton import ClusterNewton, Solution
from fastml._cluster.partitions import Partitions, ReadTargets, partition
from fastml._cluster.passes import Pose
from fastml._cluster.workers import Workers, dask_workers
from fastml._labels import check_labels, find_classes, require_two_classes, weigh_numbered
from fastml._solvers.problems import Loss, Objective, Status
from fastml._training import Training
from fastml._typing import Array, Data
from fastml._validation import check_targets
from fastml.svm._linear_task import Earlier, OneVsRest, attributes_of, objective_of
from fastml.svm._scales import costs_of_rows, level_of


def _refuse(setting: str, remedy: str) -> None:
    raise ValueError(
        f"{setting} cannot be distributed over a Dask array or frame. Use {remedy}, or collect "
        "the data with X.compute()."
    )


def _costs(C: float, weights: Array | None, n_rows: int) -> Array:
    return np.full(n_rows, float(C)) if weights is None else C * weights


def _read_labels(y: Array, weights: Array | None) -> tuple[Any, Any]:
    """Reports the block's classes, and the weight of each."""
    classes, labels = find_classes(check_labels(y, len(y)))
    return (classes, labels), (classes, np.bincount(labels, weights))


def _pose_classes(
    C: float, classes: Array, each: OneVsRest, y: Any, weights: Array | None, numbers: Array
) -> tuple[Array, Array]:
    own_classes, labels = y
    places = np.where(np.isin(own_classes, classes), classes.searchsorted(own_classes), -1)
    if not np.array_equal(places, np.arange(len(places))):
        labels = places.astype(np.int32)[labels]
        weights = _costs(1, weights, len(labels)) * (labels >= 0)
    return each.pose(labels, _costs(C, weights, len(labels)), numbers)


def _read_targets(y: Array, weights: Array | None) -> tuple[Any, Any]:
    """Reports a typical target, if any counts."""
    y = check_targets(y, len(y), multi_output=False)
    return y, level_of(y, weights) if weights is None or weights.any() else np.nan


def _pose_targets(
    C: float, level: float, y: Array, weights: Array | None, numbers: Array
) -> tuple[Array, Array]:
    return y - level, _costs(C, weights, len(y))


def _partition(
    machine: Any,
    workers: Workers,
    data: tuple[Data, Data, Data],
    objective: Objective,
    read: ReadTargets,
) -> Partitions:
    validate_data(machine, without_rows(data[0]), skip_check_array=True)
    partitions = partition(workers, data, read, may_shift=objective.intercept_scaling is None)
    costs_of_rows(machine.C, np.array([partitions.largest_weight]), 1)  # checks their range
    return partitions


def _complaint(machine: Any, solutions: list[Solution]) -> str | None:
    short = [each for each in solutions if each.status in (Status.MAX_ITER, Status.STALLED)]
    if not short:
        return None
    worst = max(short, key=lambda each: each.relative_gap)
    state = f"with a duality gap of {worst.relative_gap:.2g} (tol={machine.tol:g})"
    if worst.status == Status.MAX_ITER:
        return f"stopped at max_iter={machine.max_iter} {state}. Raise max_iter, or scale X."
    return f"stalled {state}: the problem is too ill-conditioned. Scale X, lower C, or raise tol."


def _solve(
    machine: Any,
    training: Training,
    newton: ClusterNewton,
    constants: Array,
    level: float,
    earlier: Earlier | None,
) -> None:
    """Sets the fitted attributes. `level` has been subtracted from the targets, and `constants`
    are the intercepts of problems on which time runs out before the first step."""
    shift, has_intercept = newton.data.shift, newton.objective.intercept_scaling != 0
    starts = np.zeros((len(constants), len(shift) + 1))
    if earlier is not None and earlier.coef.shape == starts[:, :-1].shape:
        starts[:, :-1], starts[:, -1] = earlier.coef, earlier.intercepts - level
        starts[:, -1] += earlier.coef @ shift
    solutions = newton.solve(starts, machine.tol, machine.max_iter)
    weights, n_iter, objective, gap, status = map(np.array, zip(*solutions))
    if (status == Status.DIVERGED).any() or not np.isfinite(weights).all():
        raise ValueError("The solver overflowed: C, the weights or the data are too large.")
    if has_intercept:
        is_unbegun = (status == Status.UNFINISHED) & ~weights.any(1)
        weights[is_unbegun, -1] = constants[is_unbegun]
        objective[is_unbegun] = gap[is_unbegun] = np.nan
    training.complain(_complaint(machine, solutions))
    coef = weights[:, :-1].copy()
    intercepts = (weights[:, -1] - (coef * shift).sum(1) + level) * has_intercept
    found = attributes_of(newton.objective, coef, intercepts, n_iter, objective, gap)
    vars(machine).update(found, _multipliers=None)


def _fit_classes(
    machine: Any,
    training: Training,
    data: tuple[Data, Data, Data],
    objective: Objective,
    earlier: Earlier | None,
) -> None:
    if machine.probability:
        _refuse("probability=True", "probability=False")
    if objective.loss is Loss.CRAMMER_SINGER:
        _refuse("multi_class='crammer_singer'", "multi_class='ovr'")
    if objective.is_l1:  # Newton's method alone too often stalls on it
        _refuse("penalty='l1'", "penalty='l2'")
    with dask_workers(training.n_threads) as workers:
        partitions = _partition(machine, workers, data, objective, _read_labels)
        # Each class of each block stands for its rows, with their total weight.
        y, totals = map(np.concatenate, zip(*partitions.reports))
        classes, labels = find_classes(check_labels(y, len(y)))
        require_two_classes(classes)
        classes, factors, labels = weigh_numbered(classes, labels, totals, machine.class_weight)
        machine.classes_, each = classes, OneVsRest(factors)
        heavier = [
            np.sign(np.vdot(*each.pose(labels, totals * (labels >= 0), number)))
            for number in np.arange(each.n_problems)[:, None]
        ]
        pose: Pose = partial(_pose_classes, machine.C, classes, each)
        newton = ClusterNewton(workers, partitions, objective, pose, training)
        _solve(machine, training, newton, np.array(heavier), 0.0, earlier)


def _fit_targets(
    machine: Any,
    training: Training,
    data: tuple[Data, Data, Data],
    objective: Objective,
    earlier: Earlier | None,
) -> None:
    with dask_workers(training.n_threads) as workers:
        partitions = _partition(machine, workers, data, objective, _read_targets)
        level = np.nanmedian(partitions.reports) if objective.intercept_scaling is None else 0.0
        pose = partial(_pose_targets, machine.C, level)
        newton = ClusterNewton(workers, partitions, objective, pose, training)
        _solve(machine, training, newton, np.zeros(1), level, earlier)


def fit_on_cluster(
    machine: Any, training: Training, X: Data, y: Data, sample_weight: Data, earlier: Earlier | None
) -> None:
    """Gives the machine its fitted attributes."""
    objective = objective_of(machine)
    fit = _fit_targets if objective.loss is Loss.TUBE else _fit_classes
    fit(machine, training, (X, y, sample_weight), objective, earlier)
