"""The same kit here, in a container, over ssh and by Slurm."""

import signal
import subprocess
import sys
import uuid

import psutil
import pytest

import daemons
from gpuwheel.runners.slurm.environment import srun_environment
from gpuwheel.smoke.places.ssh import SshPlace
from helpers import CPU, CU128, CU130, append_to, run, sleepers, wait_for

system = pytest.mark.system
engine = pytest.mark.engine
OTHER_PLACES = [
    pytest.param("docker", marks=engine),
    pytest.param("podman", marks=engine),
    pytest.param("ssh", marks=system),
    pytest.param("slurm", marks=system),
]


@pytest.fixture
def ssh(tmp_path_factory, monkeypatch):
    with daemons.sshd(tmp_path_factory.mktemp("ssh")) as (address, client, _):
        monkeypatch.setenv("GPUWHEEL_SSH", client)
        yield address + sys.executable


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with daemons.slurm(tmp_path_factory.mktemp("slurm")) as env:
        yield env


@pytest.fixture
def slurm(cluster, monkeypatch):
    for name, value in cluster.items():
        monkeypatch.setenv(name, value)
    yield "slurm"
    wait_for(lambda: not run("squeue", "--noheader"), 60)


@pytest.fixture
def place(request):
    """The value of --on for the place that the test is parametrized with."""
    has_daemon = request.param in ("ssh", "slurm")
    return request.getfixturevalue(request.param) if has_daemon else request.param


@pytest.fixture
def hanging(only_test):
    """The tests wait in a `sleep` that carries this mark."""
    mark = f"600.{uuid.uuid4().int % 10**9}"
    only_test(f"import subprocess; subprocess.run(['sleep', '{mark}'])")
    return mark


def start_smoke(*args):
    command = [sys.executable, "-m", "gpuwheel", "smoke", *args]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("place", OTHER_PLACES, indirect=True)
def test_cpu_cell_passes_and_is_fit_for_release(gpuwheel, ltgemm_cpu, place):
    result = gpuwheel("smoke", "--on", place, "--json")
    assert (result.status, result.results[CPU]["status"]) == (0, "passed"), result.text
    assert gpuwheel("gate", "--only", CPU).status == 0


@pytest.mark.parametrize("place", OTHER_PLACES, indirect=True)
def test_cuda_cell_is_not_run_without_a_gpu(gpuwheel, demo, place):
    result = gpuwheel("smoke", "--on", place, "--only", CU130, "--json")
    assert "smoke-not-run" in result.codes("note")
    # Slurm gets no job at all, since no [hardware] table names a GPU.
    assert result.results.get(CU130, {"status": "not-run"})["status"] == "not-run"


@pytest.mark.parametrize(
    "place", [pytest.param("local", marks=pytest.mark.toolchain), *OTHER_PLACES], indirect=True
)
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_interrupted_run_ends_its_job(demo, hanging, place, how):
    with start_smoke("--on", place, "--only", CPU) as smoke:
        wait_for(lambda: sleepers(hanging))
        smoke.send_signal(how)
    assert smoke.returncode == (130 if how == signal.SIGINT else -how)
    wait_for(lambda: not sleepers(hanging), 20)
    assert not (demo / "wheelhouse" / CPU / "evidence").exists()


@system
def test_hang_over_ssh_is_that_jobs_result(gpuwheel, hanging, ssh):
    result = gpuwheel("smoke", "--on", ssh, "--timeout=6", "--json")
    assert (result.results[CPU]["status"], sleepers(hanging)) == ("failed", [])
    assert "hung" in result.message("smoke-failed")
    assert "no NVIDIA driver" in result.results[CU130]["reason"]


@system
def test_lost_connection_is_that_jobs_result(demo, hanging, ssh):
    with start_smoke("--on", ssh) as smoke:
        wait_for(lambda: sleepers(hanging))
        (client,) = psutil.Process(smoke.pid).children()
        client.kill()
        printed = smoke.stdout.read()
    assert (smoke.returncode, "was lost" in printed, CU130 in printed) == (1, True, True)
    wait_for(lambda: not sleepers(hanging), 20)


@system
def test_host_that_cannot_start_the_tests_stops_no_other(gpuwheel, only_test, ssh):
    only_test("pass")
    result = gpuwheel("smoke", "--on", f"{ssh}-absent", "--on", ssh, "--only", CPU, "--json")
    assert (result.status, result.results[CPU]["status"]) == (1, "passed")
    assert "did not start the tests" in result.message("smoke-not-run")


@pytest.mark.parametrize(
    ("url", "destination", "port", "python"),
    [
        ("ssh://box", "box", None, "python3"),
        ("ssh://me@box:2222/opt/venv/bin/python", "me@box", 2222, "/opt/venv/bin/python"),
        ("ssh://[::1]/~/venv/bin/python", "::1", None, "~/venv/bin/python"),
        ("ssh://box/C:/Python/python.exe", "box", None, "C:/Python/python.exe"),
    ],
)
def test_ssh_url_names_the_host_and_its_python(url, destination, port, python):
    place = SshPlace.parse(url)
    assert (place.destination, place.port, place.python) == (destination, port, python)


@pytest.mark.parametrize(
    "where",
    [
        "ssh://-oProxyCommand=x",
        "ssh://",
        "ssh://a:b",
        "ssh://a/$(id)",
        "ssh://a:b@c",
        "slrum",
        "slurm:",
    ],
)
def test_bad_place_is_refused(gpuwheel, demo, where):
    assert gpuwheel("smoke", "--on", where).status == 2


