"""Every estimator takes any valid container, writes to none, and names bad input."""

import tracemalloc
from decimal import Decimal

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

from fastml import MLPClassifier, MLPRegressor
from fastml._validation import check_matrix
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
    if not isinstance(model, MLPClassifier):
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
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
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


@each(CLASSIFIERS)
@pytest.mark.parametrize(
    "container",
    [
        lambda y: y.astype(object),
        lambda y: y.astype(float).astype(object),
        lambda y: pd.Series(y, dtype=object),
        lambda y: pd.Series(y, dtype="Int64"),
        lambda y: pd.Series(y, dtype="category"),
        pl.Series,
    ],
)
def test_whole_numbers_are_labels_in_any_container(model, container):
    X, y = problem_for(model)
    assert_array_equal(clone(model).fit(X, container(y)).predict(X), model.fit(X, y).predict(X))


@each([model for model in CLASSIFIERS if hasattr(model, "partial_fit")])
def test_partial_fit_takes_boxed_classes_and_names_foreign_labels(model):
    X, y = problem_for(model)
    model.partial_fit(X, y.astype(object), classes=np.array([0, 1], object))
    assert model.classes_.dtype.kind == "i"
    with pytest.raises(ValueError, match="not among the model's classes"):
        model.partial_fit(X, y.astype(str).astype(object))
    with pytest.raises(ValueError, match="missing label"):
        clone(model).partial_fit(X, y, classes=[0, 1, None])


WORDS, NUMBERS = ["a", "b"] * 29 + ["a"], [0, 1] * 29 + [0]


@each(CLASSIFIERS)
@pytest.mark.parametrize(
    "y",
    [
        *([*known, gap] for known in (WORDS, NUMBERS) for gap in (None, np.nan, pd.NA, pd.NaT)),
        np.array([*WORDS, np.nan], object)[:, None],
        np.array([*NUMBERS, "NaT"], "datetime64[D]"),
        np.ma.masked_equal([*NUMBERS, 9], 9),
        *(pd.Series([*WORDS, None], dtype=kind) for kind in (object, "str", "string", "category")),
        *(pd.Series([*NUMBERS, None], dtype=kind) for kind in ("Int64", "boolean", "category")),
        *(pl.Series([*WORDS, None], dtype=kind) for kind in (pl.String, pl.Categorical)),
        *(pl.Series([*NUMBERS, None]).cast(kind) for kind in (pl.Int8, pl.Boolean, pl.Date)),
    ],
)
def test_missing_labels_are_named(model, y):
    with pytest.raises(ValueError, match=r"missing label.* 1 of 60 rows, first in row 59"):
        model.fit(samples(60, 2), y)


@each(CLASSIFIERS)
@pytest.mark.parametrize("container", [list, pd.Series, lambda y: np.array(y, object)])
def test_labels_of_mixed_types_are_named(model, container):
    with pytest.raises(ValueError, match=r"mixed types \['int', 'str'\]"):
        model.fit(samples(60, 2), container([*WORDS, 1]))


@each([model for model in CLASSIFIERS if not type(model).__name__.endswith("CV")])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_labels_that_look_continuous_get_a_warning(model):
    with pytest.warns(UserWarning, match="unique classes is greater than 50%"):
        model.fit(samples(22, 30), np.arange(22))


def with_pandas_column(kind):
    return lambda X: pd.DataFrame(X).astype({0: int}).astype({0: kind})


def with_polars_column(kind):
    return lambda X: pl.DataFrame(X).cast({"column_0": pl.Int8}).cast({"column_0": kind})


@pytest.mark.parametrize(
    "frame_of",
    [
        *map(with_pandas_column, [bool, "boolean", "Int64", "Float32", "category", object]),
        *map(with_polars_column, [pl.Boolean, pl.UInt8, pl.Decimal(5, 1)]),
    ],
)
def test_a_frame_of_mixed_columns_is_not_boxed(frame_of):
    X = samples(2000, 40)
    X[:, 0] = X[:, 0] > 0
    frame, model = (
        frame_of(X),
        MLPRegressor(hidden_layer_sizes=2, tol=1e9, n_iter_no_change=1, random_state=0),
    )
    expected = model.fit(X, X[:, 1]).predict(X)
    assert_array_equal(model.fit(frame, X[:, 1]).predict(frame), expected)
    tracemalloc.start()
    model.fit(frame, X[:, 1]).predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes  # a pointer and a float object take four times a value's room


@pytest.mark.parametrize(
    ("column", "outcome"),
    [
        ([True, False], np.float32),
        (pd.array([1, 0], "Int64"), np.float64),
        ([Decimal(1), Decimal(0)], np.float64),
        (pd.array([1, None], "Int64"), "NaN"),
        (pd.array([True, None], "boolean"), "NaN"),
        (pd.Categorical([1, None]), "NaN"),
        (pd.Categorical(["x", "y"]), "string"),
        ([1j, 0], "Complex"),
    ],
)
def test_a_mixed_frame_gets_its_type_or_a_named_error(column, outcome):
    frame = pd.DataFrame({"a": np.float32([2, 3]), "b": column})
    if isinstance(outcome, str):
        with pytest.raises(ValueError, match=outcome):
            check_matrix(frame)
    else:
        assert_array_equal(check_matrix(frame), outcome([[2, 1], [3, 0]]), strict=True)
