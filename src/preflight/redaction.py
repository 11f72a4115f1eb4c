"""Keep passwords, tokens and keys out of all that preflight prints or saves.

Output passes through `redact` for a message, or `redacted` for a report. Code that cuts or wraps a text calls `hide`
first, since a cut can part a secret from its name. Every pattern here takes time in proportion to the text.
"""

from __future__ import annotations

import base64
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import Any, TypeVar, cast

T = TypeVar("T")
HIDDEN = "<hidden>"

_SECRET_NAME = re.compile(
    r"TOKEN(?![A-Z])|(?:API|AUTH|ACCESS)_?TOKENS|SECRET(?!AR)|PASSW(?!ORDLESS)|PASSPHRASE|CREDENTIAL"
    r"|(?:API|ACCESS|PRIVATE|ACCOUNT|LICENSE|WANDB)_?KEY|SSHPASS|_PWD$",
    re.IGNORECASE,
)
# In lower case these are everyday words of a log, such as the key of a store.
_SECRET_VARIABLE = re.compile(r"(?:^|_|API)(?:KEY|AUTH|PASS)$|_KEY_")
_HARMLESS_NAME = re.compile(
    # Where a secret is kept, or how it is used
    r"_(?:DIR|PATH|FILE|HOME|HOST|PORT|NAME|TYPE|SIZE|LEN|LENGTH|LIMIT|COUNT|BUDGET|TIMEOUT|TTL|CACHE|MODE|INDEX"
    r"|(?:EN|DIS)ABLED?)$"
    # The tokens of language models
    r"|(?:^|_)(?:BOS|EOS|PAD|UNK|SEP|CLS|MASK|PER|STOP|IMAGE|SPECIAL)_TOKEN|_TOKEN_IDS?$"
    # The keys of RDMA memory, of partitions and of tables
    r"|(?:^|_)(?:MR|PROV|[PQLR]|PARTITION|CACHE|SORT|PUBLIC)_KEY(?:_|$)",
    re.IGNORECASE,
)
# In prose, a colon follows all kinds of words, such as NoCredentialsError or a node called secret-1.
_ENDS_IN_SECRET = re.compile(r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|key|pwd)$", re.IGNORECASE)

# NAME=value, --name value, name: value, name = value, and a quoted name before a colon or a comma.
_NAMED_VALUE = re.compile(
    r"""(?<![\w-])(?:b(?=['"]))?(?P<quote>(?:\\?['"])?)(?P<name>[\w-]{3,200})"""
    r"""(?P<sign>=(?!=)|(?P=quote)(?::(?![:/])|(?<=['"]),| {1,40}=(?!=))[ \t]{0,40}| {1,40}(?![ -]))"""
)
_SHELL_WORD = re.compile(r"""(?:'[^']{0,8192}'|"[^"]{0,8192}"|\S)+""")
_QUOTED_VALUE = re.compile(r"""b?(?:'(?:[^'\\]|\\.){0,8192}'|"(?:[^"\\]|\\.){0,8192}"|\\"[^"]{0,8192}\\")""")
_UP_TO_QUOTE = re.compile(r"""[^'"\n]+""")
_PLAIN_VALUE = re.compile(r"[^\s{\[]\S*(?<![,;}])")
_SWITCH = r"(?i:none|null|true|false|yes|no|on|off|[01])"
_NO_VALUE = re.compile(rf"""{HIDDEN}(?![^\s,;&@)}}\]'"])|(?:{_SWITCH}|''|"")(?=[,;)}}\]'"]*(?:\s|$))""")
_NUMBER = re.compile(r"-?\d{1,6}(?:\.\d{1,20}(?:e-?\d{1,3})?)?(?![^\s,;)}\]])")
_START_OF_SENTENCE = re.compile(
    r"(?i:not?|an?|the|permission|invalid|missing|required|expected|unable|cannot|could|failed|connection) [a-z'\"]"
)
_CODE = re.compile(r"[\w.]{1,200}[(\[]")

