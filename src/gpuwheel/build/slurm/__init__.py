"""`build --on slurm`: compile cells and shards on a cluster, and do all else on this machine.

Start with `run.compile_on_slurm`. The run locks, copies and installs as any other does. A job is
sent a cell that is ready to build, and leaves its product in the cache, which the nodes share. The
stamp, the audit and the load then follow here.

    run          which cell goes out when
    cell_jobs    one cell's shards, and then its own job
    session      what all jobs of a run have in common, and the order that each is sent
    resources    the cores, memory, time and nodes that a job asks for
    waiting      threads and limits whose waits can be interrupted
    submitting   one job, from this machine's side
    messages     what the two sides send each other
    sharing      what the nodes must share with this machine, and the check that they do
    node         one job, from the node's side
"""
