"""`init` on a small project of each kind that GPU projects come in."""

import textwrap
from dataclasses import dataclass

import pytest

from gpuwheel.matrix.load import load_matrix
from gpuwheel.toolchains import debian_archive
from helpers import PROJECTS

COMMON = "sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120 compute_120"
KERNEL = "__global__ void fill(float *x) { *x = 1; }"
SCIKIT_BUILD = """
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "demo"
"""
MESON_PYTHON = '[build-system]\nrequires = ["meson-python"]\nbuild-backend = "mesonpy"\n'
CUDA_LIBRARY = "project(demo CXX CUDA)\n{}\nadd_library(demo SHARED kernel.cu)\n"


@dataclass
class Written:
    """The matrix that `init` wrote, and what it said."""

    cells: tuple
    text: str
    findings: list

    def of(self, backend):
        """Return the last cell of a back end."""
        return [cell for cell in self.cells if cell.backend == backend][-1]

    @property
    def backends(self):
        return list(dict.fromkeys(cell.backend for cell in self.cells))

    @property
    def settings(self):
        return self.of("cuda").settings

    @property
    def targets(self):
        return " ".join(map(str, self.of("cuda").targets))

    def said(self, code):
        return [each["message"] for each in self.findings if each["code"] == code]


@pytest.fixture
def init(gpuwheel, tmp_path, monkeypatch):
    """Give a function that writes a project's files, and runs `init` on it."""
    project = tmp_path / "project"

    def start(files, *arguments, directory="."):
        for name, content in files.items():
            path = project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            is_text = isinstance(content, str)
            path.write_bytes(textwrap.dedent(content).encode() if is_text else content)
        monkeypatch.chdir(project / directory)
        result = gpuwheel("init", "--json", "--force", *arguments)
        assert (result.status, result.findings("error")) == (0, []), result.text
        matrix = load_matrix(None)
        return Written(matrix.cells, matrix.path.read_text(), result.json["findings"])

    return start


def torch_project(body="", extension="CUDAExtension", **more):
    """Return the files of a PyTorch extension, whose setup.py may add to `flags`."""
    script = (
        "import os, sys, torch\n"
        "from setuptools import setup\n"
        "from torch.utils.cpp_extension import CUDA_HOME, CppExtension, CUDAExtension\n"
        "flags = []\n"
        f"{textwrap.dedent(body)}\n"
        f"module = ({extension})('demo', ['kernel.cu'], extra_compile_args={{'nvcc': flags}})\n"
        "setup(ext_modules=[module])\n"
    )
    return {"setup.py": script, "kernel.cu": KERNEL, **more}


def cmake_project(script, **more):
    return {"pyproject.toml": SCIKIT_BUILD, "CMakeLists.txt": script, "kernel.cu": KERNEL, **more}


def test_plain_pytorch_extension_needs_no_setting(init):
    written = init(torch_project("flags += ['-ccbin=' + os.getenv('CC', 'gcc')]"))
    assert (written.backends, written.targets, written.findings) == (["cuda"], COMMON, [])
    assert (written.settings.env, written.settings.force_targets) == ({}, False)


@pytest.mark.parametrize(
    ("test", "value"),
    [
        ("os.getenv('FORCE_CUDA', '0') == '1'", "1"),
        ("os.environ.get('FORCE_CUDA', 'FALSE') == 'TRUE'", "TRUE"),
        ("os.getenv('FORCE_CUDA', '').lower() in ('yes', 'y')", "yes"),
        ("'FORCE_CUDA' in os.environ", "1"),
    ],
)
def test_switch_is_on_in_gpu_cells_alone(init, test, value):
    body = f"use_cuda = torch.cuda.is_available() or {test}"
    written = init(torch_project(body, "CUDAExtension if use_cuda else CppExtension"))
    assert written.settings.env == {"FORCE_CUDA": value}
    assert written.of("cpu").settings.env == {"FORCE_CUDA": ""}
    assert f"FORCE_CUDA={value}" in written.said("init-guessed")[0]


