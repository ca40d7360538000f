"""Read a whole artifact: a package, an archive, a directory or a single binary."""

import contextlib
import io
import itertools
import json
import logging
import os
import re
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from gpuwheel.binaries import limits, streams, vendors
from gpuwheel.binaries.archives import deb, rpm, tar, zip
from gpuwheel.binaries.archives.members import ArchiveMember
from gpuwheel.binaries.distribution import METADATA_PATH, Distribution, read_distribution
from gpuwheel.binaries.facts import ArtifactContents, FileFormat, Library, PackageFormat, UnreadFile
from gpuwheel.binaries.library import HEAD_BYTES, detect_format, read_library, unread_kind
from gpuwheel.binaries.region import FileRegion
from gpuwheel.core.errors import CorruptError, InputError, Location
from gpuwheel.core.files import sha256_of

logger = logging.getLogger(__name__)

STAMP_NAME = "gpuwheel.json"
"""The file that says how gpuwheel built a wheel, in its .dist-info, or an archive, at its top."""
_STAMP_PATH = re.compile(rf"[^/]+\.dist-info/{re.escape(STAMP_NAME)}")
_LARGEST_STAMP = limits.MIB
_MOST_METADATA_BYTES = limits.MIB

_PACKAGE_SUFFIXES = (".whl", ".rpm", ".deb")
# A .conda package is a zip archive around this. The older kind is a tar archive with the index.
_CONDA_PAYLOAD = re.compile(r"pkg-[^/]+\.tar\.zst")
_CONDA_INDEX = "info/index.json"
_SET_ASIDE_DIRECTORIES = ("rejected", "superseded")
# PyTorch's wheel has ten thousand of these, which are not worth opening.
_TEXT_SUFFIXES = (".py", ".pyi", ".h", ".hpp", ".cuh", ".cmake", ".txt", ".md", ".yaml")

_LARGEST_IN_MEMORY = 8 * limits.MIB
_CHUNK_OF_ZEROS = bytes(streams.CHUNK_BYTES)
_THREADS = 3
_SYMBOL_BYTES_PER_FACT = 128


def find_artifacts(path: Path) -> list[Path]:
    """Return the artifacts that a path stands for.

    A directory with wheels, RPMs or debs in it or in its subdirectories, as a wheelhouse has them,
    stands for those. Anything else, such as an installed package's directory, is one artifact.
    """
    if not path.is_dir():
        return [path]
    packages = []
    for candidate in itertools.chain(path.glob("*"), path.glob("*/*")):
        # A source archive is no artifact. One of gpuwheel's lies beside its build record.
        is_archive = (
            candidate.name.endswith(".tar.gz") and candidate.with_name("build.json").exists()
        )
        if not (is_archive or candidate.suffix in _PACKAGE_SUFFIXES) or not candidate.is_file():
            continue
        if candidate.name.startswith("._"):
            logger.debug("Skipping %s, in which macOS keeps another file's attributes", candidate)
        elif candidate.parent != path and candidate.parent.name in _SET_ASIDE_DIRECTORIES:
            logger.debug("Skipping %s, which a build has set aside", candidate)
        else:
            packages.append(candidate)
    if not packages:
        logger.debug("%s holds no wheel, RPM or deb, so it is read as one artifact", path)
        return [path]
    return sorted(packages)


def read_artifact(
    path: Path, texts: Collection[str] = (), *, kernels: bool = False
) -> ArtifactContents:
    """Read every binary in an artifact, and search the data of each for the texts.

    With `kernels`, also read what each kernel does, and search the device code for the texts too.

    Raise InputError, located at the path, if the artifact cannot be read or is corrupt.
    """
    with _errors_located_at(path):
        contents = _unwrapped(_ArtifactReader(path, texts, kernels).read(), texts)
    logger.debug("Read %s (%s); binaries found: %d", path, contents.kind, len(contents.libraries))
    return contents


