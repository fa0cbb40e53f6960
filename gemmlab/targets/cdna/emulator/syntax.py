"""The assembler's syntax (expressions, operands, labels, the kernel descriptor), and the faults found at a line."""

import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gemmlab.errors import KernelError

Kind = Literal[
    "syntax", "waitcnt", "race", "wait states", "release", "acquire", "range", "uninitialised", "deadlock", "limit"
]


class Fault(KernelError):
    """A mistake in a listing. Whoever finds it says what it is, and whoever knows the line adds that."""

    def __init__(self, kind: Kind, cause: str, line: int = 0, text: str = "") -> None:
        super().__init__(kind, cause, line, text)
        self.kind, self.cause, self.line, self.text = kind, cause, line, text

    def at(self, line: int, text: str) -> "Fault":
        return self if self.line else Fault(self.kind, self.cause, line, text)

    def __str__(self) -> str:
        place = f"Line {self.line}, `{self.text[:120]}`: " if self.line else ""
        return f"{place}{self.cause} [{self.kind}]"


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
    """A whole-number expression. Unlike in C, `|` and `&` bind tighter than `+`, and `<<` as `*` does."""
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


# All registers share one numbering, so that any set of them is the bits of one integer.
FILES = {"v": 0, "a": 256, "s": 512}
VCC, M0, EXEC, SCC = 106, 124, 126, 128  # places in the scalar file
SPECIAL = {"vcc": (VCC, 2), "vcc_lo": (VCC, 1), "vcc_hi": (VCC + 1, 1), "m0": (M0, 1), "scc": (SCC, 1)}
SPECIAL |= {"exec": (EXEC, 2), "exec_lo": (EXEC, 1), "exec_hi": (EXEC + 1, 1)}
# Nothing is encoded, so every instruction is given the same length. Differences of labels still lead to the label.
INSTRUCTION_BYTES = 8

_COMMENT = re.compile(r'"[^"\n]*"|;[^\n]*|//[^\n]*|/\*.*?(?:\*/|\Z)|^[ \t]*#[^\n]*', re.DOTALL | re.MULTILINE)
_LABEL = re.compile(rf"({NAME})\s*:\s*")
_ASSIGNMENT = re.compile(rf"\.(?:set|equ)\s+({NAME})\s*,(.*)|({NAME})\s*=(.*)")
_REGISTER = re.compile(r"(v|s|a|acc)(?:(\d{1,4})|\[([^:\]]+)(?::([^\]]+))?\])")
_FLOAT = re.compile(r"-?\d+\.\d*(?:e[-+]?\d+)?")
_COUNTER = re.compile(r"(vmcnt|lgkmcnt|expcnt)\s*\(([^)]*)\)")
_MODIFIER = re.compile(
    r"\s(?=(?:offen|idxen|glc|slc|sc0|sc1|nt|lds|gds|clamp)\b|(?<![\s\[+:-]\s)[a-z_]\w*:(?![^\[]*\]))"
)
_COMMA = re.compile(r",(?![^(]*\))")
_UNSUPPORTED = (".macro", ".if", ".rep", ".irp", ".include", ".incbin")
_DATA = (".long", ".byte", ".short", ".int", ".quad", ".fill")


class Register(NamedTuple):
    file: str
    first: int
    length: int = 1
    negated: bool = False

    @property
    def bits(self) -> int:
        return ((1 << self.length) - 1) << (FILES[self.file] + self.first)


class Label(NamedTuple):
    place: int  # of the instruction that follows it
    distance: int  # what it is worth as a literal: the way from the literal to the label


Operand = Register | Label | int | float | str


class Statement(NamedTuple):
    line: int
    text: str
    opcode: str
    operands: tuple[Operand, ...]
    modifiers: dict[str, int]


@dataclass
class Program:
    statements: list[Statement] = field(default_factory=list)
    descriptor: dict[str, int] = field(default_factory=dict)  # the .amdhsa_ directives, less that prefix
    entry: int = 0
    arch: str = ""  # if the text names one


def register_name(bits: int) -> str:
    """The lowest of a set of registers."""
    number = (bits & -bits).bit_length() - 1
    file = "vas"[number // 256]
    special = {place + half: name for name, (place, n) in reversed(SPECIAL.items()) for half in range(n)}
    return special[number - 512] if number - 512 in special else f"{file}{number - FILES[file]}"


def parse(source: str) -> Program:
    return _Parser().parse(source)


def _lines(source: str) -> Iterator[tuple[int, str]]:
    """Each label, with its colon, and each statement."""
    source = re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))
    plain = _COMMENT.sub(lambda found: found[0] if found[0][0] == '"' else "\n" * found[0].count("\n"), source)
    in_metadata = False
    for number, line in enumerate(plain.split("\n"), 1):
        text = line.strip()
        if text in (".amdgpu_metadata", ".end_amdgpu_metadata"):
            in_metadata = text == ".amdgpu_metadata"
        elif not in_metadata:
            while label := _LABEL.match(text):
                yield number, f"{label[1]}:"
                text = text[label.end() :]
            if text:
                yield number, text


