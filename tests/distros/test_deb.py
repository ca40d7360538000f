"""The debian/ directory, for each shape of project, with no build."""

import fnmatch
import os
import random
import re
import subprocess
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.version import Version

from gpuwheel import distros
from gpuwheel.distros.deb import archive, spelling
from gpuwheel.distros.recipes import prepare_recipe
from gpuwheel.distros.templating import render_recipe
from gpuwheel.distros.trees.model import BuiltTree, InstalledPath, InstallTree
from gpuwheel.distros.updates.writing import write_files
from gpuwheel.matrix.load import load_matrix
from helpers import run

ROCM = "[[build]]\nrocm = '6.4'\ntoolchain = 'debian:sid'\ntargets = 'gfx90a;gfx1100'\n"
CUDA = "[[build]]\ncuda = '13.0'\ntargets = '8.0'\n"
CPU = "[[build]]\ncpu = true\n"
WITH_LT_SWITCH = "[project]\ncmake = { SMALL_LT = '{{ lt }}' }\nsmoke = 'smoke'\n"
CMAKE_LISTS = "cmake_minimum_required(VERSION 3.22)\nproject(small C)\n"
TORCH_SETUP = """\
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(name="small", ext_modules=[CUDAExtension("small._C", ["small.cu"])])
"""
MIT = """\
MIT License

Copyright (c) 2021-2024 Grace Example

Permission is hereby granted, free of charge, to any person obtaining a copy of this software and
associated documentation files (the "Software"), to deal in the Software without restriction,
including without limitation the rights to use, copy, modify, merge, publish, distribute,
sublicense, and/or sell copies of the Software, and to permit persons to whom the Software is
furnished to do so, subject to the following conditions:

The above copyright notice and this permission notice shall be included in all copies or
substantial portions of the Software.

THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND.
"""


def library(soname):
    link = InstalledPath("lib", f"{soname.partition('.so')[0]}.so", "library-link")
    return [InstalledPath("lib", f"{soname}*", "library", soname=soname), link]


SHARED = [
    *library("libsmall.so.1"),
    InstalledPath("bin", "small", "program"),
    InstalledPath("data", "small", "data", is_directory=True),
    InstalledPath("include", "small.h", "header"),
    InstalledPath("lib", "small/cpu.so", "plugin"),
    InstalledPath("man", "man1/small.1*", "manual"),
]
ONLY_ROCM = [*library("libsmall-hip.so.0"), InstalledPath("lib", "small/hip.so", "plugin")]


def tree(*paths, **facts):
    installed = InstallTree(paths=tuple(sorted(paths)), **facts)
    return BuiltTree(tree=installed, origin="packages", version="1.0", inputs="")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


class Debian:
    """A rendered debian/ directory, which lies in out/."""

    def __init__(self, recipe):
        files = render_recipe(recipe)
        write_files(Path("out"), files)
        self.texts = {name.removeprefix("debian/"): text.decode() for name, text in files.items()}
        self.findings = recipe.distro.findings(recipe)

    def __getitem__(self, name):
        return self.texts[name]

    def paragraphs(self, name):
        text = re.sub(r"(?m)^#.*\n", "", self[name])
        field = re.compile(r"(?m)^([\w-]+):(.*(?:\n .*)*)")
        return [
            {key: value.strip() for key, value in field.findall(paragraph)}
            for paragraph in text.split("\n\n")
        ]

    @property
    def packages(self):
        return {each["Package"]: each for each in self.paragraphs("control")[1:]}

    @property
    def build_depends(self):
        return entries(self.paragraphs("control")[0]["Build-Depends"])

    def messages(self, severity, code):
        chosen = [each for each in self.findings if (each.severity, each.code) == (severity, code)]
        return " ".join(each.message for each in chosen)

    def environment(self, *, profiles="", architecture="amd64", target="build", **variables):
        """Run debian/rules, with a `dh` that prints its environment and a few of make's own."""
        write({"tools/dh": "#!/bin/sh\nenv\n", "tools/rocm-target-arch": TARGET_ARCH})
        for tool in Path("tools").iterdir():
            tool.chmod(0o755)
        variables |= {
            "PATH": f"{Path('tools').absolute()}:{os.environ['PATH']}",
            "DEB_BUILD_PROFILES": profiles,
            "DEB_HOST_ARCH": architecture,
        }
        shown = "--eval=export BACKEND LT NEEDED WEAK DEFINITIONS INSTALL_DIR"
        printed = run("make", "-sf", "debian/rules", shown, target, cwd="out", env=variables)
        return dict(line.split("=", 1) for line in printed.splitlines() if "=" in line)

    def reduced(self, relations, *, profiles="", architecture="amd64"):
        """Have dpkg say which packages a field names for one build."""
        script = (
            "print deps_parse($ARGV[0], build_dep => 1, reduce_restrictions => 1,"
            " host_arch => $ARGV[1], build_profiles => [split ' ', $ARGV[2]])"
        )
        text = ", ".join(re.sub(r"\$\{\w+:Version\}", "1", each) for each in relations)
        printed = run("perl", "-MDpkg::Deps", "-e", script, text, architecture, profiles)
        return {entry.split()[0] for entry in entries(printed)}


