"""Render a recipe as 0.1.0 did, without the files that were copied or that list every version."""

import email.utils
import functools
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from types import SimpleNamespace
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuwheel.core.files import read_text
from gpuwheel.distros.base import DistroRecipe, RecipeFiles
from gpuwheel.distros.merge.merging import join_lines
from gpuwheel.distros.templating import fill_template, template_environment
from gpuwheel.distros.v0_1.filters import FILTERS

RUNNER = "gpuwheel_smoke.py"
_PYTHONS = ("3.12", "3.13", "3.14")
_PYTHON_NAMES = {"rpm": "python3dist({})", "ebuild": "dev-python/{}", "deb": "python3-{}"}
_MARKER_ENVIRONMENT = {
    "extra": "",
    "os_name": "posix",
    "platform_machine": "x86_64",
    "platform_system": "Linux",
    "python_full_version": "3.13.0",
    "python_version": "3.13",
    "sys_platform": "linux",
}


def render(
    recipe: DistroRecipe, project: SimpleNamespace, *, version: str, archive_name: str, top: str
) -> RecipeFiles:
    """Return the files for a version in the distro's spelling, and for its archive."""
    kind = recipe.distro.name
    category = project.recipe.category or ("sci-libs" if project.sonames else "dev-python")
    old_recipe = SimpleNamespace(
        archive=SimpleNamespace(top=top),
        archive_name=archive_name,
        atom=f"{category}/{project.name}",
        dest=recipe.destination,
        distro=recipe.table,
        kind=kind,
        library_packages={_library_package(soname): soname for soname in project.sonames},
        names=_OldNames(kind, recipe.table.names),
        package=project,
        patches=recipe.patches,
        version=version,
    )
    variables = {"p": project, "r": old_recipe, "names": old_recipe.names, "runner": RUNNER}
    variables |= {name: project.variants.get(name) for name in ("rocm", "cuda", "cpu")}
    environment = template_environment(__package__, f"templates/{kind}")
    environment.filters.update(FILTERS)

    def fill(template: str, **more: object) -> bytes:
        return fill_template(environment, template, recipe.table.blocks, variables | more)

    if kind == "rpm":
        name = project.name if project.sonames else f"python-{project.name}"
        return {f"{name}.spec": fill("spec", name=name)}
    if kind == "ebuild":
        pythons = [each for each in _PYTHONS if f"{each}.99" in project.about.requires_python]
        backend = _table()["backends"].get(project.about.backend, "standalone")
        ebuild = fill("ebuild", pythons=pythons, backend=backend)
        metadata = fill("metadata.xml", maintainer=email.utils.parseaddr(project.maintainer))
        return {
            f"{old_recipe.atom}/{project.name}-{version}.ebuild": ebuild,
            f"{old_recipe.atom}/metadata.xml": metadata,
        }
    licenses = [read_text(project.folder / name) for name in project.license_files]
    files = {
        "control": fill("control"),
        "rules": fill("rules"),
        "copyright": fill("copyright", license_text="\n".join(licenses)),
        "tests/control": fill("tests-control"),
        "tests/smoke": fill("tests-smoke"),
        **_debian_lists(project, old_recipe),
    }
    return {f"debian/{name}": content for name, content in files.items()}


def _debian_lists(project: SimpleNamespace, old_recipe: SimpleNamespace) -> RecipeFiles:
    lists = {
        "source/format": ["3.0 (quilt)"],
        "patches/series": [patch.name for patch in old_recipe.patches],
        f"lib{project.name}-dev.install": [
            *(f"usr/include/{header}" for header in project.headers),
            *(f"usr/lib/*/{soname.partition('.so')[0]}.so" for soname in project.sonames),
            *(f"usr/lib/*/{path}" for path in project.recipe.devel_files),
        ],
    }
    for name, soname in old_recipe.library_packages.items():
        lists[f"{name}.install"] = [f"usr/lib/*/{soname}*"]
    return {name: join_lines(lines) for name, lines in lists.items() if lines}


def _library_package(soname: str) -> str:
    return re.sub(r"(?<=[0-9])\.so\.", "-", soname).replace(".so.", "").replace("_", "-").lower()


@functools.cache
def _table() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("names.toml").read_text("utf-8"))


class _OldNames:
    """What the templates call `names`."""

    def __init__(self, kind: str, own: Mapping[str, Sequence[str]]) -> None:
        self.kind = kind
        self.own = own

    def __call__(self, key: str, default: Iterable[str] = ()) -> list[str]:
        return list(self.own.get(key, _table()[self.kind].get(key, default)))

    def toolkit(self, backend: str, libraries: Iterable[str], suffix: str = "") -> list[str]:
        names = self(backend + suffix)
        rule = self(f"{backend}-{{library}}{suffix}")
        for library in libraries:
            if library not in ("runtime", "rtc", "jitlink"):
                by_rule = [each.format(library=library, LIBRARY=library.upper()) for each in rule]
                names += self(f"{backend}-{library}{suffix}", by_rule)
        return names

    def python(self, requirements: Iterable[Requirement]) -> list[str]:
        projects = dict.fromkeys(
            canonicalize_name(requirement.name)
            for requirement in requirements
            if not requirement.marker or requirement.marker.evaluate(_MARKER_ENVIRONMENT)
        )
        rule = _PYTHON_NAMES[self.kind]
        return [name for each in projects for name in self(f"python:{each}", [rule.format(each)])]
