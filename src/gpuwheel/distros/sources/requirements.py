"""Reduce Python requirements to what a distro can state."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
"""The versions of Python that some distro has."""

TOOLS = ("cmake", "ninja", "meson", "patchelf", "swig")
"""Programs that PyPI has as packages, and that distros have as themselves."""

# These bring a GPU toolkit, or parts of PyTorch's wheels, to a machine that lacks them.
# nvidia-ml-py and its like are ordinary Python.
_ONLY_FOR_WHEELS = re.compile(
    r"nvidia-(?!ml-py|cutlass-dsl|cudnn-frontend).+|cuda-toolkit|rocm(-sdk-.+)?"
    r"|(pytorch-)?triton(-rocm|-xpu|-windows)?"
)
# Markers are evaluated for a typical distro, so that a recipe is the same on every machine.
_MARKER_ENVIRONMENT = {
    "extra": "",
    "implementation_name": "cpython",
    "os_name": "posix",
    "platform_machine": "x86_64",
    "platform_python_implementation": "CPython",
    "platform_release": "6.12.0",
    "platform_system": "Linux",
    "platform_version": "",
    "sys_platform": "linux",
}
_TYPICAL_PYTHON = "3.13"

Operator = Literal[">=", ">", "<", "<=", "!="]
_OPERATORS: dict[str, Operator] = {">=": ">=", ">": ">", "<": "<", "<=": "<=", "!=": "!="}


@dataclass(frozen=True)
class Bound:
    """One limit on a dependency's version."""

    operator: Operator
    version: Version


@dataclass(frozen=True, kw_only=True)
class DistroDependency:
    """A distro's package that meets a Python requirement."""

    package: str
    """Its name in the distro."""
    project: str
    """Its name on PyPI, in canonical form."""
    bounds: list[Bound]
    """At most one lower and one upper bound, and the versions to avoid between them."""
    pythons: tuple[str, ...] | None = None
    """The versions of Python that need it, or None if all do."""

    @property
    def lower(self) -> Bound | None:
        return next((bound for bound in self.bounds if bound.operator in (">=", ">")), None)

    @property
    def upper(self) -> Bound | None:
        return next((bound for bound in self.bounds if bound.operator in ("<", "<=")), None)

    @property
    def is_tool(self) -> bool:
        """Whether it is a program, which does not depend on the version of Python."""
        return self.project in TOOLS

    @property
    def applies_to_typical_python(self) -> bool:
        """Whether a distro with a single, current Python needs it."""
        return self.pythons is None or _TYPICAL_PYTHON in self.pythons


def dependencies_of(requirements: Iterable[Requirement]) -> list[DistroDependency]:
    """Merge the requirements that apply on Linux, under their names on PyPI.

    Extras, and the packages that only wheels need, are left out.
    """
    bounds_by_python: dict[str, dict[str, list[Bound]]] = {}
    for requirement in requirements:
        if is_only_for_wheels(requirement):
            continue
        by_python = bounds_by_python.setdefault(canonicalize_name(requirement.name), {})
        for python in _pythons_that_need(requirement):
            by_python.setdefault(python, []).extend(_bounds_of(requirement))

    dependencies = []
    for name, by_python in bounds_by_python.items():
        pythons_by_bounds: dict[tuple[Bound, ...], list[str]] = {}
        for python in PYTHONS:
            if python in by_python:
                pythons_by_bounds.setdefault(_tightest(by_python[python]), []).append(python)
        for bounds, pythons in pythons_by_bounds.items():
            limited = None if len(pythons) == len(PYTHONS) else tuple(pythons)
            dependencies.append(
                DistroDependency(package=name, project=name, bounds=list(bounds), pythons=limited)
            )
    return dependencies


def is_only_for_wheels(requirement: Requirement) -> bool:
    """Say whether a requirement brings what a distro's GPU toolkit or PyTorch has already."""
    return bool(_ONLY_FOR_WHEELS.fullmatch(canonicalize_name(requirement.name)))


def is_pinned(requirement: Requirement) -> bool:
    """Say whether a requirement allows one version only, which a distro is unlikely to have."""
    return any(
        each.operator in ("==", "===") and not each.version.endswith("*")
        for each in requirement.specifier
    )


def applies_on_linux(requirement: Requirement) -> bool:
    return bool(_pythons_that_need(requirement))


def unsatisfiable(requirements: Iterable[Requirement]) -> list[Requirement]:
    """List the requirements that no distro meets as they are written."""
    return [
        requirement
        for requirement in requirements
        if applies_on_linux(requirement)
        and (
            is_only_for_wheels(requirement)
            or is_pinned(requirement)
            or requirement.url
            or canonicalize_name(requirement.name) in TOOLS
        )
    ]


def _pythons_that_need(requirement: Requirement) -> list[str]:
    if requirement.marker is None:
        return list(PYTHONS)
    pythons = []
    for python in PYTHONS:
        # A distro has a late patch release.
        full = f"{python}.99"
        versions = {"python_version": python, "python_full_version": full}
        environment = _MARKER_ENVIRONMENT | versions | {"implementation_version": full}
        try:
            is_needed = requirement.marker.evaluate(environment)
        except (UndefinedComparison, UndefinedEnvironmentName, InvalidVersion):
            is_needed = True
        if is_needed:
            pythons.append(python)
    return pythons


def _bounds_of(requirement: Requirement) -> list[Bound]:
    return [bound for specifier in requirement.specifier for bound in _expanded(specifier)]


def _expanded(specifier: Specifier) -> list[Bound]:
    """Write one clause as plain bounds. An exact pin is for wheels, and becomes a lower bound."""
    is_series = specifier.version.endswith(".*")
    try:
        version = Version(Version(specifier.version.removesuffix(".*")).public)
    except InvalidVersion:
        return []  # `===` takes any text.
    if specifier.operator == "~=":
        return [Bound(">=", version), Bound("<", _next_series(version.release[:-1]))]
    if specifier.operator == "==" and is_series:
        return [Bound(">=", version), Bound("<", _next_series(version.release))]
    if specifier.operator in ("==", "==="):
        return [Bound(">=", version)]
    if is_series:
        return []  # Not every distro can exclude a whole series.
    return [Bound(_OPERATORS[specifier.operator], version)]


def _next_series(release: tuple[int, ...]) -> Version:
    return Version(".".join(str(number) for number in [*release[:-1], release[-1] + 1]))


def _tightest(bounds: list[Bound]) -> tuple[Bound, ...]:
    lower = [bound for bound in bounds if bound.operator in (">=", ">")]
    upper = [bound for bound in bounds if bound.operator in ("<", "<=")]
    kept = []
    if lower:
        kept.append(max(lower, key=lambda bound: (bound.version, bound.operator == ">")))
    if upper:
        kept.append(min(upper, key=lambda bound: (bound.version, bound.operator == "<=")))
    for version in sorted({bound.version for bound in bounds if bound.operator == "!="}):
        is_above = all(version >= bound.version for bound in lower)
        if is_above and all(version <= bound.version for bound in upper):
            kept.append(Bound("!=", version))
    return tuple(kept)
