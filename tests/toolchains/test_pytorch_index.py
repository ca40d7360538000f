"""A cell gets the build of PyTorch that it names, from stand-ins of PyPI and PyTorch's index."""

import hashlib
import html
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytorch_stand_in import sdist, serving, wheel

from gpuwheel.backends import pytorch
from gpuwheel.core.cache import cache_dir
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.versions import Version
from gpuwheel.project.metadata import read_metadata
from gpuwheel.smoke.resolutions import Resolutions
from gpuwheel.toolchains import downloads, index_pages, pypi
from gpuwheel.toolchains.locked_torch import check_torch_build
from gpuwheel.toolchains.model import LockedToolchain
from gpuwheel.toolchains.request import request_for, torch_index_of

# What PyTorch published, written apart from gpuwheel's table. For each of Linux x86_64, Linux
# aarch64 and Windows, the first build is the one on PyPI. Every platform has a CPU build.
PUBLISHED = {
    "2.4": ("cu121 cu118 cu124 rocm6.0 rocm6.1", "cpu cu124", "cpu cu118 cu121 cu124"),
    "2.5": ("cu124 cu118 cu121 rocm6.1 rocm6.2", "cpu cu124", "cpu cu118 cu121 cu124"),
    "2.6": ("cu124 cu118 cu126 rocm6.1 rocm6.2.4", "cpu cu126", "cpu cu118 cu124 cu126"),
    "2.7": ("cu126 cu118 cu128 rocm6.2.4 rocm6.3", "cpu cu128", "cpu cu118 cu126 cu128"),
    "2.8": ("cu128 cu126 cu129 rocm6.3 rocm6.4", "cpu cu129", "cpu cu126 cu128 cu129"),
    "2.9": (
        "cu128 cu126 cu129 cu130 rocm6.3 rocm6.4",
        "cpu cu126 cu128 cu129 cu130",
        "cpu cu126 cu128 cu130",
    ),
    "2.10": (
        "cu128 cu126 cu129 cu130 rocm7.0 rocm7.1",
        "cpu cu126 cu128 cu129 cu130",
        "cpu cu126 cu128 cu130",
    ),
    "2.11": (
        "cu130 cu126 cu128 cu129 rocm7.1 rocm7.2",
        "cu130 cu126 cu128 cu129",
        "cpu cu126 cu128 cu130",
    ),
    "2.12": (
        "cu130 cu126 cu129 cu132 rocm7.1 rocm7.2",
        "cu130 cu126 cu129 cu132",
        "cpu cu126 cu130 cu132",
    ),
    "2.13": (
        "cu130 cu126 cu129 cu132 rocm7.1 rocm7.2",
        "cu130 cu126 cu129 cu132",
        "cpu cu126 cu130 cu132",
    ),
    "2.14": ("cu130 cu126 cu132 rocm7.2 rocm7.14", "cu130 cu126 cu132", "cpu cu126 cu130 cu132"),
    "2.15": ("cu132 cu130 cu134 rocm7.14 rocm10.0", "cu132 cu130 cu134", "cpu cu130 cu132 cu134"),
    "2.16": ("cu132 cu130 cu134 rocm7.14 rocm10.0", "cu132 cu130 cu134", "cpu cu130 cu132 cu134"),
}
LINUX = "x86_64-manylinux_2_28"
# Each has the keys of a [[build]] block, uv's name for the platform, and the wheels' tag.
PLATFORMS = (
    ("", LINUX, "manylinux_2_28_x86_64"),
    ("arch = 'aarch64'", "aarch64-manylinux_2_28", "manylinux_2_28_aarch64"),
    ("os = 'windows'", "x86_64-pc-windows-msvc", "win_amd64"),
)
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture
def pypi_server(tmp_path, monkeypatch):
    with serving("/simple", 404) as server:
        for name in [name for name in os.environ if name.startswith("UV_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
        monkeypatch.setenv("GPUWHEEL_CACHE", str(tmp_path / "cache"))
        for name in ("setuptools", "numpy", "nvidia-cudnn-cu12"):
            server.add(wheel(name, "80.0", origin="pypi"))
        server.add(wheel("rocm", "0.1.0", origin="pypi"))  # PyPI's is not AMD's.
        yield server


@pytest.fixture
def index(pypi_server, monkeypatch):
    with serving("/whl", 403) as server:
        monkeypatch.setenv("GPUWHEEL_PYTORCH_INDEX", server.url)
        for name in ("setuptools", "numpy", "nvidia-cudnn-cu12"):
            server.add(wheel(name, "70.2.0", origin="copy"))
        yield server


def publish(index, pypi_server, release):
    """Put every build of a release where PyTorch puts it."""
    for builds, (_, _, platform_tag) in zip(PUBLISHED[release], PLATFORMS, strict=True):
        on_pypi = builds.split()[0]
        tags = f"py3-none-{platform_tag}"
        requires = ["setuptools"]
        if on_pypi != "cpu":
            runtime = f"{on_pypi[2:4]}.{on_pypi[4:]}.0"
            pypi_server.add(wheel("nvidia-cuda-runtime", runtime))
            requires.append(f"nvidia-cuda-runtime=={runtime}")
        pypi_server.add(wheel("torch", f"{release}.0", tags, requires, origin=on_pypi))

        for build in {"cpu", *builds.split()}:
            file = wheel("torch", f"{release}.0+{build}", tags, needs_of(index, build), build)
            if "aarch64" in tags and Version(release) < Version("2.6") and build != "cpu":
                file = wheel("torch", f"{release}.0", "py3-none-linux_aarch64", origin=build)
            index.add(file, build)


def needs_of(index, build):
    """Publish what only PyTorch's index has of a build's requirements, and return them all."""
    if not build.startswith("rocm"):
        return ["setuptools", "nvidia-cudnn-cu12"] if build != "cpu" else ["setuptools"]
    index.add(wheel("triton-rocm", "3.5.0", origin=build), build)
    version = build.removeprefix("rocm")
    if Version(version) < Version("7.14"):
        return ["setuptools", "triton-rocm==3.5.0"]
    index.add(sdist("rocm", version, ["rocm-sdk-core", "rocm-sdk-device-gfx942"]), build)
    index.add(wheel("rocm-sdk-core", version), build)
    index.add(wheel("rocm-sdk-device-gfx942", version), build)
    return ["setuptools", "triton-rocm==3.5.0", f"rocm=={version}"]


def keys_for(build):
    if build.startswith("rocm"):
        return f"rocm = '{Version(build.removeprefix('rocm')).release}'\ntargets = 'gfx942'"
    if build.startswith("cu"):
        return f"cuda = '{build[2:4]}.{build[4:]}'\ntargets = '9.0'"
    return "cpu = true"


def resolve(release, indexes, *others, platform=LINUX, **options):
    requirements = [f"torch=={release}.*", "numpy", *others]
    files = pypi.resolve(requirements, python="3.12", platform=platform, indexes=indexes, **options)
    return {pypi.release_of(file.name)[0]: file for file in files}


def entry_of(files, request=()):
    pins = {file.name: file.sha256 for file in files.values()}
    return LockedToolchain(
        name="any", platform="linux-64", cells=(), request=request, conda={}, pypi=pins
    )


def install(files, indexes, prefix):
    """Install what was resolved as a build does, and return each module's origin."""
    pypi.make_environment(prefix, Path(sys.executable), entry_of(files).pypi, indexes)
    modules = prefix.glob("lib/*/site-packages/*/__init__.py")
    return {path.parent.name: path.read_text().split("'")[1] for path in modules}


def copies_asked_of(index):
    return [path for path in index.asked if "setuptools" in path or "numpy" in path]


def test_stand_in_has_every_release_of_the_table():
    assert list(PUBLISHED) == [str(version) for version in pytorch.releases()]


@pytest.mark.parametrize("version", PUBLISHED)
def test_cell_gets_the_build_that_it_names(index, pypi_server, cells, version):
    publish(index, pypi_server, version)
    tabled = pytorch.release_of(Version(version))
    for builds, (platform_keys, platform, _) in zip(PUBLISHED[version], PLATFORMS, strict=True):
        for build in sorted({"cpu", *builds.split()}):
            block = f"[[build]]\ntorch = '{version}'\n{keys_for(build)}\n{platform_keys}"
            (cell,) = cells(block).values()
            files = resolve(version, pypi.Indexes(torch=torch_index_of(cell)), platform=platform)

            source = pypi_server.url if build == builds.split()[0] else f"{index.url}/{build}"
            assert files["torch"].url.startswith(f"{source}/torch-{version}.0"), cell.id
            assert files["numpy"].url.startswith(pypi_server.url)
            assert not cell.torch_conflict
            assert not list(check_torch_build(cell, entry_of(files)))
        gpu_builds = tabled.builds("cuda", cell.os, cell.arch) + tabled.builds(
            "rocm", cell.os, cell.arch
        )
        assert len(gpu_builds) == len(set(builds.split()) - {"cpu"})
    assert not copies_asked_of(index)


@pytest.mark.parametrize(("has_hashes", "has_listing"), [(True, False), (False, True)])
def test_locked_files_install_and_load(index, pypi_server, tmp_path, has_hashes, has_listing):
    publish(index, pypi_server, "2.14")
    index.has_hashes = has_hashes
    index.has_listing = has_listing
    indexes = pypi.Indexes(torch="rocm7.14")
    files = resolve("2.14", indexes)
    served = index.files[f"/whl/rocm7.14/{files['torch'].name}"]
    assert files["torch"].sha256 == hashlib.sha256(served).hexdigest()

    origins = install(files, indexes, tmp_path / "venv")
    assert [origins[name] for name in ("torch", "rocm", "setuptools")] == [
        *("rocm7.14", "sdist", "pypi")
    ]

    for_load = resolve("2.14", indexes, wheels_only=True, with_pytorchs_sdists=True)
    assert for_load == files
    rocm = {files["rocm"].name: files["rocm"].sha256}
    pypi.unpack(tmp_path / "prefix", rocm, PYTHON, LINUX, indexes)
    assert list(tmp_path.glob("prefix/lib/*/site-packages/rocm/__init__.py"))
    assert not copies_asked_of(index)


def test_file_is_hashed_where_uv_gives_no_hash(index):
    name, data = wheel("torch", "2.9.0+cu126")
    index.add((name, data), "cu126")
    entry = {"url": f"{index.url}/cu126/{name.replace('+', '%2B')}"}
    file = pypi._file_of(entry, pypi.BoundIndexes())
    assert (file.name, file.sha256) == (name, hashlib.sha256(data).hexdigest())


def test_file_that_changed_since_it_was_locked_is_refused(
    index, pypi_server, tmp_path, monkeypatch
):
    publish(index, pypi_server, "2.9")
    index.has_hashes = False
    indexes = pypi.Indexes(torch="cu126")
    files = resolve("2.9", indexes)
    index.add(wheel("torch", "2.9.0+cu126", "py3-none-manylinux_2_28_x86_64"), "cu126")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "another machine"))
    with pytest.raises(GpuwheelError, match="Hash mismatch"):
        install(files, indexes, tmp_path / "venv")


