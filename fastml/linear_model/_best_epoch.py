"""Picks, from a long run of the perceptron on inseparable classes, an epoch that ended well."""

import numpy as np

from fastml._typing import Array
from fastml.linear_model._epochs import Examples, History


def best_epoch(
    history: History, start: Array, examples: Examples, n_judged: int, n_threads: int
) -> Array:
    """The vectors with the fewest errors, among those of up to `n_judged` recorded epochs.

    The epochs are spaced by ratios, as the weights change most at first. Ties go to the latest.
    `start` is often all zero and ranks no rows, so it wins only if they all do worse than a guess.
    """
    labels, weights = examples.targets, examples.weights
    n_epochs, n_units = history.n_epochs(), len(history.records)
    numbers = {round(n_epochs ** (k / n_judged)) for k in range(1, n_judged + 1)}
    epochs = np.array(sorted(numbers, reverse=True)) - 1
    # A unit that has stopped keeps its last vector.
    judged = np.stack([record.take(epochs, 0, mode="clip")[:, 2:] for record in history.records], 1)
    judged = np.concatenate([judged, start[None]])
    scores = examples.scores(np.concatenate(judged), n_threads)
    predicted = scores > 0 if n_units == 1 else scores.reshape(len(labels), -1, n_units).argmax(2)
    is_wrong = predicted != labels[:, None]
    errors = (is_wrong if weights is None else is_wrong * weights[:, None]).sum(0, np.float64)
    errors[-1] = max(errors[-1], examples.total_weight() * (1 - 1 / max(n_units, 2)))
    return judged[errors.argmin()]
