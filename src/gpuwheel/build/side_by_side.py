"""Compile the cells of a run side by side, with one scheduler and one set of slots."""

import contextlib
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import TypeVar

from gpuwheel.build.budget import Budget
from gpuwheel.build.context import CellBuild
from gpuwheel.build.scheduling import BuildTask, Retry, run_tasks
from gpuwheel.build.slots import make_slots
from gpuwheel.core.cache import scratch_directory

_Result = TypeVar("_Result")


def compile_side_by_side(
    builds: Mapping[str, CellBuild],
    budget: Budget,
    cache_group: Callable[[CellBuild], Hashable],
    attempt: Callable[[CellBuild, int, Retry | None], _Result | Retry],
) -> dict[str, _Result]:
    """Call `attempt(build, jobs, retry)` for each build, and return the results under its key.

    Builds for which `cache_group` gives equal values wait for the first among them.
    """
    tasks = [
        BuildTask(
            name=name,
            cache_group=cache_group(build),
            one_at_a_time=not build.fixed_paths,
            # Each target compiles the device code again, which takes far longer than host code.
            weight=1 + 4 * len(build.cell.targets),
            memory_per_job=build.cell.settings.memory_per_job or 0,
            may_borrow=_may_borrow(build, budget),
        )
        for name, build in builds.items()
    ]
    with contextlib.ExitStack() as cleanup:
        # A build that is alone makes its own slots.
        if len(builds) > 1 and sys.platform != "win32":
            directory = cleanup.enter_context(scratch_directory())
            make_slots(directory, budget)
            budget = replace(budget, shared_slots=directory)

        def work(task: BuildTask, jobs: int) -> _Result | Retry:
            build = builds[task.name]
            if budget.shared_slots:
                build = replace(build, options=replace(build.options, budget=budget))
            return attempt(build, jobs, task.retry)

        return run_tasks(tasks, budget, work)


def _may_borrow(build: CellBuild, budget: Budget) -> bool:
    """Tell whether a cell may run more jobs than its share of the cores.

    It may not if `memory-per-job` is what limits it, since that must also hold for the jobs that
    take no slot, such as links.
    """
    memory_for_all_cores = (build.cell.settings.memory_per_job or 0) * budget.cores
    return sys.platform != "win32" and memory_for_all_cores <= budget.memory
