"""Loads the benchmark data sets from the folder that ``FASTML_DATA`` names."""

import os
from pathlib import Path
from tempfile import gettempdir
from typing import Any, NamedTuple

import numpy as np
from joblib import Memory
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler

FILES = {
    "covtype": "covtype100k",
    "all-covtype": "covtype",
    "fashion": "fashion_mnist",
    "news": "news20",
}
USED_AS_PUBLISHED = {"a9a", "ijcnn1", "w8a"}
REGRESSION = {"cal_housing", "casp"}
# name: (parent set, labels of the positive class, labels kept or None for all)
BINARY_TASKS = {
    "covtype-2": ("covtype", [2], None),
    "all-covtype-2": ("all-covtype", [2], None),
    "shirt": ("fashion", [6], None),
    "news-half": ("news", range(10), None),
    "sandal-bag": ("fashion", [8], [5, 8]),
}


class Split(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


def data_folder() -> Path:
    if "FASTML_DATA" not in os.environ:
        raise SystemExit("Set FASTML_DATA to the folder of data sets (see docs/benchmarks.md).")
    return Path(os.environ["FASTML_DATA"])


def _features(archive: Any, part: str) -> Any:
    if part in archive:
        return archive[part].astype(np.float64)
    arrays = tuple(archive[f"{part}_{field}"] for field in ("data", "indices", "indptr"))
    return sparse.csr_matrix(arrays, shape=archive[f"{part}_shape"], dtype=np.float64)


def load_raw(name: str) -> Split:
    """The set with no scaling."""
    parent, positive, kept = BINARY_TASKS.get(name, (name, None, None))
    archive = np.load(data_folder() / f"{FILES.get(parent, parent)}.npz")
    parts = []
    for part in ("train", "test"):
        X, y = _features(archive, f"X_{part}"), archive[f"y_{part}"]
        if kept is not None:
            X, y = X[np.isin(y, kept)], y[np.isin(y, kept)]
        if positive is not None:
            y = np.isin(y, positive)
        parts += [X, y.astype(np.float64 if parent in REGRESSION else np.int64)]
    return Split(*parts)


@Memory(Path(gettempdir()) / "fastml-bench", verbose=0).cache
def _embedded(X: Any, X_test: Any) -> tuple[np.ndarray, np.ndarray]:
    svd = TruncatedSVD(384, random_state=0).fit(X)
    return svd.transform(X), svd.transform(X_test)


def _hashed(*parts: Any) -> list[Any]:
    """Each word goes to a random one of 2^18 columns, as with a hashing vectoriser."""
    n_words = parts[0].shape[1]
    places = np.arange(n_words), np.random.default_rng(0).integers(2**18, size=n_words)
    hashing = sparse.csr_matrix((np.ones(n_words), places), (n_words, 2**18))
    return [X @ hashing for X in parts]


# name: (parent set, the change to its scaled training and test rows)
VARIANTS = {
    "a9a-csr": ("a9a", lambda *parts: map(sparse.csr_matrix, parts)),
    "fashion-bright": ("fashion", lambda *parts: (X * (X >= 0.75) for X in parts)),
    "news-hashed": ("news", _hashed),
    "news-svd": ("news", _embedded),
}


def load(name: str, n_rows: int | None = None, dtype: Any = np.float64) -> Split:
    """The set, scaled with its training statistics, then cut to `n_rows` training rows."""
    name, change = VARIANTS.get(name, (name, None))
    X, y, X_test, y_test = load_raw(name)
    parent = BINARY_TASKS.get(name, (name,))[0]
    if parent == "fashion":
        X, X_test = X / 255, X_test / 255
    elif parent not in USED_AS_PUBLISHED:
        scaler = (TfidfTransformer() if parent == "news" else StandardScaler()).fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    if parent in REGRESSION:
        y, y_test = (((t - y.mean()) / y.std()).astype(dtype) for t in (y, y_test))
    if change:
        X, X_test = change(X, X_test)
    X, y = X[:n_rows], y[:n_rows]
    if sparse.issparse(X):
        return Split(
            X.astype(dtype).sorted_indices(), y, X_test.astype(dtype).sorted_indices(), y_test
        )
    return Split(np.ascontiguousarray(X, dtype), y, np.ascontiguousarray(X_test, dtype), y_test)
