"""What the scan found in all logs of one job, as the later steps look it up."""

from __future__ import annotations

from collections import defaultdict

from preflight.causes import Place
from preflight.explain.addresses import Addresses
from preflight.explain.scan.lines import LogFile, LogLine
from preflight.explain.scan.prefixes import is_container_id
from preflight.explain.signatures.topics import Topic


class JobLogs:
    def __init__(self, lines: list[LogLine], files: list[LogFile]) -> None:
        self.lines = lines  # in the order in which they were read
        self.files = files
        self.nodes = list(dict.fromkeys(line.node for line in lines if line.node))
        self._by_topic: defaultdict[Topic | None, list[LogLine]] = defaultdict(list)
        for line in lines:
            self._by_topic[line.topic].append(line)
        self.addresses = Addresses(self.about(Topic.BOOTSTRAP, Topic.SOCKETS), self.about(Topic.NETWORK))

    @property
    def spans_nodes(self) -> bool:
        """Whether the logs show more than one node."""
        return len(self.nodes) > 1 or bool(self.first(Topic.SEVERAL_NODES))

    @property
    def place(self) -> Place:
        """The kind of place in which the job ran, where the logs show just one."""
        signs: dict[Place, object] = {
            "slurm": self.first(Topic.SLURM),
            "pod": self.first(Topic.POD),
            "docker": any(map(is_container_id, self.nodes)),
        }
        shown = [place for place, sign in signs.items() if sign]
        return shown[0] if len(shown) == 1 else "unknown"

    def about(self, *topics: Topic) -> list[LogLine]:
        """Return the lines of these topics, topic by topic."""
        return [line for topic in topics for line in self._by_topic.get(topic, [])]

    def first(self, *topics: Topic) -> LogLine | None:
        """Return the first line of the first of these topics that the logs have."""
        return next((self._by_topic[topic][0] for topic in topics if topic in self._by_topic), None)

    def settings(self, variable: str) -> list[LogLine]:
        """Return the lines in which NCCL reports the value of one of its variables."""
        return [line for line in self.about(Topic.SETTING) if line.get("name") == variable.removeprefix("NCCL_")]
