"""Work out which PyTorches a wheel works with, and where its users get each of them."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, cast

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version as PackageVersion

from gpuwheel import backends
from gpuwheel.backends import pytorch
from gpuwheel.core.platforms import Arch, Os
from gpuwheel.core.versions import Version
from gpuwheel.matrix.cell import Cell
from gpuwheel.release.index.catalogue import PublishedFile, TorchBuild, WheelCompatibility
from gpuwheel.toolchains.index_pages import without_login

NIGHTLY = "nightly"
IMAGE = "image"

_RELEASE_IN_LABEL = re.compile(r"(?:^|\.)torch(\d+\.\d+)")
# From this release on, PyTorch's own wheels for Arm have their build in their version.
_FIRST_LABELLED_ON_ARM = Version("2.6")
_FAR_FUTURE = "999"
_LAST_PATCH = 9


def torch_specifier(requirements: Iterable[str]) -> SpecifierSet | None:
    """Return the versions of PyTorch that a wheel admits, or None if it does not always need it."""
    specifier = None
    for text in requirements:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue  # The audit has reported it.
        if canonicalize_name(requirement.name) == "torch" and not requirement.marker:
            specifier = requirement.specifier & (specifier or SpecifierSet())
    return specifier


def builds_for_cell(
    cell: Cell,
    offer: WheelCompatibility,
    specifier: SpecifierSet | None,
    versions: Sequence[str],
) -> list[TorchBuild]:
    """List the PyTorches for a cell's wheel.

    `versions` are the whole versions that the wheel is known to have met, starting with the one
    that it was built against.
    """
    if cell.uses_images_torch or cell.nightly:
        # The wheel's requirement names that very version.
        version = next(iter([*versions, *_pinned_versions(specifier)]), None)
        if cell.uses_images_torch:
            image = (cell.toolchain or "").partition(":")[2]
            return [
                TorchBuild(
                    release=IMAGE, version=version, build="", source="elsewhere", image=image
                )
            ]
        return [_nightly(offer, version)]

    if specifier is None and cell.torch is None:
        return []
    tested = {choice.release for choice in cell.test_torch if isinstance(choice, Version)}
    own = cell.torch.release if cell.torch else None
    if own is None and versions:
        own = _release_of(versions[0])
    releases = {*tested, *_admitted_releases(offer, specifier)}
    if own:
        releases.add(own)

    builds = []
    for release in sorted(releases):
        version = next((text for text in versions if _release_of(text) == release), None)
        if version is None and cell.torch and len(cell.torch) > 2 and release == own:
            version = str(cell.torch)
        relation: Literal["built", "tested", "admitted"] = "admitted"
        if release == own:
            relation = "built"
        elif release in tested:
            relation = "tested"
        build = _release_build(offer, release, version, cell.python, cell.settings.index)
        builds.append(build.model_copy(update={"relation": relation}))
    if builds and specifier is not None and specifier.contains(_FAR_FUTURE):
        builds[-1] = builds[-1].model_copy(update={"and_later": True})
    return builds


def builds_for_external(release: Version | None) -> list[TorchBuild]:
    """List the PyTorch of a wheel built elsewhere. Its build is unknown, so PyPI's serves."""
    if release is None:
        return []
    return [TorchBuild(release=str(release.release), version=None, build="", source="pypi")]


def builds_of(file: PublishedFile, offer: WheelCompatibility | None) -> list[TorchBuild]:
    """Return the PyTorches for one cell of a published wheel.

    Of a wheel that gpuwheel 0.1.0 published, only the label tells. A bundle lists the PyTorches of
    all its cells.
    """
    if offer is None:
        return file.torch or []
    if file.torch is None:
        named = _RELEASE_IN_LABEL.search(offer.label)
        return [_release_build(offer, Version(named[1]), None, None, ())] if named else []
    if len(file.offers) == 1:
        return file.torch
    return [build for build in file.torch if _suits(build, offer)]


def _suits(build: TorchBuild, offer: WheelCompatibility) -> bool:
    if build.release in (NIGHTLY, IMAGE):
        return build.build in ("", _plain_label(offer))
    return build.build == _build_name(offer, Version(build.release))


def _nightly(offer: WheelCompatibility, version: str | None) -> TorchBuild:
    build = (version and PackageVersion(version).local) or _plain_label(offer)
    whole = f"{PackageVersion(version).public}+{build}" if version else None
    return TorchBuild(release=NIGHTLY, version=whole, build=build, source="pytorch")


def _release_build(
    offer: WheelCompatibility,
    release: Version,
    version: str | None,
    python: str | None,
    own_indexes: Sequence[str],
) -> TorchBuild:
    """Describe the build of one release that goes with a cell's toolkit."""
    os, arch, toolkit = _platform_of(offer)
    build = _build_name(offer, release)
    known = PackageVersion(version) if version else None
    if known and known.local and known.local != build and toolkit and own_indexes:
        # A vendor or a team has built this one, and the matrix says where it is.
        return TorchBuild(
            release=str(release),
            version=version,
            build=known.local,
            source="elsewhere",
            indexes=[without_login(url) for url in own_indexes],
        )

    is_on_pypi = not pytorch.index_for(release, os, arch, offer.backend, toolkit, python)
    has_label = not is_on_pypi and (arch == "x86_64" or release >= _FIRST_LABELLED_ON_ARM)
    whole = None
    if known:
        whole = f"{known.public}+{build}" if has_label else known.public
    source: Literal["pypi", "pytorch"] = "pypi" if is_on_pypi else "pytorch"
    return TorchBuild(release=str(release), version=whole, build=build, source=source)


def _build_name(offer: WheelCompatibility, release: Version) -> str:
    os, arch, toolkit = _platform_of(offer)
    if toolkit is None:
        return pytorch.CPU_INDEX
    own_index = pytorch.index_for(release, os, arch, offer.backend, toolkit)
    built_with = pytorch.build_for(release, os, arch, offer.backend, toolkit)
    return own_index or backends.get(offer.backend).label(built_with)


def _admitted_releases(offer: WheelCompatibility, specifier: SpecifierSet | None) -> list[Version]:
    """List the published releases that a wheel admits, and that have a build for its toolkit."""
    if specifier is None:
        return []
    os, arch, toolkit = _platform_of(offer)
    admitted = []
    for version, release in pytorch.releases().items():
        patches = [f"{version}.{patch}" for patch in range(_LAST_PATCH + 1)]
        has_build = not release.conflict(os, offer.backend, toolkit, None, arch)
        if release.firm and has_build and any(map(specifier.contains, patches)):
            admitted.append(version)
    return admitted


def _pinned_versions(specifier: SpecifierSet | None) -> list[str]:
    pins = [item.version for item in specifier or () if item.operator == "=="]
    return [version for version in pins if not version.endswith("*")]


def _release_of(version: str) -> Version | None:
    """Return the minor release of a whole version. A pre-release belongs to none."""
    parsed = PackageVersion(version)
    return None if parsed.is_prerelease else Version(f"{parsed.major}.{parsed.minor}")


def _plain_label(offer: WheelCompatibility) -> str:
    return backends.get(offer.backend).label(_platform_of(offer)[2])


def _platform_of(offer: WheelCompatibility) -> tuple[Os, Arch, Version | None]:
    toolkit = Version(offer.toolkit) if offer.toolkit else None
    return cast(Os, offer.os), cast(Arch, offer.arch), toolkit
