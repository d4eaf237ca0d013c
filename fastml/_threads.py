"""Decides how many threads a call may use."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache

import joblib
import threadpoolctl

from fastml import _core
from fastml._version import __version__

#: threadpoolctl's limits on our pool, by the thread that set them, oldest first.
_limits: dict[int, int] = {}


@lru_cache(maxsize=1)
def _cores(second: int) -> tuple[int, int]:
    """Under the affinity and the quota, and then OMP_NUM_THREADS. The argument ages the cache."""
    cores = joblib.cpu_count()
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return cores, max(1, min(cores, int(requested))) if requested.isdecimal() else cores


def machine_cores() -> int:
    return _cores(int(time.monotonic()))[0]


def usable_cores() -> int:
    return _cores(int(time.monotonic()))[1]


def thread_count(n_jobs: int | None) -> int:
    if n_jobs is None:
        n_jobs = usable_cores()
    elif n_jobs < 0:
        n_jobs += usable_cores() + 1
    if _limits:
        n_jobs = min(n_jobs, [n_jobs, *_limits.values()][-1])  # another thread may empty them
    return 1 if n_jobs < 1 else n_jobs if n_jobs < _core.MAX_THREADS else _core.MAX_THREADS


class _Reading(int):
    """A thread count that remembers the reader's limit.

    threadpoolctl lifts a limit by handing back the count that it first read. As a plain number,
    2 on two cores could mean a limit of 2 or none.
    """

    thread: int
    limit: int | None

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """The thread means nothing to another process."""
        return int, (int(self),)


class _PoolController(threadpoolctl.LibController):
    """Lets threadpoolctl see and limit our threads."""

    user_api = internal_api = "fastml"
    filename_prefixes = ("_core",)
    check_symbols = ("fastml_active_isa",)

    def get_num_threads(self) -> int:
        reading = _Reading(thread_count(None))
        reading.thread = threading.get_ident()
        reading.limit = _limits.get(reading.thread)
        return reading

    def set_num_threads(self, num_threads: int) -> None:
        if not isinstance(num_threads, _Reading):
            _limits.pop(threading.get_ident(), None)
            _limits[threading.get_ident()] = num_threads
        elif num_threads.limit is None:
            _limits.pop(num_threads.thread, None)
        else:
            _limits[num_threads.thread] = num_threads.limit

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_PoolController)


@dataclass
class _Hold:
    """One BLAS kept at one thread: the count to go back to, and the threads that need it kept."""

    original: int
    holders: list[int] = field(default_factory=list)


_blas_lock = threading.RLock()
#: By library and, if each thread has a count of its own there, by thread.
_holds: dict[tuple[threadpoolctl.LibController, int | None], _Hold] = {}


@cache
def _blas_libraries() -> list[threadpoolctl.LibController]:
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


def _counts_per_thread(library: threadpoolctl.LibController) -> bool:
    return library.internal_api == "mkl" or (
        library.internal_api == "openblas" and library.threading_layer == "openmp"
    )


def _set_blas_threads(library: threadpoolctl.LibController, count: int) -> None:
    """threadpoolctl heeds only the thread in control of OpenBLAS, so take it and give it up."""
    threadpoolctl.OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    threadpoolctl.OpenBLASController.clear_controlling_thread()


def _hold_blas(thread: int) -> None:
    for library in _blas_libraries():
        key = library, thread if _counts_per_thread(library) else None
        if key not in _holds:
            _holds[key] = _Hold(library.num_threads)
            _set_blas_threads(library, 1)
        _holds[key].holders.append(thread)


def _restore_unheld_blas() -> None:
    for (library, owner), hold in list(_holds.items()):
        if not hold.holders:
            # Any other count is one that the user has set meanwhile.
            if owner in (None, threading.get_ident()) and library.num_threads == 1:
                _set_blas_threads(library, hold.original)
            del _holds[library, owner]


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS's bits vary with its threads. The first to enter limits it, and the last restores it."""
    thread = threading.get_ident()
    try:
        with _blas_lock:
            _hold_blas(thread)
        yield
    finally:
        with _blas_lock:
            for hold in _holds.values():
                if thread in hold.holders:
                    hold.holders.remove(thread)
            _restore_unheld_blas()


def _before_fork() -> None:
    """Lets a change of count finish, as the child would inherit the libraries' locks taken."""
    _blas_lock.acquire(timeout=1)


def _after_fork_in_parent() -> None:
    with suppress(RuntimeError):  # the wait timed out
        _blas_lock.release()


def _after_fork_in_child() -> None:
    """Only the thread that forked lives on."""
    global _blas_lock
    _blas_lock = threading.RLock()
    _cores.cache_clear()
    for hold in _holds.values():
        hold.holders = [thread for thread in hold.holders if thread == threading.get_ident()]
    _restore_unheld_blas()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
