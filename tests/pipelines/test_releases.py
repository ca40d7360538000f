"""From a tag to the user's pip, by the generated pipelines, for a project that compiles at once."""

import pytest
from pipelines.hosting import pip_install

from helpers import CPU, commit_all, replace_in, run

pytestmark = pytest.mark.system

EVERYWHERE = 'publish = ["release", "index", "pypi"]'
# PyPI takes no label, so the first cell has none.
TWO_CELLS = """
axes = { n = [1, 2] }
[[override]]
match = { n = 1 }
label = ""
"""
FIRST, SECOND = f"{CPU}-n1", f"{CPU}-n2"
SDIST = "tiny-0.3.tar.gz"


def wheel(version="0.3"):
    return f"tiny-{version}-cp312-cp312-manylinux_2_28_x86_64.whl"


def distributions(files):
    return {name for name in files if name.endswith((".whl", ".tar.gz"))}


def installed_version(project, directory, *args):
    """Install the project as a user would, and use it."""
    python = pip_install(project, directory, *args, "tiny")
    script = "import importlib.metadata as m, tiny; print(tiny.twice(21), m.version('tiny'))"
    result, version = run(python, "-c", script).split()
    assert result == "42"
    return version


def our_index(project, folder):
    return f"--index-url={project.server.pages_url}/whl/{folder}/"


def breaks_while_there_is(flag):
    """Return an override by which the second cell's build fails as long as a file exists."""
    return f'[[override]]\nmatch = {{ n = 2 }}\nbefore-build = "test ! -e {flag}"\n'


def test_a_tag_is_published_everywhere_and_pip_installs_it(project, configure, tmp_path):
    configure("[wheel]\nlabel = ''", EVERYWHERE)
    pipeline = project.push_tag("v0.3")
    pipeline.assert_green()
    assert (pipeline.ran("build"), pipeline.ran("smoke")) == ({CPU}, {f"{CPU}-cpu"})

    released = project.released_files("v0.3")
    assert project.pypi.files == {name: released[name] for name in (wheel(), SDIST)}
    assert project.server.latest == "v0.3"
    assert installed_version(project, tmp_path / "ours", our_index(project, "cpu")) == "0.3"
    pypi = f"--index-url={project.pypi.simple_url}"
    assert installed_version(project, tmp_path / "pypi", pypi) == "0.3"
    assert project.runners.sudo_calls == []


@pytest.mark.slow
def test_a_failed_cell_stops_the_release_but_no_other_cell(project, configure, tmp_path):
    flag = tmp_path / "broken"
    flag.touch()
    configure(TWO_CELLS + breaks_while_there_is(flag), EVERYWHERE)
    pipeline = project.push_tag("v0.3")
    assert pipeline.results[f"smoke {FIRST}-cpu"] == "success", pipeline
    # Some job that is named for the release is red, and says why.
    says_so = {"github": "outcome", "gitlab": "release"}[project.service]
    assert {f"build {SECOND}", "gate", says_so} <= pipeline.failed
    assert "not publish" in pipeline.logs[says_so].lower()
    assert "artifact-missing" in pipeline.logs["gate"]
    assert "source-" not in pipeline.logs["gate"]
    assert (len(project.server.releases), project.pypi.files) == (0, {})

    flag.unlink()
    again = project.run_failed_again()
    again.assert_green()
    assert "plan" not in again.results
    assert distributions(project.released_files("v0.3")) == {wheel(), wheel("0.3+cpu.n2"), SDIST}
    assert set(project.pypi.files) == {wheel(), SDIST}


@pytest.mark.slow
def test_a_failed_job_that_the_gate_waives_does_not_skip_publishing(project, configure):
    waiver = '[[waive]]\ncode = "evidence-missing"\nmatch = { n = 2 }\nreason = "It has no runner"'
    lost_runner = '[[ci.steps]]\nbefore = "smoke"\nmatch = { n = 2 }\nrun = "exit 1"'
    configure(TWO_CELLS + waiver, f'publish = "release"\n{lost_runner}')
    pipeline = project.push_tag("v0.3")
    assert pipeline.failed == {f"smoke {SECOND}-cpu"}, pipeline
    assert distributions(project.released_files("v0.3")) == {wheel(), wheel("0.3+cpu.n2"), SDIST}


