"""What must hold for every registered distro. A new one is tested here with no change."""

import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from gpuwheel import distros
from gpuwheel.core import registry
from gpuwheel.distros.base import PackageBuild
from gpuwheel.distros.names import PackageNames
from gpuwheel.distros.recipes import prepare_recipe
from gpuwheel.distros.templating import render_recipe
from gpuwheel.matrix.load import load_matrix
from gpuwheel.smoke.carried import STANDALONE_RUNNER, standalone_files
from gpuwheel.wheelhouse.build_systems import BuildSystem
from helpers import append_to, replace_in, run

SMOKE_TEST = "def test_cell(gpuwheel_cell):\n    assert gpuwheel_cell.backend == 'cpu'\n"
BLOCKS = {
    "cpu": "[[build]]\ncpu = true\n",
    "cuda": "[[build]]\ncuda = '13.0'\ntargets = '8.0'\n",
    "rocm": "[[build]]\nrocm = '6.4'\ntoolchain = 'debian:sid'\ntargets = 'gfx90a'\n",
}


@pytest.fixture(params=registry.DISTROS)
def distro(request):
    return distros.get(request.param)


@pytest.fixture
def matrix(write_recipe_matrix, tmp_path):
    """Write a small Python project with a smoke test and a patch, and give its matrix."""
    (tmp_path / "setup.py").touch()
    (tmp_path / "smoke").mkdir()
    (tmp_path / "smoke/test_small.py").write_text(SMOKE_TEST)
    (tmp_path / "fix.patch").write_text("a patch\n")
    return write_recipe_matrix(
        f"[project]\nsmoke = 'smoke'\n{BLOCKS['cpu']}",
        name='"small"',
        version='"1.0rc1"',
        patches='"fix.patch"',
    )


def written_file(name):
    (path,) = Path("recipes").rglob(name)
    return path


def test_it_is_what_it_is_registered_as():
    for name in registry.DISTROS:
        distro = distros.get(name)
        assert distro.name == name
        assert "cpu" in distro.backends
        assert set(distro.backends) <= set(registry.BACKENDS)
    with pytest.raises(LookupError, match="no distro"):
        distros.get("base")


def test_different_versions_are_spelt_differently(distro):
    texts = ["1.0.dev0", "1.0a0", "1.0rc1", "1.0", "1.0.post1", "1.0.1"]
    assert len({distro.spell_version(Version(text)) for text in texts}) == len(texts)


def test_python_requirements_get_names_that_a_project_can_replace(distro):
    requirements = [Requirement("Some_Name>=2"), Requirement("other; os_name == 'nt'")]
    (name,) = PackageNames(distro.name, {}).python(requirements)
    assert "some-name" in name
    assert PackageNames(distro.name, {"python:some-name": ["x"]}).python(requirements) == ["x"]


def test_recipe_is_written_whole_and_then_checks_as_current(gpuwheel, distro, matrix):
    assert gpuwheel("recipe", distro.name, "--check").status == 1
    assert not Path("recipes").exists()

    result = gpuwheel("recipe", distro.name, "--json")
    assert result.status == 0, result.text
    on_disk = {path for path in Path("recipes").rglob("*") if path.is_file()}
    listed = {Path(name) for name in result.json["files"]}
    unlisted = {path.name for path in on_disk - listed}
    assert listed <= on_disk
    assert unlisted == {".gitignore", f"base-{distro.name}.json"}
    assert written_file("fix.patch").read_text() == "a patch\n"
    assert gpuwheel("recipe", distro.name, "--check").status == 0


def test_smoke_runner_is_a_copy_that_needs_no_gpuwheel(gpuwheel, distro, matrix, monkeypatch):
    gpuwheel("recipe", distro.name)
    script = written_file(STANDALONE_RUNNER)
    for name, original in standalone_files().items():
        assert script.with_name(name).read_bytes() == original.read_bytes()

    Path("hidden").mkdir()
    Path("hidden/gpuwheel.py").write_text("raise ImportError('a distro has no gpuwheel')\n")
    monkeypatch.setenv("PYTHONPATH", str(Path("hidden").absolute()))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    assert "CPU: passed" in run(sys.executable, "-B", script, "--backend=cpu", "--lt=off", "smoke")


def test_smoke_runner_may_be_absent_if_the_gitignore_names_it(gpuwheel, distro, matrix):
    gpuwheel("recipe", distro.name)
    script = written_file(STANDALONE_RUNNER)
    script.unlink()
    result = gpuwheel("recipe", distro.name, "--check", "--json")
    assert [finding["path"] for finding in result.findings("error")] == [str(script)]

    append_to(Path("recipes", distro.name, ".gitignore"), "gpuwheel_smoke*.py\n*.patch")
    assert gpuwheel("recipe", distro.name, "--check").status == 0
    script.write_text("An older runner")
    assert gpuwheel("recipe", distro.name, "--check").status == 1
    script.unlink()
    written_file("fix.patch").unlink()
    assert gpuwheel("recipe", distro.name, "--check").status == 1


def test_back_end_that_the_templates_lack_is_refused(gpuwheel, distro, matrix, monkeypatch):
    monkeypatch.setattr(type(distro), "backends", ("cpu",))
    append_to(matrix, BLOCKS["cuda"])
    result = gpuwheel("recipe", distro.name)
    assert result.status == 2
    assert "cannot build linux-x86_64-cu130" in result.err

    remedy = 'cells = { backend = ["cpu"] }'
    assert remedy in result.err
    replace_in(matrix, "[recipe]", f"[recipe]\n{remedy}")
    assert gpuwheel("recipe", distro.name).status == 0


def test_every_back_end_has_scripts_that_a_shell_can_parse(distro, matrix, tmp_path):
    for backend in ("cuda", "rocm"):
        if backend in distro.backends:
            append_to(matrix, BLOCKS[backend])
    loaded = load_matrix(matrix)
    systems = [BuildSystem.OWN] if distro.is_native_to_debian else list(BuildSystem)

    with prepare_recipe(
        loaded, distro, tmp_path / "recipe", release=None, wheelhouse=tmp_path / "wheelhouse"
    ) as recipe:
        files = render_recipe(recipe)
        for system in systems:
            scripts = set()
            for cell in loaded.cells:
                assert distro.default_image(cell)
                build = PackageBuild(recipe=recipe, files=files, cell=cell, system=system)
                run(
                    "sh",
                    "-n",
                    input="\n".join(layer.script for layer in distro.image_layers(build)),
                )
                run("bash", "-n", input=distro.build_script(build))
                scripts.add(distro.build_script(build))
            assert len(scripts) == len(loaded.cells), "each back end must set its own switches"


def test_source_archive_is_not_installable(distro):
    assert not distro.is_installable(Path("small-1.0.tar.xz"))
