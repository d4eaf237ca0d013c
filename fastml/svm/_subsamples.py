"""Draws subsamples of the rows, and sizes them to the time that there is."""

from collections.abc import Callable
from math import log
from time import perf_counter

import numpy as np

from fastml._budget import Budget
from fastml._typing import Array
from fastml.svm._pairs import Pairing

# Subsamples double until one takes this share of the time. Any more are sized to take those shares.
_PROBING_SHARE, _LAST_SHARES = 0.007, (0.07, 0.4, 0.4)
# Each class keeps this many rows, if it has them.
_MIN_CLASS_ROWS = 5


def subsample(pairing: Pairing, size: int, rng: np.random.Generator) -> Array:
    """Of the rows that count, ascending, with the classes in about their shares."""
    wanted = np.maximum(pairing.sizes * size // len(pairing.rows), _MIN_CLASS_ROWS)
    parts = zip(np.split(pairing.rows, pairing.starts[1:]), np.minimum(wanted, pairing.sizes))
    return np.sort(np.concatenate([rng.choice(rows, n, replace=False) for rows, n in parts]))


def _size_for(seconds: float, smaller: tuple[int, float], larger: tuple[int, float]) -> int:
    """From two sizes and their times, which grow as a power of the size."""
    power = np.clip(log(larger[1] / smaller[1]) / log(larger[0] / smaller[0]), 1.5, 3)
    return int(larger[0] * (max(seconds, 0) / larger[1]) ** (1 / power))


def grow(fit: Callable[[int], None], size: int, most: int, seconds: float, budget: Budget) -> None:
    """Calls `fit` with sizes that rise from `size` up to `most`, for about `seconds` in all."""
    timings: list[tuple[int, float]] = []

    def timed(size: int) -> float:
        started = perf_counter()
        fit(size)
        timings.append((size, perf_counter() - started))
        return timings[-1][1]

    while size <= most and budget.has_time():
        if timed(size) >= _PROBING_SHARE * seconds and len(timings) > 1:
            break
        size *= 2
    for share in _LAST_SHARES:
        if len(timings) < 2 or not budget.has_time():
            return
        allowed = min(share * seconds, 0.72 * (budget.deadline - perf_counter()))
        size = min(_size_for(allowed, *timings[-2:]), most)
        if size > 1.2 * timings[-1][0]:
            timed(size)
