"""The linear layers of a language model. Each block mixes tokens, by attention or a recurrence, and has an MLP."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from gemmlab.formats.transformer.config import MAX_LAYERS, Model


class Linear(NamedTuple):
    inputs: int
    outputs: int
    experts: int = 1  # copies of it
    active: int = 1  # those that one token goes through
    trans: str = "TN"


Widths = list[tuple[int, ...]]  # the first fields of each Linear


def linear_layers(model: Model) -> Iterator[Linear]:
    hidden, trans = model.size("hidden_size"), "NN" if "transposed" in model else "TN"
    embedding = model.size("word_embed_proj_dim", hidden)
    outer: Widths = [(embedding, hidden), (hidden, embedding)] if embedding != hidden else []
    for block in _blocks(model):
        yield from (Linear(*widths)._replace(trans=trans) for widths in block)  # type: ignore[arg-type]
    if per_layer := model.size("hidden_size_per_layer_input", 0):
        outer.append((hidden, model.size("num_hidden_layers") * per_layer))
    if "predicts_tokens" in model and (vocabulary := model.size("vocab_size", 0)):
        if "dense_head" in model:
            outer.append((hidden, hidden))
        outer.append((embedding, vocabulary))
    yield from (Linear(inputs, outputs) for inputs, outputs in outer)


def _blocks(model: Model) -> Iterator[Widths]:
    if "single_parts" in model:  # a block is a mixer or an MLP, and never both
        parts = model.kinds("layer_types", _PARTS) or model.kinds("hybrid_override_pattern", _PARTS)
        yield from (part(model) for part in parts or map(_PARTS.__getitem__, "ME*-"))
        return
    if (layers := model.size("num_hidden_layers")) > MAX_LAYERS:
        raise model.error(f"num_hidden_layers is above the limit of {MAX_LAYERS:,}.")
    other = next((mixer for trait, mixer in _MIXERS.items() if trait in model), None)
    if "gemma4" in model:
        words = ["sliding_attention"]
    else:
        words = ["conv"] if other is _short_convolution else ["linear_attention", "mamba"]
    kinds = dict.fromkeys(("full_attention", "attention"), True) | dict.fromkeys(words, False)
    attends = _chosen(model, layers, "layer_types", kinds, _ATTENTION_RULES)
    routes = _chosen(model, layers, "mlp_layer_types", {"dense": False, "sparse": True}, _EXPERT_RULES)
    indexes = model.kinds("indexer_types", _INDEXES) or model.kinds("index_topk_pattern", _INDEXES)
    attention = _latent_attention if model.keys.get("kv_lora_rank") else _attention
    for at in range(layers):
        if "gemma4" in model:
            yield _gemma4_block(model, at, attends[at] or at == layers - 1)
            continue
        if other is None or "parallel_mixers" in model or (attends[at] and "no_attention" not in model):
            yield attention(model)
        if other and ("parallel_mixers" in model or "no_attention" in model or not attends[at]):
            yield other(model)
        if model.keys.get("index_head_dim") and (indexes[at] if indexes else _has_indexer(model, at)):
            yield _indexer(model)
        if "no_attention" not in model:
            sparse = routes[at] and _has_experts(model)
            yield _experts(model) if sparse else [] if "shared_if_no_experts" in model else _dense(model)
            yield _shared(model) if sparse or "shared_if_no_experts" in model else []


# Which layers attend, and which have experts. A list in the config says so, or else every rule whose key is set.

Rule = Callable[[Model, str, int], bool]


def _every(model: Model, key: str, at: int) -> bool:
    return (at + 1) % model.size(key) == 0


def _periodic(model: Model, key: str, at: int) -> bool:
    return at % model.size(key) == model.size(key.replace("period", "offset"), 0)


def _listed(model: Model, key: str, at: int) -> bool:
    return at in (model.indices(key) or ())


_INDEXES = {"full": True, "F": True, "shared": False, "S": False}
_ATTENTION_RULES: dict[str, Rule] = {
    "full_attention_interval": _every, "attn_layer_period": _periodic,
    "attn_layer_indices": _listed, "full_attn_idxs": _listed,
}  # fmt: skip
_EXPERT_RULES: dict[str, Rule] = {
    "decoder_sparse_step": _every, "expert_layer_period": _periodic, "moe_layers": _listed,
    "interleave_moe_layer_step": lambda model, key, at: model.keys["moe_layers"] is not None or _every(model, key, at),
    "mlp_only_layers": lambda model, key, at: not _listed(model, key, at),
    "first_k_dense_replace": lambda model, key, at: at >= model.size(key, 0),
    "moe_layer_end_index": lambda model, key, at: model.keys[key] == -1 or at <= model.size(key, 0),
    "moe_layer_freq": lambda model, key, at: at % model.size(key) == 0,
}  # fmt: skip


def _chosen(model: Model, layers: int, key: str, words: Mapping[str, bool], rules: Mapping[str, Rule]) -> list[bool]:
    given = {name: rule for name, rule in rules.items() if model.keys.get(name) is not None}
    if (listed := model.kinds(key, words)) is not None:
        return listed
    if key == "layer_types" and not given and "attention_if_listed" in model:
        return [False] * layers
    return [all(rule(model, name, at) for name, rule in given.items()) for at in range(layers)]


def _has_experts(model: Model) -> bool:
    if "dense_if_one_expert" in model:
        return model.size("num_experts", 0) > 1
    return bool(model.size("num_experts", 0)) if "optional_experts" in model else "num_experts" in model.keys


def _has_indexer(model: Model, at: int) -> bool:
    return max(at - model.size("index_skip_topk_offset", 0) + 1, 0) % model.size("index_topk_freq", 1) == 0


# Mixers


def _heads(model: Model) -> tuple[int, int, int]:
    """The number of query heads and of key heads, and their width."""
    heads = model.size("num_attention_heads")
    if "multi_query" in model.keys and not model.switch("new_decoder_architecture"):
        keys = 1 if model.switch("multi_query") else heads
    else:
        keys = model.size("num_key_value_heads", heads)
    if "head_dim" not in model.keys and model.size("hidden_size") % heads:
        raise model.error(f"hidden_size must be a multiple of num_attention_heads, which is {heads}.")
    return heads, keys, model.size("head_dim", max(model.size("hidden_size") // heads, 1))


def _attention(model: Model, *, kept: int = 3) -> Widths:
    """`kept` counts the projections of Q, K and V that the layer has of its own."""
    hidden, (heads, keys, width) = model.size("hidden_size"), _heads(model)
    inner = heads * width
    outputs = [inner * (2 if "gated_query" in model else 1), keys * width, keys * width][:kept]
    outputs = [sum(outputs)] if "fused" in model or "one_qkv" in model else outputs
    if "attention_gate" in model:
        outputs.append(inner)
    return [*((hidden, each) for each in outputs), (hidden if "square_output" in model else inner, hidden)]


def _latent_attention(model: Model) -> Widths:
    hidden, heads, latent = map(model.size, ("hidden_size", "num_attention_heads", "kv_lora_rank"))
    plain, rotary = model.size("qk_nope_head_dim"), model.size("qk_rope_head_dim")
    value, rank = model.size("v_head_dim", hidden // heads), model.size("q_lora_rank", 0)
    queries = heads * (plain + rotary)
    query: Widths = [(hidden, rank), (rank, queries)] if rank else [(hidden, queries)]
    return [*query, (hidden, latent + rotary), (latent, heads * (plain + value)), (heads * value, hidden)]


def _indexer(model: Model) -> Widths:
    """It chooses the tokens that sparse attention looks at."""
    hidden, heads, width = map(model.size, ("hidden_size", "index_n_heads", "index_head_dim"))
    return [(model.size("q_lora_rank"), heads * width), (hidden, width), (hidden, heads)]


def _delta_net(model: Model) -> Widths:
    hidden, heads = model.size("hidden_size"), model.size("linear_num_value_heads")
    keys = model.size("linear_num_key_heads") * model.size("linear_key_head_dim")
    values = heads * model.size("linear_value_head_dim")
    outputs = [2 * (keys + values), 2 * heads] if "one_qkvz" in model else [2 * keys + values, values, heads, heads]
    return [*((hidden, each) for each in outputs), (values, hidden)]


def _lightning(model: Model) -> Widths:
    hidden, (heads, _, width) = model.size("hidden_size"), _heads(model)
    return [(hidden, 3 * heads * width), (hidden, heads * width), (heads * width, hidden)]


def _short_convolution(model: Model) -> Widths:
    hidden = model.size("hidden_size")
    return [(hidden, 3 * hidden), (hidden, hidden)]


def _mamba(model: Model) -> Widths:
    hidden = model.size("hidden_size")
    inner = model.size("mamba_d_ssm", model.size("mamba_expand") * hidden)
    rank = model.size("mamba_dt_rank", -(-hidden // 16))
    return [(hidden, 2 * inner), (inner, rank + 2 * model.size("mamba_d_state")), (rank, inner), (inner, hidden)]


def _mamba2(model: Model) -> Widths:
    hidden, heads = model.size("hidden_size"), model.size("mamba_n_heads")
    inner = heads * model.size("mamba_head_dim", 0) or model.size("mamba_d_ssm", model.size("mamba_expand") * hidden)
    states = model.size("mamba_n_groups") * model.size("mamba_d_state")
    return [(hidden, 2 * inner + 2 * states + heads), (inner, hidden)]


_MIXERS = {
    "delta_net": _delta_net, "lightning": _lightning, "short_convolution": _short_convolution,
    "mamba": _mamba, "mamba2": _mamba2,
}  # fmt: skip


# MLPs


def _mlp(model: Model, hidden: int, inner: int, *routing: int, joined: bool = False) -> Widths:
    ups = [inner] if "ungated" in model else [2 * inner] if joined or "fused" in model else [inner, inner]
    return [*((hidden, each, *routing) for each in ups), (inner, hidden, *routing)]


def _dense(model: Model) -> Widths:
    hidden = model.size("hidden_size")
    fourfold = model.size("intermediate_multiple_size", 4) * hidden if "fourfold" in model else None
    inner = model.size("intermediate_size_mlp", 0) or model.size("intermediate_size", fourfold)
    if model.switch("block_auto_adjust_ff_dim"):
        inner, factor = 2 * inner // 3, model.keys["block_ffn_dim_multiplier"]
        if factor is not None:
            if type(factor) not in (int, float) or not 0 < factor < 2**20:
                raise model.error(f"block_ffn_dim_multiplier must be a number above zero, got {factor!r:.60}.")
            inner = -(-int(factor * inner) // model.size("block_multiple_of")) * model.size("block_multiple_of")
    return _mlp(model, hidden, inner, joined="one_gate_up" in model)


def _expert_width(model: Model) -> int:
    return model.size("moe_intermediate_size", 0) or model.size("intermediate_size")


def _experts(model: Model) -> Widths:
    hidden, experts, active = map(model.size, ("hidden_size", "num_experts", "num_experts_per_tok"))
    latent = model.size("moe_latent_size", 0)
    around: Widths = [(hidden, latent), (latent, hidden)] if latent else []
    routed = _mlp(model, latent or hidden, _expert_width(model), experts, active)
    return [(hidden, experts), *around, *routed]


def _shared(model: Model) -> Widths:
    """The experts that every token goes through, which are one wide MLP."""
    hidden, count = model.size("hidden_size"), model.size("n_shared_experts", 0)
    inner = model.size("shared_intermediate_size", 0) or (count and count * _expert_width(model))
    if "always_shared" in model and not inner:
        raise model.error("its type has a shared expert, so its count or width must be above zero.")
    mlp = _mlp(model, hidden, inner, joined="one_gate_up" in model) if inner else []
    return [*mlp, (hidden, 1)] if "shared_gate" in model else mlp


_PARTS: dict[str, Callable[[Model], Widths]] = {
    **dict.fromkeys(("M", "mamba", "linear_attention"), _mamba2),
    **dict.fromkeys(("*", "attention", "full_attention"), _attention),
    **dict.fromkeys(("E", "moe"), lambda model: _experts(model) + _shared(model)),
    **dict.fromkeys(("-", "mlp"), _dense),
}


def _gemma4_block(model: Model, at: int, full: bool) -> Widths:
    """Its global layers have heads of their own width, and its last layers use the keys and values of earlier ones."""
    hidden, same_kv = model.size("hidden_size"), full and model.switch("attention_k_eq_v")
    own = {"head_dim": model.keys["global_head_dim"]} if full else {}
    if same_kv and (heads := model.size("num_global_key_value_heads", 0)):
        own["num_key_value_heads"] = heads
    if (stated := model.keys["per_layer_config"]) != "auto":
        if not isinstance(stated := stated or {}, Mapping):
            raise model.error(f"per_layer_config must map layers to their keys, got {stated!r:.60}.")
        own = next((keys for layer, keys in stated.items() if str(layer).lstrip("0") == str(at or "")), {})
        if not isinstance(own, Mapping) or own.keys() - {"head_dim", "num_key_value_heads"}:
            raise model.error(f"in per_layer_config, gemmlab knows head_dim and num_key_value_heads; got {own!r:.60}.")
    reuses = at >= model.size("num_hidden_layers") - model.size("num_kv_shared_layers", 0)
    widths = _attention(replace(model, keys={**model.keys, **own}), kept=1 if reuses else 2 if same_kv else 3)
    factor = 2 if reuses and model.switch("use_double_wide_mlp") else 1
    widths += _mlp(model, hidden, factor * model.size("intermediate_size"))
    if per_layer := model.size("hidden_size_per_layer_input", 0):
        widths += [(hidden, per_layer), (per_layer, hidden)]
    return widths + (_experts(model) if model.switch("enable_moe_block") else [])
