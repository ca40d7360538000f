"""The client of Python package indexes: resolve and install, by uv."""

import contextlib
import hashlib
import json
import logging
import re
import shutil
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from gpuwheel.core import cancelling
from gpuwheel.core.cache import cache_dir, scratch_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import digest_of, write_text
from gpuwheel.core.process import Command, CommandError, capture
from gpuwheel.core.text import comma_list
from gpuwheel.toolchains import downloads, network, pytorch_index
from gpuwheel.toolchains.downloads import File, chunks, download
from gpuwheel.toolchains.free_threading import interpreter_for
from gpuwheel.toolchains.index_pages import without_login
from gpuwheel.toolchains.pytorch_index import BoundIndexes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Indexes:
    """Where packages are looked for before the user's default index."""

    urls: tuple[str, ...] = ()
    torch: str = ""
    """The name of one of PyTorch's own indexes, as in "cu128". It serves only its own packages."""

    @property
    def with_logins(self) -> tuple[str, ...]:
        """The URLs whose logins a download of one of the indexes' files may need."""
        return (*self.urls, pytorch_index.base_url()) if self.torch else self.urls


def resolve(
    requirements: Iterable[str],
    *,
    python: str,
    platform: str,
    indexes: Indexes,
    wheels_only: bool = False,
    with_pytorchs_sdists: bool = False,
    at_floors: bool = False,
    constraints: Sequence[str] = (),
) -> list[File]:
    """List every file that can serve the requirements on that Python and platform.

    With `at_floors`, each requirement gets its oldest version. What those require in turn gets its
    newest, as far as the constraints allow. `with_pytorchs_sdists` exempts from `wheels_only` what
    PyTorch's index has only as an sdist.
    """
    requirements = list(requirements)
    bound = _bind(indexes, requirements)
    options = list(_target_options(python, platform))
    if wheels_only:
        options += _wheels_only_options(bound.source_only if with_pytorchs_sdists else ())
    if at_floors:
        options.append("--resolution=lowest-direct")
    with contextlib.ExitStack() as cleanup:
        if constraints:
            constraints_file = cleanup.enter_context(scratch_directory()) / "constraints.txt"
            constraints_file.write_text("\n".join(constraints), "utf-8")
            options.append(f"--constraints={constraints_file.as_uri()}")
        packages = _resolved_packages(requirements, options, bound)
    files = []
    for package in packages:
        files += _files_of(package, bound)
    return files


def source_only(
    requirements: Iterable[str], *, python: str, platform: str, indexes: Indexes
) -> dict[str, str]:
    """Find the packages that the requirements need and that have no wheel.

    This returns a requirement for exactly that source, by the package's name.
    """
    requirements = list(requirements)
    urls = {canonicalize_name(item.name): item.url for item in map(Requirement, requirements)}
    sources = {}
    bound = _bind(indexes, requirements)
    for package in _resolved_packages(requirements, _target_options(python, platform), bound):
        name = package["name"]
        if url := urls.get(name):
            if not urlsplit(url).path.endswith(".whl"):
                sources[name] = f"{name} @ {url}"
        elif "sdist" in package and not package.get("wheels"):
            sources[name] = f"{name}=={package['version']}"
    return sources


def _resolved_packages(
    requirements: Iterable[str], options: Sequence[str], bound: BoundIndexes
) -> list[dict[str, Any]]:
    """Have uv resolve the requirements, and return the package tables of its pylock.toml."""
    arguments = ["pip", "compile", "-", "--format=pylock.toml", *options]
    try:
        pylock = _run_uv(arguments, bound, stdin="\n".join(requirements))
    except CommandError as error:
        raise GpuwheelError(f"cannot resolve the Python requirements: {error.output}") from None
    return list(tomllib.loads(pylock).get("packages", []))


def install_from_source(requirement: str, python: Path, directory: Path, indexes: Indexes) -> None:
    """Build one package on this host, and put the files that its wheel has into a directory."""
    arguments = ["pip", "install", "-r", "-", "--no-deps", "--link-mode=copy"]
    arguments += [f"--python={python}", f"--target={directory}"]
    try:
        _run_uv(arguments, _bind(indexes, [requirement]), requirement)
    except CommandError as error:
        raise GpuwheelError(f"cannot build {requirement}: {error.output}") from None


