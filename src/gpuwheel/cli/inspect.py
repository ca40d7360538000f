"""`gpuwheel inspect`: show what artifacts hold, and which GPUs they run on."""

import posixpath
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace

from gpuwheel import backends
from gpuwheel.api.results import KernelReport
from gpuwheel.backends.base.targets import Gpu
from gpuwheel.binaries import vendors
from gpuwheel.binaries.artifact import find_artifacts, read_artifact
from gpuwheel.binaries.facts import ArtifactContents, Library
from gpuwheel.checks.artifact_support import (
    ArtifactSupport,
    artifact_support,
    gpu_libraries,
    gpus_named_by_targets,
    gpus_to_consider,
)
from gpuwheel.checks.gaps import Gap, gaps_of
from gpuwheel.checks.kernel_sources import compiles_at_run_time
from gpuwheel.checks.library_support import (
    Runs,
    is_for_vendor_of,
    library_support,
    minimum_runtime,
    runtime_needs,
)
from gpuwheel.checks.toolkit_detection import detected_toolkit
from gpuwheel.checks.verdict import is_for_macos
from gpuwheel.cli import artifact_json, options
from gpuwheel.cli.output import Output, shown, wrapped
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list, first_few, human_size

_IN_A_TABLE: dict[Runs, str] = {
    "native": "native",
    "jit": "JIT",
    "partial": "partial",
    "none": "none",
    "unknown": "unknown",
}
# With more libraries than this, a column for each would not fit on a line.
_MOST_COLUMNS = 8
_LABEL_WIDTH = 12


def add_arguments(parser: ArgumentParser) -> None:
    options.add_artifacts(parser, gpu_help="say whether it runs on this GPU and, if not, why")
    parser.add_argument(
        "--exports", action="store_true", help="also list the symbols that each library exports"
    )
    parser.add_argument(
        "--kernels",
        action="store_true",
        help="also name the kernels that are missing, empty or only trap on a GPU",
    )


def run(args: Namespace, output: Output) -> int:
    gpus = options.gpus_of(args)
    documents = []
    findings: list[Finding] = []
    for given_path in args.files:
        for path in find_artifacts(given_path):
            contents = read_artifact(path, kernels=args.kernels)
            kernels = _kernel_report(contents, gpus) if args.kernels else None
            findings += kernels.findings if kernels else ()
            if output.json:
                document = artifact_json.describe(contents, gpus, exports=args.exports)
                if kernels:
                    document["kernels"] = artifact_json.describe_kernels(kernels)
                documents.append(document)
                continue
            _show_artifact(output, contents, gpus, kernels)
            if args.exports:
                _show_exports(output, contents)
    return output.conclude(findings, artifacts=documents)


def _kernel_report(contents: ArtifactContents, gpus: Sequence[Gpu]) -> KernelReport:
    from gpuwheel.api.kernel_reports import kernel_report_of  # A plain `inspect` does without.

    return kernel_report_of(contents, gpus)


def _show_artifact(
    output: Output, contents: ArtifactContents, gpus: Sequence[Gpu], kernels: KernelReport | None
) -> None:
    """Print an answer for each GPU in `gpus`, a table of GPUs, and then the libraries."""
    summary = [contents.kind, human_size(contents.size)]
    if contents.glibc:
        summary.append(f"glibc >= {contents.glibc}")
    output.say(f"{shown(contents.path)} ({comma_list(summary)})", "bold")
    if contents.inner_name:
        output.say(f"an archive around {contents.inner_name}")
    if contents.stamp:
        output.say(f"built by gpuwheel for {contents.stamp['cell'].get('id')}")

    libraries = gpu_libraries(contents)
    for gpu in gpus:
        output.say()
        lost = [each for each in kernels.lost if each.gpu == str(gpu.chip)] if kernels else []
        _show_answer(output, artifact_support(contents, libraries, gpu), lacks_kernels=bool(lost))
    if kernels and libraries:
        _show_kernels(output, kernels)

    output.say()
    listed_gpus = gpus or _gpus_worth_listing(libraries)
    if libraries:
        _show_gpu_table(output, contents, libraries, listed_gpus)
    else:
        output.say(wrapped(_say_that_there_is_no_code(contents)))

    for number, library in enumerate(libraries, start=1):
        output.say(f"\n[{number}] {library.path}", "bold")
        lines = _describe_gpu_library(library)
        if len(libraries) > _MOST_COLUMNS:
            lines |= _gpus_by_answer(library, listed_gpus)
        for label, text in lines.items():
            if text:
                indent = " " * (4 + _LABEL_WIDTH)
                output.say(wrapped(f"    {label:{_LABEL_WIDTH}}{text}", indent))
    for name, targets in contents.kernel_files.items():
        output.say()
        output.say(wrapped(f"{name} has kernel files for {comma_list(targets) or 'no processor'}"))
    _show_unread_files(output, contents)
    _show_libraries_without_device_code(output, contents)
    output.say()


