"""Products and distances between the input's rows and a model's, which may be sparse."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from fastml._typing import Array, Matrix
from fastml.onnx._graph import Graph

# ONNX has no sparse product. Above this density a dense one is faster than picking values out.
_DENSE_ENOUGH = 0.02


def products(g: Graph, X: str, vectors: Matrix) -> str:
    """X @ vectors.T"""
    if sparse.issparse(vectors) and vectors.nnz < _DENSE_ENOUGH * np.prod(vectors.shape):
        return _sums_over_stored(g, X, vectors, lambda g, x, v: g("Mul", x, v))
    return g("MatMul", X, vectors.T)


def squared_distances(g: Graph, X: str, vectors: Matrix) -> str:
    squares = vectors.multiply(vectors) if sparse.issparse(vectors) else np.square(vectors)
    norms = g("Add", g.sum(g("Mul", X, X), 1, keepdims=True), np.ravel(squares.sum(1)))
    return g("Sub", norms, g("Mul", products(g, X, vectors), 2))


def l1_distances(g: Graph, X: str, vectors: Matrix) -> str:
    if not sparse.issparse(vectors):
        return g.map_rows(lambda g, x: g.sum(g("Abs", g("Sub", x, vectors)), 1), X, len(vectors))
    # |x - v|_1 = |x|_1 + the sum of |x_j - v_j| - |x_j| over the stored v_j.
    changes = _sums_over_stored(
        g, X, vectors, lambda g, x, v: g("Sub", g("Abs", g("Sub", x, v)), g("Abs", x))
    )
    return g("Add", g.sum(g("Abs", X), 1, keepdims=True), changes)


def _sums_over_stored(
    g: Graph, X: str, vectors: Matrix, term: Callable[[Graph, str, str], str]
) -> str:
    """For each row x and vector v, the sum of term(x_j, v_j), which must be 0 where v_j is.

    Vectors of about the same length form a block, in which they are padded with zeros.
    """
    vectors = sparse.csr_array(vectors)
    lengths = np.diff(vectors.indptr)
    sizes = np.ceil(2 * np.log2(np.maximum(lengths, 1)))
    blocks = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]

    def block_sums(g: Graph, x: str, rows: Array) -> str:
        block = vectors[rows]
        is_stored = np.arange(max(lengths[rows].max(), 1)) < lengths[rows, None]
        columns, values = np.zeros(is_stored.shape, np.int32), np.zeros(is_stored.shape)
        columns[is_stored], values[is_stored] = block.indices, block.data
        return g.sum(term(g, g.take(x, columns, axis=0), g.constant(values)), 1)

    sums = g.map_rows(
        lambda g, x: g("Concat", *(block_sums(g, x, rows) for rows in blocks), axis=0),
        X,
        len(lengths),
    )
    return g.take(sums, np.argsort(np.concatenate(blocks)))
