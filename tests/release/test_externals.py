"""Wheels that were built elsewhere, from the matrix through `build` to the gate and the report."""

import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

import gpuwheel as api
from gpuwheel.build.externals import ExternalOptions, build_externals
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import sha256_of
from gpuwheel.core.findings import has_errors
from gpuwheel.matrix.load import load_matrix
from gpuwheel.release.gate import judge, open_checkout
from gpuwheel.release.publishing.files import going_to, release_files
from gpuwheel.wheelhouse.directories import Wheelhouse
from handmade import HandmadeRelease, foreign_wheel, library, mach_o
from helpers import CPU, append_to, commit_all, replace_in

MATRIX = Path("gpuwheel.toml")
BASE = """\
schema = 1
[[build]]
cpu = true
"""
MACOS = """
[[external]]
id = "macos"
files = "dist/*macosx*.whl"
tags = "cp3{12,13}-*-macosx_*_arm64"
"""
PURE = "demo-1.0-py3-none-any"
# It stands in for a build: it copies a wheel that is not in the project.
COMMAND = """
[[external]]
id = "pure"
files = "out/*"
command = ['mkdir out', 'cp "$FROM"/*.whl out', 'touch out/demo-1.0.tar.gz']
"""


def macos_wheel(python, version="1.0", project="demo", **options):
    files = {f"demo/_c.cpython-{python}-darwin.so": mach_o()}
    name = f"{project}-{version}-cp{python}-cp{python}-macosx_11_0_arm64"
    return foreign_wheel("dist", name, files, **options)


def errors(result):
    return {(finding["code"], finding.get("cell")) for finding in result.findings("error")}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A committed project with two macOS wheels in dist/, which git does not ignore."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("pyproject.toml").write_text('[project]\nname = "demo"\nversion = "1.0"\n')
    Path("demo.py").write_text("")
    MATRIX.write_text(BASE + MACOS)
    commit_all(Path())
    macos_wheel("312")
    macos_wheel("313")


@pytest.fixture
def configure():
    """Replace the externals, and commit that with no wheel."""

    def write(text):
        shutil.rmtree("dist", ignore_errors=True)
        MATRIX.write_text(BASE + text)
        commit_all(Path())

    return write


@pytest.fixture
def made(tmp_path, monkeypatch):
    """The directory from which COMMAND takes its wheels. uv finds a stand-in for pip, offline."""
    links = tmp_path / "links"
    for name in ("pip", "setuptools", "wheel"):
        foreign_wheel(links, f"{name}-99-py3-none-any", {f"{name}.py": b""})
    (tmp_path / "uv.toml").write_text(f"no-index = true\nfind-links = ['{links}']\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("FROM", str(tmp_path / "made"))
    foreign_wheel(tmp_path / "made", PURE, {"demo.py": b"ANSWER = 42\n"})
    return tmp_path / "made"


@pytest.fixture
def admit(gpuwheel):
    return lambda only="macos", *args: gpuwheel("build", "--json", "--only", only, *args)


def build_cell(**options):
    house = HandmadeRelease(MATRIX, **options)
    house.build(CPU)
    house.add_evidence(CPU)
    return house


def test_axes_give_one_external_each(gpuwheel, configure):
    configure("""
[[external]]
id = "macos"
files = "dist/*.whl"
python = ["3.9", "3.12"]
torch = ["2.8", "2.9"]
axes = { cpu-kind = ["arm64", "x86_64"] }
os = "macos"
label = "Torch{{ torch }}"
tags = "*-macosx_*_{{ cpu_kind }}"
[[exclude]]
external = "macos"
cpu-kind = "x86_64"
torch = ">=2.9"
[[waive]]
code = "library-missing"
match = { os = "macos" }
reason = "Users have Homebrew."
""")
    result = gpuwheel("plan", "--json", "--only=macos")
    assert (result.json["cells"], result.findings("warning")) == ([], [])
    externals = {external["id"]: external for external in result.json["externals"]}
    # PyTorch 2.9 has no Python 3.9.
    assert list(externals) == [
        "macos-torch2.8-arm64-cp39",
        "macos-torch2.8-x86_64-cp39",
        "macos-torch2.8-arm64-cp312",
        "macos-torch2.8-x86_64-cp312",
        "macos-torch2.9-arm64-cp312",
    ]
    last = externals["macos-torch2.9-arm64-cp312"]
    assert (last["label"], last["folder"]) == ("torch2.9", "torch2.9")
    assert last["tags"] == ["*-macosx_*_arm64"]
    assert [external.id for external in api.plan().externals] == list(externals)
    assert "macos-torch2.9-arm64-cp312" in gpuwheel("plan").out


def test_plan_warns_of_wheels_that_would_share_a_name_or_go_nowhere(gpuwheel, configure):
    configure(MACOS + 'torch = ["2.8", "2.9"]\nlabel = "metal"\n[ci]\npublish = "pypi"\n')
    codes = {found["code"] for found in gpuwheel("plan", "--json", "--only=macos").findings()}
    assert codes >= {"wheel-name-shared", "file-skipped"}


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ('id = "sdist"\nfiles = "x"', "is taken"),
        (f'id = "{CPU}"\nfiles = "x"', "is taken"),
        ('id = "../up"\nfiles = "x"', "cannot be an id"),
        ('id = "a"', "'files' is missing"),
        ('id = "a"\nfiles = []', "no pattern"),
        ('id = "a"\nfiles = "{{ cuda }}"', "unknown name 'cuda'"),
        ('id = "a"\nfiles = "x"\nfolder = "../up"', "cannot be a folder"),
        ('id = "a"\nfiles = "x"\naxes = { os = ["a"] }', "built-in key"),
        ('id = "a"\nfiles = "x"\npython = "3.9"\ntorch = "2.9"', "not 3.9"),
        ('id = "a"\nfiles = "x"\ntest-requires = "pytest"', "has no `test`"),
    ],
)
def test_a_mistake_in_the_block_is_named_with_its_line(block, words):
    MATRIX.write_text(f"{BASE}[[external]]\n{block}\n")
    with pytest.raises(InputError, match=words) as raised:
        load_matrix(MATRIX)
    assert raised.value.where.line > BASE.count("\n")


