"""Blocks that projects wrote for gpuwheel 0.1.0 still work."""

import json
import re
import shutil
from pathlib import Path

import pytest

from helpers import ROOT, append_to, replace_in

BLOCK_NAMES = {
    "rpm": "switches targets release source build_requires requires packages prep toolchain build "
    "install check files changelog",
    "deb": "source build_requires packages copyright variables switches build install check finish "
    "autopkgtest",
    "ebuild": "header inherit source use dependencies prepare configure compile python_test test "
    "install maintainer flags",
}
# Each expression, with what 0.1.0 made of it for ltgemm.
IN_EVERY_TEMPLATE = {
    "p.name, p.version | string, p.sonames, p.modules": (
        "('ltgemm', '0.1.0', ('libltgemm.so.0',), ['ltgemm'])"
    ),
    "p.about.backend, p.recipe.check_on_cpu, p.folder.is_dir()": (
        "('scikit_build_core', True, True)"
    ),
    "p.variants | list, p.cells[0].id": "(['rocm', 'cuda', 'cpu'], 'linux-x86_64-rocm7.2')",
    "p.license.spdx, p.license.gentoo, p.license.debian, p.license.debian_texts": (
        "('Apache-2.0', 'Apache-2.0', 'Apache-2.0', {'Apache-2.0': 'Apache-2.0'})"
    ),
    "r.version, r.archive.top, r.atom, r.package.about.name": (
        "('0.1.0', 'ltgemm-0.1.0', 'sci-libs/ltgemm', 'ltgemm')"
    ),
    "r.library_packages": "{'libltgemm0': 'libltgemm.so.0'}",
    "r.distro.requires, r.patches": "((), [])",
    "r.kind == r.dest.name, r.names('cuda') == names('cuda')": "(True, True)",
    "runner, rocm.has_switch, rocm.cell.lt, cuda.backend, cuda.symbols | list, cpu.symbols": (
        "('gpuwheel_smoke.py', True, 'on', 'cuda', ['cuda_archs'], {})"
    ),
    "rocm.with_lt[0].table, rocm.with_lt[0].name, rocm.without_lt[0].value": (
        "('cmake', 'LTGEMM_LT', 'off')"
    ),
    "rocm.with_lt | cmake_args": "-DLTGEMM_LT=on",
    "'a %b' | rpm_text, 'a b' | rpm_word, 'a' | rpm_description": """('a %%b', "'a b'", 'a')""",
    "'a b' | bash_word ~ '$' | bash_text": r"'a b'\$",
    "'$a' | make_text ~ 'a b' | make_word ~ 'a' | make_command": (
        r"""$$a'a b'"$$(printf '%s\n' a)" """.strip()
    ),
    "'${a}' | deb_text, 'a' | deb_description, 'a' | deb_verbatim": "('${}{a}', ' a', ' a')",
    "'a b c' | shortened(4), '<' | xml, ' a  b' | one_line, '-%s' | each([1])": (
        "('a b', '&lt;', 'a b', ['-1'])"
    ),
}
# By distro and block: the variables and macros of the template that has the block.
IN_ONE_TEMPLATE = {
    ("rpm", "check"): {
        "name, library, python, switch, macros.rocm": (
            "('ltgemm', ('libltgemm.so.0',), True, True, '%{with rocm}')"
        ),
        "tags('Requires', ['a'])": "Requires:       a\n",
        "[when, each_variant, exports, definitions, python_env, runtime] | select | list | count": (
            "6"
        ),
    },
    ("deb", "source"): {
        "profile, others, only('cuda')": "('pkg.ltgemm', ['cuda', 'cpu'], ' <pkg.ltgemm.cuda>')",
        "[items, gpu_relations, description] | select | list | count": "3",
    },
    ("deb", "check"): {"[library, python, lines, hipblaslt] | select | list | count": "4"},
    ("deb", "copyright"): {"'Apache' in license_text": "True"},
    ("ebuild", "test"): {
        "backend, pythons[0], optional, switch, gpus | count": (
            "('scikit-build-core', '3.12', True, True, 2)"
        ),
        "[atoms, python_atoms, lines, with_python] | select | list | count": "4",
    },
    ("ebuild", "maintainer"): {"maintainer[0]": "Unassigned"},
}


