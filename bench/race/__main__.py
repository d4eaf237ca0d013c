"""Runs the race and prints a Markdown table for each family."""

import argparse
import json
import os
import subprocess
import sys
from statistics import geometric_mean
from typing import Any

import numpy as np

from bench.datasets import data_folder
from bench.race.lap import best_time
from bench.race.rows import FAMILIES

OBJECTIVE_TOLERANCE = 2e-4
Lap = dict[str, Any]


def run_lap(family: str, row_index: int, contender: str) -> Lap | None:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    command = [sys.executable, "-m", "bench.race.lap", family, str(row_index), contender]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def quality(ours: Lap, peers: dict[str, Lap]) -> tuple[list[str], bool]:
    """The cells that compare the models, and whether ours is good enough for the row to count."""
    counts = not ours.get("stopped_early")
    objectives = "-"
    if ours["objective"] is not None:
        best = min(lap["objective"] for lap in peers.values())
        counts &= ours["objective"] <= best + OBJECTIVE_TOLERANCE * abs(best)
        objectives = f"{ours['objective']:.7g} / {best:.7g}"
    scores = ", ".join(f"{lap['score']:.4f}" for lap in peers.values())
    return [objectives, f"{ours['score']:.4f} / {scores}"], counts


def multiply_add_peak() -> float:
    """What all the cores reach in a large float32 matrix product, which is close to their limit."""
    size = 3072
    matrix = np.ones((size, size), np.float32)
    return size**3 / best_time(lambda: matrix @ matrix, 3)


def print_cells(cells: list[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def race(name: str, row_filter: str) -> None:
    family = FAMILIES[name]
    ratios: dict[str, list[float]] = (
        {"fit": [], "predict": []} if family.times_predict else {"fit": []}
    )
    header = ["Row"]
    for call in ratios:
        header += [f"`{call}`, s", "Fastest peer, s", "Ratio"]
    header += ["Objective, ours / best peer", f"Test score, ours / {', '.join(family.peers)}"]
    if name == "mlp":
        peak = multiply_add_peak()
        header.append(f"Share of the peak, {peak / 1e9:.0f}G multiply-adds a second")
    print(f"\n### {name}\n")
    print_cells(header)
    print_cells(["---"] * len(header))
    for index, row in enumerate(family.rows):
        if row_filter not in row.name:
            continue
        ours = run_lap(name, index, "fastml")
        assert ours is not None
        peers = {peer: lap for peer in family.peers if (lap := run_lap(name, index, peer))}
        quality_cells, counts = quality(ours, peers)
        cells = [row.name]
        for call, earlier in ratios.items():
            seconds, fastest = min((lap[call], peer) for peer, lap in peers.items())
            ratio = seconds / ours[call]
            verdict = f"{ratio:.1f}x" if counts else "worse model"
            cells += [f"{ours[call]:.3g}", f"{seconds:.3g} ({fastest})", verdict]
            if counts:
                earlier.append(ratio)
        if name == "mlp":
            quality_cells.append(f"{ours['multiply_adds'] / ours['fit'] / peak:.0%}")
        print_cells(cells + quality_cells)
    for call, values in ratios.items():
        if values:
            print(
                f"\n`{call}`: geometric mean {geometric_mean(values):.1f}x, "
                f"worst {min(values):.1f}x."
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.race", description=__doc__)
    parser.add_argument("families", nargs="*", help=f"any of {', '.join(FAMILIES)} (default: all)")
    parser.add_argument("--rows", default="", help="only rows whose name contains this text")
    arguments = parser.parse_args()
    if unknown := set(arguments.families) - set(FAMILIES):
        parser.error(f"unknown families: {', '.join(sorted(unknown))}")
    data_folder()
    for name in arguments.families or FAMILIES:
        race(name, arguments.rows)


if __name__ == "__main__":
    main()