def test_extension_that_asks_for_a_gpu_gets_both_cells(init):
    kind = "CUDAExtension if torch.cuda.is_available() and CUDA_HOME else CppExtension"
    assert init(torch_project(extension=kind)).backends == ["cuda", "cpu"]


def test_prebuilt_wheel_is_not_downloaded(init):
    body = """
        import urllib.request
        from wheel.bdist_wheel import bdist_wheel
        FORCE = os.getenv("DEMO_FORCE_BUILD", "FALSE") == "TRUE"
        class Cached(bdist_wheel):
            def run(self):
                if FORCE:
                    return super().run()
                urllib.request.urlretrieve("https://example.invalid/demo.whl")
    """
    written = init(torch_project(body))
    assert written.settings.env == {"DEMO_FORCE_BUILD": "TRUE"}
    assert (written.settings.build_requires, written.said("init-unknown")) == (("wheel",), [])


@pytest.mark.parametrize(
    "body",
    [
        "flags += ['-gencode', 'arch=compute_70,code=sm_70']",
        "flags += ['-arch', 'sm_52']",
        "flags += ['-arch=native']",
        "flags += ['-arch=sm_%d%d' % torch.cuda.get_device_capability()]",
        "os.environ['TORCH_CUDA_ARCH_LIST'] = '6.1;7.5+PTX'",
    ],
)
def test_targets_that_the_project_picks_are_replaced(init, body):
    written = init(torch_project(body))
    assert (written.settings.force_targets, written.targets) == (True, COMMON)


def test_project_that_starts_at_ampere_gets_no_turing(init):
    body = "flags += [f'-gencode=arch=compute_{n},code=sm_{n}' for n in (80, 86)]"
    assert init(torch_project(body)).targets == COMMON.removeprefix("sm_75 ")


def test_kernels_for_one_gpu_are_not_forced_onto_others(init):
    written = init(torch_project("flags += ['-gencode=arch=compute_90a,code=sm_90a']"))
    assert (written.settings.force_targets, written.targets) == (False, "sm_90a")


def test_one_extension_for_one_gpu_does_not_narrow_the_others(init):
    body = """
        only_hopper = {'nvcc': ['-gencode=arch=compute_90a,code=sm_90a']}
        CUDAExtension('hopper', ['kernel.cu'], extra_compile_args=only_hopper)
    """
    written = init(torch_project(body))
    assert not written.settings.force_targets
    assert {"sm_80", "sm_90", "sm_90a"} <= set(written.targets.split())


def test_targets_follow_what_the_project_drops_and_renames(init):
    body = """
        for item in os.environ["TORCH_CUDA_ARCH_LIST"].replace("a", "").split(";"):
            number = {"8.0": "80", "8.9": "89", "9.0": "90a"}.get(item)
            if number:
                flags += ["-gencode", f"arch=compute_{number},code=sm_{number}"]
    """
    written = init(torch_project(body))
    assert (written.settings.force_targets, written.targets) == (False, "sm_80 sm_89 sm_90a")


@pytest.mark.parametrize(
    ("items", "value"),
    [
        ("text.split(';')", "75;80;86;89;90;100;120"),
        ("text.split(',')", "75,80,86,89,90,100,120"),
        ("text.split()", "75 80 86 89 90 100 120"),
        ("[round(float(x) * 10) for x in text.split(';')]", "7.5;8.0;8.6;8.9;9.0;10.0;12.0"),
    ],
)
def test_own_variable_gets_the_targets_in_its_spelling(init, items, value):
    body = f"""
        text = os.getenv("DEMO_ARCHS", "7.0" if "float" in {items!r} else "70")
        for n in {items}:
            flags.append("-gencode=arch=compute_{{0}},code=sm_{{0}}".format(n))
    """
    written = init(torch_project(body))
    assert (written.settings.env, written.settings.force_targets) == ({"DEMO_ARCHS": value}, False)


