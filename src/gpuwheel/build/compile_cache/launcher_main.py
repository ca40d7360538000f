"""Run one compile through sccache, adding to its key what sccache itself would overlook.

sccache knows a compile by its flags and its preprocessed text, from which it has removed line
numbers, columns and file names. It does not know what the assembler or a plug-in reads. So this
script preprocesses the source too, and hands sccache a digest of what was read. A compile that may
read something which cannot be seen gets a random digest, and so is never reused.

The compiler shim calls `main`, on the toolchain's Python, so this uses only the standard library.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

KEY_VARIABLE = "SCCACHE_C_CUSTOM_CACHE_BUSTER"

OUTPUT_FLAG = re.compile(r"-MD|-MMD|-MP|-MF.+|-o.+\.o(bj)?")
OUTPUT_FLAGS_WITH_VALUE = {"-o", "-MF", "-MT", "-MQ", "--output-file", "--dependency-output"}

# With these, a compile runs other code, reads files that nothing lists, or depends on this CPU.
OPAQUE_FLAG = re.compile(
    r"-B(?!symbolic|static|dynamic)|--?(specs|config|wrapper|load|coverage)\b"
    r"|-f[\w-]*(plugin|profile|module|coverage)|-fbranch-probabilities"
    r"|-[fg]record-command-line|-frecord-gcc-switches|.*=native\b"
)
OPAQUE_VARIABLES = ("COMPILER_PATH", "GCC_EXEC_PREFIX", "LD_PRELOAD")
# Compiler drivers take flags from these.
DRIVER_VARIABLE = re.compile(r"CCC_|CLANG_|HIPCC_|HIP_(CLANG|DEVICE|PATH)|(ROCM|DEVICE_LIB)_PATH")
# These flags put macro definitions, or whole files, into the object.
MACRO_DEBUG_FLAG = re.compile(r"-g(gdb)?3|-fdebug-macro|-gembed-source")
# These flags of nvcc make the device compiler look at the source files themselves.
DEVICE_DEBUG_FLAG = re.compile(r"-G$|--device-debug|.*line-?info$|--?(src|source)-in-ptx")
HOST_DEBUG_FLAG = re.compile(r"""(?<![\w-])(-g(gdb|dwarf)?-?[1-5]?|--debug)(?![^\s,"'])""")
OTHER_HOST_COMPILER = re.compile(r"(clang|nvc\+\+)[\w+.-]*(\s|$)")
# The variables that hold more of nvcc's flags.
NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
HIPCC_CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".C")

LINE_MARKER = re.compile(rb'^# \d+ "(.*)"( [12])?[ 34]*$', re.MULTILINE)
ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]+|[0-7]{1,3}|.)")
GAP_BETWEEN_STRINGS = re.compile(rb'"\s*(?:u8|[uUL])?(?:R"\w*\(|")')
END_OF_RAW_STRING = re.compile(rb'\)\w*"')
# The first two read a file, and an assembler macro could spell either of them.
ASSEMBLER_DIRECTIVE = re.compile(
    rb"\.(?<![\w)\]]\.)(?:incbin|include|macro|irpc?)\b(?!\s*[=(])", re.IGNORECASE
)
# C++26 lets a constant expression compute the text.
COMPUTED_ASSEMBLY = re.compile(rb"asm(?:__)?(?:\s+_*(?:volatile|inline|goto)_*)*\s*\(\s*\(")
DATE_MACRO = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
# CMake gives each of its trial compiles a random name.
TRIAL_NAME = re.compile(rb"TryCompile-\w+|cmTC_\w+")


class UnseenInputError(Exception):
    """The compile may depend on something that this script cannot see."""


class CompileInputs:
    """A running digest of what one compile reads."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.uses_date = False

    def add(self, data: bytes) -> None:
        data = TRIAL_NAME.sub(b"", data)
        self.digest.update(b"%d:%b" % (len(data), data))

    def read(self, path: Path, *, add: bool = True) -> bytes:
        """Return a file's bytes, noting whether it asks for the date."""
        data = path.read_bytes()
        if DATE_MACRO.search(data):
            self.uses_date = True
        if add:
            self.digest.update(hashlib.sha256(data).digest())
        return data


def without_outputs(arguments: list[str]) -> list[str]:
    """Drop the arguments that say where the object and its list of dependencies go."""
    kept = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument.startswith("-X") and "=" not in argument and "," not in argument:
            kept += [argument, next(remaining, "")]  # The next word is for another program.
        elif argument in OUTPUT_FLAGS_WITH_VALUE:
            next(remaining, None)
        elif not OUTPUT_FLAG.fullmatch(argument):
            kept.append(argument)
    return kept


def all_words(arguments: list[str]) -> Iterator[str]:
    """Yield each argument, with the words of response files and of flags such as -Wa,A,B."""
    previous = ""
    for argument in arguments:
        for word in re.split(r"[,\s]|^-X\w+=|^--[\w-]+-options=", argument):
            if word.startswith("@") or previous in ("--options-file", "-optf"):
                yield from all_words(shlex.split(Path(word.lstrip("@")).read_text("utf-8")))
            elif word.startswith(("--options-file=", "-optf=")):
                yield from all_words(["@" + word.partition("=")[2]])
            elif word:
                yield word
            previous = word
        if " " in argument:
            yield argument  # It may be one path.


