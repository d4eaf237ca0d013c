"""Turns `scoring` into scorers, and calls them."""

import inspect
import re
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

from fastml._sklearn_private import accepts_weights
from fastml._typing import Data

#: The name of a lone metric, as in `mean_test_score`.
LONE_METRIC = "score"
_NEEDS_PROBABILITIES = re.compile("log_loss|brier|roc_auc_ov")


class Scorer(NamedTuple):
    function: Any
    #: If it is one of scikit-learn's, given by name. Those only ask for predictions, so they can
    #: score the bare machine on rows that are transformed once for all the candidates.
    name: str | None

    def needs_probabilities(self) -> bool:
        return bool(_NEEDS_PROBABILITIES.search(self.name or ""))

    def takes_weights(self) -> bool:
        if (accepts := accepts_weights(self.function)) is not None:
            return accepts
        parameters = inspect.signature(self.function).parameters
        return "sample_weight" in parameters or any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
        )

    def __call__(
        self, metric: str, estimator: Any, X: Data, y: Data, metadata: dict[str, Any]
    ) -> dict[str, Any]:
        """The score under the name `metric`, or a callable's own dict of scores."""
        scores = self.function(estimator, X, y, **metadata)
        return scores if isinstance(scores, dict) else {metric: scores}


def has_several(scoring: Any) -> bool:
    return isinstance(scoring, (list, tuple, set, dict))


def has_callable(scorers: dict[str, Scorer]) -> bool:
    """Such a scorer may read X, and ask the estimator for anything."""
    return any(scorer.name is None for scorer in scorers.values())


def scorers_for(scoring: Any, machine: Any) -> dict[str, Scorer]:
    """The scorer of each metric, in the order given."""
    if not has_several(scoring):
        scoring = {LONE_METRIC: scoring}
    else:
        check_scoring(machine, scoring)  # refuses repeated names, no names, and names not str
        if not isinstance(scoring, dict):
            names = sorted(scoring) if isinstance(scoring, set) else scoring
            scoring = dict(zip(names, names))
    default = "accuracy" if is_classifier(machine) else "r2"
    scoring = {metric: default if given is None else given for metric, given in scoring.items()}
    return {
        metric: Scorer(check_scoring(machine, given), given if isinstance(given, str) else None)
        for metric, given in scoring.items()
    }


def as_number(score: Any, metric: str) -> float:
    number = score.item() if hasattr(score, "item") and np.size(score) == 1 else score
    if not isinstance(number, Real):
        raise ValueError(f"scoring must return a number, but gave {score!r} for {metric!r}.")
    return float(number)
