"""Resolve, lock and install toolchains, and make images of them.

A toolchain is all that a cell's build runs. Python and the build tools always come from
conda-forge, and the project's build requirements from PyPI. The compilers come from the cell's
provider, which the matrix names by `toolchain`.

Start at `cells`, which leads from a cell to its `Toolchain`. The steps on the way are:

    request     what a cell needs; `host` says whether this machine can build it
    locking     the exact files for that request; `lockfile` reads and writes them
    toolchain   those files installed, and how to run a command with them

`linux_cross` has what a build for Arm needs on an x86_64 host.

`providers` has a module for each source of compilers. `conda`, `pypi` and `debian` are the clients
of those package archives, and `network` holds the user's mirrors, proxies and certificates.
"""
