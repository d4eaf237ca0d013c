"""Makes our twin of one of scikit-learn's estimators."""

from copy import deepcopy
from typing import Any

import numpy as np

from fastml import _sklearn_private as private
from fastml._models.attributes import checked, with_model
from fastml._models.decision import pair_matrix
from fastml._sklearn.shared import copy_attributes
from fastml._statistics import dense
from fastml.neural_network import MLPClassifier
from fastml.svm._machine import KernelMachine


def _parameters(source: Any) -> dict[str, Any]:
    parameters = deepcopy(source.get_params(deep=False))
    if parameters.get("eta0") == 0:  # before version 1.8, the default where it has no use
        del parameters["eta0"]
    return parameters


def _machine_attributes(source: Any, twin: Any) -> dict[str, Any]:
    if hasattr(source, "classes_") and len(source.n_support_) != len(source.classes_):
        raise ValueError(
            f"This {type(source).__name__} was fitted with a class of weight zero, so it has "
            "machines for only some of its classes_. Refit it without that class."
        )
    state = vars(twin) | deepcopy(private.read_machine(source))
    name = "precomputed" if callable(source.kernel) else source.kernel
    state |= {
        # Without classes or support vectors, scikit-learn leaves this unset.
        "n_support_": np.array(
            source.n_support_ if "classes_" in state else [len(source.support_)]
        ),
        "_fitted_kernel": (name, state["_gamma"], float(source.coef0), int(source.degree)),
        "_fitted_cost": float(getattr(twin, "C", 1)),
        "_linear_coef": None,
    }
    if not len(source.support_):  # a sparse fit then leaves no shape
        state["dual_coef_"] = np.empty((len(state["n_support_"]) - 1 or 1, 0))
    if name == "precomputed":
        state |= {"support_vectors_": np.empty((0, 0)), "shape_fit_": source.shape_fit_[:1] * 2}
    if name == "linear":
        pairs = pair_matrix(dense(state["dual_coef_"]), state["n_support_"])
        state["_linear_coef"] = pairs @ state["support_vectors_"]
    # These would take the training rows.
    if "classes_" in state:
        for figure in ("objective_", "duality_gap_", "margin_"):
            state[figure] = np.full(len(source.intercept_), np.nan)
        state["_is_from_libsvm"] = True
    else:
        state.pop("class_weight_", None)
        state |= {"objective_": np.nan, "duality_gap_": np.nan}
    return with_model(checked(state))


def _average_attributes(source: Any) -> dict[str, Any]:
    """What `partial_fit` needs to go on with an average. A vector ends with two intercepts."""

    def vectors(coef: Any, intercepts: Any) -> Any:
        return np.column_stack([np.atleast_2d(dense(coef)), intercepts, np.zeros(len(intercepts))])

    return {
        "_iterates": vectors(*private.read_iterates(source)),
        "_published": vectors(source.coef_, source.intercept_),
        "_n_averaged": float(source.t_ - source.average),
    }


def our_twin(source: Any, kind: type) -> Any:
    twin = kind(**_parameters(source))
    if not copy_attributes(source, twin, kind):
        return twin
    state = vars(twin)
    if isinstance(twin, KernelMachine):
        state.update(_machine_attributes(source, twin))
    elif isinstance(twin, MLPClassifier):
        state["_is_multilabel"] = private.is_multilabel(source)
    elif 0 < getattr(source, "average", 0) < getattr(source, "t_", 0):
        state.update(_average_attributes(source))
    return twin
