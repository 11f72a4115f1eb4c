"""The fault for each thing that a failed collective can be narrowed down to."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from preflight.checks.collective import switches as switches
from preflight.checks.collective.logs import logged_cause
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


class _Symptom(NamedTuple):
    code: str
    verb: str
    job_error: str


class _Diagnosis(NamedTuple):
    """What it means that a cure makes the collective pass."""

    code: str
    cause: str
    fix: str
    cost: str = ""  # without one, the cure is recommended


_SYMPTOMS = {
    "wrong": _Symptom(
        "collective.wrong-result", "gives a wrong result", "No error: training goes on with corrupt gradients"
    ),
    "error": _Symptom("collective.failed", "fails", ""),
    "timeout": _Symptom("collective.timeout", "hangs", "Watchdog caught collective operation timeout, or a hang"),
}
_WHERE = {
    "alone": "on {this node even by itself|each of these nodes even by itself}",
    "in company": "whenever {this node|one of these nodes} takes part",
    "link": "between some of these nodes, though each works with others",
    "everyone": "across these nodes, and no single node is the cause",
    "once": "now and then on {this node|these nodes}: it passed when it ran again",
    "unfinished": "with {this node|these nodes}, and the search for the cause did not finish",
}
_CHECK_HARDWARE = (
    "Leave {the node|these nodes} out, and have {its|their} hardware checked. Start with this on {the node|each node}:"
    "\n  sudo dmesg | grep -i -e xid -e amdgpu -e mlx"
)
_READ_THE_JOBS_LOG = (
    "Run the job with NCCL_DEBUG=INFO and give its log to `preflight explain`. If it is only slow, "
    "raise --collective-timeout."
)
_SUSPECT_WHAT_IS_SHARED = (
    f"Every node fails alike, so look at what they share: the image, the driver and the limits. {_READ_THE_JOBS_LOG}"
)
_DIAGNOSES = {
    switches.NO_CUMEM_HOST: _Diagnosis(
        "shm.cumem",
        "NCCL's cuMem host buffers fail.",
        "They need NUMA support, which a container gets with --cap-add SYS_NICE.",
    ),
    switches.NO_GPUDIRECT: _Diagnosis(
        "rdma.gpudirect",
        "GPUDirect RDMA fails.",
        "Turn off PCI ACS, and check that nvidia-peermem is loaded.",
        "data is then copied through host memory, which slows traffic between nodes",
    ),
    switches.NO_MNNVL: _Diagnosis(
        "gpu.p2p",
        "NVLink between nodes (MNNVL) fails.",
        "Check that nvidia-imex runs on every node, and that the job can open /dev/nvidia-caps-imex-channels.",
        "traffic between nodes then leaves NVLink for the much slower network",
    ),
    switches.NO_P2P: _Diagnosis(
        "gpu.p2p",
        "Direct transfers between GPUs fail.",
        "Turn off PCI ACS or the IOMMU.",
        "traffic within a node then goes through host memory, often at under half the speed",
    ),
    switches.NO_RDMA: _Diagnosis(
        "rdma.path",
        "The RDMA path fails.",
        "Check the GIDs, the routes between rails and the switches. "
        "On EFA, the security group must allow all traffic to and from itself.",
        "data then goes over TCP, often at a tenth of the speed",
    ),
}


def what_happens(attempt: Attempt) -> str:
    """Return the start of a sentence about a failed attempt, such as "all_gather hangs"."""
    return f"{attempt.failed_operation} {_SYMPTOMS[attempt.symptom or 'timeout'].verb}"


def attempt_fault(attempt: Attempt, nodes: list[str], summary: str) -> Fault:
    """Return a failure with the code, the evidence and the job's error that follow from an attempt."""
    symptom = _SYMPTOMS[attempt.symptom or "timeout"]
    details = dict.fromkeys((slot.node, describe_result(result)) for slot, result in attempt.witnesses)
    group = attempt.group
    heading = f"{attempt.backend} on {brief(group.nodes)} ({group.purpose}) ended after {attempt.seconds:.0f} s"
    return Fault(
        code=symptom.code,
        nodes=dict.fromkeys(nodes, ""),
        summary=summary,
        evidence=[*shorten(by_text(details), 3), heading],
        job_error=symptom.job_error or error_kind(attempt.witnesses[0][1]),
    )


