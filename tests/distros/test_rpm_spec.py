"""What a spec says, as rpm reads it, against what Fedora's reviewers ask for."""

import re
import subprocess
from dataclasses import replace
from fnmatch import fnmatchcase

import pytest
from rpm_projects import (
    ENGINE,
    EXTENSION,
    LAZY,
    LAZY_MATRIX,
    LAZY_TREE,
    ROCM_AND_CPU,
    STAND_INS,
    render_spec,
)

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.distros.base import PackageBuild
from gpuwheel.distros.rpm.findings import FEDORA_GPUS
from gpuwheel.distros.rpm.rpmbuild import build_requirements_script
from gpuwheel.distros.rpm.spelling import rpm_path, rpm_regex
from gpuwheel.distros.trees.model import InstalledPath, InstallTree
from gpuwheel.wheelhouse.build_systems import BuildSystem
from helpers import run

pytestmark = pytest.mark.system

ENGINE_TREE = InstallTree(
    paths=(
        InstalledPath("bin", "engine-cli", "program"),
        InstalledPath("config", "engine.conf", "data"),
        InstalledPath("include", "engine.h", "header"),
        InstalledPath("lib", "cmake/engine", "cmake", is_directory=True),
        InstalledPath("lib", "engine/libengine-cpu.so", "plugin"),
        InstalledPath("lib", "libengine.a", "static-library"),
        InstalledPath("lib", "libengine.so", "library-link"),
        InstalledPath("lib", "libengine.so.1", "library", soname="libengine.so.1"),
        InstalledPath("lib", "libengine.so.1.*", "library", soname="libengine.so.1"),
        InstalledPath("man", "man1/engine-cli.1*", "manual"),
    ),
    private_sonames=("libengine-cpu.so",),
)
ENGINE_TREES = {
    "cpu": ENGINE_TREE,
    "rocm": ENGINE_TREE
    | InstallTree(
        paths=(InstalledPath("lib", "engine/libengine-hip.so", "plugin"),),
        private_sonames=("libengine-hip.so",),
        linked=("libamdhip64.so",),
        opened=("libhipblas.so.2",),
    ),
}
ENGINE_MATRIX = f"[project]\nlibraries = ['blas']\n{ROCM_AND_CPU}"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    directory = tmp_path_factory.mktemp("engine")
    return render_spec(directory, "engine", ENGINE, ENGINE_MATRIX, trees=ENGINE_TREES)


@pytest.fixture(scope="module")
def extension(tmp_path_factory):
    matrix = f"[project]\nbuild-requires = ['psutil>=5']\n{ROCM_AND_CPU}"
    return render_spec(tmp_path_factory.mktemp("extension"), "gather", EXTENSION, matrix)


def value_in_build(spec, variable, *args):
    """Run the exports of %build in a shell, and return one variable."""
    exports = re.findall(r"(?m)^export .*", spec.rpmspec(*args, "--parse"))
    script = "\n".join(["exec 2>/dev/null", *exports, f'printf %s "${variable}"'])
    return run("bash", "-c", script)


def test_url_and_source_follow_the_version(engine):
    assert engine.rpmspec("-q", "--srpm", "--qf=%{url}") == "https://github.com/someone/engine"
    assert re.search(r"(?m)^Source0: +%\{url\}/archive/.*%\{version\}", engine.text)
    assert [line for line in engine.text.splitlines() if "1.2" in line] == ["Version:        1.2"]


def test_sdist_comes_from_pypi_under_its_own_name(tmp_path):
    files = LAZY | {"PKG-INFO": "Metadata-Version: 2.1\nName: lazy\nVersion: 1.2"}
    spec = render_spec(tmp_path, "lazy", files, LAZY_MATRIX)
    assert "Source0:        %{pypi_source lazy}\n" in spec.text
    assert f"/{spec.recipe.archive_name}\n" in spec.rpmspec("--parse")


def test_opened_libraries_are_required_by_soname_and_linked_ones_are_left_to_rpm(engine):
    outside = [line for line in engine.query("requires") if not line.startswith("engine")]
    assert outside == ["libhipblas.so.2()(64bit)"]
    assert "hip" not in str(engine.query("requires", "--without=rocm"))


