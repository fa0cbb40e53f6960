"""The assembler's whole-number expressions. Unlike in C, `|` and `&` bind tighter than `+`, and `<<` as `*` does."""

import operator
import re
from collections.abc import Callable

from gemmlab.targets.cdna.emulator.faults import Fault

NAME = r"[A-Za-z_.$][\w.$]*"
MOST_TOKENS = 400
_TOKEN = re.compile(rf"{NAME}|\d\w*|<<|>>|\S")
_WORD = (1 << 64) - 1


def _quotient(a: int, b: int) -> int:
    if b == 0:
        raise Fault("syntax", "This divides by zero.")
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": operator.pos, "~": operator.invert}
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "+": (1, operator.add),
    "-": (1, operator.sub),
    "|": (2, operator.or_),
    "&": (2, operator.and_),
    "^": (2, operator.xor),
    "*": (3, operator.mul),
    "/": (3, _quotient),
    "%": (3, lambda a, b: a - b * _quotient(a, b)),
    "<<": (3, lambda a, b: a << (b & 63)),
    ">>": (3, lambda a, b: (a & _WORD) >> (b & 63)),
}


def signed(value: int, bits: int = 32) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def evaluate(text: str, lookup: Callable[[str], int]) -> int:
    tokens = _TOKEN.findall(text)[::-1]
    unreadable = Fault("syntax", f"Cannot read {text[:60]!r} as a whole number.")

    def atom() -> int:
        token = tokens.pop()
        if token in _UNARY:
            return _UNARY[token](atom())
        if token == "(":
            value = above(0)
            if tokens.pop() != ")":
                raise unreadable
            return value
        if re.fullmatch(NAME, token):
            return lookup(token)
        return int(token, 8 if token.isdigit() and token[0] == "0" else 0)

    def above(level: int) -> int:
        value = atom()
        while tokens and tokens[-1] in _BINARY and _BINARY[tokens[-1]][0] > level:
            binding, apply = _BINARY[tokens.pop()]
            value = signed(apply(value, above(binding)), 64)
        return value

    if len(tokens) > MOST_TOKENS:
        raise unreadable
    try:
        value = above(0)
    except (IndexError, ValueError):
        raise unreadable from None
    if tokens:
        raise unreadable
    return value
