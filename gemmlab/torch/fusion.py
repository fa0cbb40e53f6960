"""Fusing an activation into the layer before it.

Only the parent knows that nothing else reads the layer's result, so it is the parent's forward that changes. The layer
itself, called from anywhere else, still gives its plain result.
"""

import dis
import inspect
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from gemmlab.targets.tensors import activate
from gemmlab.torch import layers
from gemmlab.torch.classes import original_class

_GELUS = {"none": "gelu_erf", "tanh": "gelu"}  # by PyTorch's `approximate`
_FUNCTIONS = {functional.relu: "relu", torch.relu: "relu", "relu": "relu", functional.silu: "silu"}
_MODULES = {nn.ReLU: "relu", nn.SiLU: "silu"}
_OF_TRANSFORMERS = {
    "GELUActivation": "gelu_erf",
    "GELUTanh": "gelu",
    "PytorchGELUTanh": "gelu",
    "NewGELUActivation": "gelu",
    "FastGELUActivation": "gelu",
    "AccurateGELUActivation": "gelu",
    "SiLUActivation": "silu",
}


class Fusion(NamedTuple):
    forward: Callable[..., Any]  # the parent's new one
    activations: dict[nn.Module, str]  # of each layer


def activation_of(module: Any) -> str | None:
    """Our name for what a module computes, if it is an activation that kernels have."""
    kind = type(module)
    if kind is nn.GELU:
        return _GELUS.get(module.approximate)
    if kind.__module__ == "transformers.activations":
        return _OF_TRANSFORMERS.get(kind.__name__)
    return _MODULES.get(kind)


def _is_observed(module: nn.Module) -> bool:
    """Whether a call of it does more than its class's forward."""
    return layers.has_hooks(module) or "forward" in module.__dict__


def activated(layer: Any, activation: Any, x: Tensor) -> Tensor:
    """`activation(layer(x))`, for a module or a name. Hooks and children may have changed since the model was read."""
    if isinstance(activation, str):
        name: str | None = activation
    else:
        name = activation_of(activation)
        name = None if name and _is_observed(activation) else name
    if name and layers.is_accelerated(layer) and not _is_observed(layer):
        y = layers.run(layer, x, name)
        if y is not None:
            return y
    return activate(activation, layer(x)) if isinstance(activation, str) else activation(layer(x))


def find(parent: nn.Module) -> Fusion | None:
    """The activations that this module applies straight to its own layers' results."""
    children, kind = parent._modules, original_class(parent)
    runnable = {name: each for name, each in children.items() if each is not None and layers.is_runnable(each)}
    if not runnable or "forward" in vars(parent):
        return None
    if kind.forward is nn.Sequential.forward:
        pairs = [(runnable.get(name), activation_of(children[after])) for name, after in pairwise(children)]
        found = {layer: activation for layer, activation in pairs if layer is not None and activation}
        return Fusion(_sequential, found) if found else None
    kinds = tuple((name, name in runnable, activation_of(child)) for name, child in children.items())
    forward, names = _rewritten(kind.forward, kinds)
    return Fusion(forward, {runnable[name]: activation for name, activation in names.items()}) if names else None


def _sequential(self: nn.Sequential, input: Any) -> Any:
    modules, index = list(self), 0
    while index < len(modules):
        if index + 1 < len(modules) and layers.is_accelerated(modules[index]) and activation_of(modules[index + 1]):
            input = activated(modules[index], modules[index + 1], input)
            index += 2
        else:
            input = modules[index](input)
            index += 1
    return input


@cache
def _rewritten(forward: Any, children: tuple[tuple[str, bool, str | None], ...]) -> tuple[Any, dict[str, str]]:
    """`children` has each child's name, whether it is a layer, and which activation it is."""
    graph = _traced(forward, [name for name, *_ in children]) if _is_straight(forward) else None
    if graph is None:
        return forward, {}
    runnable, activations = {name for name, runs, _ in children if runs}, {name: kind for name, _, kind in children}
    fused: dict[str, str] = {}
    for node in list(graph.nodes):
        if node.op != "call_module" or node.target not in runnable or len(node.args) != 1 or len(node.users) != 1:
            continue
        (user,) = node.users
        name = activations[user.target] if user.op == "call_module" else _function_name(user)
        if name and user.args == (node,) and not node.kwargs:
            with graph.inserting_before(node):
                layer = graph.create_node("get_attr", node.target)
                activation = graph.create_node("get_attr", user.target) if user.op == "call_module" else name
                user.replace_all_uses_with(graph.call_function(activated, (layer, activation, *node.args)))
            graph.erase_node(user)
            graph.erase_node(node)
            fused[node.target] = name
    stand_in = {name: nn.Identity() for name, *_ in children}
    return type(fx.GraphModule(stand_in, graph)).forward, fused


def _function_name(node: fx.Node) -> str | None:
    if node.target is functional.gelu:
        return _GELUS.get(str(node.kwargs.get("approximate", "none")))
    return _FUNCTIONS.get(node.target)


def _is_straight(forward: Any) -> bool:
    """Whether one trace shows all that a function does: it has no branch, changes nothing, and calls only torch."""
    if not isinstance(forward, FunctionType) or forward.__closure__ or forward.__defaults__:
        return False
    kinds = [each.kind for each in inspect.signature(forward).parameters.values()]
    if kinds != [inspect.Parameter.POSITIONAL_OR_KEYWORD] * 2 or forward.__code__.co_exceptiontable:
        return False
    for step in dis.get_instructions(forward):
        changes = step.opname.startswith(("STORE_", "DELETE_")) and "_FAST" not in step.opname
        in_place = step.opname == "BINARY_OP" and step.argrepr.endswith("=")
        if (
            changes
            or in_place
            or step.opcode in dis.hasjrel
            or step.opname in ("IMPORT_NAME", "MAKE_FUNCTION", "IS_OP")
        ):
            return False
        if step.opname == "LOAD_GLOBAL" and not _is_torch(forward.__globals__.get(step.argval)):
            return False
    return True


def _is_torch(value: Any) -> bool:
    return isinstance(value, ModuleType) and value.__name__.partition(".")[0] in ("torch", "math")


def _traced(forward: FunctionType, children: list[str]) -> fx.Graph | None:
    """Its `self` has only the children, so a forward that reads a setting, such as `training`, is not traced."""
    graph = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)

    def call(name: str, *arguments: Any, **keywords: Any) -> fx.Proxy:
        return tracer.create_proxy("call_module", name, arguments, keywords)

    x = tracer.create_proxy("placeholder", forward.__code__.co_varnames[1], (), {})
    try:
        result = forward(SimpleNamespace(**{name: partial(call, name) for name in children}), x)
        graph.output(tracer.create_arg(result))
    except Exception:  # whatever it is, the forward does more than a trace can show
        return None
    return graph
