"""Tell from a project's files which optional steps its ebuild's phases need."""

import re

from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.ebuild import spelling
from gpuwheel.distros.package import Package
from gpuwheel.distros.switches import SYMBOL_MARK, BuildSetting
from gpuwheel.project.pyproject import read_pyproject

_CODE_OBJECT_SUFFIXES = (".hsaco", ".co")
_MAKES_CODE_OBJECTS = re.compile(rb"\.(hsaco|co)[\"')\s]")
_ENABLES_CTEST = re.compile(rb"^\s*(enable_testing\s*\(|include\s*\(\s*CTest\b)", re.I | re.M)
_RELATIVE_RUN_PATH = re.compile(rb"\$\{?ORIGIN")
_FOREIGN_RUN_PATH = re.compile(
    rb"INSTALL_RPATH(_USE_LINK_PATH\s+(?i:true|on|1)|.*(/opt/|ROCM_PATH))"
)
_TEST_OPTION = re.compile(r"(\w+_)?(BUILD|ENABLE|WITH)_TEST(S|ING)?|\w+_TESTS")
_CMAKE_FALSE = ("0", "FALSE", "N", "NO", "OFF")


def shared_settings(package: Package) -> list[BuildSetting]:
    """List the CMake definitions and the variables that all back ends have alike."""
    first, *others = package.backends.values()
    return [
        setting
        for setting in first.settings
        if SYMBOL_MARK not in setting.value and all(setting in other.settings for other in others)
    ]


def may_install_code_objects(package: Package) -> bool:
    """Say whether the project holds or builds AMD code objects as files of their own."""
    if "rocm" not in package.backends:
        return False
    for path in package.directory.rglob("*"):
        if path.suffix in _CODE_OBJECT_SUFFIXES:
            return True
        is_build_file = path.name in ("CMakeLists.txt", "Makefile", "meson.build", "setup.py")
        is_read = (is_build_file or path.suffix == ".cmake") and path.is_file()
        if is_read and _MAKES_CODE_OBJECTS.search(path.read_bytes()):
            return True
    return False


def run_path_settings(package: Package) -> list[BuildSetting]:
    """Return the definition, if any is needed, that keeps the builder's paths out of RUNPATH."""
    if not package.uses_cmake:
        return []
    files = [*package.directory.rglob("CMakeLists.txt"), *package.directory.rglob("*.cmake")]
    text = b"\n".join(path.read_bytes() for path in files if path.is_file())
    if _RELATIVE_RUN_PATH.search(text):
        return []  # The project's libraries may find each other by it.
    if package.runs_cmake:
        name = "CMAKE_SKIP_INSTALL_RPATH" if _FOREIGN_RUN_PATH.search(text) else ""
    else:
        # Only scikit-build-core itself is sure to install the libraries, and not to copy them.
        installs = read_pyproject(package.directory).build_backend == "scikit_build_core.build"
        name = "" if installs else "CMAKE_SKIP_BUILD_RPATH"
    is_set = any(each.name == name for back in package.backends.values() for each in back.settings)
    return [BuildSetting("cmake", name, "ON")] if name and not is_set else []


def has_test_flag(recipe: DistroRecipe) -> bool:
    """Say whether the ebuild has tests in Python: the smoke tests, or else the modules' import.

    Blocks that were written for gpuwheel 0.1.0 provide only for a Python package's smoke tests.
    """
    package = recipe.package
    if package.has_python and package.tests:
        return True
    if not spelling.block_may_hold(recipe, "use", "has_test_flag"):
        return False
    if package.has_python:
        return True
    return bool(package.tests) and spelling.block_may_hold(recipe, "inherit", "python-any-r1")


def has_ctest_tests(package: Package) -> bool:
    """Say whether the recipe's own run of CMake may register tests."""
    top = package.directory / "CMakeLists.txt"
    if not (package.runs_cmake and top.is_file() and _ENABLES_CTEST.search(top.read_bytes())):
        return False
    return not any(
        _TEST_OPTION.fullmatch(setting.name) and setting.value.upper() in _CMAKE_FALSE
        for setting in shared_settings(package)
        if setting.table == "cmake"
    )


def subslot(package: Package) -> str:
    """Return the numbers in the public sonames, so that a change rebuilds the libraries' users."""
    numbers = [soname.partition(".so.")[2] for soname in package.sonames]
    if package.table.library:
        return numbers[0]
    return "-".join(sorted(set(filter(None, numbers))))
