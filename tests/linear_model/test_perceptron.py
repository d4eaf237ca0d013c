import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble, linear_model, multiclass
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer

from fastml import Perceptron
from tests.support import D, Y, classification


def textbook(X, signs, weights, rate, n_epochs):
    """Every iterate (weights, then intercept), and each epoch's mistakes."""
    w, iterates, mistakes = np.zeros(X.shape[1] + 1), [], [0] * n_epochs
    for epoch in range(n_epochs):
        for x, sign, weight in zip(np.column_stack([X, np.ones(len(X))]), signs, weights):
            if sign * (w @ x) <= 0:
                w = w + rate * weight * sign * x
                mistakes[epoch] += 1
            iterates.append(w)
    return np.array(iterates), np.array(mistakes)


def vectors(model):
    return np.column_stack([model.coef_, model.intercept_])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@given(st.integers(1, 35), st.integers(2, 21), st.booleans())
def test_matches_a_plain_loop_update_for_update(container, n_columns, n_classes, average):
    X, y = classification(45, n_columns, n_classes, density=0.7)
    weights = np.random.default_rng(0).random(45) + 0.1
    model = Perceptron(
        shuffle=False, tol=None, max_iter=3, eta0=0.3, average=average, record_path=True
    )
    model.fit(container(X), y, sample_weight=weights)
    runs = [
        textbook(X, np.where(y == c, 1, -1), weights, 0.3, 3)
        for c in model.classes_[-len(model.coef_) :]
    ]
    for unit, (iterates, _) in enumerate(runs):
        shown = iterates.cumsum(0) / np.arange(1, 136)[:, None] if average else iterates
        assert_allclose(vectors(model)[unit], shown[-1], atol=1e-11)
        assert_allclose(model.coef_path_[1:, unit], shown[44::45, :-1], atol=1e-11)
    assert_array_equal(model.mistakes_, sum(mistakes for _, mistakes in runs))


@pytest.mark.parametrize("n_columns", [1, 7, 8, 9, 33, 64, 65, 128, 129])
@pytest.mark.parametrize("n_classes", [2, 3, 11])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_frequent_mistakes_match_a_plain_loop_at_any_width(n_columns, n_classes, dtype):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(203, n_columns)).astype(dtype), np.arange(203) % n_classes
    weights = rng.random(203)
    model = Perceptron(shuffle=False, tol=None, max_iter=3, average=True)
    model.fit(X, y, sample_weight=weights)
    iterates, _ = textbook(X, np.where(y == n_classes - 1, 1, -1), weights, 1, 3)
    assert_allclose(vectors(model)[-1], iterates.mean(0), atol=1e4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("n_classes", [3, 9, 20, 37])
def test_a_large_vocabulary_matches_scikit_learn_on_any_threads(n_classes):
    rng = np.random.default_rng(0)
    words = rng.choice(50_000, 300, replace=False)
    lengths = rng.choice([0, 1, 20, 64, 65, 200], 150)
    X = sparse.lil_matrix((150, 50_000))
    for row, length in enumerate(lengths):
        X[row, rng.choice(words, length, replace=False)] = rng.random(length)
    X, y = X.tocsr(), np.arange(150) % n_classes
    params = {"shuffle": False, "tol": None, "max_iter": 3, "fit_intercept": False}
    ours = Perceptron(n_jobs=1, **params).fit(X, y).coef_
    assert_array_equal(Perceptron(n_jobs=2, **params).fit(X, y).coef_, ours)
    expected = linear_model.Perceptron(**params).fit(X, y).coef_
    assert_allclose(ours[:, words], expected[:, words], atol=1e-9)


@pytest.mark.parametrize("penalty", [None, "l2", "l1", "elasticnet"])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3}])
def test_matches_scikit_learn_without_shuffling(penalty, n_classes, class_weight):
    X, y = classification(83, 6, n_classes)
    params = {
        "penalty": penalty,
        "alpha": 0.03,
        "shuffle": False,
        "tol": None,
        "max_iter": 5,
        "class_weight": class_weight,
    }
    ours, theirs = Perceptron(**params).fit(X, y), linear_model.Perceptron(**params).fit(X, y)
    assert_allclose(vectors(ours), vectors(theirs), atol=1e-9)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"penalty": "elasticnet", "alpha": 0.01, "average": True},
        {"pocket": True},
        {"early_stopping": True},
    ],
)
def test_sparse_equals_dense(params):
    X, y = classification(300, 30, 5, density=0.2)
    dense, from_sparse = (
        Perceptron(**params).fit(form(X), y) for form in (np.asarray, sparse.csr_array)
    )
    assert_allclose(vectors(from_sparse), vectors(dense), atol=1e-8)