def _with_switch(fault: Fault, switch: switches.TransportSwitch, is_wrong: bool) -> Fault:
    diagnosis, setting = _DIAGNOSES[switch], f"{switch.name}={switch.value}"
    fault = replace(
        fault,
        code=fault.code if is_wrong else diagnosis.code,
        summary=f"{diagnosis.cause} {fault.summary} It passes with {setting}.",
    )
    if not diagnosis.cost and not is_wrong:
        return replace(fault, fix=diagnosis.fix, excludes=False, settings_fix=SettingsFix(dict([switch])))
    but = f", but {diagnosis.cost}" if diagnosis.cost else ""
    return replace(fault, fix=f"{diagnosis.fix} Until then this works{but}:\n  export {setting}")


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


def suspect_fault(view: ClusterView, suspect: Suspect) -> Fault:
    """Return the fault for a suspect. A cause in the log comes first, then software, and only then hardware."""
    attempt, is_wrong = suspect.attempt, suspect.attempt.symptom == "wrong"
    fault = attempt_fault(attempt, suspect.nodes, f"{what_happens(attempt)} {_WHERE[suspect.kind]}.")
    if suspect.gpus:
        gpus = f"GPU {', '.join(map(str, suspect.gpus))} is at fault"
        fault = replace(fault, nodes=dict.fromkeys(suspect.nodes, gpus))
    spared = suspect.nodes[:1] if suspect.kind == "link" and not is_wrong else []
    fault = replace(fault, excludes=True, spared=frozenset(spared))
    if suspect.switch:
        return _with_switch(fault, suspect.switch, is_wrong)
    if cause := logged_cause(attempt):
        if suspect.kind == "everyone" and cause.nodes and not cause.code.startswith("rdma."):
            summary = f"Because of that, {what_happens(attempt)}."
            fault = replace(fault, nodes=dict.fromkeys(cause.nodes, ""), summary=summary)
        return replace(fault, code=cause.code, summary=f"{cause.summary} {fault.summary}", fix=cause.fix)
    if suspect.kind in ("everyone", "once", "unfinished") and not is_wrong:
        return replace(fault, fix=_READ_THE_JOBS_LOG)
    if suspect.kind == "alone" and _all_fail_alone(view):
        return replace(fault, fix=_SUSPECT_WHAT_IS_SHARED, action="configure")
    if suspect.kind in ("alone", "in company") and (parts := _odd_software(view, suspect.nodes)):
        summary = f"{fault.summary} {{Its|Their}} software differs from that of the other nodes: {', '.join(parts)}."
        fix = "Install the same versions as on the other nodes. Suspect the hardware only if it still fails then."
        return replace(fault, summary=summary, fix=fix, action="configure")
    return replace(fault, fix=_CHECK_HARDWARE)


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
    names, happens = " and ".join(change), what_happens(found.failure)
    if len(cited) < len(group.nodes):
        summary = f"{happens} because of {names} on {{this node|these nodes}}, where the others differ."
    else:
        summary = f"{happens} because of {names}."
    fault = attempt_fault(found.failure, [], summary)
    settings_fix = SettingsFix(
        env={name: value for name, value in change.items() if value is not None},
        unset=[name for name, value in change.items() if value is None],
        cost=" ".join(filter(None, (_cost(name, value) for name, value in change.items()))),
    )
    return replace(
        fault,
        code="settings.suspect",
        nodes={node: "; ".join(own) for node, own in cited.items()},
        evidence=[
            *fault.evidence[:-1],
            f"It passed on {brief(found.passed.group.nodes)} {found.passed.group.purpose}.",
        ],
        fix=f"The lasting fix is to correct {' and '.join(sorted(files))}." if files else "",
        settings_fix=settings_fix,
    )