def test_kit_gets_wheels_of_the_cells_build(index, pypi_server):
    publish(index, pypi_server, "2.14")
    resolutions = Resolutions(
        requirements=("torch==2.14.*",),
        platform=LINUX,
        indexes=pypi.Indexes(torch="rocm7.14"),
        is_needed=lambda name: True,
    )
    pins = {pypi.pin_of(path.name) for path in resolutions.wheels_for(PYTHON)}
    assert {"torch==2.14.0+rocm7.14", "rocm==7.14", "setuptools==80.0"} <= pins


def test_windows_host_collects_the_cells_build(index, pypi_server, tmp_path):
    publish(index, pypi_server, "2.9")
    indexes = pypi.Indexes(torch="cu130")
    windows = PLATFORMS[2][1]
    files = resolve("2.9", indexes, platform=windows)
    pypi.collect(tmp_path / "wheels", entry_of(files).pypi, "3.12", windows, indexes)
    assert (tmp_path / "wheels/torch-2.9.0+cu130-py3-none-win_amd64.whl").is_file()


def test_arm_wheel_with_no_local_version_is_not_taken_for_pypis(index, pypi_server, tmp_path):
    publish(index, pypi_server, "2.5")
    indexes = pypi.Indexes((index.url,), "cu124")
    arm = PLATFORMS[1][1]
    torch = resolve("2.5", indexes, platform=arm)["torch"]
    pypi.unpack(tmp_path / "prefix", {torch.name: torch.sha256}, "3.12", arm, indexes)
    (module,) = tmp_path.glob("prefix/lib/*/site-packages/torch/__init__.py")
    assert "cu124" in module.read_text()