def test_suffix_that_the_project_adds_itself_is_not_passed(init):
    body = """
        for n in map(int, os.getenv("DEMO_ARCHS", "75").split(";")):
            arch = "90a" if n == 90 else n
            flags.append(f"-gencode=arch=compute_{arch},code=sm_{arch}")
    """
    written = init(torch_project(body))
    assert "sm_90a" in written.targets
    assert written.settings.env == {"DEMO_ARCHS": "75;80;86;89;90;100;120"}


def test_helper_modules_are_followed(init):
    written = init(
        {
            "setup.py": """
                import os, sys
                sys.path.append(os.path.join(os.path.dirname(__file__), "install"))
                from setuptools import Extension, setup
                from builder import Compile
                own = {"build_ext": Compile}
                setup(ext_modules=[Extension("demo", ["kernel.cu"])], cmdclass=own)
            """,
            "install/builder/__init__.py": "from ._nvcc import Compile",
            "install/builder/_nvcc.py": """
                import os, subprocess, numpy, mystery
                from setuptools.command.build_ext import build_ext
                class Compile(build_ext):
                    def build_extension(self, extension):
                        codes = os.getenv("DEMO_GENERATE_CODE", "arch=compute_60,code=sm_60")
                        flags = [f"--generate-code={code}" for code in codes.split(";")]
                        subprocess.check_call(["nvcc", *flags, *extension.sources])
            """,
            "kernel.cu": KERNEL,
        }
    )
    assert written.settings.env["DEMO_GENERATE_CODE"].startswith("arch=compute_75,code=sm_75;arch")
    assert written.settings.build_requires == ("numpy",)
    assert ["`mystery`" in message for message in written.said("init-unknown")] == [True]


def test_each_toolkit_gets_the_targets_that_it_compiles(init):
    written = init(torch_project(), "--cuda", "11.8", "--cuda", "13.0")
    old, new = written.cells
    assert (str(old.targets[-1]), str(new.targets[-1])) == ("compute_90", "compute_120")
    assert old.torch < new.torch


def test_rocm_with_pytorch_is_offered_and_written_when_asked(init):
    body = (
        "if torch.version.hip: flags.append('--offload-arch=' + os.getenv('HIP_ARCHS', 'native'))"
    )
    written = init(torch_project(body))
    assert written.backends == ["cuda"]
    assert "# rocm = " in written.text

    cell = init({}, "--rocm", "6.4").of("rocm")
    assert str(cell.torch) == "2.9"
    assert cell.settings.env == {"HIP_ARCHS": "gfx90a,gfx942,gfx1100,gfx1201"}


@pytest.mark.parametrize(
    "files",
    [
        torch_project(**{"pyproject.toml": "build-system.requires = ['torch==2.9.*']"}),
        torch_project(**{"setup.cfg": "[options]\ninstall_requires =\n  torch<2.10"}),
        torch_project("assert torch.__version__ < '2.10', 'too new'"),
        {
            **torch_project(**{"requirements.txt": "numpy\ntorch~=2.9.0 # why"}),
            "setup.py": torch_project()["setup.py"].replace(
                "setup(", "setup(install_requires=open('requirements.txt').readlines(), "
            ),
        },
    ],
)
def test_pin_on_pytorch_is_kept(init, files):
    assert init(files).of("cuda").id == "linux-x86_64-cu128-torch2.9-cp312"


def test_pin_on_python_is_kept(init):
    files = torch_project(**{"pyproject.toml": "project.requires-python = '>=3.9,<3.12'"})
    assert init(files).of("cuda").python == "3.11"


@pytest.mark.parametrize(
    ("files", "toolkits"),
    [
        (cmake_project(CUDA_LIBRARY.format("find_package(CUDAToolkit 12.9 REQUIRED)")), ["13.0"]),
        (
            cmake_project(
                CUDA_LIBRARY.format(
                    "if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.7)\n"
                    "message(FATAL_ERROR too-new)\nendif()"
                )
            ),
            ["12.6"],
        ),
        (
            cmake_project(CUDA_LIBRARY.format(""))
            | {"pyproject.toml": SCIKIT_BUILD + 'dependencies = ["nvidia-nccl-cu12"]'},
            ["12.8"],
        ),
    ],
)
def test_pin_on_cuda_is_kept(init, files, toolkits):
    assert [str(cell.version) for cell in init(files).cells] == toolkits


