"""The matrix and `guards` follow the registry, so that a new kind needs no edit in either."""

import sys

import pytest

from helpers import run

# The schema is built on import, so the toy kinds are registered in a process of their own.
REGISTER_TOYS = """
import sys, types
from dataclasses import dataclass

from gpuwheel.core import registry
registry.BACKENDS += ("toy",)
registry.DISTROS += ("tarball",)
registry.TOOLCHAINS["shop"] = registry.ToolchainArgument("shelf", "[0-9]+")

from gpuwheel.backends.base.backend import Backend
from gpuwheel.backends.base.macros import Macros
from gpuwheel.backends.base.targets import Target, TargetModel

@dataclass(frozen=True)
class ToyTarget(Target):
    backend = "toy"
    name: str
    def __str__(self):
        return self.name

class ToyTargets(TargetModel):
    def parse(self, word):
        return (ToyTarget(word),) if word.startswith("brick") else ()

class ToyMacros(Macros):
    device_suffixes = (".toy",)
    compiler_macro_names = ("__TOYCC__",)
    def compiler_macros(self, language, toolkit):
        return {"__TOYCC__": toolkit.major}

module = sys.modules["gpuwheel.backends.toy.backend"] = types.ModuleType("backend")
module.BACKEND = Backend(
    name="toy", title="Toy", vendor="Acme", lt_key="toylt", targets=ToyTargets(), macros=ToyMacros()
)

from pathlib import Path
from gpuwheel.matrix.load import load_matrix
matrix = load_matrix(Path("gpuwheel.toml"))
"""
MATRIX = """
[[build]]
toy = ["1.0", "2.0", "3.0"]
toylt = "off"
targets = "brick1"
toolchain = "shop:7"
[[build]]
cuda = "13.0"
targets = "9.0"
[[exclude]]
toy = ">=3"
[recipe.tarball]
requires = "glue"
[ops.mm]
stub = "no mm"
"""


@pytest.fixture
def with_toys(write_matrix, tmp_path):
    write_matrix(MATRIX)
    return lambda script: run(sys.executable, "-c", REGISTER_TOYS + script, cwd=tmp_path).split()


def test_registered_kinds_have_their_keys(with_toys):
    script = """
print(*(cell.label for cell in matrix.cells))
print(matrix.cells[0].toolchain, *matrix.recipe.for_distro("tarball").requires)
"""
    assert with_toys(script) == ["toy1.0.nolt", "toy2.0.nolt", "cu130", "shop:7", "glue"]


def test_back_end_has_its_own_macros_and_no_other_vendors(with_toys, tmp_path):
    condition = "__TOYCC__ == 1 || defined(__HIPCC__) || defined(__CUDA_ARCH__)"
    (tmp_path / "a.toy").write_text(f'#if {condition}\n"no mm"\n#endif\n')
    (tmp_path / "b.hip").write_text('#if 1\n"no mm"\n#endif\n')
    script = """
from gpuwheel.guards.report import guard
for finding in guard(matrix, matrix.cells, records={}).findings:
    print(finding.code, finding.cell)
"""
    assert with_toys(script) == ["op-compiled-out", "linux-x86_64-toy1.0-nolt"]
