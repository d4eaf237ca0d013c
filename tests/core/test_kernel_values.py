"""The vector code for kernels against NumPy, at sizes around every tile's edge."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from fastml import _core
from fastml._solvers.kernels import KERNELS
from tests.support import gram, samples

EDGES = st.sampled_from([1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 25, 31, 33, 63, 64, 65, 97, 129])
NAMES = [name for name in KERNELS if name != "precomputed"]


def weighted_sums(form, vectors, X, coef, dtype, as_sparse=False, quantise=False, shift=None):
    if shift is None and not as_sparse:
        shift = np.zeros(X.shape[1])
    points, targets = (
        _core.KernelRows(part, form, shift, as_sparse, quantise, 2) for part in (vectors, X)
    )
    rows, n_support = np.arange(len(coef), dtype=np.int32), np.array([len(coef)], np.int32)
    predictor = _core.Predictor(points, rows, n_support, coef, np.dtype(dtype), 2)
    return predictor.pair_values(targets, np.zeros(1), 2)[:, 0]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", ["dense", "compressed", "csr"])
@given(
    EDGES,
    EDGES,
    EDGES,
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([0.02, 0.3, 1.0]),
)
@pytest.mark.slow
def test_weighted_sums_match_numpy(
    name, dtype, layout, n_vectors, n_rows, n_columns, stored, density
):
    vectors, X = (samples(n, n_columns, n, density).astype(stored) for n in (n_vectors, n_rows))
    coef, gamma = samples(1, n_vectors, 5)[0], 0.7 / n_columns
    expected = gram(X, vectors, name, gamma, 0.5, 3)
    if layout == "csr":
        vectors, X = sparse.csr_array(vectors), sparse.csr_array(X)
    found = weighted_sums(KERNELS[name](gamma, 0.5, 3), vectors, X, coef, dtype, layout != "dense")
    scale = np.abs(coef).sum() * max(1, np.abs(expected).max())
    assert_allclose(found, expected @ coef, rtol=0, atol=16 * np.finfo(dtype).eps * scale)


@pytest.mark.parametrize("name", ["rbf", "poly"])
@given(EDGES, EDGES, EDGES)
def test_quantised_products_are_close(name, n_vectors, n_rows, n_columns):
    vectors = samples(n_vectors, n_columns, 1)
    X = samples(n_rows, n_columns, 2)
    coef = np.ones(n_vectors)
    expected = gram(X, vectors, name, 0.5 / n_columns, 1, 2)
    found = weighted_sums(
        KERNELS[name](0.5 / n_columns, 1, 2), vectors, X, coef, np.float32, quantise=True
    )
    assert_allclose(found, expected @ coef, rtol=0, atol=1e-4 * n_vectors * max(1, expected.max()))


@pytest.mark.parametrize("name", ["rbf", "laplacian"])
@pytest.mark.parametrize("as_sparse", [False, True])
@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 1e-4), (np.float64, 1e-11)])
def test_rows_far_from_the_origin_keep_their_digits(name, as_sparse, dtype, atol):
    X = samples(70, 5) + np.repeat([0, 1e4, -1e9], [30, 20, 20])[:, None]
    coef = samples(1, 70)[0]
    found = weighted_sums(KERNELS[name](0.3, 0, 0), X, X, coef, dtype, as_sparse)
    assert_allclose(
        found, gram(X, X, name, 0.3) @ coef, rtol=0, atol=max(atol, 1e-7 * (name == "laplacian"))
    )


def test_more_vectors_than_one_pack_holds():
    vectors, X, coef = samples(4500, 40, 1, 0.05), samples(7, 40, 2, 0.3), samples(1, 4500)[0]
    for as_sparse in (False, True):
        found = weighted_sums(KERNELS["rbf"](0.1, 0, 0), vectors, X, coef, np.float64, as_sparse)
        assert_allclose(found, gram(X, vectors, gamma=0.1) @ coef, atol=1e-11)
