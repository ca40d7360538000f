"""Read and write the options by which hipcc and clang are told their AMD targets.

The compiler shim runs this on the toolchain's Python, so it uses only the standard library.
`backends.base.build.BuildSupport.device_flags` describes the functions.
"""

import re

COMPILER = "hipcc"
FLAG_VARIABLES = ("HIPCC_COMPILE_FLAGS_APPEND",)

_OPTION = re.compile(r"--(?:offload-arch|amdgpu-target|cuda-gpu-arch)=(.*)")
# hipcc compiles all of these as HIP, and anything else, such as C, for the host alone.
_HIPCC_SUFFIXES = (".hip", ".cu", ".cpp", ".cc", ".cxx", ".C")


def builds_device_code(compiler: str, arguments: list[str], sources: list[str]) -> bool:
    """Say whether a call compiles or links HIP code, and so needs targets."""
    words = " ".join(arguments)
    if compiler != COMPILER and "clang" not in compiler:
        return False
    if not sources:
        return "-fgpu-rdc" in arguments
    if re.search(r"--(cuda|offload)-host-only", words):
        return False
    languages = re.findall(r"(?:^| )-x ?(\S+)", words)
    if languages:
        return "hip" in languages
    suffixes = _HIPCC_SUFFIXES if compiler == COMPILER else (".hip",)
    return any(source.endswith(suffixes) for source in sources)


def is_for_one_target(arguments: list[str]) -> bool:
    return "--no-gpu-bundle-output" in arguments


def named_targets(arguments: list[str]) -> list[str]:
    """Return the targets that a call names, with a word such as "native" as it is."""
    targets: list[str] = []
    for argument in arguments:
        if match := _OPTION.fullmatch(argument):
            targets += match[1].split(",")
    return list(dict.fromkeys(target for target in targets if target))


def with_targets(compiler: str, arguments: list[str], targets: list[str]) -> list[str]:
    """Return the arguments with these targets in place of any that they name."""
    if is_for_one_target(arguments):
        targets = targets[:1]
    others = [argument for argument in arguments if not _OPTION.fullmatch(argument)]
    return [*(f"--offload-arch={target}" for target in targets), *others]


def spell_link_flags(flags: list[str]) -> list[str]:
    """Return gcc's link options as they are, since hipcc hands them to clang."""
    return flags
