"""LocalSVC and LocalSVR with many cells. The shared tests' data is so small that it gets one."""

import pickle
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastml import SVC, SVR, LocalSVC, LocalSVR, NotSeparableError
from fastml._budget import Budget
from fastml._training import Training
from fastml.svm._local import fitting, sizes, trials
from fastml.svm._local.cells import Partition
from fastml.svm._local.machines import Fitter
from fastml.svm._local.trials import Gain, Trial, Trials
from tests.estimators import each
from tests.support import classification, problem_for, samples, scores
from tests.test_saving import through_a_memory_map, through_pickle, through_skops
from tests.test_scikit_learn import WEIGHT_EQUIVALENCE

BOTH = [LocalSVC(cell_size=200), LocalSVR(cell_size=200)]


def partition_of(X, size):
    return Partition(X, np.arange(X.shape[0]), size, 0, Budget(2))


def scale_down(monkeypatch, smallest_size):
    """Makes "auto" treat small data as it does large."""
    monkeypatch.setattr(fitting, "_EXACT_WORK", 0)
    monkeypatch.setattr(trials, "_ROW_OVERHEAD", 0)
    monkeypatch.setattr(sizes, "SMALLEST_SIZE", smallest_size)


def board(n_rows, n_squares, seed=0):
    X = np.random.default_rng(seed).uniform(0, n_squares, (n_rows, 2))
    return X, X.astype(int).sum(1) % 2


def stripes():
    """Five classes in a row, so that cells have one, two or three."""
    X = np.random.default_rng(0).uniform(0, [9, 1], (3000, 2))
    return X, np.array(list("edcba"))[np.digitize(X[:, 0], [3, 3.3, 3.6, 6])]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [LocalSVC(cell_size=12), LocalSVR(cell_size=40)],
    expected_failed_checks=lambda _: dict.fromkeys(WEIGHT_EQUIVALENCE, "cells count rows"),
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "X",
    [
        samples(3000, 3),
        samples(3000, 3) + 1e9,
        samples(3000, 3) * 1e-200,
        samples(3000, 2) ** 9,
        samples(3000, 40, density=0.1),
        sparse.random_array(
            (3000, 5000), density=0.005, format="csr", random_state=np.random.default_rng(0)
        ),
    ],
)
def test_each_row_has_one_cell_to_which_the_tree_leads(X):
    partition = partition_of(X, 200)
    cells = partition.root.leaves(200)
    found = dict(partition.tree(200).groups(X))
    assert len(found) == len(cells)
    for number, cell in enumerate(cells):
        assert_array_equal(cell.rows[cell.is_own], found[number])
        assert cell.n_own <= 200
        assert len(cell.rows) <= 300


def test_a_cell_borrows_the_rows_nearest_its_border():
    X = np.sort(samples(2000, 1), axis=0)
    for cell in partition_of(X, 200).root.leaves(200):
        assert (np.diff(cell.rows) == 1).all()
        assert len(cell.rows) >= 1.4 * cell.n_own


def test_copies_of_a_row_stay_together_and_the_rest_is_split():
    X = np.r_[np.zeros((5000, 2)), samples(1000, 2)]
    counts = sorted(cell.n_own for cell in partition_of(X, 200).root.leaves(200))
    assert 5000 <= counts[-1] < 5200
    assert counts[-2] <= 200


@each(BOTH)
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@pytest.mark.slow
def test_each_cell_has_libsvm_s_machine_for_its_rows(model, kernel):
    X, y = problem_for(model, 900, 3, 3)
    weights = np.random.default_rng(0).uniform(0.5, 2, 900)
    model.set_params(kernel=kernel, tol=1e-7)
    oracle = svm.SVR()
    if isinstance(model, LocalSVC):
        model.set_params(class_weight="balanced", decision_function_shape="ovo")
        factors = weights.sum() / 3 / np.bincount(y, weights)
        oracle = svm.SVC(class_weight=dict(enumerate(factors)), decision_function_shape="ovo")
    mean = np.average(X.mean(1), weights=weights)
    gamma = 1 / np.average(np.square(X - mean).sum(1), weights=weights)
    oracle.set_params(kernel=kernel, gamma=gamma, tol=1e-7)
    found, numbers, n_checked = scores(model.fit(X, y, weights), X), model.apply(X), 0
    for number, cell in enumerate(partition_of(X, 200).root.leaves(200)):
        if len(set(y[cell.rows])) >= 3:
            oracle.fit(X[cell.rows], y[cell.rows], weights[cell.rows])
            own = numbers == number
            assert_allclose(found[own], scores(oracle, X[own]), atol=2e-3)
            n_checked += 1
    assert n_checked >= 3


@pytest.mark.parametrize(
    ("local", "exact"),
    [
        (LocalSVR(), SVR()),
        (LocalSVC(), SVC()),
        (
            LocalSVC(probability=True, class_weight="balanced", random_state=1),
            SVC(probability=True, class_weight="balanced", random_state=1),
        ),
    ],
)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_small_data_gets_the_exact_model(local, exact, n_classes):
    X, y = problem_for(local, 500, 4, n_classes)
    local, exact = (clone(model).fit(X, y, np.arange(500) % 3) for model in (local, exact))
    assert len(local.estimators_) == 1
    assert_array_equal(scores(local, X), scores(exact, X))
    if hasattr(exact, "predict_proba"):
        assert_array_equal(local.predict_proba(X), exact.predict_proba(X))


