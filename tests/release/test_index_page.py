"""What the front page offers, and that it answers as the selector does."""

import json
import random
import re
from dataclasses import asdict
from pathlib import Path

import pytest
from served_index import (
    PYTHON,
    build,
    index_arguments,
    page_answers,
    run_in_browser,
    serving_directory,
    start_release,
)

from gpuwheel.core.errors import InputError
from gpuwheel.matrix.index_table import IndexTable
from gpuwheel.release.index.catalogue import Catalogue, PublishedFile, compatibility_of
from gpuwheel.release.index.options import install_options
from gpuwheel.release.index.pages import make_pages
from gpuwheel.release.index.selector.choice import SelectionError, UserMachine, choose, command_for
from gpuwheel.release.index.torch_builds import builds_for_cell, torch_specifier

PYTORCH = "https://pytorch.example/whl"
INDEX = "https://example.org/whl"
TABLE = IndexTable.model_validate({"pytorch-url": PYTORCH})
TAGS = {
    ("linux", "x86_64"): "manylinux_2_28_x86_64",
    ("linux", "aarch64"): "manylinux2014_aarch64.manylinux_2_28_aarch64",
    ("windows", "x86_64"): "win_amd64",
}


@pytest.fixture
def cells(cells):
    return lambda body: list(cells(body).values())


def entry(name, folder, **fields):
    project, version = name.split("-")[:2]
    hashes = {"sha256": "a" * 64, "metadata_sha256": "b" * 64, "requires_python": ">=3.10"}
    return PublishedFile(
        folder=folder, project=project, version=version, name=f"{name}.whl", **hashes | fields
    )


def entry_for(cell, torch=None, requires=None, version="1.0"):
    """Describe a cell's wheel, as built against the given PyTorch."""
    requires = requires or ([f"torch=={cell.torch}.*"] if cell.torch else [])
    offer = compatibility_of(cell)
    python = f"{cell.python_tag.rstrip('t')}-{cell.python_tag}" if cell.python else "py3-none"
    builds = builds_for_cell(cell, offer, torch_specifier(requires), [torch] if torch else [])
    name = f"demo-{version}+{cell.label}-{python}-{TAGS[cell.os, cell.arch]}"
    return entry(name, cell.label, offers=[offer], torch=builds)


def command_of(file):
    return command_for(install_options([file], TABLE)[0], INDEX)


@pytest.mark.parametrize(
    ("keys", "built_with", "requirement", "index"),
    [
        ("cuda = '13.0'\ntorch = '2.9'", "2.9.1+cu130", "torch==2.9.1+cu130", "cu130"),
        ("cuda = '13.0'\ntorch = '2.9'", None, "torch==2.9.*", "cu130"),
        ("cuda = '13.0'\ntorch = '2.9.0'", None, "torch==2.9.0+cu130", "cu130"),
        ("cuda = '12.8'\ntorch = '2.9'", "2.9.1", "torch===2.9.1", None),
        ("cuda = '12.4'\ntorch = '2.9'", "2.9.1", "torch===2.9.1", None),
        (
            "cuda = '12.8'\ntorch = '2.9'\nos = 'windows'",
            "2.9.1+cu128",
            "torch==2.9.1+cu128",
            "cu128",
        ),
        ("cuda = '12.4'\ntorch = '2.5'\narch = 'aarch64'", "2.5.1", "torch===2.5.1", "cu124"),
        ("rocm = '6.2'\ntorch = '2.6'", "2.6.0+rocm6.2.4", "torch==2.6.0+rocm6.2.4", "rocm6.2.4"),
        ("cpu = true\ntorch = '2.9'", "2.9.1", "torch==2.9.1+cpu", "cpu"),
        (
            "cpu = true\ntorch = 'nightly'",
            "2.15.0.dev20260915+cpu",
            "torch==2.15.0.dev20260915+cpu",
            "nightly/cpu",
        ),
    ],
)
def test_the_command_names_the_build_and_its_index(cells, keys, built_with, requirement, index):
    targets = {"cud": "targets = '9.0'", "roc": "targets = 'gfx942'", "cpu": ""}[keys[:3]]
    (cell,) = cells(f"[[build]]\npython = '3.12'\n{keys}\n{targets}")
    expected = f'pip install "demo==1.0+{cell.label}" "{requirement}"'
    expected += f" --extra-index-url {INDEX}/{cell.label}/"
    expected += f" --extra-index-url {PYTORCH}/{index}" if index else ""
    assert command_of(entry_for(cell, built_with)) == expected


def test_a_rocm_wheel_that_merely_requires_pytorch_gets_rocms(cells):
    (cell,) = cells("[[build]]\nrocm = '6.4'\ntargets = 'gfx942'")
    assert command_of(entry_for(cell, requires=["torch>=2.4"])).endswith(f"{PYTORCH}/rocm6.4")
    assert "torch" not in command_of(entry_for(cell, requires=["torch; extra == 'torch'"]))


