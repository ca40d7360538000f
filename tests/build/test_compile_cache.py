"""The shim's cache of compiles, with real compilers and no build around them."""

import json
import os
import random
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpuwheel
from compiling import HIP_SOURCE, llvm_folder, written
from gpuwheel.build.compile_cache import launcher_main
from gpuwheel.build.compile_cache.sccache import sccache_program
from gpuwheel.build.compile_cache.server import ObjectServer
from gpuwheel.build.compile_cache.stores import ObjectStore
from gpuwheel.build.compilers.inside.commands import CompilerCommand
from gpuwheel.build.shim.inside import main as shim
from gpuwheel.build.shim.inside.splitting import can_split
from helpers import CU130, toolchain
from objects import stored

pytestmark = pytest.mark.toolchain


class CachedCompilers:
    """Runs compilers as the shim does, and says how the cache answered."""

    def __init__(self, directory, monkeypatch):
        self.store = directory / "store"
        self.server = ObjectServer(ObjectStore(self.store), allow_hits=True)
        self.record = directory / "compiles.jsonl"
        self.socket = str(directory / "socket")
        cache = {
            "store": self.socket,
            "compilers": "pinned",
            "toolchain": os.path.realpath(toolchain(CU130).root),
            "build_tree": "/nowhere",
            "sccache": str(sccache_program()),
            "date_header": str(written(directory / "date.h", "")),
        }
        self.settings = {"cache": cache, "compile_record": str(self.record)}
        self._preprocessed = False
        preprocess = launcher_main.preprocess

        def noting(invocation):
            self._preprocessed = True
            return preprocess(invocation)

        monkeypatch.setattr(launcher_main, "preprocess", noting)
        monkeypatch.setattr(shim, "_run", lambda command: sys.exit(subprocess.call(command)))

    def __call__(self, line):
        """Return "compiled", "preprocessed" or "direct" for a command that must succeed."""
        compiler, *arguments = shlex.split(line)
        self.record.write_text("")
        self._preprocessed = False
        with pytest.raises(SystemExit) as end:
            shim.carry_out(self.settings, shutil.which(compiler), arguments, is_probe=False)
        assert end.value.code == 0
        outcomes = {json.loads(line)["outcome"] for line in self.record.read_text().splitlines()}
        if outcomes != {"reused"}:
            return "compiled"
        return "preprocessed" if self._preprocessed else "direct"


@pytest.fixture
def cached(tmp_path_factory, monkeypatch):
    for name, value in toolchain(CU130).variables().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
    monkeypatch.syspath_prepend(Path(gpuwheel.__file__).parents[1])
    monkeypatch.chdir(tmp_path_factory.mktemp("tree"))
    compilers = CachedCompilers(tmp_path_factory.mktemp("cache"), monkeypatch)
    with compilers.server.listening(compilers.socket):
        yield compilers


def write(files):
    for name, text in files.items():
        written(Path(name), text + "\n")


def assert_plain_bytes(line, output="a.o"):
    """Check that the file at `output` is the one that the compiler alone makes."""
    from_cache = Path(output).read_bytes()
    subprocess.run(shlex.split(line), check=True)
    assert from_cache == Path(output).read_bytes()


def test_each_way_of_finding_an_object(cached):
    write({"a.c": '#include "a.h"\nint a = A;', "own/a.h": "#define A 1", "python/Python.h": ""})
    assert cached("gcc -Iown -c a.c") == "compiled"
    assert cached("gcc -Iown -c a.c -o other.o") == "direct"
    assert cached("gcc -isystem python -I own -Imissing -c a.c") == "direct"
    assert cached("gcc -Iown -DUNUSED -c a.c") == "preprocessed"
    assert cached("gcc -Iown -O2 -c a.c") == "compiled"

    write({"own/a.h": "#define A 1\n#define UNUSED"})
    assert cached("gcc -Iown -c a.c") == "preprocessed"
    write({"own/a.h": "#define A 1"})
    assert cached("gcc -Iown -c a.c") == "direct"
    assert_plain_bytes("gcc -Iown -c a.c")


