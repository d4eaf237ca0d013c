"""Draws the README's chart from the race's results."""

from pathlib import Path

import matplotlib.pyplot as plt

from bench.race.rows import FAMILIES, HEADLINES
from bench.race.rules import ratio
from bench.results import Figures


def draw(races: dict[str, dict[str, Figures]], path: Path) -> None:
    races = {name: rows for name, rows in races.items() if "fit" in FAMILIES[name].calls}
    figure, ax = plt.subplots(figsize=(8, 3.6), layout="constrained")
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]
    for height, rows in enumerate(races.values()):
        ratios = [ratio(result, "fit") for result in rows.values()]
        colours = ["tab:red" if result["worse in"] else "tab:blue" for result in rows.values()]
        ax.scatter(ratios, [height] * len(ratios), color=colours, alpha=0.6)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_xscale("log")
    limits = ax.get_xlim()
    ax.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    ax.set_yticks(range(len(races)), [HEADLINES[name].replace("`", "") for name in races])
    ax.set(
        xlabel="times faster to fit than the fastest peer (one dot for each benchmark)",
        xlim=limits,
        ylim=(len(races) - 0.5, -0.5),
    )
    ax.grid(axis="x", alpha=0.3)
    figure.savefig(path, dpi=110)
    plt.close(figure)
