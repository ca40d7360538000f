"""Spell where an ebuild gets its source: SRC_URI and S, by ${PV} wherever that can be done."""

import re
from dataclasses import dataclass, field

from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.ebuild import spelling
from gpuwheel.distros.sources.versions import VersionedText

# What pypi.eclass does to ${PV}, in this order. Other ebuilds do the same by hand.
_TO_PYPI = (("_alpha", "a"), ("_beta", "b"), ("_pre", ".dev"), ("_rc", "rc"), ("_p", ".post"))
_TO_UPSTREAM = (*_TO_PYPI, ("_", "-"), ("_rc", "-rc."), ("_beta", "-beta."), ("_alpha", "-alpha."))


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The variables that name an ebuild's source. Their values are bash, for double quotes."""

    symbols: dict[str, str] = field(default_factory=dict)
    """MY_PV and COMMIT, where the others use them."""
    pypi_settings: dict[str, str] | None = None
    """The variables to set before pypi.eclass is inherited, or None if it is not."""
    src_uri: str = ""
    """It is empty if pypi.eclass sets it."""
    top: str = ""
    """The archive's top directory, unless that is the default."""
    is_fetchable: bool = True


def distfile_name(recipe: DistroRecipe) -> str:
    """Return the name of the source archive in DISTDIR."""
    package = recipe.package
    if _uses_pypi_eclass(recipe):
        return str(package.file_pattern)
    # The mark keeps the archive apart from the sdist of the same version.
    is_from_github = re.match(r"https://github\.com/[^/]+/[^/]+/archive/", package.source_url)
    mark = ".gh" if is_from_github and package.has_python else ""
    return f"{package.name}-{recipe.version}{mark}{recipe.archive.suffix}"


def origin_of(recipe: DistroRecipe) -> Origin:
    """Work out the variables for a recipe's source archive."""
    if _uses_pypi_eclass(recipe):
        return _from_pypi(recipe)
    package = recipe.package
    name = recipe.archive_name.replace(f"{package.name}-{recipe.version}", "${P}")
    src_uri = name
    if package.source_url:
        src_uri = spell(recipe, package.source_pattern)
        if package.source_url.rpartition("/")[2] != recipe.archive_name:
            src_uri += f" -> {name}"
    top = _top_unless(recipe, f"{package.name}-{recipe.version}")
    return Origin(
        symbols=_symbols_in(recipe, src_uri + top),
        src_uri=src_uri,
        top=top,
        is_fetchable=bool(package.source_url),
    )


def spell(recipe: DistroRecipe, text: VersionedText) -> str:
    """Spell a URL or a name, with variables for the version and the commit."""
    is_same = recipe.version == recipe.package.upstream_version
    version = "${PV}" if is_same else "${MY_PV}"
    return text.spell(version=version, commit="${COMMIT}", escape=spelling.bash_text)


def _uses_pypi_eclass(recipe: DistroRecipe) -> bool:
    package = recipe.package
    can_inherit = spelling.block_may_hold(recipe, "inherit", "pypi")
    return package.upstream.from_pypi and not package.source_url and can_inherit


def _from_pypi(recipe: DistroRecipe) -> Origin:
    """Leave to pypi.eclass all that it would get right by itself."""
    package = recipe.package
    upstream = package.upstream
    project = upstream.pypi
    settings = {}
    if upstream.pypi_file_name != re.sub(r"[-_.]+", "_", project).lower():
        settings["PYPI_NO_NORMALIZE"] = "1"
        project = upstream.pypi_file_name
    # PyPI takes either spelling of a name in the URL's directory.
    is_alike = re.sub(r"[-_.]+", "-", project).lower() == package.name
    if project != package.name and (settings or not is_alike):
        settings["PYPI_PN"] = spelling.bash_text(project)

    version = recipe.version
    for suffix, replacement in _TO_PYPI:
        version = version.replace(suffix, replacement, 1)
    default_top = f"{upstream.pypi_file_name}-{version}"
    src_uri = ""
    if str(package.file_pattern) != f"{default_top}.tar.gz":
        option = "--no-normalize " if "PYPI_NO_NORMALIZE" in settings else ""
        symbol = "${PV}" if recipe.version == package.upstream_version else "${MY_PV}"
        suffix = str(package.file_pattern).rpartition(package.upstream_version)[2]
        suffix = spelling.bash_word(suffix)
        src_uri = f'$(pypi_sdist_url {option}"${{PYPI_PN}}" "{symbol}" {suffix})'
    top = _top_unless(recipe, default_top)
    return Origin(
        symbols=_symbols_in(recipe, src_uri + top), pypi_settings=settings, src_uri=src_uri, top=top
    )


def _top_unless(recipe: DistroRecipe, default: str) -> str:
    return "" if recipe.archive.top == default else spell(recipe, recipe.package.top_pattern)


def _symbols_in(recipe: DistroRecipe, text: str) -> dict[str, str]:
    """Define those of MY_PV and COMMIT that a text uses."""
    symbols = {}
    if "${MY_PV}" in text:
        symbols["MY_PV"] = upstream_version(recipe)
    if "${COMMIT}" in text:
        symbols["COMMIT"] = spelling.bash_text(recipe.package.commit)
    return symbols


def upstream_version(recipe: DistroRecipe) -> str:
    """Spell upstream's version by ${PV} if one substitution gives it, and otherwise as it is."""
    wanted = recipe.package.upstream_version
    if wanted == recipe.version:
        return "${PV}"
    for old, new in _TO_UPSTREAM:
        if old in recipe.version and recipe.version.replace(old, new, 1) == wanted:
            return f"${{PV/{old}/{new}}}"
    for separator in "-_":
        if "." in recipe.version and recipe.version.replace(".", separator) == wanted:
            return f"${{PV//./{separator}}}"
    return spelling.bash_text(wanted)
