"""Lazy predictions for a Dask array or frame."""

from copy import deepcopy
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml._cluster.blocks import in_whole_rows, is_frame, readable, without_rows
from fastml._linear import LinearModel
from fastml._typing import Array, Data


def _of_block(model: LinearModel, method: str, nothing: Array, block: Data) -> Array:
    return getattr(model, method)(readable(block)) if block.shape[0] else nothing


def _snapshot(model: LinearModel) -> LinearModel:
    """What predicting needs, safe from a later fit. Dask supplies the threads."""
    copy = type(model)(n_jobs=1, fit_intercept=model.fit_intercept)  # type: ignore[call-arg]
    state = vars(model)
    names = [name for name in state if name.endswith("_") or name == "_has_flat_coef"]
    vars(copy).update(deepcopy({name: state[name] for name in names}))
    return copy


def lazily(model: LinearModel, method: str, X: Data) -> Any:
    """The model's method on each block, as a Dask array. The columns are checked at once."""
    check_is_fitted(model, "coef_")
    columns = without_rows(X)
    validate_data(model, columns, reset=False, skip_check_array=True)
    model = _snapshot(model)
    names = vars(model).pop("feature_names_in_", None)
    nothing = getattr(model, method)(np.zeros((1, columns.shape[1])))[:0]
    if is_frame(X) and names is not None:
        vars(model)["feature_names_in_"] = names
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
