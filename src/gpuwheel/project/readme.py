"""Take a description of a project from its README."""

import re
from pathlib import Path

_PARAGRAPHS_SEARCHED = 16
_MAX_DESCRIPTION_LENGTH = 800
_FEWEST_WORDS = 4
_NOT_PROSE = re.compile(r"```.*?```|<!--.*?-->|<(h[1-6]|picture)\b.*?</\1>", re.DOTALL)
_HEADING = re.compile(r"(?m)^(?:#{1,6} (?P<marked>.*)|(?P<underlined>\S.*)\n[-=~*^]{3,}[ \t]*)$")
# What follows one of these no longer says what the project is.
_LATER_SECTION = re.compile(
    r"(?i)\W*(install|usage|build|requirement|prerequisite|dependenc|licen[cs]e|getting|quick"
    r"|citation|contribut|how to)"
)
_ASIDE_SECTION = re.compile(r"(?i).*\b(news|updates?|changes|what.s new|contents)\b")
_IMAGE = re.compile(r"\[?!\[[^\]]*\][(\[][^)\]]*[)\]](\][(\[][^)\]]*[)\]])?")
_LINK = re.compile(r"\[(?P<markdown>[^\]]*)\][(\[][^)\]]*[)\]]|`(?P<rst>[^`<]*?)\s*<[^>`]*>`_+")
_DECORATION = re.compile(
    r"</?(p|div|b|i|em|strong|a|br|img|span|code|center)\b[^>]*>|\*+|`+_*|(?<!\w)_+|_+(?!\w)"
)
# Prose starts with a word, and has no table, formula, URL or other markup.
_PROSE = re.compile(r"[^\W\d](?:(?!://)[^<>\[\]|=$]){20,}")
_NOT_A_DESCRIPTION = re.compile(
    r"(?i)(note|warning|please|see|for more|copyright|caution|important|if you|we |paper|author)"
    r"|[\w-]+-\w+: "
)
_CITATION = re.compile(r" ?\[\^?[0-9]+\]")
_END_OF_SENTENCE = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bal)[.!] (?=[^a-z])")
_OPENING = re.compile(
    r"(?:The (?:purpose|goal|aim) of (?:\S+ ){1,4}is to "
    r"|(?:\S+ ){1,4}?(?:is|provides|contains|implements|consists of) (?:an?|the) )(?=\S)"
)
_LIST_ITEM = re.compile(r"(?m)^\s*(?:[-*+>]|[0-9]+\.|\.\.) ")


def readme_files(directory: Path) -> list[Path]:
    """List the READMEs, the main one first. Those with longer names are often translations."""
    paths = [path for path in directory.glob("[Rr][Ee][Aa][Dd][Mm][Ee]*") if path.is_file()]
    return sorted(paths, key=lambda path: (len(path.stem), path.name))


def opening_paragraph(directory: Path) -> str:
    """Return the README's first paragraph of prose, passing over titles, badges and code."""
    readmes = readme_files(directory)
    if not readmes:
        return ""
    text = _NOT_PROSE.sub("", readmes[0].read_text("utf-8-sig", errors="replace"))
    text = _HEADING.sub(lambda match: f"\n# {match['marked'] or match['underlined']}\n", text)
    blocks = [block.strip("\n") for block in re.split(r"\n\s*\n", text) if block.strip()]
    heading = ""
    for block in blocks[:_PARAGRAPHS_SEARCHED]:
        if block.startswith("# "):
            if heading and _LATER_SECTION.match(block):
                break
            heading = block
        elif not _ASIDE_SECTION.match(heading):
            paragraph = _as_prose(block)
            if paragraph:
                return paragraph
    return ""


def summary_of(paragraph: str) -> str:
    """Return a paragraph's first sentence, without an opening such as "mylib is a"."""
    sentence = _END_OF_SENTENCE.split(" ".join(paragraph.split()))[0]
    opening = _OPENING.match(sentence)
    if not opening:
        return sentence
    rest = sentence[opening.end() :]
    return rest[0].upper() + rest[1:] if rest.split()[0].islower() else rest


def _as_prose(block: str) -> str:
    """Return a block's text without its markup, or nothing if it is not a paragraph of prose."""
    if block.startswith(("    ", "\t")):
        return ""
    block = _IMAGE.sub("", _LIST_ITEM.split(block)[0])
    outside_links = _DECORATION.sub("", _LINK.sub("", block))
    if len(re.findall(r"[^\W\d]{2,}", outside_links)) < _FEWEST_WORDS:
        return ""
    unlinked = _LINK.sub(lambda match: match["markdown"] or match["rst"] or "", block)
    paragraph = _CITATION.sub("", _DECORATION.sub("", unlinked)).strip()
    if paragraph.endswith((":", "?")):
        # Its last sentence introduces what follows.
        sentences, full_stop, _ = re.sub(r"\.\n", ". ", paragraph).rpartition(". ")
        paragraph = sentences if full_stop else paragraph.removesuffix(":")
    is_statement = _PROSE.fullmatch(paragraph) and not paragraph.endswith("?")
    if not is_statement or _NOT_A_DESCRIPTION.match(paragraph):
        return ""
    if len(paragraph) >= _MAX_DESCRIPTION_LENGTH:
        paragraph = paragraph[:_MAX_DESCRIPTION_LENGTH].rpartition(". ")[0]
    return paragraph if not paragraph or paragraph.endswith((".", "!")) else f"{paragraph}."