TARGET_ARCH = '#!/bin/sh\ntest "$1" = --sep && printf %s "gfx900$2gfx906$2gfx1030"\n'


def entries(field):
    return [entry.strip() for entry in field.split(",") if entry.strip()]


@pytest.fixture
def debian(write_recipe_matrix, tmp_path):
    """Give a function that renders the recipe of the project `small`, with these builds' trees."""

    def render(body, built=None, *, deb="", release=None, **keys):
        matrix = write_recipe_matrix(body, **{"name": '"small"', "version": '"1.0"'} | keys)
        matrix.write_text(matrix.read_text().replace("[recipe.deb]\n", f"[recipe.deb]\n{deb}\n"))
        with prepare_recipe(
            load_matrix(matrix),
            distros.get("deb"),
            tmp_path / "out",
            release=release,
            wheelhouse=tmp_path / "wheelhouse",
        ) as recipe:
            return Debian(replace(recipe, package=replace(recipe.package, built=built or {})))

    return render


@pytest.fixture
def cmake_project(debian):
    write({"CMakeLists.txt": CMAKE_LISTS, "smoke/test_small.py": "def test_small(): pass\n"})


# GPU targets and toolkits.


@pytest.mark.system
def test_targets_are_debians_unless_the_builder_names_others(debian, cmake_project):
    recipe = debian(ROCM)
    assert "pkg-rocm-tools" in recipe.build_depends
    default = recipe.environment()
    assert default["GPU_TARGETS"] == "gfx900;gfx906;gfx1030"
    assert "-DCMAKE_HIP_ARCHITECTURES='gfx900;gfx906;gfx1030'" in default["DEFINITIONS"]
    assert recipe.environment(GPU_LIST="gfx942")["GPU_TARGETS"] == "gfx942"


def test_target_that_debian_lacks_is_a_warning(debian, cmake_project):
    assert not debian(ROCM).messages("warning", "distro-lacks")
    recipe = debian(ROCM.replace("gfx1100", "gfx942;gfx950"))
    (warning,) = [each for each in recipe.findings if each.code == "distro-lacks"]
    assert (warning.severity, warning.gpus) == ("warning", ("gfx942", "gfx950"))
    assert "rocBLAS" in warning.message
    assert "experimental has gfx942." in warning.message


@pytest.mark.system
def test_only_packages_with_gpu_code_state_their_gpus(debian, cmake_project):
    recipe = debian(ROCM + CPU, {"rocm": tree(*SHARED, *ONLY_ROCM), "cpu": tree(*SHARED)})
    assert "XB-X-ROCm-GPU-Architecture" in recipe.packages["small-plugins-rocm"]
    write(
        {
            "out/debian/small/usr/bin/small": "host code",
            "out/debian/small-plugins-rocm/usr/lib/hip.so": ".text .hip_fatbin",
            "tools/dh_listpackages": "#!/bin/sh\necho small small-plugins-rocm\n",
        }
    )
    recipe.environment(target="execute_before_dh_gencontrol")
    variable = "rocm:GPU-Architecture?="
    assert f"{variable}\n" in Path("out/debian/small.substvars").read_text()
    with_code = Path("out/debian/small-plugins-rocm.substvars").read_text()
    assert f"{variable}gfx900 gfx906 gfx1030\n" in with_code


@pytest.mark.system
def test_hip_gets_debians_flags_and_the_gpu_no_hardening(debian, cmake_project):
    variables = debian("[project]\nenv = { HIPFLAGS = '-DOWN' }\n" + ROCM).environment()
    assert re.search(r"-Xarch_host -g -O2 .*-Xarch_host -fstack-protector", variables["HIPFLAGS"])
    assert variables["HIPFLAGS"].endswith("-DOWN")
    assert "-Xarch_host" not in variables.get("CXXFLAGS", "")

    with_hipcc = debian("[project]\ncmake = { CMAKE_CXX_COMPILER = 'hipcc' }\n" + ROCM)
    assert "-Xarch_host -fstack-protector" in with_hipcc.environment()["CXXFLAGS"]