def _unwrapped(outer: ArtifactContents, texts: Collection[str]) -> ArtifactContents:
    """If an archive only wraps a package, as a CI service's download does, read that package."""
    if outer.kind not in ("wheel", "archive") or outer.libraries or outer.distribution:
        return outer
    names = [file.path for file in outer.unread if file.kind == "package"]
    if len(names) > 1:
        raise InputError(
            f"the archive holds {len(names)} packages, which were not read",
            tip="Unpack it, and name the directory.",
            where=Location(outer.path),
        )
    if not names:
        if outer.kind == "archive" and not outer.unread:
            raise CorruptError("it is no wheel, and the archive holds no package or library")
        return outer

    with tempfile.TemporaryDirectory() as scratch, _errors_naming(names[0]):
        copy = Path(scratch, "package")
        for member in members_of(outer.path):
            if member.name == names[0] and member.open:
                with copy.open("wb") as file:
                    file.writelines(member.open())
        inner = _ArtifactReader(copy, texts, outer.has_read_kernels).read()
    inner_name = names[0].rpartition("/")[2]
    return replace(
        inner, path=outer.path, size=outer.size, sha256=outer.sha256, inner_name=inner_name
    )


def _is_root_of_a_system(names: Iterable[str]) -> bool:
    """Say whether an archive's files are laid out to be unpacked at /, as no wheel's are."""
    tops = {name.partition("/")[0] for name in names}
    return "usr" in tops and not any(top.endswith(".dist-info") for top in tops)


def joined(main: ArtifactContents, parts: Sequence[ArtifactContents]) -> ArtifactContents:
    """Return the contents of packages that are installed together, under the name of `main`."""
    packages = [main, *parts]
    libraries = [library for package in packages for library in package.libraries]
    file_names = sorted(name for package in packages for name in package.file_names)
    return replace(
        main,
        libraries=tuple(sorted(libraries, key=lambda library: library.path)),
        kernel_files=vendors.kernel_file_targets(file_names),
        file_names=tuple(file_names),
        unread=tuple(file for package in packages for file in package.unread),
    )


def members_of(path: Path) -> Iterator[ArchiveMember]:
    """Yield the files of an archive, an RPM or a deb. Read each before asking for the next."""
    with _errors_located_at(path), path.open("rb") as file:
        whole = FileRegion.whole(file)
        head = whole.peek(0, HEAD_BYTES)
        if head.startswith(zip.MAGICS):
            yield from zip.zip_members(path)
        elif head.startswith(rpm.MAGIC):
            yield from rpm.rpm_members(whole)
        elif head.startswith(deb.MAGIC):
            yield from deb.deb_members(whole)
        elif tar.is_tar(whole):
            yield from tar.tar_members(whole)
        else:
            raise CorruptError("it is not a zip or tar archive, an RPM or a deb")


def read_stamp(path: Path) -> dict[str, Any] | None:
    """Return what gpuwheel recorded in a wheel or an archive, without reading the rest."""
    with _errors_located_at(path):
        if path.name.endswith(".tar.gz") and path.is_file():
            return _stamp_of_archive(path)
        if path.suffix != ".whl" or not path.is_file():
            return None
        for member in zip.zip_members(path):
            if member.open and _STAMP_PATH.fullmatch(member.name):
                return parse_stamp(streams.ChunkReader(member.open()).read(_LARGEST_STAMP))
        return None


def _stamp_of_archive(path: Path) -> dict[str, Any] | None:
    """Read an archive's first file, if that is a stamp."""
    for member in members_of(path):
        if member.open and member.name.partition("/")[2] == STAMP_NAME:
            return parse_stamp(streams.ChunkReader(member.open()).read(_LARGEST_STAMP))
        break
    return None


def parse_stamp(data: bytes) -> dict[str, Any]:
    """Read the bytes of a stamp, or raise CorruptError."""
    try:
        stamp = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise CorruptError(f"it is not JSON ({error})") from None
    if not isinstance(stamp, dict) or not isinstance(stamp.get("cell"), dict):
        raise CorruptError("it names no cell")
    return stamp


