"""A library's calls as operators of PyTorch, for whenever it must see them: for gradients, and to compile or trace.

A kernel is launched on addresses, of which PyTorch learns nothing. An operator costs several microseconds more, so
plain inference goes without. Nothing here imports PyTorch: whoever passes a tensor has done that.
"""

import sys
from functools import cache
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gemmlab.errors import InputError
from gemmlab.gemm.problem import Problem, product_shape
from gemmlab.targets.tensors import activate

_named: "WeakValueDictionary[str, Any]" = WeakValueDictionary()
_numbers = count()


def new_name(owner: Any) -> str:
    """An operator's arguments cannot be objects of ours, so they are passed by name."""
    name = str(next(_numbers))
    _named[name] = owner
    return name


def named(name: str) -> Any:
    if (owner := _named.get(name)) is None:
        raise InputError("This graph calls a library that is not in this process. Compile or trace the model again.")
    return owner


def is_watched(*arrays: Any) -> bool:
    """Whether PyTorch must see a call on these arguments."""
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    tensor, records, core = torch.Tensor, torch.is_grad_enabled(), torch._C
    for each in arrays:
        if each is None:
            continue
        if type(each) is tensor or type(each) is torch.nn.Parameter:
            if records and each.requires_grad:
                return True
        elif isinstance(each, tensor):  # a subclass, which may have no memory
            return True
    return core._is_tracing() or core._len_torch_dispatch_stack() > 0 or is_transformed(torch)


