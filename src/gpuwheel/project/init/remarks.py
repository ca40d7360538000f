"""Collect what `init` guessed, and what it leaves to the user."""

from dataclasses import dataclass, field

from gpuwheel.core.errors import Location
from gpuwheel.core.findings import Finding
from gpuwheel.project.init.tracing.flags import UNKNOWN_TEXT

_LONGEST_QUOTE = 160


@dataclass
class Remarks:
    """The findings of one `init`, each of them once."""

    findings: list[Finding] = field(default_factory=list)

    def guessed(self, message: str, where: Location | None = None) -> None:
        self._add(Finding("note", "init-guessed", message, where=where))

    def unknown(self, message: str, where: Location | None = None) -> None:
        self._add(Finding("warning", "init-unknown", message, where=where))

    def _add(self, finding: Finding) -> None:
        if finding not in self.findings:
            self.findings.append(finding)


def quoted(message: str) -> str:
    """Quote a build file's own message, on one short line."""
    line = " ".join(message.replace(UNKNOWN_TEXT, "...").split())
    return f'"{line[:_LONGEST_QUOTE]}"'
