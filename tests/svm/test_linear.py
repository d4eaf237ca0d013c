"""The linear machines reach the optimum that SciPy finds, on any data and by every method."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linprog, minimize
from scipy.stats import ortho_group
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastml import SVC, SVR, HardMarginSVC, LinearSVC, LinearSVR
from tests.estimators import each
from tests.support import D, T, W, Y, assert_same_model, classification, problem_for
from tests.svm.optimality import coefficients, kkt_violation

VARIANTS = [
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVC("l1"),
    LinearSVR(epsilon=0.2),
    LinearSVR(epsilon=0.2, loss="squared_epsilon_insensitive"),
]
JOINT = LinearSVC(multi_class="crammer_singer", max_iter=100_000)


def primal_objective(model, X, y, weights=1.0):
    coef = np.atleast_2d(model.coef_)
    extended = np.column_stack(
        [coef, np.zeros(len(coef)) + model.intercept_ / (model.intercept_scaling or np.inf)]
    )
    outputs = X @ coef.T + model.intercept_
    if not hasattr(model, "classes_"):
        slack = np.maximum(0, np.abs(outputs[:, 0] - y) - model.epsilon)
    elif len(coef) > 1:
        is_own = y[:, None] == model.classes_
        return np.square(extended).sum() / 2 + model.C * np.sum(
            weights * ((outputs + ~is_own).max(1) - outputs[is_own])
        )
    else:
        slack = np.maximum(0, 1 - (2 * y - 1) * outputs[:, 0])
    penalty = (
        np.abs(extended).sum()
        if getattr(model, "penalty", "") == "l1"
        else np.square(extended).sum() / 2
    )
    return penalty + model.C * np.sum(
        weights * slack ** (2 if model.loss.startswith("squared") else 1)
    )


def optimum_by_slsqp(model, X, y, weights):
    """The primal as a smooth programme in (w+, w-, b, slack)."""
    if model.fit_intercept and model.intercept_scaling:
        X = np.column_stack([X, np.full(len(X), model.intercept_scaling)])
    n, d = X.shape
    outputs = np.column_stack(
        [X, -X, np.full(n, float(model.fit_intercept and not model.intercept_scaling))]
    )
    if hasattr(model, "classes_"):
        rows, least = np.hstack([(2 * y - 1)[:, None] * outputs, np.eye(n)]), np.ones(n)
    else:
        rows = np.block([[outputs, np.eye(n)], [-outputs, np.eye(n)]])
        least = np.r_[y, -y] - model.epsilon
    power = 2 if model.loss.startswith("squared") else 1
    is_l1 = getattr(model, "penalty", "") == "l1"

    def objective(z):
        w, slack = z[:d] - z[d : 2 * d], z[-n:]
        value = (z[: 2 * d].sum() if is_l1 else w @ w / 2) + model.C * weights @ slack**power
        return value, np.r_[
            np.ones(2 * d) if is_l1 else np.r_[w, -w],
            0,
            model.C * weights * power * slack ** (power - 1),
        ]

    bounds = Bounds(np.r_[np.zeros(2 * d), -np.inf, np.zeros(n)], np.inf)
    start = np.r_[np.zeros(2 * d + 1), np.full(n, 5)]
    return minimize(
        objective,
        start,
        jac=True,
        bounds=bounds,
        constraints=LinearConstraint(rows, least),
        method="SLSQP",
        tol=1e-11,
        options={"maxiter": 500},
    ).fun


@each(VARIANTS)
@settings(max_examples=25)
@given(
    shape=st.sampled_from([(30, 1), (30, 5), (12, 20)]),
    C=st.sampled_from([0.01, 1, 20]),
    intercept=st.sampled_from([{}, {"fit_intercept": False}, {"intercept_scaling": 2}]),
    dual=st.sampled_from(["auto", True]),
    seed=st.integers(0, 99),
)
@pytest.mark.slow
def test_reaches_the_optimum_of_the_quadratic_programme(model, shape, C, intercept, dual, seed):
    model = clone(model).set_params(
        C=C, tol=1e-7, dual="auto" if getattr(model, "penalty", "") == "l1" else dual, **intercept
    )
    X, y = problem_for(model, *shape, seed=seed)
    weights = np.random.default_rng(seed).uniform(0, 2, len(y))
    found = primal_objective(model.fit(X, y, sample_weight=weights), X, y, weights)
    assert found == pytest.approx(
        optimum_by_slsqp(model, X, y, weights), rel=1e-5
    )  # SLSQP's accuracy
    assert model.objective_ == pytest.approx(found, rel=1e-9)
    assert model.duality_gap_ <= 1e-7


@pytest.mark.filterwarnings("ignore:Liblinear failed")
@each([*VARIANTS, JOINT])
@pytest.mark.parametrize(
    ("shape", "density"),
    [((3000, 30), 1), ((3000, 110), 0.1), ((300, 400), 0.5), ((400, 3000), 0.01)],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow
def test_is_never_worse_than_liblinear_on_its_own_problem(model, shape, density, dtype):
    X, y = problem_for(
        model, *shape, 3 if getattr(model, "multi_class", "ovr") != "ovr" else 2, density=density
    )
    X = (X / np.sqrt(shape[1] * density)).astype(dtype)
    model.set_params(intercept_scaling=1).fit(sparse.csr_array(X) if density < 0.05 else X, y)
    params = {
        name: model.get_params()[name] for name in getattr(svm, type(model).__name__)().get_params()
    }
    theirs = getattr(svm, type(model).__name__)(**params | {"tol": 1e-5, "random_state": 0}).fit(
        X, y
    )
    assert primal_objective(model, X, y) <= primal_objective(theirs, X, y) * (1 + 1e-4)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("shape", [(400, 2600), (3000, 2600)])
def test_wide_unscaled_data_converges_by_conjugate_gradients(loss, shape):
    X, y = classification(*shape, density=0.004)
    X[:, 0] = np.random.default_rng(0).normal(size=len(X)) * 300
    model = LinearSVC(loss=loss).fit(sparse.csr_array(X), y)
    assert model.duality_gap_[0] <= 1e-4
    assert model.objective_[0] == pytest.approx(primal_objective(model, X, y))
    X[:, 0] /= 300
    assert model.objective_[0] <= LinearSVC(loss=loss).fit(sparse.csr_array(X), y).objective_[0] * (
        1 + 1e-4
    )


@each([model for model in VARIANTS if getattr(model, "penalty", "") != "l1"])
@pytest.mark.parametrize("spread", [0, 2])
@pytest.mark.parametrize("n_columns", [250, 2600])
def test_sparse_rows_of_very_different_lengths_reach_the_optimum(model, spread, n_columns):
    X, y = problem_for(model, 800, 250, density=0.03)
    X *= np.exp(spread * np.random.default_rng(0).normal(size=(len(X), 1)))
    # A rotation keeps the optimum, and makes the rows dense, for Cholesky's method alone.
    rotated = X @ ortho_group.rvs(250, random_state=0)
    optimum = primal_objective(clone(model).set_params(tol=1e-6).fit(rotated, y), rotated, y)
    padded = sparse.csr_array(X)
    padded.resize(len(X), n_columns)
    assert primal_objective(model.fit(padded, y), padded, y) == pytest.approx(optimum, rel=1e-4)


@each([*VARIANTS, SVC(kernel="linear"), SVR(kernel="linear")])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_free_intercept_absorbs_any_offset(model, container):
    X, y = problem_for(model, 200)
    model.set_params(tol=1e-8)
    assert_same_model(clone(model).fit(container(X + 1e7), y), model.fit(X, y), X + 1e7, X)


def correlated_rows(n_rows, n_columns, density):
    """X, sparse with rows of many lengths unless the density is 1, and a noisy signal."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)) + rng.normal(size=(n_rows, 1))
    if density < 1:
        X = sparse.csr_array(X * (rng.random(X.shape) < 2 * density * rng.random((n_rows, 1))))
    signal = X @ rng.normal(size=n_columns)
    return X, signal / signal.std() + 0.3 * rng.normal(size=n_rows)


