"""Solution names in Tensile's scheme, such as Cijk_Ailk_Bljk_HHS_BH_MT128x128x32_MI16x16x16x1_SN_LDSB0_…"""

from collections.abc import Mapping
from typing import Any

from gemmlab.errors import InputError
from gemmlab.formats.tensile.names import LETTERS, PARAMETERS, fork_parameters, problem_fields
from gemmlab.gemm.dtypes import is_fp8
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cdna.arch import WAVE, deepest
from gemmlab.kernels.cdna.plan import DEFAULT_TILES, FORKS
from gemmlab.search.space import Candidate

_TYPES = {"f32": "SB", "f16": "HHS_BH", "bf16": "BBS_BH"}
_TYPES |= {dtype: f"{letters}BS_BH" for letters, dtype in LETTERS.items() if is_fp8(dtype)}
_IN_THE_TILE = ("MatrixInstruction", "DepthU")


def encode(values: Mapping[str, Any], problem: Problem | None = None) -> str:
    """A candidate suits any problem, so without one the name has no operands or types."""
    words = ["Cijk"]
    if problem:
        a, b = (letter == "N" for letter in problem.trans)
        words += ["Ailk" if a else "Alik", "Bljk" if b else "Bjlk", _TYPES[problem.dtype]]
        words += _features(Epilogue.of(problem))
    m, n, k, blocks, along_m, *tiles = values["MatrixInstruction"] or (16, 16, None, 1, 1, *DEFAULT_TILES)
    blocks_m, blocks_n, waves_m, waves_n = tiles
    across = m * along_m * waves_m
    words.append(f"MT{across * blocks_m}x{n * blocks // along_m * blocks_n * waves_n}x{values['DepthU']}")
    words += ["MI" + "x".join(str(number) for number in (m, n, k, blocks) if number), "SN"]
    # Those that Tensile's names never have are written only where they differ from the default.
    shown = (name for name, fork in FORKS.items() if name in PARAMETERS or values[name] != fork.default)
    named = {FORKS[name].abbreviation: values[name] for name in shown if name not in _IN_THE_TILE}
    named |= {"MIWT": f"{blocks_m}_{blocks_n}", "WG": f"{across}_{WAVE * waves_m * waves_n // across}_1"}
    return "_".join(words + [f"{short}{value}".replace("-", "n") for short, value in sorted(named.items())])


def _features(epilogue: Epilogue) -> list[str]:
    words = ["Bias"] if epilogue.bias else []
    if epilogue.activation:
        words.append(epilogue.activation.title().replace("_", ""))
    if epilogue.scale_a:
        words.append("SABV" if "row" in (epilogue.scale_a, epilogue.scale_b) else "SAB")
    return words


def decode(name: str, arch: str) -> Candidate:
    """The candidate in one of our names or Tensile's, as far as our parameters go."""
    found, dtype = fork_parameters(name), problem_fields(name).get("dtype")
    shape, blocks = found.get("MatrixInstruction"), found.get("MIWaveTile")
    if not (isinstance(shape, tuple) and isinstance(blocks, tuple) and len(blocks) == 2 and all(shape + blocks)):
        raise InputError(f"Cannot make a candidate of {name!r}. A solution's name has the parts MT…, MI… and MIWT….")
    tiles = (*blocks, found["MacroTile0"] // (shape[0] * blocks[0]), found["MacroTile1"] // (shape[1] * blocks[1]))
    is_default = dtype is None and (shape, tiles) == ((16, 16, 1), DEFAULT_TILES)
    found["MatrixInstruction"] = () if is_default else (*with_depth(shape, arch, dtype), 1, *tiles)
    return {name: found.get(name, found.get(fork.abbreviation, fork.default)) for name, fork in FORKS.items()}


def with_depth(shape: tuple[int, ...], arch: str, dtype: str | None) -> tuple[int, ...]:
    """hipBLASLt's names leave out the instruction's K, which follows from the type."""
    if len(shape) != 3:
        return shape
    if dtype not in _TYPES or shape[0] not in deepest(arch, dtype):
        raise InputError(f"The K of MI{'x'.join(map(str, shape))} is not known. Write it in, as in MI16x16x16x1.")
    return (*shape[:2], deepest(arch, dtype)[shape[0]], shape[2])