@pytest.mark.parametrize("seed", range(10))
def test_a_few_flat_epochs_of_few_rows_do_not_stop_it(seed):
    x = np.arange(1, 21)[:, None]
    model = Perceptron(random_state=seed).fit(x, x[:, 0] > 10)
    assert model.converged_
    assert model.mistakes_[-1] == 0
    assert model.score(x, x[:, 0] > 10) == 1


def test_large_inseparable_problems_end_soon():
    model = Perceptron().fit(*classification(20_000, 5, noise=1))
    assert model.n_iter_ < 30
    assert not model.converged_


def test_warns_if_max_iter_cuts_it_short():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        Perceptron(max_iter=2).fit(D, Y)


def test_pocket_keeps_the_best_epoch():
    plain = Perceptron(tol=None, max_iter=39, record_path=True).fit(D, Y)
    margins = (plain.coef_path_[1:, 0] @ D.T + plain.intercept_path_[1:]) * np.where(Y, 1, -1)
    pocket = Perceptron(tol=None, max_iter=39, pocket=True).fit(D, Y)
    assert pocket.score(D, Y) == (margins > 0).mean(1).max() > plain.score(D, Y)


@pytest.mark.parametrize("average", [False, True])
def test_partial_fit_row_by_row_equals_an_epoch(average):
    X, y = classification(40, 3, 3)
    whole = Perceptron(shuffle=False, tol=None, max_iter=1, average=average).fit(X, y)
    pieces = Perceptron(average=average)
    for row in range(40):
        pieces.partial_fit(X[row : row + 1], y[row : row + 1], classes=[0, 1, 2])
    assert_allclose(vectors(pieces), vectors(whole), atol=1e-12)


def test_warm_start_and_coef_init_go_on_from_the_same_place():
    params = {"shuffle": False, "tol": None, "max_iter": 2}
    warm = Perceptron(warm_start=True, **params).fit(D, Y)
    given_start = Perceptron(**params).fit(
        D, Y, coef_init=warm.coef_, intercept_init=warm.intercept_
    )
    whole = Perceptron(**params | {"max_iter": 4}).fit(D, Y)
    assert_array_equal(vectors(warm.fit(D, Y)), vectors(whole))
    assert_array_equal(vectors(given_start), vectors(whole))


def test_float32_gives_a_float32_model_that_can_be_sparsified():
    model = Perceptron().fit(D.astype(np.float32), Y)
    expected = model.decision_function(D)
    assert model.coef_.dtype == np.float32
    assert sparse.issparse(model.sparsify().coef_)
    assert_array_equal(model.decision_function(D), expected)


def test_partial_fit_checks_the_classes():
    with pytest.raises(ValueError, match="first call"):
        Perceptron().partial_fit(D, Y)
    with pytest.raises(ValueError, match="not among"):
        Perceptron().partial_fit(D, Y * 5, classes=[0, 1])


@pytest.mark.parametrize("patience", [1, 2, 5, 40])
def test_a_given_patience_is_obeyed(patience):
    model = Perceptron(n_iter_no_change=patience, tol=0).fit(*classification(200, 5, noise=1))
    assert model.n_iter_ == model.mistakes_.argmin() + 1 + patience


@pytest.mark.parametrize("seed", range(5))
def test_by_default_it_stops_on_weights_no_worse_than_their_epoch(seed):
    X, y = classification(1000, 5, noise=1)
    model = Perceptron(random_state=seed).fit(X + 2, y)
    assert (model.predict(X + 2) != y).sum() <= model.mistakes_[-1]


