"""An accelerated layer: each call goes to a kernel if it can, and to PyTorch if it cannot."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module

from gemmlab.errors import UnsupportedError
from gemmlab.gemm.dtypes import type_name
from gemmlab.gemm.operands import Matrix
from gemmlab.gemm.problem import Problem
from gemmlab.library import Library
from gemmlab.library.operators import named, new_name, wants_gradient
from gemmlab.library.shortcuts import Shortcuts, allocator
from gemmlab.targets.kernel import Start
from gemmlab.targets.tensors import activate
from gemmlab.torch.classes import STATE, change, original_class

CONV1D = "transformers.pytorch_utils", "Conv1D"
_PLAIN = {Tensor, nn.Parameter}

# Every call asks these, and finding one by its full name takes as long as asking it.
_is_compiling, _is_tracing = torch.compiler.is_dynamo_compiling, torch._C._is_tracing
_modes, _transforms = torch._C._len_torch_dispatch_stack, torch._C._are_functorch_transforms_active
_any_autocast, _forward_ad = torch._C._is_any_autocast_enabled, torch.autograd.forward_ad
_records_gradients, _threads = torch.is_grad_enabled, torch.get_num_threads


def is_conv1d(kind: type) -> bool:
    """It is a linear layer whose weight is stored [in, out]."""
    return (kind.__module__, kind.__name__) == CONV1D


def is_layer(module: nn.Module) -> bool:
    return any(kind is nn.Linear or is_conv1d(kind) for kind in type(module).__mro__)


def obstacle(layer: nn.Module) -> str | None:
    """Why no library could run this layer."""
    kind, parameters = original_class(layer), layer._parameters
    if kind is not nn.Linear and not is_conv1d(kind):
        return f"{kind.__name__} is a subclass, which may compute something else, or be read and never called"
    if "forward" in vars(layer):
        return "another tool has replaced its forward"
    if "bias" not in parameters or parameters.get("weight") is None:
        return "its weight or bias is computed, and is no parameter"
    if any(
        type(each) not in _PLAIN or each.layout != torch.strided for each in parameters.values() if each is not None
    ):
        return "its weight is not a plain, dense tensor"
    return None


def is_runnable(module: nn.Module) -> bool:
    return is_layer(module) and not obstacle(module)


def is_accelerated(module: Any) -> bool:
    return getattr(type(module), "forward", None) is _forward


def weight_of(layer: Any) -> Tensor:
    """As [out, in]."""
    return layer.weight.T if is_conv1d(original_class(layer)) else layer.weight


def computing_type(tensor: Tensor) -> torch.dtype:
    """The type in which PyTorch would now multiply this tensor."""
    device = tensor.device.type
    casts = device in ("cpu", "cuda") and tensor.is_floating_point() and tensor.dtype != torch.float64
    return torch.get_autocast_dtype(device) if casts and torch.is_autocast_enabled(device) else tensor.dtype


class Call(NamedTuple):
    """What is kept for one layout of x and the parameters."""

    start: Start
    empty: Callable[[], Tensor]  # makes the result
    packed: Problem | None  # the problem with one token, if the kernel reads a packed weight


class Route:
    """The way from alike layers to a library. They share it, so each token count is prepared once for all of them."""

    def __init__(self, library: Library, *, transposed: bool, pack: bool) -> None:
        self.library, self.transposed, self.pack = library, transposed, pack
        self.device, self.dtypes = library.target.tensor_device, tuple(getattr(library.target, "dtypes", ()))
        self.name, self.shortcuts, self.layers = new_name(self), Shortcuts(), WeakSet[nn.Module]()
        self.wins: dict[int, bool] = {}  # whether the library was faster, at each token count that was timed

    def takes(self, tokens: int) -> bool:
        """The nearest count that was timed decides."""
        return not self.wins or self.wins[min(self.wins, key=lambda timed: abs(math.log(timed / tokens)))]

    def limit(self, wins: dict[int, bool]) -> None:
        self.wins, self.shortcuts = wins, Shortcuts()

    def problem(self, x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, *, pack: bool) -> Problem:
        return Problem.linear(x, weight.T if self.transposed else weight, bias, activation, packed=pack)

    def prepare(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, pack: bool
    ) -> Call | None:
        """None where PyTorch is to run the layer, which includes saying what is wrong with its arguments."""
        matrix = weight.T if self.transposed and weight.ndim == 2 else weight
        tensors = [each for each in (x, weight, bias) if each is not None]
        if any((each.device, each.dtype) != (x.device, x.dtype) or not each.numel() for each in tensors):
            return None
        if x.device.type != self.device or weight.ndim != 2 or x.shape[-1:] != matrix.shape[1:]:
            return None
        if bias is not None and (bias.shape != matrix.shape[:1] or not bias.is_contiguous()):
            return None
        problem = self.problem(x, weight, bias, activation, pack=pack)
        if not self.takes(problem.n) or not (pack or Matrix.of(problem, "a").fits(matrix)):
            return None
        try:
            start = self.library.with_threads(_threads()).kernel(problem).starter(x)
        except UnsupportedError:
            return None
        packed = self.problem(x.new_empty(problem.k), weight, None, None, pack=True) if pack else None
        return start and Call(start, allocator(x, (*x.shape[:-1], problem.m), x.dtype), packed)


class State:
    """A layer's own part: its route, and its packed weight if it has one."""

    def __init__(self, route: Route, layer: nn.Module | None) -> None:
        self.route = route
        self.release()
        if layer is not None:
            route.layers.add(layer)

    def release(self) -> None:
        self.weight: Tensor | None = None
        self.stamp: Any = None
        self.packed: Any = None
        self.storage: Any = None
        self.address = 0

    def repack(self, weight: Tensor, stamp: Any, problem: Problem) -> None:
        matrix, target = weight.detach().numpy(), self.route.library.target
        self.release()
        self.packed = target.pack(problem, matrix.T if self.route.transposed else matrix)  # type: ignore[attr-defined]
        # While the storage is held, no other can be given its address.
        self.address, self.storage = self.packed.ctypes.data, weight.untyped_storage()
        self.weight, self.stamp = weight, stamp

    def __deepcopy__(self, memo: dict[int, Any]) -> "State":
        """The copy of a layer packs its own weight when it is first called."""
        twins = (memo.get(id(layer)) for layer in self.route.layers if vars(layer).get(STATE) is self)
        return State(self.route, next(twins, None))


