"""Reads a Dask array or frame as blocks of whole rows."""

from typing import Any

import numpy as np

from fastml._typing import Data


def is_frame(X: Data) -> bool:
    return hasattr(X, "map_partitions")


def in_whole_rows(X: Data) -> Any:
    return X if is_frame(X) or X.ndim < 2 or X.numblocks[1] == 1 else X.rechunk({1: -1})


def without_rows(X: Data) -> Data:
    """Samples in memory that have the columns of X, and their names."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D Dask array or frame as X, got {X.ndim} dimension(s).")
    if is_frame(X):
        return X._meta
    if np.isnan(X.shape[1]):
        raise ValueError("The number of columns of X is unknown. Call X.compute_chunk_sizes().")
    return np.empty((0, X.shape[1]))


def readable(block: Data) -> Data:
    """The arrays of the `sparse` package, which Dask favours, as SciPy's."""
    return block.to_scipy_sparse() if hasattr(block, "to_scipy_sparse") else block
