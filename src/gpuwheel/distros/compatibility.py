"""The names that gpuwheel 0.1.0 gave to templates, which projects' blocks may still use.

There, `package` was `p` and `recipe` was `r`, a few attributes had other names, and every distro's
templates saw every distro's filters. Our own templates use none of this, and a new distro adds
nothing here.
"""

from collections.abc import Callable, Mapping

from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.deb import spelling as deb
from gpuwheel.distros.ebuild import spelling as ebuild
from gpuwheel.distros.rpm import spelling as rpm
from gpuwheel.distros.sources.licenses import License

FILTERS = {**rpm.FILTERS, **ebuild.FILTERS, **deb.FILTERS}


def variables(recipe: DistroRecipe) -> dict[str, object]:
    """Return the template variables `p` and `r`."""
    package = recipe.package
    old_package = _WithOldNames(
        lambda: package,
        about=lambda: package.info,
        folder=lambda: package.directory,
        license=lambda: with_old_spellings(package.license),
        recipe=lambda: package.table,
        variants=lambda: package.backends,
    )
    old_recipe = _WithOldNames(
        lambda: recipe,
        atom=lambda: ebuild.atom_of(package),
        dest=lambda: recipe.destination,
        distro=lambda: recipe.table,
        kind=lambda: recipe.distro.name,
        library_packages=lambda: deb.library_packages(package.sonames),
        package=lambda: old_package,
    )
    return {"p": old_package, "r": old_recipe}


def with_old_spellings(license: License) -> object:
    """Return a view of a licence that also has each distro's spelling of it."""
    return _WithOldNames(
        lambda: license,
        gentoo=lambda: ebuild.spell_license(license),
        debian=lambda: deb.spell_license(license),
        debian_texts=lambda: deb.common_license_files(license),
    )


class _WithOldNames:
    """A view of an object, which also answers to the old names of its attributes.

    Values are given as functions because reading one can raise, which should happen only if a block
    really reads it.
    """

    def __init__(self, target: Callable[[], object], /, **old_names: Callable[[], object]) -> None:
        self._target = target
        self._old_names: Mapping[str, Callable[[], object]] = old_names

    def __getattr__(self, name: str) -> object:
        if name in self._old_names:
            return self._old_names[name]()
        return getattr(self._target(), name)