def run(command: list[str], env: dict[str, str]) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(  # noqa: TID251
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True
    )


def preprocess_with_nvcc(command: list[str], *, device_passes: bool) -> list[bytes]:
    """Return the text of nvcc's pass for the host and then, on request, those for the targets.

    sccache keys the device compiler on the exact text of its own pass. So the host's is enough, and
    leaving out the others lets a target be added without compiling the rest again.
    """
    env = dict(os.environ)
    host_commands = []
    device_commands = []
    for line in os.fsdecode(run([*command, "--dryrun"], env).stderr).splitlines():
        if line.startswith("#$ PATH="):
            env["PATH"] = line.partition("=")[2].strip()
        elif line.startswith("#$ ") and " -E " in line:
            step = without_outputs(shlex.split(line)[1:])
            if "-D__CUDA_ARCH__=" in line:
                device_commands.append(step)
            else:
                host_commands.append(step)
    steps = host_commands
    if device_passes or not host_commands:
        steps = host_commands + device_commands
    return [run(step, env).stdout for step in steps]


def included_files(text: bytes) -> dict[Path, bool]:
    """Return the headers of a preprocessed text, and for each whether any code comes from it."""
    has_code: dict[bytes, bool] = {}
    open_files: list[bytes] = []
    pieces = LINE_MARKER.split(text)
    if len(pieces) == 1:
        raise UnseenInputError("the preprocessor did not say which files it read")
    for index in range(1, len(pieces), 3):
        name, flag, code = pieces[index : index + 3]
        # A marker without a flag may come from #line, and then names no file that was read.
        if flag == b" 1":
            open_files.append(name)
            has_code.setdefault(name, False)
        elif flag == b" 2" and open_files:
            open_files.pop()
        if open_files and code.strip():
            has_code[open_files[-1]] = True
    return {
        Path(os.fsdecode(ESCAPE.sub(unescape, name))): value
        for name, value in has_code.items()
        if not name.startswith(b"<")
    }


def unescape(match: re.Match[bytes]) -> bytes:
    """Return the character of a C escape sequence. Any kind of white space will do for another."""
    code = match[1]
    if code.startswith(b"x") and len(code) > 1:
        return bytes([int(code[1:], 16) % 256])
    if code[:1] in b"01234567":
        return bytes([int(code, 8) % 256])
    return b" " if code.isalpha() else code


def assembler_may_read_files(text: bytes) -> bool:
    """Search preprocessed text for a directive, however its string was put together."""
    code = ESCAPE.sub(unescape, LINE_MARKER.sub(b"", text))
    joined = GAP_BETWEEN_STRINGS.sub(b"", END_OF_RAW_STRING.sub(b'"', code))
    if ASSEMBLER_DIRECTIVE.search(code) or ASSEMBLER_DIRECTIVE.search(joined):
        return True
    return COMPUTED_ASSEMBLY.search(code) is not None


def observe(inputs: CompileInputs, compiler: str, arguments: list[str]) -> None:
    """Add all that a compile reads to `inputs`, or raise `UnseenInputError`."""
    is_nvcc = Path(compiler).name.endswith("nvcc")
    input_arguments = without_outputs(arguments)
    words = list(all_words(input_arguments))
    if is_nvcc:
        for name in NVCC_VARIABLES:
            words += all_words(shlex.split(os.environ.get(name, "")))
    add_command(inputs, words)
    # clang derives a symbol's name from the whole command line when it compiles for a GPU.
    if not is_nvcc and any(word.startswith(("--offload-", "--cuda-gpu-")) for word in words):
        inputs.add(os.fsencode(shlex.join(arguments)))

    if is_nvcc:
        device_passes = any(DEVICE_DEBUG_FLAG.match(word) for word in words)
        texts = preprocess_with_nvcc([compiler, *input_arguments], device_passes=device_passes)
    else:
        texts = [run([compiler, *input_arguments, "-E", "-w"], dict(os.environ)).stdout]
    if not texts:
        raise UnseenInputError("nothing is preprocessed")
    inputs.add(texts[0])

    # A header of macros alone shows in the text wherever it matters. Its bytes stay out, so that
    # cells whose config.h differs still share the objects that it makes no difference to.
    macros_matter = any(MACRO_DEBUG_FLAG.match(word) for word in words)
    for header, has_code in included_files(b"".join(texts)).items():
        inputs.read(header, add=has_code or macros_matter)
        add_precompiled_header(inputs, header)

    if assembler_may_read_files(texts[0]):
        raise UnseenInputError("the assembler may read other files")
    if any(OPAQUE_FLAG.match(word) for word in words):
        raise UnseenInputError("a flag makes the compiler read what nothing lists")
    if any(os.environ.get(name) for name in OPAQUE_VARIABLES):
        raise UnseenInputError("a variable makes the compiler run other programs")


