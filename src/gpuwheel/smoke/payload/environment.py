"""Make a fresh virtual environment with the wheel under test installed, using no network."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import sys_tags
from packaging.utils import canonicalize_name, parse_wheel_filename

from .job import UnfitError
from .machine import package_matches

_PYTHON_MINOR = f"{sys.version_info.major}.{sys.version_info.minor}"
_PYTHON = f"{_PYTHON_MINOR}.{sys.version_info.micro}"


class PackageSelection:
    """The packages to put into the environment.

    A requirement is met from the kit's wheels if possible, and otherwise borrowed from the packages
    of the Python that runs the kit. The first choice for a name stands, since gpuwheel has already
    resolved the kit's wheels against each other.
    """

    def __init__(
        self,
        offered: Sequence[Path],
        optional: Sequence[str],
        machine_specific: Sequence[str] = (),
        torch_pattern: str | None = None,
    ) -> None:
        """Choose among the `offered` wheels.

        What matches a glob in `optional` may be absent. What matches one in `machine_specific` is
        borrowed if possible, even though it is offered. PyTorch's version must match its pattern.
        """
        self.wheels: list[Path] = []
        """The wheels to install. The first is the one under test."""
        self.borrowed: list[metadata.Distribution] = []
        self.versions: dict[str, str] = {}
        """What was chosen for each package, in the words of the evidence."""
        self.runtime_names: set[str] = set()
        """The wheel's package and its dependencies, without what only the tests require."""
        self._offered = offered
        self._optional = optional
        self._machine_specific = machine_specific
        self._torch_pattern = torch_pattern
        self._dependencies: dict[str, list[str]] = {}
        self._followed_extras: set[tuple[str, str]] = set()

    def add_wheel(self, wheel: Path) -> None:
        """Add the wheel under test, with its dependencies."""
        if not _installs_here(wheel):
            raise UnfitError(f"{wheel.name} does not install on this Python {_PYTHON} and system")
        self.require(self._take_wheel(wheel))
        self.runtime_names = set(self.versions)

    def require(self, text: str, extra: str = "") -> None:
        """Meet a requirement and its dependencies. `extra` is the one through which it came."""
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
            return
        name = canonicalize_name(requirement.name)
        if name not in self.versions:
            self._choose(name, requirement)
        for wanted_extra in ["", *sorted(requirement.extras)]:
            if (name, wanted_extra) in self._followed_extras:
                continue
            self._followed_extras.add((name, wanted_extra))
            for dependency in self._dependencies.get(name, []):
                self.require(dependency, wanted_extra)

    def borrow_the_rest(self) -> None:
        """Borrow every other package of this Python, but for pytest's plugins.

        An image's PyTorch may use packages that it does not declare, and its users have them all.
        """
        seen = set(self.versions)
        for distribution in metadata.distributions():
            name = canonicalize_name(distribution.metadata["Name"] or "")
            if name not in seen and not distribution.entry_points.select(group="pytest11"):
                self.borrowed.append(distribution)
            seen.add(name)

    def _choose(self, name: str, requirement: Requirement) -> None:
        """Decide where one package comes from, or raise UnfitError if it cannot be had."""
        wheel = self._newest_offered(name, requirement.specifier)
        if wheel and not package_matches(name, self._machine_specific):
            self._take_wheel(wheel)
            return
        installed = list(metadata.distributions(name=name))
        for distribution in installed:
            if self._allows(name, requirement.specifier, distribution.version):
                self.borrowed.append(distribution)
                self.versions[name] = f"{distribution.version} (this machine's)"
                self._dependencies[name] = distribution.requires or []
                return
        if wheel:
            self._take_wheel(wheel)
            return
        if name == "torch" and self._torch_pattern:
            own = installed[0].version if installed else "none"
            raise UnfitError(
                f"the kit does not carry that PyTorch, and this Python {_PYTHON} has {own}; run "
                "the kit with a Python that has it, or make the kit with --self-contained"
            )
        if not package_matches(name, self._optional):
            raise UnfitError(
                f"neither the kit nor this Python {_PYTHON} has {requirement}; install it, or make "
                f"the kit with --python {_PYTHON_MINOR} --self-contained"
            )
        # The system's toolkit may serve instead. If it does not, the tests will show that.
        self.versions[name] = "absent"

    def _allows(self, name: str, specifier: SpecifierSet, version: str) -> bool:
        pattern = self._torch_pattern if name == "torch" else None
        if pattern and not re.fullmatch(pattern, version):
            return False
        return specifier.contains(version, prereleases=True)

    def _newest_offered(self, name: str, specifier: SpecifierSet) -> Path | None:
        """Return the kit's newest wheel of a package that is allowed and installs here."""
        candidates = []
        for wheel in self._offered:
            wheel_name, version, _build, _tags = parse_wheel_filename(wheel.name)
            allowed = wheel_name == name and self._allows(name, specifier, str(version))
            if allowed and _installs_here(wheel):
                candidates.append((version, wheel))
        return max(candidates)[1] if candidates else None

    def _take_wheel(self, wheel: Path) -> str:
        """Add a wheel without its dependencies, and return its package's name."""
        name, version, _build, _tags = parse_wheel_filename(wheel.name)
        self.wheels.append(wheel)
        self.versions[name] = str(version)
        self._dependencies[name] = read_wheel_metadata(wheel).get("requires_dist", [])
        return name


