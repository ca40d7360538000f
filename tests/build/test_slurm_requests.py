"""What `build --on slurm` asks Slurm for, and what a job makes of its node. No Slurm is needed."""

import pickle
import platform

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwheel.build.budget import Budget
from gpuwheel.build.slurm import messages
from gpuwheel.build.slurm.resources import CellNeeds, build_hardware, granted_budget
from gpuwheel.build.slurm.sharing import SharedPath, check_shared
from gpuwheel.build.slurm_options import SlurmOptions
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import file_lock
from gpuwheel.matrix.load import load_matrix
from gpuwheel.matrix.schema import Hardware
from gpuwheel.runners.slurm import cluster
from gpuwheel.runners.slurm.cluster import SlurmNode, SlurmPartition, read_partition
from helpers import ROOT

GIB = 2**30
HERE = platform.machine()
LARGE = SlurmPartition((SlurmNode(name="n1", arch=HERE, cores=64, memory=256 * GIB),))

# As Slurm 22.05 prints them, less the fields that are not read.
PARTITIONS = """\
PartitionName=main AllowGroups=ALL Default=YES MaxTime=1-12:30:00 Nodes=n[1-2] State=UP
PartitionName=long AllowGroups=ALL Default=NO MaxTime=UNLIMITED Nodes=n[2-3] State=UP
PartitionName=small Default=NO MaxCPUsPerNode=2 MaxMemPerNode=1024 MaxTime=00:20:00 Nodes=n3
"""
NODES = """\
NodeName=n1 Arch=x86_64 CPUAlloc=0 CPUEfctv=30 CPUTot=32 OS=Linux 6.1 #1 SMP RealMemory=4096 \
MemSpecLimit=1024 Partitions=main Comment=was Arch=i686
NodeName=n2 Arch=aarch64 CPUTot=72 RealMemory=1 Partitions=main,long
NodeName=n3 CPUTot=8 RealMemory=2048 State=IDLE+CLOUD+POWERED_DOWN Partitions=long,small
"""


def costs(count, seconds=60, peak=GIB):
    return {"times": [seconds] * count, "peaks": [peak] * count}


@pytest.fixture
def needs(cells):
    def make(project="", **changes):
        (cell,) = cells(f"[project]\n{project}\n[[build]]\ncpu = true").values()
        fields = {**costs(0), "options": SlurmOptions(), "hardware": Hardware(), "env": {}}
        fields |= {"partition_name": "", "partition": LARGE}
        return CellNeeds(cell=cell, **fields | changes)

    return make


def figures(request):
    return request.cores, request.memory, request.minutes


def test_partitions_and_their_nodes_are_read():
    first = SlurmNode(name="n1", arch="x86_64", cores=30, memory=3 * GIB)
    second = SlurmNode(name="n2", arch="aarch64", cores=72, memory=None)
    third = SlurmNode(name="n3", arch="", cores=8, memory=2 * GIB)
    assert read_partition("", PARTITIONS, NODES) == SlurmPartition((first, second), 2190)
    assert read_partition("long", PARTITIONS, NODES) == SlurmPartition((second, third), None)
    assert len(read_partition("long,main", PARTITIONS, NODES).nodes) == 3
    small = SlurmNode(name="n3", arch="", cores=2, memory=GIB)
    assert read_partition("small", PARTITIONS, NODES) == SlurmPartition((small,), 20)
    assert read_partition("absent", PARTITIONS, NODES) == SlurmPartition()


def test_what_is_unknown_is_left_to_the_site(needs):
    assert figures(needs().request()) == (8, None, None)


def test_recorded_costs_give_cores_memory_and_time(needs):
    cell = needs(**costs(32, seconds=600))
    assert figures(cell.request()) == (8, 12 * GIB, 30 + 160)
    assert figures(cell.request(shards=16)) == (2, 4.5 * GIB, 30 + 40)
    assert cell.request(after_lack_of_memory=True).memory == 24 * GIB


def test_the_matrix_gives_memory_and_time(needs):
    cell = needs('memory-per-job = "3GiB"\ntimeout = "2h"', **costs(32))
    assert figures(cell.request()) == (8, 26 * GIB, 150)


def test_the_users_figures_are_never_lowered(needs):
    cell = needs(options=SlurmOptions(cores=100, memory=999 * GIB), **costs(2))
    assert figures(cell.request())[:2] == (100, 999 * GIB)


@pytest.mark.parametrize(
    "site",
    [{"env": {"SLURM_MEM_PER_CPU": "2G"}}, {"hardware": Hardware(args=["--mem-per-cpu=2G"])}],
)
def test_memory_is_not_asked_for_in_two_ways(needs, site):
    assert needs(**costs(4), **site).request().memory is None


def test_the_sites_cores_and_time_hold(needs):
    env = {"SRUN_CPUS_PER_TASK": "20", "SLURM_TIMELIMIT": "5"}
    assert figures(needs(**costs(1, peak=0), env=env).request()) == (20, None, None)


