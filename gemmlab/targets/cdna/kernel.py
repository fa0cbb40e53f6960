"""A CDNA kernel: its code object, its launch description, and calls, which run on the emulator."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gemmlab.caching import cached_property
from gemmlab.errors import InputError, MachineError, UnsupportedError
from gemmlab.kernels.cdna import writer
from gemmlab.kernels.cdna.plan import CdnaPlan
from gemmlab.kernels.cdna.writer import KERNEL
from gemmlab.kernels.listing import Listing
from gemmlab.kernels.signature import (
    ARGUMENTS,
    INPUTS,
    VECTORS,
    argument_bytes,
    arguments,
    describe_buffers,
    describe_problem,
    describe_scalars,
    offsets,
)
from gemmlab.kernels.tile import read_trace, trace_shape
from gemmlab.targets.arrays import host_view, random_vectors, randomise, require_apart, stored_view
from gemmlab.targets.cdna import emulator, names
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.toolchain import build, code_bytes, find_zig

if TYPE_CHECKING:
    import pandas as pd

SOURCE, OBJECT, CODE_OBJECT = "kernel.s", "kernel.o", "kernel.co"
VERSION = 1  # of launch.json
TICKS_PER_US = 100  # of s_memrealtime
MOST_INSTRUCTIONS = 2_000_000  # that a call may expect to emulate, over all waves
MOST_BYTES = 256 << 20


def assemble(source: str, arch: str, *, cached: bool = False) -> bytes:
    """A code object that ROCm loads."""
    if not (zig := find_zig()):
        raise MachineError("No assembler for AMD GPUs was found. Install one with `pip install ziglang`.")
    commands = (
        [zig, "clang", "-target", "amdgcn-amd-amdhsa", f"-mcpu={arch}", "-c", SOURCE, "-o", OBJECT],
        [zig, "ld.lld", "-shared", "--no-undefined", OBJECT, "-o", CODE_OBJECT],
    )
    return build(commands, SOURCE, source, CODE_OBJECT, cached=cached)


class CdnaKernel(Kernel):
    suffix = ".s"
    plan: CdnaPlan
    seed = 0  # of the order in which the emulator interleaves waves
    emulation: emulator.Result | None = None  # the last call's counts of instructions and bank conflicts

    def write(self, *, traced: bool = False) -> Listing:
        return writer.write(self.plan, traced=traced)

    @cached_property
    def binary(self) -> bytes:
        return assemble(self.source, self.plan.arch.name, cached=self.cached)

    @property
    def resources(self) -> dict[str, int]:
        return self.plan.costs | {"code_bytes": code_bytes(self.binary)}

    @cached_property
    def launch(self) -> dict[str, Any]:
        values = self.candidate | {"MatrixInstruction": self.plan.matrix_instruction}
        return describe(self.plan, names.encode(values, self.problem))

    def files(self) -> dict[str, bytes]:
        description = self.launch | {"source": SOURCE, "code_object": CODE_OBJECT}
        return {
            SOURCE: self.source.encode(),
            CODE_OBJECT: self.binary,
            "launch.json": json.dumps(description, indent=2).encode() + b"\n",
        }

    def _run(self, a: Any, b: Any, out: Any, alpha: float, beta: float, dynamic: bool, vectors: dict[str, Any]) -> Any:
        self.require_runnable()
        p, a, b = self.problem, host_view("a", a), host_view("b", b)
        if max(abs(alpha), abs(beta)) > float(np.finfo(np.float32).max):
            raise InputError(f"alpha and beta are passed as f32, which cannot hold {max(alpha, beta, key=abs)}.")
        if out is None:
            out = np.empty(self._transposed_shape(a, b), self.plan.result.numpy).swapaxes(-1, -2)
        d = host_view("out", out)
        vectors = {name: host_view(name, array) for name, array in vectors.items()}
        require_apart(d, a=a, b=b, **vectors)
        buffers = self.buffers() | {name: np.ascontiguousarray(array) for name, array in vectors.items()}
        for matrix, array in {"a": a, "b": b, **({"d": d} if beta else {})}.items():
            stored_view(buffers[matrix], p, matrix)[...] = array
        self.execute(self.source, buffers, {"alpha": alpha, "beta": beta, "dynamic": int(dynamic)})
        d[...] = stored_view(buffers["d"], p, "d").reshape(d.shape)
        return out

    def _trace(self, dynamic: bool) -> "pd.DataFrame":
        buffers, rows = self.buffers(), np.zeros(trace_shape(self.schedule), np.int64)
        for matrix in "ab":
            randomise(buffers[matrix], np.random.default_rng(0))
        buffers |= random_vectors(self.problem, np.random.default_rng(0))
        self.execute(self.write(traced=True).text(), buffers | {"trace": rows}, {"dynamic": int(dynamic)})
        return read_trace(rows, TICKS_PER_US)

    def buffers(self) -> dict[str, np.ndarray]:
        """Flat memory for A, B and D. It is NaN, so that whatever is wrongly read or left unwritten shows."""
        return {each.name: np.full(max(each.elements, 1), np.nan, each.dtype.numpy) for each in self._matrices}

    def require_traceable(self) -> None:
        super().require_traceable()
        self.require_runnable()

    def require_runnable(self) -> None:
        """Refuse at once what would take the emulator minutes."""
        size = sum(argument.get("bytes", 0) for argument in self.launch["arguments"])
        if (count := expected_instructions(self.plan)) > MOST_INSTRUCTIONS or size > MOST_BYTES:
            raise UnsupportedError(
                f"{self.problem} is too large for the emulator: about {count:,} instructions on {size >> 20:,} MiB, "
                f"where the limits are {MOST_INSTRUCTIONS:,} and {MOST_BYTES >> 20} MiB. Use a smaller size, such as "
                "256×256×256, or write the kernel out with `gemmlab emit --out DIR` and run it on a GPU."
            )

    def execute(self, source: str, buffers: Mapping[str, np.ndarray], numbers: Mapping[str, float]) -> None:
        """Launch once on flat arrays, by argument name. D and the trace are changed in place."""
        plan, memory = self.plan, emulator.Memory()
        addresses = {name: memory.add(name, array, writable=name not in INPUTS) for name, array in buffers.items()}
        if plan.workspace_bytes:
            addresses["workspace"] = memory.add(
                "workspace", np.empty(plan.workspace_bytes, np.uint8), initialised=False
            )
        if plan.flag_bytes and "flags" not in buffers:
            addresses["flags"] = memory.add("flags", np.zeros(plan.flag_bytes, np.uint8))
        expected = expected_instructions(plan)
        self.emulation = emulator.run(
            source,
            plan.arch.name,
            workgroups=plan.schedule.workers,
            workgroup_size=plan.threads,
            arguments=pack(self.launch, {**addresses, **numbers}),
            memory=memory,
            seed=self.seed,
            limit=4 * expected + 200_000,
            watch=lambda executed: self._report(executed / expected),
        )


def expected_instructions(plan: CdnaPlan) -> int:
    """Roughly how many the waves of a launch run between them."""
    s, sides = plan.schedule, (plan.a, plan.b)
    reads = sum(side.blocks * (2 * plan.mfma.inputs if not side.along_k else 2) for side in sides)
    iteration = plan.steps * (plan.a.blocks * plan.b.blocks + reads) + sum(
        4 * side.loads(plan.threads) for side in sides
    )
    tail = 5 * (plan.a.extent + plan.b.extent) * plan.depth // plan.threads * (s.iterations - plan.wide_iterations)
    items = s.tickets + min(s.grid, s.tiles * s.iterations) * s.has_static
    item = 200 + (30 if plan.epilogue else 10) * plan.agprs
    return plan.waves * (s.tiles * (s.iterations * iteration + tail) + items * item + 80 * s.workers)


def describe(plan: CdnaPlan, solution: str) -> dict[str, Any]:
    """All that it takes to launch a code object. The emulator and HIP both launch from this description."""
    fields = describe_buffers(plan.problem, plan.workspace_bytes, plan.flag_bytes)
    fields |= describe_scalars(dynamic=plan.schedule.mode == 5 and plan.schedule.dynamic)
    starts = offsets(plan.problem)
    return {
        "version": VERSION,
        "arch": plan.arch.name,
        "kernel": KERNEL,
        "solution": solution,
        "problem": describe_problem(plan.problem),
        "grid": [plan.schedule.workers, 1, 1],  # in workgroups
        "workgroup_size": [plan.threads, 1, 1],
        "lds_bytes": plan.lds_bytes,  # the code object asks for them itself
        "workspace_bytes": plan.workspace_bytes,
        "flag_bytes": plan.flag_bytes,
        "kernarg_bytes": argument_bytes(plan.problem),
        "arguments": [
            {"name": name, "offset": starts[name], "size": argument.size, "type": argument.type, **fields[name]}
            for name, argument in arguments(plan.problem).items()
        ],
    }


def pack(description: Mapping[str, Any], given: Mapping[str, float]) -> bytes:
    """The argument block. `given` holds addresses, and any numbers that differ from the description's."""
    block = bytearray(description["kernarg_bytes"])
    for argument in description["arguments"]:
        value = given.get(argument["name"], argument.get("value", 0))
        start = argument["offset"]
        block[start : start + argument["size"]] = (ARGUMENTS | VECTORS)[argument["name"]].pack(value)
    return bytes(block)
