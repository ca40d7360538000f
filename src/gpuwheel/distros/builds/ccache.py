"""Keep a recipe's compiled objects between its builds, with the ccache of the build's image.

A recipe is built twice when its file lists are learnt, and a packager builds it many times more.
mock, sbuild and Portage all offer ccache in the same way, so no recipe needs to know of it.
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from gpuwheel.core.cache import cache_dir, mark_used, scratch_directory
from gpuwheel.core.files import digest_of, file_lock, remove_tree
from gpuwheel.distros.base import PackageBuild
from gpuwheel.runners.base import DirectoryCopy, RunRequest

_INNER_PATH = "/var/cache/gpuwheel-ccache"

SWITCH_ON = f"""
if [ -d {_INNER_PATH} ] && command -v ccache >/dev/null; then
  export CCACHE_DIR={_INNER_PATH} CCACHE_MAXSIZE=5G
  export CMAKE_{{C,CXX,CUDA,HIP}}_COMPILER_LAUNCHER=ccache
  export PATH=/usr/lib/ccache/bin:/usr/lib/ccache:/usr/lib64/ccache:$PATH
fi
"""
"""The lines of bash that send a build's compiles through ccache, if the image has it."""


@contextlib.contextmanager
def with_kept_objects(request: RunRequest, build: PackageBuild) -> Iterator[RunRequest]:
    """Give the request with the objects of earlier builds, and keep its own even if it fails."""
    if os.environ.get("GPUWHEEL_COMPILE_CACHE") == "off":
        yield request
        return

    package = build.recipe.package
    identity = [build.recipe.distro.name, package.name, build.cell.backend]
    if package.calls_hipcc:
        # hipcc may take its targets from a variable, of which ccache knows nothing.
        identity += [str(target) for target in build.cell.targets]
    key = digest_of(identity)
    with file_lock(cache_dir("locks") / key), scratch_directory() as scratch:
        kept = cache_dir("ccache", key)
        mark_used(kept)
        # The objects come back into an empty directory, so that ccache's limit on size holds.
        fetched = DirectoryCopy(scratch / "ccache", _INNER_PATH)
        try:
            yield replace(
                request,
                copy_in=(*request.copy_in, DirectoryCopy(kept, _INNER_PATH)),
                copy_out=(*request.copy_out, fetched),
                salvage=(*request.salvage, fetched),
            )
        finally:
            if fetched.host_path.is_dir():
                remove_tree(kept)
                fetched.host_path.rename(kept)
