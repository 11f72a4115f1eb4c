"""Lines that show a job at work, or at the end of it. scan/progress.py tells which of their numbers move."""

from __future__ import annotations

import re

from preflight.explain.signatures.signature import fact, progress
from preflight.explain.signatures.topics import Topic

_LOSS_VALUE = r"""['"]?[=: ]{1,4}(?:'|tensor\()?(?P<loss>\d{1,12}(?:\.\d{1,20})?(?:[eE][-+]?\d{1,3})?)"""
_FIRST_EPOCH = r"[01](?:/\d{1,6})?\]?[ .:=-]{0,40}"  # as a heading, before any step
_EMPTY_BAR = r"\?it/s"  # tqdm knows no rate before the first step
_COUNTERS = ("step", "Step", "iter", "Iter", "batch", "Batch", "update", "epoch")
_COUNT = r"""(?:ation|s)?['"]?[ :=#\[]{1,12}(?P<count>\d{1,12})(?:/ {0,9}(?P<total>\d{1,12}))?"""
_BAR = r"%\|[^|\n]{0,300}\| {0,9}(?P<count>\d{1,12})/(?P<total>\d{1,12})"
_UNITS = ("images", "samples", "tokens", "steps", "sequences", "frames", "img", "tok")

# What a job does before its work, or in place of it.
PREPARATION = re.compile(
    r"\b(?:(?:down|up)?load(?:ing|ed)?\b|fetch|map\b|filter|resolving|captur|tokenizing|tokenizer on|compil|extract|"
    r"convert|warm(?:ing|up iter)|building|install|prepar|preprocess|caching|scanning|sanity|waiting|retry|attempt|"
    r"generating \w+ split|parse safetensors)",
    re.IGNORECASE,
)

TRAINING = progress(
    "training",
    rf"loss{_LOSS_VALUE}",
    rf"Loss{_LOSS_VALUE}",
    r" iteration {1,9}\d{1,9}/",
    rf"Epoch:? \[?(?!{_FIRST_EPOCH}$)\d(?![\d/\]]{{0,12}}:[ :]{{1,4}}0[%i][^\n]{{0,200}}{_EMPTY_BAR})",
    topic=Topic.WORKING,
)
COUNTER = progress("counter", *(word + _COUNT for word in _COUNTERS), _BAR, topic=Topic.WORKING)
OTHER_COUNTER = progress("counter in other words", topic=Topic.WORKING)
RATE = progress("rate", *(rf"{unit}/s(?<! 0\.0 {unit}/s)(?:ec|econd)?\b" for unit in _UNITS), topic=Topic.WORKING)
FINISHED = progress(
    "finished",
    r"Avg bus bandwidth",
    r"train_runtime",
    r"Training (?:is )?(?:finished|complete|done|time:? \d)",
    r"Finished [Tt]raining",
    r"after training is done",
    r"`Trainer\.fit` stopped: ",
    topic=Topic.WORKING,
)
SERVING = progress(
    "serving",
    r"Application startup complete",
    r'"POST /[^\s"]{0,200} HTTP/[\d.]{1,3}" 200',
    r"The server is fired up and ready",
    r"Decode batch[.,] ",
    r"Processed prompts: 100%",
    r"init engine \(profile, create kv cache, warmup model\) took",
    topic=Topic.WORKING,
)

SIGNATURES = (
    TRAINING,
    COUNTER,
    RATE,
    FINISHED,
    SERVING,
    fact("server answers", r'HTTP/1\.1" [24]\d\d', topic=Topic.ANSWERED),
    fact("progress bar", _BAR, topic=Topic.BAR),
    fact(
        "first step not finished",
        rf"Epoch:? \[?{_FIRST_EPOCH}\s{{0,8}}\Z",
        rf"{_EMPTY_BAR}\]\s{{0,8}}\Z",
        topic=Topic.START_STEP,
    ),
    fact("vLLM begins a batch", r"Processed prompts:   0%", topic=Topic.WORK_BEGUN),
    fact("vLLM is done", r"Processed prompts: 100%", topic=Topic.WORK_DONE),
    fact(
        "server shuts down",
        r"Shutting down(?: FastAPI| gracefully| server|\.{0,3}$)",
        r"shutdown (?:triggered|requested|initiated)",
        r"shutting down gracefully",
        r"\[shutdown\] ",
        r"Draining requests",
        r"Gracefully (?:exiting|shutting|stopping)",
        topic=Topic.SHUTDOWN,
    ),
)
