"""The command `gemmlab`: a thin layer over the package, in which a refusal is one message.

Each command has a module, which imports what is slow to load only when it runs, so that --help is quick.
"""

import io
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from gemmlab.cli.common import INTERRUPTED, REFUSED, in_options, note
from gemmlab.errors import GemmlabError
from gemmlab.version import __version__

COMMANDS = ("lab", "tune", "emit", "explain", "export", "read", "narrow", "compare", "report", "bench")


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f"gemmlab.cli.{name}"), name) if name in COMMANDS else None

    def main(self, *arguments: Any, **options: Any) -> Any:
        # A file or a pipe would otherwise get Windows' code page, which lacks some of our symbols and users' letters.
        for stream in sys.stdout, sys.stderr:
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
        return super().main(*arguments, **options)

    def invoke(self, context: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: note(f"Warning: {in_options(message)}")
            try:
                return super().invoke(context)
            except GemmlabError as error:
                note(f"Error: {in_options(error)}")
                context.exit(REFUSED)
            except KeyboardInterrupt:
                note("Interrupted.")
                context.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="gemmlab")
def main() -> None:
    """Write, search, check and read GEMM kernels."""
