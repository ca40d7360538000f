"""Show a build its site-packages at a second path, which is the same for every Python.

The shim's `package_headers` has compiles read headers there, so that Pythons share objects.
"""

from gpuwheel.build.shim.inside.package_headers import SETTING
from gpuwheel.build.workspace import Workspace
from gpuwheel.runners.base import Mount

# Compilers write this path into what they make, so changing it changes the bytes of a wheel.
_FIXED_PATH = "/opt/gpuwheel/site-packages"


def with_fixed_site_packages(workspace: Workspace) -> Workspace:
    """Return the workspace with that mount, and with the setting that tells the shim of it.

    It is a mount because gcc resolves links in the paths of system headers. A build without fixed
    paths gets none: its sources lie in a directory of its toolchain's, so it shares nothing anyway.
    """
    if not workspace.fixed_paths:
        return workspace
    toolchain = workspace.toolchain
    directory = next(toolchain.root.glob("venv/lib/python3.*/site-packages"), None)
    if directory is None:
        return workspace

    # Python gives the first of these prefixes, and a tool that resolves links gives the second.
    prefixes = (toolchain.manylinux_python_home, toolchain.home / "venv")
    spellings = [
        f"{prefix}/{libraries}/{directory.parent.name}/site-packages"
        for prefix in prefixes
        for libraries in ("lib", "lib64")
    ]
    setting = {"spellings": spellings, "fixed_path": _FIXED_PATH}
    mounted = workspace.adding({}, [Mount(directory, _FIXED_PATH)])
    return mounted.with_shim_settings(**{SETTING: setting})
