"""Check that the checkout would build each artifact now, by comparing content and not commits."""

import logging
from collections.abc import Iterator
from typing import assert_never

from gpuwheel.core import registry
from gpuwheel.core.errors import InputError
from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list
from gpuwheel.matrix.cell import Cell
from gpuwheel.release.gate.checkout import Checkout
from gpuwheel.release.gate.verdict import ReleaseTests
from gpuwheel.wheelhouse import provenance
from gpuwheel.wheelhouse.records import ArtifactKind, BuildRecord, Provenance

logger = logging.getLogger(__name__)


def check_origin(record: BuildRecord, cell: Cell, checkout: Checkout) -> list[Finding]:
    """Report how an artifact differs from what would be built, and what could not be compared."""
    try:
        if record.provenance is None:
            return list(_check_without_provenance(record, cell, checkout))
        return list(_check_provenance(record, record.provenance, cell, checkout))
    except InputError as error:
        message = f"{record.file} cannot be compared with {checkout.name}: {error.advice}"
        return [Finding("error", "source-mismatch", message, cell.id, waivable=False)]


def release_tests(record: BuildRecord, cell: Cell, checkout: Checkout) -> ReleaseTests:
    """Describe the tests that the evidence for an artifact must come from."""
    if _is_from_release_archive(record):
        # Its tests are the archive's, which the gate does not have.
        return ReleaseTests(digest=None)
    digest = checkout.tests_digest(cell)
    if record.provenance is None and not record.source.dirty:
        # Its evidence may not name its tests, so the commit that was built has to.
        built = _checkout_that_built(record, cell, checkout)
        if built:
            committed = _committed(cell, checkout) or checkout
            then = built.tests_digest(built.cells[cell.id])
            now = (digest, committed.tests_digest(committed.cells[cell.id]))
            return ReleaseTests(digest, changed_since_build=then not in now)
    return ReleaseTests(digest)


def _check_provenance(
    record: BuildRecord, recorded: Provenance, cell: Cell, checkout: Checkout
) -> Iterator[Finding]:
    if checkout.unknown_commit:
        yield _report_unknown_commit(record, cell, checkout)
        return
    changes = _changes(record, recorded, cell, checkout)
    if changes:
        yield _report_changes(record, cell, checkout, changes)
    elif recorded.source is None:
        yield _report_release_archive(record, cell, checkout)
    elif not checkout.export:
        yield from _check_committed(record, recorded, cell, checkout)
    elif parts := checkout.uncommitted_parts(cell):
        message = (
            f"{record.file} was compared with {comma_list(parts)} of the working tree, which "
            f"{checkout.name} does not hold."
        )
        yield Finding("warning", "source-unverified", message, cell.id)


def _expected(record: BuildRecord, cell: Cell, checkout: Checkout) -> Provenance:
    """Work out the provenance that an artifact of this kind would have if it were built now."""
    recorded = record.provenance.toolchain if record.provenance else None
    match record.kind:
        case ArtifactKind.WHEEL | ArtifactKind.BUNDLE | ArtifactKind.ARCHIVE:
            toolchain = checkout.toolchain(cell, recorded)
            return provenance.wheel_provenance(cell, checkout.source(cell), toolchain)
        case ArtifactKind.SDIST:
            toolchain = checkout.toolchain(cell, recorded)
            return provenance.sdist_provenance(cell, checkout.source(cell), toolchain)
        case ArtifactKind.DISTRO_PACKAGE:
            return provenance.package_provenance(
                cell,
                None if _is_from_release_archive(record) else checkout.packed_source(cell),
                # A distro brings its own compilers, unless it was lent the cell's toolkit.
                checkout.toolchain(cell, recorded) if recorded else None,
                matrix=checkout.matrix,
                distro=record.engine,
                left_out=_left_out(record),
            )
        case ArtifactKind.EXTERNAL:
            raise InputError("its record is that of an external, which no cell builds")
        case _:
            assert_never(record.kind)


def _changes(
    record: BuildRecord, recorded: Provenance, cell: Cell, checkout: Checkout
) -> list[str]:
    expected = _expected(record, cell, checkout)
    changes = provenance.changed_settings(recorded, expected)
    if recorded.source != expected.source:
        files = checkout.source(cell).without(recorded.left_out).files
        changes.append(provenance.changed_files(record.source_files, files))
    return changes


def _check_committed(
    record: BuildRecord, recorded: Provenance, cell: Cell, checkout: Checkout
) -> Iterator[Finding]:
    """Report an artifact that matches the working tree, where that has uncommitted changes."""
    commit = checkout.snapshot(cell).commit
    head = checkout.at(commit) if commit else None
    if head is None:
        logger.debug("%s: no commit holds its project", cell.id)
        return
    committed_cell = head.cells.get(cell.id, cell)
    try:
        changes = _changes(record, recorded, committed_cell, head)
        is_of_project = recorded.source != _expected(record, committed_cell, head).source
    except InputError as error:
        logger.debug("%s: %s could not build it: %s", cell.id, head.name, error)
        changes = ["the project"]
        is_of_project = True
    if head.lacks_matrix or cell.id not in head.cells:
        changes.append("the matrix")
    if not changes:
        return

    # The matrix may be one of the project's files. The lock never is.
    has_matrix = checkout.matrix.path.resolve().is_relative_to(checkout.source_root(cell))
    message = f"{record.file} was built with uncommitted changes to {comma_list(changes)}."
    if is_of_project or (has_matrix and changes != [provenance.LOCKED_TOOLCHAIN]):
        yield Finding("error", "source-mismatch", f"{message} Commit them.", cell.id)
    else:
        message += " With --commit, the gate will refuse it."
        yield Finding("warning", "source-unverified", message, cell.id)


