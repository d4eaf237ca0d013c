"""Prints two threads' measured speed-up over one, and the simulated one on more cores."""

import argparse
import json
import operator
import subprocess
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from bench import results
from bench.scaling import recording, simulation
from bench.scaling.cases import CASES, CORES, MIN_SECONDS, Case, counts_on_two
from bench.timing import best_time

#: The calls that are compared take turns, so that a change in the machine's pace reaches both.
N_TURNS, TURN_SECONDS = 3, 0.2


def best_times(*ways: Callable[[], Any]) -> list[float]:
    turns = [[best_time(way, TURN_SECONDS) for way in ways] for _ in range(N_TURNS)]
    return [min(times) for times in zip(*turns)]


def measure(case: Case) -> dict[str, float]:
    call = case.call()
    one, two = best_times(partial(call, 1), partial(call, 2))
    return {"seconds on one thread": one, "measured on 2": one / two}


def side_by_side(case: Case) -> float:
    """The gain of two calls that share nothing but the machine, which shows what that allows."""
    calls = case.call(), case.call()
    with ThreadPoolExecutor(2) as pool:
        one, both = best_times(
            partial(calls[0], 1), lambda: list(pool.map(operator.call, calls, (1, 1)))
        )
    return 2 * one / both


def simulate(case: Case, cores: list[int]) -> dict[str, float]:
    """In the recording build. A call is recorded for each count, which may change its split."""
    call = case.call()
    call(1)

    def speed_up(n_cores: int) -> float:
        one = best_time(partial(call, 1), 0)
        with patch("fastml._threads.machine_cores", lambda: max(CORES)):
            tree = recording.record(partial(call, n_cores))
        return one / simulation.simulated_seconds(tree, n_cores)

    return {f"simulated on {n}": median(speed_up(n) for _ in range(N_TURNS)) for n in cores}


def in_recording_build(case: Case, build: Path, cores: list[int]) -> dict[str, float]:
    command = [sys.executable, "-m", "bench.scaling", "--build", build, "--simulate", case.name]
    output = subprocess.check_output([*command, "--cores", *map(str, cores)], cwd=results.ROOT)
    return json.loads(output.splitlines()[-1])


def report(cases: list[Case], build: Path, cores: list[int]) -> None:
    print(
        f"A simulated hand-over costs {simulation.HAND_OVER_SECONDS * 1e6:g} µs each way, and "
        f"waking a thread {simulation.WAKE_SECONDS * 1e6:g} µs."
    )
    ratios, limits = [], []
    for case in cases:
        figures = measure(case)
        if counts_on_two(case.name, figures):
            figures["two calls side by side"] = side_by_side(case)
            ratios.append(figures["measured on 2"])
            limits.append(figures["two calls side by side"])
        if figures["seconds on one thread"] > MIN_SECONDS or case.target:
            figures |= in_recording_build(case, build, cores)
            results.record("scaling", case.name, figures | {"target on 16": case.target})
    if ratios:
        print(
            f"== Fits of over {MIN_SECONDS} s, two threads against one: geometric mean "
            f"{geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x; two calls side by side "
            f"{geometric_mean(limits):.2f}x, worst {min(limits):.2f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument(
        "--rows", nargs="+", default=[""], help="those with any of these in the name"
    )
    parser.add_argument("--cores", nargs="+", type=int, default=CORES, help="to simulate")
    parser.add_argument("--build", type=Path, help="a recording build, in place of a new one")
    parser.add_argument("--simulate", metavar="ROW", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.simulate:
        sys.path.insert(0, str(arguments.build))
        case = next(case for case in CASES if case.name == arguments.simulate)
        print(json.dumps(simulate(case, arguments.cores)))
        return
    cases = [case for case in CASES if any(part in case.name for part in arguments.rows)]
    with TemporaryDirectory() as folder:
        report(cases, arguments.build or recording.build(Path(folder)), arguments.cores)


if __name__ == "__main__":
    main()
