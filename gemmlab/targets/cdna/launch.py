"""All that it takes to launch a code object, as JSON. The emulator and HIP both launch from this description."""

import struct
from collections.abc import Mapping
from typing import Any

from gemmlab.kernels.cdna.ops import ARGUMENT_BYTES, NUMBERS, OFFSETS, POINTERS
from gemmlab.kernels.cdna.plan import CdnaPlan
from gemmlab.kernels.cdna.writer import KERNEL
from gemmlab.targets.arguments import ARGUMENT_MEANINGS
from gemmlab.targets.kernel import logical_shape, stored_elements, stored_strides

VERSION = 1
_FORMATS = {"pointer": "<Q", "f32": "<f", "u32": "<I"}


def describe(plan: CdnaPlan, solution: str) -> dict[str, Any]:
    """A pointer to 0 bytes is never followed, and may be null."""
    p = plan.problem
    sizes = {matrix: stored_elements(p, matrix) * plan.a.element for matrix in "abd"}
    sizes |= {"workspace": plan.workspace_bytes, "flags": plan.flag_bytes, "trace": 0}
    values = {"alpha": 1.0, "beta": 0.0, "dynamic": int(plan.schedule.mode == 5 and plan.schedule.dynamic)}
    arguments = {n: {"size": 8, "type": "pointer", "bytes": sizes[n], "zeroed": n == "flags"} for n in POINTERS}
    arguments |= {name: {"size": 4, "type": kind, "value": values[name]} for name, kind in NUMBERS.items()}
    for matrix in "abd":  # of op(A), op(B) and D, batch first, in elements
        arguments[matrix] |= {"shape": list(logical_shape(p, matrix)), "strides": list(stored_strides(p, matrix))}
    return {
        "version": VERSION,
        "arch": plan.arch.name,
        "kernel": KERNEL,
        "solution": solution,
        "problem": p.to_dict() | {f"ld{matrix}": p.stored(matrix)[2] for matrix in "abd"},
        "grid": [plan.schedule.workers, 1, 1],  # in workgroups
        "workgroup_size": [plan.threads, 1, 1],
        "lds_bytes": plan.lds_bytes,  # the code object asks for them itself
        "workspace_bytes": plan.workspace_bytes,
        "flag_bytes": plan.flag_bytes,
        "kernarg_bytes": ARGUMENT_BYTES,
        "arguments": [
            {"name": name, "offset": OFFSETS[name], **fields, "meaning": ARGUMENT_MEANINGS[name]}
            for name, fields in arguments.items()
        ],
    }


def pack(description: Mapping[str, Any], given: Mapping[str, float]) -> bytes:
    """The argument block. `given` holds addresses, and any numbers that differ from the description's."""
    block = bytearray(description["kernarg_bytes"])
    for argument in description["arguments"]:
        value = given.get(argument["name"], argument.get("value", 0))
        struct.pack_into(_FORMATS[argument["type"]], block, argument["offset"], value)
    return bytes(block)
