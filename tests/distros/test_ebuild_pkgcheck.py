"""Ebuilds of every shape, held to pkgcheck's rules for Gentoo's own repository."""

import re
import shutil
import sys

import pytest
from ebuild_projects import ENGINE, EXTENSION, OWN_LIBRARY, STAND_INS, render_ebuild, rocm_and_cpu
from uv import find_uv_bin

from gpuwheel.distros.ebuild import gentoo
from gpuwheel.toolchains.network import uv_environment
from helpers import run

pytestmark = pytest.mark.toolchain

PYTHONS = ("python3_12", "python3_13", "python3_14")
GPUS = gentoo.facts()["amdgpu-targets"]["7.*"].split()
MULTI = " ".join(f"python_targets_{python}" for python in PYTHONS)
SINGLE = " ".join(f"python_single_target_{python}" for python in PYTHONS)
KERNELS = " ".join(f"amdgpu_targets_{gpu}" for gpu in GPUS)
# Empty packages, by their USE flags. Each was looked up in Gentoo's repository or in an overlay.
GENTOO_HAS = {
    "": "app-alternatives/ninja dev-build/cmake dev-lang/python dev-util/hip dev-util/hipcc "
    "dev-util/nvidia-cuda-toolkit sci-libs/hipBLAS sci-libs/hipBLASLt sci-libs/rocThrust",
    KERNELS: "sci-libs/rocBLAS",
    MULTI: "dev-python/gpep517 dev-python/numpy dev-python/pybind11 dev-python/pytest "
    "dev-python/scikit-build-core dev-python/setuptools",
    f"cuda rocm {SINGLE} {KERNELS}": "sci-ml/pytorch",
}
# The stand-ins have no documentation, from which pkgcheck learns what an eclass provides.
IGNORED = ("UnusedInherits", "MissingInherits", "IndirectInherits", "UnstableOnly")


def write_repository(root):
    """Make a repository called gentoo from the stand-ins, and configure pkgcheck for it."""
    repository = shutil.copytree(STAND_INS, root / "gentoo")
    files = {
        "licenses/Apache-2.0": "",
        "licenses/MIT": "",
        "metadata/layout.conf": "masters =\nthin-manifests = true\n",
        "profiles/desc/amdgpu_targets.desc": "".join(f"{gpu} - a\n" for gpu in GPUS),
        "profiles/eapi": "5\n",
        "profiles/profiles.desc": "amd64 default stable\n",
        "profiles/use.desc": "cuda - a\ndebug - b\npython - c\ntest - d\n",
    }
    for flag in ("python_targets", "python_single_target"):
        files[f"profiles/desc/{flag}.desc"] = "".join(f"{python} - a\n" for python in PYTHONS)
    categories = set()
    for flags, atoms in GENTOO_HAS.items():
        for atom in atoms.split():
            category, _, name = atom.partition("/")
            categories.add(category)
            ebuild = f'EAPI=8\nSLOT=0\nKEYWORDS="amd64"\nIUSE="{flags}"\n'
            files[f"{atom}/{name}-99.ebuild"] = ebuild
    files["profiles/categories"] = "".join(f"{category}\n" for category in sorted(categories))
    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
    with (repository / "profiles/default/make.defaults").open("a") as defaults:
        defaults.write(f'PYTHON_TARGETS="{PYTHONS[-1]}"\nPYTHON_SINGLE_TARGET="{PYTHONS[-1]}"\n')

    # pkgcheck reads etc/portage/ beside its environment.
    config = root / "etc/portage"
    config.mkdir(parents=True)
    (config / "make.profile").symlink_to(repository / "profiles/default")
    (config / "repos.conf").write_text(
        f"[DEFAULT]\nmain-repo = gentoo\n[gentoo]\nlocation = {repository}\n"
    )
    return repository


def test_pkgcheck_accepts_every_shape_and_refuses_the_planted_faults(gpuwheel, ltgemm, tmp_path):
    pins = ["pkgcheck==0.10.37", "pkgcore==0.12.30"]  # Later ones need bash 5.3.
    venv = tmp_path / "venv"
    run(find_uv_bin(), "venv", f"--python={sys.executable}", venv)
    run(find_uv_bin(), "pip", "install", f"--python={venv}", *pins, env=uv_environment())
    repository = write_repository(tmp_path)

    assert gpuwheel("recipe", "ebuild").status == 0
    packages = [tmp_path / "recipes/ebuild/sci-libs/ltgemm"]
    matrix = f"[project]\nlibraries = ['blas']\n{rocm_and_cpu()}"
    for name, files in {"own": OWN_LIBRARY, "ext": EXTENSION, "engine": ENGINE}.items():
        packages.append(render_ebuild(tmp_path / name, f"{name}-1.0", files, matrix).path.parent)
    atoms = [f"{package.parent.name}/{package.name}" for package in packages]
    for package, atom in zip(packages, atoms, strict=True):
        ebuild = next(shutil.copytree(package, repository / atom).glob("*.ebuild"))
        # pkgcheck gives up on dependencies that have a condition for each of twenty GPUs.
        ebuild.write_text(ebuild.read_text().replace("${ROCM_USEDEP}", "amdgpu_targets_gfx90a(-)?"))

    # Each fault is a revision of the extension's ebuild.
    faults = {
        "InvalidCopyright": (r"# Copyright.*\n", ""),
        "NonexistentDeps": ("hipBLAS-", "hipblas-"),
        "NonsolvableDepsInStable": (r"DISTUTILS_SINGLE_IMPL=1\n|SINGLE_(?=USEDEP)", ""),
        "InvalidBdepend": (r"(BDEPEND=.*\n.*pytorch\[\$\{PYTHON_)SINGLE_", r"\1"),
    }
    good = repository / "dev-python/ext/ext-1.0.ebuild"
    for revision, (old, new) in enumerate(faults.values(), start=1):
        faulty = re.sub(old, new, good.read_text())
        good.with_name(f"ext-1.0-r{revision}.ebuild").write_text(faulty)

    options = ["-j1", f"--cache-dir={tmp_path / 'cache'}", f"--repo={repository}"]
    options += ["--reporter=FormatReporter", "--format={package}-{version} {name} {desc}"]
    printed = run(venv / "bin/pkgcheck", "scan", *options, *atoms, cwd=repository)
    print(printed)
    found = {tuple(line.split()[:2]) for line in printed.splitlines()}
    for revision, name in enumerate(faults, start=1):
        assert (f"ext-1.0-r{revision}", name) in found
    others = {each for each in found if "-r" not in each[0] and each[1] not in IGNORED}
    assert others == {
        ("ext-1.0", "RedundantVersion"),
        # ltgemm's maintainer is a placeholder, and its files/ holds the smoke tests' runner.
        ("ltgemm-", "MaintainerWithoutProxy"),
        ("ltgemm-", "TotalSizeViolation"),
    }