def test_a_pytorch_that_is_not_pytorchs_own_comes_from_where_the_build_got_it(cells):
    amd = "[project]\nindex = 'https://me:secret@amd.example/simple'\n"
    block = "[[build]]\nrocm = '6.4'\ntargets = 'gfx942'\npython = '3.12'\n"
    (cell,) = cells(f"{amd}{block}torch = '2.9'")
    command = command_of(entry_for(cell, "2.9.1+rocm6.4.4.git1234"))
    assert '"torch==2.9.1+rocm6.4.4.git1234"' in command
    assert command.endswith(" https://amd.example/simple")

    (cell,) = cells(f"{block}torch = 'image'\ntoolchain = 'image:rocm/pytorch:1'")
    (option,) = install_options([entry_for(cell, "2.9.0a0+git1234")], TABLE)
    assert option.torch.image == "rocm/pytorch:1"
    assert '"torch' not in command_for(option, INDEX)


def test_a_bundle_gets_the_pytorch_of_the_cell_that_serves_the_gpu(cells):
    blocks = (
        "[[build]]\ncuda = '13.0'\ntargets = '9.0'\n[[build]]\nrocm = '6.4'\ntargets = 'gfx942'"
    )
    members = [entry_for(cell, requires=["torch==2.9.*"]) for cell in cells(blocks)]
    bundle = entry(
        "demo-1.0-py3-none-manylinux_2_28_x86_64",
        "bundle",
        offers=[member.offers[0] for member in members],
        torch=[member.torch[0] for member in members],
    )
    options = install_options([bundle], TABLE)
    for chip, index in [("sm_90", "cu130"), ("gfx942", "rocm6.4")]:
        (option,) = choose(options, UserMachine("linux-x86_64", "", "3.12", [chip], "", "", ""))
        assert option.torch.indexes == [f"{PYTORCH}/{index}"]
        assert f'"demo @ {INDEX}/bundle/demo/{bundle.name}#sha256=' in command_for(option, INDEX)


def test_a_wheel_that_0_1_0_published_gets_its_pytorch_by_its_label(cells):
    block = "[[build]]\ncuda = '13.0'\ntargets = '9.0'\npython = '3.12'\ntorch = '2.9'"
    old = entry_for(*cells(block)).model_copy(update={"torch": None})
    assert '"torch==2.9.*"' in command_of(old)
    assert command_of(old).endswith(f"{PYTORCH}/cu130")


@pytest.mark.parametrize(
    ("tags", "platforms", "has", "lacks"),
    [
        ("cp311-abi3-macosx_11_0_universal2", {"macos-aarch64", "macos-x86_64"}, "3.14", "3.14t"),
        ("cp313-cp313t-win_arm64", {"windows-aarch64"}, "3.13t", "3.13"),
        ("py3-none-musllinux_1_2_x86_64", {"musllinux-x86_64"}, "3.13t", "3.9"),
        ("py2.py3-none-any", {"any"}, "3.10", "3.9"),
    ],
)
def test_platforms_and_pythons_come_from_the_tags(tags, platforms, has, lacks):
    options = install_options([entry(f"demo-1.0-{tags}", "other")], TABLE)
    assert {option.platform for option in options} == platforms
    assert has in options[0].pythons
    assert lacks not in options[0].pythons


def test_a_mirrors_login_reaches_no_file(gpuwheel, tmp_path, monkeypatch):
    block = f"[[build]]\ncuda = '13.0'\ntargets = '9.0'\npython = '{PYTHON}'\ntorch = '2.9'"
    house = start_release(tmp_path, f"schema = 1\n[index]\nurl = '{INDEX}'\n{block}")
    build(house, house.matrix.cells[0], requires=["torch==2.9.*"], torch="2.9.1+cu130")
    monkeypatch.setenv("GPUWHEEL_PYTORCH_INDEX", "https://me:secret@mirror.example/whl/?key=secret")
    result = gpuwheel(*index_arguments(house, tmp_path))
    assert "https://mirror.example/whl for PyTorch" in result.message("pytorch-mirror-published")
    written = [path.read_text() for path in tmp_path.glob("index/index.*")]
    assert "https://mirror.example/whl/cu130" in "".join(written)
    assert "secret" not in "".join([result.text, *written])


@pytest.mark.parametrize(
    "url", ["https://me:secret@x.example", "x.example", "https://x.example/$(a)"]
)
def test_a_url_that_is_unfit_for_a_page_is_refused(cells, url):
    with pytest.raises(InputError, match=r"has a login|not the URL of a directory") as error:
        cells(f"[index]\nurl = '{url}'\n[[build]]\ncpu = true")
    assert "secret" not in str(error.value)


WIDE_MATRIX = """
[defaults]
python = ["3.11", "3.13"]
[[build]]
cuda = ["12.6", "12.8", "13.0"]
os = ["linux", "windows"]
targets = "7.5;9.0+PTX"
torch = ["2.8", "2.9", "nightly"]
[[build]]
cuda = "13.0"
arch = "aarch64"
cublaslt = ["on", "off"]
targets = "9.0;12.0"
torch = "2.11"
[[build]]  # Machine code for a GPU that the wheels above serve only by PTX
cuda = "12.8"
targets = "12.0"
torch = "2.7"
[[build]]
rocm = "6.4"
targets = "gfx90a;gfx942"
torch = ["2.8", "2.9"]
[[build]]
cpu = true
torch = "2.9"
"""


