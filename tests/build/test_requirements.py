"""What a built wheel requires follows from its files. The libraries here are made by gcc."""

import subprocess
import sys
from dataclasses import replace
from fnmatch import fnmatchcase
from types import SimpleNamespace

import pytest

from gpuwheel.binaries.facts import Library
from gpuwheel.build.repair import repair_command
from gpuwheel.build.requirements import needs_of
from gpuwheel.checks.audit.run import audit
from gpuwheel.checks.library_use import opened_libraries
from gpuwheel.core.versions import Version
from gpuwheel.wheelhouse.packing import relabel
from handmade import library
from helpers import run

CU128 = '[[build]]\ncuda = "12.8"\ntargets = "9.0"\n'
NEW_IN_12_5 = "cudaGetDriverEntryPointByVersion"


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree/pkg").mkdir(parents=True)
    return tmp_path / "tree"


@pytest.fixture
def link(tmp_path, tree):
    """Put a library into the tree that imports symbols from a stand-in for a vendor's library."""

    def compile_c(source, output, *options):
        (tmp_path / "source.c").write_text(source)
        run("gcc", "-shared", "-fPIC", tmp_path / "source.c", "-o", output, *options)

    def link_against(soname, *symbols, versioned=True):
        options = [f"-Wl,-soname,{soname}", *(["-Wl,--default-symver"] if versioned else [])]
        compile_c("".join(f"void {name}() {{}}" for name in symbols), tmp_path / soname, *options)
        calls = "".join(f"void {name}(); {name}();" for name in symbols)
        compile_c(f"void f() {{ {calls} }}", tree / f"pkg/uses_{soname}", tmp_path / soname)

    return link_against


@pytest.fixture
def needs(cells, tree):
    def of(matrix=CU128, torch=None):
        (cell,) = cells(matrix).values()
        return needs_of(tree, cell, torch)

    return of


def test_project_that_uses_no_library_requires_none(needs, tree):
    (tree / "pkg/core.so").write_bytes(library(needed=["libc.so.6"], text="libcuda.so.1\0"))
    found = needs()
    assert (found.requirements, found.floors, found.library_directories) == ([], [], [])


def test_listed_library_is_required_even_if_it_is_the_default(needs):
    found = needs(f"{CU128}[project]\nlibraries = ['blas', 'nccl', 'cub']")
    assert found.requirements == ["nvidia-cublas-cu12>=12,<13", "nvidia-nccl-cu12"]


@pytest.mark.parametrize("versioned", [True, False])
def test_imported_symbol_sets_the_floor(needs, link, versioned):
    link("libcudart.so.12", "cudaMalloc", NEW_IN_12_5, versioned=versioned)
    assert needs().floors == ["nvidia-cuda-runtime-cu12>=12.5,<13"]


def test_library_from_outside_the_toolkit_is_required_by_its_own_version(needs, link):
    link("libcudnn.so.9", "cudnnCreate")
    link("libcutensor.so.2", "cutensorCreate")
    found = needs()
    assert found.requirements == ["nvidia-cudnn-cu12>=9,<10", "cutensor-cu12>=2,<3"]
    assert found.library_directories == ["nvidia/cudnn/lib", "cutensor/lib"]


def test_library_that_the_project_ships_itself_is_not_required(needs, link, tree, tmp_path):
    link("libcudart.so.12", "cudaMalloc")
    (tmp_path / "libcudart.so.12").rename(tree / "pkg/libcudart.so.12")
    assert needs().requirements == []


def test_requires_replaces_the_vendors_wheels_but_not_the_rpath(needs, link):
    link("libcudart.so.12", NEW_IN_12_5)
    found = needs(f"{CU128}[wheel]\nrequires = ['other']")
    assert (found.requirements, found.floors) == (["other"], [])
    assert found.library_directories == ["nvidia/cuda_runtime/lib"]


@pytest.mark.parametrize(
    ("code", "is_required"),
    [
        ("ctypes.CDLL('libcufft.so.11')", True),
        ("ctypes.CDLL(f'{folder}/libcufft.so.{major}')", True),
        ("ctypes.CDLL('libcufft.so.%d' % major)", True),
        ("ctypes.util.find_library('cufft')", True),
        ("print 'old'; CDLL('libcufft.so')", True),
        ("# ctypes.CDLL('libcufft.so.11')", False),
        ("raise OSError('install libcufft.so.11')", False),
        ("ctypes.CDLL('libcufft.so.10')", False),
        ("ctypes.CDLL('cufft64_11.dll')", False),
        ("ctypes.CDLL('mylibcufft.so.11')", False),
        ("backend = 'cufft'", False),
    ],
)
def test_library_that_python_opens(needs, tree, code, is_required):
    (tree / "pkg/__init__.py").write_text(code)
    assert needs().requirements == (["nvidia-cufft-cu12>=11,<12"] if is_required else [])


@pytest.mark.parametrize(
    ("text", "requirements"),
    [
        ("\0libcublasLt.so.12\0", ["nvidia-cublas-cu12>=12,<13"]),
        ("\0libnccl.so.%d\0", ["nvidia-nccl-cu12"]),
        ("\0libcudnn.so.8\0libcudnn.so.9\0", ["nvidia-cudnn-cu12"]),
        ("\0libcudnn.so.8\0libcudnn_ops.so\0", ["nvidia-cudnn-cu12>=8,<9"]),
        ("\0libcublas.so.12 is not supported\0", []),
    ],
)
def test_library_that_a_binary_opens(needs, tree, text, requirements):
    (tree / "pkg/core.so").write_bytes(library(text=text))
    assert needs().requirements == requirements


