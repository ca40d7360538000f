"""A PyTorch extension of which setuptools compiles one part, and CMake another."""

import subprocess
from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension, include_paths


class BuildWithCMake(BuildExtension):
    def build_extensions(self):
        # As in many projects, CMake builds in a directory whose name has the version of Python.
        tree = Path(self.build_temp, "cmake")
        headers = Path(include_paths()[0]).resolve()
        subprocess.run(["cmake", "-S.", f"-B{tree}", f"-DTORCH_HEADERS={headers}"], check=True)
        subprocess.run(["cmake", "--build", tree], check=True)
        self.extensions[0].extra_objects += map(str, sorted(tree.rglob("by_cmake.*.o")))
        super().build_extensions()


sources = ["module.cpp", "host.cpp", "kernel.cu"]
flags = {"cxx": [], "nvcc": ["-lineinfo"]}
# Without the compile cache, the symbols would hold the names of nvcc's temporary files.
extension = CUDAExtension("shared", sources, extra_compile_args=flags, extra_link_args=["-s"])
setup(
    packages=[],
    ext_modules=[extension],
    cmdclass={"build_ext": BuildWithCMake},
)
