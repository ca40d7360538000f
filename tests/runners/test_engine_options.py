"""How a request is put to each container engine. No engine is needed."""

import platform
import subprocess
from pathlib import Path

import pytest

from gpuwheel.backends.base.devices import DeviceAccess
from gpuwheel.core.errors import EngineError
from gpuwheel.runners.base import Mount, RunRequest
from gpuwheel.runners.container import connect, container_options
from gpuwheel.runners.engines import ENGINES
from gpuwheel.runners.trial_image import exit_program

BY_HOOK = DeviceAccess(hook_devices=("GPU-a", "GPU-b"), variables=(("CAPABILITIES", "compute"),))
BY_CDI = DeviceAccess(cdi_devices=("nvidia.com/gpu=0", "nvidia.com/gpu=2"))
AMD = DeviceAccess(nodes=("/dev/kfd", "/dev/dri/renderD129"), groups=(44,), unconfined=True)
AMD_NODES = [
    "--device=/dev/kfd",
    "--device=/dev/dri/renderD129",
    "--security-opt=seccomp=unconfined",
]


@pytest.mark.parametrize(
    ("engine", "access", "expected"),
    [
        ("docker", BY_HOOK, ['--gpus="device=GPU-a,GPU-b"', "--env=CAPABILITIES=compute"]),
        ("podman", BY_CDI, ["--device=nvidia.com/gpu=0", "--device=nvidia.com/gpu=2"]),
        ("docker", AMD, [*AMD_NODES, "--group-add=44"]),
        ("podman", AMD, [*AMD_NODES, "--group-add=keep-groups"]),
        ("docker", DeviceAccess(), []),
    ],
)
def test_each_vendors_devices_are_passed_through(engine, access, expected):
    assert ENGINES[engine].can_give(access)
    assert ENGINES[engine].device_options(access) == expected


def test_podman_is_not_given_the_option_that_it_would_ignore():
    assert not ENGINES["podman"].can_give(BY_HOOK)


@pytest.mark.parametrize("engine", ENGINES.values(), ids=ENGINES)
def test_container_is_cut_off_and_secrets_are_only_named(engine):
    request = RunRequest(secrets={"KEY": "sesame"}, mounts=(Mount(Path("/cache"), "/opt/tools"),))
    options = container_options(request, engine)
    expected = {
        "--network=none",
        "--env=HTTPS_PROXY=",
        "--env=KEY",
        "--volume=/cache:/opt/tools:ro",
    }
    assert expected <= set(options)
    assert "sesame" not in " ".join(options)


def test_container_with_the_network_keeps_its_proxies():
    options = container_options(RunRequest(network=True), ENGINES["docker"])
    assert "--network=host" in options
    assert "proxy" not in " ".join(options).lower()


def test_auto_names_every_engine_that_does_not_answer(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    expected = "docker does not answer: it is not installed; podman does not answer"
    with pytest.raises(EngineError, match=expected), connect("auto"):
        pass


def test_trial_images_program_succeeds(tmp_path):
    program = tmp_path / "true"
    program.write_bytes(exit_program(platform.machine()))
    program.chmod(0o755)
    assert subprocess.call([program]) == 0