LARGE_SHAPES = {
    "few free rows": (1200, 210, 1),
    "sampled Hessian": (7000, 200, 1),
    "short sparse rows": (12_000, 150, 0.1),
    "long sparse rows": (3000, 330, 0.1),
}


@each(VARIANTS)
@pytest.mark.parametrize("shape", LARGE_SHAPES.values(), ids=LARGE_SHAPES)
@pytest.mark.parametrize("intercept", [{}, {"intercept_scaling": 2}, {"fit_intercept": False}])
@pytest.mark.slow
def test_newtons_short_cuts_end_at_a_true_optimum(model, shape, intercept):
    """The dual coefficients give a bound that NumPy can check."""
    X, signal = correlated_rows(*shape)
    weights = np.arange(len(signal)) % 3
    y = 1.0 * (signal > 1.2) if isinstance(model, LinearSVC) else signal
    model.set_params(C=0.1, warm_start=True, **intercept).fit(X, y, sample_weight=weights)
    primal = primal_objective(model, X, y, weights)
    assert model.objective_ == pytest.approx(primal, rel=1e-9)
    assert model.duality_gap_ <= model.tol
    if getattr(model, "penalty", "") != "l1":
        coef = model._multipliers[0] * model.C * weights
        assert dual_objective(model, X, y, weights, coef) >= primal * (1 - 2 * model.tol)


