"""The directory of Fedora's macros that a user names. Its files here are empty shells."""

import pytest

from gpuwheel import distros
from gpuwheel.core.errors import InputError

# Each file as it is installed, and as it lies in a checkout of its source package.
FILES = {
    "redhat/macros": "redhat-rpm-config/macros",
    "redhat/rpmrc": "redhat-rpm-config/rpmrc",
    "redhat/brp-mangle-shebangs": "redhat-rpm-config/brp-mangle-shebangs",
    "redhat/redhat-hardened-cc1": "redhat-rpm-config/redhat-hardened-cc1",
    "macros.d/macros.rpmautospec": "redhat-rpm-config/macros.rpmautospec",
    "macros.d/macros.vpath": "redhat-rpm-config/macros.vpath",
    "macros.d/macros.cmake": "cmake/macros.cmake.in",
    "cmake.prov": "cmake/cmake.prov",
    "macros.d/macros.pyproject": "pyproject-rpm-macros/macros.pyproject",
    "redhat/pyproject_wheel.py": "pyproject-rpm-macros/pyproject_wheel.py",
    "macros.d/macros.python": "python-rpm-macros/macros.python",
    "macros.d/macros.python3": "python-rpm-macros/macros.python3",
    "macros.d/macros.python-srpm": "python-rpm-macros/macros.python-srpm",
    "redhat/import_all_modules.py": "python-rpm-macros/import_all_modules.py",
    "lua/fedora/srpm/python.lua": "python-rpm-macros/python.lua",
    "fileattrs/pythondist.attr": "python-rpm-generators/pythondist.attr",
    "pythondistdeps.py": "python-rpm-generators/pythondistdeps.py",
    "macros.d/macros.rocm": "rocm-rpm-macros/macros.rocm",
}
# rpm's own files, and macros for a program that Debian lacks.
NOT_TAKEN = [
    "macros",
    "elfdeps",
    "fileattrs/elf.attr",
    "macros.d/macros.build-reproducibility-srpm",
]
LAYOUTS = {
    "a system's root": [f"usr/lib/rpm/{name}" for name in [*FILES, *NOT_TAKEN]],
    "a copy of /usr/lib/rpm": [*FILES, *NOT_TAKEN],
    "checkouts": [*FILES.values(), "cmake/cmake.spec"],
    "checkouts by their first letter": [f"{name[0]}/{name}" for name in FILES.values()],
}


def take(directory, names):
    for name in names:
        (directory / "fedora" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "fedora" / name).write_text("#!/bin/sh\n" if "brp-" in name else "")
    distros.get("rpm").add_real_files(directory / "fedora", directory / "work")
    taken = directory / "work/macros"
    return {path.relative_to(taken).as_posix() for path in taken.rglob("*") if path.is_file()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_macros_are_taken_as_they_are_installed(tmp_path, layout):
    assert take(tmp_path, LAYOUTS[layout]) == set(FILES)
    assert (tmp_path / "work/macros/redhat/brp-mangle-shebangs").stat().st_mode & 0o111


def test_error_names_each_package_that_is_lacking(tmp_path):
    with pytest.raises(InputError, match=r"cmake-rpm-macros \(.*rocm-rpm-macros \(") as caught:
        take(tmp_path, [name for name in FILES if not name.endswith(("cmake", "rocm"))])
    assert "redhat-rpm-config (" not in str(caught.value)
    assert not (tmp_path / "work").exists()


def test_other_directory_is_refused(tmp_path):
    with pytest.raises(InputError, match="none of Fedora's macros"):
        take(tmp_path, ["macros", "eclass/cmake.eclass"])
