"""`build --on slurm`: compile cells and shards on a cluster, and do all else on this machine.

Start with `run.compile_on_slurm`. The run locks, copies and installs as any other does. A job is
sent a cell that is ready to build, and leaves its product in the cache, which the nodes share. The
stamp, the audit and the load then follow here.

    options      what the user has asked of Slurm
    run          which job goes out when, and what becomes of one that is lost
    resources    the cores, memory, time and nodes that a job asks for
    submitting   one job, from this machine's side
    messages     what the two sides send each other
    node         one job, from the node's side
"""
