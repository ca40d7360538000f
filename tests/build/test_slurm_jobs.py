"""Which jobs `build --on slurm` submits, and what it does about a lost one. Slurm is left out."""

import platform
from dataclasses import dataclass, field, replace

import pytest

from gpuwheel.build import slurm_options
from gpuwheel.build.cell import compile_into_cache
from gpuwheel.build.context import CellBuild
from gpuwheel.build.costs import CompileCost
from gpuwheel.build.local import LocalEngine
from gpuwheel.build.slurm import messages, session
from gpuwheel.build.slurm.messages import JobOutcome
from gpuwheel.build.slurm.submitting import JobLostError
from gpuwheel.runners.slurm.cluster import SlurmNode, SlurmPartition
from gpuwheel.toolchains.toolchain import Toolchain
from helpers import CPU

GIB = 2**30
NODE = SlurmNode(name="n1", arch=platform.machine(), cores=4, memory=64 * GIB)


@dataclass
class FakeJobs:
    """Compiles each cell's order in this process, and loses every shard."""

    losses: list[str] = field(default_factory=list)
    """The states in which the next jobs of cells are to end."""
    events: list[str] = field(default_factory=list)
    requests: list[tuple] = field(default_factory=list)
    """The memory, minutes and most compilers of each job of a cell."""

    def run_job(self, order, request, env, subject, progress):
        self.events.append(subject)
        order = messages.unpack(messages.pack(order))
        if order.options.shard:
            raise JobLostError("its Slurm job was cancelled", state="CANCELLED")
        self.requests.append((request.memory, request.minutes, order.most_jobs))
        if self.losses:
            state = self.losses.pop(0)
            raise JobLostError(f"it ended as {state}", state=state)
        names = ("cell", "matrix", "options", "toolchain", "source", "directory")
        sent = {name: getattr(order, name) for name in names}
        build = CellBuild(**sent, engine=LocalEngine(), progress=progress, name=subject)
        return JobOutcome(compile_into_cache(build, 1, order.entry))


@pytest.fixture
def slurm(fake_compiler, tiny, cache, write_matrix, monkeypatch):
    jobs = FakeJobs()
    write_matrix("[[build]]\ncpu = true", tiny)
    monkeypatch.setattr(slurm_options, "which", lambda name: name)
    monkeypatch.setattr(session, "ask_partition", lambda *_: SlurmPartition((NODE,), 300))
    monkeypatch.setattr(session, "run_job", jobs.run_job)
    monkeypatch.setattr(Toolchain, "install", lambda *_: jobs.events.append("install"))
    monkeypatch.setattr(CellBuild, "fixed_paths", True)
    return jobs


@pytest.fixture
def on_slurm(build):
    return lambda *args: build("--on=slurm", "--no-sdist", *args)


@pytest.fixture
def recorded(monkeypatch):
    """The cell's last build had four compiles, each of five minutes and 4 GiB."""
    cost = CompileCost(source="a.c", seconds=300, peak_bytes=4 * GIB)
    costs = {name: replace(cost, source=name) for name in "abcd"}
    monkeypatch.setattr(session, "recorded_costs", lambda build: costs)
    monkeypatch.setattr(session, "likely_costs", lambda build: costs)


def test_own_job_follows_the_toolchain_and_the_shards_even_if_all_are_lost(
    slurm, on_slurm, tiny, write_matrix
):
    write_matrix("[project]\nshards = 2\n[[build]]\ncpu = true", tiny)
    result = on_slurm()
    assert (result.status, result.cells[CPU]["status"]) == (0, "built"), result.text
    first, *shards, own = slurm.events[:4]
    assert (first, sorted(shards), own) == (
        "install",
        [f"{CPU} shard 1/2", f"{CPU} shard 2/2"],
        CPU,
    )
    assert result.message("slurm-job-lost").count("was cancelled") == 2


@pytest.mark.parametrize("option", ["--no-cache", "--compile-cache=off"])
def test_shards_that_could_not_help_are_left_out(slurm, on_slurm, option):
    result = on_slurm("--shards=3", option)
    assert (result.status, "not in 3 shards" in result.message("not-sharded")) == (0, True)
    assert not any("shard" in event for event in slurm.events)


def test_a_lost_shard_that_was_all_the_run_is_an_error(slurm, on_slurm):
    result = on_slurm("--shard=1/2")
    assert (result.status, result.cells[CPU]["reason"]) == (1, "its Slurm job was cancelled")


@pytest.mark.parametrize(
    ("losses", "status", "jobs"),
    [
        (["NODE_FAIL", "PREEMPTED"], 0, 3),
        (["PREEMPTED"] * 3, 1, 3),
        (["CANCELLED"], 1, 1),
        (["TIMEOUT"], 1, 1),
    ],
)
def test_only_what_the_cluster_took_away_is_submitted_again(slurm, on_slurm, losses, status, jobs):
    slurm.losses = list(losses)
    assert (on_slurm().status, len(slurm.requests)) == (status, jobs)


def test_an_estimated_time_grows_up_to_the_partitions(slurm, on_slurm, recorded):
    slurm.losses = ["TIMEOUT"] * 2
    assert on_slurm().status == 0
    assert [minutes for _, minutes, _ in slurm.requests] == [50, 200, 300]


def test_lack_of_memory_gives_more_of_it_and_fewer_compilers(slurm, on_slurm, recorded):
    slurm.losses = ["OUT_OF_MEMORY"] * 9
    result = on_slurm()
    assert (result.status, "ran out of memory" in result.message("build-failed")) == (1, True)
    tried = [(memory // GIB, most_jobs) for memory, _, most_jobs in slurm.requests]
    assert tried == [(22, None), (44, 2), (44, 1)]
