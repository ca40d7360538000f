"""Every command honours a waiver of every code.

Few codes can be provoked cheaply, so the function from which each command gets its findings is made
to give one error of every code.
"""

import json
from pathlib import Path

import pytest

from gpuwheel.build.bundling import BundleReport
from gpuwheel.cli.dispatch import _COMMANDS
from gpuwheel.core.findings import CODES, UNWAIVABLE_CODES, Finding
from gpuwheel.matrix.load import load_matrix
from gpuwheel.toolchains.cells import LockReport
from gpuwheel.toolchains.containerfiles import ContainerfileReport
from handmade import HandmadeRelease
from helpers import CPU

WAIVABLE = [code for code in CODES if code not in UNWAIVABLE_CODES]
PLANTED = [Finding("error", code, "Planted.", CPU) for code in WAIVABLE]
MATRIX = """
[[build]]
cpu = true
[[build]]
os = "windows"
cpu = true
[bundle]
collect = "demo/lib*"
[recipe]
summary = "A demo"
license = "MIT"
maintainer = "A <a@example.org>"
"""
WHEELS = f"wheelhouse/{CPU}"
OF_THE_GATE = "release.gate.evidence.check_evidence_files"
# Each command's arguments, the function to replace, and what that is to return.
SOURCES = {
    "plan": ([], "checks.plan._check_cell", PLANTED),
    "guards": ([], "guards.run.check_guards", PLANTED),
    "lock": (["--check"], "cli.lock.read_toolchains", LockReport({}, PLANTED)),
    "build": (["--only=win*", "--engine=local"], "build.rules.check_projects", PLANTED),
    "bundle": ([], "cli.bundle.make_bundles", BundleReport([], PLANTED)),
    "audit": ([WHEELS], "checks.audit.run._apply", PLANTED),
    "diff": ([WHEELS, WHEELS], "checks.diff.run.ArtifactComparison.findings", PLANTED),
    "smoke": (["--import", "results.json"], "smoke.run.check_result", PLANTED),
    "gate": ([], OF_THE_GATE, PLANTED),
    "report": ([], OF_THE_GATE, PLANTED),
    "index": ([], OF_THE_GATE, PLANTED),
    "ci": (["github"], "cli.ci.sync_pipeline", (Path("pipeline.yml"), PLANTED)),
    "containerfiles": (
        [],
        "cli.containerfiles.sync_containerfiles",
        ContainerfileReport([], PLANTED),
    ),
    "recipe": (["deb", "--check"], "cli.recipe.describe_limits", PLANTED),
}
WITHOUT_FINDINGS = {"init", "doctor", "inspect", "cache", "schema", "shell"}


def test_every_command_is_listed():
    assert SOURCES.keys() | WITHOUT_FINDINGS == set(_COMMANDS)


@pytest.mark.parametrize("command", SOURCES)
def test_command_honours_every_waiver(gpuwheel, write_matrix, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1.0"\n')
    waivers = [f'[[waive]]\ncode = "{code}"\nreason = "Known"\n' for code in WAIVABLE]
    release = HandmadeRelease(write_matrix(MATRIX + "".join(waivers)))
    release.build(CPU)
    assert gpuwheel("bundle").status == 0
    Path("results.json").write_text(json.dumps({"results": [release.evidence(CPU).as_json()]}))

    if command == "lock":
        Path("gpuwheel.lock").write_text("schema = 1\n")

    arguments, function, value = SOURCES[command]
    monkeypatch.setattr(f"gpuwheel.{function}", lambda *args, **options: value)
    result = gpuwheel(command, *arguments, "-m", "gpuwheel.toml", "--json")
    waived = [each for each in result.findings("note") if each.get("waived") == "Known"]
    assert {each["code"] for each in waived if each["message"] == "Planted."} == set(WAIVABLE)
    assert result.status == 0


def test_no_waiver_covers_a_finding_about_a_damaged_file(write_matrix):
    matrix = load_matrix(
        write_matrix(f'{MATRIX}[[waive]]\ncode = "artifact-missing"\nreason = "x"')
    )
    damaged = Finding("error", "artifact-missing", "It is cut short.", CPU, waivable=False)
    assert matrix.waive([damaged]) == [damaged]
