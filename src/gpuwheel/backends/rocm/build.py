"""How a build is told its ROCm targets, and which of AMD's libraries its wheel leaves out."""

from collections.abc import Callable, Mapping
from pathlib import Path

from gpuwheel.backends.base.build import BuildSupport, dll_patterns
from gpuwheel.backends.base.targets import Dialect, Target
from gpuwheel.backends.rocm.packages import library_stems


class RocmBuildSupport(BuildSupport):
    """A ROCm wheel requires no wheel of AMD's. It uses the ROCm that its user has installed."""

    target_variables: Mapping[str, Dialect] = {"GPU_TARGETS": "gfx"}
    pytorch_target_variables: Mapping[str, Dialect] = {"PYTORCH_ROCM_ARCH": "gfx"}
    # The first is CMake's own. HIP's CMake package reads the second, and once read the third.
    cmake_target_variables: Mapping[str, Dialect] = {
        "CMAKE_HIP_ARCHITECTURES": "gfx",
        "GPU_TARGETS": "gfx",
        "AMDGPU_TARGETS": "gfx",
    }
    device_flags = Path(__file__).with_name("device_flags.py")

    def pytorch_properties(self, chip: Target) -> dict[str, str | int]:
        # The last two characters of a name such as gfx90a are the minor version and the stepping.
        version = chip.chip_name.removeprefix("gfx")
        return {"major": int(version[:-2]), "minor": int(version[-2], 16), "gcnArchName": str(chip)}

    def target_environment(self, spell: Callable[[Dialect], str]) -> dict[str, str]:
        # This one is for projects that pass it on to CMake's variable of the same name.
        return {"CMAKE_HIP_ARCHITECTURES": spell("gfx"), **super().target_environment(spell)}

    def never_bundled(self) -> list[str]:
        return library_stems()

    def never_bundled_dlls(self) -> list[str]:
        return dll_patterns(library_stems(), ["{}.dll", "{}_*.dll", "lib{}.dll"])
