"""Fits that were once silently wrong, and their kin, held to the audit's independent judges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, load_wine
from sklearn.preprocessing import scale

import fastml
from bench.audit import checks, kernel_machines, linear_machines
from bench.audit.cases import Case, draw_case
from bench.audit.verdicts import outcome_of
from fastml import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from tests.support import D, Y, classification, regression_targets, samples


def judged(model, X, y, weights=None):
    """Fits the model, and raises unless it is shown to be at its optimum."""
    case = Case(type(model).__name__, model.get_params(), X, np.asarray(y) * 1, weights)
    judge = linear_machines.judge if "Linear" in case.estimator else kernel_machines.judge
    judge(case, model.fit(X, case.y, sample_weight=weights), None, False)
    checks.require_labels_follow_scores(model, X)
    return model


@pytest.mark.parametrize("model", [SVC(C=1e6), SVR(C=1e6), SVC(C=1e5, kernel="poly", coef0=1)])
@pytest.mark.parametrize("n_columns", [1, 2])
@pytest.mark.slow
def test_noisy_rows_of_few_columns_reach_the_optimum_at_a_huge_cost(model, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, n_columns))
    judged(model, X, X[:, 0] + rng.normal(size=900) > 0)


@pytest.mark.parametrize("seed", [253724914, 253728294])
def test_a_nu_classifier_on_raw_columns_is_judged_in_units_of_its_margin(seed):
    assert outcome_of(draw_case(seed)).verdict in ("right", "slow")


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly"])
@pytest.mark.parametrize("gamma", [1e-8, 5e-8, 3e-7])
@pytest.mark.slow
def test_a_kernel_that_is_flat_in_float32_reaches_its_optimum(kernel, gamma):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1400, 2))
    y = np.digitize(X[:, 0] + rng.normal(size=1400), [-1, 0, 0.4])
    judged(SVC(kernel=kernel, gamma=gamma, coef0=1, C=5000, class_weight="balanced"), X, y)


@pytest.mark.parametrize("seed", range(4))
def test_two_flat_clusters_reach_their_optimum(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.arange(2000) % 2 * 0.1, 1e-4 * rng.lognormal(size=2000)]
    y = np.log(X[:, 1] * 1e4) + rng.normal(size=2000) > 0
    judged(SVC(gamma=0.1, C=17_399, class_weight="balanced"), X, y)


@pytest.mark.parametrize("seed", [940214252, 593983718, 565310600, 565309196])
def test_the_coefficients_stay_true_to_the_scores(seed):
    assert outcome_of(draw_case(seed)).verdict != "wrong"


def test_a_tolerance_below_the_rounding_of_a_long_sum_is_not_claimed():
    outcome = outcome_of(draw_case(325263258))
    assert (outcome.verdict, "ill-conditioned" in outcome.reason) == ("warned", True)


@pytest.mark.parametrize("seed", [78916087, 78922709, 325281529, 78924232])
def test_a_penalised_or_absent_intercept_reaches_its_optimum_on_far_rows(seed):
    assert outcome_of(draw_case(seed)).verdict in ("right", "slow")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("offset", [1e5, 1e6, 1e7])
def test_the_best_weights_stand_even_if_the_gap_cannot_show_it(offset):
    X, y = classification(30, 7, 5, noise=0)
    near = LinearSVC(C=10, multi_class="crammer_singer").fit(X, y)
    far = np.column_stack([X, np.full(30, offset)])  # which makes the intercept all but free
    model = LinearSVC(C=10, multi_class="crammer_singer", intercept_scaling=1).fit(far, y)
    assert_allclose(model.decision_function(far), near.decision_function(X), atol=0.1)


def test_skipping_does_without_a_table_of_the_kernel():
    assert outcome_of(draw_case(269710848)).verdict == "right"


def test_a_kernel_of_huge_values_gives_no_warning_from_numpy():
    assert outcome_of(draw_case(396197878)).verdict != "wrong"


HINGES = pytest.mark.parametrize(
    "model", [SVC(kernel="linear"), LinearSVC(loss="hinge")], indirect=True, ids=["SVC", "Linear"]
)


@HINGES
@pytest.mark.parametrize("n_positive", [3, 30, 150])
def test_a_rare_class_with_no_signal_gets_the_constant_model(model, n_positive):
    X, y = samples(3000, 5), np.arange(3000) < n_positive
    slack = np.maximum(0, 1 - np.where(y, 1, -1) * judged(model, X, y).decision_function(X))
    assert np.square(model.coef_).sum() / 2 + slack.sum() <= 2 * n_positive * (1 + model.tol)
    assert model.score(X, y) == pytest.approx(1 - n_positive / 3000)


@HINGES
@pytest.mark.parametrize(("name", "step"), [("shuttle", 1), ("letter", 4)])
@pytest.mark.slow
def test_each_real_class_against_the_rest_reaches_its_optimum(model, name, step, data_folder):
    archive = np.load(data_folder / f"{name}.npz")
    X, y = scale(archive["X_train"][:12_000].astype(float)), archive["y_train"][:12_000]
    for label in np.unique(y)[::step]:
        assert judged(model, X, y == label).score(X, y == label) > 0.8


@pytest.mark.parametrize("change", [lambda X: X + 1e4, lambda X: X * 1e4, lambda X: X[::-1] + 0])
@pytest.mark.parametrize(
    "model", [LinearSVR(), SVR(kernel="linear"), SVR(), NuSVR(kernel="linear")], indirect=True
)
def test_a_warm_start_on_changed_data_ends_as_a_cold_fit(model, change):
    X = samples(300, 4)
    y = regression_targets(X)
    cold = model.fit(change(X), y).score(change(X), y)
    model.set_params(warm_start=True).fit(X, y)
    assert judged(model, change(X), y).score(change(X), y) == pytest.approx(cold, abs=2e-3)


@pytest.mark.parametrize("seed", range(4))
def test_the_dual_coefficients_and_the_weights_give_the_same_scores(seed):
    X, y = classification(385, 65, seed=seed, noise=1)
    model = judged(SVC(kernel="linear"), X, y)
    assert_allclose(X @ (model.dual_coef_ @ model.support_vectors_).T, X @ model.coef_.T, atol=1e-3)


@pytest.mark.parametrize("seed", range(25))
def test_a_nu_classifier_meets_its_conditions_on_raw_columns(seed):
    X, y = classification(500, 6, seed=seed)
    X *= np.geomspace(0.1, 1000, 6)
    assert judged(NuSVC(kernel="laplacian"), X, y).fit_status_ == 0


@pytest.mark.parametrize("unit", [1e-9, 1e-4, 1e9])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("kind", [SVR, NuSVR])
def test_regression_in_other_units_is_the_same_model(kind, kernel, unit):
    tube = {"epsilon": 0.1 * unit} if kind is SVR else {}
    scaled = judged(kind(kernel=kernel, C=unit, **tube), D, D[:, 0] * unit)
    assert_allclose(
        scaled.predict(D) / unit, kind(kernel=kernel).fit(D, D[:, 0]).predict(D), atol=5e-3
    )


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 1e9])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_one_class_with_weights_in_other_units_is_the_same_model(kernel, unit):
    plain = OneClassSVM(kernel=kernel, nu=0.3).fit(D + 1, Y).decision_function(D)
    scaled = judged(OneClassSVM(kernel=kernel, nu=0.3), D + 1, Y, np.full(60, unit))
    assert_allclose(scaled.decision_function(D) / unit, plain, atol=0.02)


@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_tiny_scores_keep_their_direction(kind):
    X, y = classification(200, 3)
    y[:60] = 0
    tiny = judged(kind(kernel="linear"), X * 1e-4, y).coef_[0]
    exact = kind(kernel="linear", tol=1e-6).fit(X * 1e-4, y).coef_[0]
    assert_allclose(tiny, exact, atol=0.01 * np.abs(exact).max())


@pytest.mark.parametrize(
    ("model", "load"),
    [
        (LinearSVC(multi_class="crammer_singer"), load_wine),
        (LinearSVC(multi_class="crammer_singer", intercept_scaling=1, C=100), load_wine),
        (LinearSVC(penalty="l1", C=100), load_digits),
        (LinearSVC(penalty="l1", C=1e4), load_wine),
    ],
    indirect=["model"],
)
@pytest.mark.slow
def test_the_coordinate_methods_problems_are_solved_on_raw_data(model, load):
    assert judged(model, *load(return_X_y=True)).duality_gap_.max() <= model.tol


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("seed", range(6))
def test_nu_regression_on_tiny_targets_has_coefficients_that_sum_to_zero(kernel, seed):
    X = samples(20, 50, seed)
    coef = NuSVR(kernel=kernel).fit(X, 1e-9 * regression_targets(X, seed)).dual_coef_
    assert abs(coef.sum()) <= 1e-12 * np.abs(coef).sum()


@pytest.mark.parametrize(
    "seed",
    [
        3307025,
        3310915,
        45495523,
        634626476,
        634628615,
        634633924,
        634640006,
        634641494,
        634657841,
        178051437,
        992815160,
        992836530,
        992837545,
        38367911,
        38369302,
        38384389,
        183494306,
        710628658,
        41925361,
    ],
)
def test_the_audit_s_finds_stay_mended(seed):
    assert outcome_of(draw_case(seed)).verdict != "wrong"


@pytest.mark.parametrize("first_seed", range(0, 300, 50))
@pytest.mark.slow
def test_a_sample_of_the_audit_has_no_wrong_fit(first_seed):
    cases = (draw_case(seed) for seed in range(first_seed, first_seed + 50))
    quick = [case for case in cases if case.is_convex and case.X.size < 5000]
    assert [str(case) for case in quick if outcome_of(case).verdict == "wrong"] == []


@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVC", "OneClassSVM", "LinearSVC", "LinearSVR"])
def test_the_judges_reject_a_model_that_is_slightly_off(name):
    model = judged(getattr(fastml, name)(), D, D[:, 0] if "SVR" in name else Y)
    model.intercept_ = model.intercept_ + 0.05
    case = Case(name, {}, D, D[:, 0] if "SVR" in name else Y * 1)
    with pytest.raises(checks.Wrong):
        (linear_machines if "Linear" in name else kernel_machines).judge(case, model, None, False)
