"""Wheels that were built elsewhere are published with the rest."""

import json

import pytest

from handmade import foreign_wheel

EXTERNALS = """
[[external]]
id = "macos"
files = "dist/*macosx*.whl"
tags = ["py3-none-macosx_11_0_arm64", "py3-none-macosx_11_0_x86_64"]

[[external]]
id = "pure"
files = "dist/*any.whl"
tags = ["py3-none-any"]
publish = ["index"]
"""
ARM, INTEL, PURE = (
    f"demo-1.0-py3-none-{tag}.whl" for tag in ("macosx_11_0_arm64", "macosx_11_0_x86_64", "any")
)


@pytest.mark.slow
def test_each_goes_where_it_may_and_a_rebuilt_one_replaces_nothing(project, gitlab, pypi, gpuwheel):
    def admit(content, *names):
        for name in names:
            foreign_wheel("dist", name.removesuffix(".whl"), {"demo/__init__.py": content})
        result = gpuwheel("build", "--only=macos", "--only=pure", "--out", project.wheelhouse)
        assert result.status == 0, result.text

    pypi.trust(gitlab, projects=["demo"])
    project.prepare(publish=["release", "index", "pypi"], more=EXTERNALS)
    project.tag(gitlab)
    admit(b"first = 1", ARM, INTEL, PURE)
    released = project.files
    assert project.job(gitlab, "release").status == 0

    admit(b"second = 2", INTEL)
    assert project.files[INTEL] != released[INTEL]
    for place in ("index", "pypi"):
        result = project.job(gitlab, place)
        assert (result.status, result.codes("warning")) == (0, {"file-published"}), result.text
    listed = {entry["name"] for entry in json.loads(gitlab.site["whl/index.json"])["files"]}
    assert listed == project.wheels.keys()
    assert pypi.files == {
        name: content for name, content in released.items() if "+" not in name and name != PURE
    }
