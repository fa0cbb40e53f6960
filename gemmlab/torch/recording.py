"""What a model asks of its linear layers."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from gemmlab.errors import InputError
from gemmlab.gemm.dtypes import type_name
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.workload import Workload
from gemmlab.torch import fusion, layers


def require_model(model: Any) -> None:
    if not isinstance(model, nn.Module):
        hint = " For a pipeline, pass its .model." if isinstance(getattr(model, "model", None), nn.Module) else ""
        raise InputError(f"model must be a torch.nn.Module, got {type(model).__name__}.{hint}")


def layer_problem(layer: Any, tokens: int, activation: str | None, *, pack: bool = False) -> Problem:
    """In the type that autocast, if it is on, gives the layer."""
    weight = layers.weight_of(layer)
    x = torch.empty(tokens, weight.shape[1], dtype=weight.dtype, device="meta")
    bias = None if layer.bias is None else x.new_empty(weight.shape[0])
    problem = Problem.linear(x, weight, bias, activation, packed=pack and weight.is_cpu and not weight.is_inference())
    return replace(problem, dtype=type_name(layers.computing_type(weight)))


def workload(model: nn.Module, inputs: Any, *, pack: bool = False) -> Workload:
    """The problems that the model's linear layers solve for these inputs, weighted by their numbers of calls.

    `inputs` is a list with an entry for each pass: a tensor, a tuple of arguments or a dict of them. With `pack`, the
    problems are those of `accelerate(..., pack=True)`. The model runs in eval mode, and is left as it was.
    """
    require_model(model)
    fusions = filter(None, map(fusion.find, model.modules()))
    activations = {layer: name for found in fusions for layer, name in found.activations.items()}
    calls = Counter[Problem]()

    def record(layer: nn.Module, arguments: Any, y: torch.Tensor) -> None:
        if not y.is_nested and y.numel():
            calls[layer_problem(layer, y.numel() // y.shape[-1], activations.get(layer), pack=pack)] += 1

    with ExitStack() as undo, torch.no_grad(), torch.compiler.set_stance("force_eager"):
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
            if layers.is_runnable(module):
                undo.enter_context(module.register_forward_hook(record, prepend=True))
        for arguments in inputs if isinstance(inputs, list) else [inputs]:
            _call(model, arguments)
    if not calls:
        raise InputError(
            f"These inputs called no nn.Linear or Conv1D of this {type(model).__name__}, so there is nothing to tune. "
            "inputs is a list of one or more tensors, tuples of arguments or dicts of them."
        )
    return Workload(type(model).__name__, calls, weights=calls.values())


def _call(model: nn.Module, arguments: Any) -> None:
    if isinstance(arguments, Mapping):
        model(**arguments)
    elif isinstance(arguments, tuple):
        model(*arguments)
    elif isinstance(arguments, torch.Tensor):
        model(arguments)
    else:
        raise InputError(
            f"Each input is a tensor, a tuple of arguments or a dict of them, and one is a {type(arguments).__name__}."
        )
