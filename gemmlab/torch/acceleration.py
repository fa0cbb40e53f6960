"""Deciding which of a model's layers go through a library, and sending them there."""

from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from statistics import geometric_mean
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn

from gemmlab.errors import InputError, UnsupportedError
from gemmlab.gemm.dtypes import DTYPES, type_name
from gemmlab.gemm.problem import Problem
from gemmlab.library import Library
from gemmlab.targets.tensors import activate
from gemmlab.text import with_progress
from gemmlab.torch import fusion, layers
from gemmlab.torch.classes import change, change_back, original_class
from gemmlab.torch.recording import layer_problem, require_model
from gemmlab.torch.timing import speed_ratio

USUAL_COUNTS = (1, 16, 128)  # of tokens, at which a layer is timed if the library has no tuned size for it
MOST_COUNTS = 4
TIMED_LAYERS = 8  # of one kind. Taking them in turn leaves their weights as cold as a forward pass does.
SLOWER = 0.97  # a ratio between this and 1 is within the noise of so short a timing
COLUMNS = ("layer", "in_features", "out_features", "runs_on", "activation", "packed_bytes", "speedup", "why")
OURS, THEIRS = "gemmlab", "PyTorch"


class Verdict(NamedTuple):
    runs_on: str
    why: str
    speedup: float | None = None


def accelerate(model: nn.Module, library: Library, pack: bool = False, *, force: bool = False) -> pd.DataFrame:
    """Send the model's nn.Linear and Conv1D layers through the library, in place. Returns a row for each layer.

    Each kind of layer is timed first, and stays PyTorch's where that is faster, unless you pass `force`.
    `pack` keeps a copy of each CPU weight in the kernels' own layout. That is faster, but a write through `.data` or
    NumPy cannot be noticed: call this again after one.
    """
    require_model(model)
    if not isinstance(library, Library):
        raise InputError(f"accelerate takes a library, got {type(library).__name__}. Use study.library().")
    restore(model)
    try:
        return _accelerate(model, library, bool(pack), bool(force))
    except BaseException:
        restore(model)
        raise


def restore(model: nn.Module) -> None:
    """Undo `accelerate`, and free the packed weights."""
    require_model(model)
    for module in model.modules():
        change_back(module)


def _accelerate(model: nn.Module, library: Library, pack: bool, force: bool) -> pd.DataFrame:
    named = {module: name for name, module in model.named_modules() if layers.is_layer(module)}
    fusions = {parent: found for parent in model.modules() if (found := fusion.find(parent))}
    activations = {layer: name for found in fusions.values() for layer, name in found.activations.items()}
    verdicts, kinds = dict[nn.Module, Verdict](), defaultdict[Any, list[nn.Module]](list)
    for layer in named:
        if why := layers.obstacle(layer) or _misplacement(layer, library):
            verdicts[layer] = Verdict(THEIRS, why)
        else:
            problem = layer_problem(layer, 1, activations.get(layer), pack=pack)
            kinds[problem, original_class(layer), layer.weight.device].append(layer)
    for alike in with_progress(kinds.values(), "Trying each kind of layer", len(kinds)):
        verdicts |= dict.fromkeys(alike, _route(alike, library, activations.get(alike[0]), pack, force))
    for parent, found in fusions.items():
        if any(map(layers.is_accelerated, found.activations)):
            change(parent, forward=found.forward)
    rows = [_row(name, layer, verdicts[layer], activations.get(layer)) for layer, name in named.items()]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"speedup": float})


def _misplacement(layer: Any, library: Library) -> str | None:
    device, target = layer.weight.device, library.target
    if device.type != target.tensor_device:
        return f"its weight is on {device}, and the library is for {target.device}"
    return None if layer.weight.numel() else "its weight is empty"


def _route(alike: list[Any], library: Library, activation: str | None, pack: bool, force: bool) -> Verdict:
    """Attach alike layers to the library, and leave them so unless it fails them or is slower at every token count."""
    first = alike[0]
    route = layers.Route(library, transposed=layers.is_conv1d(original_class(first)), pack=pack and first.weight.is_cpu)
    tuned = [each for each in library.winners if (each.m, each.k) == layers.weight_of(first).shape and each.n]
    for layer in alike:
        layers.attach(layer, route)
    try:
        with torch.no_grad(), _autocast_as_tuned(first, tuned, route):
            verdict = _try(alike, route, activation, _counts(tuned), force)
    except UnsupportedError as error:
        verdict = Verdict(THEIRS, str(error))
    if verdict.runs_on == THEIRS:
        for layer in alike:
            change_back(layer)
    return verdict


