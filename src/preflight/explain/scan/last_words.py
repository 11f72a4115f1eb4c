"""Find what speaks of a failure, in words that no signature knows, at the end of a log and before a notice of an exit.

Only a few lines are tried, so the patterns need no literal start and can be much looser than a signature.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from preflight.explain.scan.prefilter import Hit
from preflight.explain.signatures.context import EXCEPTION
from preflight.explain.signatures.signature import Role, catch_all
from preflight.explain.signatures.topics import Topic

GIVING_UP = catch_all("giving up", topic=Topic.UNKNOWN_ERROR)
LAST_WORDS = catch_all("last words", topic=Topic.UNKNOWN_ERROR)
COMPLAINT = catch_all("complaint", topic=Topic.UNKNOWN_ERROR)
STILL_WAITING = catch_all("still waiting", topic=Topic.UNKNOWN_ERROR)

_LINES, _LONGEST_LINE, _MOST_NOTICES, _FEWEST_WAITS = 30, 1000, 8, 3
_NOTICES = (Topic.FIRST_EXIT, Topic.EXIT, Topic.JOB_ENDED, Topic.LAUNCHER)
_LINE = re.compile(r"\S[^\n]*")
_GIVING_UP = re.compile(
    r"""
    \b(?:nan|inf|diverged|error|fatal|failed|invalid|missing|cannot|unable|not\ (?:be\ )?found|no\ \w+\ found)\b.{0,160}
        \b(?:stopping|exiting|terminating|aborting|quitting|giving\ up)
        (?:\W*$|\ (?:the\ )?(?:training|job|run|program|process|now)\b)
    | \b(?:stopping|exiting|terminating|aborting)(?:\ \w+)?(?:\ due\ to|\ because|:).{0,60}\b(?:nan|error|fail)
    | (?<![\w-])(?:training|job|run|pipeline|experiment)\ (?:'\S+'\ |\d+\ )?(?:has\ |was\ )?
        (?:failed|crashed|aborted|diverged|stopped:.{0,40}\bnan)\b(?!\W{1,3}(?:0|false|none)\b)
    | \b(?:terminated|killed|died|exited)\ (?:by|with|on|due\ to)\ (?:signal\W{1,3})?(?:(?<=\W)SIG(?:KILL|SEGV|BUS|ABRT)
        |(?<=signal\ )(?:[4679]|11)\b)
    | \b(?:cannot|can't|unable\ to)\ (?:continue|proceed)\b
    | \b(?:try|see|run)\ ['"`][^'"`]{0,60}--help['"`]
    | (?-i:CrashLoopBackOff|ImagePullBackOff|ErrImagePull|(?:Create|Run)Container\w*Error|Status:\ +Failed
        |Failed(?:Scheduling|Mount)|\ (?:TIMEOUT|CANCELLED|NODE_FAIL|PREEMPTED|FAILED)\ +\d+:\d+)
    | \b(?:received|caught|got)\ (?:signal|SIG[A-Z]+\b).{0,30}\b(?:exiting|terminating|aborting)
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
# A value after a word makes it a setting or a result.
_AS_A_FAILURE = r"""(?i:
    (?<!\bno\ )(?<!\b0\ )(?<!without\ )(?<![-_/.])\b(?:%s)\b
    (?![-_/]|['"]?\ ?=|['"]?(?:\ is|\ of|\ set\ to|\ rate)?[:\ ]+(?:[-\d]|none|null|false|true))
)"""
_FAILURE = re.compile(
    r"""
    \b[EF]\d{3,8}\ \d\d:\d\d:  # the levels of glog and torch
    | ,\d{3}\ [ECF]\ \d+\ \d+\]  # those of Ray
    | \bframe\ \#\d+:  # a backtrace of torch
    | \^C\s*$  # the terminal's echo of Ctrl-C
    |"""
    + _AS_A_FAILURE
    % r"""error|exception|fatal|fail(?:s|ed|ure)|timeout|timed-out|unavailable|unreachable|cannot|aborted|refused|died
    |(?:was|job|being)\ killed|crashed|preempted|evicted|stuck|stalled|deadlock""",
    re.VERBOSE | re.ASCII,
)
_COMPLAINT = re.compile(
    r"[a-z](?:Error|Exception)\b(?!\W{1,3}\d)|(?i:\b(?:nan|inf)\b.{0,40}(?:loss|grad|detected)|loss.{0,20}\bnan\b)|"
    r"(?i:exit|return)[ _]?(?i:code|status)\W{1,3}[1-9]|\bXid\b|"
    + _AS_A_FAILURE
    % r"""error|fatal|fail(?:s|ed|ure)|unavailable|unreachable|cannot|can't|couldn't|could\ not|unable|aborted|refused
    |died|(?:was|been|got)\ killed|killed\ by|crashed|preempted|evicted|denied|invalid|unrecognized|unsupported
    |insufficient|exceed(?:s|ed)|panic
    |not\ (?:found|enough|exist|supported|permitted)|no\ (?:such|space)|out\ of\ memory|too\ many|timed\ out|skew
    |terminat(?:ed|ing)|abort(?:ing)?|non-zero|not\ (?:available|responding|reachable)|corrupt(?:ed)?|illegal|mismatch
    |incompatible|broken|lost|stuck|is\ (?:full|missing|required)""",
    re.VERBOSE | re.ASCII,
)
# A type whose name has no Error in it, without its traceback
_OTHER_EXCEPTION = re.compile(r"(?:\[rank\d+\]: )?(?P<words>(?:[a-z_]\w*\.){2,}(?:[A-Z][a-z]+)+(?<!Warning)): ")
_WAITING = re.compile(r"\b(?:waiting|retrying|not (?:yet )?ready)\b", re.IGNORECASE)


def last_words(text: str, hits: Sequence[Hit]) -> Iterator[Hit]:
    """Read the last lines of a log, and those before its last notices, that `hits` do not explain."""
    notices = [hit.match.start() for hit in hits if hit.signature.topic in _NOTICES][-_MOST_NOTICES:]
    tail = _lines_before(text, len(text))
    lines = {line.span() for end in notices for line in _lines_before(text, end)} | {line.span() for line in tail}
    first = min(lines, default=(0, 0))[0]
    known = [hit for hit in hits if hit.match.start() >= first and hit.signature.role is not Role.FACT]
    for start, end in lines:
        others = [hit.signature for hit in known if start <= hit.match.start() < end]
        start = max(start, end - _LONGEST_LINE)
        is_known = any(one.role is not Role.PROGRESS and one.topic is not Topic.UNKNOWN_ERROR for one in others)
        if is_known or "early stop" in text[start:end].lower():
            continue
        if not others and (match := _OTHER_EXCEPTION.match(text, start, end)):
            yield Hit(EXCEPTION, match)
        elif match := _GIVING_UP.search(text, start, end):
            yield Hit(GIVING_UP, match)
        elif not others and end == tail[-1].end() and (match := _FAILURE.search(text, start, end)):
            yield Hit(LAST_WORDS, match)
        elif not others and (match := _COMPLAINT.search(text, start, end)):
            yield Hit(COMPLAINT, match)
    waits = Counter(re.sub(r"\d+", "", line[0][-_LONGEST_LINE:]) for line in tail if _WAITING.search(line[0]))
    if max(waits.values(), default=0) >= _FEWEST_WAITS:
        yield from (Hit(STILL_WAITING, wait) for line in tail[-2:] if (wait := _WAITING.search(text, *line.span())))


def _lines_before(text: str, end: int) -> list[re.Match[str]]:
    lines = list(_LINE.finditer(text, max(0, end - _LINES * _LONGEST_LINE // 2), end))
    return lines[-_LINES:] if end == len(text) else lines[-_LINES:-1]