def test_wheels_are_admitted_gated_and_staged_unchanged(gpuwheel, admit):
    assert admit().json["externals"][0]["status"] == "admitted"
    build_cell()
    result = gpuwheel("gate", "--json", "--stage", "staged")
    assert (result.status, result.findings("warning")) == (0, [])
    (external,) = result.json["externals"]
    assert (external["status"], len(external["wheels"])) == ("admitted", 2)
    assert "admits 2 wheels built elsewhere, 2 not shown to work" in result.text
    for wheel in Path("dist").iterdir():
        assert Path("staged", wheel.name).read_bytes() == wheel.read_bytes()
    # Neither the originals nor the staged copies count as a change to the source.
    assert gpuwheel("gate").status == 0
    assert gpuwheel("audit", "wheelhouse", "--only=macos").status == 0

    assert gpuwheel("report", "--only=macos").status == 0
    for name in ("report.md", "report.html"):
        text = Path("wheelhouse", name).read_text()
        assert "Built elsewhere" in text
        assert "not tested" in text
    assert "pass" not in Path("wheelhouse/report.md").read_text()


def test_wheelhouses_of_several_jobs_are_merged_by_copying(gpuwheel, admit, tmp_path):
    Path("left-over-from-the-build.o").write_text("")
    assert admit("macos", "--out", tmp_path / "job").status == 0
    shutil.rmtree("dist")
    Path("left-over-from-the-build.o").unlink()
    build_cell()
    assert errors(gpuwheel("gate", "--json")) == {("artifact-missing", "macos")}
    shutil.copytree(tmp_path / "job", "wheelhouse", dirs_exist_ok=True)
    assert gpuwheel("gate", "--commit", "HEAD").status == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"python": "311"}, "matches none of `tags`"),
        ({"python": "312", "version": "0.9"}, "not of the release's version, 1.0"),
        ({"python": "312", "version": "1.0+metal"}, "the local version +metal"),
        ({"python": "312", "project": "other"}, "is not a wheel of demo"),
    ],
)
def test_an_unexpected_wheel_replaces_the_good_ones_by_a_refusal(gpuwheel, admit, options, words):
    assert admit().status == 0
    macos_wheel(**options)
    assert words in admit().message("wheel-unexpected")
    result = gpuwheel("gate", "--json", "--only=macos")
    assert "refused with wheel-unexpected" in result.message("artifact-missing")
    assert len(list(Path("dist").iterdir())) == 3


