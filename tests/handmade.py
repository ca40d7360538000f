"""Make libraries, wheels, wheelhouses and evidence by hand, with no compiler.

What is made here passes the real audit and the real gate, in milliseconds:

    release = HandmadeRelease(directory / "gpuwheel.toml")
    release.build(CU130)
    release.add_evidence(CU130, arch="sm_90")

The libraries have what gpuwheel reads and nothing else, so they cannot be loaded.
"""

import base64
import gzip
import hashlib
import io
import struct
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from gpuwheel._version import __version__
from gpuwheel.backends.rocm import tables
from gpuwheel.matrix.load import load_matrix
from gpuwheel.release.gate import open_checkout
from gpuwheel.wheelhouse import packing
from gpuwheel.wheelhouse.admission import Candidate, admit
from gpuwheel.wheelhouse.directories import Wheelhouse
from gpuwheel.wheelhouse.evidence_records import Evidence
from gpuwheel.wheelhouse.provenance import sdist_provenance, wheel_provenance
from gpuwheel.wheelhouse.records import ArtifactKind, RecordedSource, Stamp
from gpuwheel.wheelhouse.shipped import ShippedArtifacts

COMMIT = "c0ffee" + "0" * 34
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "cuda": 190, "amdgpu": 224}
_ELF_HEADER_BYTES = 64
_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
_PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
_SHT_PROGBITS, _SHT_STRTAB, _SHT_RELA, _SHT_DYNAMIC, _SHT_DYNSYM = 1, 3, 4, 6, 11
_SHT_SYMTAB = 2
_DT_NEEDED, _DT_STRTAB, _DT_STRSZ, _DT_RUNPATH = 1, 5, 10, 29
_DT_RELA, _DT_RELASZ, _DT_SONAME, _DT_RPATH = 7, 8, 14, 15
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551


def fatbin(targets, toolkit="13.0"):
    """Return a fatbin with an entry for each NVIDIA target, as in "sm_90a" or "compute_80"."""
    major, minor = (int(part) for part in str(toolkit).split(".")[:2])
    entries = b""
    for target in targets:
        prefix, _, arch = str(target).partition("_")
        number = int(arch.rstrip("af"))
        flags = {"a": 0x10_0000, "f": 0x20_0000}.get(arch[-1], 0)
        if prefix == "compute":
            kind, payload = 1, b".version 8.0\n"
        else:
            kind, payload = 2, _cubin(number, 10 * major + minor)
        # PTX versions run four behind the toolkit's: CUDA 13.0 writes PTX 9.0.
        fields = (kind, 0x101, 64, len(payload), 0, minor, major - 4, number, flags, 0)
        entries += struct.pack("<HHIQI4xHHI8xQ8xQ", *fields) + payload
    return b"\x50\xed\x55\xba" + struct.pack("<HHQ", 1, 16, len(entries)) + entries


def offload_bundle(processors):
    """Return a clang offload bundle with an empty code object for each AMD processor."""
    ids = [f"hipv4-amdgcn-amd-amdhsa--{processor}".encode() for processor in processors]
    magic = b"__CLANG_OFFLOAD_BUNDLE__"
    start = len(magic) + 8 + sum(24 + len(entry_id) for entry_id in ids)
    entries = b""
    objects = b""
    for processor, entry_id in zip(processors, ids, strict=True):
        code = _elf_header("amdgpu", flags=tables.release_table()["machines"][processor])
        entries += struct.pack("<QQQ", start + len(objects), len(code), len(entry_id)) + entry_id
        objects += code
    return magic + struct.pack("<Q", len(ids)) + entries + objects


def _cubin(number, version):
    """Return a cubin with no kernel. It counts as holding code, since it names a section of it."""
    sections = [(".text.kernel", _SHT_PROGBITS, b""), (".symtab", _SHT_SYMTAB, bytes(24))]
    contents, section_headers = _lay_out_sections(sections, _ELF_HEADER_BYTES)
    end = _ELF_HEADER_BYTES + len(contents)
    header = _elf_header("cuda", version=version, flags=number, sections=4, sections_at=end)
    return header + contents + section_headers


