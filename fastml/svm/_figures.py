"""The figures that a kernel machine reports of its problems: objective, duality gap and margin."""

import numpy as np

from fastml._models.attributes import Attributes, kernel_of
from fastml._solvers.problems import Problems, Solutions, measured
from fastml._solvers.rows import Rows

NAMES = ("objective_", "duality_gap_", "margin_")


@np.errstate(divide="ignore")
def margins_of(squared_norms: np.ndarray) -> np.ndarray:
    return squared_norms**-0.5


class Figures:
    """They are worked out when they are first wanted. Scores from float32 would show in them, and
    making those exact, from the support vectors, can take half as long as the fit."""

    def __init__(self, n_problems: int) -> None:
        #: The dual objective, the gap and the squared norm of each problem.
        self.sums = np.empty((3, n_problems))
        self.sums.fill(np.nan)
        self.rough: list[tuple[slice, Problems, Solutions]] = []

    def add(self, numbers: slice, problems: Problems, solutions: Solutions) -> None:
        self.sums[:, numbers] = solutions[-3:]
        if not np.count_nonzero(solutions.noise):
            return
        self.sums[:2, numbers][:, solutions.noise == np.inf] = np.nan
        is_kept = solutions.coef != 0.0
        is_kept[problems.starts[:-1]] = True  # no problem may be left empty
        places = np.flatnonzero(is_kept)
        self.rough.append((numbers, problems.part(places), solutions.part(places)))

    def _corrections(self, attributes: Attributes, n_threads: int) -> np.ndarray:
        corrections, support = np.zeros(self.sums.shape), attributes["support_"]
        kernel, places = kernel_of(attributes), np.zeros(attributes["shape_fit_"][0], np.int32)
        if kernel.metric == "lookup" or not len(support):
            return corrections
        rows = Rows(attributes["support_vectors_"], kernel, n_threads)
        places[support] = np.arange(len(support))
        for numbers, problems, solutions in self.rough:
            scores, vectors = solutions.scores.copy(), places[problems.listed_rows]
            for first, end in zip(problems.starts, problems.starts[1:]):
                if len(used := first + np.flatnonzero(solutions.coef[first:end])):
                    scores[used] = rows.scores(vectors[used], vectors[used], solutions.coef[used])
            corrections[:, numbers] = measured(problems, solutions._replace(scores=scores))[-3:]
            corrections[:, numbers] -= measured(problems, solutions)[-3:]
        return corrections

    def attributes(self, fitted: Attributes, n_threads: int) -> Attributes:
        sums = self.sums + self._corrections(fitted, n_threads) if self.rough else self.sums
        objective, gap = sums[0], np.maximum(sums[1], 0.0)
        gap = gap / (np.abs(objective) + gap + 1e-300)
        if "classes_" not in fitted:
            return {"objective_": objective.item(), "duality_gap_": gap.item()}
        return dict(zip(NAMES, (objective, gap, margins_of(np.fmax(sums[2], 0.0)))))
