"""A plan's resource use, as gauges and as text. None of it is measured."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gemmlab.gemm.table import COST_COLUMNS
from gemmlab.kernels.plan import KernelPlan, Use
from gemmlab.text import sized


class Gauge(NamedTuple):
    name: str
    share: float  # above 1 where it does not fit
    text: str


def gauges(plan: KernelPlan) -> list[Gauge]:
    waste, whole = plan.edge_waste()
    return [*map(_gauge, plan.resource_use()), Gauge("Edge waste", waste, f"{waste:.1%} of {whole}"), _last_wave(plan)]


def resources(plan: KernelPlan, built: Mapping[str, Any]) -> dict[str, str]:
    """The costs in a row of results, or else those that the plan knows without assembling."""
    return cost_texts({**plan.costs, **built})


def cost_texts(record: Mapping[str, Any]) -> dict[str, str]:
    known = {name: record[name] for name in COST_COLUMNS if record.get(name) is not None}
    return {name.removesuffix("_bytes"): sized(n) if "bytes" in name else f"{n:g}" for name, n in known.items()}


def stated(resources: Mapping[str, int]) -> dict[str, str]:
    """What a listing that was read says of itself. Scratch memory and accumulators are named only if they are used."""
    used = {name: n for name, n in resources.items() if n or name == "shared_bytes"}
    texts = {name: sized(n) if "bytes" in name else str(n) for name, n in used.items()}
    return {name.removesuffix("_bytes").replace("_", " "): text for name, text in texts.items()}


def _gauge(use: Use) -> Gauge:
    text = sized if use.in_bytes else str
    return Gauge(use.name, use.used / use.available, f"{text(use.used)} of {text(use.available)}")


def _last_wave(plan: KernelPlan) -> Gauge:
    s = plan.schedule
    workers = s.grid if s.mode else plan.resident
    if s.mode and not s.dynamic:  # the last wave's iterations are dealt out, in place of its tiles
        length, longer = s.share_length
        dealt = s.shared_tiles * s.iterations
        share = dealt / (workers * (length + bool(longer))) if dealt else 1.0
        return Gauge("Last-wave use", share, f"{share:.0%}, shared along K")
    used = (s.tickets - 1) % workers + 1
    return Gauge("Last-wave use", used / workers, f"{used} of {workers} workers")
