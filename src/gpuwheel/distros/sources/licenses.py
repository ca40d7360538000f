"""Parse a project's licence as an SPDX expression, so that each distro can spell it its own way."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from gpuwheel.core.errors import InputError

# Classifiers and `license.text` are older than SPDX expressions, and use names such as these. They
# are matched in lower case, without punctuation and without the words that say nothing.
_SAYS_NOTHING = re.compile(r"\([^()]*\)|\b(the|licen[cs]ed?|software|version|gnu|v(?=[0-9]))|\W|_")
_SPDX_FOR_OLDER_NAMES = {
    "apache2": "Apache-2.0",
    "apache20": "Apache-2.0",
    "2clausebsd": "BSD-2-Clause",
    "bsd2": "BSD-2-Clause",
    "bsd2clause": "BSD-2-Clause",
    "simplifiedbsd": "BSD-2-Clause",
    "3clausebsd": "BSD-3-Clause",
    "bsd3": "BSD-3-Clause",
    "bsd3clause": "BSD-3-Clause",
    "modifiedbsd": "BSD-3-Clause",
    "newbsd": "BSD-3-Clause",
    "boost10": "BSL-1.0",
    "cc0": "CC0-1.0",
    "cc010universalpublicdomaindedication": "CC0-1.0",
    "eclipsepublic10": "EPL-1.0",
    "eclipsepublic20": "EPL-2.0",
    "europeanunionpublic12": "EUPL-1.2",
    "expat": "MIT",
    "isc": "ISC",
    "mit": "MIT",
    "mitnoattribution": "MIT-0",
    "mozillapublic11": "MPL-1.1",
    "mozillapublic20": "MPL-2.0",
    "mpl2": "MPL-2.0",
    "mpl20": "MPL-2.0",
    "pythonfoundation": "PSF-2.0",
    "universityofillinoisncsaopensource": "NCSA",
    "unlicense": "Unlicense",
    "zerobsd": "0BSD",
    "zeroclausebsd": "0BSD",
    "zlib": "Zlib",
    "zliblibpng": "Zlib",
}
_OLDER_GNU_NAME = re.compile(
    r"(?:(?P<affero>agpl|afferogeneralpublic)|(?P<lesser>lgpl|lessergeneralpublic)"
    r"|gpl|generalpublic)v?(?P<major>[23])(?P<minor>[01])?(?P<later>orlater)?"
)
# A token is a bracket, an operator, or a licence together with its exception.
_TOKEN = re.compile(r"[()]|[^\s()]+(?: WITH [^\s()]+)?")
_GNU_LICENSE = re.compile(
    r"(?P<family>[AL]?GPL)-(?P<major>[0-9])(?:\.0|(?P<minor>\.[1-9]))"
    r"(?:-only|(?P<or_later>-or-later|\+))?"
)
_DEPRECATED_GNU_NAME = re.compile(r"(?<![\w-])([AL]?GPL-[0-9]\.[0-9])(\+|(?![\w-]))")

LICENSE_TIP = 'Set `license` under [recipe] to an SPDX expression, such as "MIT OR Apache-2.0".'


@dataclass(frozen=True)
class LicenseGroup:
    """Two or more terms of an expression that one operator joins."""

    operator: Literal["AND", "OR"]
    terms: "list[LicenseTerm]"


LicenseTerm = LicenseGroup | str
"""A group, or one licence such as "MIT" or "Apache-2.0 WITH LLVM-exception"."""


@dataclass(frozen=True)
class License:
    """A project's licence."""

    spdx: str
    """Its SPDX expression, in canonical form."""

    @classmethod
    def parse(cls, text: str) -> "License":
        """Read an SPDX expression, or one of the common older names of a licence."""
        parsed = cls.named(text)
        if parsed is None:
            raise InputError(f"the licence is not known: {text[:60]!r}", tip=LICENSE_TIP)
        return parsed

    @classmethod
    def named(cls, text: str) -> "License | None":
        """Read a name as `parse` does. Return None if it is unknown, or as ambiguous as "BSD"."""
        try:
            expression = canonicalize_license_expression(text)
        except InvalidLicenseExpression:
            spdx = _spdx_for_older_name(text)
            return cls(spdx) if spdx else None
        return cls(_DEPRECATED_GNU_NAME.sub(_current_gnu_name, expression))

    @classmethod
    def all_of(cls, licenses: "Iterable[License]") -> "License":
        """Join licences that all apply, naming each once."""
        terms = []
        for each in licenses:
            tree = each.tree()
            is_list = isinstance(tree, LicenseGroup) and tree.operator == "AND"
            for term in tree.terms if isinstance(tree, LicenseGroup) and is_list else [tree]:
                terms.append(_as_text(term))
        unique = list(dict.fromkeys(terms))
        if len(unique) == 1:
            return cls(unique[0].removeprefix("(").removesuffix(")"))
        return cls(" AND ".join(unique))

    def tree(self) -> LicenseTerm:
        """Return the expression as a tree, in which AND binds more tightly than OR."""
        return _parse_or(deque(_TOKEN.findall(self.spdx)))

    def names(self) -> list[str]:
        """List the licences in the expression, in order."""
        return list(_leaves(self.tree()))


