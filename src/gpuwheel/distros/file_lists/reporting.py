"""Say what no build has shown of a recipe's files, and what a reviewer will object to in them."""

from collections.abc import Iterator, Sequence

from gpuwheel.core.findings import Finding
from gpuwheel.core.text import comma_list, first_few
from gpuwheel.distros.package import Package
from gpuwheel.distros.sources.shape import leaves_python_package_out
from gpuwheel.distros.trees import globs
from gpuwheel.distros.trees.model import InstalledPath, InstallTree, build_name

_HOW_TO_LEARN = "Run this command with --build, or run `gpuwheel build` before it."
_HOW_TO_CHECK = "Run this command with --build to check it."
_NAMES_THAT_CLASH = (
    *("bin", "include", "lib", "lib64", "share"),
    *("benchmarks", "build", "doc", "docs", "examples", "scripts", "src", "test", "tests"),
)


def tree_findings(package: Package) -> list[Finding]:
    """Report on the shape and the file lists of a recipe."""
    findings = list(_guessed_shape(package))
    findings += _unknown_files(package)
    findings += _unchecked_files(package)
    findings += _contradicted_keys(package)
    findings += _misplaced_files(package.trees.everything)
    return findings


def _guessed_shape(package: Package) -> Iterator[Finding]:
    if leaves_python_package_out(package.directory, package.shape, package.default_cell):
        message = (
            "The project's Python package compiles nothing, so the recipe builds the CMake project "
            'beside it. Set `artifact` under [project] to "archive" if that is right, and to '
            '"wheel" if it is not.'
        )
        yield Finding("warning", "recipe-guessed", message)


def _unknown_files(package: Package) -> Iterator[Finding]:
    unbuilt = package.trees.unbuilt
    if not unbuilt:
        return
    if package.runs_cmake:
        unknown = "which libraries, plug-ins, programs and headers are installed"
    else:
        unknown = "which modules, libraries and programs are installed"
    sentences = [
        f"No build for {comma_list(unbuilt)} has shown {unknown}, or which libraries are opened at "
        "run time. So the recipe takes whatever that build installs."
    ]
    if package.has_python and not (package.table.modules or package.trees):
        sentences.append(f"The modules are taken to be {comma_list(package.modules)}.")
    names = [build_name(cell) for cell in package.cells if cell.backend in unbuilt]
    sentences += [package.unused_builds[name] for name in names if name in package.unused_builds]
    yield Finding("warning", "recipe-provisional", " ".join([*sentences, _HOW_TO_LEARN]))


def _unchecked_files(package: Package) -> Iterator[Finding]:
    names_by_doubt: dict[str, list[str]] = {}
    from_keys = []
    for cell in package.cells:
        name = build_name(cell)
        known = package.built.get(name)
        if cell.backend in package.trees.unbuilt:
            continue
        if package.table.library and (not known or known.origin == "wheel"):
            from_keys.append(name)
        elif not known:
            doubt = "only the other side of the hipBLASLt switch has been built"
            names_by_doubt.setdefault(doubt, []).append(name)
        elif not known.is_checked:
            names_by_doubt.setdefault(known.staleness or known.doubt, []).append(name)

    for doubt, names in names_by_doubt.items():
        message = f"The list of files for {comma_list(names)} is a guess, since {doubt}."
        yield Finding("warning", "file-list-unchecked", f"{message} {_HOW_TO_CHECK}")
    if from_keys:
        message = (
            f"The list of files for {comma_list(from_keys)} comes from the keys under [recipe], so "
            "it has no program or plug-in."
        )
        yield Finding("note", "file-list-unchecked", f"{message} {_HOW_TO_CHECK}")


def _contradicted_keys(package: Package) -> Iterator[Finding]:
    """Warn of a key that wins over a build which disagrees with it."""
    table = package.table
    problems: list[str] = []
    for cell in package.cells:
        known = package.built.get(build_name(cell))
        if not known or not known.is_checked:
            continue
        tree = known.tree
        if table.modules and package.has_python:
            problems += _differences("modules", table.modules, tree.modules)
        if known.origin == "wheel":
            continue
        if table.library:
            problems += _differences("library", table.library, tree.sonames)
        if table.headers is not None:
            problems += _differences(
                "headers", table.headers, [path.name for path in tree.of("header")]
            )
    for problem in dict.fromkeys(problems):
        message = f"{problem} Remove that key from [recipe], and the build's own list is used."
        yield Finding("warning", "file-list-unchecked", message)


def _differences(key: str, typed: Sequence[str], built: Sequence[str]) -> Iterator[str]:
    tops = [name.partition("/")[0] for name in typed]
    absent = [top for top in tops if not any(globs.matches(glob, top) for glob in built)]
    if absent:
        yield f"`{key}` names {first_few(absent)}, which a build did not install."
    lacking = [
        glob
        for glob in built
        if not any(globs.matches(glob, top) or globs.matches(top, glob) for top in tops)
    ]
    if lacking:
        yield f"`{key}` lacks {first_few(lacking)}, which a build installed."


def _misplaced_files(tree: InstallTree) -> Iterator[Finding]:
    shared_objects = tree.of("library", "private-library", "plugin")
    complaints = [
        (
            [path for path in shared_objects if path.place in ("bin", "sbin", "data")],
            "Shared objects belong under the library directory. If the project has an option for "
            "the directory of its plug-ins, set it under [recipe.cmake].",
        ),
        (
            [path for path in tree.of("private-library") if _is_loose_in_lib(path)],
            "A library there needs a soname with a version. Ask upstream to set SOVERSION.",
        ),
        (
            [
                path
                for path in shared_objects
                if path.place == "fixed-lib" and not path.is_directory
            ],
            "The project ignores CMAKE_INSTALL_LIBDIR. Patch it, or set its own option for that.",
        ),
        (
            [
                path
                for path in tree.paths
                if path.place == "python" and path.name in _NAMES_THAT_CLASH
            ],
            "A name so common clashes with other packages. Patch the project to leave it out.",
        ),
        (
            [path for path in tree.paths if path.place in ("prefix", "root")],
            "Distros allow a package no files there.",
        ),
    ]
    for paths, reason in complaints:
        if paths:
            shown = [path.under({"lib": "lib", "python": "site-packages"}) for path in paths]
            message = f"The project installs {first_few(shown)}. {reason}"
            yield Finding("warning", "file-misplaced", message)


def _is_loose_in_lib(path: InstalledPath) -> bool:
    is_loose = path.place == "lib" and not path.is_directory and "/" not in path.name
    return is_loose and path.name.endswith(".so")