def attach(layer: nn.Module, route: Route) -> None:
    vars(layer)[STATE] = State(route, layer)
    change(layer, forward=_forward, __call__=_call)


def has_hooks(module: nn.Module) -> bool:
    """Those that a forward pass runs."""
    own = module._forward_hooks or module._forward_pre_hooks
    return bool(own or every_module._global_forward_hooks or every_module._global_forward_pre_hooks)


def _call(self: Any, *arguments: Any, **keywords: Any) -> Tensor:
    """Plain inference goes straight to `forward`: nn.Module's own way there takes as long as a small product."""
    plain = not (_is_compiling() or _records_gradients() or keywords) and len(arguments) == 1
    if plain and type(arguments[0]) is Tensor and not has_hooks(self):
        return self.forward(arguments[0])
    return nn.Module.__call__(self, *arguments, **keywords)


def _forward(self: Any, *arguments: Any, **keywords: Any) -> Tensor:
    if len(arguments) == 1 and not keywords and (y := run(self, arguments[0], None)) is not None:
        return y
    return self.original_class.forward(self, *arguments, **keywords)


def run(layer: Any, x: Any, activation: str | None) -> Tensor | None:
    """The layer's result and then the activation's, from one kernel. It is None where PyTorch must do the work."""
    parameters = layer._parameters
    try:
        state, weight, bias = layer._gemmlab, parameters["weight"], parameters["bias"]
    except (AttributeError, KeyError):  # another tool has since taken the layer over
        return None
    if _is_compiling():
        return _compiled(state.route, x, weight, bias, activation)
    if type(x) not in _PLAIN or type(weight) not in _PLAIN or (bias is not None and type(bias) not in _PLAIN):
        return None
    if _records_gradients() and wants_gradient(x, weight, bias):
        state.release()  # an optimiser is about to change the weight, and some do so unseen
        return None
    if _is_tracing() or _modes() or _transforms() or _forward_ad._current_level >= 0:
        return None
    if _any_autocast():
        if not _suits(state.route, x, weight):
            return None
        x, weight, bias = _cast(x, weight, bias)
    return _launch(state.route, state, x, weight, bias, activation)


