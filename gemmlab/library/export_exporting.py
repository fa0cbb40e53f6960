"""An export: the files for a library's kind of target, and `export.json`, which lists the kernels."""

import json
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gemmlab.errors import InputError, UnsupportedError
from gemmlab.files import PathLike
from gemmlab.host import permitted_cores
from gemmlab.kernels.cdna.plan import CdnaPlan
from gemmlab.library import export_building, export_cpu, export_tensile
from gemmlab.library.contents import LibraryWarning
from gemmlab.library.export_folder import require_room, write_folder
from gemmlab.library.export_shipment import ExportedKernel
from gemmlab.targets.base import Target
from gemmlab.targets.cpu.target import CpuTarget
from gemmlab.version import __version__

VERSION = 1
MANIFEST, TENSILE_CONFIG = "export.json", "tensile.yaml"

Files = dict[str, bytes]


def export(
    target: Target, shipped: Sequence[ExportedKernel], folder: PathLike, *, prefix: str | None, overwrite: bool
) -> list[Path]:
    earlier = _listed_files(require_room(folder, [MANIFEST], overwrite=overwrite))
    by_stem: dict[str, ExportedKernel] = {}
    for each in shipped:  # problems that differ only in beta share a kernel
        each.kernel.require_launchable()
        by_stem.setdefault(each.stem, each)
    write = _for_cpu if isinstance(target, CpuTarget) else _for_gpu
    files, about = write(target, list(by_stem.values()), prefix)
    manifest = {"version": VERSION, "gemmlab": __version__, "target": target.name} | about
    files[MANIFEST] = json.dumps(manifest, indent=2).encode() + b"\n"
    paths = write_folder(folder, files, overwrite=overwrite)
    if stale := [name for name in earlier if name not in files]:
        named = ", ".join(stale[:5]) + f" and {len(stale) - 5} more" * (len(stale) > 5)
        message = f"{folder} still holds files of an earlier export, which are no part of this one: {named}."
        warnings.warn(message, LibraryWarning, stacklevel=3)
    return paths


def _listed_files(folder: Path) -> list[str]:
    """What an earlier export lists and is still there. It may be for another target, yet it looks current."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        kernels = (kernel.get("launch") or kernel["source"] for kernel in manifest["kernels"])
        names = [*map(manifest.get, ("header", "shared_library", "tensile_config")), *kernels]
        return [name for name in names if name and (folder / name).exists()]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return []


def _for_cpu(target: Any, shipped: Sequence[ExportedKernel], prefix: str | None) -> tuple[Files, dict[str, Any]]:
    prefix = export_cpu.DEFAULT_PREFIX if prefix is None else export_cpu.checked_prefix(prefix)
    shipped = [each for each in shipped if each.problem.k]  # with no product to add, the dispatcher scales C itself
    sources, shared = export_cpu.sources(target, shipped, prefix), export_cpu.shared_name(prefix, target.triple)
    files = {name: text.encode(errors="replace") for name, text in sources.items()}
    files[shared] = export_building.shared_library(sources, prefix, target.triple)
    about = {"triple": target.triple, "threads": target.threads, "header": f"{prefix}.h", "shared_library": shared}
    return files, about | {"kernels": [each.record() | {"source": f"{prefix}_{each.stem}.S"} for each in shipped]}


def _for_gpu(target: Any, shipped: Sequence[ExportedKernel], prefix: str | None) -> tuple[Files, dict[str, Any]]:
    if prefix is not None:
        raise InputError("prefix names a CPU library's C functions. Each GPU kernel is a module of its own.")
    if not shipped:
        raise UnsupportedError("This library has no tuned size, so it has no GPU kernel to export.")
    kernels: list[Any] = [each.kernel for each in shipped]
    with ThreadPoolExecutor(permitted_cores()) as assemblers:
        folders = zip(shipped, assemblers.map(lambda kernel: kernel.files(), kernels), strict=True)
        files = {f"{each.stem}/{name}": content for each, own in folders for name, content in own.items()}
    about: dict[str, Any] = {"kernels": [each.record() | {"launch": f"{each.stem}/launch.json"} for each in shipped]}
    if isinstance(plan := kernels[0].plan, CdnaPlan):
        files[TENSILE_CONFIG] = export_tensile.config(shipped, plan.arch.name).encode()
        about = {"tensile_config": TENSILE_CONFIG} | about
    return files, about
