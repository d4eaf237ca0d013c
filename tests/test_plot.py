import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml import (
    SVC,
    SVCCV,
    DeltaRuleClassifier,
    DeltaRuleRegressor,
    MLPClassifier,
    OneClassSVM,
    Perceptron,
    plot,
)
from tests.estimators import each
from tests.support import D, Y, classification, problem_for
from tests.test_input import CLASSIFIERS


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def boundary(ax):
    """The points of the drawn boundary."""
    lines = [each for each in ax.collections if isinstance(each, ContourSet) and not each.filled]
    return np.vstack([each.get_paths()[0].vertices for each in lines if each.levels[0] == 0])


@each(CLASSIFIERS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_decision_boundary_shows_every_class_and_an_svm_s_support(model, n_classes):
    X, y = problem_for(model, 60, 2, n_classes)
    X, y = pd.DataFrame(X, columns=["width", "height"]), np.array(["a", "b", "c"])[y]
    ax = plot.decision_boundary(model.fit(X, y), X, y, resolution=20)
    drawn = dict(zip(*ax.get_legend_handles_labels()[::-1]))
    assert_array_equal(drawn["b"].get_offsets(), X[y == "b"])
    assert ax.get_xlabel() == "width"
    name = type(model).__name__
    assert ("support vectors" in drawn) == ("SVC" in name and name != "LocalSVC")
    if hasattr(model, "support_"):
        assert_array_equal(drawn["support vectors"].get_offsets(), model.support_vectors_)
    assert legend(ax)[: n_classes + 1] == [*"abc"[:n_classes], "boundary"]
    assert len(boundary(ax))


@pytest.mark.parametrize(
    "model",
    [
        Perceptron(),
        DeltaRuleClassifier(),
        SVC(decision_function_shape="ovo"),
        make_pipeline(StandardScaler(), MLPClassifier(solver="lbfgs", tol=0.05, random_state=0)),
        GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1, 2]}, cv=2),
    ],
)
@pytest.mark.parametrize("n_classes", [2, 3, 4])
def test_the_line_runs_where_the_prediction_changes(model, n_classes):
    X, y = classification(80, 2, n_classes)
    ax = plot.decision_boundary(model.fit(X, y), X, y, resolution=60)
    step = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1) / 59
    around = step * np.mgrid[-1:1:9j, -1:1:9j].reshape(2, -1).T
    labels = model.predict((boundary(ax)[:, None] + around).reshape(-1, 2)).reshape(-1, 81)
    assert np.ptp(labels, axis=1).min() > 0


def test_a_perceptron_s_line_is_exact_in_any_units():
    X = D[:, :2] * [1e-3, 1e4]
    model = make_pipeline(StandardScaler(), Perceptron()).fit(X, Y)
    ax = plot.decision_boundary(model, X, Y, resolution=20)
    assert_allclose(model.decision_function(boundary(ax)), 0, atol=1e-9)
    assert legend(ax) == ["False", "True", "boundary"]


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("y", "names"), [(None, ["outliers", "inliers"]), (np.where(Y, "ok", "odd"), ["ok", "odd"])]
)
def test_a_one_class_machine_s_boundary_needs_no_labels(container, y, names):
    X = container(D[:, :2])
    model = make_pipeline(StandardScaler(with_mean=False), OneClassSVM(nu=0.2)).fit(X)
    ax = plot.decision_boundary(model, X, y, resolution=60)
    assert legend(ax) == [*names, "boundary", "support vectors"]
    assert_allclose(model.decision_function(container(boundary(ax))), 0, atol=0.02)


def test_a_model_that_predicts_one_class_everywhere_has_no_line():
    X, y = D[:, :2], np.arange(60) == 0
    ax = plot.decision_boundary(SVC(C=1e-3).fit(X, y), X, y, resolution=20)
    assert "boundary" not in legend(ax)


