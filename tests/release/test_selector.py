"""The selector, unpacked from its sdist and called as an installer would call it."""

import base64
import csv
import hashlib
import http.server
import importlib
import io
import platform
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from packaging.metadata import Metadata
from served_index import (
    NIGHTLY,
    PYTHON,
    build,
    index_arguments,
    served_release,
    serving_directory,
    start_release,
)

from gpuwheel.matrix.load import load_matrix
from gpuwheel.release.gate import judge, open_checkout
from gpuwheel.release.index.selector_sdist import write_selectors
from handmade import foreign_wheel, mach_o
from helpers import append_to, replace_in

PACKAGE = "gpuwheel_selector"
H100 = {"name": "NVIDIA H100", "arch": "sm_90", "driver": "580.65.06"}
V100 = {"name": "Tesla V100", "arch": "sm_70", "driver": "580.65.06"}
RTX_5090 = {"name": "RTX 5090", "arch": "sm_120", "driver": "580.65.06"}
PLAIN = """
schema = 1
[index]
url = "{url}"
[[build]]
cuda = ["12.8", "13.0"]
targets = "9.0"
[[build]]
cpu = true
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with served_release(tmp_path_factory.mktemp("served")) as release:
        yield release


class UnpackedSelector:
    """A selector on a machine that has the given GPUs and PyTorch."""

    def __init__(self, sdist, directory, monkeypatch):
        with tarfile.open(sdist) as archive:
            archive.extractall(directory, filter="data")
        monkeypatch.syspath_prepend(directory / sdist.name.removesuffix(".tar.gz"))
        self.backend = importlib.import_module(f"{PACKAGE}.backend")
        self.directory = directory
        self.site = directory / "site"
        self.gpus = []
        monkeypatch.setattr(f"{PACKAGE}.installer._site_directories", lambda: [self.site])
        monkeypatch.setattr(f"{PACKAGE}.installer._command_line", list)
        monkeypatch.setattr(f"{PACKAGE}.download._PAUSES_SECONDS", (0, 0))
        monkeypatch.setattr(f"{PACKAGE}.download._tls", lambda: None)
        for name, prefix in (("cuda", "sm_"), ("rocm", "gfx")):
            monkeypatch.setattr(f"{PACKAGE}.finder_{name}.find_gpus", self._finder(prefix))

    def _finder(self, prefix):
        def find_gpus():
            found = [gpu for gpu in self.gpus if gpu["arch"].startswith(prefix)]
            if not found:
                raise RuntimeError(f"there is no {prefix} driver")
            return found

        return find_gpus

    def install_torch(self, version, version_py=None):
        (self.site / f"torch-{version}.dist-info").mkdir(parents=True)
        if version_py:
            (self.site / "torch").mkdir()
            (self.site / "torch/version.py").write_text(version_py)

    def wheel(self, **settings):
        return self.directory / self.backend.build_wheel(str(self.directory), settings)

    def outcome(self, **settings):
        """Return the wheel's label and its last requirement, or else the message."""
        try:
            wheel = self.wheel(**settings)
        except SystemExit as refusal:
            return str(refusal)
        with zipfile.ZipFile(wheel) as archive:
            label = archive.read("demo/__init__.py").decode().split("'")[1]
            metadata = Metadata.from_email(archive.read("demo-1.0.dist-info/METADATA"))
        return " ".join([label, *map(str, (metadata.requires_dist or [])[-1:])])


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    def forget():
        for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
            del sys.modules[name]

    def unpack(sdist):
        forget()
        return UnpackedSelector(sdist, tmp_path / "unpacked", monkeypatch)

    for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    yield unpack
    forget()


@pytest.fixture
def selector(served, unpack):
    return unpack(served.selector)


@pytest.fixture
def plain(tmp_path):
    """A release with no PyTorch, whose matrix a test may add to before it builds."""
    with serving_directory(tmp_path / "index") as url:
        yield start_release(tmp_path, PLAIN.format(url=url))


@pytest.fixture
def publish(gpuwheel, plain, tmp_path):
    def publish():
        plain.reload()
        for cell in plain.cells.values():
            build(plain, cell)
        result = gpuwheel(*index_arguments(plain, tmp_path))
        assert result.status == 0, result.text
        (sdist,) = result.json["selectors"]
        return Path(sdist)

    return publish


def withheld(house, directory):
    matrix = load_matrix(house.matrix_path)
    with open_checkout(matrix, house.out) as checkout:
        verdict = judge(checkout, matrix.cells, house.wheelhouse, matrix.externals)
    return write_selectors(verdict, matrix, directory).withheld


