"""`gemmlab lab`: JupyterLab on the tour."""

import os
import sys
from pathlib import Path

import click

from gemmlab import host
from gemmlab.cli.common import note
from gemmlab.errors import FormatError
from gemmlab.files import replace_files

TOUR = "01-tour.ipynb"
_PACKAGE = Path(__file__).parents[1]


@click.command()
@click.argument("folder", default="gemmlab-notebooks", type=click.Path(file_okay=False, path_type=Path))
@click.option("--port", type=click.IntRange(1, 65535), default=8888, help="The first port to try (default 8888).")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def lab(folder: Path, port: int, no_browser: bool) -> None:
    """Open JupyterLab on the tour notebook.

    The notebooks are copied into FOLDER (default ./gemmlab-notebooks), but never over a file that is there.
    The server listens on 127.0.0.1 and asks for the token in the address that it prints.
    """
    if copied := copy_notebooks(shipped_notebooks(), folder):
        note(f"Copied into {folder}: {', '.join(copied)}")
    environment = dict(os.environ)
    # So that `!gemmlab` in a cell finds this installation, even if its environment was never activated.
    environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    os.execve(sys.executable, server_command(folder, port, browser=not no_browser and host.has_display()), environment)


def shipped_notebooks() -> Path:
    """They are inside an installed package, and beside that of a checkout."""
    return _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"


def copy_notebooks(source: Path, folder: Path) -> list[str]:
    """Copy the files that `folder` lacks, and return their names."""
    shipped = [path.relative_to(source) for path in sorted(source.rglob("*")) if path.is_file()]
    wanted = [name for name in shipped if not any(part.startswith((".", "__")) for part in name.parts)]
    missing = [name for name in wanted if not os.path.lexists(folder / name)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in missing:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # Half a copy would pass for the user's edit, and would never be mended.
        replace_files({folder / name: (source / name).read_bytes() for name in missing})
    except OSError as error:
        raise FormatError(f"Cannot copy the notebooks into {folder}: {error.strerror}. Name another folder.") from None
    return list(map(str, missing))


def server_command(folder: Path, port: int, *, browser: bool) -> list[str]:
    options = ["--ip=127.0.0.1", f"--port={port}", f"--ServerApp.root_dir={folder.resolve()}"]
    if (folder / TOUR).exists():
        options.append(f"--LabApp.default_url=/lab/tree/{TOUR}")
    if not browser:
        options.append("--no-browser")
    if host.is_root():
        options.append("--allow-root")
    return [sys.executable, "-m", "jupyterlab", *options]
