"""The judgement of kernels against what they do on a real GPU.

cases/h100_kernels.json is what launch_kernels.py printed for these files on an H100 with driver
580. To ask another GPU, run this file with --basetemp, and take the `kernels` folder and
launch_kernels.py there.
"""

import json
import re
import sys
from pathlib import Path

import pytest

from compiling import fatbin
from gpuwheel.backends.parsing import parse_gpus
from gpuwheel.binaries.artifact import read_artifact
from gpuwheel.checks.kernels.loaded import KernelIndex
from gpuwheel.smoke.machines import describe_this_machine
from helpers import CASES, CU128, CU130, run

pytestmark = [pytest.mark.toolchain, pytest.mark.long]

SOURCE = (CASES / "kernel_states.cu").read_text()
NAMES = re.findall(r"^KERNEL\((?!always)(\w+)\)", SOURCE, flags=re.MULTILINE)
FATBINS = {
    CU130: ["sm_90", "sm_90a", "sm_90,sm_90a", "compute_75", "compute_90a", "sm_90,compute_90a"],
    CU128: ["sm_80,sm_90", "compute_52"],
}
OUTCOMES = {
    "real": "works",
    "empty": "nothing",
    "prints": "nothing",
    "traps": "fails",
    "traps-in-loop": "fails",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels", numbered=False)
    return [
        fatbin(folder / f"{each.replace(',', '-')}.fatbin", each, source=SOURCE, cell_id=cell_id)
        for cell_id, target_sets in FATBINS.items()
        for each in target_sets
    ]


def predictions(files, gpu):
    predicted = {}
    for path in files:
        (library,) = KernelIndex(read_artifact(path, kernels=True)).loaded_on(parse_gpus(gpu)[0])
        states = {loaded.kernel.symbol: loaded.body.state for loaded in library.kernels}
        predicted[path.name] = {name: OUTCOMES[states[name]] for name in NAMES}
    return predicted


def test_agrees_with_the_recorded_h100(files):
    assert predictions(files, "H100") == json.loads((CASES / "h100_kernels.json").read_text())


def test_agrees_with_this_machines_gpu(files):
    machine = describe_this_machine(["cuda"])
    if not machine.gpus or machine.gpus[0].arch != "sm_90":
        pytest.skip("these files are for an H100 or an H200")
    script = Path(__file__).with_name("launch_kernels.py")
    assert predictions(files, "H100") == json.loads(
        run(sys.executable, script, files[0].parent, *NAMES)
    )
