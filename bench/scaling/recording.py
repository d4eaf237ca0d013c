"""Builds a copy of fastml whose pool is recorder.c, and records a call as a tree of tasks."""

import ctypes
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from bench.results import ROOT
from bench.scaling.simulation import Loop, Task

OPEN, TASK_END, CLOSE = range(3)
MAX_EVENTS = 20_000_000
#: In place of `max_open`, for a loop whose tasks are Python threads.
IN_PYTHON = 1 << 30


def build(folder: Path) -> Path:
    """Returns the folder to import the recording build from."""
    source = folder / "source"
    for name in ("fastml", "csrc"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("*.so"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    shutil.copy(Path(__file__).with_name("recorder.c"), source / "csrc/runtime/pool.c")
    (source / "csrc/runtime/governor.c").unlink()
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
    subprocess.run([*install, folder / "installed", source], check=True)
    return folder / "installed"


def as_tree(events: list[list[float]]) -> Task:
    """The first event and the last only mark the time."""
    tasks: list[Task] = [[]]
    loops: list[Loop] = []
    for (before, *_), (now, kind, n_threads, max_open) in pairwise(events):
        tasks[-1].append(now - before)
        if kind == OPEN:
            loops.append(Loop([], int(n_threads), int(max_open), max_open == IN_PYTHON))
            tasks[-1].append(loops[-1])
            tasks.append([])
        elif kind == TASK_END:
            loops[-1].tasks.append(tasks[-1])
            tasks[-1] = []
        elif loops:
            loops.pop()
            tasks.pop()
    return tasks[0]


def in_turn(note: Callable[[int, int, int], None]) -> Callable[..., Any]:
    """Takes the place of joblib's Parallel, and notes its tasks as those of a loop."""

    def run(n_jobs: int, calls: Iterable[Any]) -> Iterator[Any]:
        note(OPEN, n_jobs, IN_PYTHON)
        for function, arguments, keywords in calls:
            yield function(*arguments, **keywords)
            note(TASK_END, 0, 0)
        note(CLOSE, 0, 0)

    return lambda n_jobs, *_, **__: partial(run, n_jobs)


def record(call: Callable[[], Any]) -> Task:
    from fastml import _core

    library = ctypes.CDLL(_core.__file__)
    note = library.fastml_note
    note.argtypes = ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t

    events = np.empty((MAX_EVENTS, 4))
    events[: MAX_EVENTS // 20] = 0  # page faults would count as work
    address = ctypes.c_void_p.in_dll(library, "fastml_events")
    count = ctypes.c_size_t.in_dll(library, "fastml_n_events")
    ctypes.c_size_t.in_dll(library, "fastml_max_events").value = MAX_EVENTS
    address.value, count.value = events.ctypes.data, 0
    # Problems that take turns on one thread would run out of their slice of time.
    with patch("fastml._budget.SLICE_SECONDS", inf), patch("joblib.Parallel", in_turn(note)):
        try:
            note(CLOSE, 0, 0)
            call()
            note(CLOSE, 0, 0)
        finally:
            address.value = None
    if count.value > MAX_EVENTS:
        raise MemoryError(f"The call has {count.value:,} events; raise MAX_EVENTS.")
    return as_tree(events[: count.value].tolist())
