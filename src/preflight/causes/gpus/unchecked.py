"""GPUs and nodes that preflight could not check."""

from functools import partial

from preflight.causes import incomplete
from preflight.causes.cause import Cause, Fix

_unchecked = partial(Cause, incomplete.CHECK_INCOMPLETE, action="retry", column="gpu", hides=("collective.skipped",))

HEALTH_UNREAD = _unchecked(
    "The GPUs' health was not checked in full. nvidia-smi gave no reading.",
    fix=Fix("Make nvidia-smi work for this login. In a container set NVIDIA_DRIVER_CAPABILITIES=compute,utility."),
)
PRODUCT_UNFINISHED = _unchecked(
    "The matrix product did not finish, so a {device} was not checked.",
    fix=Fix("Sweep again while nothing else runs there. If only this {device} fails again, have it tested."),
)
