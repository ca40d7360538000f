"""The audit's rules that a wheel admits the Pythons and the PyTorches that its cell names."""

from collections.abc import Iterator

from packaging import tags

from gpuwheel.checks.audit.context import AuditContext
from gpuwheel.checks.loading import mangling
from gpuwheel.checks.loading.rules.pytorch import unstable_imports
from gpuwheel.checks.loading.suppliers import TORCH
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version
from gpuwheel.core.wheel_names import WheelName


def named_versions_refused(context: AuditContext) -> Iterator[Finding]:
    """Report each version that the cell is built against or tested on, and the wheel refuses."""
    if context.cell and context.loader.is_wheel:
        yield from _pythons_refused(context)
        yield from _pytorches_refused(context)
        yield from _own_pytorch_refused(context)


def _pythons_refused(context: AuditContext) -> Iterator[Finding]:
    pythons = context.cell.test_python if context.cell else ()
    if not pythons:
        return
    name = WheelName.parse(context.contents.path.name)
    refused = [python for python in pythons if not _has_tag_for(name, python)]
    if refused:
        tag = f"{min(tag.interpreter for tag in name.tags)}-{name.abi}"
        remedy = "Build it for Python's stable ABI (abi3), or list these versions under `python`."
        if name.abi == "abi3":
            remedy = "abi3 serves no older Python than its tag's, and no free-threaded one."
        message = (
            f"`test-python` names {comma_list(refused)}, where a wheel tagged {tag} does not "
            f"install. {remedy}"
        )
        yield Finding("error", "python-abi-wrong", message)


def _has_tag_for(name: WheelName, python: str) -> bool:
    version = tuple(Version(python.removesuffix("t")))
    abi = f"cp{python.replace('.', '')}"
    supported = {
        *tags.cpython_tags(version, abis=[abi], platforms=["any"]),
        *tags.compatible_tags(version, abi.removesuffix("t"), platforms=["any"]),
    }
    return any(tags.Tag(tag.interpreter, tag.abi, "any") in supported for tag in name.tags)


def _pytorches_refused(context: AuditContext) -> Iterator[Finding]:
    cell = context.cell
    requirements = context.loader.requirements
    if not cell or not cell.test_torch or TORCH not in requirements:
        return
    if imports := unstable_imports(context.loader):
        library, names = imports[0]
        message = (
            f"`test-torch` is for a wheel that keeps to PyTorch's stable ABI, but {library.path} "
            f"imports its C++ symbols, such as {mangling.readable(min(names, key=len))}. Use only "
            "the headers under torch/csrc/stable, or list these versions under `torch`."
        )
        yield Finding("error", "framework-abi-wrong", message)
        return

    specifier = requirements.specifier_of(TORCH)
    refused = []
    for torch in cell.test_torch:
        if isinstance(torch, Version):
            patches = [str(torch)] if len(torch) > 2 else [f"{torch}.0", f"{torch}.99"]
            if not any(patch in specifier for patch in patches):
                refused.append(torch)
    if refused:
        message = (
            f"`test-torch` names {comma_list(refused)}, but the wheel requires "
            f"{requirements.quote(TORCH)}. Widen the project's own requirement."
        )
        yield Finding("error", "requirement-conflict", message)


def _own_pytorch_refused(context: AuditContext) -> Iterator[Finding]:
    """Report a bound of the project's that a nightly or an image's pre-release does not meet."""
    cell = context.cell
    requirements = context.loader.requirements
    built_with = context.loader.stamped_toolchain.get(TORCH)
    if not cell or not (cell.nightly or cell.uses_images_torch) or not built_with:
        return
    if TORCH in requirements and not requirements.specifier_of(TORCH).contains(
        built_with, prereleases=True
    ):
        message = (
            f"The wheel is built against PyTorch {built_with}, but requires "
            f"{requirements.quote(TORCH)}. A pre-release comes before its release, so widen the "
            "project's own requirement, as from `>=2.9` to `>=2.9.0.dev0`."
        )
        yield Finding("error", "requirement-conflict", message)