@pytest.mark.parametrize(
    ("gpus", "settings", "expected"),
    [
        ([H100], {}, "cu130.torch2.11 torch===2.11.0"),
        ([H100 | {"driver": "570.86.15"}], {}, "cu128.torch2.9 torch===2.9.1"),
        ([H100 | {"driver": "for CUDA 12"}], {}, "cu128.torch2.9 torch===2.9.1"),
        ([H100 | {"driver": "for CUDA 11"}], {}, "This driver is too old"),
        ([H100 | {"driver": "470.1"}], {}, "NVIDIA H100 (sm_90) needs 525 or later"),
        ([H100, V100], {}, "cu128.torch2.9 torch===2.9.1"),
        ([V100, RTX_5090], {}, "No wheel has code for Tesla V100 (sm_70) and RTX 5090 (sm_120)"),
        ([{"name": "MI100", "arch": "gfx908", "driver": "6.1"}], {}, "No wheel has code for MI100"),
        ([], {"gpu": "P100"}, "GPUWHEEL_INSTALL_GPU=none gets a wheel that uses no GPU"),
        ([], {"gpu": "H100", "torch": "2.9.1+cu126"}, "but you have PyTorch 2.9.1+cu126"),
        ([], {"label": "cu128", "torch": "2.9.1+cu126"}, "cu128.torch2.9 torch==2.9.1+cu126"),
        ([], {"label": "cu130", "torch": "2.9.1+cu126"}, "but you have PyTorch 2.9.1+cu126"),
        ([], {}, "No GPU was found (there is no sm_ driver; there is no gfx driver)"),
        ([], {"gpu": "none"}, "cpu.torch2.9 torch==2.9.*"),
        ([], {"gpu": "9.0", "driver": "550"}, "cu128.torch2.9 torch===2.9.1"),
        ([H100 | {"driver": "550.1"}], {"gpu": "H100"}, "cu128.torch2.9 torch===2.9.1"),
        ([], {"gpu": "H100", "torch": "2.9"}, "cu128.torch2.9 torch===2.9.1"),
        ([], {"gpu": "H100", "torch": "2.9.1+cu130"}, "cu130.torch2.9 torch==2.9.1+cu130"),
        ([], {"gpu": "H100", "torch": "2.8"}, "There is one for PyTorch 2.11, 2.9, nightly"),
        ([V100], {"label": "cu130"}, "cu130.torch2.11 torch===2.11.0"),
        ([], {"label": "cu1"}, "the wheels for this system and Python are cpu.torch2.9, cu128"),
        ([], {"gpu": "H1000"}, "names 'H1000', which this release does not know"),
        ([], {"driver": "latest"}, "not a version such as 580.65"),
        ([], {"torch": ">=2"}, "Write it like 2.9"),
        ([], {"gpu": ["H100", "A100"]}, "given more than once"),
    ],
)
def test_choice_for_a_machine(selector, gpus, settings, expected):
    selector.gpus = gpus
    assert expected in selector.outcome(**settings)


@pytest.mark.parametrize(
    ("version", "version_py", "expected"),
    [
        ("2.9.0+cu130", None, "cu130.torch2.9 torch==2.9.0+cu130"),
        ("2.9.1", "cuda: Optional[str] = '12.8'\nhip = None\n", "cu128.torch2.9 torch===2.9.1"),
        ("2.9.1", "cuda: Optional[str] = '12.9'\n", "but you have PyTorch 2.9.1 for cu129"),
        ("2.9.1+cpu", None, 'pip install "demo==1.0+cu130.torch2.9" "torch==2.9.1+cu130"'),
        ("2.8.0", None, "You have PyTorch 2.8.0. No wheel for PyTorch 2.8 fits"),
        (f"{NIGHTLY}+cu130", None, f"cu130.torchnightly20260915 torch=={NIGHTLY}+cu130"),
        ("2.15.0.dev20260916+cu130", None, "but you have PyTorch 2.15.0.dev20260916+cu130"),
    ],
)
def test_choice_for_an_installed_pytorch(selector, version, version_py, expected):
    selector.gpus = [H100]
    selector.install_torch(version, version_py)
    assert expected in selector.outcome()


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ("torch==2.9.*", "cu128.torch2.9 torch===2.9.1"),
        ("torch==2.9.0", "cu128.torch2.9 torch===2.9.0"),
        ("torch==2.9.1+cu130", "cu130.torch2.9 torch==2.9.1+cu130"),
        ("torchvision==0.24.0", "cu130.torch2.11 torch===2.11.0"),
    ],
)
def test_a_pytorch_on_the_same_command_line_decides(selector, monkeypatch, requirement, expected):
    words = ["pip", "install", "demo", requirement]
    monkeypatch.setattr(f"{PACKAGE}.installer._command_line", lambda: words)
    assert selector.outcome(gpu="H100") == expected


