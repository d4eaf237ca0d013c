"""Pictures of what the estimators learn. Needs matplotlib, which the `plot` extra installs.

Each function draws on the axes that it is given, or on new ones, and returns them.
"""

from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import MaxNLocator
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.utils.validation import check_is_fitted

from fastml._final_model import final_model
from fastml._statistics import dense
from fastml._typing import Array, Data
from fastml._validation import check_matrix, check_targets
from fastml.linear_model import DeltaRuleClassifier, DeltaRuleRegressor
from fastml.svm._linear_machines import LinearSVC
from fastml.svm._machine import KernelClassifier

__all__ = [
    "boundary_updates",
    "decision_boundary",
    "error_surface",
    "learning_curve",
    "search_grid",
]

_DOTS = {"s": 18, "edgecolors": "white", "linewidths": 0.4, "zorder": 2}
_RINGS = {"s": 70, "facecolors": "none", "edgecolors": "black", "linewidths": 0.7, "zorder": 2}


def _axes(ax: Any, **options: Any) -> Any:
    return plt.figure(layout="constrained").add_subplot(**options) if ax is None else ax


def decision_boundary(
    model: Any, X: Data, y: Data = None, *, ax: Any = None, resolution: int = 300
) -> Any:
    """The regions of a fitted classifier or `OneClassSVM` over the two features of X.

    The rows lie on top, coloured by y or else by their predictions. For an SVM it rings the support
    vectors, for which X must be the training rows, and with two classes it draws the margins.
    """
    check_is_fitted(model)
    machine, X = final_model(model), dense(X)
    if not (is_classifier(machine) or is_outlier_detector(machine)):
        raise ValueError(f"A {type(machine).__name__} has no classes, so it has no boundary.")
    points = np.asarray(X, np.float64)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(f"A decision boundary needs two features, but X has shape {points.shape}.")
    labels = np.ravel(model.predict(X) if y is None else y)
    if len(labels) != len(points):
        raise ValueError(f"Expected one label for each of {len(points)} rows, got {len(labels)}.")

    ax = _axes(ax)
    classes = model.classes_.tolist() if is_classifier(machine) else [-1, 1]
    shown = list(dict.fromkeys([*classes, *labels.tolist()]))
    colours = _colours(len(shown))
    names = {} if is_classifier(machine) or y is not None else {-1: "outliers", 1: "inliers"}
    handles = [
        ax.scatter(
            *points[labels == label].T, color=colour, label=names.get(label, str(label)), **_DOTS
        )
        for label, colour in zip(shown, colours)
        if (labels == label).any()
    ]

    mesh = _mesh(points, resolution)
    leads = _leads(model, _like(X, mesh.reshape(2, -1).T), classes).reshape(-1, *mesh.shape[1:])
    for lead, colour in zip(leads, colours):
        _shade(ax, mesh, lead, colour)
    handles += _lines(ax, mesh, leads[1:], 0, "boundary", "-", 1.2)
    if isinstance(machine, (KernelClassifier, LinearSVC)) and len(classes) == 2:
        handles += _lines(ax, mesh, leads, 1, "margins", "--", 0.8)
    if len(support := points[_support(model, X, None if y is None else labels)]):
        handles.append(ax.scatter(*support.T, label="support vectors", **_RINGS))

    ax.set(xlim=mesh[0, 0, [0, -1]], ylim=mesh[1, [0, -1], 0])
    if hasattr(X, "columns"):
        ax.set(xlabel=X.columns[0], ylabel=X.columns[1])
    ax.legend(handles=handles, loc="best", fontsize="small", ncols=len(handles) // 12 + 1)
    return ax


def _colours(count: int) -> Array:
    if count <= 10:
        return plt.get_cmap("tab10")(np.arange(count))
    return plt.get_cmap("turbo")(np.linspace(0, 1, count))


def _mesh(points: Array, resolution: int) -> Array:
    """(2, resolution, resolution): a grid that reaches a little beyond the points."""
    spread = np.ptp(points, axis=0)
    border = np.where(spread > 0, 0.1 * spread, 1)
    ticks = np.linspace(points.min(0) - border, points.max(0) + border, resolution)
    return np.array(np.meshgrid(*ticks.T))


def _like(X: Data, points: Array) -> Data:
    """The points in a frame with X's columns, if X is one."""
    return type(X)(dict(zip(X.columns, points.T))) if hasattr(X, "columns") else points


def _leads(model: Any, X: Data, classes: list[Any]) -> Array:
    """(n_classes, n_rows): each class's score less its best rival's, positive where it wins."""
    wins = model.predict(X)[:, None] == classes
    if len(classes) > 1 and (
        method := getattr(model, "decision_function", getattr(model, "predict_proba", None))
    ):
        scores = method(X)
        scores = np.outer(scores, [0, 1]) if scores.ndim == 1 else scores
        second, first = np.sort(scores)[:, -2:].T
        # Scores give a smooth line, but only if they are what decides: "ovo" ones are not.
        if scores.shape == wins.shape and (scores[wins] == first).all():
            return scores.T - np.where(wins.T, second, first)
    return wins.T - 0.5


def _shade(ax: Any, mesh: Array, lead: Array, colour: Array) -> None:
    if lead.max() > 0:
        ax.contourf(*mesh, lead, [0, lead.max()], colors=[colour], alpha=0.15, zorder=0)


def _lines(
    ax: Any, mesh: Array, heights: Array, level: float, label: str, style: str, width: float
) -> list[Any]:
    """Draws where the heights cross the level. Returns the legend's entry, if any does."""
    crossing = [height for height in heights if height.min() < level < height.max()]
    for height in crossing:
        ax.contour(*mesh, height, [level], colors="black", linestyles=style, linewidths=width)
    return ax.plot([], [], style, color="black", linewidth=width, label=label) if crossing else []


def _support(model: Any, X: Data, labels: Array | None) -> Array:
    """The rows of X that are known to be support vectors."""
    machine = final_model(model)
    if isinstance(machine, LinearSVC) and labels is not None:
        scores = model.decision_function(X).reshape(len(labels), -1)
        margins = np.where(labels[:, None] == model.classes_[-scores.shape[1] :], scores, -scores)
        return np.flatnonzero((margins <= 1 + 1e-3).any(1))
    is_trained_on_X = hasattr(machine, "support_") and machine.shape_fit_[0] == len(X)
    return machine.support_ if is_trained_on_X else np.zeros(0, int)


def _vectors(coef: Array, intercept: Array) -> Array:
    """The weights of a single unit, with the intercept last."""
    coef = coef.reshape(len(intercept), -1)
    return np.column_stack([coef, intercept.reshape(len(coef))]).astype(np.float64)


def boundary_updates(
    model: Any, X: Data, y: Data, *, updates: Iterable[int] | None = None, axes: Any = None
) -> Array:
    """The perceptron's boundary as it moves, with a panel for each mistake.

    The model must have learnt two classes from X, of two features, with ``record_path="updates"``.
    A panel rings the row that was wrong. It draws the boundary before the update dashed and the one
    after it solid, with each side shaded as its class. `updates` are places in `update_rows_`: by
    default the first 11 and the last. Any other model with `update_rows_` can be shown too.
    """
    check_is_fitted(model)
    if not hasattr(model, "update_rows_") or len(getattr(model, "classes_", ())) != 2:
        raise ValueError("Fit a classifier of two classes with record_path='updates' first.")
    points, labels, rows = dense(check_matrix(X)), np.ravel(y), model.update_rows_
    if not len(rows):
        raise ValueError("The model made no updates in its last call, so there is nothing to show.")
    if points.shape[1] != 2 or model.n_features_in_ != 2:
        raise ValueError(f"A boundary needs two features, but X has shape {points.shape}.")
    if len(labels) != len(points) or rows.max() >= len(points):
        raise ValueError("X and y must be the rows and the labels that the model learnt from.")
    numbers = range(len(rows))
    chosen = list(sorted({*numbers[:11], numbers[-1]}) if updates is None else updates)
    if not chosen or not all(-len(rows) <= number < len(rows) for number in chosen):
        raise ValueError(f"updates must be places among the {len(rows)} updates, got {chosen}.")
    axes = _panels(len(chosen)) if axes is None else np.ravel(axes)
    if len(axes) != len(chosen):
        raise ValueError(
            f"Expected one of the axes for each of {len(chosen)} updates, got {len(axes)}."
        )

    path = _vectors(model.coef_path_, model.intercept_path_)[-len(rows) - 1 :]
    mesh, colours = _mesh(points, 2), _colours(2)
    for ax, number in zip(axes, map(numbers.__getitem__, chosen)):
        before, after = (np.tensordot(w[:2], mesh, 1) + w[2] for w in path[number : number + 2])
        for label, colour, lead in zip(model.classes_, colours, (-after, after)):
            ax.scatter(*points[labels == label].T, color=colour, **_DOTS)
            _shade(ax, mesh, lead, colour)
        _lines(ax, mesh, before[None], 0, "before", "--", 0.8)
        _lines(ax, mesh, after[None], 0, "after", "-", 1.2)
        ax.scatter(*points[rows[number]], **_RINGS)
        ax.set(
            xlim=mesh[0, 0], ylim=mesh[1, :, 0], title=f"Update {number + 1}: row {rows[number]}"
        )
    return axes


def _panels(count: int) -> Array:
    n_rows, n_columns = -(-count // 4), min(count, 4)
    figure = plt.figure(figsize=(3 * n_columns, 2.6 * n_rows), layout="constrained")
    return np.array([figure.add_subplot(n_rows, n_columns, k + 1) for k in range(count)])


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
    targets = (
        np.where(np.asarray(y) == model.classes_[1], 1, -1)
        if is_classifier(model)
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
    model = final_model(model)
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
    """The mean score of each C and gamma of a fitted `SVCCV` or `SVRCV`, with the best in bold.

    With several metrics it shows `metric_`. Cells that a grown grid did not try are blank.
    """
    check_is_fitted(search)
    ax, results = _axes(ax), search.cv_results_
    Cs, rows = np.unique(results["param_C"], return_inverse=True)
    gammas, columns = np.unique(
        results.get("param_gamma", np.full(len(rows), np.nan)), return_inverse=True
    )
    scores = np.full((len(Cs), len(gammas)), np.nan)
    means = results[f"mean_test_{search.metric_}"]
    scores[rows, columns] = means
    image = ax.imshow(scores, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=f"mean test {search.metric_}")
    for index, (row, column, score) in enumerate(zip(rows, columns, means)):
        ax.text(
            column,
            row,
            f"{score:.3f}",
            ha="center",
            va="center",
            color="white" if np.isfinite(score) and image.norm(score) < 0.6 else "black",
            weight="bold" if index == getattr(search, "best_index_", None) else "normal",
        )
    ax.set_xticks(
        range(len(gammas)), ["" if np.isnan(gamma) else f"{gamma:.3g}" for gamma in gammas]
    )
    ax.set_yticks(range(len(Cs)), [f"{C:.3g}" for C in Cs])
    ax.set(xlabel="gamma" if "param_gamma" in results else "", ylabel="C")
    return ax
