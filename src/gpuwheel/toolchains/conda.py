"""The client of conda-forge: solve for packages, and install them.

py-rattler does the work, in a child process that runs `conda_main.py`. It takes its certificates
only from the environment, and a child can be given one without changing gpuwheel's own.
"""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuwheel.core.cache import cache_dir
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.process import CommandError, capture
from gpuwheel.core.text import first_few
from gpuwheel.toolchains import network
from gpuwheel.toolchains.model import (
    WINDOWS_PLATFORM,
    LockedToolchain,
    ToolchainRequest,
    split_conda_file,
)

CHANNEL = "conda-forge"
_SCRIPT = Path(__file__).with_name("conda_main.py")
_OLDEST_KERNEL = "4.18"
_DEFAULT_GLIBC = "2.28"

# The sizes that solves have told, by platform and file name. Asking again would take seconds.
_known_sizes: dict[str, dict[str, int]] = {}


def python_specs(python: str) -> tuple[str, str]:
    """Ask for a version of Python as a matrix names it, where "3.14t" is the free-threaded one."""
    return f"python {python.removesuffix('t')}.*", f"python_abi * *_cp{python.replace('.', '')}"


def sysroot_spec(platform: str, glibc: str) -> str:
    """Ask for the headers and libraries of one version of glibc."""
    return f"sysroot_{platform} {glibc}.*"


def resolve(request: ToolchainRequest) -> dict[str, str]:
    """Return the SHA-256 of each file that the request needs, by "channel/subdirectory/name".

    One solve takes in every package, since a second one could move the toolkit.
    """
    failure = f"cannot resolve the toolchain {request.name} on {CHANNEL}"
    constraints = _release_pins(request, failure)
    return _solve(request.specs, constraints, request.platform, request.host_glibc, failure)


def solve(specs: Sequence[str], platform: str, glibc: str) -> dict[str, str]:
    """Pin a further prefix of a toolchain, in the form that `resolve` returns."""
    failure = f"cannot resolve {', '.join(specs)} for {platform} on {CHANNEL}"
    return _solve(specs, [], platform, glibc, failure)


def install(locked: LockedToolchain, prefix: Path, final_prefix: Path) -> None:
    """Install the locked packages into `prefix`, so that they work when seen at `final_prefix`.

    No index is needed: the lock names every file, and rattler checks each SHA-256.
    """
    failure = f"cannot install the toolchain {locked.name}"
    _install(locked.conda, locked.platform, prefix, final_prefix, failure)


def newest_files(specs: Sequence[str], platform: str) -> dict[str, str]:
    """Return the SHA-256 of the newest file that matches each spec, without its dependencies."""
    failure = f"cannot find {', '.join(specs)} on {CHANNEL}"
    files = _ask("newest", failure, specs=specs, **_index_of(platform))
    return {f"{CHANNEL}/{path}": files[path] for path in sorted(files)}


def sizes(files: Iterable[str], platform: str) -> dict[str, int]:
    """Return how many bytes each of these locked files has, by its file name."""
    names = [file.rpartition("/")[2] for file in files]
    known = _known_sizes.setdefault(platform, {})
    specs = ["{} =={} {}".format(*split_conda_file(name)) for name in names if name not in known]
    if specs:
        failure = f"cannot ask {CHANNEL} for sizes"
        known.update(_ask("sizes", failure, specs=specs, **_index_of(platform)))
    unknown = [name for name in names if name not in known]
    if unknown:
        raise GpuwheelError(f"{CHANNEL} gives no size for {unknown[0]}")
    return {name: known[name] for name in names}


def not_in_cache(files: Iterable[str]) -> list[str]:
    """Name those of these locked files that have not been downloaded before."""
    cache = cache_dir("conda/packages")
    names = [file.rpartition("/")[2] for file in files]
    return [name for name in names if not (cache / "-".join(split_conda_file(name))).exists()]


def install_files(
    files: Mapping[str, str], platform: str, prefix: Path, final_prefix: Path | None = None
) -> None:
    """Install exactly these packages, which are given as `newest_files` returns them."""
    failure = f"cannot install {first_few(list(files))}"
    _install(files, platform, prefix, final_prefix or prefix, failure)


def install_newest(specs: Sequence[str], platform: str, prefix: Path) -> None:
    """Install packages that only test a wheel, and so have no place in the lock."""
    failure = f"cannot install {', '.join(specs)} for {platform}"
    files = _solve(specs, [], platform, _DEFAULT_GLIBC, failure)
    _install(files, platform, prefix, prefix, failure)


def _release_pins(request: ToolchainRequest, failure: str) -> list[str]:
    """Return the versions of the components in the release of the toolkit that a request names."""
    release = request.release
    if not release:
        return []
    specs = [f"{name} =={release.version}" for name in release.manifests]
    dependencies = _ask("dependencies", failure, specs=specs, **_index_of(request.platform))
    pins = {spec for spec in dependencies if spec.endswith(".*")}
    if not pins:
        raise GpuwheelError(f"{CHANNEL} has no {release.title} {release.version}")
    return sorted(pins)


def _solve(
    specs: Sequence[str], constraints: Sequence[str], platform: str, glibc: str, failure: str
) -> dict[str, str]:
    # The machine that the packages must run on is the toolchain's image, not this host.
    if platform == WINDOWS_PLATFORM:
        system = {"__win": "10"}
    else:
        system = {"__unix": "0", "__linux": _OLDEST_KERNEL, "__glibc": glibc}
    solution = _ask(
        "solve", failure, specs=specs, constraints=constraints, system=system, **_index_of(platform)
    )
    _known_sizes.setdefault(platform, {}).update(solution["sizes"])
    files = solution["hashes"]
    return {f"{CHANNEL}/{path}": files[path] for path in sorted(files)}


def _install(
    files: Mapping[str, str], platform: str, prefix: Path, final_prefix: Path, failure: str
) -> None:
    channels = {file.partition("/")[0] for file in files}
    channel_urls = {name: _mirror_or_name(name) for name in channels}
    packages = []
    for file, sha256 in files.items():
        channel, subdirectory, file_name = file.split("/")
        name, version, build = split_conda_file(file)
        packages.append(
            {
                "channel": channel_urls[channel],
                "subdirectory": subdirectory,
                "file_name": file_name,
                "name": name,
                "version": version,
                "build": build,
                "sha256": sha256,
            }
        )
    _ask(
        "install",
        failure,
        packages=packages,
        platform=platform,
        prefix=str(prefix),
        final_prefix=str(final_prefix),
        cache=str(cache_dir("conda/packages")),
    )


def _index_of(platform: str) -> dict[str, str]:
    """Return the arguments that tell the script which index to read, and where to keep it."""
    return {
        "channel": _mirror_or_name(CHANNEL),
        "platform": platform,
        "cache": str(cache_dir("conda/repodata")),
    }


def _mirror_or_name(channel: str) -> str:
    return network.channel_mirror(channel) or channel


def _ask(operation: str, failure: str, **arguments: object) -> Any:
    """Call a function of the script. The arguments go by stdin, since a URL may hold a password."""
    try:
        printed = capture(
            [sys.executable, "-P", _SCRIPT, operation],
            env=network.environment(),
            stdin=json.dumps(arguments),
        )
    except CommandError as error:
        raise GpuwheelError(f"{failure}: {error.output or error}") from None
    return json.loads(printed)
