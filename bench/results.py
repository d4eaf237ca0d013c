"""Keeps each benchmark's figures in bench/results, with the machine and command behind them."""

import json
import platform
import re
import shlex
import subprocess
import sys
from datetime import date
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from joblib import cpu_count

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "bench" / "results"
LIBRARIES = (
    *("numpy", "scipy", "scikit-learn", "scikit-learn-intelex", "liblinear-multicore"),
    *("jax", "optax", "torch", "onnxruntime"),
)
Figures = dict[str, Any]


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return names[0] if names else platform.processor() or platform.machine()


@cache
def this_run() -> dict[str, Any]:
    import fastml

    installed = {each.name: each.version for each in distributions()}
    commit = subprocess.run(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, capture_output=True)
    words = ["DIR" if Path(word).is_absolute() else word for word in sys.orig_argv[1:]]
    return {
        "command": shlex.join(["python", *words]),
        "date": date.today().isoformat(),
        "commit": commit.stdout.decode().strip(),
        "processor": _processor(),
        "cores": cpu_count(),
        "instruction set": fastml._core.active_instruction_set(),
        "versions": {"Python": platform.python_version(), "fastml": fastml.__version__}
        | {name: installed[name] for name in LIBRARIES if name in installed},
    }


def load(benchmark: str) -> dict[str, Figures]:
    """The figures of each row that has been measured."""
    path = FOLDER / f"{benchmark}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save(benchmark: str, row: str, figures: Figures) -> None:
    """Replaces one row and keeps the others, so that a benchmark can be run in parts."""
    rows = load(benchmark) | {row: figures | {"run": this_run()}}
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{benchmark}.json").write_text(json.dumps(rows, indent=1) + "\n")


def record(benchmark: str, row: str, figures: Figures) -> None:
    """Saves a row, and prints it."""
    save(benchmark, row, figures)
    shown = (
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in figures.items()
    )
    print(f"{row}: {', '.join(shown)}", flush=True)