def test_pure_python_gets_no_gpu_cell(init):
    written = init(
        {
            "setup.py": "from setuptools import setup\nsetup(install_requires=['torch'])",
            "demo/jit/kernel.cu": KERNEL,
        }
    )
    assert [cell.id for cell in written.cells] == ["linux-x86_64-cpu"]


@pytest.mark.parametrize("source", ["wrap.cpp", "wrap.cu"])
def test_binding_of_the_driver_needs_no_device_code(init, source):
    written = init(
        {
            "setup.py": f"""
                from setuptools import Extension, setup
                setup(ext_modules=[Extension("demo", ["{source}"], libraries=["cuda", "nvrtc"])])
            """,
            source: '#include <cudaProfiler.h>\nconst char *code = "__global__ void f() {}";',
        }
    )
    assert (written.backends, written.settings.device_code) == (["cuda"], False)
    assert set(written.settings.libraries) == {"rtc", "profiler"}


def test_libraries_are_those_that_the_build_reaches(init):
    files = cmake_project(
        CUDA_LIBRARY.format("find_package(NCCL REQUIRED)\nlink_libraries(CUDA::cusparse_static)"),
        **{
            "kernel.cu": f'#include "used.h"\n#ifdef DNN\n#include <cudnn.h>\n#endif\n{KERNEL}',
            "third_party/a/used.h": "#include <cufft.h>",
            "third_party/a/unused.h": "#include <cusolverDn.h>",
            "tests/check.cu": "#include <curand.h>",
        },
    )
    assert set(init(files).settings.libraries) == {"fft", "nccl", "sparse"}


def test_vendored_back_ends_behind_a_function(init):
    written = init(
        {
            "pyproject.toml": SCIKIT_BUILD,
            "CMakeLists.txt": "project(demo)\nadd_subdirectory(vendor/ml)",
            "vendor/ml/CMakeLists.txt": """
                option(ML_NATIVE "" ON)
                option(ML_CUDA_GRAPHS "" OFF)
                option(ML_CUDA "" OFF)
                add_library(ml ml.c)
                function(add_backend name)
                  string(TOUPPER "ML_${name}" switch)
                  if(${switch})
                    add_subdirectory(ml-${name})
                  endif()
                endfunction()
                add_backend(cuda)
            """,
            "vendor/ml/ml-cuda/CMakeLists.txt": r"""
                if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
                  set(CMAKE_CUDA_ARCHITECTURES 75-virtual 86-real)
                endif()
                enable_language(CUDA)
                list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^120(-.*)?$" "120a\\1")
                file(GLOB sources "*.cu")
                add_library(ml-cuda ${sources})
            """,
            "vendor/ml/ml-cuda/kernel.cu": f"#include <cublas_v2.h>\n{KERNEL}",
        }
    )
    assert written.settings.cmake == {
        "ML_NATIVE": "OFF",
        "ML_CUDA": "ON",
        "CMAKE_CUDA_ARCHITECTURES": "75-real;80-real;86-real;89-real;90-real;100-real;120a",
    }
    assert written.of("cpu").settings.cmake["ML_CUDA"] == "OFF"
    assert written.settings.libraries == ("blas",)


def test_cmake_variable_of_the_projects_own(init):
    script = CUDA_LIBRARY.format(
        'set(CAPABILITIES "${CMAKE_CUDA_ARCHITECTURES_ALL}" CACHE STRING "")\n'
        'list(TRANSFORM CAPABILITIES APPEND "-real" OUTPUT_VARIABLE CMAKE_CUDA_ARCHITECTURES)'
    )
    assert init(cmake_project(script)).settings.cmake == {"CAPABILITIES": "75;80;86;89;90;100;120"}


