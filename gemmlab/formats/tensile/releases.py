"""What differs between the releases of TensileLite, as far as the configs that we write are concerned."""

from collections.abc import Mapping
from dataclasses import dataclass

from gemmlab.errors import InputError, unknown


@dataclass(frozen=True)
class Release:
    """Tensile ends its whole run at one value that it does not list, so a config must keep to these."""

    title: str
    stream_k: tuple[int, ...]  # the values of StreamK
    stream_k_waves: int | None  # the only number of waves with which it takes Stream-K
    letters: Mapping[str, str | None]  # its own for a type letter of the newest release; None if it has no such type
    activations: Mapping[str, str]  # its name for each of ours
    lacks: tuple[str, ...] = ()  # architectures
    stream_k_vectors: bool = False  # whether it can write Stream-K with a bias, or with a scale for each row
    bench_lacks: tuple[str, ...] = ()  # the types and features that its hipblaslt-bench does not know
    bench_fnuz: str = "_fnuz"  # how the names of the fnuz types end there


_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "sigmoid": "sigmoid", "silu": "silu", "swish": "silu"}
_FP8 = ("F8", "B8", "F8B8", "B8F8")

RELEASES = {
    # The folder tensilelite of ROCm/hipBLASLt. Its fp8 types are the fnuz ones, under the plain letters.
    "2024": Release(
        "TensileLite of 2024",
        stream_k=(0, 1, 2, 3),
        stream_k_waves=4,
        letters=dict.fromkeys(_FP8) | {f"{letter}N": letter for letter in _FP8},
        activations=_ACTIVATIONS,
        lacks=("gfx950",),
        bench_lacks=("cf32", "cf64", "f4", "swish", "silu", "clamp", "sigmoid", "swizzle_a", "swizzle_b"),
        bench_fnuz="",
    ),
    # The folder projects/hipblaslt/tensilelite of ROCm/rocm-libraries.
    "2026": Release(
        "TensileLite of 2026",
        stream_k=(0, 3, 4, 5),
        stream_k_waves=None,
        letters={},
        activations=_ACTIVATIONS | {"clamp": "clamp"},
        stream_k_vectors=True,
    ),
}
# What both take. They have no spelling of fp8 in common, so that is the newer one's.
EITHER = Release("TensileLite of 2024 or 2026", stream_k=(0, 3), stream_k_waves=4, letters={}, activations=_ACTIVATIONS)


def release_named(name: str | int | None) -> Release:
    if name is None:
        return EITHER
    if str(name) not in RELEASES:
        raise InputError(unknown("release of TensileLite", name, RELEASES))
    return RELEASES[str(name)]
