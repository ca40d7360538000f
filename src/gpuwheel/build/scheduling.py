"""Run the cells' builds side by side, within one budget of cores and memory.

A "job" here is what `make -j` counts: one compiler process, on one core. Each task gets a share of
the cores. Where `slots` holds all the compiles to the budget, a task may run more jobs than its
share, and so uses the cores that others leave idle or have finished with.
"""

import logging
import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import TypeVar

from gpuwheel.build.budget import Budget
from gpuwheel.core import cancelling
from gpuwheel.core.text import counted

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

# A job that waits for a slot is a small process, and what the shim does not see takes no slot.
_MOST_JOBS_PER_CORE = 8
_MOST_SPARE_TASKS = 4


@dataclass(frozen=True)
class Retry:
    """What a task returns in order to be run again, with nothing else running beside it."""

    jobs: int
    """How many jobs the next attempt gets."""
    seconds_spent: float = 0
    """How long the attempts so far have taken."""


@dataclass(frozen=True, kw_only=True, eq=False)
class BuildTask:
    """What the scheduler needs to know of one cell's build."""

    name: str
    cache_group: Hashable
    """Tasks of one group compile the same objects.

    The first task of a group runs before the others, to warm the compile cache for them.
    """
    one_at_a_time: bool = False
    """Whether the tasks of its group take turns even after the first has finished."""
    weight: int = 1
    """Its share of the cores, relative to the other tasks that start with it."""
    memory_per_job: int = 0
    may_borrow: bool = False
    """Whether it may run more jobs than its share, or with no share, since slots limit them."""
    retry: Retry | None = None
    """What its previous attempt returned, if there was one."""


class Scheduler:
    """Decides which task starts when, and with how many jobs. It runs nothing itself."""

    def __init__(self, tasks: Iterable[BuildTask], budget: Budget) -> None:
        self._budget = budget
        self._waiting = list(tasks)
        self._running: dict[BuildTask, int] = {}
        """The share of each running task. That of a spare one is 0."""
        self._warm_groups: set[Hashable] = set()

    def start(self) -> dict[BuildTask, int]:
        """Return the tasks that are to start now, each with its number of jobs."""
        starting = self._choose()
        self._mark_running(starting)
        spare = dict.fromkeys(self._choose_spare_tasks(), 0)
        self._mark_running(spare)
        return {task: self._jobs_of(task) for task in starting | spare}

    def finish(self, task: BuildTask) -> None:
        """Free a task's jobs, and let the rest of its group start."""
        del self._running[task]
        self._warm_groups.add(task.cache_group)

    def requeue(self, task: BuildTask, retry: Retry) -> None:
        """Free a task's jobs, and put it first in the queue for another attempt."""
        del self._running[task]
        self._waiting.insert(0, replace(task, retry=retry))

    def _mark_running(self, shares: dict[BuildTask, int]) -> None:
        self._running |= shares
        self._waiting = [task for task in self._waiting if task not in shares]

    def _jobs_of(self, task: BuildTask) -> int:
        """Return how many jobs a running task may have at once, waiting for a slot or not."""
        share = self._running[task]
        if task.retry or not task.may_borrow:
            return share
        cores = self._budget.cores
        return max(share, min(cores, _MOST_JOBS_PER_CORE * cores // len(self._running)))

    def _choose_spare_tasks(self) -> list[BuildTask]:
        """Return a few tasks that start although every core is shared out.

        A task whose group is warm compiles little, and leaves its core idle whenever it waits for
        the container engine or the disk.
        """
        if any(task.retry for task in [*self._running, *self._waiting]):
            return []
        most = min(self._budget.cores // 2, _MOST_SPARE_TASKS)
        room = most - list(self._running.values()).count(0)
        # The last few start early too, since one that ran alone at the end could use only one core.
        if len(self._waiting) <= room + most:
            room += most
        candidates = [
            task
            for task in self._ready_tasks()
            if task.may_borrow and task.cache_group in self._warm_groups
        ]
        return candidates[: max(room, 0)]

    def _choose(self) -> dict[BuildTask, int]:
        # A retry has the machine to itself: it waits for all others, and they wait for it.
        for task in [*self._running, *self._waiting]:
            if task.retry:
                return {} if self._running else {task: task.retry.jobs}
        return self._share_free_cores()

    def _share_free_cores(self) -> dict[BuildTask, int]:
        """Give one job to each ready task that fits, and then the remaining cores by weight."""
        free_cores = self._budget.cores - sum(self._running.values())
        jobs: dict[BuildTask, int] = {}
        for task in self._ready_tasks()[:free_cores]:
            # On an idle machine one job runs even if it does not fit, or else it never would.
            is_idle = not self._running and not jobs
            if is_idle or task.memory_per_job <= self._free_memory(jobs):
                jobs[task] = 1

        while sum(jobs.values()) < free_cores:
            free_memory = self._free_memory(jobs)
            fitting = [task for task in jobs if task.memory_per_job <= free_memory]
            if not fitting:
                break
            furthest_behind = min(fitting, key=lambda task: jobs[task] / task.weight)
            jobs[furthest_behind] += 1
        return jobs

    def _free_memory(self, starting: dict[BuildTask, int]) -> int:
        """Return the memory that is left beside the running tasks and these."""
        all_jobs = self._running | starting
        in_use = sum(task.memory_per_job * jobs for task, jobs in all_jobs.items())
        return max(self._budget.memory - in_use, 0)

    def _ready_tasks(self) -> list[BuildTask]:
        """Return the tasks that their groups allow to start.

        The first task of each group comes before all others, since others are waiting for it.
        """
        busy_groups = {task.cache_group for task in self._running}
        ready = []
        for task in self._waiting:
            may_overlap = task.cache_group in self._warm_groups and not task.one_at_a_time
            if may_overlap or task.cache_group not in busy_groups:
                busy_groups.add(task.cache_group)
                ready.append(task)
        return sorted(ready, key=lambda task: task.cache_group in self._warm_groups)


def run_tasks(
    tasks: Iterable[BuildTask],
    budget: Budget,
    work: Callable[[BuildTask, int], _Result | Retry],
) -> dict[str, _Result]:
    """Call `work(task, jobs)` for each task in a thread, and return the results by task name.

    A task that returns `Retry` is run again until it returns anything else. An interrupt, or an
    exception in one task, cancels the tasks that are running.
    """
    tasks = list(tasks)
    scheduler = Scheduler(tasks, budget)
    stop = threading.Event()
    running: dict[Future[_Result | Retry], BuildTask] = {}
    results: dict[str, _Result] = {}

    def work_until_stopped(task: BuildTask, jobs: int) -> _Result | Retry:
        with cancelling.cancelled_by(stop):
            return work(task, jobs)

    with ThreadPoolExecutor(max(len(tasks), 1)) as pool:
        try:
            while True:
                for task, jobs in scheduler.start().items():
                    logger.debug("%s: starting with %s", task.name, counted(jobs, "job"))
                    running[pool.submit(work_until_stopped, task, jobs)] = task
                if not running:
                    return results
                for future in _wait_for_any(running):
                    task = running.pop(future)
                    outcome = future.result()
                    if isinstance(outcome, Retry):
                        scheduler.requeue(task, outcome)
                    else:
                        scheduler.finish(task)
                        results[task.name] = outcome
        finally:
            stop.set()


def _wait_for_any(futures: Iterable[Future[_Result]]) -> set[Future[_Result]]:
    """Return the futures that finish first. Waits are short so that Windows can interrupt them."""
    while True:
        done = wait(futures, cancelling.POLL_SECONDS, FIRST_COMPLETED).done
        if done:
            return done