def test_two_vendors_share_a_variable_for_targets(init):
    script = """
        option(USE_CUDA "" OFF)
        option(USE_HIP "" OFF)
        set(GPU_ARCHS "" CACHE STRING "")
        if(USE_CUDA)
          enable_language(CUDA)
          set(CMAKE_CUDA_ARCHITECTURES 70 CACHE STRING "" FORCE)
          if(GPU_ARCHS)
            set(CMAKE_CUDA_ARCHITECTURES ${GPU_ARCHS})
          endif()
        elseif(USE_HIP)
          set(CMAKE_HIP_ARCHITECTURES "${GPU_ARCHS}")
          enable_language(HIP)
        endif()
        add_library(demo kernel.cu)
    """
    written = init(cmake_project(script))
    assert written.settings.cmake["GPU_ARCHS"].startswith("75-real;")
    assert written.of("rocm").settings.cmake == {
        "USE_CUDA": "OFF",
        "USE_HIP": "ON",
        "GPU_ARCHS": "gfx90a;gfx942;gfx1100;gfx1201",
    }


def test_list_that_cmake_expands_without_quotes_is_escaped(init):
    script = CUDA_LIBRARY.format("") + textwrap.dedent("""
        if(DEFINED ENV{DEMO_CUDA_ARCH})
          set_target_properties(demo PROPERTIES CUDA_ARCHITECTURES $ENV{DEMO_CUDA_ARCH})
        else()
          set_target_properties(demo PROPERTIES CUDA_ARCHITECTURES "60;70")
        endif()
    """)
    assert init(cmake_project(script)).settings.env["DEMO_CUDA_ARCH"].startswith(r"75-real\;80-")


def test_old_cuda_module_of_cmake_gets_only_what_it_can_read(init):
    script = """
        cmake_minimum_required(VERSION 2.8)
        find_package(CUDA REQUIRED)
        set(CUDA_ARCH_LIST Auto CACHE STRING "")
        cuda_select_nvcc_arch_flags(flags ${CUDA_ARCH_LIST})
        cuda_add_library(demo SHARED kernel.cu)
    """
    settings = init(cmake_project(script)).settings
    assert settings.cmake == {"CUDA_ARCH_LIST": "7.5;8.0;8.6;8.9;9.0+PTX"}


def test_native_in_cmake_is_replaced(init):
    written = init(cmake_project(CUDA_LIBRARY.format("set(CMAKE_CUDA_ARCHITECTURES native)")))
    assert written.settings.force_targets


OPTIONAL_CUDA = """
    project(demo CXX)
    option(WITH_CUDA "" OFF)
    set(sources demo.cpp)
    if(WITH_CUDA)
      enable_language(CUDA)
      list(APPEND sources kernel.cu)
    endif()
    add_library(demo SHARED ${sources})
"""


def test_package_that_turns_cuda_on_itself_gets_no_cpu_cell(init):
    pyproject = SCIKIT_BUILD + "[tool.scikit-build.cmake.define]\nWITH_CUDA = true"
    written = init(cmake_project(OPTIONAL_CUDA) | {"pyproject.toml": pyproject})
    assert (written.backends, written.settings.cmake) == (["cuda"], {})


@pytest.mark.parametrize(
    ("arguments", "cmake", "env"),
    [
        ("os.environ.get('CMAKE_ARGS', '').split()", {"WITH_CUDA": "ON"}, {}),
        ("[f'-D{k}={v}' for k, v in os.environ.items()]", {}, {"WITH_CUDA": "ON"}),
        ("['-DWITH_CUDA=' + os.getenv('DEMO_GPU', 'OFF')]", {}, {"DEMO_GPU": "ON"}),
        ("[]", {}, {}),
    ],
)
def test_setup_py_that_runs_cmake(init, arguments, cmake, env):
    script = f"""
        import os, subprocess
        from setuptools import Extension, setup
        from setuptools.command.build_ext import build_ext
        class Build(build_ext):
            def build_extension(self, extension):
                subprocess.run(["cmake", ".", *{arguments}])
        setup(ext_modules=[Extension("demo", [])], cmdclass={{"build_ext": Build}})
    """
    written = init({"setup.py": script, "CMakeLists.txt": OPTIONAL_CUDA, "kernel.cu": KERNEL})
    assert (written.settings.cmake, written.settings.env) == (cmake, env)
    assert bool(written.said("init-unknown")) == (not cmake and not env)


