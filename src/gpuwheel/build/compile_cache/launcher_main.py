"""Preprocess a compile to find its key, and launch the compiler if the store has no such result.

The key holds the preprocessed text, and the bytes of each file that contributes code to it, since
line numbers and columns reach an object too. It leaves out the flags for macros and for include
directories, whose effect the text shows. A compile that may read something which cannot be seen is
never stored.

This is part of the compiler shim, so it runs on the toolchain's Python.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuwheel.build.compile_cache.inside import hip, nvcc
from gpuwheel.build.compile_cache.inside.client import StoreClient
from gpuwheel.build.compile_cache.inside.direct import Manifest, digest_of_found, useful_directories
from gpuwheel.build.compile_cache.inside.invocation import Invocation, all_words, digest_of_file
from gpuwheel.build.compile_cache.inside.observing import ObservedFiles, UnseenInputError
from gpuwheel.build.compile_cache.inside.preprocessed_text import (
    assembler_may_read_files,
    included_files,
    words_of_pragmas,
)
from gpuwheel.build.compile_cache.inside.results import restore_result, save_result
from gpuwheel.build.compilers.inside import slots
from gpuwheel.build.compilers.inside.commands import (
    DEVICE_DEBUG_FLAG,
    is_clang,
    without_dependency_flags,
    without_outputs,
)
from gpuwheel.build.compilers.inside.dependencies import write_dependencies
from gpuwheel.build.compilers.inside.running import FinishedCompile, run_compiler
from gpuwheel.build.compilers.inside.starting import python_command

# With these, a compile runs other code, reads files that nothing lists, or depends on this CPU.
OPAQUE_FLAG = re.compile(
    r"-B(?!symbolic|static|dynamic)|--?(specs|config|wrapper|load|coverage)\b"
    r"|-f[\w-]*(plugin|profile|module|coverage)|-fbranch-probabilities"
    r"|-[fg]record-command-line|-frecord-gcc-switches|.*=native\b"
)
OPAQUE_VARIABLES = ("COMPILER_PATH", "GCC_EXEC_PREFIX", "LD_PRELOAD")
# With these, a compile writes further files, which the store would not bring back.
FURTHER_OUTPUT_FLAG = re.compile(
    r"--?(save-temps|keep|keep-dir|odir|output-directory|time|aux-info|dependency-file)(=|$)"
    r"|-M[DJ]|-MMD|-f(dump-|stack-usage|callgraph-info|deps-|save-optimization-record)"
    r"|--?f(device-)?time-trace|-fopt-info.*=|--?serialize-diagnostic|-a[cdghlmns]+="
    r"|-fdiagnostics-(format=\w+-file|add-output|set-output)|-gsplit-dwarf="
)
FURTHER_OUTPUT_VARIABLES = ("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES")
# These put macro definitions, or whole files, into the result. The last makes a precompiled header.
MACRO_KEEPING_FLAG = re.compile(r"-g(gdb)?3|-fdebug-macro|-gembed-source|(-x)?c(\+\+)?-header$")
SEARCH_PATH = re.compile(
    rb'^#include "\.\.\." search starts here:$(.*?)^End of search list', re.MULTILINE | re.DOTALL
)
# With --threads, nvcc has the shell send what each of its steps prints to two files.
NVCC_REDIRECTIONS = re.compile(r" > .*_stdout 2>.*_stderr\s*$")
MISSING_DIRECTORY = re.compile(rb'^ignoring nonexistent directory "(.*)"$', re.MULTILINE)


@dataclass(frozen=True)
class PreprocessedPass:
    """One run of the preprocessor."""

    text: bytes
    search_path: list[str]
    """Where it looked for headers, and where it would have if the directory existed."""
    amd_target: str = ""


@dataclass(frozen=True)
class KeyedCompile:
    """What preprocessing has shown of a compile."""

    result_key: str
    steps_key: str
    """What sccache must add to the keys of nvcc's steps. It does not depend on the targets."""
    target_keys: dict[str, str]
    """The key of the code for each AMD target. None depends on the other targets."""
    files: ObservedFiles
    dependencies: list[str]
    directory: str | None
    """The working directory, if it shows in the result."""


