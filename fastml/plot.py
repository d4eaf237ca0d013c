"""Pictures of what the estimators learn. Needs matplotlib, which the `plot` extra installs.

Each function draws on `ax`, or on new axes, and returns them.
"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import MaxNLocator
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fastml._statistics import dense
from fastml._typing import Array, Data
from fastml._validation import check_matrix, check_targets
from fastml.linear_model import DeltaRuleClassifier, DeltaRuleRegressor
from fastml.svm._linear_machines import LinearSVC
from fastml.svm._one_vs_one import OneVsOneMachine

__all__ = ["decision_boundary", "error_surface", "learning_curve", "search_grid"]


def _axes(ax: Any, **options: Any) -> Any:
    return plt.figure(layout="constrained").add_subplot(**options) if ax is None else ax


def _final_model(model: Any) -> Any:
    model = getattr(model, "best_estimator_", model)
    return _final_model(model[-1]) if isinstance(model, Pipeline) else model


def decision_boundary(
    model: Any, X: Data, y: Data, *, ax: Any = None, resolution: int = 300
) -> Any:
    """A fitted classifier's regions over the two features of X, with the rows on top.

    For an SVM it rings the support vectors, for which X must be the training rows, and with two
    classes it draws the margins.
    """
    ax, X, y = _axes(ax), dense(X), np.asarray(y)
    points, classes = np.asarray(X, np.float64), model.classes_
    if points.shape[1] != 2:
        raise ValueError(f"A decision boundary needs two features, but X has {points.shape[1]}.")
    X = X if hasattr(X, "columns") else points
    palette = plt.get_cmap("tab10" if len(classes) <= 10 else "turbo")
    colours = palette(
        np.arange(len(classes)) if len(classes) <= 10 else np.linspace(0, 1, len(classes))
    )
    grid = {"ax": ax, "grid_resolution": resolution, "eps": 0.1 * np.ptp(points, axis=0).min() or 1}
    regions = DecisionBoundaryDisplay.from_estimator(
        model, X, response_method="predict", plot_method="contour", **grid
    )
    regions.surface_.remove()
    ax.contourf(
        regions.xx0,
        regions.xx1,
        regions.response,
        np.arange(len(classes) + 1) - 0.5,
        colors=colours,
        alpha=0.15,
    )
    for label, colour in zip(classes, colours):
        ax.scatter(
            *points[y == label].T,
            color=colour,
            s=18,
            edgecolors="white",
            linewidths=0.4,
            label=str(label),
        )

    machine = _final_model(model)
    if not isinstance(machine, (OneVsOneMachine, LinearSVC)):
        return ax
    if len(classes) == 2:
        DecisionBoundaryDisplay.from_estimator(
            model,
            X,
            response_method="decision_function",
            plot_method="contour",
            levels=[-1, 0, 1],
            colors="black",
            linestyles=["--", "-", "--"],
            linewidths=[0.8, 1.2, 0.8],
            **grid,
        )
    if isinstance(machine, LinearSVC):
        scores = model.decision_function(X).reshape(len(y), -1)
        support = (
            np.where(y[:, None] == classes[-scores.shape[1] :], scores, -scores) <= 1 + 1e-3
        ).any(1)
    else:
        support = machine.support_ if machine.shape_fit_[0] == len(y) else []
    ax.scatter(
        *points[support].T,
        s=70,
        facecolors="none",
        edgecolors="black",
        linewidths=0.7,
        label="support vectors",
    )
    return ax


def _vectors(coef: Array, intercept: Array) -> Array:
    """The weights of a single unit, with the intercept last."""
    coef = coef.reshape(len(intercept), -1)
    return np.column_stack([coef, intercept.reshape(len(coef))]).astype(np.float64)


def error_surface(
    model: Any,
    X: Data,
    y: Data,
    *,
    weights: tuple[int, int] = (0, 1),
    three_d: bool = False,
    ax: Any = None,
) -> Any:
    """The sum of squared errors over two weights of a fitted delta rule with one unit.

    `weights` are the two features' numbers; the number after the last feature is the intercept. The
    other weights stay as fitted. With ``record_path=True`` the model's descent is drawn too.
    """
    check_is_fitted(model)
    if (
        not isinstance(model, (DeltaRuleRegressor, DeltaRuleClassifier))
        or len(model.intercept_) != 1
    ):
        raise ValueError(
            "An error surface needs a delta rule with one output, or with two classes."
        )
    X, chosen = dense(check_matrix(X)), list(weights)
    if len(set(chosen)) != 2 or not set(chosen) <= set(range(X.shape[1] + 1)):
        raise ValueError(
            f"weights must be two different numbers from 0 to {X.shape[1]}, got {weights}."
        )
    is_classifier = isinstance(model, DeltaRuleClassifier)
    targets = (
        np.where(np.asarray(y) == model.classes_[1], 1, -1)
        if is_classifier
        else check_targets(y, len(X), multi_output=False)
    )
    inputs = np.column_stack([X, np.ones(len(X))])
    fitted = _vectors(dense(model.coef_), model.intercept_)[0]
    rest = targets - inputs @ fitted + inputs[:, chosen] @ fitted[chosen]
    inputs = inputs[:, chosen]
    path = (
        _vectors(model.coef_path_, model.intercept_path_)[:, chosen]
        if hasattr(model, "coef_path_")
        else fitted[None, chosen]
    )

    def squared_error(w: Array) -> Array:
        return rest @ rest - 2 * w @ (rest @ inputs) + (w @ (inputs.T @ inputs) * w).sum(-1)

    centre = np.linalg.lstsq(inputs, rest)[0]
    reach = 1.2 * np.maximum(
        np.abs(path - centre).max(0), np.sqrt(rest @ rest / np.square(inputs).sum(0)) / 2
    )
    mesh = np.stack(np.meshgrid(*np.linspace(centre - reach, centre + reach, 101).T), axis=-1)
    style = {"color": "tab:red", "marker": "o", "markersize": 3, "linewidth": 1, "zorder": 5}
    if three_d:
        ax = _axes(ax, projection="3d")
        ax.plot_surface(*np.moveaxis(mesh, -1, 0), squared_error(mesh), cmap="viridis", alpha=0.6)
        ax.plot(*path.T, squared_error(path), **style)
        ax.set_zlabel("sum of squared errors")
    else:
        ax = _axes(ax)
        ax.clabel(
            ax.contour(*np.moveaxis(mesh, -1, 0), squared_error(mesh), 10, linewidths=0.8),
            fontsize=7,
        )
        ax.plot(*path.T, **style)
    names = ["intercept" if index == X.shape[1] else f"weight {index}" for index in chosen]
    ax.set(xlabel=names[0], ylabel=names[1])
    return ax


def learning_curve(model: Any, *, ax: Any = None) -> Any:
    """Progress by epoch: a perceptron's mistakes, or the loss of a delta rule or of an MLP."""
    model = _final_model(model)
    check_is_fitted(model)
    is_perceptron = hasattr(model, "mistakes_")
    curve = model.mistakes_ if is_perceptron else getattr(model, "loss_curve_", [])
    if len(curve) == 0:
        raise ValueError(
            f"This {type(model).__name__} was not trained in epochs, so it has no curve."
        )
    ax, epochs = _axes(ax), np.arange(1, len(curve) + 1)
    ax.plot(epochs, curve, label="training")
    if losses := getattr(model, "validation_losses_", None):
        ax.plot(epochs[-len(losses) :], losses, label="validation")
        ax.legend()
    is_delta_rule = isinstance(model, (DeltaRuleRegressor, DeltaRuleClassifier))
    ax.set(
        xlabel="epoch",
        ylabel="mistakes"
        if is_perceptron
        else "sum of squared errors"
        if is_delta_rule
        else "loss",
    )
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    return ax


