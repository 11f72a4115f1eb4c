"""What the job would do on each node with its settings as they are."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from preflight.model.frameworks import VARIABLES, framework_endpoints
from preflight.model.gloo import GlooChoice, gloo_choice
from preflight.model.nccl import selection, settings, versions
from preflight.model.nccl import transport as rdma
from preflight.model.network import Address, Endpoint
from preflight.model.node import NodeInfo
from preflight.model.observations import Observations
from preflight.model.rdma import RdmaFacts
from preflight.model.report import Backend, Setting
from preflight.model.settings import GLOO_IFNAME, NCCL_FAMILY, NCCL_IFNAME, Settings
from preflight.redaction import shown_value

_NO_INTERFACE = (3, 5)  # what ncclGetUniqueId returns, before and since 2.24
_ONLY_CHOOSE_ADDRESSES = (NCCL_IFNAME, NCCL_FAMILY, GLOO_IFNAME, *VARIABLES)


@dataclass(frozen=True, slots=True)
class NodeJob:
    info: NodeInfo
    version: versions.Version
    settings: dict[str, Setting]
    env: dict[str, str]
    sockets: list[Endpoint]  # the first one bootstraps
    confirmed: bool  # the node's own libnccl gave the bootstrap interface
    transport: rdma.Transport
    gloo: GlooChoice
    framework_endpoints: list[Endpoint]

    @property
    def needed(self) -> list[Endpoint]:
        """The endpoints that must work. Where RDMA carries the data, TCP only bootstraps."""
        return self.sockets[:1] if self.transport.is_rdma else self.sockets

    @property
    def gloo_endpoints(self) -> list[Endpoint]:
        return [self.info.endpoint(address) for address in self.gloo.addresses]

    def cite(self, name: str) -> str:
        setting = self.settings.get(name)
        return f"{name}={shown_value(name, setting.value)} (from {setting.source})" if setting else f"{name} is not set"


Jobs = dict[str, NodeJob]


def _ask_library(info: NodeInfo, env: dict[str, str], modelled: list[Address]) -> tuple[list[Address], bool]:
    """What NCCL did outranks the model. With NCCL_COMM_ID the id holds that address, and shows nothing."""
    answer = info.software.nccl
    if not answer or answer.error or "NCCL_COMM_ID" in env:
        return modelled, False
    if answer.status in _NO_INTERFACE:
        return [], True
    for address in (*modelled[:1], *info.facts.addresses):
        if (address.ip, address.scope) == (answer.address, answer.scope):
            return (modelled if address in modelled[:1] else [address]), True
    return modelled, False


def _node_job(info: NodeInfo, observations: Observations, sources: dict[str, str]) -> NodeJob:
    facts, version = info.facts, versions.assumed(info.software, info.torch)
    found = settings.effective(facts, version, sources)
    env = {name: setting.value for name, setting in found.items()}
    sockets, confirmed = _ask_library(info, env, selection.socket_interfaces(facts.addresses, env, version))
    if sockets and "NCCL_COMM_ID" in env and (first := selection.bootstrap_interface(facts.addresses, env, version)):
        sockets = list(dict.fromkeys([first, *sockets]))
    return NodeJob(
        info=info,
        version=version,
        settings=found,
        env=env,
        sockets=[info.endpoint(address) for address in sockets],
        confirmed=confirmed,
        transport=rdma.transport(info.rdma or RdmaFacts(), env),
        gloo=gloo_choice(facts.addresses, env.get("GLOO_SOCKET_IFNAME", ""), info.resolution(facts.hostname)),
        framework_endpoints=framework_endpoints(
            info, observations.needs.facts.get(info.name), observations.options.framework
        ),
    )


def jobs_of(observations: Observations) -> Jobs:
    options = observations.options
    sources = {
        **dict.fromkeys(options.forwarded, settings.SHELL),
        **dict.fromkeys(options.deepspeed_env.variables | options.deepspeed_env.templates, options.deepspeed_env.path),
        **dict.fromkeys(options.env, settings.ENV_FLAG),
    }
    return {name: _node_job(info, observations, sources) for name, info in observations.nodes.items()}


def _effect(job: NodeJob, settings: Settings, backend: Backend) -> tuple[list[Address], dict[str, str]]:
    """Return the addresses that the backend would advertise under `settings`, and the other variables."""
    info, env = job.info, settings.applied(job.info.name, job.env)
    if backend == "nccl":
        addresses = selection.socket_interfaces(info.facts.addresses, env, job.version)
    else:
        own_name = info.resolution(info.facts.hostname)
        addresses = gloo_choice(info.facts.addresses, env.get(GLOO_IFNAME, ""), own_name).addresses
    return addresses, {name: value for name, value in env.items() if name not in _ONLY_CHOOSE_ADDRESSES}


def same_in_effect(jobs: Jobs, nodes: Iterable[str], one: Settings, other: Settings, backend: Backend) -> bool:
    """Tell whether a collective on these nodes would behave the same under both settings."""
    return one == other or all(_effect(jobs[n], one, backend) == _effect(jobs[n], other, backend) for n in nodes)
