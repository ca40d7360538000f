"""Set up the compiler shim for one build."""

import json
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from gpuwheel import backends
from gpuwheel.build.shim import placing
from gpuwheel.build.shim.cmake_targets import with_cmake_targets
from gpuwheel.build.shim.inside import main as shim_main
from gpuwheel.build.shim.site_packages import with_fixed_site_packages
from gpuwheel.build.workspace import Workspace
from gpuwheel.matrix.cell import Cell
from gpuwheel.toolchains.trampolines import SHIM_VARIABLE

_CMAKE_SCRIPT = Path(__file__).with_name("force_targets.cmake")
_SOURCE_ROOT = Path(__file__).parents[3]
_INNER_MODULES = (
    "gpuwheel/build/*/inside/**/*.py",
    "gpuwheel/build/compile_cache/launcher_main.py",
)
_CMAKE_LANGUAGES = ("C", "CXX", "CUDA", "HIP")
# Python compiles a script anew each time, so the one that is started is next to nothing.
_START_SCRIPT = f"""\
import sys
sys.path.insert(0, __file__.removesuffix("start.py") + "modules")
from {shim_main.__name__} import main
main(*sys.argv[1:])
"""


def with_shim(workspace: Workspace, cell: Cell, run_python: placing.RunPython) -> Workspace:
    """Return the workspace with every compiler behind the shim.

    The workspace must already have its compile cache, if it is to have one.
    """
    workspace = with_fixed_site_packages(workspace)
    directory = workspace.shim_directory
    directory.mkdir()
    link_flags = workspace.toolchain.provider.link_flags(workspace.toolchain)
    if workspace.toolchain.request.on_windows_host:
        link_flags = []
    start = _write_package(workspace, cell, link_flags)
    workspace.call_record.touch()
    workspace.compile_record.touch()
    workspace = with_cmake_targets(workspace, cell)
    if cell.settings.force_targets:
        workspace = _with_cmake_script(workspace)

    if sys.platform == "win32":
        # With no shell scripts there are no trampolines, so only a launcher reaches the shim.
        launcher = [str(workspace.toolchain.base_python), "-I", "-S", str(start)]
        variables = _launcher_variables(workspace, launcher) | dict(workspace.variables)
        return replace(workspace, variables=variables)

    script = _write_launcher(workspace, start)
    survey = placing.survey_compilers(workspace, run_python)
    variables = {
        **_launcher_variables(workspace, [str(script)]),
        **workspace.variables,
        **placing.place_trampolines(workspace, survey, script),
        SHIM_VARIABLE: str(script),
    }
    if link_flags:
        variables["LDFLAGS"] = _flags_for_any_linker(variables["LDFLAGS"], link_flags)

    mounts = [workspace.share(directory)]
    # Python keeps the modules' bytecode beside them, and would else compile them for each call.
    for path in (directory / "modules", workspace.call_record, workspace.compile_record):
        mounts.append(workspace.share(path, writable=True))
    return workspace.adding(variables, [*mounts, *placing.mount_at_usual_home(workspace)])


def _write_package(workspace: Workspace, cell: Cell, link_flags: list[str]) -> Path:
    """Copy the shim's modules, write its settings, and return the script that starts it."""
    modules = workspace.shim_directory / "modules"
    for pattern in _INNER_MODULES:
        for module in _SOURCE_ROOT.glob(pattern):
            _copy_module(module, modules, module.relative_to(_SOURCE_ROOT))
    package = Path(shim_main.__file__).parent.relative_to(_SOURCE_ROOT)
    device_flags = backends.get(cell.backend).build.device_flags
    if device_flags:
        _copy_module(device_flags, modules, package / device_flags.name)

    settings = {
        "targets": [str(target) for target in cell.targets] if device_flags else [],
        "toolkit_version": str(cell.version or ""),
        "force_targets": cell.settings.force_targets,
        "link_flags": link_flags,
        "trampolines": workspace.inner(workspace.trampoline_directory),
        "record": workspace.inner(workspace.call_record),
        "compile_record": workspace.inner(workspace.compile_record),
        "cache": {},
        **workspace.shim_settings,
    }
    (modules / package / "shim.json").write_text(json.dumps(settings), "utf-8")
    start = workspace.shim_directory / "start.py"
    start.write_text(_START_SCRIPT, "utf-8")
    return workspace.container_path(start)


def _copy_module(module: Path, modules: Path, name: Path) -> None:
    """Copy one module into packages that are otherwise empty, and so import nothing else.

    The directories for bytecode are made here, so that what a container's root writes into them
    can be removed afterwards.
    """
    for package in reversed(name.parents[:-1]):
        (modules / package / "__pycache__").mkdir(parents=True, exist_ok=True)
        (modules / package / "__init__.py").touch()
    shutil.copyfile(module, modules / name)


def _with_cmake_script(workspace: Workspace) -> Workspace:
    """Have CMake read the script that lets forced targets past its own checks."""
    script = Path(shutil.copy(_CMAKE_SCRIPT, workspace.shim_directory))
    argument = f"-DCMAKE_PROJECT_TOP_LEVEL_INCLUDES={workspace.container_path(script).as_posix()}"
    arguments = [argument, workspace.variables.get("CMAKE_ARGS", "")]
    return workspace.adding({"CMAKE_ARGS": " ".join(arguments).strip()})


def _write_launcher(workspace: Workspace, start: Path) -> Path:
    """Write the script that is given a compiler's command, and return the build's path to it."""
    python = [str(workspace.toolchain.base_python), "-I", "-S"]
    lines = [
        "#!/bin/sh",
        f'if [ -n "${shim_main.INSIDE_VARIABLE}" ]; then exec "$@"; fi',
        f'exec {shlex.join([*python, str(start)])} "$@"',
    ]
    script = workspace.shim_directory / "launcher"
    script.write_text("\n".join(lines) + "\n", "utf-8")
    script.chmod(0o755)
    return workspace.container_path(script)


def _launcher_variables(workspace: Workspace, launcher: list[str]) -> dict[str, str]:
    """Make CMake and PyTorch use the shim even for a compiler that a project names by its path."""
    value = ";".join(launcher)
    variables = {f"CMAKE_{language}_COMPILER_LAUNCHER": value for language in _CMAKE_LANGUAGES}
    nvcc = workspace.variables.get("CUDACXX")
    if nvcc and sys.platform == "win32":
        variables["PYTORCH_NVCC"] = " ".join([*launcher, nvcc])
    return variables


def _flags_for_any_linker(ldflags: str, link_flags: list[str]) -> str:
    """Take out those of gpuwheel's own flags that only gcc and clang understand.

    A build may hand LDFLAGS to nvcc or to ld. The shim adds the flags to each link, in the spelling
    of the compiler that runs it.
    """
    directories = [flag for flag in link_flags if flag.startswith("-L")]
    return ldflags.replace(" ".join(link_flags), " ".join(directories), 1)
