"""Tell from its command line what a call of a compiler is for."""

from __future__ import annotations

import os
import re
import shlex

_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu", ".hip", ".ptx", ".s", ".S")
# The word after one of these is its value, and so neither a source nor an option of the driver.
_TAKES_NEXT_WORD = re.compile(
    r"-(o|x|I|L|D|U|l|include|isystem|iquote|MF|MT|MQ|ccbin|odir|gencode|arch|code|X\w+)"
    r"|--(output-file|pre-include|dependency-(output|target-name)|compiler-bindir|x|[\w-]+-options)"
)
_QUESTION = re.compile(
    r"--?(version|help|dryrun|dry-run|dump(version|fullversion|machine|specs)|print-.*|list-gpu-.*)"
    r"|-V|-###|-E|--preprocess|-M|-MM|--generate-dependencies|-fsyntax-only|-(arch|code)-ls"
)
_OBJECT_OPTIONS = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w", "/c"}
# The options that make one file of another kind, each with that file's usual suffix.
_OTHER_FILE_OPTIONS = {
    "-S": ".s",
    "-ptx": ".ptx",
    "--ptx": ".ptx",
    "-cubin": ".cubin",
    "--cubin": ".cubin",
    "-fatbin": ".fatbin",
    "--fatbin": ".fatbin",
    "-optix-ir": ".optixir",
    "--optix-ir": ".optixir",
    "--genco": ".o",
    "--cuda-device-only": ".o",
    "--offload-device-only": ".o",
}
_DEPENDENCY_LIST_FLAG = re.compile(r"-MM?D|--generate-(nonsystem-)?dependencies-with-compile")
_DEPENDENCY_FLAG = re.compile(
    rf"{_DEPENDENCY_LIST_FLAG.pattern}|-MP|--generate-dependency-targets"
    r"|-M[FTQ].+|--dependency-(output|target-name)=.*"
)
_DEPENDENCY_FLAGS_WITH_VALUE = {
    "-MF",
    "-MT",
    "-MQ",
    "--dependency-output",
    "--dependency-target-name",
}
# Other options begin with -o too, so a name that is joined to it must look like a file's.
_JOINED_OUTPUT_FLAG = re.compile(r"(?:-o=|--output-file=|-o(?=[^=]*[./][^=]*$))(.+)")
_OUTPUT_FLAGS_WITH_VALUE = {"-o", "--output-file"}
# With any of these, the host's linker does not run.
_NO_HOST_LINK = re.compile(
    r"--?(S|ptx|cubin|fatbin|cuda|genco|optix-ir|ltoir|dlink|device-link|lib)"
    r"|--(cuda|offload)-device-only"
)
# These flags of nvcc put the names and lines of the sources into the device code.
DEVICE_DEBUG_FLAG = re.compile(r"-G$|--device-debug|.*line-?info$|--?(src|source)-in-ptx")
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
            if takes_next_word(word):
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
    def makes_objects(self) -> bool:
        return not _OBJECT_OPTIONS.isdisjoint(self.options)

    @property
    def makes_one_file(self) -> bool:
        """Whether it turns one source into one file, such as an object, and links nothing."""
        stops_early = self.makes_objects or any(
            word in _OTHER_FILE_OPTIONS for word in self.options
        )
        if not stops_early or self.is_question or "-dlink" in self.options:
            return False
        return len(self.sources) == 1 and self.output != "-"

    @property
    def named_output(self) -> str | None:
        named = self.values_of(*_OUTPUT_FLAGS_WITH_VALUE)
        named += [match[1] for match in map(_JOINED_OUTPUT_FLAG.fullmatch, self.options) if match]
        return named[-1] if named else None

    @property
    def output(self) -> str:
        """The file that a call with one source writes."""
        if self.named_output:
            return self.named_output
        if self.links or not self.sources:
            return "a.out"
        suffixes = [
            _OTHER_FILE_OPTIONS[word] for word in self.options if word in _OTHER_FILE_OPTIONS
        ]
        stem = os.path.splitext(os.path.basename(self.sources[0]))[0]
        return stem + (suffixes[0] if suffixes else ".o")

    @property
    def dependency_file(self) -> str | None:
        """The file in which the call is to list what it has read, if it is to."""
        if not any(map(_DEPENDENCY_LIST_FLAG.fullmatch, self.options)):
            return None
        named = self.values_of("-MF", "--dependency-output")
        return named[-1] if named else os.path.splitext(self.output)[0] + ".d"

    def values_of(self, *flags: str) -> list[str]:
        """Return the values that these flags are given, as in `-MF FILE` and `--flag=VALUE`."""
        values = []
        remaining = iter(self.arguments)
        for word in remaining:
            flag, _, joined_value = word.partition("=")
            if takes_next_word(word):
                value = next(remaining, "")
                if word in flags:
                    values.append(value)
            elif flag in flags:
                values.append(joined_value)
            elif word.startswith("-M") and word[:3] in flags:
                values.append(word[3:])
        return values

    @property
    def writes_shared_pdb(self) -> bool:
        """Whether cl.exe adds to a PDB file that other compiles write too, which breaks sccache."""
        return any(_PDB_OPTION.search(word) for word in self.arguments)

    @property
    def links(self) -> bool:
        """Whether it runs the host's linker."""
        if self.is_question or self.makes_objects:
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


def is_clang(compiler: str) -> bool:
    """Say whether a compiler is clang, or hipcc, which hands its options to clang."""
    return re.search("clang|hipcc", os.path.basename(compiler)) is not None


def takes_next_word(word: str) -> bool:
    return _TAKES_NEXT_WORD.fullmatch(word) is not None


def passes_next_word_on(word: str) -> bool:
    """Say whether the next word is for another program, as after -Xcompiler or -mllvm."""
    return re.fullmatch(r"-X[\w-]+|-mllvm|--[\w-]+-options", word) is not None


def without_dependency_flags(arguments: list[str]) -> list[str]:
    """Drop the arguments that ask for a list of the files that are read."""
    return _without(arguments, _DEPENDENCY_FLAG, _DEPENDENCY_FLAGS_WITH_VALUE)


def without_outputs(arguments: list[str]) -> list[str]:
    """Drop the arguments that say where the result and its list of dependencies go."""
    others = without_dependency_flags(arguments)
    return _without(others, _JOINED_OUTPUT_FLAG, _OUTPUT_FLAGS_WITH_VALUE)


def _without(arguments: list[str], flag: re.Pattern[str], flags_with_value: set[str]) -> list[str]:
    kept = []
    remaining = iter(arguments)
    for argument in remaining:
        if passes_next_word_on(argument):
            kept += [argument, next(remaining, "")]
        elif argument in flags_with_value:
            next(remaining, None)
        elif not flag.fullmatch(argument):
            kept.append(argument)
    return kept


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
