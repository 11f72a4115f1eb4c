"""An assessment's settings, in the shape of the report."""

from __future__ import annotations

from collections import Counter

from preflight.advice.assess import Assessment
from preflight.advice.moving import Slowdown
from preflight.advice.selection import culprits_of, slowdowns_of
from preflight.advice.settings import secret_settings
from preflight.checks.fault import BY_MASTER
from preflight.model.frameworks import RAY_NODE_IP, RAY_PORT
from preflight.model.gpu_use import visible_gpus
from preflight.model.report import Recommendation
from preflight.text import quote


def _with_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _master_variables(assessment: Assessment) -> dict[str, str]:
    if trial := assessment.master:
        return {"MASTER_ADDR": trial.plan.address, "MASTER_PORT": str(trial.binding.port)}
    if assessment.keeps_own_master or not assessment.usable:
        options = assessment.view.observations.options
        first = assessment.job_nodes[0]
        address = options.master_addr or (assessment.view.address_of(first) if first in assessment.usable else first)
        return {"MASTER_ADDR": address, "MASTER_PORT": str(options.port)}
    return {"MASTER_ADDR": assessment.view.address_of(assessment.usable[0])}


def _torchrun_command(assessment: Assessment) -> list[str]:
    """Return torchrun's options for the verified master, since it reads neither MASTER_ADDR nor MASTER_PORT."""
    trial, observations = assessment.master, assessment.view.observations
    if not trial:
        return []
    address, port = trial.plan.address, trial.binding.port
    size = f"--nnodes={len(assessment.job_nodes)}"
    gpus = {len(visible_gpus(observations.nodes[node])) for node in assessment.usable}
    if len(gpus) == 1 and 0 not in gpus:
        size += f" --nproc-per-node={gpus.pop()}"
    if observations.options.rendezvous == "c10d":
        return [f"torchrun {size} --rdzv-backend=c10d \\", f"  --rdzv-endpoint={quote(_with_port(address, port))} ..."]
    return [
        f"torchrun {size} --master-addr={quote(address)} --master-port={port} \\",
        f"  --node-rank=N ...  # N is 0 on {trial.plan.node}",
    ]


def _launcher_commands(assessment: Assessment, env: dict[str, str]) -> list[str]:
    """Return the options that the job's launcher needs beside the variables."""
    frameworks, master = assessment.view.observations.options.framework, _master_variables(assessment)
    address, port = quote(master["MASTER_ADDR"]), master.get("MASTER_PORT", "29500")
    commands = []
    if "ray" in frameworks and assessment.usable:
        own = f' --node-ip-address="${RAY_NODE_IP}"' if RAY_NODE_IP in env else ""
        head = assessment.usable[0]
        commands += [
            f"ray start --head{own}  # on {head}",
            f"ray start --address={quote(_with_port(assessment.view.address_of(head), RAY_PORT))}{own}",
        ]
    if "deepspeed" in frameworks:
        commands.append(f"deepspeed --master_addr={address} --master_port={port} ...")
    if "accelerate" in frameworks:
        commands.append(f"accelerate launch --main_process_ip={address} --main_process_port={port} ...")
    if "jax" in frameworks:
        commands.append(f"export JAX_COORDINATOR_ADDRESS={quote(_with_port(master['MASTER_ADDR'], int(port)))}")
    return commands if frameworks else _torchrun_command(assessment)


def _exclude_to_keep_speed(slowdowns: list[Slowdown], usable: list[str]) -> list[str]:
    """Return the nodes without which no setting costs speed, where the others are enough for a job."""
    culprits = culprits_of(slowdowns)
    helps = len(usable) - len(culprits) >= min(2, len(usable) - 1) > 0
    return [node for node in usable if node in culprits] if helps else []


def _needs_settings(assessment: Assessment) -> bool:
    """Tell whether a failure or a warning needs any setting besides another master."""
    alarms = (fault for fault in assessment.faults if fault.severity != "info" and fault.settings_fix != BY_MASTER)
    return any(map(assessment.is_fixed_by_settings, alarms))


def recommendation(assessment: Assessment) -> Recommendation | None:
    """Return the value that most nodes get for each variable, and the exceptions. None where no job could run."""
    observations, jobs, usable = assessment.view.observations, assessment.view.jobs, assessment.usable
    unchecked = observations.unchecked
    if observations.interrupted or not (usable or len(unchecked) == len(observations.hosts)):
        return None
    given = assessment.settings.env
    names = dict.fromkeys(name for node in usable for name in given[node])
    if keeps_own := bool(unchecked) and not _needs_settings(assessment):
        # The chosen interfaces may not exist on an unchecked node, so a job with no known fault keeps its own.
        names = {name: None for name in names if name in observations.options.job_env}
    # Where only some nodes get a value, the others keep the one that they have.
    values = {node: {name: given[node].get(name, jobs[node].env.get(name, "")) for name in names} for node in usable}
    env = {name: Counter(own[name] for own in values.values()).most_common(1)[0][0] for name in names}
    attempt = None if unchecked else assessment.verifying_attempt(usable)
    slowdowns = slowdowns_of(assessment) if usable and not keeps_own else []
    return Recommendation(
        env=env | _master_variables(assessment),
        node_env={node: dict(sorted(own.items() - env.items())) for node, own in values.items() if own != env},
        unset=list(assessment.settings.unset),
        exclude=[name for name in observations.hosts if name not in values and name not in unchecked],
        unchecked=unchecked,
        spares=assessment.spares,
        verified_by=attempt.backend if attempt else "sockets",
        costs=list(dict.fromkeys(slowdown.cost for slowdown in slowdowns)),
        exclude_to_keep_speed=_exclude_to_keep_speed(slowdowns, usable),
        hidden_env=[
            name for name in secret_settings(assessment.view) if name not in (*env, *assessment.settings.unset)
        ],
        options=_launcher_commands(assessment, env),
    )
