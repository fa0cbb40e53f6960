"""A kernel's arguments, declared once. Writers, launchers and launch descriptions read them from here.

Sizes and strides are compiled in, but for n in a kernel that is written for any n.
"""

import struct
from typing import Any, NamedTuple

from gemmlab.gemm.operands import matrices, vectors
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import round_up

POINTER = "pointer"
_FORMATS = {POINTER: "<Q", "f32": "<f", "u32": "<I"}


class Argument(NamedTuple):
    name: str
    type: str  # as a GPU kernel takes it. On a CPU each has a word of 64 bits, and a factor has the problem's type.
    meaning: str
    default: float = 0

    @property
    def size(self) -> int:
        return struct.calcsize(_FORMATS[self.type])

    def pack(self, value: float) -> bytes:
        return struct.pack(_FORMATS[self.type], value)


# In the order of a GPU kernel's parameters. The widest come first, so that none needs padding.
ARGUMENTS = {
    argument.name: argument
    for argument in (
        Argument("a", POINTER, "A, column-major"),
        Argument("b", POINTER, "B, column-major"),
        Argument("d", POINTER, "C before the launch, if beta is not 0, and D after it"),
        Argument("workspace", POINTER, "partial sums; any contents"),
        Argument("flags", POINTER, "zero before the first launch, and each launch leaves them zero"),
        Argument("trace", POINTER, "for traced builds only"),
        Argument("alpha", "f32", "multiplies op(A) op(B), which are read even where it is 0", 1.0),
        Argument("beta", "f32", "multiplies C", 0.0),
        Argument("dynamic", "u32", "StreamK 5 only: 0 static, 1 dynamic"),
    )
}
# These follow, each only in a kernel whose epilogue reads it.
VECTORS = {
    argument.name: argument
    for argument in (
        Argument("bias", POINTER, "one for each row of op(A), in D's type"),
        Argument("scale_a", POINTER, "one for all of op(A), or one for each row, in the sums' type"),
        Argument("scale_b", POINTER, "one for all of op(B), or one for each column, in the sums' type"),
    )
}
ANY_N = {"n": Argument("n", "u32", "columns of op(B) and of D")}  # last, in a kernel that is written for any n
INPUTS = ("a", "b", *VECTORS)  # the buffers that a kernel only reads
BUFFERS = tuple(name for name, argument in ARGUMENTS.items() if argument.type == POINTER)
SCALARS = tuple(name for name in ARGUMENTS if name not in BUFFERS)


def arguments(problem: Problem, *, any_n: bool = False) -> dict[str, Argument]:
    return ARGUMENTS | {vector.name: VECTORS[vector.name] for vector in vectors(problem)} | (ANY_N if any_n else {})


def buffers(problem: Problem) -> tuple[str, ...]:
    return tuple(name for name, argument in arguments(problem).items() if argument.type == POINTER)


def offsets(problem: Problem) -> dict[str, int]:
    """Where the arguments are passed as one block of memory, each is aligned to its size."""
    starts, end = {}, 0
    for name, argument in arguments(problem).items():
        starts[name] = round_up(end, argument.size)
        end = starts[name] + argument.size
    return starts


def argument_bytes(problem: Problem) -> int:
    name, start = offsets(problem).popitem()
    return round_up(start + arguments(problem)[name].size, 8)


def describe_buffers(problem: Problem, workspace_bytes: int, flag_bytes: int) -> dict[str, dict[str, Any]]:
    """What a caller allocates. A buffer of 0 bytes is never touched, and may be null."""
    layouts: dict[str, dict[str, Any]] = {
        matrix.name: {
            "bytes": matrix.nbytes,
            "shape": list(matrix.shape),
            "strides": list(matrix.strides),
            "dtype": matrix.type_name,
        }
        for matrix in matrices(problem)
    }
    layouts |= {"workspace": {"bytes": workspace_bytes}, "flags": {"bytes": flag_bytes}, "trace": {"bytes": 0}}
    for vector in vectors(problem):
        layouts[vector.name] = {"bytes": vector.nbytes, "shape": [vector.length], "dtype": vector.type_name}
    declared = arguments(problem)
    return {name: layouts[name] | {"zeroed": name == "flags", "meaning": declared[name].meaning} for name in layouts}


def describe_scalars(*, dynamic: bool) -> dict[str, dict[str, Any]]:
    """What a caller passes for a plain product."""
    values = {name: ARGUMENTS[name].default for name in SCALARS} | {"dynamic": int(dynamic)}
    return {name: {"value": value, "meaning": ARGUMENTS[name].meaning} for name, value in values.items()}


def describe_problem(problem: Problem) -> dict[str, Any]:
    """Its fields, with every leading dimension that is compiled in."""
    return problem.to_dict() | {f"ld{matrix.name}": problem.stored(matrix.name)[2] for matrix in matrices(problem)}
