"""Those of 0.1.0's Jinja filters that today's templates spell in another way, or may come to."""

import re
import shlex
from collections.abc import Callable

from gpuwheel.distros.switches import SYMBOL_MARK


def _rpm_text(text: str) -> str:
    return re.sub(r"\\$", "\\\\\N{NO-BREAK SPACE}", text.replace("%", "%%"))


def _make_text(value: str) -> str:
    text = value.replace("$", "$$").replace("\\", "\\$()").replace("#", "\\#")
    return re.sub(f"{SYMBOL_MARK}(\\w+){SYMBOL_MARK}", lambda match: f"$({match[1].upper()})", text)


def _word(value: str, spell_text: Callable[[str], str], spell_symbol: Callable[[str], str]) -> str:
    """Quote a value, in which text and target symbols alternate, as one word for a shell."""
    word = ""
    for index, part in enumerate(value.split(SYMBOL_MARK)):
        if part:
            word += spell_symbol(part) if index % 2 else spell_text(shlex.quote(part))
    return word or "''"


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[:width].rpartition(" ")[0].rstrip(",;:")


FILTERS: dict[str, Callable[..., str]] = {
    "bash_word": lambda value: _word(value, str, lambda name: f'"${{{name}}}"'),
    "make_text": _make_text,
    "make_word": lambda value: _word(value, _make_text, lambda name: f"'$({name.upper()})'"),
    "rpm_text": _rpm_text,
    "rpm_word": lambda value: _word(value, _rpm_text, lambda name: f"%{{{name}}}"),
    "shortened": _shortened,
}