@dataclass(frozen=True)
class VirtualEnvironment:
    """An environment in which the tests run."""

    python: Path
    site_packages: Path


def create_environment(
    directory: Path, selection: PackageSelection, pip_wheel: Path, *, link_directories: bool = False
) -> VirtualEnvironment:
    """Create an environment with the selected packages. Raise CalledProcessError if pip fails.

    `link_directories` suits borrowed packages that no wheel installed, such as an image's PyTorch.
    """
    if sys.platform == "win32":
        venv.create(directory, symlinks=False)
        python = directory / "Scripts/python.exe"
        scheme = "nt"
    else:
        venv.create(directory, symlinks=True)
        python = directory / "bin/python"
        scheme = "posix_prefix"
    if "venv" in sysconfig.get_scheme_names():  # From Python 3.11 on.
        scheme = "venv"
    site_packages = Path(sysconfig.get_path("purelib", scheme, {"base": str(directory)}))

    under_test, *others = selection.wheels
    own_files = set(installed_names(under_test))
    if all(own_files.isdisjoint(installed_names(other)) for other in others):
        _install(python, pip_wheel, selection.wheels)
    else:
        # Another package has some of the same files, and must not replace the wheel's.
        _install(python, pip_wheel, others)
        _install(python, pip_wheel, [under_test])
    if link_directories:
        _link_top_level(selection.borrowed, site_packages)
    _link_distributions(selection.borrowed, site_packages)
    return VirtualEnvironment(python, site_packages)


def _install(python: Path, pip_wheel: Path, wheels: Sequence[Path]) -> None:
    """Install exactly these files, whatever this machine's configuration tells pip to do."""
    pip = [str(python), "-I", str(pip_wheel / "pip"), "--isolated", "--disable-pip-version-check"]
    install = ["install", "--no-index", "--no-deps", "--no-compile", "--no-cache-dir"]
    # Even with --isolated, pip reads the system's files unless it is given this one.
    env = os.environ | {"PIP_CONFIG_FILE": os.devnull}
    subprocess.run(
        [*pip, *install, *wheels], env=env, check=True, capture_output=True, errors="replace"
    )


def installed_names(wheel: Path) -> list[str]:
    """Return the paths in site-packages of a wheel's files, without its metadata."""
    with zipfile.ZipFile(wheel) as archive:
        members = archive.namelist()
    names = [re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", member) for member in members]
    return [name for name in names if not re.match(r"[^/]+\.(dist-info|data)/|.*/$", name)]


def read_wheel_metadata(wheel: Path) -> RawMetadata:
    """Read the METADATA file of a wheel."""
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if name.count("/") == 1 and name.endswith(".dist-info/METADATA"):
                fields, _unparsed = parse_email(archive.read(name))
                return fields
    raise UnfitError(f"{wheel.name} has no METADATA file")


def allows_python(wheel: Path, version: str) -> bool:
    """Tell whether a wheel's Requires-Python admits this version of Python."""
    specifier = SpecifierSet(read_wheel_metadata(wheel).get("requires_python", ""))
    return specifier.contains(version, prereleases=True)


def _installs_here(wheel: Path) -> bool:
    """Tell whether a wheel's tags and Requires-Python suit the Python that runs the kit."""
    _name, _version, _build, tags = parse_wheel_filename(wheel.name)
    return not tags.isdisjoint(sys_tags()) and allows_python(wheel, _PYTHON)


def _link_top_level(distributions: Iterable[metadata.Distribution], site_packages: Path) -> None:
    """Link whole directories, from which an RPATH still leads out to the machine's own files."""
    for distribution in distributions:
        names = {file.parts[0] for file in distribution.files or ()}
        names.update((distribution.read_text("top_level.txt") or "").split())
        for name in names - {"..", "/", "__pycache__"}:
            source = Path(str(distribution.locate_file(name)))
            link = site_packages / name
            if source.is_dir() and not link.exists():
                link.symlink_to(source)


def _link_distributions(
    distributions: Iterable[metadata.Distribution], site_packages: Path
) -> None:
    """Link installed packages into the environment.

    They are linked file by file, so that an RPATH into site-packages works and no other package of
    the machine comes along.
    """
    for distribution in distributions:
        for file in distribution.files or ():
            link = site_packages / file
            if ".." in file.parts or link.is_symlink() or link.exists():
                continue
            if (site_packages / file.parts[0]).is_symlink():
                continue  # That is the machine's own directory, which must not be written to.
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                link.symlink_to(str(file.locate()))
            except OSError:  # On Windows, making a link takes a privilege.
                shutil.copyfile(str(file.locate()), link)
