"""The parts of quoting text and spelling versions that several distros share.

A project's text must stay text in a recipe, whatever characters it holds. Each distro's own
`spelling` module builds its Jinja filters from these functions.
"""

import re
import shlex
import textwrap
from collections.abc import Callable, Iterable

from packaging.version import Version

from gpuwheel.core.text import one_line
from gpuwheel.distros.switches import SYMBOL_MARK, BuildSetting

NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
"""Put before or after a character that would have a meaning at the start or the end of a line."""

_DESCRIPTION_WIDTH = 78
# The value of a target symbol needs no quotes within CMAKE_ARGS, unless it is a list of -gencode
# flags or of other words, which has spaces.
_NEEDS_QUOTES_IN_CMAKE_ARGS = re.compile(r"""[\s'"\\#]|gencode|_words\0""")

_ASIDE = re.compile(r" \([^()]*\)")
_CLAUSE_WORDS = "that|which|where|while|with|without|using|based|built|written|including|via"
_PREPOSITIONS = "for|in|on|by|from|through|across|to|into"
# Where a summary may end, the best places first. A comma counts less than a new clause, and only
# outside a list, whose last item would be missed.
_PHRASE_BOUNDARIES = (
    re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)[.!?;] | [-\N{EN DASH}\N{EM DASH}]+ |: "),
    re.compile(rf",? (?:{_CLAUSE_WORDS}|such as) |, (?=\w+(?:ing|ed) )"),
    re.compile(rf" (?:{_PREPOSITIONS}) "),
    re.compile(r", | (?:and|or|of) "),
)
_LOOSE_END = re.compile(
    rf"(?:[\s,;:(-]|(?<!\S)(?:{_CLAUSE_WORDS}|{_PREPOSITIONS}|and|or|of|an?|the|is|are|as"
    r"|designed|optimi[sz]ed|intended|meant|used|use|support)(?!\w))+$"
)


def shortened(text: str, width: int) -> str:
    """Fit a summary into `width` characters, by cutting it where a phrase ends."""
    if len(text) <= width:
        return text
    text = _ASIDE.sub("", text)
    if len(text) <= width:
        return text
    for boundary in _PHRASE_BOUNDARIES:
        ends = [match.start() for match in boundary.finditer(text) if match.start() <= width]
        for end in reversed(ends):
            phrase = _without_loose_end(text[:end])
            if len(phrase) >= width // 4 and phrase.count("(") == phrase.count(")"):
                return phrase
    return _without_loose_end(text[: width + 1].rpartition(" ")[0]) or text[:width]


def _without_loose_end(text: str) -> str:
    return _LOOSE_END.sub("", text)


def wrap_description(text: str) -> list[str]:
    """Break a description into lines, with an empty line between its paragraphs."""
    wrapper = textwrap.TextWrapper(
        _DESCRIPTION_WIDTH, break_long_words=False, break_on_hyphens=False
    )
    lines: list[str] = []
    for paragraph in re.split(r"\n\s*\n", text):
        wrapped = wrapper.wrap(one_line(paragraph))
        if lines and wrapped:
            lines.append("")
        lines += wrapped
    return lines


def shell_word(
    value: str, *, escape_text: Callable[[str], str], spell_symbol: Callable[[str], str]
) -> str:
    """Quote a setting's value, which may hold target symbols, as one word for a shell.

    `escape_text` protects the quoted text from whatever reads the recipe before the shell does.
    `spell_symbol` turns a symbol's name into a quoted reference to the recipe's variable.
    """
    word = ""
    # A mark stands on both sides of a symbol, so text and symbols alternate.
    for index, part in enumerate(value.split(SYMBOL_MARK)):
        if index % 2:
            word += spell_symbol(part)
        elif part:
            word += escape_text(shlex.quote(part))
    return word or "''"


def cmake_args(settings: Iterable[BuildSetting]) -> str:
    """Join the CMake settings into a value for CMAKE_ARGS, which build back ends split again."""
    words = []
    for setting in settings:
        if setting.table != "cmake":
            continue
        word = f"-D{setting.name}={setting.value}"
        words.append(shlex.quote(word) if _NEEDS_QUOTES_IN_CMAKE_ARGS.search(word) else word)
    return " ".join(words)


def version_with_tildes(version: Version, *, post_marker: str, snapshot: str = "") -> str:
    """Spell a version, without its epoch, for a distro in which a tilde sorts before everything.

    `post_marker` goes before the number of a post-release. `snapshot` is the distro's form of
    what follows the release in the version of a commit, as in "+git{date}.{commit}".
    """
    text = ".".join(str(number) for number in version.release)
    if version.pre:
        phase, number = version.pre
        text += f"~{phase}{number}"
    commit = (version.local or "").removeprefix("git")
    if snapshot and commit and version.is_postrelease:
        return text + snapshot.format(date=version.post, commit=commit)
    if version.is_postrelease:
        text += f"{post_marker}{version.post}"
    if version.is_devrelease:
        # Two tildes, since a development release comes before even the first alpha.
        text += f"~~dev{version.dev}"
    return text
