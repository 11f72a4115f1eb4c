"""Read a topology file as NCCL's own parser does, which takes less than XML allows."""

from __future__ import annotations

import os
import re

_MOST_BYTES = 1 << 22
_SPACE = re.compile(r"[ \r\n]*")
_TAG = re.compile(r"""<!--.*?-->|<(/?)([^ >/\r\n=]+)(?:"[^"]*"|'[^']*'|[^>"'])*?(/?)>""", re.DOTALL)


def parse_error(path: str) -> str:
    """Say where NCCL's parser would stop. This never quotes the file, since a caller can name any."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK) or os.path.getsize(path) > _MOST_BYTES:
        return ""  # NCCL goes on without a file that it cannot open
    with open(path, encoding="latin-1", newline="") as file:
        text = file.read()
    at = 0
    unclosed: list[str] = []
    while (space := _SPACE.match(text, at)) and (at := space.end()) < len(text):
        tag = _TAG.match(text, at)
        if not tag or text.startswith("<?", at):
            problem = "an <?xml declaration" if tag else "a tab" if text[at] == "\t" else "something other than a tag"
        elif tag[1] and unclosed[-1:] != [tag[2]]:
            problem = "a closing tag that does not match"
        else:
            at = tag.end()
            if tag[1]:
                unclosed.pop()
            elif tag[2] and not tag[3]:
                unclosed.append(tag[2])
            continue
        line = text.count("\n", 0, at) + 1
        return f"line {line} has {problem}"
    return "it ends before its tags are closed" if unclosed else ""
