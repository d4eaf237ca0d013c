"""Describes each parameter once, for its check and for its documentation."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

INTEGERS = (int, np.integer)
NUMBERS = (float, int, np.floating, np.integer)


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value."""


@dataclass(frozen=True)
class Rule:
    wording: str
    accepts: Callable[[Any], Any]
    meaning: str = ""

    def __or__(self, other: "Rule") -> "Rule":
        first, second = self.accepts, other.accepts
        return Rule(f"{self.wording} or {other.wording}", lambda v: first(v) or second(v))

    def means(self, meaning: str) -> "Rule":
        return replace(self, meaning=meaning)

    def check(self, name: str, value: Any, owner: str) -> None:
        if not self.accepts(value):
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {self.wording}. Got {value!r} instead."
            )


def number(brackets: str, low: float, high: float) -> Rule:
    """A number in an interval, with `brackets` such as "(]" for its ends."""
    ends = {end for end, bracket in zip((low, high), brackets) if bracket in "[]"}
    return Rule(
        f"a float in {brackets[0]}{low}, {high}{brackets[1]}",
        lambda v: isinstance(v, NUMBERS) and (low < v < high or v in ends),
    )


def integer(low: int, high: int = 2**62) -> Rule:
    return Rule(f"an int >= {low}", lambda v: isinstance(v, INTEGERS) and low <= v <= high)


def one_of(*choices: str) -> Rule:
    listed = ", ".join(map(repr, choices))
    wording = listed if len(choices) == 1 else f"one of {{{listed}}}"
    return Rule(wording, lambda v: isinstance(v, str) and v in choices)


NONE = Rule("None", lambda v: v is None)
BOOLEAN = Rule("a bool", lambda v: isinstance(v, (bool, np.bool_)))
CALLABLE = Rule("a callable", callable)
FINITE = number("()", -inf, inf)
POSITIVE = number("()", 0, inf)
NON_NEGATIVE = number("[)", 0, inf)

RANDOM_STATE = (
    NONE
    | Rule("an int in [0, 2**32)", integer(0, 2**32 - 1).accepts)
    | Rule("a RandomState", lambda v: isinstance(v, np.random.RandomState))
)
CLASS_WEIGHT = (NONE | one_of("balanced") | Rule("a dict", lambda v: isinstance(v, dict))).means(
    "A factor on the weight of each class's rows. 'balanced' gives every class the same total."
)
COMMON = {
    "max_time": (NONE | number("(]", 0, inf)).means(
        "Seconds after which `fit` stops, keeps the model as it stands and warns."
    ),
    "n_jobs": (NONE | Rule("a non-zero int", lambda v: isinstance(v, INTEGERS) and v)).means(
        "Threads to use. None and -1 mean all the cores that this process may use, -2 all but one."
    ),
    "verbose": (integer(0) | BOOLEAN).means("Show a progress bar during `fit`."),
}


def parameters_section(constructor: Callable[..., None], rules: Mapping[str, Rule]) -> str:
    """The "Parameters" section of a NumPy-style docstring."""
    lines = ["Parameters", "----------"]
    for name, parameter in list(inspect.signature(constructor).parameters.items())[1:]:
        lines.append(f"{name} : {rules[name].wording}, default={parameter.default!r}")
        lines += textwrap.wrap(
            rules[name].meaning, 88, initial_indent="    ", subsequent_indent="    "
        )
    return "\n".join(lines)
