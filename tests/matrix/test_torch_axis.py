"""Nightlies, an image's own PyTorch, and the versions on which one wheel is tested."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version as PackageVersion

from gpuwheel.core.errors import InputError
from gpuwheel.matrix.matchers import Matcher
from gpuwheel.matrix.torch_axis import is_version_of, parse_torch, short_image_name
from gpuwheel.toolchains.request import torch_index_of

CU130 = '[[build]]\ncuda = "13.0"\ntargets = "9.0"\n'
EVERY_KIND = ["2.9", "nightly", "nightly-20260915", "2.15.0.dev20260916", "image"]


def test_nightlies_stand_beside_releases(cells):
    found = cells(CU130 + 'torch = ["2.9", "Nightly", "nightly-2026-09-15", "2.15.0.dev20260916"]')
    assert {cell.label: torch_index_of(cell) for cell in found.values()} == {
        "cu130.torch2.9": "cu130",
        "cu130.torchnightly": "nightly/cu130",
        "cu130.torchnightly20260915": "nightly/cu130",
        "cu130.torchnightly20260916": "nightly/cu130",
    }
    labels = [cell.wheel_label("2.15.0.dev20260915+cu130") for cell in found.values()]
    assert labels[:3] == ["cu130.torch2.9", *["cu130.torchnightly20260915"] * 2]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('torch = "nightly-20261399"', "not a date"),
        ('torch = "latest"', "not a version"),
        ('test-torch = "image"', "cannot be installed"),
        ('test-python = "2.7"', "not a Python"),
        ('torch = "image"\ntoolchain = "image:a"\ntest-python = "3.13"', "tested in that image"),
    ],
)
def test_bad_value_is_refused(cells, keys, message):
    with pytest.raises(InputError, match=message):
        cells(CU130 + keys)


@pytest.mark.parametrize(
    ("wanted", "matching"),
    [
        ("nightly", EVERY_KIND[1:4]),
        ("nightly-2026-09-16", ["2.15.0.dev20260916"]),
        ("image", ["image"]),
        ("2.9", ["2.9"]),
        (">=2.10", EVERY_KIND[1:4]),
        ("<2.16", ["2.9", "2.15.0.dev20260916"]),
        ("*", EVERY_KIND),
    ],
)
def test_matcher_tells_the_kinds_apart(wanted, matching):
    matcher = Matcher.parse({"torch": wanted})
    assert [text for text in EVERY_KIND if matcher.matches({"torch": text})] == matching


@pytest.mark.parametrize(
    ("choice", "admitted", "refused"),
    [
        ("2.1", ["2.1.0", "2.1.2+cu121"], ["2.10.0", "2.1.0a0+git", "2.1.0.dev20230801"]),
        ("2.9.1", ["2.9.1+cpu"], ["2.9.0", "2.9.10"]),
        ("nightly", ["2.15.0.dev20260915+cpu"], ["2.15.0", "2.9.0a0+145a3a7.nv25.10"]),
        ("nightly-20260915", ["2.15.0.dev20260915"], ["2.15.0.dev20260916", None]),
    ],
)
def test_installed_version_counts_only_for_what_it_is(choice, admitted, refused):
    versions = [*admitted, *refused]
    assert [each for each in versions if is_version_of(parse_torch(choice), each)] == admitted


def test_images_torch_goes_only_with_images(plan):
    toolchains = ["conda", *(f"image:nvcr.io/nvidia/pytorch:25.{month}-py3" for month in (10, 11))]
    result = plan(f'{CU130}torch = "image"\ntoolchain = {toolchains}')
    assert [cell["label"] for cell in result.cells.values()] == [
        "cu130.torchimage.pytorch25.10.py3",
        "cu130.torchimage.pytorch25.11.py3",
    ]
    assert "only with `toolchain" in plan(CU130 + 'torch = "image"').findings("error")[0]["message"]


references = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "rocm/", "nvidia/", "nvcr.io/nvidia/", "localhost:5000/nvidia/"]),
    st.sampled_from(["pytorch", "my_torch"]),
    st.sampled_from([":25.10-py3", ":25.11-py3", ":rocm7.0_ubuntu24.04"]),
    st.sampled_from(["", f"@sha256:{'a' * 64}", f"@sha256:{'b' * 64}"]),
)


@given(st.lists(references, min_size=1, max_size=5, unique=True))
def test_images_of_a_block_get_distinct_local_versions(block):
    names = [short_image_name(reference, block) for reference in block]
    assert len({PackageVersion(f"1+{name}") for name in names}) == len(block)


def test_only_combinations_that_exist_are_tested(cells):
    keys = 'python = "3.10"\ntorch = "2.10"\ntest-python = ["3.15"]\ntest-torch = ["2.14"]'
    (cell,) = cells(CU130 + keys).values()
    assert cell.id == "linux-x86_64-cu130-torch2.10-cp310"
    assert [str(pair) for pair in cell.tested_pairs] == [
        "Python 3.10 and PyTorch 2.10",
        "Python 3.10 and PyTorch 2.14",
        "Python 3.15 and PyTorch 2.14",
    ]


@pytest.mark.parametrize(
    ("keys", "code", "text"),
    [
        ('torch = "2.9"\ntest-torch = "2.8"', "torch-unsupported", "names 2.8"),
        ('torch = "2.9"\ntest-python = "3.15"', "torch-unsupported", "names 3.15"),
        ('torch = "2.9"\ntest-torch = "3.4"', "toolkit-unknown", "names 3.4"),
        ('python = "3.14t"\ntest-python = "3.15"', "python-abi-wrong", "cannot be abi3"),
        ('python = "3.9"\ntest-python = "3.12"', "smoke-not-run", "Python 3.9"),
        ('python = "3.10"\ntorch = "nightly"', "torch-build-absent", "may have no nightly"),
    ],
)
def test_plan_reports_a_version_that_cannot_be_tested(plan, keys, code, text):
    assert text in plan(CU130 + keys).message(code)
