"""The [index] table of a matrix file. Its docstrings go into the JSON schema."""

import re
from typing import Annotated

from gpuwheel.core.errors import InputError
from gpuwheel.matrix import values
from gpuwheel.matrix.table import MatrixTable

# The URL is shown in shell commands, so it may hold nothing that a shell reads within quotes.
_PLAIN_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(/[\w.~%+=,:@/-]*)?", re.ASCII)


def _parse_public_url(value: object) -> str:
    """Read the URL of a directory that anyone may see, and drop its last slash."""
    url = values.parse_text(value).strip()
    if re.match(r"[^/]*//[^/]*@", url):
        raise InputError("this URL has a login", tip="Leave that out, since the URL is published.")
    if not _PLAIN_URL.fullmatch(url):
        raise InputError(
            "this is not the URL of a directory",
            tip="Write it like https://example.org/whl, with no query and no spaces.",
        )
    return url.rstrip("/")


PublicUrl = Annotated[str, values.ParsedBy(_parse_public_url, {"type": "string"})]


class IndexTable(MatrixTable):
    """How users reach the package index that `gpuwheel index` writes."""

    url: PublicUrl | None = None
    """The URL at which the index is served. The selector needs it."""
    selector: values.Switch = False
    """Whether PyPI gets the selector in place of the project's own sdist. The selector is a small
    sdist that picks the wheel for the user's machine from the index."""
    cpu_fallback: values.Switch = False
    """Whether the selector takes the CPU wheel where it finds no GPU. By default it stops and asks,
    since an image is often built without the GPU that it will run on."""
    pytorch_url: PublicUrl | None = None
    """The URL under which users find PyTorch's indexes, such as cu130. By default it is the one
    that builds use."""
