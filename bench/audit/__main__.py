"""Fits seeded, messy problems, and lists every fit that is not right. Fails if any is wrong."""

import argparse
import os
import secrets
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import count, islice, takewhile
from time import monotonic

from joblib import Parallel, delayed, parallel_config

import fastml
from bench.audit.cases import NAMES, draw_case, draw_estimator
from bench.audit.real import real_case, real_estimator, real_keys
from bench.audit.verdicts import VERDICTS, Outcome, outcome_of

DEFAULT_CONVEX = "Default fits of convex models"
Record = tuple[str, list[str], Outcome]


def audit(number: int, real_key: tuple | None, n_threads: int) -> Record:
    """The line that describes the case, the groups that it counts in, and its outcome."""
    case = draw_case(number) if real_key is None else real_case(real_key)
    case = replace(case, n_threads=n_threads)
    groups = [case.estimator, "All"] + [DEFAULT_CONVEX] * (case.is_convex and not case.is_cut_short)
    outcome = outcome_of(case)
    is_expected = outcome.verdict == "warned" and DEFAULT_CONVEX not in groups
    line = f"--{'seed' if real_key is None else 'real --seed'} {number}: {case}: {outcome.reason}"
    return "" if outcome.verdict == "right" or is_expected else line, groups, outcome


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.audit", description=__doc__)
    parser.add_argument("--seed", type=int, help="repeat this one fit")
    parser.add_argument("--first-seed", type=int, help="default: a fresh one")
    parser.add_argument("--fits", type=int, help="stop after this many")
    parser.add_argument("--seconds", type=float, help="stop after this long (default: 60)")
    parser.add_argument("--real", action="store_true", help="take the sets in FASTML_DATA instead")
    parser.add_argument("--estimators", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one a core)")
    parser.add_argument("--threads", type=int, default=1, help="for each fit (default: 1)")
    return parser.parse_args()


def chosen_numbers(arguments: argparse.Namespace) -> Iterable[int]:
    if arguments.seed is not None:
        return [arguments.seed]
    if arguments.real:
        names = (real_estimator(key)[0] for key in real_keys())
        numbers: Iterable[int] = [i for i, name in enumerate(names) if name in arguments.estimators]
    else:
        first = secrets.randbelow(10**9) if arguments.first_seed is None else arguments.first_seed
        print(f"Seeds from {first} on.")
        numbers = (seed for seed in count(first) if draw_estimator(seed)[0] in arguments.estimators)
    end = monotonic() + (
        arguments.seconds or (float("inf") if arguments.fits or arguments.real else 60)
    )
    return takewhile(lambda _: monotonic() < end, islice(numbers, arguments.fits))


def print_counts(counts: Counter[tuple[str, str]]) -> None:
    print("\n| Fits | " + " | ".join(VERDICTS) + " |\n" + "| --- " * (len(VERDICTS) + 1) + "|")
    for group in (*NAMES, "All", DEFAULT_CONVEX):
        if any(row := [counts[group, verdict] for verdict in VERDICTS]):
            print(f"| {group} | " + " | ".join(f"{number:,}" for number in row) + " |")
    if n_default := sum(counts[DEFAULT_CONVEX, verdict] for verdict in VERDICTS):
        n_short = sum(counts[DEFAULT_CONVEX, verdict] for verdict in ("warned", "refused", "slow"))
        print(f"\n{n_short / n_default:.3%} of those were warned, refused or slow.")
    print(
        f"For {counts['All', 'unproven']} right fits the judge found no better model, but no bound."
    )


def main() -> int:
    arguments = parse_arguments()
    fastml.show_config()
    counts: Counter[tuple[str, str]] = Counter()
    calls = (
        delayed(audit)(number, real_keys()[number] if arguments.real else None, arguments.threads)
        for number in chosen_numbers(arguments)
    )
    # One thread for each fit by default, so that processor time compares the libraries fairly.
    os.environ["OMP_NUM_THREADS"] = "1"
    with parallel_config("loky", inner_max_num_threads=1):
        for line, groups, outcome in Parallel(arguments.jobs, return_as="generator_unordered")(
            calls
        ):
            counts.update((group, outcome.verdict) for group in groups)
            counts["All", "unproven"] += outcome.reason == "unproven"
            if line:
                print(f"{outcome.verdict:8}{line}", flush=True)
    print_counts(counts)
    return int(counts["All", "wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
