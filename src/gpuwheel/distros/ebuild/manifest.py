"""Bring a package's Manifest up to date, in the form that its repository's layout.conf demands."""

import hashlib
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.core.errors import InputError, Location
from gpuwheel.core.files import read_text
from gpuwheel.distros.base import DistroRecipe

# hashlib's name for each hash that a Manifest can hold.
_ALGORITHMS = {
    "BLAKE2B": "blake2b",
    "BLAKE2S": "blake2s",
    "MD5": "md5",
    "SHA1": "sha1",
    "SHA256": "sha256",
    "SHA3_256": "sha3_256",
    "SHA3_512": "sha3_512",
    "SHA512": "sha512",
}


@dataclass(frozen=True)
class ManifestRules:
    """What a repository wants of its Manifests. The defaults are those of a new overlay."""

    is_used: bool = True
    is_thin: bool = True
    """Whether it lists only the archives. A thick one also lists the package's own files."""
    hashes: tuple[str, ...] = ("BLAKE2B", "SHA512")


def read_rules(repository: Path) -> ManifestRules:
    """Read a repository's layout.conf. Portage's default is a thick Manifest."""
    path = repository / "metadata/layout.conf"
    if not path.is_file():
        is_new = not (repository / "profiles/repo_name").exists()
        return ManifestRules(is_thin=is_new)
    values = {}
    for line in read_text(path).splitlines():
        key, _, value = line.partition("#")[0].partition("=")
        try:
            values[key.strip()] = " ".join(shlex.split(value)).upper()
        except ValueError as error:
            raise InputError(f"cannot read this line: {error}", where=Location(path)) from None
    hashes = tuple(sorted(values.get("manifest-hashes", "").split())) or ManifestRules.hashes
    computable = tuple(name for name in hashes if name in _ALGORITHMS)
    required = values.get("manifest-required-hashes", " ".join(hashes)).split()
    unknown = [name for name in required if name not in _ALGORITHMS]
    if unknown or not computable:
        raise InputError(
            f"gpuwheel cannot compute the hash {(unknown or hashes)[0]} for a Manifest",
            tip="Gentoo's own repository has `manifest-hashes = BLAKE2B SHA512`.",
            where=Location(path),
        )
    return ManifestRules(
        is_used=values.get("use-manifests") != "FALSE",
        is_thin=values.get("thin-manifests") == "TRUE",
        hashes=computable,
    )


def archive_line(recipe: DistroRecipe, rules: ManifestRules) -> bytes:
    """Return the line for this version's source archive."""
    archive = recipe.archive
    digests = " ".join(f"{name} {archive.digest(_ALGORITHMS[name])}" for name in rules.hashes)
    return f"DIST {recipe.archive_name} {archive.path.stat().st_size} {digests}\n".encode()


def thickened(manifest: bytes, files: Mapping[str, bytes], rules: ManifestRules) -> bytes:
    """Return a Manifest with its archives' lines, and a new line for each of the package's files.

    `files` are by their paths in the package's directory. A signature would no longer hold, and is
    dropped.
    """
    lines = [line for line in manifest.splitlines() if line.startswith(b"DIST ")]
    for name, content in files.items():
        if name == "Manifest" or any(part.startswith(".") for part in name.split("/")):
            continue
        if name.startswith("files/"):
            entry = f"AUX {name.removeprefix('files/')}"
        elif "/" in name:
            continue
        else:
            entry = f"EBUILD {name}" if name.endswith(".ebuild") else f"MISC {name}"
        digests = " ".join(
            f"{each} {hashlib.new(_ALGORITHMS[each], content).hexdigest()}" for each in rules.hashes
        )
        lines.append(f"{entry} {len(content)} {digests}".encode())
    return b"".join(line + b"\n" for line in sorted(lines))
