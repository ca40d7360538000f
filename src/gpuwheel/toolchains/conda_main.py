"""Make one call of py-rattler, for `conda.py`, which says why that takes a process of its own.

Usage: python conda_main.py OPERATION. The operation's arguments come as JSON on stdin, and its
result goes to stdout as JSON. A failure gives exit status 1, and its reason on stderr.
"""

import asyncio
import json
import os
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import rattler


async def solve(
    *,
    specs: list[str],
    constraints: list[str],
    system: dict[str, str],
    channel: str,
    platform: str,
    cache: str,
) -> dict[str, object]:
    """Return each file's SHA-256 by "subdirectory/file name", and its size by its name alone."""
    virtual_packages = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in system.items()
    ]
    records = await rattler.solve(
        [rattler.Channel(channel)],
        specs,
        gateway=_gateway(cache),
        platforms=_subdirectories(platform),
        constraints=constraints,
        virtual_packages=virtual_packages,
    )
    hashes = {
        f"{record.subdir}/{record.file_name}": (record.sha256 or b"").hex() for record in records
    }
    return {"hashes": hashes, "sizes": _sizes_of(records)}


async def dependencies(*, specs: list[str], channel: str, platform: str, cache: str) -> list[str]:
    """List the direct dependencies of every package that matches one of the specs."""
    records_by_subdirectory = await _gateway(cache).query(
        [rattler.Channel(channel)], _subdirectories(platform), specs, recursive=False
    )
    listed: list[str] = []
    for records in records_by_subdirectory:
        for record in records:
            listed += record.depends
    return listed


async def newest(*, specs: list[str], channel: str, platform: str, cache: str) -> dict[str, str]:
    """Return the SHA-256 of the newest package that matches each spec, as `solve` names it."""
    gateway = _gateway(cache)
    files = {}
    for spec in specs:
        records_by_subdirectory = await gateway.query(
            [rattler.Channel(channel)], _subdirectories(platform), [spec], recursive=False
        )
        records = [record for listed in records_by_subdirectory for record in listed]
        if records:
            record = max(records, key=lambda record: (record.version, record.build_number))
            files[f"{record.subdir}/{record.file_name}"] = (record.sha256 or b"").hex()
    return files


async def sizes(*, specs: list[str], channel: str, platform: str, cache: str) -> dict[str, int]:
    """Return the size in bytes of every package that matches one of the specs, by file name."""
    records_by_subdirectory = await _gateway(cache).query(
        [rattler.Channel(channel)], _subdirectories(platform), specs, recursive=False
    )
    return _sizes_of([record for records in records_by_subdirectory for record in records])


async def install(
    *, packages: list[dict[str, str]], platform: str, prefix: str, final_prefix: str, cache: str
) -> None:
    """Download the packages and link them into a prefix, without running their scripts."""
    await rattler.install(
        [_record(package) for package in packages],
        Path(prefix),
        cache_dir=Path(cache),
        platform=rattler.Subdir(platform),
        client=_client(),
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=Path(final_prefix),
    )


def _record(package: dict[str, str]) -> rattler.RepoDataRecord:
    """Make the record that an index would have had for a package."""
    record = rattler.PackageRecord(
        package["name"],
        package["version"],
        rattler.BuildString(package["build"]),
        0,
        package["subdirectory"],
        sha256=bytes.fromhex(package["sha256"]),
    )
    channel_url = rattler.Channel(package["channel"]).base_url
    url = f"{channel_url}{package['subdirectory']}/{package['file_name']}"
    return rattler.RepoDataRecord(record, package["file_name"], url, channel_url)


def _sizes_of(records: list[rattler.RepoDataRecord]) -> dict[str, int]:
    return {record.file_name: record.size for record in records if record.size}


def _subdirectories(platform: str) -> list[rattler.Subdir]:
    return [rattler.Subdir(platform), rattler.Subdir("noarch")]


def _gateway(cache: str) -> rattler.Gateway:
    return rattler.Gateway(cache_dir=Path(cache), client=_client())


def _client() -> rattler.Client:
    """Make an HTTP client with the mirrors and credentials of pixi's and rattler's config.toml."""
    paths: list[str | os.PathLike[str]] = []
    for tool in ("pixi", "gpuwheel"):
        paths += [path for path, _ in rattler.Config.config_search_paths(tool) if path.is_file()]
    return rattler.Client.from_config(rattler.Config.load_from_files(paths))


_OPERATIONS: dict[str, Callable[..., Coroutine[Any, Any, object]]] = {
    "solve": solve,
    "dependencies": dependencies,
    "newest": newest,
    "sizes": sizes,
    "install": install,
}


def _main(operation: str) -> int:
    arguments = json.load(sys.stdin)
    try:
        result = asyncio.run(_OPERATIONS[operation](**arguments))
    except Exception as error:  # rattler's errors share no base class.
        sys.stderr.buffer.write(str(error).encode())
        return 1
    json.dump(result, sys.stdout)
    return 0


if __name__ == "__main__":
    status = _main(sys.argv[1])
    sys.stdout.flush()
    sys.stderr.flush()
    # rattler's threads may still run, and must not meet an interpreter that is shutting down.
    os._exit(status)