def dual_objective(model, X, y, weights, coef):
    costs = model.C * np.where(weights, weights, 1)
    targets = 2 * y - 1 if isinstance(model, LinearSVC) else y
    dual = coef @ targets - getattr(model, "epsilon", 0) * np.abs(coef).sum()
    dual -= np.square(X.T @ coef).sum() / 2 + np.sum(model.intercept_) * coef.sum()
    dual += np.sum(np.square(model.intercept_ / (model.intercept_scaling or np.inf))) / 2
    assert isinstance(model, LinearSVR) or (coef * targets >= 0).all()
    if model.loss.startswith("squared"):
        return dual - np.sum(coef**2 / costs) / 4
    assert (np.abs(coef) <= costs * (1 + 1e-12)).all()
    return dual


@pytest.mark.parametrize("shape", LARGE_SHAPES.values(), ids=LARGE_SHAPES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_newtons_short_cuts_give_the_same_bits_on_any_threads(shape, dtype, monkeypatch):
    monkeypatch.setattr("fastml._threads.machine_cores", lambda: 8)
    X, signal = correlated_rows(*shape)
    model = LinearSVC(loss="hinge", random_state=0)
    one, five = (
        clone(model).set_params(n_jobs=n).fit(X.astype(dtype), signal > 1.2) for n in (1, 5)
    )
    assert_array_equal(one.coef_, five.coef_)


@pytest.mark.parametrize("shape", LARGE_SHAPES.values(), ids=LARGE_SHAPES)
def test_newtons_short_cuts_keep_each_rows_dual_coefficient(shape):
    X, signal = correlated_rows(*shape)
    model, y = SVC(kernel="linear", C=0.1), 1.0 * (signal > 1.2)
    coef = coefficients(model.fit(X, y), len(y))
    assert_allclose(
        X.T @ coef,
        model.coef_.toarray()[0] if sparse.issparse(model.coef_) else model.coef_[0],
        atol=1e-4,
    )
    margins = (2 * y - 1) * model.decision_function(X)
    assert margins[coef != 0].max() <= 1 + model.tol
    assert margins[np.abs(coef) < model.C * (1 - 1e-9)].min() >= 1 - model.tol


@each([*VARIANTS, SVC(kernel="linear"), SVR(kernel="linear")])
@pytest.mark.parametrize("scales", [[1, 1, 1e5], [1e-6, 1e3, 1e8], [1e6, 1e6, 1e6]])
def test_any_scaling_converges_at_once(model, scales):
    model.fit(D * scales, Y.astype(float))
    assert np.max(model.duality_gap_) <= model.tol
    assert np.max(model.n_iter_) < 300


def with_missing_codes(seed, n_rows, n_columns, n_coded):
    """X, whose last column nearly repeats its first, and a noisy signal."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    signal = X[:, 0] + rng.normal(size=n_rows)
    X[:, :n_coded][rng.random((n_rows, n_coded)) < 0.05] = 999_999
    X[:, -1] = (X[:, 0] + rng.normal(size=n_rows)) / 100
    return X, signal


@pytest.mark.parametrize("seed", range(12))
def test_missing_value_codes_leave_no_rounding_in_the_hessian(seed):
    """With such tiny targets the penalty is nothing, and the optimum is a linear programme's."""
    X, y = with_missing_codes(seed, 128, 60, 20)
    model = LinearSVR(C=100).fit(X, y * 1e-9)
    features = np.column_stack([X / np.abs(X).max(0), np.ones(len(X))])
    least = -linprog(-y, A_eq=features.T, b_eq=np.zeros(61), bounds=(-1, 1)).fun
    assert np.abs(model.predict(X) * 1e9 - y).sum() == pytest.approx(least, rel=2e-4)


@pytest.mark.parametrize("seed", range(12))
def test_missing_value_codes_beside_a_rare_class_are_within_tol(seed):
    X, y = with_missing_codes(seed, 500, 20, 1)[0], 1.0 * (np.arange(500) < 3)
    assert kkt_violation(SVC(kernel="linear", C=14).fit(X, y), X, y) <= 1e-2


@each([SVC(kernel="linear"), SVR(kernel="linear")])
@pytest.mark.parametrize("scales", [[1, 1, 1], [1, 1, 1e4]])
def test_the_linear_kernel_still_gives_support_vectors(model, scales):
    X, y = D * scales, Y.astype(float)
    assert kkt_violation(model.fit(X, y), X, y) <= 2e-3
    assert_allclose(model.dual_coef_ @ model.support_vectors_, model.coef_, atol=1e-6)


def test_a_huge_cost_converges_with_the_linear_kernel():
    model = SVC(kernel="linear", C=1e10).fit(D, Y)
    assert_same_model(model, SVC(kernel="linear", C=1e4).fit(D, Y), D, atol=1e-2)


@pytest.mark.parametrize("dual", ["auto", True])
def test_large_values_converge(dual):
    assert LinearSVC(dual=dual).fit(D * 100, Y).score(D * 100, Y) == 52 / 60


def test_the_intercept_is_free_unless_it_is_scaled():
    X, y = T[:4] + 100, [0, 0, 1, 1]
    model = LinearSVC().fit(X, y)
    assert_allclose(
        [model.coef_[0, 0], model.intercept_[0], model.margin_[0]],
        [8 / 17, -48.47, 17 / 8],
        rtol=1e-2,
    )
    assert model.score(X, y) == 1
    assert LinearSVC(intercept_scaling=1).fit(X, y).score(X, y) == 0.5
    assert LinearSVC(fit_intercept=False).fit(X, y).intercept_ == 0.0


@each([*VARIANTS, JOINT, LinearSVC(class_weight="balanced")])
def test_weights_equal_repeated_rows(model):
    X, y = problem_for(model, 60, 3, 3)
    model.set_params(tol=1e-9)
    assert_same_model(
        clone(model).fit(X, y, sample_weight=W), model.fit(X.repeat(W, 0), y.repeat(W)), X
    )


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("multi_class", ["ovr", "crammer_singer"])
@pytest.mark.filterwarnings("ignore:Liblinear failed to converge")
def test_classes_and_their_weights_are_handled_as_in_liblinear(n_classes, multi_class):
    X, y = classification(120, 4, n_classes)
    params = {
        "multi_class": multi_class,
        "class_weight": {0: 3},
        "intercept_scaling": 1,
        "tol": 1e-8,
        "max_iter": 10**5,
    }
    assert_same_model(
        LinearSVC(**params).fit(X, y), svm.LinearSVC(**params).fit(X, y), X, atol=2e-3
    )


def test_crammer_singer_with_a_free_intercept_beats_a_penalised_one():
    X, y = classification(150, 3, 4)
    free = clone(JOINT).fit(X + 3, y)
    penalised = clone(JOINT).set_params(intercept_scaling=3).fit(X + 3, y)
    assert free.objective_[0] == pytest.approx(primal_objective(free, X + 3, y))
    assert free.objective_[0] == pytest.approx(clone(JOINT).fit(X, y).objective_[0], rel=2e-4)
    assert free.objective_[0] < primal_objective(
        penalised.set_params(intercept_scaling=None), X + 3, y
    )


def test_l1_leaves_exact_zeros():
    X, y = classification(200, 2)
    noise = np.random.default_rng(5).normal(size=(200, 10)) / 10
    assert not LinearSVC("l1", C=0.1).fit(np.hstack([X, noise]), y).coef_[0, 2:].any()


@each([*VARIANTS, JOINT, SVC(kernel="linear"), SVR(kernel="linear")])
def test_warm_start_saves_work_and_changes_nothing(model):
    X, y = problem_for(model, 60, 3, 3)
    model.set_params(warm_start=True, tol=1e-9).fit(X, y)
    assert np.max(model.fit(X, y).n_iter_) <= 1
    model.set_params(C=1.1)
    assert_same_model(model.fit(X, y), clone(model).fit(X, y), X)
    assert_same_model(model.fit(X, y[::-1]), clone(model).fit(X, y[::-1]), X)


@pytest.mark.parametrize("multi_class", ["ovr", "crammer_singer"])
def test_many_classes_of_sparse_rows_score_any_container_and_start_warm(multi_class):
    X, y = classification(400, 30, 8)
    rows = sparse.csr_array(X)
    model = LinearSVC(C=0.1, multi_class=multi_class, warm_start=True).fit(rows, y)
    expected = X @ model.coef_.T + model.intercept_
    for copy in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(copy.decision_function(rows), expected, atol=1e-12)
        assert_allclose(copy.decision_function(X), expected, atol=1e-12)
    assert_allclose(model.fit(rows, y).decision_function(rows), expected, atol=0.01)


def test_max_iter_is_obeyed_and_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter=2 with a duality gap"):
        assert LinearSVC(loss="hinge", max_iter=2).fit(D, Y).n_iter_ == 2


@each(
    [
        LinearSVC("l1", "hinge"),
        LinearSVC("l1", dual=True),
        LinearSVC(loss="hinge", dual=False),
        LinearSVR(dual=False),
    ]
)
def test_combinations_that_scikit_learn_refuses_are_refused(model):
    with pytest.raises(ValueError, match="Unsupported set of arguments"):
        model.fit(D, Y)


@pytest.mark.parametrize("scales", [1, [1, 1, 1e5]])
def test_many_small_pairs_of_the_linear_kernel_are_each_within_tol(scales):
    X, y = classification(400, 3, 20)
    model = SVC(kernel="linear", tol=1e-5).fit(X * scales, y)
    for pair, classes in enumerate([(0, 1), (0, 2), (0, 3)]):
        rows = np.isin(y, classes)
        alone = SVC(kernel="linear", tol=1e-7).fit(X[rows] * scales, y[rows])
        assert model.objective_[pair] == pytest.approx(alone.objective_[0], rel=2e-5)
    assert model.duality_gap_.max() <= 1e-5


@each([LinearSVC(loss="hinge", C=100), LinearSVR(), SVC(kernel="linear")])
@pytest.mark.parametrize("shape", [(100, 2600), (100, 250), (1500, 700)])
@pytest.mark.slow
def test_sparse_columns_of_very_different_scales_converge(model, shape):
    X, y = problem_for(model, *shape, density=10 / shape[1])
    X *= 30 * np.exp(2 * np.random.default_rng(0).normal(size=shape[1]))
    assert model.fit(sparse.csr_array(X), y).duality_gap_ <= model.tol


@each([SVC(kernel="linear"), SVR(kernel="linear")])
@pytest.mark.parametrize("shape", [(60, 400), (300, 120)])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (30, 0), (1, 100)])
def test_long_rows_of_the_linear_kernel_are_within_tol(model, shape, scale, offset):
    X, y = problem_for(model, *shape)
    X = X * scale + offset
    assert model.fit(X, y).duality_gap_ <= model.tol
    assert kkt_violation(model, X, y) <= model.tol