def test_a_pytorch_from_an_index_that_the_installer_knows_will_do(served, selector, monkeypatch):
    assert "which PyPI does not have" in selector.outcome(gpu="gfx942")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{served.pytorch.url}/rocm6.4/")
    assert selector.outcome(gpu="gfx942") == "rocm6.4.torch2.9 torch==2.9.1+rocm6.4"


@pytest.mark.parametrize(
    ("libc", "expected"),
    [
        (("glibc", "2.12"), "This glibc is too old. The wheels need 2.17 or later."),
        (("", ""), "There is no wheel for musllinux-x86_64, only for linux-x86_64."),
    ],
)
def test_a_system_with_no_wheel_is_named(selector, monkeypatch, libc, expected):
    monkeypatch.setattr(platform, "libc_ver", lambda: libc)
    assert expected in selector.outcome(gpu="H100")


def test_only_the_metadata_changes_and_the_record_is_true(served, selector):
    (source,) = served.directory.glob("index/cu128.torch2.9/demo/*.whl")
    with zipfile.ZipFile(selector.wheel(gpu="V100")) as new, zipfile.ZipFile(source) as old:
        rows = list(csv.reader(new.read("demo-1.0.dist-info/RECORD").decode().splitlines()))
        assert sorted(path for path, _, _ in rows) == sorted(new.namelist())
        for path, digest, _size in rows[:-1]:
            expected = base64.urlsafe_b64encode(hashlib.sha256(new.read(path)).digest())
            assert digest == f"sha256={expected.decode().rstrip('=')}"
        pairs = zip(old.infolist(), new.infolist(), strict=True)
        changed = [Path(b.filename).name for a, b in pairs if a.CRC != b.CRC]
    assert changed == ["METADATA", "RECORD"]


def test_a_swapped_wheel_is_refused_though_the_index_vouches_for_it(served, selector, tmp_path):
    mirror = shutil.copytree(served.directory / "index", tmp_path / "mirror")
    (wheel,) = mirror.glob("cu128.torch2.9/demo/*.whl")
    before = hashlib.sha256(wheel.read_bytes()).hexdigest()
    with serving_directory(mirror) as url:
        assert selector.outcome(gpu="V100", index=url).startswith("cu128")
        with zipfile.ZipFile(wheel, "a") as archive:
            archive.writestr("demo/added.py", "")
        after = hashlib.sha256(wheel.read_bytes()).hexdigest()
        replace_in(wheel.with_name("index.html"), before, after)
        assert f"Its SHA-256 is {after}, and should be {before}" in selector.outcome(
            gpu="V100", index=url
        )
        wheel.unlink()
        assert "it answers 404" in selector.outcome(gpu="V100", index=url)
        wheel.with_name("index.html").write_text("")
        assert f"does not list {wheel.name}" in selector.outcome(gpu="V100", index=url)


def test_a_mirror_gets_its_login_and_a_broken_download_is_repeated(served, selector):
    seen = []

    class Mirror(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path)
            if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:p@ss').decode()}":
                self.send_error(401)
            else:
                super().do_GET()

        def copyfile(self, source, target):
            is_first_try = self.path.endswith(".whl") and seen.count(self.path) == 1
            super().copyfile(io.BytesIO(source.read(10)) if is_first_try else source, target)

    with serving_directory(served.directory / "index", Mirror) as url:
        refusal = selector.outcome(gpu="V100", index=url.replace("//", "//me:wrong@"))
        assert "it answers 401" in refusal
        assert "wrong" not in refusal
        with_login = url.replace("//", "//me:p%40ss@")
        assert selector.outcome(gpu="V100", index=with_login).startswith("cu128")
    assert seen[-1] == seen[-2]


def test_the_sdist_is_reproducible_and_has_valid_metadata(served, gpuwheel, tmp_path):
    assert gpuwheel(*index_arguments(served.house, tmp_path)).status == 0
    assert (tmp_path / "dist/demo-1.0.tar.gz").read_bytes() == served.selector.read_bytes()
    assert served.selector.stat().st_size < 40_000
    with tarfile.open(served.selector) as archive:
        metadata = Metadata.from_email(archive.extractfile("demo-1.0/PKG-INFO").read())
        sources = [
            archive.extractfile(each).read() for each in archive if each.name.endswith(".py")
        ]
    assert (str(metadata.version), metadata.requires_dist) == ("1.0", None)
    assert metadata.dynamic == ["requires-dist"]
    assert not [text for text in sources if b"from gpuwheel" in text or b"import gpuwheel" in text]


