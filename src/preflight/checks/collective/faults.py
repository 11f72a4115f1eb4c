"""A collective that fails, hangs, gives a wrong result or does not run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from preflight.causes import collective, incomplete
from preflight.causes.rdma.codes import RDMA_MISMATCH
from preflight.checks.collective.diagnostics import diagnostic_faults
from preflight.checks.collective.search import FailureSearch, Suspect
from preflight.checks.collective.suspects import attempt_fault, by_symptom, setting_fault, suspect_fault
from preflight.checks.collective.variables import BadSetting
from preflight.checks.fault import BY_MASTER, Fault, SettingsFix
from preflight.checks.gpus.speed import product_faults, speed_faults
from preflight.checks.rdma.log import logged_rdma_faults
from preflight.checks.view import ClusterView, logs_of
from preflight.model.collective import Attempt
from preflight.model.gpu_use import has_gpus, idle_nodes
from preflight.model.job import same_in_effect
from preflight.model.nccl.variables import can_be_suspected
from preflight.model.node import NodeInfo
from preflight.model.ranks import has_torch, own_call_errors, runtimes, unable_nodes
from preflight.model.report import Backend
from preflight.model.settings import GLOO_IFNAME, NCCL_IFNAME

_ONLY_ALL_TO_ALL = "The collectives of DDP and FSDP passed. A job that calls all_to_all, as MoE models do, would fail."


def _no_torch(info: NodeInfo) -> str:
    nor = ", and no libnccl" if has_gpus(info) and not info.software.nccl else ""
    return f"there is no torch in {info.facts.python}{nor}; name the job's interpreter with --python"


def skip_reason(view: ClusterView, usable: list[str]) -> str:
    """Say why no collective ran, in words that can follow "because"."""
    observations = view.observations
    if observations.options.backend == "none":
        return "--backend none was given"
    if observations.interrupted:
        return "the run was interrupted"
    if not observations.nodes:
        return "no node could be reached"
    if not has_torch(observations) and not runtimes(observations):
        return _no_torch(next(iter(observations.nodes.values())))
    if own_call_errors(observations):
        return "preflight's own calls to CUDA or NCCL failed"
    if not view.backend:
        return "torch could not be imported"
    if any(gap.column == "all_reduce" for gap in observations.gaps):
        return "preflight's own torch process failed"
    if not usable:
        return "the failures leave too few nodes"
    if view.backend == "nccl" and not any(runtime.gpus for runtime in runtimes(observations).values()):
        return "torch sees no GPU"
    return "every node is busy" if observations.options.sweep else "every GPU is in use"


def skipped_faults(view: ClusterView, usable: list[str]) -> Iterator[Fault]:
    """Report the usable nodes whose GPUs NCCL did not run on."""
    observations = view.observations
    if errors := own_call_errors(observations):
        yield Fault(cause=incomplete.OWN_CALL_FAILED, severity="warn", nodes=errors)
    busy = observations.options.sweep and len(idle_nodes(observations)) < len(observations.nodes)
    explained = busy and bool(observations.attempts)
    ran = {node for attempt in observations.attempts if attempt.backend == "nccl" for node in attempt.group.nodes}
    reported = ran | set(unable_nodes(observations))
    untested = [name for name in usable if has_gpus(observations.nodes[name]) and name not in reported]
    if observations.options.backend in ("auto", "nccl") and untested and not observations.interrupted and not explained:
        reason = "its GPUs are in use" if ran else skip_reason(view, usable)
        if not ran and observations.attempts:
            reason = "torch sees no GPU, so only Gloo was tested"
        bare = {n: info for n, info in observations.nodes.items() if ran and not (info.torch or info.libnccl)}
        yield Fault(
            cause=collective.NCCL_NOT_RUN,
            severity="fail"
            if observations.options.backend == "nccl" and not ran and not observations.options.sweep
            else "warn",
            nodes={node: _no_torch(bare[node]) if node in bare else reason for node in untested},
        )


def predicts_failure(faults: Iterable[Fault], backend: Backend) -> bool:
    """Tell whether the faults say that this backend fails under the job's own settings."""
    return any(
        fault.predicts == backend or (fault.settings_fix and not fault.predicts)
        for fault in faults
        # The ranks meet at preflight's own store, so the job's master does not bear on them.
        if fault.severity == "fail" and fault.settings_fix is not BY_MASTER
    )


