"""SMO that leaves out the kernel values between cells that lie far apart."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fastml._budget import Budget
from fastml._solvers.problems import Problems, Solutions
from fastml._solvers.rows import Rows
from fastml._solvers.smo import Smo
from fastml._solvers.starts import cold_start

# A local problem has this many rows, this tolerance, and at most this many iterations for each row.
_LOCAL_ROWS, _LOCAL_TOL, _LOCAL_ITERATIONS = 8192, 0.3, 20


@dataclass(frozen=True)
class SkippingSmo:
    smo: Smo
    #: A cold solve begins with rough solutions of local problems.
    starts_locally: bool = False

    def solve(self, rows: Rows, problems: Problems, start: Solutions, budget: Budget) -> Solutions:
        is_cold, smo = not start.coef.any(), replace(self.smo, cache_bytes=0, tabulates=False)
        if is_cold and problems.objective.nu is not None:
            # The first rows take up what nu asks for. In the cells' order they would be close.
            coef = problems.per_row(problems.feasible_terms(start.coef))
            start = start._replace(coef=coef, noise=start.noise + np.inf)
        ordered, places = rows.in_cells
        numbers = places[problems.listed_rows]
        order = np.concatenate([a + numbers[a:b].argsort() for a, b in pairwise(problems.starts)])
        targets, costs = problems.targets[order], problems.costs[order]
        problems = replace(problems, rows=numbers[order], targets=targets, costs=costs)
        start = start.part(order)
        if is_cold and self.starts_locally:
            low, high = budget.begin_part(0, 0)  # their progress says nothing of the whole
            start = _from_local_solutions(smo, ordered, problems, start, budget)
            budget.begin_part(low, high)
        former_places = np.empty_like(order)
        former_places[order] = np.arange(len(order))
        return smo.solve(ordered, problems, start, budget).part(former_places)


def _from_local_solutions(
    smo: Smo, rows: Rows, problems: Problems, start: Solutions, budget: Budget
) -> Solutions:
    """Runs of neighbouring rows, each solved on its own, are feasible together (Hsieh, Si and
    Dhillon, 2014)."""
    size = min(_LOCAL_ROWS, problems.sizes.max())
    firsts = np.concatenate(
        [np.arange(a, b - size + 1, size) for a, b in pairwise(problems.starts)]
    )
    places = (firsts[:, None] + np.arange(size)).ravel()
    local = Problems(
        problems.objective,
        size * np.arange(len(firsts) + 1),
        problems.listed_rows[places],
        problems.targets[places],
        problems.costs[places],
        max(problems.tol, _LOCAL_TOL),
        problems.units[problems.starts.searchsorted(firsts, "right") - 1],
    )
    smo, coef = replace(smo, max_iter=_LOCAL_ITERATIONS * size), np.zeros(len(start.coef))
    coef[places] = smo.solve(rows, local, cold_start(rows, local), budget).coef
    return start._replace(coef=coef, noise=start.noise + np.inf)
