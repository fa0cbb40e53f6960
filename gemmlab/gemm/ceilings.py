"""A CPU's measured ceilings, and the cache that keeps them. No CPU reports its peak, so it has to be timed."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from gemmlab import host
from gemmlab.errors import GemmlabError
from gemmlab.files import cache_folder, replace_files
from gemmlab.gemm.device import Device, is_host, stable_id

VERSION = 2  # of the way in which they are measured
MEMORY = "memory"


@dataclass(frozen=True)
class Ceilings:
    """What the threads of one target can do together, with one element type."""

    peak_gflops: float
    fma_latency: int  # cycles
    fma_ports: int  # FMAs that a thread starts in a cycle
    bandwidth_gbs: Mapping[str, float]  # of reading from "L1", "L2", "L3" if there is one, and "memory"
    cache_bytes: Mapping[str, int]  # what each of those caches holds

    def __post_init__(self) -> None:
        figures = [self.peak_gflops, self.fma_latency, self.fma_ports, *self.cache_bytes.values()]
        figures += [self.bandwidth_gbs[level] for level in ("L1", "L2", MEMORY, *self.cache_bytes)]
        if not all(0 < figure < math.inf for figure in figures):
            raise ValueError("A ceiling must be a positive number.")

    def level(self, size: float) -> str:
        """The nearest that holds so many bytes."""
        return next((level for level, room in self.cache_bytes.items() if size <= room), MEMORY)


def is_bare_host(device: Device) -> bool:
    """Whether a spec is this machine's and states no figures, as `Device.host()` does. The measured ones then apply."""
    return is_host(device) and not device.peak_gflops and not device.bandwidth_gbs


def _path(device: str, dtype: str, cores: Sequence[int]) -> Path:
    """Machines may share a home folder, and virtual ones of different sizes a processor's name."""
    machine = host.host()
    facts = {"device": device, "dtype": dtype, "cores": list(cores), "version": VERSION}
    facts |= {"caches": sorted(machine.caches.items()), "core_count": machine.core_count}
    return cache_folder() / "ceilings" / f"{stable_id(device, facts)}.json"


def cached_ceilings(device: str, dtype: str, cores: Sequence[int] = ()) -> Ceilings | None:
    """Those of a results table's `device` label, if this machine has measured them. A damaged file is as none."""
    if not device.startswith(host.cpu_name()):
        return None
    try:
        return Ceilings(**json.loads(_path(device, dtype, cores).read_bytes()))
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None


def cache_ceilings(ceilings: Ceilings, device: str, dtype: str, cores: Sequence[int] = ()) -> None:
    """Where the cache cannot be written, the next process measures them again."""
    path = _path(device, dtype, cores)
    with suppress(OSError, GemmlabError):
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_files({path: json.dumps(asdict(ceilings), indent=2).encode()})
