"""What a Tensile solution's name says: the problem type before the macro tile, and fork parameters from it on."""

import re
from collections import Counter
from functools import lru_cache
from typing import Any

from gemmlab.formats.dtypes import input_type
from gemmlab.formats.tensile.types import FEATURES, LETTERS

# A name abbreviates each of these to its capitals. Where two collide, the earlier takes the first occurrence.
PARAMETERS = """
    1LDSBuffer ActivationFuncCall AdaptiveGemm AssertFree0ElementMultiple AssertFree1ElementMultiple
    AssertSummationElementMultiple BufferLoad BufferStore ClusterLocalRead ConvertAfterDS DepthU DirectToLds
    DirectToLdsA DirectToLdsB DirectToVgprA DirectToVgprB DirectToVgprSparseMetadata EdgeType ExpandPointerSwap
    ExtraLatencyForLR ExtraMiLatencyLeft ForceDisableShadowInit FractionalLoad GlobalLoadVectorWidthA
    GlobalLoadVectorWidthB GlobalReadPerMfma GlobalReadVectorWidth GlobalReadVectorWidthA GlobalReadVectorWidthB
    GlobalSplitU GlobalSplitUAlgorithm GlobalSplitUCoalesced GlobalSplitUWorkGroupMappingRoundRobin GroupLoadStore
    ISA InnerUnroll KernelLanguage LDSTrInst LdsBlockSizePerPad LdsBlockSizePerPadA LdsBlockSizePerPadB
    LdsBlockSizePerPadMetadata LdsPadA LdsPadB LdsPadMetadata LocalReadVectorWidth LocalWritePerMfma MIArchVgpr
    MIWaveTile MaxOccupancy NonTemporal NonTemporalA NonTemporalB NonTemporalC NonTemporalD NonTemporalE
    NonTemporalMetadata NumElementsPerBatchStore NumLoadsCoalescedA NumLoadsCoalescedB OptNoLoadLoop
    PersistentKernel PrefetchAcrossPersistent PrefetchGlobalRead PrefetchLocalRead PreloadKernArgs ScheduleIterAlg
    SourceSwap StaggerU StaggerUMapping StaggerUStride StorePriorityOpt StoreRemapVectorWidth StoreSyncOpt
    StoreVectorWidth StreamK StreamKAtomic StreamKFixupTreeReduction StreamKXCCMapping SuppressNoLoadLoop
    ThreadTile TransposeLDS UnrollLoopSwapGlobalReadOrder Use64bShadowLimit UseInstOffsetForGRO UseSgprForGRO
    VectorAtomicWidth VectorStore VectorWidth VectorWidthA VectorWidthB WaveSeparateGlobalReadA
    WaveSeparateGlobalReadB WavefrontSize WorkGroup WorkGroupMapping WorkGroupMappingXCC WorkGroupMappingXCCGroup
""".split()  # noqa: SIM905

_MEANINGS: dict[str, list[str]] = {}
for _name in PARAMETERS:
    _MEANINGS.setdefault(re.sub("[^A-Z]", "", _name), []).append(_name)
_WORDS = {
    "GSUASB": ("GlobalSplitUAlgorithm", "SingleBuffer"),
    "GSUAMB": ("GlobalSplitUAlgorithm", "MultipleBuffer"),
    "GSUAMBSK": ("GlobalSplitUAlgorithm", "MultipleBufferSingleKernel"),
    "KLA": ("KernelLanguage", "Assembly"),
    "KLS": ("KernelLanguage", "Source"),
    "ETSP": ("EdgeType", "ShiftPtr"),
    "CMS": ("UseCustomMainLoopSchedule", 1),
}
_FEATURES = {
    **{"SPA": "sparse", "SPB": "sparse", "GG": "grouped", "A": "activation", "HA": "activation"},
    **{"AS": "activation", "AH": "activation", "HAS": "activation", "HAH": "activation", "SAB": "scale_ab"},
    **{"SABV": "scale_ab", "SCD": "scale_cd", "SAV": "scale_alpha", "STA": "swizzle_a", "STB": "swizzle_b"},
    **{"BIAS": "bias", "AUX": "aux", "GRAD": "gradient", "AMAXD": "amax"},
}

NAMED_FIELDS = ("trans", "dtype", "out_dtype", "epilogue")