@pytest.mark.system
@pytest.mark.parametrize(
    ("profiles", "architecture", "backend", "lt"),
    [
        ("", "amd64", "rocm", "on"),
        ("", "arm64", "rocm", "off"),
        ("", "riscv64", "cpu", "off"),
        ("pkg.small.nohipblaslt", "amd64", "rocm", "off"),
        ("pkg.small.cuda", "amd64", "cuda", "on"),
        ("pkg.small.cpu", "amd64", "cpu", "off"),
    ],
)
def test_rules_and_control_choose_the_same_build(
    debian, cmake_project, profiles, architecture, backend, lt
):
    built = {
        "rocm": tree(*SHARED, *ONLY_ROCM, *library("libsmall-lt.so.0")),
        "rocm-nolt": tree(*SHARED, *ONLY_ROCM),
        "cuda": tree(*SHARED, *library("libsmall-cuda.so.0")),
        "cpu": tree(*SHARED, *library("libsmall-simd.so.0")),
    }
    recipe = debian(f"{WITH_LT_SWITCH}{ROCM}hipblaslt = ['on', 'off']\n{CUDA}{CPU}", built)
    choice = {"profiles": profiles, "architecture": architecture}

    variables = recipe.environment(**choice)
    assert (variables["BACKEND"], variables["LT"]) == (backend, lt)
    needed = recipe.reduced(recipe.build_depends, **choice)
    assert ("hipcc" in needed) == (backend == "rocm")
    assert ("libhipblaslt-dev" in needed) == ((backend, lt) == ("rocm", "on"))
    assert ("nvidia-cuda-toolkit" in needed) == (backend == "cuda")

    build = "rocm-nolt" if (backend, lt) == ("rocm", "off") else backend
    expected = set(spelling.library_packages(built[build].tree.sonames))
    development = entries(recipe.packages["libsmall-dev"]["Depends"])[:-1]
    assert recipe.reduced(development, **choice) == expected
    allowed = [
        f"{name} [{fields['Architecture']}] {fields.get('Build-Profiles', '')}"
        for name, fields in recipe.packages.items()
        if name[-1].isdigit()
    ]
    skipped = {option[2:] for option in variables.get("DH_OPTIONS", "").split()}
    assert recipe.reduced(allowed, **choice) - skipped == expected


def test_architectures_are_the_toolkits_unless_there_is_a_cpu_build(debian, cmake_project):
    assert debian(ROCM).packages["small"]["Architecture"] == "amd64 arm64"
    assert debian(ROCM + "hipblaslt = 'link'").packages["small"]["Architecture"] == "amd64"
    assert debian(ROCM + CPU).packages["small"]["Architecture"] == "any"


def test_project_that_does_not_use_hipblaslt_gets_no_word_of_it(debian, cmake_project):
    assert "hipblaslt" not in "".join(debian(ROCM + CPU).texts.values()).lower()
    assert "hipblaslt" in debian(WITH_LT_SWITCH + ROCM)["control"]


def test_cuda_by_default_belongs_in_contrib(debian, cmake_project):
    recipe = debian(CUDA)
    assert recipe.paragraphs("control")[0]["Section"] == "contrib/misc"
    assert "non-free" in recipe.paragraphs("copyright")[0]["Disclaimer"]


# Binary packages.


def test_install_trees_are_shared_out(debian, cmake_project):
    recipe = debian(ROCM + CPU, {"rocm": tree(*SHARED, *ONLY_ROCM), "cpu": tree(*SHARED)})
    assert {name: recipe[f"{name}.install"].split() for name in recipe.packages} == {
        "libsmall1": ["usr/lib/*/libsmall.so.1*"],
        "libsmall-hip0": ["usr/lib/*/libsmall-hip.so.0*"],
        "libsmall-dev": ["usr/include/small.h", "usr/lib/*/libsmall.so"],
        "small": ["usr/bin/small", "usr/share/man/man1/small.1*"],
        "small-plugins": ["usr/lib/*/small/cpu.so"],
        "small-plugins-rocm": ["usr/lib/*/small/hip.so"],
        "small-data": ["usr/share/small"],
    }
    assert "dh_install -plibsmall-dev 'usr/lib/*/libsmall-hip.so'\n" in recipe["rules"]
    assert recipe.packages["small-data"]["Architecture"] == "all"
    assert "small-plugins (= ${binary:Version})" in recipe.packages["small"]["Depends"]
    assert "small-plugins-rocm" not in recipe.packages["small"]["Depends"]