def test_a_lost_wheel_is_noticed_and_can_be_waived(gpuwheel, admit):
    macos_wheel("313").unlink()
    assert "cp313-*-macosx_*_arm64" in admit().message("artifact-missing")
    append_to(MATRIX, '[[waive]]\ncode = "artifact-missing"\nmatch.id = "macos"\nreason = "Late"\n')
    assert admit().status == 0
    assert gpuwheel("gate", "--json", "--only=macos").json["externals"][0]["status"] == "waived"


@pytest.mark.parametrize(
    ("python", "requirement", "words"),
    [
        ("313", "torch>=2", "cannot be installed on Python 3.12"),
        ("312", "torch==2.8.*", "requires torch==2.8.*"),
        ("312", "torch==2.9.1+cpu", None),
    ],
)
def test_a_wheel_must_suit_its_axes(admit, configure, python, requirement, words):
    configure('[[external]]\nid = "macos"\nfiles = "dist/*"\npython = "3.12"\ntorch = "2.9"\n')
    macos_wheel(python, metadata=f"Requires-Dist: {requirement}\n")
    result = admit()
    assert words in result.message("wheel-unexpected") if words else result.status == 0


@pytest.mark.parametrize("damage", ["changed", "gone", "other kind", "other id", "rehashed"])
def test_no_waiver_releases_a_damaged_wheel(gpuwheel, admit, damage):
    append_to(MATRIX, '[[waive]]\ncode = "artifact-missing"\nreason = "None"\n')
    admit()
    record_path = Path("wheelhouse/macos/build.json")
    record = json.loads(record_path.read_text())
    (name,) = record["parts"]
    wheel = record_path.with_name(name)
    if damage == "gone":
        wheel.unlink()
    elif damage == "other kind":
        record["kind"] = "sdist"
    elif damage == "other id":
        record["cell"]["id"] = "pure"
    else:
        shutil.copy(macos_wheel("313", after_record={"evil.py": b""}), wheel)
    if damage == "rehashed":
        record["parts"][name] = sha256_of(wheel)
    record_path.write_text(json.dumps(record))
    result = gpuwheel("gate", "--json", "--only=macos")
    assert (result.status, result.json["externals"][0]["wheels"]) == (1, [])


def test_stale_wheels_are_refused_and_not_readmitted_in_silence(gpuwheel, admit):
    admit()
    Path("demo.py").write_text("CHANGED = True\n")
    assert "differs in demo.py" in gpuwheel("gate", "--json", "--only=macos").text
    assert gpuwheel("gate", "--only=macos", "--commit=HEAD").status == 0

    matrix = load_matrix(MATRIX)
    unasked = ExternalOptions(were_named=False)
    house = Wheelhouse(Path("wheelhouse"))
    (result,) = build_externals(matrix, matrix.externals, house, unasked, mock.Mock())
    assert (result.status, has_errors(result.findings)) == ("not-buildable", False)

    assert "admitted again" in admit().message("source-unverified")
    result = gpuwheel("gate", "--json", "--only=macos")
    assert "uncommitted changes to demo.py" in result.message("source-mismatch")
    assert "admitted again" in result.findings("warning")[0]["message"]


def test_the_cells_give_the_version_where_the_project_states_none(gpuwheel, admit):
    replace_in(Path("pyproject.toml"), 'version = "1.0"', 'dynamic = ["version"]')
    commit_all(Path())
    assert admit().status == 0
    alone = gpuwheel("gate", "--json", "--only=macos")
    assert "release's version" in alone.findings("warning")[0]["message"]
    build_cell(version="2.0")
    assert errors(gpuwheel("gate", "--json")) == {("wheel-unexpected", "macos")}


def test_a_gitlab_job_is_warned_of_wheels_that_it_cannot_hand_on(admit, monkeypatch):
    append_to(MATRIX, '[publishing]\nmax-job-artifacts = "1 kB"\n')
    monkeypatch.delenv("GITLAB_CI", raising=False)
    assert "size-limit" not in admit().codes()
    monkeypatch.setenv("GITLAB_CI", "true")
    assert admit().codes("warning") == {"size-limit"}


def test_the_index_lists_the_wheels_in_their_own_folder(gpuwheel, admit):
    admit()
    build_cell()
    assert gpuwheel("index", "--dest=site").status == 0
    for wheel in Path("dist").iterdir():
        assert Path("site/macos/demo", wheel.name).read_bytes() == wheel.read_bytes()
        assert wheel.name not in Path("site/cpu/demo/index.html").read_text()


