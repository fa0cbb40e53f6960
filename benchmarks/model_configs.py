"""Whether `gl.read_workload` gives the linear layers that Transformers builds from a config.json. Prints Markdown.

    python benchmarks/model_configs.py [--cache FILE] [--types llama qwen3_moe]

It takes every causal language model of the installed `transformers`, and the encoders and multimodal models that
gemmlab lists. Each type's config is tried with its defaults, as saved, and with other sizes; then with each key
changed, null and left out; with the keys that its code looks up or that other types have; and with random mixtures.
Whatever gemmlab does not refuse is built on the meta device, and every matrix of its language model is compared.
An expert's stacked gate and up weights count as two matrices, and tokens are routed evenly.
"""

import argparse
import copy
import inspect
import json
import random
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto as auto

import gemmlab as gl
from gemmlab.formats.transformer.config import model_types

Config = dict[str, Any]

TOKENS, LAYERS, MIXTURES = 24, 6, 8
CLASSES = {
    **auto.MODEL_MAPPING_NAMES,
    **auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    **auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    **auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
}
NOT_LANGUAGE = re.compile(
    r"vision|visual|audio|image_|modal_projector|norm|connector|vqmodel|pooler|whisper|vq_adaptor"
)
NEEDS_PADDING = ("emu3_text_model", "modernbert-decoder")
NOT_A_PRODUCT = re.compile(r"bias$|A_log$|cls_token$|position_embeddings$")
NOT_A_SIZE = re.compile(r"token_id|_index$(?<!start_index)(?<!end_index)|^_|^return_|^output_[ah]|^is_enc|^id2|^label2")
# Sizes that all differ, so that no mistake gives the right number. The first pattern that fits a key counts.
SIZES = {
    r"^(num_hidden_layers|n_layers?|num_layers)$": LAYERS,
    r"^(hidden_size|n_embd|d_model|dim)$": 384,
    r"^(num_attention_heads|n_heads?|attention_heads)$": 12,
    r"^(num_key_value_heads|num_kv_heads)$": 4,
    r"^head_dim$": 48,
    r"per_tok$|top_?k(_experts)?$|^moe_k$": 2,
    r"^(moe_)?n(um)?_(local_|routed_)?experts$": 16,
    r"^(moe_)?n(um)?_shared_experts$": 3,
}
FOREIGN = {
    "head_dim": 40,
    "num_key_value_heads": 2,
    "intermediate_size": 1000,
    "num_experts": 32,
    "mlp_only_layers": [1],
}
FOREIGN |= {"num_local_experts": 32, "n_shared_experts": 5, "first_k_dense_replace": 2, "moe_layer_freq": 2}
FOREIGN |= {"attn_output_gate": False, "multi_query": True, "per_layer_config": {"1": {"intermediate_size": 200}}}


def configs(family: str) -> Iterator[tuple[str, Config]]:
    """Each config to try, with a label."""
    head = {"model_type": family, "architectures": [name if isinstance(name := CLASSES[family], str) else name[0]]}
    yield "defaults", head
    kind = transformers.CONFIG_MAPPING[family]
    saved = {}
    with suppress(Exception):
        saved = json.loads(kind().to_json_string(use_diff=False)) | head
        yield "as saved", saved
    if isinstance(saved.get("text_config"), dict) or family in model_types()["multimodal"]:
        text = saved.get("text_config") or {"model_type": model_types()["multimodal"][family]}
        head |= {"vision_config": {}} if family == "aya_vision" else {}  # its default cannot be built
        head |= {"vocabulary_map": {}} if family == "emu3" else {}
        yield "text defaults", head | {"text_config": {}}
        yield "text type alone", head | {"text_config": {"model_type": text["model_type"]}}
        for label, keys in variations(text["model_type"]):
            if text["model_type"] not in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or label.startswith(("other", "mix")):
                yield label, head | {"text_config": keys}
        if family in model_types()["language"]:
            yield "flat", next(variations(text["model_type"]))[1] | head
    else:
        yield from ((label, keys | head) for label, keys in variations(family))


