import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml import (
    SVC,
    SVCCV,
    DeltaRuleClassifier,
    DeltaRuleRegressor,
    MLPClassifier,
    Perceptron,
    plot,
)
from tests.estimators import each
from tests.support import D, Y, problem_for
from tests.test_input import CLASSIFIERS


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@each(CLASSIFIERS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_decision_boundary_shows_every_class_and_an_svm_s_support(model, n_classes):
    X, y = problem_for(model, 60, 2, n_classes)
    X, y = pd.DataFrame(X, columns=["width", "height"]), np.array(["a", "b", "c"])[y]
    ax = plot.decision_boundary(model.fit(X, y), X, y, resolution=20)
    drawn = dict(zip(*ax.get_legend_handles_labels()[::-1]))
    assert_array_equal(drawn["b"].get_offsets(), X[y == "b"])
    assert ax.get_xlabel() == "width"
    assert ("support vectors" in drawn) == ("SVC" in type(model).__name__)
    if hasattr(model, "support_"):
        assert_array_equal(drawn["support vectors"].get_offsets(), model.support_vectors_)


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
