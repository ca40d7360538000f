"""Bind PyTorch's own index, or a mirror of it, to the packages that need it.

That index also holds old copies of setuptools, NumPy and much else, and refuses every name that it
lacks. So uv is never pointed at it. uv gets an excerpt instead: a directory in the cache with the
pages of the bound packages, whose links lead to the index's files.
"""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from gpuwheel.backends import pytorch
from gpuwheel.backends.rocm import tables
from gpuwheel.core.cache import cache_dir, mark_used
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.files import digest_of, file_lock, remove_tree, write_text
from gpuwheel.core.package_data import load_table
from gpuwheel.toolchains.index_pages import (
    IndexUnreachableError,
    PageLink,
    read_page,
    render_page,
    without_login,
)

logger = logging.getLogger(__name__)

BASE_VARIABLE = "GPUWHEEL_PYTORCH_INDEX"
_DEFAULT_BASE = "https://download.pytorch.org/whl"
# The name of a build, as a directory of the index and as the start of a local version.
_BUILD_NAME = re.compile(r"(?:cpu|xpu|cu\d+|rocm\d+(?:\.\d+)+)(?![a-z0-9])")
# Brackets may only enclose an IPv6 address.
_URL = re.compile(r"(?:https?|file)://[^\s\[\]]*(?:\[[0-9a-fA-F:]+\])?[^\s\[\]]*")
_PACKAGE_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")
# PyTorch's index lists a few hundred packages. One with far more is a proxy of all of PyPI.
_MOST_PACKAGES = 2000
_PAGES_AT_ONCE = 8

Pages = Mapping[str, Sequence[PageLink]]


@dataclass
class BoundIndexes:
    """What uv is to search before the user's default index."""

    urls: list[str] = field(default_factory=list)
    """The excerpts and the user's other indexes, in the order in which they are searched."""
    excerpted: list[str] = field(default_factory=list)
    """The indexes that the excerpts stand for, with their logins."""
    source_only: list[str] = field(default_factory=list)
    """The bound packages that have no wheel. AMD publishes its `rocm` only as an sdist."""
    torch_files: list[str] = field(default_factory=list)
    """The names of PyTorch's own files in the excerpt."""

    @property
    def logins(self) -> list[str]:
        """Those of the excerpted indexes whose URLs have a login."""
        return [url for url in self.excerpted if urlsplit(url).username]


def base_url() -> str:
    """Return the URL under which PyTorch has one index for each build."""
    url = os.environ.get(BASE_VARIABLE) or _DEFAULT_BASE
    if not _URL.fullmatch(url):
        raise InputError(
            f"{BASE_VARIABLE} is not a URL",
            tip=f"Give the directory that holds cu130, rocm7.2 and so on, as in {_DEFAULT_BASE}.",
        )
    return url.rstrip("/")


def bind(urls: Sequence[str], build: str, required: Iterable[str] = ()) -> BoundIndexes:
    """Decide where each package is looked for.

    `urls` are the matrix's own indexes, and `build` names PyTorch's index for the cell, unless
    PyPI's wheel serves. That index is asked only if one of its own packages is `required`, and
    none of the matrix's indexes has a PyTorch other than PyPI's.
    """
    required = set(required)
    answers = {url: _torch_page_of(url) for url in urls}
    torch_pages = {url: page or [] for url, page in answers.items()}
    offers = {url: _candidates(page, build) for url, page in torch_pages.items()}
    suppliers = [url for url, page in offers.items() if any(map(_is_foreign_to_pypi, page))]
    with_build = [url for url in suppliers if _label_of(build) in map(_build_of, offers[url])]
    supplier = next(iter(with_build + suppliers), None)

    bound = BoundIndexes()
    built_pages: Pages = {}
    for url in urls:
        is_mirror = any(map(_build_of, torch_pages[url]))
        names = _packages_on(url, required) if is_mirror else set()
        if not is_mirror or len(names) > _MOST_PACKAGES:
            bound.urls.append(url)
            continue
        logger.debug("%s has PyTorch's builds, so its copies are left out", without_login(url))
        bound.excerpted.append(url)
        if url == supplier:
            built_pages = _read_built_pages(url, names, build)
        # A team may keep its own packages beside PyTorch. PyPI must not take their place.
        own = [name for name in names if not _is_one_of("built", name)]
        own_pages = _read_pages(url, [name for name in own if not _is_one_of("copied", name)])
        bound.urls.append(_write_excerpt([without_login(url), "own"], own_pages))

    is_needed = build and any(_is_one_of("built", name) for name in required)
    # An index that did not answer may have a PyTorch, which nothing else must replace.
    if is_needed and not supplier and None not in answers.values():
        supplier = f"{base_url()}/{build}"
        built_pages = _pages_of_pytorchs_index(supplier, build, required)
        if built_pages:
            bound.excerpted.append(supplier)
    if supplier and built_pages:
        bound.urls.insert(0, _write_excerpt([without_login(supplier), build], built_pages))
        for name, links in built_pages.items():
            if not any(link.name.endswith(".whl") for link in links):
                bound.source_only.append(name)
        bound.torch_files = [link.name for link in built_pages.get("torch", ())]
    return bound


