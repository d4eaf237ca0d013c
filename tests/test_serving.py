"""A linear model's labels follow its scores, whatever the batch, the type and the container."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import StandardScaler

import fastml
from tests.estimators import each
from tests.support import D, Y, needs_sklearn, samples

each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def linear(coef, intercepts):
    model = fastml.LinearSVC()
    model.coef_, model.intercept_, model.n_features_in_ = coef, intercepts, coef.shape[1]
    model.classes_ = np.arange(max(coef.shape[0], 2))
    return model


def assert_labels_follow_scores(model, X):
    scores, labels = model.decision_function(X), model.predict(X)
    assert_array_equal(labels, scores > 0 if scores.ndim == 1 else scores.argmax(1))
    for rows in (slice(0, 1), slice(5, 6), slice(1, 9), slice(-31, None)):
        assert_array_equal(model.decision_function(X[rows]), scores[rows])
        assert_array_equal(model.predict(X[rows]), labels[rows])


@each_type
@pytest.mark.parametrize("n_units", [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 16, 17, 33])
def test_every_shape_of_tile_gives_the_same_bits(dtype, n_units):
    for n_columns in [*range(1, 35), 100, 785]:
        X, coef = samples(59, n_columns).astype(dtype), samples(n_units, n_columns, 1)
        model = linear(coef, np.arange(n_units) / 9)
        expected = X.astype(float) @ coef.T + model.intercept_
        assert_allclose(model.decision_function(X), expected.squeeze(), atol=1e-11)
        assert_array_equal(model.decision_function(X), model.decision_function(X.astype(float)))
        assert_labels_follow_scores(model, X)


@pytest.mark.parametrize("n_columns", [3, 40, 3000])
@pytest.mark.parametrize("gap", [0, 1e-15, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_near_ties_are_settled_in_float64(n_columns, gap, offset):
    coef = samples(1, n_columns, 1) + gap * samples(9, n_columns, 2)
    X = (samples(400, n_columns) + offset).astype(np.float32)
    assert_labels_follow_scores(linear(coef, -offset * coef.sum(1)), X)
    assert_labels_follow_scores(linear(np.abs(coef), 1e6 + np.arange(9) * gap), np.abs(X))


@pytest.mark.parametrize("x_size", [1e-44, 1e-38, 1e-22, 1, 1e19, 1e37])
@pytest.mark.parametrize("w_size", [1e-200, 1e-44, 1e-38, 1e-22, 1, 1e19, 1e38, 1e200])
def test_sizes_that_float32_cannot_hold_change_no_label(x_size, w_size):
    X, coef = (x_size * samples(300, 20)).astype(np.float32), w_size * samples(9, 20, 1)
    for intercepts in (np.zeros(9), x_size * w_size * np.arange(9)):
        assert_labels_follow_scores(linear(coef, intercepts), X)


@each_type
@pytest.mark.parametrize(("bad", "name"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "inf")])
@pytest.mark.parametrize("n_units", [1, 9])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_bad_value_is_named_even_where_its_weights_are_zero(dtype, bad, name, n_units, form):
    coef = np.zeros((n_units, 19 if form is np.asarray else 100_003))
    coef[:, 1] = np.arange(n_units) + 1
    model = linear(form(coef), np.zeros(n_units))
    for row, column in [(0, 0), (13, 1), (29, -1)]:
        X = np.ones((30, coef.shape[1]), dtype)
        X[row, column] = bad
        for call in (model.predict, model.decision_function):
            with pytest.raises(ValueError, match=f"X contains {name}"):
                call(X)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e308])
def test_scores_that_are_not_finite_give_no_labels(bad):
    coef = samples(9, 7)
    coef[3, 2] = bad
    with pytest.raises(ValueError, match="overflow"):
        linear(coef, np.zeros(9)).predict(np.full((50, 7), -9, np.float32))


def test_weights_that_are_edited_in_place_count_at_once():
    X = samples(100, 9).astype(np.float32)
    model = pickle.loads(pickle.dumps(linear(samples(10, 9, 1), np.zeros(10))))
    before = model.predict(X)
    model.coef_[:] = model.coef_[::-1].copy()
    assert_array_equal(model.predict(X), 9 - before)
    model.intercept_[2] = 1e3
    assert (model.predict(X) == 2).all()


def test_a_batch_of_several_blocks_is_labelled_throughout():
    model, X = linear(samples(3000, 4, 1), np.zeros(3000)), samples(20_000, 4).astype(np.float32)
    assert_array_equal(model.predict(X)[::97], (X[::97] @ model.coef_.T).argmax(1))


@pytest.mark.parametrize("kind", [np.int64, np.int8, ">f4", "U3", object, "datetime64[s]"])
@pytest.mark.parametrize("n_units", [1, 9])
def test_labels_keep_the_type_of_the_classes(kind, n_units):
    model, X = linear(samples(n_units, 5, 1), np.zeros(n_units)), samples(30_001, 5)
    places = model.predict(X)
    model.classes_ = np.arange(2 * max(n_units, 2)).astype(kind)[::2]
    assert_array_equal(model.predict(X), model.classes_[places], strict=True)


@each_type
@pytest.mark.parametrize("order", "CF")
def test_a_wide_sparse_row_has_the_same_scores_alone_and_in_a_batch(order, dtype):
    X = sparse.random_array((2499, 30_000), density=3e-4, random_state=0)
    X = sparse.vstack([X, sparse.csr_array(samples(1, 30_000, density=0.05))], "csr", dtype)
    model = linear(samples(7, 30_000, 1).copy(order), np.arange(7.0) / 10)
    scores = model.decision_function(X)
    np.testing.assert_allclose(scores, X @ model.coef_.T + model.intercept_, atol=1e-12)
    assert_array_equal(model.predict(X), scores.argmax(1))
    assert_array_equal(model.decision_function(X[[2499]]), scores[[2499]])


@each([fastml.LinearSVC(), fastml.SVC()])
@pytest.mark.parametrize("library", [pd, pl])
def test_the_names_of_a_frame_are_checked_at_every_call(model, library):
    if not hasattr(StandardScaler().fit(library.DataFrame({"a": [1.0]})), "feature_names_in_"):
        pytest.skip("this scikit-learn cannot read the names in this library's frames")

    def frame(names):
        return library.DataFrame(dict(zip(names, D.T)))

    expected = model.fit(D, Y).predict(D)
    assert_array_equal(model.predict(pd.DataFrame(D)), expected)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        model.predict(frame("abc"))
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(pd.DataFrame(D[:, :2]))
    assert_array_equal(model.fit(frame("abc"), Y).predict(frame("abc")), expected)
    for names, complaint in [("acb", "same order"), ("abd", "unseen"), ("ab", "missing")]:
        with pytest.raises(ValueError, match=complaint):
            model.predict(frame(names))
    for nameless in (D, pd.DataFrame(D)):
        with pytest.warns(UserWarning, match="does not have valid feature names"):
            model.predict(nameless)


@needs_sklearn("1.8", "recognises the sparse frames of pandas 3")
def test_a_frame_of_sparse_columns_stays_sparse():
    frame = pd.DataFrame(D * (D > 0)).astype(pd.SparseDtype(float, 0))
    assert sparse.issparse(fastml.SVC().fit(frame, Y).support_vectors_)
