"""Whoever links rocBLAS or hipBLASLt is told on which GPUs it has no kernel files."""

import json
import os
import subprocess
import sys
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.backends.rocm import rocblas, tables
from gpuwheel.binaries import vendors
from gpuwheel.core.versions import Version
from gpuwheel.toolchains import probe
from handmade import library, offload_bundle

# What the files of Debian's rocBLAS 6.4.4 and hipBLASLt 7.1.1 are named for, in part.
DEBIAN = {
    "debian": "sid",
    "hip": "6.4.43483",
    "rocblas_kernels": "gfx1030 gfx1100 gfx906 gfx90a",
    "hipblaslt_kernels": "gfx1100 gfx1201 gfx90a",
}
TARGETS = "gfx90a gfx942 gfx950 gfx1030 gfx1031 gfx1201"
CODES = ("blas-hard-link", "lt-hard-link", "kernel-data-missing")


def linking(*needed, targets=TARGETS, **options):
    return library(needed=needed, hip_code=offload_bundle(targets.split()), **options)


def members_of(name, version, files, toolchain=None, requires=()):
    dist_info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {text}\n" for text in requires)
    members = files | {f"{dist_info}/METADATA": metadata.encode()}
    if toolchain:
        stamp = {"cell": {"id": "any"}, "toolchain": toolchain}
        members[f"{dist_info}/gpuwheel.json"] = json.dumps(stamp).encode()
    return members | {f"{dist_info}/RECORD": "".join(f"{path},,\n" for path in members).encode()}


@pytest.fixture
def wheel(tmp_path):
    def write(files, label="", toolchain=None):
        version = f"1.0+{label}" if label else "1.0"
        files = files if isinstance(files, dict) else {"demo/a.so": files}
        path = tmp_path / f"demo-{version}-py3-none-linux_x86_64.whl"
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in members_of("demo", version, files, toolchain).items():
                archive.writestr(name, data)
        return path

    return write


@pytest.fixture
def install(tmp_path):
    site_packages = tmp_path / "env/lib/python3.12/site-packages"

    def write(members):
        for name, data in members.items():
            (site_packages / name).parent.mkdir(parents=True, exist_ok=True)
            (site_packages / name).write_bytes(data)
        return site_packages

    return write


def gaps(result, code="blas-hard-link"):
    """Return the severity of the findings with this code, by GPU."""
    found = [each for each in result.findings() if each["code"] == code]
    return {gpu: each["severity"] for each in found for gpu in each["gpus"]}


@pytest.mark.parametrize(
    "needed", ["librocblas.so.4", "libhipblas.so.2", "librocsolver.so.0", "libMIOpen.so.1"]
)
def test_toolchains_files_decide(gpuwheel, wheel, needed):
    result = gpuwheel("audit", "--json", wheel(linking(needed), toolchain=DEBIAN))
    assert result.status == 1
    # Debian's may run gfx1030's files on gfx1031.
    assert gaps(result) == {
        **dict.fromkeys(["gfx942", "gfx950", "gfx1201"], "error"),
        "gfx1031": "warning",
    }


def test_toolchains_files_decide_for_hipblaslt_too(gpuwheel, wheel):
    code = linking("libhipblaslt.so.1", targets="gfx90a gfx942")
    amds = gpuwheel("audit", "--json", wheel(code, "rocm6.4"))
    debians = gpuwheel("audit", "--json", wheel(code, "rocm6.4", DEBIAN))
    assert (gaps(amds, "lt-hard-link"), gaps(debians, "lt-hard-link")) == ({}, {"gfx942": "error"})


def test_library_that_opens_rocblas_at_run_time_is_not_blamed(gpuwheel, wheel):
    code = linking("libamdhip64.so.6", text="librocblas.so.4\0libhipblas.so.2\0")
    assert not gaps(gpuwheel("audit", "--json", wheel(code, toolchain=DEBIAN)))


@pytest.mark.parametrize(
    ("label", "needed", "expected"),
    [
        ("rocm6.2", [], dict.fromkeys(["gfx950", "gfx1031", "gfx1201"], "error")),
        ("rocm6.4", [], dict.fromkeys(["gfx950", "gfx1031"], "warning")),
        ("rocm7.2", [], {"gfx1031": "warning"}),
        ("rocm7.11", [], {"gfx1031": "error"}),
        ("rocm10.0", [], {}),
        ("", ["libamdhip64.so.7"], {"gfx1031": "warning"}),
        ("rocm6.2", ["libc10_hip.so"], dict.fromkeys(["gfx950", "gfx1031", "gfx1201"], "warning")),
    ],
)
def test_table_decides_where_no_files_are_known(gpuwheel, wheel, label, needed, expected):
    path = wheel(linking("libhipblas.so", *needed), label)
    assert gaps(gpuwheel("audit", "--json", path)) == expected


