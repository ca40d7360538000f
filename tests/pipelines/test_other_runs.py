"""The runs of the generated pipelines that are no plain release, and maintainers' own steps."""

import pytest

from helpers import CPU, append_to, git, replace_in

pytestmark = [pytest.mark.system, pytest.mark.slow]

THREE_CELLS = "axes = { n = [1, 2, 3] }\n"
N1, N2, N3 = (f"{CPU}-n{n}" for n in (1, 2, 3))
PUBLISH = 'publish = ["release", "index"]\n'
LOADS_ITS_PART = """
def test_part():
    import ctypes, importlib.util, os
    ctypes.CDLL(importlib.util.find_spec("part" + os.environ["PART"]).origin)
"""


def assert_built_and_gated(pipeline, *cells):
    pipeline.assert_green()
    assert pipeline.ran("build") == set(cells)
    assert pipeline.ran("smoke") == {f"{cell}-cpu" for cell in cells}
    assert f"The gate passes {len(cells)} chosen cell" in pipeline.logs["gate"]
    assert not {"release", "index"} & set(pipeline.results)


def test_a_pull_request_builds_its_subset(project, configure):
    configure(THREE_CELLS, PUBLISH + "[ci.pull-request]\nonly = { n = 2 }")
    assert_built_and_gated(project.open_pull_request(), N2)

    from_fork = project.open_pull_request(from_fork=True)
    from_fork.assert_green()
    assert from_fork.ran("build") == {N2}
    assert "gate" not in from_fork.results


def test_cells_on_demand(project, configure):
    configure(THREE_CELLS, PUBLISH)
    assert_built_and_gated(project.start_by_hand("*-n1, *n3"), N1, N3)

    mistyped = project.start_by_hand("*-n4; touch $HOME/x")
    assert (len(mistyped.failed), mistyped.ran("build")) == (1, set()), mistyped
    assert "*-n4;" in mistyped.logs[mistyped.failed.pop()]


def test_a_schedule_and_a_push_each_build_their_own_subset(project, configure):
    subsets = '[ci.schedule]\ncron = "17 3 * * *"\nonly = { n = 3 }\n[ci.push]\nonly = []'
    configure(THREE_CELLS, PUBLISH + subsets)
    assert_built_and_gated(project.start_on_schedule(), N3)

    pushed = project.push_branch()
    pushed.assert_green()
    assert set(pushed.results) == {"plan"}
    assert project.push_branch("topic") is None
    assert project.push_tag("experiment") is None


def test_a_pipeline_that_is_older_than_its_matrix_builds_nothing(project, configure):
    configure(THREE_CELLS)
    replace_in(project.clone / "gpuwheel.toml", "[1, 2, 3]", "[1, 2, 3, 4]")
    replace_in(project.clone / "gpuwheel.toml", "[ci]", "[ci]\npublish = 'release'")
    git(project.clone, "commit", "--all", "--message", "Release one more cell")
    pipeline = project.push_tag("v0.3")
    assert ("plan" in pipeline.failed, pipeline.ran("build")) == (True, set()), pipeline
    assert f"gpuwheel ci {project.service}" in pipeline.logs["plan"]


def test_own_steps_run_in_their_places_and_secrets_stay_hidden(project, configure):
    diary = project.runners.directory / "diary"
    places = ["before build", "after build", "after smoke", "before gate"]
    places += ["before publish", "after release", "after publish"]
    steps = ""
    for place in places:
        side, job = place.split()
        command = f"echo {place} $GREETING $(ls dist 2>/dev/null | grep -c whl) >> {diary}"
        steps += f"[[ci.steps]]\n{side} = '{job}'\nrun = '{command}'\n"
    settings = 'publish = "release"\nfree-disk = true\nsecrets = ["KEY"]\n'
    project.secrets["KEY"] = "a-secret-value"
    configure(ci=f'{settings}env = {{ GREETING = "it\'s $5" }}\n{steps}')
    pipeline = project.push_tag("v0.3")
    pipeline.assert_green()

    staged = {"before publish": 1, "after publish": 1}
    expected = [f"{place} it's $5 {staged.get(place, 0)}" for place in places]
    assert diary.read_text().splitlines() == expected
    assert not any("a-secret-value" in log for log in pipeline.logs.values())
    # Only GitHub's runners come with tools that can be deleted.
    calls = project.runners.sudo_calls
    assert bool(calls) == (project.service == "github")
    assert all(call.startswith("rm -rf /") for call in calls)


def test_a_bundle_that_lacks_a_cell_stops_no_other_cells_smoke_job(project, configure, tmp_path):
    # Each cell gets a library of its own, which the smoke tests load.
    part = 'Extension("part" + __import__("os").environ.get("PART", ""), ["tiny.c"])'
    replace_in(project.clone / "setup.py", "[extension]", f"[extension, {part}]")
    append_to(project.clone / "smoke/test_tiny.py", LOADS_ITS_PART)
    flag = tmp_path / "broken"
    flag.touch()
    cells = f"""
    axes = {{ n = [1, 2] }}
    [[override]]
    match = {{ n = 2 }}
    before-build = "test ! -e {flag}"
    [project.env]
    PART = "{{{{ n }}}}"
    [bundle]
    collect = "part*.so"
    env = {{ PART = "{{{{ n }}}}" }}
    """
    configure(cells, 'publish = "release"')
    pipeline = project.push_tag("v0.3")
    assert pipeline.results.get(f"smoke {N1}-cpu") == "success", pipeline
    assert not project.server.releases

    flag.unlink()
    # GitLab retries no job that has passed, so there only a new pipeline gives a whole bundle.
    again = {"github": project.run_failed_again, "gitlab": project.run_all_again}[project.service]
    again().assert_green()
    assert any("+" not in name for name in project.released_files("v0.3") if name.endswith(".whl"))
