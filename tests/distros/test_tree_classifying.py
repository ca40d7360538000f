"""The role that each installed file gets, and the globs that list it."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwheel.binaries.facts import Library
from gpuwheel.binaries.linkage import DefinedSymbol, Linkage, SymbolTables
from gpuwheel.core.errors import InputError
from gpuwheel.distros.trees import globs, storing
from gpuwheel.distros.trees.classifying import classify
from gpuwheel.distros.trees.model import BuiltTree
from gpuwheel.distros.trees.unpacking import InstalledFile, InstalledFiles

DIRECTORIES = {"lib": "LIB", "python": "SITE"}


def shared(place, name, soname=None, needed=("libc.so.6",), exports=()):
    symbols = SymbolTables(lambda: [DefinedSymbol(each) for each in exports])
    binary = Library(format="elf", machine="x86_64", soname=soname, needed=needed, symbols=symbols)
    return [InstalledFile(place, name, binary=binary)]


def program(place, name, needed=()):
    binary = Library(format="elf", machine="x86_64", needed=needed, linkage=Linkage(role="program"))
    return [InstalledFile(place, name, binary=binary)]


def plain(place, *names):
    return [InstalledFile(place, name) for name in names]


def versioned(stem, abi, version, needed=()):
    """The file and the links that CMake installs for a library with VERSION and SOVERSION."""
    soname = f"lib{stem}.so.{abi}"
    real = f"lib{stem}.so.{version}"
    links = [
        InstalledFile("lib", name, is_link=True) for name in {soname, f"lib{stem}.so"} - {real}
    ]
    return shared("lib", real, soname, needed) + links


def tree_of(files, version="1.9.2", backend="rocm", named=()):
    installed = InstalledFiles(files=files, named_libraries=frozenset(named))
    return classify(installed, version=version, backend=backend)


def listed(tree, role):
    return [path.under(DIRECTORIES) + "/" * path.is_directory for path in tree.of(role)]


def test_a_back_end_that_is_linked_is_a_library_and_one_that_is_opened_is_a_plugin():
    linked = tree_of(
        versioned("core", 0, "0.4.1", needed=("libcore-hip.so.0",))
        + versioned("core-hip", 0, "0.4.1", needed=("libhipblas.so.2", "libstdc++.so.6"))
    )
    assert linked.sonames == ("libcore-hip.so.0", "libcore.so.0")
    assert [path.name for path in linked.libraries["libcore.so.0"]] == [
        "libcore.so.0",
        "libcore.so.0.*",
    ]
    assert listed(linked, "library-link") == ["LIB/libcore-hip.so", "LIB/libcore.so"]
    assert (linked.linked, linked.private_sonames) == (("libhipblas.so",), ())

    for place, name, expected in [
        ("bin", "libcore-hip.so", "/usr/bin/libcore-hip.so"),
        ("lib", "libcore-hip.so", "LIB/libcore-hip.so"),
        ("lib", "core/backends/libcore-hip.so", "LIB/core/"),
    ]:
        opened = tree_of(versioned("core", 0, "0.4.1") + shared(place, name))
        assert opened.sonames == ("libcore.so.0",)
        assert listed(opened, "plugin") == [expected]
        assert opened.private_sonames == ("libcore-hip.so",)
        assert not opened.of("program")


def test_a_library_with_no_version_or_off_the_search_path_is_private():
    tree = tree_of(
        shared("lib", "libloose.so", "libloose.so")
        + shared("lib", "tool/libimpl.so.1", "libimpl.so.1")
        + program("bin", "tool", needed=("libimpl.so.1", "libz.so.1"))
    )
    assert listed(tree, "private-library") == ["LIB/libloose.so", "LIB/tool/"]
    assert (tree.sonames, tree.private_sonames) == ((), ("libimpl.so.1", "libloose.so"))
    assert tree.linked == ("libz.so",)


def test_plugins_for_each_processor_become_one_glob_unless_it_takes_too_much():
    names = [f"libcore-cpu-{level}.so" for level in ("haswell", "sse42", "x64")]
    plugins = [file for name in names for file in shared("lib", name)]
    assert listed(tree_of(plugins), "plugin") == ["LIB/libcore-cpu-*.so"]
    beside = tree_of(plugins + versioned("core-cpu-base", 0, "0.1.0"))
    assert listed(beside, "plugin") == [f"LIB/{name}" for name in names]


def test_a_package_owns_its_own_directories_and_no_shared_one():
    tree = tree_of(
        plain("include", "foo.h", "foo/a.h", "foo/detail/b.h")
        + plain("lib", "cmake/foo-1.9.2/fooConfig.cmake", "pkgconfig/foo.pc", "libfoo.a")
        + plain("data", "foo/model.bin", "bash-completion/completions/foo", "doc/Foo/manual.pdf")
        + plain("data", "locale/de/LC_MESSAGES/foo.mo", "locale/fr/LC_MESSAGES/foo.mo")
        + plain("man", "man1/foo.1.gz")
    )
    assert listed(tree, "header") == ["/usr/include/foo/", "/usr/include/foo.h"]
    assert listed(tree, "cmake") == ["LIB/cmake/foo-[0-9]*/"]
    assert listed(tree, "pkg-config") == ["LIB/pkgconfig/foo.pc"]
    assert listed(tree, "static-library") == ["LIB/libfoo.a"]
    assert listed(tree, "document") == ["/usr/share/doc/Foo/"]
    assert listed(tree, "manual") == ["/usr/share/man/man1/foo.1*"]
    assert listed(tree, "data") == [
        "/usr/share/bash-completion/completions/foo",
        "/usr/share/foo/",
        "/usr/share/locale/*/LC_MESSAGES/foo.mo",
    ]


def test_only_its_init_function_makes_a_shared_object_an_extension_module():
    suffix = ".cpython-312-x86_64-linux-gnu.so"
    tree = tree_of(
        plain("python", "pkg/__init__.py", "single.py", "pkg.pth", "bin/convert.py")
        + shared("python", f"_top{suffix}", exports=["PyInit__top"])
        + shared("python", "pkg/_bare.so", exports=["PyInit__bare"])
        + shared("python", f"pkg/_ops{suffix}", exports=["PyInit_other"])
        + shared("python", "pkg/libpkg_rocm64.so", "libpkg_rocm64.so")
    )
    assert tree.modules == ("_top", "pkg", "single")
    assert listed(tree, "module") == ["SITE/_top.*.so", "SITE/pkg/", "SITE/single.py"]
    assert listed(tree, "data") == ["SITE/bin/", "SITE/pkg.pth"]
    assert tree.extension_modules == ("_top", "pkg._bare")
    assert tree.python_libraries == ("pkg/_ops.*.so", "pkg/libpkg_rocm[0-9]*.so")
    assert tree.non_modules == ["pkg._ops", "pkg.libpkg_rocm[0-9]*"]


def test_only_the_back_ends_own_libraries_that_are_not_linked_count_as_opened():
    files = shared("python", "pkg/libpkg.so", needed=("libhipblas.so.2",))
    named = ["libhipblas.so", "libhipblaslt.so.1", "libcublasLt.so.13", "libcuda.so.1", "libx.so"]
    assert tree_of(files, named=named).opened == ("libhipblaslt.so.1",)
    assert tree_of(files, named=named, backend="cuda").opened == ("libcublasLt.so.13",)


@pytest.mark.parametrize(
    ("name", "glob"),
    [
        ("libx_cuda128.so", "libx_cuda[0-9]*.so"),
        ("libx-rocm6.4.so", "libx-rocm[0-9]*.so"),
        ("kernels_gfx90a.hsaco", "kernels_gfx[0-9]*.hsaco"),
        ("gemm.sm_80.cubin", "gemm.sm_[0-9]*.cubin"),
        ("x-aarch64.bin", "x-*.bin"),
        ("x-python3.12", "x-python[0-9]*"),
        ("x-1.9", "x-[0-9]*"),
        ("x_1_9_2.dat", "x_[0-9]*.dat"),
        ("part-0.4.1", "part-[0-9]*"),
        ("a $(b) 'c'", "a*b*c*"),
        # These numbers are part of the name.
        *((name, name) for name in ("cu2qu", "libx.so.1", "api-2.0", "x-11.9", "chip32", "sha256")),
    ],
)
def test_a_glob_leaves_out_what_the_next_build_changes(name, glob):
    assert globs.glob_for(name, "1.9.2") == glob
    assert globs.matches(glob, name)


@pytest.mark.parametrize(
    ("soname", "bumped"),
    [
        ("libx.so.1.9.2", "libx.so.2.0.0"),
        ("libx-1.9.so", "libx-2.0.so"),
        ("libx.so.1", "libx.so.1"),
    ],
)
def test_a_soname_follows_the_version_only_if_it_holds_it(soname, bumped):
    assert globs.respell_version(soname, "1.9.2", "2.0.0") == bumped


def project(stems, kinds, version, toolkit, python, arch):
    """Make up what one build of a project installs. Each stem gets the files of one kind."""
    major = version.partition(".")[0]
    files = []
    for stem, kind in zip(stems, kinds, strict=False):
        extension = f"{stem}.cpython-{python}-{arch}-linux-gnu.so"
        files += [
            lambda s=stem: versioned(s, 7, version),
            lambda s=stem: versioned(s, version, version),
            lambda s=stem: versioned(s, major, version),
            lambda s=stem: shared("lib", f"lib{s}.so", f"lib{s}.so"),
            lambda s=stem: shared("bin", f"lib{s}_rocm{toolkit}.so"),
            lambda s=stem: program("bin", s) + plain("man", f"man1/{s}.1"),
            lambda s=stem: plain("lib", f"cmake/{s}-{version}/c.cmake", f"pkgconfig/{s}.pc"),
            lambda s=stem: plain("data", f"{s}-{version}/{arch}.bin") + plain("include", f"{s}.h"),
            lambda s=stem: shared("python", f"{s}/lib{s}_cuda{toolkit}.so"),
            lambda s=stem, name=extension: shared("python", name, exports=[f"PyInit_{s}"]),
        ][kind]()
    return files


STEMS = st.lists(st.sampled_from(["a", "a-b", "a-c", "a-d", "ab", "b_2", "c"]), unique=True)
KINDS = st.lists(st.integers(0, 9), min_size=7, max_size=7)
VERSIONS = st.tuples(st.integers(0, 30), st.integers(0, 30)).map(lambda n: f"3.{n[0]}.{n[1]}")
BUILDS = st.tuples(
    VERSIONS,
    st.integers(60, 139),
    st.integers(310, 315),
    st.sampled_from(["x86_64", "aarch64"]),
)
ODD_FILES = st.lists(
    st.builds(
        InstalledFile,
        st.sampled_from(["bin", "lib", "data", "python", "config"]),
        st.text("ab1.9- *[$é", min_size=1, max_size=6).map(lambda text: f"odd{text}"),
        st.booleans(),
    ),
    unique_by=lambda file: (file.place, file.name),
    max_size=4,
)


def covers(path, file):
    top = "/".join(file.name.split("/")[: path.name.count("/") + 1])
    is_whole = path.is_directory or top == file.name
    return path.place == file.place and is_whole and globs.matches(path.name, top)


@settings(max_examples=60)
@given(STEMS, KINDS, BUILDS, ODD_FILES)
def test_every_file_is_listed_and_every_path_is_plain_and_lists_a_file(stems, kinds, build, odd):
    files = project(stems, kinds, *build)
    tree = tree_of(files + odd, build[0])
    for file in files:
        assert len([path for path in tree.paths if covers(path, file)]) == 1, file.name
    for file in odd:
        assert any(covers(path, file) for path in tree.paths), file.name
    for path in tree.paths:
        assert any(covers(path, file) for file in files + odd), path
        assert re.fullmatch(r"[A-Za-z0-9_./+*-]+", path.name.replace("[0-9]", ""))


@settings(max_examples=60)
@given(STEMS, KINDS, BUILDS, BUILDS, st.randoms())
def test_the_list_is_the_same_for_any_version_toolkit_python_and_order(
    stems, kinds, one, other, random
):
    def lists(tree):
        paths = [(path.place, path.name, path.role) for path in tree.paths]
        return paths, tree.modules, tree.python_libraries, tree.private_sonames

    shuffled = project(stems, kinds, *other)
    random.shuffle(shuffled)
    assert lists(tree_of(project(stems, kinds, *one), one[0])) == lists(tree_of(shuffled, other[0]))


@settings(max_examples=25)
@given(STEMS, KINDS, BUILDS, ODD_FILES)
def test_a_stored_tree_is_read_back_as_it_was(tmp_path_factory, stems, kinds, build, odd):
    tree = tree_of(project(stems, kinds, *build) + odd, build[0])
    built = {"rocm": BuiltTree(tree=tree, origin="packages", version=build[0], inputs="0")}
    path = tmp_path_factory.mktemp("stored") / storing.FILE_NAME
    path.write_text(storing.trees_as_text(built))
    assert storing.read_trees(path) == built


@pytest.mark.parametrize(
    "edit",
    [
        {"paths": {"program": ["{bin}/$(reboot)"]}},
        {"paths": {"program": ["{bin}/a\n"]}},
        {"paths": {"program": ["{elsewhere}/a"]}},
        {"libraries": {"lib x.so.1": []}},
        {"doubt": "a\n%post"},
        {"requirements": ["not one!"]},
    ],
)
def test_a_stored_tree_cannot_put_other_text_into_a_recipe(tmp_path, edit):
    path = tmp_path / storing.FILE_NAME
    build = {"origin": "wheel", "version": "1", "inputs": ""}
    path.write_text(json.dumps({"schema": 1, "builds": {"cpu": build}}))
    assert storing.read_trees(path)
    path.write_text(json.dumps({"schema": 1, "builds": {"cpu": build | edit}}))
    with pytest.raises(InputError, match="not a gpuwheel list of installed files") as caught:
        storing.read_trees(path)
    assert "delete it" in caught.value.tip
