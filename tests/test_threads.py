"""Limits on BLAS and on our pool are lifted, whichever threads and processes they overlap."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fastml import HardMarginSVC, MLPClassifier, _threads
from fastml._threads import single_threaded_blas, thread_count
from tests.support import T_LABELS, D, T, Y

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
forks = pytest.mark.skipif(sys.platform != "linux", reason="forks")


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def three_blas_threads():
    blas = [each for each in threadpool_info() if each["user_api"] == "blas"]
    if {each.get("threading_layer") for each in blas} != {"pthreads"}:
        pytest.skip("needs a BLAS whose count is shared by all threads")
    with threadpool_limits(3, user_api="blas"):
        yield


@contextmanager
def in_another_thread(make_context):
    """Another thread is inside the context, and outlives it, as a pool's worker does."""
    with ThreadPoolExecutor(1) as worker:
        stack = ExitStack()
        worker.submit(lambda: stack.enter_context(make_context())).result()
        try:
            yield SimpleNamespace(leave=lambda: worker.submit(stack.close).result())
        finally:
            worker.submit(stack.close).result()


def fit_with_blas(_=None):
    MLPClassifier((3,), solver="lbfgs", tol=0.1, random_state=0).fit(D, Y)
    return HardMarginSVC().fit(T, T_LABELS).score(T, T_LABELS), blas_threads()


def fit_in_a_forked_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(fit_with_blas).get(60)


@pytest.mark.usefixtures("three_blas_threads")
class TestBlas:
    @pytest.mark.parametrize("order", [1, -1])
    def test_the_last_thread_to_leave_restores_it(self, order):
        with (
            in_another_thread(single_threaded_blas) as first,
            in_another_thread(single_threaded_blas) as second,
        ):
            for thread, expected in zip([first, second][::order], [1, 3]):
                assert blas_threads() == {1}
                thread.leave()
                assert blas_threads() == {expected}

    def test_holds_may_nest(self):
        with single_threaded_blas():
            assert fit_with_blas() == (1, {1})
        assert blas_threads() == {3}

    def test_fits_in_a_thread_pool_restore_it(self):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fit_with_blas, range(16)))
            assert blas_threads() == {3}

    @pytest.mark.parametrize("limit", [1, 2])
    def test_a_user_s_limit_around_a_fit_holds_until_it_ends(self, limit):
        with threadpool_limits(limit):
            with in_another_thread(single_threaded_blas):
                assert blas_threads() == {1}
            assert blas_threads() == {limit}
        assert blas_threads() == {3}

    @pytest.mark.parametrize("limit", [1, 2])
    def test_a_user_s_limit_that_ends_during_a_fit_is_not_brought_back(self, limit):
        limiter = threadpool_limits(limit)
        with in_another_thread(single_threaded_blas):
            limiter.restore_original_limits()
        assert blas_threads() == {3}

    def test_a_user_s_limit_within_a_fit_changes_nothing_after_it(self):
        with in_another_thread(single_threaded_blas), threadpool_limits(2):
            pass
        assert blas_threads() == {3}

    def test_a_pool_s_idle_worker_does_not_keep_control(self):
        with in_another_thread(single_threaded_blas) as worker:
            worker.leave()
            with threadpool_limits(2):
                assert blas_threads() == {2}

    @forks
    @pytest.mark.parametrize("held", [single_threaded_blas, lambda: _threads._blas_lock])
    def test_a_child_is_free_of_what_another_thread_holds(self, held):
        with in_another_thread(held):
            assert fit_in_a_forked_child() == (1, {3})
        assert fit_with_blas() == (1, {3})

    @forks
    def test_a_child_keeps_the_hold_of_the_thread_that_forked(self):
        with single_threaded_blas():
            assert fit_in_a_forked_child() == (1, {1})


def test_a_blas_with_a_count_for_each_thread_is_limited_and_restored_in_each(monkeypatch):
    class Mkl(threading.local):
        internal_api, num_threads = "mkl", 4

        def set_num_threads(self, count):
            self.num_threads = count

    library = Mkl()
    monkeypatch.setattr(_threads, "_blas_libraries", lambda: [library])
    with in_another_thread(single_threaded_blas):
        with single_threaded_blas():
            assert library.num_threads == 1
        assert library.num_threads == 4


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(_threads, "usable_cores", lambda: 2)


@pytest.mark.usefixtures("two_cores")
class TestPool:
    @pytest.mark.parametrize("limit", [1, 2, 3, 20])
    def test_a_limit_caps_n_jobs_until_it_is_lifted(self, limit):
        with threadpool_limits(limit):
            assert [thread_count(8), thread_count(None)] == [min(limit, 8), min(limit, 2)]
            for inner in ({"limits": 1}, {"limits": 5}, {"limits": 1, "user_api": "blas"}):
                with threadpool_limits(**inner):
                    pass
                assert thread_count(8) == min(limit, 8)
        assert thread_count(8) == 8

    def test_limits_that_overlap_in_two_threads_are_both_lifted(self):
        with (
            in_another_thread(lambda: threadpool_limits(1, user_api="fastml")) as first,
            in_another_thread(lambda: threadpool_limits(4, user_api="fastml")),
        ):
            first.leave()
            assert thread_count(8) == 4
        assert thread_count(8) == 8
