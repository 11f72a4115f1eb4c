"""Put the report together."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from preflight import deepspeed
from preflight.advice.assess import Assessment
from preflight.advice.findings import findings_of
from preflight.advice.recommendation import recommendation
from preflight.checks.view import ClusterView
from preflight.hosts import brief
from preflight.model import report
from preflight.model.gpu_use import idle_nodes
from preflight.model.observations import Observations
from preflight.model.speeds import sampled_gbps
from preflight.model.throughput import TcpTransfer
from preflight.model.topology import ProbedNetwork
from preflight.options import is_setting
from preflight.report.collectives import collective_notes, collectives
from preflight.report.matrix import node_reports
from preflight.report.rdma import rdma_notes, rdma_pairs
from preflight.report.untested import untested
from preflight.version import __version__


def _transfer(transfer: TcpTransfer, shared: bool) -> report.Transfer:
    result = transfer.result
    return report.Transfer(
        source=transfer.source,
        target=transfer.target.node,
        gbps=result.gbps,
        rtt_ms=result.rtt_us / 1000,
        retransmit_ratio=result.retransmit_ratio,
        probe_limited=result.cpu_bound,
        shared=shared,
    )


def _groups(view: ClusterView, network: ProbedNetwork) -> list[list[str]]:
    """Return the groups that a sweep found on this network, where there are several."""
    for speeds in view.speeds:
        if len(speeds.groups) > 1 and not network.members.items().isdisjoint(speeds.network.members.items()):
            groups: list[list[str]] = [[] for _ in speeds.groups]
            for node in filter(speeds.home_of.__contains__, speeds.nodes):
                groups[speeds.home_of[node]].append(node)
            return groups
    return []


def _networks(assessment: Assessment) -> Iterator[report.Network]:
    view = assessment.view
    chosen = {endpoint for endpoints in view.chosen.values() for endpoint in endpoints}
    on_main = set(view.main.members.values())
    others = [n for n in view.topology.networks if not on_main.issuperset(n.members.values())]
    transfers, names = defaultdict(list), Counter[str]()
    crowded = {e for speeds in view.speeds if speeds.is_crowded for e in speeds.network.members.values()}
    for transfer in view.observations.transfers:
        transfers[transfer.target].append(transfer)
    for network in [view.main, *others] if on_main else []:
        used = not view.needed.isdisjoint(network.members.values())
        if network is not view.main and not used and not network.is_alive:
            continue  # an idle docker0 on every node is in the nodes' facts, and needs no grid
        names[network.name] += 1
        yield report.Network(
            name=f"{network.name} ({names[network.name]})" if names[network.name] > 1 else network.name,
            members={node: report.Member(e.interface, e.ip) for node, e in network.members.items()},
            used=used,
            recommended=bool(assessment.usable) and not chosen.isdisjoint(network.members.values()),
            gbps=sampled_gbps(network, [*view.observations.samples, *view.observations.moving_samples]),
            pairs=[
                report.Pair(source, target, probe.outcome, probe.errno, probe.rtt_us / 1000 if probe.ok else None)
                for (source, target), probe in network.cells.items()
            ],
            transfers=[
                _transfer(t, shared=endpoint in crowded and not t.alone)
                for node, endpoint in network.members.items()
                for t in transfers[endpoint]
            ],
            groups=_groups(view, network),
        )


def _notes(assessment: Assessment) -> Iterator[str]:
    view, trial = assessment.view, assessment.master
    observations, jobs = view.observations, view.jobs
    yield from observations.notes
    if trial and observations.options.rendezvous == "static" and trial.plan.node != assessment.usable[0]:
        yield f"Give {trial.plan.node} node rank 0, though it is not listed first: only rank 0 opens the master port."
    if observations.sampled and jobs:
        probed, total = sum(source != target for source, target in view.main.cells), len(jobs) * (len(jobs) - 1)
        yield (
            f"The mesh was sampled: {probed:,} of {total:,} ordered pairs. One bad pair can be missed; "
            f"--mesh full probes all."
        )
    if passed_on := [
        name for name in {**observations.options.forwarded, **observations.options.env} if is_setting(name)
    ]:
        yield f"Passed on from your shell or --env, so the job needs them on every node: {', '.join(passed_on)}."
    if others := [name for name in observations.options.env if name not in passed_on]:
        yield f"Also set with --env, and not repeated in the settings: {', '.join(others)}."
    states = (state for trial in observations.folders for state in trial.states.values())
    if observations.options.checkpoint_size and any(state.is_on_network for state in states):
        yield "--checkpoint-size was compared with the free space, and not with what is left of your quota."
    yield from _launcher_notes(assessment)
    yield from rdma_notes(view)
    yield from collective_notes(observations)
    if modelled := [node for node, job in jobs.items() if not job.confirmed]:
        errors = [answer.error for node in modelled if (answer := jobs[node].info.software.nccl) and answer.error]
        if errors:
            reason = f"libnccl gave no answer ({errors[0]})"
        else:
            reason = (
                "libnccl cannot tell" if any(jobs[n].info.software.nccl for n in modelled) else "libnccl was not found"
            )
        yield f"On {brief(modelled)}, {reason}, so the interfaces are predicted from NCCL's rules."
    if observations.options.sweep:
        yield from _sweep_notes(observations)


def _launcher_notes(assessment: Assessment) -> Iterator[str]:
    observations = assessment.view.observations
    if "deepspeed" in observations.options.framework:
        path = observations.options.deepspeed_env.path
        in_file = observations.options.deepspeed_env.variables
        settings = {item for own in assessment.settings.env.values() for item in own.items()}
        names = sorted({name for name, _ in settings})
        dropped = [name for name in names if not deepspeed.is_forwarded(name) and name not in in_file]
        if dropped and observations.options.equal_settings_for != "deepspeed":  # then preflight passes them on
            yield (
                f"DeepSpeed's launcher does not pass on {', '.join(dropped)}. "
                "Put the settings in .deepspeed_env, which `preflight env --format dotenv` writes."
            )
        if outranked := sorted({name for name, value in settings if in_file.get(name, value) != value}):
            yield f"{path} outranks your shell, so change {', '.join(outranked)} there."
    if "accelerate" in observations.options.framework and not any(
        file.text is not None for file in observations.needs.accelerate.values()
    ):
        yield "No node has a default_config.yaml for accelerate, so none was checked."


def _sweep_notes(observations: Observations) -> Iterator[str]:
    if busy := observations.nodes.keys() - set(idle_nodes(observations)):
        yield f"No load was sent through {brief(busy)}, which may be running a job."
    if observations.earlier_sweep and not observations.options.only:
        yield f"The links' counters were compared with {observations.options.previous}."
    if not observations.transfers:
        unchecked = ", so --min-bandwidth was not checked" if observations.options.min_bandwidth else ""
        yield f"No throughput was measured{unchecked}."
    if limited := sum(transfer.result.cpu_bound for transfer in observations.transfers):
        yield (
            f"{limited:,} of {len(observations.transfers):,} transfers were limited by the CPU, "
            "so those links may be faster."
        )


def build_report(assessment: Assessment, started: str = "", seconds: float = 0.0) -> report.Report:
    """Put an assessment into the shape of the report. Nothing is decided here."""
    observations = assessment.view.observations
    options = observations.options
    folders = [f"{path} {options.checkpoint_size or ''}".strip() for path in options.checkpoint_dir]
    recommended = recommendation(assessment)
    findings = findings_of(assessment, recommended)
    nodes = node_reports(assessment, findings)
    machines = report.machines_of(nodes)
    return report.Report(
        schema=report.SCHEMA,
        verdict=report.verdict_of(findings),
        nodes=nodes,
        findings=[replace(f, machines={n: machines[n] for n in f.nodes if n in machines}) for f in findings],
        recommendation=recommended,
        collectives=collectives(assessment),
        command="sweep" if observations.options.sweep else "run",
        version=__version__,
        started=started,
        timings={stage: round(took, 3) for stage, took in {**observations.timings, "total": seconds}.items()},
        networks=list(_networks(assessment)),
        notes=list(_notes(assessment)),
        untested=untested(assessment),
        interrupted=observations.interrupted,
        name=observations.options.name or "",
        rdma_pairs=rdma_pairs(assessment.view),
        frameworks=list(observations.options.framework),
        required=[*options.require_path, *options.require_import, *folders],
    )
