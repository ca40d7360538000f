"""Fill a distro's Jinja templates, with a project's own blocks in the place of the originals.

Every template sees these variables:

- `package`: the project (`package.Package`);
- `recipe`: what is particular to this distro's recipe (`base.DistroRecipe`);
- `names`: the distro's names for dependencies (`names.PackageNames`);
- `runner`: the name of the script that runs the smoke tests;
- each back end's name, such as `rocm`: a `switches.OfferedBackend`, or None if it is not offered.

Projects write blocks against those, against the blocks' names, and against the variables and macros
at the top level of a template. All of these are public, so a rename must keep the old name working.
"""

import functools
import html
import logging
from collections.abc import Mapping

from jinja2 import PackageLoader, StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from gpuwheel.core import registry
from gpuwheel.core.errors import InputError, did_you_mean
from gpuwheel.core.text import one_line
from gpuwheel.distros import compatibility, spelling
from gpuwheel.distros.base import DistroRecipe, RecipeFiles
from gpuwheel.smoke.carried import STANDALONE_RUNNER

logger = logging.getLogger(__name__)

_COMMON_FILTERS = {
    "cmake_args": spelling.cmake_args,
    "each": lambda pattern, items: [pattern % item for item in items],
    "one_line": one_line,
    "shortened": spelling.shortened,
    "xml": lambda text: html.escape(text, quote=False),
}


def render_recipe(recipe: DistroRecipe) -> RecipeFiles:
    """Return the files of a recipe, without writing them."""
    templates = _RecipeTemplates(recipe)
    files = recipe.distro.render(recipe, templates.fill)
    templates.refuse_unknown_blocks()
    return files


@functools.cache
def template_environment(package: str, directory: str = "templates") -> SandboxedEnvironment:
    """Return the Jinja environment for a Python package's templates, with the shared filters.

    It is kept, since it holds the compiled templates and a recipe may be rendered several times.
    """
    environment = SandboxedEnvironment(
        loader=PackageLoader(package, directory),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # Jinja's own mark for a comment would clash with bash's ${#array}.
        comment_start_string="{##",
    )
    environment.filters.update(compatibility.FILTERS)
    environment.filters.update(_COMMON_FILTERS)
    return environment


def fill_template(
    environment: SandboxedEnvironment,
    template: str,
    project_blocks: Mapping[str, str],
    variables: Mapping[str, object],
) -> bytes:
    """Render one template, through a child template that holds the project's blocks."""
    file_name = f"{template}.jinja"
    blocks = environment.get_template(file_name).blocks
    child = f'{{% extends "{file_name}" %}}'
    for name, text in project_blocks.items():
        if name in blocks:
            logger.debug("%s: the project replaces the block '%s'", file_name, name)
            body = "".join(f"{line}\n" for line in text.strip("\n").splitlines())
            child += f"{{% block {name} %}}{body}{{% endblock %}}"
    return environment.from_string(child).render(variables).encode()


class _RecipeTemplates:
    """The templates of one recipe. It notes which blocks they have, to catch a misspelt one."""

    def __init__(self, recipe: DistroRecipe) -> None:
        self._table_name = f"recipe.{recipe.distro.name}.blocks"
        self._project_blocks = recipe.table.blocks
        self._known_blocks: set[str] = set()
        self._variables = _common_variables(recipe)
        self._environment = template_environment(f"gpuwheel.distros.{recipe.distro.name}")
        self._environment.filters.update(recipe.distro.filters)

    def fill(self, template: str, /, **variables: object) -> bytes:
        """Render one template with the project's blocks."""
        self._known_blocks.update(self._environment.get_template(f"{template}.jinja").blocks)
        try:
            return fill_template(
                self._environment, template, self._project_blocks, self._variables | variables
            )
        except TemplateError as error:
            raise InputError(f"{self._table_name}: {error}") from None

    def refuse_unknown_blocks(self) -> None:
        """Raise if the project replaces a block that none of the filled templates has."""
        unknown = sorted(self._project_blocks.keys() - self._known_blocks)
        if unknown:
            message = f"{self._table_name}: there is no block '{unknown[0]}'"
            raise InputError(message, tip=did_you_mean(unknown[0], self._known_blocks))


def _common_variables(recipe: DistroRecipe) -> dict[str, object]:
    variables: dict[str, object] = {
        "package": recipe.package,
        "recipe": recipe,
        "names": recipe.names,
        "runner": STANDALONE_RUNNER,
    }
    for backend in registry.BACKENDS:
        variables[backend] = recipe.package.backends.get(backend)
    return variables | compatibility.variables(recipe)
