"""Errors that the software around a job prints in healthy runs. Where one does stop a job, a later line says so."""

from __future__ import annotations

from preflight.explain.signatures.signature import fact, harmless
from preflight.explain.signatures.topics import Topic

_TEXTS = ("prompt", "response", "completion", "generation", "prediction", "answer", "question", "solution", "output")
_LABELS = [word.title() for word in (*_TEXTS, "assistant") if word != "output"]
_STRING = r"""s?['"]? ?[:=] ?\[?(?:'(?:[^'\\]|\\.){0,4000}|"(?:[^"\\]|\\.){0,4000})"""

SIGNATURES = (
    # A model reads and writes about errors too. Nothing inside such a match counts.
    fact(
        "a model's text",
        *(name + _STRING for word in _TEXTS for name in (word, word.title())),
        *(name + _STRING for name in ("enerated text", "enerated_text", r"text(?<=, text)(?==)")),
        *(rf"""{role}['"], ['"]content{_STRING}""" for role in ("user", "assistant", "tool")),
        *(rf"{label}: (?<![a-z] {label}: )(?! {{0,3}}\d)[^\n]{{1,4000}}" for label in _LABELS),
        *(rf"\[{word}\] [^\n]{{1,4000}}" for word in _TEXTS[:2]),
        topic=Topic.MODEL_TEXT,
    ),
    harmless(
        "optional feature missing",
        r"Unable to register cu(?:DNN|FFT|BLAS) factory",
        r"Could not load dynamic library",
        r"dlerror: lib",
        r"triton/autotune'?: No such file",
        r"cannot find -l(?:aio|cufile)",  # DeepSpeed links a test program to see what it can build
        r"collect2: error: ld returned",
        r"cannot be preloaded",
    ),
    harmless("Slurm carries on", r"going to /tmp instead", r"_is_a_lwp: "),
    harmless("metrics not sent", r"wandb: (?:ERROR|Network error)", r"to the metrics exporter agent"),
    # The line above these names the signal.
    harmless("Ray's stack trace", r"logging\.cc:\d{1,4}: {1,8}(?:PC: )?@ "),
)
