"""`build --on slurm`, on a real Slurm on loopback and with a real compiler."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import psutil
import pytest

import daemons
from gpuwheel.core.files import sha256_of
from helpers import (
    CPU,
    PROJECTS,
    SHARED_CACHE_PARTS,
    Result,
    append_to,
    own_cache,
    replace_in,
    run,
    run_gpuwheel,
    sleepers,
    start_gpuwheel,
    wait_for,
    wheelhouse_state,
)

pytestmark = pytest.mark.system
slow = pytest.mark.slow

BUILD = ("build", "--engine=local", "--no-sdist", "--json")
ON_SLURM = ("build", "--on=slurm", "--jobs=1", "--no-sdist", "--json")
PARTS = 3
SETUP = """
from glob import glob
from setuptools import Extension, setup
setup(name="tiny", version="0.3", ext_modules=[Extension("tiny", sorted(glob("*.c")))])
"""
# This takes the compiler long enough to be caught at it.
PART = """
#define X10(x) x x x x x x x x x x
int part{number}(volatile int *p) {{ X10(X10(X10(*p = *p * {number} + 1;))) return *p; }}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with daemons.slurm(tmp_path_factory.mktemp("slurm")) as env:
        yield env


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A locked project of several sources, which has been built here and without shards."""
    folder = tmp_path_factory.mktemp("reference") / "tiny"
    folder.mkdir()
    shutil.copy(PROJECTS / "tiny/tiny.c", folder)
    (folder / "setup.py").write_text(SETUP)
    for number in range(PARTS):
        (folder / f"part{number}.c").write_text(PART.format(number=number + 2))
    (folder / "gpuwheel.toml").write_text("schema = 1\n[project]\n[[build]]\ncpu = true\n")
    cache = own_cache(folder.with_name("cache"), *SHARED_CACHE_PARTS)
    result = run_gpuwheel(*BUILD, cwd=folder, env=os.environ | {"GPUWHEEL_CACHE": str(cache)})
    assert result.status == 0, result.text
    return folder


@pytest.fixture
def project(reference, cluster, tmp_path, monkeypatch):
    """The same project as the current directory, with nothing built or cached, and the cluster."""
    ignore = shutil.ignore_patterns("wheelhouse")
    monkeypatch.chdir(shutil.copytree(reference, tmp_path / "tiny", ignore=ignore))
    cache = own_cache(tmp_path / "cache", *SHARED_CACHE_PARTS)
    for name, value in {**cluster, "GPUWHEEL_CACHE": str(cache)}.items():
        monkeypatch.setenv(name, value)
    yield tmp_path / "tiny"
    wait_for(lambda: not run("squeue", "--noheader"), 60)
    assert list(cache.glob("work/run-*")) == []


def wheel_hash(folder):
    (wheel,) = folder.glob(f"wheelhouse/{CPU}/*.whl")
    return sha256_of(wheel)


def set_in_project(text):
    replace_in(Path("gpuwheel.toml"), "[project]\n", f"[project]\n{text}\n")


def jobs(*options):
    """Map the id of each job to its name."""
    lines = run("squeue", "--noheader", "--format=%i %j", *options).splitlines()
    return dict(line.split() for line in lines)


def job_record(job_id):
    return run("scontrol", "show", "job", job_id)


@contextlib.contextmanager
def new_jobs():
    """Yield a dictionary, which after the block has the jobs that were submitted within it."""
    earlier = jobs("--states=all")
    submitted = {}
    yield submitted
    submitted |= {key: name for key, name in jobs("--states=all").items() if key not in earlier}


def start(*arguments):
    return start_gpuwheel(*arguments, stdout=subprocess.PIPE, text=True)


def finish(process):
    printed = process.stdout.read()
    return Result(process.wait(), printed, "")


def stop_a_compiler(job_name):
    """Suspend a compiler in a job of the test cluster that is at work, and return the job's id."""
    while True:
        job_id = wait_for(lambda: [key for key, name in jobs("-tR").items() if job_name in name])[0]
        for task in tasks_of(job_id):
            with contextlib.suppress(psutil.Error):
                while task.is_running():
                    for child in task.children(recursive=True):
                        with contextlib.suppress(psutil.Error):
                            if child.name() == "cc1" and "-E" not in child.cmdline():
                                child.suspend()
                                return job_id
                    with contextlib.suppress(psutil.TimeoutExpired):
                        task.wait(0.05)
            pytest.fail("the job ended before it compiled anything")


def tasks_of(job_id):
    """Return the process of gpuwheel that a job of the test cluster runs, if it has started."""
    wanted = {"SLURM_JOB_ID": job_id, "SLURM_CONF": os.environ["SLURM_CONF"]}
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if (process.info["cmdline"] or [""])[-1] == "gpuwheel.build.slurm.node"
        and wanted.items() <= process.as_dict(["environ"], ad_value={})["environ"].items()
    ]


@pytest.fixture
def hanging(project):
    """The build waits in a `sleep` that carries this mark, as long as the project has `hang`."""
    mark = f"600.{uuid.uuid4().int % 10**9}"
    flag = project.parent / "hang"
    flag.touch()
    append_to(
        project / "setup.py",
        f"import os\nif os.path.exists('{flag}'): os.system('sleep {mark}')",
    )
    return mark


