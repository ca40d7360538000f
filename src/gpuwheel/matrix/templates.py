"""Render the Jinja templates in a cell's settings, such as `"{{ targets.cmake }}"`.

A template sees the cell's keys, and its targets in every dialect. Templates run in Jinja's sandbox,
so that reading a matrix cannot run arbitrary code.
"""

import functools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuwheel import backends
from gpuwheel.backends.base.targets import UnspellableError
from gpuwheel.core.errors import InputError, did_you_mean
from gpuwheel.matrix.cell import Point
from gpuwheel.matrix.schema import DEFAULT_LABEL, Settings
from gpuwheel.matrix.values import LOCAL_VERSION, check_conda_spec, parse_requirement

if TYPE_CHECKING:
    from jinja2 import Template

# These settings are templates. Shell commands are not, because braces mean something to a shell,
# and a command can read the build's environment variables instead.
_TEMPLATED_TABLES = ("cmake", "env", "defines", "smoke_env")
_REQUIREMENT_LISTS = ("build_requires", "smoke_requires", "requires")
_TEMPLATED_LISTS = (*_REQUIREMENT_LISTS, "conda", "index", "smoke_args")

_DISTRIBUTION_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")
_JINJA_TAG = re.compile(r"\{[{%]")
_UNKNOWN_DIALECT = re.compile(r"Dialects object' has no attribute '(\w+)'")
_DOCUMENTED_DIALECTS = ("cmake", "torch", "gencode", "numbers", "gfx")


class TemplateError(InputError):
    """A template that cannot be rendered, or whose result is not valid for its key."""

    def __init__(self, message: str, *, key: tuple[str, ...], tip: str = "") -> None:
        super().__init__(f"{'.'.join(key).replace('_', '-', 1)}: {message}", tip=tip)
        self.key = key
        """The setting's field, followed by the variable's name if the setting is a table."""


@dataclass(frozen=True)
class _CompiledTemplate:
    template: "Template"
    names: set[str]
    """Every name that the template reads, in any of its branches."""


@functools.cache
def _compile(source: str) -> _CompiledTemplate:
    # Jinja is slow to import, and many matrices have no template.
    from jinja2 import StrictUndefined, meta
    from jinja2.sandbox import SandboxedEnvironment

    environment = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
    return _CompiledTemplate(
        template=environment.from_string(source),
        names=meta.find_undeclared_variables(environment.parse(source)),
    )


class Renderer:
    """Render templates for one cell."""

    def __init__(self, point: Point, targets: object, custom_axes: Collection[str]) -> None:
        """Gather the names that templates may use.

        `targets` has an attribute for each dialect, as `Dialects` does. `custom_axes` names the
        project's own axes from every block; those that this cell lacks are empty.
        """
        keys = dict.fromkeys(custom_axes, "") | point.keys
        context: dict[str, object] = {_as_identifier(key): value for key, value in keys.items()}
        context["version"] = str(point.version or "")
        context["axes"] = {_as_identifier(axis): keys[axis] for axis in custom_axes}
        context["targets"] = targets
        for backend in backends.every():
            if not backend.has_gpu:
                # As a key this is "on" or "off", and Jinja would take either text for true.
                context[backend.name] = point.backend == backend.name
        self._context = context

        self.unspellable: str | None = None
        """Why a dialect could not spell the targets, if one could not.

        That is a finding of `plan` about one cell, and must not stop the matrix from being read.
        """

    def settings(self, written: Settings) -> Settings:
        """Return the settings with all their templates rendered."""
        rendered: dict[str, object] = {}
        for setting in _TEMPLATED_TABLES:
            rendered[setting] = self._render_table(setting, getattr(written, setting))
        for setting in _TEMPLATED_LISTS:
            sources = getattr(written, setting)
            if sources:  # Otherwise it stays unset, which for `requires` differs from empty.
                rendered[setting] = self._render_list(sources, setting)
        rendered["config_settings"] = {
            name: self._render_list(sources, "config_settings", name)
            for name, sources in written.config_settings.items()
        }
        if written.name:
            rendered["name"] = self._render_name(written.name)
        rendered["label"] = self._render_label(written.label)
        return written.model_copy(update=rendered)

    def text(self, source: str, *key: str) -> str:
        """Render one template. `key` says which setting it belongs to, for messages."""
        # These two shortcuts spare most matrices the import of Jinja.
        if source == DEFAULT_LABEL:
            return str(self._context["label"])
        if not _JINJA_TAG.search(source):
            return source

        try:
            return self._render(source)
        except UnspellableError as error:
            self.unspellable = f"{'.'.join(key)}: {error.advice}"
            return ""
        except InputError as error:
            raise TemplateError(str(error), tip=error.tip, key=key) from None
        except Exception as error:  # The user's expression can raise anything.
            raise _explain_failure(source, error, key) from None

    def _render(self, source: str) -> str:
        compiled = _compile(source)
        # Jinja would notice an unknown name only in a branch that this cell takes.
        unknown = compiled.names - self._context.keys()
        if unknown:
            name = min(unknown)
            raise InputError(f"unknown name '{name}'", tip=did_you_mean(name, self._context))
        return compiled.template.render(self._context)

    def _render_table(self, setting: str, sources: Mapping[str, str]) -> dict[str, str]:
        return {name: self.text(source, setting, name) for name, source in sources.items()}

    def _render_list(self, sources: tuple[str, ...], *key: str) -> tuple[str, ...]:
        """Render each item, and drop those that come out empty."""
        rendered = [self.text(source, *key) for source in sources]
        items = tuple(item for item in rendered if item)
        try:
            for item in items:
                if key[0] in _REQUIREMENT_LISTS:
                    parse_requirement(item)
                elif key[0] == "conda":
                    check_conda_spec(item)
        except InputError as error:
            raise TemplateError(str(error), key=key, tip=error.tip) from None
        return items

    def _render_name(self, source: str) -> str:
        name = self.text(source, "name").strip()
        if name and not _DISTRIBUTION_NAME.fullmatch(name):
            tip = 'Use letters and digits, joined by - _ or a dot, as in "mylib-cu12".'
            raise TemplateError(f"'{name}' cannot name a distribution", tip=tip, key=("name",))
        return name

    def _render_label(self, source: str) -> str:
        label = self.text(source, "label").strip().removeprefix("+")
        if label and not LOCAL_VERSION.fullmatch(label):
            tip = "Use letters and digits, joined by dots."
            raise TemplateError(f"'{label}' is not a local version", tip=tip, key=("label",))
        return label


def _as_identifier(key: str) -> str:
    return key.replace("-", "_")


def _explain_failure(source: str, error: Exception, key: tuple[str, ...]) -> TemplateError:
    misspelt = _UNKNOWN_DIALECT.search(str(error))
    if misspelt:
        tip = did_you_mean(misspelt[1], _DOCUMENTED_DIALECTS)
        return TemplateError(f"unknown name 'targets.{misspelt[1]}'", tip=tip, key=key)
    return TemplateError(f"cannot render '{source}': {error}", key=key)
