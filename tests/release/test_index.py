import functools
import http.server
import json
import re
import sys
import threading
import zipfile
from datetime import UTC, datetime
from pathlib import Path
from types import MappingProxyType

import pytest
from served_index import page_answers, serving_directory
from uv import find_uv_bin

from gpuwheel.toolchains.network import uv_environment
from handmade import library_for, offload_bundle
from helpers import CPU, CU128, CU130, append_to, member, replace_in, run

ONLY = [f"--only={cell}" for cell in (CPU, CU128, CU130, f"{CU130}-nolt")]


@pytest.fixture
def publish(gpuwheel, house):
    return lambda *args: gpuwheel("index", "--json", "--no-gate", "--dest=index", *args)


@pytest.fixture
def served(tmp_path):
    """The URL of the index, and the paths that have been asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "index")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def installed(target):
    (stamp,) = target.glob("ltgemm-*/gpuwheel.json")
    return json.loads(stamp.read_text())["cell"]["id"]


def uv_install(target, *args, **variables):
    command = [find_uv_bin(), "pip", "install", "--no-deps", f"--python={sys.executable}"]
    run(*command, f"--target={target}", *args, env=uv_environment() | variables)
    return installed(target)


def test_gate_comes_first(gpuwheel, house, testify):
    refused = gpuwheel("index", "--only", CU130, "--json")
    assert (refused.status, refused.codes()) == (1, {"evidence-missing"})
    assert not Path("index").exists()
    testify()
    assert len(gpuwheel("index", "--only", CU130, "--json").json["files"]) == 1


def test_pip_and_uv_install_the_wheel_of_a_label(publish, served, tmp_path):
    url, asked = served
    pip = (sys.executable, "-m", "pip", "--isolated", "install", "--no-deps")
    assert publish(*ONLY).status == 0
    run(*pip, f"--target={tmp_path}/pip", f"--index-url={url}/cu128/", "ltgemm")
    assert installed(tmp_path / "pip") == CU128
    assert any(path.endswith(".whl.metadata") for path in asked)
    assert uv_install(tmp_path / "uv", f"--index={url}/cu130.nolt/", "ltgemm") == f"{CU130}-nolt"

    with zipfile.ZipFile(next(tmp_path.glob("index/cpu/*/*.whl")), "a") as archive:
        archive.writestr("ltgemm/added.py", "")
    with pytest.raises(AssertionError, match="DO NOT MATCH THE HASHES"):
        run(*pip, f"--target={tmp_path}/bad", f"--index-url={url}/cpu/", "ltgemm")


@pytest.mark.toolchain  # uv downloads NVIDIA's provider.
@pytest.mark.parametrize(
    ("arch", "driver", "cell"),
    [("9.0", "13.0", CU130), ("9.0", "12.4", CU128), ("8.9", "12.9", CU128), ("6.1", "13.0", CPU)],
)
def test_uv_picks_the_variant_for_a_forced_gpu(publish, served, tmp_path, arch, driver, cell):
    assert "cu130.nolt" in publish(*ONLY, "--variants").message("variant-skipped")
    forced = {"SM_ARCH": arch, "CUDA_DRIVER_VERSION": driver}
    variables = {f"NV_VARIANT_PROVIDER_FORCE_{name}": value for name, value in forced.items()}
    options = ["--preview-features=wheel-variants", f"--index={served[0]}/variants/", "ltgemm"]
    assert uv_install(tmp_path / "site", *options, **variables) == cell


def snapshot(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_published_bytes_never_change_and_earlier_releases_stay(publish, house, tmp_path):
    publish(*ONLY, "--variants")
    index = tmp_path / "index"
    before = snapshot(index)
    assert (publish(*ONLY, "--variants").json["files"], snapshot(index)) == ([], before)

    house.build(CPU, commit="1" * 40)
    refused = publish(*ONLY)
    assert (refused.status, refused.codes("error")) == (1, {"file-published"})
    assert snapshot(index) == before

    house.version = "0.2.0"
    house.build(CPU)
    elsewhere = ["--files-url=https://example.org/a&b", f"--files-dest={tmp_path}/assets"]
    assert publish("--only", CPU, *elsewhere).status == 0
    links = re.findall(r'href="([^"-]*-[^"%]*)', (index / "cpu/ltgemm/index.html").read_text())
    assert links == ["ltgemm-0.1.0", "https://example.org/a&amp;b/ltgemm-0.2.0"]
    assert sorted(p.suffix for p in tmp_path.glob("assets/*")) == [".metadata", ".whl"]


def test_a_file_keeps_the_time_at_which_it_was_first_listed(publish, tmp_path):
    def times():
        files = json.loads(Path("index/index.json").read_text())["files"]
        return [datetime.fromisoformat(file["upload_time"]) for file in files]

    start = datetime.now(UTC).replace(microsecond=0)
    publish("--only", CPU)
    assert start <= times()[0] <= datetime.now(UTC)
    set_upload_times("2024-05-06T07:08:09Z")
    publish("--only", CPU, "--only", CU130)
    old, new = times()
    assert (old.year, new >= start) == (2024, True)


def set_upload_times(text):
    catalogue = Path("index/index.json")
    catalogue.write_text(re.sub(r'(?<="upload_time": ")[^"]*', text, catalogue.read_text()))


def test_uv_reads_the_upload_times_from_a_static_host(publish, served, tmp_path):
    publish("--only", CPU)
    set_upload_times("2024-05-06T07:08:09Z")
    publish("--only", CPU)
    options = [f"--default-index={served[0]}/cpu/", "--no-cache", "ltgemm"]
    assert uv_install(tmp_path / "site", "--exclude-newer=2024-05-06T07:08:10Z", *options) == CPU
    with pytest.raises(AssertionError, match="exclude-newer"):
        uv_install(tmp_path / "early", "--exclude-newer=2024-05-06T07:08:08Z", *options)


@pytest.mark.slow
def test_pip_reads_the_upload_times_from_a_server_that_offers_json(publish, tmp_path):
    class Negotiating(http.server.SimpleHTTPRequestHandler):
        extensions_map = MappingProxyType({".v1_json": "application/vnd.pypi.simple.v1+json"})

        def do_GET(self):
            self.path += "index.v1_json" if self.path.endswith("/") else ""
            super().do_GET()

    publish("--only", CPU)
    with serving_directory(tmp_path / "index", Negotiating) as url:
        pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "download"]
        pip += ["--no-deps", "--no-cache-dir", f"--index-url={url}/cpu/", "ltgemm"]
        assert "Saved" in run(*pip, "--uploaded-prior-to=2999-01-01")
        with pytest.raises(AssertionError, match="No matching distribution"):
            run(*pip, "--uploaded-prior-to=2024-01-01")


def test_all_the_variant_files_of_a_release_agree(publish, house):
    rocm = house.cells["linux-x86_64-rocm6.4"]
    code = offload_bundle([str(target) for target in rocm.targets])
    house.build(rocm.id, library=library_for(rocm, hip_code=code))
    publish("--only", CPU, "--only", CU130, "--only", rocm.id, "--variants")

    directory = Path("index/variants/ltgemm")
    listed = json.loads((directory / "ltgemm-0.1.0-variants.json").read_text())
    assert sorted(listed["variants"]) == ["cu130", "null", "rocm6.4"]
    # PEP 825's own schema forbids "providers". PEP 850's demands it, and allows no fifth key.
    assert listed["$schema"].endswith("/peps/850/v0.2.0.json")
    assert list(listed) == ["$schema", "default-priorities", "providers", "variants"]
    assert listed["default-priorities"]["namespace"] == list(listed["providers"])
    for label, properties in listed["variants"].items():
        (wheel,) = directory.glob(f"*-{label}.whl")
        own = json.loads(member(wheel, "/variant.json"))
        assert own == listed | {"variants": {label: properties}}
        for features in properties.values():
            assert all(values == sorted(set(values)) for values in features.values())


def test_variants_of_one_major_version_rank_by_their_toolkit(publish, house):
    append_to(house.matrix_path, '[[build]]\ncuda = "12.9"')
    house.reload()
    house.build("linux-x86_64-cu129")
    publish("--only=linux-x86_64-c*", "--variants")
    listed = json.loads(Path("index/variants/ltgemm/ltgemm-0.1.0-variants.json").read_text())
    assert listed["variants"].pop("null") == {}
    bounds = {
        label: properties["nvidia"]["cuda_version_lower_bound"]
        for label, properties in listed["variants"].items()
    }
    assert bounds == {"cu128": ["12.0"], "cu129": ["12.9"], "cu130": ["13.0"]}


def test_wheel_recorded_as_a_distros_package_is_not_published(publish, house):
    replace_in(house.out / CPU / "build.json", '"kind": "wheel"', '"kind": "distro-package"')
    result = publish("--only", CPU)
    assert "of the kind 'distro-package'" in result.err
    assert not list(Path("index").rglob("*.whl"))


@pytest.mark.system
def test_page_gives_the_command_for_a_gpu_and_driver(publish, served, tmp_path):
    publish(*ONLY)

    queries = [
        "gpu=H100",
        "gpu=RTX 4090&driver=550.54&installer=uv",
        "gpu=T4&driver=470",
        "gpu=V100",
    ]
    newest, older, too_old, no_code = page_answers(served[0], queries, tmp_path)
    start = f"--extra-index-url {served[0]}"
    assert newest[1] == ["pre", f'pip install "ltgemm==0.1.0+cu130" {start}/cu130/']
    assert older[1] == ["pre", f'uv pip install "ltgemm==0.1.0+cu128" {start}/cu128/']
    assert "needs 525 or later" in too_old[0][1]
    assert "No wheel has code for V100" in no_code[0][1]
