"""Device specs: what a benchmark ran on, detected for the host or predefined for a well-known part."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Self

from gemmlab import host as machine
from gemmlab.checks import checked_counts, checked_rate, checked_tags, checked_text
from gemmlab.errors import InputError, unknown
from gemmlab.gemm.data_sheets import CLOCK_HEADROOM, PARTS, parts_named, squeezed

_CPU_VENDORS = ("amd", "intel", "apple", "arm")


class _Rates(Mapping[str, float]):
    """A mapping that can be part of a frozen, hashable spec."""

    def __init__(self, rates: Mapping[str, float]) -> None:
        self._rates = dict(sorted(rates.items()))

    def __getitem__(self, dtype: str) -> float:
        return self._rates[dtype]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rates)

    def __len__(self) -> int:
        return len(self._rates)

    def __hash__(self) -> int:
        return hash(tuple(self._rates.items()))

    def __repr__(self) -> str:
        return repr(self._rates)


@dataclass(frozen=True)
class Device:
    """A CPU or GPU, the platform that hosts it, and the cores to which a run on it is pinned.

    `architecture` is spelled as a target's name is: avx2, avx512, neon, sm_90a, gfx942.
    """

    name: str
    architecture: str
    _: KW_ONLY
    kind: str = ""  # cpu or gpu; follows from the architecture unless given
    vendor: str | None = None
    tags: tuple[str, ...] = ()
    platform: str | None = None  # such as linux-x86_64
    cores: tuple[int, ...] = ()  # the operating system's core numbers; empty means not pinned
    compute_units: int | None = None  # CUs, SMs or CPU cores
    peak_gflops: Mapping[str, float] = field(default_factory=dict)  # by input type, dense, whole device
    bandwidth_gbs: float | None = None

    def __post_init__(self) -> None:
        for name in ("name", "architecture", *(n for n in ("vendor", "platform") if getattr(self, n) is not None)):
            checked_text(f"A device's {name}", getattr(self, name))
        if not isinstance(self.peak_gflops, Mapping):
            raise InputError(f"peak_gflops maps a type to a rate, such as {{'f32': 900}}; got {self.peak_gflops!r}.")
        peaks = {str(dtype): checked_rate("peak_gflops", rate) for dtype, rate in self.peak_gflops.items()}
        tidy: dict[str, Any] = {
            "kind": self.kind or ("gpu" if self.architecture.startswith(("gfx", "sm_")) else "cpu"),
            "tags": checked_tags(self.tags),
            "cores": checked_counts("cores", self.cores, least=0),
            "peak_gflops": _Rates(peaks),
        }
        if tidy["kind"] not in ("cpu", "gpu"):
            raise InputError(unknown("kind of device", self.kind, ("cpu", "gpu")))
        if self.compute_units is not None:
            (tidy["compute_units"],) = checked_counts("compute_units", [self.compute_units])
        if self.bandwidth_gbs is not None:
            tidy["bandwidth_gbs"] = checked_rate("bandwidth_gbs", self.bandwidth_gbs)
        for name, value in tidy.items():
            object.__setattr__(self, name, value)

    @classmethod
    def host(cls, *, cores: Iterable[int] = (), tags: Iterable[str] = ()) -> Self:
        """This machine's CPU. No CPU reports its peak, so that is left unknown."""
        host = machine.host()
        return cls(
            host.name,
            machine.widest_isa() or host.architecture,
            vendor=next((vendor for vendor in _CPU_VENDORS if vendor in host.name.lower()), None),
            tags=checked_tags(tags),
            platform=f"{host.system}-{host.architecture}",
            cores=checked_counts("cores", cores, least=0),
            compute_units=host.core_count,
        )

    @classmethod
    def named(cls, name: str) -> "Device":
        """A predefined part, such as "MI300X". Letter case, spaces and dashes do not matter."""
        for part in cls.predefined():
            if squeezed(part.name) == squeezed(str(name)):
                return part
        raise InputError(unknown("device", name, PARTS))

    @classmethod
    def predefined(cls) -> tuple["Device", ...]:
        return tuple(_part(name) for name in PARTS)

    @property
    def id(self) -> str:
        return stable_id(self.name, self.to_dict())

    def peak(self, dtype: str) -> float | None:
        """Peak GFLOPS for an input type, or None if it is not known."""
        # Operands of two types, as in f8/f16, multiply at the rate of the slower.
        rates = [self.peak_gflops.get(part, self.peak_gflops.get(_family(part), 0)) for part in dtype.split("/")]
        return min(rates) or None

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set, as JSON values; `Device(**device.to_dict())` is equal to `device`."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        values |= {"tags": list(self.tags), "cores": list(self.cores), "peak_gflops": dict(self.peak_gflops)}
        return {name: value for name, value in values.items() if value}

    def __str__(self) -> str:
        return f"{self.name}[{','.join(self.tags)}]" if self.tags else self.name


def _family(dtype: str) -> str:
    return "f8" if dtype.startswith(("f8", "bf8")) else dtype


def _part(name: str) -> Device:
    vendor, isa, units, peaks, bandwidth, _ = PARTS[name]
    return Device(name, isa, vendor=vendor, compute_units=units, peak_gflops=peaks, bandwidth_gbs=bandwidth)


def recognise(label: str) -> Device | None:
    """The predefined GPU that a table's device label names. A CPU's label says too little: it may be a few cores."""
    parts = map(_part, parts_named(label))
    return next((part for part in parts if part.kind == "gpu"), None)


def gpu_ceiling(label: str | None, dtype: str, otherwise: float) -> float:
    """GFLOPS that the labelled GPU cannot exceed. `otherwise` is the peak of the fastest that it might be."""
    part = recognise(label or "")
    return CLOCK_HEADROOM * ((part and part.peak(dtype)) or otherwise)


def is_host(device: Device) -> bool:
    """Whether a spec describes this machine's CPU, by the host's own name or by a predefined part's."""
    host = squeezed(machine.cpu_name())
    return squeezed(device.name) == host or (device.name in PARTS and bool(re.search(PARTS[device.name][-1], host)))


def stable_id(name: str, content: Mapping[str, Any]) -> str:
    """A definition's id: its name and a digest of its content, equal on every machine and in every process."""
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]
    return "-".join([*re.findall(r"[a-z0-9]+", name.lower()[:40]), digest])
