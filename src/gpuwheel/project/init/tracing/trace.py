"""The cell that a reader of build files is asked about, and what it finds."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from gpuwheel.backends.base.targets import Target
from gpuwheel.backends.dialects import Dialects
from gpuwheel.core.errors import Location
from gpuwheel.core.platforms import Arch, Os
from gpuwheel.core.versions import Version
from gpuwheel.project.init.tracing.flags import UNKNOWN_TEXT, NamedTargets

TOOLKIT_HOME = "/toolkit"
"""Where the build files are told that the cell's toolkit lies."""
LONGEST_TEXT = 50_000
"""A value that grows beyond this is taken for unknown."""

_MACRO_DEFINITION = re.compile(r"(?P<name>[A-Za-z_]\w*)(?:=(?P<value>.*))?")

Channel = Literal["env", "cmake", "meson"]


@dataclass(frozen=True)
class BuildInput:
    """An environment variable, a CMake variable or a meson option that a matrix can set."""

    channel: Channel
    name: str


@dataclass
class InputUse:
    """How the build files use an input."""

    where: Location
    default: str | None = None
    is_declared: bool = False
    """Whether it is an option or a cache entry, and not just a name that is tested."""
    choices: list[str] = field(default_factory=list)
    """The values that it is said to take, or is compared with."""


@dataclass(frozen=True, kw_only=True)
class NeededDownload:
    """Something that the build would fetch."""

    name: str
    url: str
    """Empty if it is computed."""
    sha256: str = ""
    into: str = ""
    where: Location


@dataclass(frozen=True)
class TracedMacro:
    """A macro that the build would define for the compiler."""

    value: str | None
    """It is None if it is computed."""
    where: Location
    is_certain: bool


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A cell, with the inputs that a matrix would set for it."""

    backend: str
    toolkit: Version
    torch: Version
    targets: tuple[Target, ...] = ()
    values: Mapping[BuildInput, str] = field(default_factory=dict)
    os: Os = "linux"
    arch: Arch = "x86_64"
    sees_gpu: bool = True
    """Whether PyTorch says that a GPU is there, as it does in the build of a GPU cell."""

    @property
    def processor(self) -> str:
        """The processor's name, as the operating system gives it to CMake and to Python."""
        if self.os == "windows":
            return "AMD64" if self.arch == "x86_64" else "ARM64"
        return self.arch

    def given(self, values: Mapping[BuildInput, str]) -> Self:
        """Return the scenario with these inputs set too. An empty value leaves its input unset."""
        merged = {**self.values, **values}
        return replace(self, values={key: value for key, value in merged.items() if value})

    def values_of(self, channel: Channel) -> dict[str, str]:
        return {key.name: value for key, value in self.values.items() if key.channel == channel}

    def environment(self) -> dict[str, str]:
        """Return those of the build's variables that build files commonly look at."""
        targets = Dialects(self.targets)
        by_backend = {
            "cuda": {
                "CUDA_HOME": TOOLKIT_HOME,
                "CUDA_PATH": TOOLKIT_HOME,
                "CUDAARCHS": targets.cmake,
                "TORCH_CUDA_ARCH_LIST": targets.torch_unchecked,
            },
            "rocm": {
                "ROCM_PATH": TOOLKIT_HOME,
                "HIP_PATH": TOOLKIT_HOME,
                "GPU_TARGETS": targets.gfx,
                "PYTORCH_ROCM_ARCH": targets.gfx,
            },
        }
        return {
            "PATH": f"{TOOLKIT_HOME}/bin",
            "MAX_JOBS": "4",
            **by_backend.get(self.backend, {}),
            **self.values_of("env"),
        }