def search_grid(search: Any, *, ax: Any = None) -> Any:
    """The mean score of each C and gamma of a fitted `SVCCV` or `SVRCV`, with the best in bold."""
    check_is_fitted(search)
    ax, results = _axes(ax), search.cv_results_
    Cs, rows = np.unique(results["param_C"], return_inverse=True)
    gammas, columns = np.unique(
        results.get("param_gamma", np.full(len(rows), np.nan)), return_inverse=True
    )
    scores = np.full((len(Cs), len(gammas)), np.nan)
    scores[rows, columns] = results["mean_test_score"]
    image = ax.imshow(scores, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="mean test score")
    for index, (row, column, score) in enumerate(zip(rows, columns, results["mean_test_score"])):
        ax.text(
            column,
            row,
            f"{score:.3f}",
            ha="center",
            va="center",
            color="white" if image.norm(score) < 0.6 else "black",
            weight="bold" if index == search.best_index_ else "normal",
        )
    ax.set_xticks(
        range(len(gammas)), ["" if np.isnan(gamma) else f"{gamma:.3g}" for gamma in gammas]
    )
    ax.set_yticks(range(len(Cs)), [f"{C:.3g}" for C in Cs])
    ax.set(xlabel="gamma" if "param_gamma" in results else "", ylabel="C")
    return ax
