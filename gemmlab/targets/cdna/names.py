"""Solution names in Tensile's scheme, such as Cijk_Ailk_Bljk_HHS_BH_MT128x128x32_MI16x16x16x1_SN_LDSB0_…"""

from collections.abc import Mapping
from typing import Any

from gemmlab.errors import InputError
from gemmlab.formats.tensile_names import fork_parameters
from gemmlab.kernels.cdna.arch import WAVE
from gemmlab.kernels.cdna.parameters import DEFAULT_TILES, FORKS
from gemmlab.problem import Problem
from gemmlab.search.space import Candidate

_TYPES = {"f32": "SB", "f16": "HHS_BH", "bf16": "BBS_BH"}
_IN_THE_TILE = ("MatrixInstruction", "DepthU")


def encode(values: Mapping[str, Any], problem: Problem | None = None) -> str:
    """A candidate suits any problem, so without one the name has no operands or types."""
    words = ["Cijk"]
    if problem:
        a, b = (letter == "N" for letter in problem.trans)
        words += ["Ailk" if a else "Alik", "Bljk" if b else "Bjlk", _TYPES[problem.dtype]]
    m, n, k, blocks, along_m, *tiles = values["MatrixInstruction"] or (16, 16, None, 1, 1, *DEFAULT_TILES)
    blocks_m, blocks_n, waves_m, waves_n = tiles
    across = m * along_m * waves_m
    words.append(f"MT{across * blocks_m}x{n * blocks // along_m * blocks_n * waves_n}x{values['DepthU']}")
    words += ["MI" + "x".join(str(number) for number in (m, n, k, blocks) if number), "SN"]
    named = {fork.abbreviation: values[name] for name, fork in FORKS.items() if name not in _IN_THE_TILE}
    named |= {"MIWT": f"{blocks_m}_{blocks_n}", "WG": f"{across}_{WAVE * waves_m * waves_n // across}_1"}
    return "_".join(words + [f"{short}{value}".replace("-", "n") for short, value in sorted(named.items())])


def decode(name: str) -> Candidate:
    """The candidate in one of our names or Tensile's, as far as our parameters go."""
    found = fork_parameters(name)
    if not isinstance(shape := found.get("MatrixInstruction"), tuple) or not isinstance(found.get("MIWaveTile"), tuple):
        raise InputError(
            f"Cannot make a candidate of {name!r}: it needs the parts MT…, MI… and MIWT… of a solution name."
        )
    (m, n, *_), (blocks_m, blocks_n, *_) = shape, found["MIWaveTile"]
    waves = found["MacroTile0"] // max(m * blocks_m, 1), found["MacroTile1"] // max(n * blocks_n, 1)
    tiles = (blocks_m, blocks_n, *waves)
    if len(shape) == 3 and (shape, tiles) != ((16, 16, 1), DEFAULT_TILES):
        raise InputError(f"{name!r} leaves out its matrix instruction's K. Write it in, as in MI{m}x{n}x{256 // m}x1.")
    found["MatrixInstruction"] = (*shape, 1, *tiles) if len(shape) == 4 else ()
    return {name: found.get(name, found.get(fork.abbreviation, fork.default)) for name, fork in FORKS.items()}
