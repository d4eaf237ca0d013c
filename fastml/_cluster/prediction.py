"""Lazy predictions for a Dask array or frame."""

from collections.abc import Callable
from copy import copy, deepcopy
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml._cluster.blocks import in_whole_rows, is_frame, readable, without_rows
from fastml._labels import unboxed_labels
from fastml._linear import LinearModel
from fastml._typing import Array, Data


def _of_block(model: LinearModel, method: str, nothing: Array, block: Data) -> Array:
    return getattr(model, method)(readable(block)) if block.shape[0] else nothing


def _snapshot(model: LinearModel) -> LinearModel:
    """Safe from a later fit, and with nothing for each training row. Dask supplies the threads."""
    light = copy(model)
    light.__dict__.update(n_jobs=1, _multipliers=None)
    return deepcopy(light)


def lazily(model: LinearModel, method: str, X: Data) -> Any:
    """The model's method on each block, as a Dask array. The columns are checked at once."""
    check_is_fitted(model, "coef_")
    columns = without_rows(X)
    validate_data(model, columns, reset=False, skip_check_array=True)
    model = _snapshot(model)
    names = model.__dict__.pop("feature_names_in_", None)
    nothing = getattr(model, method)(np.zeros((1, columns.shape[1])))[:0]
    if is_frame(X) and names is not None:
        model.__dict__["feature_names_in_"] = names
    predict = partial(_of_block, model, method, nothing)
    if is_frame(X):
        return X.map_partitions(predict, meta=nothing, enforce_metadata=False)
    return in_whole_rows(X).map_blocks(
        predict,
        name=f"{method}-{uuid4().hex}",
        meta=nothing,
        chunks=(X.chunks[0], *nothing.shape[1:]),
        drop_axis=1 if nothing.ndim == 1 else None,
    )


def scored(metric: Callable[..., float], y: Data, predictions: Any, sample_weight: Data) -> float:
    """Collects these three columns, but not X."""
    weights = None if sample_weight is None else np.asarray(sample_weight)
    return metric(unboxed_labels(np.asarray(y)), predictions.compute(), sample_weight=weights)
