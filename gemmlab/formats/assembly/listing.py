"""`read_listing`: TensileLite's assembly, a compiler's, PTX, or a writer's own text, as a tree of sections."""

import os
import re
from typing import Any

from gemmlab.caching import no_collection
from gemmlab.errors import FormatError
from gemmlab.files import name_of, read_text
from gemmlab.formats.assembly.lines import Syntax, lines_of, statement_of
from gemmlab.formats.assembly.outline import Span, outline, overlay
from gemmlab.formats.assembly.resources import resources_of
from gemmlab.formats.assembly.symbols import Symbols
from gemmlab.kernels.listing import Line, Listing
from gemmlab.text import counted

MAX_BYTES = 64 << 20
SUFFIXES = (".s", ".asm", ".ptx", ".sass", ".amdgcn")
_WORDS = (".long", ".inst", ".int", ".word", ".4byte")  # machine code, unless it is data
_DIRECTIVE = re.compile(
    r"\.(text|section|globa?l|set|equ|macro|long|inst|word|p2align|amd\w+|version|target|intel_syntax|file)\b"
)
_LIKE_CODE = re.compile(r"^(?:[sv]_\w+|ret|nop)\b|%\w+|\b(?:[rvsaxwR]\d+|[re][a-d]x|[re][sd]i|[xyz]mm\d+)\b")


class ReadListing(Listing):
    """A listing that was text. Each of its lines has its number in `source`.

    `macros` has each macro's instructions, `resources` what the kernel needs, and `notices` what the counts leave out.
    """

    @no_collection()
    def __init__(self, name: str, source: str, spans: list[Span] | None = None) -> None:
        syntax = Syntax.of(source)
        super().__init__(name, terminator=syntax.terminator)
        lines = lines_of(source, syntax)
        if spans is None:
            outline(lines, self)
        else:
            overlay(lines, self, spans)
        directives = [(line.number, line.op) for line in lines if line.kind == "directive"]
        declarations = [(number, text) for number, text in directives if not text.startswith(_WORDS)]
        symbols = Symbols(declarations)
        self.source, self.registers = source, symbols.registers()
        self.macros = _macros(directives)
        self.resources = resources_of(declarations, symbols)
        self.notices = _notices(lines, [text for _, text in declarations])

    def __repr__(self) -> str:
        instructions = counted(self.mix().total(), "instruction")
        return " ".join([f"<Listing {self.name}: {instructions}>", *self.notices])


def is_listing(path: Any) -> bool:
    """Whether this is a path with a listing's name."""
    return isinstance(path, str | os.PathLike) and os.fsdecode(path).lower().removesuffix(".gz").endswith(SUFFIXES)


def read_listing(path: Any) -> ReadListing:
    """Read a file of assembly, given by its path or open."""
    name = name_of(path)
    if isinstance(path, str) and "\n" in path:
        raise FormatError("read_listing takes a path or an open file, and got text. Pass io.StringIO(text).")
    source = read_text(path, limit=MAX_BYTES)
    if "\0" in source[:1024] or source.startswith(("\x7fELF", "__CLANG_OFFLOAD")):
        raise FormatError(f"{name} is a binary file, and no assembly text. Disassemble it with llvm-objdump -d.")
    if not source.strip():
        raise FormatError(f"{name} is empty.")
    listing = ReadListing(os.path.basename(name), source)
    if not _is_assembly(listing):
        raise FormatError(
            f"{name} does not look like assembly: it has no assembler's directives, and few lines that name a "
            "register. A compiler writes assembly with -S, and nvcc with -ptx."
        )
    return listing


def _is_assembly(listing: Listing) -> bool:
    statements = like_code = 0
    for line in listing.lines():
        if line.kind == "directive" and _DIRECTIVE.match(line.op):
            return True
        statements += line.kind in ("instruction", "directive")
        like_code += line.kind == "instruction" and bool(_LIKE_CODE.search(" ".join([line.op, *line.operands])))
    return like_code > statements / 3


def _macros(directives: list[tuple[int, str]]) -> dict[str, list[Line]]:
    macros, body = dict[str, list[Line]](), None
    for number, text in directives:
        if opening := re.match(r"\.macro\s+([\w.$]+)", text):
            body = macros[opening[1]] = []
        elif text.startswith(".endm"):
            body = None
        elif body is not None:
            op, operands, kind, guard = statement_of(text)
            if kind == "instruction" and not op.endswith(":"):
                body.append(Line(op, operands, guard=guard, number=number))
    return macros


def _notices(lines: list[Line], directives: list[str]) -> list[str]:
    notices = []
    instructions = sum(line.kind == "instruction" for line in lines)
    words, directive = _machine_words(lines)
    if words and not instructions:
        notices.append(
            f"It has no instructions to show or count: its code was assembled already, and stands here as "
            f"{counted(words, f'{directive} word')}. To read them, assemble the file, disassemble that with "
            "llvm-objdump -d --symbolize-operands, and open the result."
        )
    elif words:
        notices.append(f"Its code also has {counted(words, f'{directive} word')}, which the counts leave out.")
    elif not instructions:
        notices.append("It has no instructions, only directives and comments.")
    if any(text.startswith((".if", ".rept", ".irp", ".include", "#if", "#include")) for text in directives):
        notices.append("Its conditions, repeats and includes are not carried out, so the counts are those of the text.")
    if (kernels := sum(text.startswith((".amdhsa_kernel", ".visible .entry", ".entry")) for text in directives)) > 1:
        notices.append(f"It has {kernels} kernels, and the resources are those of the first.")
    return notices


def _machine_words(lines: list[Line]) -> tuple[int, str]:
    """How many stand in the section of code, and the directive that gives them."""
    count, directive, in_code = 0, "", True
    for line in lines:
        if line.kind != "directive":
            continue
        if line.op.startswith(_WORDS):
            if in_code and (name := line.op.split()[0]) in _WORDS:
                count, directive = count + line.op.count(",") + 1, name
        elif line.op.startswith((".text", ".section", ".data", ".rodata")):
            in_code = ".text" in line.op or "__text" in line.op
    return count, directive