@pytest.mark.slow
def test_publishing_goes_on_where_it_failed_and_a_second_run_changes_nothing(
    project, configure, tmp_path
):
    project.server.immutable = True
    configure(TWO_CELLS, EVERYWHERE)

    project.server.fail(matching=r"^(POST|PUT) .*\.tar\.gz", times=None)
    pipeline = project.push_tag("v0.3")
    assert pipeline.results["gate"] == "success", pipeline
    assert ("release" in pipeline.failed, project.pypi.files) == (True, {})

    project.server.heal()
    project.pypi.fail("lost-reply", matching="POST /legacy")
    project.pypi.fail(matching="POST /legacy", times=None)
    pipeline = project.run_failed_again()
    assert pipeline.failed - {"outcome"} == {"pypi"}, pipeline
    assert len(project.pypi.files) == 1

    project.pypi.heal()
    project.run_failed_again().assert_green()
    released = project.released_files("v0.3")
    assert distributions(released) == {wheel(), wheel("0.3+cpu.n2"), SDIST}
    on_pypi = dict(project.pypi.files)
    assert set(on_pypi) == {wheel(), SDIST}
    site = dict(project.server.site)

    # This builds and tests every cell anew.
    project.run_all_again().assert_green()
    assert len(project.server.releases) == 1
    for name in distributions(released):
        assert project.released_files("v0.3")[name] == released[name]
    assert (project.pypi.files, project.server.site) == (on_pypi, site)
    index = our_index(project, "cpu.n2")
    assert installed_version(project, tmp_path / "user", index) == "0.3+cpu.n2"


@pytest.mark.slow
def test_a_pre_release_is_only_for_those_who_ask(project, configure, tmp_path):
    configure(ci='publish = ["release", "index"]')
    project.push_tag("v0.3").assert_green()
    replace_in(project.clone / "setup.py", '"0.3"', '"0.4rc1"')
    commit_all(project.clone)
    project.push_tag("v0.4rc1").assert_green()

    assert wheel("0.4rc1+cpu") in project.released_files("v0.4rc1")
    assert project.server.latest == "v0.3"
    index = our_index(project, "cpu")
    assert installed_version(project, tmp_path / "usual", index) == "0.3+cpu"
    assert installed_version(project, tmp_path / "eager", index, "--pre") == "0.4rc1+cpu"


@pytest.mark.slow
def test_a_version_that_comes_from_the_tag(project, configure):
    describe = 'check_output(["git", "describe", "--tags"], text=True).strip()[1:]'
    replace_in(project.clone / "setup.py", '"0.3"', f'__import__("subprocess").{describe}')
    configure("[[override]]\nmatch = { backend = 'cpu' }\ngit = true", 'publish = "release"')
    project.push_tag("v1.5").assert_green()
    assert wheel("1.5+cpu") in project.released_files("v1.5")


@pytest.mark.slow
def test_plain_pip_gets_the_wheel_through_the_selector_on_pypi(project, configure, tmp_path):
    url = f"{project.server.pages_url}/whl"
    configure(f'[index]\nurl = "{url}"\nselector = true', EVERYWHERE)
    project.push_tag("v0.3").assert_green()
    assert set(project.pypi.files) == {SDIST}
    assert project.pypi.files[SDIST] != project.released_files("v0.3")[SDIST]

    before = len(project.server.requests)
    project.runners.variables["GPUWHEEL_INSTALL_GPU"] = "none"
    pypi = f"--index-url={project.pypi.simple_url}"
    # pip takes no local version from an sdist, so the selector drops it.
    assert installed_version(project, tmp_path / "user", pypi) == "0.3"
    assert any(path.endswith(wheel("0.3+cpu")) for _, path in project.server.requests[before:])


@pytest.fixture(scope="session")
def _with_setuptools(locked_tiny, tmp_path_factory):
    _project, index = locked_tiny
    index.add_from_pypi(tmp_path_factory.mktemp("wheels"), "setuptools", "wheel")


@pytest.mark.slow
@pytest.mark.usefixtures("_with_setuptools")
def test_an_external_wheel_is_published_with_the_rest(project, configure, tmp_path):
    source = project.clone / "pure"
    source.mkdir()
    (source / "pyproject.toml").write_text('[project]\nname = "tiny"\nversion = "0.3"\n')
    (source / "tiny.py").write_text("def twice(number):\n    return 2 * number\n")
    external = """
    [[external]]
    id = "pure"
    command = "pip wheel --wheel-dir made ./pure"
    files = "made/*.whl"
    test = "python -c 'import tiny'"
    """
    configure(external, EVERYWHERE)
    pipeline = project.push_tag("v0.3")
    pipeline.assert_green()
    assert pipeline.ran("build") == {CPU, "pure"}

    pure = "tiny-0.3-py3-none-any.whl"
    assert distributions(project.released_files("v0.3")) == {wheel("0.3+cpu"), pure, SDIST}
    assert set(project.pypi.files) == {pure, SDIST}
    assert installed_version(project, tmp_path / "user", our_index(project, "pure")) == "0.3"