def is_transformed(torch: Any) -> bool:
    """Under torch.func and forward-mode differentiation, only PyTorch's own operators have all the rules."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def wants_gradient(*tensors: Any) -> bool:
    return sys.modules["torch"].is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)


def matmul(library: str, x: Any, w: Any, out: Any) -> Any:
    torch, w = sys.modules["torch"], _tensor(w)
    if not torch.compiler.is_compiling() and not torch._C._is_tracing():
        product_shape(x, w)  # it refuses bad arguments
    if is_transformed(torch):
        return _stored(x @ w, out)
    register()
    return _stored(torch.ops.gemmlab.matmul(library, x, w), out)


def linear(library: str, x: Any, weight: Any, bias: Any, activation: Any, scales: Any, out: Any, fast: bool) -> Any:
    torch, weight, bias = sys.modules["torch"], _tensor(weight), _tensor(bias)
    if not torch.compiler.is_compiling() and not torch._C._is_tracing():
        Problem.linear(x, weight, bias, activation, scales, fast_accumulation=fast)  # it refuses bad arguments
    factors = (None, None) if scales is None else (_tensor(scales[0]), _tensor(scales[1]))
    differentiated = wants_gradient(x, weight, bias, *factors)
    if is_transformed(torch) or (differentiated and (scales is not None or x.dtype.itemsize == 1)):
        return _stored(_pytorchs_layer(x, weight, bias, activation, scales and factors), out)
    register()
    if differentiated:  # the activation's gradient needs the sums, which a fused kernel never stores
        sums = torch.ops.gemmlab.linear(library, x, weight, bias, None, None, None, fast)
        return _stored(activate(activation, sums), out)
    return _stored(torch.ops.gemmlab.linear(library, x, weight, bias, activation, *factors, fast), out)


def _tensor(array: Any) -> Any:
    return sys.modules["torch"].as_tensor(array) if isinstance(array, np.ndarray) else array


def _stored(result: Any, out: Any) -> Any:
    if out is None:
        return result
    if out.shape != result.shape or out.dtype != result.dtype:
        raise InputError(
            f"out has shape {tuple(out.shape)} and dtype {out.dtype}; "
            f"the result has {tuple(result.shape)} and {result.dtype}."
        )
    return out.copy_(result)


def _result_type(x: Any) -> Any:
    return sys.modules["torch"].bfloat16 if x.dtype.itemsize == 1 else x.dtype


def _pytorchs_layer(x: Any, weight: Any, bias: Any, activation: str | None, scales: Any) -> Any:
    torch = sys.modules["torch"]
    wide = torch.float64 if x.dtype == torch.float64 else torch.float32
    y = x.to(wide) @ weight.to(wide).T
    if scales:
        of_x, of_weight = scales
        y = y * of_x.reshape((*x.shape[:-1], 1) if of_x.numel() > 1 else ()) * of_weight.reshape(-1)
    return activate(activation, y if bias is None else y + bias).to(_result_type(x))


def register() -> None:
    _definitions()


# What torch.compiler.assume_constant_result does: the compiler calls this function, and does not trace it.
register._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _definitions() -> Any:
    """The operators last as long as the object that is returned."""
    torch = sys.modules["torch"]
    definitions = torch.library.Library("gemmlab", "FRAGMENT")
    definitions.define("matmul(str library, Tensor x, Tensor w) -> Tensor")
    definitions.define(
        "linear(str library, Tensor x, Tensor weight, Tensor? bias, str? activation, "
        "Tensor? scale_x, Tensor? scale_weight, bool fast_accumulation) -> Tensor"
    )
    for name, run, fake, backward in (
        ("matmul", _run_matmul, _fake_matmul, _matmul_backward),
        ("linear", _run_linear, _fake_linear, _linear_backward),
    ):
        definitions.impl(name, run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"gemmlab::{name}", fake, lib=definitions)
        torch.library.register_autograd(f"gemmlab::{name}", backward, setup_context=_save, lib=definitions)
    return definitions


def _run_matmul(library: str, x: Any, w: Any) -> Any:
    return named(library)._matmul(x, w, None)


def _run_linear(
    library: str, x: Any, weight: Any, bias: Any, activation: str | None, of_x: Any, of_weight: Any, fast: bool
) -> Any:
    scales = None if of_x is None else (of_x, of_weight)
    return named(library)._linear(x, weight, bias, activation, scales, None, fast)


def _fake_matmul(library: str, x: Any, w: Any) -> Any:
    batch = sys.modules["torch"].broadcast_shapes(x.shape[:-2], w.shape[:-2])
    return x.new_empty((*batch, *x.shape[-2:-1], *(w.shape[-1:] if w.ndim > 1 else ())), dtype=_result_type(x))


def _fake_linear(library: str, x: Any, weight: Any, bias: Any, activation: str | None, *_: Any) -> Any:
    features = weight.shape[0] // 2 if activation == "swiglu" else weight.shape[0]
    return x.new_empty((*x.shape[:-1], features), dtype=_result_type(x))


# Gradients are PyTorch's own products, since their problems are not the tuned ones.


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[1:3])


def _matmul_backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    x, w = ctx.saved_tensors
    rows = x if x.ndim > 1 else x[None]
    columns, grad = (w, grad) if w.ndim > 1 else (w[:, None], grad[..., None])
    grad = grad if x.ndim > 1 else grad.unsqueeze(-2)
    of_x = (grad @ columns.mT).sum_to_size(rows.shape).reshape(x.shape) if ctx.needs_input_grad[1] else None
    if not ctx.needs_input_grad[2]:
        return None, of_x, None
    if w.ndim <= 2:  # one product, where a batch of them would each need room for a whole gradient
        rows, grad = _stacked(rows), _stacked(grad)
    return None, of_x, (rows.mT @ grad).sum_to_size(columns.shape).reshape(w.shape)


def _linear_backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    """It is asked only of a layer that has no activation and no scales."""
    (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
    of_x = grad @ weight if wanted[1] else None
    of_weight = _stacked(grad).T @ _stacked(x) if wanted[2] else None
    of_bias = _stacked(grad).sum(0) if len(wanted) > 3 and wanted[3] else None
    return None, of_x, of_weight, of_bias, None, None, None, None


def _stacked(tensor: Any) -> Any:
    return tensor.unsqueeze(0).flatten(0, -2)
