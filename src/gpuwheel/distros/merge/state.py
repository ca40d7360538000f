"""What gpuwheel stores beside a recipe, above all the base: the files as it rendered them last.

A file that differs from the base was edited by hand. The base is one JSON file, so that no tool
takes it for a second spec or ebuild.
"""

import hashlib
import json
import logging
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from packaging.version import Version

from gpuwheel.distros.merge.merging import join_lines, split_lines

logger = logging.getLogger(__name__)

STATE_DIRECTORY = ".gpuwheel"
_SCHEMA = 1
# dpkg-source refuses a tree that differs from upstream's anywhere outside debian/.
_STATE_PARENTS = {"deb": "debian"}


def state_directory(distro_name: str, destination: Path, package_name: str) -> Path:
    """Return the directory that holds what is stored for one package's recipe."""
    return destination / _STATE_PARENTS.get(distro_name, "") / STATE_DIRECTORY / package_name


def base_path(distro_name: str, destination: Path, package_name: str) -> Path:
    """Return the path of one package's base."""
    return state_directory(distro_name, destination, package_name) / f"base-{distro_name}.json"


@dataclass(frozen=True, kw_only=True)
class BaseFile:
    """One file as gpuwheel rendered it."""

    sha256: str
    content: bytes | None = None
    """None for a patch or a file of the smoke runner, which are copied and never merged."""
    renamed_to: str | None = None
    """The name that the packager has given it."""
    was_found: bool = False
    """Whether a patch was there before gpuwheel wanted it, so that it may be the only copy."""

    @classmethod
    def of(cls, content: bytes, *, is_copy: bool = False) -> "BaseFile":
        """Record a file's content."""
        return cls(sha256=_sha256(content), content=None if is_copy else content)

    def matches(self, content: bytes) -> bool:
        """Say whether a file is this one, but for its line ends."""
        return self.sha256 in (_sha256(content), _sha256(join_lines(split_lines(content))))


@dataclass(frozen=True, kw_only=True)
class RecipeBase:
    """One package's files as gpuwheel rendered them last, by their names in the destination."""

    files: dict[str, BaseFile] = field(default_factory=dict)
    version: Version | None = None
    """The version that was written last. It is None unless this was read from the destination."""
    is_damaged: bool = False
    """Whether a base is stored there that cannot be read."""

    def dump(self) -> bytes:
        """Return the stored form, which has a file's lines one a line for a readable diff."""
        files: dict[str, dict[str, object]] = {}
        for name, file in sorted(self.files.items()):
            files[name] = {"sha256": file.sha256}
            if file.renamed_to:
                files[name]["renamed_to"] = file.renamed_to
            if file.was_found:
                files[name]["was_found"] = True
            if file.content is not None:
                files[name]["lines"] = file.content.decode(errors="surrogateescape").split("\n")
        document = {"schema": _SCHEMA, "version": str(self.version), "files": files}
        return f"{json.dumps(document, indent=1)}\n".encode()


def read_base(path: Path) -> RecipeBase:
    """Read a base. One that is missing or damaged has no files, so nothing counts as unedited."""
    try:
        document = json.loads(path.read_bytes())
        if document["schema"] != _SCHEMA:
            raise ValueError("its schema is unknown")
        files = {_checked_name(name): _read_file(each) for name, each in document["files"].items()}
        return RecipeBase(files=files, version=Version(document["version"]))
    except (FileNotFoundError, NotADirectoryError):
        return RecipeBase()
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        logger.debug("the base %s is damaged: %r", path, error)
        return RecipeBase(is_damaged=True)


def read_other_bases(path: Path) -> dict[str, RecipeBase]:
    """Read the bases of the other packages that share a destination with the base at `path`."""
    paths = sorted(path.parent.parent.glob(f"*/{path.name}"))
    return {other.parent.name: read_base(other) for other in paths if other != path}


def _read_file(entry: dict[str, object]) -> BaseFile:
    lines = entry.get("lines")
    content = None
    if isinstance(lines, list):
        content = "\n".join(lines).encode(errors="surrogateescape")
        # A search and replace over the whole repository would make edits look like our own text.
        if _sha256(content) != entry["sha256"]:
            raise ValueError("a file's lines do not have its hash")
    renamed_to = _checked_name(str(entry["renamed_to"])) if "renamed_to" in entry else None
    return BaseFile(
        sha256=str(entry["sha256"]),
        content=content,
        renamed_to=renamed_to,
        was_found=bool(entry.get("was_found")),
    )


def _checked_name(name: str) -> str:
    """Refuse a name that leads out of the destination, since a base says what may be removed."""
    path = PurePosixPath(name)
    if not path.parts or path.is_absolute() or ".." in path.parts or "\0" in name:
        raise ValueError(f"{name!r} is not a file of the recipe")
    return name


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
