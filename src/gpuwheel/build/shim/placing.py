"""Put a trampoline on every way by which a build finds a compiler.

There are three: PATH, a variable such as CXX, and the toolkit's root. A toolkit that gpuwheel
cannot change, as an image's, gets a mirror: a tree of links to its files, but for the compilers.
"""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuwheel.build.shim import survey_main
from gpuwheel.build.workspace import Workspace
from gpuwheel.core import memo
from gpuwheel.core.files import remove_tree
from gpuwheel.runners.base import Mount
from gpuwheel.toolchains.trampolines import write_trampoline

logger = logging.getLogger(__name__)

RunPython = Callable[[Workspace, str], str]
"""Runs a Python script where the build would, and returns what it prints."""


@dataclass(frozen=True, kw_only=True)
class CompilerSurvey:
    """Where a toolchain's compilers are, as its builds see them."""

    compilers: dict[str, str]
    """The path of each compiler on PATH, by its name."""
    root: str
    """The toolkit's root, or "" if there is no toolkit."""
    listings: dict[str, list[str]]
    """The names in each directory of the toolkit that holds programs or leads to one that does."""
    home_variables: list[str]
    """The variables that name the toolkit's root."""


def survey_compilers(workspace: Workspace, run_python: RunPython) -> CompilerSurvey:
    """Look at the toolchain from within. That may take a container, so the answer is kept."""
    toolchain = workspace.toolchain
    toolkit = toolchain.toolkit
    arguments = (
        toolkit.compiler_name,
        list(toolkit.home_variables),
        list(toolkit.program_directories),
    )
    script = Path(survey_main.__file__).read_text("utf-8") + f"\nmain(*{arguments!r})\n"
    names = ("PATH", *toolkit.home_variables)
    variables = {name: workspace.variables.get(name) for name in names}
    key = ["compilers", toolchain.key, script, variables]

    # What the user adds to PATH may be a directory of the host, which nothing pins.
    may_keep = toolchain.traits.pinned and variables["PATH"] == toolchain.variables()["PATH"]
    answer = memo.get(key) if may_keep else None
    if answer is None:
        answer = json.loads(run_python(workspace, script))
        memo.put(key, answer)
    return CompilerSurvey(**answer)


def place_trampolines(
    workspace: Workspace, survey: CompilerSurvey, launcher: Path
) -> dict[str, str]:
    """Write the trampolines, and return the variables that lead a build to them."""
    toolkit = workspace.toolchain.toolkit
    search_path = workspace.variables["PATH"].split(":")
    variables: dict[str, str] = {}

    remove_tree(workspace.trampoline_directory)
    programs = workspace.trampoline_directory / "bin"
    programs.mkdir(parents=True)
    for name, compiler in survey.compilers.items():
        # Projects take the toolkit's root from where they find its compiler, so that stays there.
        if name != toolkit.compiler_name or not survey.root:
            write_trampoline(programs / name, compiler, launcher)

    has_trampoline = workspace.toolchain.traits.has_trampoline
    if survey.root and not has_trampoline:
        mirror = workspace.container_path(_mirror_toolkit(workspace, survey, launcher))
        variables |= dict.fromkeys(survey.home_variables, str(mirror))
        # An image's own directories are added to the end of PATH later.
        found_in = str(PurePosixPath(survey.compilers.get(toolkit.compiler_name, "")).parent)
        position = search_path.index(found_in) if found_in in search_path else len(search_path)
        search_path.insert(position, str(mirror / "bin"))
    variables["PATH"] = ":".join([str(workspace.container_path(programs)), *search_path])

    for name in ("CC", "CXX", *toolkit.compiler_variables):
        compiler, space, options = workspace.variables.get(name, "").partition(" ")
        path = PurePosixPath(compiler)
        # A bare name is found on PATH.
        if not path.is_absolute() or not survey_main.COMPILER_NAME.fullmatch(path.name):
            continue
        if path == PurePosixPath(survey.root, "bin", toolkit.compiler_name):
            if not has_trampoline:
                variables[name] = f"{mirror}/bin/{path.name}{space}{options}"
            continue
        trampoline = programs / path.name
        if survey.compilers.get(path.name) != compiler or not trampoline.exists():
            trampoline = workspace.trampoline_directory / name / path.name
            trampoline.parent.mkdir()
            write_trampoline(trampoline, compiler, launcher)
        variables[name] = f"{workspace.container_path(trampoline)}{space}{options}"
    return variables


def _mirror_toolkit(workspace: Workspace, survey: CompilerSurvey, launcher: Path) -> Path:
    """Make the tree of links that stands for the toolkit's root, and return its directory."""
    logger.debug("mirroring the toolkit at %s", survey.root)
    mirror = workspace.trampoline_directory / "toolkit"
    program_directories = workspace.toolchain.toolkit.program_directories
    for directory, names in survey.listings.items():
        (mirror / directory).mkdir(parents=True, exist_ok=True)
        for name in names:
            inner = PurePosixPath(directory, name)
            original = PurePosixPath(survey.root, inner)
            if directory in program_directories and survey_main.COMPILER_NAME.fullmatch(name):
                write_trampoline(mirror / inner, str(original), launcher)
            elif str(inner) not in survey.listings:
                (mirror / inner).symlink_to(original)
    return mirror


def mount_at_usual_home(workspace: Workspace) -> list[Mount]:
    """Show a toolkit of gpuwheel's own where its vendor would put it, as at /usr/local/cuda.

    That serves a project that looks nowhere else, and hides the host's toolkit from the sandbox.
    """
    toolchain = workspace.toolchain
    usual_home = toolchain.toolkit.usual_home
    if not (usual_home and workspace.fixed_paths):
        return []
    # The toolkit's own links are relative, and would lead nowhere from another place.
    links = workspace.shim_directory / "usual-home"
    layout = toolchain.provider.usual_layout(toolchain)
    for place, target in layout.items():
        link = links / place
        link.parent.mkdir(parents=True, exist_ok=True)
        if survey_main.COMPILER_NAME.fullmatch(link.name):
            write_trampoline(link, target)
        else:
            link.symlink_to(target)
    return [Mount(links, usual_home)] if layout else []
