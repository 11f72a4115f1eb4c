"""A simulated agent's answers on its folders and its clock."""

import time


class StorageAnswers:
    def host_facts(self, env, required, folder, script, timeout):
        machine = self.machine
        clock = None if machine.clock_ahead is None else time.time() + machine.clock_ahead
        return super().host_facts(env) | {"paths": machine.paths, "clock": clock}

    def _folder(self, path):
        return {"path": path, "kind": "xfs", "free": 1 << 40} | self.machine.folder

    def storage_plant(self, folders, name, timeout):
        self.world.files[self.machine.volume].update(f"{name}-{at}" for at in range(len(folders)))
        return [self._folder(folder) for folder in folders]

    def storage_look(self, folder, names, timeout):
        return self._folder(folder) | {"seen": sorted(self.world.files[self.machine.volume].intersection(names))}

    def storage_release(self, timeout):
        pass