class _ArtifactReader:
    """Read one artifact, collecting its file names, its libraries and its stamp on the way."""

    def __init__(self, path: Path, texts: Collection[str], kernels: bool) -> None:
        self._path = path
        self._texts = texts
        self._reads_kernels = kernels
        self._file_names: list[str] = []
        self._libraries: list[Library] = []
        self._unread: list[UnreadFile] = []
        self._stamp: dict[str, Any] | None = None
        self._metadata: dict[str, bytes] = {}
        self._is_install_tree = False
        self._fact_count = 0
        self._stop_threads = threading.Event()

    def read(self) -> ArtifactContents:
        path = self._path
        if path.is_dir():
            size = self._read_directory()
            return self._contents("folder", size, sha256=None)
        if path.exists() and not path.is_file():
            raise CorruptError("it is not a regular file")

        with path.open("rb") as file, self._thread_pool() as pool:
            whole = FileRegion.whole(file)
            # isal and hashlib release the GIL, so inflating and hashing really run side by side.
            sha256 = pool.submit(sha256_of, path)
            kind = self._read_file(whole, pool)
            return self._contents(kind, whole.size, sha256.result())

    def _read_file(self, whole: FileRegion, pool: ThreadPoolExecutor) -> PackageFormat:
        """Read an artifact that is one file, and return what its first bytes show it to be."""
        head = whole.peek(0, HEAD_BYTES)
        if head.startswith(zip.MAGICS):
            members = zip.zip_members(self._path)
            payloads = [member for member in members if _CONDA_PAYLOAD.fullmatch(member.name)]
            if len(payloads) == 1:
                self._read_conda_payload(payloads[0])
                return "conda"
            self._read_zip(members, pool)
            return "image" if _is_root_of_a_system(self._file_names) else "wheel"
        if head.startswith(rpm.MAGIC):
            self._read_in_order(rpm.rpm_members(whole))
            return "rpm"
        if head.startswith(deb.MAGIC):
            self._read_in_order(deb.deb_members(whole))
            return "deb"

        name = self._path.name
        file_format = detect_format(name, head)
        kind = unread_kind("", head)
        if kind == "static library":
            self._keep(self._read_library(name, "static", whole))
        elif kind:
            self._unread.append(UnreadFile(name, kind))
        elif file_format not in (None, "unknown"):
            self._keep(self._read_library(name, file_format, whole))
        elif tar.is_tar(whole):
            self._stamp = read_stamp(self._path)
            self._is_install_tree = self._stamp is not None
            self._read_in_order(tar.tar_members(whole))
            return "conda" if _CONDA_INDEX in self._file_names else "archive"
        else:
            raise CorruptError("it is no wheel or other package, archive, library or device code")
        return "file"

    def _read_conda_payload(self, payload: ArchiveMember) -> None:
        assert payload.open  # A zip archive has no links.
        with self._seekable_copy(payload.open(), payload.size) as file:
            self._read_in_order(tar.tar_members(FileRegion.whole(file)))

    def _read_zip(self, members: list[ArchiveMember], pool: ThreadPoolExecutor) -> None:
        """Read the large members in the pool, largest first, and the small ones in this thread."""
        members = sorted(members, key=lambda member: -member.size)
        self._file_names = [member.name for member in members]
        candidates = [member for member in members if not member.name.endswith(_TEXT_SUFFIXES)]
        large = [member for member in candidates if member.size > _LARGEST_IN_MEMORY]
        small = [member for member in candidates if member.size <= _LARGEST_IN_MEMORY]

        large_libraries = pool.map(self._read_member, large)
        for member in small:
            self._keep(self._read_member(member))
        for library in large_libraries:
            self._keep(library)

    def _read_in_order(self, members: Iterable[ArchiveMember]) -> None:
        """Read an archive that is one compressed stream, and so allows no other order."""
        for member in members:
            self._file_names.append(member.name)
            self._keep(self._read_member(member))

    def _read_directory(self) -> int:
        """Read every file under the directory, and return their total size.

        Symbolic links are listed and never followed.
        """

        def fail(error: OSError) -> None:
            raise error

        total_size = 0
        for directory, _, file_names in os.walk(self._path, onerror=fail):
            for file_name in file_names:
                path = Path(directory, file_name)
                name = path.relative_to(self._path).as_posix()
                self._file_names.append(name)
                limits.check(len(self._file_names), limits.FILES, "the files of the directory")
                if not path.is_file() or path.is_symlink():
                    continue
                with path.open("rb") as file, _errors_naming(name):
                    whole = FileRegion.whole(file)
                    total_size += whole.size
                    file_format = self._format_of(name, whole.peek(0, HEAD_BYTES))
                    if file_format:
                        self._keep(self._read_library(name, file_format, whole))
        return total_size

    def _read_member(self, member: ArchiveMember) -> Library | None:
        """Read a member if it is a binary. Several threads may call this at once."""
        if member.open is None:
            return None
        with _errors_naming(member.name):
            reader = streams.ChunkReader(member.open())
            head = reader.read(HEAD_BYTES)
            if _STAMP_PATH.fullmatch(member.name):
                self._stamp = parse_stamp(head + reader.read(_LARGEST_STAMP))
            elif METADATA_PATH.fullmatch(member.name):
                file_name = member.name.rpartition("/")[2]
                self._metadata[file_name] = head + reader.read(_MOST_METADATA_BYTES)
            file_format = self._format_of(member.name, head)
            if file_format is None:
                return None
            # Asking for more than is left reads to the end, where the checksum is verified.
            rest = reader.take(member.size + 1, exact=False)
            with self._seekable_copy(itertools.chain([head], rest), member.size) as file:
                return self._read_library(member.name, file_format, FileRegion.whole(file))

    def _read_library(self, name: str, file_format: FileFormat, file: FileRegion) -> Library:
        library = read_library(name, file_format, file, self._texts)
        if not self._reads_kernels or not library.code:
            return library
        # The decoders take a moment to import, which a plain `inspect` need not wait for.
        from gpuwheel.binaries.kernels.images import with_kernels

        return with_kernels(library, file, self._texts, self._stop_threads)

    def _format_of(self, name: str, head: bytes) -> FileFormat | None:
        """Return the format of a file to read, and note one that may hold code and is not read."""
        kind = unread_kind(name, head)
        if kind == "static library" and self._is_install_tree:
            return "static"  # There, it may be the very thing that is released.
        if kind:
            self._unread.append(UnreadFile(name, kind))
            return None
        return detect_format(name, head)

    @contextlib.contextmanager
    def _seekable_copy(self, chunks: Iterable[bytes], size: int) -> Iterator[IO[bytes]]:
        """Copy a member into memory or, if it is large, into a temporary file.

        An ELF file's section table is at its end, so it cannot be read as it streams by.
        """
        on_disk = size > _LARGEST_IN_MEMORY
        with tempfile.TemporaryFile() if on_disk else io.BytesIO() as file:
            for chunk in chunks:
                if self._stop_threads.is_set():
                    raise CorruptError("reading was abandoned")
                if on_disk and chunk == _CHUNK_OF_ZEROS:
                    # Leave a hole, so that gigabytes of zeros do not fill the disk.
                    end = file.seek(len(chunk), io.SEEK_CUR)
                    file.truncate(end)
                else:
                    file.write(chunk)
            file.flush()
            yield file

    @contextlib.contextmanager
    def _thread_pool(self) -> Iterator[ThreadPoolExecutor]:
        """Provide threads that give up their work at once after an error or an interrupt."""
        pool = ThreadPoolExecutor(_THREADS)
        try:
            yield pool
        finally:
            self._stop_threads.set()
            pool.shutdown(cancel_futures=True)

    def _keep(self, library: Library | None) -> None:
        """Add a library to the result, within the bound on the memory that all of them take."""
        if library is None:
            return
        modules = library.code.modules + library.code.relocatable
        self._fact_count += sum(len(module.images) for module in modules)
        for module in modules:
            self._fact_count += sum(
                len(each.kernels.bodies) for each in module.images if each.kernels
            )
        self._fact_count += library.symbols.table_bytes // _SYMBOL_BYTES_PER_FACT
        limits.check(self._fact_count, limits.FACTS, "the symbols and images of all its libraries")
        self._libraries.append(library)

    def _contents(self, kind: PackageFormat, size: int, sha256: str | None) -> ArtifactContents:
        return ArtifactContents(
            path=self._path,
            kind=kind,
            size=size,
            sha256=sha256,
            libraries=tuple(sorted(self._libraries, key=lambda library: library.path)),
            kernel_files=vendors.kernel_file_targets(self._file_names),
            stamp=self._stamp,
            file_names=tuple(sorted(self._file_names)),
            distribution=self._distribution(),
            unread=tuple(sorted(self._unread, key=lambda file: file.path)),
            has_read_kernels=self._reads_kernels,
        )

    def _distribution(self) -> Distribution | None:
        if "METADATA" not in self._metadata:
            return None
        return read_distribution(self._metadata["METADATA"], self._metadata.get("WHEEL", b""))


@contextlib.contextmanager
def _errors_located_at(path: Path) -> Iterator[None]:
    """Make any failure to read an InputError that says which file it is about."""
    try:
        yield
    except CorruptError as error:
        error.where = Location(path)
        raise
    except OSError as error:
        where = Location(Path(error.filename or path))
        raise InputError(f"cannot read it: {error.strerror}", where=where) from None


@contextlib.contextmanager
def _errors_naming(member_name: str) -> Iterator[None]:
    """Put a member's name in front of any complaint about its content."""
    try:
        yield
    except CorruptError as error:
        raise CorruptError(f"{member_name}: {error}") from None
