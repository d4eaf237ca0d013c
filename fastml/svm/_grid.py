"""Hands the pieces of a search to joblib, and tabulates what comes back."""

from concurrent.futures import CancelledError
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import rankdata

from fastml._training import Training
from fastml._typing import Array, Data
from fastml.svm._path import Outcome, Plan, walk_path

# A cluster cancels the tasks whose data died with a worker. They are then sent again.
_ATTEMPTS = 3


def _numbered(piece: tuple[int, int], *arguments: Any) -> tuple[tuple[int, int], Outcome]:
    return piece, walk_path(*arguments)


def run_grid(
    training: Training,
    plan: Plan,
    gammas: list[float],
    folds: list[Any],
    X: Data,
    y: Array,
    weights: Array | None,
    n_jobs: int,
) -> Array:
    """The figures of every fit, of shape (n_Cs, n_gammas, n_folds, 3)."""
    figures = np.full((len(plan.Cs), len(gammas), len(folds), 3), np.nan)
    # A large gamma takes longest: it goes first to even out the end, but last if time may run out.
    order = np.argsort(gammas)[:: -1 if plan.deadline == np.inf else 1]
    pending = list(product(order, range(len(folds))))
    training.count_steps(figures[..., 0].size, "fit")
    for attempts_left in reversed(range(_ATTEMPTS)):
        calls = [
            delayed(_numbered)((g, f), plan, gammas[g], folds[f], X, y, weights) for g, f in pending
        ]
        try:
            parallel = Parallel(
                n_jobs, prefer="threads", batch_size=1, return_as="generator_unordered"
            )
            for (g, f), outcome in parallel(calls):
                pending.remove((g, f))
                figures[:, g, f] = outcome.figures
                training.report(len(plan.Cs))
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
