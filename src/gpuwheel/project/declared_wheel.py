"""Read what a project's files declare of its wheel's name, without running its build back end."""

import re
from dataclasses import dataclass
from pathlib import Path

from gpuwheel.project.pyproject import Pyproject, read_pyproject

# setuptools takes a tag as the option of `bdist_wheel`. An extension's own option is a boolean.
_SETUPTOOLS_TAG = re.compile(r"""^[^#\n]*py[_-]limited[_-]api["']?\s*[:=]\s*["']?(cp3\d+)""", re.M)
_PYO3_FEATURE = re.compile(r"""^[^#\n]*["'/]abi3-py(3\d+)["']""", re.MULTILINE)


@dataclass(frozen=True)
class DeclaredWheel:
    """The parts of a wheel's name that a project states. Each is empty where its build decides."""

    name: str = ""
    version: str = ""
    python_tag: str = ""
    """A tag that serves several Pythons: "py3", or "cp310" for the stable ABI from 3.10 on."""
    is_tag_certain: bool = True
    """False if the tag was found in a script, which may apply it only to some builds."""


def read_declared_wheel(directory: Path) -> DeclaredWheel:
    """Read the project in this directory. Raise InputError if its pyproject.toml is not TOML."""
    pyproject = read_pyproject(directory)
    project = pyproject.table("project")
    tag = str(pyproject.table("tool", "scikit-build", "wheel").get("py-api", ""))
    has_overrides = "py-api" in str(pyproject.table("tool", "scikit-build").get("overrides", ""))
    return DeclaredWheel(
        name=str(project.get("name", "")),
        version=str(project.get("version", "")),
        python_tag=tag or _tag_in_build_files(pyproject),
        is_tag_certain=bool(tag) and not has_overrides,
    )


def _tag_in_build_files(pyproject: Pyproject) -> str:
    texts = [pyproject.text]
    for name in ("setup.cfg", "setup.py", "Cargo.toml"):
        path = pyproject.path.with_name(name)
        if path.is_file():
            texts.append(path.read_text("utf-8", errors="replace"))
    text = "\n".join(texts)
    if tag := _SETUPTOOLS_TAG.search(text):
        return tag[1]
    feature = _PYO3_FEATURE.search(text) if pyproject.build_backend == "maturin" else None
    return f"cp{feature[1]}" if feature else ""