@pytest.mark.parametrize(
    ("needed", "toolchain"),
    [
        ("libhipsparse.so.1", DEBIAN),
        ("libhipblas.so.2", {"debian": "sid", "hip": "6.4.43483"}),
    ],
    ids=["a rare user", "a released stamp"],
)
def test_what_is_not_certain_is_a_warning(gpuwheel, wheel, needed, toolchain):
    result = gpuwheel("audit", "--json", wheel(linking(needed), toolchain=toolchain))
    assert gaps(result) == dict.fromkeys(["gfx942", "gfx950", "gfx1031", "gfx1201"], "warning")


def test_projects_name_stands_for_a_major_version(gpuwheel, wheel):
    path = wheel(linking("libhipblas.so.2", targets="gfx1201"))
    named = path.rename(path.with_name(path.name.replace("demo", "demo_rocm60")))
    assert gaps(gpuwheel("audit", "--json", named)) == {"gfx1201": "warning"}


def test_toolchain_with_only_some_of_amds_device_packages(gpuwheel, wheel):
    toolchain = {"rocm": "7.14.0", "rocblas_kernels": "gfx942"}
    path = wheel(linking("libhipblas.so.3"), toolchain=toolchain)
    assert not gaps(gpuwheel("audit", "--json", path))


@pytest.mark.parametrize("facts", [{"rocblas_kernels": 5}, {"hip": ["6.4"]}, "text"])
def test_stamp_that_makes_no_sense_leaves_it_to_the_table(gpuwheel, wheel, facts):
    path = wheel(linking("libhipblas.so.3"), "rocm7.2", facts)
    assert gaps(gpuwheel("audit", "--json", path)) == {"gfx1031": "warning"}


def test_waiver_for_one_gpu(gpuwheel, wheel, write_matrix):
    path = wheel(linking("libhipblas.so.2", targets="gfx90a gfx942"), toolchain=DEBIAN)
    body = "[[build]]\nrocm = '6.4'\ntargets = 'gfx90a;gfx942'\n"
    waiver = "[[waive]]\ncode = 'blas-hard-link'\nmatch = { gpu = 'gfx942' }\nreason = 'AMD has it'"
    assert gpuwheel("audit", path, "-m", write_matrix(body)).status == 1
    assert gpuwheel("audit", path, "-m", write_matrix(body + waiver)).status == 0


def test_amds_rocblas_brings_hipblaslt_from_6_3(gpuwheel, wheel, write_matrix):
    code = linking("libhipblas.so.2", targets="gfx90a gfx1030")

    def audit(label, *arguments, toolchain=None):
        return gpuwheel("audit", "--json", wheel(code, label, toolchain), *arguments)

    assert "gfx1030" in audit("rocm6.3").message("lt-fallback")
    assert "lt-fallback" not in audit("rocm6.2").text
    assert "lt-fallback" not in audit("rocm6.4", toolchain=DEBIAN).text
    off = write_matrix("[[build]]\nrocm = '6.4'\ntargets = 'gfx90a;gfx1030'\nhipblaslt = 'off'")
    assert "lt-linked-when-off" in audit("", "-m", off).codes("warning")


BUNDLED = {
    "demo/a.so": linking("librocblas-0123abcd.so.4", runpath="$ORIGIN"),
    "demo/librocblas-0123abcd.so.4": library(soname="librocblas-0123abcd.so.4"),
    "demo/rocblas/library/TensileLibrary_lazy_gfx950.dat": b"x",
    # A code object is of no use without the file that lists it.
    "demo/rocblas/library/TensileLibrary_Type_HH_fallback_gfx942.dat": b"x",
}


@pytest.mark.parametrize(
    ("files", "toolchain", "failing"),
    [
        ({"demo/a.so": linking("libhipblas.so.2")}, DEBIAN, {"gfx942", "gfx950"}),
        ({"demo/a.so": library(needed=["libhipblas.so.2"])}, DEBIAN, {"gfx942", "gfx950"}),
        ({"demo/a.so": linking("libhipblaslt.so.1")}, DEBIAN, {"gfx942", "gfx950"}),
        ({"demo/a.so": linking("libhipblas.so.2", "libamdhip64.so.6")}, None, set()),
        (BUNDLED, DEBIAN, {"gfx90a", "gfx942"}),
    ],
    ids=["linked", "no device code", "lt", "second-hand", "bundled"],
)
def test_inspect_and_both_audits_agree(gpuwheel, wheel, install, files, toolchain, failing):
    path = wheel(files, toolchain=toolchain)
    environment = install(members_of("demo", "1.0", files, toolchain))
    for gpu in ("gfx90a", "gfx942", "gfx950"):
        of_wheel = gpuwheel("audit", "--json", path, "--gpu", gpu)
        of_environment = gpuwheel("audit", "--json", environment, "--gpu", gpu)
        for code in CODES:
            assert gaps(of_wheel, code) == gaps(of_environment, code)
        assert bool(of_wheel.codes("error").intersection(CODES)) == (gpu in failing)

        (inspected,) = gpuwheel("inspect", "--json", path, "--gpu", gpu).json["artifacts"]
        assert (inspected["aborts_on"].get(gpu) == "certain") == (gpu in failing)
        said = " ".join(gpuwheel("inspect", path, "--gpu", gpu).out.split())
        assert ("aborts without them" in said) == any(gaps(of_wheel, code) for code in CODES)


