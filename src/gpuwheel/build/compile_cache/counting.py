"""Count how many of a build's compiles ran, and how many the compile cache answered."""

import sys

from gpuwheel.build.compile_cache.server import ObjectServer
from gpuwheel.build.workspace import Workspace


def count_compiles(workspace: Workspace, server: ObjectServer | None) -> tuple[int, int]:
    """Return how many were compiled and how many reused. With the cache off, both are 0."""
    if not server:
        return 0, 0
    if sys.platform == "win32" or not workspace.compile_record.exists():
        return server.compiled, server.cache_hits
    record = workspace.compile_record.read_text("utf-8")
    return record.count('"outcome": "compiled"'), record.count('"outcome": "reused"')
