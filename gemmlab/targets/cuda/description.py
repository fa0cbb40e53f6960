"""All that it takes to launch a kernel, as JSON. The launcher takes its geometry and tensor maps from here too."""

import struct
from typing import Any

from gemmlab.kernels.ptx.hopper.plan import HopperPlan, TensorMap
from gemmlab.kernels.ptx.ops import PARAMETERS
from gemmlab.kernels.ptx.plan import ELEMENT, GpuPlan
from gemmlab.targets.arguments import ARGUMENT_MEANINGS
from gemmlab.targets.cuda.views import ALIGNMENT
from gemmlab.targets.kernel import logical_shape, stored_elements, stored_strides

VERSION = 1
KERNEL = "gemm"
MAP_BYTES, MAP_ALIGNMENT = 128, 64
FORMATS = {"u64": "<Q", "u32": "<I", "f32": "<f"}


def geometry(plan: GpuPlan) -> dict[str, Any]:
    cluster, dependent = (plan.cluster, plan.dependent) if isinstance(plan, HopperPlan) else (1, 0)
    return {
        "grid": [plan.workgroups, 1, 1],
        "block": [plan.threads, 1, 1],
        "cluster": [cluster, 1, 1],  # the kernel declares it, so a launch need not
        "shared_bytes": plan.shared_bytes,  # dynamic
        "programmatic_stream_serialization": bool(dependent),
    }


def tensor_map(plan: HopperPlan, tensor: TensorMap) -> dict[str, Any]:
    """The arguments of cuTensorMapEncodeTiled, in order and under its names. The address is a matrix's."""
    rows, columns, leading = plan.problem.stored(tensor.matrix)
    return {
        "tensorDataType": "CU_TENSOR_MAP_DATA_TYPE_UINT16",  # copies do not care what the bits mean
        "tensorRank": 3,
        "globalAddress": tensor.matrix,
        "globalDim": [rows, columns, plan.problem.batch],
        "globalStrides": [leading * ELEMENT, leading * columns * ELEMENT],
        "boxDim": [*tensor.box, 1],
        "elementStrides": [1, 1, 1],
        "interleave": "CU_TENSOR_MAP_INTERLEAVE_NONE",
        "swizzle": f"CU_TENSOR_MAP_SWIZZLE_{'128B' if tensor.swizzled else 'NONE'}",
        "l2Promotion": f"CU_TENSOR_MAP_L2_PROMOTION_L2_{plan.promotion}B",
        "oobFill": "CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE",
    }


def describe(plan: GpuPlan, solution: str) -> dict[str, Any]:
    """A buffer of 0 bytes is never touched, and may be null."""
    p = plan.problem
    buffers: dict[str, dict[str, Any]] = {
        matrix: {
            "bytes": stored_elements(p, matrix) * ELEMENT,
            "shape": list(logical_shape(p, matrix)),  # of op(A), op(B) or D, batch first, in elements
            "strides": list(stored_strides(p, matrix)),
        }
        for matrix in "abd"
    }
    buffers |= {
        "workspace": {"bytes": plan.workspace_bytes},
        "flags": {"bytes": plan.flag_bytes},
        "trace": {"bytes": 0},
    }
    return {
        "version": VERSION,
        "arch": plan.gpu.arch,
        "kernel": KERNEL,
        "solution": solution,
        "problem": p.to_dict() | {f"ld{matrix}": p.stored(matrix)[2] for matrix in "abd"},
        "multiprocessors": plan.gpu.multiprocessors,  # with fewer, workgroups that wait for each other may hang
        **geometry(plan),
        "workspace_bytes": plan.workspace_bytes,
        "flag_bytes": plan.flag_bytes,
        "buffers": {
            name: fields | {"alignment": ALIGNMENT, "zeroed": name == "flags", "meaning": ARGUMENT_MEANINGS[name]}
            for name, fields in buffers.items()
        },
        "arguments": _arguments(plan),
    }


def _arguments(plan: GpuPlan) -> list[dict[str, Any]]:
    values = {"alpha": 1.0, "beta": 0.0, "dynamic": int(plan.schedule.dynamic)}

    def scalar(name: str, kind: str) -> dict[str, Any]:
        what = {"type": "pointer", "buffer": name} if kind == "u64" else {"type": kind, "value": values[name]}
        return {"name": name, "size": struct.calcsize(FORMATS[kind]), **what, "meaning": ARGUMENT_MEANINGS[name]}

    if isinstance(plan, HopperPlan):
        fixed = {"size": MAP_BYTES, "type": "tensor_map", "alignment": MAP_ALIGNMENT}
        inputs = [
            {"name": name, **fixed, "encode": tensor_map(plan, tensor), "meaning": f"tiles of {tensor.matrix.upper()}"}
            for name, tensor in plan.maps.items()
        ]
    else:
        inputs = [scalar(name, "u64") for name in "ab"]
    return inputs + [scalar(name, kind) for name, kind in PARAMETERS.items()]
