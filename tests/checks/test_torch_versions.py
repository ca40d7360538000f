"""What a wheel requires of PyTorch, and whether it admits the versions that its cell names."""

import json

import pytest
from local_index import write_wheel

from gpuwheel.build.requirements import needs_of
from handmade import library

STABLE = "aoti_torch_get_data_ptr"
WITH_NEW_STRING = (
    "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
)
NGC = "2.5.0a0+e000cf0ad9.nv24.10"
IMAGE = 'torch = "image"\ntoolchain = "image:ngc"'


def extension(symbol):
    return library(imports=[symbol], needed=["libtorch_cpu.so"], runpath="$ORIGIN/../torch/lib")


@pytest.mark.parametrize(
    ("keys", "symbol", "built_with", "requirement"),
    [
        ('torch = "2.9"', STABLE, "2.9.1", "torch==2.9.*"),
        ('torch = "2.9"\ntest-torch = "2.11"', STABLE, "2.9.1", "torch>=2.9"),
        ('torch = "2.11"\ntest-torch = "2.10"', STABLE, "2.11.0", "torch>=2.10"),
        ('torch = "2.9"\ntest-torch = "2.11"', WITH_NEW_STRING, "2.9.1", "torch==2.9.*"),
        ('torch = "nightly"\ntest-torch = "2.11"', STABLE, "2.15.0.dev20260915", "torch>=2.11"),
        (IMAGE, WITH_NEW_STRING, NGC, f"torch=={NGC}"),
    ],
)
def test_requirement_follows_the_symbols(cells, tmp_path, keys, symbol, built_with, requirement):
    (cell,) = cells(f"[[build]]\ncpu = true\n{keys}").values()
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/ops.so").write_bytes(extension(symbol))
    assert needs_of(tmp_path / "tree", cell, built_with).requirements == [requirement]


@pytest.fixture
def errors(gpuwheel, cells, tmp_path):
    """Give a function that audits a wheel for a cell, and returns its errors by code."""

    def audit(keys, *, symbol=STABLE, requires=("torch>=2.9",), tag="cp310-abi3", **toolchain):
        (cell,) = cells(f"[[build]]\ncpu = true\n{keys}").values()
        stamp = json.dumps({"cell": cell.summary(), "toolchain": toolchain})
        files = {"demo/libops.so": extension(symbol), "demo-1.0.dist-info/gpuwheel.json": stamp}
        tag += "-manylinux_2_28_x86_64"
        path = write_wheel(tmp_path, "demo", "1.0", files, requires=requires, tag=tag)
        result = gpuwheel("audit", path, "-m", tmp_path / "gpuwheel.toml", "--json")
        return {finding["code"]: finding["message"] for finding in result.findings("error")}

    return audit


def test_list_of_pythons_needs_a_wheel_that_installs_on_them(errors):
    keys = 'python = "3.10"\ntest-python = ["3.14"]'
    assert not errors(keys)
    assert "tagged cp310-cp310 does not" in errors(keys, tag="cp310-cp310")["python-abi-wrong"]
    assert "no free-threaded" in errors(keys.replace("3.14", "3.14t"))["python-abi-wrong"]


def test_list_of_pytorches_needs_the_stable_abi(errors):
    keys = 'torch = "2.9"\ntest-torch = ["2.11"]'
    assert not errors(keys)
    found = errors(keys, symbol=WITH_NEW_STRING, requires=["torch==2.9.*"])
    assert "torchCheckFail" in found["framework-abi-wrong"]
    assert "names 2.11" in errors(keys, requires=["torch>=2.9,<2.11"])["requirement-conflict"]


def test_wheel_is_judged_against_the_images_pytorch(errors):
    # PyTorch's own 2.5 has the old std::string, and NVIDIA's has the new.
    wheel = {"symbol": WITH_NEW_STRING, "requires": [f"torch=={NGC}"], "torch": NGC}
    assert not errors(IMAGE, **wheel, torch_cxx11_abi="true")
    assert "framework-abi-wrong" in errors(IMAGE, **wheel, torch_cxx11_abi="false")
    wheel["requires"].append("torch>=2.5")
    assert NGC in errors(IMAGE, **wheel, torch_cxx11_abi="true")["requirement-conflict"]
