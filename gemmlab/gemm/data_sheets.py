"""The data sheets of well-known parts, and how each is recognised by the name that its driver reports."""

import re

CLOCK_HEADROOM = 1.3  # a chip that is cool or overclocked runs above the boost clock in its data sheet


def _rates(f64: float, f32: float, half: float = 0, i8: float = 0, f8: float = 0) -> dict[str, float]:
    tflops = {"f64": f64, "f32": f32, "f16": half, "bf16": half, "i8": i8, "f8": f8}
    return {dtype: round(1000 * rate) for dtype, rate in tflops.items() if rate}


# Nominal dense TFLOP/s (f64, f32, 16-bit, i8, f8) and GB/s. A CPU's are cores × base clock × FLOPs per cycle.
# The last entry recognises the part in the name that its driver reports.
PARTS: dict[str, tuple[str, str, int, dict[str, float], float, str]] = {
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


def squeezed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def parts_named(label: str) -> list[str]:
    """The parts that a device's label may name."""
    if _NOT_THE_FULL_PART.search(label):
        return []
    text = squeezed(label)
    return [name for name, (*_, pattern) in PARTS.items() if text == squeezed(name) or re.search(pattern, text)]
