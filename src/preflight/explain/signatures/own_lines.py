"""What preflight itself prints into a job's log: its report as text or JSON, and the lines of `gate` and `run`."""

from __future__ import annotations

import re

from preflight.causes import CODES
from preflight.causes.access import NODE_DIED
from preflight.explain.signatures.signature import catch_all, certain, fact, fatal
from preflight.explain.signatures.topics import Topic

_CODE = rf"(?P<code>{'|'.join(map(re.escape, CODES))})(?![\w-])"
_NODES = r"(?P<nodes>[\w.,\[\]-]{1,400})"
_READ_FROM_A_LOG = r" \((?:certain|likely|possible)\)"
_NEXT_FIELD = r",[^{}]{0,200}?"  # a launcher may put a prefix before each line

SIGNATURES = (
    fact(
        "failure in preflight's report",
        rf"FAIL {_CODE}(?!{_READ_FROM_A_LOG})(?: {{1,2}}{_NODES})?",
        # gate lists warnings too, in the same words, so only its first finding is sure to be a failure.
        rf"FAIL(?<=preflight: FAIL)[ .][^\n]{{0,300}}\n[^\n]{{0,200}}?  (?P<quoted>{_CODE})(?: on {_NODES})?",
        rf'"code": ?"{_CODE}"{_NEXT_FIELD}"severity": ?"fail"{_NEXT_FIELD}"nodes": ?\['
        r'(?:(?P<nodes>[^{}]{0,3000}?)"summary")?',
        topic=Topic.REPORT_FAILURE,
    ),
    fact(
        "text of preflight's report",
        # One pattern for each code, since "WARN " or "INFO " alone stands in most lines of a log.
        *(rf"{word} {re.escape(code)}(?: |$)" for word in ("WARN", "INFO") for code in CODES),
        rf"FAIL {_CODE}{_READ_FROM_A_LOG}",
        rf"FIXED {_CODE}",
        rf"Details of {_CODE}",
        r"NCCL all_reduce, ",
        r"Gloo all_reduce, ",
        r"Settings as they are now",
        topic=Topic.REPORT_TEXT,
    ),
    fact(
        "verdict of preflight's report",
        *(rf"{word}: (?<=(?P<verdict>{word}): )[^\n]{{1,200}} checked in \d" for word in ("PASS", "WARN", "FAIL")),
        topic=Topic.REPORT_VERDICT,
    ),
    fact("verdict of gate", r"preflight: (?P<verdict>PASS|WARN|FAIL)[ .]", topic=Topic.GATE_VERDICT),
    fact(
        "start of preflight's JSON",
        rf'"schema": ?\d{{1,3}}{_NEXT_FIELD}"verdict": ?"(?P<verdict>pass|warn|fail)"',
        topic=Topic.JSON_START,
    ),
    # Only the RDMA pairs, each with its rail, make more than a few lines after "interrupted".
    fact("last fields of preflight's JSON", r'"interrupted": ?(?:true|false)', r'"rail": ', topic=Topic.JSON_END),
    fact("preflight started the job", r"preflight: Starting the job", topic=Topic.JOB_STARTED),
    fatal(
        "preflight did not start the job",
        r"preflight: The (?:job was not started|gate stays closed)",
        topic=Topic.JOB_NOT_STARTED,
    ),
    fatal(
        "preflight ended the job",
        r"preflight: The job failed: (?P<node>\w[\w.-]{0,252}) (?:exited|was not heard)",
        r"preflight: The job was stopped",
        topic=Topic.JOB_ENDED,
    ),
    fatal(
        "preflight lost a node",
        r"preflight: The job failed: (?P<node>\w[\w.-]{0,252}) was lost",
        means=certain(NODE_DIED),
    ),
    # Its complaints about bad input start with a small letter or a flag, and its other remarks do not.
    catch_all("preflight refused its input", r"preflight: (?:--|[a-z]{1,20} )", topic=Topic.UNKNOWN_ERROR),
)
