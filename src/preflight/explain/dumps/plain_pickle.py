"""Read a pickle of plain values. Python's own loader runs code, and has no bound on size or depth."""

from __future__ import annotations

import pickletools
from typing import Any

MOST_VALUES, MOST_DEPTH = 20_000_000, 16

_SCALARS = frozenset(
    (
        *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "NONE"),
        *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING"),
    )
)
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class _Container:
    """A list or a dictionary. What it holds twice counts twice, since a reader walks it twice."""

    __slots__ = ("depth", "is_held", "size", "value")

    def __init__(self, value: Any) -> None:
        self.value, self.size, self.depth, self.is_held = value, 1, 1, False

    def add(self, items: list[Any]) -> _Container:
        for at, item in enumerate(items):
            if type(item) is _Container:
                item.is_held, items[at] = True, item.value
                self.size += item.size
                self.depth = max(self.depth, item.depth + 1)
        self.size += len(items)
        if self.is_held or self.depth > MOST_DEPTH:  # only a cycle adds to what something else already holds
            raise ValueError(f"it is nested more than {MOST_DEPTH} deep")
        if self.size > MOST_VALUES:
            raise ValueError(f"it holds more than {MOST_VALUES:,} values")
        if type(self.value) is list:
            self.value += items
        else:
            self.value.update(zip(items[::2], items[1::2], strict=True))
        return self


def _build(data: bytes) -> Any:
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[object, Any] = {}
    for opcode, argument, _ in pickletools.genops(data):
        name = opcode.name
        if name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name in _SCALARS:
            stack.append(argument)
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name == "MARK":
            outer.append(stack)
            stack = []
        elif name in ("APPENDS", "SETITEMS"):
            items, stack = stack, outer.pop()
            stack[-1].add(items)
        elif name in ("EMPTY_LIST", "EMPTY_DICT"):
            stack.append(_Container([] if name == "EMPTY_LIST" else {}))
        elif name in ("NEWTRUE", "NEWFALSE"):
            stack.append(name == "NEWTRUE")
        elif name in ("APPEND", "SETITEM"):
            items = [stack.pop() for _ in range(1 if name == "APPEND" else 2)]
            stack[-1].add(items[::-1])
        elif name == "TUPLE":
            items, stack = stack, outer.pop()
            stack.append(_Container([]).add(items))
        elif name in _TUPLE_SIZES:
            stack.append(_Container([]).add([stack.pop() for _ in range(_TUPLE_SIZES[name])][::-1]))
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"it holds more than plain values ({name})")
    return stack[-1].value


def load_plain(data: bytes) -> Any:
    """Return a list or a dictionary, with lists in place of tuples. Raises ValueError."""
    try:
        return _build(data)
    except (LookupError, AttributeError, TypeError, OverflowError):
        raise ValueError("it is damaged") from None
