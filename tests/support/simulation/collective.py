"""A simulated agent's answers on torch and its collectives. No time passes: a result only says how long it took."""

from itertools import groupby
from typing import NamedTuple

from preflight.model.nccl import selection, versions
from preflight.model.network import Address
from support.simulation.nodes import Machine

PASS = {"status": "ok", "phase": "done", "seconds": 0.01, "active_seconds": 2.5}  # as long as a start took on an H100
HANG = {"status": "timeout"}
NO_INTERFACE = {"status": "error", "error": "Last error:\nBootstrap : no socket interface found"}
STOPPED = {"status": "stopped"}


class Rank(NamedTuple):
    """One process of a collective, with every variable that NCCL would read in it."""

    machine: Machine
    gpu: int | None
    env: dict
    task: dict

    @property
    def ports(self):
        """The interfaces that NCCL would use, of which the first bootstraps."""
        ports = {port.name: port for port in self.machine.ports}
        addresses = [Address(port.name, port.ip, int(port.address.split("/")[1])) for port in ports.values()]
        chosen = selection.socket_interfaces(addresses, self.env, versions.from_code(self.machine.nccl))
        return [ports[address.interface] for address in chosen]


def failed_bootstrap(ranks):
    """Return how NCCL ends on each node when a rank has no interface, or cannot reach another's first one."""
    by_node = {rank.machine.name: rank for rank in ranks}
    if ranks[0].task["backend"] != "nccl" or len(by_node) == 1:
        return None
    if lacking := [node for node, rank in by_node.items() if not rank.ports]:
        return dict.fromkeys(lacking, NO_INTERFACE)
    needed = {rank.ports[0].switch for rank in by_node.values()}
    joined = all(needed <= {port.switch for port in rank.machine.ports if port.switch} for rank in by_node.values())
    return None if joined else dict.fromkeys(by_node, HANG)


class CollectiveAnswers:
    def collective_load_torch(self, timeout):
        return {"backends": ["gloo", "nccl"], "architectures": self.machine.architectures}

    def join_collective(self, number, tasks):
        hardware = self.machine.hardware
        if tasks[0].get("count_gpus"):
            gpus = hardware.get("torch_gpus", len(hardware.get("cuda", {}).get("devices", [])))
            self.reply(number, [{"status": "ok", "phase": "start", "gpus": gpus}])
            return
        if tasks[0].get("product"):
            usual = {**PASS, "seconds": 0.00016, "model": "NVIDIA H100 80GB HBM3"}
            self.reply(number, [usual | self.world.product(self.machine.name, task["gpu"]) for task in tasks])
            return
        self.waiting = (number, [None] * len(tasks))
        for place, task in enumerate(tasks):
            members = self.world.groups[task["store"][1]]
            members.append((self, place, self.rank(task)))
            if len(members) == task["world_size"]:
                self.end_collective(members)

    def rank(self, task):
        machine = self.machine
        of_file = dict(line.split("=", 1) for line in reversed(machine.nccl_conf.splitlines()) if "=" in line)
        inherited = {
            name: value for name, value in (machine.env | self.world.job_env).items() if name not in task["unset"]
        }
        return Rank(machine, task["gpu"], of_file | inherited | task["env"], task)

    def end_collective(self, members):
        """Give each rank its result. Where only some nodes are given an ending, the others wait for those."""
        ranks = [rank for _, _, rank in members]
        task = ranks[-1].task
        endings = failed_bootstrap(ranks) or self.world.endings(ranks) or {}
        everywhere = self.world.collective([(rank.machine.name, rank.gpu) for rank in ranks], task["env"])
        statuses = {ending.get("status", "ok") for ending in endings.values()}
        otherwise = everywhere or (STOPPED if "error" in statuses else HANG if "timeout" in statuses else {})
        seconds = max(ending.get("active_seconds", 0) for ending in [PASS, *endings.values()])
        for agent, place, rank in members:
            ending = otherwise | endings.get(rank.machine.name, {})
            if ending.get("status", "ok") != "ok":
                result = {"phase": "all_reduce", "active_seconds": 1.0, **ending}
            elif seconds > task["timeout"]:
                result = {"phase": "all_reduce", "active_seconds": 1.0, **HANG}
            else:
                result = {**PASS, **ending, "active_seconds": seconds}
            agent.finish(place, {"log": rank.machine.nccl_log, **result})

    def finish(self, place, result):
        number, results = self.waiting
        results[place] = result
        if all(results):
            self.waiting = None
            self.reply(number, results)

    def collective_stop(self):
        for place, result in enumerate(self.waiting[1] if self.waiting else []):
            if not result:
                self.finish(place, {**STOPPED, "phase": "init_process_group"})


def hangs(assessment):
    """Return the deadline of each round in which something hung, with None for the whole --collective-timeout."""
    rounds = groupby(
        assessment.view.observations.attempts, lambda attempt: (attempt.group.purpose, attempt.group.deadline)
    )
    return [deadline for (_, deadline), attempts in rounds if any(each.symptom == "timeout" for each in attempts)]
