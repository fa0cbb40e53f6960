"""The launch of an NVIDIA kernel: its description in launch.json, and the launcher, which reads the same figures."""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np

from gemmlab.errors import UnsupportedError
from gemmlab.gemm.operands import Matrix, vectors
from gemmlab.kernels.ptx.hopper.plan import HopperPlan
from gemmlab.kernels.ptx.ops import MAP_ALIGNMENT, MAP_BYTES
from gemmlab.kernels.ptx.plan import GpuPlan, TensorMap
from gemmlab.kernels.signature import ANY_N, arguments, describe_buffers, describe_problem, describe_scalars
from gemmlab.targets.arrays import aligned
from gemmlab.targets.cuda.driver import api, call, card
from gemmlab.targets.cuda.memory import (
    ALIGNMENT,
    GpuMatrix,
    copy_matrix,
    scratch_for,
    temporary,
)

VERSION = 1  # of launch.json
KEPT_ARGUMENTS = 256
KERNEL = "gemm"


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
    element = plan.element(tensor.matrix)
    return {
        "tensorDataType": f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * element}",  # copies do not care what the bits mean
        "tensorRank": 3,
        "globalAddress": tensor.matrix,
        "globalDim": [rows, columns, plan.problem.batch],
        "globalStrides": [leading * element, leading * columns * element],
        "boxDim": [*tensor.box, 1],
        "elementStrides": [1, 1, 1],
        "interleave": "CU_TENSOR_MAP_INTERLEAVE_NONE",
        "swizzle": f"CU_TENSOR_MAP_SWIZZLE_{'128B' if tensor.swizzled else 'NONE'}",
        "l2Promotion": f"CU_TENSOR_MAP_L2_PROMOTION_L2_{plan.promotion}B",
        "oobFill": "CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE",
    }


def describe(plan: GpuPlan, solution: str) -> dict[str, Any]:
    buffers = describe_buffers(plan.problem, plan.workspace_bytes, plan.flag_bytes)
    alignments = dict.fromkeys(buffers, ALIGNMENT) | {each.name: each.dtype.bytes for each in vectors(plan.problem)}
    return {
        "version": VERSION,
        "arch": plan.gpu.arch,
        "kernel": KERNEL,
        "solution": solution,
        "problem": describe_problem(plan.problem),
        "multiprocessors": plan.gpu.multiprocessors,  # with fewer, workgroups that wait for each other may hang
        **geometry(plan),
        "workspace_bytes": plan.workspace_bytes,
        "flag_bytes": plan.flag_bytes,
        "buffers": {name: fields | {"alignment": alignments[name]} for name, fields in buffers.items()},
        "arguments": _arguments(plan),
    }


def _arguments(plan: GpuPlan) -> list[dict[str, Any]]:
    described, scalars = list[dict[str, Any]](), describe_scalars(dynamic=plan.schedule.dynamic)
    scalars["n"] = {"value": plan.problem.n, "meaning": ANY_N["n"].meaning}
    if isinstance(plan, HopperPlan):
        fixed = {"size": MAP_BYTES, "type": "tensor_map", "alignment": MAP_ALIGNMENT}
        described = [
            {"name": name, **fixed, "encode": tensor_map(plan, tensor), "meaning": f"tiles of {tensor.matrix.upper()}"}
            for name, tensor in plan.maps.items()
        ]
    for name in plan.arguments:
        argument = arguments(plan.problem, any_n=True)[name]
        fields = scalars.get(name, {"buffer": name, "meaning": argument.meaning})
        described.append({"name": name, "size": argument.size, "type": argument.type, **fields})
    return described


