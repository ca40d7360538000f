"""Say why a build cannot be divided into shards."""

import os
import sys

from gpuwheel.build.compile_cache.stores import ObjectStore
from gpuwheel.build.context import CellBuild
from gpuwheel.toolchains.model import ToolchainRequest


def why_run_cannot_shard(store: ObjectStore | None) -> str | None:
    """Explain, in whole sentences, why no cell of this run can be built in shards."""
    if sys.platform == "win32":
        return "Shards need a Linux host, since on Windows gpuwheel does not see every compile."
    if not store:
        return (
            "A shard only fills the compile cache, which is off. "
            "Give --compile-cache a directory or a URL that the final build will use too."
        )
    if not store.shared and not os.access(store.directory, os.W_OK):
        return f"A shard only fills the compile cache, and cannot write to {store.directory}."
    return None


def why_toolchain_cannot_shard(request: ToolchainRequest) -> str | None:
    """Explain, in whole sentences, why no later build would use a shard's objects."""
    if request.traits.pinned:
        return None
    return (
        "Nothing pins its toolchain, so a shard's objects would never be reused. "
        "Build it whole, or choose a `toolchain` that the lock pins."
    )


def why_not_shardable(build: CellBuild) -> str | None:
    """Explain why a prepared build cannot be divided, if it cannot."""
    reason = why_run_cannot_shard(build.options.object_store)
    return reason or why_toolchain_cannot_shard(build.toolchain.request)
