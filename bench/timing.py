"""The best time of a call."""

from collections.abc import Callable
from time import perf_counter
from typing import Any


def best_time(call: Callable[[], Any], seconds: float, min_calls: int = 1) -> float:
    """Repeats the call until `seconds` are spent, so a slow one is made only `min_calls` times."""
    times: list[float] = []
    end = perf_counter() + seconds
    while len(times) < min_calls or perf_counter() < end:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return min(times)
