"""The types of the matrix's keys, and the functions that parse them.

Each `parse_*` function takes a value as TOML gives it and returns a typed one, or raises an
InputError that says what is wrong. The annotated types at the end pair each function with the JSON
schema that tells editors what it accepts.

The command line parses sizes and durations with this module too, so it must not import pydantic
until a model asks for it.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args

from packaging.requirements import InvalidRequirement, Requirement

from gpuwheel.backends.base.backend import Backend
from gpuwheel.backends.base.rules import LtMode
from gpuwheel.backends.base.targets import Gpu, Target
from gpuwheel.backends.cuda.tables import cuda_libraries
from gpuwheel.backends.parsing import parse_gpus, parse_targets
from gpuwheel.backends.ranges import CodeRequirement, parse_requirements
from gpuwheel.core import registry
from gpuwheel.core.compilers import Compiler, parse_compiler
from gpuwheel.core.errors import InputError, did_you_mean
from gpuwheel.core.findings import CODES, Code
from gpuwheel.core.platforms import Arch, Os
from gpuwheel.core.text import comma_list
from gpuwheel.core.versions import Version
from gpuwheel.matrix import torch_axis
from gpuwheel.matrix.document import normalize_key

if TYPE_CHECKING:
    from pydantic_core import CoreSchema

T = TypeVar("T")
Parser = Callable[[object], T]
JsonSchema = dict[str, Any]

LOCAL_VERSION = re.compile(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*")
"""What PEP 440 allows after the + of a version."""

ALL_LIBRARIES = "all"
"""The entry of `libraries` that stands for every part of the toolkit."""

_ARCH_ALIASES = {"amd64": "x86_64", "x86-64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}
_SWITCH_WORDS = {"on": True, "true": True, "yes": True, "off": False, "false": False, "no": False}
_OLDEST_PYTHON_MINOR = 9


def as_list(value: object) -> list[object]:
    """Wrap a single value in a list, since any key that takes a list also takes one item."""
    if isinstance(value, list):
        return value
    return [value]


def parse_text(value: object) -> str:
    """Read a string, a number or a boolean as text. A boolean becomes "on" or "off"."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        raise InputError("expected text or a number, not a list")
    if isinstance(value, dict):
        raise InputError("expected text or a number, not a table")
    if not isinstance(value, str | int):
        raise InputError(f"expected text or a number, not '{value}'")
    if "\0" in str(value):
        raise InputError("the text holds a NUL character")
    return str(value)


