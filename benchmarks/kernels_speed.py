"""`inspect --kernels` on PyTorch's CUDA wheel, against unzip with `cuobjdump -sass`.

Give the wheel's path, or it is downloaded. Disassembling it all takes very long, so the peer is
stopped once it has taken twelve times as long as gpuwheel, and the output says how far it had come.
`--whole` lets it finish.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from inspect_speed import measure

import gpuwheel

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from helpers import toolchain
from released import released_wheel

ROUNDS = 3
STOP_RATIO = 12
KERNEL_HEADING = b"\tFunction : "


def disassemble(wheel, libraries, most_seconds):
    """Run the peer, and return its seconds, the kernels that it showed, and whether it finished."""
    variables = toolchain("linux-x86_64-cu130").variables()
    start = time.perf_counter()
    shown = 0
    with tempfile.TemporaryDirectory() as scratch:
        zipfile.ZipFile(wheel).extractall(scratch, libraries)
        for library in libraries:
            command = ["cuobjdump", "-sass", Path(scratch, library)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as child:
                while chunk := child.stdout.read(1 << 22):
                    shown += chunk.count(KERNEL_HEADING)
                    if time.perf_counter() - start > most_seconds:
                        child.kill()
                        return time.perf_counter() - start, shown, False
            assert child.returncode == 0, f"cuobjdump failed on {library}"
    return time.perf_counter() - start, shown, True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", nargs="?", type=Path)
    parser.add_argument("--whole", action="store_true", help="let the peer finish")
    args = parser.parse_args()
    wheel = args.wheel or released_wheel("torch-")

    # A child starts with its parent's peak memory, so these come before any reading here.
    ours = [measure("-m", "gpuwheel", "inspect", "--kernels", wheel) for _ in range(ROUNDS)]
    took = statistics.median(seconds for seconds, _ in ours)
    memory = max(megabytes for _, megabytes in ours)

    kernels = gpuwheel.inspect(wheel, kernels=True).kernels.kernels
    total = sum(target.startswith("sm_") for kernel in kernels for target in kernel.states)
    libraries = sorted({kernel.library for kernel in kernels})
    most_seconds = sys.maxsize if args.whole else STOP_RATIO * took
    peer, shown, is_finished = disassemble(wheel, libraries, most_seconds)

    print(f"inspect --kernels {took:.1f} s for {total:,} kernels in SASS, {memory:.0f} MB")
    if is_finished:
        print(f"unzip with cuobjdump -sass {peer:.0f} s, which is {peer / took:.1f}× as long")
    else:
        print(
            f"unzip with cuobjdump -sass was stopped after {peer:.0f} s, {peer / took:.1f}× as "
            f"long, when it had shown {shown:,} of them ({shown / total:.0%})"
        )


if __name__ == "__main__":
    main()
