"""The fix for a fault that only root on the machine can repair."""

from preflight.causes.cause import Fix, Place

_IN_A_POD = Fix("This is for the cluster's admin. Until it is done, keep the pod off the machine with a nodeAffinity.")


def as_root(text: str, command: str = "") -> dict[Place, Fix]:
    """Return a `fix_at` that gives the command to those who can run it, and a way round to a pod's owner."""
    return {"host": Fix(text, command), "pod": _IN_A_POD}