def parse_table(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise InputError(f"expected a table, not '{value}'")
    return value


def _parse_word(value: object) -> str:
    """Read text in which letter case and surrounding spaces make no difference."""
    return parse_text(value).strip().lower()


def _join_list(value: object) -> str:
    """Join a TOML list with semicolons, so that it reads like a list typed in one string."""
    return ";".join(parse_text(item) for item in as_list(value))


def choice_parser(options: Iterable[T], noun: str) -> Parser[T]:
    """Make a parser that accepts one of the options. `noun` completes "'x' is not ..."."""
    by_name = {str(option): option for option in options}

    def parse(value: object) -> T:
        word = _parse_word(value)
        word = _ARCH_ALIASES.get(word, word)
        for spelling in (word, normalize_key(word)):
            if spelling in by_name:
                return by_name[spelling]
        raise InputError(f"'{parse_text(value)}' is not {noun}", tip=did_you_mean(word, by_name))

    return parse


def _pattern_parser(pattern: str, noun: str) -> Parser[str]:
    """Make a parser that accepts text that matches a regular expression."""

    def parse(value: object) -> str:
        text = parse_text(value)
        if not re.fullmatch(pattern, text, re.ASCII):
            raise InputError(f"'{value}' is not {noun}")
        return text

    return parse


def _parse_axis(value: object, parse_item: Parser[T]) -> tuple[T, ...]:
    """Read the values of an axis, dropping repeats."""
    items = [parse_item(item) for item in as_list(value)]
    if not items:
        raise InputError("the list is empty, so it would make no cell")
    return tuple(dict.fromkeys(items))


parse_os: Parser[Os] = choice_parser(get_args(Os), "an operating system")
parse_arch: Parser[Arch] = choice_parser(get_args(Arch), "a processor architecture")
_parse_lt_mode: Parser[LtMode] = choice_parser(get_args(LtMode), "an Lt mode")
_parse_switch_word = choice_parser(_SWITCH_WORDS, "true or false")


def parse_switch(value: object) -> bool:
    """Read a boolean, which may also be written as on, off, yes or no."""
    return _SWITCH_WORDS[_parse_switch_word(value)]


def parse_lt(value: object) -> LtMode:
    """Read how cuBLASLt or its like is used. Any spelling of a boolean stands for on or off."""
    return _parse_lt_mode(_SWITCH_WORDS.get(_parse_word(value), value))


def parse_version(value: object) -> Version:
    return Version(parse_text(value).strip())


def _parse_toolkit_version(value: object, backend: Backend) -> Version:
    """Read a version of a back end's toolkit, where a bare 13 means 13.0."""
    version = parse_version(value)
    if len(version) == 1:
        version = version.release
    backend.rules.check_version(version)
    return version


def parse_python(value: object) -> str:
    """Read a Python version such as 3.12, cp312 or 3.14t, and return it in the dotted form."""
    match = re.fullmatch(r"(?:cp)?3\.?(?P<minor>[0-9]{1,2})(?P<suffix>t?)", _parse_word(value))
    if not match or int(match["minor"]) < _OLDEST_PYTHON_MINOR:
        raise InputError(
            f"'{value}' is not a Python version from 3.{_OLDEST_PYTHON_MINOR} on",
            tip='Write it like "3.12", or "3.14t" for the free-threaded build.',
        )
    return f"3.{match['minor']}{match['suffix']}"


def parse_torch(value: object) -> torch_axis.TorchChoice:
    return torch_axis.parse_torch(parse_text(value))


def _parse_indexed_torch(value: object) -> torch_axis.IndexedTorch:
    choice = parse_torch(value)
    if isinstance(choice, torch_axis.ImageTorch):
        tip = 'Name a release, as in "2.9", or "nightly".'
        raise InputError("an image's own PyTorch cannot be installed for a test", tip=tip)
    return choice


def parse_host_compiler(value: object) -> Compiler:
    return parse_compiler(parse_text(value))


def describe_toolchains() -> str:
    """List the forms of the `toolchain` key, as in "conda, system or debian:<suite>"."""
    forms = [
        f"{kind}:<{argument.placeholder}>" if argument else kind
        for kind, argument in registry.TOOLCHAINS.items()
    ]
    return f"{comma_list(forms[:-1])} or {forms[-1]}"


def parse_toolchain(value: object) -> str:
    """Read a registered kind of toolchain, with its argument if that kind takes one."""
    kind, colon, text = parse_text(value).strip().partition(":")
    kind = kind.lower()
    text = text.strip()
    if kind in registry.TOOLCHAINS:
        argument = registry.TOOLCHAINS[kind]
        if argument is None and not colon:
            return kind
        if argument is not None and colon and re.fullmatch(argument.pattern, text):
            return f"{kind}:{text}"
    raise InputError(f"'{value}' is not a toolchain", tip=f"Use {describe_toolchains()}.")


def _parse_custom_axes(value: object) -> dict[str, tuple[str, ...]]:
    """Read the table of the axes that the project defines for itself."""
    table = parse_table(value)
    for name in table:
        if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", normalize_key(name)):
            raise InputError(f"'{name}' cannot name an axis", tip="Use letters, digits and _.")
    return {
        normalize_key(name): _parse_axis(items, _parse_custom_axis_value)
        for name, items in table.items()
    }


def _parse_custom_axis_value(value: object) -> str:
    text = parse_text(value)
    if not LOCAL_VERSION.fullmatch(text):
        raise InputError(
            f"'{value}' cannot be an axis value",
            tip="It becomes part of a version: use letters and digits, joined by . _ or -.",
        )
    return text


def _parse_target_list(value: object) -> tuple[Target, ...]:
    return parse_targets(_join_list(value))


def _parse_code_requirements(value: object) -> tuple[CodeRequirement, ...]:
    return parse_requirements(_join_list(value))


def _parse_gpu_list(value: object) -> tuple[Gpu, ...]:
    return parse_gpus(_join_list(value))


def _parse_test_on(value: object) -> str | tuple[Gpu, ...]:
    """Read "any", "all" or a list of GPUs."""
    text = _join_list(value).strip().lower()
    if text in ("any", "all"):
        return text
    return parse_gpus(text)


def _parse_libraries(value: object) -> tuple[str, ...]:
    """Read toolkit libraries by their neutral names, such as blas, or by a vendor's, as cuBLAS.

    The neutral names serve every back end, but it is CUDA's table that lists them.
    """
    neutral_names = dict.fromkeys(["cublas", "cublaslt", "hipblas", "hipblaslt"], "blas")
    for name, library in cuda_libraries().items():
        for stem in library.stems:
            neutral_names[stem.lower()] = name
    neutral_names |= {"miopen": "cudnn", "rccl": "nccl", "roctx": "nvtx"}

    parse_name = choice_parser([*cuda_libraries(), ALL_LIBRARIES], "a toolkit library")
    words = re.findall(r"[^;,\s]+", _join_list(value).lower())
    return tuple(sorted({parse_name(neutral_names.get(word, word)) for word in words}))


def _parse_library_pattern(value: object) -> str:
    """Read a pattern for a library's file name, which is all that the repair tools compare."""
    text = parse_text(value)
    if not re.fullmatch(r"[^\s/\\;]+", text):
        tip = 'Write it without a directory, as in "libmpi.so*" or "msmpi.dll".'
        raise InputError(f"'{text}' is not a pattern for a library's file name", tip=tip)
    return text


def _parse_config_settings(value: object) -> dict[str, tuple[str, ...]]:
    """Read the settings for a build back end, each of which has one value or several.

    TOML makes nested tables of a name such as cmake.define.X unless it is quoted, so those are
    joined again.
    """
    settings = {}
    for name, item in parse_table(value).items():
        if not re.fullmatch(r"[^=\s\0]+", name):
            raise InputError(f"'{name}' cannot name a setting", tip="Leave out spaces and =.")
        if isinstance(item, dict):
            for inner_name, texts in _parse_config_settings(item).items():
                settings[f"{name}.{inner_name}"] = texts
        else:
            words = [
                str(word).lower() if isinstance(word, bool) else word for word in as_list(item)
            ]
            settings[name] = tuple(parse_text(word) for word in words)
    return settings


def check_conda_spec(text: str) -> None:
    """Refuse a spec that is not a package's name with optional bounds, as one with a channel is."""
    if not re.fullmatch(r"\w[\w.-]*([ =<>!~][\w .*,|=<>!~+]*)?", text, re.ASCII):
        tip = 'Name a package of conda-forge, as in "rust" or "libboost-devel >=1.84".'
        raise InputError(f"'{text}' is not a conda package", tip=tip)


def _parse_download_url(value: object) -> str:
    url = parse_text(value).strip()
    if not re.fullmatch(r"(https?://[^\s/]+|file://)/\S*", url):
        raise InputError(f"'{url}' is not a URL", tip="Start it with https://, http:// or file://.")
    return url


def _parse_sha256(value: object) -> str:
    digest = _parse_word(value).removeprefix("sha256:").removeprefix("sha256=")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        tip = "Write the 64 digits that `sha256sum FILE` prints."
        raise InputError(f"'{value}' is not a SHA-256", tip=tip)
    return digest


def parse_requirement(text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"'{text}' is not a Python requirement: {reason}") from None


def _parse_count(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise InputError(f"{value!r} is not a positive whole number", tip="Write it like 4.")
    return value


def parse_duration(value: object) -> int:
    """Read a duration such as "45m", and return it in seconds."""
    units = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
    return _parse_quantity(value, units, examples='"90s", "45m" or "2h"')


def parse_size(value: object) -> int:
    """Read a size such as "100 MB", and return it in bytes. "4G" means 4 GiB, as in Docker."""
    units = {"": 1, "b": 1}
    for power, letter in enumerate("kmgt", start=1):
        units[letter] = 1024**power
        units[f"{letter}ib"] = 1024**power
        units[f"{letter}b"] = 1000**power
    return _parse_quantity(value, units, examples='"100 MB" or "4 GiB"')


def _parse_quantity(value: object, units: Mapping[str, int], *, examples: str) -> int:
    """Read a number with a unit. It must come to at least one of the smallest unit."""
    pattern = r"(?P<number>[0-9]{1,15}(?:\.[0-9]+)?)\s*(?P<unit>[a-z]*)"
    match = re.fullmatch(pattern, _parse_word(value))
    if match and match["unit"] in units:
        amount = int(float(match["number"]) * units[match["unit"]])
        if amount >= 1:
            return amount
    raise InputError(f"cannot read '{value}'", tip=f"Write it like {examples}.")


def _parse_inner_path(value: object) -> str:
    """Read a relative path that cannot lead out of its directory, with either kind of slash."""
    path = PurePosixPath(parse_text(value).replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"'{path}' is not inside the project")
    return str(path)


def _parse_runners(value: object) -> dict[str, tuple[str, ...]]:
    """Read the labels of CI runners, keyed by a platform such as linux-aarch64."""
    platforms = {}
    for os in get_args(Os):
        for arch in get_args(Arch):
            platforms[normalize_key(f"{os}-{arch}")] = f"{os}-{arch}"

    runners = {}
    for name, labels in parse_table(value).items():
        platform = platforms.get(normalize_key(name))
        if platform is None:
            tip = did_you_mean(name, platforms.values())
            raise InputError(f"'{name}' is not a platform", tip=tip)
        runners[platform] = tuple(parse_text(label) for label in as_list(labels))
    return runners


def _parse_platform_tag(value: object) -> str:
    """Read a Linux platform tag, and drop its architecture, which is each cell's own."""
    match = re.fullmatch(r"(manylinux_2_[0-9]+|linux)(_x86_64|_aarch64)?", _parse_word(value))
    if not match:
        raise InputError(f"'{value}' is not a platform", tip='Write it like "manylinux_2_28".')
    return match[1]


def _parse_waiver_reason(value: object) -> str:
    reason = parse_text(value).strip()
    if not reason:
        tip = "Say why the finding is acceptable. The reason is shown with it."
        raise InputError("the reason is empty", tip=tip)
    return reason


@dataclass(frozen=True, eq=False)
class ParsedBy:
    """An annotation that makes pydantic validate a field with one of this module's parsers."""

    parse: Parser[object]
    json_schema: JsonSchema

    def __get_pydantic_core_schema__(self, source: object, handler: object) -> "CoreSchema":
        from pydantic_core import PydanticCustomError, core_schema

        def validate(value: object) -> object:
            try:
                return self.parse(value)
            except InputError as error:
                # pydantic adds the key's path, from which `validation` makes an InputError again.
                context = {"text": str(error), "tip": error.tip}
                raise PydanticCustomError("input", "{text}", context) from None

        return core_schema.no_info_plain_validator_function(validate)

    def __get_pydantic_json_schema__(self, schema: object, handler: object) -> JsonSchema:
        return dict(self.json_schema)


SCALAR: JsonSchema = {"type": ["string", "number", "boolean"]}
_STRING: JsonSchema = {"type": "string"}
_STRING_OR_NUMBER: JsonSchema = {"type": ["string", "number"]}


def one_or_many(schema: JsonSchema) -> JsonSchema:
    """Describe a key that takes one value or a list of them."""
    return {"anyOf": [schema, {"type": "array", "items": schema}]}


def _table_of(schema: JsonSchema) -> JsonSchema:
    return {"type": "object", "additionalProperties": schema}


def list_of(parse_item: Parser[object], schema: JsonSchema = _STRING) -> ParsedBy:
    """Annotate a key that takes one value or a list, and holds them as a tuple."""

    def parse(value: object) -> tuple[object, ...]:
        return tuple(parse_item(item) for item in as_list(value))

    return ParsedBy(parse, one_or_many(schema))


def _axis_of(parse_item: Parser[object], schema: JsonSchema = _STRING_OR_NUMBER) -> ParsedBy:
    """Annotate a key of [[build]] that makes one cell for each of its values."""
    return ParsedBy(lambda value: _parse_axis(value, parse_item), one_or_many(schema))


def toolkit_axis(backend: Backend) -> object:
    """Return the type of the key that lists versions of one back end's toolkit."""
    axis = _axis_of(lambda value: _parse_toolkit_version(value, backend))
    return Annotated[tuple[Version, ...], axis]


def _one_of(options: Iterable[str], noun: str) -> ParsedBy:
    return ParsedBy(choice_parser(options, noun), {"enum": list(options)})


def _any_of(options: Iterable[str], noun: str) -> ParsedBy:
    return list_of(choice_parser(options, noun), {"enum": list(options)})


def _variables(*, true: str, false: str) -> ParsedBy:
    """Annotate a table of variables, given how the program that reads them spells booleans."""

    def parse(value: object) -> dict[str, str]:
        variables = {}
        for name, item in parse_table(value).items():
            # A CMake variable may state its type, as in USE_CUDA:BOOL.
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*(:[A-Z]+)?", name):
                tip = "Use letters, digits and _."
                raise InputError(f"'{name}' cannot name a variable", tip=tip)
            if isinstance(item, bool):
                variables[name] = true if item else false
            else:
                variables[name] = parse_text(item)
        return variables

    return ParsedBy(parse, _table_of(SCALAR))


_parse_category = _pattern_parser(r"[a-z0-9]+-[a-z0-9]+", "a category")
_parse_file_name = _pattern_parser(r"\w[\w./+-]*", "a plain file name")
_parse_package = _pattern_parser(r"[\w<>=~(][\w <>=~()\[\].,:/+|*-]*", "a package")
_parse_soname = _pattern_parser(r"lib[\w+-]+\.so\.[0-9.]+", "a soname such as libfoo.so.1")
_parse_variable_name = _pattern_parser(r"[A-Za-z_]\w*", "a variable's name")

# Single values.
Text = Annotated[str, ParsedBy(parse_text, _STRING)]
Switch = Annotated[bool, ParsedBy(parse_switch, {"type": "boolean"})]
Count = Annotated[int, ParsedBy(_parse_count, {"type": "integer", "minimum": 1})]
Seconds = Annotated[int, ParsedBy(parse_duration, _STRING_OR_NUMBER)]
Bytes = Annotated[int, ParsedBy(parse_size, _STRING_OR_NUMBER)]
InnerPath = Annotated[str, ParsedBy(_parse_inner_path, _STRING)]
PlatformTag = Annotated[str, ParsedBy(_parse_platform_tag, _STRING)]
PythonTag = Annotated[str, _one_of(["py3-none"], "a tag that a wheel can be given")]
FindingCode = Annotated[Code, _one_of(CODES, "a finding code")]
WaiverReason = Annotated[str, ParsedBy(_parse_waiver_reason, _STRING)]
Category = Annotated[str, ParsedBy(_parse_category, _STRING)]
DownloadName = Annotated[str, ParsedBy(_pattern_parser(r"\w[\w.+-]*", "a plain name"), _STRING)]
DownloadUrl = Annotated[str, ParsedBy(_parse_download_url, _STRING)]
Sha256 = Annotated[str, ParsedBy(_parse_sha256, _STRING)]
ArtifactForm = Annotated[str, _one_of(["wheel", "archive"], "a kind of artifact")]

# Lists.
Texts = Annotated[tuple[str, ...], list_of(parse_text)]
InnerPaths = Annotated[tuple[str, ...], list_of(_parse_inner_path)]
FileNames = Annotated[tuple[str, ...], list_of(_parse_file_name)]
Packages = Annotated[tuple[str, ...], list_of(_parse_package)]
LibraryPatterns = Annotated[tuple[str, ...], list_of(_parse_library_pattern)]
Sonames = Annotated[tuple[str, ...], list_of(_parse_soname)]
VariableNames = Annotated[tuple[str, ...], list_of(_parse_variable_name)]
Destinations = Annotated[
    tuple[str, ...], _any_of(["pypi", "release", "index"], "a place to publish")
]
SmokeChecks = Annotated[tuple[str, ...], _any_of(["torch"], "a ready-made check")]
Libraries = Annotated[tuple[str, ...], ParsedBy(_parse_libraries, one_or_many(_STRING))]
Pythons = Annotated[tuple[str, ...], list_of(parse_python, _STRING_OR_NUMBER)]
IndexedTorches = Annotated[
    tuple[torch_axis.IndexedTorch, ...], list_of(_parse_indexed_torch, _STRING_OR_NUMBER)
]
Targets = Annotated[
    tuple[Target, ...], ParsedBy(_parse_target_list, one_or_many(_STRING_OR_NUMBER))
]
CodeRequirements = Annotated[
    tuple[CodeRequirement, ...], ParsedBy(_parse_code_requirements, one_or_many(_STRING_OR_NUMBER))
]
Gpus = Annotated[tuple[Gpu, ...], ParsedBy(_parse_gpu_list, one_or_many(_STRING_OR_NUMBER))]
TestOn = Annotated[str | tuple[Gpu, ...], ParsedBy(_parse_test_on, one_or_many(_STRING_OR_NUMBER))]

# Tables with keys of the user's choosing.
CmakeVariables = Annotated[dict[str, str], _variables(true="ON", false="OFF")]
EnvVariables = Annotated[dict[str, str], _variables(true="1", false="0")]
Defines = Annotated[dict[str, str], _variables(true="1", false="")]
ConfigSettings = Annotated[
    dict[str, tuple[str, ...]], ParsedBy(_parse_config_settings, {"type": "object"})
]
Runners = Annotated[
    dict[str, tuple[str, ...]], ParsedBy(_parse_runners, _table_of(one_or_many(_STRING)))
]
CustomAxes = Annotated[
    dict[str, tuple[str, ...]], ParsedBy(_parse_custom_axes, _table_of(one_or_many(SCALAR)))
]

# Axes.
OsAxis = Annotated[tuple[Os, ...], _axis_of(parse_os, {"enum": list(get_args(Os))})]
ArchAxis = Annotated[tuple[Arch, ...], _axis_of(parse_arch, {"enum": list(get_args(Arch))})]
LtAxis = Annotated[
    tuple[LtMode, ...], _axis_of(parse_lt, {"enum": [*get_args(LtMode), True, False]})
]
VersionAxis = Annotated[tuple[Version, ...], _axis_of(parse_version)]
TorchAxis = Annotated[tuple[torch_axis.TorchChoice, ...], _axis_of(parse_torch)]
PythonAxis = Annotated[tuple[str, ...], _axis_of(parse_python)]
CompilerAxis = Annotated[tuple[Compiler, ...], _axis_of(parse_host_compiler, _STRING)]
ToolchainAxis = Annotated[tuple[str, ...], _axis_of(parse_toolchain, _STRING)]
