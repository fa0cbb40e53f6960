"""Units of rate and time, as files spell them."""

import re

UNITS = {  # each with the table's column, and the factor that leads there
    **{"gflops": ("gflops", 1.0), "tflops": ("gflops", 1e3), "mflops": ("gflops", 1e-3)},
    **{"us": ("us", 1.0), "ns": ("us", 1e-3), "ms": ("us", 1e3), "seconds": ("us", 1e6)},
}
_SPELLINGS = {"µs": "us", "μs": "us", "usec": "us", "msec": "ms", "s": "seconds", "sec": "seconds"}
_QUANTITY = re.compile(
    r"^((avg|average|mean|median|gpu|kernel|exec|execution|elapsed|run)[\s_]*)*"
    r"(time|latency|elapsed|duration|perf(ormance)?|throughput)"
)


def unit_of(name: str) -> str | None:
    """The unit that a column is named after, as in `TFLOP/s`, `time_ms` or `Latency (us)`."""
    bare = re.sub(r"flops?(/s)?$", "flops", _QUANTITY.sub("", name.strip().lower()).strip(" _()[]"))
    return bare if bare in UNITS else _SPELLINGS.get(bare)
