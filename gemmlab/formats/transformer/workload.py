"""A model's linear layers as a workload."""

from collections.abc import Iterable
from typing import Any

from gemmlab.checks import checked_counts
from gemmlab.errors import InputError
from gemmlab.formats.transformer.config import read_model
from gemmlab.formats.transformer.layers import linear_layers
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.workload import Workload


def transformer_workload(
    config: Any, tokens: int | Iterable[int], *, name: str | None = None, fused: bool = False
) -> Workload:
    """The linear layers at each token count, weighted by their calls in one pass. `config` is a file or its dict.

    `fused` joins Q, K and V, and a gated MLP's gate and up projections, as serving engines do.
    """
    counts = checked_counts("tokens", tokens)
    if not counts:
        raise InputError("tokens needs at least one count, such as [1, 512].")
    model = read_model(config, fused=fused)
    layers = list(linear_layers(model))
    problems, weights = [], []
    for count in counts:
        for layer in layers:
            # With even routing, each expert that is used sees the same share of the tokens.
            routed = count * layer.active
            used = min(layer.experts, routed)
            # X[rows, inputs] · W[outputs, inputs]ᵀ is row-major; column-major, that is TN with m and n swapped.
            sizes = layer.outputs, -(-routed // used), layer.inputs
            problems.append(Problem(*sizes, dtype=model.dtype, trans=layer.trans))
            weights.append(used)
    family = model.family or "transformer"
    source = f"{family} config at {', '.join(map(str, counts))} tokens{', fused' if fused else ''}"
    return Workload(name or family, problems, weights=weights, tags="transformer", source=source)
