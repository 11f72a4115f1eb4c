"""A simulated agent's answers on what the job needs besides NCCL."""


class FrameworkAnswers:
    def needs_describe(self, variables, timeout):
        machine, own = self.machine, self.machine.ports[0].ip
        config = {"path": "default_config.yaml", "text": machine.accelerate} if machine.accelerate else None
        return {
            "env": {name: value for name, value in (machine.env | self.world.job_env).items() if name in variables},
            "default_ipv4": own if machine.default_source is None else machine.default_source,
            "default_ipv6": "",
            "first_listed": own,
            "accelerate": config,
            "ray_folder": machine.env.get("TMPDIR", "/tmp"),
            "proxies": [name for name in machine.env if name == "http_proxy"],
            "no_proxy": machine.env.get("no_proxy", ""),
        }
