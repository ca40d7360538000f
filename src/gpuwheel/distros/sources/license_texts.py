"""Identify licences by their texts, and by the notices at the top of source files."""

import re
from pathlib import Path

from gpuwheel.distros.sources.licenses import License

_SPDX_TAG = re.compile(r"SPDX-License-Identifier:[ \t]*([\w.+() -]*[\w+)])")

# Every pattern below is matched against lower-case words with one space between them.
_MIT_GRANT = r"permission is hereby granted free of charge to any person obtaining a copy of this "
_NOTICES = {
    "MIT": _MIT_GRANT + r".{200,420}subject to the following conditions the above copyright notice"
    r" and this permission notice.{0,40} shall be included in all copies or substantial portions"
    r" of the software the software is provided",
    "MIT-0": _MIT_GRANT + r".{200,420}furnished to do so the software is provided",
    "NCSA": _MIT_GRANT + r".{0,80}deal with the software without restriction.{500,1100}endorse or",
    "Apache-2.0": r"apache license version 2 0 january 2004"
    r"|under the (terms of the )?apache license (version |v)?2 0",
    "ISC": r"distribute this software for any purpose with or without fee is hereby granted provid",
    "0BSD": r"for any purpose with or without fee is hereby granted the software is provided",
    "Zlib": r"the origin of this software must not be misrepresented.{50,300}altered source versi",
    "BSL-1.0": r"boost software license version 1 0",
    "MPL-2.0": r"mozilla public license (version|v) 2 0",
    "Unlicense": r"free and unencumbered software released into the public domain",
}
_SHORT_LICENSES = ("0BSD", "BSD-2-Clause", "BSD-3-Clause", "ISC", "MIT", "Zlib")
_BSD = re.compile(
    r"redistribution and use in source and binary forms with or without modification are permitted"
    r"(?P<clauses>.{200,1500}?)this software is provided"
)
_BSD_CLAUSE = re.compile(r"redistributions? (of|in) |endorse or promote|all advertising materials")
# The two clauses, and a third with a long name in it, take no more than these.
_LONGEST_BSD = {2: 480, 3: 900, 4: 1300}
_GNU_TEXT = re.compile(
    r"gnu (?P<kind>lesser |library |affero )?general public license"
    r" version (?P<version>2 1|2|3) ([0-9]+ )?(june|february|november) "
)
_GNU_NOTICE = re.compile(
    r"under the terms of the gnu (?P<kind>lesser |library |affero )?general public license"
    r" (as published by the free software foundation )?(either )?version (?P<version>2 1|2|3)"
    r"(?P<later>.{0,70}any later version)?"
)
_GNU_FAMILIES = {None: "GPL", "lesser ": "LGPL", "library ": "LGPL", "affero ": "AGPL"}
_LLVM_EXCEPTION = re.compile(r"(with|\b) llvm exceptions?\b")
# A licence with such words in it is not the free one that it resembles. The GPL has some itself.
_RESTRICTION = re.compile(
    r"commons clause|non ?commercial (use|purposes?) only|"
    r"(only|solely) for non ?commercial(?! distribution)"
    r"|not (be used )?for (any )?commercial|commercial use is (not|prohibited)|good not evil"
    r"|(research|academic|evaluation) (use|purposes?) only|modified version of the apache"
    r"|(with|to) the following additional (conditions|restrictions|terms)"
)


def licenses_of_file(path: Path) -> list[License]:
    """List the licences whose texts a licence file holds. Many hold those of bundled code too."""
    text = path.read_text("utf-8", errors="replace")
    found = licenses_in(text)
    if found or _RESTRICTION.search(_words(text)):
        return found

    # It compares the whole file with each of its texts, so it is slow, and few files get here.
    from identify import identify

    try:
        name = identify.license_id(str(path))
    except UnicodeDecodeError:
        return []
    # It allows a difference of 5%, which is room for a further condition in a short licence.
    rare = License.named(name) if name and name not in _SHORT_LICENSES else None
    return [rare] if rare else []


def licenses_in(text: str) -> list[License]:
    """List the licences that a text grants, in its order, from SPDX tags or from their words."""
    words = _words(text)
    if _RESTRICTION.search(words):
        return []
    tagged = [License.named(tag) for tag in _SPDX_TAG.findall(text)]
    positions: dict[str, int] = {each.spdx: -1 for each in tagged if each}
    for name, position in _recognized(words):
        if not any(name.removesuffix("-only") in other for other in positions):
            positions[name] = position
    return [License(name) for name in sorted(positions, key=positions.__getitem__)]


def license_of_header(text: str) -> License | None:
    """Return the licence that the start of a source file states, if it states one."""
    if not re.search(r"(?i)licen[cs]e|permission|redistribution", text):
        return None
    found = licenses_in(text)
    if len(found) > 1 and re.search(r"(?i)dual.licen|ALTERNATIVE [AB12]|at your option\W*$", text):
        return License(" OR ".join(each.spdx for each in found))
    return License.all_of(found) if found else None


def _recognized(words: str) -> list[tuple[str, int]]:
    """List the licences whose wording is found, each with the place where it starts."""
    found = []
    for name, pattern in _NOTICES.items():
        match = re.search(pattern, words)
        if match and name == "Apache-2.0" and _LLVM_EXCEPTION.search(words):
            found.append((f"{name} WITH LLVM-exception", match.start()))
        elif match:
            found.append((name, match.start()))
    for match in _BSD.finditer(words):
        count = len(_BSD_CLAUSE.findall(match["clauses"]))
        # The Clear BSD licence adds a sentence that withholds patents.
        is_plain = "patent" not in match["clauses"]
        if is_plain and len(match["clauses"]) <= _LONGEST_BSD.get(count, 0):
            found.append((f"BSD-{count}-Clause", match.start()))

    # A whole text ends with a sample notice, which says nothing of the project.
    texts = list(_GNU_TEXT.finditer(words))
    end = texts[0].start() if texts else len(words)
    for match in [*_GNU_NOTICE.finditer(words[:end]), *texts]:
        version = (
            match["version"].replace(" ", ".")
            if " " in match["version"]
            else f"{match['version']}.0"
        )
        scope = "or-later" if match.groupdict().get("later") else "only"
        gnu = License.named(f"{_GNU_FAMILIES[match['kind']]}-{version}-{scope}")
        if gnu:
            found.append((gnu.spdx, match.start()))
    return found


def _words(text: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", text.lower().replace("licence", "license")))
