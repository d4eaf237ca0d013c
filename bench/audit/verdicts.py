"""Runs one case, and says what came of it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from time import process_time
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

import fastml
from bench.audit import checks, kernel_machines, learners, linear_machines, peers
from bench.audit.cases import KERNEL_MACHINES, SEARCHES, STOCHASTIC, Case, in_other_units
from bench.audit.checks import Unproven, Wrong, require_at_most

VERDICTS = ("right", "wrong", "warned", "refused", "slow")
_FALLING_SHORT = (ConvergenceWarning, FitFailedWarning)
_SLOW_RATIO = 10
#: A fit that takes longer is stopped, and counts as warned.
_PATIENCE_SECONDS = 20
#: Classes that are this close, as a share of the kernel's radius, have no margin to speak of.
_NO_MARGIN = 1e-3


class Outcome(NamedTuple):
    verdict: str
    reason: str = ""


class Fit(NamedTuple):
    model: Any
    warning: str
    seconds: float


def _unfitted(case: Case) -> Any:
    return getattr(fastml, case.estimator)(
        **{"max_time": _PATIENCE_SECONDS, "n_jobs": case.n_threads} | case.params
    )


def _fit(case: Case) -> Fit:
    model = _unfitted(case)
    if case.earlier is not None:
        with suppress(ValueError):
            model = _fit(case.earlier).model.set_params(warm_start=True, **case.params)
    X = case.samples()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error", RuntimeWarning)
        for kind in _FALLING_SHORT:
            warnings.simplefilter("always", kind)
        started = process_time()
        model.fit(X, case.y, sample_weight=case.weights)
        seconds = process_time() - started
    warned = [str(each.message) for each in caught if each.category in _FALLING_SHORT]
    return Fit(model, "".join(warned[:1]), seconds)


def _judge_search(case: Case, model: Any, peer: Any, has_warned: bool) -> None:
    """The refit is judged as the machine that it is, on the rows that it saw."""
    best = model.best_estimator_
    *steps, machine = (step for _, step in getattr(best, "steps", [("", best)]))
    X = case.samples()
    for step in steps:
        X = step.transform(X)
    params = case.params | model.best_params_ if case.estimator.startswith("Linear") else {}
    inner = Case(type(machine).__name__, params, checks.dense(X), case.y, case.weights)
    _judge_of(inner.estimator)(inner, machine, None, has_warned)


def _judge_stochastic(case: Case, model: Any, peer: Any, has_warned: bool) -> None:
    def scorer(estimator: Any, case: Case) -> Callable[[int], float]:
        def score(seed: int) -> float:
            fitted = peers.fit(case, clone(estimator).set_params(random_state=seed))[0]
            return -1 if fitted is None else fitted.score(case.samples(), case.y, case.weights)

        return score

    if peer is not None:
        learners.judge_scores(scorer(model, case), scorer(peer, peers.with_our_rule(case)))


def _judge_of(name: str) -> Callable[[Case, Any, Any, bool], None]:
    if name in KERNEL_MACHINES:
        return kernel_machines.judge
    if name in SEARCHES:
        return _judge_search
    if name in STOCHASTIC:
        return _judge_stochastic
    return linear_machines.judge if name.startswith("Linear") else learners.judge_delta_rule


def _require_same_in_other_units(case: Case, model: Any) -> None:
    other, factor = in_other_units(case)
    fit = _fit(other)
    if fit.warning:
        return
    try:
        with suppress(Unproven):
            _judge_of(case.estimator)(other, fit.model, None, False)
    except Wrong as fault:
        raise Wrong(f"in units of {case.other_unit:.3g}, {fault}") from None
    if not case.is_convex:
        return
    scores = checks.scores_of(model, case.samples())[case.row_weights > 0]
    apart = checks.scores_of(fit.model, other.samples())[case.row_weights > 0] / factor - scores
    # An optimum leaves the intercept open wherever no coefficient is free.
    unit = max(case.y.std() if case.is_regression else 1, scores.std(0).max())
    distance = np.median(np.abs(apart - np.median(apart, 0)), 0).max()
    require_at_most("the scores' distance from those in other units", distance, 0.1 * unit + 1e-300)


def _has_no_margin(case: Case, model: Any) -> bool:
    """Whether LIBSVM confirms that, at this nu, the reduced hulls of two classes meet."""
    if model.kernel == "linear":  # it keeps kernel values in float32, which an offset would swamp
        case = replace(case, X=case.X - np.median(case.X, 0), container="float64")
    strict = peers.twin(case, model)
    strict.set_params(tol=1e-12, max_iter=20 * strict.max_iter)
    if (peer := peers.fit(case, strict)[0]) is None:
        return True  # it has divided by a margin of zero
    return any(
        kernel_machines.hull_distance(case, model, machine.rows, machine.coef) < _NO_MARGIN
        for machine in kernel_machines.machines_of(case, peer)
    )


def _outcome(case: Case) -> Outcome:
    try:
        model, warning, seconds = _fit(case)
    except fastml.NotSeparableError as error:
        kernel_machines.require_proof_of_overlap(case, _unfitted(case), error)
        return Outcome("right")
    except ValueError as error:
        return Outcome("refused", str(error))
    if "subsample" in warning:  # it is the optimum of other rows
        return Outcome("warned", warning)
    peer, peer_seconds = peers.twin(case, model), np.inf
    if peer is not None:
        peer, peer_seconds = peers.fit(case, peer, seconds / _SLOW_RATIO)
    checks.require_labels_follow_scores(model, case.samples())
    remark = ""
    try:
        _judge_of(case.estimator)(case, model, peer, bool(warning))
    except Unproven:
        remark = "unproven"
    if "no margin" in warning and _has_no_margin(case, model):
        return Outcome("right")
    if warning:
        return Outcome("warned", warning)
    if case.other_unit:
        _require_same_in_other_units(case, model)
    # Processor time would count the threads that wait, and the cells that small data does without.
    if case.n_threads > 1 or case.forces_skipping:
        return Outcome("right", remark)
    if seconds > _SLOW_RATIO * peer_seconds:
        seconds = min(seconds, _fit(case).seconds)  # a first call may pay for an import
    if seconds > _SLOW_RATIO * peer_seconds:
        return Outcome("slow", f"{seconds:.3g} s against {peer_seconds:.3g} s")
    return Outcome("right", remark)


@contextmanager
def _skipping() -> Iterator[None]:
    with (
        patch.multiple("fastml._solvers.routes", MIN_SKIPPING_ROWS=0, MIN_LOCAL_START_ROWS=1000),
        patch.multiple("fastml._solvers.rows", MIN_SKIPPED_SHARE=0, CELL_ROWS=16),
        patch.multiple("fastml._solvers.skipping", _LOCAL_ROWS=300),
        patch.multiple("fastml._models.decision", MIN_SKIPPING_VECTORS=1, _CELL_VECTORS=16),
    ):
        yield


def outcome_of(case: Case) -> Outcome:
    with warnings.catch_warnings(), _skipping() if case.forces_skipping else nullcontext():
        warnings.simplefilter("ignore")
        try:
            return _outcome(case)
        except Wrong as fault:
            return Outcome("wrong", str(fault))
        except Exception as error:
            return Outcome("wrong", f"raised {error!r}")
