"""What a results table's `device` label says about the target that wrote its kernels."""

import re
from typing import Any

from gemmlab import host
from gemmlab.gemm.device import recognise

# NVIDIA's GPUs by a pattern in their names: multiprocessors, and KiB of shared memory for one workgroup.
# The first that matches decides.
NVIDIA = {
    r"H[12]00.* 1g\.": (16, 227),
    r"H[12]00.* 2g\.": (32, 227),
    r"H[12]00.* 3g\.": (60, 227),
    r"H[12]00.* 4g\.": (64, 227),
    r"H[18]00 PCIe": (114, 227),
    r"G?H[128]00": (132, 227),
    r"H20\b": (78, 227),
    r"G?B200": (148, 227),
    r"A(100|30).* 1g\.": (14, 163),
    r"A(100|30).* 2g\.": (28, 163),
    r"A100.* 3g\.": (42, 163),
    r"A(100|30).* 4g\.": (56, 163),
    r"A100.* 7g\.": (98, 163),
    r"A[18]00\b": (108, 163),
    r"A30\b": (56, 163),
    r"A10\b": (72, 99),
    r"A10G": (80, 99),
    r"(A40|RTX A6000|RTX 3090 Ti)\b": (84, 99),
    r"L4\b": (58, 99),
    r"(L40S?|RTX 6000 Ada)\b": (142, 99),
    r"RTX 3090$": (82, 99),
    r"RTX (4080|4090 Laptop GPU)$": (76, 99),
    r"RTX 4090 D$": (114, 99),
    r"RTX 4090$": (128, 99),
    r"RTX 5090$": (170, 99),
}


def recipe_of(label: str) -> dict[str, Any] | None:
    """Arguments for `gl.target`. A label is the device's name, then the target's, and on a CPU its threads."""
    found = re.fullmatch(r"(?:(.*?), )?(avx2|avx512|neon|sm_\w+|gfx\w+)(?:, (\d{1,9}) threads?)?", label)
    if not found:
        return None
    device, name, threads = found[1] or "", found[2], found[3]
    if name.startswith("gfx"):
        part = recognise(device)
        return {"name": name, "part": part.name if part and part.architecture == name else None}
    if name.startswith("sm_"):
        return {"name": name, **_nvidia_sizes(device, name)}
    recipe: dict[str, Any] = {"name": name, "threads": int(threads) if threads else None}
    if device and device != host.cpu_name():
        recipe["system"] = "macos" if device.startswith("Apple") else "linux"
    return recipe


def _nvidia_sizes(device: str, name: str) -> dict[str, int]:
    """The named GPU's, or else those that kernels are written for where there is no GPU to ask."""
    from gemmlab.targets.cuda import driver
    from gemmlab.targets.cuda.target import FAMILIES

    if (card := driver.find_card(0)) and card.name == device:
        return {}
    for pattern, (multiprocessors, kib) in NVIDIA.items():
        if re.search(rf"\b{pattern}", device):
            return {"multiprocessors": multiprocessors, "shared_bytes": kib << 10}
    if name not in FAMILIES:
        return {}
    nominal = FAMILIES[name].nominal
    return {"multiprocessors": nominal.multiprocessors, "shared_bytes": nominal.shared_bytes}