def test_the_sdist_can_be_packed_again(served, selector, tmp_path):
    again = tmp_path / selector.backend.build_sdist(str(tmp_path))
    with tarfile.open(again) as new, tarfile.open(served.selector) as old:
        assert sorted(new.getnames()) == sorted(old.getnames())


def test_with_no_url_nothing_is_written(gpuwheel, tmp_path):
    house = start_release(tmp_path, "schema = 1\n[[build]]\ncpu = true\n")
    build(house, house.matrix.cells[0])
    assert "must know where the index is served" in gpuwheel(*index_arguments(house, tmp_path)).text
    assert not (tmp_path / "index").exists()


def test_the_cpu_fallback_is_only_for_a_machine_with_no_gpu(plain, publish, unpack):
    replace_in(plain.matrix_path, "[index]", "[index]\ncpu-fallback = true")
    selector = unpack(publish())
    assert selector.outcome() == "cpu"
    selector.gpus = [V100]
    assert "No wheel has code for Tesla V100" in selector.outcome()


def test_wheels_with_a_name_for_each_toolkit_share_one_selector(plain, publish, unpack, tmp_path):
    append_to(plain.matrix_path, '[wheel]\nname = "demo-{{ label }}"\nlabel = ""')
    sdist = publish()
    assert sdist.name == "demo-1.0.tar.gz"
    assert unpack(sdist).outcome(gpu="H100", driver="570") == "cu128"
    assert withheld(plain, tmp_path) == set()


def test_the_first_value_of_a_projects_own_axis_is_preferred(plain, publish, unpack):
    replace_in(plain.matrix_path, "cpu = true", 'cpu = true\naxes = { simd = ["sse", "avx"] }')
    assert unpack(publish()).outcome(gpu="none") == "cpu.simdsse"


def test_externals_serve_where_no_gpu_is_passed_over(plain, publish, unpack, gpuwheel, tmp_path):
    project = plain.matrix_path.parent
    tag = f"cp{PYTHON.replace('.', '')}"
    for name, label, files in [
        ("demo-1.0-py3-none-any", "pure", {}),
        (f"demo-1.0-{tag}-{tag}-macosx_11_0_arm64", "macos", {"demo/_c.so": mach_o()}),
    ]:
        members = files | {"demo/__init__.py": f"ORIGIN = '{label}'".encode()}
        foreign_wheel(project / "dist" / label, name, members)
        append_to(plain.matrix_path, f'[[external]]\nid = "{label}"\nfiles = "dist/{label}/*.whl"')
    append_to(plain.matrix_path, '[[override]]\nmatch = { cpu = true }\nlabel = ""')
    where = [f"--matrix={plain.matrix_path}", f"--out={plain.out}"]
    assert gpuwheel("build", "--only=pure", "--only=macos", *where).status == 0
    selector = unpack(publish())
    plain.build_sdist()
    assert {name for name in withheld(plain, tmp_path) if "+" not in name} == {
        "demo-1.0.tar.gz",
        "demo-1.0-py3-none-any.whl",
        "demo-1.0-py3-none-manylinux_2_17_x86_64.whl",
    }

    assert selector.outcome(gpu="none") == "cpu"
    assert "No wheel has code for V100" in selector.outcome(gpu="V100")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(platform, "machine", lambda: "arm64")
        assert selector.outcome() == "pure"
        patch.setattr(platform, "system", lambda: "Darwin")
        patch.setattr(platform, "mac_ver", lambda: ("14.5", "", ""))
        assert selector.outcome() == "macos"


def test_a_wheel_for_the_stable_abi_serves_later_pytorches(gpuwheel, unpack, tmp_path):
    with serving_directory(tmp_path / "index") as url:
        matrix = f"schema = 1\n[index]\nurl = '{url}'\n[[build]]\ncuda = '13.0'\ntargets = '9.0'\n"
        house = start_release(
            tmp_path, f"{matrix}python = '{PYTHON}'\ntorch = '2.10'\ntest-torch = '2.11'"
        )
        (cell,) = house.matrix.cells
        build(house, cell, requires=["torch>=2.10"], torch="2.10.0+cu130")
        house.add_evidence(cell.id, packages={"torch": "2.11.1"})
        assert gpuwheel(*index_arguments(house, tmp_path)).status == 0
        selector = unpack(tmp_path / "dist/demo-1.0.tar.gz")
        assert selector.outcome(gpu="H100") == "cu130.torch2.10 torch===2.11.1"
        for version in ("2.13.0+cu130", "3.4.0+cu130", f"{NIGHTLY}+cu130"):
            assert (
                selector.outcome(gpu="H100", torch=version) == f"cu130.torch2.10 torch=={version}"
            )
        assert "No wheel for PyTorch 2.9" in selector.outcome(gpu="H100", torch="2.9")
