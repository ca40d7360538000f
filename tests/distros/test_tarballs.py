"""What a recipe says of a project of which the packager has only a tarball."""

import contextlib
import io
import tarfile
import textwrap
import zipfile
from pathlib import Path

import pytest
import zstandard

from gpuwheel import distros
from gpuwheel.core.errors import InputError
from gpuwheel.distros.recipes import prepare_recipe
from gpuwheel.distros.source_findings import source_findings
from gpuwheel.distros.sources import source
from gpuwheel.matrix.load import load_matrix
from helpers import ROOT

KINDS = ("rpm", "ebuild", "deb")
COMMIT = "1234abc" + "0" * 33
ROCM = '[[build]]\nrocm = "6.4"\ntargets = "gfx90a;gfx1100"\n'
CUDA = '[[build]]\ncuda = "12.8"\ntargets = "8.0;9.0"\n'
APACHE = (ROOT / "LICENSE").read_text()
MIT = """\
Copyright (c) 2021-2024 Ada Lovelace

Permission is hereby granted, free of charge, to any person obtaining a copy of this software and
associated documentation files (the "Software"), to deal in the Software without restriction,
including without limitation the rights to use, copy, modify, merge, publish, distribute,
sublicense, and/or sell copies of the Software, and to permit persons to whom the Software is
furnished to do so, subject to the following conditions:

The above copyright notice and this permission notice shall be included in all copies or
substantial portions of the Software.

THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND.
"""
BSD_2 = """\
Copyright 2019 Zed Inc. All rights reserved.

Redistribution and use in source and binary forms, with or without modification, are permitted
provided that the following conditions are met:

1. Redistributions of source code must retain the above copyright notice, this list of conditions
and the following disclaimer.
2. Redistributions in binary form must reproduce the above copyright notice, this list of conditions
and the following disclaimer in the documentation and/or other materials provided with the
distribution.

THIS SOFTWARE IS PROVIDED BY THE COPYRIGHT HOLDERS AND CONTRIBUTORS "AS IS".
"""
BSD_3 = BSD_2.replace(
    "\nTHIS",
    "3. Neither the name of the copyright holder nor the names of its contributors may be used to "
    "endorse or promote products derived from this software without permission.\n\nTHIS",
)
GPL_3 = "GNU GENERAL PUBLIC LICENSE\nVersion 3, 29 June 2007\n"
CMAKE = {
    "CMakeLists.txt": 'cmake_minimum_required(VERSION 3.21)\nproject("Hum.cpp" C CXX)\n',
    "LICENSE": MIT,
    "README.md": (
        "# Hum.cpp\n\n[![CI](x.svg)](y)\n\n"
        "Hum.cpp is a **fast** library that hums [tunes](https://github.com/other/tunes).\n\n"
        "    git clone https://github.com/ada/Hum.cpp.git\n"
    ),
}


def python_project(keys='version = "1.2"\nlicense = "MIT"', **files):
    head = '[project]\nname = "hum"\ndescription = "Hums"\n'
    return {"pyproject.toml": head + keys, "hum/__init__.py": "", **files}


def classifier(name):
    return f'version = "1.2"\nclassifiers = ["License :: OSI Approved :: {name}"]'


def write_tarball(path, top, files, commit="", links=()):
    headers = {"comment": commit} if commit else {}
    with tarfile.open(path, "w:gz", pax_headers=headers) as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(text.encode())
            member.mtime = 1_769_860_800  # 31 January 2026
            tar.addfile(member, io.BytesIO(text.encode()))
        for name, target in links:
            member = tarfile.TarInfo(f"{top}/{name}")
            member.type = tarfile.SYMTYPE
            member.linkname = target
            tar.addfile(member)
    return Path(path)


@pytest.fixture
def matrix(write_matrix, tmp_path, monkeypatch):
    """Give a function that writes a packager's matrix, with no project beside it."""
    monkeypatch.chdir(tmp_path)

    def write(recipe="", body=ROCM):
        return write_matrix(f'{body}\n[recipe]\nmaintainer = "A <a@example.org>"\n{recipe}\n')

    return write