def _changed_variables(view: ClusterView, failure: Attempt) -> BadSetting | None:
    """Return the NCCL variables that set a passing attempt apart from a failed one, if nothing else does."""
    passed, nodes = _largest_pass(view), failure.group.nodes
    if not passed or passed.group.nodes != nodes or not all(node in view.jobs for node in nodes):
        return None
    change: dict[str, str | None] = {}
    for node in nodes:
        own = view.jobs[node].env
        recommended = passed.settings.applied(node, own)
        differing = (name for name in {**own, **recommended} if own.get(name) != recommended.get(name))
        change |= {name: recommended.get(name) for name in filter(can_be_suspected, differing)}
    changed = replace(failure.group, change=change).settings
    is_all = change and same_in_effect(view.jobs, nodes, changed, passed.settings, failure.backend)
    return BadSetting(change, failure, passed) if is_all else None


def _job_settings_fault(view: ClusterView, attempt: Attempt) -> Fault:
    """Return the fault for an attempt that failed under the job's settings only."""
    if found := _changed_variables(view, attempt):
        return setting_fault(attempt, found)
    cause = by_symptom(attempt, collective.FAILS_AS_JOB, collective.HANGS_AS_JOB)
    fault = attempt_fault(cause, attempt, attempt.group.nodes)
    return replace(fault, settings_fix=SettingsFix(chosen=(NCCL_IFNAME, GLOO_IFNAME)))


def _confirmed_prediction(fault: Fault, backend: Backend, earlier: list[Fault]) -> Fault | None:
    """Return the earlier fault that foretold this failure on these nodes, now as a fact with its evidence."""
    for foretold in earlier:
        is_unfixed = foretold.predicts == backend and foretold.severity == "fail" and not foretold.settings_fix
        if is_unfixed and foretold.nodes.keys() == fault.nodes.keys():
            return replace(foretold, evidence=fault.evidence, excludes=True, predicts=None)
    return None


def _may_lack_a_vni(view: ClusterView, suspect: Suspect, fault: Fault) -> bool:
    """Tell whether nodes may fail together only because preflight's processes are not in one step, as a job's are."""
    on_slingshot = all(node in view.jobs and view.jobs[node].transport.name == "Slingshot" for node in suspect.nodes)
    is_between_all = suspect.kind == "everyone" and len(suspect.nodes) > 1 and len(fault.nodes) == len(suspect.nodes)
    is_possible = on_slingshot and suspect.attempt.backend == "nccl" and not view.observations.options.in_job_step
    is_of_node = fault.cause.code.eludes_probes and not fault.cause.code.between_nodes
    return is_possible and is_between_all and not is_of_node


def _fault_of(view: ClusterView, suspect: Suspect, earlier: list[Fault]) -> Fault:
    """Return a suspect's fault, in the light of the other attempts and of what was predicted."""
    attempt, as_job = suspect.attempt, view.as_job
    fault = suspect_fault(view, suspect)
    if attempt.symptom == "wrong":
        return fault
    if suspect.kind == "once":
        return _job_settings_fault(view, attempt) if attempt.group.as_job else fault.as_warning()
    job_works = as_job and as_job.ok and as_job.group.role == "job" and as_job.group.slots == attempt.group.slots
    if suspect.kind == "everyone" and attempt.group.role == "check" and job_works:
        cause = by_symptom(attempt, collective.FAILS_AS_TEST, collective.HANGS_AS_TEST)
        return replace(attempt_fault(cause, attempt, suspect.nodes), severity="warn", excludes=True)
    if confirmed := _confirmed_prediction(fault, attempt.backend, earlier):
        return confirmed
    if _may_lack_a_vni(view, suspect, fault):
        return replace(fault.as_warning(), cause=incomplete.SEPARATE_SLURM_STEPS)
    return fault