def test_toolkit_is_needed_only_by_the_directory_that_has_its_plugin(debian, cmake_project):
    paths = [*library("libsmall.so.1"), InstalledPath("lib", "small", "plugin", is_directory=True)]
    built = {"rocm": tree(*paths, private_sonames=("hip.so",)), "cpu": tree(*paths)}
    packages = debian(ROCM + CPU, built).packages
    assert [name for name in packages if "gpu:" in packages[name]["Depends"]] == ["small-plugins"]


def test_every_path_lands_in_one_package_of_each_build(debian, cmake_project):
    pool = [
        *SHARED,
        *ONLY_ROCM,
        InstalledPath("lib", "libhelper.so", "private-library"),
        InstalledPath("lib", "small/kernel.hsaco", "data"),
        InstalledPath("lib", "libsmall.a", "static-library"),
        InstalledPath("data", "doc/small", "document", is_directory=True),
        InstalledPath("python", "small", "module", is_directory=True),
    ]
    randomly = random.Random(0)
    for _ in range(6):
        paths = randomly.sample(pool, randomly.randint(1, len(pool)))
        recipe = debian(CPU, {"cpu": tree(*paths)})
        listed = [line for name in recipe.packages for line in recipe[f"{name}.install"].split()]
        directories = {"lib": "/usr/lib/*", "python": "/usr/lib/python3*/*-packages"}
        assert sorted(listed) == sorted(path.under(directories)[1:] for path in paths)
        for fields in recipe.packages.values():
            named = re.findall(r"(\S*small\S*) \(", fields["Depends"])
            assert set(named) <= set(recipe.packages) - {fields["Package"]}


@pytest.mark.system
def test_back_end_with_no_build_puts_everything_into_one_package(debian, cmake_project):
    assert list(debian(ROCM + CPU).packages) == ["small"]

    recipe = debian(ROCM + CPU, {"cpu": tree(*SHARED)})
    assert "No build for rocm" in recipe["rules"]
    unknown = recipe.environment()
    assert unknown["INSTALL_DIR"] == "debian/small"
    assert {f"-N{name}" for name in recipe.packages} - set(unknown["DH_OPTIONS"].split()) == {
        "-Nsmall"
    }
    assert "small.install" not in recipe.texts
    assert recipe.environment(profiles="pkg.small.cpu")["INSTALL_DIR"] == "debian/tmp"


@pytest.mark.system
def test_libraries_that_are_opened_become_dependencies(debian, cmake_project):
    opened = ("libhipblas.so.2", "libhipfft.so", "libhipsparselt.so.0")
    recipe = debian(ROCM, {"rocm": tree(*SHARED, linked=("libamdhip64.so",), opened=opened)})
    variables = recipe.environment()
    assert (variables["NEEDED"], variables["WEAK"]) == ("libhipblas.so", "libhipfft.so")
    assert "libhipfft-dev" in recipe.build_depends
    assert "libhipsparselt.so" in recipe.messages("warning", "distro-lacks")


def test_library_within_a_python_package_keeps_its_name(debian):
    write({"setup.py": "", "small/__init__.py": ""})
    module = InstalledPath("python", "small", "module", is_directory=True)
    plain = debian(CPU, {"cpu": tree(module, modules=("small",))})
    assert "--no-ext-rename" not in plain["rules"]
    with_library = tree(module, modules=("small",), python_libraries=("small/libsmall.so",))
    recipe = debian(CPU, {"cpu": with_library})
    assert "dh_python3 --no-ext-rename" in recipe["rules"]
    assert recipe["clean"] == "small/libsmall.so\n"


# Python and PyTorch.


@pytest.mark.system
@pytest.mark.parametrize("step", ["clean", "build", "binary"])
def test_pytorch_extension_has_its_variables_in_every_step(debian, step):
    write({"setup.py": TORCH_SETUP, "small.cu": ""})
    recipe = debian("[project]\nbuild-requires = ['psutil>=5.9']\n" + ROCM)
    assert {"python3-torch-rocm", "libtorch-rocm-dev", "python3-psutil (>= 5.9)"} <= set(
        recipe.build_depends
    )
    variables = recipe.environment(target=step)
    assert variables["PYTORCH_ROCM_ARCH"] == "gfx900;gfx906;gfx1030"
    assert variables["FORCE_CUDA"] == "1"


