"""Rules: an extension of PyTorch must have the C++ ABI of every PyTorch that it admits."""

import re
from collections.abc import Iterator

from gpuwheel.backends import pytorch
from gpuwheel.binaries.facts import Library
from gpuwheel.checks.loading import mangling, platforms
from gpuwheel.checks.loading.installed_paths import pytorch_in_name
from gpuwheel.checks.loading.model import LoaderModel
from gpuwheel.checks.loading.requirements import admitted_releases
from gpuwheel.checks.loading.rules.wording import paths_of, report
from gpuwheel.checks.loading.suppliers import TORCH, is_pytorch_library
from gpuwheel.checks.loading.symbols import is_unstable_pytorch_symbol
from gpuwheel.checks.wheel_identity import wheel_name_of
from gpuwheel.core.findings import Finding
from gpuwheel.core.versions import Version

# Projects with a wheel for each PyTorch name it in the version, as in +cu12torch2.4 or +pt24.
_PYTORCH_IN_LABEL = re.compile(r"(?:torch|pt)[._]?[12]")
# Only a copy of libstdc++ itself defines these. They are std::locale's shared state.
_LOCALE_SYMBOLS = ("_ZNSt6locale7classicEv", "_ZNSt6locale13_S_initializeEv", "_ZNSt6localeC1Ev")


def requirement_spans_releases(model: LoaderModel) -> Iterator[Finding]:
    """Report a user of PyTorch's C++ interface in a wheel that admits several of its releases."""
    if not model.is_wheel or TORCH not in model.requirements:
        return
    if len(admitted_releases(model.requirements.specifier_of(TORCH))) <= 1:
        return
    # A package that has a build for each release picks the right one itself.
    imports = [pair for pair in unstable_imports(model) if not pytorch_in_name(pair[0].path)]
    if not imports:
        return
    libraries = [library for library, _ in imports]
    example = min((name for _, names in imports for name in names), key=len)
    requirement = f"requires {model.requirements.quote(TORCH)}"
    if model.links_undeclared_torch:
        requirement = "requires no release of it"
    fault = (
        f"imports PyTorch's C++ symbols, such as {mangling.readable(example)}, which change with "
        f"each minor release, but the wheel {requirement}. Require "
        "the release that it was built against, or use PyTorch's stable ABI."
    )
    if _PYTORCH_IN_LABEL.search(_label_of(model)):
        message = f"{paths_of(libraries)}: {fault} Only the wheel's label tells users which."
        yield Finding("warning", "framework-abi-wrong", message)
    else:
        yield from report(model, "framework-abi-wrong", libraries, fault)


def stable_function_too_new(model: LoaderModel) -> Iterator[Finding]:
    """Report an import from PyTorch's stable C interface that an admitted release lacks."""
    if not model.is_wheel or TORCH not in model.requirements or _has_its_own_pytorch(model):
        return
    admitted = admitted_releases(model.requirements.specifier_of(TORCH))
    if not admitted:
        return
    # Of the releases before the table's first, it is not known which have a function.
    oldest = max(admitted[0], platforms.oldest_known_pytorch())
    too_new = []
    for library in model.libraries:
        for symbol in library.imports:
            release = None if symbol.is_weak else platforms.pytorch_adding(symbol.name)
            if release and release > oldest:
                too_new.append((release, symbol.name, library))
    if not too_new:
        return

    essential = [item for item in too_new if model.is_essential(item[2])]
    release, name, library = max(essential or too_new, key=lambda item: item[0])
    fact = f"imports {name}, which came with PyTorch {release}"
    remedy = f"Require `{TORCH}>={release}`."
    if model.links_undeclared_torch and not model.cell:
        # The wheel leaves the choice to its users, and so promises no release that it fails on.
        message = f"{library.path}: {fact}, and does not load with an older one. {remedy}"
        yield Finding("warning", "requirement-too-loose", message)
    else:
        fault = f"{fact}, but the wheel requires {model.requirements.quote(TORCH)}. {remedy}"
        yield from report(model, "requirement-too-loose", [library], fault)


