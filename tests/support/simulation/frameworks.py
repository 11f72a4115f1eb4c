"""A simulated agent's answers on what the job needs besides NCCL."""


class FrameworkAnswers:
    def needs_describe(self, variables, timeout):
        machine, own = self.machine, self.machine.ports[0].ip
        return {
            "env": {name: value for name, value in (machine.env | self.world.job_env).items() if name in variables},
            "default_ipv4": own if machine.default_source is None else machine.default_source,
            "default_ipv6": "",
            "first_listed": own,
            "ray_folder": machine.env.get("TMPDIR", "/tmp"),
            "proxies": [name for name in machine.env if name == "http_proxy"],
            "no_proxy": machine.env.get("no_proxy", ""),
        }

    def accelerate_file_describe(self, path, folder, timeout):
        return {"path": path or "default_config.yaml", "text": self.machine.accelerate or None}
