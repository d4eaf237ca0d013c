"""Hands the tasks of a search to joblib: to threads, or to the backend that the user has chosen."""

import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import product
from typing import Any

import joblib
import numpy as np
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from fastml._training import Training
from fastml._typing import Array, Data
from fastml.svm._search.folds import Fold
from fastml.svm._search.grid import Candidate
from fastml.svm._search.trials import Plan, Trials, run_trials

# A cluster cancels the tasks whose data died with a worker. They are then sent again.
_ATTEMPTS = 3


def _is_in_process(backend: Any) -> bool:
    return getattr(backend, "supports_sharedmem", False)


class _WorkerParallel(Parallel):
    """Stays on a cluster that is down to one worker, where Parallel would use this process."""

    def _initialize_backend(self) -> int:
        n_jobs = super()._initialize_backend()
        return n_jobs if _is_in_process(self._backend) else max(n_jobs, 2)


def _numbered(number: int, *arguments: Any) -> tuple[int, Trials, str | None]:
    return number, *run_trials(*arguments)


def _results(training: Training, plan: Plan, tasks: dict[int, tuple[Any, ...]]) -> Iterable[Any]:
    """Runs the tasks under the caller's scikit-learn configuration."""
    backend = get_active_backend(prefer="threads")[0]
    if _is_in_process(backend):
        # scikit-learn's Parallel also resets the warning filters, which threads share.
        kind, n_jobs = joblib.Parallel, min(training.n_threads, len(tasks))
        call = joblib.delayed(config_context(**get_config())(_numbered))
    else:
        kind, n_jobs, call = _WorkerParallel, training.estimator.n_jobs or -1, delayed(_numbered)
        plan = plan._replace(machine=clone(plan.machine).set_params(n_jobs=1))
    return_as = "generator_unordered" if backend.supports_return_generator else "list"
    parallel = kind(n_jobs, prefer="threads", batch_size=1, return_as=return_as)
    return parallel([call(number, plan, *task) for number, task in tasks.items()])


@contextmanager
def _keeping_warning_filters() -> Iterator[None]:
    """scikit-learn's steps swap the filters in and out, and on threads can leave the wrong ones."""
    with warnings.catch_warnings():
        yield


@_keeping_warning_filters()
def run_tasks(
    training: Training,
    plan: Plan,
    candidates: list[Candidate],
    batches: list[list[Fold]],
    X: Data,
    y: Data,
    weights: Array | None,
) -> Trials:
    """Tries the candidates on every fold, with a task for each gamma and batch of folds."""
    # A large gamma takes longest: it goes first to even out the end, but last if time may run out.
    gammas: list[Any] = list({candidate.gamma for candidate in candidates})
    paths = [
        [candidate for candidate in dict.fromkeys(candidates) if candidate.gamma == gamma]
        for gamma in sorted(gammas, reverse=plan.deadline == np.inf)
    ]
    pending = {
        number: (path, folds, X, y, weights)
        for number, (path, folds) in enumerate(product(paths, batches))
    }
    trials: Trials = {}
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            for number, finished, complaint in _results(training, plan, pending):
                path = pending.pop(number)[0]
                trials |= finished
                training.report(len(finished))
                if complaint:
                    where = "" if path[0].gamma is None else f" at gamma={path[0].gamma:g}"
                    training.complain(f"had a fit{where} that {complaint}")
            break
        except CancelledError:
            if not attempts_left:
                raise
        except BaseException:
            plan.stop_requests.append(True)  # threads would otherwise carry on after Ctrl-C
            raise
    return trials
