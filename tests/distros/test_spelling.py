"""Versions, licences and text, as the distros' own tools read them."""

import itertools
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from gpuwheel.distros.deb import spelling as deb
from gpuwheel.distros.ebuild import spelling as ebuild
from gpuwheel.distros.rpm import spelling as rpm
from gpuwheel.distros.sources.licenses import License
from helpers import run

SUFFIXES = itertools.product(
    ["", "a0", "a1", "b2", "rc1", "rc10"], ["", ".post0", ".post1"], ["", ".dev0", ".dev3"]
)
VERSIONS = sorted(
    Version(r + "".join(s)) for s in SUFFIXES for r in ("0.9", "1.0", "1.0.1", "1.10")
)
AWKWARD = [
    "%",
    "%{name}",
    "%(id)",
    "$(id)",
    "${HOME}",
    "`id`",
    "'",
    '"',
    "\\",
    "#",
    " ",
    ";",
    "é",
    "a",
]
TEXTS = st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=6).map("".join)


def pairs(spell):
    return itertools.pairwise(map(spell, VERSIONS))


def test_portage_sorts_versions_as_pip_does():
    lines = "".join(f"{a} {b}\n" for a, b in pairs(ebuild.spell_version))
    script = (
        "import sys, portage.versions as v; print({v.vercmp(*x.split()) < 0 for x in sys.stdin})"
    )
    assert run(sys.executable, "-c", script, input=lines) == "{True}\n"


@pytest.mark.system
def test_rpm_and_dpkg_sort_versions_as_pip_does():
    for a, b in pairs(deb.spell_version):
        run("dpkg", "--compare-versions", a, "lt", b)
    tests = "".join(f'%[v"{a}" < v"{b}"]' for a, b in pairs(rpm.spell_version))
    assert set(run("rpm", "--eval", tests).strip()) == {"1"}


@pytest.mark.parametrize(
    ("given_as", "fedora", "gentoo", "debian"),
    [
        ("MIT License", "MIT", "MIT", "Expat"),
        ("bsd-3-clause", "BSD-3-Clause", "BSD", "BSD-3-clause"),
        ("LGPL-2.1-or-later", "LGPL-2.1-or-later", "LGPL-2.1+", "LGPL-2.1+"),
        (
            "MIT OR Zlib AND GPL-3.0-only",
            None,
            "|| ( MIT ( ZLIB GPL-3 ) )",
            "Expat or Zlib and GPL-3",
        ),
        (
            "(MIT OR Apache-2.0) AND NCSA",
            None,
            "|| ( MIT Apache-2.0 ) UoI-NCSA",
            "Expat or Apache-2.0, and NCSA",
        ),
        (
            "Apache-2.0 WITH LLVM-exception",
            None,
            "Apache-2.0-with-LLVM-exceptions",
            "Apache-2.0 with LLVM exception",
        ),
    ],
)
def test_licence_in_each_distros_names(given_as, fedora, gentoo, debian):
    parsed = License.parse(given_as)
    assert parsed.spdx == (fedora or given_as)
    assert ebuild.spell_license(parsed) == gentoo
    assert deb.spell_license(parsed) == debian


@given(TEXTS)
@settings(max_examples=40)
def test_text_stays_text_in_bash(text):
    word = ebuild.bash_word(f"{text}\0list\0")
    script = f'list="a;b"; printf "%s\\n" {word} "{ebuild.bash_text(text)}"'
    assert run("bash", "-c", script) == f"{text}a;b\n{text}\n"


@pytest.mark.system
@given(TEXTS)
@settings(max_examples=60)
def test_text_stays_text_in_make_and_in_rpms_scripts(text):
    text = f"<{text}"
    word = deb.make_word(f"{text}\0list\0")
    rules = f"LIST = a;b\nexport A := {deb.make_text(text)}\nB += {word}\n"
    command = deb.make_command(f"cat <<'END'\n{text}\nEND")
    rules += f'all:\n\t@printf "%s\\n" "$$A" $(B); sh -ec {command}\n'
    assert run("make", "-sf-", input=rules) == f"{text}\n{text}a;b\n{text}\n"
    word = run("rpm", "--define", "bare_list a;b", "--eval", rpm.rpm_word(f"{text}\0list\0"))
    assert run("sh", "-c", f"printf %s {word}") == f"{text}a;b"
