"""Build one cell's packages in a container, with no network once its dependencies are there."""

import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.core.process import Log
from gpuwheel.distros.base import PackageBuild
from gpuwheel.distros.builds import ccache, images
from gpuwheel.distros.builds.systems import BaseImage
from gpuwheel.distros.updates.writing import write_files
from gpuwheel.runners.base import DirectoryCopy, Mount, RunRequest
from gpuwheel.runners.container import ContainerRunner
from gpuwheel.toolchains import probe
from gpuwheel.toolchains.toolchain import Toolchain
from gpuwheel.wheelhouse.build_systems import LACKING_KEY, SYSTEM_KEY, BuildSystem

logger = logging.getLogger(__name__)

_CUDA_LOCATION_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT", "CUDACXX")


@dataclass(frozen=True)
class BuildOutput:
    """What the distro's tool made."""

    files: list[Path]
    facts: dict[str, str]
    """What built the files, for the `toolchain` field of the build record."""
    container: RunRequest
    """The image and the toolkit with which they were built, and in which they can be installed."""


def build_in_container(
    build: PackageBuild,
    *,
    base: BaseImage,
    cuda: Toolchain | None,
    runner: ContainerRunner,
    work: Path,
    log: Log,
) -> BuildOutput:
    """Install the dependencies, run the distro's tool, and copy its results into `work`/out.

    `work` must be empty. `cuda` is a toolchain whose toolkit is mounted for the build.
    """
    distro = build.recipe.distro
    _fill_work_directory(build, work)
    image = base.reference
    for layer in distro.image_layers(build):
        image = images.add_layer(runner, image, layer, work, log)

    container = RunRequest(image=image, variables={"LANG": "C.UTF-8"})
    if cuda:
        container = _with_cuda_toolkit(container, cuda)
    probe_command = ["python3", "-c", probe.script_for(build.cell)]
    probed = runner.capture(replace(container, command=probe_command))

    script = f"exec 2>&1; cd /work; mkdir out\n{ccache.SWITCH_ON}{distro.build_script(build)}"
    request = replace(
        container,
        command=["bash", "-ec", script],
        copy_in=(DirectoryCopy(work, "/work"),),
        copy_out=(DirectoryCopy(work / "out", "/work/out"),),
        timeout=build.cell.settings.timeout,
    )
    with ccache.with_kept_objects(request, build) as cached_request:
        runner.stream(cached_request, log)

    facts = {"kind": distro.name, "system": base.description, "image": image}
    facts[SYSTEM_KEY] = build.system
    if lacking := distro.unbuildable_targets(build.recipe, build.cell):
        facts[LACKING_KEY] = " ".join(target.chip_name for target in lacking)
    facts |= probe.facts_of(build.cell, probed)
    return BuildOutput(sorted((work / "out").iterdir()), facts, container)


def _fill_work_directory(build: PackageBuild, work: Path) -> None:
    """Lay out what the scripts find in /work."""
    recipe = build.recipe
    write_files(work / "recipe", build.files)
    (work / "source").mkdir()
    shutil.copyfile(recipe.archive.path, work / "source" / recipe.archive_name)
    if recipe.distro_files:
        recipe.distro.add_real_files(recipe.distro_files, work)
    elif build.system is BuildSystem.IMITATION:
        recipe.distro.add_stand_ins(work)


def _with_cuda_toolkit(container: RunRequest, cuda: Toolchain) -> RunRequest:
    """Mount a toolchain into a container, and point the build at its CUDA toolkit alone."""
    toolchain_variables = cuda.variables()
    variables = dict(container.variables)
    variables |= {name: toolchain_variables[name] for name in _CUDA_LOCATION_VARIABLES}
    variables["LD_LIBRARY_PATH"] = f"{cuda.root}/cuda/lib64"
    # The host compiler stays the distro's, or CMake would link two C libraries.
    variables["CUDAHOSTCXX"] = "/usr/bin/g++"
    variables["NVCC_CCBIN"] = "/usr/bin/g++"
    return replace(container, variables=variables, mounts=(Mount(cuda.root, str(cuda.root)),))
