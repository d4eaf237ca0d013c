"""The parameters of a search."""

from typing import Any

import numpy as np

from fastml._parameters import (
    BOOLEAN,
    CALLABLE,
    NON_NEGATIVE,
    NONE,
    NUMBERS,
    POSITIVE,
    RANDOM_STATE,
    Rule,
    integer,
    one_of,
)
from fastml._solvers.kernels import KERNELS
from fastml.svm._rules import KERNEL_RULES
from fastml.svm._search.scoring import has_several


def _is_step(value: Any) -> bool:
    return any(hasattr(value, name) for name in ("transform", "fit_transform", "fit_resample"))


_STRING = Rule("a str", lambda v: isinstance(v, str))
_GRID = NONE | Rule(
    "a sequence of positive floats",
    lambda v: np.ndim(v) == 1 and len(v) and all(map(POSITIVE.accepts, v)),
)
SEARCH_RULES = KERNEL_RULES | {
    "Cs": _GRID.means(
        "The values of C to try. None starts with 0.1 to 100, times the spread of y in regression, "
        "and goes past an edge while the score rises."
    ),
    "gammas": _GRID.means(
        "The values of gamma to try. None starts with 1/16 to 4 times gamma='scale', and goes "
        "past an edge while the score rises."
    ),
    "cv": (
        NONE
        | integer(2)
        | Rule(
            "a splitter or an iterable of splits",
            lambda v: not isinstance(v, str) and (hasattr(v, "split") or np.iterable(v)),
        )
    ).means(
        "None takes five shuffled folds, stratified for classes, that keep `groups` together. "
        "Anything else means what it does to GridSearchCV."
    ),
    "scoring": (NONE | _STRING | CALLABLE | Rule("a list or dict of them", has_several)).means(
        "As in GridSearchCV. `score` uses it too."
    ),
    "refit": (BOOLEAN | _STRING | CALLABLE).means(
        "As in GridSearchCV, except that with several metrics True chooses by the first."
    ),
    "error_score": (one_of("raise") | Rule("a float", lambda v: isinstance(v, NUMBERS))).means(
        "The score of a fit or a scorer that fails, with a warning."
    ),
    "standardize": BOOLEAN.means(
        "Standardise the columns, in each training fold. Those that mostly hold one value, such "
        "as words and rare flags, are not blown up."
    ),
    "preprocessor": (
        NONE | one_of("passthrough") | Rule("a transformer or a sampler", _is_step)
    ).means(
        "Fitted in each training fold, before standardising, and applied in `predict`. Samplers, "
        "alone or in an imbalanced-learn pipeline, act in training only."
    ),
    "kernel": one_of(*(name for name in KERNELS if name != "precomputed")).means(
        "'linear' has no gamma to choose."
    ),
    "epsilon": (one_of("auto") | NON_NEGATIVE).means(
        "Errors up to this size cost nothing. 'auto' is 0.1 times the spread of y."
    ),
    "probability": BOOLEAN.means(
        "Calibrate `predict_proba`: in the refit, and in the folds if `scoring` may ask for it."
    ),
    "random_state": RANDOM_STATE.means("Seeds the default folds, and those of `probability`."),
}
