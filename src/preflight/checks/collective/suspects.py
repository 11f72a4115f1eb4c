"""The fault for each thing that a failed collective can be narrowed down to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from preflight.causes import Cause, collective, host
from preflight.causes.gpus import peers
from preflight.causes.job.settings import BREAKS_COLLECTIVE
from preflight.causes.rdma.memory import GPUDIRECT_FAILS
from preflight.causes.rdma.paths import ONLY_TCP_WORKS
from preflight.checks.collective import switches
from preflight.checks.collective.logs import logged_cause, reads_as_setup_error
from preflight.checks.collective.search import Suspect
from preflight.checks.collective.variables import BadSetting, holders
from preflight.checks.evidence import by_text, shorten
from preflight.checks.fault import Fault, SettingsFix
from preflight.checks.job.software import versions_of
from preflight.checks.view import ClusterView
from preflight.hosts import brief
from preflight.model.collective import Attempt
from preflight.model.nccl import variables
from preflight.model.nccl.errors import describe_result, error_kind
from preflight.model.nccl.settings import comes_from_file

_VERBS = {"wrong": "gives a wrong result", "error": "fails", "timeout": "hangs"}
_WHERE = {
    "alone": "even with no other node",
    "in company": "together with nodes that work",
    "link": "between some of these nodes, though each works with others",
    "everyone": "across these nodes",
    "once": "now and then: it passed when it ran again",
    "unfinished": "and the search for the cause did not finish",
}
_SWITCHED_OFF = {
    switches.NO_CUMEM_HOST: host.CUMEM_HOST_FAILS,
    switches.NO_GPUDIRECT: GPUDIRECT_FAILS,
    switches.NO_MNNVL: peers.MNNVL_FAILS,
    switches.NO_P2P: peers.NO_PEER_ACCESS,
    switches.NO_RDMA: ONLY_TCP_WORKS,
}


def what_happens(attempt: Attempt) -> str:
    """Return the start of a sentence about a failed attempt, such as "all_gather hangs"."""
    return f"{attempt.failed_operation} {_VERBS[attempt.symptom or 'timeout']}"


def by_symptom(attempt: Attempt, fails: Cause, hangs: Cause) -> Cause:
    return fails if attempt.symptom == "error" else hangs


def attempt_fault(cause: Cause, attempt: Attempt, nodes: Sequence[str], **values: str) -> Fault:
    """Return a failure with the evidence and the job's error that follow from an attempt."""
    details = dict.fromkeys((slot.node, describe_result(result)) for slot, result in attempt.witnesses)
    group = attempt.group
    heading = f"{attempt.backend} on {brief(group.nodes)} ({group.purpose}) ended after {attempt.seconds:.0f} s"
    error = error_kind(attempt.witnesses[0][1]) if attempt.symptom == "error" else ""
    return Fault(
        cause=cause,
        values={"operation": attempt.failed_operation, "error": error, **values},
        nodes=dict.fromkeys(nodes, ""),
        evidence=[*shorten(by_text(details), 3), heading],
    )


def _odd_software(view: ClusterView, nodes: list[str]) -> list[str]:
    """Return the parts of the software in which these nodes differ from every other node."""
    own = [versions_of(view.jobs[node].info) for node in nodes if node in view.jobs]
    others = [versions_of(job.info) for node, job in view.jobs.items() if node not in nodes]
    return [
        part
        for part in ("torch", "cuda", "driver")
        if (usual := {found[part] for found in others if part in found})
        and any(part in found and found[part] not in usual for found in own)
    ]


def _all_fail_alone(view: ClusterView) -> bool:
    if not view.failure_searches:
        return False
    first = view.failure_searches[0]
    nodes = first.failure.group.nodes
    return 1 < len(nodes) == len(first.suspects) and all(suspect.kind == "alone" for suspect in first.suspects)


def _unexplained_cause(view: ClusterView, suspect: Suspect, has_odd_software: bool) -> Cause:
    """Return the cause where no log and no setting explains a failure. Software comes before hardware."""
    attempt, is_alike = suspect.attempt, suspect.kind == "alone" and _all_fail_alone(view)
    is_own = suspect.kind in ("alone", "in company") and not is_alike
    if attempt.symptom == "wrong":
        is_pinned = (is_own or len(attempt.group.nodes) == 1) and not (is_alike or has_odd_software or suspect.switch)
        return collective.WRONG_ON_NODE if is_pinned else collective.WRONG_SOMEWHERE
    if is_own and has_odd_software:
        return by_symptom(attempt, collective.FAILS_WITH_OTHER_SOFTWARE, collective.HANGS_WITH_OTHER_SOFTWARE)
    if is_own and not reads_as_setup_error(attempt):
        return by_symptom(attempt, collective.FAILS_ON_NODE, collective.HANGS_ON_NODE)
    if is_alike or suspect.kind == "everyone":
        return by_symptom(attempt, collective.FAILS_EVERYWHERE, collective.HANGS_EVERYWHERE)
    if suspect.kind == "link":
        return by_symptom(attempt, collective.FAILS_ON_LINK, collective.HANGS_ON_LINK)
    return by_symptom(attempt, collective.FAILS_UNEXPLAINED, collective.HANGS_UNEXPLAINED)


