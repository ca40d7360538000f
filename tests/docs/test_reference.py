"""The reference names everything that a user can type or meet, and its examples work."""

import doctest
import importlib
import re
from typing import get_args

import pytest

from gpuwheel.core import registry
from gpuwheel.core.errors import ErrorCode
from gpuwheel.core.findings import CODES
from handmade import HandmadeRelease
from manual import DOCS, ROOT, TUTORIAL, code_blocks, write_file

REFERENCE = DOCS / "reference"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
PAGES_WITH_TOML = [page for page in PAGES if "```toml" in page.read_text(encoding="utf-8")]
# The matrix's tables that have a page of their own.
PAGE_OF_TABLE = {
    "BundleTable": "bundles.md",
    "PrebuiltTable": "bundles.md",
    "ExternalTable": "external.md",
    "CiTable": "pipelines.md",
    "CiSubsetTable": "pipelines.md",
    "CiScheduleTable": "pipelines.md",
    "CiOverrideTable": "pipelines.md",
    "CiStepTable": "pipeline-steps.md",
    "IndexTable": "package-index.md",
    "PublishingTable": "publishing.md",
    "Recipe": "distros/index.md",
    "DistroTable": "distros/index.md",
}
ANY_BUILD_TABLE = '\n[[build]]\ncuda = "13.0"\ntargets = "8.0;9.0"\n'


def read(name):
    return (REFERENCE / name).read_text(encoding="utf-8")


def words_in_code(text):
    """Return the words that a page sets in code type."""
    spans = re.findall(r"`([^`\n]+)`", text)
    return set(re.findall(r"[\w-]+", " ".join(spans)))


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def create_tutorial_project(directory):
    for block in code_blocks(TUTORIAL):
        write_file(block, directory)


def test_every_command_has_a_section_with_exactly_its_flags(gpuwheel):
    commands = re.findall(r"^ {4}([a-z]+)\b", gpuwheel("--help").out, flags=re.MULTILINE)
    sections = {}
    for section in read("commands.md").split("\n## `")[1:]:
        command, _, text = section.partition("`")
        sections[command] = text
    assert sorted(sections) == sorted(commands)

    for command in commands:
        usage = gpuwheel(command, "--help").out
        option_lines = re.findall(r"^  (-\S.*?)(?:  |$)", usage, flags=re.MULTILINE)
        flags = flags_in(" ".join(option_lines)) - {"--help", "--json", "--debug"}
        documented = flags_in(sections[command].replace("recipe --build", ""))
        assert documented == flags, command


def test_the_finding_codes_are_exactly_those_of_the_tables():
    first_columns = re.findall(r"^\| (`.*?`) \|", read("findings.md"), flags=re.MULTILINE)
    assert words_in_code(" ".join(first_columns)) == {*CODES, *get_args(ErrorCode)}


def test_every_matrix_key_is_documented(gpuwheel):
    schema = gpuwheel("schema").json
    for name, table in {"the top level": schema, **schema["$defs"]}.items():
        documented = words_in_code(read(PAGE_OF_TABLE.get(name, "matrix.md")))
        # The key that names a back end or a distro is explained by that one's own page.
        documented |= {*registry.BACKENDS, *registry.DISTROS}
        assert set(table.get("properties", ())) <= documented, name


@pytest.mark.parametrize(
    ("directory", "names"),
    [
        ("backends", registry.BACKENDS),
        ("toolchains", registry.TOOLCHAINS),
        ("distros", registry.DISTROS),
    ],
)
def test_every_registered_kind_has_a_page(directory, names):
    pages = {page.stem for page in (REFERENCE / directory).glob("*.md")}
    assert pages >= set(names)


@pytest.mark.parametrize("page", PAGES_WITH_TOML, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_matrix_example_loads_and_plans(page, gpuwheel, tmp_path):
    create_tutorial_project(tmp_path)
    for block in code_blocks(page):
        if block.language != "toml":
            continue
        matrix = write_file(block, tmp_path)
        if matrix is None:
            matrix = tmp_path / "example.toml"
            matrix.write_text(as_whole_matrix(block.text), encoding="utf-8")
        if matrix.name != "pyproject.toml":
            result = gpuwheel("plan", "-m", matrix)
            assert result.status == 0, block.text + result.text


def as_whole_matrix(example):
    """Add the required keys that an example of one table leaves out."""
    if "schema = 1" not in example:
        example = "schema = 1\n" + example
    if "[[build]]" not in example:
        example += ANY_BUILD_TABLE
    return example


def test_every_public_name_is_documented():
    public_names = importlib.import_module("gpuwheel").__all__
    assert set(public_names) <= words_in_code(read("python-api.md"))


def test_the_python_api_examples_print_as_shown(tmp_path, monkeypatch):
    create_tutorial_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    release = HandmadeRelease(tmp_path / "gpuwheel.toml", name="saxpy")
    for cell_id in release.cells:
        release.build(cell_id)

    page = REFERENCE / "python-api.md"
    session = "\n".join(block.text for block in code_blocks(page) if block.language == "pycon")
    examples = doctest.DocTestParser().get_doctest(session, {}, page.name, str(page), 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert outcome.attempted > 0
    assert outcome.failed == 0


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"])
def test_links_outside_the_site_lead_to_files(name):
    """MkDocs checks the links within docs/."""
    text = (ROOT / name).read_text(encoding="utf-8")
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_the_files_that_the_contributing_guide_names_exist():
    text = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    paths = re.findall(r"`([\w.-]+/[\w./-]*)`", text)
    assert paths
    roots = [ROOT, ROOT / "src/gpuwheel"]
    missing = {path for path in paths if not any((root / path).exists() for root in roots)}
    assert missing <= {"site/"}  # `nox -s docs` makes it.
