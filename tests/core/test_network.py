"""The network's loss against NumPy, and its gradient against finite differences."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml import _core
from fastml._budget import Budget
from tests.features import needs_feature
from tests.neural_network.reference import (
    ACTIVATIONS,
    LOSSES,
    batch_loss,
    raw_scores,
    relu_squared_error_gradient,
)
from tests.support import samples

WIDTHS = st.sampled_from([1, 2, 5, 8, 9, 16, 17, 47, 48, 49, 65, 130])


def draw_layers(sizes, rng):
    weights = [rng.normal(size=shape) / np.sqrt(shape[0]) for shape in pairwise(sizes)]
    return weights, [rng.normal(size=size) / 3 for size in sizes[1:]]


def loss_and_gradient(
    layers, X, targets, activation, loss, weights=None, is_bfloat16=False, **options
):
    sizes = (X.shape[1], *map(len, layers[1]))
    network = _core.Network(
        sizes, X.dtype, activation, loss, 0.5, X.shape[0], sparse.issparse(X), 2, is_bfloat16
    )
    network.write("parameters", *layers)
    epoch = _core.Epoch(
        network,
        X,
        2,
        targets=targets,
        weights=weights,
        step=("gradient", 0, 0, 0, 0),
        alpha=0.3,
        **options,
    )
    Budget(2).run(epoch)
    _, data_loss, penalty, n_rows, _ = epoch.result()
    of_weights, of_biases = network.read("gradient")
    return (data_loss + penalty) / n_rows, of_weights + of_biases


def assert_matches_finite_differences(loss_at, layers, gradient, rng):
    for array, slope in zip(layers[0] + layers[1], gradient):
        step, original = 1e-7 * rng.normal(size=array.shape), array.copy()
        array += step
        above = loss_at()
        array -= 2 * step
        below = loss_at()
        array[:] = original
        assert (slope * step).sum() == pytest.approx((above - below) / 2, rel=1e-4, abs=1e-13)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=5)
@given(st.lists(WIDTHS, min_size=2, max_size=4), st.integers(1, 14))
def test_gradient_matches_finite_differences(activation, loss, sizes, n_rows):
    rng = np.random.default_rng(0)
    layers = draw_layers(sizes, rng)
    X = samples(n_rows, sizes[0])
    row_weights = rng.random(n_rows) + 0.1
    targets = (
        rng.integers(sizes[-1], size=n_rows, dtype=np.int32)
        if loss == "softmax"
        else rng.random((n_rows, sizes[-1]))
    )

    def oracle():
        return batch_loss(*layers, X, targets, row_weights, activation, loss, 0.3)

    value, gradient = loss_and_gradient(layers, X, targets, activation, loss, row_weights)
    assert value == pytest.approx(oracle(), rel=1e-11)
    assert_matches_finite_differences(oracle, layers, gradient, rng)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@given(
    st.lists(WIDTHS, min_size=2, max_size=4), st.sampled_from([1, 2, 3, 5, 6, 8, 13, 109, 300, 801])
)
def test_gradient_matches_backpropagation_in_numpy(dtype, container, sizes, n_rows):
    layers = draw_layers(sizes, np.random.default_rng(1))
    X = samples(n_rows, sizes[0], 2, 0.5).astype(dtype)
    y = samples(n_rows, sizes[-1], 3).astype(dtype)
    _, gradient = loss_and_gradient(layers, container(X), y, "relu", "squared_error")
    for found, expected in zip(gradient, relu_squared_error_gradient(*layers, X, y, 0.3)):
        assert_allclose(found, expected, atol=1000 * np.finfo(dtype).eps)


def to_bfloat16(values):
    """To the nearest, and ties to even."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32).astype(np.float64)


