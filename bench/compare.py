"""Builds HEAD and another commit, times both by turns, and fails if HEAD is slower beyond noise.

python -m bench.compare BASE [pytest options]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.results import record

# A benchmark has slowed down if even HEAD's best time, over all turns, is this far behind.
NOISE = 1.25
TURNS = 3


def build(commit: str, folder: Path) -> None:
    """Installs the commit in `folder`, beside this tree's benchmarks."""
    revision = subprocess.check_output(["git", "rev-parse", commit], text=True).strip()
    url = f"git+{Path.cwd().as_uri()}@{revision}"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, url],
        check=True,
    )
    shutil.copytree("bench", folder / "bench")


def best_times(folder: Path, options: list[str]) -> dict[str, float]:
    command = [
        sys.executable,
        "-m",
        "pytest",
        "bench/test_speed.py",
        "--benchmark-json=times.json",
        *options,
    ]
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"The benchmarks failed for {folder.name}:\n{done.stdout}{done.stderr}")
    return {
        each["name"]: each["stats"]["min"]
        for each in json.loads((folder / "times.json").read_text())["benchmarks"]
    }


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        raise SystemExit("Name the commit to compare with: make bench-compare BASE=<commit>")
    with tempfile.TemporaryDirectory() as scratch:
        folders = Path(scratch, "base"), Path(scratch, "head")
        for commit, folder in zip((sys.argv[1], "HEAD"), folders):
            build(commit, folder)
        turns = [[best_times(folder, sys.argv[2:]) for folder in folders] for _ in range(TURNS)]
    n_slower = 0
    for name in turns[0][0]:
        base, head = (min(turn[side][name] for turn in turns) for side in (0, 1))
        is_slower = head > NOISE * base
        n_slower += is_slower
        figures = {"head/base": head / base, "seconds at head": head, "slower": is_slower}
        record("compare", name, figures)
    raise SystemExit(f"{n_slower} slowed down by more than {NOISE - 1:.0%}." if n_slower else 0)


if __name__ == "__main__":
    main()
