"""Name kernels, and group those that stand in for each other.

Many libraries hold a kernel for each architecture, of which all but one are stubs on any GPU, and
choose among them at run time. They tell the members apart by a template argument, as in
gemm<Sm80>, or by the name, as in fmha_f16_sm80. So a *family* is a kernel's name without its
template arguments and without any word for an architecture.
"""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from gpuwheel import backends
from gpuwheel.checks.loading import mangling

# nvcc puts this before a static kernel of a relocatable object. A length and that much text follow.
_STATIC_PREFIX = re.compile(r"__nv_static_(?P<length>[0-9]{1,4})_")
# These namespaces are named after the source file, or after the library's version and the targets.
_FILE_NAMESPACE = re.compile(r"_GLOBAL__N_.*|_INTERNAL_.*")
_VERSION_NAMESPACE = re.compile(r"_?[A-Z][A-Z_]*_[0-9]{5,}(\w*_NS|_SM_\w+)")
# clang adds this to a static kernel of a relocatable object.
_STATIC_SUFFIX = re.compile(r"(\.|__)(intern|static|anon)(\.|__)[0-9a-f]+$")
_FALLBACK_WORDS = r"(?<![a-z])(?i:fallback|generic|legacy|simt)(?![a-z])"

# All of CUTLASS's kernels have one of these names, and their first template argument is the code.
_LAUNCHERS = ("Kernel", "Kernel2", "device_kernel")
# Its users wrap that code in a class such as enable_sm90_or_later, which is empty on other GPUs.
_WRAPPER_PREFIX = "enable_"
_ANY_GEMM = "cutlass::gemm"


@dataclass(frozen=True)
class KernelName:
    """What a kernel's symbol says of it."""

    shown: str
    """Its name in the source, with `<...>` for any template arguments."""
    family: str
    wider_family: str
    """The family without details such as tile sizes, which differ between architectures."""
    is_for_some_gpus: bool
    """Whether its name shows that it is one of several, among which a library chooses."""
    is_template: bool


@functools.lru_cache(maxsize=100_000)
def kernel_name(symbol: str) -> KernelName:
    """Read a kernel's symbol. Device code has Itanium's mangling, even on Windows."""
    mangled = _without_static_marks(symbol)
    scopes = mangling.qualified_name(mangled) if mangled.startswith("_Z") else []
    names = [
        name
        for name in scopes
        if not _FILE_NAMESPACE.fullmatch(name) and not _VERSION_NAMESPACE.fullmatch(name)
    ]
    if not names:
        names = [mangled]

    identifiers = mangling.identifiers(mangled if mangled != names[0] else "")
    own_name = next(
        (each for each in identifiers if each.name == names[-1] and not each.is_scope), None
    )
    is_template = own_name is not None and own_name.is_template
    shown = "::".join(names)
    if is_template and names[-1] in _LAUNCHERS and "cutlass" in names[0]:
        launched = _launched_kernel(shown, identifiers)
        if launched:
            return launched

    namespaces = [name for name in names[:-1] if not _variant_words().search(name)]
    words = [word for word in _variant_words().sub("_", names[-1]).split("_") if word]
    return KernelName(
        shown=f"{shown}<...>" if is_template else shown,
        family="::".join([*namespaces, "_".join(words)]),
        wider_family="::".join([*namespaces, "_".join(_before_details(words))]),
        is_for_some_gpus=_variant_words().search(shown) is not None,
        is_template=is_template,
    )


def lasting_symbol(symbol: str) -> str:
    """Return a symbol without what differs from one target, source file or build to the next."""
    mangled = _without_static_marks(symbol)
    if not any(mark in mangled for mark in ("_NS", "_SM_", "_GLOBAL__N_", "_INTERNAL_")):
        return mangled
    for identifier in set(mangling.identifiers(mangled)):
        name = identifier.name
        if _FILE_NAMESPACE.fullmatch(name) or _VERSION_NAMESPACE.fullmatch(name):
            mangled = mangled.replace(f"{len(name)}{name}", "1_")
    return mangled


def _without_static_marks(symbol: str) -> str:
    prefix = _STATIC_PREFIX.match(symbol)
    if prefix:
        return symbol[prefix.end() + int(prefix["length"]) + 1 :] or symbol
    return _STATIC_SUFFIX.sub("", symbol) or symbol


def _launched_kernel(launcher: str, arguments: Iterable[mangling.Identifier]) -> KernelName | None:
    """Name one of CUTLASS's kernels after the class that holds its code."""
    is_wrapped = False
    for identifier in arguments:
        if identifier.name.startswith(_WRAPPER_PREFIX):
            is_wrapped = True
        elif not identifier.is_scope:
            family = f"cutlass::{_variant_words().sub('', identifier.name)}"
            # Projects use a GEMM of CUTLASS 2 for older GPUs and one of CUTLASS 3 for newer ones,
            # and the two classes have different names.
            return KernelName(
                shown=f"{launcher}<{identifier.name}>",
                family=family,
                wider_family=_ANY_GEMM if "gemm" in identifier.name.lower() else family,
                is_for_some_gpus=is_wrapped,
                is_template=True,
            )
    return None


def _before_details(words: list[str]) -> list[str]:
    """Cut a name before its first type or size, as in fmha_forward_f16_64x64."""
    for index, word in enumerate(words[1:], start=1):
        if any(character.isdigit() for character in word):
            return words[:index]
    return words


@functools.cache
def _variant_words() -> re.Pattern[str]:
    """Match what tells the members of a family apart in their names."""
    patterns = [backend.targets.architecture_words for backend in backends.for_gpus()]
    return re.compile("|".join([*filter(None, patterns), _FALLBACK_WORDS]))


def mentions_architecture(text: str) -> bool:
    """Say whether a text has any vendor's word for an architecture, such as sm_90a or Hopper."""
    patterns = [backend.targets.architecture_words for backend in backends.for_gpus()]
    return any(pattern and re.search(pattern, text) for pattern in patterns)
