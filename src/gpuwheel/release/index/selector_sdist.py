"""Write the selector of each project in a release, an sdist that carries `selector/`."""

import gzip
import io
import json
import re
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from gpuwheel import backends
from gpuwheel.backends.compatibility import known_chips
from gpuwheel.backends.parsing import products_by_chip
from gpuwheel.core.errors import GpuwheelError, InputError, Location
from gpuwheel.core.files import atomic_write
from gpuwheel.core.reproducible import FIXED_DATE, normalize_tar_entry
from gpuwheel.core.wheel_names import WheelName
from gpuwheel.matrix.load import Matrix
from gpuwheel.release.gate import Verdict
from gpuwheel.release.index.catalogue import PublishedFile
from gpuwheel.release.index.entries import describe, shipped_wheels
from gpuwheel.release.index.options import install_options, known_pythons, platforms_of, releases_of
from gpuwheel.release.index.selector.choice import ANY_PLATFORM, InstallOption
from gpuwheel.release.index.selector.release import RELEASE_FILE, SelectorRelease, gpu_key
from gpuwheel.release.index.selector.repack import file_stem

_PACKAGE = "gpuwheel_selector"
_PYPROJECT = f"""\
# This sdist holds no source. It fetches the wheel for your machine, and checks its hash.
[build-system]
requires = []
build-backend = "{_PACKAGE}.backend"
backend-path = ["."]
"""
# These may differ between the wheels, or name files that the selector does not hold.
_FIELDS_OF_EACH_WHEEL = ("Requires-Dist", "License-File", "Platform", "Supported-Platform")
# Dynamic, which marks such fields, came with this version of the core metadata.
_OLDEST_METADATA = Version("2.2")


@dataclass(frozen=True)
class Selectors:
    """The result of `write_selectors`."""

    paths: list[Path]
    withheld: set[str]
    """The files that must not be on PyPI beside them, since an installer would take those."""


def write_selectors(
    verdict: Verdict, matrix: Matrix, directory: Path, url: str | None = None
) -> Selectors:
    """Write one selector for each project whose wheels the gate has looked at.

    `url` is the index's, for a matrix that does not give it. The same wheels give the same bytes.
    """
    index_url = selector_url(matrix, url)
    metadata = {}
    entries = []
    for wheel in shipped_wheels(verdict, matrix):
        entry, metadata[wheel.sha256] = describe(wheel, wheel.path)
        if entry.sha256 != wheel.sha256:
            raise GpuwheelError(f"{wheel.path} has changed since the gate looked at it")
        entries.append(entry)

    paths = []
    withheld = set()
    for (name, version), files in sorted(releases_of(entries).items()):
        release = _describe_release(name, version, files, matrix, index_url)
        first = min(files, key=lambda file: (not file.offers, file.project != name, file.name))
        pkg_info = _pkg_info(metadata[first.sha256].decode(errors="replace"), release, files)
        path = directory / f"{file_stem(name, version)}.tar.gz"
        _pack(_members(release, pkg_info), path)
        paths.append(path)
        withheld.update(_wheels_in_the_way(name, release.options, verdict))
        for sdist in verdict.sdists:
            if canonicalize_name(sdist.path.name.rpartition("-")[0]) == name:
                withheld.add(sdist.path.name)
    return Selectors(paths, withheld)


def selector_url(matrix: Matrix, url: str | None = None) -> str:
    """Return the URL of the index that a selector fetches from, or raise InputError."""
    index_url = matrix.index.url or url
    if not index_url:
        raise InputError(
            "the selector must know where the index is served",
            tip='Set `url` under [index], as in url = "https://example.org/whl".',
            where=Location(matrix.path),
        )
    return index_url.rstrip("/")


