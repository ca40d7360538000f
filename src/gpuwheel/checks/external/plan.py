"""Find what is wrong with the externals before any of their wheels exists."""

from collections.abc import Iterator, Sequence

from gpuwheel.core.findings import Finding
from gpuwheel.matrix.externals import External
from gpuwheel.matrix.load import Matrix


def plan_externals(matrix: Matrix, externals: Sequence[External]) -> list[Finding]:
    """Return the findings about these externals of a matrix, after waivers."""
    findings = list(_check_file_names(matrix.externals))
    for external in externals:
        findings += _check_destinations(external, matrix.ci.publish)
    selected = {external.id for external in externals}
    return matrix.waive(finding for finding in findings if finding.cell in selected)


def _check_file_names(externals: Sequence[External]) -> Iterator[Finding]:
    """Warn of externals that differ only in their PyTorch, which no wheel's tags express."""
    first_by_name: dict[object, External] = {}
    for external in externals:
        settings = external.settings
        key = (settings.id, external.python, external.axes, settings.name, external.label)
        first = first_by_name.setdefault((key, settings.tags), external)
        if first is not external:
            message = (
                "Its wheels would have the file names of those for another PyTorch. Set `label = "
                '"torch{{ torch }}"`, and have the build put that into the version.'
            )
            yield Finding("warning", "wheel-name-shared", message, external.id, external.where)


def _check_destinations(external: External, destinations: Sequence[str]) -> Iterator[Finding]:
    """Warn of wheels that a pipeline which publishes would send nowhere."""
    reached = [destination for destination in destinations if external.goes_to(destination)]
    if reached == ["pypi"] and external.label:
        reason = "PyPI takes no wheel with a `label`, and they have no other destination"
    elif destinations and not reached and external.settings.publish:
        reason = "its `publish` names none of the destinations under [ci]"
    else:
        return
    message = f"The pipeline would not publish its wheels, since {reason}."
    yield Finding("warning", "file-skipped", message, external.id, external.where)
