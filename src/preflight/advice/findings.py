"""Merge faults into findings, and word their fixes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from preflight.advice.assess import Assessment
from preflight.causes import Place, fill
from preflight.checks.evidence import by_text, shorten
from preflight.checks.fault import Fault, SettingsFix
from preflight.hosts import brief
from preflight.model.observations import Observations
from preflight.model.report import Finding, Recommendation, worst_first
from preflight.model.settings import NCCL_FAMILY, NCCL_IFNAME
from preflight.text import quote

_NUMBER = re.compile(r"\{([^{}|]*)\|([^{}|]*)\}")
_COMMANDS_SHOWN = 4
_NODE_LINES, _ALL_EVIDENCE_LINES = 6, 300
_NOT_YET = "Fix the other failures and run again, to get verified settings."


def _agreeing(text: str, nodes: int) -> str:
    """Choose between "{singular|plural}" in prose. Commands, which are indented, stay as they are."""
    form = r"\1" if nodes == 1 else r"\2"
    return "\n".join(line if line.startswith("  ") else _NUMBER.sub(form, line) for line in text.splitlines())


def _place_of(node: str, observations: Observations) -> Place:
    return info.facts.place if (info := observations.nodes.get(node)) else "unknown"


def _fix_lines(faults: list[Fault], count: int, observations: Observations) -> Iterator[str]:
    """Yield the fix for each kind of place that the nodes are in, and each distinct command under its nodes."""
    nodes: defaultdict[str, dict[str, None]] = defaultdict(dict)
    texts: dict[str, str] = {}
    for fault in faults:
        for node in (fault.nodes or [""]) if fault.cause else ():
            for fix in fault.cause.fixes(_place_of(node, observations)):
                if fix.text and fix.text not in texts:
                    texts[fix.text] = fill(fix.text, fault.values, count)
                if fix.on_node and node:
                    nodes[fill(fix.on_node, fault.values)][node] = None
        for node, command in fault.commands.items():
            nodes[command][node] = None
    yield from texts.values()
    groups = list(nodes.items())
    for command, names in groups[:_COMMANDS_SHOWN]:
        yield f"On {brief(names)}:"
        yield from (f"  {line}" for line in command.splitlines())
    if others := [name for _, names in groups[_COMMANDS_SHOWN:] for name in names]:
        yield f"On {brief(others)}, do the same with {'its' if len(others) == 1 else 'their'} own names."


def _settings_sentence(settings_fixes: list[SettingsFix], advice: Recommendation) -> str:
    """Say which of the recommended settings remove a finding, and at what cost."""
    names = dict.fromkeys(
        name
        for settings_fix in settings_fixes
        for name in (
            *settings_fix.chosen,
            *settings_fix.env,
            *(name for own in settings_fix.node_env.values() for name in own),
        )
    )
    unset = dict.fromkeys(name for settings_fix in settings_fixes for name in settings_fix.unset)
    if NCCL_IFNAME in names and NCCL_FAMILY in advice.unset:
        unset[NCCL_FAMILY] = None
    varying = {name for own in advice.node_env.values() for name in own}
    steps = [
        f"set each node's own {name}" if name in varying else f"set {name}={quote(advice.env[name])}"
        for name in names
        if name in advice.env
    ]
    sentence = " and ".join([*steps, *(f"unset {name}" for name in unset)])
    costs = dict.fromkeys(settings_fix.cost for settings_fix in settings_fixes if settings_fix.cost)
    return " ".join([f"{sentence[:1].upper()}{sentence[1:]} (see the end of this report).", *costs])


def _finding(
    faults: list[Fault], assessment: Assessment, advice: Recommendation | None, place: dict[str, int]
) -> Finding:
    first = faults[0]
    nodes = sorted({node for fault in faults for node in fault.nodes}, key=place.__getitem__)
    settings_fixes = [
        fault.settings_fix for fault in faults if fault.settings_fix and assessment.is_fixed_by_settings(fault)
    ]
    fix = [_agreeing(first.fix, len(nodes)), *_fix_lines(faults, len(nodes), assessment.view.observations)]
    if advice and settings_fixes:
        fix.insert(0, _settings_sentence(settings_fixes, advice))
    details = by_text(dict.fromkeys(item for fault in faults for item in fault.nodes.items()))
    further = list(dict.fromkeys(line for fault in faults for line in fault.evidence))
    evidence = shorten(details, _NODE_LINES) + shorten(further)
    return Finding(
        code=first.code,
        severity=first.severity,
        nodes=nodes,
        summary=fill(first.summary, first.values, len(nodes)) if first.cause else _agreeing(first.summary, len(nodes)),
        evidence=evidence,
        all_evidence=shorten(details + further, _ALL_EVIDENCE_LINES) if evidence != details + further else [],
        fix="\n".join(filter(None, fix)) or _NOT_YET,
        job_error=first.job_error,
        mended=advice is not None and len(settings_fixes) == len(faults),
        action=first.action,
        column=first.column or "",
    )


def findings_of(assessment: Assessment, advice: Recommendation | None) -> list[Finding]:
    """Return one finding for each kind of fault, the worst first."""
    alike = defaultdict(list)
    for fault in assessment.faults:
        alike[fault.code, fault.severity, fill(fault.summary, fault.values)].append(fault)
    place = {name: at for at, name in enumerate(assessment.view.observations.hosts)}
    return worst_first(_finding(faults, assessment, advice, place) for faults in alike.values())