def test_data_with_few_support_vectors_gets_the_exact_model():
    X, y = classification(30_000, 2, noise=0)
    assert LocalSVC(C=100).fit(X, y).cell_size_ == 30_000


@pytest.mark.slow
def test_cells_grow_only_where_that_pays(monkeypatch):
    scale_down(monkeypatch, 400)
    assert LocalSVC(C=10, gamma=5).fit(*board(20_000, 20)).cell_size_ == 400
    assert LocalSVC().fit(*classification(10_000, 100)).cell_size_ > 400
    assert LocalSVR().fit(*problem_for(SVR(), 5000, 30)).cell_size_ == 5000


@pytest.mark.parametrize(
    ("gain", "over_sample", "leads", "expected"),
    [
        (0, 0.5, [], 100),
        (0, 0, [0.01], 100),
        (0, 0, [-0.05, 0.01], 400),
        (0.05, 0.5, [0.01, 0.2], 1600),
        (0.2, 0.5, [], 80_000),
    ],
)
@pytest.mark.slow
def test_the_size_follows_the_trials(gain, over_sample, leads, expected, monkeypatch):
    trial, leads = Trial(Gain(gain, 0), Gain(over_sample, 0), 0), list(leads)
    monkeypatch.setattr(sizes, "SMALLEST_SIZE", 100)
    monkeypatch.setattr(Trials, "of_larger", lambda *_: trial)
    monkeypatch.setattr(Trials, "lead_over_subsample", lambda *_: Gain(leads.pop(0), 0))
    fitter = SimpleNamespace(training=Budget(1))
    assert (
        sizes.choose_size(fitter, partition_of(samples(80_000, 2), 100).root, 0, None) == expected
    )
    assert not leads


def test_cells_lead_a_subsample_only_where_nearness_matters(monkeypatch):
    monkeypatch.setattr(trials, "_ROW_OVERHEAD", 0)

    def lead(model, X, y):
        fitter = Fitter(SVC, Training(model), X, y, None)
        cells = partition_of(X, 200).root.leaves(200)
        return Trials(fitter, np.random.default_rng(0)).lead_over_subsample(cells, len(X)).share

    assert lead(LocalSVC(C=10, gamma=5), *board(8000, 15)) > 0.3
    assert lead(LocalSVC(), *classification(8000, 50)) < -0.3


def test_cells_may_lack_classes():
    X, y = stripes()
    model = LocalSVC(C=100, gamma=5, cell_size=200, probability=True).fit(X, y)
    counts = {1 if isinstance(m, int) else len(m.classes_) for m in model.estimators_}
    assert counts >= {1, 2, 3}
    labels, probabilities = model.predict(X), model.predict_proba(X)
    assert np.mean(labels == y) > 0.99
    assert_array_equal(labels, model.classes_[model.decision_function(X).argmax(1)])
    assert_allclose(probabilities.sum(1), 1)
    assert np.median(probabilities[y[:, None] == model.classes_]) > 0.9
    assert_array_equal(labels, clone(model).set_params(probability=False).fit(X, y).predict(X))
    values = model.set_params(decision_function_shape="ovo").decision_function(X)
    for pair, (i, j) in enumerate(zip(*np.triu_indices(5, 1))):
        assert np.mean(values[y == model.classes_[i], pair] > 0) > 0.9
        assert np.mean(values[y == model.classes_[j], pair] < 0) > 0.9


@pytest.mark.parametrize("weight", [1, 4])
def test_probabilities_are_near_the_true_ones_and_rank_as_the_scores(weight):
    X = samples(12_000, 2)
    truth = expit(2 * X[:, 0])
    y = np.random.default_rng(1).random(12_000) < truth
    model = LocalSVC(kernel="linear", cell_size=3000, probability=True)
    found = model.fit(X, y, np.where(y, weight, 1)).predict_proba(X)[:, 1]
    truth = weight * truth / (weight * truth + 1 - truth)
    assert abs(found.mean() - truth.mean()) < 0.02
    assert np.abs(found - truth).mean() < 0.1
    assert (np.diff(found[model.decision_function(X).argsort()]) >= 0).all()
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=False).fit(X, y).set_params(probability=True).predict_proba(X)


@each(BOTH)
def test_rows_of_no_weight_are_as_if_absent(model):
    X, y = problem_for(model, 1500, 3, 4)
    is_kept = (np.arange(1500) % 3 > 0) & (y != 2)
    weighted = clone(model).fit(X, y, is_kept * 1.0)
    assert_allclose(scores(weighted, X), scores(model.fit(X[is_kept], y[is_kept]), X), atol=1e-2)