def release_of(file_name: str) -> tuple[str, Version]:
    """Return the normalized name and the version of a wheel or an sdist."""
    parse = parse_wheel_filename if file_name.endswith(".whl") else parse_sdist_filename
    return parse(file_name)[:2]


def pin_of(file_name: str) -> str:
    """Return the requirement "name==version" for a wheel or an sdist."""
    project, version = release_of(file_name)
    return f"{project}=={version}"


def collect(
    directory: Path, locked: Mapping[str, str], python: str, platform: str, indexes: Indexes
) -> None:
    """Put one locked file of each package into a new directory. `locked` maps names to SHA-256."""
    # The lock holds no URL, so the index is asked again where the files are.
    pins = {pin_of(name) for name in locked}
    file_by_pin = {}
    for file in resolve(pins, python=python, platform=platform, indexes=indexes):
        if locked.get(file.name) == file.sha256:
            file_by_pin[pin_of(file.name)] = file
    directory.mkdir()
    for file in file_by_pin.values():
        shutil.copyfile(download(file, indexes.with_logins), directory / file.name)


def one_file_of_each(locked: Iterable[str]) -> list[str]:
    """Pick one of each package's locked files, since only one of those that fit is downloaded."""
    return list({pin_of(name): name for name in sorted(locked)}.values())


def sizes(locked: Iterable[str], python: str, platform: str, indexes: Indexes) -> dict[str, int]:
    """Return how many bytes one locked file of each package has, by its name."""
    names = one_file_of_each(locked)
    if not names:
        return {}
    files = resolve(map(pin_of, names), python=python, platform=platform, indexes=indexes)
    return downloads.sizes([file for file in files if file.name in names], indexes.with_logins)


def make_environment(
    directory: Path, python: Path, locked: Mapping[str, str], indexes: Indexes
) -> None:
    """Make a virtual environment of exactly the locked files. `locked` maps names to SHA-256."""
    install = [
        *("pip", "install", "-r", "-"),
        "--require-hashes",
        "--no-deps",
        "--link-mode=copy",  # uv's links may lead into its cache, which a container does not see.
        f"--python={directory}",
    ]
    try:
        _run_uv(["venv", "--no-project", f"--python={python}", directory], BoundIndexes())
        _install_locked(install, locked, indexes)
    except CommandError as error:
        raise GpuwheelError(f"cannot install the build requirements: {error.output}") from None


def unpack(
    prefix: Path, locked: Mapping[str, str], python: str, platform: str, indexes: Indexes
) -> None:
    """Install exactly these wheels under a prefix, for a Python that need not be here.

    Where it can, uv links the files to those in its own cache, so they take no further space.
    Nothing is built, unless an sdist is among the files.
    """
    sdists = [release_of(name)[0] for name in locked if not name.endswith(".whl")]
    arguments = [
        *("pip", "install", "-r", "-"),
        "--require-hashes",
        "--no-deps",
        *_wheels_only_options(sdists),
        "--link-mode=hardlink",
        f"--prefix={prefix}",
        *_target_options(python, platform),
    ]
    try:
        _install_locked(arguments, locked, indexes)
    except CommandError as error:
        pins = comma_list(sorted({pin_of(name) for name in locked}))
        raise GpuwheelError(f"cannot install {pins}: {error.output}") from None


def _install_locked(arguments: Command, locked: Mapping[str, str], indexes: Indexes) -> None:
    """Run an install that admits only the locked files. This raises CommandError."""
    requirements = _hashed_requirements(locked)
    bound = _bind(indexes, map(pin_of, locked))
    try:
        _run_uv(arguments, bound, stdin=requirements)
    except CommandError as error:
        if set(bound.excerpted).isdisjoint(indexes.urls):
            raise
        # A lock of gpuwheel 0.1.0 may hold a mirror's copy that differs from PyPI's file.
        logger.debug("looking for the locked files on the whole of the matrix's indexes")
        try:
            _run_uv(arguments, BoundIndexes(urls=list(indexes.urls)), stdin=requirements)
        except CommandError:
            raise error from None


def _bind(indexes: Indexes, requirements: Iterable[str]) -> BoundIndexes:
    names = [canonicalize_name(re.split(r"[^\w.-]", text.strip())[0]) for text in requirements]
    return pytorch_index.bind(indexes.urls, indexes.torch, names)


