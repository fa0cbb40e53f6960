"""The Lab's bar for a Tensile config and its results, with the pages that narrow the config and show its edits."""

import difflib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from markupsafe import Markup

from gemmlab import host
from gemmlab.analysis.narrowing import Narrowed
from gemmlab.analysis.problems import labels
from gemmlab.errors import InputError
from gemmlab.formats.tensile.config import Config, Search
from gemmlab.search.genes import plain
from gemmlab.text import counted, listed
from gemmlab.widgets.markup import button, field, form, h, heading, menu, note, page, slot, table_button, value_text
from gemmlab.widgets.state import editing
from gemmlab.widgets.state.opened import Opened
from gemmlab.widgets.view import Download, Question, View, action, pane

MOST_ROWS = 200  # of sizes, and of lines that changed
MOST_LETTERS = 48  # that a menu shows
MOST_VALUES = 12  # of a list that was narrowed


class ConfigBar(View):
    """`show` lays the Lab out again, after another block or other results were chosen."""

    def __init__(self, opened: Opened, show: Callable[[], None]) -> None:
        self.opened, self._show = opened, show
        self.regret = 0.02
        self.narrowed: Narrowed | None = None
        self._narrowed_at: Any = None  # the edits that it was narrowed with
        self._tried: tuple[tuple[int, str, Any], ...] = ()  # values beyond an edge: their block, parameter and value
        self._dismissed: frozenset[str] = frozenset()
        bar = h("div.bar.line", slot("source", "bar.line"), slot("saving", "bar.line.fixed"))
        narrowing = page(
            "Narrow", slot("asking"), slot("next"), slot("outcome", "fill.scrolls"), kind="later.narrowing"
        )
        super().__init__(opened.lock, "", bar, slot("remarks"), narrowing)
        self.add_class("source")

    @action
    def show_block(self, number: int) -> None:
        self.opened.show_block(number)
        self._show()

    @action
    def search(self, searching: bool) -> None:
        self.opened.search(searching)
        self._show()

    @action
    def narrow(self, regret: float) -> Narrowed:
        self.narrowed = self.opened.narrowed(regret)
        self.regret, self._narrowed_at, self._tried = regret, self.opened.revision, ()
        return self.narrowed

    @property
    def next_config(self) -> Config:
        """The narrowed config, with the values that were chosen to try as well."""
        if self.narrowed is None or self._is_stale:
            raise InputError("Press Narrow first: the lists have not been narrowed as they are now.")
        config = self.narrowed.config
        for block, name, value in self._tried:
            config = config.with_space(block, editing.widened(config.searches[block].space, name, value))
        return config

    @property
    def _is_stale(self) -> bool:
        return bool(self._narrowed_at != self.opened.revision)

    @action
    def _open(self, what: str, text: str) -> None:
        if not (path := editing.unquoted(text)):
            raise InputError(f"Type the path of the {what}.")
        if what == "config":
            self.opened.open_config(path)
        else:
            self.opened.open_results(path)
        self.narrowed = None
        self._show()
        self._narrow()

    @action
    def _narrow(self, percent: float | None = None) -> None:
        self._reveal("Narrow")
        if percent is not None and not 0 <= percent < 100:
            raise InputError(f"The regret is from 0 to below 100%, got {percent:g}.")
        self.regret = self.regret if percent is None else percent / 100
        if self._has_results:  # otherwise the page asks for results
            self.narrow(self.regret)

    @action
    def _try(self, name: str, value: Any) -> None:
        trial = (self.opened.block, name, value)
        self._tried = (
            tuple(each for each in self._tried if each != trial) if trial in self._tried else (*self._tried, trial)
        )

    @action
    def _write(self, narrowed: bool, text: str, overwrite: bool = False) -> Question | str:
        config = self.next_config if narrowed else self.opened.config
        if config is None or not (path := editing.unquoted(text)):
            raise InputError("Type a path for the config, such as next.yaml.")
        if not overwrite and os.path.isfile(host.expand_home(path)):
            return Question(f"{path} exists already.", "Overwrite", ("_write", narrowed, path, True))
        config.write(path, overwrite=overwrite)
        combinations = counted(sum(search.space.size for search in config.searches), "combination")
        return f"Wrote {path}, with {combinations}. Only what was edited differs from {Path(config.source).name}."

    @action
    def _dismiss(self, text: str) -> None:
        self._dismissed |= {text}

    @action
    def _download_regrets(self) -> Download:
        assert self.narrowed
        return Download.of_table("regrets", self.narrowed.regrets)

    @property
    def _notices(self) -> list[str]:
        opened = self.opened
        of_block = opened.study_block().notices if opened.original else []
        return [text for text in dict.fromkeys([*opened.notices, *of_block]) if text not in self._dismissed]

    @property
    def _results(self) -> int:
        return id(self.opened.results)

    @property
    def _has_results(self) -> bool:
        return self.opened.results is not None or bool(self.opened.measuring_studies())

    @pane("opened.block", "opened.searching", "opened.revision", "_results")
    def _source(self) -> Iterator[Any]:
        opened, config = self.opened, self.opened.config
        if config:
            blocks = {search.number: _block_name(search) for search in config.searches}
            yield h("b.cut", Path(config.source).name, tip=config.source)
            yield menu("Block", blocks, opened.block, "show_block", bare=True)
        elif opened.results is not None:
            yield h("b.cut", listed([Path(name).name for name in opened.results.attrs.get("files", ["A table"])]))
        if opened.table():
            word, tip = ("Search", "Measure on the target") if opened.target else ("Replay", "Step a search on them")
            recorded = button("Results", "search", False, on=not opened.searching, tip="Show all the recorded results")
            yield h("span.group", recorded, button(word, "search", True, on=opened.searching, tip=tip))

    @pane("opened.original")
    def _saving(self) -> Any:
        if not (config := self.opened.original):
            return form(
                field("Path of the config", "_open", "config", placeholder="Path of their Tensile config"), "Join"
            )
        box = field("Path to save the config in", "_write", False, value=config.source, spellcheck="false")
        return button("Narrow", "_narrow", tip="Shorten the lists, by the results"), form(box, "Save config")

    @pane("_notices")
    def _remarks(self) -> Iterator[Markup]:
        for number, text in enumerate(self._notices, 1):
            close = button("✕", "_dismiss", text, kind="plain", aria_label=f"Dismiss notice {number}")
            yield h("div.notice", h("details", h("summary.cut", text)), close)

    @pane("opened.original", "regret", "_results")
    def _asking(self) -> Any:
        if not self.opened.original:
            return note("To narrow a Tensile config by these results, give its path in the bar.")
        hint = "Tensile's output folder or CSV" if self.opened.results is None else "Other results"
        opener = form(field("Path of the results", "_open", "results", placeholder=hint, spellcheck="false"), "Open")
        percent = field(
            "Regret in percent", "_narrow", type="number", min=0, step="any", value=f"{100 * self.regret:g}"
        )
        return h("div.bar.line", h("label", "Regret", percent, "%"), opener)

    @pane("narrowed", "_is_stale", "_tried", "opened.block")
    def _next(self) -> Iterator[Any]:
        if self.narrowed is None or self._is_stale:
            return
        config, block = self.next_config, self.opened.block
        before, after = self.narrowed.combinations.loc[block, "before"], config.searches[block].space.size
        source = Path(config.source)
        box = field("Path of the next config", "_write", True, value=source.with_stem(f"{source.stem}-next"))
        yield h("div.bar.line", h("span.big", f"{before:,} → {after:,}"), h("span.note", "combinations"))
        if len(config.searches) > 1:
            total = sum(search.space.size for search in config.searches)
            yield note(
                f"In all {len(config.searches)} blocks: {sum(self.narrowed.combinations['before']):,} → {total:,}."
            )
        yield h("div.bar.line", form(box, "Write the next config"))

    @pane("narrowed", "_is_stale", "_tried", "opened.block", "opened.original", "_has_results")
    def _outcome(self) -> Iterator[Any]:
        narrowed, block = self.narrowed, self.opened.block
        if narrowed is None or self._is_stale:
            again = "The lists have changed. " if narrowed else ""
            words = "Narrow finds the shortest lists that keep every measured size within the regret of its best."
            ask = " Press it in the bar." if self._has_results else " It needs results: give their path above."
            yield self.opened.original and h("p.empty", again, words, ask)
            return
        yield map(note, narrowed.verdicts(block) or ["This block has no results, so it stays as it is."])
        yield map(note, narrowed.notes)
        if changes := narrowed.changes(block):
            yield (
                heading("Lists", "The values in boxes stay."),
                h("table", (_change(name, *lists) for name, lists in changes.items())),
            )
        if len(edges := narrowed.edges[narrowed.edges["block"] == block]):
            yield heading("Winners at the edge of a list", "Click a value to try it too.")
            yield h("table", map(self._edge, edges.itertuples()))
        if len(rows := narrowed.regrets[narrowed.regrets["block"] == block]):
            yield h("div.bar", heading("Regret"), h("span.end", table_button("the regrets", "_download_regrets")))
            regrets = ["regret", "held_out_regret"]
            worst = rows.assign(label=labels(rows)).sort_values(regrets, ascending=False).head(MOST_ROWS)
            cells = worst[["label", *regrets]].itertuples(index=False)
            head = h("tr", h("th", "Size"), h("th", "Regret"), h("th", "When left out"))
            yield h("table.sizes", head, (h("tr", h("td", size), map(_share, shares)) for size, *shares in cells))

    def _edge(self, edge: Any) -> Markup:
        chips = [
            button(value_text(value), "_try", edge.parameter, value, kind="chip",
                   on=(edge.block, edge.parameter, value) in self._tried,
                   aria_label=f"Try {edge.parameter} {value_text(value)}")
            for value in plain(edge.try_next, edge.parameter)
        ]  # fmt: skip
        gain = f", by up to {edge.gain:.0%}" if edge.gain > 0.005 else ""
        wins = f"{value_text(edge.value)}, the {edge.edge}, wins {counted(edge.sizes, 'size')}{gain}"
        return h("tr", h("td", h("b", edge.parameter), h("div.note", wins)), h("td", h("div.bar", chips)))


