"""All our use of scikit-learn's private attributes, as versions 1.7 to 1.10 have them."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import LabelBinarizer

from fastml._typing import Array, Matrix

_TRAINING_OBJECTS = "_BaseLibSVM__Xfit"


def has_callbacks(estimator: object) -> bool:
    """Its own, or those that a meta-estimator has handed down to it."""
    return hasattr(estimator, "_skl_callbacks")


def accepts_weights(scorer: Any) -> bool | None:
    """Whether the metric behind one of scikit-learn's scorers does. None for any other callable."""
    return scorer._accept_sample_weight() if hasattr(scorer, "_accept_sample_weight") else None


def read_machine(machine: Any) -> dict[str, Any]:
    """What a kernel machine's public attributes leave out, under our names."""
    attributes = {"_gamma": float(machine._gamma)}
    if hasattr(machine, "classes_"):
        attributes |= {"probA_": machine._probA, "probB_": machine._probB}
    if callable(machine.kernel):
        attributes["_training_objects"] = getattr(machine, _TRAINING_OBJECTS)
    return attributes


def _with_every_entry(coef: Matrix) -> Matrix:
    """LIBSVM reads the stored values of a sparse `dual_coef_` as a dense array."""
    values = coef.toarray()
    n_lines, n_vectors = values.shape
    columns = np.tile(np.arange(n_vectors, dtype=np.int32), n_lines)
    starts = n_vectors * np.arange(n_lines + 1, dtype=np.int32)
    return type(coef)((values.ravel(), columns, starts), values.shape)


def write_machine(machine: Any, attributes: dict[str, Any]) -> None:
    """Completes a kernel machine that has its public attributes, from ours."""
    machine._sparse = sparse.issparse(machine.support_vectors_)
    if machine._sparse:
        machine.dual_coef_ = _with_every_entry(machine.dual_coef_)
    n_support = attributes["n_support_"]
    # LIBSVM counts two classes in a regression too, and gives two classes the opposite sign.
    machine._n_support = n_support if len(n_support) > 1 else n_support.repeat(2)
    sign = -1 if len(n_support) == 2 else 1
    machine._dual_coef_, machine._intercept_ = sign * machine.dual_coef_, sign * machine.intercept_
    machine._gamma = attributes["_gamma"]
    machine._probA, machine._probB = (attributes.get(n, np.empty(0)) for n in ("probA_", "probB_"))
    machine._effective_probability = len(machine._probA) > 0
    if callable(machine.kernel):
        setattr(machine, _TRAINING_OBJECTS, attributes["_training_objects"])


def read_iterates(learner: Any) -> tuple[Array, Array]:
    """The last weights and intercepts of a learner that averages them."""
    return np.atleast_2d(learner._standard_coef), np.ravel(learner._standard_intercept)


def write_iterates(learner: Any, coef: Array, intercepts: Array) -> None:
    """The learner's `coef_` and `intercept_` are their average."""
    shape, dtype = coef.shape[len(coef) == 1 :], learner.coef_.dtype
    learner._standard_coef = np.array(coef, dtype, order="C").reshape(shape)
    learner._standard_intercept = np.array(intercepts, dtype)
    mean = learner.coef_.toarray() if sparse.issparse(learner.coef_) else learner.coef_
    learner._average_coef = mean.reshape(shape).copy()
    learner._average_intercept = learner.intercept_.copy()


def is_multilabel(network: Any) -> bool:
    return network._label_binarizer.y_type_.startswith("multilabel")


def write_network(network: Any, is_multilabel: bool) -> None:
    """Completes a multilayer perceptron that has its public attributes."""
    network._no_improvement_count = 0
    network._best_coefs = [layer.copy() for layer in network.coefs_]
    network._best_intercepts = [layer.copy() for layer in network.intercepts_]
    if hasattr(network, "classes_"):
        labels = np.eye(len(network.classes_), dtype=int) if is_multilabel else network.classes_
        network._label_binarizer = LabelBinarizer().fit(labels)