def short_gnu_name(name: str) -> str | None:
    """Shorten a GNU licence's name as Debian and Gentoo do, or return None for any other licence.

    For example, "GPL-3.0-or-later" becomes "GPL-3+".
    """
    match = _GNU_LICENSE.fullmatch(name)
    if not match:
        return None
    minor = match["minor"] or ""
    plus = "+" if match["or_later"] else ""
    return f"{match['family']}-{match['major']}{minor}{plus}"


def _spdx_for_older_name(text: str) -> str | None:
    if text == "Apache Software License":
        return "Apache-2.0"  # The classifier. No project of today is under an earlier version.
    key = _SAYS_NOTHING.sub("", text.lower().replace("+", " or later"))
    creative_commons = re.fullmatch(r"cc(by)(nc)?(sa|nd)?([34])0", key)
    if creative_commons:
        *terms, major = filter(None, creative_commons.groups())
        return f"CC-{'-'.join(terms).upper()}-{major}.0"
    gnu = _OLDER_GNU_NAME.fullmatch(key)
    if not gnu:
        return _SPDX_FOR_OLDER_NAMES.get(key)
    family = "AGPL" if gnu["affero"] else "LGPL" if gnu["lesser"] else "GPL"
    name = f"{family}-{gnu['major']}.{gnu['minor'] or 0}-{'or-later' if gnu['later'] else 'only'}"
    try:
        return canonicalize_license_expression(name)
    except InvalidLicenseExpression:
        return None


def _current_gnu_name(match: re.Match[str]) -> str:
    return f"{match[1]}-or-later" if match[2] else f"{match[1]}-only"


def _as_text(term: LicenseTerm) -> str:
    if isinstance(term, str):
        return term
    return "(" + f" {term.operator} ".join(_as_text(child) for child in term.terms) + ")"


# Each of these three removes the tokens that it reads. `packaging` has checked the syntax.


def _parse_or(tokens: deque[str]) -> LicenseTerm:
    terms = [_parse_and(tokens)]
    while tokens and tokens[0] == "OR":
        tokens.popleft()
        terms.append(_parse_and(tokens))
    return terms[0] if len(terms) == 1 else LicenseGroup("OR", terms)


def _parse_and(tokens: deque[str]) -> LicenseTerm:
    terms = [_parse_operand(tokens)]
    while tokens and tokens[0] == "AND":
        tokens.popleft()
        terms.append(_parse_operand(tokens))
    return terms[0] if len(terms) == 1 else LicenseGroup("AND", terms)


def _parse_operand(tokens: deque[str]) -> LicenseTerm:
    token = tokens.popleft()
    if token != "(":
        return token
    bracketed = _parse_or(tokens)
    tokens.popleft()  # The closing bracket.
    return bracketed


def _leaves(term: LicenseTerm) -> Iterator[str]:
    if isinstance(term, str):
        yield term
        return
    for child in term.terms:
        yield from _leaves(child)
