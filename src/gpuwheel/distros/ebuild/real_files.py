"""Take from a copy of Gentoo's repository the few files that a build on Debian needs."""

import os
import re
import shutil
from pathlib import Path

from packaging.version import Version

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.text import first_few

WHERE_TO_GET = (
    "DIR must be the top of Gentoo's repository, with its eclass/ and profiles/. "
    "`git clone --depth 1 https://github.com/gentoo/gentoo DIR` makes one, and so does unpacking a "
    "snapshot from a Gentoo mirror. On Gentoo, it is /var/db/repos/gentoo."
)

# The eclasses that our ebuilds inherit. Those that these inherit are found by reading them.
_ECLASSES = ("cmake", "cuda", "distutils-r1", "pypi", "python-any-r1", "rocm", "unpacker")
_INHERIT = re.compile(r"^[ \t]*inherit +(?P<names>[\w. -]+)$", re.MULTILINE)
_RELEASES = "profiles/default/linux/amd64"


def copy_repository(source: Path, target: Path) -> Path:
    """Copy the eclasses and one profile, but no package. Return that profile's relative path."""
    missing = _missing_eclasses(source)
    releases = [
        path.relative_to(source)
        for path in source.glob(f"{_RELEASES}/*")
        if re.fullmatch(r"[0-9]+(\.[0-9]+)*", path.name)
    ]
    if not releases:
        missing.append(f"a profile in {_RELEASES}")
    if missing:
        raise _incomplete(source, missing)

    profile = max(releases, key=lambda path: Version(path.name))
    # Portage finds a profile's EAPI and the lists of flags and categories in the first two.
    directories = [Path("eclass"), Path("profiles"), Path("profiles/desc")]
    for directory in [*directories, *_with_parents(source, profile, ())]:
        (target / directory).mkdir(parents=True, exist_ok=True)
        for path in (source / directory).glob("*"):
            if path.is_file():
                shutil.copyfile(path, target / directory / path.name)
    (target / "profiles/repo_name").write_text("gentoo\n")
    (target / "metadata").mkdir()
    (target / "metadata/layout.conf").write_text("masters =\n")
    return profile


def _missing_eclasses(source: Path) -> list[str]:
    """List the absent eclasses that an ebuild may need, directly or through another."""
    names = list(_ECLASSES)
    missing = []
    for name in names:  # The list grows as the eclasses are read.
        path = source / f"eclass/{name}.eclass"
        if not path.is_file():
            missing.append(f"eclass/{name}.eclass")
            continue
        for line in _INHERIT.finditer(path.read_text("utf-8", errors="replace")):
            names += [each for each in line["names"].split() if each not in names]
    return missing


def _with_parents(source: Path, profile: Path, children: tuple[Path, ...]) -> list[Path]:
    """List a profile and all that it inherits, relative to the repository."""
    if profile in children or profile.parts[:1] != ("profiles",):
        message = f"the profile {children[-1]} has a parent that is itself, or is no profile"
        raise InputError(message, tip=WHERE_TO_GET, where=Location(source))
    if not (source / profile).is_dir():
        raise _incomplete(source, [str(profile)])
    profiles = [profile]
    parents = source / profile / "parent"
    lines = parents.read_text("utf-8", errors="replace").splitlines() if parents.is_file() else []
    for line in lines:
        name = line.partition("#")[0].strip()
        if name:
            parent = Path(os.path.normpath(profile / name))
            profiles += _with_parents(source, parent, (*children, profile))
    return profiles


def _incomplete(source: Path, missing: list[str]) -> InputError:
    message = f"this is not Gentoo's repository, or not all of it: it lacks {first_few(missing)}"
    return InputError(message, tip=WHERE_TO_GET, where=Location(source))
