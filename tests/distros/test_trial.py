"""What the trial of installed packages makes of modules and programs that really fail."""

import json
import os
import sys
import tarfile
from types import SimpleNamespace

import pytest

from gpuwheel.distros.builds import trial_main
from gpuwheel.distros.builds.trial import judge_trial
from gpuwheel.smoke.distro_archive import has_python_package, repack_as_archive
from helpers import run

NO_LOADS = {"glibc": "2.40", "python": "3.13.0", "results": []}


def try_here(directory, *, modules=(), programs=()):
    """Return the account of a trial on this machine, and the severity of each finding."""
    job = {"libraries": [], "modules": list(modules), "programs": list(map(str, programs))}
    (directory / "job.json").write_text(json.dumps(job))
    env = os.environ | {"PYTHONPATH": str(directory)}
    starts = run(sys.executable, "-P", trial_main.__file__, directory / "job.json", env=env)
    account, findings = judge_trial(job, NO_LOADS, json.loads(starts), "cell")
    return account, [finding.severity for finding in findings]


@pytest.mark.parametrize(
    ("source", "status", "severities"),
    [
        ("x = 1", "loaded", []),
        ("import absent_dependency", "failed", ["error"]),
        ("import ctypes; ctypes.CDLL('libabsent.so.1')", "failed", ["error"]),
        (
            "raise OSError('libcuda.so.1: cannot open shared object file')",
            "not-loaded",
            ["warning"],
        ),
        ("raise RuntimeError('No HIP GPUs are available')", "not-loaded", ["warning"]),
        ("import os; os.kill(os.getpid(), 9)", "not-loaded", ["warning"]),
    ],
)
def test_modules(tmp_path, source, status, severities):
    (tmp_path / "tried.py").write_text(source)
    account, found = try_here(tmp_path, modules=["tried"])
    assert (account.status, found) == (status, severities)
    assert account.modules == (["tried"] if status == "loaded" else [])


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("#!/bin/sh\necho usage; exit 1", "loaded"),
        ("#!/absent/python\n", "failed"),
        (f"#!{sys.executable}\nimport absent_dependency", "failed"),
        ("#!/bin/sh\nexec absent-helper", "failed"),
        ("#!/bin/sh\nkill -9 $$", "not-loaded"),
    ],
)
def test_programs(tmp_path, script, status):
    program = tmp_path / "program"
    program.write_text(script)
    program.chmod(0o755)
    account, _ = try_here(tmp_path, programs=[program])
    assert account.status == status
    assert bool(account.programs) == (status == "loaded")


def test_library_that_does_not_load_is_named_with_its_cause():
    job = {"libraries": [{"path": "/usr/lib/liba.so"}, {"path": "/usr/lib/libb.so"}]}
    results = [{"loaded": True}, {"error": "/usr/lib/libb.so: undefined symbol: hipInit"}]
    starts = {"modules": {}, "programs": {}}
    account, (finding,) = judge_trial(job, NO_LOADS | {"results": results}, starts, "cell")
    assert (account.status, account.libraries) == ("failed", ["usr/lib/liba.so"])
    assert "libb.so cannot start: undefined symbol: hipInit" in finding.message


@pytest.mark.parametrize("libdir", ["usr/lib64", "usr/lib/x86_64-linux-gnu"])
def test_cmake_projects_packages_become_a_prefix_for_its_smoke_tests(tmp_path, libdir):
    root = tmp_path / "root"
    (root / libdir).mkdir(parents=True)
    (root / libdir / "libone.so.1.0").write_text("code")
    (root / libdir / "libone.so.1").symlink_to("libone.so.1.0")
    (root / libdir / "libone.so").symlink_to(f"/{libdir}/libone.so.1")
    (root / libdir / "outside").symlink_to("/etc/passwd")
    with tarfile.open(tmp_path / "package.tar", "w") as package:
        package.add(root / "usr", "usr")
    packages = [tmp_path / "package.tar"]
    artifact = SimpleNamespace(packages=packages, sha256=os.urandom(32).hex())
    assert not has_python_package(artifact)

    with tarfile.open(repack_as_archive(artifact)) as archive:
        assert "usr/lib/outside" not in archive.getnames()
        assert archive.extractfile("usr/lib/libone.so").read() == b"code"
