"""Paths, reading of compressed or encoded text, and atomic writes."""

import codecs
import gzip
import io
import math
import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes

from gemmlab import host
from gemmlab.errors import FormatError, InputError

PathLike = str | os.PathLike[str]
_PACKAGE = Path(__file__).parent

# The most repetitive logs shrink about 300 times. Only one short line, over and over, shrinks more.
MAX_RATIO = 500
_SMALL = 4 << 20  # unpacked bytes that are read at any ratio
_FIRST_LINE = 256
_SHORT = 1024
_HEAD = 1 << 18  # letters

_PIECE = 1 << 20  # bytes that are read at a time
_LINES = 1 << 16  # and decoded at a time, so that a binary file is refused before much of it is
_ENCODINGS = ["utf_8", "cp1252"]  # Windows programs write the second
_LETTERS = re.compile(rb"[\x80-\xff]+")
_WIDE = re.compile(rb"^\xff\xfe|^\xfe\xff|([^\0]\0{1,3}){3}")  # a byte order mark, or zeros between the letters
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a spreadsheet workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet workbook. Save the sheet as CSV",
    b"SQLite format 3": "a database. Open a study with gl.Study.open",
    b"\xfd7zXZ": "compressed with xz. Unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first",
}


def name_of(source: Any) -> str:
    """What messages call a path or a file object."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fsdecode(name) if isinstance(name, str | os.PathLike) else "<stream>"


def path_of(path: Any) -> Path:
    """A path with its ~ expanded."""
    if not isinstance(path, str | os.PathLike) or not (text := os.fsdecode(path)) or "\0" in text:
        raise InputError(f"Expected a path, got {path!r:.60}.")
    return Path(host.expand_home(text))


def shipped(name: str) -> Path:
    """The folder "notebooks" or "docs". It is inside an installed package, and beside that of a checkout."""
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parent / name


def cache_folder() -> Path:
    if chosen := os.environ.get("GEMMLAB_CACHE"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("gemmlab")


def size_of(source: Any) -> int:
    """The bytes of a file on disk or in memory, and 0 for anything else."""
    if isinstance(source, io.BytesIO):
        return source.getbuffer().nbytes
    is_path = isinstance(source, str | os.PathLike)
    return os.path.getsize(path_of(source)) if is_path and os.path.isfile(path_of(source)) else 0


@contextmanager
def open_text(
    source: Any, *, newline: str | None = None, count: Callable[[int], None] | None = None
) -> Iterator[IO[str]]:
    """A path or a file object as decoded text. The caller's file object stays open.

    `count` is called with the length of each piece that is taken from the file.
    """
    name = name_of(source)
    try:
        with ExitStack() as stack:
            if isinstance(source, str | os.PathLike):
                source = stack.enter_context(open(path_of(source), "rb"))
            elif not hasattr(source, "read"):
                raise InputError(f"Expected a path or an open file, got {type(source).__name__}.")
            stream = _Bytes(_pieces(source, count))
            if stream.head.startswith(b"\x1f\x8b"):
                # Unpacking is much faster than parsing, so a bomb is refused before its first line is read.
                stream = _Bytes(_unpacked(stream, name))
            for mark, what in _NOT_TEXT.items():
                if stream.head.startswith(mark):
                    raise FormatError(f"{name} is {what}.")
            decoded = _Bytes(_decoded(stream))
            yield io.TextIOWrapper(io.BufferedReader(decoded, _PIECE), "utf-8-sig", newline=newline)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FormatError(f"{name} is a damaged or unfinished gzip file ({error}). Copy it again.") from None
    except UnicodeDecodeError:
        raise FormatError(f"{name} was opened with the wrong encoding. Pass its path, or open it with 'rb'.") from None
    except OSError as error:
        raise FormatError(f"Cannot read {name}: {error.strerror or error}.") from None


def read_text(source: Any, *, limit: int, newline: str | None = None) -> str:
    """All of a file that is no longer than `limit`."""
    with open_text(source, newline=newline) as stream:
        text = stream.read(limit + 1)
    if len(text) > limit:
        raise FormatError(f"{name_of(source)} is larger than the limit of {limit >> 20} MiB. Split it.")
    return text


def head_of(path: Any) -> str:
    """The start of a file's text, by which to tell its kind. Empty for whatever is no file of text."""
    if isinstance(path, str | os.PathLike) and os.path.isfile(path_of(path)):
        with suppress(FormatError), open_text(path) as stream:
            return stream.read(_HEAD)
    return ""