def variations(family: str) -> Iterator[tuple[str, Config]]:
    kind, rng = transformers.CONFIG_MAPPING[family], random.Random(family)
    fields = {name: field.default for name, field in kind.__dataclass_fields__.items() if not NOT_A_SIZE.search(name)}
    fields = {name: value for name, value in fields.items() if isinstance(value, int | None) or value == "auto"}
    base = {"model_type": family, "pad_token_id": None if family not in NEEDS_PADDING else 0} | resized(family, fields)
    yield "other sizes", base
    code = "".join(path.read_text() for path in sorted(Path(inspect.getfile(kind)).parent.glob("*.py")))
    sought = re.findall(r'(?:kwargs\.(?:get|pop)\(|(?:get|has)attr\((?:self\.)?config, )"(\w+)"', code)
    changes = []
    for name in dict.fromkeys([*fields, *kind.attribute_map, *sought, *FOREIGN]):
        if not NOT_A_SIZE.search(name):
            known = base.get(name, fields.get(kind.attribute_map.get(name, name)))
            changes += [(name, value) for value in other_values(name, known, rng)]
    for name, value in changes:
        alias = kind.attribute_map.get(name)
        yield f"{name}={value}", {key: each for key, each in base.items() if key != alias} | {name: value}
    for name in list(base)[2:]:
        yield f"no {name}", {key: value for key, value in base.items() if key != name}
        yield f"{name}=null", base | {name: None}
    own = [(name, value) for name, value in changes if name in fields or name in sought]
    for number in range(MIXTURES):
        kept = {
            key: value for key, value in base.items() if key == "model_type" or "layer" in key or rng.random() < 0.9
        }
        yield f"mixture {number}", kept | dict(rng.sample(own, min(len(own), 5)))