def compile_and_store(
    settings: dict[str, Any],
    name: str,
    invocation: Invocation,
    store: StoreClient,
    manifest: Manifest,
) -> tuple[FinishedCompile, bool]:
    """Leave a compile's output files, and say how it finished and whether it was reused."""
    as_given = [invocation.compiler, *invocation.arguments]
    try:
        # The preprocessor needs a core too. CMake's trials are brief, and do not queue for one.
        with slots.taken({} if invocation.is_trial else settings):
            keyed = find_keys(invocation, store)
    except UnseenInputError as error:
        say_never_reused(invocation, str(error))
        return run_compiler(settings, name, as_given, None, probe=invocation.is_trial), False
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        # If the fault is in the source or the flags, the compiler is about to explain it.
        unkeyed = run_compiler(settings, name, as_given, None, probe=invocation.is_trial)
        if unkeyed.status == 0:
            say_never_reused(invocation, f"its inputs could not be listed: {error}")
        return unkeyed, False

    may_store = invocation.is_trial or not writes_further_files(invocation)
    if not may_store:
        say_never_reused(invocation, "a flag makes the compiler write further files")
    finished = restore_result(store, keyed.result_key, invocation.outputs) if may_store else None
    is_reused = finished is not None
    if finished is None:
        command, env = command_for(invocation, keyed)
        finished = run_compiler(settings, name, command, env, probe=invocation.is_trial)
        may_store = may_store and finished.status == 0 and not keyed.files.have_changed()
        if may_store:
            save_result(store, keyed.result_key, finished, invocation.outputs)

    if may_store and invocation.command.output.endswith(".gch"):
        store.save(digest_of_file(invocation.command.output), keyed.result_key.encode())
    if finished.status == 0:
        write_dependencies(invocation.command, keyed.dependencies)
    if may_store and keyed.files.is_complete:
        manifest.add(state_for_manifest(invocation, keyed))
    return finished, is_reused


def say_never_reused(invocation: Invocation, reason: str) -> None:
    # CMake takes some words on a trial compile's standard error for a failure.
    if not invocation.is_trial:
        sys.stderr.write(f"gpuwheel: this object is never reused, since {reason}\n")


def command_for(
    invocation: Invocation, keyed: KeyedCompile
) -> tuple[list[str], dict[str, str] | None]:
    """Return the command that really compiles, and its environment if that is not the shim's."""
    # The list of dependencies is known already, and nvcc would preprocess once more to make it.
    arguments = without_dependency_flags(invocation.arguments)
    if keyed.files.uses_date:
        arguments += ["-include", invocation.settings["date_header"]]
    if nvcc.goes_through_sccache(invocation):
        arguments, env = nvcc.arguments_for_main(invocation, arguments, keyed.steps_key)
        return python_command(nvcc.__name__, *arguments), env
    command = [invocation.compiler, *arguments]
    if keyed.target_keys and not writes_further_files(invocation) and not invocation.outputs[1:]:
        arguments = hip.arguments_for_main(invocation.settings["store"], keyed.target_keys, command)
        return python_command(hip.__name__, *arguments), None
    return command, None


def writes_further_files(invocation: Invocation) -> bool:
    has_variable = any(os.environ.get(name) for name in FURTHER_OUTPUT_VARIABLES)
    return has_variable or any(FURTHER_OUTPUT_FLAG.match(word) for word in invocation.words)


def state_for_manifest(invocation: Invocation, keyed: KeyedCompile) -> dict[str, Any]:
    files = keyed.files
    found = {name: digest_of_found(files.search, name) for name in files.directories}
    return {
        "result": keyed.result_key,
        "files": {invocation.portable(path): digest for path, digest in files.digests.items()},
        "dependencies": [invocation.portable(path) for path in keyed.dependencies],
        "names": files.names,
        "found": found,
        "useful": useful_directories(invocation, files.search, found),
        "directory": keyed.directory,
    }


def find_keys(invocation: Invocation, store: StoreClient) -> KeyedCompile:
    """Preprocess a compile and read its files, or raise `UnseenInputError`."""
    words = invocation.words
    passes = preprocess(invocation)
    refuse_unseen_inputs(invocation, passes)
    headers_by_pass = [included_files(each.text) for each in passes]
    headers = list(dict.fromkeys(str(path) for each in headers_by_pass for path in each))
    search_path = list(dict.fromkeys(name for each in passes for name in each.search_path))
    files = ObservedFiles(invocation, headers, search_path)

    file_digests = [files.digests[path] for path in invocation.named_files()]
    file_digests += sorted({origin_of(files.digests[path], path, store) for path in files.unmarked})
    if files.uses_date:
        date_header = invocation.settings["date_header"]
        files.digests[date_header] = digest_of_file(date_header)
        file_digests.append(files.digests[date_header])
    # A header of macros alone shows in the text wherever it matters. Its bytes stay out, so that
    # cells whose config.h differs still share the objects that it makes no difference to.
    macros_matter = has_unseen_uses_of_macros(invocation, passes, files)
    pass_digests = []
    for each, has_code in zip(passes, headers_by_pass):
        counted = [str(path) for path in has_code if has_code[path] or macros_matter]
        text = each.text
        if invocation.is_trial:
            text = text.replace(os.fsencode(invocation.directory), b"")
        digests = [files.digests[path] for path in counted]
        pass_digests.append([hashlib.sha256(text).hexdigest(), digests])

    dependencies = [invocation.source, *headers]
    has_relative_paths = not all(Path(path).is_absolute() for path in dependencies)
    directory = None
    if has_relative_paths or invocation.keeps_directory:
        directory = None if invocation.is_trial else invocation.directory
    common = [invocation.identity(), directory, file_digests]
    flags = invocation.other_flags + (invocation.macro_flags if macros_matter else [])
    # sccache keys the device compiler on the exact text of its own pass. Leaving those passes out
    # here lets a target be added without compiling the others again.
    reads_sources = any(DEVICE_DEBUG_FLAG.match(word) for word in words)
    flags_of_any_target = [flag for flag in flags if not flag.startswith(hip.TARGET_FLAGS)]
    target_keys = {
        each.amd_target: invocation.key(each.amd_target, common, flags_of_any_target, digests)
        for each, digests in zip(passes, pass_digests)
        if each.amd_target
    }
    return KeyedCompile(
        result_key=invocation.key("result", common, flags, pass_digests),
        steps_key=invocation.key(common, pass_digests if reads_sources else pass_digests[0]),
        target_keys=target_keys,
        files=files,
        dependencies=dependencies,
        directory=directory,
    )


