"""The sections of a listing that was read as text.

Some parts have a known end: functions, loops, macros and descriptors. A heading has none, and reaches to the next one
of its rank, or to the end of the part that it stands in.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gemmlab.formats.assembly.loops import loops_of
from gemmlab.kernels.listing import LOOP, MAIN_LOOP, PERSISTENT_LOOP, Line, Section

Span = tuple[Section, int, int]  # with the number of its first line, and of the one after its last
MAX_DEPTH = 40
_OWN_HEADING = re.compile(r"---- (?!-)(.*?[^-])(?:  \[(.*)\])?")
_RULE = re.compile(r"\*{10,}|={10,}|-{10,}")
_FUNCTION = re.compile(r"\.(?:globa?l\s+(\S+)|type\s+(\S+?)\s*,\s*[@%#]function)")
_PTX_FUNCTION = re.compile(r"(?:\.\w+\s+)*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$%]+)")
# The directives that open and close a part, and its name.
_BLOCKS = {
    ".amdhsa_kernel": (".end_amdhsa_kernel", "Descriptor"),
    ".amdgpu_metadata": (".end_amdgpu_metadata", "Metadata"),
    ".macro": (".endm", "Macro {}"),
}
# Tensile's labels and ours, less "label_" and any counter.
_LOOPS = {
    "PersistentLoopStart": PERSISTENT_LOOP,
    "LoopBeginL": MAIN_LOOP,
    "MainLoop": MAIN_LOOP,
    "TailLoopBeginL": "Tail loop",
    "SK_Fixup": "Fix-up",
}
_LABELLED_PARTS = {"LoopBeginL": "LoopEndL", "TailLoopBeginL": "TailLoopEndL"}  # where one trip needs no branch back
# Tensile's labels that head a section, with its rank and name. One with no name only ends the sections before it.
_LABELLED_HEADINGS = {
    r"Summation_End_(?!OptNLL)\w+|Summation_End": (0, "End of the summation"),
    r"KernelEnd": (0, "Kernel end"),
    r"GW_B0_E0(?:_FD\d)?": (1, "Store a whole tile"),
    r"GW_B1_E0(?:_FD\d)?": (1, "Store a whole tile, adding C"),
    r"GW_B0_E1(?:_FD\d)?": (1, "Store an edge tile"),
    r"GW_B1_E1(?:_FD\d)?": (1, "Store an edge tile, adding C"),
    r"GW_B0_E1(?:_FD\d)?_([MN])": (1, r"Store a tile at the edge of \1"),
    r"GW_B1_E1(?:_FD\d)?_([MN])": (1, r"Store a tile at the edge of \1, adding C"),
    r"SK_Partials": (1, "Save partial sums"),
    r"Activation_([A-Za-z]+)\w*": (1, r"Activation \1"),
    r"GW_End|GW_Beta|SK_Store": (1, ""),
}
_MINOR_BANNER = re.compile(r"Batch #|^Read \w+ to LDS|^shift d\d")


class _Part(NamedTuple):
    start: int
    stop: int
    name: str
    note: str = ""
    forks: tuple[str, ...] = ()


class _Heading(NamedTuple):
    start: int
    length: int  # of its own text, in lines, which the section's name and note replace
    rank: int  # 0 is the highest
    name: str
    note: str = ""
    forks: tuple[str, ...] = ()


def outline(lines: Sequence[Line], root: Section) -> None:
    """Put the lines into `root`, in sections."""
    own = list(_own_headings(lines))
    headings, parts = own or list(_banners(lines)), list(_loops(lines))
    written = {at for heading in headings for at in range(heading.start, heading.start + heading.length)}
    if not own:
        parts += [*_blocks(lines), *_bracketed(lines, headings)]
        if len(functions := list(_functions(lines))) > 1 or not headings:
            parts += functions
        else:
            headings += [_Heading(function.start, 0, 0, "Code") for function in functions]
        headings += _labelled_headings(lines)
    elif own[0].start == 0 and own[0].note:  # a writer's text begins with the heading of the whole
        root.note, headings = own[0].note, own[1:]
    _nest(lines, written, *_merged(parts, headings), root)


def overlay(lines: Sequence[Line], root: Section, spans: Iterable[Span]) -> None:
    """Put the lines into `root`, in sections whose places are known. An outer one comes before those within it."""
    numbers, own = [line.number for line in lines], list(_own_headings(lines))
    written = {at for heading in own for at in range(heading.start, heading.start + heading.length)}
    parts = [
        _Part(bisect_left(numbers, first), bisect_left(numbers, after), section.name, section.note, section.forks)
        for section, first, after in spans
    ]
    root.note = own[0].note if own and not own[0].start else ""
    _nest(lines, written, [part for part in parts if part.start < part.stop], [], root)


def _own_headings(lines: Sequence[Line]) -> Iterator[_Heading]:
    for at, line in enumerate(lines):
        if line.kind == "comment" and (heading := _OWN_HEADING.fullmatch(line.note)):
            notes = _comments_after(lines, at, _OWN_HEADING)
            forks = tuple(re.findall(r"\w+", heading[2] or ""))
            yield _Heading(at, 1 + len(notes), 0, heading[1], "\n".join(notes), forks)


def _banners(lines: Sequence[Line]) -> Iterator[_Heading]:
    """A title between two rules. Any further lines of it are the section's note."""
    end = 0
    for at, line in enumerate(lines):
        if at >= end and line.kind == "comment" and _RULE.fullmatch(line.note):
            notes = _comments_after(lines, at, _RULE)
            last = at + len(notes) + 1
            if notes and last < len(lines) and _RULE.fullmatch(lines[last].note):
                title = re.sub(r" \(d1,d0,vc1,vc0\) =$|:$", "", notes[0].strip("* "))
                end = last + 1
                yield _Heading(at, end - at, 2 if _MINOR_BANNER.search(title) else 0, title, "\n".join(notes[1:]))


