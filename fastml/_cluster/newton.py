"""Drives the core's Newton method over blocks on Dask's workers, in few round trips."""

from collections import deque
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from fastml import _core
from fastml._budget import Budget
from fastml._cluster import passes
from fastml._cluster.line import Line
from fastml._cluster.partitions import Partitions
from fastml._cluster.passes import Answers, Pass, Plan, Pose, Sums
from fastml._cluster.workers import Handles, OutOfTime, Workers
from fastml._solvers.problems import Objective, Status
from fastml._solvers.routes import MAX_FACTORISED_COLUMNS
from fastml._typing import Array

#: The client takes in at most about this many numbers a round trip. The workers add up any more,
#: that many blocks' at a time, which saves its memory and costs a task's delay for each level.
MAX_GATHERED_VALUES, FAN_IN = 1 << 20, 4
#: Problems share round trips while their rows' state, at this many bytes a row, takes no more
#: memory than X or than that.
STATE_BYTES_PER_ROW, SMALL_STATE_BYTES = 120, 1 << 28
#: These passes change no row's state. Made on their own they stay out of its lineage, which
#: therefore holds one vector for each Newton step, and none for a conjugate one.
READING_PASSES = {"derivatives", "gram", "diagonal", "product"}
#: After this many whole steps in a row, the next is taken before the line search has approved it.
TRUSTED_WHOLE_STEPS = 2
#: A pass measures further step lengths, up to this many, while a block's rows times their number
#: stay below that, which takes about as long as scheduling a task.
MAX_OTHER_STEPS, OTHER_STEP_ROWS = 12, 1_000_000


class Solution(NamedTuple):
    weights: Array  # of the shifted rows, and then the intercept
    n_iter: int = 0
    objective: float = np.nan
    relative_gap: float = np.nan
    status: int = Status.UNFINISHED


class _Problem:
    """A solver, and the passes that have been made ahead of its asking."""

    def __init__(
        self, solver: _core.RemoteNewton, weights: Array, factorises: bool, n_other_steps: int
    ) -> None:
        self.solver, self.weights, self.factorises = solver, weights, factorises
        #: The last weights that were measured.
        self.solution = Solution(weights.copy())
        self.ahead: deque[tuple[Pass, Sums]] = deque()
        #: The rows' present state, among those that the last update went through.
        self.origin = 0
        self.was_updated = False
        self.line, self.n_whole_steps, self.n_other_steps = Line(), 0, n_other_steps

    def _likely_after(self, request: Pass) -> list[Pass]:
        """A wrong guess costs its arithmetic, and a right one saves a round trip."""
        name, first, *_ = *request, None
        hessian_sum: Pass = ("gram",) if self.factorises else ("diagonal",)
        if name == "open":
            return [("refresh", self.weights.copy() if self.weights.any() else None)]
        if name == "direction" and self.n_whole_steps >= TRUSTED_WHOLE_STEPS:
            return [("derivatives", 1.0), ("move", 1.0), *self._likely_after(("move", 1.0))]
        if name == "direction":
            return [("derivatives", 1.0), *self._likely_after(("derivatives", 1.0))]
        if name == "derivatives":
            return [(name, step) for step in self.line.others(first, self.n_other_steps)]
        if name == "smooth" and self.factorises and first and self.solution.n_iter:
            # A later round leaves so few rows free that their Gram matrix is built anew.
            return [("list", True), ("list", False), hessian_sum]
        if name in ("smooth", "move"):
            return [("list", self.factorises), hessian_sum]
        return [hessian_sum] if name == "list" else []

    def _accept(self) -> tuple[Pass, Sums]:
        self.origin += self.was_updated
        return self.ahead.popleft()

    def _known_answer(self, request: Pass) -> Sums | None:
        if request[0] == "direction":
            self.line = Line()
        if request[0] != "derivatives":
            return self._accept()[1] if self.ahead and _is_same(self.ahead[0][0], request) else None
        while self.ahead and self.ahead[0][0][0] == "derivatives":
            (_, measured), sums = self._accept()
            self.line.trials[measured] = sums | {"step": measured}
        step = self.line.nearest_trial(request[1])
        return None if step is None else self.line.trials[step]

    def next_plan(self, budget: Budget) -> Plan | None:
        """Runs the solver until it needs the workers. None once it has finished."""
        is_measured = False
        while budget.has_time():
            status, request = self.solver.step(), self.solver.request()
            if is_measured:
                self.solution = Solution(self.weights.copy(), *self.solver.figures(), status)
            if status != Status.UNFINISHED:
                return None
            is_measured = False
            if request is None:
                continue
            if (sums := self._known_answer(request)) is None:
                self.ahead.clear()
                return Plan(self.origin, [request, *self._likely_after(request)])
            self.solver.answer(sums)
            is_measured = request[0] in ("refresh", "move")
            if request[0] == "move":
                self.n_whole_steps = self.n_whole_steps + 1 if request[1] == 1 else 0
        raise OutOfTime

    def receive(self, plan: Plan, sums: list[Sums], was_updated: bool) -> None:
        self.ahead.extend(zip(plan.passes, sums))
        self.was_updated = was_updated
        if was_updated:
            self.origin = -1


