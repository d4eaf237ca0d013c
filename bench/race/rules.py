"""Judges a row: whether our model is as good as the peers', and the ratio that it earns."""

from collections.abc import Iterable
from statistics import geometric_mean, mean, stdev

from bench.race.lap import Lap
from bench.race.rows import Row
from bench.results import Figures

OBJECTIVE_TOLERANCE = 2e-4
SCORE_TOLERANCE = 0.003
#: A stochastic learner's mean score may trail by this many standard deviations more.
SEED_DEVIATIONS = 2


def shortcomings(row: Row, ours: Lap, peers: dict[str, Lap]) -> list[str]:
    """The ways in which our model is worse than the best peer's."""
    found = []
    if ours["objective"] is not None:
        best = min(lap["objective"] for lap in peers.values())
        if not ours["objective"] <= best + OBJECTIVE_TOLERANCE * abs(best):
            found.append("objective")
    scores = [ours["score"], *ours.get("other seeds' scores", [])]
    noise = SEED_DEVIATIONS * stdev(scores) if len(scores) > 1 else 0
    if not mean(scores) + noise + SCORE_TOLERANCE >= max(lap["score"] for lap in peers.values()):
        found.append("test score")
    if ours.get("epochs") != row.params.get("max_iter"):
        found.append("epochs")
    return found


def fastest_peer(result: Figures, call: str) -> str:
    return min(result["peers"], key=lambda peer: result["peers"][peer][call])


def ratio(result: Figures, call: str) -> float:
    """The fastest peer's time over ours. A worse model is a miss, and earns at most 1."""
    measured = result["peers"][fastest_peer(result, call)][call] / result["fastml"][call]
    return min(measured, 1) if result["worse in"] else measured


def mean_and_worst(results: Iterable[Figures], call: str) -> tuple[float, float]:
    ratios = [ratio(result, call) for result in results]
    return geometric_mean(ratios), min(ratios)
