"""The script that COMMAND names."""

from preflight.causes.cause import Cause, Code, Fix

JOB_DIFFERS = Code(
    "job.differs",
    title="The job's script differs between nodes",
    column="host",
    meaning="The script that [COMMAND](frameworks.md#the-jobs-script) names is not the same on every node.",
    between_nodes=True,
    seen_by=("required", "comparison"),
)
SCRIPT_DIFFERS = Cause(
    JOB_DIFFERS,
    "The nodes have different versions of the job's script.",
    "configure",
    Fix(
        "Copy the version that you mean to every node, or keep it on a shared file system. "
        "If the difference is intended, give --ignore job.differs."
    ),
    job_error="No error, while the ranks run different code, or a hang",
)
