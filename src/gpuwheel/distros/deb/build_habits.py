"""Find the habits of a project's build that debian/rules must make up for."""

import re

from gpuwheel.distros.package import Package

# The variable of flags that each way of choosing a compiler goes with.
_FLAGS_OF_COMPILER = {
    "CC": "CFLAGS",
    "CMAKE_C_COMPILER": "CFLAGS",
    "CXX": "CXXFLAGS",
    "CMAKE_CXX_COMPILER": "CXXFLAGS",
}
_SETS_HIPCC = re.compile(r"(?im)^\s*set\s*\(\s*(CMAKE_C(?:XX)?_COMPILER)\s[^)]*hipcc")
_SETS_RUN_PATH = re.compile(r"INSTALL_RPATH|-rpath|runtime_library_dirs|install_rpath")


def flags_for_hipcc(package: Package) -> list[str]:
    """List the variables of flags that reach hipcc, because it stands in for gcc or g++."""
    rocm = package.backends.get("rocm")
    if rocm is None:
        return []
    chosen = [each.name for each in rocm.settings if re.search(r"hipcc|clang", each.value)]
    cmake_lists = package.sources.text_of("CMakeLists.txt")
    chosen += [name.upper() for name in _SETS_HIPCC.findall(cmake_lists)]
    return sorted({_FLAGS_OF_COMPILER[name] for name in chosen if name in _FLAGS_OF_COMPILER})


def may_leave_run_paths(package: Package) -> bool:
    """Say whether an installed file may have a directory such as /opt/rocm/lib in its RUNPATH."""
    sources = package.sources
    # A script that runs CMake takes the libraries from its build tree, whose RUNPATH they keep.
    if package.shape == "python" and package.uses_cmake and sources.text_of("setup.py"):
        return True
    names = ["setup.py", "meson.build", *sources.cmake_files]
    built = [name for name in names if not sources.is_auxiliary(name)]
    return any(_SETS_RUN_PATH.search(sources.text_of(name)) for name in built)


def left_in_the_sources(package: Package) -> list[str]:
    """List the libraries that a Python package's build may write into its own directories.

    Unless they are cleaned, a second build packs them into the source package, or fails to.
    """
    globs = []
    for library in package.trees.everything.python_libraries:
        for parent in ("", "src/", "python/"):
            is_package = (package.directory / parent / library.partition("/")[0]).is_dir()
            if is_package and not any(package.directory.glob(parent + library)):
                globs.append(parent + library)
    return globs
