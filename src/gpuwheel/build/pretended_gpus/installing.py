"""Give one build the start-up hook, and the list of GPUs that the hook reads."""

import json
import os
import shutil
from pathlib import Path

from gpuwheel import backends
from gpuwheel.build.workspace import Workspace
from gpuwheel.matrix.cell import Cell

_HOOK = Path(__file__).with_name("hook_main.py")


def with_pretended_gpus(workspace: Workspace, cell: Cell) -> Workspace:
    """Return the workspace with a start-up hook for Python, if its toolchain has PyTorch."""
    if not workspace.toolchain.request.has_torch:
        return workspace
    support = backends.get(cell.backend).build
    chips = dict.fromkeys(gpu.chip for gpu in cell.gpus)
    ordered = sorted(chips, key=lambda chip: chip.sort_key())
    gpus = [{"name": str(chip), **support.pytorch_properties(chip)} for chip in ordered]

    directory = workspace.directory / "python"
    directory.mkdir()
    shutil.copyfile(_HOOK, directory / "sitecustomize.py")
    (directory / "gpus.json").write_text(json.dumps(gpus), "utf-8")
    search_path = [workspace.inner(directory), workspace.variables.get("PYTHONPATH")]
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, search_path))}
    return workspace.adding(variables, [workspace.share(directory)])
