"""Write a survey as a matrix, with comments."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from gpuwheel.backends.cuda.targets import only_sms
from gpuwheel.backends.dialects import Dialects
from gpuwheel.core.templating import template
from gpuwheel.matrix.values import as_list
from gpuwheel.project.init import cibuildwheel
from gpuwheel.project.init.backend_choice import BackendSurvey
from gpuwheel.project.init.survey import Survey
from gpuwheel.project.init.tracing.trace import BuildInput, Channel
from gpuwheel.project.init.versions import choose_pythons

_TEST_DIRECTORIES = ("smoke", "tests", "test")


@dataclass(frozen=True)
class _BuildTable:
    """One [[build]] table: the toolkits that share their targets and their PyTorch."""

    toolkits: list[str]
    targets: str
    torch: list[str]
    """Empty if it is that of [defaults]."""


def render_matrix(survey: Survey, matrix_directory: Path) -> str:
    found = survey.backends
    settings = {} if survey.is_archive else cibuildwheel.linux_settings(survey.pyproject)
    has_extension = survey.has_extension
    pythons = choose_pythons(survey.declared, cibuildwheel.selected_pythons(settings), survey.torch)
    tests = [name for name in _TEST_DIRECTORIES if (survey.directory / name).is_dir()]
    inputs = _input_templates(found)
    environment = cibuildwheel.plain_environment(settings)
    if _of_channel(inputs, "cmake"):
        environment.pop("CMAKE_ARGS", None)
    forced = [name for name, each in found.items() if any(c.is_forced for c in each.cells.values())]
    first = next(iter(found.values()))
    rocm = found.get("rocm")

    return template(__package__, "gpuwheel.toml", {"toml": _as_toml}).render(
        survey=survey,
        path=Path(os.path.relpath(survey.directory, matrix_directory)).as_posix(),
        source_root=Path(os.path.relpath(survey.source_root, matrix_directory)).as_posix(),
        libraries=first.libraries,
        force_targets=first.scenario.backend in forced,
        no_device_code=survey.lacks_device_code,
        smoke=cibuildwheel.tests_path(settings),
        tests=[*tests, "tests"][0],
        test_requires=[str(each) for each in as_list(settings.get("test-requires", []))],
        hooks={name: settings[name] for name in ("before-all", "before-build") if name in settings},
        cmake=_of_channel(inputs, "cmake"),
        env=environment | _of_channel(inputs, "env"),
        meson=[_meson_argument(*option) for option in _of_channel(inputs, "meson").items()],
        is_untagged=not survey.is_archive
        and not has_extension
        and "setuptools" in survey.pyproject.build_backend,
        torch=[str(version) for version in survey.torch],
        pythons=pythons if has_extension else [],
        arm="aarch64" in str(settings.get("archs", "")) and not survey.torch,
        cuda_tables=_build_tables(found.get("cuda"), survey),
        rocm_tables=_build_tables(rocm, survey),
        rocm=rocm,
        rocm_forces="rocm" in forced,
    )


def _build_tables(found: BackendSurvey | None, survey: Survey) -> list[_BuildTable]:
    tables: dict[object, _BuildTable] = {}
    for pair, choice in found.cells.items() if found else ():
        dialects = Dialects(choice.targets)
        sms = only_sms(choice.targets)
        has_lone_ptx = any(sm.machine_code() not in sms for sm in sms)
        targets = dialects.torch_unchecked if sms and not has_lone_ptx else str(dialects)
        torch = [] if pair.torch == survey.torch else [str(version) for version in pair.torch]
        table = tables.setdefault((targets, pair.torch), _BuildTable([], targets, torch))
        if str(pair.toolkit) not in table.toolkits:
            table.toolkits.append(str(pair.toolkit))
    return list(tables.values())


def _input_templates(found: Mapping[str, BackendSurvey]) -> dict[BuildInput, str]:
    """Give each input one template, which has the right value in every back end's cells."""
    templates = {}
    for key in dict.fromkeys(key for each in found.values() for key in each.scenario.values):
        values = {name: each.scenario.values.get(key, "") for name, each in found.items()}
        templates[key] = _by_backend(values)
    has_two_vendors = sum(bool(each.cells) for each in found.values()) > 1
    for name, each in found.items():
        # Each template is empty in the cells of another back end, so two can share an input.
        if each.route.key and each.route.spelling:
            shared = templates.get(each.route.key, "")
            own = each.route.spelling.template(only_for=name if has_two_vendors else "")
            templates[each.route.key] = shared + own
    return templates


def _by_backend(values: Mapping[str, str]) -> str:
    distinct: Sequence[str] = list(dict.fromkeys(values.values()))
    if len(distinct) == 1:
        return distinct[0]
    if all(value == name for name, value in values.items()):
        return "{{ backend }}"
    if all(value == name.replace("rocm", "hip") for name, value in values.items()):
        return "{{ backend | replace('rocm', 'hip') }}"
    if len(distinct) > 2:
        return f"{{{{ {dict(values)!r}[backend] }}}}"

    holders = {value: [name for name in values if values[name] == value] for value in distinct}
    rare = min(distinct, key=lambda value: (len(holders[value]), not value))
    (common,) = set(distinct) - {rare}
    return f"{{{{ {rare!r} if backend == {holders[rare][0]!r} else {common!r} }}}}"


def _of_channel(templates: Mapping[BuildInput, str], channel: Channel) -> dict[str, str]:
    return {key.name: text for key, text in templates.items() if key.channel == channel}


def _meson_argument(name: str, value: str) -> str:
    """Write an option for meson, which is left out where the cell has no targets for it."""
    dialects = re.findall(r"targets\.\w+", value)
    if dialects:
        return f"{{% if {' or '.join(dialects)} %}}-D{name}={value}{{% endif %}}"
    return f"-D{name}={value}"


def _as_toml(value: object) -> str:
    """Write a value as TOML on one line, and a list of one item as that item."""
    items = as_list(value)
    if len(items) != 1:
        return f"[{', '.join(_as_toml(item) for item in items)}]"
    return tomli_w.dumps({"key": str(items[0])}).removeprefix("key = ").strip()