def test_dll_names_are_found_in_narrow_and_wide_strings(tree):
    wide = "cufft64_11.dll".encode("utf-16-le")
    (tree / "a.dll").write_bytes(b"\0cublasLt64_13.dll\0nvrtc64_%d_0.dll\0\0" + wide + b"\0\0")
    (tree / "a.py").write_text("WinDLL(f'cudnn64_{major}.dll')")
    names = opened_libraries(tree, [Library(path="a.dll", format="pe")], "windows")
    assert names == {"cublasLt64_13.dll", "nvrtc.dll", "cufft64_11.dll", "cudnn.dll"}


@pytest.mark.parametrize(
    ("symbol", "requirements"),
    [("_ZNK3c105Error4whatEv", ["torch==2.9.*"]), ("aoti_torch_get_data_ptr", [])],
)
def test_pytorch_is_pinned_if_its_cxx_interface_is_used(needs, link, symbol, requirements):
    link("libc10.so", symbol, versioned=False)
    assert needs(torch=Version("2.9")).requirements == requirements


def test_floor_is_added_to_the_projects_own_looser_requirement(tree):
    (tree / "pkg-1.dist-info").mkdir()
    metadata = tree / "pkg-1.dist-info/METADATA"
    metadata.write_text("Name: pkg\nVersion: 1\nRequires-Dist: a\nRequires-Dist: b\n")
    relabel(tree, "pkg-1-py3-none-any.whl", "", requirements=["a>=1"], floors=["b>=1.5"])
    assert metadata.read_text().split("Requires-Dist: ")[1:] == ["a\n", "b\n", "b>=1.5\n"]


def wheel_of(tree, needs):
    lines = [f"Requires-Dist: {text}" for text in [*needs.floors, *needs.requirements]]
    (tree / "pkg-1.dist-info").mkdir(exist_ok=True)
    (tree / "pkg-1.dist-info/METADATA").write_text("\n".join(["Name: pkg", "Version: 1", *lines]))
    wheel = tree.parent / "pkg-1-py3-none-linux_x86_64.whl"
    run(sys.executable, "-m", "zipfile", "-c", wheel, *tree.iterdir())
    return wheel


def test_audit_asks_for_no_more_than_the_build_declares(needs, link, tree):
    link("libcudart.so.12", NEW_IN_12_5)
    link("libcudnn.so.9", "cudnnCreate")
    link("libc10.so", "_ZNK3c105Error4whatEv", versioned=False)
    declared = needs(torch=Version("2.9"))
    loose = replace(declared, floors=["nvidia-cuda-runtime-cu12"], requirements=["torch"])
    faults = {"requirement-too-loose", "framework-abi-wrong"}
    assert {one.code for one in audit(wheel_of(tree, loose), None)[1]} >= faults
    assert audit(wheel_of(tree, declared), None)[1] == []


@pytest.mark.parametrize(
    ("torch", "symbol", "is_conflict"),
    [("2.6", NEW_IN_12_5, True), ("2.6", "cudaMalloc", False), ("2.8", NEW_IN_12_5, False)],
)
def test_floor_above_pytorchs_pin_fails_the_audit(cells, link, tree, torch, symbol, is_conflict):
    link("libcudart.so.12", symbol)
    (cell,) = cells(f"{CU128}torch = '{torch}'").values()
    findings = audit(wheel_of(tree, needs_of(tree, cell, None)), cell)[1]
    conflicts = [one for one in findings if one.code == "requirement-conflict"]
    assert [one.severity for one in conflicts] == (["error"] if is_conflict else [])
    for conflict in conflicts:
        assert f"imports {NEW_IN_12_5}" in conflict.message
        assert "nvidia-cuda-runtime-cu12 12.4.127" in conflict.message


def command_for(cells, tmp_path, exclude, *, on_windows):
    (cell,) = cells(f"{CU128}[wheel]\nexclude = {exclude}").values()
    toolchain = SimpleNamespace(
        request=SimpleNamespace(windows_cross=False, on_windows_host=on_windows, has_torch=True),
        traits=SimpleNamespace(earns_platform_tag=True),
        root=tmp_path,
        prefix=tmp_path,
        program=lambda name: name,
    )
    return repair_command(cell, toolchain)


def test_auditwheel_leaves_out_the_vendors_libraries_and_the_excluded(cells, tmp_path):
    command = command_for(cells, tmp_path, ["libmpi.so"], on_windows=False)
    patterns = [word.removeprefix("--exclude=") for word in command]
    left_out = ["libcudnn.so.9", "libnccl.so.2", "libcusparseLt.so.0", "libMIOpen.so.1"]
    left_out += ["libnvidia-ml.so.1", "libmpi.so.40"]
    names = [*left_out, "libgomp.so.1", "libcudnn_helpers.so"]
    assert [n for n in names if any(fnmatchcase(n, one) for one in patterns)] == left_out


def test_delvewheel_does_too_within_the_limit_of_a_command_line(cells, tmp_path):
    command = command_for(cells, tmp_path, ["msmpi.dll"], on_windows=True)
    left_out = ["cudnn64_9.dll", "cudnn_ops64_9.dll", "nvJitLink_120_0.dll", "cutensor.dll"]
    left_out += ["nvcuda.dll", "amdhip64_6.dll", "libhipblaslt.dll", "c10.dll", "msmpi.dll"]
    names = [*left_out, "zlib1.dll"]
    patterns = command[-1].split(";")
    assert [n for n in names if any(fnmatchcase(n, one) for one in patterns)] == left_out
    # cmd.exe takes 8,191 characters, and the engine adds three paths.
    assert len(subprocess.list2cmdline(command)) < 7000


def test_excluded_library_is_named_without_a_directory(plan):
    result = plan(f"{CU128}[wheel]\nexclude = '/usr/lib/libmpi.so'")
    assert (result.status, "without a directory" in result.text) == (2, True)
