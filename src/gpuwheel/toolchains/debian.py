"""Debian's packages: resolve them by the host's apt, and unpack them with no root or scripts.

`debian_archive` downloads them.
"""

import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated, Any, cast
from urllib.parse import unquote

from pydantic import StringConstraints

from gpuwheel.backends.base.toolkit import ToolkitSetup
from gpuwheel.core import cancelling
from gpuwheel.core.cache import cache_dir, scratch_directory
from gpuwheel.core.compat import tarfile
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.platforms import Arch
from gpuwheel.core.process import CommandError, capture
from gpuwheel.core.versions import Version
from gpuwheel.toolchains import debian_archive, downloads, network
from gpuwheel.toolchains.debian_archive import PoolFile
from gpuwheel.toolchains.model import SectionRequest, Sha256

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_ARCHITECTURES: dict[Arch, str] = {"x86_64": "amd64", "aarch64": "arm64"}
_ALWAYS_RECORDED = ("libc6", "libwine-dev")
_MOST_DOWNLOADS_AT_ONCE = 8

_PoolPath = Annotated[
    str,
    StringConstraints(
        pattern=r"^[a-z]+/pool(/[a-z0-9][a-z0-9.+-]*){3}/[a-z0-9.+-]+_[A-Za-z0-9.+~-]+_\w+\.deb$"
    ),
]
DebianPins = dict[_PoolPath, Sha256]
"""The SHA-256 of each package, by its suite and its path on a mirror."""


@dataclass(frozen=True)
class NeededRelease:
    """The release of a toolkit that a suite must have, and the package whose version tells."""

    title: str
    version: Version
    package: str


@dataclass(frozen=True)
class DebianPackages(SectionRequest):
    """A request for packages of one suite. They are unpacked under the toolchain's debian/."""

    section = "debian"
    suite: str
    names: tuple[str, ...]
    with_dependencies: bool = True
    toolkit_patterns: tuple[str, ...] = ()
    """The packages to take from the suite itself, if it only adds to another."""
    needed_release: NeededRelease | None = None

    def terms(self) -> list[str]:
        return [f"debian {self.suite}: {name}" for name in self.names]

    def resolve(self, arch: Arch) -> DebianPins:
        lacking = debian_archive.lacks_mirror()
        if lacking:
            raise GpuwheelError(f"locking Debian's packages needs {lacking}")
        try:
            listing = self._ask_apt_for_urls(arch)
        except CommandError as error:
            raise GpuwheelError(
                f"cannot resolve debian:{self.suite}: {error}",
                tip="Locking needs apt and debian-archive-keyring. Installing needs neither.",
            ) from None
        pins = {}
        for line in listing.splitlines():
            if line.startswith("'"):
                quoted_url, _file_name, _size, digest = line.split()
                path = unquote(quoted_url.strip("'")).rpartition("/pool/")[2]
                pins[f"{self.suite}/pool/{path}"] = digest.removeprefix("SHA256:")
        self._check_release(pins)
        return dict(sorted(pins.items()))

    def install(self, pins: DebianPins, root: Path) -> None:
        """Unpack each package once into the cache, and link its files into this toolchain."""
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_DOWNLOADS_AT_ONCE)) as pool:
            for package_tree in pool.map(_fetch_unpacked, pins.keys(), pins.values()):
                cancelling.raise_if_cancelled()
                shutil.copytree(
                    package_tree,
                    root / self.section,
                    symlinks=True,
                    dirs_exist_ok=True,
                    copy_function=_link_or_copy,
                )

    def sizes(self, pins: DebianPins) -> dict[str, int]:
        mirror_url = debian_archive.mirror()
        if not mirror_url:
            raise GpuwheelError("only a Debian mirror tells the sizes of its packages")
        files = [PoolFile(path).on_mirror(mirror_url, sha256) for path, sha256 in pins.items()]
        return downloads.sizes(files, [mirror_url])

    def files_not_in_cache(self, pins: DebianPins) -> list[str]:
        cache = cache_dir("debian")
        return [
            PoolFile(path).file_name
            for path, sha256 in pins.items()
            if not (cache / sha256).exists()
        ]

    def facts(self, pins: DebianPins, toolkit: ToolkitSetup) -> dict[str, str]:
        facts = {"debian": self.suite}
        for name, version in versions(pins).items():
            if name in _ALWAYS_RECORDED or toolkit.records_debian_package(name):
                facts[name] = version
        return facts

    def _check_release(self, pins: DebianPins) -> None:
        """Refuse to lock another release, so that a suite which moves on spoils no lock."""
        needed = self.needed_release
        if not needed:
            return
        found = re.match(r"[0-9]+\.[0-9]+", versions(pins).get(needed.package, ""))
        if found and Version(found[0]) != needed.version:
            raise GpuwheelError(
                f"toolkit-mismatch: the toolchain debian:{self.suite} has {needed.title} "
                f"{found[0]}, not {needed.version}",
                tip="Change the cell's version or its toolchain.",
            )

    def _ask_apt_for_urls(self, arch: Arch) -> str:
        """Return apt's list of what it would download onto a machine that has nothing."""
        action = ["install", "--no-install-recommends"] if self.with_dependencies else ["download"]
        env = network.environment()
        with tempfile.TemporaryDirectory() as name:
            state = Path(name)
            apt = ["apt-get", "-qq", *_private_apt_state(state, self, arch)]
            capture([*apt, "update", "--error-on=any"], env=env)
            return capture([*apt, *action, "--print-uris", *self.names], cwd=state, env=env)


