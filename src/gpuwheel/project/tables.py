"""Keep a large table of texts between runs, so that damage to it costs only time."""

import hashlib
import logging
from collections.abc import Mapping

from gpuwheel.core import memo

logger = logging.getLogger(__name__)


def load_table(key: object) -> dict[str, str]:
    """Return the table that was saved under a key, or an empty one if it is lost or damaged."""
    stored = memo.get(key)
    if stored is None:
        return {}
    try:
        checksum, names, values = stored
        if checksum == _checksum(names, values):
            return dict(zip(names, values, strict=True))
    except (TypeError, ValueError):
        pass
    logger.debug("Ignoring the damaged table %s", key)
    return {}


def save_table(key: object, table: Mapping[str, str]) -> None:
    """Replace the table under a key, at once. Of two runs that do so, the later one wins."""
    names = list(table)
    values = list(table.values())
    memo.put(key, [_checksum(names, values), names, values])


def _checksum(names: list[str], values: list[str]) -> str:
    text = "\0".join([*names, *values])
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
