"""Tell from its command line what a call of a compiler is for."""

from __future__ import annotations

import os
import re
import shlex

_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu", ".hip", ".ptx", ".s", ".S")
# The word after one of these is its value, and so neither a source nor an option of the driver.
_TAKES_NEXT_WORD = re.compile(
    r"-(o|x|I|L|D|U|l|include|isystem|iquote|MF|MT|MQ|ccbin|odir|gencode|arch|code|X\w+)"
    r"|--(output-file|pre-include|dependency-output|compiler-bindir|x|[\w-]+-options)"
)
_QUESTION = re.compile(
    r"--?(version|help|dryrun|dry-run|dump(version|fullversion|machine|specs)|print-.*|list-gpu-.*)"
    r"|-V|-###|-E|--preprocess|-M|-MM|--generate-dependencies|-fsyntax-only|-(arch|code)-ls"
)
_OBJECT_OPTIONS = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w", "/c"}
_DEVICE_FILE_OPTIONS = {"-ptx", "--ptx", "-cubin", "--cubin"}
# With any of these, the host's linker does not run.
_NO_HOST_LINK = re.compile(
    r"--?(S|fatbin|cuda|genco|optix-ir|ltoir|dlink|device-link|lib|(cuda|offload)-device-only)"
)
# nvcc takes it among other options, as in -Xcompiler="-O2 -Zi".
_PDB_OPTION = re.compile(r"""(^|[\s=,"])[-/]Z[iI]($|[\s,"])""")
# Where CMake, Meson, Autoconf, SCons and PyTorch's CMake files try a compiler out.
_PROBE_PATH = re.compile(
    r"/CMakeFiles/(CMakeScratch|CMakeTmp|_CMakeLTOTest-\w+|[\d.]+[\w-]*/CompilerId\w+)/"
    r"|/CMakeFiles/(Check\w+|Find\w+|ShowIncludes)/|/meson-private/|/\.sconf_temp/|/conftest\.\w+$"
    r"|/detect_(cuda|rocm|hip)_\w+\.\w+$"
)


class CompilerCommand:
    """One call of a compiler. `arguments` has the contents of response files written out."""

    def __init__(self, arguments: list[str]) -> None:
        self.arguments = expand_response_files(arguments)
        self.options: list[str] = []
        self.inputs: list[str] = []
        names_language = False
        remaining = iter(self.arguments)
        for word in remaining:
            if re.match(r"--?x", word):
                names_language = True
            if _TAKES_NEXT_WORD.fullmatch(word):
                next(remaining, None)
            elif word == "/c" or (word.startswith("-") and word != "-"):
                self.options.append(word)
            else:
                self.inputs.append(word)

        self.sources = [word for word in self.inputs if word.endswith(_SOURCE_SUFFIXES)]
        if names_language and not self.sources and not self.links:
            self.sources = self.inputs

    @property
    def is_question(self) -> bool:
        """Whether it only asks something of the compiler, or only preprocesses."""
        return not self.inputs or any(_QUESTION.fullmatch(word) for word in self.options)

    @property
    def makes_one_file(self) -> bool:
        """Whether it turns one source into an object, a cubin or PTX, as a compile cache can."""
        stops_early = (_OBJECT_OPTIONS | _DEVICE_FILE_OPTIONS) & set(self.options)
        return bool(stops_early) and len(self.sources) == 1 and not self.is_question

    @property
    def writes_shared_pdb(self) -> bool:
        """Whether cl.exe adds to a PDB file that other compiles write too, which breaks sccache."""
        return any(_PDB_OPTION.search(word) for word in self.arguments)

    @property
    def links(self) -> bool:
        """Whether it runs the host's linker."""
        if self.is_question or (_OBJECT_OPTIONS | _DEVICE_FILE_OPTIONS) & set(self.options):
            return False
        return not any(_NO_HOST_LINK.fullmatch(word) for word in self.options)

    def is_probe(self, directory: str, temporary_directory: str) -> bool:
        """Say whether the build is only trying the compiler out, and will throw the result away."""
        if self.is_question or "--run" in self.options or "-run" in self.options:
            return True
        if "-" in self.inputs or os.devnull in self.arguments:
            return True
        paths = [os.path.join(directory, name) for name in self.sources or self.inputs]
        if any(_PROBE_PATH.search(path.replace("\\", "/")) for path in [f"{directory}/", *paths]):
            return True
        # A setup.py writes its test program into a temporary file. It may build there too, but then
        # from sources that lie elsewhere.
        in_temporary = [path.startswith(temporary_directory + os.sep) for path in paths]
        return bool(self.sources) and all(in_temporary)


def expand_response_files(arguments: list[str], depth: int = 8) -> list[str]:
    """Replace gcc's @FILE and nvcc's --options-file FILE by the words in the file."""
    expanded = []
    remaining = iter(arguments)
    for argument in remaining:
        written = [argument]
        option, _, name = argument.partition("=")
        if argument in ("--options-file", "-optf"):
            name = next(remaining, "")
            written.append(name)
        elif argument.startswith("@"):
            name = argument[1:]
        elif option not in ("--options-file", "-optf"):
            name = ""
        words = _read_words(name) if name and depth else None
        expanded += written if words is None else expand_response_files(words, depth - 1)
    return expanded


def _read_words(name: str) -> list[str] | None:
    """Return the words of a response file, or None to leave its fault for the compiler to tell."""
    try:
        with open(name, "rb") as file:
            return shlex.split(os.fsdecode(file.read()), posix=os.name != "nt")
    except (OSError, ValueError):
        return None