def test_pytorch_extension_builds_for_the_cpu_while_debian_has_no_other_pytorch(debian):
    write({"setup.py": TORCH_SETUP, "small.cu": ""})
    recipe = debian(ROCM + CPU)
    assert "pkg.small.rocm" in recipe.messages("warning", "distro-lacks")
    assert {"libtorch-dev <!pkg.small.rocm>", "hipcc <pkg.small.rocm>"} <= set(recipe.build_depends)
    assert "python3-torch-rocm <pkg.small.rocm>" in recipe.packages["python3-small"]["Depends"]

    own = debian(ROCM + CPU, deb="names.pytorch-rocm = ['own-torch']")
    assert not own.messages("warning", "distro-lacks")
    assert "own-torch [amd64 arm64] <!pkg.small.cpu>" in own.build_depends


def test_lower_bounds_are_kept_and_upper_ones_are_told(debian):
    pyproject = """\
[build-system]
requires = ["setuptools>=77.0.0", "meson-python"]
[project]
name = "small"
version = "1.0"
dependencies = ["numpy>=1.26,<3", "PyYAML~=6.1", "torch>=2.4", "pywin32; os_name == 'nt'"]
"""
    write({"pyproject.toml": pyproject})
    recipe = debian(CPU)
    assert {"python3-setuptools (>= 77)", "python3-mesonpy"} <= set(recipe.build_depends)
    assert entries(recipe.packages["python3-small"]["Depends"])[:3] == [
        "python3-numpy (>= 1:1.26)",
        "python3-yaml (>= 6.1)",
        "python3-torch (>= 2.4)",
    ]
    assert "# Upstream also states these upper bounds: numpy < 3, pyyaml < 7." in recipe["control"]


@pytest.mark.system
def test_config_settings_reach_the_back_end_as_they_are(debian):
    write({"setup.py": ""})
    body = "[project]\nconfig-settings = { own = 'a $b {c} {{ targets.gfx }}' }\n" + ROCM
    arguments = debian(body).environment()["PYBUILD_BUILD_ARGS"]
    printed = run("sh", "-c", f"printf %s {arguments.format()}")
    assert printed == "--config-setting=own=a $b {c} gfx900;gfx906;gfx1030"


# Tests.


@pytest.mark.system
@pytest.mark.parametrize(
    ("installed", "option", "expected"),
    [
        ("rocm on", [], "launched python3 --backend rocm --lt on smoke"),
        ("rocm off", [], "launched python3 --backend rocm --lt off smoke"),
        ("rocm on", ["--cpu"], "python3 --backend rocm --lt on --cpu smoke"),
        ("cuda on", [], "python3 --backend cuda --lt on smoke"),
        ("cpu off", [], "python3 --backend cpu --lt off smoke"),
        ("", [], ""),
    ],
)
def test_autopkgtest_follows_the_build(debian, cmake_project, installed, option, expected):
    recipe = debian(WITH_LT_SWITCH + ROCM + CUDA + CPU)
    assert "pkg-rocm-tools" in recipe.paragraphs("tests/control")[0]["Depends"]
    assert recipe.packages["small"]["XB-X-GPU-Build"] == "${gpu:Build}"
    tools = {
        "dpkg-query": f"printf 'other cpu off\\nsmall \\nsmall {installed}\\n/own/libc.so.6\\n'",
        "python3": 'shift 2; test $(readlink $GPUWHEEL_PREFIX/lib) = /own && echo python3 "$@"',
        "rocm-test-launcher": 'printf "launched "; "$@"',
    }
    for name, script in tools.items():
        write({f"tools/{name}": f"#!/bin/sh\n{script}\n"})
        Path("tools", name).chmod(0o755)
    result = subprocess.run(
        ["debian/tests/smoke", *option],
        cwd="out",
        env={"PATH": f"{Path('tools').absolute()}:{os.environ['PATH']}", "AUTOPKGTEST_TMP": "."},
        capture_output=True,
        text=True,
    )
    assert (result.stdout.strip(), result.returncode) == (expected, 0 if installed else 1)


# What is said of the project.


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        (
            "Exact int8 matrix products and Lt GEMM, with a fallback on every kind of device",
            "Exact int8 matrix products and Lt GEMM (library)",
        ),
        ("small is a library of kernels", "library of kernels (library)"),
        ("Small: The kernels", "kernels (library)"),
        ("Small kernels", "Small kernels (library)"),
    ],
)
def test_synopsis_is_a_whole_phrase(summary, expected):
    assert spelling.synopsis(summary, "small", "library") == expected


