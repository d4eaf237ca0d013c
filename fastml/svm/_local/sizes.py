"""Chooses the size of the cells.

They grow while a subsample that takes as long would do as well, or while growing gains much.
"""

from contextlib import suppress
from functools import cache
from time import perf_counter

import numpy as np

from fastml.svm._local.cells import Cell
from fastml.svm._local.machines import Fitter, Machine
from fastml.svm._local.trials import OutOfTime, Trials, rows_of_equal_work

#: The first size. Below it a fit is hardly faster, as each cell has a fixed cost.
SMALLEST_SIZE = 2500
#: Each size is this many times the last: a smaller step would gain too little to be seen.
GROWTH = 4
# A trial takes cells that own this many times the larger size. From that many rows on, which show
# a small gain well enough, once the size will do. More would be surer, and take longer.
_TRIAL_CELLS, _AMPLE_ROWS = 2, 120_000
# Larger cells take several times as long, so a gain counts from this share of the loss and that
# many standard errors.
_LEAST_GAIN, _STANDARD_ERRORS = 0.01, 3
# After a gain of this share, larger cells are tried however well these do.
_GREAT_GAIN = 0.1
# First cells that gain nothing by growing, and lead a sample of their own size by this share, are
# spared the dearer trial against a subsample.
_CLEAR_LEAD = 0.25
# The lead over a subsample at which cells stop growing: while that still gains, and once it does
# not. Asking for more takes longer, and for less risks a model that the subsample would beat.
_SAFE_LEAD, _LEAST_LEAD = 0.03, -0.002
# Once a subsample of equal work has this share of the rows, the cells save too little.
_EXACT_SHARE = 0.5


def choose_size(fitter: Fitter, root: Cell, sample: Machine, rng: np.random.Generator) -> int:
    """`sample` is a machine for about as many random rows as the smallest cells have."""
    size, training, trials = SMALLEST_SIZE, fitter.training, Trials(fitter, rng)

    def is_too_slow(seconds: float) -> bool:
        if is_late := perf_counter() + seconds > training.deadline:
            training.complain(
                f"kept its cells at {size:,} rows to end within max_time, though larger ones may "
                "be more accurate. Raise max_time, or set cell_size."
            )
        return is_late

    def saves_little(size: int) -> bool:
        return rows_of_equal_work(root.leaves(size)) >= _EXACT_SHARE * root.n_own

    @cache
    def lead(size: int) -> float:
        if saves_little(size):
            return -np.inf
        return trials.lead_over_subsample(root.leaves(size), max(_AMPLE_ROWS, size)).share

    with suppress(OutOfTime):
        while True:
            larger = GROWTH * size
            n_rows = np.clip(_AMPLE_ROWS, larger, _TRIAL_CELLS * larger)
            gain, over_sample, seconds = trials.of_larger(root.leaves(larger), size, n_rows, sample)
            gains = gain.share > max(_LEAST_GAIN, _STANDARD_ERRORS * gain.error)
            if not gains and size == SMALLEST_SIZE and over_sample.share > _CLEAR_LEAD:
                break
            if is_too_slow(seconds) or (not gains and lead(size) > _LEAST_LEAD):
                break
            size = larger
            if saves_little(size):
                return size if is_too_slow(seconds / _EXACT_SHARE**2) else root.n_own
            if is_too_slow(2 * seconds):  # the subsample's time, and then the cells'
                break
            if gain.share < _GREAT_GAIN and lead(size) > _SAFE_LEAD:
                break
            if is_too_slow(GROWTH * seconds):
                break
    return size
