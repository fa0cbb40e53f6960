"""Tensile's names for types, features and fork parameters, and the solution names that abbreviate them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from gemmlab.errors import InputError, nearest_spelling
from gemmlab.formats.dtypes import input_type
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import OPERATION_FEATURES

# The problem type, which configs and library logic share, in the terms of `Problem`.

# In the order of the integer codes that logic files use.
LETTERS = {
    "S": "f32", "D": "f64", "C": "cf32", "Z": "cf64", "H": "f16", "4XI8": "i8x4", "I": "i32", "B": "bf16",
    "I8": "i8", "I64": "i64", "X": "xf32",
    "F8N": "f8_fnuz", "B8N": "bf8_fnuz", "F8B8N": "f8_fnuz/bf8_fnuz", "B8F8N": "bf8_fnuz/f8_fnuz",
    "F8": "f8", "B8": "bf8", "F8B8": "f8/bf8", "B8F8": "bf8/f8",
}  # fmt: skip
_TYPE_WORDS = {"SINGLE": "f32", "DOUBLE": "f64", "HALF": "f16", "BFLOAT16": "bf16", "INT8": "i8", "INT32": "i32"}
_READ = LETTERS | {"F6": "f6", "B6": "bf6", "F4": "f4"}  # these come with block scales, which we do not write
_CODES = {str(code): dtype for code, dtype in enumerate(_READ.values())}
FEATURES = {
    "Sparse": "sparse",
    "GroupedGemm": "grouped",
    "UseBias": "bias",
    "Activation": "activation",
    "UseScaleAB": "scale_ab",
    "UseScaleCD": "scale_cd",
    "UseScaleAlphaVec": "scale_alpha",
    "UseScaleDVec": "scale_d",
    "MXBlockA": "block_scale",
    "MXBlockB": "block_scale",
    "SwizzleTensorA": "swizzle_a",
    "SwizzleTensorB": "swizzle_b",
    "UseE": "aux",
    "Gradient": "gradient",
    "OutputAmaxD": "amax",
}


def type_of(value: Any) -> str:
    """Our name for a letter or a code. A type that we do not know keeps its own name."""
    if (name := str(value).strip()).isdecimal():
        return _CODES.get(name, f"type{name}")
    return (_READ | _TYPE_WORDS).get(name.upper(), name.lower())


def is_on(value: Any) -> bool:
    return str(value).strip().lower() not in ("", "0", "0.0", "false", "none", "no", "off", "[]")


def operation_type(keys: Mapping[str, Any]) -> str:
    """In lower case. Any word but GEMM is a contraction or a convolution, so a misspelt GEMM is refused."""
    name = str(keys.get("OperationType") or "GEMM")
    if name.upper() != "GEMM" and nearest_spelling(unicodedata.normalize("NFKC", name), ["GEMM"], cutoff=0.85):
        raise InputError(f"unknown OperationType {name!r}. Did you mean 'GEMM'?")
    return name.lower()


@dataclass(frozen=True)
class ProblemType:
    """What all the problems of a block have in common."""

    dtype: str
    out_dtype: str
    trans: str
    features: tuple[str, ...]
    roles: str  # for each number of a size, which of m, n, b (batch) and k it multiplies; empty if not known

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> "ProblemType":
        keys = {name: value for name, value in keys.items() if value is not None}
        common = keys["DataType"]
        dtype = str(input_type(*(type_of(keys.get(f"DataType{side}", common)) for side in "AB")))
        if dtype == "f32" and type_of(keys.get("F32XdlMathOp", "S")) == "xf32":
            dtype = "xf32"
        trans = "".join(_letter(keys, side) for side in "AB")
        features = [feature for name, feature in FEATURES.items() if is_on(keys.get(name))]
        if any(is_on(keys.get(f"ComplexConjugate{side}")) and trans[at] == "N" for at, side in enumerate("AB")):
            features.insert(0, "conjugate")
        roles = "mnbk" if is_on(keys.get("Batched")) else "mnk"
        if (operation := operation_type(keys)) != "gemm":
            features.insert(0, "convolution" if operation.startswith("conv") else "contraction")
            roles = _roles(keys)
        return cls(dtype, type_of(keys.get("DestDataType", common)), trans, tuple(dict.fromkeys(features)), roles)

    @property
    def is_gemm(self) -> bool:
        return not {"contraction", "convolution"}.intersection(self.features)

    @property
    def operation(self) -> str:
        marks = [feature for feature in self.features if feature in OPERATION_FEATURES]
        return " ".join([*marks, "GEMM"] if self.is_gemm else marks)

    def extents(self, size: Sequence[int]) -> dict[str, int]:
        """m, n, k, batch and, where `size` goes on to give them, the leading dimensions."""
        m, n, k, batch = (math.prod(x for x, r in zip(size, self.roles, strict=False) if r == role) for role in "mnkb")
        least = {"ldd": m, "ldc": m, "lda": m if self.trans[0] == "N" else k, "ldb": k if self.trans[1] == "N" else n}
        given = zip(least, size[len(self.roles) :] if self.is_gemm else (), strict=False)
        return {"m": m, "n": n, "k": k, "batch": batch} | {name: max(value, least[name]) for name, value in given}

    def problem(self, size: Sequence[int]) -> Problem:
        """The problem of a size, with no field set that only repeats a default."""
        fields: dict[str, Any] = self.extents(size)
        if len(fields) > 4:
            packed = self.extents([*size[: len(self.roles)], 0, 0, 0, 0])
            fields = {name: value for name, value in fields.items() if name[0] != "l" or value != packed[name]}
        out_dtype = None if self.out_dtype == self.dtype else self.out_dtype
        epilogue = "+".join(self.features) or None
        return Problem(**fields, dtype=self.dtype, trans=self.trans, out_dtype=out_dtype, epilogue=epilogue)

    def size(self, problem: Problem) -> list[int]:
        """The reverse of `problem`: the numbers of an Exact."""
        if self.roles not in ("mnk", "mnbk") or not self.is_gemm:
            raise InputError(f"The sizes of a {self.operation} are not m, n and k. Edit them in the file.")
        if (problem.dtype, problem.trans) != (self.dtype, self.trans):
            raise InputError(f"This block is for {self.dtype} {self.trans}, so it cannot have {problem}.")
        if problem.batch != 1 and "b" not in self.roles:
            raise InputError(f"This block's problem type lacks Batched: True, so it cannot have {problem}.")
        size = [{"m": problem.m, "n": problem.n, "b": problem.batch, "k": problem.k}[role] for role in self.roles]
        leading = [problem.ldd, problem.ldc, problem.lda, problem.ldb]
        padded = self.extents([*size, *(extent or 0 for extent in leading)])
        return size + [padded[name] for name in ("ldd", "ldc", "lda", "ldb")] if any(leading) else size


def timed_epilogues(features: Sequence[str], keys: Mapping[str, Any], final: Sequence[Any]) -> list[str | None]:
    """ActivationType names the activation, or leaves it to ActivationArgs, which may list several."""
    named = [str(keys.get("ActivationType")).lower()]
    if named[0] in ("all", "hipblaslt_all"):
        named = [str(name).lower() for entry in final for name in _enums(entry.get("ActivationArgs"))] or ["none"]
    spelled = {
        "bias": "bias_along_n" if str(keys.get("UseBias")) == "2" else "bias",
        "scale_ab": "scale_ab+rowwise" if str(keys.get("UseScaleAB")).lower() == "vector" else "scale_ab",
    }

    def epilogue(activation: str) -> str | None:
        parts = (activation if feature == "activation" else spelled.get(feature, feature) for feature in features)
        return "+".join(part for part in parts if part != "none") or None

    return list(dict.fromkeys(map(epilogue, named)))


def _enums(arguments: Any) -> list[Any]:
    """As in [[{Enum: relu}], [{Enum: gelu}]]."""
    if isinstance(arguments, list):
        return [name for each in arguments for name in _enums(each)]
    return [arguments["Enum"]] if isinstance(arguments, Mapping) and "Enum" in arguments else []


def _letter(keys: Mapping[str, Any], side: str) -> str:
    if not is_on(keys.get(f"Transpose{side}", side == "B")):  # Tensile transposes B unless told otherwise
        return "N"
    return "C" if is_on(keys.get(f"ComplexConjugate{side}")) else "T"


def _roles(keys: Mapping[str, Any]) -> str:
    """A contraction as the GEMM that does the same work: each index is free in A or B, batched, or summed."""
    a, b, in_c = keys.get("IndexAssignmentsA"), keys.get("IndexAssignmentsB"), keys.get("NumIndicesC")
    if not (isinstance(a, list) and isinstance(b, list) and isinstance(in_c, int)):
        return ""
    count = len({index for index in a + b if isinstance(index, int)})
    return "".join("k" if i >= in_c else "b" if i in a and i in b else "m" if i in a else "n" for i in range(count))


# A solution's name has the problem type before the macro tile, and fork parameters from there on.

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
_ABBREVIATED_FEATURES = {
    "SPA": "sparse", "SPB": "sparse", "GG": "grouped", "A": "activation", "HA": "activation",
    "AS": "activation", "AH": "activation", "HAS": "activation", "HAH": "activation", "SAB": "scale_ab",
    "SABV": "scale_ab", "SCD": "scale_cd", "SAV": "scale_alpha", "STA": "swizzle_a", "STB": "swizzle_b",
    "BIAS": "bias", "AUX": "aux", "GRAD": "gradient", "AMAXD": "amax", "MXA": "block_scale", "MXB": "block_scale",
}  # fmt: skip

NAMED_FIELDS = ("trans", "dtype", "out_dtype", "epilogue")

_TYPE = "|".join(sorted(_READ, key=len, reverse=True))
_INDICES = re.compile(r"(?:^|_)A([I-Z]+)(C?)_B([I-Z]+)(C?)(?:_|$)")
_RETYPED = re.compile(r"CIJK?[ -](A[I-Z]+C?[ -]B[I-Z]|MT\d)")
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


def _in_capitals(name: str) -> str:
    """With its underscores again, if it was retyped as words. What readers add, such as `splitK=2`, stays apart."""
    upper = name.upper()
    return re.sub(r"[ -](?=\w+(?:[ -]|$))", "_", upper) if _RETYPED.search(upper) else upper


def _before_tile(name: str) -> str:
    tile = _TILE.search(upper := _in_capitals(name))
    return upper[: tile.start()] if tile else upper


@lru_cache(maxsize=4096)
def _problem_type(name: str) -> dict[str, Any]:
    if not (indices := _INDICES.search(name)):
        return {}
    a, conjugate_a, b, conjugate_b = indices.groups()
    trans_a = "N" if a[0] == "I" else "C" if conjugate_a else "T"
    trans_b = "N" if b[0] != "J" else "C" if conjugate_b else "T"
    fields: dict[str, Any] = {"trans": trans_a + trans_b}
    rest = name[indices.end() :]
    mixed = _MIXED.match(rest)
    if types := _TYPES.match(rest, mixed.end() if mixed else 0):
        given, out, compute, xf32, high_precision = types.groups()
        dtype = input_type(*(_READ[letter] for letter in mixed.groups())) if mixed else _READ[given]
        found = {
            _ABBREVIATED_FEATURES.get(re.sub(r"^(BIAS|AUX|GRAD|MXA|MXB).*", r"\1", word))
            for word in rest[types.end() :].split("_")
        }
        epilogue = "+".join(feature for feature in dict.fromkeys(FEATURES.values()) if feature in found)
        epilogue = epilogue.replace("scale_ab", "scale_ab+rowwise") if "SABV" in rest.split("_") else epilogue
        fields |= {"dtype": "xf32" if xf32 else dtype, "out_dtype": _READ[out or given], "epilogue": epilogue or None}
        # Old names give one type, and a flag if the accumulator is wider.
        wider = "I" if "I8" in given else "S"
        fields |= {
            "multiplied": _READ[given],
            "accumulated": _READ[compute or (wider if high_precision else given)],
        }
    return fields


def fork_parameters(name: str) -> dict[str, Any]:
    """The parameters in a name. One that the name omits may have any value."""
    upper = _in_capitals(name).partition(" ")[0]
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