@pytest.fixture
def package(matrix):
    """Give a function that packs files, and returns the package that a recipe would see."""
    with contextlib.ExitStack() as stack:

        def prepare(files, top="hum-1.2", recipe="", body=ROCM, file_name="", **options):
            tarball = write_tarball(file_name or f"{top}.tar.gz", top, files, **options)
            preparing = prepare_recipe(
                load_matrix(matrix(recipe, body)),
                distros.get("rpm"),
                Path("out"),
                release=tarball,
                wheelhouse=Path("wheelhouse"),
            )
            return stack.enter_context(preparing).package

        yield prepare


def said(package, severity):
    return " ".join(each.message for each in source_findings(package) if each.severity == severity)


def recipe_text(directory):
    files = [path for path in Path(directory).rglob("*") if path.is_file()]
    recipes = [path for path in files if ".tar." not in path.name and ".gpuwheel" not in path.parts]
    return "\n".join(path.read_text() for path in recipes)


# The project.


@pytest.mark.parametrize("kind", KINDS)
def test_cmake_tarball_needs_no_keys_and_gets_no_word_of_hipblaslt(gpuwheel, matrix, kind):
    matrix()
    tarball = write_tarball("b4938.tar.gz", "Hum.cpp-b4938", CMAKE)
    result = gpuwheel("recipe", kind, "--source", tarball, "--dest", "out")
    assert result.status == 0, result.text
    text = recipe_text("out")
    assert "library that hums tunes" in text
    assert "https://github.com/ada/Hum.cpp" in text
    assert "4938" in " ".join(str(path) for path in Path("out").rglob("*"))
    assert "hipblaslt" not in text.lower()
    assert "not checked" in " ".join(result.text.split())


def test_cmake_project_is_read_from_its_project_command(package):
    lists = """
        set(MAJOR 2)
        project(main VERSION ${MAJOR}.1 DESCRIPTION "Hums" HOMEPAGE_URL https://example.org/hum)
    """
    found = package(CMAKE | {"CMakeLists.txt": lists}, top="hum-2.1")
    assert (found.name, found.summary, found.homepage) == ("hum", "Hums", "https://example.org/hum")
    found = package(CMAKE | {"CMakeLists.txt": lists}, top="src", file_name="src.tar.gz")
    assert (found.name, str(found.version)) == ("main", "2.1")


def test_python_package_of_a_cmake_projects_tools_does_not_name_it(package):
    tools = '[project]\nname = "hum-scripts"\nversion = "0.0.0"\ndescription = "Scripts"'
    found = package(CMAKE | {"pyproject.toml": tools}, top="Hum.cpp-b12")
    assert (found.name, found.upstream_name, str(found.version)) == ("hum-cpp", "Hum.cpp", "12")


def test_setup_py_is_read_and_not_run(package):
    script = """
        from setuptools import setup
        from hum import __version__
        open("ran", "w").close()
        URL = "https://github.com/ada/py_hum"
        setup(name="hum", version=__version__, description="Hums", url=URL, license="BSD",
              install_requires=["numpy>=1.20"], python_requires=">=3.12")
    """
    files = {"setup.py": textwrap.dedent(script), "hum/__init__.py": '__version__ = "1.2"'}
    found = package(files | {"LICENSE": BSD_3}, top="py_hum-main")
    assert (found.name, str(found.version), found.license.spdx) == ("hum", "1.2", "BSD-3-Clause")
    assert [str(each) for each in found.info.dependencies] == ["numpy>=1.20"]
    assert (found.upstream.repository, found.pythons[0]) == ("ada/py_hum", "3.12")
    assert not [*Path().rglob("ran"), *found.directory.rglob("ran")]


