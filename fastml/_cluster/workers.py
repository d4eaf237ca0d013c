"""Runs a function on every block: on Dask's cluster if there is a client, or on its threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol
from weakref import WeakValueDictionary

from fastml._budget import SLICE_SECONDS

#: A result for each block, left where it was computed. Dropping them frees that memory.
Handles = Sequence[Any]


class OutOfTime(Exception):
    pass


class Workers(Protocol):
    #: Once this returns False, a call that would wait raises OutOfTime.
    has_time: Callable[[], bool]

    def load(self, graph: Any, keys: list[Any]) -> Handles: ...

    def map(self, function: Callable[..., Any], *arguments: Handles) -> Handles:
        """The function must be pure: a lost result is computed again."""

    def gather(self, handles: Handles) -> list[Any]: ...


class _Cluster:
    """The handles are futures."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.has_time: Callable[[], bool] = lambda: True
        self._futures: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def _tracked(self, futures: Handles) -> Handles:
        self._futures.update({id(future): future for future in futures})
        return futures

    def load(self, graph: Any, keys: list[Any]) -> Handles:
        return self._tracked(self.client.get(graph, keys, sync=False))

    def map(self, function: Callable[..., Any], *arguments: Handles) -> Handles:
        # `pure` only names a task by a hash of its arguments, which takes time.
        return self._tracked(self.client.map(function, *arguments, pure=False))

    def gather(self, handles: Handles) -> list[Any]:
        from distributed import wait

        while self.has_time():
            with suppress(TimeoutError):
                wait(handles, SLICE_SECONDS)
                break
        else:
            raise OutOfTime
        return self.client.gather(list(handles))

    def release(self) -> None:
        for future in list(self._futures.values()):
            future.release()


class _Threads:
    """The handles are the results themselves."""

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads
        self.has_time: Callable[[], bool] = lambda: True

    def load(self, graph: Any, keys: list[Any]) -> Handles:
        from dask import base, threaded

        return (base.get_scheduler() or threaded.get)(graph.cull(set(keys)), keys)

    def map(self, function: Callable[..., Any], *arguments: Handles) -> Handles:
        from dask.threaded import get

        def task(each: tuple[Any, ...]) -> Any:
            if not self.has_time():
                raise OutOfTime
            return function(*each)

        graph = {("block", k): (partial(task, each),) for k, each in enumerate(zip(*arguments))}
        return get(graph, list(graph), num_workers=self.n_threads)

    def gather(self, handles: Handles) -> list[Any]:
        return list(handles)


@contextmanager
def dask_workers(n_threads: int) -> Iterator[Workers]:
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    if not hasattr(client, "gather"):
        yield _Threads(n_threads)
        return
    cluster = _Cluster(client)
    try:
        yield cluster
    finally:
        # The traceback of a Ctrl-C would keep the futures, and so their tasks and memory.
        cluster.release()
