"""Fuzz the readers, and the rules behind them, with atheris: `nox -s fuzz -- CORPUS [OPTIONS]`.

Keep what it finds as a case of binaries/test_bad_input.py.
"""

import sys
import tempfile
from pathlib import Path


def read_anything(data):
    """Audit these bytes as a wheel. The imports wait until atheris can instrument them."""
    from gpuwheel.backends.parsing import parse_gpus
    from gpuwheel.checks.audit.run import audit
    from gpuwheel.cli.artifact_json import describe
    from gpuwheel.core.errors import InputError
    from gpuwheel.core.versions import Version

    gpus = parse_gpus("H100;MI210")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a-1+cu128-py3-none-manylinux_2_28_x86_64.whl")
        path.write_bytes(data)
        try:
            contents, _ = audit(path, None, gpus, Version("535"), judge_kernels=True)
            describe(contents, gpus, exports=True, kernels=True)
        except InputError:
            return "refused"
    return "read"


def cuda_seeds(folder):
    """Make a small real file of each format that the CUDA toolchain can write."""
    import compiling as make
    from helpers import tool

    compress = "-Xfatbin=-compress-all"
    lz4 = make.fatbin(folder / "lz4.fatbin", "8.0+PTX", compress, "--compress-mode=speed")
    zstd = make.fatbin(folder / "zstd.fatbin", "9.0a+PTX", compress)
    source = make.array("a", lz4.read_bytes(), ".nv_fatb")
    source += make.array("b", make.offload_bundle("gfx90a gfx1100"))
    small = ["-s", "-Wl,-z,noseparate-code,-z,max-page-size=16,-rpath,/x,--no-as-needed", "-lm"]
    library = make.c_library(folder / "plain.so", source + "int f(void) { return 1; }", *small)
    separate = make.cuda_library(
        folder / "separate.so", separate=["8.0+PTX", "8.0"], flags=["-cudart=none"]
    )
    tool("strip", separate)
    cubin = make.fatbin(folder / "a.cubin", "sm_90")
    wheel = make.wheel(folder, {"a/a.so": library, "a-1.dist-info/gpuwheel.json": b'{"cell": {}}'})
    return [lz4, zstd, library, separate, cubin, wheel]


def llvm_seeds(folder):
    """Make a small real file of each format that takes LLVM: AMD's, and a DLL."""
    import compiling as make

    zstd = make.fatbin(folder / "zstd.fatbin", "9.0a+PTX", "-Xfatbin=-compress-all")
    packed = make.hip(folder / "packed.co", "gfx90a gfx1100", "--offload-compress")
    source = make.array("a", zstd.read_bytes(), ".nv_fatb") + make.array("b", packed.read_bytes())
    return [
        packed,
        make.hip(folder / "plain.co", "gfx90a"),
        make.hip(folder / "a.hsaco", "gfx90a", "--no-gpu-bundle-output"),
        make.dll(folder / "a.dll", source, imports=["cublas64_12.dll"], delayed=["nvcuda.dll"]),
    ]


def package_seeds(folder):
    """Make a small real file of each format that takes a distro's own tools."""
    import compiling as make

    (folder / "root/usr/lib").mkdir(parents=True)
    make.fatbin(folder / "a.fatbin", "9.0", "-Xfatbin=-compress-all").rename(
        folder / "root/usr/lib/a"
    )
    debs = [make.deb(folder / "root", folder / f"{c}.deb", c) for c in ("none", "gzip", "zstd")]
    return debs + [make.rpm(folder / "root", folder / p, p) for p in ("w.ufdio", "w6.xzdio")]


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["gpuwheel", "pefile"]):
        import gpuwheel.binaries.pe
        import gpuwheel.checks.audit.run  # noqa: F401

    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        seeds = cuda_seeds(folder) + llvm_seeds(folder) + package_seeds(folder)
        for number, seed in enumerate(seeds):
            (corpus / f"seed{number}").write_bytes(seed.read_bytes())
    atheris.Setup([sys.argv[0], "-timeout=10", "-rss_limit_mb=1000", *sys.argv[1:]], read_anything)
    atheris.Fuzz()
