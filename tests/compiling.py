"""Make small binaries and packages for tests, nearly all with real compilers.

A test that uses LLVM (`llvm`, `hip` and `dll`) or CUDA 12.8 must be marked `long`, since each is a
large download. Where only a file's targets matter, `offload_bundle` needs no compiler at all.
"""

import functools
import struct
import tempfile
import zipfile
from pathlib import Path

from gpuwheel.backends.dialects import Dialects
from gpuwheel.backends.parsing import parse_targets
from helpers import CU130, conda_tools, run, tool

CUDA_SOURCE = """
extern "C" __global__ void kernel{n}(int *out) {{
#ifdef __CUDA_ARCH__
  *out = __CUDA_ARCH__;
#endif
}}

extern "C" int run{n}() {{
  int *out, arch = 0;
  cudaMalloc(&out, sizeof arch);
  kernel{n}<<<1, 1>>>(out);
  if (!cudaGetLastError()) cudaMemcpy(&arch, out, sizeof arch, cudaMemcpyDeviceToHost);
  return arch;
}}
"""
HIP_SOURCE = 'extern "C" __attribute__((global)) void kernel(int *out) { *out = 7; }\n'


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def nvcc(targets, *args, cell_id=CU130):
    gencode = Dialects(parse_targets(targets)).gencode.split()
    strict = ["-Werror=all-warnings", "-Wno-deprecated-gpu-targets"]
    tool("nvcc", *strict, *gencode, "-Xcompiler=-fPIC", *args, cell_id=cell_id)


@functools.cache
def _compiled(source, targets, flags, cell_id):
    """Return what nvcc makes of a source. It takes seconds, so each is compiled once in a run."""
    with tempfile.TemporaryDirectory() as directory:
        source_path = written(Path(directory, "source.cu"), source)
        output = Path(directory, "output")
        nvcc(targets, *flags, source_path, "-o", output, cell_id=cell_id)
        return output.read_bytes()


