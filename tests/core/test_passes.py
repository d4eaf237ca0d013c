"""The passes over a matrix against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml import _core
from fastml._linear import best_classes
from fastml._solvers.kernels import KERNELS
from fastml._statistics import column_mean_and_variance, shifted_sparse
from tests.support import samples


@st.composite
def matrices(draw):
    n_rows, n_columns = draw(st.sampled_from([1, 2, 7, 5000])), draw(st.integers(1, 40))
    X = samples(n_rows, n_columns, density=0.6).astype(
        draw(st.sampled_from([np.float32, np.float64]))
    )
    return X.astype(np.float64), sparse.csr_array(X) if draw(st.booleans()) else X


@given(matrices(), st.integers(1, 11))
def test_linear_scores(matrix, n_units):
    plain, X = matrix
    coef, intercepts = samples(n_units, X.shape[1], 1), np.arange(float(n_units))
    assert_allclose(
        _core.linear_scores(X, coef, intercepts, 2), plain @ coef.T + intercepts, atol=1e-12
    )


@given(matrices())
def test_sums_over_rows(matrix):
    plain, X = matrix
    weights = np.random.default_rng(0).random(len(plain))
    mean, variance = column_mean_and_variance(X, weights, 2)
    assert_allclose(_core.combine_rows(X, weights, 2), weights @ plain, atol=1e-10)
    assert_allclose(_core.squared_row_norms(X, 2), np.square(plain).sum(1))
    assert_allclose(mean, np.average(plain, 0, weights), atol=1e-12)
    assert_allclose(variance, np.average((plain - mean) ** 2, 0, weights), atol=1e-12)


@given(matrices())
def test_shifting_into_a_sparse_matrix(matrix):
    plain, X = matrix
    shifted = shifted_sparse(X, plain[0].copy())
    assert_array_equal(shifted.toarray(), plain - plain[0])
    assert shifted.nnz == np.count_nonzero(plain - plain[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_value_is_found_at_every_place(dtype, bad):
    values = np.full(150, np.finfo(dtype).max, dtype)
    assert _core.all_finite(values, 1)
    for place in range(len(values)):
        spoilt = values.copy()
        spoilt[place] = bad
        assert not _core.all_finite(spoilt, 1)


@given(matrices(), st.sampled_from([1, 7]))
def test_weights_of_nonzeros(pair, n_threads):
    X = pair[1]
    X = X.toarray() if sparse.issparse(X) else X
    weights, columns = 1 + np.arange(len(X)) / 7, np.arange(X.shape[1], dtype=np.int32)[::-2].copy()
    sums = _core.weigh_nonzeros(X, weights, columns, n_threads)
    assert_allclose(sums, weights @ (X[:, columns] != 0))


@pytest.mark.parametrize("kind", [np.int64, np.int8, ">f4", "U3", "S2", object, "datetime64[s]"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_scores", [1, 2, 11])
def test_best_classes_are_the_first_of_the_highest(kind, dtype, n_scores):
    scores = np.random.default_rng(0).integers(-3, 4, (20_001, n_scores)).astype(dtype)
    classes = np.arange(2 * max(n_scores, 2)).astype(kind)[::2]
    labels = best_classes(scores, classes, 1, 7)
    assert labels.dtype == classes.dtype
    assert_array_equal(labels, classes.take(scores.argmax(1) if n_scores > 1 else scores[:, 0] > 1))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_rows_compressed_on_several_threads_keep_their_norms(container):
    X = samples(9001, 30, density=0.1)
    X[500:1800] = 0
    shift = 1.0 * (np.arange(30) == 4)
    X[:, 4] += 1
    points = _core.KernelRows(container(X), KERNELS["rbf"](1.0, 0, 1), shift, True, False, 7)
    assert_allclose(points.norms, KERNELS["rbf"](1.0, 0, 1).scale ** 2 * ((X - shift) ** 2).sum(1))


@pytest.mark.parametrize("row", [0, 255, 256, 257, 2999])
def test_a_fault_in_any_row_of_a_sparse_matrix_is_found(row):
    X = sparse.csr_array(np.ones((3000, 50)))
    assert _core.is_canonical(X, 2)
    assert_allclose(_core.row_lengths(X, 2), np.sqrt(50))
    faults = [("indices", 50 * row, 1), ("indices", 50 * row + 49, 50), ("indptr", row, -1)]
    for name, place, value in [*faults, ("indptr", row + 1, X.nnz + 1)]:
        faulty = X.copy()
        getattr(faulty, name)[place] = value
        assert not _core.is_canonical(faulty, 2)


@pytest.mark.parametrize("count", [0, 5, 140_000])
def test_fills_match_numpy(count):
    rng = np.random.default_rng(0)
    tables, places = rng.normal(size=(3, 4)), rng.integers(-1, 4, count)
    found = _core.looked_up(tables, places, 2)
    assert_array_equal(found, tables[:, places])
    assert_array_equal(_core.copied(found.T, 2), found.T)
