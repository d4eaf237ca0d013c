"""Judges the kernel machines by their optimality (KKT) conditions, in float64."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from bench.audit import checks
from bench.audit.cases import Case
from bench.audit.checks import EPSILON, Wrong, dense, require_at_most

_BLOCK_VALUES = 1 << 21


def _sum_rounding(coef: np.ndarray) -> float:
    """The error of a sum of rows with these coefficients, as a share of its terms' sizes."""
    return EPSILON * (16 + 2 * np.sqrt(np.count_nonzero(coef)))


class Kernel:
    def __init__(self, case: Case, model: Any) -> None:
        self.name, self.coef0, self.degree = model.kernel, model.coef0, model.degree
        self.gamma, self.X = model.gamma, case.X
        if self.gamma == "scale":
            mean = np.average(case.X.mean(1), weights=case.weights)
            variance = np.average(((case.X - mean) ** 2).sum(1), weights=case.weights)
            self.gamma = 1 / variance if variance > 1e-30 * mean**2 else 1.0
        # Where the coefficients sum to zero, the origin is ours to choose.
        self.centre = np.zeros(case.X.shape[1])
        if self.name == "linear" and case.estimator != "OneClassSVM":
            self.centre = np.median(case.X, 0)
            self.X = case.X - self.centre

    def __call__(self, X: np.ndarray, Z: np.ndarray) -> np.ndarray:
        if self.name in ("rbf", "laplacian"):
            metric = "sqeuclidean" if self.name == "rbf" else "cityblock"
            return np.exp(-self.gamma * cdist(X, Z, metric))
        if self.name == "linear":
            return X @ Z.T
        argument = self.gamma * X @ Z.T + self.coef0
        return argument**self.degree if self.name == "poly" else np.tanh(argument)

    def times(self, rows: np.ndarray, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """K coef over these rows, and how far rounding leaves each value open."""
        X, vectors, coef = self.X[rows], self.X[rows[coef != 0]], coef[coef != 0]
        if self.name == "linear":
            sizes = np.linalg.norm(X, axis=1) * (np.abs(coef) @ np.linalg.norm(vectors, axis=1))
            return X @ (coef @ vectors), _sum_rounding(coef) * sizes
        products, sizes = np.zeros((2, len(rows)))
        step = _BLOCK_VALUES // max(len(coef), 1)
        for block in (slice(first, first + step) for first in range(0, len(rows), step)):
            values = self(X[block], vectors)
            products[block], sizes[block] = values @ coef, np.abs(values) @ np.abs(coef)
        return products, 16 * EPSILON * sizes

    def bound(self) -> float:
        """No value is larger."""
        if self.name not in ("linear", "poly"):
            return 1.0
        longest = np.square(self.X + self.centre).sum(1).max()
        return (
            longest if self.name == "linear" else (self.gamma * longest + self.coef0) ** self.degree
        )


class Machine(NamedTuple):
    """One problem of a model, with scores that are positive where the targets are."""

    number: int
    rows: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    coef: np.ndarray
    sign: float  # that turns the model's public attributes this way


def machines_of(case: Case, model: Any) -> Iterator[Machine]:
    coef = np.zeros((model.dual_coef_.shape[0], len(case.y)))
    coef[:, model.support_] = dense(model.dual_coef_)
    weights = case.row_weights
    if not hasattr(model, "classes_"):
        rows = np.flatnonzero(weights)
        targets = case.y[rows] * float(case.is_regression)
        yield Machine(0, rows, targets, weights[rows], coef[0, rows], 1)
        return
    weights = weights * checks.class_factors(case)[case.y]
    sign = -1 if len(model.classes_) == 2 else 1
    for number, (i, j) in enumerate(combinations(range(len(model.classes_)), 2)):
        rows = np.flatnonzero(np.isin(case.y, (i, j)) & (weights > 0))
        is_first = case.y[rows] == i
        own = np.where(is_first, coef[j - 1, rows], coef[i, rows])
        yield Machine(number, rows, 2.0 * is_first - 1, weights[rows], sign * own, sign)


def _limits(case: Case, model: Any, machine: Machine) -> tuple[np.ndarray, np.ndarray]:
    if case.estimator == "NuSVC":
        cost = np.abs(machine.coef).sum() / (model.nu * machine.weights.sum())
    else:
        cost = 1e100 if case.estimator == "HardMarginSVC" else getattr(model, "C", 1.0)
    bounds = cost * machine.weights
    if case.is_regression:
        return -bounds, bounds
    return -bounds * (machine.targets < 0), bounds * (machine.targets >= 0)


def _require_feasible(case: Case, model: Any, machine: Machine) -> None:
    coef, (lower, upper) = machine.coef, _limits(case, model, machine)
    size, total_weight = np.abs(coef).sum(), machine.weights.sum()
    beyond = np.maximum(coef - upper, lower - coef) / np.maximum(upper - lower, 1e-300)
    require_at_most("a coefficient's excess over its bound", beyond.max(), 1e-9)
    total = model.nu * total_weight if case.estimator == "OneClassSVM" else 0
    require_at_most("the error in the coefficients' sum", abs(coef.sum() - total), 1e-9 * size)
    if case.estimator == "NuSVR":
        require_at_most(
            "the coefficients' size", size, model.C * model.nu * total_weight * 1.000001
        )


def _violation(
    case: Case, model: Any, machine: Machine, errors: np.ndarray, rounding: np.ndarray
) -> float:
    """How far an error, target less score, lies from those that its coefficient allows."""
    coef, (lower, upper) = machine.coef, _limits(case, model, machine)
    margin = 1e-9 * np.minimum(upper - lower, np.abs(coef).max())
    can_rise, can_fall = coef < upper - margin, coef > lower + margin
    high, low = errors - rounding, errors + rounding

    def worst(epsilon: float) -> float:
        too_high = (high - np.where(coef >= 0, epsilon, -epsilon)).max(initial=0, where=can_rise)
        too_low = (np.where(coef > 0, epsilon, -epsilon) - low).max(initial=0, where=can_fall)
        return max(too_high, too_low)

    if case.estimator != "NuSVR":
        return worst(getattr(model, "epsilon", 0))
    # The tube's width is not public. It is 0 unless the coefficients use up what nu allows.
    is_spent = np.abs(coef).sum() > model.C * model.nu * machine.weights.sum() * (1 - 1e-6)
    return checks.least_over_intercepts(worst, 0, np.abs(errors).max()) if is_spent else worst(0)


def target_unit(case: Case) -> float:
    spread = np.sqrt(np.cov(case.y, aweights=case.weights, ddof=0))
    return float(max(min(1.0, spread), 1e-6 * spread) or 1.0)


def _unit(case: Case, model: Any, kernel: Kernel, machine: Machine) -> float:
    """The size in which `tol` is meant: 1, unless the targets or the scores are far from it."""
    reach = kernel.bound() * np.abs(machine.coef).sum()
    if case.is_regression:
        return target_unit(case)
    level = abs(model.intercept_[0]) * (case.estimator == "OneClassSVM")
    return max(min(1.0, reach) or 1.0, 1e-6 * level, 1e-9 * (case.estimator == "SVC"))


def _dual_objective(
    case: Case, model: Any, kernel: Kernel, machine: Machine
) -> tuple[float, float]:
    products, rounding = kernel.times(machine.rows, machine.coef)
    sizes = np.abs(machine.coef)
    targets = machine.targets - case.is_regression * np.median(machine.targets)
    value = machine.coef @ (products / 2 - targets) + getattr(model, "epsilon", 0) * sizes.sum()
    return value, sizes @ rounding + 1e-9 * (abs(value) + sizes @ np.abs(machine.targets))


def _judge_machine(
    case: Case, model: Any, kernel: Kernel, machine: Machine, scores: np.ndarray, has_warned: bool
) -> None:
    products, rounding = kernel.times(machine.rows, machine.coef)
    intercept = machine.sign * model.intercept_[machine.number]
    squared_norm, tol = machine.coef @ products, model.tol * _unit(case, model, kernel, machine)
    noise = 8 * EPSILON * (np.abs(machine.targets) + min(abs(intercept), 1e10))
    if kernel.name == "linear":
        w = machine.sign * dense(model.coef_)[machine.number]
        squared_norm, intercept = w @ w, intercept + kernel.centre @ w
        noise = noise + 8 * EPSILON * np.abs(case.X[machine.rows]) @ np.abs(w)
        if not has_warned:
            # Rows far from the origin lose digits in any sum of them.
            far = _sum_rounding(machine.coef) * np.abs(machine.coef).sum() * np.abs(kernel.centre)
            excuse = rounding + np.abs(kernel.X[machine.rows]) @ far
            apart = np.abs(kernel.X[machine.rows] @ w - products) - excuse
            require_at_most("the distance of coef_'s scores from dual_coef_'s", apart.max(), tol)
        products, rounding = kernel.X[machine.rows] @ w, 0 * rounding
    # Distances are expanded into norms and products, which costs a few more digits.
    apart = np.abs(products + intercept - scores) - 256 * rounding - noise
    require_at_most(
        "the scores' distance from the attributes'",
        apart.max(),
        0.02 * tol + 1e-9 * np.abs(products).max(),
    )

    errors, rounding = machine.targets - products - intercept, rounding + noise
    signs = None if case.is_regression else machine.targets
    costs = getattr(model, "C", 1.0) * machine.weights
    has_known_loss = case.estimator in ("SVC", "SVR")

    def loss(errors: np.ndarray) -> float:
        return costs @ checks.slack(errors, signs, getattr(model, "epsilon", 0))

    if has_warned:
        if has_known_loss:
            checks.require_suitable_intercept(loss, machine.targets, errors, costs @ rounding)
        return
    _require_feasible(case, model, machine)
    violation = _violation(case, model, machine, errors, rounding.clip(max=max(tol, 1e-12)))
    require_at_most("the KKT violation", violation, 1.1 * tol)
    if not (has_known_loss and case.is_convex):
        return
    primal = squared_norm / 2 + loss(errors) - costs @ rounding
    constant = checks.constant_loss(loss, machine.targets)
    require_at_most(
        "the objective beside the constant model's", primal, constant * (1 + 1.1 * model.tol)
    )
    dual, doubt = _dual_objective(case, model, kernel, machine)
    reported = np.ravel(model.objective_)[machine.number]
    require_at_most("the error of objective_", abs(reported - dual), 2e-5 * abs(dual) + doubt)
    if kernel.name == "linear":
        require_at_most("the duality gap", primal + dual - doubt, 1.1 * model.tol * primal.clip(0))


def judge(case: Case, model: Any, peer: Any, has_warned: bool) -> None:
    kernel, scores = Kernel(case, model), checks.scores_of(model, case.samples())
    machines = list(machines_of(case, model))
    for machine in machines:
        own = machine.sign * scores[machine.rows, machine.number]
        _judge_machine(case, model, kernel, machine, own, has_warned)
    if peer is None or has_warned or not case.is_convex or case.estimator == "NuSVC":
        return
    for pair in zip(machines, machines_of(case, peer)):
        (ours, doubt), (theirs, more) = (
            _dual_objective(case, model, kernel, each) for each in pair
        )
        # With a KKT violation of tol, a move of the coefficients gains at most tol times its size.
        gain = (
            model.tol
            * _unit(case, model, kernel, pair[0])
            * np.abs(pair[0].coef - pair[1].coef).sum()
        )
        # Coefficients whose sum is off gain that error times the intercept.
        level = model.intercept_[pair[0].number] - case.is_regression * np.median(pair[0].targets)
        gain += abs(level * (pair[0].coef.sum() - pair[1].coef.sum()))
        require_at_most(
            "the dual objective beside scikit-learn's", ours, theirs + gain + doubt + more
        )


def hull_distance(case: Case, model: Any, rows: np.ndarray, coef: np.ndarray) -> float:
    """Between the weighted means of the two signs in feature space, as a share of its radius."""
    kernel = Kernel(case, model)
    coef = 2 * coef / np.abs(coef).sum()
    radius = np.square(kernel.X).sum(1).max() if kernel.name == "linear" else kernel.bound()
    return float(np.sqrt(max(coef @ kernel.times(rows, coef)[0], 0) / (radius or 1)))


def require_proof_of_overlap(case: Case, model: Any, error: Any) -> None:
    """A NotSeparableError's weights must give a point that lies in both classes' hulls."""
    signs = 1.0 * (case.y == error.classes[0]) - (case.y == error.classes[1])
    if error.weights.min() < 0 or abs(signs @ error.weights) > 1e-6:
        raise Wrong("the proof's weights are not those of two means")
    distance = hull_distance(case, model, np.arange(len(signs)), signs * error.weights)
    require_at_most("the distance between the proof's two points", distance, 1e-6)
