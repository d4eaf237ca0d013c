"""The fitted attributes that mean the same in both libraries."""

from copy import deepcopy
from typing import Any

from fastml.neural_network._model import NetworkModel
from fastml.svm._machine import KernelMachine

_COMMON = ("n_features_in_", "feature_names_in_", "classes_", "n_iter_", "t_")
_MACHINE = ("support_", "support_vectors_", "dual_coef_", "intercept_", "class_weight_")
_MACHINE_FIT = ("fit_status_", "shape_fit_")
_NETWORK = ("coefs_", "intercepts_", "n_layers_", "n_outputs_", "out_activation_")
_HISTORIES = ("loss_", "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_")


def copy_attributes(source: Any, twin: Any, our_kind: type) -> bool:
    """Returns whether the source is fitted."""
    names: tuple[str, ...] = ("coef_", "intercept_")
    if issubclass(our_kind, KernelMachine):
        names = _MACHINE + _MACHINE_FIT
    elif issubclass(our_kind, NetworkModel):
        names = _NETWORK + _HISTORIES
    if not hasattr(source, names[0]):
        return False
    for name in _COMMON + names:
        if hasattr(source, name):
            setattr(twin, name, deepcopy(getattr(source, name)))
    return True
