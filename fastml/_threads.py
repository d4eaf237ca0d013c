"""Decides how many threads a call may use."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache

import joblib
import threadpoolctl

from fastml import _core
from fastml._version import __version__


@lru_cache(maxsize=1)
def _usable_cores(process: int, second: int) -> int:
    """Under the affinity, the quota and OMP_NUM_THREADS. The arguments only age the cache."""
    cores = joblib.cpu_count()
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return max(1, min(cores, int(requested))) if requested.isdecimal() else cores


def usable_cores() -> int:
    return _usable_cores(os.getpid(), int(time.monotonic()))


def thread_count(n_jobs: int | None) -> int:
    if n_jobs is None:
        n_jobs = usable_cores()
    elif n_jobs < 0:
        n_jobs += usable_cores() + 1
    return max(1, min(n_jobs, _PoolController.limit))


class _PoolController(threadpoolctl.LibController):
    """Lets threadpoolctl see and limit our threads."""

    user_api = internal_api = "fastml"
    filename_prefixes = ("_core",)
    check_symbols = ("fastml_active_isa",)
    limit: int = _core.MAX_THREADS

    def get_num_threads(self) -> int:
        return thread_count(None)

    def set_num_threads(self, num_threads: int) -> None:
        # threadpoolctl lifts a limit by setting the count that it first read.
        _PoolController.limit = num_threads if num_threads < usable_cores() else _core.MAX_THREADS

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_PoolController)

_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_users = 0


@cache
def _blas_libraries() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS's bits vary with its threads. Users are counted: overlapping limits would stick at 1."""
    global _blas_users
    with _blas_lock:
        if _blas_users == 0:
            _blas_limit.enter_context(_blas_libraries().limit(limits=1))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limit.close()
