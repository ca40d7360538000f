"""Build for Linux on Arm, on an x86_64 host.

The compilers, CMake and the other build tools are the host's kind, and run at full speed. Python is
the target's own, and runs under qemu-user. So a build back end, and any setup.py, sees an Arm
machine, and names modules and wheels as it would there.

Start at `layout`, which adds these to the toolchain's tree:

    target/     Python and the libraries, for the target
    emulator/   qemu-user
    cross/      CMake's toolchain file, Meson's cross file, and what the emulator needs

`packages` pins and fetches them, `emulation` runs the target's programs, and `toolkit` gives the
GPU toolkit its part for the target.
"""