def _block_name(search: Search) -> str:
    """A menu cuts a long name in its middle, which must not spoil a number."""
    name = f"Block {search.number}: {search.title}"
    return name if len(name) <= MOST_LETTERS else name.partition(", ")[0]


def _change(name: str, before: list[Any], after: list[Any]) -> Markup:
    if len(before) > MOST_VALUES or isinstance(before[0], dict):
        return h("tr", h("td", h("b", name)), h("td", f"{len(after):,} of {len(before):,} stay"))
    values = (h("span.kept" if value in after else "del", value_text(value)) for value in before)
    return h("tr", h("td", h("b", name)), h("td", h("div.bar", values)))


def _share(share: float) -> Markup:
    return h("td", f"{share:.2%}" if share >= 0 else "")


class Changes(View):
    """The lines that saving the config would change."""

    def __init__(self, opened: Opened) -> None:
        self.opened = opened
        super().__init__(opened.lock, "", page("Changes", slot("lines", "fill.scrolls"), kind="detail"))

    @pane("opened.revision")
    def _lines(self) -> Any:
        if (config := self.opened.config) is None:
            return None
        before, after = config.text.splitlines(), config.to_yaml().splitlines()
        matcher = difflib.SequenceMatcher(None, before, after, autojunk=False)
        rows = []
        for kind, first, end, new_first, new_end in matcher.get_opcodes():
            if kind != "equal":
                rows += [h("tr.removed", h("th", at + 1), h("td", "− ", before[at])) for at in range(first, end)]
                rows += [h("tr.added", h("th"), h("td", "+ ", after[at])) for at in range(new_first, new_end)]
        if not rows:
            return h("p.empty", "Nothing is edited. Saving gives the same file, byte for byte.")
        more = len(rows) > MOST_ROWS and note(f"and {counted(len(rows) - MOST_ROWS, 'more line')}")
        return (
            note(f"Saving changes these lines of {Path(config.source).name}."),
            h("table.changes", rows[:MOST_ROWS]),
            more,
        )