class Launcher:
    """All methods need the device's context to be current, and only queue work."""

    trace_address = 0  # where the launches of a traced build write, while a harness times them

    def __init__(self, module: Any, plan: GpuPlan, ordinal: int) -> None:
        self.plan, self.ordinal, self._function = plan, ordinal, call("cuModuleGetFunction", module, KERNEL.encode())
        limit = api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call("cuFuncSetAttribute", self._function, limit, plan.shared_bytes)
        if plan.waits:
            self._require_residency()
        self._flag_bytes, self._workspace_bytes = plan.flag_bytes, plan.workspace_bytes
        # Encoding a tensor map takes longer than a launch, and programs use the same addresses over and over.
        self._arguments, self._config = lru_cache(KEPT_ARGUMENTS)(self._pack), lru_cache(64)(self._configure)
        # One new address need not renew all the maps. Only a Hopper plan has any.
        self._encoded = lru_cache(KEPT_ARGUMENTS)(partial(_encode, cast(HopperPlan, plan)))

    def _require_residency(self) -> None:
        """Workers that wait for each other would hang unless all run at once. Only the driver knows how many can."""
        plan, needed = self.plan, self.plan.schedule.workers
        room = self._resident_clusters() if plan.ranks > 1 else self._resident_workgroups()
        if room < needed:
            workers = f"clusters of {plan.ranks}" if plan.ranks > 1 else "workgroups"
            raise UnsupportedError(
                f"This kernel's {needed} {workers} wait for each other, and this GPU runs only "
                f"{room} at once. Lower GlobalSplitU or StreamKGrid, or tune on this GPU."
            )

    def _resident_workgroups(self) -> int:
        shape = self.plan.threads, self.plan.shared_bytes
        each = call("cuOccupancyMaxActiveBlocksPerMultiprocessor", self._function, *shape)
        return each * card(self.ordinal).multiprocessors

    def _resident_clusters(self) -> int:
        config, size = self._configure(0), api().CUlaunchAttribute()
        size.id = api().CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size.value.clusterDim.x, size.value.clusterDim.y, size.value.clusterDim.z = geometry(self.plan)["cluster"]
        config.attrs, config.numAttrs = [size], 1
        return call("cuOccupancyMaxActiveClusters", self._function, config)

    def multiply(
        self,
        a: GpuMatrix,
        b: GpuMatrix,
        d: GpuMatrix,
        stream: int,
        alpha: float,
        beta: float,
        dynamic: bool,
        factors: Sequence[int] = (),
    ) -> None:
        """`factors` are the addresses of the bias and the scales that the problem has, in the signature's order."""
        problem, addresses = self.plan.problem, []
        with ExitStack() as temporaries:
            for matrix, view in zip("abd", (a, b, d), strict=True):
                if not view.suits(problem, matrix):
                    size = Matrix.of(problem, matrix).nbytes
                    given, view = (
                        view,
                        GpuMatrix.stored(temporaries.enter_context(temporary(size, stream)), problem, matrix),
                    )
                    if matrix != "d" or beta:
                        copy_matrix(self.ordinal, view, given, stream)
                addresses.append(view.address)
            self.launch(addresses[0], addresses[1], addresses[2], stream, alpha, beta, dynamic, factors=factors)
            if view is not d:
                copy_matrix(self.ordinal, d, view, stream)

    def launch(
        self,
        a: int,
        b: int,
        d: int,
        stream: int,
        alpha: float,
        beta: float,
        dynamic: bool,
        trace: int = 0,
        factors: Sequence[int] = (),
    ) -> None:
        workspace = flags = 0
        if self._flag_bytes:
            scratch = scratch_for(self.ordinal, stream)
            workspace, flags = (
                scratch.reserve("workspace", self._workspace_bytes),
                scratch.reserve("flags", self._flag_bytes),
            )
        trace = trace or self.trace_address
        table, _keep_alive = self._arguments(a, b, d, workspace, flags, trace, alpha, beta, dynamic, *factors)
        call("cuLaunchKernelEx", self._config(stream), self._function, table, 0)

    def _configure(self, stream: int) -> Any:
        shape, config = geometry(self.plan), api().CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = shape["grid"]
        config.blockDimX, config.blockDimY, config.blockDimZ = shape["block"]
        config.sharedMemBytes, config.hStream = shape["shared_bytes"], api().CUstream(stream)
        if shape["programmatic_stream_serialization"]:
            early = api().CUlaunchAttribute()
            early.id = api().CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [early], 1
        return config

    def _pack(self, *passed: Any) -> tuple[int, Any]:
        """The address of a table of pointers to the parameters, and the memory that holds both."""
        plan, declared, values = self.plan, arguments(self.plan.problem, any_n=True), []
        given = dict(zip(declared, (*passed, plan.problem.n), strict=True))
        if isinstance(plan, HopperPlan):
            values = [self._encoded(tensor, given[tensor.matrix]) for tensor in plan.maps.values()]
        values += [declared[name].pack(given[name]) for name in plan.arguments]
        memory = aligned(len(values) * MAP_BYTES, MAP_BYTES)
        memory.data[:] = b"".join(value.ljust(MAP_BYTES, b"\0") for value in values)
        table = memory.ctypes.data + MAP_BYTES * np.arange(len(values), dtype=np.int64)
        return table.ctypes.data, (table, memory)


def _encode(plan: HopperPlan, tensor: TensorMap, address: int) -> bytes:
    cu, fields = api(), tensor_map(plan, tensor)
    encoded = call(
        "cuTensorMapEncodeTiled",
        getattr(cu.CUtensorMapDataType, fields["tensorDataType"]),
        fields["tensorRank"],
        address,
        *([cu.cuuint64_t(number) for number in fields[name]] for name in ("globalDim", "globalStrides")),
        *([cu.cuuint32_t(number) for number in fields[name]] for name in ("boxDim", "elementStrides")),
        getattr(cu.CUtensorMapInterleave, fields["interleave"]),
        getattr(cu.CUtensorMapSwizzle, fields["swizzle"]),
        getattr(cu.CUtensorMapL2promotion, fields["l2Promotion"]),
        getattr(cu.CUtensorMapFloatOOBfill, fields["oobFill"]),
    )
    return ctypes.string_at(encoded.getPtr(), MAP_BYTES)
