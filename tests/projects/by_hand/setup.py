# -*- coding: latin-1 -*-
import shutil
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NVCC = shutil.which("nvcc")
TOOLKIT = Path(NVCC).resolve().parents[1]
assert (TOOLKIT / "include/cuda_runtime.h").exists() and (TOOLKIT / "lib64").is_dir()


class BuildWithNvcc(build_ext):
    def build_extension(self, extension):
        library = Path(self.build_lib, "by_hand/libby_hand.so")
        flags = ["-Xcompiler", "-fPIC", "-Werror=all-warnings"]
        subprocess.run([NVCC, *flags, "-c", "twice.cu", "-o", "twice.o"], check=True)
        subprocess.run([TOOLKIT / "bin/nvcc", "-shared", "twice.o", "-o", library], check=True)


setup(
    name="by_hand",
    version="1.0",
    description="Größe mal zwei",
    packages=["by_hand"],
    ext_modules=[Extension("by_hand.libby_hand", ["twice.cu"])],
    cmdclass={"build_ext": BuildWithNvcc},
)
