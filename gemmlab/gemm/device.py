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

CLOCK_HEADROOM = 1.3  # a chip that is cool or overclocked runs above the boost clock in its data sheet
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
            if _squeezed(part.name) == _squeezed(str(name)):
                return part
        raise InputError(unknown("device", name, _PARTS))

    @classmethod
    def predefined(cls) -> tuple["Device", ...]:
        return tuple(_part(name) for name in _PARTS)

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


def _rates(f64: float, f32: float, half: float = 0, i8: float = 0, f8: float = 0) -> dict[str, float]:
    tflops = {"f64": f64, "f32": f32, "f16": half, "bf16": half, "i8": i8, "f8": f8}
    return {dtype: round(1000 * rate) for dtype, rate in tflops.items() if rate}


# Nominal dense TFLOP/s (f64, f32, 16-bit, i8, f8) and GB/s. A CPU's are cores × base clock × FLOPs per cycle.
# The last entry recognises the part in the name that its driver reports.
_PARTS: dict[str, tuple[str, str, int, dict[str, float], float, str]] = {
    "MI210": ("amd", "gfx90a", 104, _rates(45.3, 45.3, 181, 181), 1638, "mi210"),
    "MI250X": ("amd", "gfx90a", 110, _rates(47.9, 47.9, 191.5, 191.5), 1638, "mi250x"),  # one of its two dies
    "MI300A": ("amd", "gfx942", 228, _rates(122.6, 122.6, 980.6, 1961, 1961), 5300, "mi300a"),
    "MI300X": ("amd", "gfx942", 304, _rates(163.4, 163.4, 1307.4, 2615, 2615), 5300, "mi300x"),
    "MI325X": ("amd", "gfx942", 304, _rates(163.4, 163.4, 1307.4, 2615, 2615), 6000, "mi325x"),
    "MI350X": ("amd", "gfx950", 256, _rates(72.1, 144.2, 2307, 4614, 4614), 8000, "mi350x"),
    "MI355X": ("amd", "gfx950", 256, _rates(78.6, 157.3, 2517, 5033, 5033), 8000, "mi355x"),
    "A100-PCIe-40GB": ("nvidia", "sm_80", 108, _rates(19.5, 19.5, 312, 624), 1555, "a100pcie40gb"),
    "A100": ("nvidia", "sm_80", 108, _rates(19.5, 19.5, 312, 624), 2039, "a100sxm480gb"),
    "RTX-4090": ("nvidia", "sm_89", 128, _rates(1.3, 82.6, 165.2, 660.6, 330.3), 1008, "rtx4090"),
    "H100": ("nvidia", "sm_90a", 132, _rates(66.9, 66.9, 989.4, 1979, 1979), 3350, "h100(80gbhbm3|sxm)"),
    "H200": ("nvidia", "sm_90a", 132, _rates(66.9, 66.9, 989.4, 1979, 1979), 4800, "nvidiah200(?!nvl)"),
    "EPYC-7763": ("amd", "avx2", 64, _rates(2.509, 5.018), 204.8, "epyc7763"),
    "EPYC-9654": ("amd", "avx512", 96, _rates(3.686, 7.373), 460.8, "epyc9654"),
    "Xeon-8480+": ("intel", "avx512", 56, _rates(3.584, 7.168), 307.2, "platinum8480"),
    "Graviton3": ("aws", "neon", 64, _rates(2.662, 5.325), 307.2, "graviton3|neoversev1"),
}
# Laptop chips, cut-down cards, MIG slices, virtual GPUs and AMD's partitions bear the name of a faster part.
_NOT_THE_FULL_PART = re.compile(
    r"(?<![a-z])(laptop|mobile|max-?q|mig|grid|[cdqt]px)(?![a-z])|4090[ _-]?d(?![a-z])|\dg\.\d+gb|-\d+[cq](?![a-z0-9])",
    re.IGNORECASE,
)


def _part(name: str) -> Device:
    vendor, isa, units, peaks, bandwidth, _ = _PARTS[name]
    return Device(name, isa, vendor=vendor, compute_units=units, peak_gflops=peaks, bandwidth_gbs=bandwidth)


def recognise(label: str) -> Device | None:
    """The predefined GPU that a table's device label names. A CPU's label says too little: it may be a few cores."""
    if _NOT_THE_FULL_PART.search(label):
        return None
    for name, (*_, pattern) in _PARTS.items():
        named = _squeezed(label) == _squeezed(name) or re.search(pattern, _squeezed(label))
        if named and (part := _part(name)).kind == "gpu":
            return part
    return None


def gpu_ceiling(label: str | None, dtype: str, otherwise: float) -> float:
    """GFLOPS that the labelled GPU cannot exceed. `otherwise` is the peak of the fastest that it might be."""
    part = recognise(label or "")
    return CLOCK_HEADROOM * ((part and part.peak(dtype)) or otherwise)


def is_host(device: Device) -> bool:
    """Whether a spec describes this machine's CPU, by the host's own name or by a predefined part's."""
    host = _squeezed(machine.cpu_name())
    return _squeezed(device.name) == host or (device.name in _PARTS and bool(re.search(_PARTS[device.name][-1], host)))


def _squeezed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def stable_id(name: str, content: Mapping[str, Any]) -> str:
    """A definition's id: its name and a digest of its content, equal on every machine and in every process."""
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]
    return "-".join([*re.findall(r"[a-z0-9]+", name.lower()[:40]), digest])
