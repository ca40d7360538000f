"""Show the externals in the tables and the JSON documents of `plan` and `gate`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpuwheel.cli.output import Output
from gpuwheel.core.text import first_few
from gpuwheel.matrix.externals import External

if TYPE_CHECKING:  # `plan` need not wait for the gate's imports.
    from gpuwheel.release.gate import Verdict


def show_planned(output: Output, externals: Sequence[External]) -> None:
    """Print what each external is expected to give, if there is any."""
    if not externals:
        return
    rows = []
    for external in externals:
        settings = external.settings
        made = f"its command, on {external.os or 'any system'}" if settings.command else "you"
        expected = first_few(settings.tags or settings.files)
        test = "its own" if settings.test else "-"
        rows.append([external.id, made, test, external.folder, expected])
    output.say()
    output.table(["External", "Made by", "Test", "Folder", "Expected"], rows)


def show_judged(output: Output, verdict: "Verdict") -> None:
    """Print the gate's verdict on each external, with a row for each wheel."""
    rows = []
    for judged in verdict.externals:
        leading_columns = [judged.external.id, judged.status]
        for columns in [[wheel.path.name, wheel.tested] for wheel in judged.wheels] or [["-", "-"]]:
            rows.append([*leading_columns, *columns])
            leading_columns = ["", ""]
    if rows:
        output.say()
        output.table(["External", "Gate", "Wheel", "Test"], rows)


def describe_judged(verdict: "Verdict") -> list[dict[str, object]]:
    """Describe the gate's verdict on each external. Users' scripts rely on these field names."""
    return [
        {
            "id": judged.external.id,
            "status": judged.status,
            "commit": judged.artifact.record.source.commit if judged.artifact else None,
            "wheels": [
                {
                    "path": str(wheel.path),
                    "sha256": wheel.sha256,
                    "test": wheel.test.model_dump(mode="json") if wheel.test else None,
                }
                for wheel in judged.wheels
            ],
        }
        for judged in verdict.externals
    ]