@needs_feature("bf16")
@given(st.lists(WIDTHS, min_size=2, max_size=4), st.sampled_from([1, 2, 3, 13, 109, 300, 801]))
def test_bfloat16_gradient_matches_rounded_products_in_numpy(sizes, n_rows):
    weights, biases = layers = draw_layers(sizes, np.random.default_rng(1))
    X, y = (samples(n_rows, sizes[end], 2 + end).astype(np.float32) for end in (0, -1))
    _, gradient = loss_and_gradient(layers, X, y, "identity", "squared_error", is_bfloat16=True)
    outputs = [X]
    for w, b in zip(weights, biases):
        outputs.append(to_bfloat16(outputs[-1]) @ to_bfloat16(w) + b)
    deltas = (outputs.pop() - y) / n_rows
    for i in reversed(range(len(weights))):
        of_weights = to_bfloat16(outputs[i]).T @ to_bfloat16(deltas) + 0.3 * weights[i] / n_rows
        for found, expected in (
            (gradient[i], of_weights),
            (gradient[len(weights) + i], deltas.sum(0)),
        ):
            # A float32 sum may fall on the other side of a rounding, but few do.
            assert np.linalg.norm(found - expected) <= 3e-4 * np.linalg.norm(expected)
        deltas = to_bfloat16(deltas) @ to_bfloat16(weights[i]).T


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@given(st.lists(WIDTHS, min_size=2, max_size=4), st.sampled_from([1, 7, 129]))
def test_outputs_match_numpy_whether_weights_are_borrowed_or_packed(
    dtype, container, sizes, n_rows
):
    layers = draw_layers(sizes, np.random.default_rng(1))
    X = samples(n_rows, sizes[0], 2, 0.5).astype(dtype)
    outputs, first = (
        _core.network_outputs(*layers, "relu", "squared_error", container(rows), 2)[0]
        for rows in (X, X[:1])
    )
    assert_allclose(outputs, raw_scores(*layers, X, "relu"), atol=100 * np.finfo(dtype).eps)
    assert_array_equal(outputs[:1], first)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("sizes", [(123, 100, 1), (130, 33), (9000, 65, 3)])
def test_leaving_out_the_zeros_of_dense_rows_changes_no_bit(dtype, sizes):
    layers = draw_layers(sizes, np.random.default_rng(1))
    X = samples(40, sizes[0], 2, 0.11).astype(dtype)
    X[3], X[30] = 0, 1

    def outputs(rows):
        return _core.network_outputs(*layers, "relu", "squared_error", rows, 1)[0]

    expected = outputs(X[[30, *range(40)]])[1:]  # a full row sends the rest to the tile
    assert_allclose(expected, raw_scores(*layers, X, "relu"), atol=300 * np.finfo(dtype).eps)
    assert_array_equal(outputs(X), expected)
    assert_array_equal(np.vstack([outputs(row[None]) for row in X]), expected)


def test_gradient_of_a_large_layer_matches_numpy():
    layers = draw_layers((301, 259, 1), np.random.default_rng(1))
    X, y = samples(20, 301), samples(20, 1, 3)
    _, gradient = loss_and_gradient(layers, X, y, "relu", "squared_error")
    for found, expected in zip(gradient, relu_squared_error_gradient(*layers, X, y, 0.3)):
        assert_allclose(found, expected, atol=1e-13)


def test_gradient_under_dropout_belongs_to_the_same_mask():
    rng = np.random.default_rng(0)
    layers, X, y = draw_layers((4, 19, 7, 2), rng), samples(9, 4), samples(9, 2, 1)

    def evaluate():
        return loss_and_gradient(layers, X, y, "tanh", "squared_error", dropout=0.4, seed=3)

    assert_matches_finite_differences(lambda: evaluate()[0], layers, evaluate()[1], rng)


def test_dropout_drops_its_share_and_keeps_the_mean():
    layers = [np.zeros((1, 500)), np.zeros((500, 1))], [np.ones(500), np.zeros(1)]
    gradients = [
        loss_and_gradient(
            layers,
            np.zeros((1, 1)),
            -np.ones((1, 1)),
            "relu",
            "squared_error",
            dropout=0.25,
            seed=seed,
        )[1][1]
        for seed in range(40)
    ]
    assert set(np.round(gradients, 9).ravel()) == {0, round(4 / 3, 9)}
    assert np.mean(gradients) == pytest.approx(1, abs=0.02)