def _explained_fault(view: ClusterView, suspect: Suspect) -> Fault:
    """Return the fault with the best cause: a transport that a trial singled out, then what the log and facts show."""
    attempt, nodes, switch = suspect.attempt, suspect.nodes, suspect.switch
    where = _WHERE[suspect.kind]
    what = f"{what_happens(attempt)} {where}"
    if switch and attempt.symptom != "wrong":
        fault = attempt_fault(_SWITCHED_OFF[switch], attempt, nodes)
        notes = [f"{what}, and passes with {switch.name}={switch.value}"]
    elif logged := logged_cause(attempt, view.jobs):
        if logged.nodes and not logged.cause.code.between_nodes and suspect.kind in ("everyone", "link"):
            nodes = list(logged.nodes)
        fault, notes = attempt_fault(logged.cause, attempt, nodes, **logged.values), [what, *logged.evidence]
    else:
        parts = ", ".join(_odd_software(view, nodes))
        fault = attempt_fault(_unexplained_cause(view, suspect, bool(parts)), attempt, nodes, where=where, parts=parts)
        if fault.cause is collective.WRONG_SOMEWHERE:  # its summary names no operation
            fault = replace(fault, nodes=dict.fromkeys(nodes, what))
        notes = []
        if switch:
            notes.append(f"It passes with {switch.name}={switch.value}.")
        if parts and attempt.symptom == "wrong":
            notes.append(f"The software differs from that of the other nodes: {parts}.")
    return replace(fault, evidence=[*notes, *fault.evidence])


def suspect_fault(view: ClusterView, suspect: Suspect) -> Fault:
    """Return the fault for a suspect, and leave its nodes out unless a setting avoids it at no cost."""
    fault, is_wrong = _explained_fault(view, suspect), suspect.attempt.symptom == "wrong"
    if suspect.gpus:
        gpus = f"GPU {', '.join(map(str, suspect.gpus))} is at fault"
        fault = replace(fault, nodes=dict.fromkeys(fault.nodes, gpus))
    if suspect.switch == switches.NO_CUMEM_HOST and not is_wrong:
        return replace(fault, settings_fix=SettingsFix(dict([switches.NO_CUMEM_HOST])))
    one_end_stays = suspect.kind == "link" and len(fault.nodes) > 1 and not is_wrong
    return replace(fault, excludes=True, spared=frozenset(suspect.nodes[:1] if one_end_stays else ()))


def _cost(name: str, value: str | None) -> str:
    """Say what a change may cost in speed, if it touches NCCL's choice of transports."""
    if value is None:
        falls_back = name.startswith("NCCL_NET") or name == "NCCL_IB_HCA"
        return f"Without {name}, NCCL chooses its network by itself, and may take a slower one." if falls_back else ""
    if variables.chooses_hardware(name) or name in ("NCCL_ALGO", "NCCL_PROTO"):
        return f"{name}={value} limits NCCL's choices, which can slow the job." if value else ""
    return ""


def setting_fault(whole: Attempt, found: BadSetting) -> Fault:
    """Return the fault for the variables that made an attempt fail. `whole` is the attempt on all nodes."""
    group, change = whole.group, found.change
    cited: dict[str, list[str]] = {}
    files = set()
    for name, value in change.items():
        for node in holders(group, name, value):
            setting = group.job_settings[node].get(name)
            cited.setdefault(node, []).append(
                f"{name}={setting.value} (from {setting.source})" if setting else f"{name} is not set"
            )
            if setting and comes_from_file(setting):
                files.add(setting.source)
    names = " and ".join(change)
    fault = attempt_fault(
        BREAKS_COLLECTIVE,
        found.failure,
        [],
        what_happens=what_happens(found.failure),
        variables=names if len(cited) == len(group.nodes) else f"{names}, in which the other nodes differ",
        sources=" and ".join(sorted(files)) or f"{names} where the job's environment is set",
    )
    settings_fix = SettingsFix(
        env={name: value for name, value in change.items() if value is not None},
        unset=[name for name, value in change.items() if value is None],
        cost=" ".join(filter(None, (_cost(name, value) for name, value in change.items()))),
    )
    return replace(
        fault,
        nodes={node: "; ".join(own) for node, own in cited.items()},
        evidence=[
            *fault.evidence[:-1],
            f"It passed on {brief(found.passed.group.nodes)} {found.passed.group.purpose}.",
        ],
        settings_fix=settings_fix,
    )