OPTIONAL = "\nint a = 2;\n#else\nint a = 1;\n#endif"
ONCE = "#pragma once\nint a = 1;"
# The source, further files, and an edit that leaves alone every file that the compile has read.
NEW_FILES = {
    "earlier directory": ("#include <v.h>", {"late/v.h": "int a;"}, "early/v.h"),
    "beside the source": ('#include "v.h"', {"late/v.h": "int a;"}, "v.h"),
    "beside a header": (
        "#include <s/h.h>",
        {"late/s/h.h": '#include "v.h"', "late/v.h": ""},
        "late/s/v.h",
    ),
    "missing directory": ("#include <s/v.h>", {"late/s/v.h": "int a;"}, "missing/s/v.h"),
    "system header": ("#include <stddef.h>", {}, "late/stddef.h"),
    "computed name": (
        "#define S(x) #x\n#define N(x) S(s/x)\n#include N(v)",
        {"late/s/v": ""},
        "early/s/v",
    ),
    "include_next": (
        "#include <v.h>",
        {"early/v.h": "#include_next <v.h>", "last/v.h": ""},
        "late/v.h",
    ),
    "has_include": (f"#if __has_include(<s/v.h>){OPTIONAL}", {}, "late/s/v.h"),
    "has_include in a macro": (
        f"#define H(x) __has_include(<x>)\n#if H(v.h){OPTIONAL}",
        {},
        "late/v.h",
    ),
    "has_include of a macro": (f"#define S(x) #x\n#if __has_include(S(v)){OPTIONAL}", {}, "v"),
    "has_include above": (f'#if __has_include("late/../v.h"){OPTIONAL}', {}, "v.h"),
    "pragma once": ('#include "u.h"\n#include "v.h"', {"u.h": ONCE, "v.h": ONCE}, "v.h"),
}


@pytest.mark.parametrize("case", NEW_FILES)
def test_header_that_was_not_read_is_noticed(cached, case):
    source, files, new_file = NEW_FILES[case]
    write({"a.c": source, "early/other.h": "", "late/other.h": "", **files})
    for name in files:
        os.utime(name, (0, 0))  # As in a project's copy. gcc then takes equal files for one.
    line = "gcc -Imissing -Iearly -Ilate -Ilast -c a.c"
    cached(line)
    before = Path("a.o").read_bytes()

    write({new_file: "int added = 2;"})
    assert cached(line) == "compiled"
    assert Path("a.o").read_bytes() != before
    assert_plain_bytes(line)


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_random_histories_give_the_compilers_own_bytes(cached, seed):
    rng = random.Random(seed)
    source = "#include <p.h>\n#if __has_include(<q.h>)\n#include <q.h>\n#endif\n"
    write({"a.c": source + "#define ON(x) WITH_##x\n#if ON(B)\nint b;\n#endif", "z/p.h": ""})
    outcomes = set()
    for _ in range(25 if seed == 1 else 600):
        path = Path(rng.choice("xy"), rng.choice(["p.h", "q.h", "unused.h"]))
        if rng.random() < 0.3:
            path.unlink(missing_ok=True)
        elif rng.random() < 0.3:
            lines = (
                "\n" * rng.randrange(2) + f"int {path.stem}(void) {{ return __builtin_LINE(); }}"
            )
            write({path: lines})
        flags = [f"-I{name}" for name in rng.sample("xy", rng.randrange(3))]
        flags += rng.choice([[], [], ["-DUNUSED"], ["-DWITH_B"], ["-g"]])
        line = f"gcc {' '.join(flags)} -Iz -c a.c"
        outcomes.add(cached(line))
        assert_plain_bytes(line)
    assert outcomes == {"compiled", "preprocessed", "direct"}


def test_toolchain_that_cannot_change_is_compared_once(cached):
    write({"a.c": '#include <t.h>\n#include "own.h"', "tools/usr/t.h": "int t;", "own.h": ""})
    cache = cached.settings["cache"]
    cache |= {"toolchain": str(Path("tools").resolve()), "unchanging_toolchain": "first"}
    line = f"gcc -isystem {cache['toolchain']}/usr -c a.c"
    cached(line)
    write({"own.h": "int own;"})
    assert cached(line) == "compiled"

    write({"tools/usr/t.h": "int other;"})
    assert cached(line) == "direct"
    cache["unchanging_toolchain"] = "second"
    assert cached(line) == "compiled"