_TYPE = "|".join(sorted(LETTERS, key=len, reverse=True))
_INDICES = re.compile(r"(?:^|_)A([I-Z]+)(C?)_B([I-Z]+)(C?)(?:_|$)")
_TYPES = re.compile(rf"({_TYPE})(?:({_TYPE})([SDI])|(_MX)?_?B?(H)?I?C?)(?:_|$)")
_MIXED = re.compile(rf"({_TYPE})_?({_TYPE})_(?=(?:{_TYPE}){{2}}[SDI]_)")
_TILE = re.compile(r"_MT(\d{1,9})X(\d{1,9})X(\d{1,9})")
_TOKEN = re.compile(r"[^_]+(?:_N?\d+(?![^_]))*")  # pieces that are only a number belong to the token before


def problem_fields(name: str) -> dict[str, Any]:
    """NAMED_FIELDS, as far as a solution's or an operation's name gives them."""
    fields = _problem_type(_before_tile(name))
    return {key: fields[key] for key in NAMED_FIELDS if key in fields}


def kernel_types(name: str) -> tuple[str | None, str | None]:
    """The types in which a kernel multiplies and accumulates, if its name gives them."""
    fields = _problem_type(_before_tile(name))
    return fields.get("multiplied"), fields.get("accumulated")


def _before_tile(name: str) -> str:
    tile = _TILE.search(upper := name.upper())
    return upper[: tile.start()] if tile else upper


@lru_cache(maxsize=4096)
def _problem_type(name: str) -> dict[str, Any]:
    if not (indices := _INDICES.search(name)):
        return {}
    a, conjugate_a, b, conjugate_b = indices.groups()
    trans = ("N" if a[0] == "I" else "C" if conjugate_a else "T") + (
        "N" if b[0] != "J" else "C" if conjugate_b else "T"
    )
    fields: dict[str, Any] = {"trans": trans}
    rest = name[indices.end() :]
    mixed = _MIXED.match(rest)
    if types := _TYPES.match(rest, mixed.end() if mixed else 0):
        given, out, compute, xf32, high_precision = types.groups()
        dtype = input_type(*(LETTERS[letter] for letter in mixed.groups())) if mixed else LETTERS[given]
        found = {_FEATURES.get(re.sub(r"^(BIAS|AUX|GRAD).*", r"\1", word)) for word in rest[types.end() :].split("_")}
        epilogue = "+".join(feature for feature in dict.fromkeys(FEATURES.values()) if feature in found)
        fields |= {"dtype": "xf32" if xf32 else dtype, "out_dtype": LETTERS[out or given], "epilogue": epilogue or None}
        # Old names give one type, and a flag if the accumulator is wider.
        wider = "I" if "I8" in given else "S"
        fields |= {
            "multiplied": LETTERS[given],
            "accumulated": LETTERS[compute or (wider if high_precision else given)],
        }
    return fields


def fork_parameters(name: str) -> dict[str, Any]:
    """The parameters in a name. One that the name omits may have any value."""
    upper = name.upper().partition(" ")[0]
    if "CIJ" not in upper or not (tile := _TILE.search(upper)):
        return {}
    found: dict[str, Any] = dict(zip(("MacroTile0", "MacroTile1", "DepthU"), map(int, tile.groups()), strict=True))
    seen: Counter[str] = Counter()
    for token in _TOKEN.findall(upper, tile.end()):
        if decoded := _decode(token):
            meanings, value = decoded
            if meanings[0] in found:
                seen[meanings[0]] += 1
                meanings = meanings[seen[meanings[0]] :] or [f"{meanings[0]}_{seen[meanings[0]] + 1}"]
            found[meanings[0]] = value
    return found


@lru_cache(maxsize=65536)
def _decode(token: str) -> tuple[list[str], Any] | None:
    """What a token may stand for, and its value. An abbreviation that we do not know names its own column."""
    if token in _WORDS:
        return [_WORDS[token][0]], _WORDS[token][1]
    if shape := re.fullmatch(r"MI(\d{1,9}(?:X\d{1,9}){2,3})", token):
        return ["MatrixInstruction"], tuple(map(int, shape[1].split("X")))
    parts = re.fullmatch(r"1?([A-Z]+?)((?:_?N?\d{1,9}(?:P\d{1,9})?)(?:_N?\d{1,9})*)", token)
    if not parts or parts[1] in ("K", "GFX", "SHORTNAME"):  # K1 marks a kernel, and the others a custom one
        return None
    numbers = [piece.replace("N", "-").replace("P", ".") for piece in parts[2].strip("_").split("_")]
    values = tuple(float(number) if "." in number else int(number) for number in numbers)
    return _MEANINGS.get(parts[1], [parts[1]]), values if len(values) > 1 else values[0]
