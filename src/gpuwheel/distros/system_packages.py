"""Name a distro's packages for the ordinary libraries and programs that a project's build needs.

Those are what its CMake files require or link, what the matrix takes from conda-forge, and what a
build has linked. A toolkit's libraries and Python packages are dealt with in `names`.
"""

import re
from dataclasses import dataclass
from typing import Any

from gpuwheel.core.findings import Finding
from gpuwheel.core.library_names import LibraryName
from gpuwheel.core.package_data import load_table
from gpuwheel.core.text import comma_list
from gpuwheel.distros.package import Package


@dataclass(frozen=True, kw_only=True)
class SystemPackages:
    """One distro's packages for what any of a recipe's back ends needs."""

    distro: str
    libraries: list[str]
    programs: list[str]
    """What only the build runs."""
    unknown: list[str]
    """What the build cannot do without, and no package is known for, as the project names it."""

    @property
    def to_build(self) -> list[str]:
        """All the packages that the build needs."""
        return [*self.programs, *self.libraries]

    def findings(self) -> list[Finding]:
        """Report what the recipe does not depend on for want of a name."""
        if not self.unknown:
            return []
        message = (
            f"The build needs {comma_list(self.unknown)}, for which no package is known. Name it "
            f'under [recipe.{self.distro}.names], as in "system:{self.unknown[0].lower()}" = '
            '"the-package", or give [] if none is needed.'
        )
        return [Finding("warning", "recipe-unknown", message)]


def system_packages(package: Package, distro: str) -> SystemPackages:
    """Look up what a project needs, in the table and in the matrix's own names for a distro."""
    table: dict[str, Any] = load_table(__package__, "system_packages")
    keys = {name: key for key, row in table.items() for name in row["names"]}
    overrides = package.table.for_distro(distro).names

    from_conda = [spec for cell in package.cells for spec in cell.settings.conda]
    # A name that the table lacks may be that of a compiler's library, or of a tool for wheels.
    hints = [re.split(r"[^\w.-]", spec)[0] for spec in from_conda]
    hints += [LibraryName.of(name).stem for name in package.linked_libraries]
    hints += package.linked_by_build_files
    needed = [*package.required_by_build_files, *(name for name in hints if name in keys)]

    libraries: list[str] = []
    programs: list[str] = []
    unknown = []
    for name in needed:
        key = keys.get(name.lower(), name.lower())
        row = table.get(key, {})
        packages = overrides.get(f"system:{key}", row.get("packages", {}).get(distro))
        if packages is None:
            unknown.append(name)
        elif row.get("program"):
            programs += packages
        else:
            libraries += packages
    return SystemPackages(
        distro=distro,
        libraries=sorted(set(libraries)),
        programs=sorted(set(programs)),
        unknown=sorted(set(unknown)),
    )
