"""Read what setup.py, setup.cfg, Poetry's table and CMakeLists.txt say of a project.

Each reader gives its facts in the form of pyproject.toml's [project] table. None runs the project's
code, so a value that only running it would give is left out.
"""

import configparser
import contextlib
import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuwheel.backends import pytorch
from gpuwheel.project.init.tracing.cmake_syntax import parse_cmake
from gpuwheel.project.init.tracing.flags import UNKNOWN_TEXT
from gpuwheel.project.init.tracing.setup_script import trace_script
from gpuwheel.project.init.tracing.trace import Scenario, Trace
from gpuwheel.project.pyproject import Pyproject

_VERSION_ASSIGNMENT = re.compile(
    r"""(?m)^(?:__version__|VERSION|version)\s*(?::\s*str\s*)?=\s*(?:\w+\s*=\s*)?["']([0-9][^"']*)"""
)
_VERSION_MODULES = ("__init__.py", "_version.py", "version.py", "__about__.py", "__version__.py")
_VERSION_FILES = ("VERSION", "VERSION.txt", "version.txt")
_CMAKE_KEYWORDS = {"VERSION": "version", "DESCRIPTION": "description", "HOMEPAGE_URL": "homepage"}
_CMAKE_VARIABLE = re.compile(r"\$\{(\w+)\}")


def read_setup_py(directory: Path) -> dict[str, Any]:
    """Follow setup.py as far as its values are known, and return the arguments of `setup()`."""
    path = directory / "setup.py"
    if not path.is_file():
        return {}
    # A build for CUDA is the one that every GPU project's script can get through.
    torch = max(pytorch.releases().values(), key=lambda release: release.version)
    trace = Trace(directory)
    trace_script(
        path, Scenario(backend="cuda", toolkit=torch.pypi_cuda, torch=torch.version), trace
    )
    known = {
        keyword: [text for text in texts if UNKNOWN_TEXT not in text]
        for keyword, texts in trace.setup_arguments.items()
    }
    return _from_setuptools(known)


def read_setup_cfg(directory: Path) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with contextlib.suppress(configparser.Error):
        parser.read_string(_read(directory, "setup.cfg"))
    arguments = {}
    for section in ("metadata", "options"):
        for key, value in parser.items(section) if parser.has_section(section) else ():
            kind, _, reference = value.partition(":")
            text = value
            if kind == "attr":
                text = _version_of_attribute(directory, reference.strip())
            elif kind == "file":
                text = _read(directory, reference.strip())
            lines = [line.strip() for line in text.splitlines() if line.strip()]
            if key == "project_urls":
                lines = [line.partition("=")[2].strip() for line in lines]
            elif key == "license_files":
                lines = [name.strip() for line in lines for name in line.split(",")]
            arguments[key.replace("-", "_")] = lines
    return _from_setuptools(arguments)


def read_poetry(pyproject: Pyproject) -> dict[str, Any]:
    poetry = pyproject.table("tool", "poetry")
    project = {key: poetry.get(key) for key in ("name", "version", "description", "classifiers")}
    project["license"] = {"text": poetry["license"]} if "license" in poetry else None
    project["urls"] = {key: poetry[key] for key in ("homepage", "repository") if key in poetry}
    requirements = []
    for name, stated in pyproject.table("tool", "poetry", "dependencies").items():
        details = stated if isinstance(stated, dict) else {"version": stated}
        lowest = re.match(r"(?:[\^~]|[>~=]=)?\s*([0-9]+(?:\.[0-9]+)*)", str(details.get("version")))
        if name != "python" and not details.get("optional"):
            requirements.append(f"{name}>={lowest[1]}" if lowest else name)
    project["dependencies"] = _valid_requirements(requirements)
    return _without_empty(project)


def read_dynamic_keys(pyproject: Pyproject) -> dict[str, Any]:
    """Read the version and the dependencies from the files that the build back end is sent to."""
    directory = pyproject.path.parent
    dynamic = pyproject.table("tool", "setuptools", "dynamic")
    lines = _files_of(directory, dynamic.get("dependencies", {})).splitlines()
    stated = dynamic.get("version", {})
    version = _files_of(directory, stated).strip()
    if "attr" in stated:
        version = _version_of_attribute(directory, stated["attr"])
    for table in (
        ("hatch", "version"),
        ("pdm", "version"),
        ("scikit-build", "metadata", "version"),
    ):
        settings = pyproject.table("tool", *table)
        text = _read(directory, str(settings.get("path") or settings.get("input", "")))
        version = version or _assigned_version(text)
    return _without_empty({"version": version, "dependencies": _valid_requirements(lines)})


