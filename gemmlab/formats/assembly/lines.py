"""Assembly text as lines: labels, instructions, directives and comments, in any assembler's spelling."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from gemmlab.kernels.listing import Line, LineKind

SAMPLE = 200_000  # letters at the start of a text, which tell whose it is
_PTX = re.compile(r"^\s*\.(?:version \d|target\s+sm_|headerflags)|%r\w*\d,.*;", re.MULTILINE)
_AMD = re.compile(r"\.amd(?:gcn|hsa)_|\bs_(?:endpgm|waitcnt|load_)")
_X86 = re.compile(r"\b(?:[re][a-d]x|[re][sd]i|[re][sb]p|[xyz]mm\d+)\b")
_SEMICOLON_COMMENT = re.compile(r"^[ \t]*;|:[ \t]+; |\s\s; ", re.MULTILINE)

_STRING = r'"(?:\\.|[^"\\])*"'
_PREPROCESSOR = re.compile(r"#(?:\s*(?:define|undef|include|ifn?def|endif|pragma)|if|elif|else|error)\b")
_LABEL = re.compile(rf"(?:[0-9a-f]+ )?<([^<>]+)>:|([\w.$?@]+|{_STRING}):(?![:=])")  # the first is a disassembler's
_ADDRESS = re.compile(r"[0-9a-f]+:\s+(?:(?:[0-9a-f]{2} )+|[0-9a-f]{8} )\s*")  # with the bytes, from a disassembler
_INSTRUCTION = re.compile(
    r"(?:@(!?%?\w+)\s+)?((?:(?:lock|rep\w*|notrack|\{\w+\})\s+)?[A-Za-z_][\w.:]*)(?:\s+(?![\s=])(.*))?"
)
_OPERAND = re.compile(r"(?:[^,(\[{]++|\([^)]*\)|\[[^\]]*\]|\{[^}]*\}|[^,])+")
_PTX_STATEMENT = re.compile(r"^\{(?!%)|(?<=;)\s*\}|[^;]+;?")
_METADATA = {".amdgpu_metadata": ".end_amdgpu_metadata", ".amd_amdgpu_hsa_metadata": ".end_amd_amdgpu_hsa_metadata"}


class Syntax(NamedTuple):
    """// and /* */ are comments everywhere. What # and ; mean depends on the assembler."""

    marks: re.Pattern[str]  # finds a string, or the start of a comment
    terminator: str  # of an instruction, which may then take several lines

    @classmethod
    def of(cls, text: str) -> "Syntax":
        text = text[:SAMPLE]
        is_ptx, is_amd = _PTX.search(text), _AMD.search(text)
        # On Arm, # also begins a number. Elsewhere only the preprocessor has a use for it.
        hash_mark = r"(?<!,)#" if not is_amd and _X86.search(text) else r"^\s*#|#(?=[\s#]|$)"
        semicolon = "|;" if not is_ptx and (is_amd or _SEMICOLON_COMMENT.search(text)) else ""
        return cls(re.compile(rf"{_STRING}|/\*|//|{hash_mark}{semicolon}"), ";" if is_ptx else "")


def lines_of(text: str, syntax: Syntax) -> list[Line]:
    """Everything but the empty lines. A macro's body and the metadata are directives, since neither runs there."""
    lines: list[Line] = []
    parse, in_macro = cache(_statements), False
    pieces = _without_comments(text, syntax)
    for number, code, note in _whole_statements(pieces, syntax) if syntax.terminator or "\\\n" in text else pieces:
        if not code:
            lines.append(Line("", (), note, (), "comment", "", number))
        elif code[0] == " ":
            lines.append(Line(code[1:], (), note, (), "directive", "", number))
        elif in_macro or code.startswith(".macro"):
            in_macro = not code.startswith(".endm")
            lines.append(Line(code, (), note, (), "directive", "", number))
        else:
            for op, operands, kind, guard in parse(code, syntax.terminator):
                lines.append(Line(op, operands, note, (), kind, guard, number))
                note = ""
    return lines