@each([*VARIANTS, SVC(kernel="linear"), SVR(kernel="linear")])
@pytest.mark.parametrize("shape", [(300, 20), (50, 600)])
def test_small_sparse_input_gives_the_bits_of_dense_input(model, shape):
    X, y = problem_for(model, *shape, density=0.1)
    expected = model.fit(X, y).intercept_
    assert_array_equal(model.fit(sparse.csr_array(X), y).intercept_, expected)


@pytest.mark.parametrize(
    ("ours", "C"), [(SVC(kernel="linear", tol=1e-6), 1), (HardMarginSVC(tol=1e-6), 1e6)]
)
@pytest.mark.parametrize("sizes", [[4] * 12, [4] * 10 + [130] * 2])
def test_many_pairs_of_sparse_rows_keep_sparse_weights(ours, C, sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    X = sparse.random_array(
        (len(y), 40_000), density=3e-4, format="csr", random_state=np.random.default_rng(0)
    )
    X.indices, X.indptr = np.int32(X.indices), np.int32(X.indptr)
    theirs = svm.SVC(kernel="linear", C=C, tol=1e-7, decision_function_shape="ovo").fit(X, y)
    saved = pickle.dumps(ours.set_params(decision_function_shape="ovo").fit(X, y))
    assert len(saved) < 66 * 40_000
    assert abs(ours.coef_ - theirs.coef_).max() < 1e-4
    assert_same_model(pickle.loads(saved), theirs, X)
    assert_same_model(ours, theirs, X[:3].toarray())


def test_pairs_that_smo_gives_up_are_solved_while_others_are_tightened(monkeypatch):
    monkeypatch.setattr(
        "fastml._solvers.smo._FLOAT64_ROUNDING", 1e-10
    )  # too much for the near pair
    X, y = classification(60, 60, 2, noise=1)
    X, y = np.vstack([X / 10, X[:40] + 3]), np.r_[y, np.full(40, 2)]
    options = {"kernel": "linear", "decision_function_shape": "ovo"}
    expected = svm.SVC(tol=1e-6, **options).fit(X, y).decision_function(X[:60])
    assert_allclose(SVC(**options).fit(X, y).decision_function(X[:60]), expected, atol=0.01)


def _topics(n_rows, n_columns, n_common, dtype=np.float64):
    """Sparse rows, some empty and some repeated, with `n_common` columns that move together."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((n_rows, n_columns), density=70 / n_columns, random_state=rng).toarray()
    X[:, :n_common] = rng.normal(size=(n_rows, 1))
    X[:5], X[5:25] = 0, X[25:45]
    y = X @ rng.normal(size=n_columns) + rng.normal(size=n_rows)
    return sparse.csr_matrix(X.astype(dtype) / 5), y


@pytest.mark.parametrize("n_common", [0, 30])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_descent_in_batches_finds_liblinears_optimum(loss, n_common):
    X, y = _topics(4100, 4000, n_common)
    options = {"loss": loss, "C": 0.3, "intercept_scaling": 1, "dual": True, "random_state": 0}
    ours = LinearSVC(**options).fit(X, y > 0)
    theirs = svm.LinearSVC(**options, tol=1e-8, max_iter=10**5).fit(X, y > 0)

    def objective(model):
        slack = np.maximum(0, 1 - np.sign(y) * model.decision_function(X))
        penalty = np.square(model.coef_).sum() + model.intercept_[0] ** 2
        return penalty / 2 + 0.3 * (slack if loss == "hinge" else slack**2).sum()

    assert objective(ours) == pytest.approx(objective(theirs), rel=1e-4)
    assert ours.n_iter_ < 100  # so Newton's method did not have to take over


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("machine", [LinearSVC, LinearSVR])
def test_stripes_of_columns_do_not_change_the_bits(machine, dtype, monkeypatch):
    monkeypatch.setattr("fastml._threads.machine_cores", lambda: 64)
    X, y = _topics(4100, 4000, 2, dtype)
    y = y > 0 if machine is LinearSVC else y
    first, *others = (machine(random_state=0, n_jobs=n).fit(X, y) for n in (1, 2, 3, 7, 64))
    assert all(np.array_equal(other.coef_, first.coef_) for other in others)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_classes_that_share_their_rows_reach_liblinears_optimum_in_any_teams(
    loss, dtype, monkeypatch
):
    monkeypatch.setattr("fastml._threads.machine_cores", lambda: 64)
    X, y = classification(1001, 220, 13)
    X, y = (X[y.argsort()] / 15).astype(dtype), np.sort(y)
    options = {"loss": loss, "intercept_scaling": 1, "dual": True, "random_state": 0}
    ours, *others = (LinearSVC(**options, n_jobs=n).fit(X, y) for n in (1, 3, 64))
    assert all(np.array_equal(other.coef_, ours.coef_) for other in others)
    theirs = svm.LinearSVC(**options, tol=1e-8, max_iter=10**5).fit(X, y)

    def objectives(model):
        signs = np.where(y[:, None] == model.classes_, 1, -1)
        slack = np.maximum(0, 1 - signs * model.decision_function(X))
        penalties = np.square(model.coef_).sum(1) + model.intercept_**2
        return penalties / 2 + (slack if loss == "hinge" else slack**2).sum(0)

    assert_allclose(objectives(ours), objectives(theirs), rtol=1e-4)