def test_setup_cfg_is_read(package):
    settings = "[metadata]\nname = hum\nversion = attr: hum.__version__\ndescription = Hums\n"
    files = {"setup.py": "", "setup.cfg": settings, "src/hum/__init__.py": "__version__ = '3.4'"}
    found = package(files | {"COPYING": MIT}, top="sources")
    assert (found.name, str(found.version), found.summary) == ("hum", "3.4", "Hums")


def test_version_from_git_comes_from_the_name_and_is_handed_to_the_build(package):
    keys = 'license = "MIT"\ndynamic = ["version"]\n[build-system]\nrequires = ["setuptools_scm"]'
    found = package(python_project(keys), top="hum-2.5")
    assert found.version_env["SETUPTOOLS_SCM_PRETEND_VERSION"].spell("${PV}") == "${PV}"
    assert str(found.version) == "2.5"


def test_all_that_is_missing_is_reported_at_once(gpuwheel, write_matrix, tmp_path):
    tarball = write_tarball(tmp_path / "hum.tar.gz", "hum", {"CMakeLists.txt": "project(hum)"})
    result = gpuwheel("recipe", "deb", "-m", write_matrix(ROCM), "--source", tarball)
    assert result.status == 2
    assert all(f"`{key}`" in result.err for key in ("version", "summary", "license"))


@pytest.mark.parametrize("name", ["pyproject.toml", "PKG-INFO"])
def test_error_names_the_member_of_the_tarball(gpuwheel, matrix, name):
    matrix()
    damaged = {"pyproject.toml": "[project", "PKG-INFO": "Name: hum\nRequires-Python: new"}
    tarball = write_tarball("hum.tar.gz", "hum-1.2", {name: damaged[name]})
    assert f"hum.tar.gz:hum-1.2/{name}" in gpuwheel("recipe", "rpm", "--source", tarball).err


def test_error_names_the_users_own_file(gpuwheel, matrix):
    matrix()
    Path("pyproject.toml").write_text('[project]\nname = "hum"\nrequires-python = "new"')
    assert gpuwheel("recipe", "rpm").err.startswith("error: pyproject.toml: cannot read")


# Its archive.


def test_other_kinds_of_archive_are_read_and_repacked(tmp_path):
    plain = tmp_path / "plain.tar"
    with tarfile.open(plain, "w") as tar:
        tar.add(ROOT / "LICENSE", "hum-1/LICENSE")
    (tmp_path / "hum.tar.zst").write_bytes(zstandard.compress(plain.read_bytes()))
    with zipfile.ZipFile(tmp_path / "hum.zip", "w") as file:
        file.writestr("hum-1/LICENSE", APACHE)
        file.comment = COMMIT.encode()
    write_tarball(tmp_path / "hum.tgz", "hum-1", {"LICENSE": APACHE})

    for name, suffix in (("tar.zst", ".tar.zst"), ("tgz", ".tar.gz"), ("zip", ".zip")):
        archive = source.unpack_release(tmp_path / f"hum.{name}", tmp_path / name)
        assert (archive.top, archive.suffix) == ("hum-1", suffix)
        assert (tmp_path / name / "hum-1/LICENSE").read_text() == APACHE
        with tarfile.open(source.repacked(archive, tmp_path).path, "r:xz") as tar:
            assert tar.extractfile("hum-1/LICENSE").read().decode() == APACHE
    assert archive.commit == COMMIT


def test_linked_licence_is_read_unless_it_lies_outside(package):
    files = python_project('version = "1.2"', **{"docs/terms.txt": MIT})
    links = [("LICENSE", "docs/terms.txt"), ("COPYING", str(ROOT / "LICENSE")), ("a", "a")]
    found = package(files, links=links)
    assert (found.license.spdx, found.license_files) == ("MIT", ["LICENSE"])


def test_path_matters_only_if_it_is_in_the_tarball(package):
    assert package(python_project(), body=f'[project]\npath = "absent"\n{ROCM}').name == "hum"
    with pytest.raises(InputError, match="`path` names python in hum-1"):
        package(CMAKE | {"python/setup.py": ""}, body=f'[project]\npath = "python"\n{ROCM}')