def test_synopsis_does_not_start_with_the_packages_name():
    assert spelling.synopsis("Halve numbers", "halve", "programs", "halve") == (
        "programs: Halve numbers"
    )


def test_copyright_names_holders_bundled_code_and_every_licence(debian, cmake_project):
    header = "// Copyright 2019 Other Author\n// SPDX-License-Identifier: {}\n"
    write(
        {
            "LICENSE": MIT,
            "third_party/fast/fast.h": header.format("BSD-3-Clause"),
            "third_party/tiny/tiny.h": header.format("MIT-0"),
            "src/odd.c": header.format("GPL-2.0-or-later"),
        }
    )
    recipe = debian(CPU)
    paragraphs = recipe.paragraphs("copyright")[1:]

    def of(path):
        matching = [
            each
            for each in paragraphs
            if any(fnmatch.fnmatch(path, pattern) for pattern in each.get("Files", "").split())
        ]
        return matching[-1]["Copyright"].splitlines()[0], matching[-1]["License"]

    assert of("CMakeLists.txt") == ("2021-2024 Grace Example", "Expat")
    assert of("third_party/fast/fast.h") == ("2019 Other Author", "BSD-3-clause")
    assert of("src/odd.c") == ("2019 Other Author", "GPL-2+")
    assert of("debian/rules") == ("A <a@example.org>", "Expat")
    texts = dict(each["License"].split("\n", 1) for each in paragraphs if "Files" not in each)
    assert texts["Expat"].startswith(" Permission is hereby granted")
    assert texts["BSD-3-clause"].startswith(" Redistribution and use")
    assert "/usr/share/common-licenses/GPL-2." in texts["GPL-2+"]
    assert "furnished to do so.\n" in texts["MIT-0"]
    assert not recipe.messages("warning", "recipe-unknown")


def test_licence_with_no_text_is_a_warning(debian, cmake_project):
    assert "NCSA-like" in debian(CPU, license='"LicenseRef-NCSA-like"').messages(
        "warning", "recipe-unknown"
    )


def tarball(top, *, is_sdist=False):
    write({f"{top}/setup.py": ""})
    if is_sdist:
        write({f"{top}/PKG-INFO": "Metadata-Version: 2.1\nName: small\nVersion: 1.0\n"})
    with tarfile.open(f"{top}.tar.gz", "w:gz") as tar:
        tar.add(top)
    return Path(f"{top}.tar.gz")


@pytest.mark.parametrize(
    ("keys", "is_sdist", "page", "link"),
    [
        (
            {"homepage": '"https://github.com/someone/small"'},
            False,
            "https://github.com/someone/small.git",
            "refs/tags/v1.2",
        ),
        (
            {"source": '"https://example.org/files/small-{{ version }}.tar.gz"'},
            False,
            "https://example.org/files/",
            "small-1.2.tar.gz",
        ),
        ({}, True, "/small/", "small-1.2.tar.gz"),
    ],
)
def test_watch_file_finds_the_next_release(debian, keys, is_sdist, page, link):
    recipe = debian(CPU, release=tarball("small-1.0", is_sdist=is_sdist), **keys)
    *_, found_page, _, pattern = recipe["watch"].split()
    assert found_page.endswith(page)
    assert re.fullmatch(pattern.replace("@ARCHIVE_EXT@", r"\.tar\.gz"), link)[1] == "1.2"
    assert ("upstream/metadata" in recipe.texts) == ("homepage" in keys)


def test_missing_watch_file_is_told(debian, cmake_project):
    recipe = debian(CPU)
    assert "watch" not in recipe.texts
    assert "debian/watch" in recipe.messages("note", "recipe-unknown")


def test_bound_is_not_above_the_version_that_debian_writes():
    spelt = [spelling.spell_bound(Version(text)) for text in ("2.4.0", "10", "0.0.3", "2.0rc1")]
    assert spelt == ["2.4", "10", "0.0.3", "2.0~rc1"]


def test_debians_targets_are_those_of_its_rocblas():
    """The warning about targets speaks for both lists."""
    from gpuwheel.backends.rocm.tables import release_table

    table = release_table()
    for suite in ("sid", "experimental"):
        release = table["debian-suites"][suite]["rocm"]
        assert archive.gpu_targets(suite) == table["debian"][release]["rocblas"]
