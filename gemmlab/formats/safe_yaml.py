"""YAML with limits on size, nesting and alias expansion, whose errors give the line."""

import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from gemmlab.errors import FormatError, InputError
from gemmlab.files import read_text

MAX_BYTES = 64 << 20
MAX_DEPTH = 64
MAX_VALUES = 1_000_000  # that aliases may add to a document

_HINTS = {
    "\t": " Indent with spaces, not tabs.",
    "\u00a0": " Replace the no-break space there with a plain one.",
    "```": " Remove the Markdown fence.",
}
_Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class YamlError(FormatError):
    """A fault at one place in a YAML text. `line` counts from 1, and is None where no line is at fault."""

    def __init__(self, source: str, line: int | None, reason: str) -> None:
        super().__init__(source, line, reason)
        self.source, self.line, self.reason = source, line, reason

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}: {self.reason}" if self.line else f"{self.source}: {self.reason}"


class LinedDict(dict[Any, Any]):
    """A mapping that knows the line of each key."""

    lines: dict[Any, int]


class LinedList(list[Any]):
    """A list that knows the line of each item."""

    lines: dict[int, int]


def line_of(container: Any, key: Any = None) -> int | None:
    """The line of a key or index in something loaded with `lines=True`, or else the container's first line."""
    lines = getattr(container, "lines", {})
    return lines.get(key) or min(lines.values(), default=None)


@contextmanager
def blame(source: str, line: int | None) -> Iterator[None]:
    """Give a line to the refusals raised inside."""
    try:
        yield
    except InputError as error:
        raise YamlError(source, line, str(error)) from None


def read_yaml(path: str | os.PathLike[str], *, lines: bool = False) -> Any:
    """The one document in a file."""
    return load_yaml(read_text(path, limit=MAX_BYTES), source=os.fspath(path), lines=lines)


def load_yaml(text: str, *, source: str = "YAML", lines: bool = False, limit: int = MAX_BYTES) -> Any:
    """The one document in a text. With `lines`, its mappings and lists answer `line_of`."""
    if len(text) > limit:
        raise YamlError(source, None, f"it is larger than the limit of {limit >> 20} MiB. Split it.")
    try:
        _check_limits(text, source)
        return yaml.load(text, _LinedLoader if lines else _Loader)
    except yaml.MarkedYAMLError as error:
        mark, opened = error.problem_mark or error.context_mark, error.context_mark
        context = f" ({error.context} that starts on line {opened.line + 1})" if error.context and opened else ""
        line = mark.line + 1 if mark else None
        near = "".join(text.split("\n")[max(line - 2, 0) : line]) if line else ""
        hint = "".join(hint for sign, hint in _HINTS.items() if sign in near)
        raise YamlError(source, line, f"not valid YAML: {error.problem}{context}.{hint}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise YamlError(source, None, f"not valid YAML: {str(error).splitlines()[0]}.") from None


def dump_yaml(data: Any, *, width: int = 120) -> str:
    """Plain YAML in the data's own order, with lists of scalars on one line and no aliases."""
    return yaml.dump(data, Dumper=_PlainDumper, sort_keys=False, allow_unicode=True, width=width)


def inline_yaml(data: Any) -> str:
    """A value on one line, as it could stand between brackets."""
    text = yaml.dump([data], Dumper=_InlineDumper, sort_keys=False, allow_unicode=True, width=MAX_BYTES)
    return text.strip()[1:-1]


def _check_limits(text: str, source: str) -> None:
    """Walk the parser's events, which takes no recursion and expands nothing."""
    opened: list[tuple[str | None, int]] = []
    anchors: dict[str | None, tuple[int, int]] = {}  # values and levels under each anchor
    deepest = [0]
    values = added = 0
    for event in yaml.parse(text, _Base):
        levels = 0
        if isinstance(event, yaml.ScalarEvent):
            values += 1
            anchors[event.anchor] = (1, 0)
            continue
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            deepest.append(0)
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            levels = deepest.pop() + 1
            anchors[anchor] = (values - before, levels)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise YamlError(source, _line(event), f"the alias *{event.anchor} lies inside what it names.")
            size, levels = anchors.get(event.anchor, (0, 0))
            values, added = values + size, added + size
            if added > MAX_VALUES:
                raise YamlError(source, _line(event), f"aliases expand past the limit of {MAX_VALUES:,} values.")
        deepest[-1] = max(deepest[-1], levels)
        if len(opened) + levels > MAX_DEPTH:
            raise YamlError(source, _line(event), f"nesting goes past the limit of {MAX_DEPTH} levels.")


def _line(event: Any) -> int:
    return event.start_mark.line + 1


class _Loader(_Base):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, KeyError, AttributeError, IndexError):  # PyYAML lets these out for 2024-13-45 or !!int x
            problem = f"cannot read {str(node.value)[:40]!r} as {node.tag.rpartition(':')[2]}; put it in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def whole_number(self, node: yaml.ScalarNode) -> int | str:
        """YAML 1.1 reads 064 as 52, in base 8, and 16:32 as 992, in base 60. Nobody who writes them means that."""
        if ":" in node.value:
            return str(node.value)
        return int(node.value) if node.value.lstrip("+-").isdigit() else self.construct_yaml_int(node)


class _LinedLoader(_Loader):
    def lined_dict(self, node: yaml.MappingNode) -> Iterator[LinedDict]:
        yield (data := LinedDict())
        data.update(self.construct_mapping(node))
        keys = ((self.construct_object(key), key.start_mark.line + 1) for key, _ in node.value)
        data.lines = {key: line for key, line in keys if isinstance(key, Hashable)}

    def lined_list(self, node: yaml.SequenceNode) -> Iterator[LinedList]:
        yield (data := LinedList())
        data.extend(self.construct_sequence(node))
        data.lines = {index: item.start_mark.line + 1 for index, item in enumerate(node.value)}


class _PlainDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def sequence(self, data: Any) -> yaml.Node:
        flat = not any(isinstance(item, list | tuple | dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=flat)


class _InlineDumper(_PlainDumper):
    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, flow_style=True)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.whole_number)
_LinedLoader.add_constructor("tag:yaml.org,2002:map", _LinedLoader.lined_dict)
_LinedLoader.add_constructor("tag:yaml.org,2002:seq", _LinedLoader.lined_list)
_PlainDumper.add_representer(LinedDict, _PlainDumper.represent_dict)
for _kind in (list, tuple, LinedList):
    _PlainDumper.add_representer(_kind, _PlainDumper.sequence)