def test_soname_is_that_of_the_build_root(engine):
    macro = re.search(r"(?m)^%define (soname_of\(\) .*)", engine.text)[1]
    assert run("rpm", "-D", macro, "-E", "%{soname_of libabsent.so.3}") == "libabsent.so.3\n"
    # No compiler need be installed, so a script answers for it with a library that rpm links.
    library = re.search(r"=> (\S+/(libpopt\.so\S+))", run("ldd", "/usr/bin/rpm"))
    compiler = engine.path.with_name("gcc")
    compiler.write_text(f'#!/bin/sh\n[ "$1" = -print-file-name=libpopt.so ] && echo {library[1]}')
    compiler.chmod(0o755)
    environment = {"PATH": f"{compiler.parent}:/usr/bin"}
    found = run("rpm", "-D", macro, "-E", "%{soname_of libpopt.so.99}", env=environment)
    assert found.strip() == library[2]


def test_hip_gets_the_distros_flags(engine):
    flags = value_in_build(engine, "HIPFLAGS", "-Dbuild_cxxflags %{optflags} -DOF_THE_DISTRO")
    assert "-DOF_THE_DISTRO" in flags
    assert "-Xarch_host -fcf-protection" in flags
    assert "-Xarch_host -Wp,-D_FORTIFY_SOURCE=3" in flags
    assert not re.search("-specs|-flto|-mtls-dialect", flags)


def test_other_architectures_get_a_build_for_the_cpu(engine):
    assert "hipcc" in engine.query("buildrequires", "--target=x86_64")
    assert "hipcc" not in engine.query("buildrequires", "--target=aarch64")
    assert "ExclusiveArch" not in engine.text


def test_with_no_cell_for_the_cpu_other_architectures_are_excluded(tmp_path):
    spec = render_spec(tmp_path, "engine", ENGINE, ROCM_AND_CPU.partition("[[build]]\ncpu")[0])
    assert spec.rpmspec("--target=aarch64", "-q", "--srpm", "--qf=%{exclusivearch}") == "x86_64"


def test_fedoras_gpus_are_the_default(engine):
    targets = value_in_build(engine, "GPU_TARGETS").split(";")
    assert len(targets) == 22
    assert {target.partition(":")[0] for target in targets} == set(FEDORA_GPUS)
    assert value_in_build(engine, "GPU_TARGETS", "--with=distro_gpus").split(";") == targets
    assert value_in_build(engine, "GPU_TARGETS", "--without=distro_gpus") == "gfx90a;gfx1100"


@pytest.mark.parametrize("given", ["gfx908;gfx942;gfx1201", '"gfx908;gfx942;gfx1201"'])
def test_three_targets_stay_one_word_with_or_without_quotes(engine, given):
    assert value_in_build(engine, "GPU_TARGETS", f"-Dgpu_list {given}") == "gfx908;gfx942;gfx1201"
    definition = '-DCMAKE_HIP_ARCHITECTURES="gfx908;gfx942;gfx1201"'
    assert definition in engine.rpmspec(f"-Dgpu_list {given}", "--parse").split()


def test_target_that_fedora_lacks_is_a_warning(tmp_path):
    matrix = ROCM_AND_CPU.replace("gfx90a;", "gfx90a:xnack+;gfx1032;")
    recipe = render_spec(tmp_path, "engine", ENGINE, matrix).recipe
    (finding,) = recipe.distro.findings(recipe)
    assert (finding.code, "gfx1032" in finding.message) == ("distro-lacks", True)

    macros = tmp_path / "fedora/macros.d/macros.rocm"
    macros.parent.mkdir(parents=True)
    macros.write_text('%rocm_gpu_list_default "gfx90a:xnack-;gfx1032"\n')
    (finding,) = recipe.distro.findings(replace(recipe, distro_files=tmp_path / "fedora"))
    assert "gfx1100" in finding.message