@pytest.mark.parametrize("path", ["/cu126", "/cu126/", ""])
def test_mirror_in_the_matrix_serves_no_copies(index, pypi_server, tmp_path, monkeypatch, path):
    publish(index, pypi_server, "2.9")
    index.add(wheel("our-tool", "1.0", origin="ours"), "cu126")
    pypi_server.add(wheel("our-tool", "9.0", origin="a stranger"))
    monkeypatch.setenv("GPUWHEEL_PYTORCH_INDEX", f"{index.url}/unused")
    indexes = pypi.Indexes((index.url + path,), "cu126")
    origins = install(resolve("2.9", indexes, "our-tool"), indexes, tmp_path / "venv")
    assert origins == {
        "torch": "cu126",
        "our_tool": "ours",
        **dict.fromkeys(["setuptools", "numpy", "nvidia_cudnn_cu12"], "pypi"),
    }
    assert not copies_asked_of(index)


def test_released_lock_with_a_mirrors_copies_still_installs(index, pypi_server, tmp_path):
    publish(index, pypi_server, "2.9")
    indexes = pypi.Indexes((f"{index.url}/cu126",))
    files = resolve("2.9", indexes)
    name, data = wheel("setuptools", "70.2.0", origin="copy")
    files = {"torch": files["torch"]}
    files["setuptools"] = downloads.File(name, hashlib.sha256(data).hexdigest(), "")
    assert install(files, indexes, tmp_path / "venv") == {"torch": "cu126", "setuptools": "copy"}


