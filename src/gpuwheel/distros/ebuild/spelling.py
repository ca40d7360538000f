"""Spell versions, names, licences and a project's text for an ebuild."""

import re
from collections.abc import Callable, Sequence

from packaging.version import Version

from gpuwheel.core.errors import InputError
from gpuwheel.distros import spelling
from gpuwheel.distros.base import DistroRecipe
from gpuwheel.distros.package import Package
from gpuwheel.distros.sources.licenses import License, LicenseTerm, short_gnu_name
from gpuwheel.distros.switches import SYMBOL_PATTERN

_PRE_RELEASE_SUFFIXES = {"a": "_alpha", "b": "_beta", "rc": "_rc"}
_LICENSE_NAMES = {
    "Apache-2.0 WITH LLVM-exception": "Apache-2.0-with-LLVM-exceptions",
    "BSD-2-Clause": "BSD-2",
    "BSD-3-Clause": "BSD",
    "BSD-4-Clause": "BSD-4",
    "BSL-1.0": "Boost-1.0",
    "BSD-1-Clause": "BSD-1",
    "BSD-2-Clause-Patent": "BSD-2-with-patent",
    "BSD-3-Clause-Clear": "Clear-BSD",
    "LicenseRef-Public-Domain": "public-domain",
    "LicenseRef-public-domain": "public-domain",
    "NCSA": "UoI-NCSA",
    "PSF-2.0": "PSF-2",
    "Python-2.0": "PSF-2",
    "WTFPL": "WTFPL-2",
    "Zlib": "ZLIB",
    "bzip2-1.0.6": "BZIP2",
}
_ATOM = re.compile(
    r"[<>=~!]*(?P<package>[\w+.-]+/[\w+-]+?)(-([0-9]|\$\{)[^-:\[]*(-r[0-9]+)?)?([:\[]\S*)?",
    re.ASCII,
)
# Gentoo's users already set these two variables for other packages.
_CONVENTIONAL_VARIABLES = {"cuda_archs": "CUDAARCHS", "cuda_torch": "TORCH_CUDA_ARCH_LIST"}


def spell_version(version: Version) -> str:
    """Spell a version with Gentoo's suffixes."""
    if version.epoch:
        message = f"Gentoo has no epochs, so it cannot spell the version {version}"
        raise InputError(message, tip="Set `version` under [recipe].")
    text = ".".join(str(number) for number in version.release)
    if version.pre:
        phase, number = version.pre
        text += f"{_PRE_RELEASE_SUFFIXES[phase]}{number}"
    if version.is_postrelease:
        text += f"_p{version.post}"
    if version.is_devrelease:
        # _pre sorts after _beta, so by itself it would put 1.0.dev0 after 1.0a1.
        suffix = "_pre" if version.pre or version.is_postrelease else "_alpha_alpha"
        text += f"{suffix}{version.dev}"
    return text


def category_of(package: Package) -> str:
    """Return the package's category in the repository, such as "sci-libs"."""
    if package.table.category:
        return package.table.category
    return "sci-libs" if package.runs_cmake else "dev-python"


def atom_of(package: Package) -> str:
    """Return the package's full name, such as "sci-libs/ltgemm". That is its directory too."""
    return f"{category_of(package)}/{package.name}"


def package_of(atom: str) -> str:
    """Return the category and the name in an atom, or nothing if the text is not one atom."""
    match = _ATOM.fullmatch(atom)
    return match["package"] if match else ""


def block_may_hold(recipe: DistroRecipe, block: str, text: str) -> bool:
    """Say whether a template block is ours, or the project's replacement of it has some text.

    Other blocks must not rely on an eclass or a flag that a replaced block does not declare.
    """
    replacement = recipe.table.blocks.get(block)
    return replacement is None or "super()" in replacement or text in replacement


def spell_license(project_license: License) -> str:
    """Spell a licence for the LICENSE variable."""
    return _spell_term(project_license.tree(), is_alternative=False)


def _spell_term(term: LicenseTerm, *, is_alternative: bool) -> str:
    if isinstance(term, str):
        by_rule = term.replace(" WITH ", "-with-").removeprefix("LicenseRef-")
        return short_gnu_name(term) or _LICENSE_NAMES.get(term, by_rule)
    is_choice = term.operator == "OR"
    children = " ".join(_spell_term(child, is_alternative=is_choice) for child in term.terms)
    if is_choice:
        return f"|| ( {children} )"
    # Licences side by side all apply. They need brackets only as one alternative of a choice.
    return f"( {children} )" if is_alternative else children


def target_variable(symbol: str) -> str:
    """Return the environment variable by which a user overrides a target symbol."""
    return _CONVENTIONAL_VARIABLES.get(symbol, symbol.upper())


def bash_word(value: str) -> str:
    """Quote a setting's value as one word. A target symbol becomes a shell variable."""
    return spelling.shell_word(value, escape_text=str, spell_symbol=lambda name: f'"${{{name}}}"')


def bash_text(text: str) -> str:
    """Escape text for use between double quotes."""
    return re.sub(r'[\\"$`]', r"\\\g<0>", text)


def bash_string(value: str) -> str:
    """Put a setting's value between double quotes. A target symbol becomes a shell variable."""
    return '"' + SYMBOL_PATTERN.sub(r"${\g<name>}", bash_text(value)) + '"'


def bash_list(lines: Sequence[str], name: str) -> str:
    """Assign lines of bash to a variable, one a line. There is no assignment if there are none."""
    if len(lines) <= 1:
        return "".join(f'{name}="{line}"\n' for line in lines)
    return f'{name}="\n' + "".join(f"\t{line}\n" for line in lines) + '"\n'


def bash_function(body: str, name: str, inherited: str = "") -> str:
    """Define a phase function, unless it would do nothing or only call the inherited one."""
    if body.strip() in ("", inherited):
        return ""
    statements = body.strip("\n")
    return f"\n{name}() {{\n{statements}\n}}\n"


FILTERS: dict[str, Callable[..., object]] = {
    "bash_function": bash_function,
    "bash_list": bash_list,
    "bash_string": bash_string,
    "bash_text": bash_text,
    "bash_word": bash_word,
    "target_variable": target_variable,
}