def documents():
    """Tf-idf rows of 30 words, a few of which depend on the class."""
    rng = np.random.default_rng(0)
    y = rng.integers(8, size=600)
    words = np.hstack(
        [rng.integers(2000, size=(600, 25)), 50 * y[:, None] + rng.integers(50, size=(600, 5))]
    )
    counts = sparse.csr_matrix((np.ones(words.size), (np.arange(600).repeat(30), words.ravel())))
    return TfidfTransformer().fit_transform(counts), y


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csr_matrix.toarray])
def test_rare_features_damp_the_intercept_as_in_scikit_learn(container):
    X, y = documents()
    params = {"shuffle": False, "tol": None, "max_iter": 2}
    ours, theirs = Perceptron(**params), linear_model.Perceptron(**params)
    for model, rows in ((ours, container(X)), (theirs, X)):
        model.fit(rows, y)
        for row in range(20):
            model.partial_fit(rows[row : row + 1], 7 - y[row : row + 1])
    assert_allclose(vectors(ours), vectors(theirs), atol=1e-9)


def test_stored_zeros_do_not_count_towards_the_density():
    X, y = classification(50, 120, density=0.05)
    padded = sparse.csr_array(np.ones(X.shape))
    padded.data[:] = X.ravel()
    assert_allclose(vectors(Perceptron().fit(padded, y)), vectors(Perceptron().fit(X, y)))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: ensemble.BaggingClassifier(model, 20, max_samples=3, random_state=0),
        lambda model: ensemble.AdaBoostClassifier(model, n_estimators=5, random_state=0),
        multiclass.OneVsRestClassifier,
        multiclass.OneVsOneClassifier,
        lambda model: multiclass.OutputCodeClassifier(model, code_size=3, random_state=0),
    ],
)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.filterwarnings("ignore:Using the fractional value")
def test_fits_inside_ensembles(wrap, class_weight):
    X, y = classification(90, 4, 3)
    assert wrap(Perceptron(class_weight=class_weight)).fit(X, y).score(X, y) > 0.4


def test_a_warm_start_takes_as_many_classes_by_other_names():
    model = Perceptron(warm_start=True).fit(D, Y)
    assert model.fit(D, np.where(Y, "yes", "no")).classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.slow
def test_a_long_default_run_keeps_an_epoch_better_than_its_usual_one(n_classes):
    X, y = classification(60, 3, n_classes, noise=1)
    for seed in range(10):
        model = Perceptron(random_state=seed, record_path=True).fit(X + 3, y)
        assert_array_equal(vectors(model), vectors(Perceptron(random_state=seed).fit(X + 3, y)))
        kept, passed = model.score(X + 3, y), []
        for weights in zip(model.coef_path_[1:], model.intercept_path_[1:]):
            model.coef_, model.intercept_ = weights
            passed.append(model.score(X + 3, y))
        assert kept >= max(passed[-1], np.median(passed))


def test_a_cycle_of_epochs_worse_than_a_guess_is_not_kept():
    X = np.array([[9999, 0.2], [0.6, -0.8], [-0.6, -1.2], [0.4, -1.8]])
    y = [0, 1, 0, 1]
    assert min(Perceptron(random_state=seed).fit(X, y).score(X, y) for seed in range(10)) >= 0.5


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_path_can_keep_every_update(container, n_classes):
    X, y = classification(30, 3, n_classes)
    model = Perceptron(shuffle=False, tol=None, max_iter=3, record_path="updates")
    model.fit(container(X), y)
    runs = [
        textbook(X, np.where(y == c, 1, -1), np.ones(30), 1, 3)[0]
        for c in model.classes_[-len(model.coef_) :]
    ]
    iterates = np.pad(np.stack(runs, axis=1), [(1, 0), (0, 0), (0, 0)])
    times = np.flatnonzero(np.diff(iterates, axis=0).any(axis=(1, 2)))
    assert_array_equal(model.update_rows_, times % 30)
    assert_allclose(model.coef_path_, iterates[[0, *times + 1], :, :-1], atol=1e-12)
    assert_allclose(model.intercept_path_, iterates[[0, *times + 1], :, -1])
    assert not hasattr(model.set_params(record_path=True).fit(X, y), "update_rows_")


@pytest.mark.parametrize("early_stopping", [False, True])
def test_each_recorded_update_adds_its_row(early_stopping):
    model = Perceptron(record_path="updates", early_stopping=early_stopping).fit(D, Y)
    steps = (D * np.where(Y, 1, -1)[:, None])[model.update_rows_]
    assert_allclose(np.diff(model.coef_path_[:, 0], axis=0), steps, atol=1e-12)