def test_what_has_no_boundary_is_refused_by_name():
    X = D[:, :2]
    with pytest.raises(ValueError, match="no classes"):
        plot.decision_boundary(DeltaRuleRegressor().fit(X, Y), X, Y)
    with pytest.raises(ValueError, match="two features"):
        plot.decision_boundary(SVC().fit(D, Y), D, Y)
    with pytest.raises(ValueError, match="one label for each"):
        plot.decision_boundary(SVC().fit(X, Y), X, Y[1:])


@pytest.mark.parametrize("kind", [DeltaRuleRegressor, DeltaRuleClassifier])
def test_error_surface_draws_the_descent_at_the_height_of_its_loss(kind):
    model = kind(learning_rate=0.005, batch_size=None, record_path=True).fit(D[:, :1], Y)
    weight, intercept, height = (
        plot.error_surface(model, D[:, :1], Y, three_d=True).lines[0].get_data_3d()
    )
    assert_allclose(height[1:], model.loss_curve_)
    assert_array_equal(
        plot.error_surface(model, D[:, :1], Y).lines[0].get_xydata().T, [weight, intercept]
    )


def test_learning_curve_draws_each_model_s_own_measure():
    perceptron, mlp = Perceptron().fit(D, Y), MLPClassifier(early_stopping=True, tol=1).fit(D, Y)
    assert_array_equal(plot.learning_curve(perceptron).lines[0].get_ydata(), perceptron.mistakes_)
    assert_array_equal(
        [line.get_ydata() for line in plot.learning_curve(mlp).lines],
        [mlp.loss_curve_, mlp.validation_losses_],
    )
    with pytest.raises(ValueError, match="epochs"):
        plot.learning_curve(SVC().fit(D, Y))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_search_grid_draws_the_scores_on_the_given_axes(kernel):
    search, ax = SVCCV(kernel=kernel).fit(D, Y), plt.subplot()
    assert plot.search_grid(search, ax=ax) is ax
    assert_array_equal(ax.images[0].get_array().ravel(), search.cv_results_["mean_test_score"])


@pytest.mark.parametrize("refit", ["f1", False])
def test_search_grid_shows_the_deciding_metric_with_or_without_a_winner(refit):
    search = SVCCV(Cs=[1, 10], gammas=[0.1], scoring=["accuracy", "f1"], refit=refit).fit(D, Y)
    ax = plot.search_grid(search)
    means = search.cv_results_[f"mean_test_{refit or 'accuracy'}"]
    assert_array_equal(ax.images[0].get_array().ravel(), means)
    assert sum(text.get_weight() == "bold" for text in ax.texts) == bool(refit)


def test_search_grid_leaves_blank_what_a_grown_grid_did_not_try():
    X = np.random.default_rng(0).uniform(0, 6, (600, 2))
    search = SVCCV(cv=2).fit(X, X.astype(int).sum(1) % 2)
    ax = plot.search_grid(search)
    cells = ax.images[0].get_array()
    assert cells.size > cells.count() == len(ax.texts) == len(search.cv_results_["params"])


def test_each_panel_shows_a_mistake_and_the_boundary_after_it():
    X = D[:, :2]
    model = Perceptron(record_path="updates", max_iter=3, tol=None).fit(X, Y)
    assert len(plot.boundary_updates(model, X, Y)) == min(12, len(model.update_rows_))
    (ax,) = plot.boundary_updates(model, X, Y, updates=[-1])
    *_, line, ring = ax.collections
    assert_allclose(ring.get_offsets()[0], X[model.update_rows_[-1]])
    assert_allclose(model.decision_function(line.get_paths()[0].vertices), 0, atol=1e-9)
    with pytest.raises(ValueError, match="places among"):
        plot.boundary_updates(model, X, Y, updates=[10**6])
    with pytest.raises(ValueError, match="record_path='updates'"):
        plot.boundary_updates(Perceptron().fit(X, Y), X, Y)
