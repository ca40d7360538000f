"""Judge a matrix before it is built, and an artifact after.

Three commands start here:

    plan.py   what a matrix's cells will and will not do, from the back ends' tables
    audit/    whether an artifact's bytes keep its promises
    diff/     what users lose or gain between two releases

They share a model of the GPU driver's loader, which `inspect` shows:

    coverage            whether a list of targets serves a GPU
    library_support     how much of one library's device code a GPU can load
    artifact_support    the same for a whole artifact, whose libraries may be alternatives
    gaps                what a GPU cannot load, and whether the artifact can do without it
    kernels/            which kernels do nothing on a GPU that loads them, or are missing there
    kernel_sources      where an artifact with no device code gets its kernels from
    verdict             an audit in one word
    toolkit_detection   which toolkit a file claims to be for, and which its bytes show
    wheel_identity      what a wheel is called and tagged, even if its file was renamed
    operations          whether an operation was compiled in
"""
