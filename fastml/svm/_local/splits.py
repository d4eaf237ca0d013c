"""Chooses, from a sample of a cell's rows, the planes that split it."""

from typing import NamedTuple

import numpy as np

from fastml._typing import Array

# Lloyd's steps. The cells need only be compact, and further steps hardly move them.
_KMEANS_STEPS = 6
# A centre with less than this part of an equal share of the rows is dropped: peeling outliers off
# would cost a pass over all the other rows.
_LEAST_SHARE = 0.2


class Split(NamedTuple):
    """A row x belongs to the part with the highest ``normals @ x + offsets``."""

    normals: Array
    offsets: Array


def _nearest_centre(centres: Array) -> Split:
    """-|x - c|^2 / 2 = c @ x - |c|^2 / 2, less a term that all the centres share."""
    return Split(centres, -np.square(centres).sum(1) / 2)


def _kmeans(sample: Array, n_parts: int) -> Split:
    """Starts at the first rows. That favours dense regions, and so parts of equal size."""
    centres = sample[:n_parts]
    for step in range(_KMEANS_STEPS):
        normals, offsets = _nearest_centre(centres)
        is_member = (sample @ normals.T + offsets).argmax(1) == np.arange(len(centres))[:, None]
        counts = is_member.sum(1)
        is_last = step == _KMEANS_STEPS - 1
        is_kept = counts > is_last * _LEAST_SHARE * len(sample) / n_parts
        centres = is_member[is_kept] @ sample / counts[is_kept, None]
    return _nearest_centre(centres)


def _halves(sample: Array, rng: np.random.Generator) -> Split | None:
    """Across a random direction, at the gap between values that is nearest to their median."""
    direction = rng.normal(size=sample.shape[1])
    values = np.sort((sample * direction).sum(1))
    if not len(gaps := np.flatnonzero(np.diff(values))):
        return None
    at = gaps[np.abs(gaps + 1 - len(values) / 2).argmin()]
    signs = np.array([1.0, -1.0])
    return Split(signs[:, None] * direction, -signs * values[at : at + 2].mean())


def choose_split(sample: Array, n_parts: int, rng: np.random.Generator) -> Split | None:
    """Into at most `n_parts`, for rows in random order. None if they are all alike."""
    # About one of the rows and in their own units, so that squares neither cancel nor overflow.
    origin = sample[0].astype(np.float64)
    unit = np.abs(sample - origin).max()
    if not unit > 1e-300:
        return None
    sample = (sample - origin) / unit
    split: Split | None = _kmeans(sample, n_parts)
    if split is None or len(split.offsets) < 2:
        split = _halves(sample, rng)
    return split and Split(split.normals, split.offsets * unit - split.normals @ origin)
