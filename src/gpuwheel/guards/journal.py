"""Keep the preprocessor's state in one source file, and remember what each header does to it.

A header's effect depends only on the part of the state that it looks at. So the journal notes that
part while a header is followed. When another source file reaches the header and that part is the
same, the header's changes are applied at once, without following it or anything that it includes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpuwheel.guards.sources import SourceFile
from gpuwheel.guards.states import MacroState, Mask

_State = dict[str | SourceFile, Any]
"""The state of each macro that has changed, by name, and who has read each include-once file."""


@dataclass(frozen=True, slots=True)
class HeaderEffect:
    """What following a header did, and under which conditions it would do the same again."""

    before: _State
    """All that it looked at, as it was then. None stands for something that had not been set."""
    after: _State


class Journal:
    """The state of the preprocessor in one source file."""

    def __init__(self, macros: Mapping[str, MacroState]) -> None:
        self._state: _State = dict(macros.items())
        # For each header that is open, what it has looked at, as pieces in the order of time.
        self._open_headers: list[list[_State]] = []
        self._looked_at: _State = {}

    def macro(self, name: str) -> MacroState | None:
        """Return a macro's state, or None if it is as the compiler starts with it."""
        state: MacroState | None = self._state.get(name)
        self._looked_at.setdefault(name, state)
        return state

    def set_macro(self, name: str, state: MacroState) -> None:
        """Change a macro. The caller must have looked at its old state."""
        self._state[name] = state

    def note_inclusion(self, header: SourceFile, surely: Mask, perhaps: Mask) -> tuple[Mask, Mask]:
        """Add to the passes that surely and perhaps have read a header, and return the old ones."""
        old = self._state.get(header)
        self._looked_at.setdefault(header, old)
        surely_read, perhaps_read = old or (0, 0)
        self._state[header] = (surely_read | surely, perhaps_read | perhaps)
        return surely_read, perhaps_read

    def enter_header(self) -> None:
        self._end_piece()
        self._open_headers.append([])

    def leave_header(self) -> HeaderEffect:
        self._end_piece()
        before: _State = {}
        for piece in reversed(self._open_headers.pop()):
            before.update(piece)  # The earliest look at a name wins.
        if self._open_headers:
            self._open_headers[-1].append(before)
        after = dict(zip(before, map(self._state.get, before), strict=True))
        return HeaderEffect(before, after)

    def repeat(self, effect: HeaderEffect) -> bool:
        """Apply an earlier effect if following its header would have the same, and say so."""
        if list(map(self._state.get, effect.before)) != list(effect.before.values()):
            return False
        self._end_piece()
        if self._open_headers:
            self._open_headers[-1].append(effect.before)
        self._state.update(effect.after)
        return True

    def _end_piece(self) -> None:
        if self._open_headers:
            self._open_headers[-1].append(self._looked_at)
        self._looked_at = {}
