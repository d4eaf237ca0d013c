"""Runs the race. Each row is saved to bench/results as it ends, in place of its last result."""

import argparse
from pathlib import Path

from bench import results
from bench.datasets import data_folder
from bench.race import against, rules
from bench.race.lap import run_lap
from bench.race.rows import FAMILIES, HEADLINES, KERNEL_PEERS, Row


def race_row(name: str, row: Row, skipped: list[str]) -> results.Figures:
    ours = run_lap(name, row, "fastml")
    entrants = [peer for peer in FAMILIES[name].peers if peer not in skipped]
    peers = {peer: lap for peer in entrants if (lap := run_lap(name, row, peer))}
    if not peers:
        raise SystemExit(f"Only scikit-learn can fit {row.name}; leave out --skip-libsvm.")
    if name == "mlp":
        ours["multiply-adds a second"] = ours["multiply-adds"] / ours["fit"]
    worse_in = rules.shortcomings(row, ours, peers)
    return {"fastml": ours, "peers": peers, "skipped": skipped, "worse in": worse_in}


def race(name: str, rows: list[Row], skips_libsvm: bool) -> None:
    family, measured = FAMILIES[name], []
    skipped = ["scikit-learn"] if skips_libsvm and family.peers == KERNEL_PEERS else []
    for row in rows:
        measured.append(result := race_row(name, row, skipped))
        results.save(f"race-{name}", row.name, result)
        notes = [
            f"{call} {result['fastml'][call]:.3g} s, {rules.ratio(result, call):.1f}x"
            for call in family.calls
        ]
        notes += [f"MISS: worse in {what}" for what in result["worse in"]]
        print(f"{name}, {row.name}: {'; '.join(notes)}", flush=True)
    for call in family.calls:
        mean, worst = rules.mean_and_worst(measured, call)
        print(f"== {name}, {call}: geometric mean {mean:.1f}x, worst {worst:.1f}x\n")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.race", description=__doc__)
    parser.add_argument(
        "families",
        nargs="*",
        help=f"any of {', '.join(FAMILIES)} (default: {', '.join(HEADLINES)}; all with --against)",
    )
    parser.add_argument(
        "--rows", nargs="+", default=[""], help="rows with any of these in the name"
    )
    parser.add_argument(
        "--skip-libsvm", action="store_true", help="leave out scikit-learn's slow kernel SVM"
    )
    parser.add_argument(
        "--against", type=Path, metavar="DIR", help="race another built checkout, not the peers"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.families) - set(FAMILIES):
        parser.error(f"unknown families: {', '.join(sorted(unknown))}")
    if arguments.against and not (arguments.against / "fastml" / "__init__.py").exists():
        parser.error(f"{arguments.against} is not a checkout of fastml")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    data_folder()
    for name in arguments.families or (FAMILIES if arguments.against else HEADLINES):
        rows = [row for row in FAMILIES[name].rows if any(s in row.name for s in arguments.rows)]
        if rows and arguments.against:
            against.compare(name, rows, arguments.against.resolve())
        elif rows:
            race(name, rows, arguments.skip_libsvm)


if __name__ == "__main__":
    main()