@pytest.mark.parametrize("kind", BLOCK_NAMES)
def test_blocks_keep_their_names_variables_and_filters(gpuwheel, ltgemm, kind):
    blocks = {}
    expected = []
    for block in BLOCK_NAMES[kind].split():
        expressions = IN_ONE_TEMPLATE.get((kind, block), {})
        if block == "install":
            expressions = IN_EVERY_TEMPLATE
        text = f"<block {block}>\n"
        expected.append(text)
        for expression, value in expressions.items():
            text += f"<{block}: {{{{ {expression} }}}}>\n"
            expected.append(f"<{block}: {value}>\n")
        blocks[block] = text
    table = "".join(f"blocks.{name} = {json.dumps(text)}\n" for name, text in blocks.items())
    replace_in(ltgemm, f"[recipe.{kind}]\n", f"[recipe.{kind}]\n{table}")

    result = gpuwheel("recipe", kind, "--json")

    assert result.status == 0, result.text
    paths = [Path(name) for name in result.json["files"] if ".tar." not in name]
    written = "".join(path.read_text() for path in paths)
    assert [text for text in expected if text not in written] == []


def released_blocks(kind):
    """Return the text that each block had in 0.1.0's templates."""
    blocks = {}
    for template in (ROOT / "src/gpuwheel/distros/v0_1/templates" / kind).iterdir():
        blocks.update(
            re.findall(r"(?s){% block (\w+) %}\n?(.*?){% endblock %}", template.read_text())
        )
    return blocks


# What the old blocks must still say of each project: its switches, targets, packages and files.
FROM_RELEASED_BLOCKS = {
    ("halve", "rpm"): ["%bcond hipblaslt", "-DHALVE_LT=off", "%{_libdir}/libhalve.so.1{,.*}"],
    ("halve", "deb"): [
        "Package: libhalve1\n",
        "-DHALVE_TARGETS='$(GPU_LIST)'",
        "License: Expat or",
    ],
    ("halve", "ebuild"): ["inherit cmake cuda distutils-r1 rocm", "-DHALVE_LT=off", "hipBLASLt"],
    ("scale-ops", "rpm"): ["export PYTORCH_ROCM_ARCH=", "%pyproject_save_files scale_ops"],
    ("scale-ops", "deb"): ["export PYTORCH_ROCM_ARCH := $(GPU_LIST)", " python3-torch,"],
    ("scale-ops", "ebuild"): ["DISTUTILS_USE_PEP517=setuptools", 'ROCM_ARCH="${gpu_list}"'],
}


@pytest.mark.parametrize(("project", "kind"), FROM_RELEASED_BLOCKS)
def test_blocks_that_were_copied_from_the_released_templates_still_render(
    gpuwheel, tmp_path, monkeypatch, project, kind
):
    stored = ROOT / "tests/promises/released/recipes" / project
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / project))
    blocks = released_blocks(kind)
    assert sorted(blocks) == sorted(BLOCK_NAMES[kind].split())
    arguments = []
    if project == "scale-ops":
        arguments = ["--source", "scale_ops-2.0rc1.tar.gz"]
        blocks.pop("autopkgtest", None)  # 0.1.0 had it only for a project with smoke tests.
    matrix = Path("gpuwheel.toml")
    matrix.write_text(matrix.read_text().partition("[recipe.rpm]")[0])
    table = "".join(f"{name} = {json.dumps(text)}\n" for name, text in blocks.items())
    append_to(matrix, f"[recipe.{kind}.blocks]\n{table}")

    result = gpuwheel("recipe", kind, "--dest", "new", *arguments, "--json")

    assert result.status == 0, result.text
    paths = [Path(name) for name in result.json["files"] if ".tar." not in name]
    written = "".join(path.read_text() for path in paths)
    assert [text for text in FROM_RELEASED_BLOCKS[project, kind] if text not in written] == []