def test_debug_information_names_its_own_directory(cached, monkeypatch):
    write({"a.c": "int a;", "one/x": "", "two/x": ""})
    source = Path("a.c").resolve()
    for directory, plain in (("one", "compiled"), ("../two", "direct")):
        monkeypatch.chdir(directory)
        assert cached(f"gcc -c {source}") == plain
        assert cached(f"gcc -g -c {source}") == "compiled"


def test_hit_brings_back_warnings_dependencies_and_split_debug_information(cached, capfd):
    write({"a.c": '#include "odd $#name.h"\nstatic int idle;', "odd $#name.h": ""})
    line = "gcc -nostdinc -Wall -g -gsplit-dwarf -MD -MP -MT target -MF a.dep -c a.c -o a.o"
    cached(line)
    for name in ("a.dep", "a.dwo"):
        Path(name).unlink()
    capfd.readouterr()
    assert cached(line) == "direct"
    assert "defined but not used" in capfd.readouterr().err

    words = Path("a.dep").read_text().replace("\\\n", "").split()
    assert_plain_bytes(line, "a.dwo")
    assert words == Path("a.dep").read_text().replace("\\\n", "").split()


@pytest.mark.parametrize(("flag", "output"), [("-fstack-usage", "a.su"), ("-Wp,-MD,a.d", "a.d")])
def test_compile_with_a_further_output_runs_each_time(cached, flag, output):
    write({"a.c": "int a(void) { return 1; }"})
    for _ in range(2):
        assert cached(f"gcc {flag} -c a.c") == "compiled"
        Path(output).unlink()


