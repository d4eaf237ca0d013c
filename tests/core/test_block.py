"""The sums of a block of rows against NumPy, and Newton's method over several blocks."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastml import _core

N_ROWS, N_COLS = 403, 53


def classes(n_rows, n_cols, density=1.0):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_cols)) * (random.random((n_rows, n_cols)) < density)
    return X, np.sign(X @ random.normal(size=n_cols) + 0.5 + random.normal(size=n_rows))


def open_block(X, targets, **changes):
    arguments = {"costs": np.ones(X.shape[0]), "coef": np.zeros(X.shape[0])}
    arguments |= {"classifies": True, "squared": False, "epsilon": 0}
    return _core.open_block(X, targets=targets, **arguments | changes)


def new_block(X, targets, **changes):
    return _core.Block(X, open_block(X, targets, **changes)[0])


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-9)


@dataclass
class Case:
    """A block, and the same rows as plain arrays."""

    block: _core.Block
    Z: np.ndarray
    targets: np.ndarray
    costs: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    multipliers: np.ndarray
    errors: np.ndarray
    epsilon: float
    softness: float

    def best_multipliers(self, errors, inverse_sigma):
        shifted = errors + inverse_sigma * self.multipliers
        beyond = np.sign(shifted) * np.maximum(abs(shifted) - self.epsilon, 0)
        return np.clip(beyond / (self.softness + inverse_sigma), self.lower, self.upper)

    def free_costs(self, a):
        return self.costs * ((self.lower < a) & (a < self.upper) & (a != 0))

    def dual_weights(self, a):
        return (self.costs * a) @ self.Z[:, :-1]

    def block_multipliers(self):
        return self.block.state["multipliers"][:N_ROWS]

    def gram(self, factors):
        return self.Z.T * factors @ self.Z


@pytest.fixture(params=["float64", "float32", "sparse"])
def X(request):
    X = classes(N_ROWS, N_COLS, density=0.5)[0]
    return sparse.csr_array(X) if request.param == "sparse" else X.astype(request.param)


@pytest.fixture(params=["hinge", "squared hinge", "tube", "squared tube"])
def case(request, X):
    random = np.random.default_rng(1)
    classifies, squared = "hinge" in request.param, "squared" in request.param
    targets = random.choice([-1.0, 1.0], N_ROWS) if classifies else random.normal(size=N_ROWS)
    limit, epsilon = np.inf if squared else 1, 0 if classifies else 0.2
    lower = np.where(classifies & (targets > 0), 0, -limit)
    upper = np.where(classifies & (targets < 0), 0, limit)
    costs = random.integers(0, 5, N_ROWS) / 2
    a = np.clip(random.normal(size=N_ROWS), lower, upper) * (costs > 0)
    loss = {"classifies": classifies, "squared": squared, "epsilon": epsilon}
    block = new_block(X, targets, costs=costs, coef=costs * a, **loss)
    weights = random.normal(size=N_COLS + 1) / 4
    block.set_weights(weights)
    Z = np.column_stack([X.toarray() if sparse.issparse(X) else X, np.ones(N_ROWS)])
    errors = targets - Z @ weights
    return Case(block, Z, targets, costs, lower, upper, a, errors, epsilon, squared / 2)


@pytest.fixture
def direction():
    return np.random.default_rng(2).normal(size=N_COLS + 1) / 4


def test_a_block_sums_its_losses(case, X):
    a, costs, errors = case.multipliers, case.costs, case.errors
    is_hinge = case.epsilon == 0
    slacks = np.maximum(errors * case.targets if is_hinge else abs(errors) - case.epsilon, 0)
    loss = costs @ slacks ** (2 if case.softness else 1)
    quadratic, kinks = case.softness * costs @ a**2 / 2, case.epsilon * costs @ abs(a)
    lengths = np.linalg.norm(case.Z[:, :-1], axis=1)
    assert case.block.sum_losses() == pytest.approx(
        {
            "loss": loss,
            "complementarity": loss - (costs @ (a * errors) - kinks - quadratic),
            "linear": costs @ (a * case.targets) - kinks,
            "quadratic": quadratic,
            "total": costs @ a,
            "absolute_total": costs @ abs(a),
            "total_length": costs @ (abs(a) * lengths),
        },
        rel=1e-10,
    )
    assert open_block(X, case.targets, costs=costs)[1] == pytest.approx(
        {"target_size": abs(case.targets).sum(), "cost": costs.sum(), "longest_row": lengths.max()}
    )
    assert_close(case.block.dual_weights(), case.dual_weights(a))
    assert_close(case.block_multipliers(), a)


def test_a_block_resumes_from_any_earlier_state_and_writes_to_none(case, X, direction):
    calls = [("smooth", 1.5, 20), ("set_direction", direction), ("move", 0.7), ("list_free", True)]
    calls += [("hessian_product", direction), ("set_weights", direction), ("smooth", 0.5)]
    calls += [("list_free", True), ("gram",), ("dual_weights",), ("sum_losses",)]
    history = []
    for name, *arguments in calls:
        state = case.block.state
        history.append((state, pickle.dumps(state), getattr(case.block, name)(*arguments)))
    for (name, *arguments), (state, saved, result) in zip(calls, history):
        np.testing.assert_equal(state, pickle.loads(saved))
        resumed = _core.Block(X, pickle.loads(saved))
        np.testing.assert_equal(getattr(resumed, name)(*arguments), result)


def test_a_block_follows_a_line(case, direction):
    block, inverse_sigma, step = case.block, 1.5, 0.7
    smoothed = case.best_multipliers(case.errors, inverse_sigma)
    change, total = block.smooth(inverse_sigma)
    assert_close(change, case.dual_weights(smoothed - case.multipliers))
    assert_close(total, case.costs @ smoothed)

    changes = case.Z @ direction
    moved = case.best_multipliers(case.errors - step * changes, inverse_sigma)
    curvature = case.free_costs(moved) @ changes**2 / (case.softness + inverse_sigma)
    block.set_direction(direction)
    at = block.derivatives(step)
    assert_close((at["slope"], at["curvature"]), (-(case.costs * moved) @ changes, curvature))
    assert_close(block.move(step), case.dual_weights(moved - smoothed))
    assert_close(case.block_multipliers(), moved)


def test_the_gram_matrix_changes_by_the_rows_that_switch(case, direction):
    block = case.block
    before = case.free_costs(case.best_multipliers(case.errors, 1.5))
    after = case.free_costs(case.best_multipliers(case.errors - case.Z @ direction, 1.5))
    block.smooth(1.5)
    block.list_free()
    assert_close(block.gram(), case.gram(before))
    block.set_direction(direction)
    block.move(1)
    counts = {"n_free": np.count_nonzero(after), "n_switched": np.count_nonzero(after - before)}
    assert block.list_free(True) == counts
    assert_close(block.gram(), case.gram(after - before))


def test_hessian_products_limit_the_curvature_of_long_rows(case, direction):
    least = case.costs * np.square(case.Z[:, :-1]).sum(1) / 20 - case.softness
    inverse_sigmas = np.maximum(1.5, least)
    a = case.best_multipliers(case.errors, inverse_sigmas)
    hessian = case.gram(case.free_costs(a) / (case.softness + inverse_sigmas))
    case.block.smooth(1.5, max_curvature=20)
    case.block.list_free()
    assert_close(case.block.hessian_product(direction), hessian @ direction)
    assert_close(case.block.diagonal(), np.diag(hessian))


def test_a_block_refuses_bad_input():
    X, y = classes(20, 3)
    with pytest.raises(ValueError, match="20 values"):
        new_block(X, y[1:])
    with pytest.raises(TypeError, match="None"):
        new_block(X, None)
    with pytest.raises(ValueError, match="CSR"):
        new_block(sparse.csr_array(([1.0], [7], [0, 1]), shape=(1, 3)), y[:1])
    block = new_block(X, y)
    with pytest.raises(ValueError, match="4 values"):
        block.set_weights(np.zeros(3))
    with pytest.raises(ValueError, match="16 values"):
        _core.Block(X[:3], block.state)
    with pytest.raises(ValueError, match="inverse_sigma"):
        block.smooth(0)
    block.list_free()
    block.smooth(1)
    with pytest.raises(RuntimeError, match="list_free"):
        block.gram()


def test_a_block_without_rows_adds_nothing():
    block = new_block(np.empty((0, 3)), np.empty(0))
    assert block.list_free() == {"n_free": 0, "n_switched": 0}
    assert_array_equal(block.gram(), np.zeros((4, 4)))
    assert_array_equal(block.dual_weights(), np.zeros(3))


def solve(X, y, method, n_threads, rows=None):
    """The weights, the dual coefficients and the scores of the core's solver, for a hinge."""
    n_rows = len(y)
    weights, coef, scores = np.zeros(X.shape[1] + 1), np.zeros(n_rows), np.zeros(n_rows)
    solver = _core.Linear(
        X,
        _core.row_lengths(X, 1),
        np.array([0, n_rows]),
        rows,
        method,
        targets=y,
        costs=np.full(n_rows, 0.01),
        weights=weights,
        coef=coef,
        scores=scores,
        tol=1e-4,
        score_units=np.zeros(1),
        max_iters=np.array([1000]),
        n_cores=64,
        classifies=True,
        squared=False,
        l1=False,
        epsilon=0,
        n_classes=0,
        fit_intercept=False,
        intercept_penalty=0,
        transposed=None,
        seed=0,
        n_threads=n_threads,
    )
    while not solver.advance(1):
        pass
    return weights[:-1], coef, scores