def test_sharded_cell_has_the_unsharded_hash_and_compiles_nothing(gpuwheel, project, reference):
    with new_jobs() as submitted:
        result = gpuwheel(*ON_SLURM, "--shards=2")
    cell = result.cells[CPU]
    assert (result.status, cell["status"], result.codes("warning")) == (0, "built", set())
    assert (cell["compiled"], cell["reused"]) == (0, PARTS + 1)
    assert wheel_hash(project) == wheel_hash(reference)
    assert ["shard" in submitted[key] for key in sorted(submitted, key=int)] == [True, True, False]

    with new_jobs() as submitted:
        assert gpuwheel(*ON_SLURM, "--shards=2").cells[CPU]["status"] == "cached"
    assert submitted == {}


@slow
def test_shard_that_is_killed_in_mid_compile_costs_only_time(project, reference):
    with start(*ON_SLURM, "--shards=2") as build:
        run("scancel", "--signal=KILL", stop_a_compiler("shard-2-of-2"))
        result = finish(build)
    cell = result.cells[CPU]
    assert (result.status, cell["status"]) == (0, "built"), result.text
    assert "Shard 2/2 failed" in result.message("slurm-job-lost")
    assert (cell["compiled"], cell["reused"]) == (2, 2)
    assert wheel_hash(project) == wheel_hash(reference)


@slow
def test_cells_build_the_files_that_the_run_began_with(project, reference):
    with start("build", "--on=slurm:closed", "--no-sdist", "--json") as build:
        (job_id,) = wait_for(jobs)
        (project / "part0.c").write_text("not C")
        (project / "gpuwheel.toml").write_text("not TOML")
        (project / "gpuwheel.lock").unlink()
        run("scontrol", "update", f"job={job_id}", "partition=main")
        result = finish(build)
    assert result.status == 0, result.text
    assert wheel_hash(project) == wheel_hash(reference)


@slow
def test_one_shard_alone_makes_no_wheel(gpuwheel, project):
    with new_jobs() as submitted:
        cell = gpuwheel(*ON_SLURM, "--shard=1/2").cells[CPU]
    assert (cell["status"], cell["wheel"], cell["compiled"]) == ("sharded", None, 2)
    assert len(submitted) == 1
    assert all(
        "/shards/" in name for name in wheelhouse_state(project / "wheelhouse") if CPU in name
    )
    assert gpuwheel(*BUILD).cells[CPU]["compiled"] == 2


@slow
def test_cells_that_share_objects_wait_for_the_first(gpuwheel, project):
    append_to(project / "gpuwheel.toml", 'python = ["3.12", "3.13"]')
    result = gpuwheel("build", "--on=slurm", "--jobs=1", "--json")
    assert result.status == 0, result.text
    # Only the source that includes Python.h differs.
    assert sorted(cell["compiled"] for cell in result.cells.values()) == [1, PARTS + 1]
    assert len(result.json["sdists"]) == 1


@slow
def test_second_build_asks_for_what_the_first_took(gpuwheel, project):
    assert gpuwheel(*BUILD).status == 0
    append_to(project / "part0.c", "int more;")
    with new_jobs() as submitted:
        assert gpuwheel("build", "--on=slurm:short", "--no-sdist").status == 0
    (record,) = map(job_record, submitted)
    assert all(text in record for text in ("CPUs/Task=4", "TimeLimit=00:20:00", "Partition=short"))
    assert "MinMemoryNode=2" in record


@slow
def test_failed_compile_reads_as_it_does_here(gpuwheel, project):
    (project / "part0.c").write_text("int broken(void) { return absent; }")
    here = gpuwheel(*BUILD)
    there = gpuwheel(*ON_SLURM, "--shards=2")
    assert "absent" in here.cells[CPU]["reason"]
    assert (there.status, there.findings("error")) == (1, here.findings("error"))
    assert "slurm-job-lost" not in there.codes()
    assert "absent" in Path(there.cells[CPU]["log"]).read_text()


@slow
def test_build_gets_its_secret_and_its_cores_and_slurm_sees_no_secret(project, monkeypatch):
    secret = uuid.uuid4().hex
    monkeypatch.setenv("LICENCE_KEY", secret)
    seen = project.parent / "seen"
    set_in_project('pass-env = ["LICENCE_KEY"]')
    append_to(
        project / "setup.py",
        f"import json, os; json.dump(dict(os.environ), open({str(seen)!r}, 'w'))\n"
        "print('the key is', os.environ['LICENCE_KEY'])",
    )
    with start("build", "--on=slurm:closed", "--jobs=1", "--no-sdist", "--json") as build:
        (job_id,) = wait_for(jobs)
        (srun,) = psutil.Process(build.pid).children()
        assert secret not in json.dumps([srun.cmdline(), srun.environ(), job_record(job_id)])
        run("scontrol", "update", f"job={job_id}", "partition=main")
        result = finish(build)
    variables = json.loads(seen.read_text())
    assert (result.status, variables["LICENCE_KEY"], variables["MAX_JOBS"]) == (0, secret, "1")
    assert "the key is ***" in Path(result.cells[CPU]["log"]).read_text()