def test_private_libraries_are_neither_provided_nor_required(engine):
    for macro in ("__provides_exclude", "__requires_exclude"):
        assert f"%global {macro} %{{private_libraries}}\n" in engine.text
    pattern = re.search(r"(?m)^%global private_libraries (.*)", engine.text)[1]
    dependencies = ["libengine-hip.so()(64bit)", "libengine.so.1()(64bit)"]
    assert run("grep", "-E", pattern, input="\n".join(dependencies)).split() == dependencies[:1]


def test_bundled_code_is_declared_with_its_licence(engine):
    assert "bundled(ring) = 2.1" in engine.query("provides")
    assert engine.rpmspec("-q", "--srpm", "--qf=%{license}") == "MIT AND BSD-3-Clause"
    assert "%license third_party-ring-2.1-LICENSE\n" in engine.text


def test_files_are_divided_as_fedora_divides_them(engine):
    main = [line for line in engine.section("%files") if "LICENSE" not in line]
    assert main == [
        "/usr/share/doc/engine/",
        "/usr/bin/engine-cli",
        "%config(noreplace) /etc/engine.conf",
        "%dir /usr/lib64/engine",
        "/usr/lib64/engine/libengine-cpu.so",
        "/usr/lib64/libengine.so.1{,.*}",
        "/usr/share/man/man1/engine-cli.1*",
        "/usr/lib64/engine/libengine-hip.so",
    ]
    assert main[-1] not in engine.section("%files", "--without=rocm")
    devel = ["/usr/include/engine.h", "/usr/lib64/cmake/engine/", "/usr/lib64/libengine.so"]
    assert engine.section("%files devel") == devel
    assert engine.section("%files static") == ["/usr/lib64/libengine.a"]


def test_back_end_that_was_not_built_gets_a_generated_list(tmp_path):
    spec = render_spec(tmp_path, "engine", ENGINE, ENGINE_MATRIX, trees={"cpu": ENGINE_TREE})
    assert spec.text.startswith("# Provisional. No build for rocm has shown")
    assert spec.rpmspec("-q", "--qf=%{name} ").split() == ["engine"]
    assert "/usr/bin/engine-cli" not in spec.section("%files -f installed.files")
    assert "/usr/bin/engine-cli" in spec.section("%files", "--without=rocm")


def test_cpu_that_was_not_built_gets_a_generated_list(tmp_path):
    spec = render_spec(tmp_path, "engine", ENGINE, ENGINE_MATRIX, trees={"rocm": ENGINE_TREE})
    assert "/usr/bin/engine-cli" in spec.section("%files")
    assert "/usr/bin/engine-cli" not in spec.section("%files -f installed.files", "--without=rocm")


def test_no_word_of_hipblaslt_where_it_is_not_used(engine, extension):
    assert "blaslt" not in (engine.text + extension.text).lower()


def test_pytorch_and_the_matrixs_requirements_are_named(extension):
    needed = extension.query("buildrequires")
    assert {"python3dist(torch)", "python3dist(psutil) >= 5", "hipsparse-devel"} <= set(needed)
    assert "python3dist(torch)" in extension.query("requires")


def test_extension_for_rocm_is_refused_on_debian_which_has_no_such_pytorch(extension):
    recipe = extension.recipe
    cell = recipe.package.default_cell
    build = PackageBuild(recipe=recipe, files={}, cell=cell, system=BuildSystem.REAL_FILES)
    with pytest.raises(GpuwheelError, match="no PyTorch for ROCm"):
        recipe.distro.image_layers(build)
    own = recipe.distro.image_layers(replace(build, system=BuildSystem.OWN))
    assert "python3dist(torch)" in own[-2].script
    assert "--with=rocm" in own[-1].script


def test_targets_are_exported_before_setup_py_first_runs(extension):
    before, call, _ = extension.rpmspec("-Dgpu_list gfx942", "-P").partition(".py buildrequires")
    assert call
    assert 'export PYTORCH_ROCM_ARCH="gfx942"' in before
    assert "export ROCM_PATH=/usr" in before


