# Written by `gpuwheel containerfiles` from the lock. Do not edit it.
#
# The image holds glibc 2.28 from the locked sysroot, and links into the toolchain,
# which is mounted read-only at /opt/toolchain. No registry is involved, and whatever
# runs or loads in it is proven to need no newer glibc.
FROM scratch
ADD rootfs.tar /
LABEL gpuwheel.toolchain.kind="conda"
LABEL gpuwheel.toolchain.digest="a158323da17ad1ff62e7de4990dd7723c1e0556cb05357a06c61eac9265c9432"
LABEL gpuwheel.toolchain.compiler="gcc 15.2.0"
LABEL gpuwheel.toolchain.nvcc="13.0.88"
LABEL gpuwheel.toolchain.python="3.12.13"
LABEL gpuwheel.toolchain.host="x86_64"
LABEL gpuwheel.toolchain.glibc="2.28"
LABEL gpuwheel.toolchain.qemu="10.2.2"
ENV PATH=/opt/toolchain/venv/bin:/opt/toolchain/conda/bin
CMD ["/bin/bash"]
