"""What keeps the processes of `preflight gate` from starting one job."""

from preflight.causes import rendezvous
from preflight.causes.cause import Cause, Fix
from preflight.causes.job import settings

OTHER_JOB = Cause(
    rendezvous.MASTER_PORT_IN_USE,
    "The gate on the master port belongs to another job or user, so this process did not join it.",
    "configure",
    Fix(
        "End whichever of the two is left over from an earlier job. If both belong to one job, give all its nodes "
        "the same --job-id."
    ),
)
SHARED_GPUS = Cause(
    settings.SETTINGS_SUSPECT,
    "Several torchruns would share the GPUs of {this node|these nodes}.",
    "configure",
    Fix("Start one process on each node, as with srun --ntasks-per-node=1. torchrun starts one for each GPU."),
    job_error="Duplicate GPU detected",
)
SETTINGS_REFUSED = Cause(
    settings.SETTINGS_SUSPECT,
    "The job needs a setting that {this node does|these nodes do} not accept from node 0.",
    "configure",
    Fix("It could name a file, a library or an address. Put the recommended value into the job's own environment."),
)