def test_interrupted_run_cancels_a_job_that_waits(project):
    with start("build", "--on=slurm:closed", "--shards=2") as build:
        wait_for(lambda: len(jobs("--states=pending")) == 2)
        build.send_signal(signal.SIGINT)
        finish(build)
    assert (build.returncode, jobs()) == (130, {})


@slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_interrupted_run_ends_a_job_that_runs(gpuwheel, project, hanging, how):
    with start(*ON_SLURM) as build:
        wait_for(lambda: sleepers(hanging))
        build.send_signal(how)
        finish(build)
    assert build.returncode == (130 if how == signal.SIGINT else -how)
    wait_for(lambda: not sleepers(hanging) and not jobs(), 30)
    if how == signal.SIGKILL:
        (project.parent / "hang").unlink()
        assert gpuwheel(*ON_SLURM).status == 0


@slow
@pytest.mark.parametrize("ending", ["was cancelled", "reached its time limit"])
def test_job_that_slurm_ends_fails_its_cell(project, hanging, ending):
    with start(*ON_SLURM) as build:
        wait_for(lambda: sleepers(hanging))
        (job_id,) = jobs()
        if ending == "was cancelled":
            run("scancel", job_id)
        else:
            run("scontrol", "update", f"job={job_id}", "TimeLimit=1")
        result = finish(build)
    cell = result.cells[CPU]
    assert (result.status, cell["reason"]) == (1, f"Slurm job {job_id} on localhost {ending}")
    assert ending in Path(cell["log"]).read_text()
    assert sleepers(hanging) == []


@slow
def test_preempted_job_is_submitted_again(project, hanging):
    with start(*ON_SLURM) as build:
        wait_for(lambda: sleepers(hanging))
        (project.parent / "hang").unlink()
        run("srun", "--partition=urgent", "--cpus-per-task=4", "true")
        result = finish(build)
    assert (result.status, result.cells[CPU]["status"]) == (0, "built"), result.text
    assert "was preempted, so the cell was submitted again" in result.message("slurm-job-lost")


@slow
def test_job_that_is_killed_for_memory_is_submitted_again(gpuwheel, project):
    flag = project.parent / "greedy"
    flag.touch()
    greedy = f"os.remove('{flag}'); held = b'x' * 700_000_000; time.sleep(60)"
    append_to(project / "setup.py", f"import os, time\nif os.path.exists('{flag}'): {greedy}")
    append_to(project / "gpuwheel.toml", '[hardware.cpu]\nargs = ["--acctg-freq=task=1"]')
    result = gpuwheel("build", "--on=slurm", "--jobs=2", "--memory=600MiB", "--no-sdist", "--json")
    assert (result.status, result.codes("warning")) == (0, {"out-of-memory"}), result.text
    assert re.findall(r"building \(local, (\d)", result.err)[-1] == "1"


@slow
def test_job_runs_no_more_compilers_than_it_has_memory_for(gpuwheel, project):
    set_in_project('memory-per-job = "1GiB"\nbefore-build = ["false"]')
    result = gpuwheel("build", "--on=slurm", "--jobs=2", "--memory=1500MiB")
    assert "building (local, 1 job)" in result.err


def hide_from_the_node(path):
    """Have each job start in a mount namespace, in which this directory is an empty one."""
    script = f'mount -t tmpfs none {path}; exec "$@"'
    arguments = ["unshare", "--mount", "sh", "-ec", script, "sh"]
    append_to(Path("gpuwheel.toml"), f"[hardware.cpu]\nargs = {json.dumps(arguments)}")


@pytest.mark.parametrize(
    ("hidden", "message"),
    [
        ("cache", "the node localhost does not see the cache"),
        pytest.param("tiny/wheelhouse", "does not see the wheelhouse", marks=slow),
        pytest.param(Path(daemons.__file__).parents[1], "could not start gpuwheel", marks=slow),
    ],
    ids=["cache", "wheelhouse", "gpuwheel"],
)
def test_node_that_shares_too_little_says_what_it_lacks(gpuwheel, project, hidden, message):
    hide_from_the_node(project.parent / hidden)
    result = gpuwheel(*ON_SLURM)
    assert (result.status, message in result.message("build-failed")) == (1, True), result.text
    assert "The nodes need" in result.cells[CPU]["remedy"]


@slow
def test_file_of_the_host_that_differs_on_the_node_is_refused(gpuwheel, project):
    headers = project.parent / "headers"
    headers.mkdir()
    (headers / "site.h").touch()
    set_in_project(f'env = {{ CFLAGS = "-I{headers}" }}')
    hide_from_the_node(headers)
    assert "a file of the host is not as it was" in gpuwheel(*ON_SLURM).message("build-failed")


def test_job_that_slurm_refuses_gives_slurms_reason(gpuwheel, project):
    result = gpuwheel("build", "--on=slurm:absent", "--json")
    assert result.status == 1
    assert "Slurm did not take the job" in result.message("build-failed")
    assert "nvalid partition" in result.message("build-failed")
