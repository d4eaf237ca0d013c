"""The tasks that make Newton's passes over one block. They change none of their arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fastml import _core
from fastml._cluster.partitions import BlockTargets
from fastml._solvers.problems import Loss, Objective
from fastml._typing import Array, Matrix

#: A name and its arguments, as `_core.RemoteNewton.request` gives them.
Pass = tuple[Any, ...]
Sums = dict[str, Any]
#: For each problem by its number, the sums of each pass of its plan.
Answers = dict[int, list[Sums]]
#: The targets and the costs (n_numbers, n_rows) of some problems, from a block's y and weights.
Pose = Callable[[Any, Array | None, Array], tuple[Array, Array]]


class Plan(NamedTuple):
    """Passes to make one after another, from one of the states that the last plan went through."""

    origin: int
    passes: list[Pass]


@dataclass(frozen=True)
class Outcome:
    #: For each problem, the rows' state after each pass, since later ones may prove unwanted.
    states: dict[int, list[dict[str, Any]]]
    answers: Answers

    def __sizeof__(self) -> int:
        """Dask spills by this. States share most of their arrays."""
        parts = [part for each in (*self.states.values(), *self.answers.values()) for part in each]
        values = {id(value): value for part in parts for value in part.values()}
        return sum(value.nbytes for value in values.values() if isinstance(value, np.ndarray))


def _make_pass(block: _core.Block, name: str, *arguments: Any) -> Sums:
    match name:
        case "refresh":
            if arguments[0] is not None:
                block.set_weights(*arguments)
            return {"array": block.dual_weights()} | block.sum_losses()
        case "move":
            return {"array": block.move(*arguments)} | block.sum_losses()
        case "smooth":
            return dict(zip(("array", "total"), block.smooth(*arguments)))
        case "direction":
            block.set_direction(*arguments)
            return {}
        case "derivatives":
            return block.derivatives(*arguments)
        case "list":
            return block.list_free(*arguments)
        case "gram":
            return {"array": block.gram()}
        case "diagonal":
            return {"array": block.diagonal()}
        case _:
            return {"array": block.hessian_product(*arguments)}


def _follow(X: Matrix, state: dict[str, Any], passes: list[Pass]) -> tuple[list[Any], list[Sums]]:
    block, states, sums = _core.Block(X, state), [], []
    for each in passes:
        sums.append(_make_pass(block, *each))
        states.append(block.state)
    return states, sums


def open_rows(
    objective: Objective, pose: Pose, plans: dict[int, Plan], X: Matrix, rows: BlockTargets
) -> Outcome:
    """Follows plans that begin with the pass "open"."""
    posed = pose(rows.y, rows.weights, np.array(list(plans)))
    outcome = Outcome({}, {})
    for (number, plan), targets, costs in zip(
        plans.items(), *(each.reshape(len(plans), -1) for each in posed)
    ):
        state, totals = _core.open_block(
            X,
            targets=targets,
            costs=costs,
            coef=np.zeros(len(costs)),
            classifies=objective.loss is Loss.HINGE,
            squared=objective.is_squared,
            epsilon=objective.epsilon,
        )
        states, sums = _follow(X, state, plan.passes[1:])
        outcome.states[number], outcome.answers[number] = [state, *states], [totals, *sums]
    return outcome


def update_rows(plans: dict[int, Plan], X: Matrix, last: Outcome) -> Outcome:
    outcome = Outcome({}, {})
    for number, (origin, passes) in plans.items():
        state = last.states[number][origin]
        outcome.states[number], outcome.answers[number] = _follow(X, state, passes)
    return outcome


def read_rows(plans: dict[int, Plan], X: Matrix, last: Outcome) -> Answers:
    return update_rows(plans, X, last).answers


def answers_of(outcome: Outcome) -> Answers:
    return outcome.answers


def _added(parts: Sequence[Sums]) -> Sums:
    return {
        name: reduce(max if name == "longest_row" else np.add, [part[name] for part in parts])
        for name in parts[0]
    }


def add_answers(*parts: Answers) -> Answers:
    """In order, so that the bits do not depend on where the blocks are."""
    with np.errstate(over="ignore", invalid="ignore"):  # the solver reports it
        return {
            number: [_added(sums) for sums in zip(*(part[number] for part in parts))]
            for number in parts[0]
        }
