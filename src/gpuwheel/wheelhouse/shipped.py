"""Find the file that users get for a cell: its own artifact, or the bundle that carries it."""

import logging

from gpuwheel.matrix.cell import Cell
from gpuwheel.matrix.load import Matrix
from gpuwheel.wheelhouse.directories import Artifact, Wheelhouse

logger = logging.getLogger(__name__)

# The fields of a build record that describe the file, rather than how a library in it was built.
_FIELDS_OF_THE_FILE = (
    "kind",
    "file",
    "sha256",
    "size",
    "members",
    "prebuilt",
    "content_digest",
    "installed_digest",
)


class ShippedArtifacts:
    """Finds each cell's shipped file, and hashes a bundle only once for all of its cells."""

    def __init__(self, matrix: Matrix, wheelhouse: Wheelhouse) -> None:
        self._matrix = matrix
        self._wheelhouse = wheelhouse
        self._bundles_by_id: dict[str, Artifact | None] = {}

    def artifact(self, cell: Cell) -> Artifact | None:
        """Return the file that users get for the cell, if the wheelhouse has it."""
        built = self._wheelhouse.directory(cell.id).artifact()
        if built is None:
            return None
        return self.carrier(cell, built)

    def carrier(self, cell: Cell, built: Artifact) -> Artifact | None:
        """Return the file in which the cell's own artifact is shipped.

        That is the artifact itself unless the matrix asks for bundles. It is None if no intact
        bundle was made from this very artifact. A bundle is returned with the toolchain and the
        source of the cell's record, because those say how the cell's library was built.
        """
        if not self._matrix.bundle or not built.is_wheel:
            return built

        bundle = self._bundle(cell.bundle_keys["id"])
        if bundle is None or not bundle.is_intact:
            logger.debug("%s: its bundle is missing or has changed", cell.id)
            return None
        member = bundle.record.members.get(cell.id)
        if member is None or member.sha256 != built.sha256:
            logger.debug("%s: %s was not made from its present wheel", cell.id, bundle.path.name)
            return None

        file_fields = {name: getattr(bundle.record, name) for name in _FIELDS_OF_THE_FILE}
        return Artifact(bundle.path, bundle.sha256, built.record.model_copy(update=file_fields))

    def _bundle(self, bundle_id: str) -> Artifact | None:
        if bundle_id not in self._bundles_by_id:
            self._bundles_by_id[bundle_id] = self._wheelhouse.directory(bundle_id).artifact()
        return self._bundles_by_id[bundle_id]
