import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from gpuwheel.release.publishing.tags import ReleaseTag, check_tag

VERSIONS = st.builds(
    lambda numbers, suffix: ".".join(map(str, numbers)) + suffix,
    st.lists(st.integers(0, 30), min_size=2, max_size=4),
    st.sampled_from(["", "", "a1", "rc2", "-rc.1", "-beta.3", ".post1", ".dev4", "rc1.dev2"]),
)


@pytest.mark.parametrize(
    ("name", "prefix", "version"),
    [
        ("v2", "", "2"),
        ("release-2", "release-", "2"),
        ("V1.0", "", "1.0"),
        ("v2.8.3.post1", "", "2.8.3.post1"),
        ("v0.3.4-cu121", "", "0.3.4"),
        ("v1.0+cu130", "", "1.0"),
        ("cuda-12-v1.0", "cuda-12-", "1.0"),
        ("mylib1.2.3", "mylib", "1.2.3"),
        ("nightly", "nightly", None),
    ],
)
def test_the_version_in_a_tag(name, prefix, version):
    assert ReleaseTag.parse(name) == ReleaseTag(name, prefix, version and Version(version))


@given(st.sampled_from(["", "v", "release-", "my-lib2/v", "py3_"]), VERSIONS, VERSIONS)
def test_a_tag_matches_its_own_version_and_no_other(prefix, version, other):
    tag = ReleaseTag.parse(prefix + version)
    assert tag.is_prerelease == Version(version).is_prerelease
    assert bool(check_tag(tag, {Version(other)})) == (Version(other) != Version(version))


@given(st.lists(VERSIONS, min_size=1, max_size=6))
def test_in_any_order_the_highest_final_version_ends_up_latest(versions):
    published = ["other-v99.0"]
    latest = None
    for version in versions:
        tag = ReleaseTag.parse(f"v{version}")
        if not tag.is_prerelease and not tag.highest_above(published):
            latest = tag.version
        published.append(tag.name)
    finals = [version for version in map(Version, versions) if not version.is_prerelease]
    assert latest == max(finals, default=None)


@given(st.text(max_size=20))
def test_any_text_is_a_tag(name):
    assert ReleaseTag.parse(name).name == name


def test_a_tag_that_cannot_be_compared_is_noted():
    (finding,) = check_tag(ReleaseTag.parse("nightly"), {Version("1.0")})
    assert (finding.severity, finding.code) == ("note", "not-judged")