def unpacked_usr(toolchain_root: Path) -> Path:
    """Return the /usr that a toolchain's Debian packages make up."""
    return toolchain_root / DebianPackages.section / "usr"


def versions(pins: Mapping[str, str]) -> dict[str, str]:
    """Return the version of each pinned package, by its name."""
    return {file.package: file.version for file in map(PoolFile, pins)}


def full_suite(suite: str) -> str:
    """Return the suite that a partial one, such as experimental, adds to, or else the same one."""
    if suite in ("experimental", "rc-buggy"):
        return "sid"
    return suite.removesuffix("-backports")


def apt_sources(suite: str, mirror_url: str) -> list[str]:
    """Return the lines of sources.list that give a suite."""
    suites = dict.fromkeys([full_suite(suite), suite])
    return [f"deb [signed-by={_KEYRING}] {mirror_url} {name} main" for name in suites]


def apt_preferences(suite: str, patterns: Sequence[str]) -> str:
    """Return the preferences by which apt takes these packages from a partial suite.

    Everything else still comes from the full suite. `apt-get -t` would take glibc and gcc too.
    """
    if suite == full_suite(suite) or not patterns:
        return ""
    return f"Package: {' '.join(patterns)}\nPin: release {suite}\nPin-Priority: 900\n"


def _private_apt_state(directory: Path, wanted: DebianPackages, arch: Arch) -> list[str]:
    """Lay out an empty state for apt in the directory, and return the options that select it.

    The host's own options, such as its proxy, still apply. Its sources, lists and packages do not.
    """
    for name in ("lists/partial", "cache/archives/partial", "none"):
        (directory / name).mkdir(parents=True)
    (directory / "status").touch()
    sources = apt_sources(wanted.suite, debian_archive.mirror() or "")
    (directory / "sources.list").write_text("\n".join(sources) + "\n")
    (directory / "preferences").write_text(apt_preferences(wanted.suite, wanted.toolkit_patterns))
    options = {
        "Dir::State::Lists": directory / "lists",
        "Dir::State::status": directory / "status",
        "Dir::Cache": directory / "cache",
        "Dir::Etc::SourceList": directory / "sources.list",
        "Dir::Etc::SourceParts": directory / "none",
        "Dir::Etc::Preferences": directory / "preferences",
        "Dir::Etc::PreferencesParts": directory / "none",
        "APT::Architecture": _ARCHITECTURES[arch],
        "APT::Architectures": _ARCHITECTURES[arch],
        "APT::Default-Release": "",
        "Acquire::ForceHash": "SHA256",
        "Acquire::Retries": 3,
        "Debug::NoLocking": 1,
    }
    return [f"-o{name}={value}" for name, value in options.items()]


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _fetch_unpacked(pinned_path: str, sha256: str) -> Path:
    """Return the cache's directory of one package's files, downloading the package if need be."""
    directory = cache_dir("debian") / sha256
    if directory.exists():
        return directory
    package = debian_archive.fetch(PoolFile(pinned_path), sha256)
    with scratch_directory() as scratch:
        unpack(package, scratch / "tree")
        if not directory.exists():
            (scratch / "tree").rename(directory)
    package.unlink()
    return directory


def unpack(package: Path, directory: Path) -> None:
    """Unpack a .deb into a new directory, as plain files of this user."""
    # The readers bring in every decompressor, which only an installation needs.
    from gpuwheel.binaries.archives import deb
    from gpuwheel.binaries.region import FileRegion

    directory.mkdir()
    with package.open("rb") as file:
        data = cast(IO[bytes], deb.data_stream(FileRegion.whole(file)))
        try:
            with tarfile.open(fileobj=data, mode="r|", bufsize=1 << 20) as archive:
                archive.extractall(directory, filter=_as_plain_file)
        except tarfile.FilterError as error:
            message = f"{error.tarinfo.name} leads out of its package, {package.name}"
            raise GpuwheelError(message) from None


def _as_plain_file(entry: tarfile.TarInfo, directory: str) -> tarfile.TarInfo:
    """Filter an entry: no owner, date or set-id bit, and nothing that leads out of the package."""
    if not (entry.isfile() or entry.islnk() or entry.issym()):
        # Devices are of no use, and a directory is made only once something lies in it.
        entry = tarfile.TarInfo(posixpath.dirname(entry.name) or ".")
        entry.type = tarfile.DIRTYPE
        entry.mode = 0o755
    mode = 0o755 if entry.mode & 0o100 else 0o644
    # The stricter filter would refuse absolute links, which are right once the tree is mounted. The
    # other one still refuses any entry that would be written through such a link.
    standard_filter = tarfile.tar_filter if entry.issym() else tarfile.data_filter
    # None tells tarfile to leave an attribute as the new file has it. The type stubs lack that.
    unset: dict[str, Any] = dict.fromkeys(["uid", "gid", "uname", "gname", "mtime"])
    return standard_filter(entry, directory).replace(mode=mode, deep=False, **unset)
