"""An export's folder: the files that the target supplies, and `export.json`, which lists the kernels."""

import json
from collections.abc import Sequence
from pathlib import Path

from gemmlab.errors import warn_caller
from gemmlab.files import PathLike, require_room, write_folder
from gemmlab.library.data import LibraryWarning
from gemmlab.targets.base import Target
from gemmlab.targets.export import ExportedKernel
from gemmlab.text import listed
from gemmlab.version import __version__

VERSION = 1
MANIFEST = "export.json"


def write_export(
    target: Target, exported: Sequence[ExportedKernel], folder: PathLike, *, prefix: str | None, overwrite: bool
) -> list[Path]:
    earlier = _listed_files(require_room(folder, [MANIFEST], overwrite=overwrite))
    by_stem: dict[str, ExportedKernel] = {}
    for each in exported:  # problems that differ only in beta share a kernel
        each.kernel.require_launchable()
        by_stem.setdefault(each.stem, each)
    files, about = target.export(list(by_stem.values()), prefix)
    manifest = {"version": VERSION, "gemmlab": __version__, "target": target.name} | about
    files[MANIFEST] = json.dumps(manifest, indent=2).encode() + b"\n"
    paths = write_folder(folder, files, overwrite=overwrite)
    if stale := [name for name in earlier if name not in files]:
        message = f"{folder} still holds files of an earlier export, which are no part of this one: {listed(stale)}."
        warn_caller(message, LibraryWarning)
    return paths


def _listed_files(folder: Path) -> list[str]:
    """What an earlier export lists and is still there. It may be for another target, yet it looks current."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        listed_kernels = [*manifest["kernels"], *manifest.get("kernels_for_any_n", ())]
        kernels = (kernel.get("launch") or kernel["source"] for kernel in listed_kernels)
        names = [*map(manifest.get, ("header", "shared_library", "import_library", "tensile_config")), *kernels]
        return [name for name in names if name and (folder / name).exists()]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return []
