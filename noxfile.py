"""The tasks of this repository. Arguments after `--` go to the program that a session runs."""

import argparse
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "tests"]

PYPROJECT = nox.project.load_toml("pyproject.toml")
# The distros for which ltgemm's recipes are kept in this repository.
DISTROS = sorted(path.name for path in Path("recipes").iterdir() if path.is_dir())
# The tests of one file share their real builds, so each file stays in one worker.
IN_PARALLEL = ("--numprocesses=auto", "--maxprocesses=8", "--dist=loadfile")


def install(session: nox.Session, *groups: str) -> None:
    """Install gpuwheel from this checkout, with these dependency groups."""
    session.install("-e", ".", *nox.project.dependency_groups(PYPROJECT, *groups))


def without_option(option: str, arguments: list[str]) -> list[str]:
    """Return the arguments without this option and its value."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(option)
    _, remaining = parser.parse_known_args(arguments)
    return remaining


@nox.session
def build(session: nox.Session) -> None:
    """Build every cell of the matrix into wheelhouse/."""
    install(session)
    session.run("gpuwheel", "build", *session.posargs)


@nox.session
def smoke(session: nox.Session) -> None:
    """Test the wheels of wheelhouse/ on this machine."""
    install(session)
    session.run("gpuwheel", "smoke", *session.posargs)


@nox.session
def gate(session: nox.Session) -> None:
    """Write the report of wheelhouse/, and say whether it may be released."""
    install(session)
    session.run("gpuwheel", "report", *without_option("--stage", session.posargs))
    session.run("gpuwheel", "gate", *without_option("--dest", session.posargs))


@nox.session
def recipes(session: nox.Session) -> None:
    """Write the RPM spec, the ebuild and debian/ into recipes/; `-- --build` builds them too."""
    install(session)
    for distro in DISTROS:
        session.run("gpuwheel", "recipe", distro, *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the first tier of tests, which needs no root and no daemon; `-- -m ...` picks others."""
    install(session, "test")
    session.run("pytest", *IN_PARALLEL, *session.posargs)


@nox.session
def coverage(session: nox.Session) -> None:
    """Run the tests as `tests` does, and report which lines of gpuwheel they reach."""
    install(session, "test")
    session.run("pytest", *IN_PARALLEL, "--cov", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style, the types and the layers, and that the generated files are current."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("mypy", "--platform=win32")
    session.run("lint-imports")
    session.run("gpuwheel", "lock", "--check")
    session.run("gpuwheel", "containerfiles", "--check")
    session.run("gpuwheel", "ci", "github", "--check")
    for distro in DISTROS:
        session.run("gpuwheel", "recipe", distro, "--check")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/, and fail on any warning; `-- serve` shows it instead."""
    session.install(*nox.project.dependency_groups(PYPROJECT, "docs"))
    # The theme would otherwise print a notice about a version of MkDocs that is not used here.
    session.run(
        "mkdocs", *(session.posargs or ["build", "--strict"]), env={"NO_MKDOCS_2_WARNING": "1"}
    )


@nox.session
def fuzz(session: nox.Session) -> None:
    """Fuzz the readers of binaries. It takes a corpus directory, then libFuzzer's options."""
    install(session, "test")
    session.install("atheris")
    corpus = session.create_tmp()
    session.run("python", "tests/fuzz.py", *(session.posargs or [corpus, "-max_total_time=600"]))


@nox.session
def vendor_symbols(session: nox.Session) -> None:
    """Read again what each version of NVIDIA's wheels exports. `-- --help` lists the options."""
    install(session)
    session.install("pip>=25.1")  # This is the first that lists a package's versions as JSON.
    work = session.cache_dir / "vendor-symbols"
    session.run("python", "tools/vendor_symbols.py", f"--work={work}", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Run the benchmarks, or those named. `build` needs Docker."""
    install(session)
    names = ["build", "load", "shim", "scale", "plan", "inspect", "kernels", "guards"]
    for name in session.posargs or names:
        session.run("python", f"benchmarks/{name}_speed.py")
