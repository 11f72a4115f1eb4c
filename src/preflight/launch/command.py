"""What the words of COMMAND show: its launcher, its script, and whether it needs torch."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from preflight.options import AccelerateOptions, Options, is_setting

PLACEHOLDER = re.compile(r"(?:^|(?<==))\{(rank|nnodes|master_addr|master_port|host)\}\Z")

# What a program is, by its name.
_KINDS = {
    "python": r"python[\d.]*",
    "shell": r"(ba|da|k|z)?sh",
    "torchrun": r"torchrun",
    "accelerate": r"accelerate(-launch)?",
    "deepspeed": r"deepspeed|ds",
    "mpirun": r"(mpirun|mpiexec|orterun|prterun)(?!.*\.(py|sh)$).*",
    "srun": r"srun",
    "script": r".+\.(py|sh|bash)",
    "container": r"docker|podman|singularity|apptainer|enroot",
    "wrapper": r"env|uv|(micro)?mamba|conda|pixi|poetry|pdm|pipenv|hatch|numactl|taskset|time(out)?|(io)?nice"
    r"|chrt|prlimit|nohup|setsid|stdbuf|nsys|ncu|[sl]trace|compute-sanitizer",
}
_MODULES = {
    **dict.fromkeys(("torch.distributed.run", "torch.distributed.launch"), "torchrun"),
    **dict.fromkeys(("accelerate.commands.launch", "accelerate.commands.accelerate_cli"), "accelerate"),
    "deepspeed.launcher.runner": "deepspeed",
}
_ACCELERATE_TYPES = {
    "multi-gpu": "MULTI_GPU",
    "use-fsdp": "FSDP",
    "use-deepspeed": "DEEPSPEED",
    "use-megatron-lm": "MEGATRON_LM",
    "tpu": "XLA",
}
_TORCH_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")

# An option takes one value, unless it is listed here or an option, an interpreter or a script follows it.
_TAKES_TWO = re.compile(r"--?((g|omp|prte|pmix)?mca|g?env)")
_TAKES_ONE = re.compile(r"-[np]|--?(python|name|(task-)?(pro|epi)log|launch-agent|(bootstrap|launcher)-exec)")
_TAKES_NONE = re.compile(
    r"--?(no[-_].+|allow-run-as-root|(no)?oversubscribe|(tag|timestamp)-output|(report|display)-.+|use-hwthread-cpus"
    r"|g?env(all|none)|prepend-rank|l|label|verbose|v+|quiet|overlap|exclusive|exact|unbuffered|kill-on-bad-exit|K"
    r"|m|module|cpu|multi[-_]gpu|use[-_].+|same[-_]network|debug|standalone|force_multi|frozen|locked|nv|rm|it|i)"
)
_BEFORE_THE_PROGRAM = re.compile(r"run|exec|start|profile|launch|\w+=.*|(0x[\da-f]+|\d[\d.,-]*[smhd]?)", re.DOTALL)
# After these, a path no longer means what it does in the current folder of a node.
_MOVES = re.compile(r"(-[CD]|--?(wd|wdir|chdir|cwd|directory|container.*|bcast|preload-.+|path))(=.*)?")
_NAMES_HOSTS = re.compile(r"(-[Hf]\S*|--?(hosts?|(default-)?hostfile|machinefile|rankfile|app|configfile))(=.*)?")
_TORCH_IN_TEXT = re.compile(r"\b(import|from) torch\b|\btorchrun\b|\btorch\.distributed\.")
_IN_SHELL_TEXT = re.compile(r"(?:^|[;&|(\n]|\bexec )\s*(?:\w+=\S* +)*(mpirun|mpiexec|srun|deepspeed|accelerate)\S* ")


def _kind(word: str) -> str:
    return next((kind for kind, name in _KINDS.items() if re.fullmatch(name, os.path.basename(word))), "")


def _after_options(words: Sequence[str], at: int) -> int:
    """Return the place of the first word from `at` on that is neither an option nor its value."""
    while at < len(words) and (words[at].startswith("-") or _BEFORE_THE_PROGRAM.fullmatch(words[at])):
        word, following = words[at], "".join(words[at + 1 : at + 2])
        if not word.startswith("-") or word == "--" or "=" in word or re.fullmatch(r"-[A-Za-z]\d+", word):
            at += 1
        elif _TAKES_TWO.fullmatch(word) and "=" not in following:
            at += 3
        elif _TAKES_ONE.fullmatch(word):
            at += 2
        else:
            ends = _TAKES_NONE.fullmatch(word) or following.startswith("-") or _kind(following) not in ("", "deepspeed")
            at += 1 if ends else 2
    return at


@dataclass(frozen=True)
class Step:
    """One of the programs that start one another. Its options are the words from `start` to `end`."""

    kind: str
    start: int
    end: int


def _interpreter_step(words: Sequence[str], at: int, kind: str) -> Step:
    """Read the options of Python or a shell. Where code or a module follows, `end` is the end of COMMAND."""
    end = at + 1
    while end < len(words) and words[end].startswith("-"):
        if words[end] == "-m" and (launcher := _MODULES.get("".join(words[end + 1 : end + 2]))):
            return Step(launcher, end + 2, _after_options(words, end + 2))
        if re.fullmatch(r"-[A-Za-z]*c|-" if kind == "shell" else r"-[A-Za-z]*[cm].*|-", words[end]):
            return Step(kind, at + 1, len(words))
        end += 2 if re.fullmatch(r"-[WX]|-[a-z]*[oO]" if kind == "shell" else r"-[WX]", words[end]) else 1
    return Step(kind, at + 1, end)


def _other_script(word: str, follows_launcher: bool) -> str:
    """A script with no ending is known by its place. A program at an absolute path is more likely an installed one."""
    is_relative = os.sep in word and not os.path.isabs(word) and os.path.basename(os.path.dirname(word)) != "bin"
    return "script" if follows_launcher or is_relative else ""


def steps_of(words: Sequence[str], at: int = 0) -> Iterator[Step]:
    """Follow COMMAND from one program to the next, as far as they are known."""
    follows_launcher = False
    while at < len(words) and (kind := _kind(words[at]) or _other_script(words[at], follows_launcher)):
        if kind == "script" or (kind == "accelerate" and "launch" not in " ".join(words[at : at + 2])):
            if kind == "script":
                yield Step(kind, at + 1, len(words))
            return
        if kind in ("python", "shell"):
            step = _interpreter_step(words, at, kind)
        else:
            step = Step(kind, at + 1, _after_options(words, at + 1))
        yield step
        at, follows_launcher = step.end, step.kind in _TORCH_LAUNCHERS
        if step.kind in ("python", "shell"):
            if at < len(words):
                yield Step("script", at + 1, len(words))
            return
        if kind == "container":  # that was the image
            at += 1


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    steps: Sequence[Step]

    @classmethod
    def read(cls, words: Sequence[str]) -> Command:
        return cls(words, list(steps_of(words)))

    def step(self, *kinds: str) -> Step | None:
        return next((step for step in self.steps if step.kind in kinds), None)

    def options_of(self, step: Step) -> Sequence[str]:
        return self.words[step.start : step.end]

    def value(self, step: Step, name: str) -> str | None:
        """Return what a step gives an option, which may be spelt with - or _. A switch gives the word after it."""
        found, words = None, [*self.options_of(step), ""]
        for at, word in enumerate(words):
            key, equals, value = word.partition("=")
            if key.replace("_", "-") == f"--{name}":
                found = value if equals else words[at + 1]
        return found

    @property
    def spreader(self) -> Step | None:
        """The launcher that reaches the other nodes itself, and so is started on the first node only."""
        step = self.step("mpirun", "srun", *_TORCH_LAUNCHERS)
        if not step or step.kind in ("torchrun", "accelerate"):
            return None
        return None if step.kind == "deepspeed" and self.value(step, "no-ssh") is not None else step

    @property
    def takes_own_settings(self) -> bool:
        """Whether a shell can stand between the spreader and its one program, to give each node its own values."""
        step = self.spreader
        is_plain = {":", "--multi-prog"}.isdisjoint(self.words)
        return bool(step and step.kind != "deepspeed" and is_plain and step.end < len(self.words))

    @property
    def settings(self) -> dict[int, tuple[str, str]]:
        """The variables of NCCL and Gloo that env or mpirun is given, by the place of the word with the value."""
        found = {}
        for step in (step for step in self.steps if step.kind in ("wrapper", "mpirun")):
            for at in range(step.start, step.end):
                name, equals, value = self.words[at].partition("=")
                if is_setting(name) and equals:
                    found[at] = name, value
                elif is_setting(name) and self.words[at - 1] in ("-genv", "-env") and at + 1 < len(self.words):
                    found[at + 1] = name, self.words[at + 1]
        return found

    @property
    def accelerate(self) -> AccelerateOptions | None:
        if not (step := self.step("accelerate")):
            return None
        processes = self.value(step, "num-processes") or ""
        types = (kind for switch, kind in _ACCELERATE_TYPES.items() if self.value(step, switch) is not None)
        return AccelerateOptions(
            config_file=self.value(step, "config-file") or "",
            distributed_type=next(types, ""),
            cpu=self.value(step, "cpu") is not None,
            forces_cpu=any(re.fullmatch("ACCELERATE_USE_CPU=(?i:1|true|yes)", w) for w in self.words[: step.start]),
            processes=int(processes) if re.fullmatch("[0-9]{1,9}", processes) else 0,
            gpu_ids=len(re.findall(r"\d+", self.value(step, "gpu-ids") or "")),
            is_elsewhere=self._is_elsewhere(step),
        )

    def _is_elsewhere(self, step: Step) -> bool:
        """Tell whether a path means something else to this step than it does in the current folder of a node."""
        return bool(self.step("container")) or any(map(_MOVES.fullmatch, self.words[: step.start - 1]))

    @property
    def script(self) -> str | None:
        """The job's script, where its path is known to mean the same to preflight as to the job."""
        step = self.step("script")
        if not step or self._is_elsewhere(step):
            return None
        *before, path = self.words[: step.start]
        is_interpreted = self.step("python", "shell", *_TORCH_LAUNCHERS) or "uv" in map(os.path.basename, before)
        if not self.step("python", "shell") and any(self.value(s, "no-python") is not None for s in self.steps[:-1]):
            is_interpreted = False
        if PLACEHOLDER.search(path) or not (is_interpreted or os.sep in path):
            return None
        is_module = any(self.value(s, "module") is not None or "-m" in self.options_of(s) for s in self.steps[:-1])
        return None if is_module else path

    @property
    def other_scripts(self) -> list[str]:
        """The scripts that a script or a module is given to run. The value of an option may be a file to write."""
        last = self.steps[-1] if self.steps else None
        if not last or last.kind not in ("script", "python") or self._is_elsewhere(last):
            return []
        pairs = pairwise(self.words[last.start - 1 :])
        return [word for before, word in pairs if _kind(word) == "script" and "-" not in (before[:1], word[:1])]

    @property
    def notes(self) -> list[str]:
        """What the report must say about a launcher that preflight cannot tell anything."""
        shell = self.step("shell")
        found = next(filter(None, map(_IN_SHELL_TEXT.search, self.options_of(shell))), None) if shell else None
        if not found:
            return []
        return [
            f"{found[1]} is inside shell text, which every node runs, so each may start a job of its own. "
            f"Put {found[1]} directly after --."
        ]

    def hosts_notes(self, has_scheduler: bool) -> list[str]:
        """What to say about a launcher that chooses its own nodes, and is told of none."""
        step = self.spreader
        if not step or step.kind == "srun" or (step.kind == "mpirun" and has_scheduler):
            return []
        if any(map(_NAMES_HOSTS.fullmatch, self.options_of(step))):
            return []
        return [
            f"{step.kind} is given no hosts, so the job runs on the first node alone, unless a default host file names "
            f"others. Give {step.kind} its own --hostfile."
        ]

    def applied_to(self, options: Options) -> Options:
        """Return the options with what COMMAND asks of the nodes."""
        if not self.words:
            return options
        spreader = self.spreader
        return replace(
            options,
            env={**options.env, **dict(self.settings.values())},
            script=self.script,
            other_scripts=self.other_scripts,
            accelerate=self.accelerate,
            needs_torch=bool(self.step(*_TORCH_LAUNCHERS)) or any(map(_TORCH_IN_TEXT.search, self.words)),
            equal_settings_for=spreader.kind if spreader and not self.takes_own_settings else None,
        )
