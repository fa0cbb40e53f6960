"""The peers of NVIDIA kernels: what PyTorch runs for the same problem, on the harness's own operands."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from gemmlab.gemm.dtypes import is_fp8
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.targets.cuda.memory import GpuMatrix
from gemmlab.targets.tensors import activate

Peer = Callable[[Any, Any, Any], Any]  # (x, w, out) queues `x @ w`, which is the problem's Dᵀ = op(B)ᵀ·op(A)ᵀ


def transposed_tensor(view: GpuMatrix, ordinal: int) -> Any:
    torch, size = sys.modules["torch"], view.dtype.bytes
    interface = {
        "shape": view.shape,
        "typestr": "|u1" if size == 1 else f"<f{size}",
        "data": (view.address, False),
        "strides": tuple(size * stride for stride in view.strides),
        "version": 2,
    }
    tensor = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=f"cuda:{ordinal}")
    return tensor.view(getattr(torch, view.dtype.numpy_name)).mT.squeeze(0)


def peers(problem: Problem, vectors: Mapping[str, Any]) -> dict[str, Peer]:
    """There is none for a layer that PyTorch has no call for."""
    epilogue, fp8 = Epilogue.of(problem), is_fp8(problem.dtype)
    if not epilogue and not fp8:
        return {"cuBLAS": partial(_product, problem)}
    if problem.batch > 1 or problem.beta or bool(epilogue.scale_a) != fp8:
        return {}
    return {"PyTorch": partial(_layer, epilogue, vectors)}


def _product(problem: Problem, x: Any, w: Any, out: Any) -> None:
    if problem.beta:
        (out.addmm_ if problem.batch == 1 else out.baddbmm_)(x, w, beta=problem.beta)
    else:
        sys.modules["torch"].matmul(x, w, out=out)


def _layer(epilogue: Epilogue, vectors: Mapping[str, Any], x: Any, w: Any, out: Any) -> Any:
    """The product and then the activation, or both at once where cuBLASLt has them."""
    torch, bias = sys.modules["torch"], vectors.get("bias")
    if epilogue.scale_a:
        scales = vectors["scale_b"][:, None], vectors["scale_a"][None]
        y = torch._scaled_mm(x, w, *scales, bias, out_dtype=out.dtype, use_fast_accum=epilogue.fast_accumulation)
    elif epilogue.bias and epilogue.activation in ("relu", "gelu"):
        return torch._addmm_activation(bias, x, w, use_gelu=epilogue.activation == "gelu")
    else:
        y = torch.nn.functional.linear(x, w.T, bias)
    return activate(epilogue.activation, y)
