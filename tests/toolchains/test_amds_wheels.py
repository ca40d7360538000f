"""The set-up of the clang in AMD's wheels, for which an upstream clang in their layout stands."""

import shutil

import pytest

from gpuwheel import backends
from helpers import WINDOWS, run, toolchain


@pytest.mark.toolchain
@pytest.mark.long
def test_clang_takes_the_locked_c_and_cxx_libraries(tmp_path):
    locked = toolchain(WINDOWS)  # It has both clang and gcc.
    # As in AMD's wheels, the toolkit's root only links to the programs, which are in another wheel.
    core = tmp_path / "_rocm_sdk_core/lib/llvm"
    (core / "bin").mkdir(parents=True)
    (core / "lib").symlink_to(locked.prefix / "lib")
    shutil.copy(locked.prefix / "bin/clang", core / "bin/clang-19")
    home = tmp_path / "_rocm_sdk_devel"
    (home / "lib/llvm/bin").mkdir(parents=True)
    (home / "lib/llvm/bin/clang++").symlink_to(core / "bin/clang-19")

    toolkit = backends.get("rocm").toolkit
    (gcc_directory,) = (locked.prefix / "lib/gcc" / locked.triple).glob("[0-9]*")
    toolkit.use_host_compiler(home, locked.sysroot, gcc_directory)
    variables = toolkit.variables(home, home / "bin", "g++")
    assert variables["HIP_DEVICE_LIB_PATH"] == f"{home}/lib/llvm/amdgcn/bitcode"

    source = tmp_path / "a.cpp"
    source.write_text("#include <vector>\n#include <stdio.h>\nint main() {}\n")
    # This clang's own default target is conda's, and that of AMD's is this one.
    clang = [variables["HIPCXX"], "--target=x86_64-unknown-linux-gnu"]
    headers = run(*clang, "-M", source).split()
    assert f"{locked.sysroot}/usr/include/stdio.h" in headers
    (vector,) = (header for header in headers if header.endswith("/vector"))
    assert vector.startswith(str(locked.prefix))
    run(*clang, source, "-o", tmp_path / "a", env={"PATH": f"{locked.prefix}/bin"})
