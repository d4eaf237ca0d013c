"""Hands the pieces of a search to joblib, and tabulates what comes back."""

from concurrent.futures import CancelledError
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from scipy.stats import rankdata
from sklearn.base import is_classifier

from fastml import _core
from fastml._labels import find_classes
from fastml._training import Training
from fastml._typing import Array, Data
from fastml.svm._path import Fold, Outcome, Plan, fold_weights, walk_path

# A cluster cancels the tasks whose data died with a worker. They are then sent again.
_ATTEMPTS = 3
# Folds that train on less of the rows than this have too few kernel values in common.
_MIN_SHARE = 0.6
# Folds that train together are all in memory at once.
_MAX_SHARED_VARIABLES = 1 << 21


def _is_in_process(backend: Any) -> bool:
    return getattr(backend, "supports_sharedmem", False)


class _Parallel(Parallel):
    """Stays on a cluster that is down to one worker, where Parallel would use this process."""

    def _initialize_backend(self) -> int:
        n_jobs = super()._initialize_backend()
        return n_jobs if _is_in_process(self._backend) else max(n_jobs, 2)


def _bundles(plan: Plan, folds: list[Fold], y: Array, weights: Array | None) -> list[list[int]]:
    """The folds, in groups that train together and share their kernel values."""
    alone = [[fold] for fold in range(len(folds))]
    if plan.preprocessor is not None or plan.standardize or plan.machine.kernel == "linear":
        return alone
    labels = find_classes(y)[1] if is_classifier(plan.machine) else np.zeros(len(y), np.intp)
    is_present = np.bincount(labels, weights) > 0
    if len(y) * len(is_present) > _MAX_SHARED_VARIABLES:
        return alone
    for train, _ in folds:
        own = fold_weights(train, weights, len(y))
        lacks_class = ((np.bincount(labels, own) > 0) != is_present).any()
        if lacks_class or np.count_nonzero(own) < _MIN_SHARE * len(y):
            return alone
    n_bundles = -(-len(folds) // _core.MAX_VERSIONS)
    return [part.tolist() for part in np.array_split(np.arange(len(folds)), n_bundles)]


def _numbered(piece: tuple[int, int], *arguments: Any) -> tuple[tuple[int, int], Outcome]:
    return piece, walk_path(*arguments)


def run_grid(
    training: Training,
    plan: Plan,
    gammas: list[float],
    folds: list[Fold],
    X: Data,
    y: Array,
    weights: Array | None,
) -> Array:
    """The figures of every fit, of shape (n_Cs, n_gammas, n_folds, 3)."""
    figures = np.full((len(plan.Cs), len(gammas), len(folds), 3), np.nan)
    # A large gamma takes longest: it goes first to even out the end, but last if time may run out.
    order = np.argsort(gammas)[:: -1 if plan.deadline == np.inf else 1]
    bundles = _bundles(plan, folds, y, weights)
    pending = list(product(order, range(len(bundles))))
    n_jobs = min(training.n_threads, len(pending))
    if not _is_in_process(get_active_backend(prefer="threads")[0]):
        n_jobs = training.estimator.n_jobs or -1
        plan.machine.n_jobs = 1
    training.count_steps(figures[..., 0].size, "fit")
    for attempts_left in reversed(range(_ATTEMPTS)):
        calls = [
            delayed(_numbered)(
                (g, b), plan, gammas[g], [folds[f] for f in bundles[b]], X, y, weights
            )
            for g, b in pending
        ]
        try:
            parallel = _Parallel(
                n_jobs, prefer="threads", batch_size=1, return_as="generator_unordered"
            )
            for (g, b), outcome in parallel(calls):
                pending.remove((g, b))
                figures[:, g, bundles[b]] = outcome.figures
                training.report(len(plan.Cs) * len(bundles[b]))
                if outcome.complaint:
                    training.complain(f"had a fit at gamma={gammas[g]:g} that {outcome.complaint}")
            break
        except CancelledError:
            if not attempts_left:
                raise
        except BaseException:
            plan.stop_requests.append(True)  # threads would otherwise carry on after Ctrl-C
            raise
    return figures


def tabulate(candidates: list[dict[str, float]], figures: Array) -> dict[str, Any]:
    """GridSearchCV's `cv_results_`, from figures of shape (n_candidates, n_folds, 3)."""
    results: dict[str, Any] = {"params": candidates}
    for name in candidates[0]:
        results[f"param_{name}"] = np.array([candidate[name] for candidate in candidates])
    for fold in range(figures.shape[1]):
        results[f"split{fold}_test_score"] = figures[:, fold, 0].copy()
    for column, name in enumerate(("test_score", "fit_time", "score_time")):
        results[f"mean_{name}"] = figures[..., column].mean(1)
        results[f"std_{name}"] = figures[..., column].std(1)
    results["rank_test_score"] = rankdata(
        -np.nan_to_num(results["mean_test_score"], nan=-np.inf), "min"
    ).astype(np.int32)
    return results
