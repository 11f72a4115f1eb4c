"""Hide the faults that only follow from others, as each cause's `hides` says."""

from __future__ import annotations

from collections import defaultdict

from preflight.causes import Cause
from preflight.checks.fault import Fault
from preflight.model.report import SEVERITY_ORDER


def _outranks(cause: Fault, symptom: Fault, node: str) -> bool:
    """A fault that leaves a node out stays unless its cause leaves that node out too."""
    if cause.code is symptom.code:
        return symptom.severity != "fail" and symptom.settings_fix in (None, cause.settings_fix)
    is_as_severe = SEVERITY_ORDER[cause.severity] >= SEVERITY_ORDER[symptom.severity]
    return is_as_severe and (not symptom.excludes or (cause.excludes and node not in cause.spared))


def without_symptoms(faults: list[Fault]) -> list[Fault]:
    """Drop each fault whose nodes all have its cause, or a more severe fault of the same code."""
    by_symptom: defaultdict[tuple[Cause | str, str], list[Fault]] = defaultdict(list)
    for fault in faults:
        own_code = (fault.code.name,) if fault.severity == "fail" else ()
        for symptom in (*fault.cause.hides, *own_code):
            for node in fault.nodes:
                by_symptom[symptom, node].append(fault)

    def causes_on(node: str, fault: Fault) -> list[Fault]:
        return [*by_symptom.get((fault.code.name, node), ()), *by_symptom.get((fault.cause, node), ())]

    def is_explained_by_one_end(fault: Fault) -> bool:
        """The fault of one link names both its ends."""
        ends = fault.nodes if len(fault.nodes) == 2 and fault.code.between_nodes and not fault.excludes else ()
        causes = (cause for node in ends for cause in by_symptom.get((fault.code.name, node), ()))
        return any(cause.severity == "fail" and cause.code is not fault.code for cause in causes)

    def is_explained_everywhere(fault: Fault) -> bool:
        return all(any(_outranks(cause, fault, node) for cause in causes_on(node, fault)) for node in fault.nodes)

    return [f for f in faults if not f.nodes or not (is_explained_by_one_end(f) or is_explained_everywhere(f))]
