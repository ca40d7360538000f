"""Lay out a wheel and some of its requirements under one prefix, as an installer would."""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpuwheel.binaries.distribution import read_distribution
from gpuwheel.checks.loading.installed_paths import installed_path
from gpuwheel.core.platforms import Arch
from gpuwheel.toolchains.load_files import ResolvedPackage, unpacked_package
from gpuwheel.toolchains.toolchain import Toolchain
from gpuwheel.wheelhouse import archives, packing


class TrialInstallation:
    """A prefix that holds the wheel or archive, and gets its requirements as they are needed."""

    def __init__(self, directory: Path, wheel: Path, toolchain: Toolchain) -> None:
        self.prefix = directory / "prefix"
        self.site_packages = self.prefix / f"lib/python{toolchain.request.python}/site-packages"
        self.packages: dict[str, ResolvedPackage] = {}
        """The requirements that have been added, by name."""
        self.shared_objects: dict[str, Path] = {}
        """The libraries of those requirements, by file name."""
        self._toolchain = toolchain

        if wheel.suffix != ".whl":
            archives.unpack(wheel, self.site_packages)
            return
        tree = directory / "wheel"
        packing.unpack(wheel, tree)
        for file in [path for path in tree.rglob("*") if path.is_file()]:
            target = self.path_of(file.relative_to(tree).as_posix())
            target.parent.mkdir(parents=True, exist_ok=True)
            file.rename(target)

    def path_of(self, path_in_wheel: str) -> Path:
        """Return where one of the wheel's files is installed."""
        return Path(os.path.normpath(self.site_packages / installed_path(path_in_wheel)))

    def add(self, names: Iterable[str], resolved: Mapping[str, ResolvedPackage]) -> None:
        """Add those of the resolved packages that are named, and all that they require."""
        pending = list(names)
        while pending:
            name = pending.pop()
            if name in self.packages or name not in resolved:
                continue
            self.packages[name] = resolved[name]
            prefix = unpacked_package(resolved[name], self._toolchain)
            self._link_in(prefix)
            pending += _required_names(prefix)

    def _link_in(self, source_prefix: Path) -> None:
        """Add a package's files. Its own prefix may be laid out for another version of Python."""
        (source_site,) = source_prefix.glob("lib/*/site-packages")
        for parent, _, names in os.walk(source_prefix):
            source = Path(parent)
            if source.is_relative_to(source_site):
                target = self.site_packages / source.relative_to(source_site)
            else:
                target = self.prefix / source.relative_to(source_prefix)
            for name in names:
                _link_or_copy(source / name, target / name)
                if ".so" in name:
                    self.shared_objects[name] = target / name


def _link_or_copy(source: Path, target: Path) -> None:
    """Give a file a second name, unless that is taken. Across file systems this copies it.

    A symbolic link would not do, since code that resolves its own path must find its neighbours.
    """
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        shutil.copy(source, target)


def requirements_on(python: str, arch: Arch, texts: Iterable[str]) -> list[Requirement]:
    """Return the requirements that hold for this CPython and processor, with no extra."""
    version = python.removesuffix("t")
    environment = {
        "python_version": version,
        "python_full_version": f"{version}.99",
        "platform_machine": arch,
        "extra": "",
    }
    requirements = []
    for requirement in _parsed(texts):
        if not requirement.marker or requirement.marker.evaluate(environment):
            requirement.marker = None
            requirements.append(requirement)
    return requirements


def _required_names(prefix: Path) -> list[str]:
    """Name what a package may require. The resolver has already left out what does not apply."""
    (metadata,) = prefix.glob("lib/*/site-packages/*.dist-info/METADATA")
    texts = read_distribution(metadata.read_bytes()).requirements
    return [canonicalize_name(requirement.name) for requirement in _parsed(texts)]


def _parsed(texts: Iterable[str]) -> list[Requirement]:
    requirements = []
    for text in texts:
        try:
            requirements.append(Requirement(text))
        except InvalidRequirement:
            continue  # Old releases have requirements in forms that no longer parse.
    return requirements