@pytest.fixture
def wide_release(cells):
    files = [
        entry("demo-1.0-cp312-abi3-macosx_12_0_arm64", "macos"),
        entry("demo-1.0-py3-none-any", "pure", requires_python=">=3.13", base_url=f"{INDEX}/v1/"),
    ]
    for cell in cells(WIDE_MATRIX):
        torch = "2.15.0.dev20260915" if cell.nightly else f"{cell.torch}.1"
        files.append(entry_for(cell, torch, ["torch>=2.11"] if cell.arch == "aarch64" else None))
    return files


@pytest.fixture
def serve(tmp_path):
    with serving_directory(tmp_path / "index") as url:

        def serve(files):
            (tmp_path / "index").mkdir()
            page = make_pages(Catalogue(files=files), TABLE)["index.html"]
            Path(tmp_path, "index/index.html").write_text(page)
            return url

        yield serve


def random_machine(rng):
    chips = rng.choice([[], ["sm_70"], ["sm_90"], ["sm_120"], ["sm_75", "sm_100"], ["gfx942"]])
    return UserMachine(
        platform=rng.choice(
            ["linux-x86_64"] * 3 + ["linux-aarch64", "windows-x86_64", "macos-aarch64"]
        ),
        system=rng.choice(["", "", "2.12", "2.17", "2.39", "14.1"]),
        python=rng.choice(["3.10", "3.11", "3.11", "3.12", "3.13", "3.13", "3.13t"]),
        chips=chips,
        gpu_name=" and ".join(chips),
        driver=rng.choice(["", "470", "525.60.13", "560", "570.26", "570.9", "580.65"]),
        torch=rng.choice(["", "", "2.7", "2.8", "2.9", "2.11", "2.30", "nightly"]),
    )


@pytest.mark.system
def test_the_page_and_the_selector_agree(wide_release, serve, tmp_path):
    rng = random.Random(825)
    machines = [random_machine(rng) for _ in range(3000)]
    options = install_options(wide_release, TABLE)

    def selectors_answer(machine, installer):
        try:
            return [command_for(option, INDEX, installer) for option in choose(options, machine)]
        except SelectionError as error:
            return str(error)

    script = f"""onload = () => report.textContent = JSON.stringify(
        {json.dumps([asdict(machine) for machine in machines])}.map((machine, i) => {{
            const page = frames[0], {{ options }} = page.eval("releases")[0];
            try {{
                return page.choose(options, machine).map(
                    option => page.commandFor(option, "{INDEX}", i % 2 ? "uv" : "pip"));
            }} catch (error) {{ return error.message; }}
        }}))"""
    body = f'<iframe src="index.html"></iframe><script>{script}</script>'
    answers = run_in_browser(serve(wide_release), tmp_path, body)
    for number, (machine, answer) in enumerate(zip(machines, answers, strict=True)):
        assert answer == selectors_answer(machine, "uv" if number % 2 else "pip"), machine

    # The machines must reach every kind of refusal, and many different choices.
    refusals = {
        re.sub(r"[0-9].*", "", answer)[:20] for answer in answers if isinstance(answer, str)
    }
    assert len(refusals) >= 5
    assert len({answer[0] for answer in answers if isinstance(answer, list)}) > 20


@pytest.mark.system
def test_the_form_leads_to_the_answer(wide_release, cells, serve, tmp_path):
    (cell,) = cells("[[build]]\ncuda = '13.0'\ntargets = '9.0'")
    others = [entry_for(cell, version=version) for version in ("0.9", "1.1rc1")]
    odd_url = "https://example.org/a b/$(id)&</script>/"
    others.append(entry("other-2.0-py3-none-any", "pure", base_url=odd_url))
    expected = {
        "gpu=H100": '"demo==1.0+cu130.torch2.9" "torch==2.9.1+cu130"',
        "gpu=B200&driver=575": "cu128.torch2.9, from driver 570.26 on. The driver compiles it",
        "gpu=RTX 5090": '"demo==1.0+cu128.torch2.7"',
        "gpu=H100&platform=windows-x86_64&torch=2.8": f"{PYTORCH}/cu128",
        "gpu=H100&python=3.12": "There is no wheel for Python 3.12, only for 3.11, 3.13.",
        "gpu=H100&torch=2.4": "No wheel for PyTorch 2.4 fits",
        "gpu=V100": "Set GPU to None to see cpu.torch2.9, pure.",
        "gpu=H100&system=2.17": "This glibc is too old. The wheels need 2.28 or later.",
        "platform=macos-aarch64": '"demo @ http://127.0.0.1',
        "gpu=H100&release=demo 1.1rc1": '"demo==1.1rc1+cu130"',
        "release=other 2.0": '"other @ https://example.org/a%20b/%24%28id%29%26%3C/script%3E/other-',
    }
    answers = page_answers(serve(wide_release + others), expected, tmp_path)
    for (query, text), answer in zip(expected.items(), answers, strict=True):
        assert text in " ".join(part for _tag, part in answer[:2]), query
