"""A study's history in one SQLite file.

The file uses a rollback journal, not a write-ahead log: it works on network disks, and between two
commits it is complete by itself, even after a kill. SQLite notices damage to its own structure but not to
the values in it, so every row ends in a checksum.

Format 1 lacks the last three columns of a measurement and the facts `searched`, `first` and `carried`. It is read as
it is, and the first commit to it writes the whole study again in the present format.
"""

import json
import os
import re
import sqlite3
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from gemmlab import host
from gemmlab.caching import no_collection
from gemmlab.errors import InputError, StudyError
from gemmlab.files import PathLike
from gemmlab.gemm.problem import Problem
from gemmlab.search.genes import as_json, load_json
from gemmlab.study import locking
from gemmlab.study.history import Entry, History, Record, Row, SearchState
from gemmlab.study.spec import StudySpec

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"GEMM")
_BUSY_SECONDS = 60  # a reader and the writer take turns
_SMALLEST_FILE = 512  # one page; SQLite would take some shorter files for empty ones
_MAGIC = b"SQLite format 3\0"

_TABLES = {
    "facts": "name TEXT PRIMARY KEY, value TEXT",
    "generations": "id INTEGER PRIMARY KEY, proposals TEXT",
    "entries": "id INTEGER PRIMARY KEY, solution TEXT, candidate TEXT, source TEXT",
    "measurements": "id INTEGER PRIMARY KEY, entry INTEGER, task INTEGER, generation INTEGER, heat INTEGER, "
    "status TEXT, gflops REAL, us REAL, spread REAL, costs TEXT, note TEXT, "
    "estimate_us REAL, stalled REAL, disturbed INTEGER",
}
# The facts whose names in the file are not those of their fields.
_STORED_SPEC, _STORED_STATE = {"all_problems": "problems"}, {"backend": "state"}
_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
    *(f"CREATE TABLE {table} ({columns}, checksum INTEGER)" for table, columns in _TABLES.items()),
)


class NotAStudyError(StudyError):
    """The file is of another kind."""


