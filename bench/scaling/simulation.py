"""Schedules recorded tasks on ideal cores, by the rules of csrc/runtime/pool.c.

Each task takes the time that it took alone, so contention for memory and caches is left out.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from math import ceil
from typing import NamedTuple

#: For a thread to take tasks from another's loop, and again for the owner to learn of their end.
HAND_OVER_SECONDS = 0.5e-6
#: To wake a thread that has been idle for longer than it spins, or that waits for Python's lock.
WAKE_SECONDS, SPIN_SECONDS = 30e-6, 500e-6
CLAIMS_PER_PART = 4


class Loop(NamedTuple):
    tasks: list["Task"]
    n_threads: int
    max_open: int = 0
    #: The tasks are Python threads, which hold one lock except inside their loops.
    in_python: bool = False


#: Seconds of serial work, and loops, in order.
Task = list[float | Loop]
#: What a thread does: it yields the seconds that it works, or None to wait until it is resumed.
Steps = Iterator[float | None]


@dataclass(eq=False)
class _OpenLoop:
    loop: Loop
    owner: int
    ancestors: tuple["_OpenLoop", ...]
    n_admitted: int
    n_unfinished: int
    n_claimed: int = 0

    def admits(self, thread: int, within: "_OpenLoop | None") -> bool:
        return thread < self.n_admitted if within is None else within in self.ancestors


class _Machine:
    def __init__(self, n_cores: int) -> None:
        self.n_cores, self.now = n_cores, 0.0
        self.due: list[tuple[float, int, int]] = []
        self.order = count()
        self.unclaimed: list[_OpenLoop] = []
        #: Since when each idle thread has been so, and the loop whose end it waits for, if any.
        self.idle: dict[int, tuple[float, _OpenLoop | None]] = {}
        self.python_lock: deque[int] = deque()  # its holder, then those who wait for it

    def resume(self, thread: int, delay: float) -> None:
        heappush(self.due, (self.now + delay, next(self.order), thread))

    def in_python(self, thread: int, seconds: float) -> Steps:
        self.python_lock.append(thread)
        if len(self.python_lock) > 1:
            yield None
        yield seconds
        self.python_lock.popleft()
        if self.python_lock:
            self.resume(self.python_lock[0], WAKE_SECONDS)

    def run_task(self, thread: int, task: Task, around: tuple[_OpenLoop, ...]) -> Steps:
        for step in task:
            if isinstance(step, Loop):
                yield from self.run_loop(thread, step, around)
            elif around and around[-1].loop.in_python:
                yield from self.in_python(thread, step)
            else:
                yield step

    def claim(self, thread: int, opened: _OpenLoop) -> Steps:
        tasks, first = opened.loop.tasks, opened.n_claimed
        share = (len(tasks) - first) / (CLAIMS_PER_PART * opened.n_admitted)
        opened.n_claimed += 1 if opened.loop.max_open else ceil(share)
        claimed = tasks[first : opened.n_claimed]
        if opened.n_claimed == len(tasks):
            self.unclaimed.remove(opened)
        if thread != opened.owner:
            yield HAND_OVER_SECONDS
        for task in claimed:
            yield from self.run_task(thread, task, (*opened.ancestors, opened))
        opened.n_unfinished -= len(claimed)
        if not opened.n_unfinished and self.idle.get(opened.owner, (0, None))[1] is opened:
            del self.idle[opened.owner]
            self.resume(opened.owner, HAND_OVER_SECONDS)

    def help(self, thread: int, within: _OpenLoop | None) -> Steps:
        while within is None or within.n_unfinished:
            if found := next((one for one in self.unclaimed if one.admits(thread, within)), None):
                yield from self.claim(thread, found)
            else:
                self.idle[thread] = self.now, within
                yield None

    def run_loop(self, thread: int, loop: Loop, around: tuple[_OpenLoop, ...]) -> Steps:
        if not loop.tasks:
            return
        n_admitted = min(loop.n_threads, loop.max_open or self.n_cores, self.n_cores)
        opened = _OpenLoop(loop, thread, around, n_admitted, len(loop.tasks))
        self.unclaimed.append(opened)
        helpers = [one for one, (_, within) in self.idle.items() if opened.admits(one, within)]
        for helper in sorted(helpers)[: min(len(loop.tasks), n_admitted) - 1]:
            since, within = self.idle.pop(helper)
            self.resume(helper, WAKE_SECONDS * (within is None and self.now - since > SPIN_SECONDS))
        while opened.n_claimed < len(loop.tasks):
            yield from self.claim(thread, opened)
        yield from self.help(thread, opened)


def simulated_seconds(task: Task, n_cores: int) -> float:
    machine = _Machine(n_cores)
    threads = [machine.run_task(0, task, ()), *(machine.help(k, None) for k in range(1, n_cores))]
    for thread in reversed(range(n_cores)):
        machine.resume(thread, 0)
    while True:
        machine.now, _, thread = heappop(machine.due)
        try:
            seconds = next(threads[thread])
        except StopIteration:
            return machine.now
        if seconds is not None:
            machine.resume(thread, seconds)
