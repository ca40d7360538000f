"""What a run says before it downloads, and that a toolchain's failure stays its own."""

from dataclasses import replace

import pytest

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.toolchains import locking
from gpuwheel.toolchains.toolchain import Toolchain

THREE_PYTHONS = '[[build]]\ncpu = true\npython = ["3.11", "3.12", "3.13"]\n'
MEGABYTES = {"3.11": 3000, "3.12": 40, "3.13": 500}
SHARED = "shared-1-0.conda"


@pytest.fixture
def installs(fake_compiler, tiny, write_matrix, tmp_path, monkeypatch):
    """Lock toolchains of three sizes in an empty cache, and note the Python of each install."""
    monkeypatch.setenv("GPUWHEEL_CACHE", str(tmp_path / "cache"))
    write_matrix(THREE_PYTHONS, tiny)
    fake_resolve = locking.resolve
    order = []

    def resolve(request, cells):
        entry = fake_resolve(request, cells)
        own = f"python-{request.python}-0.conda"
        names = [SHARED, own, "gxx_linux-64-14-0.conda"]
        conda = {f"conda-forge/linux-64/{name}": "0" * 64 for name in names}
        megabytes = {SHARED: 1000, own: MEGABYTES[request.python], "any other file": 0.0}
        return replace(entry, name=request.name, conda=conda, megabytes=megabytes)

    monkeypatch.setattr(locking, "resolve", resolve)
    monkeypatch.setattr(Toolchain, "install", lambda self, *_: order.append(self.request.python))
    return order


def test_download_is_announced_first_and_the_smallest_goes_first(build, installs, fake_compiler):
    result = build("--jobs=1", "--no-sdist")
    assert result.status == 0, result.text
    announced = result.err.index("3 toolchains to install, once: about 4.5 GB to download.")
    assert announced < result.err.index("installing the toolchain")
    assert list(dict.fromkeys(installs)) == ["3.12", "3.13", "3.11"]
    assert "to install" not in build("--no-sdist").err


def test_what_the_cache_has_is_not_counted(build, installs, tmp_path):
    (tmp_path / "cache/conda/packages" / SHARED.removesuffix(".conda")).mkdir(parents=True)
    assert "about 3.5 GB to download" in build().err


def test_lock_without_sizes_says_how_to_add_them(build, installs, monkeypatch):
    sized = locking.resolve
    monkeypatch.setattr(locking, "resolve", lambda *args: replace(sized(*args), megabytes={}))
    said = " ".join(build().err.split())
    assert "once. The lock has no sizes for cpu; `gpuwheel lock --complete` adds them." in said


@pytest.mark.parametrize("unavailable", MEGABYTES)
def test_toolchain_that_cannot_be_had_costs_no_other_cell(
    build, installs, monkeypatch, unavailable
):
    def install(toolchain, *_):
        if toolchain.request.python == unavailable:
            raise GpuwheelError("cannot download python: the mirror answers 502")

    monkeypatch.setattr(Toolchain, "install", install)
    result = build()
    statuses = [cell["status"] for cell in result.cells.values()]
    assert statuses == ["failed" if python == unavailable else "built" for python in MEGABYTES]
    assert "the mirror answers 502" in result.message("build-failed")
    assert (result.status, len(result.json["sdists"])) == (1, 1)