def _comments_after(lines: Sequence[Line], at: int, until: re.Pattern[str]) -> list[str]:
    """The comments that follow a line directly, up to one that matches."""
    notes = []
    for step in range(1, len(lines) - at):
        line = lines[at + step]
        if line.kind != "comment" or line.number != lines[at].number + step or until.fullmatch(line.note):
            break
        notes.append(line.note)
    return notes


def _bare(label: str) -> str:
    return re.sub(r"^label_|_\d+$", "", label)


def _labelled_headings(lines: Sequence[Line]) -> Iterator[_Heading]:
    for at, line in enumerate(lines):
        if line.kind == "label" and line.op.startswith("label_"):
            for pattern, (rank, name) in _LABELLED_HEADINGS.items():
                if match := re.fullmatch(pattern, _bare(line.op)):
                    yield _Heading(at, 0, rank, match.expand(name))


def _bracketed(lines: Sequence[Line], banners: list[_Heading]) -> Iterator[_Part]:
    """Most of Tensile's banners only begin something. Two have an end, and other banners within."""
    ends = [(banner.start, banner.name.replace("End ", "Begin ", 1)) for banner in banners if banner.name[:4] == "End "]
    ends += [(at + 1, "Opt. NoLoadLoop - Begin") for at, line in enumerate(lines) if line.op == "label_OptNLL_End"]
    for stop, name in ends:
        if starts := [banner.start for banner in banners if banner.name == name and banner.start < stop]:
            yield _Part(starts[-1], stop, name)


def _blocks(lines: Sequence[Line]) -> Iterator[_Part]:
    start, closer, name = 0, "", ""
    for at, line in enumerate(lines):
        if line.kind != "directive":
            continue
        if closer and line.op.startswith(closer):
            yield _Part(start, at + 1, name)
            closer = ""
        elif not closer and line.op.startswith(tuple(_BLOCKS)):
            first, *words = line.op.replace(",", " ").split()
            closer, name = _BLOCKS.get(first, ("", ""))
            start, name = at, name.format(*words, "")


def _functions(lines: Sequence[Line]) -> Iterator[_Part]:
    """Each from its name to its last instruction. Clang also marks one that is not exported, by the comment @name."""
    declared = (_FUNCTION.match(line.op) for line in lines if line.kind == "directive")
    names = {match[1] or match[2] for match in declared if match}
    start, stop, name = 0, 0, ""
    for at, line in enumerate(lines):
        if line.kind == "instruction" or (name and at in (start + 1, stop) and line.op.startswith(".long")):
            stop = at + 1
            continue
        if line.kind == "label":
            begun = line.op if line.op in names or line.note.startswith("@") else ""
        else:
            begun = entry[1] if (entry := _PTX_FUNCTION.match(line.op)) else ""
        if begun:
            if name and stop > start:
                yield _Part(start, stop, name)
            start, name = at, begun
    if name and stop > start:
        yield _Part(start, stop, name)


def _loops(lines: Sequence[Line]) -> Iterator[_Part]:
    found = {loop.start: loop.stop for loop in loops_of(lines)}
    labels = [(at, _bare(line.op)) for at, line in enumerate(lines) if line.kind == "label"]
    for number, (at, label) in enumerate(labels):
        if at not in found and (end := _LABELLED_PARTS.get(label)):
            found[at] = next((stop for stop, other in labels[number:] if other == end), at)
        if found.get(at, at) > at:
            yield _Part(at, found[at], _LOOPS.get(label) or LOOP + lines[at].op)


def _merged(parts: list[_Part], headings: list[_Heading]) -> tuple[list[_Part], list[_Heading]]:
    """A heading that has a part's name is that part's own, if it stands before it or directly after its label."""
    events: list[_Part | _Heading] = [*parts, *headings]
    events.sort(key=lambda event: event.start + (1.5 if isinstance(event, _Part) else 0))
    latest, merged, taken = dict[str, _Heading](), [], set()
    for event in events:
        if isinstance(event, _Heading):
            latest[event.name] = event
        elif heading := latest.pop(event.name, None):
            merged.append(_Part(min(event.start, heading.start), event.stop, event.name, heading.note, heading.forks))
            taken.add(heading)
        else:
            merged.append(event)
    ends = [_Heading(heading.start, 0, heading.rank, "") for heading in taken]
    return merged, [*ends, *(heading for heading in headings if heading not in taken)]


def _nest(
    lines: Sequence[Line], written: set[int], parts: list[_Part], headings: list[_Heading], root: Section
) -> None:
    """`written` are the lines of the headings' own text."""
    events: dict[int, list[_Part | _Heading]] = {}
    outermost_first: list[_Part | _Heading] = [*headings, *sorted(parts, key=lambda part: -part.stop)]
    for event in outermost_first:
        events.setdefault(event.start, []).append(event)
    unfinished = [(root, len(lines), -1)]  # each with its end, and its heading's rank or else -1
    for at, line in enumerate(lines):
        while unfinished[-1][1] <= at:
            unfinished.pop()
        for event in events.get(at, ()):
            rank = event.rank if isinstance(event, _Heading) else -1
            while unfinished[-1][2] >= rank >= 0:
                unfinished.pop()
            parent, stop, _ = unfinished[-1]
            if event.name and len(unfinished) < MAX_DEPTH:
                parent.items.append(section := Section(event.name, event.note, event.forks))
                unfinished.append((section, min(stop, event.stop) if isinstance(event, _Part) else stop, rank))
        if at not in written:
            unfinished[-1][0].items.append(line)