def test_sources_that_the_tarball_lacks_are_reported(package):
    download = f'url = "https://example.org/fmt.tar.gz"\nsha256 = "{"0" * 64}"'
    files = CMAKE | {".gitmodules": '[submodule "x"]\n\tpath = extern/cutlass\n'}
    warnings = said(package(files, body=f"[project.downloads.fmt]\n{download}\n{ROCM}"), "warning")
    assert "submodules extern/cutlass" in warnings
    assert "downloads fmt" in warnings


# Its version.


@pytest.mark.parametrize(
    ("top", "stated", "version", "url"),
    [
        ("Hum.cpp-b4938", "", "4938", "refs/tags/b@.tar.gz"),
        ("Hum.cpp-b4938", "b4938", "4938", "refs/tags/b@.tar.gz"),
        ("Hum.cpp-1.2", "v1.2", "1.2", "refs/tags/v@.tar.gz"),
        ("Hum.cpp-1.2-rc.1", "1.2rc1", "1.2rc1", "refs/tags/v@.tar.gz"),
        ("Hum.cpp-release-2024-05-01", "", "2024.5.1", "refs/tags/release-@.tar.gz"),
        (f"Hum.cpp-{COMMIT}", "", "0.post20260131+git1234abc", "#.tar.gz"),
        (f"Hum.cpp-{COMMIT}", "1.2", "1.2.post20260131+git1234abc", "#.tar.gz"),
    ],
)
def test_versions_that_are_not_pythons(package, top, stated, version, url):
    found = package(CMAKE, top=top, recipe=f'version = "{stated}"', commit=COMMIT)
    assert (found.name, str(found.version)) == ("hum-cpp", version)
    assert found.source_pattern.spell("@", "#") == f"https://github.com/ada/Hum.cpp/archive/{url}"
    assert str(found.top_pattern) == top
    assert found.top_pattern.spell("@", "#")[-1] in "@#"


@pytest.mark.parametrize(
    ("files", "top"),
    [
        (python_project('version = "0.50.1"\nlicense = "MIT"'), "hum-0.50.1"),
        (python_project('version = "0.50.1"\nlicense = "MIT"'), "hum"),
        (CMAKE, "hum-0.50.1"),
        (CMAKE | {"CMakeLists.txt": "project(hum VERSION 0.50.0)"}, "hum-0.50.1"),
    ],
)
def test_stale_version_is_refused(gpuwheel, matrix, files, top):
    matrix('version = "0.50.0"')
    result = gpuwheel("recipe", "rpm", "--source", write_tarball("hum.tar.gz", top, files))
    assert result.status == 2
    assert "is 0.50.0, but hum.tar.gz holds 0.50.1" in result.err
    assert not Path("recipes").exists()


@pytest.mark.parametrize(
    ("files", "top", "stated"),
    [
        (python_project('version = "0.0.0"\nlicense = "MIT"'), "hum-1.2", ""),
        (python_project('version = "1.2.dev0"\nlicense = "MIT"'), "hum-1.2", ""),
        (python_project('license = "MIT"', VERSION="0.9"), "hum-1.2", ""),
        (CMAKE | {"CMakeLists.txt": "project(hum VERSION 7.0)"}, "hum-1.2-Source", "1.2"),
        (CMAKE | {"CMakeLists.txt": "project(hum VERSION 1.2)"}, "hum", "1.2"),
    ],
)
def test_version_that_says_nothing_of_the_release_is_passed_over(package, files, top, stated):
    found = package(files, top=top, recipe=f'version = "{stated}"', file_name="copy-2.tar.gz")
    assert str(found.version) == "1.2"


# Its URL.


