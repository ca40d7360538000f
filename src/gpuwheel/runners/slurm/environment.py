"""Choose the environment in which srun submits a job.

Slurm uses one prefix for two things: a site's defaults, and the description of the job that a
process runs in. The first must be kept. The second would make srun start a step of that job, or
ask for the same resources again.
"""

from collections.abc import Mapping

from gpuwheel import backends

# srun reads these, and Slurm does not write them. So even inside a job they are somebody's choice.
_DEFAULTS = (
    "SLURM_ACCOUNT",
    "SLURM_ACCTG_FREQ",
    "SLURM_BURST_BUFFER",
    "SLURM_CLUSTERS",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CONSTRAINT",
    "SLURM_DELAY_BOOT",
    "SLURM_EPILOG",
    "SLURM_EXCLUSIVE",
    "SLURM_GRES",
    "SLURM_GRES_FLAGS",
    "SLURM_JWT",
    "SLURM_MPI_TYPE",
    "SLURM_PARTITION",
    "SLURM_PROLOG",
    "SLURM_QOS",
    "SLURM_RESERVATION",
    "SLURM_TASK_EPILOG",
    "SLURM_TASK_PROLOG",
    "SLURM_TIMELIMIT",
    "SLURM_WCKEY",
)
# These would label or divert the streams through which a job's work and its results travel.
_STREAM_SETTINGS = (
    "SLURM_LABELIO",
    "SLURM_STDERRMODE",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_UNBUFFEREDIO",
    "SRUN_ERROR",
    "SRUN_INPUT",
    "SRUN_OUTPUT",
)
# A site may name these for sbatch alone, and srun reads them only under its own prefix.
_SHARED_WITH_SBATCH = ("ACCOUNT", "PARTITION", "QOS", "RESERVATION", "WCKEY")

GPU_REQUEST_VARIABLES = ("SLURM_GRES", "SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_TASK")
"""With any of these, the site or the user has said how a job asks for its GPUs."""


def srun_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for a new job: the user's, less those that describe this machine."""
    is_inside_job = "SLURM_JOB_ID" in environ or "SLURM_JOBID" in environ
    # These count this machine's GPUs. On the node, only Slurm's own grant may hold.
    grants = {name for backend in backends.every() for name in backend.devices.grant_variables}
    env = {}
    for name, value in environ.items():
        describes_job = is_inside_job and name.startswith("SLURM_") and name not in _DEFAULTS
        if not (describes_job or name in grants or name in _STREAM_SETTINGS):
            env[name] = value
    for setting in _SHARED_WITH_SBATCH:
        if env.get(f"SBATCH_{setting}"):
            env.setdefault(f"SLURM_{setting}", env[f"SBATCH_{setting}"])
    return env
