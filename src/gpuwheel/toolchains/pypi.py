"""The client of Python package indexes: resolve and install, by uv."""

import contextlib
import shutil
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from gpuwheel.core.cache import cache_dir, scratch_directory
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.process import Command, CommandError, capture
from gpuwheel.core.text import comma_list
from gpuwheel.toolchains import network
from gpuwheel.toolchains.downloads import File, download
from gpuwheel.toolchains.free_threading import interpreter_for


@dataclass(frozen=True)
class Indexes:
    """Where packages are looked for before the user's default index."""

    urls: tuple[str, ...] = ()
    torch: str = ""
    """The name of one of PyTorch's own indexes, as in "cu128"."""


def resolve(
    requirements: Iterable[str],
    *,
    python: str,
    platform: str,
    indexes: Indexes,
    wheels_only: bool = False,
    at_floors: bool = False,
    constraints: Sequence[str] = (),
) -> list[File]:
    """List every file that can serve the requirements on that Python and platform.

    With `at_floors`, each requirement gets its oldest version. What those require in turn gets its
    newest, as far as the constraints allow.
    """
    options = list(_target_options(python, platform))
    if wheels_only:
        options.append("--no-build")
    if at_floors:
        options.append("--resolution=lowest-direct")
    with contextlib.ExitStack() as cleanup:
        if constraints:
            constraints_file = cleanup.enter_context(scratch_directory()) / "constraints.txt"
            constraints_file.write_text("\n".join(constraints), "utf-8")
            options.append(f"--constraints={constraints_file.as_uri()}")
        packages = _resolved_packages(requirements, options, indexes)
    files = []
    for package in packages:
        files += _files_of(package)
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
    for package in _resolved_packages(requirements, _target_options(python, platform), indexes):
        name = package["name"]
        if url := urls.get(name):
            if not urlsplit(url).path.endswith(".whl"):
                sources[name] = f"{name} @ {url}"
        elif "sdist" in package and not package.get("wheels"):
            sources[name] = f"{name}=={package['version']}"
    return sources


def _resolved_packages(
    requirements: Iterable[str], options: Sequence[str], indexes: Indexes
) -> list[dict[str, Any]]:
    """Have uv resolve the requirements, and return the package tables of its pylock.toml."""
    arguments = ["pip", "compile", "-", "--format=pylock.toml", *options]
    try:
        pylock = _run_uv(arguments, indexes, stdin="\n".join(requirements))
    except CommandError as error:
        raise GpuwheelError(f"cannot resolve the Python requirements: {error.output}") from None
    return list(tomllib.loads(pylock).get("packages", []))


def install_from_source(requirement: str, python: Path, directory: Path, indexes: Indexes) -> None:
    """Build one package on this host, and put the files that its wheel has into a directory."""
    arguments = ["pip", "install", "-r", "-", "--no-deps", "--link-mode=copy"]
    try:
        _run_uv([*arguments, f"--python={python}", f"--target={directory}"], indexes, requirement)
    except CommandError as error:
        raise GpuwheelError(f"cannot build {requirement}: {error.output}") from None


def pin_of(file_name: str) -> str:
    """Return the requirement "name==version" for a wheel or an sdist."""
    parse = parse_wheel_filename if file_name.endswith(".whl") else parse_sdist_filename
    project, version = parse(file_name)[:2]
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
        shutil.copyfile(download(file, indexes.urls), directory / file.name)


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
        _run_uv(["venv", "--no-project", f"--python={python}", directory], Indexes())
        _run_uv(install, indexes, stdin=_hashed_requirements(locked))
    except CommandError as error:
        raise GpuwheelError(f"cannot install the build requirements: {error.output}") from None


def unpack(
    prefix: Path, locked: Mapping[str, str], python: str, platform: str, indexes: Indexes
) -> None:
    """Install exactly these wheels under a prefix, for a Python that need not be here.

    Where it can, uv links the files to those in its own cache, so they take no further space.
    """
    arguments = [
        *("pip", "install", "-r", "-"),
        "--require-hashes",
        "--no-deps",
        "--no-build",
        "--link-mode=hardlink",
        f"--prefix={prefix}",
        *_target_options(python, platform),
    ]
    try:
        _run_uv(arguments, indexes, stdin=_hashed_requirements(locked))
    except CommandError as error:
        pins = comma_list(sorted({pin_of(name) for name in locked}))
        raise GpuwheelError(f"cannot install {pins}: {error.output}") from None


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


def _run_uv(arguments: Command, indexes: Indexes, stdin: str = "") -> str:
    from uv import find_uv_bin  # Most runs find their toolchain installed, and never need uv.

    # Indexes go by variables. Their URLs may hold logins, which a command line would show to all.
    env = network.uv_environment()
    if indexes.urls:
        env["UV_INDEX"] = " ".join([*indexes.urls, env.get("UV_INDEX", "")]).strip()
    if indexes.torch:
        env["UV_TORCH_BACKEND"] = indexes.torch
    # It runs in the cache directory, so that no project's own uv settings apply.
    return capture([find_uv_bin(), *arguments], cwd=cache_dir(), env=env, stdin=stdin)


def _files_of(package: Mapping[str, Any]) -> list[File]:
    """Read one package of a pylock.toml. It has an `archive` if it was required by its URL."""
    if package.get("wheels"):
        return [_file_of(entry) for entry in package["wheels"]]
    if "sdist" in package:
        return [_file_of(package["sdist"])]
    archive = package.get("archive", {})
    if urlsplit(archive.get("url") or archive.get("path", "")).path.endswith(".whl"):
        return [_file_of(archive)]
    raise GpuwheelError(
        f"{package['name']} is required by a URL that is not a wheel's, so it cannot be pinned",
        tip="Build a wheel of it and require that, or publish it on an index.",
    )


def _file_of(entry: Mapping[str, Any]) -> File:
    """Read one wheel or sdist of a pylock.toml, in which a local file has a path and no URL."""
    url = entry.get("url") or (cache_dir() / entry["path"]).as_uri()
    name = entry.get("name") or unquote(urlsplit(url).path.rpartition("/")[2])
    if "sha256" not in entry.get("hashes", {}):
        raise GpuwheelError(f"the index gives no SHA-256 for {name}, so it cannot be pinned")
    return File(name, entry["hashes"]["sha256"], url)