@pytest.mark.parametrize(
    ("own_torch", "expected"),
    [(None, "2.9.0+cu126"), ("2.9.1", "2.9.0+cu126"), ("2.9.0+ours", "2.9.0+ours")],
)
def test_matrixs_index_replaces_pytorchs_only_with_a_build_of_its_own(
    index, pypi_server, own_torch, expected
):
    publish(index, pypi_server, "2.9")
    with serving("/simple", 404) as own:
        own.add(wheel("setuptools", "75.0"))
        if own_torch:
            own.add(wheel("torch", own_torch))
        files = resolve("2.9", pypi.Indexes((own.url,), "cu126"), "setuptools")
    assert pypi.pin_of(files["torch"].name) == f"torch=={expected}"
    assert pypi.pin_of(files["setuptools"].name) == "setuptools==75.0"


@pytest.mark.parametrize("in_matrix", [True, False])
def test_login_is_used_and_never_stored(index, pypi_server, tmp_path, monkeypatch, in_matrix):
    publish(index, pypi_server, "2.9")
    index.login = "someone:s3cr@t-word"
    url = index.url.replace("//", "//someone:s3cr%40t-word@")
    if not in_matrix:
        monkeypatch.setenv("GPUWHEEL_PYTORCH_INDEX", url)
    indexes = pypi.Indexes((f"{url}/cu126",) if in_matrix else (), "cu126")
    files = resolve("2.9", indexes)
    assert install(files, indexes, tmp_path / "venv")["torch"] == "cu126"
    assert downloads.download(files["torch"], indexes.with_logins).is_file()
    stored = [path.read_bytes() for path in cache_dir().rglob("*") if path.is_file()]
    assert not [data for data in stored if b"s3cr" in data]


def test_users_own_uv_settings_do_not_change_the_build(index, pypi_server, monkeypatch):
    publish(index, pypi_server, "2.9")
    pypi_server.add(wheel("torch", "2.9.1"))
    monkeypatch.setenv("UV_TORCH_BACKEND", "no-such-backend")
    monkeypatch.setenv("UV_INDEX_STRATEGY", "unsafe-best-match")
    assert "2.9.0+cu126" in resolve("2.9", pypi.Indexes(torch="cu126"))["torch"].name


def test_build_that_the_index_lacks_is_never_replaced_by_pypis(index, pypi_server):
    publish(index, pypi_server, "2.9")
    with pytest.raises(GpuwheelError, match=r"cu134 build .* has no torch"):
        resolve("2.9", pypi.Indexes(torch="cu134"))
    pypi_server.add(wheel("torch", "2.10.0"))
    with pytest.raises(GpuwheelError, match="cannot resolve"):
        resolve("2.10", pypi.Indexes(torch="cu126"))


def test_index_that_wants_a_login_is_named_as_the_cause(index):
    index.login = "someone:else"
    with pytest.raises(GpuwheelError, match=r"127\.0\.0\.1 answers 401"):
        resolve("2.9", pypi.Indexes(torch="cu126"))


@pytest.mark.parametrize("text", ["mirror.example/whl", "http://[broken/whl", "http://a b"])
def test_setting_that_is_no_url(pypi_server, monkeypatch, text):
    monkeypatch.setenv("GPUWHEEL_PYTORCH_INDEX", text)
    with pytest.raises(GpuwheelError, match="GPUWHEEL_PYTORCH_INDEX is not a URL"):
        resolve("2.9", pypi.Indexes(torch="cu126"))


def test_cpu_cell_makes_do_with_pypis_build_and_warns(index, pypi_server, cells):
    publish(index, pypi_server, "2.9")
    index.login = "out:of reach"
    (cell,) = cells("[[build]]\ncpu = true\ntorch = '2.9'").values()
    entry = entry_of(resolve("2.9", pypi.Indexes(torch="cpu")), ("torch: cpu",))
    assert [finding.severity for finding in check_torch_build(cell, entry)] == ["warning"]
    assert entry.torch_index == ""


