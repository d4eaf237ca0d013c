"""Checks samples, numeric targets and weights, and puts them in the form that the core reads.

Plain, valid arrays take a short path. Everything else goes through scikit-learn, which also words
the errors.
"""

from collections.abc import Sized
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml import _core
from fastml._base import Estimator
from fastml._parameters import INTEGERS
from fastml._statistics import in_row_blocks
from fastml._typing import Array, Data, Matrix

FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_FLOAT_SET = frozenset(FLOATS)  # comparing two types takes longer than finding one
CSR_TYPES = (sparse.csr_array, sparse.csr_matrix)
_ARRAY_OPTIONS: dict[str, Any] = {"accept_sparse": "csr", "dtype": FLOATS, "order": "C"}
# Values of a frame that are converted at a time.
_FRAME_BLOCK_VALUES = 1 << 20


def plain_array(values: Any, dtype: Any = None) -> Array:
    """The values as the core can address them, copied only if need be."""
    array = np.asarray(values, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def canonical(X: Matrix, n_threads: int = 1) -> Matrix:
    if isinstance(X, np.ndarray):
        return plain_array(X)
    wraps_in_int32 = X.indices.dtype != np.int32 and X.nnz and np.abs(X.indices).max() >= X.shape[1]
    if not wraps_in_int32 and _core.is_canonical(X, n_threads):
        return X
    X = X.copy()
    X.check_format(full_check=True)
    X.sum_duplicates()
    return X


def _plain_samples(X: Data, n_threads: int, checks_values: bool = True) -> Matrix | None:
    """X in checked form, if that takes no more than a cast."""
    if type(X) is ndarray:
        if X.ndim != 2 or X.size == 0:
            return None
        is_float, flags = X.dtype in _FLOAT_SET, X.flags
        if not (is_float and flags.c_contiguous and flags.aligned):
            if X.dtype.kind not in "fiub":
                return None
            X = np.array(X, X.dtype if is_float else np.float64, order="C")
        return X if not checks_values or _core.all_finite(X, n_threads) else None
    if type(X) in CSR_TYPES and X.ndim == 2 and 0 not in X.shape and X.dtype in FLOATS:
        X = canonical(X, n_threads)
        return X if _core.all_finite(np.ascontiguousarray(X.data), n_threads) else None
    return None


def _pandas_values(frame: Any) -> Array:
    """Asked for no type, pandas boxes every value if a column is bool, nullable or a category."""
    types = set(frame.dtypes.tolist())
    if len(types) == 1 and isinstance(next(iter(types)), np.dtype):
        return frame.to_numpy()
    if all(kind.name.startswith("Sparse") for kind in types):
        raise TypeError("The frame is a sparse matrix.")
    types = {kind.categories.dtype if kind.name == "category" else kind for kind in types}
    types = {getattr(kind, "numpy_dtype", kind) for kind in types}
    if any(kind.kind not in "fiubO" for kind in types):
        raise TypeError("A column is not of real numbers.")
    is_single = all(isinstance(kind, np.dtype) for kind in types) and np.result_type(*types) == "f4"
    dtype = np.float32 if is_single else np.float64
    return in_row_blocks(
        lambda block: block.to_numpy(dtype, na_value=np.nan),
        frame,
        _FRAME_BLOCK_VALUES / frame.shape[1],
    )


def _polars_values(frame: Any) -> Array:
    """polars finds a common type for its columns, but boxes decimals."""
    decimals = {kind: float for kind in set(frame.dtypes) if kind.is_decimal()}
    return (frame.cast(decimals) if decimals else frame).to_numpy()


def _frame_values(X: Data) -> Array | None:
    """The numbers in a dense frame. None for anything else, which scikit-learn will judge."""
    if not hasattr(X, "columns") or 0 in getattr(X, "shape", [0]):
        return None
    read = {"pandas": _pandas_values, "polars": _polars_values}
    library = "pandas" if hasattr(type(X), "iloc") else type(X).__module__.partition(".")[0]
    try:
        values = read.get(library, np.asarray)(X)
    except (TypeError, ValueError):
        return None
    return values if values.dtype.kind in "fiub" else None


def check_matrix(X: Data, name: str = "X", n_threads: int = 1, **options: Any) -> Matrix:
    """Samples that belong to no estimator."""
    if (values := _frame_values(X)) is not None:
        X = values
    plain = _plain_samples(X, n_threads)
    if plain is not None:
        return plain
    return canonical(check_array(X, input_name=name, **_ARRAY_OPTIONS, **options))


def _has_fitted_names(frame: Any, state: dict[str, Any]) -> bool:
    """Whether scikit-learn's check of the names, which is slow, would have nothing to say."""
    columns = frame.columns
    names = columns.tolist() if hasattr(columns, "tolist") else list(columns)
    if "feature_names_in_" in state:
        return names == np.asarray(state["feature_names_in_"]).tolist()
    return names == list(range(len(names)))


def check_samples(
    estimator: Estimator,
    X: Data,
    n_threads: int,
    *,
    reset: bool = False,
    checks_values: bool = True,
) -> Matrix:
    """Samples for an estimator. `reset` records their features; otherwise they must match.

    Without `checks_values` they may not be finite, which the caller must find out.
    """
    state = estimator.__dict__
    n_features = None if reset else getattr(estimator, "n_features_in_", None)
    if not reset and n_features is None:
        check_is_fitted(estimator, "n_features_in_")
    plain = None if "feature_names_in_" in state else _plain_samples(X, n_threads, checks_values)
    if plain is not None and (reset or plain.shape[1] == n_features):
        if reset:
            estimator.n_features_in_ = plain.shape[1]
        return plain
    if (values := _frame_values(X)) is None:
        return canonical(validate_data(estimator, X, reset=reset, **_ARRAY_OPTIONS))
    if reset or values.shape[1:] != (n_features,) or not _has_fitted_names(X, state):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    return check_matrix(values, n_threads=n_threads, estimator=estimator)


def require_targets(y: Data) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def check_length(values: Sized, n_rows: int, name: str) -> None:
    if len(values) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"but {name} has {len(values)}."
        )


def _finite_floats(values: Data, name: str, dtype: Any = np.float64) -> Array:
    if type(values) is np.ndarray and values.ndim in (1, 2) and values.dtype.kind in "fiub":
        plain = values
        if values.dtype != dtype or not values.flags.c_contiguous or not values.flags.aligned:
            with np.errstate(over="ignore"):
                plain = np.array(values, dtype, order="C")
        if plain.size and _core.all_finite(plain, 1):
            return plain
    checked = check_array(values, ensure_2d=False, dtype=dtype, order="C", input_name=name)
    return plain_array(checked)


def check_targets(y: Data, n_rows: int, *, multi_output: bool, dtype: Any = np.float64) -> Array:
    require_targets(y)
    y = _finite_floats(y, "y", dtype)
    if y.ndim > 1 and not multi_output:
        y = column_or_1d(y, warn=True)
    check_length(y, n_rows, "y")
    return y


def check_weights(sample_weight: Data, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _finite_floats(sample_weight, "sample_weight")
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must have one dimension, but has shape {weights.shape}.")
    check_length(weights, n_rows, "sample_weight")
    if weights.min() < 0:
        raise ValueError("Negative values in data passed to sample_weight; weights must be >= 0.")
    if not weights.any():
        raise ValueError("Every sample weight is zero, so there is nothing to learn from.")
    return weights


def seed_from(random_state: Any) -> int:
    """An integer is its own seed: building a RandomState would take longer than a small fit."""
    if isinstance(random_state, INTEGERS):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))
