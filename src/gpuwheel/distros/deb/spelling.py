"""Spell versions, package names, licences and a project's text for the files in debian/."""

import re
import shlex
import textwrap
from collections.abc import Callable, Iterable

from packaging.version import Version

from gpuwheel.core.text import one_line
from gpuwheel.distros import spelling
from gpuwheel.distros.sources.licenses import License, LicenseGroup, LicenseTerm, short_gnu_name
from gpuwheel.distros.switches import SYMBOL_PATTERN, BuildSetting

_SYNOPSIS_WIDTH = 79
_COMMENT_WIDTH = 79
_LICENSE_NAMES = {
    "BSD-2-Clause": "BSD-2-clause",
    "BSD-3-Clause": "BSD-3-clause",
    "BSD-4-Clause": "BSD-4-clause",
    "MIT": "Expat",
}
# The texts of these are in /usr/share/common-licenses on every Debian system.
_COMMON_LICENSES = (
    "Apache-2.0",
    "CC0-1.0",
    "GPL-1",
    "GPL-2",
    "GPL-3",
    "LGPL-2",
    "LGPL-2.1",
    "LGPL-3",
    "MPL-1.1",
    "MPL-2.0",
)


def spell_version(version: Version) -> str:
    """Spell a version without its epoch, which Debian's file names lack."""
    return spelling.version_with_tildes(
        version, post_marker="+post", snapshot="+git{date}.{commit}"
    )


def spell_bound(version: Version) -> str:
    """Spell a lower bound. Zeros at its end go, since to dpkg 2.4 is less than 2.4.0."""
    text = spell_version(version)
    return re.sub(r"(\.0)+$", "", text) if text == version.base_version else text


def unless_nocheck(relation: str) -> str:
    """Mark each alternative of a build dependency as needed only for the tests."""
    if re.search(r"\s<", relation):
        return relation
    return " | ".join(f"{each.strip()} <!nocheck>" for each in relation.split("|"))


def synopsis(summary: str, name: str, role: str, binary_name: str = "") -> str:
    """Make the one-line description of a package of the project `name`, with its role in brackets.

    Policy 3.4.1 wants a phrase that does not repeat the package's name, and reviewers one with no
    article before it.
    """
    any_spelling = "[-_. ]?".join(re.escape(part) for part in re.split(r"[-_.]", name))
    phrase = re.sub(rf"(?i)^{any_spelling}(?: is|:|,| -+| \N{{EM DASH}}) +(?=\S)", "", summary)
    phrase = re.sub(r"^(?:[Aa]n?|[Tt]he) +(?=\S)", "", phrase)
    phrase = deb_text(spelling.shortened(phrase, _SYNOPSIS_WIDTH - len(f" ({role})")))
    if binary_name and re.match(rf"(?i){re.escape(binary_name)}\b", phrase):
        # The name is an ordinary word here, but lintian takes it for an error at the very start.
        return f"{role}: {phrase}"
    return f"{phrase} ({role})"


def library_packages(sonames: Iterable[str]) -> dict[str, str]:
    """Map the name of each library's package to the library's soname.

    Debian's policy gives libfoo1 for libfoo.so.1, and libfoo2-1 for libfoo2.so.1.
    """
    packages = {}
    for soname in sonames:
        name = re.sub(r"(?<=[0-9])\.so\.", "-", soname).replace(".so.", "").removesuffix(".so")
        packages[name.replace("_", "-").lower()] = soname
    return packages


def spell_license(project_license: License) -> str:
    """Spell a licence for the License field of debian/copyright."""
    return _spell_term(project_license.tree())


def common_license_files(project_license: License) -> dict[str, str | None]:
    """Map each licence's name to its file in /usr/share/common-licenses, or to None."""
    files = {}
    for spdx_name in project_license.names():
        name = _license_name(spdx_name)
        without_suffixes = name.split()[0].rstrip("+")
        files[name] = without_suffixes if without_suffixes in _COMMON_LICENSES else None
    return files


def _spell_term(term: LicenseTerm) -> str:
    if isinstance(term, str):
        return _license_name(term)
    separator = f" {term.operator.lower()} "
    # The format has no brackets. Instead, a comma makes the `and` after it bind last.
    if term.operator == "AND" and any(isinstance(child, LicenseGroup) for child in term.terms):
        separator = f",{separator}"
    return separator.join(_spell_term(child) for child in term.terms)


def _license_name(spdx_name: str) -> str:
    base, _, exception = spdx_name.partition(" WITH ")
    name = short_gnu_name(base) or _LICENSE_NAMES.get(base) or base.removeprefix("LicenseRef-")
    if exception:
        return f"{name} with {exception.replace('-exception', '')} exception"
    return name


def make_text(value: str) -> str:
    """Escape a setting's value for the right side of an assignment in debian/rules.

    A target symbol becomes the make variable of that name in capitals.
    """
    # The empty $() keeps a backslash from escaping a # or the end of the line.
    text = value.replace("$", "$$").replace("\\", "\\$()").replace("#", "\\#")
    return SYMBOL_PATTERN.sub(lambda symbol: f"$({symbol['name'].upper()})", text)


def make_word(value: str) -> str:
    """Quote a setting's value as one shell word, for a make variable that a command uses."""
    return spelling.shell_word(
        value, escape_text=make_text, spell_symbol=lambda name: f"'$({name.upper()})'"
    )


def make_command(command: str) -> str:
    """Quote a script of any number of lines as one word of a rule's command."""
    lines = " ".join(shlex.quote(line).replace("$", "$$") for line in command.splitlines())
    return f"\"$$(printf '%s\\n' {lines})\""


def deb_text(text: str) -> str:
    """Escape text for a field of debian/control.

    dpkg substitutes ${name} there, and turns ${} into a plain dollar sign.
    """
    return text.replace("${", "${}{")


def deb_description(text: str) -> str:
    """Wrap, escape and indent the long part of a Description field."""
    lines = []
    for line in spelling.wrap_description(text):
        # A lone full stop stands for an empty line, and other lines may not start with one.
        prefix = spelling.NO_BREAK_SPACE if line.startswith(".") else ""
        lines.append(f" {prefix}{deb_text(line) or '.'}")
    return "\n".join(lines)


def deb_verbatim(text: str) -> str:
    """Indent text as the continuation of a field, keeping its line breaks."""
    return "\n".join(f" {line.rstrip() or '.'}" for line in text.strip("\n").splitlines())


def deb_comment(text: str) -> str:
    """Wrap text as a comment of debian/rules or debian/control."""
    return textwrap.fill(
        one_line(text).rstrip("\\"),
        _COMMENT_WIDTH,
        initial_indent="# ",
        subsequent_indent="# ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def pybuild_setting(setting: BuildSetting) -> str:
    """Quote one of the build back end's settings for PYBUILD_BUILD_ARGS.

    pybuild takes braces there for its own placeholders, and then gives the text to a shell.
    """
    text = f"--config-setting={setting.name}={setting.value}"
    return make_word(text.replace("{", "{{").replace("}", "}}"))


FILTERS: dict[str, Callable[..., object]] = {
    "deb_comment": deb_comment,
    "deb_synopsis": synopsis,
    "deb_description": deb_description,
    "deb_text": deb_text,
    "deb_verbatim": deb_verbatim,
    "make_command": make_command,
    "make_text": make_text,
    "make_word": make_word,
    "pybuild_setting": pybuild_setting,
}