def test_environment_goes_by_the_files_that_are_installed(gpuwheel, install):
    lib = "_rocm_sdk_libraries/lib"
    code = linking("librocblas.so.5", runpath=f"$ORIGIN/../{lib}")
    blas = library(soname="librocblas.so.5", hip_code=offload_bundle(TARGETS.split()))
    install(members_of("demo", "1.0", {"demo/a.so": code}, DEBIAN, ["rocm-sdk-libraries"]))
    install(members_of("rocm_sdk_libraries", "7.14.0", {f"{lib}/librocblas.so.5": blas}))
    catalogue = f"{lib}/rocblas/library/gfx942/TensileLibrary_lazy_gfx942.dat"
    environment = install(members_of("rocm_sdk_device_gfx942", "7.14.0", {catalogue: b"x"}))

    assert not gpuwheel("audit", "--json", environment, "--gpu=gfx942").codes("error")
    result = gpuwheel("audit", "--json", environment, "--gpu=gfx90a")
    assert "rocBLAS of rocm_sdk_libraries 7.14.0" in result.message("blas-hard-link")


@pytest.mark.parametrize(
    ("keys", "code", "severity", "words"),
    [
        ("toolchain = 'debian:sid'", "blas-fallback", "note", "for gfx942, gfx950,"),
        ("", "blas-fallback", "note", "for gfx950,"),
        ("[project]\nlibraries = 'solver'", "blas-hard-link", "warning", "has solver"),
        ("toolchain = 'debian:sid'\nhipblaslt = 'link'", "lt-hard-link", "warning", "gfx942"),
    ],
)
def test_plan_says_what_it_can(plan, keys, code, severity, words):
    result = plan(f"[[build]]\nrocm = '6.4'\ntargets = 'gfx90a;gfx942;gfx950'\n{keys}")
    assert code in result.codes(severity)
    assert words in result.message(code)


@pytest.mark.parametrize(
    "keys", ["targets = 'gfx90a'", "targets = 'gfx950'\n[project]\nlibraries = 'fft'"]
)
def test_plan_is_silent_where_rocblas_is_no_problem(plan, keys):
    assert "blas-" not in plan(f"[[build]]\nrocm = '6.4'\n{keys}").text


def test_rocm_10_keeps_the_runtime_of_7(gpuwheel, wheel, plan):
    def codes(label, runtime):
        return gpuwheel("audit", "--json", wheel(linking(runtime), label)).codes("error")

    assert "toolkit-mismatch" not in codes("rocm10.0", "libamdhip64.so.7")
    assert "toolkit-mismatch" in codes("rocm10.0", "libamdhip64.so.6")
    assert "toolkit-mismatch" in codes("rocm6.4", "libamdhip64.so.7")
    assert "toolkit-unknown" not in plan("[[build]]\nrocm = '10.0'\ntargets = 'gfx942'").text


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["lib/rocblas/library/TensileLibrary_lazy_gfx90a.dat"], "gfx90a"),
        (["bin/rocblas/library/gfx942/TensileLibrary.dat"], "gfx942"),
        (
            [
                "lib/x86_64-linux-gnu/rocblas/4.4.1/library/TensileLibrary_lazy_gfx1030.dat",
                "lib/x86_64-linux-gnu/rocblas/4.4.1/library/Kernels.so-000-gfx1012.hsaco",
            ],
            "gfx1030",
        ),
        (
            [
                "lib64/rocblas/library/TensileLibrary.dat",
                "lib64/rocblas/library/Kernels.so-000-gfx90a-xnack+.hsaco",
            ],
            "gfx90a",
        ),
        ([], None),
    ],
)
def test_probe_reads_a_toolchain_as_the_audit_reads_a_wheel(cells, tmp_path, paths, expected):
    home = tmp_path / "rocm [7]"
    (home / "include/hip").mkdir(parents=True)
    for path in paths:
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).touch()
    (cell,) = cells("[[build]]\nrocm = '7.2'\ntargets = 'gfx90a'").values()
    printed = subprocess.check_output(
        [sys.executable, "-c", probe.script_for(cell)],
        env=os.environ | {"ROCM_PATH": str(home)},
        text=True,
    )
    assert probe.facts_of(cell, printed).get("rocblas_kernels") == expected
    in_wheel = vendors.kernel_file_targets(paths).get("rocblas", ())
    assert (" ".join(map(str, in_wheel)) or None) == expected


@given(st.sampled_from(tables.known_processors()), st.integers(5, 11), st.integers(0, 20))
def test_major_version_claims_no_more_than_any_of_its_releases(processor, major, minor):
    of_major = rocblas.tabled_supply(Version(str(major)), "linux").gap_on(processor)
    of_release = rocblas.tabled_supply(Version(f"{major}.{minor}"), "linux").gap_on(processor)
    if of_major is None:
        assert of_release is None
    elif of_major.firm:
        assert of_release is not None