@pytest.mark.parametrize("method", ["cholesky", "conjugate"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("lists_rows", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "n_cols"), [(50_001, 10), (45_000, 190)], ids=["side by side", "wide"]
)
@pytest.mark.slow
def test_many_blocks_close_the_gap_with_the_same_bits_on_any_threads(
    method, container, lists_rows, n_rows, n_cols
):
    X, y = classes(n_rows, n_cols, density=10 / n_cols)
    X = container(X)
    rows = np.arange(n_rows, dtype=np.int32)[:0:-1].copy() if lists_rows else None
    chosen, y = (X[rows], y[rows]) if lists_rows else (X, y)
    w, coef, scores = solve(X, y, method, 1, rows)
    primal = w @ w / 2 + 0.01 * np.maximum(0, 1 - y * (chosen @ w)).sum()
    dual = coef @ y - np.square(coef @ chosen).sum() / 2
    assert 0 <= primal - dual <= 1e-4 * primal
    assert_close(scores, chosen @ w)
    assert_array_equal(solve(X, y, method, 3, rows)[1], coef)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n_cols", "density"), [(1, 1), (16, 1), (47, 1), (48, 1), (100, 1), (30, 0.1), (500, 0.15)]
)
def test_the_gram_matrix_is_whole_across_its_slabs_and_bands(n_cols, density, dtype):
    X, targets = classes(N_ROWS, n_cols, density)
    X[::7] = 0
    X, costs = X.astype(dtype), 1 + np.arange(N_ROWS) % 3.0
    rows = X if density == 1 else sparse.csr_array(X)
    block = new_block(rows, targets, costs=costs, coef=costs * targets / 2)
    block.list_free(False)
    Z = np.column_stack([X, np.ones(N_ROWS)])
    assert_close(np.triu(block.gram()), np.triu(Z.T * costs @ Z))
