import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension

if torch.cuda.is_available():
    flags = ["-Werror=all-warnings"]
    for index in range(torch.cuda.device_count()):
        number = "{}{}".format(*torch.cuda.get_device_capability(index))
        flags.append(f"-gencode=arch=compute_{number},code=sm_{number}")
    arguments = {"cxx": ["-Werror"], "nvcc": flags}
    extension = CUDAExtension("asking", ["module.cpp", "kernel.cu"], extra_compile_args=arguments)
else:
    extension = CppExtension("asking", ["module.cpp"], extra_compile_args=["-Werror"])

setup(name="asking", version="1.0", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
