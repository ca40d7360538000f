"""Take one compile's command line apart, into what decides its result and what does not."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex

from gpuwheel.build.compilers.inside.commands import (
    CompilerCommand,
    passes_next_word_on,
    without_outputs,
)

TYPE_CHECKING = False  # Importing it from `typing` would slow every call.
if TYPE_CHECKING:
    from collections.abc import Iterator

# Raise it when entries change their form, or when a key turns out to have left something out.
_KEY_VERSION = 2
# The variables that hold more of nvcc's flags.
NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
# Compilers take flags, directories or their language from these.
_COMPILER_VARIABLE = re.compile(
    r"CCC_|CLANG_|GCC_|HIPCC_|HIP_(CLANG|COMPILE|DEVICE|PATH|PLATFORM|USE)|(ROCM|DEVICE_LIB)_PATH"
    r"|NVCC_(?!THREADS)|(CUDAFE|PTXAS|NVVM|OPENCC)_FLAGS|(SYSTEM_)?INCLUDES$|LANG$|LC_(ALL|CTYPE)"
    r"|CPATH$|C(PLUS)?_INCLUDE_PATH|COMPILER_PATH|LD_PRELOAD|\w+_DEPENDENCIES$|DEPENDENCIES_OUTPUT"
)
# These put the working directory into the result.
_DIRECTORY_KEEPING_FLAG = re.compile(
    r"-g(?!encode|enerate|0$|no-)|-G$|--(device-)?debug$|-flto|--?d(link-time-opt|lto)|.*=\[?lto_"
)
_INCLUDE_FLAG = re.compile(r"(-I|-isystem|-iquote)(.*)")
_MACRO_FLAG = re.compile(r"-[DU](.*)")
_CLANG_GPU_FLAG = re.compile(r"--(offload|cuda|amdgpu)-|(-x)?(hip|cuda)$")
_VERBOSE_FLAGS = {"-v", "--verbose", "-H"}
_PTXAS_OPTIONS = ("-Xptxas", "--ptxas-options")
# CMake gives each of its trial compiles a random name.
_TRIAL_NAME = re.compile(r"TryCompile-\w+|cmTC_\w+")
# A driver finds these on PATH, unless it is told where they are.
_PROGRAMS_OF_A_DRIVER = ("as", "gcc", "g++")


class Invocation:
    """One compile of one source, as the compile cache sees it."""

    def __init__(self, settings: dict[str, str], compiler: str, arguments: list[str]) -> None:
        self.settings = settings
        self.compiler = compiler
        self.arguments = arguments
        self.command = CompilerCommand(arguments)
        self.directory = os.getcwd()
        self.is_nvcc = compiler.endswith("nvcc")
        self.is_trial = "/CMakeScratch/" in self.directory or "/CompilerId" in self.directory
        self.source = self.command.sources[0]

        flags = without_outputs(self.command.arguments)
        self.words = list(all_words(flags))
        """The flags one by one, also those that are meant for another program."""
        if self.is_nvcc:
            for name in NVCC_VARIABLES:
                self.words += all_words(shlex.split(os.environ.get(name, "")))
        self.keeps_directory = any(map(_DIRECTORY_KEEPING_FLAG.match, self.words))
        """Whether the result names the working directory, as debug information does."""

        self.include_directories: list[tuple[str, str]] = []
        """Each flag that adds a directory to the search for headers, with that directory."""
        self.macro_flags: list[str] = []
        self.other_flags: list[str] = []
        if self._names_symbols_after_its_command():
            self.other_flags = self.command.arguments
        elif _VERBOSE_FLAGS.isdisjoint(all_words(_without_ptxas_options(flags))):
            self._sort_flags(flags)
        else:
            # The compiler prints its flags and its search path, and CMake reads them back.
            self.other_flags = flags

    def _names_symbols_after_its_command(self) -> bool:
        """Say whether this is clang compiling for a GPU, with no unit id from `unit_ids`."""
        if self.is_nvcc or any(word.startswith("-cuid=") for word in self.words):
            return False
        has_gpu_flag = any(_CLANG_GPU_FLAG.match(word) for word in self.words)
        is_gpu_source = self.source.endswith((".cu", ".hip"))
        return has_gpu_flag or is_gpu_source or self.compiler.endswith("hipcc")

    def _sort_flags(self, arguments: list[str]) -> None:
        remaining = iter(arguments)
        for argument in remaining:
            include = _INCLUDE_FLAG.fullmatch(argument)
            macro = _MACRO_FLAG.fullmatch(argument)
            if passes_next_word_on(argument):
                self.other_flags += [argument, next(remaining, "")]
            elif include:
                directory = include[2] or next(remaining, "")
                if self.is_nvcc:
                    directory = directory.removeprefix("=")
                if _is_plain_directory(directory):
                    self.include_directories.append((include[1], directory))
                else:
                    self.other_flags += [include[1], directory]
            elif macro:
                self.macro_flags.append(argument[:2] + (macro[1] or next(remaining, "")))
            elif argument.startswith("-fdebug-prefix-map=") and not self.keeps_directory:
                continue  # It has nothing to act on, and each Python's CFLAGS hold another.
            else:
                self.other_flags.append(argument)

    @property
    def outputs(self) -> list[str]:
        """The files that the compile writes, apart from its list of dependencies."""
        output = self.command.output
        if "-gsplit-dwarf" in self.words:
            return [output, os.path.splitext(output)[0] + ".dwo"]
        return [output]

    def identity(self) -> list[object]:
        """Return what every key of this compile holds: its compilers, variables and source."""
        programs = [self.compiler, *_PROGRAMS_OF_A_DRIVER]
        variables = sorted(item for item in os.environ.items() if _COMPILER_VARIABLE.match(item[0]))
        return [
            self.settings["compilers"],
            [self._describe_program(program) for program in programs],
            variables,
            os.path.realpath(self.source),
            # An object names the file that has its debug information.
            self.outputs[1:],
        ]

    def named_files(self) -> list[str]:
        """Return the files that the command line names, the source among them."""
        names = (word.rpartition("=")[2] if word.startswith("-") else word for word in self.words)
        files = [name for name in dict.fromkeys(names) if os.path.isfile(name)]
        # nvcc is often told its host compiler, whose bytes need not be read for each compile.
        return [name for name in files if not self._is_locked_program(name)]

    def key(self, *parts: object) -> str:
        """Return a key for the store, in which the random names of CMake's trials do not show."""
        text = json.dumps([_KEY_VERSION, *parts])
        if self.is_trial:
            text = _TRIAL_NAME.sub("", text)
        return hashlib.sha256(text.encode()).hexdigest()

    def portable(self, path: str) -> str:
        """Name a file of one of CMake's trials as it will be found in the next such trial."""
        if self.is_trial and f"{path}/".startswith(f"{self.directory}/"):
            return "." + path.removeprefix(self.directory)
        return path

    def _is_locked_program(self, path: str) -> bool:
        is_locked = os.path.realpath(path).startswith(self.settings["toolchain"] + "/")
        return is_locked and os.access(path, os.X_OK) and "/bin/" in path

    def _describe_program(self, program: str) -> str:
        """Name a program that the lock pins, and give the digest of any other."""
        directories = [""] if "/" in program else os.environ.get("PATH", "").split(":")
        for directory in directories:
            path = os.path.join(directory, program)
            if os.path.isfile(path):
                return path if self._is_locked_program(path) else f"{path} {digest_of_file(path)}"
        return ""