# Each has the text before the secret as its first group, and the secret as its second.
_URL_SECRETS = (
    # People do not escape their passwords, so one ends only at the last @. Digits before a slash are a port.
    re.compile(r"""(://[^\s/:"\[]{0,256}:)(?!\d{1,5}[/,])((?:(?!://)[^\s"]){1,2048})(?=@(?!sha256:))"""),
    re.compile(r"(https?://)([\w-]{20,2048})(?=(?::<hidden>|:)?@)"),  # a token in place of the user
    re.compile(r"""((?i:proxy)=['"]?[^\s/:'"]{1,256}:)(?!//)(\S{1,2048})(?=@)"""),  # a proxy needs no scheme
    re.compile(r"""([?&;](?i:key|pwd|sig|(?:x-amz-|x-goog-)?signature)=)([^\s&;'"]+)"""),
)
_MARKED_SECRETS = (
    *_URL_SECRETS,
    re.compile(r"""((?i:authorization)\\?['"]?[:=,] ?b?\\?['"]?(?i:bearer|basic|token) )([^\s'"\\]+)"""),
    re.compile(r"(\b(?i:bearer) {1,8})(?![A-Za-z][a-z]{0,15}\b(?![\w+/=~-]|\.\w))([\w.~+/-]{6,}=*)"),
    re.compile(r"""(\b(?:sshpass -p ?|wandb login (?:--relogin )?(?=\w{32})))((?:'[^']{0,256}'|\S)+)"""),
    re.compile(r"""(\bcurl [^\n]{0,200}?(?<= )(?:-u|--user) ['"]?[^\s:]{1,256}:)([^\s'"]+)"""),
    re.compile(r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)((?:(?:\s|\\n){1,40}[A-Za-z0-9+/=]{16,})+)"),
)
_BASIC = re.compile(r"(?<=\bBasic )(?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_KNOWN_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?:hf|api_org|gh[pousr]|gsk|r8|npm|[sr]k_live)_[A-Za-z0-9]{20,}"
    r"|(?:sk-|github_pat_|gl(?:pat|rt|dt)-|xox[abeprs]-|nvapi-|wandb_v1_|pypi-(?=Ag)|ya29\.|AIza)"
    r"(?=[\w-]{0,40}(?:[A-Z]|[a-z0-9]{20}))[\w-]{20,}"
    r"|A[KS]IA[A-Z0-9]{16}\b|dapi[0-9a-f]{32}"
    r"|(?<![_-])eyJ[\w-]{8,}\.[\w-]{2,}\.[\w-]*"
    r")"
)

_ADDRESS = re.compile(r"\d{1,3}(\.\d{1,3}){3}")
# The probes need these fields as they are, and a password such as "raspberry" can be a part of one.
_IDENTIFIERS = frozenset(("hostname", "fqdn", "canonical", "interface", "via", "name", "machine", "kind", "hex"))
# So do scripts that read a report. Its settings were chosen to hold no secret, and its probes are too many to walk.
_REPORT_IDENTIFIERS = _IDENTIFIERS | {
    *("code", "severity", "status", "verdict", "action", "column", "backend", "command", "confidence", "started"),
    *("node", "nodes", "machines", "drain", "exclude", "members", "groups", "env", "node_env", "unset"),
    *("pairs", "transfers"),
}
_SHORTEST_SECRET = 8  # a shorter value could be a word that the report needs


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    """Return whether a variable's name says that its value is a secret."""
    return bool(_SECRET_NAME.search(name) or _SECRET_VARIABLE.search(name)) and not _HARMLESS_NAME.search(name)


def shown_value(name: str, value: str) -> str:
    """Return a variable's value as a report may show it."""
    return HIDDEN if is_secret(name) and not re.fullmatch(_SWITCH, value) else hide_secrets_in(value)


def holds_secret(name: str, value: str) -> bool:
    """Return whether a variable must not be printed, because of its name or of a password in its value."""
    return shown_value(name, value) != value


def secret_values(variables: Iterable[tuple[str, str]]) -> list[str]:
    """Return the secrets in these variables, longest first, to be hidden in whatever nodes print."""
    secrets = []
    for name, value in variables:
        if is_secret(name):
            # An error message may quote only some lines of a key.
            secrets += [value, *map(str.strip, value.splitlines())]
        secrets += [found[2] for pattern in _URL_SECRETS for found in pattern.finditer(value)]
    distinct = {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET and not _ADDRESS.fullmatch(secret)}
    return sorted(distinct, key=len, reverse=True)


def hide_secrets_in(text: str) -> str:
    """Hide what any text shows to be a secret, by the name before it, its place in a URL or a header, or its shape."""
    for pattern in _MARKED_SECRETS:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    text = _BASIC.sub(_hide_login, text)
    pieces, position = [], 0
    for named in _NAMED_VALUE.finditer(text):
        # A hidden value can run on into the next name, whose own value must still be hidden.
        if named.end() >= position and (value := _secret_after(named)):
            pieces += [text[position : value.start()], HIDDEN]
            position = value.end()
    return _KNOWN_SHAPE.sub(HIDDEN, "".join([*pieces, text[position:]]))