def encoding_of(source: Any, text: str) -> tuple[str, str]:
    """The codec and the byte order mark, if any, with which a file's text gives its bytes again."""
    if isinstance(source, str | os.PathLike) and path_of(source).is_file():
        data = path_of(source).read_bytes()
        for codec, mark in product(("utf_8", "cp1252", "utf_16_le", "utf_16_be"), ("", "\ufeff")):
            if (mark + text).encode(codec, "replace") == data:
                return codec, mark
    return "utf_8", ""


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """Write all the files aside, and then move them into place. It raises OSError.

    A full disk therefore loses nothing, and a running program keeps the library that it has loaded.
    """
    drafts = {path: path.with_name(f".{uuid.uuid4().hex}.part") for path in contents}
    try:
        for path, draft in drafts.items():
            draft.write_bytes(contents[path])
        for path, draft in drafts.items():
            host.replace_file(draft, path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def write_text(path: PathLike, text: str, *, overwrite: bool = False, codec: str = "utf_8") -> None:
    """Write a text beside `path`, compressed if that ends in .gz, and then move it into place."""
    path = path_of(path)
    if os.path.lexists(path) and not overwrite:
        raise FormatError(f"{path} exists already. Choose another name, or ask to overwrite it.")
    data = gzip.compress(text.encode(codec), 6) if path.suffix == ".gz" else text.encode(codec)
    try:
        if path.exists() and not path.is_file():  # a pipe or a terminal must not be replaced
            path.write_bytes(data)
        else:
            replace_files({path.resolve(): data})
    except OSError as error:
        raise FormatError(f"Cannot write {path}: {error.strerror or error}.") from None


def deliver(text: str, path: PathLike | None, overwrite: bool) -> str:
    """A writer's text, which also goes to `path` if there is one."""
    if path is not None:
        write_text(path, text, overwrite=overwrite)
    return text


def require_room(folder: PathLike, names: Iterable[str], *, overwrite: bool) -> Path:
    """The folder, if all these files may be written in it."""
    folder = path_of(folder)
    for path in (folder / name for name in names):
        if blocker := next((p for p in path.parents if os.path.lexists(p) and not os.path.isdir(p)), None):
            raise FormatError(f"Cannot write into {folder}: {blocker} is not a folder.")
        if os.path.isdir(path):
            raise FormatError(f"{path} is a folder, where a file belongs. Choose another folder to write into.")
        if os.path.lexists(path) and not overwrite:
            raise FormatError(f"{path} exists already. Choose another folder, or add --overwrite (overwrite=True).")
    return folder


def write_folder(folder: PathLike, files: Mapping[str, bytes], *, overwrite: bool) -> list[Path]:
    """Write files that belong together, given by their names within the folder, and return their paths."""
    folder = require_room(folder, files, overwrite=overwrite)
    contents = {folder / name: content for name, content in files.items()}
    try:
        for parent in (folder, *(path.parent for path in contents)):
            parent.mkdir(parents=True, exist_ok=True)
        replace_files(contents)
    except OSError as error:
        raise FormatError(f"Cannot write into {folder}: {error.strerror or error}.") from None
    return list(contents)


def _pieces(file: Any, count: Callable[[int], None] | None) -> Iterator[bytes]:
    """Any readable object as bytes."""
    while data := file.read(_PIECE):
        piece = data.encode(errors="replace") if isinstance(data, str) else data
        if count:
            count(len(piece))
        yield piece


def _unpacked(packed: "_Bytes", name: str) -> Iterator[bytes]:
    """A gzip stream that ends as soon as it has grown beyond all proportion."""
    file = gzip.GzipFile(fileobj=_ShortReader(packed, _SHORT))
    # Unpacking is much faster than parsing, so a long first piece refuses a bomb before its first line is read.
    size = 2 * _SMALL
    while piece := file.read(size):
        if file.tell() > max(_SMALL, MAX_RATIO * packed.taken):
            raise FormatError(
                f"{name} unpacks to more than {MAX_RATIO} times its size, which is the limit for gzip. "
                "If it really holds results, unpack it first."
            )
        yield piece
        size = _PIECE


def _decoded(stream: "_Bytes") -> Iterator[bytes]:
    """A file as UTF-8. Several programs may have written one log, so each run of 8-bit letters is decoded by itself."""
    file = io.BufferedReader(stream)
    pieces = iter(lambda: file.read(_LINES) + file.readline(_PIECE), b"")
    if _WIDE.search(stream.head[:_FIRST_LINE]):
        encoding = _encoding(stream.head[:_SHORT], _WIDE_ENCODINGS)
        return map(str.encode, codecs.iterdecode(pieces, encoding, "replace"))
    recoded = cache(lambda run: run.decode(_encoding(run, _ENCODINGS), "replace").encode())
    return (piece if piece.isascii() else _LETTERS.sub(lambda run: recoded(run[0]), piece) for piece in pieces)


def _encoding(sample: bytes, encodings: list[str]) -> str:
    # Logs and tables are no prose, so no share of symbols rules an encoding out.
    matches = from_bytes(sample, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False)
    # Nearly any bytes fit the code page, and a tick or a cross in UTF-8 even reads better in it, so it comes last.
    return min((match.encoding for match in matches), key=lambda name: name == "cp1252", default=encodings[0])


class _Bytes(io.RawIOBase):
    """Pieces of bytes as a stream, with the first on view."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self.head = next(pieces, b"")
        self._pending = memoryview(self.head)
        self.taken = 0  # bytes that were passed on

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pending or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(data))
        buffer[:size], self._pending = data[:size], data[size:]
        self.taken += size
        return size


class _ShortReader(io.BufferedReader):
    """Reads little at a time, so that what was taken from a file is about what has been used."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(min(size or 0, _SHORT))
