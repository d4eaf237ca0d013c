"""Makes scikit-learn's twin of one of our estimators."""

from copy import copy, deepcopy
from typing import Any

import numpy as np
from scipy import sparse

from fastml import _sklearn_private as private
from fastml._sklearn.shared import copy_attributes
from fastml._statistics import dense
from fastml.neural_network._model import NetworkModel
from fastml.svm import LinearSVC, LinearSVR, OneClassSVM
from fastml.svm._kernel_fitting import calibrates
from fastml.svm._machine import KernelMachine

#: What scikit-learn can predict with.
_CHOICES = {
    "kernel": ("linear", "poly", "rbf", "sigmoid", "precomputed"),
    "activation": ("identity", "logistic", "tanh", "relu"),
}
#: Values of ours that bear on training only. scikit-learn's default takes their place.
_OWN_VALUES = {"intercept_scaling": (None,), "n_iter_no_change": ("auto",)}
_OWN_NETWORK_LOSSES = ("absolute_error", "huber")


def _refuse(source: Any, setting: str, advice: str = "") -> None:
    raise ValueError(f"scikit-learn's {type(source).__name__} has no {setting}.{advice}")


def _parameters(source: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    ours, fitted = source.get_params(deep=False), vars(source).get("_fitted_kernel")
    if fitted and not callable(ours["kernel"]):  # parameters may have been set since
        ours |= {"kernel": fitted[0], "coef0": fitted[2], "degree": fitted[3]}
    for name, choices in _CHOICES.items():
        if isinstance(ours.get(name), str) and ours[name] not in choices:
            _refuse(source, f"{name}={ours[name]!r}")
    if isinstance(source, LinearSVC) and source.probability:
        _refuse(source, "probability=True", " To do without, set_params(probability=False).")
    own = _OWN_VALUES | {"loss": _OWN_NETWORK_LOSSES} if "activation" in ours else _OWN_VALUES
    for name, values in own.items():
        if name in ours and ours[name] in values:
            del ours[name]
    if "probability" in ours and not calibrates(source):
        del ours["probability"]
    if ours.get("decision_function_shape") == "ovr" and not source._is_from_libsvm:
        ours["break_ties"] |= len(getattr(source, "classes_", ())) > 2
    return deepcopy({name: value for name, value in ours.items() if name in defaults})


def _complete_machine(source: Any, twin: Any) -> None:
    for name in ("support_", "support_vectors_", "dual_coef_"):
        setattr(twin, name, getattr(twin, name).copy())  # LIBSVM's wrappers ask for write access
    if sparse.issparse(vectors := twin.support_vectors_):
        vectors.indices, vectors.indptr = np.int32(vectors.indices), np.int32(vectors.indptr)
        twin.dual_coef_ = type(vectors)(twin.dual_coef_)
    else:
        twin.dual_coef_ = dense(twin.dual_coef_)
    if isinstance(source, OneClassSVM):
        twin.offset_ = -twin.intercept_
    names = "n_support_", "probA_", "probB_", "_gamma", "_training_objects"
    private.write_machine(twin, deepcopy({n: v for n, v in vars(source).items() if n in names}))


def _complete_network(source: Any, twin: Any) -> None:
    """scikit-learn's next epoch compares with these."""
    for name, value in {"t_": 0, "loss_curve_": []}.items():
        vars(twin).setdefault(name, value)
    if getattr(twin, "best_loss_", None) is None and not twin.early_stopping:
        twin.best_loss_ = np.inf
    private.write_network(twin, getattr(source, "_is_multilabel", False))


def _complete_average(source: Any, twin: Any) -> None:
    if (iterates := source._iterates) is None:
        private.write_iterates(twin, np.atleast_2d(dense(twin.coef_)), twin.intercept_)
    else:
        private.write_iterates(twin, iterates[:, :-2], iterates[:, -2])


def their_twin(source: Any, kind: type) -> Any:
    twin = kind(**_parameters(source, kind().get_params()))
    # As when it is saved, a copy takes in and checks all that the user has assigned.
    source = copy(source)
    if isinstance(source, LinearSVR) and hasattr(source, "coef_"):
        source.densify()  # scikit-learn's has no sparse form
    if not copy_attributes(source, twin, type(source)):
        return twin
    if isinstance(source, KernelMachine):
        _complete_machine(source, twin)
    elif isinstance(source, NetworkModel):
        _complete_network(source, twin)
    elif getattr(twin, "average", 0):
        _complete_average(source, twin)
    return twin