def library(
    *,
    arch="x86_64",
    exports=(),
    imports=(),
    needed=(),
    soname=None,
    runpath=None,
    rpath=None,
    device_code=b"",
    hip_code=b"",
    text="",
    page_size=65536,
):
    """Return a shared library for Linux. `text` goes in its constant data."""
    strings = _StringTable()
    symbols = bytes(24)
    relocations = b""
    for index, name in enumerate(imports, start=1):
        # A global function that is not defined, and a relocation that refers to it.
        symbols += struct.pack("<IBBH16x", strings.add(name), 0x12, 0, 0)
        relocations += struct.pack("<8xQ8x", index << 32)
    for name in exports:
        # A global function that is defined in section 1.
        symbols += struct.pack("<IBBH16x", strings.add(name), 0x12, 0, 1)
    tags = [(_DT_NEEDED, strings.add(name)) for name in needed]
    for tag, value in [(_DT_SONAME, soname), (_DT_RUNPATH, runpath), (_DT_RPATH, rpath)]:
        if value:
            tags.append((tag, strings.add(value)))

    # The whole file is one segment at address 0, so each address is also an offset.
    start = _ELF_HEADER_BYTES + 3 * _PROGRAM_HEADER.size
    tags += [(_DT_RELA, start + len(strings.data)), (_DT_RELASZ, len(relocations))]
    tags += [(_DT_STRTAB, start), (_DT_STRSZ, len(strings.data)), (0, 0)]
    dynamic = b"".join(struct.pack("<QQ", *tag) for tag in tags)
    sections = [
        (".dynstr", _SHT_STRTAB, strings.data),
        (".rela.dyn", _SHT_RELA, relocations),
        (".dynamic", _SHT_DYNAMIC, dynamic),
        (".dynsym", _SHT_DYNSYM, symbols),
        (".rodata", _SHT_PROGBITS, text.encode()),
    ]
    if device_code:
        sections.append((".nv_fatbin", _SHT_PROGBITS, device_code))
    if hip_code:
        sections.append((".hip_fatbin", _SHT_PROGBITS, hip_code))
    contents, section_headers = _lay_out_sections(sections, start)

    end = start + len(contents)
    section_count = len(section_headers) // _SECTION_HEADER.size
    return (
        _elf_header(arch, segments=3, sections=section_count, sections_at=end)
        + _program_header(_PT_LOAD, 0, end, alignment=page_size)
        + _program_header(_PT_DYNAMIC, start + len(strings.data) + len(relocations), len(dynamic))
        + _program_header(_PT_GNU_STACK, 0, 0)
        + contents
        + section_headers
    )


def library_for(cell, **changes):
    """Return a library that keeps a Linux CPU or CUDA cell's promises, but for the changes."""
    assert cell.os == "linux"
    options = {"arch": cell.arch, "exports": [op.symbol for op in cell.ops if op.symbol]}
    if cell.backend == "cuda":
        options["device_code"] = fatbin(cell.targets, cell.version)
    return library(**options | changes)


class _StringTable:
    def __init__(self):
        self.data = b"\0"

    def add(self, text):
        offset = len(self.data)
        self.data += text.encode() + b"\0"
        return offset


def _elf_header(machine, *, version=1, flags=0, segments=0, sections=0, sections_at=0):
    """The table of section names must be the last section."""
    identity = b"\x7fELF\x02\x01\x01".ljust(16, b"\0")
    shared_object = 3
    start = (shared_object, _ELF_MACHINES[machine], version, 0, _ELF_HEADER_BYTES, sections_at)
    tables = (_PROGRAM_HEADER.size, segments, _SECTION_HEADER.size, sections, max(sections - 1, 0))
    return identity + struct.pack("<HHIQQQIHHHHHH", *start, flags, _ELF_HEADER_BYTES, *tables)


def _program_header(kind, offset, size, alignment=1):
    readable = 4
    return _PROGRAM_HEADER.pack(kind, readable, offset, offset, offset, size, size, alignment)


def _lay_out_sections(sections, start):
    """Return the contents of these (name, type, data) sections and their names, and their table."""
    names = _StringTable()
    named = [(names.add(name), kind, data) for name, kind, data in sections]
    own_name = names.add(".shstrtab")
    named.append((own_name, _SHT_STRTAB, names.data))

    allocated = 2
    contents = b""
    headers = bytes(_SECTION_HEADER.size)
    for name, kind, data in named:
        offset = start + len(contents)
        headers += _SECTION_HEADER.pack(
            name, kind, allocated, offset, offset, len(data), 0, 0, 1, 0
        )
        contents += data
    return contents, headers


