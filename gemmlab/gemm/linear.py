"""A linear layer's arguments, in PyTorch's terms: what they make of a problem, and why some are refused."""

import math
from typing import Any

from gemmlab.errors import InputError
from gemmlab.gemm.dtypes import DTYPES, FP8, FP8_RESULT, type_name
from gemmlab.gemm.epilogue import ACTIVATIONS, Epilogue


def require_array(name: str, value: Any) -> None:
    if not hasattr(value, "dtype") or not hasattr(value, "shape"):
        raise InputError(f"{name} must be an array, got {type(value).__name__}.")


def layer_type(x: Any, weight: Any) -> str:
    """The problem's `dtype`. The weight is its A, so that type comes first in a mixed pair."""
    require_array("x", x)
    require_array("weight", weight)
    if weight.ndim != 2:
        raise InputError(f"weight must be a matrix of [out, in] features, and its shape is {tuple(weight.shape)}.")
    if not x.ndim or x.shape[-1] != weight.shape[1]:
        hint = " If it is stored [in, out], pass weight.T." if x.shape[-1:] == weight.shape[:1] else ""
        raise InputError(
            f"x has shape {tuple(x.shape)}, and a weight of shape {tuple(weight.shape)} takes {weight.shape[1]} "
            f"features along x's last axis.{hint}"
        )
    of_weight, of_x = type_name(weight.dtype), type_name(x.dtype)
    if of_weight == of_x:
        return of_x
    if of_weight not in FP8 or of_x not in FP8:
        raise InputError(f"x is {x.dtype} and weight is {weight.dtype}. Convert one of them: only fp8 types mix.")
    return f"{of_weight}/{of_x}"


def layer_epilogue(x: Any, weight: Any, bias: Any, activation: Any, scales: Any, fast_accumulation: bool) -> Epilogue:
    features, fp8 = weight.shape[0], type_name(x.dtype) in FP8
    if activation is not None and (not isinstance(activation, str) or activation not in ACTIVATIONS):
        raise InputError(f"activation is None or one of {', '.join(ACTIVATIONS)}; got {activation!r:.60}.")
    if activation == "swiglu" and features % 2:
        raise InputError(
            f"swiglu takes the weight's first half as the gate and its second as up, and {features} rows is odd."
        )
    if fast_accumulation and not fp8:
        raise InputError(f"fast_accumulation is a mode of fp8, and x is {x.dtype}.")
    if bias is not None:
        _check_bias(bias, features, FP8_RESULT if fp8 else type_name(x.dtype))
    of_a, of_b = (None, None) if scales is None else _scale_kinds(scales, x.shape[:-1], features)
    return Epilogue(bias is not None, activation, of_a, of_b, bool(fast_accumulation))


def scale_pair(scales: Any, first: str, second: str) -> tuple[Any, Any]:
    if not isinstance(scales, tuple | list) or len(scales) != 2:
        raise InputError(f"scales is a pair of float32 arrays, for {first} and for {second}; got {scales!r:.60}.")
    return scales[0], scales[1]


def _check_bias(bias: Any, features: int, result: str) -> None:
    require_array("bias", bias)
    if tuple(bias.shape) != (features,):
        raise InputError(f"bias has shape {tuple(bias.shape)}, and needs one for each weight row: ({features},).")
    if type_name(bias.dtype) != result:
        wanted = DTYPES[result].numpy_name if result in DTYPES else result
        raise InputError(f"bias is {bias.dtype}, and must have the result's type, {wanted}. Convert it.")


def _scale_kinds(scales: Any, tokens: tuple[int, ...], features: int) -> tuple[str, str]:
    """The weight's, and then x's. A single row's scale is of both kinds, and takes its partner's."""
    of_x, of_weight = scale_pair(scales, "x", "the weight")
    rows = math.prod(tokens)
    # A column, as `amax(keepdim=True)` gives, is what `torch._scaled_mm` takes for x, and a row for the weight.
    x_kind = _scale_kind("x", of_x, [(rows,), (rows, 1), (*tokens,), (*tokens, 1)])
    weight_kind = _scale_kind("the weight", of_weight, [(features,), (features, 1), (1, features)])
    return x_kind if features == 1 else weight_kind, weight_kind if rows == 1 else x_kind


def _scale_kind(whose: str, scale: Any, row_shapes: list[tuple[int, ...]]) -> str:
    name = f"The scale of {whose}"
    if not hasattr(scale, "dtype") or type_name(scale.dtype) != "f32":
        raise InputError(f"{name} must be a float32 array, got {getattr(scale, 'dtype', type(scale).__name__)}.")
    if math.prod(scale.shape) == 1:
        return "tensor"
    if tuple(scale.shape) not in row_shapes:
        raise InputError(f"{name} has shape {tuple(scale.shape)}. It takes one number, or one a row: {row_shapes[0]}.")
    return "row"
