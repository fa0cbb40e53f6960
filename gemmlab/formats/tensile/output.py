"""The folder that a Tensile run leaves: each block's results, its solutions YAML, its assembly and the log."""

import base64
import filecmp
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.caching import cached_property, no_collection
from gemmlab.errors import FormatError
from gemmlab.files import PathLike, head_of, path_of, read_text
from gemmlab.formats.assemble import assemble, tidy
from gemmlab.formats.detect import read_source
from gemmlab.formats.report import Report
from gemmlab.formats.safe_yaml import load_yaml
from gemmlab.formats.source import MAX_DOCUMENT, Options
from gemmlab.formats.tensile import results
from gemmlab.formats.tensile.config import is_config
from gemmlab.formats.tensile.names import fork_parameters
from gemmlab.gemm.table import LISTING_FILE, SOLUTION_INDEX

WORK, COPIES = "1_BenchmarkProblems", "2_BenchmarkData"
_FOLDERS = ("0_Build", WORK, COPIES, "3_LibraryLogic", "4_LibraryClient")
_LOGS = (".log", ".txt", ".out")
_LONGEST_NAME, _KEPT_OF_NAME = 64, 48  # Tensile replaces the rest of a longer file name with its hash


@dataclass(frozen=True)
class Solution:
    """One item of the solutions YAML. Its `fields` are what Tensile derived, not what the config asked for."""

    index: int
    name: str
    fields: Mapping[str, Any]
    listing: Path | None