@functools.cache
def _linked(objects, targets, flags, cell_id):
    """Return the shared library that nvcc links from these objects' bytes."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{number}.o") for number in range(len(objects))]
        for path, content in zip(paths, objects, strict=True):
            path.write_bytes(content)
        output = Path(directory, "library.so")
        nvcc(targets, "-shared", *paths, "-o", output, *flags, cell_id=cell_id)
        tool("patchelf", "--remove-rpath", output)
        return output.read_bytes()


def fatbin(path, targets, *flags, source=None, cell_id=CU130):
    """Write a fatbin or, if the path ends in .cubin, a cubin."""
    mode = "-cubin" if path.suffix == ".cubin" else "-fatbin"
    source = source or CUDA_SOURCE.format(n=0)
    path.write_bytes(_compiled(source, targets, (mode, *flags), cell_id))
    return path


def cuda_library(path, *modules, separate=(), sources=(), link=None, flags=(), cell_id=CU130):
    """Write a library with one object for each set of targets in `modules` and `separate`.

    Those in `separate` are relocatable. The objects are left beside it, as <stem>.<number>.o.
    """
    objects = []
    for number, targets in enumerate([*modules, *separate]):
        source = sources[number] if number < len(sources) else CUDA_SOURCE.format(n=number)
        mode = "-c" if number < len(modules) else "-dc"
        objects.append(_compiled(source, targets, (mode, *flags), cell_id))
        path.with_suffix(f".{number}.o").write_bytes(objects[-1])
    link_targets = link or (separate or modules)[0]
    path.write_bytes(_linked(tuple(objects), link_targets, tuple(flags), cell_id))
    return path


def c_library(path, source="int f(void) { return 1; }", *flags):
    file = written(path.with_name(f"{path.name}.c"), source)
    tool("gcc", "-shared", "-fPIC", "-Wall", "-Werror", file, "-o", path, *flags)
    # conda's gcc writes its own prefix into everything that it links.
    entries = tool("patchelf", "--print-rpath", path).strip().split(":")
    own = ":".join(entry for entry in entries if not entry.endswith("/conda/lib"))
    tool("patchelf", *(["--set-rpath", own] if own else ["--remove-rpath"]), path)
    return path


@functools.cache
def llvm_folder():
    """LLVM from conda-forge. It compiles for AMD GPUs and for Windows with nothing else."""
    return conda_tools(*(f"{name} 19.*" for name in ("clang", "clang-tools", "lld", "llvm-tools")))


def llvm(name, *args, **options):
    own_flags_only = ["--no-default-config"] if name == "clang" else []
    return run(name, *own_flags_only, *args, env={"PATH": str(llvm_folder())}, **options)


def hip(path, targets, *flags, source=HIP_SOURCE):
    """Compile an offload bundle or, with --no-gpu-bundle-output, a bare code object."""
    file = written(path.with_suffix(".hip"), source)
    archs = [f"--offload-arch={target}" for target in targets.split()]
    options = ["-x", "hip", "-nogpulib", "-nogpuinc", "--offload-device-only", "-Werror", "-O2"]
    llvm("clang", *options, *archs, *flags, file, "-o", path)
    return path


def offload_bundle(targets, triple="amdgcn-amd-amdhsa-"):
    """Return the bytes of a clang offload bundle for these targets, with filler for its code."""
    code = b"not really code."
    entry_ids = [f"hipv4-{triple}-{target}".encode() for target in targets.split()]
    header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entry_ids))
    code_start = len(header) + sum(24 + len(entry_id) for entry_id in entry_ids)
    for number, entry_id in enumerate(entry_ids):
        offset = code_start + number * len(code)
        header += struct.pack("<QQQ", offset, len(code), len(entry_id)) + entry_id
    return header + code * len(entry_ids)


def array(name, data, section=None):
    """Return C source that holds these bytes, in a section of that name if one is given."""
    place = f'section("{section}"), ' if section else ""
    values = ",".join(map(str, data))
    return (
        f"__attribute__(({place}aligned(8), used)) const unsigned char {name}[] = {{{values}}};\n"
    )


def dll(path, source, *, imports=(), delayed=()):
    """Write a DLL with no C runtime, which imports one function from each DLL that is named."""
    libraries = []
    for number, name in enumerate([*imports, *delayed]):
        listing = written(
            path.with_suffix(f".{number}.def"), f"LIBRARY {name}\nEXPORTS\nf{number}\n"
        )
        libraries.append(listing.with_suffix(".lib"))
        llvm("llvm-dlltool", "-m", "i386:x86-64", "-d", listing, "-l", libraries[-1])
        source += f"__declspec(dllimport) int f{number}(void);\n"
        source += f"__declspec(dllexport) int call{number}(void) {{ return f{number}(); }}\n"
    source += "void *__delayLoadHelper2(void *a, void *b) { return 0; }\n"
    file = written(path.with_suffix(".c"), source)
    llvm(
        "clang",
        "--target=x86_64-pc-windows-msvc",
        "-Werror",
        "-c",
        file,
        "-o",
        file.with_suffix(".obj"),
    )
    options = [
        "/dll",
        "/noentry",
        "/nodefaultlib",
        f"/out:{path}",
        *(f"/delayload:{n}" for n in delayed),
    ]
    llvm("lld-link", *options, file.with_suffix(".obj"), *libraries)
    return path


def wheel(folder, files, version="1.0", platform="linux_x86_64"):
    """Write a wheel. `files` maps each member's name to a path or to bytes."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"demo-{version}-py3-none-{platform}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            if isinstance(content, bytes):
                archive.writestr(name, content)
            else:
                archive.write(content, name)
    return path


def deb(tree, path, codec):
    run("cp", "-a", tree, root := path.with_suffix(".root"))
    control = "Package: a\nVersion: 1\nArchitecture: amd64\nMaintainer: a\nDescription: a\n"
    written(root / "DEBIAN/control", control).parent.chmod(0o755)
    run("dpkg-deb", "--root-owner-group", f"-Z{codec}", "-b", root, path)
    return path


def rpm(tree, folder, payload):
    spec = (
        "Name: a\nVersion: 1\nRelease: 1\nSummary: a\nLicense: MIT\nAutoReqProv: no\n%description\n"
    )
    spec += f"%install\ncp -a {tree}/usr %{{buildroot}}\n%files\n/usr/lib\n"
    macros = {
        "_topdir": folder,
        "_binary_payload": payload,
        "__os_install_post": "%{nil}",
        "_build_id_links": "none",
    }
    defines = (word for name, value in macros.items() for word in ("--define", f"{name} {value}"))
    run("rpmbuild", "-bb", *defines, written(folder / "a.spec", spec))
    return next(folder.glob("RPMS/*/*.rpm"))
