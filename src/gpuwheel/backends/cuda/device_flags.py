"""Read and write the options by which nvcc and clang are told their CUDA targets.

The compiler shim runs this on the toolchain's Python, so it uses only the standard library.
`backends.base.build.BuildSupport.device_flags` describes the functions.
"""

import re

COMPILER = "nvcc"
FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")

_OPTIONS = {
    "-gencode": "gencode",
    "--generate-code": "gencode",
    "-arch": "arch",
    "--gpu-architecture": "arch",
    "-code": "code",
    "--gpu-code": "code",
    "--offload-arch": "clang",
    "--cuda-gpu-arch": "clang",
    "--cuda-include-ptx": "ptx",
    "--no-cuda-include-ptx": "no-ptx",
}
# The word after one of these is an option of another program, such as ptxas's own -arch.
_PASSES_ON_NEXT_WORD = re.compile(r"-X\w+|--[\w-]+-options")
# Each of these makes a file that holds code for one target.
_FOR_ONE_TARGET = {"-ptx", "--ptx", "-cubin", "--cubin", "-optix-ir", "--optix-ir", "-ltoir"}
_LINK_TIME_OPTIMIZATION = {"-dlto", "--dlink-time-opt", "-lto", "--lto"}
_TARGET = re.compile(r"(?:sm|compute|lto)_\w+")


def builds_device_code(compiler: str, arguments: list[str], sources: list[str]) -> bool:
    """Say whether a call compiles or links CUDA code, and so needs targets."""
    words = " ".join(arguments)
    has_cuda_source = any(source.endswith((".cu", ".ptx")) for source in sources)
    if compiler == COMPILER:
        # With no source it links, which gives device code of its own for each target.
        links = not sources and not {"-lib", "--lib"} & set(arguments)
        return links or has_cuda_source or bool(re.search(r"(^| )--?x[ =]cu( |$)", words))
    if "clang" not in compiler or not sources or re.search(r"--(cuda|offload)-host-only", words):
        return False
    return has_cuda_source or bool(re.search(r"(^| )-x ?cuda( |$)", words))


def is_for_one_target(arguments: list[str]) -> bool:
    return not _FOR_ONE_TARGET.isdisjoint(arguments)


def named_targets(arguments: list[str]) -> list[str]:
    """Return the targets that a call names, with a word such as "native" as it is."""
    options, _ = _split(arguments)
    targets = []
    for kind, value in options:
        if kind in ("gencode", "code"):
            targets += _TARGET.findall(value.rpartition("code=")[2])
        elif kind == "clang":
            targets += value.split(",")
        elif kind == "ptx" and value == "all":
            machine_code = [target for target in targets if target.startswith("sm_")]
            targets += [target.replace("sm_", "compute_") for target in machine_code]
        elif kind == "ptx":
            targets.append(value.replace("sm_", "compute_"))

    # Without -code, -arch stands for both the machine code and the PTX. The last one counts.
    architectures = [value for kind, value in options if kind == "arch"]
    if architectures and not any(kind == "code" for kind, _ in options):
        targets += [architectures[-1], architectures[-1].replace("sm_", "compute_")]
    # Code for link-time optimization becomes machine code when it is linked.
    return list(dict.fromkeys(target.replace("lto_", "sm_") for target in targets))


def with_targets(compiler: str, arguments: list[str], targets: list[str]) -> list[str]:
    """Return the arguments with these targets in place of any that they name."""
    options, others = _split(arguments)
    numbers = list(dict.fromkeys(target.partition("_")[2] for target in targets))
    if compiler != COMPILER:
        flags = [f"--offload-arch=sm_{number}" for number in numbers]
        flags.append("--no-cuda-include-ptx=all")
        for target in targets:
            if target.startswith("compute_"):
                flags.append(f"--cuda-include-ptx={target.replace('compute_', 'sm_')}")
        return [*flags, *others]

    if is_for_one_target(arguments):
        # The oldest target's PTX serves them all. No cubin does, so the audit will miss the rest.
        kind = "sm" if {"-cubin", "--cubin"} & set(arguments) else "compute"
        return [f"-arch={kind}_{numbers[0]}", *others]

    compiles_only = bool({"-c", "--compile", "-dc", "--device-c"} & set(arguments))
    names_lto = any("lto_" in value for _, value in options)
    if compiles_only and (names_lto or _LINK_TIME_OPTIMIZATION & set(arguments)):
        # Beside -gencode, nvcc wants this said by the name of the code, and refuses -dlto.
        targets = [target.replace("sm_", "lto_") for target in targets]
        others = [word for word in others if word not in _LINK_TIME_OPTIMIZATION]
    flags = [f"-gencode=arch=compute_{name.partition('_')[2]},code={name}" for name in targets]
    return [*flags, *others]


def spell_link_flags(flags: list[str]) -> list[str]:
    """Write gcc's link options as nvcc takes them."""
    spelt = []
    for flag in flags:
        if flag.startswith("-Wl,"):
            spelt.append(f"-Xlinker={flag.removeprefix('-Wl,')}")
        elif flag.startswith("-L"):
            spelt.append(flag)
        else:
            spelt.append(f"-Xcompiler={flag}")
    return spelt


def _split(arguments: list[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Separate the options that name targets, each as its kind and its value, from the others."""
    options = []
    others = []
    remaining = iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.partition("=")
        if name in _OPTIONS:
            options.append((_OPTIONS[name], value if has_value else next(remaining, "")))
            continue
        others.append(argument)
        if _PASSES_ON_NEXT_WORD.fullmatch(argument):
            others.append(next(remaining, ""))
    return options, others