@dataclass(frozen=True)
class Run:
    """The files of one block. Its `name` is the problem type and a number, as in Cijk_Ailk_Bljk_HHS_BH_00."""

    name: str
    results: Path | None
    solutions_file: Path | None
    root: Path | None  # the output folder, unless the files were taken out of it

    @property
    def place(self) -> int | None:
        """The block's number within its entry of BenchmarkProblems."""
        found = re.fullmatch(r"C\w+_(\d{2,4})", self.name)
        return int(found[1]) if found else None

    @cached_property
    def solutions(self) -> list[Solution]:
        """In the order of the results' columns. Empty without the YAML."""
        items = _document(self.solutions_file) if self.solutions_file else None
        items = [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
        items = [item for item in items if isinstance(item.get("SolutionIndex"), int)]
        items.sort(key=lambda item: item["SolutionIndex"])
        return [
            Solution(item["SolutionIndex"], str(item.get("SolutionNameMin", "")), item, self._listing(item))
            for item in items
        ]

    @property
    def validates(self) -> bool:
        """False if the client is known to have checked no result."""
        for path in self._files("ClientParameters.ini"):
            return not re.search(r"(?m)^num-elements-to-validate=0\s*$", read_text(path, limit=MAX_DOCUMENT))
        return True

    def _files(self, pattern: str) -> list[Path]:
        """The newest first, since a newer release keeps the sources of earlier runs in its caches."""
        found = (self.root / WORK / self.name).rglob(pattern) if self.root else ()
        return sorted(filter(Path.is_file, found), key=lambda path: -path.stat().st_mtime)

    @cached_property
    def _listings(self) -> dict[str, Path]:
        return {path.stem: path.absolute() for path in reversed(self._files("*.s"))}

    @cached_property
    def _kernel_names(self) -> dict[Any, Any]:
        for path in self._files("TensileLibrary.yaml"):
            with suppress(FormatError, TypeError, KeyError):
                return {each["index"]: each["kernelName"] for each in _document(path)["solutions"]}
        return {}

    def _listing(self, item: Mapping[str, Any]) -> Path | None:
        """Tensile names its kernels again after it has dropped some, and then only the library has the last word."""
        if not self._listings:
            return None
        named = self._listing_of(item.get("CustomKernelName") or item.get("KernelNameMin"))
        return named or self._listing_of(self._kernel_names.get(item["SolutionIndex"]))

    def _listing_of(self, kernel: Any) -> Path | None:
        name = str(kernel)
        if name not in self._listings and len(name) > _LONGEST_NAME:
            digest = hashlib.sha256(name[_KEPT_OF_NAME:].encode()).digest()
            name = name[:_KEPT_OF_NAME] + base64.b64encode(digest, b"_-").decode()
        return self._listings.get(name)


@no_collection()
def _document(path: Path) -> Any:
    return load_yaml(read_text(path, limit=MAX_DOCUMENT), source=str(path), limit=MAX_DOCUMENT)


def is_output(folder: Path) -> bool:
    return (folder / WORK).is_dir() or (folder / COPIES).is_dir()


def runs_in(folder: PathLike) -> list[Run]:
    """A run for each block that has left any file. Tensile copies a block's files only once it has ended."""
    root = path_of(folder)
    runs = {run.name: run for run in map(run_of, sorted((root / COPIES).glob("*.csv")))}
    for data in sorted((root / WORK).glob("*/Data")):
        finals = sorted(path for path in data.glob("*Final.*") if path.suffix in (".csv", ".yaml"))
        if finals and _supersedes(latest := run_of(finals[-1].with_suffix(".csv")), runs.get(data.parent.name)):
            runs[latest.name] = latest
    return [runs[name] for name in sorted(runs)]


def _supersedes(latest: Run, copy: Run | None) -> bool:
    """A folder can be used twice, so the copies may be those of an earlier run."""
    if copy is None:
        return True
    ours, theirs = latest.solutions_file, copy.solutions_file
    return bool(latest.results and ours and theirs and not filecmp.cmp(ours, theirs, shallow=False))


def run_of(results_file: PathLike) -> Run:
    """The run that a results CSV belongs to, whether or not it still lies in its output folder."""
    path = path_of(results_file)
    folders = path.absolute().parents
    name, root = path.stem.removesuffix("_CSVWinner"), None
    beside = [path.with_suffix(".yaml"), path.with_name(f"{name}.yaml")]
    if folders[0].name == COPIES:
        root = folders[1]
        beside += sorted((root / WORK / name / "Data").glob("*Final.yaml"))[-1:]
    elif folders[0].name == "Data" and len(folders) > 3 and folders[2].name == WORK:
        name, root = folders[1].name, folders[3]
    solutions = next((each for each in beside if each.is_file() and not is_config(each)), None)
    return Run(name, path if path.is_file() else None, solutions, root)


def files_in(folder: Path) -> Iterator[Path]:
    """A folder's files, at any depth. Of Tensile's output it gives the results, once, and none of the rest."""
    entries = sorted(folder.glob("[!.]*"))
    if folder.name == COPIES:
        entries = [path for path in entries if path.suffix != ".yaml"]
    elif is_output(folder):
        found = [run.results for run in runs_in(folder) if run.results and os.path.getsize(run.results)]
        yield from found
        # A crash may leave its rows in the log alone.
        idle = _LOGS if any(len(head_of(path).strip().split("\n", 2)) > 1 for path in found) else ()
        entries = [path for path in entries if path.name not in _FOLDERS and path.suffix not in idle]
        entries = [path for path in entries if not is_config(path)]
    for path in entries:
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from files_in(path)


def read_run(run: Run) -> pd.DataFrame:
    """The run's results table, in which `solution_index` is the place of a solution's column."""
    report = Report(str(run.results))
    try:
        table = read_source(run.results, report, Options()) if run.results else None
    except FormatError:  # a client that died at once leaves an empty file
        table = None
    if table is None or results.COLUMN not in table:
        return assemble([], {}, report).assign(**{SOLUTION_INDEX: 0})
    return described(table, run, report)[0].rename(columns={results.COLUMN: SOLUTION_INDEX})


def described(table: pd.DataFrame, run: Run, report: Report) -> tuple[pd.DataFrame, dict[str, Mapping[str, Any]]]:
    """A results CSV's table with what the rest of the folder says, and each solution's fields by its name."""
    table, stated = table.copy(deep=False), {}
    if results.unexplained(table).any():
        for log in _logs(run.root):
            results.explain_by_log(table, log)
        if not run.validates:
            results.explain_unvalidated(table)
    if solutions := _solutions_of(run, report):
        columns, header = table[results.COLUMN].to_numpy(int), pd.Series(report.header)
        names = header.where(~header.duplicated(keep=False), header + " #" + header.index.astype(str))
        stated = {name: solution.fields for name, solution in zip(names, solutions, strict=True)}
        listings = np.array([solution.listing and str(solution.listing) for solution in solutions], object)
        table["solution"], table[LISTING_FILE] = names.to_numpy()[columns], listings[columns]
        asserts = pd.DataFrame([each.fields for each in solutions], columns=list(results.ASSERTS))
        results.explain_by_asserts(table, asserts.take(columns))
    return tidy(table, report.readings), stated


def _solutions_of(run: Run, report: Report) -> list[Solution]:
    """The solutions YAML, if it is of the same run as the results."""
    try:
        solutions = run.solutions
    except FormatError as error:
        report.note(f"its solutions YAML is left out. {error}", warn=True)
        return []
    if not solutions:
        return []
    if [solution.index for solution in solutions] != list(range(len(report.header))):
        doubt = f"has {len(solutions):,} solutions for {len(report.header):,} columns"
    elif not all(map(_has_the_tile, solutions, report.header)):
        doubt = "has other tiles than the columns' names"
    else:
        return solutions
    report.note(f"{run.solutions_file} {doubt}, so it is of another run and is left out.", warn=True)
    return []


def _has_the_tile(solution: Solution, name: str) -> bool:
    named = fork_parameters(name)
    tile = ("MacroTile0", "MacroTile1", "DepthU")
    return all(solution.fields.get(key, named[key]) == named[key] for key in tile if key in named)


def _logs(root: Path | None) -> Iterator[pd.DataFrame]:
    """The client's rows in each log that lies in the output folder, or beside it under its name."""
    if root is None:
        return
    for path in (*sorted(root.glob("*")), *(root.parent / f"{root.name}{suffix}" for suffix in _LOGS)):
        if path.suffix in _LOGS and path.is_file():
            with suppress(FormatError):  # most such files are no client's log
                yield read_source(path, Report(str(path)), Options())