def _is_same(one: Pass, other: Pass) -> bool:
    """An overflow must not make a pass differ from itself."""
    return one[0] == other[0] and all(
        np.asarray(a, float).tobytes() == np.asarray(b, float).tobytes()
        for a, b in zip(one[1:], other[1:])
    )


class ClusterNewton:
    def __init__(
        self, workers: Workers, data: Partitions, objective: Objective, pose: Pose, budget: Budget
    ) -> None:
        self.workers, self.data, self.objective, self.pose = workers, data, objective, pose
        self.budget = budget
        self.factorises = len(data.shift) <= MAX_FACTORISED_COLUMNS
        #: The numbers in the largest sum of one problem.
        self.sum_size = (len(data.shift) + 1) ** (2 if self.factorises else 1)

    def solve(self, starts: Array, tol: float, max_iter: int) -> list[Solution]:
        """From a row of weights for each problem. Those that time runs out on are unfinished."""
        room = max(self.data.n_bytes, SMALL_STATE_BYTES) // (STATE_BYTES_PER_ROW * self.data.n_rows)
        size = max(1, min(room, MAX_GATHERED_VALUES // self.sum_size))
        self.workers.has_time = self.budget.has_time
        self.budget.count_steps(0, " round trips")
        solutions: list[Solution] = []
        for first in range(0, len(starts), size):
            problems = {
                number: self._problem(weights.copy(), tol, max_iter)
                for number, weights in enumerate(starts[first : first + size], first)
            }
            with suppress(OutOfTime):
                self._solve_together(problems)
            solutions += [problem.solution for problem in problems.values()]
        return solutions

    def _problem(self, weights: Array, tol: float, max_iter: int) -> _Problem:
        solver = _core.RemoteNewton(
            weights,
            n_rows=self.data.n_rows,
            tol=tol,
            max_iter=min(max_iter, 2**62),
            squared=self.objective.is_squared,
            fit_intercept=self.objective.intercept_scaling != 0,
            intercept_penalty=(self.objective.intercept_scaling or np.inf) ** -2,
            factorises=self.factorises,
            n_threads=self.budget.n_threads,
        )
        n_other_steps = min(MAX_OTHER_STEPS, OTHER_STEP_ROWS * len(self.data.X) // self.data.n_rows)
        return _Problem(solver, weights, self.factorises, n_other_steps)

    def _solve_together(self, problems: dict[int, _Problem]) -> None:
        workers, X = self.workers, self.data.X
        outcomes: Handles = []
        while plans := {k: plan for k, p in problems.items() if (plan := p.next_plan(self.budget))}:
            if reads := {k: p for k, p in plans.items() if p.passes[0][0] in READING_PASSES}:
                plans, answers = reads, workers.map(partial(passes.read_rows, reads), X, outcomes)
            else:
                if outcomes:
                    outcomes = workers.map(partial(passes.update_rows, plans), X, outcomes)
                else:
                    open_rows = partial(passes.open_rows, self.objective, self.pose, plans)
                    outcomes = workers.map(open_rows, X, self.data.y)
                answers = workers.map(passes.answers_of, outcomes)
            for number, sums in self._total(answers, len(plans)).items():
                problems[number].receive(plans[number], sums, was_updated=not reads)
            self.budget.report(gap=max(each.solution.relative_gap for each in problems.values()))

    def _total(self, answers: Handles, n_problems: int) -> Answers:
        while len(answers) > max(1, MAX_GATHERED_VALUES // (n_problems * self.sum_size)):
            size = min(FAN_IN, len(answers))
            end = len(answers) // size * size
            added = self.workers.map(
                passes.add_answers, *(answers[k:end:size] for k in range(size))
            )
            answers = [*added, *answers[end:]]
        return passes.add_answers(*self.workers.gather(answers))