def _check_without_provenance(
    record: BuildRecord, cell: Cell, checkout: Checkout
) -> Iterator[Finding]:
    """Check what a record of gpuwheel 0.1.0 can show, and name the rest."""
    origin = record.source
    if checkout.unknown_commit and not (origin.commit or "").startswith(checkout.unknown_commit):
        yield _report_unknown_commit(record, cell, checkout)
        return
    if origin.dirty:
        message = f"{record.file} was built with uncommitted changes. Commit and build again."
        yield Finding("error", "source-mismatch", message, cell.id)
        return
    if _is_from_release_archive(record):
        yield _report_release_archive(record, cell, checkout)
        return

    changes = _changes_in_summary(record, cell)
    toolchain = record.toolchain.get("digest")
    if record.kind is ArtifactKind.WHEEL and toolchain != checkout.toolchain(cell, toolchain):
        changes.append(provenance.LOCKED_TOOLCHAIN)
    changes += _changes_since_its_commit(record, cell, checkout)
    if changes:
        yield _report_changes(record, cell, checkout, list(dict.fromkeys(changes)))
        return
    message = (
        f"The record of {record.file} is from gpuwheel {record.gpuwheel}. It cannot show the "
        "settings that were used, such as `env`, `cmake`, `label`, `requires` and `platform`, or "
        "the git tags. Build it again to have them compared."
    )
    yield Finding("warning", "source-unverified", message, cell.id)


def _changes_in_summary(record: BuildRecord, cell: Cell) -> list[str]:
    # Operations are promises, which the audit checks. A distro chooses the toolkit's version.
    ignored = ("ops",) if record.kind is ArtifactKind.WHEEL else ("ops", "version")
    return [
        f"`{name}`"
        for name, value in cell.summary().items()
        if name not in ignored and record.cell.get(name, value) != value
    ]


def _changes_since_its_commit(record: BuildRecord, cell: Cell, checkout: Checkout) -> list[str]:
    """Compare a record's one digest with the source, and its commit's matrix with this one."""
    digest = record.source.digest
    left_out = _left_out(record)
    has_same_files = digest in checkout.original_digests(cell, left_out)
    built = _checkout_that_built(record, cell, checkout)
    if built is None:
        return [] if has_same_files else ["the project's files"]

    built_cell = built.cells[cell.id]
    then = _expected(record, built_cell, built)
    now = _expected(record, cell, checkout)
    # The record itself shows the toolchain.
    changes = provenance.changed_settings(then.model_copy(update={"toolchain": now.toolchain}), now)
    if has_same_files:
        # A setting that is still uncommitted may have been so at the build already.
        head = _committed(cell, checkout) or checkout
        committed = provenance.changed_settings(then, _expected(record, head.cells[cell.id], head))
        return [change for change in changes if change in committed]

    # The digest of a Windows checkout is not that of its commit, because of its line ends.
    if digest not in built.original_digests(built_cell, left_out) and cell.os != "windows":
        changes.append("the project's files")
    elif then.source != now.source:
        files = checkout.source(cell).files
        changes.append(provenance.changed_files(built.source(built_cell).files, files))
    return changes


def _checkout_that_built(record: BuildRecord, cell: Cell, checkout: Checkout) -> Checkout | None:
    return _checkout_with_cell(record.source.commit, cell, checkout)


def _committed(cell: Cell, checkout: Checkout) -> Checkout | None:
    return checkout if checkout.export else _checkout_with_cell("HEAD", cell, checkout)


def _checkout_with_cell(revision: str | None, cell: Cell, checkout: Checkout) -> Checkout | None:
    """Return the checkout of a commit, if git has that commit and its matrix has the cell."""
    try:
        found = checkout.at(revision) if revision else None
        if found and cell.id in found.cells:
            found.project(found.cells[cell.id])
            return found
    except InputError as error:
        logger.debug("%s cannot be compared with: %s", revision, error)
    return None


def _left_out(record: BuildRecord) -> tuple[str, ...]:
    """Return the directories of recipes, which a distro's source archive does not hold."""
    if record.provenance:
        return tuple(record.provenance.left_out)
    if record.engine in registry.DISTROS:
        return tuple(f"recipes/{name}" for name in registry.DISTROS)
    return ()


def _is_from_release_archive(record: BuildRecord) -> bool:
    if record.provenance:
        return record.provenance.source is None
    # gpuwheel 0.1.0 recorded an archive and a project outside git alike.
    return record.engine in registry.DISTROS and record.source.commit is None


def _report_release_archive(record: BuildRecord, cell: Cell, checkout: Checkout) -> Finding:
    origin = f"{record.file} was built from an archive with SHA-256 {record.source.digest[:12]}"
    if checkout.export:
        return Finding("error", "source-mismatch", f"{origin}, not {checkout.name}.", cell.id)
    message = f"{origin}, whose files were not compared with this checkout."
    return Finding("warning", "source-unverified", message, cell.id)


def _report_changes(
    record: BuildRecord, cell: Cell, checkout: Checkout, changes: list[str]
) -> Finding:
    message = (
        f"{record.file} is not what {checkout.name} would build. They differ in "
        f"{comma_list(changes)}. Build it again."
    )
    return Finding("error", "source-mismatch", message, cell.id)


def _report_unknown_commit(record: BuildRecord, cell: Cell, checkout: Checkout) -> Finding:
    if checkout.repositories:
        cause = "git has no such commit, or has several. Fetch it, or give its whole hash"
    else:
        cause = "the project is not in git"
    message = f"{record.file} cannot be compared with commit {checkout.unknown_commit}: {cause}."
    return Finding("error", "source-mismatch", message, cell.id, waivable=False)