def test_estimates_always_fit_a_node_and_the_partition(needs):
    cell = needs().cell
    node = st.builds(
        SlurmNode,
        name=st.just("n"),
        arch=st.just(HERE),
        cores=st.integers(1, 16),
        memory=st.integers(GIB, 64 * GIB),
    )

    @settings(max_examples=50)
    @given(st.lists(node, min_size=1, max_size=3), st.integers(1, 40), st.integers(1, 32 * GIB))
    def check(nodes, count, peak):
        request = CellNeeds(
            cell=cell,
            **costs(count, seconds=3600, peak=peak),
            options=SlurmOptions(),
            hardware=Hardware(),
            partition_name="",
            partition=SlurmPartition(tuple(nodes), 90),
            env={},
        ).request(after_lack_of_memory=count % 2 == 0)
        assert any(1 <= request.cores <= n.cores and request.memory <= n.memory for n in nodes)
        assert request.minutes == 90

    check()


def test_nodes_of_another_architecture_are_excluded(needs):
    other = SlurmNode(name="p1", arch="ppc64le", cores=128, memory=512 * GIB)
    mixed = SlurmPartition((*LARGE.nodes, other))
    assert needs(partition=mixed).request().srun_options()["exclude"] == "p1"
    with pytest.raises(GpuwheelError, match="only ppc64le nodes"):
        needs(partition=SlurmPartition((other,))).request()


def test_the_table_for_cpus_serves_the_cells_that_it_matches(write_matrix):
    body = """
        [[build]]
        cuda = ["12.8", "13.0"]
        targets = ["sm_90"]
        os = ["linux", "windows"]
        [hardware.H100]
        partition = "gpus"
        [hardware.cpu]
        partition = "compile"
        match = { os = "linux", cuda = 13 }
    """
    matrix = load_matrix(write_matrix(body))
    served = {cell.id for cell in matrix.cells if build_hardware(matrix, cell).partition}
    assert served == {"linux-x86_64-cu130", "windows-x86_64-cu130"}


@pytest.mark.parametrize(
    ("variables", "record", "cores", "gibibytes"),
    [
        ({"SLURM_CPUS_PER_TASK": "4"}, "MinMemoryNode=1.50G", 4, 1.5),
        ({"SLURM_CPUS_ON_NODE": "6"}, "MinMemoryCPU=512M", 6, 3),
        ({"SLURM_CPUS_PER_TASK": "200"}, "MinMemoryNode=0", 64, 100),
    ],
)
def test_a_job_keeps_to_its_allocation(variables, record, cores, gibibytes, monkeypatch):
    monkeypatch.setattr(cluster, "capture", lambda *_, **__: f"JobId=7 MinCPUsNode=4 {record}\n")
    budget = granted_budget(variables | {"SLURM_JOB_ID": "7"}, Budget(64, 100 * GIB))
    assert budget == Budget(cores, gibibytes * GIB)


def test_a_node_must_see_the_paths_and_the_lock(tmp_path):
    lock = tmp_path / "lock"
    cache = SharedPath("the cache", tmp_path, witness=tmp_path / "run")
    with file_lock(lock):
        with pytest.raises(GpuwheelError, match="n1 does not see the cache"):
            check_shared([cache], lock, "n1")
        cache.witness.mkdir()
        check_shared([cache], lock, "n1")
    with pytest.raises(GpuwheelError, match="does not see the lock"):
        check_shared([cache], lock, "n1")


@pytest.mark.parametrize(
    "name", ["matrix/release.toml", "tests/promises/inputs/faults/waived.toml"]
)
def test_a_matrix_with_matchers_can_be_sent_to_a_job(name):
    def selections(matrix):
        tables = [*matrix.waivers, *dict(matrix.hardware).values()]
        return [table.match.matches(cell.keys) for table in tables for cell in matrix.cells]

    matrix = load_matrix(ROOT / name)
    sent = pickle.loads(pickle.dumps(matrix))
    assert any(selections(matrix))
    assert (sent.cells, selections(sent)) == (matrix.cells, selections(matrix))


@settings(max_examples=30)
@given(st.text())
def test_a_message_is_one_line_and_nothing_else_is_a_message(text):
    (line,) = messages.message_line("line", text).splitlines()
    assert messages.read_message(line) == ("line", text)
    assert messages.read_message(line[:-1]) is None
    assert messages.read_message(f"srun: {text}") is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--on=slrum"], "Did you mean 'slurm'?"),
        (["--on=slurm:"], "names no partition"),
        (["--shards=4"], "--shards needs --on slurm"),
        (["--on=slurm", "--shards=4", "--shard=1/4"], "--shard"),
    ],
)
def test_bad_options_are_refused(gpuwheel, tiny, arguments, message):
    result = gpuwheel("build", *arguments)
    assert (result.status, message in result.text) == (2, True), result.text


def test_a_machine_without_srun_says_so(gpuwheel, tiny, monkeypatch):
    monkeypatch.setenv("PATH", str(tiny))
    result = gpuwheel("build", "--on=slurm")
    assert (result.status, "needs srun" in result.text) == (1, True)