@dataclass
class Trace:
    """What the build files would do in one scenario.

    Wherever a field holds a flag beside a thing, the flag says whether the build is certain to get
    there, and not only under a condition that could not be decided.
    """

    project: Path
    inputs: dict[BuildInput, InputUse] = field(default_factory=dict)
    gpu_signs: dict[str, dict[Location, bool]] = field(default_factory=dict)
    """The places at which it compiles for a GPU or links its toolkit, by back end."""
    targets: NamedTargets = field(default_factory=NamedTargets)
    stops: dict[Location, str] = field(default_factory=dict)
    """The errors that would end the build, each with its message."""
    compiles: bool = False
    has_extension: bool = False
    has_device_code: bool = False
    """Whether it compiles for a GPU, and does not just link the toolkit."""
    uses_torch: bool = False
    torch_extensions: set[Location] = field(default_factory=set)
    """The places that make one of PyTorch's GPU extensions."""
    cxx_standards: dict[int, Location] = field(default_factory=dict)
    """The C++ standards that it asks for, as in 17."""
    linked: dict[str, bool] = field(default_factory=dict)
    """The libraries that it links, in lower case, as in "cublas"."""
    packages: dict[str, tuple[Location, bool]] = field(default_factory=dict)
    """The packages that CMake or meson must find."""
    imports: dict[str, tuple[Location, bool]] = field(default_factory=dict)
    """The modules that it imports from other packages."""
    setup_arguments: dict[str, list[str]] = field(default_factory=dict)
    """The requirements and the metadata that are passed to `setup()`, by keyword."""
    downloads: dict[str, NeededDownload] = field(default_factory=dict)
    macros: dict[str, TracedMacro] = field(default_factory=dict)
    """The macros that it defines for any of its files."""
    sources: set[str] = field(default_factory=set)
    """The files that it may compile, as absolute paths or patterns."""
    texts: set[tuple[Path, str]] = field(default_factory=set)
    """The values that may be paths, each with the directory that it would be relative to."""
    scripts: set[Path] = field(default_factory=set)
    """The build files that were read."""
    unread: dict[Path, str] = field(default_factory=dict)
    """The build files that could not be followed to their end, each with the reason."""

    def note_input(self, key: BuildInput, where: Location) -> InputUse:
        return self.inputs.setdefault(key, InputUse(where))

    def note_gpu(self, backend: str, where: Location, *, certain: bool) -> None:
        signs = self.gpu_signs.setdefault(backend, {})
        signs[where] = certain or signs.get(where, False)

    def note_cxx_standard(self, flags: str, where: Location) -> None:
        for number in re.findall(r"-std[= ](?:c|gnu)\+\+([12][0-9])\b", flags):
            self.cxx_standards.setdefault(int(number), where)

    def note_macro(self, definition: str, where: Location, *, certain: bool) -> None:
        """Record a definition such as "NAME" or "NAME=1". Any other text is ignored."""
        match = _MACRO_DEFINITION.fullmatch(definition)
        if not match:
            return
        name = match["name"]
        value: str | None = "1" if match["value"] is None else match["value"]
        earlier = self.macros.get(name)
        if UNKNOWN_TEXT in definition or (earlier and earlier.value != value):
            value = None
        if earlier and (earlier.is_certain or not certain):
            self.macros[name] = replace(earlier, value=value)
        else:
            self.macros[name] = TracedMacro(value, where, certain)

    def note_source(self, directory: Path, name: str) -> None:
        if name != UNKNOWN_TEXT:
            path = os.path.normpath(directory / name.replace(UNKNOWN_TEXT, "*"))
            self.sources.add(path.replace(os.sep, "/"))

    def note_link(self, library: str, *, certain: bool) -> None:
        name = re.sub(r"^.*::|^-l|^lib|_static\w*$|\.(so|a)\b.*", "", library.lower())
        self.linked[name] = certain or self.linked.get(name, False)

    def note_package(self, name: str, where: Location, *, certain: bool) -> None:
        if UNKNOWN_TEXT not in name and (certain or name not in self.packages):
            self.packages[name] = (where, certain)

    def note_path(self, directory: Path, text: str) -> None:
        if ("/" in text or text.endswith(".cu")) and UNKNOWN_TEXT not in text and len(text) < 500:
            self.texts.add((directory, text))

    def signs_of(self, backend: str) -> dict[Location, bool]:
        return self.gpu_signs.get(backend, {})

    def paths(self) -> set[Path]:
        """Return the files and directories that the build files name, and that exist."""
        found = set()
        for directory, text in self.texts:
            before_pattern = re.sub(r"[^/]*\*.*", "", text.removeprefix("-I"))
            path = os.path.normpath(directory / before_pattern)
            if os.path.exists(path):  # noqa: PTH110 (it raises nothing for a malformed name)
                found.add(Path(path))
        return found


def is_file(path: Path) -> bool:
    """Say whether a path that a build file computed is a file, however malformed it is."""
    return os.path.isfile(path)  # noqa: PTH113


def read_script(path: Path, trace: Trace) -> str:
    """Return a build file's text. One that cannot be read is recorded, and taken for empty."""
    trace.scripts.add(path)
    try:
        return path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        trace.unread[path] = error.strerror or "it cannot be read"
        return ""