def _without_comments(text: str, syntax: Syntax) -> Iterator[tuple[int, str, str]]:
    """Each line's number, code and comment. Only metadata, which is YAML, keeps its indent, after a space."""
    in_comment, metadata_end = False, ""
    for number, line in enumerate(text.split("\n"), 1):
        if metadata_end and metadata_end not in line:
            code, note = f" {line}".rstrip(), ""
        else:
            code, _, note = line.partition("//")  # which is all that most lines need
            if in_comment or "/*" in code or "#" in code or '"' in code or (";" in code and not syntax.terminator):
                code, note, in_comment = _cut(line, syntax, in_comment)
            code, note = code.strip(), note.lstrip("/").strip()
            metadata_end = _METADATA.get(code, "")
        if code or note:
            yield number, code, note


def _cut(line: str, syntax: Syntax, in_comment: bool) -> tuple[str, str, bool]:
    """A line's code and its comments, and whether a /* is still open at its end."""
    code, notes, at = "", [], 0
    while at < len(line):
        if in_comment:
            note, closed, _ = line[at:].partition("*/")
            notes.append(note.strip())
            at, in_comment = at + len(note) + len(closed), not closed
        elif not (mark := syntax.marks.search(line, at)):
            code, at = code + line[at:], len(line)
        elif mark[0].startswith('"') or (not at and _PREPROCESSOR.match(line.lstrip()) and mark[0].endswith("#")):
            code, at = code + line[at : mark.end()], mark.end()
        elif mark[0] == "/*":
            code, at, in_comment = f"{code}{line[at : mark.start()]} ", mark.end(), True
        else:
            notes.append(line[mark.end() :].lstrip("#;").strip())
            code, at = code + line[at : mark.start()], len(line)
    return code, " ".join(notes), in_comment


def _whole_statements(lines: Iterator[tuple[int, str, str]], syntax: Syntax) -> Iterator[tuple[int, str, str]]:
    """A PTX instruction runs on to its semicolon, and a line of the preprocessor's past a backslash."""
    for number, code, note in lines:
        while (code.endswith("\\") or (syntax.terminator and _runs_on(code))) and (following := next(lines, None)):
            code = " ".join([code.removesuffix("\\"), following[1]]).strip()
            note = f"{note} {following[2]}".strip()
        yield number, code, note


def _runs_on(code: str) -> bool:
    if code.endswith(";") or not code[:1].isalpha() or _LABEL.fullmatch(code):
        return False
    return code.startswith("call") or code.endswith((",", "{", "("))


_Statement = tuple[str, tuple[str, ...], LineKind, str]


def _statements(code: str, terminator: str) -> list[_Statement]:
    """A line may hold labels and several statements."""
    if address := _ADDRESS.match(code):
        code = code[address.end() :]
    if label := _LABEL.match(code):
        return [(label[1] or label[2], (), "label", ""), *_statements(code[label.end() :].lstrip(), terminator)]
    if terminator:
        parts = [part.strip() for part in _PTX_STATEMENT.findall(code)] if ";" in code[:-1] else [code]
    else:
        parts = [part.strip() for part in code.split(";")] if code[:1] not in ".#" else [code]
    if len(parts) > 1:
        return [statement for part in parts for statement in _statements(part, terminator)]
    return [statement_of(parts[0], terminator)] if code else []


def statement_of(code: str, terminator: str = "") -> _Statement:
    """An instruction's opcode, operands and guard. Whatever is no instruction is a directive."""
    if not (match := _INSTRUCTION.fullmatch(code.removesuffix(terminator).rstrip())):
        return code, (), "directive", ""
    operands = tuple([operand.strip() for operand in _OPERAND.findall(match[3] or "")])
    return " ".join(match[2].split()), operands, "instruction", match[1] or ""
