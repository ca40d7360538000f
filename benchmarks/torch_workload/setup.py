from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

sources = ["csrc/api.cpp", *sorted(str(path) for path in Path("csrc").glob("*.cu"))]
flags = {"cxx": ["-O3"], "nvcc": ["-O3", "--use_fast_math", "--expt-relaxed-constexpr"]}
setup(
    packages=["attend"],
    ext_modules=[CUDAExtension("attend._C", sources, extra_compile_args=flags)],
    cmdclass={"build_ext": BuildExtension},
)