def test_meson_options(init):
    written = init(
        {
            "pyproject.toml": MESON_PYTHON,
            "meson.options": """
                option('cuda', type: 'feature', value: 'disabled')
                option('cuda_archs', type: 'string', value: '70')
            """,
            "meson.build": """
                project('demo', 'cpp')
                flags = []
                if add_languages('cuda', required: get_option('cuda'))
                  foreach arch : get_option('cuda_archs').split(',')
                    flags += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
                  endforeach
                endif
                subdir('src')
            """,
            "src/meson.build": "import('python').find_installation().extension_module('demo')",
            "src/kernel.cu": KERNEL,
        }
    )
    assert list(written.settings.config_settings["setup-args"]) == [
        "-Dcuda=enabled",
        "-Dcuda_archs=75,80,86,89,90,100,120",
    ]
    assert list(written.of("cpu").settings.config_settings["setup-args"]) == ["-Dcuda=disabled"]


@pytest.mark.parametrize(
    "pyproject",
    [None, "[tool.ruff]", '[build-system]\nbuild-backend = "poetry.core.masonry.api"'],
)
def test_cmake_library_is_an_archive(init, pyproject):
    script = CUDA_LIBRARY.format('option(BUILD_SHARED_LIBS "" OFF)\nfind_package(Boost REQUIRED)')
    files = {"CMakeLists.txt": script, "kernel.cu": KERNEL}
    written = init(files | ({"pyproject.toml": pyproject} if pyproject else {}))
    assert (written.settings.artifact, written.of("cuda").python) == ("archive", None)
    assert written.settings.cmake == {"BUILD_SHARED_LIBS": "ON"}
    assert written.settings.conda == ("libboost-devel",)


@pytest.mark.parametrize(
    ("directory", "path", "root"), [(".", "python/package", "."), ("python/package", None, "../..")]
)
def test_package_that_uses_files_above_it(init, directory, path, root):
    script = CUDA_LIBRARY.format("include_directories(${CMAKE_CURRENT_SOURCE_DIR}/../../include)")
    files = {f"python/package/{name}": text for name, text in cmake_project(script).items()}
    settings = init(files | {"include/demo.h": ""}, directory=directory).settings
    assert (settings.path, settings.source_root) == (path, root)


def test_several_packages_are_an_error(gpuwheel, tmp_path):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "setup.py").touch()
    result = gpuwheel("init", tmp_path)
    assert (result.status, "several packages: one, two" in result.err) == (2, True)


def test_downloads_are_pinned_or_left_to_the_user(init):
    script = CUDA_LIBRARY.format(
        f"""
        FetchContent_Declare(pinned URL https://example.invalid/a.tgz URL_HASH SHA256={"a" * 64})
        FetchContent_Declare(unused URL https://example.invalid/b.tgz)
        FetchContent_MakeAvailable(pinned)
        CPMAddPackage("gh:someone/loose@1.2")
        option(DEMO_BUILD_TESTS "" ON)
        if(DEMO_BUILD_TESTS)
          FetchContent_MakeAvailable(unused)
        endif()
        add_subdirectory(extern/absent)
        """
    )
    written = init(cmake_project(script, **{".gitmodules": "[submodule]\npath = extern/absent"}))
    assert list(written.settings.downloads) == ["pinned"]
    assert written.settings.cmake == {"DEMO_BUILD_TESTS": "OFF"}
    assert "/someone/loose/archive/v1.2.tar.gz" in written.text
    loose, submodule = written.said("init-unknown")
    assert "loose" in loose
    assert "git submodule update" in submodule


