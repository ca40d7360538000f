# Written by `gpuwheel containerfiles` from the lock. Do not edit it.
#
# The image is a skeleton. Debian experimental's locked packages are mounted read-only at /usr,
# and Python and the build tools at /opt/toolchain. No registry is involved.
FROM scratch
ADD rootfs.tar /
LABEL gpuwheel.toolchain.kind="debian"
LABEL gpuwheel.toolchain.digest="ab1fdd4b73762235428dbef8fec89cfb1d30f90497711cb6c5049aad120f4677"
LABEL gpuwheel.toolchain.python="3.12.15"
LABEL gpuwheel.toolchain.debian="experimental"
LABEL gpuwheel.toolchain.libc6="2.43-7"
LABEL gpuwheel.toolchain.libhipblas-dev="7.2.4-1~exp1"
LABEL gpuwheel.toolchain.libhipblaslt-dev="7.2.4+dfsg-1~exp1"
LABEL gpuwheel.toolchain.librocblas-dev="7.2.4-1~exp1"
LABEL gpuwheel.toolchain.libamdhip64-dev="7.2.4-1~exp2"
LABEL gpuwheel.toolchain.hipcc="7.2.4+dfsg-1~exp1"
ENV PATH=/opt/toolchain/venv/bin:/opt/toolchain/conda/bin
CMD ["/bin/bash"]
