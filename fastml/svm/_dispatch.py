"""Hands tasks to joblib: to threads, or to the backend that the user has chosen."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import Any

import joblib
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

from fastml._training import Training

# A cluster cancels the tasks whose data died with a worker. They are then sent again.
_ATTEMPTS = 3


def _shares_memory(backend: Any) -> bool:
    return getattr(backend, "supports_sharedmem", False)


def runs_in_process() -> bool:
    return _shares_memory(get_active_backend(prefer="threads")[0])


def _staying_on_cluster(backend: Any) -> Any:
    """A twin of Dask's backend that counts a lone worker as two: for one, joblib would use this
    process. `copy` would lose the backend's client."""
    twin = object.__new__(type(backend))
    vars(twin).update(vars(backend))
    twin.effective_n_jobs = lambda n_jobs: max(backend.effective_n_jobs(n_jobs), 2)
    return twin


def _numbered(function: Callable[..., Any], number: int, *arguments: Any) -> tuple[int, Any]:
    return number, function(*arguments)


def _results(training: Training, tasks: Iterable[tuple[Any, ...]], count: int) -> Iterable[Any]:
    """Runs the tasks under the caller's scikit-learn configuration."""
    backend = get_active_backend(prefer="threads")[0]
    if _shares_memory(backend):
        # scikit-learn's Parallel also resets the warning filters, which threads share.
        kind, n_jobs = joblib.Parallel, min(training.n_threads, count)
        call = joblib.delayed(config_context(**get_config())(_numbered))
    else:
        kind, n_jobs, call = Parallel, training.estimator.n_jobs or -1, delayed(_numbered)
    return_as = "generator_unordered" if backend.supports_return_generator else "list"
    chosen = _staying_on_cluster(backend) if hasattr(backend, "client") else None
    parallel = kind(n_jobs, chosen, prefer="threads", batch_size=1, return_as=return_as)
    return parallel(call(*task) for task in tasks)


def dispatch(
    training: Training,
    function: Callable[..., Any],
    count: int,
    arguments: Callable[[int], tuple[Any, ...] | None],
    receive: Callable[[int, Any], None],
) -> None:
    """Calls `receive(i, function(*arguments(i)))` for each i below `count`, as the tasks end.

    They start in order, and their arguments are made only just before. None skips a task.
    """
    pending = set(range(count))
    for attempts_left in reversed(range(_ATTEMPTS)):
        tasks = ((function, i, *given) for i in sorted(pending) if (given := arguments(i)))
        try:
            for number, result in _results(training, tasks, len(pending)) if pending else ():
                pending.remove(number)
                receive(number, result)
            return
        except CancelledError:
            if not attempts_left:
                raise
        except BaseException:
            training.stop_requests.append(True)  # threads would otherwise carry on after Ctrl-C
            raise