class _Parser:
    def __init__(self) -> None:
        self.program, self.labels, self.symbols = Program(), dict[str, int](), dict[str, int]()
        self.kernels: list[str] = []
        self.registers: dict[str, Register] = {}  # those already read, under the present symbols

    def parse(self, source: str) -> Program:
        lines, count = [], 0
        for number, text in _lines(source):
            if not _LABEL.fullmatch(text):
                lines.append((number, text))
                count += text[0] != "." and not _ASSIGNMENT.fullmatch(text)
            elif text[:-1] in self.labels:
                raise Fault("syntax", "This label is already defined.", number, text)
            else:
                self.labels[text[:-1]] = count
        for number, text in lines:
            try:
                self._read(number, text)
            except Fault as fault:
                raise fault.at(number, text) from None
        if len(self.kernels) != 1 or self.kernels[0] not in self.labels:
            raise Fault("syntax", "A listing needs exactly one `.amdhsa_kernel NAME` block, and the label `NAME:`.")
        self.program.entry = self.labels[self.kernels[0]]
        return self.program

    def _read(self, number: int, text: str) -> None:
        word, rest = (*text.split(None, 1), "")[:2]
        if assignment := _ASSIGNMENT.fullmatch(text):
            self.symbols[assignment[1] or assignment[3]] = self._value(assignment[2] or assignment[4] or "")
            self.registers.clear()
        elif word[0] != ".":
            opcode = re.sub(r"_e(32|64)$", "", word.lower())
            self.program.statements.append(Statement(number, " ".join(text.split()), opcode, *self._operands(rest)))
        elif word == ".amdhsa_kernel":
            self.kernels.append(rest)
        elif word.startswith(".amdhsa_"):
            self.program.descriptor[word.removeprefix(".amdhsa_")] = self._value(rest)
        elif word == ".amdgcn_target" and (arch := re.search(r"gfx\w+", rest)):
            self.program.arch = arch[0]
        elif word.startswith(_UNSUPPORTED) or (word in _DATA and not self._after_the_end()):
            raise Fault("syntax", f"The emulator does not expand {word}. Write the instructions out.")

    def _after_the_end(self) -> bool:
        return all(last.opcode == "s_endpgm" for last in self.program.statements[-1:])

    def _operands(self, text: str) -> tuple[tuple[Operand, ...], dict[str, int]]:
        if counters := _COUNTER.findall(text):
            if _COUNTER.sub("", text).strip(" \t&,"):
                raise Fault("syntax", "The counters are vmcnt(N), lgkmcnt(N) and expcnt(N).")
            return (), {name: self._value(count) for name, count in counters}
        listed, *flags = _MODIFIER.split(f" {text}")
        modifiers = {name.strip(): self._value(value or "1") for name, _, value in (f.partition(":") for f in flags)}
        parts = [part.strip() for part in _COMMA.split(listed.strip().removesuffix(","))]
        return tuple(map(self._operand, parts)) if any(parts) else (), modifiers

    def _operand(self, text: str) -> Operand:
        if register := self.registers.get(text) or self._register(text):
            self.registers[text] = register
            return register
        if text == "off" or text.startswith("hwreg("):
            return text
        if _FLOAT.fullmatch(text):
            return float(text)
        if text in self.labels:
            place = self.labels[text]
            return Label(place, (place - len(self.program.statements)) * INSTRUCTION_BYTES - 4)
        return self._value(text)

    def _register(self, text: str) -> Register | None:
        name, negated = text.removeprefix("-"), text.startswith("-")
        if name in SPECIAL:
            return Register("s", *SPECIAL[name], negated)
        if not (found := _REGISTER.fullmatch(name)):
            return None
        file, first = found[1][0], int(found[2]) if found[2] else self._value(found[3])
        last = self._value(found[4]) if found[4] else first
        if not 0 <= first <= last < (102 if file == "s" else 256):
            raise Fault("range", f"There is no {file}[{first}:{last}]: registers end at s101, v255 and a255.")
        alignment = 1 if first == last else 4 if file == "s" and last - first > 1 else 2
        if first % alignment:
            raise Fault("syntax", f"{file}[{first}:{last}] must start at a multiple of {alignment}.")
        return Register(file, first, last - first + 1, negated)

    def _value(self, text: str) -> int:
        return evaluate(text, self._lookup)

    def _lookup(self, name: str) -> int:
        if name in self.symbols:
            return self.symbols[name]
        if name in self.labels:
            return self.labels[name] * INSTRUCTION_BYTES
        raise Fault("syntax", f"{name[:60]!r} is neither a label nor a symbol that a `.set` above defines.")