def is_built_with_pytorch(name: str) -> bool:
    """Say whether a package, by its normalized name, is PyTorch or is built for each toolkit."""
    return _is_one_of("built", name)


def comes_with_pytorch(name: str) -> bool:
    """Say whether the build of PyTorch decides which version of a package can be installed."""
    return _is_one_of("built", name) or _is_one_of("pinned", name)


def _label_of(build: str) -> str:
    """Return the local version of the files on one of PyTorch's indexes, as in "cu130"."""
    return build.removeprefix(pytorch.NIGHTLY_DIRECTORY)


def _candidates(torch_page: Sequence[PageLink], build: str) -> list[PageLink]:
    """Leave out PyTorch's releases if a nightly is wanted, so that none can take its place."""
    if _label_of(build) == build:
        return list(torch_page)
    return [link for link in torch_page if ".dev" in link.name]


def _torch_page_of(url: str) -> list[PageLink] | None:
    """Return the files of PyTorch on one of the matrix's indexes, or None if it does not tell."""
    if not _URL.fullmatch(url):
        return None
    try:
        return read_page(url, "torch") or []
    except IndexUnreachableError as error:
        # uv may have a login that gpuwheel lacks. If not, it reports the same fault.
        logger.debug("%s is left to uv: %s", without_login(url), error)
        return None


def _pages_of_pytorchs_index(url: str, build: str, required: set[str]) -> Pages:
    """Read the pages of the bound packages. They are none if PyPI's build is to serve instead."""
    shown = without_login(url)
    try:
        if _candidates(read_page(url, "torch") or [], build):
            return _read_built_pages(url, _packages_on(url, required), build)
        problem = f"{shown} has no torch, or refuses to show it"
    except IndexUnreachableError as error:
        problem = str(error)
    if build == pytorch.CPU_INDEX:
        # An extension for the CPU can be built against any build, and `build` warns of this one.
        logger.debug("taking PyPI's PyTorch in place of the CPU build, since %s", problem)
        return {}
    raise GpuwheelError(
        f"cannot get PyTorch's {build} build from its index: {problem}",
        tip=f"If that build exists, set {BASE_VARIABLE} to a mirror of {_DEFAULT_BASE}.",
    )


def _packages_on(url: str, required: set[str]) -> set[str]:
    """Name the packages that an index lists or, if it has no list, that it may have."""
    listing = read_page(url)
    if listing:
        names = {"torch", *(canonicalize_name(link.name) for link in listing)}
    else:
        devices = [f"rocm-sdk-device-{processor}" for processor in tables.known_processors()]
        names = {*required, *_names("built"), *devices}
    return {name for name in names if _PACKAGE_NAME.fullmatch(name)}


def _read_built_pages(url: str, names: Iterable[str], build: str) -> Pages:
    """Read the pages of the packages that are built for each toolkit, less the other builds."""
    pages = _read_pages(url, [name for name in names if _is_one_of("built", name)])
    if "torch" in pages:
        pages["torch"] = _candidates(pages["torch"], build)
    label = _label_of(build)
    for name, links in pages.items():
        if label in map(_build_of, links):
            pages[name] = [link for link in links if _build_of(link) in (label, None)]
    return pages


def _read_pages(url: str, names: Sequence[str]) -> dict[str, list[PageLink]]:
    with ThreadPoolExecutor(_PAGES_AT_ONCE) as pool:
        pages = list(pool.map(lambda name: read_page(url, name), names))
    return {name: links for name, links in zip(names, pages, strict=True) if links}


def _write_excerpt(key: object, pages: Pages) -> str:
    """Write pages into the cache, and return the URL of the index that they make.

    uv keeps its downloads by that URL, so the same index always gets the same directory.
    """
    directory = cache_dir("pypi", digest_of(["excerpt", key]))
    with file_lock(directory.with_suffix(".lock")):
        for name, links in pages.items():
            (directory / name).mkdir(exist_ok=True)
            write_text(directory / name / "index.html", render_page(links))
        for page in list(directory.glob("*/index.html")):
            if page.parent.name not in pages:
                remove_tree(page.parent)
    mark_used(directory)
    return directory.as_uri()


def _build_of(link: PageLink) -> str | None:
    """Name the build that a file belongs to.

    The local version says it, except for the Arm wheels before 2.6, whose directory does.
    """
    local = link.name.partition("+")[2].partition("-")[0]
    if local:
        return local if _BUILD_NAME.match(local) else None
    directory = link.path_parts[-2] if len(link.path_parts) > 1 else ""
    return directory if _BUILD_NAME.fullmatch(directory) else None


def _is_foreign_to_pypi(link: PageLink) -> bool:
    """Say whether a file cannot be PyPI's, which allows no local version and no plain Linux tag."""
    return "+" in link.name or "-linux_" in link.name or _build_of(link) is not None


def _names(group: str) -> list[str]:
    return str(load_table("gpuwheel.toolchains", "pytorch_index")[group]).split()


def _is_one_of(group: str, name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _names(group))