def _without_ptxas_options(flags: list[str]) -> list[str]:
    """Drop what nvcc hands to ptxas, whose -v tells of registers and of no directory."""
    kept = []
    remaining = iter(flags)
    for flag in remaining:
        if flag in _PTXAS_OPTIONS:
            next(remaining, None)
        elif flag.partition("=")[0] not in _PTXAS_OPTIONS:
            kept.append(flag)
    return kept


def _is_plain_directory(text: str) -> bool:
    """Rule out a list of nvcc's, a path within the sysroot, `-I-` and a header map of clang's."""
    return "," not in text and not text.startswith(("=", "$", "-")) and not os.path.isfile(text)


def all_words(arguments: list[str]) -> Iterator[str]:
    """Yield each argument, with the words of response files and of flags such as -Wa,A,B."""
    previous = ""
    for argument in arguments:
        for word in re.split(r"[,\s]|^-X\w+=|^--[\w-]+-options=", argument):
            if word.startswith("@") or previous in ("--options-file", "-optf"):
                with open(word.lstrip("@"), encoding="utf-8") as file:
                    yield from all_words(shlex.split(file.read()))
                yield word.lstrip("@")
            elif word.startswith(("--options-file=", "-optf=")):
                yield from all_words(["@" + word.partition("=")[2]])
            elif word:
                yield word
            previous = word
        if " " in argument:
            yield argument  # It may be one path.


def digest_of_file(path: str) -> str:
    """Return a file's SHA-256, or "" if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()
    except OSError:
        return ""