@pytest.mark.parametrize(
    ("typed", "pattern"),
    [
        ("https://1.2.example.org/1.2/hum-1.2.tar.gz", "https://1.2.example.org/@/hum-@.tar.gz"),
        ("https://example.org/v{{ version }}.tar.gz", "https://example.org/v@.tar.gz"),
        ("https://example.org/11.2/latest.tar.gz", "https://example.org/11.2/latest.tar.gz"),
        (
            f"https://example.org/packages/ab/cd/{'e' * 60}/hum-1.2.tar.gz",
            "https://example.org/packages/source/h/hum/hum-@.tar.gz",
        ),
    ],
)
def test_typed_url_follows_the_version(package, typed, pattern):
    found = package(python_project(), recipe=f'source = "{typed}"')
    assert found.source_pattern.spell("@") == pattern


@pytest.mark.parametrize("url", ["https://example.org/{}.tar.gz", "https://example.org/b{}.tar.gz"])
def test_placeholder_gives_a_build_number_its_letter_once(package, url):
    found = package(CMAKE, top="hum-b49", recipe=f'source = "{url.format("{{ version }}")}"')
    assert found.source_url == "https://example.org/b49.tar.gz"


def test_placeholder_gives_a_snapshots_commit_if_that_is_the_version(package):
    url = 'source = "https://example.org/{{ version }}.tar.gz"'
    found = package(CMAKE, top=f"hum-{COMMIT}", recipe=f'{url}\nversion = "{COMMIT}"')
    assert found.download_url == found.source_url == f"https://example.org/{COMMIT}.tar.gz"
    with pytest.raises(InputError, match="is a snapshot"):
        package(CMAKE, top=f"hum-{COMMIT}", recipe=url)


def test_url_of_another_version_is_refused(package):
    with pytest.raises(InputError, match=r"names 1\.1, but the archive holds 1\.2"):
        package(python_project(), recipe='source = "https://example.org/hum-1.1.tar.gz"')


def test_tags_v_is_told_from_what_is_at_hand(package):
    assert "nothing shows whether" in said(package(CMAKE, top="Hum.cpp-1.2"), "warning")
    by_file = package(CMAKE, top="Hum.cpp-1.2", file_name="1.2.tar.gz")
    link = {"CHANGELOG.md": "https://github.com/ada/Hum.cpp/compare/1.0...1.1"}
    by_link = package(CMAKE | link, top="Hum.cpp-1.2")
    for found in (by_file, by_link):
        assert (str(found.upstream.tag), said(found, "warning")) == ("1.2", "")


def test_no_url_is_made_up_for_a_tarball_that_the_forge_did_not_pack(package):
    found = package(CMAKE, top="sources-1.2")
    assert (found.source_url, "has no URL" in said(found, "warning")) == ("", True)


def test_sdist_is_taken_to_come_from_pypi(package):
    info = "Metadata-Version: 2.1\nName: Hum_Py\nVersion: 1.2\nSummary: Hums\nLicense: MIT\n"
    found = package({"PKG-INFO": info, "setup.py": ""}, top="hum_py-1.2")
    assert (found.upstream.from_pypi, found.upstream.pypi) == (True, "Hum_Py")
    assert found.file_pattern.spell("@") == "hum_py-@.tar.gz"
    assert "not checked" in said(found, "note")


# Its licence.


@pytest.mark.parametrize(
    ("keys", "text", "spdx"),
    [
        (classifier("MIT License"), "", "MIT"),
        (classifier("Mozilla Public License 2.0 (MPL 2.0)"), "", "MPL-2.0"),
        (classifier("GNU General Public License v3 or later (GPLv3+)"), "", "GPL-3.0-or-later"),
        (classifier("GNU Lesser General Public License v3 (LGPLv3)"), "", "LGPL-3.0-only"),
        (classifier("BSD License"), BSD_2, "BSD-2-Clause"),
        (classifier("BSD License"), BSD_3 + MIT, "BSD-3-Clause"),
        ('license = { text = "Apache License, Version 2.0" }', "", "Apache-2.0"),
        ('license = { file = "LICENSE" }', APACHE, "Apache-2.0"),
        (f'license = {{ text = """{MIT}""" }}', "", "MIT"),
    ],
)
def test_licence_is_named_by_its_classifier_or_its_text(package, keys, text, spdx):
    found = package(python_project(keys, **({"LICENSE": text} if text else {})))
    assert found.license.spdx == spdx
    assert "`license`" not in said(found, "warning")


