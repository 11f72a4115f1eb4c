"""Merge faults into findings, and word their fixes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from preflight.causes import Place, fill
from preflight.checks.evidence import by_text, shorten
from preflight.checks.fault import Fault, SettingsFix
from preflight.hosts import brief
from preflight.model.report import Finding, Recommendation, worst_first
from preflight.model.settings import NCCL_FAMILY, NCCL_IFNAME
from preflight.text import quote

if TYPE_CHECKING:  # it loads every check, and explain needs none
    from preflight.advice.assess import Assessment

_FOR_ROOT = re.compile(r"^(sudo |#)", re.MULTILINE)  # such commands, and the notes on them
_COMMANDS_SHOWN = 4
_NODE_LINES, _ALL_EVIDENCE_LINES = 6, 300
_NOT_YET = "A setting removes this. It can be verified only once the other failures are gone."


def _fix_lines(faults: list[Fault], count: int, places: Mapping[str, Place]) -> Iterator[str]:
    """Yield the fix for each kind of place that the nodes are in, and each distinct command under its nodes."""
    nodes: defaultdict[str, dict[str, None]] = defaultdict(dict)
    texts: dict[str, str] = {}
    for fault in faults:
        for node in fault.nodes or [""]:
            for fix in fault.cause.fixes(places.get(node, "unknown")):
                if fix.text and fix.text not in texts:
                    texts[fix.text] = fill(fix.text, fault.values, count)
                if fix.on_node:
                    nodes[fill(fix.on_node, fault.values)][node or "the node"] = None
        for node, command in fault.commands.items():
            if places.get(node) != "pod" or not _FOR_ROOT.search(command):  # a pod's owner changes the manifest
                nodes[command][node] = None
    yield from texts.values()
    groups = list(nodes.items())
    for command, names in groups[:_COMMANDS_SHOWN]:
        yield f"On {brief(names)}:"
        yield from (f"  {line}" for line in command.splitlines())
    if others := [name for _, names in groups[_COMMANDS_SHOWN:] for name in names]:
        yield f"On {brief(others)}, do the same with {'its' if len(others) == 1 else 'their'} own names."


def _alternative_lines(fault: Fault, count: int) -> Iterator[str]:
    if fault.alternatives:
        yield "If that is not the cause, these fit the log too:"
    for cause in fault.alternatives:
        yield f"- {cause.code.name}: {fill(cause.summary, fault.values, count)}"


def _settings_sentence(settings_fixes: list[SettingsFix], recommended: Recommendation) -> str:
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
    if NCCL_IFNAME in names and NCCL_FAMILY in recommended.unset:
        unset[NCCL_FAMILY] = None
    varying = {name for own in recommended.node_env.values() for name in own}
    steps = [
        f"set each node's own {name}" if name in varying else f"set {name}={quote(recommended.env[name])}"
        for name in names
        if name in recommended.env
    ]
    sentence = " and ".join([*steps, *(f"unset {name}" for name in unset)])
    costs = dict.fromkeys(settings_fix.cost for settings_fix in settings_fixes if settings_fix.cost)
    return " ".join([f"{sentence[:1].upper()}{sentence[1:]} (see the end of this report).", *costs])


def _finding(faults: list[Fault], places: Mapping[str, Place], order: Mapping[str, int]) -> Finding:
    first, cause = faults[0], faults[0].cause
    named = dict.fromkeys(node for fault in faults for node in fault.nodes if node)
    nodes = sorted(named, key=lambda node: order.get(node, len(order)))
    details = by_text(dict.fromkeys(item for fault in faults for item in fault.nodes.items()))
    further = list(dict.fromkeys(line for fault in faults for line in fault.evidence))
    evidence = shorten(details, _NODE_LINES) + shorten(further)
    number = len(nodes) or 1
    summary = fill(cause.summary, first.values, number)
    if first.is_ignored:
        summary = f"This is ignored (--ignore): {summary}"
    elif first.confidence and first.severity == "info":
        summary = f"The job went on after this: {summary}"
    fix = [*_fix_lines(faults, number, places), *_alternative_lines(first, number)]
    return Finding(
        code=cause.code.name,
        severity=first.severity,
        nodes=nodes,
        summary=summary,
        evidence=evidence,
        all_evidence=shorten(details + further, _ALL_EVIDENCE_LINES) if evidence != details + further else [],
        fix="\n".join(fix),
        job_error="" if first.confidence else fill(cause.job_error, first.values),  # a log's line is in the evidence
        confidence=first.confidence,
        confirm=first.confirm,
        action="none" if first.severity == "info" else cause.action,
        column=first.side or cause.column or "",
        drain=[],
        ignored=first.is_ignored,
        ranks=sorted({rank for fault in faults for rank in fault.ranks}),
    )


def _alike(faults: Iterable[Fault]) -> Iterable[list[Fault]]:
    groups = defaultdict(list)
    for fault in faults:
        groups[fault.code, fault.severity, fault.is_ignored, fill(fault.cause.summary, fault.values)].append(fault)
    return groups.values()


def findings_from(faults: Iterable[Fault], places: Mapping[str, Place]) -> list[Finding]:
    """Return findings in the order of the faults, where no cluster was checked.

    `places` lists the nodes in order. Its entry for "" serves the faults that name no node.
    """
    order = {name: at for at, name in enumerate(places)}
    return [_finding(alike, places, order) for alike in _alike(faults)]


def findings_of(assessment: Assessment, recommended: Recommendation | None) -> list[Finding]:
    """Return one finding for each kind of fault, the worst first."""
    observations = assessment.view.observations
    places = observations.places
    order = {name: at for at, name in enumerate(observations.hosts)}
    findings = []
    for faults in _alike(assessment.faults):
        finding = _finding(faults, places, order)
        fixes = [f.settings_fix for f in faults if f.settings_fix and assessment.is_fixed_by_settings(f)]
        by_settings = _settings_sentence(fixes, recommended) if recommended and fixes else ""
        drained = {node for fault in faults for node in assessment.nodes_to_drain(fault)}
        findings.append(
            replace(
                finding,
                fix="\n".join(filter(None, [by_settings, finding.fix])) or _NOT_YET,
                mended=recommended is not None and len(fixes) == len(faults),
                drain=[node for node in finding.nodes if node in drained],
            )
        )
    return worst_first(findings)
