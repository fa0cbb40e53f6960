"""Edits to a YAML text that leave every other character as it was.

ruamel.yaml says where each value stands. Its own writer would keep the comments, but respace and reindent the rest.
"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError, events

from gemmlab.errors import warn_caller
from gemmlab.formats.safe_yaml import YamlError, dump_yaml, inline_yaml, load_yaml

_TO_THE_DASH = re.compile(r"(?:\s|#[^\n]*|[&!]\S*)*+")
_COMMA = re.compile(r"(?:(?:\s|#[^\n]*)*+,)?[ \t]*")
_COMMENT = re.compile(r"(?:^|\s)#")
_REST_IS_IDLE = re.compile(r"\s*(#.*)?", re.DOTALL)


def edited(text: str, document: Any, *, source: str) -> str:
    """The text, changed only where `document` differs from what it says."""
    if "\r" in text and "\n" not in text:
        return edited(text.replace("\r", "\n"), document, source=source).replace("\n", "\r")
    old = load_yaml(text, source=source)  # this also holds the text to the limits on nesting and aliases
    if old == document:
        return text
    try:
        changed = _Editor(text).result(old, document)
        if load_yaml(changed, source=source) == load_yaml(dump_yaml(document)):
            return changed
    except (YAMLError, YamlError):
        pass
    warn_caller(f"{source} is laid out in a way that cannot be edited in place, so its comments are lost.")
    return dump_yaml(document)


@dataclass
class _Node:
    event: Any
    start: int
    end: int
    children: list["_Node"] = field(default_factory=list)  # a mapping's keys and values take turns

    @property
    def is_alias(self) -> bool:
        return isinstance(self.event, events.AliasEvent)

    @property
    def is_block(self) -> bool:
        return bool(self.children) and not self.event.flow_style


class _Span(NamedTuple):
    """One entry of a list or mapping, from its dash or key to the end of its value."""

    start: int
    end: int


@lru_cache(maxsize=2)  # an editor saves one text many times
def _tree(text: str) -> _Node:
    opened = [_Node(None, 0, 0)]
    # ruamel.yaml refuses a tab in places where the loader takes it for a space.
    for event in YAML(typ="safe", pure=True).parse(text.replace("\t", " ")):
        if isinstance(event, events.CollectionEndEvent):
            node = opened.pop()
            node.end = node.children[-1].end if node.is_block else event.end_mark.index
        elif isinstance(event, events.NodeEvent):
            opened[-1].children.append(node := _Node(event, event.start_mark.index, event.end_mark.index))
            if isinstance(event, events.CollectionStartEvent):
                opened.append(node)
    return opened[0].children[0]


class _Editor:
    """Walks the old and the new value together, and collects a replacement for each stretch of text that differs."""

    def __init__(self, text: str) -> None:
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.unterminated = not text.endswith("\n")
        self.text = text + self.newline if self.unterminated else text
        self.edits: list[tuple[int, int, str]] = []
        self.lost: dict[str, Any] = {}  # what each anchor stood for, before an edit changed or removed it

    def result(self, old: Any, new: Any) -> str:
        self.change(_tree(self.text), old, new)
        pieces, done = [], 0
        for start, end, replacement in sorted(self.edits, key=lambda edit: edit[:2]):
            pieces += [self.text[done:start], replacement]
            done = max(done, end)
        text = "".join(pieces) + self.text[done:]
        return text.removesuffix(self.newline) if self.unterminated else text

    def change(self, node: _Node, old: Any, new: Any) -> None:
        if old == new:
            self.keep(node)
            return
        if node.children and new and isinstance(old, list) and isinstance(new, list):
            self.change_list(node, old, new)
        elif node.children and new and isinstance(old, dict) and isinstance(new, dict):
            self.change_mapping(node, old, new)
        else:
            self.replace(node, old, new)
        if node.event.anchor and not node.is_alias:
            self.lost[node.event.anchor] = old

    def keep(self, node: _Node) -> None:
        """An alias must not follow an edit that was meant for its anchor alone, so it is written out."""
        if node.is_alias and node.event.anchor in self.lost:
            self.edits.append((node.start, node.end, inline_yaml(self.lost[node.event.anchor])))
        elif node.event.anchor and not node.is_alias:
            self.lost.pop(node.event.anchor, None)
        for child in node.children:
            self.keep(child)

    def forget(self, node: _Node, old: Any) -> None:
        """Note the anchors within a value that is taken out."""
        if node.event.anchor and not node.is_alias:
            self.lost[node.event.anchor] = old
        if node.children and isinstance(old, list):
            for child, item in zip(node.children, old, strict=True):
                self.forget(child, item)
        elif node.children and isinstance(old, dict):
            for name, _, child in self.pairs(node):
                self.forget(child, old.get(name))

    def replace(self, node: _Node, old: Any, new: Any) -> None:
        self.forget(node, old)
        if node.is_block and new is None:
            for span in self.spans(node):
                self.remove_lines(span)
            return
        # A block list may stand level with its key, and an empty value hard against the colon. No other value may.
        gap = " " if node.is_block or node.start == node.end else ""
        self.edits.append((node.start, node.end, gap + inline_yaml(new)))

    def change_list(self, node: _Node, old: list[Any], new: list[Any]) -> None:
        kept, added = dict[int, int](), dict[int, list[Any]]()  # the new place of each; what follows each
        last = -1
        for before, after in _aligned(old, new):
            if before is None and after is not None:
                added.setdefault(last, []).append(new[after])
            elif before is not None:
                last = before
                kept |= {} if after is None else {before: after}
        if not kept and not node.is_block:
            self.replace(node, old, new)
            return
        for index, child in enumerate(node.children):
            if index in kept:
                self.change(child, old[index], new[kept[index]])
            else:
                self.forget(child, old[index])
        self.rearrange(node, set(kept), added)

    def change_mapping(self, node: _Node, old: dict[Any, Any], new: dict[Any, Any]) -> None:
        pairs = list(self.pairs(node))
        last = {name: child for name, _, child in pairs}  # of a repeated key, the last counts
        if old.keys() - last.keys() - new.keys() or not last.keys() & {*new, "<<"}:  # a merged key cannot be taken out
            self.replace(node, old, new)
            return
        kept = {index for index, (name, _, _) in enumerate(pairs) if name in new or name not in old}
        for index, (name, key, child) in enumerate(pairs):
            counts = last[name] is child
            if index not in kept:
                self.forget(child, old[name])
            elif counts and node.is_block and _is_blank(child, old.get(name)) and _depth(new.get(name)) > 1:
                self.fill(key, child, new[name])
            elif counts and name in old:
                self.change(child, old[name], new[name])
            else:
                self.keep(child)
        added = {name: value for name, value in new.items() if name not in last and old.get(name, ...) != value}
        self.rearrange(node, kept, {len(pairs) - 1: added} if added else {})

    def fill(self, key: _Node, blank: _Node, new: Any) -> None:
        """A key that had nothing after it gets a block, with a line for each entry."""
        indent = " " * (key.start - self.line_start(key.start) + 2)
        lines = textwrap.indent(dump_yaml(new), indent).replace("\n", self.newline)
        self.edits.append((at := self.line_end(key.end), at, lines))
        if blank.end > blank.start:  # it is spelled null or ~
            self.edits.append((self.text.index(":", key.end) + 1, blank.end, ""))

    def pairs(self, node: _Node) -> Iterator[tuple[Any, _Node, _Node]]:
        for key, value in zip(node.children[::2], node.children[1::2], strict=True):
            name = getattr(key.event, "value", None)
            yield int(name) if name and name.isdecimal() and not key.event.style else name, key, value

    def spans(self, node: _Node) -> list[_Span]:
        if isinstance(node.event, events.MappingStartEvent):
            return [_Span(key.start, value.end) for _, key, value in self.pairs(node)]
        if not node.is_block:
            return [_Span(child.start, child.end) for child in node.children]
        ends = [node.start, *(child.end for child in node.children)]
        return [_Span(self.past(_TO_THE_DASH, ends[index]), end) for index, end in enumerate(ends[1:])]

    def rearrange(self, node: _Node, kept: set[int], added: dict[int, Any]) -> None:
        """Take out the entries that are not kept, and put new ones after those named. -1 stands before the first."""
        spans = self.spans(node)
        if not node.is_block:
            self.rearrange_inline(spans, kept, added)
            return
        is_mapping = isinstance(node.event, events.MappingStartEvent)
        for index, span in enumerate(spans):
            if index not in kept:
                self.remove_lines(span, as_comment=is_mapping)
        first = spans[0].start
        indent = " " * (first - self.line_start(first))
        for index, entries in added.items():
            lines = textwrap.indent(dump_yaml(entries), indent).replace("\n", self.newline)
            if index < 0:
                self.edits.append((first, first, lines.lstrip() + indent))
            else:
                self.edits.append((at := self.line_end(spans[index].end), at, lines))

    def rearrange_inline(self, spans: list[_Span], kept: set[int], added: dict[int, Any]) -> None:
        between = self.text[spans[0].end : spans[1].start] if len(spans) > 1 else ""
        comma = "," if between == "," else ", "
        for index, entries in added.items():
            words = inline_yaml(entries)[1:-1] if isinstance(entries, dict) else comma.join(map(inline_yaml, entries))
            if earlier := [each for each in kept if each <= index]:
                self.edits.append((at := spans[max(earlier)].end, at, comma + words))
            else:
                self.edits.append((at := spans[min(kept)].start, at, words + comma))
        tail = _Span(spans[max(kept)].end, spans[-1].end)
        if "\n" not in self.text[tail.start : tail.end]:
            self.edits.append((*tail, ""))
            spans = spans[: max(kept)]
        for index, span in enumerate(spans):
            if index not in kept:
                self.remove_inline(span)

    def remove_inline(self, span: _Span) -> None:
        end = self.past(_COMMA, span.end)
        before, between = self.text[self.line_start(span.start) : span.start], self.text[span.end : end]
        if "\n" in between:  # its comma stands on a later line
            comma = span.end + between.rindex(",")
            self.edits += [(*span, ""), (comma, comma + 1, " ")]
        elif not before.strip() and _REST_IS_IDLE.fullmatch(self.text[end : self.line_end(end)]):
            self.remove_lines(span)
        else:
            self.edits.append((span.start, end, " " if self.text[end] == "#" else ""))

    def remove_lines(self, span: _Span, *, as_comment: bool = False) -> None:
        """Lines that carry a comment become comments themselves, so that nobody's remark is lost."""
        start, end = self.line_start(span.start), self.line_end(span.end)
        before, lines = self.text[start : span.start], self.text[span.start : end]
        if as_comment or _COMMENT.search(lines):
            self.edits.append((span.start, end, re.sub(r"(?m)^([ \t]*)(?=[^#\s])", r"\1# ", lines)))
        elif before.strip():  # the line also opens the entry that holds this one
            self.edits.append((start + len(before.rstrip()), end, self.newline))
        else:
            self.edits.append((start, end, ""))

    def past(self, pattern: re.Pattern[str], at: int) -> int:
        found = pattern.match(self.text, at)
        return found.end() if found else at

    def line_start(self, at: int) -> int:
        return self.text.rfind("\n", 0, at) + 1

    def line_end(self, at: int) -> int:
        return self.text.index("\n", at - 1) + 1


def _aligned(old: list[Any], new: list[Any]) -> Iterator[tuple[int | None, int | None]]:
    """Each item's place before and after. An item that is only edited within keeps both, and so its comments."""
    # A large item, such as a block, is known by its place: another may be its equal, before the edit or after it.
    if len(old) == len(new) and all(map(_are_alike, old, new)) and max(map(_depth, old)) > 2:
        yield from enumerate(range(len(new)))
        return
    matcher = SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False)
    for _, first, end, new_first, new_end in matcher.get_opcodes():
        for before in range(first, end):
            partner = next((at for at in range(new_first, new_end) if _are_alike(old[before], new[at])), None)
            if partner is not None:
                yield from ((None, at) for at in range(new_first, partner))
                new_first = partner + 1
            yield before, partner
        yield from ((None, at) for at in range(new_first, new_end))


def _is_blank(node: _Node, value: Any) -> bool:
    return value is None and isinstance(node.event, events.ScalarEvent) and not node.event.anchor


def _depth(value: Any) -> int:
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _are_alike(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return old == new or bool(old.keys() & new.keys())
    if isinstance(old, list) and isinstance(new, list):
        return old == new or any(isinstance(item, list | dict) for item in old)
    return bool(old == new)
