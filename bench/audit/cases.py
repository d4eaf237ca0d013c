"""A case is one call of `fit`: an estimator, its parameters and its data. A seed makes one."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from bench.audit import data
from bench.audit.data import Rng, log_uniform, pick

#: How often each is drawn. Judging the last three takes several fits of scikit-learn's.
ESTIMATORS = {
    "SVC": 24,
    "SVR": 13,
    "NuSVC": 6,
    "NuSVR": 5,
    "OneClassSVM": 6,
    "HardMarginSVC": 3,
    "LinearSVC": 20,
    "LinearSVR": 11,
    "DeltaRuleRegressor": 5,
    "DeltaRuleClassifier": 3,
    "SVCCV": 0.3,
    "SVRCV": 0.3,
    "Perceptron": 2,
    "MLPClassifier": 0.3,
    "MLPRegressor": 0.3,
}
#: These take half of another's draws, so that the others' seeds keep their meaning.
KIN = {
    "SVCCV": "LinearSVCCV",
    "SVRCV": "LinearSVRCV",
    "Perceptron": "SGDClassifier",
    "DeltaRuleRegressor": "SGDRegressor",
}
NAMES = (*ESTIMATORS, *KIN.values())
KERNEL_MACHINES = ("SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM", "HardMarginSVC")
SEARCHES = ("SVCCV", "SVRCV", "LinearSVCCV", "LinearSVRCV")
STOCHASTIC = ("Perceptron", "SGDClassifier", "SGDRegressor", "MLPClassifier", "MLPRegressor")
_MAX_ROWS = dict.fromkeys(SEARCHES, 200) | {
    name: 600 for name in STOCHASTIC if name != "Perceptron"
}


@dataclass(frozen=True)
class Case:
    estimator: str
    params: dict[str, Any]
    X: Any  # in float64, as the judges read it
    y: np.ndarray
    weights: np.ndarray | None = None
    words: list[str] = field(default_factory=list)
    container: str = "float64"
    #: For a warm start: the fit that came before.
    earlier: "Case | None" = None
    #: The fit is repeated in units that are this many times as large.
    other_unit: float | None = None
    n_threads: int = 1
    #: Kernel values are skipped, in `fit` and `predict`, as if the data were large.
    forces_skipping: bool = False

    @property
    def is_regression(self) -> bool:
        return "SVR" in self.estimator or "Regressor" in self.estimator

    @property
    def is_cut_short(self) -> bool:
        return "max_iter" in self.params or "max_time" in self.params

    @property
    def is_convex(self) -> bool:
        return self.estimator not in STOCHASTIC and self.params.get("kernel") != "sigmoid"

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def samples(self) -> Any:
        """X as the estimator gets it."""
        if self.container == "sparse":
            return sparse.csr_matrix(self.X)
        return self.X.astype(self.container)

    def __str__(self) -> str:
        params = ", ".join(f"{name}={value!r}" for name, value in self.params.items())
        shape = f"{self.X.shape[0]} x {self.X.shape[1]} {self.container}"
        return f"{self.estimator}({params}) on {', '.join([shape, *self.words])}"


def _kernel_params(rng: Rng, name: str) -> dict[str, Any]:
    kernels = {"rbf": 0.55, "linear": 0.3, "poly": 0.06, "laplacian": 0.06, "sigmoid": 0.03}
    if name == "HardMarginSVC":
        return {"kernel": pick(rng, {"linear": 0.7, "rbf": 0.3})}
    params = {"kernel": pick(rng, kernels)}
    if params["kernel"] in ("rbf", "laplacian") and rng.random() < 0.3:
        params["gamma"] = log_uniform(rng, 1e-3, 10)
    if params["kernel"] == "poly":
        params |= {"degree": pick(rng, {2: 1, 3: 2}), "coef0": pick(rng, {0: 1, 1: 1})}
    if name in ("NuSVR", "OneClassSVM") and rng.random() < 0.6:
        params["nu"] = log_uniform(rng, 0.01, 0.9)
    return params


def _linear_params(rng: Rng, name: str) -> dict[str, Any]:
    variants = (
        [*[{}, {"loss": "hinge"}] * 2, {"penalty": "l1"}, {"multi_class": "crammer_singer"}]
        if name == "LinearSVC"
        else [{}, {}, {"loss": "squared_epsilon_insensitive"}]
    )
    intercepts = [{}] * 8 + [{"fit_intercept": False}, {"intercept_scaling": 1}]
    return variants[rng.integers(len(variants))] | intercepts[rng.integers(len(intercepts))]


def _sgd_params(rng: Rng, name: str) -> dict[str, Any]:
    losses = (
        {"hinge": 3, "log_loss": 2, "modified_huber": 1}
        if name == "SGDClassifier"
        else {"squared_error": 2, "huber": 1, "epsilon_insensitive": 1}
    )
    penalty = pick(rng, {"l2": 3, "l1": 1, "elasticnet": 1})
    # With an L1 penalty, scikit-learn's average is not the mean of the iterates, and so no twin.
    loss, averages = pick(rng, losses), rng.random() < 0.2 and penalty == "l2"
    return {"loss": loss, "penalty": penalty, "average": averages}


def _feasible_nu(rng: Rng, y: np.ndarray, weights: np.ndarray | None) -> float:
    totals = np.bincount(y, weights)
    return float(f"{rng.uniform(0.2, 0.95) * 2 * totals.min() / (totals.min() + totals.max()):.3g}")


def _draw_params(rng: Rng, name: str, y: np.ndarray, weights: np.ndarray | None) -> dict[str, Any]:
    params: dict[str, Any] = {}
    if name in KERNEL_MACHINES:
        params = _kernel_params(rng, name)
    if name.startswith("Linear"):
        params = _linear_params(rng, name.removesuffix("CV"))
    if name.startswith("SGD"):
        params = _sgd_params(rng, name)
    if name == "NuSVC":
        params["nu"] = _feasible_nu(rng, y, weights)
    if name in ("SVC", "SVR", "NuSVR", "LinearSVC", "LinearSVR"):
        span = pick(rng, {1: 0.4, 1e2: 0.3, 1e6: 0.3})
        params["C"] = log_uniform(rng, 1 / span, span)
    if name in ("SVR", "LinearSVR") and rng.random() < 0.6:
        params["epsilon"] = float(f"{rng.choice([0, 0.01, 0.1, 0.5]) * y.std():.3g}")
    if name in ("SVC", "LinearSVC") and rng.random() < 0.15:
        params["class_weight"] = "balanced"
    if name.startswith("DeltaRule"):
        params["batch_size"] = pick(rng, {1: 0.6, 32: 0.2, None: 0.2})
    if name.startswith("MLP"):
        params["hidden_layer_sizes"] = (20,)
    return params


def _earlier_fit(rng: Rng, case: Case) -> tuple[Case, str]:
    X, y, params = case.X, case.y, case.params
    change = pick(rng, dict.fromkeys(["shifted", "scaled", "shuffled", "relabelled", "C"], 1))
    if change == "shifted":
        X = X + log_uniform(rng, 1, 1e4)
    elif change == "scaled":
        X = X * log_uniform(rng, 1e-3, 1e3)
    elif change == "shuffled":
        X = rng.permutation(X)
    elif change == "relabelled":
        y = y * log_uniform(rng, 1e-3, 1e3) if case.is_regression else y.max() - y
    elif "C" in params:
        params = params | {"C": params["C"] * log_uniform(rng, 1e-3, 1e3)}
    return replace(case, X=X, y=y, params=params), f"warm from {change}"


def draw_estimator(seed: int) -> tuple[str, Rng]:
    rng = np.random.default_rng(seed)
    name, is_kin = pick(rng, ESTIMATORS), np.random.default_rng([seed, 1]).random() < 0.5
    return KIN.get(name, name) if is_kin else name, rng


def draw_case(seed: int) -> Case:
    name, rng = draw_estimator(seed)
    n_rows, n_columns = data.draw_shape(rng, _MAX_ROWS.get(name, data.MAX_ROWS))
    n_rows = max(n_rows, 40) if name in SEARCHES else n_rows
    X, signal, words = data.draw_columns(rng, n_rows, n_columns)
    container = pick(rng, {"float64": 0.6, "float32": 0.2, "sparse": 0.2})
    X = X.astype(np.float32).astype(np.float64) if container == "float32" else X
    if "SVR" in name or "Regressor" in name:
        y, about_y = data.draw_targets(rng, signal)
    else:
        y, about_y = data.draw_labels(rng, signal)
    if name.endswith("SVCCV"):
        y[:12] = np.arange(12) % (y.max() + 1)  # cross-validation needs a few rows of each class
    weights, about_weights = data.draw_weights(rng, y)
    params = _draw_params(rng, name, y, weights)
    if name.startswith("MLP") and container != "sparse" and rng.random() < 0.3:
        params["precision"] = "bfloat16"
    case = Case(name, params, X, y, weights, words + about_y + about_weights, container)
    if name in STOCHASTIC or name in SEARCHES:
        return case
    twist = pick(rng, {None: 0.75, "warm": 0.1, "units": 0.08, "max_iter": 0.05, "max_time": 0.02})
    if twist == "warm":
        earlier, word = _earlier_fit(rng, case)
        return replace(case, earlier=earlier, words=[*case.words, word])
    if twist == "units":
        return replace(case, other_unit=2.0 ** rng.choice([-20, -10, 10]))
    if twist == "max_iter":
        return replace(case, params=params | {twist: round(log_uniform(rng, 1, 100))})
    if twist == "max_time":
        return replace(case, params=params | {twist: log_uniform(rng, 1e-4, 1e-2)})
    if params.get("kernel") in ("rbf", "laplacian") and n_rows > 100 and rng.random() < 0.4:
        return replace(case, forces_skipping=True, words=[*case.words, "skipping forced"])
    if params.get("kernel") in ("rbf", "laplacian", "poly") and rng.random() < 0.05:
        flat = log_uniform(rng, 1e-10, 1e-5) / (case.X.var(0).sum() or 1)
        return replace(case, params=params | {"gamma": float(f"{flat:.3g}")})
    return case


def in_other_units(case: Case) -> tuple[Case, float]:
    """The same problem with its targets, its weights or its columns multiplied by `other_unit`.

    Also returns the factor by which that multiplies the scores.
    """
    unit, params = float(case.other_unit or 1), dict(case.params)
    is_linear = params.get("kernel", "linear") == "linear"
    if case.is_regression:
        if "C" in params and not params.get("loss", "").startswith("squared"):
            params["C"] *= unit
        if case.estimator in ("SVR", "LinearSVR"):
            params["epsilon"] = unit * params.get("epsilon", 0.1 * (case.estimator == "SVR"))
        return replace(case, y=case.y * unit, params=params), unit
    if case.estimator == "OneClassSVM":
        return replace(case, weights=case.row_weights * unit), unit
    if is_linear and "C" in params:
        params["C"] /= unit if params.get("penalty") == "l1" else unit**2
    if "intercept_scaling" in params:
        params["intercept_scaling"] *= unit
    if params.get("kernel") == "laplacian":  # gamma="scale" suits squared distances only
        return replace(case, X=case.X * -1), 1.0
    if "gamma" in params:
        params["gamma"] /= unit**2
    return replace(case, X=case.X * unit, params=params), 1.0