def resized(family: str, fields: Config) -> Config:
    keys = {name: size for name in fields for pattern, size in SIZES.items() if re.search(pattern, name)}
    widths = [name for name in fields if re.search("intermediate_size|ffn_|n_inner|vocab_size|lora_rank", name)]
    keys |= {name: 520 + 56 * at for at, name in enumerate(widths)}
    if "kv_lora_rank" in fields:
        keys = {name: size for name, size in keys.items() if name != "head_dim"} | {"num_key_value_heads": 12}
    keys |= dict.fromkeys({"n_group", "topk_group"} & fields.keys(), 1)
    needs = {
        "gpt_neo": {"num_heads": 12, "attention_types": [[["global", "local"], LAYERS // 2]]},
        "mamba2": {"num_heads": 16},
        "lfm2_moe": {"layer_types": ["conv", "conv", "full_attention"] * (LAYERS // 3)},
        "gemma4_text": {"enable_moe_block": True},
    }
    return keys | needs.get(family, {})


def other_values(name: str, value: Any, rng: random.Random) -> list[Any]:
    words = {
        "layer_types": ["linear_attention", "sliding_attention", "conv", "mamba"],
        "layers_block_type": ["mamba", "moe", "mlp"],
    }
    if name in words:
        return [rng.sample([word, "full_attention"] * (LAYERS // 2), LAYERS) for word in words[name]]
    pairs = {"mlp_layer_types": ["dense", "sparse"], "indexer_types": ["full", "shared"]}
    if name in pairs:
        return [pairs[name][:1] + rng.choices(pairs[name], k=LAYERS - 1)]
    special = {
        "hybrid_override_pattern": ["M-M*EE"],
        "index_topk_pattern": ["FSSFSF"],
        "block_auto_adjust_ff_dim": [False],
        **{key: [[], [0, 3, 4]] for key in ("moe_layers", "mlp_only_layers", "attn_layer_indices", "full_attn_idxs")},
    }
    if name in special:
        return special[name]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int) and value > 0:
        return [2 * value, *([0] if re.search("expert|shared|dense|per_layer", name) else [])]
    return [FOREIGN[name]] if name in FOREIGN else [2]


def built(config: Config) -> list[list[Any]] | None:
    """The m, n, k, transposes and calls of each product, or None if Transformers cannot build the config."""
    try:
        settings = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(copy.deepcopy(config))
        with torch.device("meta"):
            model = getattr(transformers, config["architectures"][0])(settings)
    except Exception:
        return None
    found: Counter[tuple[int, int, int, str]] = Counter()
    text = settings.get_text_config()
    for path, module in model.named_modules():
        if NOT_LANGUAGE.search(path) or isinstance(module, torch.nn.Embedding | torch.nn.modules.conv._ConvNd):
            continue
        for name, weight in module.named_parameters(recurse=False):
            if weight.dim() < 2 or NOT_A_PRODUCT.search(name) or NOT_LANGUAGE.search(name) or not weight.numel():
                continue
            if weight.dim() == 2:
                conv = isinstance(module, transformers.Conv1D)
                outputs, inputs = weight.shape[:: -1 if conv else 1]
                found[outputs, TOKENS, inputs, "NN" if conv else "TN"] += 1
                continue
            experts, outputs, inputs = weight.shape
            if getattr(module, "is_transposed", False) or text.model_type in ("llama4_text", "aria_text"):
                outputs, inputs = inputs, outputs
            active = next(filter(None, (getattr(text, key, 0) for key in ACTIVE)), 0)
            if not active:  # it builds, but cannot run
                return None
            used, halves = min(experts, TOKENS * active), 2 if "gate_up" in name else 1
            found[outputs // halves, -(-TOKENS * active // used), inputs, "TN"] += used * halves
    return sorted([*problem, calls] for problem, calls in found.items())


ACTIVE = ("top_k_experts", "moe_topk", "num_experts_per_tok")


def read(config: Config) -> list[list[Any]]:
    workload = gl.read_workload(config, tokens=TOKENS)
    pairs = zip(workload.problems, workload.weights, strict=True)
    return sorted([each.m, each.n, each.k, each.trans, int(calls)] for each, calls in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    default = Path(tempfile.gettempdir(), f"gemmlab-transformers-{transformers.__version__}.jsonl")
    parser.add_argument("--cache", type=Path, default=default, help="What Transformers built in earlier runs.")
    parser.add_argument("--types", nargs="+")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    arguments.cache.touch()
    cache = dict(map(json.loads, arguments.cache.read_text().splitlines()))
    causal, listed = auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, [*model_types()["language"], *model_types()["multimodal"]]
    verdicts: dict[str, Counter[str]] = {}
    with arguments.cache.open("a", buffering=1) as log:
        for family in arguments.types or sorted({*causal, *(name for name in listed if name in CLASSES)}):
            counts = verdicts[family] = Counter()
            for label, config in configs(family):
                try:
                    ours = read(config)
                except gl.GemmlabError:
                    counts["refused"] += 1
                    continue
                if (key := json.dumps(config, sort_keys=True)) not in cache:
                    cache[key] = built(config)
                    print(json.dumps([key, cache[key]]), file=log)
                verdict = "not built" if cache[key] is None else "right" if ours == cache[key] else "wrong"
                counts[verdict] += 1
                if verdict == "wrong":
                    extra, lacking = ([x for x in a if x not in b] for a, b in ((ours, cache[key]), (cache[key], ours)))
                    print(f"- WRONG: {family}, {label}: gemmlab has {extra}, and Transformers {lacking}", flush=True)
    report(verdicts, set(causal))


def report(verdicts: dict[str, Counter[str]], causal: set[str]) -> None:
    """A type is wrong if any of its configs is. Otherwise it is right if any is."""
    columns = ("right", "refused", "wrong", "not built")
    worst = {
        name: next(filter(counts.get, ("wrong", "right", "not built", "refused"))) for name, counts in verdicts.items()
    }
    rows = {
        "Causal language models": Counter(verdict for name, verdict in worst.items() if name in causal),
        "Other model types that gemmlab lists": Counter(
            verdict for name, verdict in worst.items() if name not in causal
        ),
        "Configs of both": sum(verdicts.values(), Counter()),
    }
    print(f"\nTransformers {transformers.__version__}.\n")
    print("| | Right | Refused | Wrong | Transformers cannot build it |\n|---|--:|--:|--:|--:|")
    for label, counts in rows.items():
        print(f"| {label} | {' | '.join(f'{counts[column]:,}' for column in columns)} |")
    for verdict in columns[1:]:
        print(f"\n{verdict.capitalize()}: {', '.join(name for name in worst if worst[name] == verdict) or 'none'}.")
    raise SystemExit("wrong" in worst.values())


if __name__ == "__main__":
    main()