class Store:
    """Reads a study, and appends whatever a study has that the file lacks."""

    def __init__(self, path: PathLike) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
            raise InputError(f"path names a study file, such as 'run.gemmlab'; got {path!r}.")
        try:
            self.path = Path(os.path.realpath(host.expand_home(path)))
        except FileNotFoundError:
            raise StudyError(f"The working folder was deleted, so {path} names no file. Give a full path.") from None
        self.behind = False  # whether the last save failed, so that the history may have more than the file
        self._locks = ExitStack()
        self._locked: os.stat_result | None = None  # the file that is being written
        self._connection: sqlite3.Connection | None = None
        self._author = uuid.uuid4().hex
        self._seen: str | None = None  # the revision that `read` gave
        self._saved: dict[Any, Any] = {}  # the facts and generations that the file is known to hold

    @no_collection()
    def read(self) -> Record | None:
        """The study as last committed, or None where there is no file or an empty one."""
        with self._explained("read"), locking.guard:
            if not self._exists():
                return None
            with closing(self._connect("rw")) as connection:
                connection.execute("BEGIN")
                if not (version := self._format(connection)):
                    return None
                if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                    raise self._damaged("its pages do not add up")
                tables = {table: connection.execute(f"SELECT * FROM {table}").fetchall() for table in _TABLES}
        try:
            record, revision = _parse(tables, version)
        except (ValueError, TypeError, KeyError) as error:
            raise self._damaged(str(error)) from error
        self._seen, self._saved = revision, dict([*_facts(record).items(), *enumerate(record.history.generations)])
        return record

    def load(self) -> Record:
        if (record := self.read()) is None:
            raise StudyError(f"There is no study at {self.path}. Start one with gl.Study(problems, path=...).")
        return record

    def newer(self, known: Record) -> Record | None:
        """The study as another run has extended it since this store last read or wrote, if one has."""
        if not self._changed():
            return None
        if not self.behind:
            seen, record, rows = self._seen, self.load(), known.history.rows
            same = record.spec.tasks[: len(known.spec.tasks)] == known.spec.tasks
            if same and [row[:8] for row in record.history.rows[: len(rows)]] == [row[:8] for row in rows]:
                return record
            self._seen = seen  # another study has taken the file's place
        self.behind = True
        raise _diverged(self.path)

    def _changed(self) -> bool:
        with self._explained("read"), locking.guard:
            if not self._exists():
                return False
            with closing(self._connect("rw")) as connection:
                return bool(self._format(connection)) and self._is_anothers(connection)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only writer, or raise StudyError."""
        with locking.name_locked(self.path), self._locks:
            try:
                with self._explained("write"):
                    if self._exists():
                        self._lock_file()
                yield
            finally:
                if self._connection:
                    self._connection.close()
                self._connection = self._locked = None

    def save(self, record: Record) -> None:
        """Commit what is new, all or nothing. After a failure the next save makes up for it."""
        try:
            with self._explained("write"):
                self._commit(record)
        except StudyError:
            self.behind = True
            raise
        self.behind = False

    def create(self, record: Record, *, overwrite: bool) -> None:
        """Write a whole study to a new file, which takes the place of any old one only once it is complete."""
        with locking.name_locked(self.path), ExitStack() as old, self._explained("write"):
            if self.path.is_dir():
                raise StudyError(f"{self.path} is a folder. Name a study file, such as 'run.gemmlab'.")
            if self.path.exists():
                if self.path.stat().st_size and not overwrite:
                    raise StudyError(f"{self.path} exists already. Choose another path, or pass overwrite=True.")
                if not self.path.is_file():
                    raise StudyError(f"{self.path} is not a file. Name a study file, such as 'run.gemmlab'.")
                old.enter_context(locking.file_locked(self.path))
            draft = self.path.with_name(f".{self._author}.gemmlab")
            try:
                with closing(sqlite3.connect(draft, isolation_level=None)) as connection, connection:
                    connection.execute("BEGIN")
                    self._create_tables(connection)
                    self._saved = self._append(connection, record)
                # SQLite would apply a journal that a killed writer left to whichever file has its name.
                self.path.with_name(self.path.name + "-journal").unlink(missing_ok=True)
                host.replace_file(draft, self.path)
            finally:
                draft.unlink(missing_ok=True)

    def _commit(self, record: Record) -> None:
        if self._locked and not (self.path.exists() and os.path.samestat(self._locked, self.path.stat())):
            raise StudyError(
                f"{self.path} was deleted, moved or replaced during the run. Nothing measured is lost: "
                "study.save(path) writes all of it to a file again."
            )
        if self._connection is None:
            self._connection = self._connect("rwc")
            self._lock_file()
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            version = self._format(connection)
            if version and self._is_anothers(connection):  # where the locks could not keep a second writer out
                raise _diverged(self.path)
            if version < FORMAT:
                self._create_tables(connection)
            written = self._append(connection, record)
        self._saved |= written

    def _lock_file(self) -> None:
        if self._locked is None:
            self._locks.enter_context(locking.file_locked(self.path))
            self._locked = self.path.stat()

    def _create_tables(self, connection: sqlite3.Connection) -> None:
        self._saved = {}
        for statement in (*(f"DROP TABLE IF EXISTS {table}" for table in _TABLES), *_SCHEMA):
            connection.execute(statement)

    def _is_anothers(self, connection: sqlite3.Connection) -> bool:
        """Whether the file's latest commit is neither this store's nor the one that it read."""
        found = connection.execute("SELECT value FROM facts WHERE name = 'revision'").fetchone()
        return found is None or (found[0] != self._seen and self._author not in found[0])

    def _append(self, connection: sqlite3.Connection, record: Record) -> dict[Any, Any]:
        history, all_facts = record.history, _facts(record)
        entries, rows, generations = (
            connection.execute(f"SELECT coalesce(max(id) + 1, 0) FROM {table}").fetchone()[0]
            for table in ("entries", "measurements", "generations")
        )
        facts = {name: v for name, v in all_facts.items() if self._saved.get(name, self) is not v}
        last = max(generations - 1, 0)  # an unfinished generation can still be edited
        texts = {i: text for i, text in enumerate(history.generations[last:], last) if self._saved.get(i) is not text}
        new_entries = [
            (i, entry.solution, _json(as_json(entry.candidate)), entry.source)
            for i, entry in enumerate(history.entries[entries:], entries)
        ]
        new_rows = [
            (i, *row[:8], _json(row.costs), row.note, row.estimate_us, row.stalled, int(row.disturbed))
            for i, row in enumerate(history.rows[rows:], rows)
        ]
        if facts or texts or new_entries or new_rows:
            sizes = [len(all_facts) + 2, len(history.generations), len(history.entries), len(history.rows)]
            stamped = facts | {"revision": f"{self._author} {uuid.uuid4().hex}", "sizes": sizes}
            new_facts = [(name, _json(value)) for name, value in stamped.items()]
            news: list[Sequence[tuple[Any, ...]]] = [new_facts, list(texts.items()), new_entries, new_rows]
            for table, new in zip(_TABLES, news, strict=True):
                marks = "?, " * (_TABLES[table].count(",") + 1)
                connection.executemany(f"REPLACE INTO {table} VALUES ({marks}?)", [(*r, _checksum(r)) for r in new])
        return dict([*facts.items(), *texts.items()])

    def _exists(self) -> bool:
        if not self.path.exists():
            return False
        if not self.path.is_file():
            raise StudyError(f"{self.path} is not a file. Name a study file, such as 'run.gemmlab'.")
        if 0 < self.path.stat().st_size < _SMALLEST_FILE:
            raise self._unreadable("it is too short")
        return True

    def _connect(self, mode: str) -> sqlite3.Connection:
        # A reader asks for write access too, to undo a commit that a kill cut short. It does without if refused.
        # SQLite takes no server's name in a URI, so that of a Windows share goes into the path.
        uri = f"{re.sub('^file://(?!/)', 'file:////', self.path.as_uri())}?mode={mode}"
        return sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None)

    def _format(self, connection: sqlite3.Connection) -> int:
        """The file's format version, or 0 for an empty file."""
        application, version, schema = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("application_id", "user_version", "schema_version")
        )
        if (application, version, schema) == (0, 0, 0):
            return 0
        if application != APPLICATION_ID:
            raise StudyError(f"{self.path} is a database, but not a gemmlab study. Choose another path.")
        if version > FORMAT:
            raise StudyError(
                f"{self.path} has study format {version}, which is newer than this gemmlab reads ({FORMAT}). "
                "Upgrade gemmlab to open it."
            )
        if version < 1:
            raise self._damaged("it has no format version")
        return int(version)

    def _unreadable(self, cause: str) -> StudyError:
        """For a file that SQLite does not accept, which is usually a healthy file of another kind."""
        with locking.guard, self.path.open("rb") as file:
            start = file.read(len(_MAGIC))
        if _MAGIC.startswith(start) or self.path.suffix == ".gemmlab":
            return self._damaged(cause)
        return NotAStudyError(
            f"{self.path} is not a gemmlab study, and was left as it is. gl.read_bench opens benchmark results, "
            "gl.read_config a Tensile config, and gl.Library.load a library."
        )

    def _damaged(self, cause: str) -> StudyError:
        return StudyError(
            f"{self.path} is damaged or is not a gemmlab study: {cause}. "
            "It was left as it is. Restore a copy, or choose another path."
        )

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
            if code == sqlite3.SQLITE_NOTADB:
                raise self._unreadable(str(error)) from error
            broken = code in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT)
            if broken and not isinstance(error, OSError):
                raise self._damaged(str(error)) from error
            message = f"Cannot {verb} {self.path}: {error}."
            if verb == "write":
                message += " Nothing measured is lost: free some space or allow writing, or use study.save(path)."
            raise StudyError(message) from error