def stamp_for(cell, *, commit=COMMIT, dirty=False, digest="d" * 64, **changes):
    """Return a stamp for a cell. Unless it is given a `provenance`, it is like those of 0.1.0."""
    fields = {
        "gpuwheel": __version__,
        "cell": cell.summary(),
        "toolchain": {"kind": "conda", "python": "3.12.1"},
        "source": RecordedSource(commit=commit, dirty=dirty, digest=digest),
    }
    return Stamp(**fields | changes)


def write_wheel(directory, files, stamp, *, name="demo", version="1.0", arch="x86_64"):
    """Write an installable wheel with these files, given as bytes by path, and return its path."""
    tag = f"py3-none-manylinux_2_17_{arch}"
    dist_info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Python: >=3.10\n"
    files = files | {
        f"{dist_info}/METADATA": metadata.encode(),
        f"{dist_info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
        f"{dist_info}/RECORD": b"",
    }
    wheel = directory / f"{name}-{version}-{tag}.whl"
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "tree")
        for path, content in files.items():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / path).write_bytes(content)
        body = Path(scratch, wheel.name)
        packing.pack_body(tree, body)
        packing.seal(body, stamp.text(), wheel)
    return wheel


def mach_o(processor="arm64", *, macos=(11, 0), needed=("/usr/lib/libSystem.B.dylib",), kind=8):
    """Return the headers of a macOS binary. `kind` is 8 for an extension, and 2 for a program."""
    commands = [struct.pack("<IIIBBH8x", 0x32, 24, 1, 0, macos[1], macos[0])]
    for name in needed:
        text = name.encode() + bytes(8 - len(name) % 8)
        commands.append(struct.pack("<III12x", 0xC, 24 + len(text), 24) + text)
    number = {"x86_64": 0x0100_0007, "arm64": 0x0100_000C}[processor]
    body = b"".join(commands)
    return struct.pack("<II4xIII8x", 0xFEED_FACF, number, kind, len(commands), len(body)) + body


def universal(*slices):
    """Join macOS binaries into one universal file."""
    header = struct.pack(">II", 0xCAFE_BABE, len(slices))
    offset = len(header) + 20 * len(slices)
    for binary in slices:
        header += binary[4:8][::-1] + struct.pack(">4xII4x", offset, len(binary))
        offset += len(binary)
    return header + b"".join(slices)


def foreign_wheel(directory, name, files, *, metadata="", after_record=None):
    """Write a wheel with no stamp, such as "demo-1.0-py3-none-any", and return its path.

    `after_record` changes files once RECORD has been written, and None there removes one.
    """
    project, version, tag = name.split("-", 2)
    dist_info = f"{project}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n{metadata}"
    files = files | {
        f"{dist_info}/METADATA": metadata.encode(),
        f"{dist_info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n".encode(),
    }
    record = f"{dist_info}/RECORD,,\n"
    for path, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        record += f"{path},sha256={digest},{len(content)}\n"
    files |= {f"{dist_info}/RECORD": record.encode(), **(after_record or {})}

    wheel = Path(directory, f"{name}.whl")
    wheel.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, content in files.items():
            if content is not None:
                archive.writestr(zipfile.ZipInfo(path), content)
    return wheel