def _show_kernels(output: Output, report: KernelReport) -> None:
    """Print the findings on the kernels, and then how many of them work on each GPU."""
    output.findings([replace(finding, where=None) for finding in report.findings], wrap=True)
    output.say()
    rows = []
    for gpu, counts in report.counts.items():
        traps = sum(counts.get(state, 0) for state in ("traps", "traps-in-loop", "prints"))
        lost = sum(len(each.symbols) for each in report.lost if each.gpu == gpu)
        numbers = [counts["real"], counts.get("empty", 0), traps, counts.get("missing", 0), lost]
        rows.append([gpu, *map(str, numbers)])
    if rows:
        output.table(["Kernels on", "Real", "Empty", "Trap", "Missing", "With no stand-in"], rows)


def _say_that_there_is_no_code(contents: ArtifactContents) -> str:
    if is_for_macos(contents):
        return "It is for macOS, which has neither CUDA nor ROCm."
    if contents.unread:
        sentence = "What was read of it has no device code."
    else:
        sentence = "It holds no device code."
    for backend in backends.for_gpus():
        reason = compiles_at_run_time(contents, backend.name)
        if reason:
            return f"{sentence} It may need none, since {reason}."
    return sentence


def _gpus_by_answer(library: Library, gpus: Sequence[Gpu]) -> dict[str, str]:
    """Return a library's column of the table of GPUs as lines, by their labels."""
    by_answer: dict[str, list[Gpu]] = {}
    for gpu in gpus:
        if is_for_vendor_of(library, gpu):
            by_answer.setdefault(_IN_A_TABLE[library_support(library, gpu).runs], []).append(gpu)
    return {f"{answer} on": comma_list(listed) for answer, listed in by_answer.items()}


def _show_unread_files(output: Output, contents: ArtifactContents) -> None:
    paths_by_kind: dict[str, list[str]] = {}
    for file in contents.unread:
        paths_by_kind.setdefault(file.kind, []).append(file.path)
    if paths_by_kind:
        output.say()
    for kind, paths in paths_by_kind.items():
        output.say(wrapped(f"Not read ({kind}): {first_few(paths)}"))


def _describe_gpu_library(library: Library) -> dict[str, str]:
    """Return the lines to show of a library, by their labels. An empty one is to be left out."""
    code = library.code
    about_file = [f"{library.format} {library.machine or 'device code'}", human_size(library.size)]
    toolkit = detected_toolkit(library)
    if toolkit:
        about_file.append(str(toolkit))
    if library.glibc:
        about_file.append(f"glibc >= {library.glibc}")

    sizes = code.bytes_per_target()
    targets = [f"{target} ({human_size(sizes[target])})" for target in code.targets]
    links = [f"{name} (delayed)" if name in library.delayed else name for name in library.needed]

    # The list of targets hides it if some modules lack some of them.
    target_sets = {frozenset(module.targets) for module in code.needed_modules}
    modules = ""
    if len(target_sets) > 1:
        modules = f"{len(code.needed_modules)}, with {len(target_sets)} different target sets"

    return {
        "file": comma_list(about_file),
        "targets": comma_list(targets) or "-",
        "runtime": _describe_runtime(library),
        "relinkable": comma_list(code.relinkable),
        "modules": modules,
        "unknown": comma_list(code.unknown),
        "links": comma_list(links),
        "RPATH": comma_list(library.runpaths),
    }


def _describe_runtime(library: Library) -> str:
    """Say which runtimes load a library's device code, if its format rules any out."""
    needs = runtime_needs(library)
    if not needs:
        return ""
    formats = " and ".join(need.format for need in needs)
    if any(need.first is None for need in needs):
        return f"none loads {formats}"
    title = comma_list(backends.get(name).title for name in sorted(library.code.backends))
    return f"{title} >= {minimum_runtime(library)}, for {formats}"