def test_unset_licence_of_an_old_sdist_gives_way_to_its_classifier(package):
    info = "Name: hum\nVersion: 1.2\nSummary: Hums\nLicense: UNKNOWN\nHome-page: UNKNOWN\n"
    info += "Classifier: License :: OSI Approved :: MIT License\n"
    found = package({"PKG-INFO": info, "setup.py": ""})
    assert (found.license.spdx, found.homepage) == ("MIT", "")


@pytest.mark.parametrize(
    ("keys", "text", "message"),
    [
        (classifier("BSD License"), "", "'BSD License' could be one of several"),
        (classifier("BSD License"), MIT, "does not settle it"),
        ("", MIT + "For non-commercial use only.", "not one that gpuwheel knows"),
        ("", MIT.replace("\nTHE", "\nIt must not be used in war.\nTHE"), "not one that gpuwheel"),
        ("", BSD_3.replace("\nTHIS", "4. Pay us. " * 40 + "\nTHIS"), "not one that gpuwheel knows"),
    ],
)
def test_unclear_licence_is_never_guessed(package, keys, text, message):
    with pytest.raises(InputError, match=message):
        package(python_project(keys, **({"LICENSE": text} if text else {})))


def test_doubts_about_a_licence_are_warnings(package):
    assert "text of LICENSE is Apache" in said(package(python_project(LICENSE=APACHE)), "warning")
    assert "later versions" in said(package(CMAKE | {"LICENSE": GPL_3}), "warning")
    notice = {"hum.c": "// SPDX-License-Identifier: GPL-3.0-or-later"}
    assert package(CMAKE | {"LICENSE": GPL_3} | notice).license.spdx == "GPL-3.0-or-later"


@pytest.mark.parametrize(
    "value",
    [
        '["/LICENSE"]',
        '["./LICENSE", "../LICENSE", "", ".", "/", "/etc/*"]',
        '["**LICENSE"]',
        '["MISSING"]',
        '"LICENSE"',
        '{ paths = ["LICENSE"] }',
    ],
)
def test_odd_license_files(package, value):
    found = package(python_project(f'version = "1.2"\nlicense-files = {value}', LICENSE=MIT))
    assert found.license_files == ["LICENSE"]


def test_bundled_code_and_copyrights(package):
    files = CMAKE | {
        "src/hum.c": "// Copyright (c) 2025 Ada Lovelace\n// Copyright 2020, Babbage Ltd.\n",
        "src/sort.c": "/* Copyright 2001 Sorter\n SPDX-License-Identifier: Zlib */",
        "src/json.hpp": "// nlohmann\n"
        + "#define NLOHMANN_JSON_VERSION_MAJOR 3\n#define NLOHMANN_JSON_VERSION_MINOR 11\n",
        "third_party/zed-2.0/LICENSE": BSD_2,
        "third_party/zed-2.0/zed.c": "",
        "third_party/mystery/mystery.c": "",
        "tests/extern/check/check.c": "// SPDX-License-Identifier: GPL-2.0-only",
    }
    found = package(files)
    facts = [
        (each.name, each.version, each.license and each.license.spdx) for each in found.bundled
    ]
    assert facts == [
        ("json", "3.11", "MIT"),
        ("check", "", "GPL-2.0-only"),
        ("mystery", "", None),
        ("zed", "2.0", "BSD-2-Clause"),
    ]
    assert [str(each) for each in found.bundled[-1].copyrights] == ["2019 Zed Inc."]
    assert [str(each) for each in found.copyrights] == [
        "2021-2025 Ada Lovelace",
        "2020 Babbage Ltd.",
    ]
    assert found.license_with_bundled.spdx == "MIT AND BSD-2-Clause AND Zlib"
    assert "third_party/mystery" in said(found, "warning")
    assert "zed (BSD-2-Clause)" in said(package(files, recipe='license = "MIT"'), "note")


