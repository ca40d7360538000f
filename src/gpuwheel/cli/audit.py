"""`gpuwheel audit`: check that artifacts keep their promises."""

from argparse import ArgumentParser, Namespace

from gpuwheel.binaries.facts import ArtifactContents
from gpuwheel.checks.audit.run import AuditedArtifact, AuditRequest, SkippedFile, audit_paths
from gpuwheel.checks.verdict import Verdict, is_for_macos, worst_verdict
from gpuwheel.cli import artifact_json, options
from gpuwheel.cli.output import Output, shown, wrapped
from gpuwheel.core.findings import Finding, Severity
from gpuwheel.core.text import first_few
from gpuwheel.core.versions import Version

_WORST_FIRST: tuple[Severity, ...] = ("error", "warning", "note")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_artifacts(parser, gpu_help="a GPU that the artifact must run on")
    parser.add_argument(
        "--driver",
        metavar="V",
        help="the minimum driver version that the artifact must load on, such as 535",
    )
    options.add_matrix(parser, default="none, so only the rules that need no cell apply")
    parser.add_argument(
        "--cell",
        metavar="ID",
        help="the cell to audit against (default: the one that the artifact records)",
    )
    parser.add_argument(
        "--kernels",
        action="store_true",
        help="also name the kernels that are missing, empty or only trap on a promised GPU",
    )


def run(args: Namespace, output: Output) -> int:
    request = AuditRequest(
        paths=args.files,
        gpus=options.gpus_of(args),
        driver=None if args.driver is None else Version(args.driver.strip()),
        matrix_path=args.matrix,
        cell_id=args.cell,
        only=args.only,
        kernels=args.kernels,
    )
    findings: list[Finding] = []
    rows = []
    verdicts: list[Verdict] = []
    unread = []
    documents = []
    for outcome in audit_paths(request):
        if isinstance(outcome, SkippedFile):
            findings.append(outcome.finding)
            rows.append(["skipped", shown(outcome.path)])
            continue
        findings += outcome.findings
        verdicts.append(outcome.verdict)
        rows.append([outcome.verdict, _title_of(outcome.contents)])
        if is_for_macos(outcome.contents):
            unread += [file.path for file in outcome.contents.unread if file.kind == "Mach-O"]
        if output.json:
            documents.append(_as_json(outcome, kernels=args.kernels))

    output.table(["Audit", "Artifact"], rows)
    if unread:
        output.say(wrapped(f"Files for macOS are not read: {first_few(unread)}."))
    output.findings(sorted(findings, key=_rank), wrap=True)
    return output.conclude(findings, verdict=worst_verdict(verdicts), artifacts=documents)


def _title_of(contents: ArtifactContents) -> str:
    if contents.installed_in and contents.distribution:
        return f"{contents.distribution.name} {contents.distribution.version}"
    return shown(contents.path)


def _rank(finding: Finding) -> int:
    return _WORST_FIRST.index(finding.severity)


def _as_json(audited: AuditedArtifact, *, kernels: bool) -> dict[str, object]:
    document = artifact_json.describe(audited.contents, audited.gpus, kernels=kernels)
    return document | {"cell": audited.cell_id}
