"""Writing files that belong together."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from gemmlab.errors import FormatError
from gemmlab.files import PathLike, path_of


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
    """All are written aside and then moved in, so a full disk loses nothing and a running program keeps its library."""
    folder = require_room(folder, files, overwrite=overwrite)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".gemmlab-", dir=folder) as aside:
            drafts = {folder / name: Path(aside, str(number)) for number, name in enumerate(files)}
            for (path, draft), content in zip(drafts.items(), files.values(), strict=True):
                path.parent.mkdir(exist_ok=True)
                draft.write_bytes(content)
            return [draft.replace(path) for path, draft in drafts.items()]
    except OSError as error:
        raise FormatError(f"Cannot write into {folder}: {error.strerror or error}.") from None
