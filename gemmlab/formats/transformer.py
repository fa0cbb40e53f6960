"""The GEMMs in one forward pass of a transformer, from its Hugging Face config.json."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemmlab.checks import checked_counts
from gemmlab.errors import FormatError, InputError
from gemmlab.files import name_of, read_text
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.workload import Workload

_MAX_BYTES = 16 << 20
_SPELLINGS = {
    "hidden": ("hidden_size", "n_embd", "d_model", "dim", "n_embed"),
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "heads": ("num_attention_heads", "n_head", "n_heads", "num_heads"),
    "kv_heads": ("num_key_value_heads", "num_kv_heads", "n_kv_heads"),
    "inner": ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim", "d_ff"),
    "experts": ("num_local_experts", "n_routed_experts", "num_experts"),
    "shared_inner": ("shared_expert_intermediate_size", "shared_intermediate_size"),
}
_FOURFOLD = ("gpt2", "gptj", "gpt_neo", "gpt_bigcode", "codegen", "bloom", "falcon", "mpt")  # inner = 4 × hidden
_GATED = ("llama", "mistral", "mixtral", "gemma", "recurrent_gemma", "qwen", "phi3", "deepseek", "modernbert")
_ONE_QKV = ("gpt2", "gpt_bigcode", "gpt_neox", "codegen", "bloom", "falcon", "mpt", "phi3", "modernbert")
_PREDICTS_TOKENS = ("ForCausalLM", "LMHeadModel", "ForMaskedLM", "ForConditionalGeneration")

Linear = tuple[int, int, int, float]  # rows of the input, inputs, outputs, calls


def transformer_workload(
    config: Any, tokens: int | Iterable[int], *, name: str | None = None, fused: bool = False
) -> Workload:
    """The linear layers at each token count, weighted by their calls in one pass. `config` is a file or its dict.

    `fused` joins Q, K and V, and a gated MLP's gate and up projections, as serving engines do.
    """
    counts = checked_counts("tokens", tokens)
    if not counts:
        raise InputError("tokens needs at least one count, such as [1, 512].")
    model = _Config.of(config)
    dtype = str(model.keys.get("dtype") or model.keys.get("torch_dtype") or "f32")
    linears = [linear for count in counts for linear in _linears(model, count, fused) if linear[3]]
    # X[rows, inputs] · W[outputs, inputs]ᵀ is row-major; column-major, that is TN with m and n swapped.
    # GPT-2 alone stores its layers' weights the other way round, though not its vocabulary's.
    plain = model.family == "gpt2"
    problems = [
        Problem(outputs, rows, inputs, dtype=dtype, trans="NN" if plain and outputs != model.vocabulary else "TN")
        for rows, inputs, outputs, _ in linears
    ]
    mark = ", fused" if fused else ""
    source = f"{model.family or 'transformer'} config at {', '.join(map(str, counts))} tokens{mark}"
    weights = [calls for *_, calls in linears]
    return Workload(name or model.family or "transformer", problems, weights=weights, tags="transformer", source=source)


@dataclass(frozen=True)
class _Config:
    source: str
    keys: Mapping[str, Any]

    @classmethod
    def of(cls, config: Any) -> "_Config":
        source = "The config" if isinstance(config, Mapping) else name_of(config)
        if isinstance(config, str | Path) and Path(config).is_dir():
            return cls.of(Path(config, "config.json"))
        try:
            keys = config if isinstance(config, Mapping) else json.loads(read_text(config, limit=_MAX_BYTES))
        except (json.JSONDecodeError, RecursionError) as error:
            raise FormatError(f"{source} is not a config.json: {error}.") from None
        if not isinstance(keys, Mapping):
            raise FormatError(f"{source} is not a config.json: it holds no keys.")
        if isinstance(keys.get("text_config"), Mapping):  # a multimodal model's language part
            keys = {**keys, **keys["text_config"]}
        if keys.get("is_encoder_decoder"):
            raise FormatError(f"{source} is an encoder-decoder, which has two token counts. Log its calls instead.")
        return cls(source, keys)

    @property
    def family(self) -> str:
        return _word(self.keys.get("model_type"))

    @property
    def vocabulary(self) -> int:
        """The outputs of the last layer, or 0 for a model that predicts no tokens."""
        classes = str(self.keys.get("architectures") or ("" if "bert" in self.family else "ForCausalLM"))
        return self.size("vocab_size", 0) if any(ending in classes for ending in _PREDICTS_TOKENS) else 0

    @property
    def gated(self) -> bool:
        activation = _word(self.keys.get("hidden_act") or self.keys.get("hidden_activation"))
        if not (self.family or activation):
            raise FormatError(f"{self.source} does not tell whether its MLP is gated. Give model_type or hidden_act.")
        return self.family.startswith(_GATED) or activation in ("silu", "swish", "swiglu", "geglu")

    def size(self, what: str, default: int | None = None) -> int:
        spellings = _SPELLINGS.get(what, (what,))
        for key in spellings:
            if (value := self.keys.get(key)) is not None:
                if type(value) is not int or value < (default != 0):
                    raise FormatError(f"{self.source}: {key} must be a whole number above zero, got {value!r}.")
                return value
        if default is None:
            raise FormatError(f"{self.source} gives none of {', '.join(spellings)}. Is it a transformer's config.json?")
        return default


def _word(value: Any) -> str:
    return unicodedata.normalize("NFKC", str(value or "")).strip().lower()


def _linears(model: _Config, tokens: int, fused: bool) -> Iterator[Linear]:
    hidden, layers = model.size("hidden"), model.size("layers")
    for inputs, outputs in _attention(model, hidden, fused):
        yield tokens, inputs, outputs, layers

    experts = model.size("experts", 0)
    sparse = _expert_layers(model, layers) if experts > 1 else 0
    fourfold = 4 * hidden if model.family.startswith(_FOURFOLD) else None
    if sparse < layers:
        inner = model.size("intermediate_size_mlp", 0) or model.size("inner", fourfold)
        yield from _mlp(model, (tokens, hidden, inner, layers - sparse), fused)
    if sparse:
        # With even routing, each expert that is used sees the same share of the tokens.
        routed = tokens * model.size("num_experts_per_tok")
        inner, used = model.size("moe_intermediate_size", 0) or model.size("inner"), min(experts, routed)
        yield tokens, hidden, experts, sparse
        yield from _mlp(model, (-(-routed // used), hidden, inner, sparse * used), fused)
        if shared := model.size("shared_inner", 0) or model.size("n_shared_experts", 0) * inner:
            yield from _mlp(model, (tokens, hidden, shared, sparse), fused)
    if model.vocabulary:
        yield tokens, hidden, model.vocabulary, 1


def _attention(model: _Config, hidden: int, fused: bool) -> list[tuple[int, int]]:
    """Inputs and outputs of each projection."""
    heads = model.size("heads")
    if latent := model.size("kv_lora_rank", 0):
        plain, rotary, value = (model.size(f"{part}_head_dim") for part in ("qk_nope", "qk_rope", "v"))
        rank, queries = model.size("q_lora_rank", 0), heads * (plain + rotary)
        query = [(hidden, rank), (rank, queries)] if rank else [(hidden, queries)]
        return [*query, (hidden, latent + rotary), (latent, heads * (plain + value)), (heads * value, hidden)]
    width = model.size("head_dim", max(hidden // heads, 1))
    one_head = model.keys.get("multi_query") and not model.keys.get("new_decoder_architecture")
    queries, keys = heads * width, (1 if one_head else model.size("kv_heads", heads)) * width
    outputs = [queries + 2 * keys] if fused or model.family.startswith(_ONE_QKV) else [queries, keys, keys]
    return [*((hidden, each) for each in outputs), (queries, hidden)]


def _expert_layers(model: _Config, layers: int) -> int:
    step = model.size("decoder_sparse_step", 0) or model.size("interleave_moe_layer_step", 1)
    return max(layers - model.size("first_k_dense_replace", 0), 0) // step


def _mlp(model: _Config, up: Linear, fused: bool) -> Iterator[Linear]:
    rows, hidden, inner, calls = up
    if model.gated and (fused or model.family.startswith(_ONE_QKV)):
        yield rows, hidden, 2 * inner, calls
    else:
        yield rows, hidden, inner, calls * (2 if model.gated else 1)
    yield rows, inner, hidden, calls
