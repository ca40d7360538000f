"""Versions, URLs, requirements and summaries, each by itself."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from identify.vendor.licenses import LICENSES
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuwheel.distros import spelling
from gpuwheel.distros.names import PackageNames
from gpuwheel.distros.sources.license_texts import licenses_of_file
from gpuwheel.distros.sources.requirements import dependencies_of
from gpuwheel.distros.sources.upstream import typed_source
from gpuwheel.distros.sources.versions import (
    VersionedText,
    parse_archive_name,
    parse_version,
    snapshot_version,
)

QUICK = settings(max_examples=40)
RELEASES = st.lists(st.integers(0, 30), min_size=2, max_size=4).map(
    lambda numbers: ".".join(map(str, numbers))
)
VERSIONS = st.builds(
    str.__add__, RELEASES, st.sampled_from(["", "rc1", "-rc.2", ".post1", ".dev0", "b3"])
)
NAMES = st.sampled_from(["hum", "whisper.cpp", "causal-conv1d", "sam2", "py_hum", "exllamav2"])


@QUICK
@given(NAMES, st.sampled_from(["", "v", "b"]), VERSIONS)
def test_name_of_an_archive_splits_into_what_it_was_made_of(name, prefix, version):
    parsed = parse_archive_name(f"{name}-{prefix}{version}")
    assert (parsed.project, parsed.version.prefix) == (name, prefix)
    assert (parsed.version.text, parsed.version.version) == (version, Version(version))


@QUICK
@given(st.text("0123456789abvrc.-_+!g ", max_size=14))
def test_any_text_is_a_version_or_is_not(text):
    parsed = parse_version(text)
    assert parsed is None or str(parsed) == text.strip()


@QUICK
@given(st.text("0123456789v./-a", max_size=20), VERSIONS | st.sampled_from(["1", "49"]))
def test_symbols_give_back_the_text(text, version):
    assert str(VersionedText.find(text + version + text, version)) == text + version + text


@QUICK
@given(NAMES, VERSIONS, VERSIONS)
def test_literal_url_becomes_that_of_the_next_version(name, version, later):
    url = f"https://10.1.example.org/{name}/v{{0}}/{name}-{{0}}.tar.gz"
    source = typed_source(url.format(version), parse_version(version), "", name)
    assert source.spell(later) == url.format(later)


@QUICK
@given(RELEASES)
def test_snapshot_sorts_beside_its_release(release):
    after = snapshot_version(Version(release), "20260131", "a" * 40)
    before = snapshot_version(Version(f"{release}.dev0"), "20260131", "a" * 40)
    assert before < Version(release) < after < Version(f"{release}.1")
    spelt = spelling.version_with_tildes(after, post_marker="", snapshot="+git{date}.{commit}")
    assert spelt == f"{release}+git20260131.aaaaaaa"


@QUICK
@given(
    st.lists(st.tuples(st.sampled_from([">=", ">", "<", "<=", "!=", "~="]), RELEASES), max_size=3),
    RELEASES,
)
def test_bounds_allow_what_the_requirement_does(clauses, version):
    requirements = [Requirement(f"x{operator}{release}") for operator, release in clauses]
    (dependency,) = dependencies_of([Requirement("X"), *requirements])
    bounds = SpecifierSet(",".join(f"{each.operator}{each.version}" for each in dependency.bounds))
    assert (version in bounds) == all(version in each.specifier for each in requirements)


def test_requirements_in_a_distros_terms():
    texts = [
        "numpy==2.1.3",
        "scipy==1.*",
        "tomli; python_version < '3.11'",
        "pytest; extra == 'test'",
        "colorama; os_name == 'nt'",
        "nvidia-cublas-cu12",
        "triton>=3",
        "nvidia-ml-py",
        "cmake>=3.26",
    ]
    names = PackageNames("deb", {})
    found = [
        (
            each.project,
            [f"{b.operator}{b.version}" for b in each.bounds],
            each.pythons,
            each.is_tool,
        )
        for each in names.python_dependencies(map(Requirement, texts))
    ]
    assert found == [
        ("numpy", [">=2.1.3"], None, False),
        ("scipy", [">=1", "<2"], None, False),
        ("tomli", [], ("3.10",), False),
        ("nvidia-ml-py", [], None, False),
        ("cmake", [">=3.26"], None, True),
    ]


@pytest.mark.parametrize(
    ("summary", "short"),
    [
        ("Hums tunes", "Hums tunes"),
        ("Hums tunes (of any length) on a graphics card", "Hums tunes on a graphics card"),
        ("Hums all known tunes. Also whistles them on demand", "Hums all known tunes"),
        ("Kernels for humming with support for many of the tunes", "Kernels for humming"),
        (
            "A library designed for humming tunes on graphics cards",
            "A library designed for humming tunes",
        ),
        ("x" * 50, "x" * 40),
    ],
)
def test_summary_ends_with_a_phrase(summary, short):
    assert spelling.shortened(summary, 40) == short


def test_no_standard_text_is_taken_for_another_licence(tmp_path):
    unknown = []
    for name, text in LICENSES:
        (tmp_path / name).write_text(text)
        found = [each.spdx.removesuffix("-only") for each in licenses_of_file(tmp_path / name)]
        if found != [name]:
            unknown.append((name, found))
    assert unknown == []