def find_version_in_files(directory: Path, name: str) -> str:
    """Look for a version where a project usually keeps the one that its build script reads."""
    for file_name in _VERSION_FILES:
        text = _read(directory, file_name).strip()
        if re.fullmatch(r"v?[0-9][\w.+-]*", text):
            return text
    return _version_of_attribute(directory, f"{name.replace('-', '_')}.__version__") if name else ""


def read_cmake_project(directory: Path) -> dict[str, Any]:
    """Read the first project() of CMakeLists.txt, with the variables that are set before it."""
    variables: dict[str, str] = {}

    def expand(text: str) -> str:
        return _CMAKE_VARIABLE.sub(lambda match: variables.get(match[1], UNKNOWN_TEXT), text)

    commands = parse_cmake(_read(directory, "CMakeLists.txt"))
    facts: dict[str, Any] = {}
    for command in commands:
        words = [expand(argument.text) for argument in command.arguments]
        # It may be under a condition, such as that this is the top-level project.
        inner = [each for each in [*command.body, *command.otherwise] if each.name == "project"]
        if command.name == "set" and len(words) > 1:
            variables[words[0]] = words[1]
        elif command.name == "project" and words:
            facts = facts or _project_arguments(words)
        elif command.name == "if" and inner and inner[0].arguments:
            facts = facts or _project_arguments([expand(each.text) for each in inner[0].arguments])

    if facts and "version" not in facts:
        stem = re.sub(r"\W", "_", facts["name"])
        for variable in (f"{stem.upper()}_VERSION", f"{stem}_VERSION", "PROJECT_VERSION"):
            parts = [variables.get(f"{variable}_{part}") for part in ("MAJOR", "MINOR", "PATCH")]
            version = ".".join(filter(None, parts)) or variables.get(variable)
            if version:
                facts.setdefault("version", version)
    known = {key: value for key, value in facts.items() if UNKNOWN_TEXT not in value}
    if "homepage" in known:
        known["urls"] = {"homepage": known.pop("homepage")}
    return _without_empty(known)


def _project_arguments(words: list[str]) -> dict[str, Any]:
    facts = {"name": words[0]}
    for keyword, value in itertools.pairwise(words[1:]):
        if keyword in _CMAKE_KEYWORDS:
            facts[_CMAKE_KEYWORDS[keyword]] = value
    return facts


def _from_setuptools(arguments: Mapping[str, list[str]]) -> dict[str, Any]:
    def text(keyword: str) -> str:
        return "\n".join(arguments.get(keyword, []))

    urls = {f"link {number}": url for number, url in enumerate(arguments.get("project_urls", []))}
    urls |= {"homepage": text("url"), "download": text("download_url")}
    project: dict[str, Any] = {
        "name": text("name"),
        "version": text("version"),
        "description": text("description"),
        "classifiers": arguments.get("classifiers"),
        "license": _without_empty({"text": text("license")}),
        "license-files": arguments.get("license_files"),
        "authors": [{"name": name} for name in arguments.get("author", [])],
        "urls": _without_empty(urls),
        "dependencies": _valid_requirements(text("install_requires").splitlines()),
        "setup-requires": _valid_requirements(text("setup_requires").splitlines()),
    }
    with contextlib.suppress(InvalidSpecifier):
        project["requires-python"] = str(SpecifierSet(text("python_requires")))
    return _without_empty(project)


def _valid_requirements(lines: Iterable[str]) -> list[str]:
    """Keep the lines that are requirements, and not the comments and options of such a file."""
    requirements = []
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            requirements.append(str(Requirement(line.partition(" #")[0].strip())))
    return list(dict.fromkeys(requirements))


def _version_of_attribute(directory: Path, attribute: str) -> str:
    """Find the literal behind a reference such as mylib.__version__."""
    module = attribute.rpartition(".")[0].replace(".", "/")
    for root in ("", "src/", "python/"):
        for name in (f"{module}.py", *(f"{module}/{each}" for each in _VERSION_MODULES)):
            version = _assigned_version(_read(directory, root + name))
            if version:
                return version
    return ""


def _assigned_version(text: str) -> str:
    match = _VERSION_ASSIGNMENT.search(text)
    return match[1] if match else ""


def _files_of(directory: Path, directive: Mapping[str, Any]) -> str:
    names = directive.get("file", [])
    return "\n".join(
        _read(directory, name) for name in ([names] if isinstance(names, str) else names)
    )


def _read(directory: Path, name: str) -> str:
    """Return the text of a file of the project, or nothing if it has no such file."""
    path = directory / name
    if Path(name).is_absolute() or ".." in path.parts[len(directory.parts) :] or not path.is_file():
        return ""
    return path.read_text("utf-8-sig", errors="replace")


def _without_empty(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value}
