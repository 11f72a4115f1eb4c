"""The table of finding codes. Among findings of one severity, earlier codes are shown first."""

from preflight.causes import access, gpus, host, job, network, rdma
from preflight.causes import collective as collectives
from preflight.causes import incomplete as other
from preflight.causes.cause import Action, Code, Column

__all__ = ["CODES", "SECTIONS", "Action", "Code", "Column"]

SECTIONS = {
    "Reaching the nodes": access.CODES,
    "The network": network.CODES,
    "The rendezvous, frameworks and software": job.CODES,
    "GPUs": gpus.CODES,
    "RDMA": rdma.CODES,
    "Shared memory and limits": host.CODES,
    "Collectives": collectives.CODES,
    "Speed, settings and gaps": other.CODES,
}
CODES = {name: code for section in SECTIONS.values() for name, code in section.items()}
