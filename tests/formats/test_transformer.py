import json

import pytest

import gemmlab as gl
from gemmlab.errors import FormatError, InputError


def config(family, hidden, layers, heads, **rest):
    return {
        "model_type": family,
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
    } | rest


BERT = config("bert", 768, 12, 12, intermediate_size=3072, vocab_size=30522)
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "n_inner": None, "vocab_size": 50257}
LLAMA = config("llama", 4096, 32, 32, num_key_value_heads=8, intermediate_size=14336, vocab_size=128256)
LLAMA |= {"torch_dtype": "bfloat16", "architectures": ["LlamaForCausalLM"]}
MIXTRAL = LLAMA | {"model_type": "mixtral", "vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2}
DEEPSEEK = config("deepseek_v3", 7168, 61, 128, intermediate_size=18432, vocab_size=129280, first_k_dense_replace=3)
DEEPSEEK |= {"n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8, "moe_intermediate_size": 2048}
DEEPSEEK |= {"q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64}
DEEPSEEK |= {"v_head_dim": 128}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("keys", "parameters"),  # those that a token meets in a matrix product: the model's size, less embeddings
    [(BERT, 85e6), (GPT2, 124e6), (LLAMA, 7.50e9), (MIXTRAL, 12.75e9), (DEEPSEEK, 36.6e9)],
)
def test_a_pass_costs_two_operations_for_each_active_parameter_and_token(keys, parameters, fused):
    for tokens in (1, 512):
        workload = gl.read_workload(keys, tokens=tokens, fused=fused)
        flops = sum(problem.flops * weight for problem, weight in zip(workload.problems, workload.weights, strict=True))
        assert flops == pytest.approx(2 * parameters * tokens, rel=0.005)


def test_a_linear_layer_is_tn_with_the_tokens_as_n(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    workload = gl.read_workload(tmp_path, tokens=7, fused=True)
    sizes = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (128256, 4096)]
    assert workload.problems == tuple(gl.Problem(m, 7, k, dtype="bf16", trans="TN") for m, k in sizes)
    assert workload.weights == (32, 32, 32, 32, 1)


@pytest.mark.parametrize(("name", "keys"), [("bert-base", BERT), ("gpt2", GPT2), ("llama-3-8b", LLAMA)])
def test_a_shipped_workload_follows_from_its_model(name, keys):
    shipped = gl.read_workload(name)
    made = gl.read_workload(keys, tokens=dict.fromkeys(problem.n for problem in shipped.problems))
    assert (made.problems, made.weights) == (shipped.problems, shipped.weights)


@pytest.mark.parametrize(
    ("text", "tokens", "error", "message"),
    [
        (json.dumps(BERT), None, InputError, "token counts"),
        (json.dumps(BERT), [0], InputError, "tokens"),
        (json.dumps(BERT | {"hidden_size": "wide"}), 1, FormatError, "hidden_size must be"),
        (json.dumps(BERT | {"is_encoder_decoder": True}), 1, FormatError, "encoder-decoder"),
        (json.dumps(BERT | {"model_type": None}), 1, FormatError, "gated"),
        ("{}", 1, FormatError, "gives none of hidden_size"),
        ("{", 1, FormatError, "not a config.json"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, text, tokens, error, message):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(error, match=message):
        gl.read_workload(tmp_path / "config.json", tokens=tokens)


def test_the_spelling_of_the_family_does_not_hide_a_gated_mlp():
    assert gl.read_workload(LLAMA | {"model_type": " LLaMA"}, tokens=1) == gl.read_workload(LLAMA, tokens=1)


def layers(keys):
    """The calls of each product, by its tokens, inputs and outputs."""
    workload = gl.read_workload(keys, tokens=64)
    return {(each.n, each.k, each.m): calls for each, calls in zip(workload.problems, workload.weights, strict=True)}


def multimodal(family, *sizes, **rest):
    return {"model_type": family, "hidden_size": 1, "text_config": config(f"{family}_text", *sizes, **rest)}


def test_a_key_that_the_file_omits_has_its_type_s_default():
    found = layers(multimodal("gemma3", 960, 6, 6, num_key_value_heads=2, intermediate_size=3840))
    attention = {(64, 960, 1536): 6, (64, 960, 512): 12, (64, 1536, 960): 6}
    assert found == attention | {(64, 960, 3840): 12, (64, 3840, 960): 6, (64, 960, 262208): 1}


def test_llama_4_has_a_shared_expert_in_each_expert_layer():
    keys = {"intermediate_size": 896, "num_local_experts": 8, "interleave_moe_layer_step": 2}
    found = layers(multimodal("llama4", 640, 4, 6, **keys))
    assert [found[key] for key in ((64, 640, 896), (64, 896, 640), (8, 640, 896), (64, 640, 16384))] == [4, 2, 32, 4]


def test_qwen_3_5_mixes_linear_and_gated_attention():
    keys = {"linear_num_key_heads": 5, "linear_key_head_dim": 32, "linear_num_value_heads": 10}
    found = layers(multimodal("qwen3_5", 640, 4, 6, head_dim=64, linear_value_head_dim=48, **keys))
    assert [found[64, 640, outputs] for outputs in (800, 480, 10, 768)] == [3, 3, 6, 1]


def test_a_key_that_the_type_does_not_read_changes_nothing():
    assert layers(GPT2 | {"head_dim": 8, "num_experts": 4}) == layers(GPT2)


def test_sizes_without_a_type_take_their_gate_from_the_activation():
    assert layers(LLAMA | {"model_type": None, "hidden_act": "silu"}) == layers(LLAMA)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        (LLAMA | {"model_type": "llama9"}, "'llama9'"),
        ({"model_type": "made_up", "text_config": LLAMA}, "'made_up'"),
        ({"model_type": "llava"}, "text_config"),
        (GPT2 | {"add_cross_attention": True}, "add_cross_attention"),
        (GPT2 | {"hidden_size": 8}, "n_embd and hidden_size"),
        (LLAMA | {"num_hidden_layers": 10**9}, "limit"),
        (LLAMA | {"model_type": None, "hidden_act": "silu", "layer_types": []}, "layer_types"),
        (config("qwen3_next", 64, 1, 4, layer_types=["new_attention"]), "'new_attention' in layer_types"),
        (config("qwen3_next", 64, 2, 4, layer_types=["full_attention"]), "layer_types lists 1"),
    ],
)
def test_what_is_not_understood_is_named(keys, named):
    with pytest.raises(FormatError, match=named):
        gl.read_workload(keys, tokens=1)
