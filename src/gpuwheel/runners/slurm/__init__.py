"""Submit one job to Slurm through `srun`, for `build` and for `smoke`.

jobs         the command that submits a job, how the job ended, and cancelling it
environment  which variables `srun` gets
cluster      what a partition's nodes and limits allow a job to ask for
"""