@each(BOTH)
@pytest.mark.parametrize(("n_columns", "density"), [(30, 0.3), (3000, 0.01)])
def test_sparse_rows_give_the_model_of_dense_ones(model, n_columns, density):
    X, y = problem_for(model, 700, n_columns, density=density)
    expected = scores(clone(model).set_params(tol=1e-6).fit(X, y), X)
    model.set_params(tol=1e-6).fit(sparse.csr_array(X), y)
    for rows in (X, sparse.csc_matrix(X)):
        assert_allclose(scores(model, rows), expected, atol=1e-4)


@each([LocalSVC(probability=True), LocalSVR()])
@pytest.mark.slow
def test_threads_and_processes_change_no_bit(model, monkeypatch):
    scale_down(monkeypatch, 150)
    X, y = board(5000, 12)
    first, *others = (clone(model).set_params(gamma=9, n_jobs=n).fit(X, y) for n in (1, 2, 7))
    with joblib.parallel_config(backend="loky"):
        others.append(model.set_params(gamma=9, n_jobs=2).fit(X, y))
    assert len(first.estimators_) > 1
    for other in others:
        assert_array_equal(scores(other, X), scores(first, X))
        assert_array_equal(getattr(other, "probA_", 0), getattr(first, "probA_", 0))


def test_random_state_moves_the_cells():
    X, y = board(2000, 4)
    one, two = (LocalSVC(cell_size=200, random_state=s).fit(X, y).apply(X) for s in (1, 2))
    assert (one != two).any()


@each(BOTH)
def test_a_warm_start_saves_iterations_and_leaves_the_earlier_machines(model):
    X, y = problem_for(model, 1500)
    expected, n_iter, earlier = scores(model.fit(X, y), X), model.n_iter_, model.estimators_
    saved = pickle.dumps(earlier)
    model.set_params(warm_start=True).fit(X, y)
    assert model.n_iter_ < n_iter / 10
    assert_allclose(scores(model, X), expected, atol=1e-2)
    assert pickle.dumps(earlier) == saved


@pytest.mark.parametrize("round_trip", [through_pickle, through_a_memory_map, through_skops])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_a_reloaded_model_predicts_the_same(round_trip, container, tmp_path):
    X, y = stripes()
    model = LocalSVC(cell_size=400, probability=True).fit(container(X), y)
    assert_array_equal(round_trip(model, tmp_path / "m").predict_proba(X), model.predict_proba(X))


def test_a_tree_that_does_not_match_its_machines_is_an_error():
    model = LocalSVC(cell_size=400).fit(*stripes())
    model.estimators_.pop()
    with pytest.raises(ValueError, match="expected a tree"):
        pickle.loads(pickle.dumps(model))


@each([LocalSVC(probability=True), LocalSVR()])
def test_the_model_is_usable_wherever_time_runs_out(model, monkeypatch):
    scale_down(monkeypatch, 300)
    X, y = board(4000, 3)
    calls, limit = [], np.inf

    def has_time(self):
        calls.append(None)
        self.timed_out = len(calls) > limit
        return not self.timed_out

    monkeypatch.setattr(Budget, "has_time", has_time)
    monkeypatch.setattr("fastml._budget.SLICE_SECONDS", 1e9)
    model.set_params(gamma=9, n_jobs=1).fit(X, y)
    for limit in np.linspace(2, len(calls) - 1, 15):  # noqa: B007
        calls.clear()
        with pytest.warns(ConvergenceWarning, match="max_time"):
            model.fit(X, y)
        assert model.score(X, y) > 0.7


def test_cells_stay_small_if_larger_ones_would_not_end_in_time(monkeypatch):
    monkeypatch.setattr(fitting, "_EXACT_WORK", 0)
    monkeypatch.setattr(Trials, "of_larger", lambda *_: Trial(Gain(0.5, 0), Gain(0, 0), 1e9))
    with pytest.warns(ConvergenceWarning, match="kept its cells at 2,500 rows"):
        assert LocalSVC(max_time=1e6).fit(*board(11_000, 2)).fit_status_ == 0


def test_a_cell_s_shortfall_is_told():
    with pytest.warns(ConvergenceWarning, match="had a cell that stopped at max_iter=3"):
        assert LocalSVC(cell_size=200, max_iter=3).fit(*board(1000, 4)).fit_status_ == 1


def test_an_infinite_cost_is_refused_with_a_proof_among_all_the_rows():
    X, y = board(1000, 4)
    with pytest.raises(NotSeparableError, match="'a' and 'b'") as caught:
        LocalSVC(kernel="linear", C=np.inf, cell_size=200).fit(X, np.array(["a", "b"])[y])
    weights = caught.value.weights
    assert_allclose(weights[y == 0] @ X[y == 0], weights[y == 1] @ X[y == 1], atol=1e-6)


def test_a_precomputed_kernel_is_refused():
    with pytest.raises(ValueError, match="'kernel' parameter of LocalSVC"):
        LocalSVC(kernel="precomputed").fit(np.eye(4), [0, 1, 0, 1])


def test_verbose_counts_the_cells(capsys):
    n_cells = len(LocalSVC(cell_size=200, verbose=True).fit(*stripes()).estimators_)
    assert f"{n_cells}/{n_cells}" in capsys.readouterr().err
