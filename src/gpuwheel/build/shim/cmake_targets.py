"""Tell CMake the cell's targets where it takes them from no environment variable, as for HIP.

There are two ways, since neither reaches every project. CMAKE_ARGS comes before the first line of
a CMakeLists.txt, but only a build back end that knows of it passes it on. A toolchain file reaches
whoever runs CMake, but only at the first project(). Both yield to a project's own -D options.
"""

from gpuwheel import backends
from gpuwheel.build.workspace import Workspace
from gpuwheel.matrix.cell import Cell


def with_cmake_targets(workspace: Workspace, cell: Cell) -> Workspace:
    """Return the workspace with the targets as defaults for CMake's cache."""
    backend = backends.get(cell.backend)
    values = {
        name: backend.targets.spell(cell.targets, dialect)
        for name, dialect in backend.build.cmake_target_variables.items()
    }
    if not values or not cell.targets:
        return workspace

    # The matrix's definitions come later, and so win.
    arguments = [f"-D{name}={value}" for name, value in values.items()]
    arguments.append(workspace.variables.get("CMAKE_ARGS", ""))
    variables = {"CMAKE_ARGS": " ".join(arguments).strip()}

    if "CMAKE_TOOLCHAIN_FILE" not in workspace.variables:
        # The file names no system, so CMake does not take the build for a cross build.
        toolchain_file = workspace.shim_directory / "targets.cmake"
        lines = [f'set({name} "{value}" CACHE STRING "")\n' for name, value in values.items()]
        toolchain_file.write_text("".join(lines), "utf-8")
        variables["CMAKE_TOOLCHAIN_FILE"] = workspace.container_path(toolchain_file).as_posix()
    return workspace.adding(variables)
