"""Spell versions and a project's text for an RPM spec. Licences keep their SPDX names."""

import re

from packaging.version import Version

from gpuwheel.distros import spelling
from gpuwheel.distros.spelling import NO_BREAK_SPACE


def spell_version(version: Version) -> str:
    """Spell a version without its epoch, which has a tag of its own."""
    return spelling.version_with_tildes(version, post_marker="^post", snapshot="^{date}git{commit}")


def rpm_text(text: str) -> str:
    """Escape one line of text, so that rpm expands no macro in it."""
    escaped = text.replace("%", "%%")
    # A backslash at the end would join the next line to this one.
    return re.sub(r"\\$", rf"\\{NO_BREAK_SPACE}", escaped)


def rpm_summary(text: str) -> str:
    """Escape a summary, and start it with a capital unless its first word is a name."""
    first_word = text.partition(" ")[0]
    if first_word.isalpha() and first_word.islower():
        text = text[0].upper() + text[1:]
    return rpm_text(text)


def rpm_comment(text: str) -> str:
    """Wrap and escape a comment, in which rpm would expand macros too."""
    return "\n".join(f"# {rpm_text(line)}" for line in spelling.wrap_description(text))


def rpm_description(text: str) -> str:
    """Wrap and escape the body of a %description."""
    lines = []
    for line in spelling.wrap_description(text):
        # rpm looks for sections, conditions and comments after it has expanded a line, so
        # escaping is not enough at the start of one.
        prefix = NO_BREAK_SPACE if line.startswith(("%", "#")) else ""
        lines.append(rpm_text(prefix + line))
    return "\n".join(lines)


def rpm_word(value: str) -> str:
    """Quote a setting's value as one word of a script in the spec.

    A target symbol becomes a macro within quotes. Fedora's own lists of GPUs bring their quotes,
    and a packager's may not, so the spec defines `bare_<symbol>`, which never has any.
    """
    return spelling.shell_word(
        value, escape_text=rpm_text, spell_symbol=lambda name: f'"%{{bare_{name}}}"'
    )


def rpm_path(directory: str, glob: str, suffix: str = "") -> str:
    """Write a path for %files, below a directory that is a macro."""
    # The versions of rpm quote in different ways, and all take a question mark for any character.
    name = re.sub(r"[^\w./+*@,=:~\[\]-]", "?", glob)
    return f"{directory}/{name}{suffix}"


def rpm_regex(glob: str) -> str:
    """Turn a glob into a regular expression that a macro can hold, and so has no backslash."""
    return re.sub(r"[^\w*\[\]-]", lambda match: _as_class(match[0]), glob).replace("*", ".*")


def _as_class(character: str) -> str:
    return f"[{character}]" if character in ".+" else "."


FILTERS = {
    "rpm_comment": rpm_comment,
    "rpm_description": rpm_description,
    "rpm_summary": rpm_summary,
    "rpm_text": rpm_text,
    "rpm_word": rpm_word,
}
