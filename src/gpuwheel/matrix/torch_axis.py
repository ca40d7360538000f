"""The values of the `torch` axis: a release, a nightly, or the PyTorch that an image has."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.backends import pytorch
from gpuwheel.backends.base.backend import Backend
from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Arch, Os
from gpuwheel.core.versions import Version

_NIGHTLY = re.compile(r"nightly(?:[-.]?(?P<date>[0-9]{8}|[0-9]{4}-[0-9]{2}-[0-9]{2}))?")
_NIGHTLYS_VERSION = re.compile(r"(?P<release>[0-9]+\.[0-9]+\.[0-9]+)\.dev(?P<date>[0-9]{8})")
_DIGITS_OF_A_DIGEST = 12


@dataclass(frozen=True)
class Nightly:
    """A nightly build of PyTorch: the newest, or that of one day."""

    date: str | None = None
    """The day, as in 20260915."""
    release: Version | None = None
    """The release that it leads up to, as in 2.15.0, if the matrix gives its whole version."""

    def __str__(self) -> str:
        if self.release:
            return f"{self.release}.dev{self.date}"
        return f"nightly-{self.date}" if self.date else "nightly"

    @property
    def label(self) -> str:
        """The word for it in a cell's id and label."""
        return f"torchnightly{self.date or ''}"

    def includes(self, other: "Nightly") -> bool:
        """Say whether another nightly has the date and the release of this one, if it has them."""
        return self.date in (None, other.date) and self.release in (None, other.release)


@dataclass(frozen=True)
class ImageTorch:
    """The PyTorch that is installed in the image of the cell's toolchain."""

    image_name: str = ""
    """A short name of the image, for the cell's id. The axis's own value has none."""

    def __str__(self) -> str:
        return "image"


TorchChoice = Version | Nightly | ImageTorch
IndexedTorch = Version | Nightly
"""A PyTorch that can be installed from an index."""


def parse_torch(text: str) -> TorchChoice:
    """Read "2.9", "nightly", "nightly-20260915", "2.15.0.dev20260915" or "image"."""
    word = text.strip().lower()
    if word == "image":
        return ImageTorch()
    if nightly := _NIGHTLY.fullmatch(word):
        return Nightly(_checked_date(nightly["date"]) if nightly["date"] else None)
    if nightly := _NIGHTLYS_VERSION.fullmatch(word):
        return Nightly(_checked_date(nightly["date"]), Version(nightly["release"]))
    try:
        return Version(word)
    except InputError as error:
        error.tip = 'Write it like "2.9", "nightly", "nightly-20260915" or "image".'
        raise


def _checked_date(text: str) -> str:
    try:
        return datetime.date.fromisoformat(text).strftime("%Y%m%d")
    except ValueError:
        raise InputError(f"'{text}' is not a date", tip="Write it like 20260915.") from None


def nightly_of(version: str) -> Nightly | None:
    """Return the nightly that a version such as 2.15.0.dev20260915+cu130 is, if it is one."""
    match = _NIGHTLYS_VERSION.fullmatch(version.partition("+")[0])
    return Nightly(match["date"], Version(match["release"])) if match else None


def version_pattern(choice: IndexedTorch) -> str:
    """Return a regular expression for the installed versions that a value of the matrix names.

    A nightly or another pre-release does not count as the release that it leads up to.
    """
    if isinstance(choice, Nightly):
        release = re.escape(str(choice.release)) if choice.release else r"[0-9.]+"
        public = rf"{release}\.dev{choice.date or '[0-9]{8}'}"
    else:
        numbers = ".".join(map(str, choice if len(choice) > 1 else choice.release))
        public = rf"{re.escape(numbers)}(\.[0-9]+)*(\.post[0-9]+)?"
    return rf"{public}(\+.+)?"


def is_version_of(choice: IndexedTorch, installed: str | None) -> bool:
    """Say whether an installed version of PyTorch is one that a value of the matrix names."""
    return bool(installed and re.fullmatch(version_pattern(choice), installed))


def why_no_wheel(
    choice: TorchChoice | None,
    os: Os,
    arch: Arch,
    backend: Backend,
    toolkit: Version | None,
    python: str | None,
) -> str | None:
    """Explain why a release has no wheel for a combination. Of a nightly, no table can say so."""
    release = pytorch.release_of(choice) if isinstance(choice, Version) else None
    return release.conflict(os, backend.name, toolkit, python, arch) if release else None


def short_image_name(reference: str, others: Sequence[str]) -> str:
    """Name an image for a cell's id, as pytorch25.10.py3 for nvcr.io/nvidia/pytorch:25.10-py3.

    The name has as much of the reference as tells the image from the others of its block.
    """
    rivals = [_names_of_image(other) for other in others if other != reference]
    names = _names_of_image(reference)
    return next((name for name in names if not any(name in rival for rival in rivals)), names[-1])


def _names_of_image(reference: str) -> list[str]:
    """List the names that an image could be given, shortest first."""
    tagged, _, digest = reference.lower().partition("@")
    *directories, name = tagged.split("/")
    digits = digest.rpartition(":")[2][:_DIGITS_OF_A_DIGEST]
    short_name = name.replace(":", "") if ":" in name else f"{name}.{digits}"
    names = [[*directories[start:], short_name] for start in range(len(directories), -1, -1)]
    names += [[*words, digits] for words in names if digits]
    return [re.sub(r"[^a-z0-9]+", ".", ".".join(words)).strip(".") for words in names]