# Its build.


@pytest.mark.parametrize(
    ("body", "files", "asks"),
    [
        (ROCM, {}, False),
        (ROCM, {"tests/lt.cpp": "#include <hipblaslt/hipblaslt.h>"}, False),
        (ROCM, {"lt.cpp": "#include <hipblaslt/hipblaslt.h>"}, True),
        (ROCM + 'hipblaslt = "off"', {"lt.cpp": "#include <hipblaslt/hipblaslt.h>"}, False),
        (ROCM + 'hipblaslt = "on"', {}, True),
        ('[defaults]\nhipblaslt = "on"\n' + ROCM, {}, True),
        ('[project.cmake]\nHUM_LT = "{{ lt }}"\n' + ROCM, {}, True),
        ('[ops.lt_gemm]\nsymbol = "gemm"\n' + ROCM, {}, True),
    ],
)
def test_what_asks_for_hipblaslt(package, body, files, asks):
    assert package(CMAKE | files, body=body).backends["rocm"].uses_hipblaslt == asks


def settings_of(offered):
    values = {}
    for setting in offered.settings:
        value = setting.value
        for symbol, targets in offered.symbols.items():
            value = value.replace(f"\0{symbol}\0", f"<{targets}>")
        values[f"{setting.table}.{setting.name}"] = value
    return values


@pytest.mark.parametrize(
    ("command", "further"),
    [
        ("enable_language(HIP)", []),
        ("find_package(hip)", ["GPU_TARGETS"]),
        ("message(${AMDGPU_TARGETS})", ["AMDGPU_TARGETS"]),
    ],
)
def test_cmake_is_given_the_targets_where_it_may_read_them(package, command, further):
    settings = settings_of(package(CMAKE | {"cmake/gpu.cmake": command}).backends["rocm"])
    given = {name: value for name, value in settings.items() if name.startswith("cmake.")}
    names = ["CMAKE_HIP_ARCHITECTURES", *further]
    assert given == {f"cmake.{name}": "<gfx90a;gfx1100>" for name in names}
    assert "env.FORCE_CUDA" not in settings


def test_extension_of_pytorch_is_given_the_targets_and_its_settings(package):
    project = """
        [project]
        build-requires = ["torch"]
        env = { HUM_ARCH = "{{ arch }}", HUM_SMS = "{{ targets.numbers | replace(';', ' ') }}" }
        config-settings = { gpus = "{{ targets.gfx }}", build-dir = "{{ id }}" }
    """
    body = textwrap.dedent(project) + ROCM + CUDA + "[[build]]\ncpu = true"
    backends = package(python_project(), body=body).backends
    rocm, cuda, cpu = (settings_of(backends[name]) for name in ("rocm", "cuda", "cpu"))
    assert rocm["env.PYTORCH_ROCM_ARCH"] == rocm["config.gpus"] == "<gfx90a;gfx1100>"
    assert (cuda["env.TORCH_CUDA_ARCH_LIST"], cuda["env.HUM_SMS"]) == ("<8.0;9.0>", "<80 90>")
    assert rocm["env.FORCE_CUDA"] == cuda["env.FORCE_CUDA"] == "1"
    assert cpu == {"env.HUM_ARCH": "x86_64"}


def test_targets_that_no_variable_can_hold_are_fixed_with_a_warning(package):
    setting = """[project.env]\nSMS = '''{{ targets.numbers | replace(";", "$") }}'''\n"""
    found = package(CMAKE, body=setting + CUDA)
    assert settings_of(found.backends["cuda"])["env.SMS"] == "80$90"
    assert "env.SMS reworks the targets" in said(found, "warning")
