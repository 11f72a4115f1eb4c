"""A simulated agent's answers on throughput."""

import asyncio


class ThroughputAnswers:
    def counters_snapshot(self, interfaces, ports):
        bridges = {port.name for port in self.machine.ports if not port.switch}  # with no physical link under them
        names = [name for name in (*interfaces, *ports) if name not in bridges]
        return {name: {name: self.world.counters(self.machine.name, name)} for name in names}

    def counters_activity(self, interfaces, ports):
        return self.machine.hardware.get("activity", {})

    def join_round(self, number, target):
        """The transfers that are asked for in one turn of the event loop run at the same time."""
        if not self.world.round:
            asyncio.get_running_loop().call_soon(self.end_round)
        self.world.round[self.machine.name, self.world.machines[target[3]].name] = (self, number, target)

    def end_round(self):
        transfers, self.world.round = self.world.round, {}
        crowded = dict(self.world.crowd(list(transfers)))
        for pair, (agent, number, target) in transfers.items():
            agent.reply(number, agent.transfer(target) | crowded.get(pair, {}))

    def transfer(self, target):
        peer = self.world.machines[target[3]]
        far = next(port for port in peer.ports if port.ip == target[0])
        near = next(port for port in self.machine.ports if port.subnet == far.subnet)
        return {"gbps": min(near.gbps, far.gbps), "segments": 100_000, **self.world.link(self.machine.name, peer.name)}