@pytest.mark.parametrize(
    ("keys", "released_term"),
    [
        ("rocm = '7.1'\ntorch = '2.13'\ntargets = 'gfx942'", ["torch: rocm7.2"]),
        ("cuda = '13.2'\ntorch = '2.15'\ntargets = '9.0'", ["torch: cu132"]),
        ("cuda = '12.9'\ntorch = '2.9'\ntargets = '9.0'", []),
        ("cpu = true\ntorch = '2.9'", []),
    ],
)
def test_released_lock_stays_current_when_the_table_grows(cells, tmp_path, keys, released_term):
    (cell,) = cells(f"[[build]]\n{keys}").values()
    request = request_for(cell, read_metadata(tmp_path))
    terms = [term for term in request.terms() if not term.startswith("torch: ")] + released_term
    assert set(terms) != set(request.terms())
    entry = replace(entry_of({}, tuple(terms)), name=request.name)
    assert entry.answers(request)
    assert not replace(entry, request=(*terms, "pypi: other")).answers(request)


def test_arm_cell_never_gets_the_hosts_pytorch(cells, tmp_path):
    block = "[[build]]\ncuda = '13.0'\ntorch = '2.11'\ntargets = '9.0'\narch = 'aarch64'"
    (cell,) = cells(block).values()
    assert request_for(cell, read_metadata(tmp_path), "x86_64").pypi_platform.startswith("aarch64")


def test_cells_that_differ_only_in_their_build_share_no_entry(cells, tmp_path):
    block = "[[build]]\ncuda = ['12.6', '12.8']\ntorch = '2.9'\ntargets = '9.0'\n"
    both = cells(f"{block}toolchain = 'system'").values()
    from_index, from_pypi = (request_for(cell, read_metadata(tmp_path)) for cell in both)
    entry = replace(entry_of({}, tuple(from_pypi.terms())), name=from_pypi.name)
    assert (entry.answers(from_pypi), entry.answers(from_index)) == (True, False)


@pytest.mark.parametrize(
    ("python", "expected"), [("3.14", ""), ("3.15", "cu130"), ("3.15t", "cu130")]
)
def test_python_that_pypi_has_no_wheel_for(cells, python, expected):
    block = f"[[build]]\ncuda = '13.0'\ntorch = '2.14'\ntargets = '9.0'\npython = '{python}'"
    assert [torch_index_of(cell) for cell in cells(block).values()] == [expected]


@pytest.mark.parametrize(
    ("build", "keys", "code", "words"),
    [
        ("cu128", "torch = '2.8'\narch = 'aarch64'", "torch-build-absent", "its cu129 build"),
        ("cu129", "torch = '2.9'\nos = 'windows'", "torch-build-absent", "its cu128 build"),
        ("rocm7.0", "torch = '2.13'", "torch-build-absent", "ROCm 7.1, 7.2"),
        ("cu135", "torch = '2.16'", "torch-build-absent", "second-hand"),
        ("cu118", "torch = '2.7'\narch = 'aarch64'", "torch-unsupported", "12.8 on Linux aarch64"),
        ("cu126", "torch = '2.15'", "torch-unsupported", "not 12.x"),
        ("rocm7.2", "torch = '2.13'\narch = 'aarch64'", "torch-unsupported", "on Linux x86_64"),
        ("cpu", "torch = '2.5'\nos = 'windows'\npython = '3.13'", "torch-unsupported", "no wheel"),
    ],
)
def test_plan_says_that_a_build_does_not_exist(plan, build, keys, code, words):
    assert words in plan(f"[[build]]\n{keys_for(build)}\n{keys}").message(code)


def test_plan_is_silent_of_a_build_that_exists(plan):
    result = plan("[[build]]\nrocm = ['7.1', '7.2']\ntorch = '2.13'\ntargets = 'gfx942'")
    assert "torch-" not in result.text


@given(st.text("ab+%2B&<>\"' #=.-", min_size=1), st.text(st.characters(categories=["L", "P", "S"])))
def test_page_reads_back_as_it_was_written(name, requires_python):
    attribute = f'data-requires-python="{html.escape(requires_python)}"'
    page = f'<a href="/whl/x{html.escape(name)}x" {attribute}>x</a>'
    links = index_pages._links_in(page, "http://user:word@127.0.0.1/whl/cpu/torch/")
    assert links[0].url.startswith("http://127.0.0.1/whl/x")
    assert links[0].data == (("data-requires-python", requires_python),)
    assert index_pages._links_in(index_pages.render_page(links), "file:///excerpt/") == links
