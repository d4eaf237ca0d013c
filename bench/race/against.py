"""Times our rows alone, under this checkout and another, by turns."""

from pathlib import Path
from statistics import geometric_mean

from bench.race.lap import run_lap
from bench.race.rows import FAMILIES, Row
from bench.results import ROOT, record

#: A row that seems this much slower here gets more turns, up to that many, in case it was noise.
SUSPECT_RATIO, MAX_TURNS = 1.1, 3


def _figures(family: str, row: Row, other: Path) -> dict[str, float]:
    """Empty if the other checkout lacks the estimator."""
    theirs, ours, figures = [], [], {}
    calls = FAMILIES[family].calls
    for _ in range(MAX_TURNS):
        theirs.append(run_lap(family, row, "fastml", other))
        if theirs[0] is None:
            return {}
        ours.append(run_lap(family, row, "fastml", ROOT))
        for call in calls:
            here, there = (min(lap[call] for lap in laps) for laps in (ours, theirs))
            figures |= {f"{call} here/there": here / there, f"{call} seconds here": here}
        if all(figures[f"{call} here/there"] <= SUSPECT_RATIO for call in calls):
            break
    return figures | {"score here": ours[0]["score"], "score there": theirs[0]["score"]}


def compare(family: str, rows: list[Row], other: Path) -> None:
    measured = []
    for row in rows:
        if figures := _figures(family, row, other):
            measured.append(figures)
            record("against", f"{family}, {row.name}", figures)
    for call in FAMILIES[family].calls if measured else ():
        ratios = [figures[f"{call} here/there"] for figures in measured]
        mean, worst = geometric_mean(ratios), max(ratios)
        print(f"== {family}, {call}: time here over there {mean:.2f}, worst {worst:.2f}\n")