def _as_the_job_would_meet_it(view: ClusterView, failure: Attempt, fault: Fault) -> Fault:
    """Leave no node out for what only the all_to_all shows. A sweep has no job, and asks for everything."""
    if (
        not failure.fails_on_extra_demand
        or view.observations.options.sweep
        or fault.cause.code is collective.COLLECTIVE_WRONG_RESULT
    ):
        return fault
    return replace(fault.as_warning(), spared=frozenset(fault.nodes), evidence=[_ONLY_ALL_TO_ALL, *fault.evidence])


def _search_faults(view: ClusterView, search: FailureSearch, earlier: list[Fault]) -> Iterator[Fault]:
    for suspect in search.suspects:
        if suspect.kind != "once" or suspect.attempt.symptom != "wrong":  # that one is placed more precisely below
            yield _fault_of(view, suspect, earlier)
    if search.setting:
        yield setting_fault(search.failure, search.setting)
    if search.wanted:
        yield suspect_fault(view, Suspect("unfinished", search.failure.group.nodes, search.failure))


def _is_settings_doing(attempt: Attempt, search: FailureSearch) -> bool:
    """Tell whether a wrong result came about under a setting that was shown to cause wrong results."""
    setting = search.setting
    if not setting or setting.failure.symptom != "wrong":
        return False
    kept_it = not setting.change.items() <= attempt.group.change.items()
    return kept_it and attempt.group.recommended == search.failure.group.recommended


def _stray_wrong_results(view: ClusterView) -> Iterator[Fault]:
    """Report each wrong result that no search has explained, on the nodes that saw it. None is ever forgotten."""
    if any(search.wanted for search in view.failure_searches) and not view.observations.interrupted:
        return
    suspects = [suspect for search in view.failure_searches for suspect in search.suspects if suspect.kind != "once"]
    blamed = {node for suspect in suspects if suspect.attempt.symptom == "wrong" for node in suspect.nodes}
    wrong = [attempt for attempt in view.observations.attempts if attempt.symptom == "wrong"]
    for attempt in sorted(wrong, key=lambda attempt: len(attempt.group.nodes)):
        explained = any(_is_settings_doing(attempt, search) for search in view.failure_searches)
        if not explained and blamed.isdisjoint(attempt.group.nodes):
            nodes = list(dict.fromkeys(slot.node for slot, _ in attempt.witnesses))
            blamed.update(nodes)
            yield suspect_fault(view, Suspect("once", nodes, attempt))


def _largest_pass(view: ClusterView) -> Attempt | None:
    """Return the passing attempt whose log best shows what the job would use."""
    if view.as_job and view.as_job.ok:
        return view.as_job
    passed = [attempt for attempt in reversed(view.observations.attempts) if attempt.ok and not attempt.group.change]
    return max(passed, key=lambda attempt: len(attempt.results), default=None)


def collective_faults(view: ClusterView, earlier: list[Fault]) -> Iterator[Fault]:
    """Report what the collectives showed. `earlier` are the faults found so far, which may explain a failure."""
    for search in view.failure_searches:
        for fault in _search_faults(view, search, earlier):
            yield _as_the_job_would_meet_it(view, search.failure, fault)
    yield from _stray_wrong_results(view)
    as_job = view.as_job
    if as_job and as_job.group.role == "job" and as_job.symptom in ("error", "timeout"):
        fails_anyway = any(
            suspect.kind == "everyone" or suspect.switch
            for search in view.failure_searches
            for suspect in search.suspects
        )
        if not fails_anyway and not predicts_failure(earlier, as_job.backend):
            yield _as_the_job_would_meet_it(view, as_job, _job_settings_fault(view, as_job))
    passed = _largest_pass(view)
    if passed and len(passed.group.nodes) > 1 and not any(fault.cause.code is RDMA_MISMATCH for fault in earlier):
        yield from logged_rdma_faults(view.jobs, logs_of(passed), Counter(slot.node for slot in passed.group.slots))


def benchmark_faults(view: ClusterView) -> Iterator[Fault]:
    """Report what a sweep's measurements of the GPUs showed."""
    yield from product_faults(view.observations)
    yield from speed_faults(view.observations)
    yield from diagnostic_faults(view.observations)