@system
def test_slurm_has_one_job_for_each_artifact_and_gpu(
    gpuwheel, demo, only_test, driver, slurm, monkeypatch
):
    only_test(
        "time.sleep(600 * (gpuwheel_cell.version == '12.8')); env = os.environ;"
        "gpuwheel_route(env['SLURM_JOB_PARTITION'] + env.get('SLURM_GPUS_ON_NODE', ''))"
    )
    driver(sm="80,90")
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    append_to(
        demo / "gpuwheel.toml",
        """
        [hardware.H100]
        partition = "gpus"
        gres = "gpu:h100:1"
        [hardware.sm_80]
        constraint = "sm_80"
        gres = ""
        match = { cuda = 13 }
        [hardware.T4]
        constraint = "sm_75"
        match = { cuda = 13 }
        [hardware.B200]
        match = { cuda = 13 }
        """,
    )
    only = [f"--only={cell}" for cell in (CPU, CU128, CU130)]
    result = gpuwheel("smoke", "--on=slurm", "--timeout=15", *only, "--json")
    ran = {
        (each["cell"], each["device"]["arch"]): (each["status"], each["ops"]["int_mm"]["routes"])
        for each in result.json["results"]
        if each["device"]
    }
    assert ran == {
        (CPU, "x86_64"): ("passed", ["main"]),
        (CU128, "sm_90"): ("failed", []),
        (CU130, "sm_80"): ("simulated", ["main"]),
        (CU130, "sm_90"): ("simulated", ["gpus1"]),
    }
    errors = "\n".join(finding["message"] for finding in result.findings("error"))
    assert all(text in errors for text in ("hung", "Invalid feature", "the job is for sm_100"))


@system
@pytest.mark.parametrize("inside_a_job", [False, True], ids=["login node", "inside a job"])
def test_slurm_keeps_the_sites_defaults_and_uses_its_grant(
    gpuwheel, demo, only_test, driver, slurm, monkeypatch, inside_a_job
):
    only_test("gpuwheel_route(os.environ['SLURM_JOB_PARTITION'] + os.environ['SLURM_STEP_GPUS'])")
    driver(sm="80,90")
    append_to(demo / "gpuwheel.toml", "[hardware.H100]\n[hardware.A100]\n")
    variables = {"SLURM_PARTITION": "gpus", "SLURM_GRES": "gpu:h100:1", "SLURM_LABELIO": "1"}
    variables |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "NVIDIA_VISIBLE_DEVICES": "none"}
    if inside_a_job:
        variables |= {"SLURM_JOB_ID": "4711", "SLURM_MEM_PER_NODE": "999999"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = gpuwheel("smoke", "--on=slurm", "--only", CU130, "--json")
    (ran,) = [each for each in result.json["results"] if each["device"]]
    assert (ran["device"]["arch"], ran["ops"]["int_mm"]["routes"]) == ("sm_90", ["gpus1"])
    # The node has an A100 too, but that job was granted the H100.
    assert "the job is for sm_80, not Stand-in 90" in result.message("smoke-not-run")


@system
def test_partition_on_the_command_line_wins(gpuwheel, demo, only_test, slurm):
    only_test("gpuwheel_route(os.environ['SLURM_JOB_PARTITION'])")
    append_to(demo / "gpuwheel.toml", '[hardware.cpu]\npartition = "closed"')
    result = gpuwheel("smoke", "--on=slurm:gpus", "--only", CPU, "--json")
    assert result.results[CPU]["ops"]["int_mm"]["routes"] == ["gpus"]


def test_a_default_for_sbatch_serves_where_srun_has_none():
    site = {"SBATCH_ACCOUNT": "lab", "SBATCH_QOS": "long", "SLURM_QOS": "short"}
    site |= {"SRUN_CPUS_PER_TASK": "4", "SLURM_MEM_PER_CPU": "2G"}
    assert srun_environment(site) == {**site, "SLURM_ACCOUNT": "lab"}


@system
def test_interrupted_run_cancels_a_job_that_waits(demo, slurm):
    append_to(demo / "gpuwheel.toml", '[hardware.cpu]\npartition = "closed"')
    with start_smoke("--on=slurm", "--only", CPU) as smoke:
        wait_for(lambda: "PENDING" in run("squeue", "--format=%T"))
        smoke.terminate()
    assert (smoke.returncode, run("squeue", "--noheader")) == (130, "")


@engine
def test_container_has_no_network_and_no_compiler(gpuwheel, demo, only_test):
    only_test(
        "import shutil; assert not shutil.which('gcc');"
        f"assert not os.path.exists({str(demo)!r}) and 'eth0' not in os.listdir('/sys/class/net')"
    )
    assert gpuwheel("smoke", "--on=docker", "--only", CPU).status == 0
    assert run("docker", "ps", "-aq", "--filter=label=gpuwheel.job") == ""


@engine
def test_engine_that_cannot_pass_the_gpu_through_says_so(gpuwheel, demo, driver):
    driver()
    result = gpuwheel("smoke", "--on=docker", "--only", CU130, "--json")
    assert "docker cannot give a container Stand-in 90" in result.message("smoke-not-run")


@pytest.mark.parametrize("name", ["H1000", "Ampere;Hopper"])
def test_hardware_is_named_by_one_gpu(plan, name):
    result = plan(f'[[build]]\ncpu = true\n[hardware."{name}"]')
    assert (result.status, result.findings()[0]["line"]) == (2, 4)
