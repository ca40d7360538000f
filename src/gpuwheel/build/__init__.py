"""Turn the cells of a matrix into wheels.

Start with two functions: `run.build_matrix` is a whole run, and `cell.build_cell` is the build of
one cell. The other modules each serve one of their steps:

    preparing, rules, sources   what is checked, locked and copied before anything compiles
    scheduling, budget          which cell runs when, and with how many jobs
    side_by_side, slots, costs  how cells share cores and memory, and what their compiles cost
    shards, slurm               one share of a cell's compiles; cells and shards as Slurm's jobs
    context, steps, results     what a cell's build is given, its steps, and what it returns
    inputs, cache_entries       the cache of finished wheels and sdists
    shim, compilers             what every call of a compiler passes through, and how it is run
    downloads, pretended_gpus   what a build gets in place of a network and a GPU
    compile_cache               the cache of object files
    workspace, variables        the directories and the environment that a build sees
    engines                     who drives the build: `local`, `container`, or `cibuildwheel`
    repair, finishing, rpaths   from the wheel that was built to the wheel that is released
    loading                     the real load of the wheel, with which a build ends
    install_tree                the same for a CMake project, which gives an archive
    diagnosis, remedies         the log, the cause of a failure, and what may mend it
    aftermath, shell            what a failed build leaves, and a shell in which to look at it
    sdist, bundling, merging    the artifacts that belong to no single cell
    externals                   wheels built elsewhere, made and tested by `external_commands`
"""