def _autocast_as_tuned(layer: Any, tuned: list[Problem], route: layers.Route) -> AbstractContextManager[Any]:
    """An f32 layer whose size was tuned in 16 bits is meant to run under autocast."""
    halves = [each.dtype for each in tuned if each.dtype in ("bf16", "f16")]
    if halves and layers.computing_type(layer.weight) == torch.float32 and "f32" not in route.dtypes:
        dtype = getattr(torch, DTYPES[halves[0]].numpy_name)
        return torch.autocast(layer.weight.device.type, dtype, cache_enabled=False)
    return nullcontext()


def _counts(tuned: list[Problem]) -> list[int]:
    """One token is always timed: it is the commonest count, and PyTorch has a matrix-vector product for it."""
    counts = sorted({problem.n for problem in tuned}) or list(USUAL_COUNTS)
    return sorted({1} | {counts[round(step * (len(counts) - 1) / (MOST_COUNTS - 1))] for step in range(MOST_COUNTS)})


def _try(alike: list[Any], route: layers.Route, activation: str | None, counts: list[int], force: bool) -> Verdict:
    first, library = alike[0], route.library.with_threads(torch.get_num_threads())
    problems = [layer_problem(first, tokens, activation, pack=route.pack) for tokens in counts]
    library.target.require(problems[0])
    library.target.require_device()
    library.warm_up(problems, timed=not force)
    inputs = {tokens: _random_input(first, tokens) for tokens in counts}
    for layer, x in [*((first, x) for x in inputs.values()), *((layer, inputs[counts[0]]) for layer in alike[1:])]:
        if (y := layers.run(layer, x, activation)) is None:  # this packs the weights, too
            return Verdict(THEIRS, "its kernel cannot use the weight or the bias where they lie")
        if layer is first and not _agrees(y, _theirs(layer, x, activation)):
            return Verdict(THEIRS, f"on {len(x):,} random tokens, its kernel's result differs from PyTorch's")
    if force:
        return Verdict(OURS, "force=True")
    timed = alike[:TIMED_LAYERS]
    ratios = {tokens: _race(timed, x, activation) for tokens, x in inputs.items()}
    route.limit({tokens: ratio >= SLOWER for tokens, ratio in ratios.items()})
    return _judged(ratios)


def _random_input(layer: Any, tokens: int) -> Tensor:
    """PyTorch's own random numbers are left as they were."""
    weight = layers.weight_of(layer)
    return torch.randn(tokens, weight.shape[1], generator=torch.Generator().manual_seed(0), device="cpu").to(weight)


def _theirs(layer: Any, x: Tensor, activation: str | None) -> Tensor:
    return activate(activation, layer.original_class.forward(layer, x))


def _agrees(found: Tensor, expected: Tensor) -> bool:
    """To half of the type's digits, which any order of summing keeps."""
    allowed = DTYPES[type_name(found.dtype)].roundoff ** 0.5 * float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(found, expected, rtol=0, atol=allowed, equal_nan=True)


def _race(timed: list[Any], x: Tensor, activation: str | None) -> float:
    def ours() -> None:
        for layer in timed:
            layers.run(layer, x, activation)

    def theirs() -> None:
        for layer in timed:
            _theirs(layer, x, activation)

    return speed_ratio(ours, theirs, x.device)


def _judged(ratios: dict[int, float]) -> Verdict:
    timings = ", ".join(f"{ratio:.2f}× at {tokens:,}" for tokens, ratio in ratios.items()) + " tokens"
    lost = [f"{tokens:,}" for tokens, ratio in ratios.items() if ratio < SLOWER]
    speedup = geometric_mean(ratios.values())
    if len(lost) == len(ratios):
        return Verdict(THEIRS, f"slower: {timings}", speedup)
    if lost:
        return Verdict(OURS, f"{timings}, so PyTorch keeps the counts near {' and '.join(lost)}", speedup)
    return Verdict(OURS, timings, speedup)


def _row(name: str, layer: Any, verdict: Verdict, activation: str | None) -> tuple[Any, ...]:
    features = (layer.in_features, layer.out_features) if isinstance(layer, nn.Linear) else layer.weight.shape
    if verdict.runs_on == THEIRS:
        return name, *features, THEIRS, None, 0, verdict.speedup, verdict.why
    state, why = layer._gemmlab, verdict.why
    if state.route.pack and state.packed is None:
        why += "; not packed, since no write to a weight that was made in inference mode can be noticed"
    packed_bytes = 0 if state.packed is None else state.packed.nbytes
    return name, *features, OURS, activation, packed_bytes, verdict.speedup, why
