"""Every estimator takes any valid container, writes to none, and names bad input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier, is_outlier_detector
from sklearn.exceptions import NotFittedError

from tests.estimators import ESTIMATORS, each
from tests.support import problem_for, samples, scores

SUPERVISED = [model for model in ESTIMATORS if not is_outlier_detector(model)]
CLASSIFIERS = list(filter(is_classifier, ESTIMATORS))


def read_only(array):
    array.flags.writeable = False
    return array


def with_int64_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def unsorted_with_duplicates(X):
    n_rows, n_columns = X.shape
    halves = np.hstack([X[:, ::-1], X[:, ::-1]]) / 2
    columns = np.tile(np.arange(n_columns, dtype=np.int32)[::-1], 2 * n_rows)
    X = sparse.csr_matrix((halves.ravel(), columns, np.arange(n_rows + 1) * 2 * n_columns), X.shape)
    for array in (X.data, X.indices, X.indptr):
        read_only(array)
    return X


def unaligned(X):
    return np.frombuffer(b"0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


CONTAINERS = [
    np.ndarray.tolist,
    np.asfortranarray,
    lambda X: X.repeat(2, 1)[:, ::2],
    lambda X: read_only(X.copy()),
    lambda X: X.astype(">f8"),
    lambda X: X.astype(object),
    unaligned,
    pd.DataFrame,
    pl.DataFrame,
    sparse.csr_array,
    sparse.csc_matrix,
    sparse.coo_array,
    sparse.lil_array,
    sparse.dok_array,
    sparse.bsr_array,
    with_int64_indices,
    unsorted_with_duplicates,
]


@each()
def test_the_container_makes_no_difference(model, tmp_path):
    X, y = problem_for(model, density=0.8)
    np.save(tmp_path / "X.npy", X)
    expected = scores(clone(model).fit(X, y), X)
    for container in [*CONTAINERS, lambda _: np.load(tmp_path / "X.npy", mmap_mode="r")]:
        held = container(X)
        model.fit(held, read_only(y), sample_weight=read_only(np.ones(len(y))))
        assert_allclose(scores(model, held), expected, atol=2e-2 if sparse.issparse(held) else 1e-9)


@each()
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.float16, np.float32])
def test_any_numeric_type_is_taken(model, dtype):
    X, y = problem_for(model)
    X = np.round(X * 4) + 20
    assert_allclose(
        scores(clone(model).fit(X.astype(dtype), y), X),
        scores(model.fit(X, y), X),
        rtol=1e-3,
        atol=1e-2,
    )


@each(CLASSIFIERS)
@pytest.mark.parametrize(
    "classes",
    [
        ["a", "b", "c"],
        np.array(["a", "b", "c"], object),
        [-7, 0, 2**40],
        [1.0, 2.0, 5.0],
        np.array([-128, 0, 127], np.int8),
        [False, True],
    ],
)
def test_labels_may_be_of_any_type(model, classes):
    X, y = problem_for(model, 300, n_classes=len(classes))
    classes = np.asarray(classes)
    predicted = clone(model).fit(X, classes[y]).predict(X)
    assert_array_equal(predicted, classes[model.fit(X, y).predict(X)], strict=True)


@each()
@pytest.mark.parametrize(("bad", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_values_that_are_not_finite_are_named(model, bad, message, container):
    X, y = problem_for(model)
    expected = scores(model.fit(container(X), y), X)
    spoilt = np.column_stack([X, X])
    spoilt[-1, 0] = bad
    for call in (
        lambda: model.fit(container(spoilt), y),
        lambda: model.predict(container(spoilt[:, :4])),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert_array_equal(scores(model, X), expected)


@each(SUPERVISED)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (X[:0], y[:0]), "0 sample"),
        (lambda X, y: (X[:, :0], y), "0 feature"),
        (lambda X, y: (X[:, 0], y), "2D array"),
        (lambda X, y: (X, y[1:]), "inconsistent numbers"),
        (lambda X, y: (X, None), "y is None"),
        (lambda X, y: (X, np.r_[np.nan, y[1:]]), "NaN"),
        (lambda X, y: (X + 1j, y), "Complex"),
        (
            lambda X, y: (
                sparse.csr_array((np.ones(60), np.full(60, 99), np.arange(61)), X.shape),
                y,
            ),
            "indices|index",
        ),
    ],
)
def test_bad_data_is_named(model, spoil, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*spoil(*problem_for(model)))
    with pytest.raises(NotFittedError):
        model.predict(samples(2, 4))


@each()
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.ones(3), "inconsistent"),
        (-np.ones(60), "Negative"),
        (np.zeros(60), "zero"),
        (np.full(60, np.nan), "NaN"),
    ],
)
def test_bad_weights_are_named(model, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*problem_for(model), sample_weight=weights)


@each(CLASSIFIERS)
def test_one_class_and_continuous_labels_are_named(model):
    X = samples(20, 2)
    with pytest.raises(ValueError, match="1 class"):
        model.fit(X, np.ones(20))
    with pytest.raises(ValueError, match="continuous"):
        model.fit(X, X[:, 0])


@each()
def test_every_parameter_is_checked_and_documented(model):
    X, y = problem_for(model)
    for name in model.get_params(deep=False):
        assert f"\n{name} : " in type(model).__doc__
        with pytest.raises((ValueError, TypeError), match=f"'{name}' parameter"):
            clone(model).set_params(**{name: 1j}).fit(X, y)


@each()
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=40)
@given(
    n_rows=st.sampled_from([1, 2, 3, 7, 17, 65]),
    n_columns=st.sampled_from([1, 2, 9, 33, 100]),
    scale=st.sampled_from([1e-300, 1e-30, 1, 1, 1e10, 1e30, 1e300]),
    weight=st.sampled_from([1e-300, 1e-9, 1, 1, 1e9, 1e300]),
    flaw=st.sampled_from(["none", "constant", "duplicate rows", "duplicate columns", "zeros"]),
    single=st.booleans(),
    container=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_extreme_data_gives_finite_scores_or_a_value_error(
    model, n_rows, n_columns, scale, weight, flaw, single, container
):
    X, y = problem_for(model, n_rows, n_columns)
    X = {
        "constant": X * 0 + 3,
        "duplicate rows": X[np.arange(n_rows) // 3],
        "duplicate columns": X[:, [0] * n_columns],
        "zeros": X * 0,
    }.get(flaw, X)
    X = container((X * scale).astype(np.float32 if single and scale < 1e35 else np.float64))
    try:
        found = scores(model.fit(X, y, sample_weight=np.linspace(1, 2, n_rows) * weight), X)
    except ValueError:
        assert n_rows < 7 or scale != 1 or weight != 1 or flaw != "none" or n_columns < 3
    else:
        assert np.isfinite(found).all()