def add_command(inputs: CompileInputs, words: list[str]) -> None:
    """Add the directory, the driver's variables, and each file that the command line names."""
    inputs.add(os.fsencode(Path.cwd()))
    for name, value in sorted(os.environ.items()):
        if name == KEY_VARIABLE or DRIVER_VARIABLE.match(name):
            inputs.add(os.fsencode(f"{name}={value}"))
    for word in words:
        if DATE_MACRO.search(os.fsencode(word)):
            inputs.uses_date = True
        # Unlike Path.is_file, this accepts a word that is too long to be a path.
        name = word.rpartition("=")[2] if word.startswith("-") else word
        if os.path.isfile(name):  # noqa: PTH113
            inputs.read(Path(name))


def add_precompiled_header(inputs: CompileInputs, header: Path) -> None:
    """Add what the compiler would read in a header's place, although the preprocessor does not."""
    for suffix in (".gch", ".pch"):
        precompiled = Path(f"{header}{suffix}")
        if precompiled.is_dir():
            raise UnseenInputError("the compiler chooses among precompiled headers")
        if precompiled.exists():
            inputs.read(precompiled)


def nvcc_has_gcc_write_debug_information(compiler: str, arguments: list[str]) -> bool:
    """Say whether this is nvcc with gcc as its host compiler, and with -g for the host's code."""
    if not compiler.endswith("nvcc"):
        return False
    flags = " ".join([*arguments, *(os.environ.get(name, "") for name in NVCC_VARIABLES)])
    if OTHER_HOST_COMPILER.search(f"{flags} {os.environ.get('NVCC_CCBIN', '')}"):
        return False
    return HOST_DEBUG_FLAG.search(flags) is not None


def without_dependency_flags(arguments: list[str]) -> list[str]:
    """Drop the flags that ask nvcc for a list of headers, which a tree built once never reads.

    Workaround for sccache 0.16: for that list, it has nvcc preprocess the file for each target.
    """
    kept = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument in ("-MT", "-MF"):
            next(remaining, None)
        elif argument != "-MD":
            kept.append(argument)
    return kept


def with_toolkit_headers(compiler: str, arguments: list[str]) -> list[str]:
    """Pass the toolkit's headers with -isystem, at the place in the search that they have anyway.

    CMake does so only for a target that links one of the toolkit's libraries. That changes the
    preprocessed source, so cells that differ in what they link would share no objects.
    """
    home = os.environ.get("CUDA_HOME") or Path(compiler).parents[1]
    headers = Path(home, "include").resolve()
    if not (headers / "cuda_runtime.h").is_file() or headers == Path("/usr/include"):
        return arguments
    for argument in arguments:
        if os.path.realpath(argument.removeprefix("-I").removeprefix("-isystem=")) == str(headers):
            return arguments
    return ["-isystem", str(headers), *arguments]


def with_language_named(arguments: list[str]) -> list[str]:
    """Say outright that a source is HIP where hipcc would take it for that by its suffix.

    Workaround for sccache 0.16: it passes the language that clang would take, which is C++ or CUDA.
    """
    if any(argument.startswith("-x") for argument in arguments):
        return arguments
    suffixes: tuple[str, ...] = (".cu",)
    if os.environ.get("HIP_COMPILE_CXX_AS_HIP") != "0":
        suffixes += HIPCC_CXX_SUFFIXES
    if any(argument.endswith(suffixes) for argument in without_outputs(arguments)):
        return ["-x", "hip", *arguments]
    return arguments


def main(settings: dict[str, str], compiler: str, arguments: list[str]) -> None:
    """Become sccache. `settings` has the paths of "sccache", "date_header" and the like."""
    directory = Path.cwd()
    if compiler.endswith("/nvcc") and directory.is_relative_to(settings["build_tree"]):
        arguments = without_dependency_flags(arguments)
        if "CMakeFiles" not in directory.parts:
            arguments = with_toolkit_headers(compiler, arguments)
    if Path(compiler).stem == "hipcc":
        arguments = with_language_named(arguments)

    command = [settings["sccache"], compiler, *arguments]
    inputs = CompileInputs()
    try:
        observe(inputs, compiler, arguments)
    except UnseenInputError as error:
        # CMake takes some words on a trial compile's standard error for a failure.
        if not TRIAL_NAME.search(os.fsencode(directory)):
            sys.stderr.write(f"gpuwheel: this object is never reused, since {error}\n")
        inputs.add(os.urandom(32))
    except (OSError, ValueError, RecursionError, subprocess.CalledProcessError):
        # If the fault is in the source or the flags, the compiler is about to explain it.
        inputs.add(os.urandom(32))
    if inputs.uses_date:
        inputs.read(Path(settings["date_header"]))
        command += ["-include", settings["date_header"]]
    if nvcc_has_gcc_write_debug_information(compiler, arguments):
        command.append(f"-Xcompiler=-specs={settings['gcc_specs']}")
    sys.stderr.flush()
    os.execve(command[0], command, {**os.environ, KEY_VARIABLE: inputs.digest.hexdigest()})