def string_abi_wrong(model: LoaderModel) -> Iterator[Finding]:
    """Report an import whose std::string is not the one that PyTorch was built with."""
    release = _required_release(model)
    # Such a label says that the wheel is for a PyTorch from elsewhere, such as NVIDIA's.
    if release is None or "cxx11abi" in _label_of(model):
        return
    for library, names in unstable_imports(model):
        is_new = _pytorch_has_new_string(model, release, library)
        if is_new is None:
            continue
        is_wrong = mangling.uses_old_string if is_new else mangling.uses_new_string
        wrong = [name for name in names if is_wrong(name)]
        if wrong:
            fault = (
                f"imports {mangling.readable(wrong[0])}, which has the {'old' if is_new else 'new'}"
                f" ABI of std::string, and PyTorch {release} has the other. Build it with "
                f"-D_GLIBCXX_USE_CXX11_ABI={int(is_new)}."
            )
            yield from report(model, "framework-abi-wrong", [library], fault)


def _pytorch_has_new_string(model: LoaderModel, release: Version, library: Library) -> bool | None:
    """Answer for the cell's build of PyTorch or, with no cell, for all builds if they agree."""
    cell = model.cell
    if recorded := model.stamped_toolchain.get("torch_cxx11_abi"):
        return recorded == "true"  # An image's PyTorch need not be built as the release was.
    if cell and cell.torch:
        return pytorch.uses_cxx11_abi(release, cell.os, cell.arch, cell.backend, cell.version)
    if library.machine != "x86_64":
        return pytorch.uses_cxx11_abi(release, library.os, "aarch64", "cpu", None)
    known = pytorch.release_of(release)
    builds = known.toolkits["cuda"] if known else []
    answers = {pytorch.uses_cxx11_abi(release, library.os, "x86_64", "cpu", None)}
    for toolkit in builds:
        answers.add(pytorch.uses_cxx11_abi(release, library.os, "x86_64", "cuda", toolkit))
    return answers.pop() if len(answers) == 1 else None


def cxx_runtime_exported(model: LoaderModel) -> Iterator[Finding]:
    """Warn of a static libstdc++ that is visible in a process that has PyTorch's too."""
    if TORCH not in model.requirements:
        return
    libraries = [
        library
        for library in model.libraries
        if not library.name.startswith("libstdc++")
        and not library.exports.isdisjoint(_LOCALE_SYMBOLS)
    ]
    if libraries:
        message = (
            f"{paths_of(libraries)}: exports std::locale from a static libstdc++. Mixed with the "
            "libstdc++ that PyTorch loads, that can crash any use of a stream. Link libstdc++ "
            "dynamically, or hide it with -Wl,--exclude-libs,ALL."
        )
        yield Finding("warning", "cxx-runtime-exported", message)


def _has_its_own_pytorch(model: LoaderModel) -> bool:
    return any(is_pytorch_library(link.name) and link.found for link in model.links)


def unstable_imports(model: LoaderModel) -> list[tuple[Library, list[str]]]:
    """Return each library that takes C++ symbols from the user's PyTorch, with those symbols."""
    if _has_its_own_pytorch(model):
        return []
    found = []
    for library in model.libraries:
        strong = [symbol.name for symbol in library.imports if not symbol.is_weak]
        names = [name for name in strong if is_unstable_pytorch_symbol(name)]
        if names:
            others = model.group_of(library).libraries
            names = [name for name in names if not any(name in other.exports for other in others)]
        if names:
            found.append((library, names))
    return found


def _required_release(model: LoaderModel) -> Version | None:
    if model.cell and model.cell.torch:
        return model.cell.torch.release
    if TORCH not in model.requirements:
        return None
    admitted = admitted_releases(model.requirements.specifier_of(TORCH))
    return admitted[0] if len(admitted) == 1 else None


def _label_of(model: LoaderModel) -> str:
    return wheel_name_of(model.contents).version.partition("+")[2].lower()
