"""Probes: kernels that do one thing as fast as the CPU can, so that timing them gives its ceilings.

Each is called as a GEMM kernel is, once for every worker. They take only the instruction set and type from the plan.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from gemmlab.kernels.cpu import machines
from gemmlab.kernels.cpu.plan import Plan
from gemmlab.kernels.cpu.runtime import LAUNCH_FIELDS
from gemmlab.kernels.cpu.scalars import Address, CpuScalars
from gemmlab.kernels.cpu.vectors import Vectors
from gemmlab.kernels.listing import Listing

PER_TRIP = 120  # operations: enough to hide the loop's own
STREAMS = 4  # a core's prefetchers fetch more when they follow several, as they do in a GEMM
STRIDE = 256  # bytes that one trip reads of each


def _start(plan: Plan, note: str) -> Vectors:
    return machines.vectors(machines.scalars(plan.isa, "gemm", note, LAUNCH_FIELDS), plan)


@contextmanager
def _function(v: Vectors) -> Iterator[CpuScalars]:
    with v.ops.function("gemm", "worker", "thread"):
        for register in range(v.plan.isa.registers):
            v.zero(register)  # what the caller left might be subnormal, which is slow
        yield v.ops
        v.finish()


@contextmanager
def _repeat(ops: CpuScalars, counter: str, trips: int) -> Iterator[None]:
    ops.move(ops.register(counter), trips)
    again = ops.code.label("Again")
    yield
    ops.compute(counter, counter, "-", 1)
    ops.branch(again, counter, ">", 0)


def multiply_adds(plan: Plan, chains: int, trips: int) -> Listing:
    """With one chain each FMA waits for the last, which shows the latency. With many, they show the peak."""
    v = _start(plan, f"{trips * PER_TRIP} FMAs into {chains} accumulator(s).")
    with _function(v) as ops, _repeat(ops, "k_left", trips):
        for index in range(PER_TRIP):
            v.fma(2 + index % chains, 0, 1)
    return v.code


def additions(plan: Plan, trips: int) -> Listing:
    """Each waits for the last and takes one cycle, which shows the clock. Some cores add constants in no time."""
    v = _start(plan, f"{trips * PER_TRIP} additions of one register to another.")
    with _function(v) as ops:
        total, term = ops.register("a_k"), ops.register("b_k")
        ops.load(term, "launch", note="a value that the core cannot foresee")
        with _repeat(ops, "k_left", trips):
            for _ in range(PER_TRIP):
                ops.compute(total, total, "+", term)
    return v.code


def reads(plan: Plan, size: int, passes: int) -> Listing:
    """Each worker reads its own `size` bytes of A, a multiple of STREAMS·STRIDE."""
    v = _start(plan, f"{passes} pass(es) over {size} bytes.")
    with _function(v) as ops, _repeat(ops, "rows_left", passes):
        pointers = [ops.register(name) for name in ("a_tile", "b_tile", "d_tile", "d_column")]
        for stream, pointer in enumerate(pointers):
            ops.compute(pointer, "worker", "*", size)
            ops.compute(pointer, pointer, "+", ops.field("a"))
            ops.compute(pointer, pointer, "+", stream * size // STREAMS)
        with _repeat(ops, "k_left", size // (STREAMS * STRIDE)):
            for pointer in pointers:
                v.load_run(v.run(0, STRIDE // v.element), Address(pointer))
                ops.compute(pointer, pointer, "+", STRIDE)
    return v.code