@dataclass
class HandmadeRelease:
    """A matrix file, and a wheelhouse that is filled as `build` and `smoke` would fill it."""

    matrix_path: Path
    out: Path = Path("wheelhouse")
    name: str = "demo"
    version: str = "1.0"

    def __post_init__(self):
        self.wheelhouse = Wheelhouse(self.out)
        self.reload()

    def reload(self):
        """Read the matrix again, after a test has edited it."""
        self.matrix = load_matrix(self.matrix_path)
        self.cells = {cell.id: cell for cell in self.matrix.cells}

    def build(self, cell_id, *, library=None, files=None, **stamp_changes):
        """Admit a wheel for a cell, and return the `Admission`.

        Plant a fault with `library=library_for(cell, ...)`. `files` adds further members, and the
        other arguments are those of `stamp_for`.
        """
        cell = self.cells[cell_id]
        library_name = f"{self.name}/lib{self.name}_{cell.label.replace('.', '_')}.so"
        members = {f"{self.name}/__init__.py": b"", library_name: library or library_for(cell)}
        label = cell.settings.label
        stamp, source = self._stamp(cell, wheel_provenance, stamp_changes)

        self.wheelhouse.create()
        directory = self.wheelhouse.directory(cell_id)
        with directory.lock(), tempfile.TemporaryDirectory() as scratch:
            wheel = write_wheel(
                Path(scratch),
                members | (files or {}),
                stamp,
                name=self.name,
                version=f"{self.version}+{label}" if label else self.version,
                arch=cell.arch,
            )
            directory.log.write_text("Made by hand.\n")
            candidate = Candidate(
                kind=ArtifactKind.WHEEL,
                path=wheel,
                cell=cell,
                stamp=stamp,
                engine="local",
                source_files=source.files,
            )
            return admit(candidate, self.matrix, directory)

    def build_sdist(self, cell_id=None, *, content=None):
        """Admit an sdist, as built with a cell or else the first, and return the `Admission`."""
        cell = self.cells[cell_id] if cell_id else self.matrix.cells[0]
        stamp, source = self._stamp(cell, sdist_provenance, {})
        self.wheelhouse.create()
        directory = self.wheelhouse.sdist_directory
        top = f"{self.name}-{self.version}"
        with directory.lock(), tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, f"{top}.tar.gz")
            metadata = f"Name: {self.name}\nVersion: {self.version}\n\n{source.digest}\n".encode()
            entry = tarfile.TarInfo(f"{top}/PKG-INFO")
            entry.size = len(metadata)
            tar = io.BytesIO()
            with tarfile.open(fileobj=tar, mode="w") as archive:
                archive.addfile(entry, io.BytesIO(metadata))
            path.write_bytes(content or gzip.compress(tar.getvalue(), mtime=0))
            candidate = Candidate(
                kind=ArtifactKind.SDIST,
                path=path,
                cell=cell,
                stamp=stamp,
                engine="local",
                source_files=source.files,
            )
            return admit(candidate, self.matrix, directory)

    def _stamp(self, cell, provenance_of, changes):
        """Return the stamp that a build of the working tree would get, and its source."""
        with open_checkout(self.matrix, self.out) as checkout:
            snapshot = checkout.snapshot(cell)
            source = checkout.source(cell)
            fields = {
                "commit": snapshot.commit,
                "dirty": snapshot.dirty,
                "digest": snapshot.digest,
                "provenance": provenance_of(cell, source, checkout.toolchain(cell)),
            }
        return stamp_for(cell, **fields | changes), source

    def evidence(self, cell_id, *, arch=None, status="passed", ops=None, **changes):
        """Return a smoke run of the file that is shipped for a cell.

        By default it ran on the cell's last promised GPU, or its CPU, and tested every operation.
        """
        cell = self.cells[cell_id]
        artifact = ShippedArtifacts(self.matrix, self.wheelhouse).artifact(cell)
        if arch is None:
            arch = cell.gpus[-1].chip.chip_name if cell.gpus else cell.arch
        if ops is None:
            ops = [op.name for op in cell.ops]
        device_name = "CPU" if arch == cell.arch else f"GPU {arch}"
        with open_checkout(self.matrix, self.out) as checkout:
            tests_digest = checkout.tests_digest(cell)
        fields = {
            "tests_digest": tests_digest,
            "cell": cell_id,
            "file": artifact.path.name,
            "sha256": artifact.sha256,
            "status": status,
            "reason": f"it {status}",
            "device": {"name": device_name, "arch": arch, "driver": "580"},
            "time": "2026-01-01T00:00:00Z",
            "python": "3.12.1",
            "ops": {op: {"status": status, "routes": ["lt"]} for op in ops},
        }
        return Evidence.model_validate(fields | changes)

    def add_evidence(self, cell_id, **options):
        """Store a smoke run in the wheelhouse. The arguments are those of `evidence`."""
        return self.wheelhouse.directory(cell_id).evidence.add(self.evidence(cell_id, **options))
