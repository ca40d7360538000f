"""Decide a project's licence from its metadata and its licence files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.core.errors import InputError
from gpuwheel.core.text import comma_list
from gpuwheel.distros.sources.license_texts import license_of_header, licenses_in, licenses_of_file
from gpuwheel.distros.sources.licenses import LICENSE_TIP, License, short_gnu_name
from gpuwheel.distros.sources.project_copy import ProjectCopy
from gpuwheel.project.about import ProjectInfo

# The families that a name such as "BSD License" leaves open, with the start of their SPDX names.
_FAMILIES = {
    "BSD": r"bsd",
    "Apache": r"apache",
    "AGPL": r"agpl|affero",
    "LGPL": r"lgpl|lesser|library",
    "GPL": r"\bgpl|gnu general public",
    "MPL": r"\bmpl|mozilla",
}
_NAMES_A_FILE = re.compile(r"(?i)(see |.*\bfile\b|(licen[cs]e|copying)(\.\w+)?$|copyright)")
_NOT_THE_PROJECTS = re.compile(r"(?i)notice|third|3rd|bundled|copyright")
_MOST_HEADERS_READ = 200


@dataclass(frozen=True)
class ChosenLicense:
    """A project's licence, and how sure that is."""

    license: License
    note: str = ""
    """A sentence on how it was told, if the project does not name it."""
    doubt: str = ""
    """A sentence on why it may be wrong."""


def choose_license(stated: str, info: ProjectInfo, tree: ProjectCopy) -> ChosenLicense:
    """Take `license` under [recipe], or else the project's name for it, or else its text.

    Raise InputError if they leave it open, as the classifier "BSD License" alone does.
    """
    if stated:
        return ChosenLicense(License.parse(stated))
    by_file = _licenses_by_file(info, tree)
    in_texts = list(dict.fromkeys(each for found in by_file.values() for each in found))
    files = comma_list(name for name, found in by_file.items() if found)

    named = _named_license(info)
    if named:
        is_backed = any(
            _family(name) == _family(each.spdx)
            for name in named.license.names()
            for each in in_texts
        )
        if in_texts and not is_backed:
            doubt = (
                f"The metadata says {named.license.spdx}, which the recipe follows, "
                f"but the text of {files} is {in_texts[0].spdx}."
            )
            return ChosenLicense(named.license, doubt=doubt)
        return named

    names = [name for name in [info.license, *info.license_classifiers] if name]
    vague = [name for name in names if not _NAMES_A_FILE.match(name)]
    if vague:
        in_texts = [each for each in in_texts if _is_of_family(each, " ".join(vague))][:1]
    if not in_texts:
        raise _unknown(vague, list(by_file))

    if any(each.spdx.startswith("LGPL") for each in in_texts):
        # The LGPL's third version is a supplement to the GPL, whose text comes with it.
        in_texts = [each for each in in_texts if not each.spdx.startswith("GPL-3")]
    return _from_texts(in_texts, files, tree)


def _named_license(info: ProjectInfo) -> ChosenLicense | None:
    """Return the licence if the `license` key, or all of the classifiers, name it exactly."""
    is_classifier = info.license in info.license_classifiers
    by_key = None if is_classifier else License.named(info.license)
    if by_key:
        return ChosenLicense(by_key)
    classified = [License.named(name) for name in info.license_classifiers]
    known = [each for each in classified if each]
    if not known or len(known) < len(classified):
        return None
    if len(set(known)) > 1:
        doubt = "The classifiers name several licences, which are all taken to apply."
        return ChosenLicense(License.all_of(known), doubt=doubt)
    if not is_classifier and not _NAMES_A_FILE.match(info.license):
        doubt = f"The licence is its classifier's, since {info.license[:60]!r} names none exactly."
        return ChosenLicense(known[0], doubt=doubt)
    return ChosenLicense(known[0])


def _licenses_by_file(info: ProjectInfo, tree: ProjectCopy) -> dict[str, list[License]]:
    own = [name for name in info.license_files if not _NOT_THE_PROJECTS.search(name)]
    at_top = [name for name in own if "/" not in name]
    names = at_top or own or info.license_files
    by_file = {name: licenses_of_file(tree.directory / name) for name in names}
    if not any(by_file.values()) and licenses_in(info.license_terms):
        by_file["the metadata"] = licenses_in(info.license_terms)
    return by_file


def _from_texts(licenses: Sequence[License], files: str, tree: ProjectCopy) -> ChosenLicense:
    """Join the licences of the texts. Only the sources' notices say if later GPLs apply too."""
    doubt = ""
    settled = []
    for each in licenses:
        if not (short_gnu_name(each.spdx) and each.spdx.endswith("-only")):
            settled.append(each)
            continue
        headers = [
            license_of_header(tree.start_of(name)) for name in tree.code[:_MOST_HEADERS_READ]
        ]
        later = License(each.spdx.replace("-only", "-or-later"))
        settled.append(later if later in headers and each not in headers else each)
        if later not in headers and each not in headers:
            doubt = (
                f"No notice says whether later versions apply, so {files} is taken for {each.spdx}."
            )
    joined = License.all_of(settled)
    if len(settled) > 1:
        doubt = (
            f"Several licences are found in {files}. All are taken to apply, as {joined.spdx}, "
            "though the project may offer a choice."
        )
    note = f"The licence, {joined.spdx}, is told from the text of {files}."
    return ChosenLicense(joined, note="" if doubt else note, doubt=doubt)


def _family(name: str) -> str:
    return re.sub(r"-only|-or-later| WITH .*", "", name)


def _is_of_family(candidate: License, name: str) -> bool:
    families = [family for family, words in _FAMILIES.items() if re.search(words, name.lower())]
    return candidate.spdx.startswith(tuple(families)) or candidate.spdx.lower() in name.lower()


def _unknown(names: Sequence[str], files: Sequence[str]) -> InputError:
    texts = f"the text of {comma_list(files)}"
    if names:
        message = f"the licence {names[0][:60]!r} is not one that SPDX names"
        if any(re.search(words, names[0].lower()) for words in _FAMILIES.values()):
            message = f"the licence {names[0][:60]!r} could be one of several"
        message += (
            f", and {texts} does not settle it" if files else ", and there is no licence file"
        )
    elif files:
        message = f"the project states no license, and {texts} is not one that gpuwheel knows"
    else:
        message = "the project states no license"
    return InputError(message, tip=LICENSE_TIP)
