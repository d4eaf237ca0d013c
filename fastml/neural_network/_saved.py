"""A network's training state as the plain values that are saved, and its checks at load."""

from dataclasses import fields
from typing import Any

import numpy as np

from fastml import _core
from fastml.neural_network._epochs import MOMENTS, Optimiser
from fastml.neural_network._layers import are_finite, check_layers, sizes_of
from fastml.neural_network._network import OUTPUT_ACTIVATIONS
from fastml.neural_network._scaling import Scaling

_PARTS = {"_optimiser": Optimiser, "_scaling": Scaling}


def flattened(state: dict[str, Any]) -> dict[str, Any]:
    """The state with each part's fields in its place, so that a saved model names no part."""
    flat = {name: value for name, value in state.items() if name not in _PARTS}
    for part in filter(state.__contains__, _PARTS):
        flat.update((f"_{name}", value) for name, value in vars(state[part]).items())
    return flat


def assembled(flat: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `flattened`."""
    state = dict(flat)
    if "_trained_sizes" in state:
        try:
            for name, part in _PARTS.items():
                state[name] = part(*(state.pop(f"_{each.name}") for each in fields(part)))
        except KeyError as error:
            raise ValueError(f"The saved network is malformed: it lacks {error}.") from error
    return state


def _has_shape(values: Any, *shape: int) -> bool:
    return isinstance(values, np.ndarray) and values.shape == shape and are_finite([values])


def _training_checks(state: dict[str, Any]) -> dict[str, Any]:
    """Training state is for the sizes that were trained, whatever has been assigned since."""
    sizes, (end_weights, end_biases) = state["_trained_sizes"], state["_working_ends"]
    columns, targets = state["_column_units"], state["_target_units"]
    n_values = {"column": sizes[0], "target": sizes[-1]}
    return {
        "optimiser's moments": all(
            name in MOMENTS["adam"] and sizes_of(check_layers(*layers)) == sizes
            for name, layers in state["_moments"].items()
        ),
        "column units": columns is None
        or (_has_shape(columns, 2, sizes[0]) and (columns[1] > 0).all()),
        "target units": targets is None
        or (_has_shape(targets, 2, sizes[-1]) and (targets[1] >= 0).all()),
        "measurements": all(
            _has_shape(
                values, 5 if name == "column_moments" else 2, n_values[name.partition("_")[0]]
            )
            for name, values in state["_measured"].items()
        ),
        "working weights": len(end_weights) == len(end_biases)
        and all(
            _has_shape(weights, *shape) and _has_shape(biases, shape[1])
            for weights, biases, shape in zip(end_weights, end_biases, (sizes[-2:], sizes[:2]))
        ),
        "published weights": [[end.shape for end in ends] for ends in state["_published_ends"]]
        == [[end.shape for end in ends] for ends in state["_working_ends"]],
        "counters": min(state["t_"], state["_n_steps"], state["_n_measured"], state["_seed"]) >= 0
        and state["_slowdown"] >= 1
        and state["_has_guessed_units"] in (False, True),
    }


def check_state(state: dict[str, Any]) -> None:
    try:
        checks = {
            "activation": state["activation"] in _core.ACTIVATIONS,
            "out_activation_": state.get("out_activation_", "identity")
            in ("identity", *OUTPUT_ACTIVATIONS.values()),
        }
        if "_trained_sizes" in state:
            checks |= _training_checks(state)
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise ValueError(f"The saved network is malformed: {error!r}.") from error
    if faults := [name for name, is_sound in checks.items() if not is_sound]:
        raise ValueError(f"The saved network is malformed: unexpected {', '.join(faults)}.")