def test_setup_py_in_latin_1(init):
    script = "# coding: latin-1\n# \xe9\n" + torch_project()["setup.py"]
    written = init(torch_project() | {"setup.py": script.encode("latin-1")})
    assert (written.backends, written.findings) == (["cuda"], [])


@pytest.mark.parametrize(
    "script",
    [
        b"print 'two'",
        b"\0\xff",
        b"x = " + b"[" * 5000,
        b"x = " + b"1 + " * 900 + b"1",
        b"x = []\nx.append(x)\nif x == x: pass",
        b"for a in range(999):\n for b in range(999):\n  for c in range(999): d = a",
    ],
    ids=["Python 2", "binary", "unclosed", "deep", "circular", "endless"],
)
def test_script_that_cannot_be_followed_is_a_warning(init, script, monkeypatch):
    monkeypatch.setattr("gpuwheel.project.init.tracing.expressions._MOST_STEPS", 5000)
    written = init({"setup.py": script, "kernel.cu": KERNEL})
    assert any("could not be followed" in message for message in written.said("init-unknown"))


def test_nothing_of_the_project_is_run(init, tmp_path):
    mark = str(tmp_path / "mark")
    body = f"""
        import pathlib, subprocess
        open({mark!r}, "w").write("x")
        pathlib.Path({mark!r}).touch()
        os.mkdir({mark!r})
        subprocess.run([sys.executable, "-c", "open({mark!r}, 'w')"])
        exec("open({mark!r}, 'w')")
    """
    init(torch_project(body))
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize(("arguments", "newest"), [([], "2.16"), (["--cuda=13.0"], "2.14")])
def test_pytorch_is_one_that_accepts_the_projects_cxx(init, arguments, newest):
    assert (
        str(init(torch_project("flags += ['-std=c++17']"), *arguments).of("cuda").torch) == "2.13"
    )
    follows = "flags += ['-std=c++20' if torch.__version__ >= '2.14' else '-std=c++17']"
    assert str(init(torch_project(follows), *arguments).of("cuda").torch) == newest


def test_cmakes_cxx_standard_counts_too(init):
    script = CUDA_LIBRARY.format("set(CMAKE_CXX_STANDARD 17)\nfind_package(Torch REQUIRED)")
    cell = init(cmake_project(script)).of("cuda")
    assert (str(cell.torch), cell.settings.libraries) == ("2.13", ("rtc",))


def test_pytorch_is_one_that_allows_the_projects_setuptools(init):
    requires = '[build-system]\nrequires = ["setuptools>=62,<75"]\n'
    assert str(init(torch_project(**{"pyproject.toml": requires})).of("cuda").torch) == "2.12"


@pytest.mark.parametrize(
    ("has_mirror", "has_engine", "toolchains"),
    [(True, True, ["debian:sid"]), (False, True, ["image"]), (False, False, [])],
)
def test_rocm_cell_is_one_that_this_machine_can_lock(
    init, monkeypatch, has_mirror, has_engine, toolchains
):
    monkeypatch.setattr(debian_archive, "lacks_mirror", lambda: None if has_mirror else "a mirror")
    monkeypatch.setattr("gpuwheel.cli.init.ENGINE_NAMES", ["sh"] if has_engine else [])
    names = ("CMakeLists.txt", "pyproject.toml", "fill.cu", "duo.c")
    cells = init({name: (PROJECTS / "duo" / name).read_text() for name in names}).cells
    assert [cell.keys["toolchain"] for cell in cells if cell.backend == "rocm"] == toolchains


def test_shared_nccl_is_chosen_in_the_projects_find_module(init):
    module = {"cmake/FindNCCL.cmake": "if(DEMO_SHARED_NCCL)\nset(name nccl)\nendif()\n"}
    settings = init(
        cmake_project(CUDA_LIBRARY.format("find_package(NCCL REQUIRED)"), **module)
    ).settings
    assert (settings.libraries, settings.cmake) == (("nccl",), {"DEMO_SHARED_NCCL": "ON"})