def _hide_login(encoded: re.Match[str]) -> str:
    """Tell user:password in base64 from an ordinary word after "Basic"."""
    return HIDDEN if re.fullmatch(rb"[ -9;-~]*:[^\x00-\x1f]*\n?", base64.b64decode(encoded[0])) else encoded[0]


def _secret_after(named: re.Match[str]) -> re.Match[str] | None:
    """Find the value that follows a name, if the name is that of a secret."""
    name, sign, text, start = named["name"], named["sign"], named.string, named.end()
    if not is_secret(name.replace("-", "_")) or _NO_VALUE.match(text, start):
        return None
    if "token" in name and _NUMBER.match(text, start):  # of a language model
        return None
    is_flag, before = name.startswith("--"), text[max(0, named.start() - 1) : named.start()]
    if sign == "=" or sign.isspace():
        if named["quote"] and sign == "=" and (value := _UP_TO_QUOTE.match(text, start)):
            return value  # bash traces an assignment with spaces as 'NAME=a b'
        return _SHELL_WORD.match(text, start) if is_flag or sign == "=" else None
    quoted = _QUOTED_VALUE.match(text, start)
    if "," in sign:  # a list of arguments, or a header as a pair; any other list may just hold names
        is_value = quoted and not quoted[0].lstrip("b\\'\"").startswith("--")
        return quoted if is_value and (is_flag or (before == "(" and not name.isupper())) else None
    if quoted:
        return quoted
    is_label = (name.isupper() or _ENDS_IN_SECRET.search(name)) and before != "/"
    if not is_label or _START_OF_SENTENCE.match(text, start) or ("=" in sign and _CODE.match(text, start)):
        return None
    return _PLAIN_VALUE.match(text, start)


def hide(text: str, secrets: Iterable[str]) -> str:
    """Hide the known secrets in a text, and those that it shows by itself."""
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return hide_secrets_in(text)


def may_hold_secrets(message: bytes, secrets: Iterable[str]) -> bool:
    """Return whether this JSON text, which has no escapes, needs `hide_tree`. Most large answers need no look."""
    signs = (b"=", b"://", b"--", b": ", b"', ", b"uthorization", b"earer ", b"Basic ")
    return any(sign in message for sign in signs) or any(s.encode(errors="replace") in message for s in secrets)


def hide_tree(value: Any, secrets: Sequence[str]) -> Any:
    """Apply `hide` to a decoded JSON value. Keys and numbers stay, since a secret may happen to equal one."""
    if isinstance(value, str):
        return hide(value, secrets)
    if isinstance(value, list):
        return [hide_tree(item, secrets) for item in value]
    if isinstance(value, dict):
        return {key: item if key in _IDENTIFIERS else hide_tree(item, secrets) for key, item in value.items()}
    return value


def _own_secrets() -> list[str]:
    """Return the secrets in this process's environment and on its command line, which includes --env."""
    assignments = [word.removeprefix("--env=").partition("=")[::2] for word in sys.argv]
    flags = [(flag, value) for flag, value in pairwise(sys.argv) if flag.startswith("--") and not value.startswith("-")]
    given = [(name.replace("-", "_"), value) for name, value in (*assignments, *flags) if "=" not in name]
    return secret_values([*os.environ.items(), *given])


def redact(text: str) -> str:
    """Return a message as it may be printed or saved."""
    return hide(text, _own_secrets())


def redacted(report: T, variables: Iterable[tuple[str, str]] = ()) -> T:
    """Return a report, or any other dataclass, as it may be printed or saved. `variables` may hold more secrets.

    This comes before rendering, whose escapes and line breaks would disguise a secret.
    """
    secrets = [*secret_values(variables), *_own_secrets()]
    return cast(T, _with_texts(report, cache(partial(hide, secrets=secrets))))


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    if isinstance(value, dict):
        return {key: item if key in _IDENTIFIERS else _with_texts(item, change) for key, item in value.items()}
    if not is_dataclass(value) or isinstance(value, type):
        return value
    changed = {}
    for field in fields(value):
        old = getattr(value, field.name)
        holds_records = field.name == "nodes" and old and is_dataclass(old[0])  # elsewhere, `nodes` are names
        if (holds_records or field.name not in _REPORT_IDENTIFIERS) and (new := _with_texts(old, change)) != old:
            changed[field.name] = new
    return replace(value, **changed) if changed else value