def _describe_release(
    name: str, version: str, files: Sequence[PublishedFile], matrix: Matrix, index_url: str
) -> SelectorRelease:
    brand_words = [word for backend in backends.every() for word in backend.targets.brand_words]
    chips_by_name = {}
    for chip in known_chips():
        # The second spelling is a compute capability, as in 9.0.
        spellings = [chip.chip_name, chip.chip_name.rpartition("_")[2]]
        for spelling in [*spellings, *products_by_chip().get(chip.chip_name, ())]:
            chips_by_name[gpu_key(spelling, brand_words)] = chip.chip_name

    used = {offer.backend for file in files for offer in file.offers}
    # The other vendors' finders come too, so that a GPU with no wheel is named and not overlooked.
    with_finder = [backend for backend in backends.every() if backend.devices.finder]
    with_finder.sort(key=lambda backend: backend.name not in used)
    return SelectorRelease(
        name=name,
        version=version,
        index_url=index_url,
        cpu_fallback=matrix.index.cpu_fallback,
        pythons=known_pythons(files),
        finders=[_finder_module(backend.name) for backend in with_finder],
        chips_by_name=chips_by_name,
        brand_words=brand_words,
        options=install_options(files, matrix.index),
    )


def _finder_module(backend: str) -> str:
    return f"finder_{backend}"


def _wheels_in_the_way(name: str, options: Sequence[InstallOption], verdict: Verdict) -> set[str]:
    """Name the wheels that an installer would prefer to the selector where it has a choice to make.

    That leaves a wheel for a platform that has no other, such as macOS.
    """
    contested = {option.platform for option in options if option.toolkit or option.torch}
    contested.add(ANY_PLATFORM)
    # An external that is kept out of the index is among no options, and may still go to PyPI.
    files = {option.file for option in options}
    files.update(wheel.path.name for wheel in verdict.external_wheels)
    in_the_way = set()
    for file in files:
        wheel = WheelName.parse(file)
        if wheel.project == name and contested.intersection(platforms_of(wheel)):
            in_the_way.add(file)
    return in_the_way


def _pkg_info(metadata: str, release: SelectorRelease, files: Sequence[PublishedFile]) -> str:
    """Turn one wheel's METADATA into the sdist's, so that PyPI shows the project as it is."""
    headers, _, description = metadata.replace("\r\n", "\n").partition("\n\n")
    dynamic = list(_FIELDS_OF_EACH_WHEEL)
    if len({file.requires_python for file in files}) > 1:
        dynamic.append("Requires-Python")
    replaced = {
        name.lower() for name in ("Metadata-Version", "Name", "Version", "Dynamic", *dynamic)
    }

    # A line that starts with a space continues the field before it.
    fields = re.split(r"\n(?=\S)", headers.strip())
    stated = re.search(r"(?im)^Metadata-Version: *([0-9.]+)", headers)
    lines = [
        f"Metadata-Version: {max(Version(stated[1] if stated else '0'), _OLDEST_METADATA)}",
        f"Name: {release.name}",
        f"Version: {release.version}",
        *(field for field in fields if field.partition(":")[0].lower() not in replaced),
    ]
    for name in dynamic:
        if name == "Requires-Dist" or re.search(rf"(?im)^{name}:", headers):
            lines.append(f"Dynamic: {name}")
    return "\n".join(lines) + f"\n\n{description}"


def _members(release: SelectorRelease, pkg_info: str) -> dict[str, str]:
    """Return the text of each file of a selector, by its path."""
    members = {"PKG-INFO": pkg_info, "pyproject.toml": _PYPROJECT}
    for module in Path(__file__).with_name("selector").glob("*.py"):
        members[f"{_PACKAGE}/{module.name}"] = module.read_text("utf-8")
    for backend in backends.every():
        if backend.devices.finder:
            text = backend.devices.finder.read_text("utf-8")
            members[f"{_PACKAGE}/{_finder_module(backend.name)}.py"] = text
    members[f"{_PACKAGE}/{RELEASE_FILE}"] = json.dumps(asdict(release), indent=1) + "\n"
    return members


def _pack(members: Mapping[str, str], path: Path) -> None:
    top = path.name.removesuffix(".tar.gz")
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", mtime=FIXED_DATE) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as archive,
    ):
        for name, text in sorted(members.items()):
            content = text.encode()
            entry = normalize_tar_entry(tarfile.TarInfo(f"{top}/{name}"))
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    with atomic_write(path) as scratch:
        scratch.write_bytes(packed.getvalue())
