"""Judges LinearSVC and LinearSVR: no model may have an objective lower by more than `tol`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bench.audit import checks, reference
from bench.audit.cases import Case
from bench.audit.checks import EPSILON, require_at_most
from bench.audit.reference import Terms

#: The reference solver gets no problem with more coefficients than this.
_MAX_VALUES = 6e6


class Problem(NamedTuple):
    """Each row costs the largest of ``signs[row, k] @ scores + h[row, k]``, or 0."""

    units: slice  # of the model's rows of weights
    signs: np.ndarray  # (n_rows, n_pieces, n_units)
    h: np.ndarray
    costs: np.ndarray


def _problems(case: Case, model: Any) -> Iterator[Problem]:
    y, costs, ones = case.y, model.C * case.row_weights, np.ones((len(case.y), 1))
    if case.is_regression:
        sides = np.array([1.0, -1.0])
        yield Problem(
            slice(1), -(ones * sides)[..., None], y[:, None] * sides - model.epsilon, costs
        )
        return
    factors, k = checks.class_factors(case), len(model.classes_)
    if k == 2:
        # Crammer and Singer's two rows of weights are half of their difference each.
        doubling = 2 if model.multi_class == "crammer_singer" else 1
        yield Problem(slice(1), (1 - 2.0 * y)[:, None, None], ones, doubling * costs * factors[y])
    elif model.multi_class == "crammer_singer":
        others = (y[:, None] + np.arange(1, k)) % k
        signs = np.eye(k)[others] - np.eye(k)[y][:, None]
        yield Problem(slice(k), signs, np.ones(others.shape), costs * factors[y])
    else:
        for own in range(k):
            signs = np.where(y == own, -1.0, 1.0)[:, None, None]
            weighted = costs * np.where(y == own, factors[own], 1)
            yield Problem(slice(own, own + 1), signs, ones, weighted)


class Objective:
    def __init__(self, case: Case, model: Any) -> None:
        is_joint = getattr(model, "multi_class", "") == "crammer_singer"
        self.is_l1 = getattr(model, "penalty", "") == "l1"
        self.power = 2 if model.loss.startswith("squared") and not is_joint else 1
        self.has_intercept, self.scaling = model.fit_intercept, model.intercept_scaling
        self.is_free = self.has_intercept and self.scaling is None
        self.X = case.X
        self.centre = np.median(case.X, 0) * self.is_free

    def loss(self, problem: Problem, scores: np.ndarray, widening: Any = 0) -> float:
        pieces = np.einsum("nku,nu->nk", problem.signs, scores) + problem.h
        return float(problem.costs @ (pieces.max(1) + widening).clip(0) ** self.power)

    def scores(self, problem: Problem, model: Any) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and for each row how far rounding in float64 leaves them open."""
        coef = np.atleast_2d(checks.dense(model.coef_))[problem.units]
        intercepts = np.resize(model.intercept_, problem.units.stop)[problem.units]
        sizes = np.abs(self.X) @ np.abs(coef).T + np.abs(intercepts)
        return self.X @ coef.T + intercepts, 8 * EPSILON * sizes.max(1)

    def penalty(self, problem: Problem, model: Any) -> float:
        weights = np.atleast_2d(checks.dense(model.coef_))[problem.units].ravel()
        if self.has_intercept and not self.is_free:
            weights = np.append(weights, model.intercept_[problem.units] / self.scaling)
        return float(np.abs(weights).sum() if self.is_l1 else weights @ weights / 2)

    def value(self, problem: Problem, model: Any, sign_of_rounding: int) -> float:
        scores, rounding = self.scores(problem, model)
        # Intercepts that run away widen the rounding, which must not excuse them.
        rounding = rounding.clip(max=1e-4 * np.abs(problem.h).max())
        return self.penalty(problem, model) + self.loss(
            problem, scores, sign_of_rounding * rounding
        )

    def bounds(self, problem: Problem, accuracy: float) -> reference.Bounds:
        counts = problem.costs > 0
        features = self.X[counts] - self.centre
        if self.has_intercept and not self.is_free:
            features = np.column_stack([features, np.full(len(features), self.scaling)])
        if not self.is_l1:
            # The penalty does not mind a rotation, which makes the columns orthogonal and few.
            features = features @ np.linalg.svd(features, full_matrices=False)[2].T
        n_penalised, h = features.shape[1], problem.h[counts]
        if self.is_free:
            features = np.column_stack([features, np.ones(len(features))])
            if h.shape[1] == 2 and problem.signs.shape[2] == 1:
                h = h + problem.signs[counts, :, 0] * np.median(h[:, 0] - h[:, 1]) / 2
        if problem.signs[counts].size * features.shape[1] > _MAX_VALUES:
            return reference.Bounds(np.inf, 0)
        A = (problem.signs[counts, :, :, None] * features[:, None, None]).reshape(*h.shape, -1)
        is_penalised = np.arange(A.shape[2]) % features.shape[1] < n_penalised
        terms = Terms(A, h, problem.costs[counts], np.full(len(h), self.power == 2))
        if not self.is_l1:
            return reference.solve(1.0 * is_penalised, terms, accuracy)
        # |w| = max(0, w) + max(0, -w)
        sides = np.concatenate([np.eye(A.shape[2])[is_penalised] * sign for sign in (1, -1)])
        ones = np.ones(len(sides))
        absolute = Terms(sides[:, None], 0 * ones[:, None], ones, ones == 0)
        both = Terms(*map(np.concatenate, zip(terms, absolute)))
        return reference.solve(np.zeros(A.shape[2]), both, accuracy)


def _require_suitable_intercept(objective: Objective, problem: Problem, model: Any) -> None:
    scores, rounding = objective.scores(problem, model)
    targets = -problem.h[:, 0] * problem.signs[:, 0, 0]

    def loss(errors: np.ndarray) -> float:
        return objective.loss(problem, (targets - errors)[:, None])

    excuse = objective.loss(problem, scores, rounding) - objective.loss(problem, scores)
    checks.require_suitable_intercept(loss, targets, targets - scores[:, 0], excuse)


def judge(case: Case, model: Any, peer: Any, has_warned: bool) -> None:
    objective, is_proven = Objective(case, model), True
    for problem in _problems(case, model):
        if has_warned:
            if objective.is_free and problem.signs.shape[2] == 1:
                _require_suitable_intercept(objective, problem, model)
            continue
        # The gap is relative to our objective, so that less this share of it is a lower bound.
        claimed = objective.value(problem, model, -1) * (1 - 1.001 * model.tol)
        what = "the objective, less tol, beside"
        if peer is not None:
            require_at_most(f"{what} scikit-learn's", claimed, objective.value(problem, peer, 1))
        constant = objective.loss(problem, np.zeros((len(case.y), problem.signs.shape[2])))
        require_at_most(f"{what} the zero model's", claimed, constant)
        upper, lower = objective.bounds(problem, model.tol / 100)
        require_at_most(f"{what} the reference's", claimed, upper * (1 + 1e-12))
        is_proven &= claimed * (1 - model.tol / 50) <= lower
    if not is_proven:
        raise checks.Unproven
