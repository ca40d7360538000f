"""Run a kit's jobs: install a wheel, and test it on each kind of device that it has code for."""

import hashlib
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import archive, jit, sanitizer
from .environment import PackageSelection, create_environment
from .installed import describe_installation, place_tests
from .job import JIT, SANITIZER, SmokeJob, UnfitError
from .machine import Machine
from .masking import masked_evidence, secrets_in_environment
from .pytest_process import run_tests
from .pythons import run_with_other_python
from .results import SmokeResult
from .verdict import SmokeVerdict

_DISK_IS_FULL = re.compile(
    r"No space left on device|Disk quota exceeded|not enough space on the disk"
)


@dataclass(frozen=True, kw_only=True)
class JobRunner:
    """Runs the jobs of one unpacked kit on this machine."""

    kit: Path
    pip_wheel: Path
    machine: Machine
    timeout: float
    """The limit, in seconds, for one wheel's tests on one device."""

    def run(self, job: SmokeJob, number: int) -> Iterator[SmokeResult]:
        """Yield a result for each device, or one with no device if the job cannot run here.

        `number` is the job's position in the kit's manifest.
        """
        secrets = secrets_in_environment(job.secret_variables)
        for result in self._run_in_scratch(job, number):
            yield SmokeResult.from_json(masked_evidence(result.as_json(), secrets))

    def _run_in_scratch(self, job: SmokeJob, number: int) -> Iterator[SmokeResult]:
        with tempfile.TemporaryDirectory(prefix="gpuwheel-smoke-") as scratch:
            try:
                self.machine.devices_for(job)  # The lack of a GPU says more than that of a Python.
                other_python = self.machine.other_python_for(job)
                if other_python:
                    yield from run_with_other_python(
                        other_python, self.kit, number, job, self.timeout
                    )
                else:
                    yield from self._install_and_test(job, Path(scratch).resolve())
            except UnfitError as error:
                verdict = SmokeVerdict("not-run", str(error))
                yield SmokeResult.of(job, None, self.machine.python, verdict)

    def _install_and_test(self, job: SmokeJob, scratch: Path) -> Iterator[SmokeResult]:
        """Do the steps of a job, raising UnfitError as soon as one shows that it cannot run."""
        python = self.machine.python
        devices = self.machine.devices_for(job)
        if SANITIZER in job.modes:
            sanitizer.find_program()  # Find out before the installation, which takes a while.

        selection = self._select_packages(job)
        try:
            environment = create_environment(
                scratch / "env", selection, self.pip_wheel, link_directories=job.in_own_image
            )
        except subprocess.CalledProcessError as error:
            if _DISK_IS_FULL.search(error.stderr):
                # This says nothing of the wheel, and a failure would block it until withdrawn.
                raise UnfitError(
                    f"the disk of {scratch.parent} is too full to install it"
                ) from None
            verdict = SmokeVerdict("failed", "pip could not install it")
            for device in devices:
                yield SmokeResult.of(job, device, python, verdict, log=error.stderr)
            return

        if job.archive:
            installation = archive.unpack(job, environment.site_packages)
        else:
            installation = describe_installation(selection, environment.site_packages)
        if JIT in job.modes:
            has_ptx = jit.hide_sass(map(Path, installation.files))
            if not has_ptx:
                raise UnfitError("the wheel holds no PTX, so nothing can be compiled by the driver")
        # pytest loads the plugin from this copy.
        shutil.copytree(Path(__file__).parent, environment.site_packages / "gpuwheel_smoke")

        for number, device in enumerate(devices):
            tests = shutil.copytree(self.kit / job.tests, scratch / f"tests{number}")
            placed = place_tests(job, tests, installation)
            run = run_tests(job, device, environment, placed, self.timeout)
            yield SmokeResult.of(
                job, run.device, python, run.verdict, packages=selection.versions, log=run.log
            )

    def _select_packages(self, job: SmokeJob) -> PackageSelection:
        """Check that the wheel is intact, and find everything that it and the tests require."""
        wheel = self.kit / job.wheel
        if _sha256_of(wheel) != job.wheel_sha256:
            raise UnfitError("the kit's wheel is not the one that it was made with")
        offered = [self.kit / path for path in job.packages]
        machine_specific = ["*"] if job.in_own_image else job.machine_specific_packages
        selection = PackageSelection(
            offered, job.optional_packages, machine_specific, job.torch_pattern
        )
        selection.add_wheel(wheel)
        for requirement in job.requires:
            selection.require(requirement)
        if job.in_own_image:
            selection.borrow_the_rest()
        return selection


def _sha256_of(path: Path) -> str:
    # hashlib.file_digest needs Python 3.11.
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