def test_requirements_that_suit_only_wheels_are_kept_from_rpm(tmp_path):
    pyproject = LAZY["pyproject.toml"].replace('"setuptools"]', '"setuptools", "cmake>=3.20"]')
    pyproject += 'dependencies = ["numpy==2.1", "nvidia-cublas-cu12"]'
    spec = render_spec(tmp_path, "lazy", LAZY | {"pyproject.toml": pyproject}, LAZY_MATRIX)
    assert "%pyproject_buildrequires" not in spec.text
    assert {"cmake >= 3.20", "python3dist(numpy) >= 2.1"} <= set(spec.query("buildrequires"))
    assert spec.query("requires") == ["python3dist(numpy) >= 2.1"]
    assert "dist[(](numpy|nvidia-cublas-cu12)" in spec.text


def test_library_beside_the_modules_is_not_imported(tmp_path):
    tree = replace(LAZY_TREE, modules=("lazy",), python_libraries=("kernels.so",))
    spec = render_spec(tmp_path, "lazy", LAZY, LAZY_MATRIX, trees={"rocm": tree, "cpu": tree})
    assert "%pyproject_check_import -t -e 'kernels'\n" in spec.text
    assert "check_library %{buildroot}%{python3_sitearch}/kernels.so\n" in spec.text


@pytest.mark.parametrize("name", ["libc++.so.1", "a b", 'x"y', "100%", "{a,b}", "lib[0-9]*.so"])
def test_names_stay_one_word_that_matches_them(name):
    sample = name.replace("[0-9]*", "64")
    assert fnmatchcase(f"/{sample}", rpm_path("", name))
    assert not re.search(r'[\s"%{]', rpm_path("", name) + rpm_regex(name))
    assert re.fullmatch(rpm_regex(name), sample)


def test_imitation_lists_the_gpus_that_the_warning_knows():
    assert set(re.findall(r"gfx\w+", STAND_INS.read_text())) == set(FEDORA_GPUS)


# A stand-in for dnf: `builddep` installs an empty package that provides what the SRPM requires.
DNF = """#!/bin/sh -e
[ "$1 $2" = "-y builddep" ]
needed=$(rpm -qp --requires "$3" | grep -v '^rpmlib' | xargs)
echo "dnf installs: $needed"
[ "$needed" = "${needed#*absent}" ]
cd "$(mktemp -d -p "$HOME")"
printf '%s\\n' "Name: p$$" Version:1 Release:1 Summary:- License:- "Provides: $needed" \\
    %description %files > p.spec
rpmbuild --quiet -bb -D "_rpmdir $PWD" p.spec
rpm -i --justdb --nodeps ./*/*.rpm
"""
# As %pyproject_buildrequires does, it names more once the earlier ones are installed.
GROWING_SPEC = """Name: growing\nVersion: 1\nRelease: 1\nSummary: -\nLicense: -
%bcond rocm 0
BuildRequires: static %{?with_rocm:hipcc}
%description
%prep
%generate_buildrequires
echo first
if rpm -q --whatprovides first >&2; then echo %{second}; fi
"""


@pytest.mark.parametrize(("second", "status"), [("second", 0), ("absent", 1)])
def test_fedoras_image_gets_the_generated_build_requirements(tmp_path, second, status):
    for directory in ("recipe", "source", "bin"):
        (tmp_path / directory).mkdir()
    (tmp_path / "recipe/growing.spec").write_text(GROWING_SPEC)
    (tmp_path / "bin/dnf").write_text(DNF)
    (tmp_path / "bin/dnf").chmod(0o755)
    (tmp_path / ".rpmmacros").write_text(f"%_dbpath {tmp_path}/database\n")
    script = build_requirements_script(["--with=rocm", f"-Dsecond {second}"], str(tmp_path))

    environment = {"HOME": tmp_path, "TMPDIR": tmp_path, "PATH": f"{tmp_path}/bin:/usr/bin"}
    result = subprocess.run(
        ["sh", "-ec", script], env=environment, capture_output=True, text=True, check=False
    )

    rounds = [set(line.split()) for line in re.findall("dnf installs: (.*)", result.stdout)]
    static = {"static", "hipcc"}
    assert rounds == [static, static | {"first"}, static | {"first", second}], result.stderr
    assert result.returncode == status