def _show_libraries_without_device_code(output: Output, contents: ArtifactContents) -> None:
    rows = []
    for library in contents.host_libraries:
        if not library.code:
            names = [posixpath.basename(name) for name in library.needed]
            links = first_few(sorted(names, key=lambda name: not vendors.is_vendor_library(name)))
            rows.append([library.path, human_size(library.size), str(library.glibc or "-"), links])
    if rows:
        output.say("\nWith no device code:")
        output.table(["Library", "Size", "glibc", "Links"], rows)


def _gpus_worth_listing(libraries: list[Library]) -> list[Gpu]:
    """Choose the table's GPUs. Rare and retired ones appear only if code is named after them."""
    named = gpus_named_by_targets(
        target for library in libraries for target in library.code.targets
    )
    return [
        gpu
        for gpu in gpus_to_consider(libraries)
        if gpu in named or backends.get(gpu.backend).targets.is_mainstream(gpu.chip)
    ]


def _show_gpu_table(
    output: Output, contents: ArtifactContents, libraries: list[Library], gpus: Sequence[Gpu]
) -> None:
    """Print a row for each GPU, with a column for each numbered library if they are few."""
    columns = libraries if len(libraries) <= _MOST_COLUMNS else []
    rows = []
    for gpu in gpus:
        overall = artifact_support(contents, libraries, gpu)
        driver = f">= {overall.minimum_driver}" if overall.minimum_driver else "-"
        answer = _IN_A_TABLE[overall.runs]
        if overall.missing_kernels and overall.runs != "none":
            answer += ", aborts" if overall.aborts else ", may abort"
        row = [str(gpu), answer, driver]
        for library in columns:
            if is_for_vendor_of(library, gpu):
                row.append(_IN_A_TABLE[library_support(library, gpu).runs])
            else:
                row.append("-")
        rows.append(row)
    numbers = [f"[{number}]" for number in range(1, len(columns) + 1)]
    output.table(["GPU", "Overall", "Driver", *numbers], rows)


def _show_answer(output: Output, overall: ArtifactSupport, *, lacks_kernels: bool) -> None:
    """Say in a sentence whether the artifact runs on a GPU, and then why any library does not."""
    gaps = gaps_of(overall)
    answer = f"On {overall.gpu} it {_how_it_runs(overall, gaps)}"
    if lacks_kernels and not gaps:
        answer += ", except for the kernels named below"
    if overall.missing_kernels and not overall.aborts and overall.runs != "none":
        answer += ", but may abort"
    if overall.minimum_driver:
        answer += f"; it needs driver {overall.minimum_driver} or later"
    output.say(wrapped(f"{answer}."))

    reasons = [f"{first_few(gap.paths) or 'The reason'}: {gap.reason}" for gap in gaps]
    reasons += [str(missing) for missing in overall.missing_kernels]
    if overall.cannot_tell:
        reasons.append(f"The bytes cannot tell: {overall.cannot_tell}")
    unreadable = [support for support in overall.libraries if support.runs == "unknown"]
    if unreadable:
        paths = first_few([support.library.path for support in unreadable])
        reasons.append(f"{paths}: {unreadable[0].explain_failure()}")
    for reason in reasons:
        output.say(wrapped(f"  {reason}.", indent="    "))


def _how_it_runs(overall: ArtifactSupport, gaps: list[Gap]) -> str:
    """Put the answer into words. `audit` fails on the first two, and on no other."""
    if overall.runs == "none":
        return "does not run"
    if overall.aborts or any(not gap.is_optional for gap in gaps):
        return "runs only in part"
    if overall.cannot_tell or any(support.runs == "unknown" for support in overall.libraries):
        return "cannot be judged"
    images = [image for support in overall.libraries for image in support.loaded]
    how = "runs by JIT" if any(image.target.needs_jit for image in images) else "runs natively"
    return f"{how}, except for kernels that seem meant for other GPUs" if gaps else how


def _show_exports(output: Output, contents: ArtifactContents) -> None:
    for library in contents.host_libraries:
        output.say("\n    ".join([f"{library.path} exports", *sorted(library.exports)]))