def _wheels_only_options(exempt: Iterable[str]) -> list[str]:
    return ["--only-binary=:all:", *(f"--no-binary={name}" for name in exempt)]


def _target_options(python: str, platform: str) -> list[str]:
    return [
        f"--python={interpreter_for(python)}",
        f"--python-platform={platform}",
        f"--python-version={python.removesuffix('t')}",
    ]


def _hashed_requirements(locked: Mapping[str, str]) -> str:
    """Write a requirements file that admits only these files."""
    hashes_by_pin: dict[str, list[str]] = {}
    for name, sha256 in locked.items():
        hashes_by_pin.setdefault(pin_of(name), []).append(f"--hash=sha256:{sha256}")
    return "\n".join(" ".join([pin, *hashes]) for pin, hashes in hashes_by_pin.items())


def _run_uv(arguments: Command, bound: BoundIndexes, stdin: str = "") -> str:
    from uv import find_uv_bin  # Most runs find their toolchain installed, and never need uv.

    # Indexes go by variables. Their URLs may hold logins, which a command line would show to all.
    env = network.uv_environment()
    env.pop("UV_TORCH_BACKEND", None)  # The cell says which build it is for.
    if bound.urls:
        env["UV_INDEX"] = " ".join([*bound.urls, env.get("UV_INDEX", "")]).strip()
    if bound.excerpted:
        env["UV_INDEX_STRATEGY"] = "first-index"

    directory = _working_directory(bound)
    if bound.logins:
        env |= _declare_logins(bound.logins, directory)
    return capture([find_uv_bin(), *arguments], cwd=directory, env=env, stdin=stdin)


def _working_directory(bound: BoundIndexes) -> Path:
    """Return where uv runs. That is in the cache, so that no project's own uv settings apply."""
    if not bound.logins:
        return cache_dir()
    return cache_dir("pypi", digest_of(["uv settings", *map(without_login, bound.logins)]))


def _declare_logins(urls: Sequence[str], directory: Path) -> dict[str, str]:
    """Write uv's settings for indexes that it must not search, and return their logins' variables.

    An excerpt holds no login, and this is how uv learns the one that its links need.
    """
    settings = ""
    variables = {}
    for number, url in enumerate(urls):
        name = f"gpuwheel{number}"
        quoted_url = json.dumps(without_login(url))
        settings += f'[[index]]\nname = "{name}"\nurl = {quoted_url}\nexplicit = true\n'
        parts = urlsplit(url)
        variables[f"UV_INDEX_{name.upper()}_USERNAME"] = unquote(parts.username or "")
        variables[f"UV_INDEX_{name.upper()}_PASSWORD"] = unquote(parts.password or "")
    write_text(directory / "uv.toml", settings)
    return variables


def _files_of(package: Mapping[str, Any], bound: BoundIndexes) -> list[File]:
    """Read one package of a pylock.toml. It has an `archive` if it was required by its URL."""
    if package.get("wheels"):
        return [_file_of(entry, bound) for entry in package["wheels"]]
    if "sdist" in package:
        return [_file_of(package["sdist"], bound)]
    archive = package.get("archive", {})
    if urlsplit(archive.get("url") or archive.get("path", "")).path.endswith(".whl"):
        return [_file_of(archive, bound)]
    raise GpuwheelError(
        f"{package['name']} is required by a URL that is not a wheel's, so it cannot be pinned",
        tip="Build a wheel of it and require that, or publish it on an index.",
    )


def _file_of(entry: Mapping[str, Any], bound: BoundIndexes) -> File:
    """Read one wheel or sdist of a pylock.toml, in which a local file has a path and no URL."""
    url = entry.get("url") or (_working_directory(bound) / entry["path"]).as_uri()
    name = entry.get("name") or unquote(urlsplit(url).path.rpartition("/")[2])
    sha256 = entry.get("hashes", {}).get("sha256")
    if not sha256:
        logger.debug("the index gives no SHA-256 for %s, so it is read to get one", name)
        digest = hashlib.sha256()
        for chunk in chunks(File(name, "", url), [*bound.urls, *bound.logins]):
            cancelling.raise_if_cancelled()
            digest.update(chunk)
        sha256 = digest.hexdigest()
    return File(name, sha256, url)
