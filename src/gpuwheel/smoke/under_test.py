"""A cell's artifact that is to be tested, and the job that describes it to a kit."""

import functools
import platform
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging import tags

from gpuwheel import backends
from gpuwheel.backends.base.build import VendorWheel
from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.compatibility import choose_image
from gpuwheel.backends.ranges import meets
from gpuwheel.core.files import sha256_of
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.matrix.cell import Cell, VersionCombination
from gpuwheel.matrix.torch_axis import IndexedTorch, Nightly, nightly_of, version_pattern
from gpuwheel.project.smoke_tests import SmokeFiles
from gpuwheel.smoke import archive_wheel, distro_archive, distro_wheel
from gpuwheel.smoke.carried import ready_made_checks
from gpuwheel.smoke.machines import machine_specific_packages, optional_packages
from gpuwheel.smoke.payload.environment import allows_python
from gpuwheel.smoke.payload.job import CellFacts, SmokeJob
from gpuwheel.wheelhouse.directories import Artifact
from gpuwheel.wheelhouse.records import ArtifactKind

_PYTEST = "pytest>=8"


@dataclass(frozen=True, kw_only=True)
class WheelUnderTest:
    """One cell's artifact, with the settings for testing it."""

    cell: Cell
    artifact: Artifact
    """What users get for the cell: its own wheel or archive, a bundle, or a distro's packages."""
    smoke_files: SmokeFiles
    declared_operations: tuple[str, ...]
    """The operations that any cell of the matrix promises."""
    modes: tuple[str, ...]
    secret_variables: tuple[str, ...] = ()
    """The variables that `pass-env` names for any cell. Tests can see them all."""
    only_chip: Target | None = None
    """The one kind of GPU to test on, where a job is scheduled for each kind."""
    pair: VersionCombination = field(default_factory=VersionCombination)
    """The Python and the PyTorch to test with, as far as the matrix names them."""

    def for_each_pair(self) -> list["WheelUnderTest"]:
        """Return one of these for each combination of `test-python` and `test-torch`."""
        # A distro's package is made for the distro's own Python and PyTorch.
        pairs = () if self.artifact.is_distro_package else self.cell.tested_pairs
        return [replace(self, pair=pair) for pair in pairs] or [self]

    @property
    def torch(self) -> IndexedTorch | None:
        """The pair's PyTorch. For the cell's own nightly, that is the one which built the wheel."""
        if self.pair.torch and self.pair.torch == self.cell.nightly:
            return self.own_nightly
        return self.pair.torch

    @property
    def own_nightly(self) -> Nightly | None:
        """The nightly that built the wheel, if the cell is for one."""
        if not self.cell.nightly:
            return None
        return nightly_of(self.built_with_torch or "") or self.cell.nightly

    @property
    def built_with_torch(self) -> str | None:
        """The whole version of the PyTorch that the wheel was built against, if it is recorded."""
        return self.artifact.record.toolchain.get("torch")

    @property
    def needs_own_image(self) -> bool:
        """Whether the wheel works only with the PyTorch of the image that built it."""
        return self.cell.uses_images_torch and not self.artifact.is_distro_package

    @functools.cached_property
    def wheel(self) -> Path:
        """The file that the kit installs."""
        if self._is_packaged_archive:
            archive = distro_archive.repack_as_archive(self.artifact)
            return archive_wheel.wrap_in_wheel(self.artifact, archive, [])
        if self.artifact.is_distro_package:
            return distro_wheel.repack_as_wheel(self.artifact)
        if self._is_archive:
            return archive_wheel.wrap_in_wheel(
                self.artifact, self.artifact.path, self._vendor_wheels
            )
        return self.artifact.path

    @property
    def _is_archive(self) -> bool:
        return self.artifact.kind is ArtifactKind.ARCHIVE

    @functools.cached_property
    def _is_packaged_archive(self) -> bool:
        """Whether it is a distro's packages of a project that has no Python package."""
        is_distros = self.artifact.is_distro_package
        return is_distros and not distro_archive.has_python_package(self.artifact)

    @functools.cached_property
    def _vendor_wheels(self) -> list[VendorWheel]:
        """What stands in for the toolkit that an archive's users have. A wheel names its own."""
        return archive_wheel.vendor_wheels_for(self.artifact, self.cell) if self._is_archive else []

    @property
    def build_python(self) -> str:
        """The Python that built the wheel, as in "3.12", or "3.13t" if it is free-threaded."""
        version = self.artifact.record.toolchain["python"].rpartition(".")[0]
        is_free_threaded = WheelName.parse(self.wheel.name).abi.endswith("t")
        return f"{version}t" if is_free_threaded else version

    @property
    def test_requirements(self) -> list[str]:
        """What the tests require. A ready-made check is named after the package that it needs."""
        settings = self.cell.settings
        named = ["torch"] if self.torch else []
        return [_PYTEST, *settings.smoke_requires, *settings.smoke_checks, *named]

    def suits_this_python(self) -> bool:
        """Tell whether this version of Python can install the wheel, given the right platform."""
        supported = {
            *tags.cpython_tags(platforms=["any"]),
            *tags.compatible_tags(platforms=["any"]),
        }
        wheel_tags = WheelName.parse(self.wheel.name).tags
        fits = any(tags.Tag(tag.interpreter, tag.abi, "any") in supported for tag in wheel_tags)
        return fits and allows_python(self.wheel, platform.python_version())

    @functools.cached_property
    def job(self) -> SmokeJob:
        """The job as a kit holds it, except for `packages`, which depends on the test machine."""
        cell = self.cell
        settings = cell.settings
        record = self.artifact.record
        backend = backends.get(cell.backend)
        is_repacked = self.artifact.is_distro_package and not self._is_packaged_archive
        has_prefix = self._is_archive or self._is_packaged_archive
        pytest_settings = self.smoke_files.settings

        bundle_libraries = list(record.prebuilt)
        for member in record.members.values():
            bundle_libraries += member.libraries
        cell_libraries = record.members[cell.id].libraries if cell.id in record.members else []

        return SmokeJob(
            cell=CellFacts(**{**cell.summary(), "version": record.cell["version"]}),
            file=self.artifact.path.name,
            sha256=self.artifact.sha256,
            content_digest=self.artifact.content_digest,
            installed_digest=self.artifact.installed_digest,
            needs_gpu=backend.has_gpu,
            operations_by_arch=self._operations_by_arch(),
            only_arch=self.only_chip.chip_name if self.only_chip else None,
            modes=list(self.modes),
            supported_modes=list(backend.devices.smoke_modes),
            python=self.pair.python,
            torch_pattern=version_pattern(self.torch) if self.torch else None,
            combination=str(replace(self.pair, torch=self.torch)),
            wheel=f"wheels/{cell.id}/{self.wheel.name}",
            wheel_sha256=self.artifact.sha256 if self.artifact.is_wheel else sha256_of(self.wheel),
            requires=self.test_requirements,
            optional_packages=optional_packages(),
            machine_specific_packages=machine_specific_packages(),
            in_own_image=self.needs_own_image,
            library_directory=distro_wheel.LIBRARY_DIRECTORY if is_repacked else None,
            archive=archive_wheel.ARCHIVE_PATH if has_prefix else None,
            vendor_directories=[
                directory
                for wheel in self._vendor_wheels
                for directory in wheel.library_directories
            ],
            tests=f"tests/{cell.id}",
            tests_digest=self.smoke_files.digest(cell),
            test_paths=list(settings.smoke),
            source_packages=list(self.smoke_files.source_packages),
            pytest_settings=pytest_settings.file if pytest_settings else None,
            python_files=pytest_settings.python_files if pytest_settings else [],
            pytest_arguments=[
                *settings.smoke_args,
                *settings.smoke,
                *ready_made_checks(settings.smoke_checks),
            ],
            env={name: value for name, value in settings.smoke_env.items() if value},
            secret_variables=list(self.secret_variables),
            declared_operations=list(self.declared_operations),
            bundle_libraries=[Path(library).name for library in bundle_libraries],
            cell_libraries=[Path(library).name for library in cell_libraries],
        )

    def test_files(self) -> dict[str, Path | bytes]:
        """Return the files that pytest needs, by their paths in the kit's test directory.

        The project's are the very bytes that the job's digest names, even if they have been edited
        while the job waited for its turn.
        """
        checks = ready_made_checks(self.cell.settings.smoke_checks)
        return {**self.smoke_files.settings_file, **self.smoke_files.tests, **checks}

    def _operations_by_arch(self) -> dict[str, list[str]]:
        """Return each GPU architecture that the wheel has code for, with its operations to test."""
        if self.only_chip:
            chips = [self.only_chip]
        else:
            known_chips = backends.get(self.cell.backend).targets.known_chips()
            chips = [*known_chips, *(gpu.chip for gpu in self.cell.gpus)]
        operations = {}
        for chip in chips:
            image = choose_image(chip, self.cell.targets).image
            if image:
                operations[chip.chip_name] = self._operations_on(chip, image)
        return operations

    def _operations_on(self, chip: Target, image: Target) -> list[str]:
        """Return the operations to test on a GPU that would load this image.

        A promised GPU is tested for the operations that are promised on it. Any other is tested
        for the operations whose required instructions the image has.
        """
        is_promised = any(gpu.chip == chip for gpu in self.cell.gpus)
        names = []
        for operation in self.cell.ops:
            if is_promised:
                applies = any(gpu.chip == chip for gpu in operation.gpus)
            else:
                requirements = operation.requires or [image]
                applies = any(meets(image, requirement) for requirement in requirements)
            if applies:
                names.append(operation.name)
        return names
