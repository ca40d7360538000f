"""Gather the paragraphs of debian/copyright, in its machine-readable format (DEP-5)."""

import functools
import re
from dataclasses import dataclass

from gpuwheel.distros.deb import spelling
from gpuwheel.distros.package import Package
from gpuwheel.distros.sources.copyrights import copyrights_in
from gpuwheel.distros.sources.license_texts import licenses_in
from gpuwheel.distros.sources.licenses import License

_SMOKE_RUNNER_LICENSE = License("Apache-2.0")
# A paragraph's own field names the holders, and one text serves every holder.
_HEADING = re.compile(
    r"(?i)\A(?:[ \t]*(?:(?:copyright\b|\(c\)|all rights reserved|[=-]+$).*"
    r"|[\w ()#-]{0,40}licen[cs]e[\w ()]{0,10})?\n)+"
)
_APACHE_NOTICE = """\
Licensed under the Apache License, Version 2.0 (the "License"); you may not
use this file except in compliance with the License."""


@dataclass(frozen=True)
class FilesParagraph:
    """Who holds the copyright of some files, and under which licence."""

    patterns: list[str]
    holders: list[str]
    license: License
    comment: str = ""

    @property
    def license_name(self) -> str:
        return spelling.spell_license(self.license)


@dataclass(frozen=True)
class LicenseParagraph:
    """One licence, by Debian's name for it."""

    name: str
    text: str
    """It is empty if none could be found."""


@dataclass(frozen=True)
class CopyrightFile:
    """What a project's debian/copyright says. Templates see it as `copyright_file`."""

    package: Package

    @functools.cached_property
    def files(self) -> list[FilesParagraph]:
        """The paragraphs, from the general to the particular, since the last that matches wins."""
        package = self.package
        own_holders = [str(each) for each in package.copyrights] or list(package.info.authors)
        own_holders = own_holders or [f"The authors of {package.upstream_name}"]
        paragraphs = [FilesParagraph(["*"], own_holders, package.license)]

        for expression, names in package.other_licenses.items():
            texts = [package.sources.start_of(name) for name in names]
            holders = [str(each) for each in copyrights_in(texts)] or own_holders
            patterns = [_pattern(name) for name in names]
            paragraphs.append(FilesParagraph(patterns, holders, License(expression)))

        for code in package.bundled:
            pattern = f"{code.path}/*" if code.is_directory else code.path
            holders = [str(each) for each in code.copyrights] or [f"The authors of {code.name}"]
            comment = f"A copy of {code.name} {code.version}".rstrip() + "."
            if code.license is None:
                comment += " It states no licence of its own, so the project's is assumed."
            its_license = code.license or package.license
            paragraphs.append(FilesParagraph([pattern], holders, its_license, comment))

        # Patches can go upstream only if the packaging has upstream's licence.
        paragraphs.append(FilesParagraph(["debian/*"], [package.maintainer], package.license))
        if package.tests:
            runner = ["debian/tests/gpuwheel_smoke*.py"]
            holders = ["The authors of gpuwheel"]
            paragraphs.append(FilesParagraph(runner, holders, _SMOKE_RUNNER_LICENSE))
        return paragraphs

    @property
    def licenses(self) -> list[LicenseParagraph]:
        """A paragraph for each licence that the files name."""
        paragraphs = {}
        for spdx_name in dict.fromkeys(
            name for each in self.files for name in each.license.names()
        ):
            ((name, common),) = spelling.common_license_files(License(spdx_name)).items()
            text = _pointer_to(common) if common else self._text_of(spdx_name)
            if common and " WITH " in spdx_name:
                text += self._exception_of(spdx_name)
            paragraphs[name] = LicenseParagraph(name, text)
        return list(paragraphs.values())

    def _text_of(self, spdx_name: str) -> str:
        """Find a licence's text: the project's own, a bundled copy's, or else the standard one."""
        for text in self._texts:
            # A notice that only names the licence is a line or two.
            if [each.spdx for each in licenses_in(text)] == [spdx_name] and len(text) > 500:
                return _HEADING.sub("", text)
        is_only_license = self.package.license.names() == [spdx_name]
        own_text = self.package.license_text
        if is_only_license and own_text and not licenses_in(own_text):
            return own_text
        return _standard_text(spdx_name) or (own_text if is_only_license else "")

    def _exception_of(self, spdx_name: str) -> str:
        """Quote an exception, which /usr/share/common-licenses lacks, from the text that has it."""
        word = re.escape(spdx_name.partition(" WITH ")[2].partition("-")[0])
        for text in self._texts:
            headings = list(re.finditer(rf"(?im)^\W*{word}.{{0,30}} exceptions?\b.*\n\n", text))
            if headings:
                return f"\n\n{text[headings[-1].start() :]}"
        return ""

    @functools.cached_property
    def _texts(self) -> list[str]:
        package = self.package
        own = [package.sources.text_of(name) for name in package.license_files]
        return [*own, *(code.license_text for code in package.bundled)]


def _pointer_to(common_license: str) -> str:
    pointer = (
        f"On Debian systems, the full text is in\n/usr/share/common-licenses/{common_license}."
    )
    return f"{_APACHE_NOTICE}\n\n{pointer}" if common_license == "Apache-2.0" else pointer


def _standard_text(spdx_name: str) -> str:
    if spdx_name == "MIT-0":
        # The table lacks this one, which is the MIT licence without its condition.
        return re.sub(
            r"(?s), subject to the following.*?the Software\.", ".", _standard_text("MIT")
        )

    # This is a large table, which few recipes need.
    from identify.vendor import licenses

    text = dict(licenses.LICENSES).get(re.sub(r"-only$|-or-later$", "", spdx_name), "")
    return _HEADING.sub("", text)


def _pattern(path: str) -> str:
    """Write a path for the Files field, where a space can only be matched by a wildcard."""
    return re.sub(r"\s", "?", re.sub(r"([*?\\])", r"\\\1", path))