def test_two_wheels_of_one_name_are_refused(gpuwheel, admit):
    append_to(MATRIX, MACOS.replace('"macos"', '"macos-again"'))
    assert admit("macos*").status == 0
    result = gpuwheel("gate", "--json", "--only=macos*")
    assert ("wheel-name-shared", "macos-again") in errors(result)


@pytest.mark.parametrize(
    ("name", "settings", "is_shadowed"),
    [
        (PURE, 'folder = "cpu"', False),
        ("demo-1.0+pure-py3-none-any", 'folder = "cpu"\nlabel = "pure"', True),
        ("demo-1.0+pure-py3-none-any", 'label = "pure"', False),
        ("demo-1.0-py3-none-manylinux_2_28_x86_64", 'folder = "cpu"', True),
        ("demo-1.0-py3-none-musllinux_1_2_x86_64", 'folder = "cpu"', False),
    ],
)
def test_a_wheel_that_competes_with_a_cells_is_named(
    gpuwheel, admit, configure, name, settings, is_shadowed
):
    configure(f'[[external]]\nid = "other"\nfiles = "dist/*"\n{settings}\n')
    foreign_wheel("dist", name, {"a.py": b""} if name.endswith("-any") else {"liba.so": library()})
    admit("other")
    build_cell()
    result = gpuwheel("gate", "--json")
    assert result.status == 0
    assert [found["code"] for found in result.findings("warning")] == (
        ["wheel-shadowed"] if is_shadowed else []
    )


def test_publish_limits_where_the_wheels_go(admit):
    append_to(MATRIX, 'publish = "release"\n')
    admit()
    matrix = load_matrix(MATRIX)
    house = Wheelhouse(Path("wheelhouse"))
    with open_checkout(matrix, house.path) as checkout:
        verdict = judge(checkout, [], house, matrix.externals)
    assert going_to("pypi", release_files(verdict)) == []
    assert len(going_to("release", release_files(verdict))) == 2


def test_a_command_runs_in_a_clean_copy_and_only_when_needed(gpuwheel, admit, configure, made):
    configure(COMMAND)
    foreign_wheel("downloads", PURE, {})
    first = admit("pure")
    assert first.json["externals"][0]["wheels"] == [str(Path(f"wheelhouse/pure/{PURE}.whl"))]
    assert "demo-1.0.tar.gz is no wheel" in first.message("file-skipped")
    assert not Path("out").exists()
    assert admit("pure").json["externals"][0]["status"] == "cached"

    replace_in(MATRIX, "'mkdir out'", "'echo error: no compiler; exit 3'")
    assert "differs in `command`" in gpuwheel("gate", "--only=pure").text
    assert admit("pure").message("build-failed") == "error: no compiler"
    assert errors(gpuwheel("gate", "--json", "--only=pure")) == {("artifact-missing", "pure")}


def test_a_python_that_cannot_be_had_is_named(admit, configure, made):
    configure(COMMAND + 'python = "3.99"\n')
    assert "Python 3.99" in admit("pure").message("build-failed")


def test_a_command_for_another_system_is_not_run(admit, configure):
    configure(COMMAND + 'os = "macos"\n')
    assert admit("pure").message("not-buildable") == "its command needs macos, and this is linux"
    assert not Path("wheelhouse").exists()


def test_a_test_runs_on_each_wheel_that_can_be_installed(
    gpuwheel, admit, configure, made, monkeypatch
):
    test = """test = "python -c 'import demo, os; assert demo.ANSWER == 42, os.environ[\\"KEY\\"]'"
    """
    configure(COMMAND + test + '[project]\npass-env = "KEY"\n')
    monkeypatch.setenv("KEY", "a-secret-value")
    foreign_wheel(made, "demo-1.0-py3-none-macosx_11_0_arm64", {"a.dylib": mach_o()})
    tests = admit("pure").json["externals"][0]["tests"]
    assert [test["status"] for test in tests.values()] == ["passed", "not-run"]
    assert tests[f"{PURE}.whl"]["python"] == "{}.{}".format(*sys.version_info)
    result = gpuwheel("gate", "--json", "--only=pure")
    assert result.json["externals"][0]["status"] == "admitted"
    assert "cannot install it" in result.message("smoke-not-run")

    foreign_wheel(made, PURE, {"demo.py": b"ANSWER = 41\n"})
    assert "AssertionError: ***" in admit("pure", "--no-cache").message("smoke-failed")
    assert gpuwheel("gate", "--only=pure").status == 1
    for path in Path("wheelhouse/pure").rglob("build.*"):
        assert "a-secret-value" not in path.read_text()