def has_unseen_uses_of_macros(
    invocation: Invocation, passes: list[PreprocessedPass], files: ObservedFiles
) -> bool:
    """Say whether a macro can reach the result without showing in the preprocessed text."""
    if any(MACRO_KEEPING_FLAG.match(word) for word in invocation.words):
        return True
    if invocation.is_nvcc:
        return False  # It compiles the preprocessed text itself.
    # clang expands the N of `#pragma unroll N` when it compiles, but not when it preprocesses.
    return any(words_of_pragmas(each.text) & files.macros for each in passes)


def origin_of(digest: str, path: str, store: StoreClient) -> str:
    """Return a file's digest, or for a precompiled header the key of the compile that made it.

    gcc gives a precompiled header other bytes each time, and its users the same objects.
    """
    result_key = store.load(digest) if path.endswith(".gch") else None
    return result_key.decode() if result_key else digest


def refuse_unseen_inputs(invocation: Invocation, passes: list[PreprocessedPass]) -> None:
    if not passes:
        raise UnseenInputError("nothing is preprocessed")
    # The assembler for NVIDIA's targets reads no files.
    assembled = passes[:1] if invocation.is_nvcc else passes
    if any(assembler_may_read_files(each.text) for each in assembled):
        raise UnseenInputError("the assembler may read other files")
    if any(OPAQUE_FLAG.match(word) for word in invocation.words):
        raise UnseenInputError("a flag makes the compiler read what nothing lists")
    if any(os.environ.get(name) for name in OPAQUE_VARIABLES):
        raise UnseenInputError("a variable makes the compiler run other programs")
    if "-emit-pch" in invocation.words and "-fno-pch-timestamp" not in invocation.words:
        raise UnseenInputError("clang's precompiled headers hold the times of their files")


def preprocess(invocation: Invocation) -> list[PreprocessedPass]:
    """Return the passes of the preprocessor: one for the host, and one for each target."""
    command = [invocation.compiler, *without_outputs(invocation.command.arguments)]
    # The compiler must name its search path in English.
    env = {**os.environ, "LC_ALL": "C"}
    if invocation.is_nvcc:
        return preprocess_as_nvcc_would(command, env)
    if is_clang(invocation.compiler):
        command.append("-Qunused-arguments")
    if hip.has_jobs_for_targets(invocation):
        return preprocess_as_clang_would(command, env)
    return [run_preprocessor([*command, "-E"], env)]


def preprocess_as_clang_would(command: list[str], env: dict[str, str]) -> list[PreprocessedPass]:
    passes = []
    with tempfile.TemporaryDirectory(prefix="gpuwheel-hip-") as directory:
        plan = run([*command, "-E", "-###"], {**env, "TMPDIR": directory}).stderr
    for job in hip.jobs_in(plan):
        if "-cc1" in job:
            output = job.index("-o") + 1
            job[output] = "-"
            passes.append(replace(run_preprocessor(job, env), amd_target=hip.target_of(job)))
    return passes


def preprocess_as_nvcc_would(command: list[str], env: dict[str, str]) -> list[PreprocessedPass]:
    host_commands = []
    device_commands = []
    plan = run([*command, "--dryrun"], env).stderr
    for line in os.fsdecode(plan).splitlines():
        if line.startswith("#$ PATH="):
            env["PATH"] = line.partition("=")[2].strip()
        elif line.startswith("#$ ") and " -E " in line:
            program, *step_arguments = shlex.split(NVCC_REDIRECTIONS.sub("", line))[1:]
            step = [program, *without_outputs(step_arguments)]
            if any(word.startswith("-D__CUDA_ARCH__=") for word in all_words(step)):
                device_commands.append(step)
            else:
                host_commands.append(step)
    return [run_preprocessor(step, env) for step in host_commands + device_commands]


def run_preprocessor(command: list[str], env: dict[str, str]) -> PreprocessedPass:
    done = run([*command, "-v"], env)
    lines = b"".join(SEARCH_PATH.findall(done.stderr)).splitlines()
    directories = [line[1:] for line in lines if line.startswith(b" ")]
    if directories:
        directories += MISSING_DIRECTORY.findall(done.stderr)
    return PreprocessedPass(done.stdout, [str(Path(os.fsdecode(name))) for name in directories])


def run(command: list[str], env: dict[str, str]) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(  # noqa: TID251
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=True
    )