def _suits(route: Route, x: Tensor, weight: Tensor) -> bool:
    dtype = computing_type(x)
    return x.device.type == route.device and dtype == computing_type(weight) and type_name(dtype) in route.dtypes


def _cast(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    dtype = computing_type(x)
    return x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)


def _launch(route: Route, state: Any, x: Tensor, weight: Tensor, bias: Any, activation: str | None) -> Tensor | None:
    # A weight that was made in inference mode has no version, so no write to it would be noticed.
    pack = route.pack and state is not None and not weight.is_inference()
    try:
        x = x.contiguous()
        layout = weight.shape, weight.stride(), weight.dtype, weight.device
        of_bias = bias is not None and (bias.shape, bias.stride(), bias.dtype, bias.device)
        key = x.shape, x.dtype, x.device, layout, of_bias, activation, pack, _threads()
    except RuntimeError:  # a sparse or nested tensor
        return None
    if (call := route.shortcuts.by_layouts.get(key, False)) is False:
        route.shortcuts.remember(key, call := route.prepare(x, weight, bias, activation, pack))
    if call is None:
        if pack and state.stamp and state.stamp[2] != layout:  # the layer has been moved or converted
            state.release()
        return None
    (start, empty, packed), a = call, weight.data_ptr()
    if pack:
        if (stamp := (weight._version, a, layout)) != state.stamp or weight is not state.weight:
            state.repack(weight, stamp, packed)
        a, _alive = state.address, state.packed  # another thread may release it during the launch
    y = empty()
    if bias is None:
        return y if start(a, x.data_ptr(), y.data_ptr()) else None
    return y if start(a, x.data_ptr(), y.data_ptr(), bias.data_ptr()) else None


# Under torch.compile the launch is an operator. It chooses the kernel itself, so one graph serves every token count.


def _compiled(route: Route, x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None) -> Tensor | None:
    """An exported program must run in other processes, so it gets PyTorch's layer."""
    # Some releases of PyTorch, 2.11 among them, compile is_exporting() to True, so its flag is read.
    if torch.compiler._is_exporting_flag or wants_gradient(x, weight, bias) or _transforms():
        return None
    if type(x) not in _PLAIN or type(weight) not in _PLAIN or not _suits(route, x, weight):
        return None
    return torch.ops.gemmlab.layer(route.name, *_cast(x, weight, bias), activation, route.transposed)


def _operator(name: str, x: Tensor, weight: Tensor, bias: Any, activation: str | None, transposed: bool) -> Tensor:
    route: Route = named(name)
    owners = (layer for layer in route.layers if layer._parameters.get("weight") is weight and STATE in vars(layer))
    owner = next(owners, None) if route.pack else None
    y = _launch(route, None if owner is None else owner._gemmlab, x, weight, bias, activation)
    if y is None:
        return activate(activation, nn.functional.linear(x, weight.T if transposed else weight, bias)).contiguous()
    return y


def _fake(name: str, x: Tensor, weight: Tensor, bias: Any, activation: str | None, transposed: bool) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[1 if transposed else 0]))


_definitions = torch.library.Library("gemmlab", "FRAGMENT")
_definitions.define(
    "layer(str route, Tensor x, Tensor weight, Tensor? bias, str? activation, bool transposed) -> Tensor"
)
_definitions.impl("layer", _operator, "CompositeExplicitAutograd")
torch.library.register_fake("gemmlab::layer", _fake, lib=_definitions)
