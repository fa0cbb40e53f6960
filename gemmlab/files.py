"""Files as text, however they were compressed or encoded, and writing that never leaves half a file."""

import codecs
import gzip
import io
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from gemmlab.errors import FormatError, InputError

PathLike = str | os.PathLike[str]

# The most repetitive logs shrink about 300 times. Only one short line, over and over, shrinks more.
MAX_RATIO = 500
_SMALL = 4 << 20  # unpacked bytes that are read at any ratio
_HEAD = 4096
_SHORT = 1024

_MARKS = {  # longest first, since UTF-32's mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a spreadsheet workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet workbook. Save the sheet as CSV",
    b"SQLite format 3": "a database. Open a study with gl.Study.open",
    b"\xfd7zXZ": "compressed with xz. Unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first",
}


# A byte that is not UTF-8 was almost always written by a Windows program in its own code page.
def _as_windows(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("gemmlab-windows", _as_windows)


def name_of(source: Any) -> str:
    """What messages call a path or a file object."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return os.fsdecode(name) if isinstance(name, str | os.PathLike) else "<stream>"


def path_of(path: Any) -> Path:
    """A path with its ~ expanded. As in a shell, a ~name that is nobody's stays as it is."""
    if not isinstance(path, str | os.PathLike) or not (text := os.fsdecode(path)) or "\0" in text:
        raise InputError(f"Expected a path, got {path!r:.60}.")
    return Path(os.path.expanduser(text))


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
            stream = _Bytes(source, count=count)
            if stream.head.startswith(b"\x1f\x8b"):
                # Unpacking is much faster than parsing, so a bomb is refused before its first line is read.
                stream = _Bytes(_Unpacked(stream, name), ahead=2 * _SMALL)
            encoding = _encoding(stream.head, name)
            errors = "gemmlab-windows" if encoding == "utf-8-sig" else "replace"
            yield io.TextIOWrapper(io.BufferedReader(stream, 1 << 20), encoding, errors, newline)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FormatError(f"{name} is a damaged or unfinished gzip file ({error}). Copy it again.") from None
    except UnicodeDecodeError:
        raise FormatError(f"{name} was opened with the wrong encoding. Pass its path, or open it with 'rb'.") from None
    except OSError as error:
        raise FormatError(f"Cannot read {name}: {error.strerror or error}.") from None


def read_text(source: Any, *, limit: int) -> str:
    """All of a file that is no longer than `limit`."""
    with open_text(source) as stream:
        text = stream.read(limit + 1)
    if len(text) > limit:
        raise FormatError(f"{name_of(source)} is larger than the limit of {limit >> 20} MiB. Split it.")
    return text


def replace_files(contents: Mapping[Path, bytes]) -> None:
    """Write all the files aside, and then move them into place. It raises OSError.

    A full disk therefore loses nothing, and a running program keeps the library that it has loaded.
    """
    drafts = {path: path.with_name(f".{uuid.uuid4().hex}.part") for path in contents}
    try:
        for path, draft in drafts.items():
            draft.write_bytes(contents[path])
            if path.exists():  # a private file stays private
                shutil.copymode(path, draft)
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def write_text(path: PathLike, text: str, *, overwrite: bool = False) -> None:
    """Write UTF-8 beside `path`, compressed if that ends in .gz, and then move it into place."""
    path = path_of(path)
    if os.path.lexists(path) and not overwrite:
        raise FormatError(f"{path} exists already. Choose another name, or ask to overwrite it.")
    data = gzip.compress(text.encode(), 6) if path.suffix == ".gz" else text.encode()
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


def _encoding(head: bytes, name: str) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    for mark, what in _NOT_TEXT.items():
        if head.startswith(mark):
            raise FormatError(f"{name} is {what}.")
    # Without a mark, UTF-16 shows as a zero in every other byte.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 3 and min(even, odd) < len(head) / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


class _Bytes(io.RawIOBase):
    """Any readable object as bytes, with its first few on view."""

    def __init__(self, file: Any, ahead: int = _HEAD, count: Callable[[int], None] | None = None) -> None:
        self._file, self._count = file, count
        self.taken = 0  # bytes that were passed on
        self._pending = self._take(ahead)
        self.head = self._pending[:_HEAD]

    def _take(self, size: int) -> bytes:
        data = self._file.read(size)
        return data.encode(errors="replace") if isinstance(data, str) else data

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pending or self._take(len(buffer))
        size = min(len(buffer), len(data))
        buffer[:size], self._pending = data[:size], data[size:]
        self.taken += size
        if self._count:
            self._count(size)
        return size


class _Unpacked:
    """A gzip stream that ends as soon as it has grown beyond all proportion."""

    def __init__(self, packed: _Bytes, name: str) -> None:
        self._packed, self._name = packed, name
        self._file = gzip.GzipFile(fileobj=_ShortReader(packed, _SHORT))

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        if self._file.tell() > max(_SMALL, MAX_RATIO * self._packed.taken):
            raise FormatError(
                f"{self._name} unpacks to more than {MAX_RATIO} times its size, which is the limit for gzip. "
                "If it really holds results, unpack it first."
            )
        return data


class _ShortReader(io.BufferedReader):
    """Reads little at a time, so that what was taken from a file is about what has been used."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(min(size or 0, _SHORT))
