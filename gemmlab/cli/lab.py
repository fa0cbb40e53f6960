"""`gemmlab lab`: JupyterLab on the tour."""

import os
import re
import sys
import sysconfig
from pathlib import Path

import click

from gemmlab import host
from gemmlab.cli.common import note
from gemmlab.errors import FormatError
from gemmlab.files import replace_files, shipped

TOUR = "01-tour.ipynb"
MANUAL = "gemmlab-manual"  # a folder of the user's may have a docs/ of its own


@click.command()
@click.argument("folder", default="gemmlab-notebooks", type=click.Path(file_okay=False, path_type=Path))
@click.option("--port", type=click.IntRange(1, 65535), default=8888, help="The first port to try (default 8888).")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def lab(folder: Path, port: int, no_browser: bool) -> None:
    """Open JupyterLab on the tour notebook.

    The notebooks and the manual are copied into FOLDER (default ./gemmlab-notebooks), but never over a file that is
    there. The server listens on 127.0.0.1 and asks for the token in the address that it prints.
    """
    tour = Path(TOUR)
    if folder.resolve() == shipped("notebooks").resolve():  # these link to the manual beside their folder
        folder, tour = folder.resolve().parent, "notebooks" / tour
    elif copied := copy_course(folder):
        note(f"Copied into {folder}: {', '.join(copied)}")
    command = server_command(folder, tour, port, browser=not no_browser and host.has_display())
    environment = dict(os.environ)
    # So that `!gemmlab` in a cell finds this installation, even if its environment was never activated.
    programs = dict.fromkeys([os.path.dirname(sys.executable), sysconfig.get_path("scripts")])
    environment["PATH"] = os.pathsep.join([*programs, *os.get_exec_path()])
    host.become(command, environment)


def course_files() -> dict[Path, bytes]:
    """The notebooks with the manual below them, and their links to each other changed to suit."""
    files = {}
    for source, place, links in (
        (shipped("notebooks"), Path(), (b"](../docs/", f"]({MANUAL}/".encode())),
        (shipped("docs"), Path(MANUAL), (b"](../notebooks/", b"](../")),
    ):
        for name in (path.relative_to(source) for path in sorted(source.rglob("*")) if path.is_file()):
            if name.suffix != ".py" and not any(part.startswith((".", "__")) for part in name.parts):
                files[place / name] = (source / name).read_bytes().replace(*links)
    return {name: _for_jupyter(name, files) if name.suffix == ".md" else data for name, data in files.items()}


def _for_jupyter(page: Path, files: dict[Path, bytes]) -> bytes:
    """GitHub's name for a heading is in lower case and has no punctuation. JupyterLab finds only its own, with both."""

    def letters(text: bytes) -> bytes:
        return re.sub(rb"\W", b"", text).lower()

    def renamed(link: re.Match[bytes]) -> bytes:
        headings = re.findall(rb"(?m)^#+ (.*\S)", files.get(page.with_name(link[1].decode() or page.name), b""))
        heading = next((each for each in headings if letters(each) == letters(link[2])), link[2])
        return b"](%s#%s)" % (link[1], heading.replace(b"`", b"").replace(b" ", b"-"))

    return re.sub(rb"\]\(([\w-]+\.md|)#([^)]+)\)", renamed, files[page])


def copy_course(folder: Path) -> list[str]:
    """Copy the files that `folder` lacks. Returns the names, in `folder`, of what was added to."""
    missing = {name: data for name, data in course_files().items() if not os.path.lexists(folder / name)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in missing:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # Half a copy would pass for the user's edit, and would never be mended.
        replace_files({folder / name: data for name, data in missing.items()})
    except OSError as error:
        raise FormatError(f"Cannot copy the notebooks into {folder}: {error.strerror}. Name another folder.") from None
    return sorted({name.parts[0] for name in missing})


def server_command(folder: Path, tour: Path, port: int, *, browser: bool) -> list[str]:
    options = ["--ip=127.0.0.1", f"--port={port}", f"--ServerApp.root_dir={folder.resolve()}"]
    if (folder / tour).exists():
        options.append(f"--LabApp.default_url=/lab/tree/{tour.as_posix()}")
    if not browser:
        options.append("--no-browser")
    if host.is_root():
        options.append("--allow-root")
    return [sys.executable, "-m", "jupyterlab", *options]
