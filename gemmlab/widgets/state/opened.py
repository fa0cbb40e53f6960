"""What a Lab has open: a study, a Tensile config with a study for each block, results, or several of them."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import pandas as pd

from gemmlab.analysis.narrowing import Narrowed, narrow
from gemmlab.analysis.scores import checked
from gemmlab.errors import GemmlabError, InputError
from gemmlab.formats.assemble import stack
from gemmlab.formats.bench import read_bench
from gemmlab.formats.tensile.config import Config, as_config, is_config
from gemmlab.formats.tensile.join import rows_of, with_blocks
from gemmlab.gemm.table import CONFIG_BLOCK
from gemmlab.study import Study
from gemmlab.study.objects import as_target
from gemmlab.targets.base import Target
from gemmlab.targets.external.replay import ReplayTarget
from gemmlab.widgets.state.data import DataSource, Level, ReferenceLines, study_or_table
from gemmlab.widgets.state.selection import Selection


class Block(NamedTuple):
    """One block's study."""

    selection: Selection
    replays: bool
    notices: list[str]  # what its target left out, or why it has none


class Opened:
    """Every block that was shown keeps its study, and so its edits and its measurements. All share one lock."""

    def __init__(self, source: Any, block: int | None, target: Any, results: Any, vendor: Level, peak: Level) -> None:
        self._levels = vendor, peak
        self.lock = source.data.lock if isinstance(source, Selection) else threading.RLock()
        self.target: Target | None = None if target is None else as_target(target)
        self.results: pd.DataFrame | None = None
        self.notices: list[str] = []
        self.block, self.searching = 0, True
        self._config: Config | None = None
        self._blocks: dict[int, Block] = {}
        self._tables: dict[int, Selection | None] = {}
        self._results_source: Any = None
        self._edited: tuple[Any, Config | None] = None, None  # the studies' state, and the config in that state
        if isinstance(source, Config) or is_config(source):
            self.open_config(source)
        else:
            self._open(source)
        if block is not None:
            self.show_block(block)
        if results is not None:
            self.open_results(results)

    def _open(self, source: Any) -> None:
        path = source if isinstance(source, str | os.PathLike) else None
        with _noting(self.notices):
            source = source if path is None else study_or_table(path, self.target)
        if isinstance(source, pd.DataFrame):
            self.results, self._results_source, self.searching = checked(source), path or source, False
            return
        selection = source if isinstance(source, Selection) else self._selection(source)
        study, self.notices = selection.data.require_study(), []  # the bar shows the study's own notices
        self._config, self.block = study.config, study.block or 0
        self._blocks[self.block] = Block(selection, False, [])
        if self.target is None and selection.data.can_measure:
            self.target = selection.data.target

    def open_config(self, config: Any) -> None:
        """Results that are open already are joined to it."""
        with _noting(notices := list[str]()):
            config = as_config(config)
        if self._results_source is not None:
            self.results = _read(self._results_source, config, notices)
        self._config, self.block, self.notices, self._blocks, self._tables = config, 0, notices, {}, {}

    def open_results(self, source: Any) -> None:
        if self._config is None:
            raise InputError("results= goes with a Tensile config. To open results alone, pass them first.")
        self.results = _read(source, self._config, notices := list[str]())
        self._results_source, self.notices, self._tables, self.searching = source, notices, {}, False
        for number in [number for number, block in self._blocks.items() if block.replays]:
            self._release(number)

    def show_block(self, number: int) -> None:
        if self._config is None:
            raise InputError("Only a Tensile config has blocks, and none is open.")
        self.block = self._config.search(number).number

    def search(self, searching: bool) -> None:
        """Show the study, or else the table. A replay that cannot be made is refused, and nothing changes."""
        if searching and not self._config:
            self.study_block()
        self.searching = searching

    @property
    def original(self) -> Config | None:
        """Without the edits of the studies that are open."""
        return self._config

    @property
    def config(self) -> Config | None:
        """With the edits of every block."""
        studies = [block.selection.data.require_study() for block in self._blocks.values()]
        state = self._config, [(study.space, study.problems) for study in studies]
        if self._config and self._edited[0] != state:
            self._edited = state, reduce(self._with_edits, self._blocks, self._config)
        return self._edited[1]

    @property
    def revision(self) -> Any:
        """It differs after an edit, and is as before once that is undone."""
        return (config := self.config) and config.document

    def _with_edits(self, config: Config, number: int) -> Config:
        edited = self._blocks[number].selection.data.require_study().config
        assert edited
        search = edited.searches[number]
        return config.with_space(number, search.space).with_problems(number, search.problems)

    def _release(self, number: int) -> None:
        self._config = self._config and self._with_edits(self._config, number)
        del self._blocks[number]

    def table(self) -> Selection | None:
        """Of the block's results, if it has any."""
        if self.results is not None and self.block not in self._tables:
            rows = rows_of(self.results, self._config.searches[self.block]) if self._config else self.results
            self._tables[self.block] = self._selection(rows) if len(rows) else None
        return self._tables.get(self.block)

    def study_block(self) -> Block:
        """The block's study. Results stand in for a target only while they are searched, so any edit can be made."""
        replays = not self._config or (self.target is None and self.searching and self.table() is not None)
        if self._config and (block := self._blocks.get(self.block)) and block.replays != replays:
            self._release(self.block)
        if self.block not in self._blocks:
            notices: list[str] = []
            self._blocks[self.block] = Block(self._selection(self._study(replays, notices)), replays, notices)
        return self._blocks[self.block]

    def _study(self, replays: bool, notices: list[str]) -> Study:
        if self._config is None:
            replay = ReplayTarget(self.results)
            return Study(replay.problems, target=replay)
        try:
            with _noting(notices):
                return Study.from_config(
                    self._config, self.block, ReplayTarget(self.results) if replays else self.target
                )
        except GemmlabError as refusal:
            notices.append(str(refusal))
        with _noting([]):
            return Study.from_config(self._config, self.block)

    def _selection(self, source: Any) -> Selection:
        with _noting([]):
            return Selection(DataSource(source, ReferenceLines(*self._levels), self.lock))

    def measuring_studies(self) -> dict[int, Study]:
        """By their block, those that have measurements of their own."""
        studies = {n: block.selection.data.require_study() for n, block in self._blocks.items() if not block.replays}
        return {number: study for number, study in studies.items() if study.measured}

    def measured(self) -> list[pd.DataFrame]:
        """The results that are open, and what the studies have measured besides."""
        tables = [study.results.assign(**{CONFIG_BLOCK: n}) for n, study in self.measuring_studies().items()]
        return tables if self.results is None else [self.results, *tables]

    def narrowed(self, regret: float) -> Narrowed:
        if (config := self.config) is None:
            raise InputError("Narrowing needs the Tensile config that the results came from. Open it first.")
        if not (tables := self.measured()):
            raise InputError("There are no results to narrow by. Open Tensile's output folder, or measure some.")
        return narrow(config, stack(tables), regret)


def _read(source: Any, config: Config, notices: list[str]) -> pd.DataFrame:
    with _noting(notices):
        if isinstance(source, pd.DataFrame):
            table = with_blocks(checked(source), config.searches)
            notices += table.attrs.get("warnings", ())
            return table
        return with_blocks(read_bench(source, config=config), config.searches)


@contextmanager
def _noting(notices: list[str]) -> Iterator[None]:
    """A warning in a click's handler would reach only the log, so the bar shows it."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield
    notices += [str(each.message) for each in caught or () if issubclass(each.category, UserWarning)]
