"""A simulated agent's answers on what a node is: its facts, software and hardware."""

from support.simulation.nodes import Port


class HostAnswers:
    def host_facts(self, env):
        machine = self.machine
        ports = [Port("lo", "127.0.0.1/8", None, 0, 65536), *machine.ports]
        conf = {"system": {"path": "/etc/nccl.conf", "hex": machine.nccl_conf.encode().hex()}}
        return {
            "hostname": machine.name,
            "kernel": "6.8.0",
            "boot_id": f"boot-{machine.name}",
            "net_namespace": "net:[1]",
            "container": False,
            "place": "host",
            "python": "/usr/bin/python3",
            "python_version": "3.11.0",
            "addresses": [{"interface": p.name, "ip": p.ip, "prefix": int(p.address.split("/")[1])} for p in ports],
            "links": [
                {"name": p.name, "index": at, "mtu": p.mtu, "state": "up", "kind": "ethernet" if p.switch else "bridge"}
                for at, p in enumerate(ports, 1)
            ],
            "env": machine.env | env,
            "conf_files": conf,
            "limits": machine.limits,
            "shm": {"free": machine.shm_free, "total": 64 << 30, "writable": True},
        }

    def software_describe(self, timeout):
        nccl = {"path": "libnccl.so.2", "version": self.machine.nccl}
        return {"torch": self.machine.torch, "nccl": nccl if self.machine.torch else None}

    def gpus_describe(self, timeout):
        return self.machine.hardware

    def gpu_health_read(self, timeout, nvidia):
        return self.machine.hardware.get("later_reading", {})

    def rdma_describe(self, timeout):
        return self.machine.hardware.get("rdma", {})
