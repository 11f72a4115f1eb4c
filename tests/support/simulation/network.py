"""A simulated agent's answers on names, listeners, probes and ports.

A test may give the simulation a `port_filter(source, target, interface, number)`, which works as its `firewall` does.
"""

import errno

_ERRNOS = {"dropped": errno.ETIMEDOUT, "refused": errno.ECONNREFUSED, "stalled": errno.ETIMEDOUT}


class NetworkAnswers:
    def names_resolve(self, names, timeout, with_fqdn):
        def answer(name):
            if name == self.machine.name:
                return dict.fromkeys(("addresses", "local"), (self.machine.own_name_is or self.machine.ports[0].ip,))
            if name in self.world.by_name:
                return {"addresses": [self.world.by_name[name].ports[0].ip]}
            return {"addresses": [name]} if name[0].isdigit() else {"error": "Name or service not known"}

        return {"answers": {name: answer(name) for name in names}, "fqdn": self.machine.name}

    def listener_reserve_port(self):
        self.world.last_port += 1
        low, high = self.machine.limits["ports"]
        return low + (self.world.last_port - low) % (high - low + 1)

    def listener_listen(self, addresses, token, node):
        return [self.listener_reserve_port() for _ in addresses]

    def listener_hold_master(self, port, token, node, timeout):
        taken = {"error": "Address already in use", "owner": "python (pid 7, uid 0)"}
        return taken if port in self.machine.taken_ports else {"port": port or self.listener_reserve_port()}

    def listener_release_master(self):
        pass

    def probe(self, ip, number, node):
        machine, wanted = self.machine, self.world.machines[node]
        if wanted is machine:
            return {"outcome": "ok", "source": ip, "seen": ip, "via": "lo"}
        subnet = next((port.subnet for port in wanted.ports if port.ip == ip), None)
        if not (own := next((port for port in machine.ports if port.subnet == subnet), None)):
            return {"outcome": "no-route", "errno": errno.ENETUNREACH}
        route = {"source": own.ip, "via": own.name}
        owner, port = self.world.owners.get((own.switch, ip), (None, None))
        if not own.switch or not owner:
            return {"outcome": "no-route", "errno": errno.EHOSTUNREACH, **route}
        outcome = self.filtered(wanted, port, [number])[0] if owner is wanted else "refused"
        seen = own.ip if outcome in (None, "stalled") else ""
        return {"outcome": outcome or "ok", "errno": _ERRNOS.get(outcome, 0), "seen": seen, "rtt_us": 90, **route}

    def filtered(self, target, port, numbers):
        """Return what becomes of a connection to each of these port numbers. None lets it through."""
        outcome = self.world.firewall(self.machine.name, target.name, port)
        if outcome not in (None, "stalled") or not (port_filter := getattr(self.world, "port_filter", None)):
            return [outcome] * len(numbers)
        return [port_filter(self.machine.name, target.name, port, number) or outcome for number in numbers]

    def prober_probe(self, targets, token, timeout):
        return [self.probe(ip, number, node) for ip, _, number, node, _ in targets]

    def ports_hold(self, requests):
        return [
            [number for number in numbers if number not in self.machine.taken_ports] for _, _, numbers, _ in requests
        ]

    def scan(self, ip, numbers, connections):
        owners = (self.world.owners.get((own.switch, ip)) for own in self.machine.ports if own.switch)
        if not (found := next(filter(None, owners), None)):
            return {"errors": [errno.EHOSTUNREACH] * len(numbers)}
        errors = [_ERRNOS[each] if each in ("dropped", "refused") else 0 for each in self.filtered(*found, numbers)]
        is_tried = connections and 0 in errors
        return {"errors": errors, "capacity": {"wanted": connections, "opened": connections} if is_tried else None}

    def ports_scan(self, requests, timeout, capacity_timeout):
        return [self.scan(ip, numbers, connections) for ip, _, numbers, connections in requests]

    def ports_keep_connections(self, ip, scope, port, count, timeout):
        return {"wanted": count, "opened": count}

    def ports_release(self):
        pass

    def routes_inspect(self, paths):
        return {"firewalls": ["ufw"]}

    def initfile_inspect(self, path, timeout):
        return {}

    def initfile_plant(self, path, timeout):
        return "ok"

    def initfile_look(self, path, patience, timeout):
        return "ok"