def _diverged(path: Path) -> StudyError:
    return StudyError(
        f"Another run has written to {path}, and this one has measurements that the file lacks. "
        "The file was left as it is. Keep these with study.save(path), under another name."
    )


def _facts(record: Record) -> dict[str, Any]:
    """The spec and the search's state, under the names that the file has for them."""
    spec, state, _ = record
    named = {_STORED_SPEC.get(each.name, each.name): getattr(spec, each.name) for each in fields(spec)}
    return named | {_STORED_STATE.get(each.name, each.name): getattr(state, each.name) for each in fields(state)}


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=Problem.to_dict)


def _checksum(row: tuple[Any, ...]) -> int:
    return zlib.crc32((("%s\0" * len(row)) % row).encode())


def _parse(tables: dict[str, list[Any]], version: int) -> tuple[Record, str]:
    """The study and its revision. Raises ValueError, TypeError or KeyError where the tables have changed."""
    for table, rows in tables.items():
        if changed := next((row for row in rows if _checksum(row[:-1]) != row[-1]), None):
            raise ValueError(f"row {changed[0]!r:.40} of its {table} has changed since it was written")
    facts = {name: json.loads(value) for name, value, _ in tables["facts"]}
    if facts.pop("sizes", None) != list(map(len, tables.values())):
        raise ValueError("some of its rows are missing")
    entries, rows = tables["entries"], tables["measurements"]
    if version == 1:
        facts |= {"searched": [list(range(len(facts["problems"])))], "first": 0, "carried": []}
        facts.setdefault("default_space", facts["functions"].get("rules") == "target")  # the earliest files lack it
        rows = [(*row[:-1], None, None, 0) for row in rows]
    facts.setdefault("origin", None)  # only a study that came from a config needs it
    candidates, costs = _values([entry[2] for entry in entries]), _values([row[9] for row in rows])
    facts["problems"] = [Problem(**problem) for problem in facts["problems"]]
    spec = StudySpec(**{each.name: facts[_STORED_SPEC.get(each.name, each.name)] for each in fields(StudySpec)})
    state = SearchState(**{each.name: facts[_STORED_STATE.get(each.name, each.name)] for each in fields(SearchState)})
    history = History(
        [Entry(entry[1], candidate, entry[3]) for entry, candidate in zip(entries, candidates, strict=True)],
        [
            Row._make((*row[1:9], cost, *row[10:13], bool(row[13]), False))
            for row, cost in zip(rows, costs, strict=True)
        ],
        [generation[1] for generation in tables["generations"]],
    )
    return Record(spec, state, history), _json(facts["revision"])


def _values(texts: list[str]) -> list[Any]:
    return load_json(f"[{','.join(texts)}]")  # one call is several times faster than one for each row