def test_damaged_store_costs_only_time(cached):
    write({"a.c": "int a;"})
    cached("gcc -c a.c")
    for entry in stored(cached.store):
        data = bytearray(entry.read_bytes())
        data[len(data) // 2] ^= 1
        entry.write_bytes(data)
    assert cached("gcc -c a.c") == "compiled"
    assert_plain_bytes("gcc -c a.c")


def test_compiler_of_the_projects_own_counts_by_its_bytes(cached):
    write({"a.c": "int a = A;"})
    for value in (1, 2):
        written(Path("cc"), f'#!/bin/sh\nexec gcc -DA={value} "$@"\n').chmod(0o755)
        assert cached("./cc -c a.c") == "compiled"


def test_users_of_a_precompiled_header_outlast_its_bytes(cached):
    write({"a.c": "int a = A;", "all.h": "#define A VALUE", "all.c": '#include "all.h"'})
    precompile = "gcc -DVALUE={} -x c-header -c all.c -o all.h.gch"
    for value in (1, 2):
        Path("all.h.gch").unlink(missing_ok=True)
        assert cached(precompile.format(value)) == "compiled"
        assert cached(f"gcc -DVALUE={value} -include all.h -c a.c") == "compiled"

    # Another shard makes the header for itself.
    Path("all.h.gch").unlink()
    cached.server.allow_hits = False
    assert cached(precompile.format(1)) == "compiled"
    cached.server.allow_hits = True
    assert cached("gcc -DVALUE=1 -include all.h -c a.c") != "compiled"


def test_call_that_compiles_and_links_is_cached_file_by_file(cached):
    write({"a.c": "int a = 1;", "sub/a.c": "extern int a; int b(void) { return a; }"})
    line = "gcc -shared -fPIC -Wl,-z,defs -x c a.c sub/a.c -lm -o a.so"
    assert [cached(line), cached(line)] == ["compiled", "direct"]
    assert_plain_bytes(line, "a.so")

    write({"b.c": "int b;"})
    assert [cached("gcc -c a.c b.c"), cached("gcc -c b.c a.c")] == ["compiled", "direct"]


@pytest.mark.parametrize(
    "line",
    [
        "-MD a.c -o a",
        "a.c -x c b.x -o a",
        "-x c a.c b.o",
        "-c a.c b.c -o a.o",
        "-E a.c b.c",
        "a.o",
        "-G a.cu",
    ],
)
def test_call_that_would_change_is_not_split(line):
    assert not can_split(CompilerCommand(line.split()))


@pytest.mark.long
def test_nvcc_with_threads_and_a_verbose_ptxas_is_cached(cached, capfd):
    write({"a.cu": "__global__ void fill(int *p) { *p = 1; }"})
    targets = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"
    options = f"{targets} --threads 4 --ptxas-options=-v -lineinfo -Xcompiler -fPIC"
    line = f"nvcc {options} -c a.cu"
    assert cached(line) == "compiled"
    assert "registers" in capfd.readouterr().err
    assert cached(f"{line} -Ipython") == "direct"
    assert "registers" in capfd.readouterr().err


@pytest.mark.long
def test_file_of_nothing_but_templates_has_the_same_bytes_in_each_compile(cached):
    kernel = "template <class T> __global__ void k(T *p) { *p = count++; }"
    launch = "template <class T> void run(T *p) { k<<<1, 1>>>(p); }\ntemplate void run(int *);"
    write({"a.cu": f"namespace {{ __device__ int count; }}\n{kernel}\n{launch}"})
    cached.server.allow_hits = False

    def compiled_object():
        assert cached("nvcc -arch=sm_90 -c a.cu") == "compiled"
        return Path("a.o").read_bytes()

    assert compiled_object() != compiled_object()
    cached.settings["toolkit_version"] = "13.0"
    assert compiled_object() == compiled_object()


@pytest.mark.long
def test_nvcc_by_hand_is_cached_in_every_form(cached):
    write({"a.cu": "__global__ void k(int *p) { *p = 1; }\nvoid run() { k<<<1, 1>>>(0); }"})
    library = "nvcc -arch=sm_90 -Xcompiler -fPIC -shared -Xlinker -s a.cu -o a.so"
    for line, output in [(library, "a.so"), ("nvcc -arch=sm_90 -fatbin a.cu", "a.fatbin")]:
        assert [cached(line), cached(line)] == ["compiled", "direct"]
        assert b".text._Z1kPi" in Path(output).read_bytes()

    # The edit shows only in the pass for the device.
    write({"b.cu": '#ifdef __CUDA_ARCH__\n#include "d.h"\n#endif'})
    for name in ("first", "other"):
        write({"d.h": f"__global__ void {name}() {{}}"})
        assert cached("nvcc -arch=sm_90 -ptx b.cu") == "compiled"
        assert name in Path("b.ptx").read_text()


@pytest.mark.long
def test_one_more_amd_target_compiles_that_target_alone(cached, monkeypatch):
    monkeypatch.setenv("PATH", f"{llvm_folder()}:{os.environ['PATH']}")
    declarations = 'extern "C" int hipLaunchKernel(const void *, struct dim3, dim3, void **, unsigned long, struct stream *);'  # noqa: E501
    write({"a.hip": f"struct dim3 {{ int x, y, z; }};\n{declarations}\n{HIP_SOURCE}"})
    line = "clang --no-default-config -nogpulib -nogpuinc -O2 -c a.hip --offload-arch=gfx90a"
    cached(line)
    before = stored(cached.store)

    line += " --offload-arch=gfx1100"
    assert cached(line) == "compiled"
    # These are the manifest, the whole object, and the code for gfx1100.
    assert len(stored(cached.store) - before) == 3
    from_parts = Path("a.o").read_bytes()
    cached.settings["cache"] = {}
    cached(line)
    assert from_parts == Path("a.o").read_bytes()
    assert b"gfx1100" in from_parts


@pytest.mark.long
def test_macro_in_a_pragma_counts_though_clang_does_not_expand_it(cached, monkeypatch):
    monkeypatch.setenv("PATH", f"{llvm_folder()}:{os.environ['PATH']}")
    write({"a.c": "#pragma pack(N)\nstruct s { char c; long l; };\nint a = sizeof(struct s);"})
    for alignment in (1, 2):
        line = f"clang --no-default-config -DN={alignment} -c a.c"
        cached(line)
        assert_plain_bytes(line)
