# What Transformers builds for each model type. benchmarks/model_configs.py holds this file against it.
#
# sizes    The defaults of hidden_size, num_hidden_layers, num_attention_heads, num_key_value_heads, head_dim,
#          intermediate_size and vocab_size. With ~ a size follows from the others. With `no`, the type does not read it.
# keys     The other keys that shape its linear layers, with their defaults. Any further key changes none of them.
# spelt    The names that a key has in this type's files, where they are not just ours.
# fixed    Values that no file changes.
# traits   How it differs from Llama; layers.py gives each its meaning.

# A config with no model_type.
untyped:
  traits: dense_if_one_expert
  sizes: [~, ~, ~, ~, ~, ~, ~]
  keys: {num_experts: ~, num_experts_per_tok: ~, moe_intermediate_size: ~, n_shared_experts: ~,
    shared_intermediate_size: ~, first_k_dense_replace: ~, decoder_sparse_step: ~, kv_lora_rank: ~, q_lora_rank: ~,
    qk_nope_head_dim: ~, qk_rope_head_dim: ~, v_head_dim: ~}
  spelt:
    hidden_size: hidden_size n_embd d_model dim n_embed
    num_hidden_layers: num_hidden_layers n_layer n_layers num_layers
    num_attention_heads: num_attention_heads n_head n_heads num_heads
    num_key_value_heads: num_key_value_heads num_kv_heads n_kv_heads
    intermediate_size: intermediate_size n_inner ffn_dim ffn_hidden_size hidden_dim d_ff
    num_experts: num_experts num_local_experts n_routed_experts
    shared_intermediate_size: shared_intermediate_size shared_expert_intermediate_size

# Each has its language model under text_config, of this type unless that names another.
multimodal:
  aya_vision: cohere2
  cohere2_vision: cohere2
  emu3: emu3_text_model
  gemma3: gemma3_text
  gemma4: gemma4_text
  gemma4_unified: gemma4_unified_text
  glm4v: glm4v_text
  glm4v_moe: glm4v_moe_text
  got_ocr2: qwen2
  idefics3: llama
  internvl: qwen2
  kimi_k25: deepseek_v3
  lfm2_vl: lfm2
  llama4: llama4_text
  llava: llama
  llava_next: llama
  llava_onevision: qwen2
  mistral3: mistral
  moss_transcribe_diarize: qwen3
  paligemma: gemma
  qwen2_vl: qwen2_vl_text
  qwen2_5_vl: qwen2_5_vl_text
  qwen3_vl: qwen3_vl_text
  qwen3_vl_moe: qwen3_vl_moe_text
  qwen3_5: qwen3_5_text
  qwen3_5_moe: qwen3_5_moe_text
  smolvlm: llama

language:
  # Attention and a gated MLP in every layer
  llama: {sizes: [4096, 32, 32, ~, ~, 11008, 32000]}
  mistral: {sizes: [4096, 32, 32, 8, ~, 14336, 32000]}
  ministral: {sizes: [4096, 32, 32, 8, ~, 14336, 32000]}
  ministral3: {sizes: [4096, 34, 32, 8, 128, 14336, 131072]}
  qwen2: {sizes: [4096, 32, 32, 32, ~, 22016, 151936]}
  qwen3: {sizes: [4096, 32, 32, 32, 128, 22016, 151936]}
  gemma: {sizes: [3072, 28, 16, 16, 256, 24576, 256000]}
  gemma2: {sizes: [2304, 26, 8, 4, 256, 9216, 256000]}
  gemma3_text: {sizes: [2304, 26, 8, 4, 256, 9216, 262208]}
  vaultgemma: {sizes: [2304, 26, 8, 4, 256, 9216, 256000]}
  granite: {sizes: [4096, 32, 32, ~, ~, 11008, 32000]}
  granite_swa: {sizes: [2560, 24, 20, 4, ~, 8192, 100352]}
  cohere: {sizes: [8192, 40, 64, ~, ~, 22528, 256000]}
  cohere2: {sizes: [8192, 40, 64, ~, ~, 22528, 256000]}
  olmo: {sizes: [4096, 32, 32, ~, ~, 11008, 50304]}
  olmo2: {sizes: [4096, 32, 32, ~, ~, 11008, 50304]}
  olmo3: {sizes: [4096, 32, 32, ~, ~, 11008, 50304]}
  smollm3: {sizes: [2048, 36, 16, 4, ~, 11008, 128256]}
  stablelm: {sizes: [2560, 32, 32, 32, no, 6912, 50304]}
  seed_oss: {sizes: [4096, 64, 80, 8, 128, 27648, 155136]}
  exaone: {sizes: [4096, 32, 32, 8, ~, 14336, 102400], spelt: {num_hidden_layers: num_hidden_layers num_layers}}
  exaone4: {sizes: [4096, 32, 32, 32, ~, 16384, 102400]}
  ernie4_5: {sizes: [1024, 18, 16, 2, 128, 3072, 103424]}
  hunyuan_v1_dense: {sizes: [4096, 32, 32, ~, ~, 11008, 290943]}
  internlm3: {sizes: [4096, 48, 32, 2, 128, 10240, 128512]}
  iquestcoder: {sizes: [5120, 80, 40, 8, 128, 27648, 76800]}
  hyperclovax: {sizes: [4096, 32, 32, ~, ~, 11008, 32000]}
  bitnet: {sizes: [2560, 30, 20, 5, ~, 6912, 128256]}
  cwm: {sizes: [6144, 64, 48, 8, 128, 21504, 128256]}
  diffllama: {sizes: [2048, 16, 32, ~, ~, 8192, 32000]}
  emu3_text_model: {sizes: [4096, 32, 32, 8, ~, 14336, 184622]}
  qwen2_vl_text: &qwen2_vl_text {sizes: [8192, 80, 64, 8, no, 29568, 152064]}
  qwen2_5_vl_text: &qwen2_5_vl_text {sizes: [8192, 80, 64, 8, no, 29568, 152064]}
  qwen3_vl_text: {sizes: [4096, 32, 32, 32, 128, 22016, 151936]}
  helium: {sizes: [2560, 24, 20, 20, 128, 7040, 48000], traits: square_output}
  glm: {sizes: [4096, 40, 32, 2, 128, 13696, 151552], traits: one_gate_up}
  glm4: {sizes: [4096, 40, 32, 2, 128, 13696, 151552], traits: one_gate_up}
  glm4v_text: {sizes: [4096, 40, 32, 2, no, 13696, 151552], traits: one_gate_up}
  phi3: {sizes: [3072, 32, 32, ~, ~, 8192, 32064], traits: one_qkv one_gate_up}
  minicpm3:
    sizes: [2560, 62, 40, no, no, 6400, 73448]
    keys: {kv_lora_rank: 256, q_lora_rank: 768, qk_nope_head_dim: 64, qk_rope_head_dim: 32, v_head_dim: ~}
  youtu:
    sizes: [2048, 32, 16, no, no, 6144, 128256]
    keys: {kv_lora_rank: 512, q_lora_rank: 1536, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128}

  # Attention and an MLP without a gate
  apertus: {sizes: [4096, 32, 32, ~, ~, 14336, 131072], traits: ungated}
  arcee: {sizes: [2560, 32, 32, ~, ~, 18432, 32000], traits: ungated}
  jais2: {sizes: [3328, 32, 26, ~, ~, 26624, 150272], traits: ungated}
  nanochat: {sizes: [768, 12, 6, ~, ~, 8192, 50304], traits: ungated}
  nemotron: {sizes: [6144, 32, 48, ~, ~, 24576, 256000], traits: ungated}
  phi: {sizes: [2048, 24, 32, ~, ~, 8192, 51200], traits: ungated}
  starcoder2: {sizes: [3072, 30, 24, 2, ~, 12288, 49152], traits: ungated}
  biogpt: {sizes: [1024, 24, 16, no, no, 4096, 42384], traits: ungated}
  gpt_neox: {sizes: [6144, 44, 64, no, no, 24576, 50432], traits: ungated one_qkv}
  persimmon: {sizes: [4096, 36, 64, no, no, 16384, 262144], traits: ungated one_qkv}
  gpt2: &gpt2
    sizes: [768, 12, 12, no, no, ~, 50257]
    traits: ungated one_qkv fourfold transposed
    spelt: {hidden_size: n_embd hidden_size, num_hidden_layers: n_layer num_hidden_layers,
      num_attention_heads: n_head num_attention_heads, intermediate_size: n_inner}
  openai-gpt:
    sizes: [768, 12, 12, no, no, no, 40478]
    traits: ungated one_qkv fourfold transposed
    spelt: {hidden_size: n_embd hidden_size, num_hidden_layers: n_layer num_hidden_layers,
      num_attention_heads: n_head num_attention_heads}
  gptj:
    sizes: [4096, 28, 16, no, no, ~, 50400]
    traits: ungated fourfold
    spelt: {hidden_size: n_embd hidden_size, num_hidden_layers: n_layer num_hidden_layers,
      num_attention_heads: n_head num_attention_heads, intermediate_size: n_inner}
  gpt_neo:
    sizes: [2048, 24, 16, no, no, ~, 50257]
    traits: ungated fourfold
    spelt: {num_hidden_layers: num_layers num_hidden_layers, num_attention_heads: num_heads num_attention_heads}
  codegen:
    sizes: [4096, 28, 16, no, no, ~, 50400]
    traits: ungated one_qkv fourfold
    spelt: {hidden_size: n_embd hidden_size, num_hidden_layers: n_layer num_hidden_layers,
      num_attention_heads: n_head num_attention_heads, intermediate_size: n_inner}
  gpt_bigcode:
    sizes: [768, 12, 12, no, no, ~, 50257]
    traits: ungated one_qkv fourfold
    keys: {multi_query: true}
    spelt: {hidden_size: n_embd hidden_size, num_hidden_layers: n_layer num_hidden_layers,
      num_attention_heads: n_head num_attention_heads, intermediate_size: n_inner}
  gpt_neox_japanese:
    sizes: [2560, 32, 32, no, no, no, 32000]
    traits: ungated one_qkv fourfold
    keys: {intermediate_multiple_size: 4}
  bloom:
    sizes: [64, 2, 8, no, no, no, 250880]
    traits: ungated one_qkv fourfold
    spelt: {hidden_size: hidden_size n_embed, num_hidden_layers: n_layer num_hidden_layers,
      num_attention_heads: n_head num_attention_heads}
  mpt:
    sizes: [2048, 24, 16, no, no, no, 50368]
    traits: ungated one_qkv fourfold
    spelt: {hidden_size: d_model hidden_size, num_hidden_layers: n_layers num_hidden_layers,
      num_attention_heads: n_heads num_attention_heads}
  falcon:
    sizes: [4544, 32, 71, ~, no, ~, 65024]
    traits: ungated one_qkv fourfold
    keys: {multi_query: true, new_decoder_architecture: false}
    spelt: {hidden_size: hidden_size n_embed, num_key_value_heads: num_kv_heads, intermediate_size: ffn_hidden_size}
  opt:
    sizes: [768, 12, 12, no, no, 3072, 50272]
    traits: ungated
    keys: {word_embed_proj_dim: ~}
    spelt: {intermediate_size: ffn_dim}
  xglm:
    sizes: [1024, 24, 16, no, no, 4096, 256008]
    traits: ungated
    spelt: {hidden_size: d_model hidden_size, num_hidden_layers: num_layers num_hidden_layers,
      num_attention_heads: attention_heads num_attention_heads, intermediate_size: ffn_dim}
  ctrl:
    sizes: [1280, 48, 16, no, no, 8192, 246534]
    traits: ungated
    spelt: {hidden_size: n_embd hidden_size, num_hidden_layers: n_layer num_hidden_layers,
      num_attention_heads: n_head num_attention_heads, intermediate_size: dff}

  # Encoders
  bert: {sizes: [768, 12, 12, no, no, 3072, 30522], traits: encoder ungated dense_head}
  roberta: {sizes: [768, 12, 12, no, no, 3072, 50265], traits: encoder ungated dense_head}
  roberta-prelayernorm: {sizes: [768, 12, 12, no, no, 3072, 50265], traits: encoder ungated dense_head}
  xlm-roberta: {sizes: [768, 12, 12, no, no, 3072, 30522], traits: encoder ungated dense_head}
  xlm-roberta-xl: {sizes: [2560, 36, 32, no, no, 10240, 250880], traits: encoder ungated dense_head}
  camembert: {sizes: [768, 12, 12, no, no, 3072, 30522], traits: encoder ungated dense_head}
  data2vec-text: {sizes: [768, 12, 12, no, no, 3072, 30522], traits: encoder ungated dense_head}
  ernie: {sizes: [768, 12, 12, no, no, 3072, 30522], traits: encoder ungated dense_head}
  megatron-bert: {sizes: [1024, 24, 16, no, no, 4096, 29056], traits: encoder ungated dense_head}
  mpnet: {sizes: [768, 12, 12, no, no, 3072, 30527], traits: encoder ungated dense_head}
  vit: {sizes: [768, 12, 12, no, ~, 3072, no], traits: encoder ungated dense_head}
  distilbert:
    sizes: [768, 6, 12, no, no, 3072, 30522]
    traits: encoder ungated dense_head
    spelt: {hidden_size: dim hidden_size, num_hidden_layers: n_layers num_hidden_layers,
      num_attention_heads: n_heads num_attention_heads, intermediate_size: hidden_dim}
  modernbert: {sizes: [768, 22, 12, no, no, 1152, 50368], traits: encoder one_qkv one_gate_up dense_head}
  modernbert-decoder: {sizes: [768, 22, 12, no, no, 1152, 50368], traits: one_gate_up dense_head}

  # Experts
  mixtral:
    sizes: [4096, 32, 32, 8, ~, 14336, 32000]
    keys: {num_experts: 8, num_experts_per_tok: 2}
    spelt: {num_experts: num_local_experts num_experts}
  phimoe:
    sizes: [4096, 32, 32, 8, ~, 6400, 32064]
    keys: {num_experts: 16, num_experts_per_tok: 2}
    spelt: {num_experts: num_local_experts}
  granitemoe:
    sizes: [4096, 32, 32, ~, ~, 11008, 32000]
    keys: {num_experts: 8, num_experts_per_tok: 2}
    spelt: {num_experts: num_local_experts}
  gpt_oss:
    sizes: [2880, 36, 64, 8, 64, 2880, 201088]
    keys: {num_experts: 128, num_experts_per_tok: 4}
    spelt: {num_experts: num_local_experts num_experts}
  minimax_m2:
    sizes: [3072, 62, 48, 8, 128, 1536, 200064]
    keys: {num_experts: 256, num_experts_per_tok: 8}
    spelt: {num_experts: num_local_experts num_experts}
  olmoe:
    sizes: [2048, 16, 16, ~, ~, 2048, 50304]
    keys: {num_experts: 64, num_experts_per_tok: 8}
    spelt: {num_experts: num_experts num_local_experts}
  flex_olmo:
    sizes: [4096, 32, 32, ~, ~, 11008, 100352]
    keys: {num_experts: 7, num_experts_per_tok: 5}
    spelt: {num_experts: num_experts num_local_experts}
  granitemoeshared:
    sizes: [4096, 32, 32, ~, ~, 11008, 32000]
    traits: one_gate_up
    keys: {num_experts: 8, num_experts_per_tok: 2, shared_intermediate_size: 0}
    spelt: {num_experts: num_local_experts}
  granitemoe_swa:
    sizes: [4096, 32, 32, ~, ~, 11008, 32000]
    traits: one_gate_up
    keys: {num_experts: 8, num_experts_per_tok: 2, shared_intermediate_size: 0}
    spelt: {num_experts: num_local_experts}
  qwen2_moe:
    sizes: [2048, 24, 16, 16, ~, 5632, 151936]
    traits: shared_gate optional_experts
    keys: {num_experts: 60, num_experts_per_tok: 4, moe_intermediate_size: 1408, decoder_sparse_step: 1,
      mlp_only_layers: ~, shared_intermediate_size: 5632}
    spelt: {shared_intermediate_size: shared_expert_intermediate_size}
  qwen3_moe:
    sizes: [2048, 24, 32, 4, ~, 6144, 151936]
    traits: optional_experts
    keys: {num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 768, decoder_sparse_step: 1,
      mlp_only_layers: ~}
    spelt: {num_experts: num_experts num_local_experts}
  qwen3_vl_moe_text:
    sizes: [2048, 24, 16, 16, ~, 5632, 151936]
    traits: optional_experts
    keys: {num_experts: 60, num_experts_per_tok: 4, moe_intermediate_size: 1408, decoder_sparse_step: 1,
      mlp_only_layers: ~}
    spelt: {num_experts: num_experts num_local_experts}
  mellum:
    sizes: [2304, 28, 32, 4, 128, 7168, 98304]
    keys: {num_experts: 64, num_experts_per_tok: 8, moe_intermediate_size: 896, mlp_layer_types: ~}
    spelt: {num_experts: num_experts num_local_experts}
  kolibri1:
    sizes: [2560, 50, 48, 4, 128, no, 128000]
    keys: {num_experts: 384, num_experts_per_tok: 6, moe_intermediate_size: 512, shared_intermediate_size: 512}
    spelt: {num_experts: num_experts num_local_experts, shared_intermediate_size: shared_expert_intermediate_size}
  llama4_text:
    sizes: [5120, 48, 40, 8, 128, 8192, 202048]
    keys: {num_experts: 16, num_experts_per_tok: 1, intermediate_size_mlp: 16384, moe_layers: ~,
      interleave_moe_layer_step: 1}
    spelt: {num_experts: num_local_experts}
    fixed: {n_shared_experts: 1}
  glm4_moe:
    sizes: [4096, 46, 96, 8, ~, 10944, 151552]
    keys: {num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 1408, n_shared_experts: 1,
      first_k_dense_replace: 1}
    spelt: {num_experts: n_routed_experts num_local_experts}
  glm4v_moe_text:
    sizes: [4096, 46, 96, 8, ~, 10944, 151424]
    keys: {num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 1408, n_shared_experts: 1,
      first_k_dense_replace: 1}
    spelt: {num_experts: n_routed_experts num_local_experts}
  dots1:
    sizes: [4608, 62, 32, 32, ~, 10944, 152064]
    keys: {num_experts: ~, num_experts_per_tok: ~, moe_intermediate_size: 1408, n_shared_experts: ~,
      first_k_dense_replace: 0}
    spelt: {num_experts: n_routed_experts num_local_experts}
  param2moe:
    sizes: [2048, 21, 32, 8, 64, 9216, 128000]
    keys: {num_experts: 64, num_experts_per_tok: 6, moe_intermediate_size: 2048, n_shared_experts: 2,
      first_k_dense_replace: 1}
    spelt: {num_experts: n_routed_experts num_local_experts num_experts,
      n_shared_experts: n_shared_experts num_shared_experts}
  sarvam_moe:
    sizes: [4096, 19, 64, 4, 64, 8192, 262144]
    keys: {num_experts: 128, num_experts_per_tok: 6, moe_intermediate_size: 1024, n_shared_experts: 1,
      first_k_dense_replace: 1}
    spelt: {num_experts: n_routed_experts num_local_experts num_experts,
      n_shared_experts: n_shared_experts num_shared_experts}
  solar_open:
    sizes: [4096, 48, 64, 8, 128, no, 196608]
    keys: {num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 1280, n_shared_experts: 1}
    spelt: {num_experts: n_routed_experts num_local_experts}
  ernie4_5_moe:
    sizes: [2560, 28, 20, 4, ~, 12288, 103424]
    keys: {num_experts: 64, num_experts_per_tok: 6, moe_intermediate_size: 1536, n_shared_experts: 2,
      first_k_dense_replace: 1, moe_layer_end_index: -1, decoder_sparse_step: 1}
    spelt: {num_experts: moe_num_experts num_experts, num_experts_per_tok: moe_k num_experts_per_tok,
      n_shared_experts: moe_num_shared_experts, first_k_dense_replace: moe_layer_start_index,
      decoder_sparse_step: moe_layer_interval}
  exaone_moe:
    sizes: [4096, 32, 32, 32, ~, 16384, 102400]
    keys: {num_experts: 64, num_experts_per_tok: 8, moe_intermediate_size: 1024, n_shared_experts: 1,
      first_k_dense_replace: 1, mlp_layer_types: ~}
    spelt: {n_shared_experts: num_shared_experts}
  hy_v3:
    sizes: [4096, 80, 64, 8, 128, 13312, 120832]
    traits: always_shared
    keys: {num_experts: 192, num_experts_per_tok: 8, moe_intermediate_size: 1536, n_shared_experts: 1,
      mlp_layer_types: ~}
    spelt: {num_experts: num_experts num_local_experts, n_shared_experts: num_shared_experts}
    fixed: {first_k_dense_replace: 1}
  hunyuan_v1_moe:
    sizes: [4096, 32, 32, ~, ~, 11008, 290943]
    keys: {num_experts: 1, num_experts_per_tok: 1}
    spelt: {num_experts: num_experts num_local_experts, num_experts_per_tok: moe_topk num_experts_per_tok}
    fixed: {n_shared_experts: 1}
  afmoe:
    sizes: [2048, 32, 16, ~, 128, 6144, 200192]
    traits: attention_gate
    keys: {num_experts: 64, num_experts_per_tok: 6, moe_intermediate_size: 1408, n_shared_experts: 2,
      first_k_dense_replace: 1}
    spelt: {n_shared_experts: num_shared_experts, first_k_dense_replace: num_dense_layers}
  aria_text:
    sizes: [4096, 32, 32, ~, ~, 4096, 32000]
    keys: {num_experts: 8, num_experts_per_tok: 2, n_shared_experts: 2}
    spelt: {num_experts: moe_num_experts, num_experts_per_tok: moe_topk, n_shared_experts: moe_num_shared_experts}

  # Experts and latent attention
  deepseek_v2:
    sizes: [4096, 32, 32, no, no, 11008, 102400]
    keys: {kv_lora_rank: 512, q_lora_rank: 1536, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128,
      num_experts: 64, num_experts_per_tok: ~, moe_intermediate_size: 1407, n_shared_experts: 2,
      first_k_dense_replace: 0}
    spelt: {num_experts: n_routed_experts num_experts}
  deepseek_v3: &deepseek_v3
    sizes: [7168, 61, 128, no, no, 18432, 129280]
    keys: {kv_lora_rank: 512, q_lora_rank: 1536, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128,
      num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 2048, n_shared_experts: 1,
      first_k_dense_replace: 3}
    spelt: {num_experts: n_routed_experts num_local_experts}
  sarvam_mla:
    sizes: [4096, 32, 64, no, no, 16384, 262144]
    keys: {kv_lora_rank: 512, q_lora_rank: ~, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128,
      num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 2048, n_shared_experts: 1,
      first_k_dense_replace: 1}
    spelt: {num_experts: n_routed_experts num_local_experts num_experts,
      n_shared_experts: n_shared_experts num_shared_experts}
  mistral4:
    sizes: [4096, 36, 32, no, no, 12288, 131072]
    keys: {kv_lora_rank: 256, q_lora_rank: 1024, qk_nope_head_dim: 64, qk_rope_head_dim: 64, v_head_dim: 128,
      num_experts: 128, num_experts_per_tok: 4, moe_intermediate_size: 2048, n_shared_experts: 1,
      first_k_dense_replace: 0}
    spelt: {num_experts: n_routed_experts num_local_experts}
  axk1:
    sizes: [7168, 61, 64, no, no, 18432, 163840]
    keys: {kv_lora_rank: 512, q_lora_rank: 1536, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128,
      num_experts: 192, num_experts_per_tok: 8, moe_intermediate_size: 2048, n_shared_experts: 1,
      first_k_dense_replace: 1, moe_layer_freq: 1, mlp_layer_types: ~}
    spelt: {num_experts: n_routed_experts num_local_experts}
  glm4_moe_lite:
    sizes: [2048, 47, 20, no, no, 10240, 154880]
    keys: {kv_lora_rank: 512, q_lora_rank: 768, qk_nope_head_dim: 192, qk_rope_head_dim: 64, v_head_dim: 256,
      num_experts: 64, num_experts_per_tok: 4, moe_intermediate_size: 1536, n_shared_experts: 1, mlp_layer_types: ~}
    spelt: {qk_rope_head_dim: qk_rope_head_dim head_dim, num_experts: n_routed_experts num_local_experts}
    fixed: {first_k_dense_replace: 1}
  deepseek_v32:
    sizes: [7168, 61, 128, no, no, 18432, 129280]
    keys: {kv_lora_rank: 512, q_lora_rank: 1536, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128,
      num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 2048, n_shared_experts: 1,
      first_k_dense_replace: 3, mlp_layer_types: ~, index_n_heads: 64, index_head_dim: 128}
    spelt: {num_experts: n_routed_experts num_local_experts num_experts}
  glm_moe_dsa:
    sizes: [6144, 78, 64, no, no, 12288, 154880]
    keys: {kv_lora_rank: 512, q_lora_rank: 2048, qk_nope_head_dim: 192, qk_rope_head_dim: 64, v_head_dim: 256,
      num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 2048, n_shared_experts: 1,
      first_k_dense_replace: 3, mlp_layer_types: ~, index_n_heads: 32, index_head_dim: 128, indexer_types: ~,
      index_topk_pattern: ~, index_topk_freq: 1, index_skip_topk_offset: 2}
    spelt: {num_experts: n_routed_experts num_local_experts num_experts}

  # Layers of several kinds
  gemma4_text:
    sizes: [2304, 30, 8, 4, 256, 9216, 262144]
    traits: gemma4
    keys: {layer_types: ~, per_layer_config: auto, global_head_dim: 512, num_global_key_value_heads: ~,
      attention_k_eq_v: false, num_kv_shared_layers: 0, use_double_wide_mlp: false, hidden_size_per_layer_input: 256,
      enable_moe_block: false, num_experts: ~, num_experts_per_tok: ~, moe_intermediate_size: ~}
    spelt: {num_experts_per_tok: top_k_experts}
    fixed: {full_attention_interval: 6}
  gemma4_unified_text:
    sizes: [2304, 30, 8, 4, 256, 9216, 262144]
    traits: gemma4
    keys: {layer_types: ~, per_layer_config: auto, global_head_dim: 512, num_global_key_value_heads: ~,
      attention_k_eq_v: false, num_kv_shared_layers: 0, use_double_wide_mlp: false}
    fixed: {full_attention_interval: 6}
  qwen3_5_text:
    sizes: [4096, 32, 16, 4, 256, 12288, 248320]
    traits: delta_net gated_query
    keys: {linear_num_key_heads: 16, linear_key_head_dim: 128, linear_num_value_heads: 32, linear_value_head_dim: 128,
      layer_types: ~, full_attention_interval: 4}
  qwen3_5_moe_text:
    sizes: [2048, 40, 16, 2, 256, no, 248320]
    traits: delta_net gated_query shared_gate
    keys: {linear_num_key_heads: 16, linear_key_head_dim: 128, linear_num_value_heads: 32, linear_value_head_dim: 128,
      layer_types: ~, full_attention_interval: 4, num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 512,
      shared_intermediate_size: 512}
    spelt: {shared_intermediate_size: shared_expert_intermediate_size}
  qwen3_next:
    sizes: [2048, 48, 16, 2, 256, 5632, 151936]
    traits: delta_net one_qkvz gated_query shared_gate optional_experts
    keys: {linear_num_key_heads: 16, linear_key_head_dim: 128, linear_num_value_heads: 32, linear_value_head_dim: 128,
      layer_types: ~, full_attention_interval: 4, num_experts: 512, num_experts_per_tok: 10, moe_intermediate_size: 512,
      decoder_sparse_step: 1, mlp_only_layers: ~, shared_intermediate_size: 512}
    spelt: {shared_intermediate_size: shared_expert_intermediate_size}
  minimax:
    sizes: [4096, 32, 32, 8, ~, 14336, 32000]
    traits: lightning
    keys: {num_experts: 8, num_experts_per_tok: 2, layer_types: ~}
    spelt: {num_experts: num_local_experts num_experts}
    fixed: {attn_layer_period: 2}
  lfm2:
    sizes: [2560, 32, 32, 8, ~, 12288, 65536]
    traits: short_convolution
    keys: {layer_types: ~, full_attn_idxs: ~, block_auto_adjust_ff_dim: true, block_ffn_dim_multiplier: 1.0,
      block_multiple_of: 256}
    spelt: {intermediate_size: intermediate_size block_ff_dim}
  lfm2_moe:
    sizes: [2048, 32, 32, 8, ~, 7168, 65536]
    traits: short_convolution
    keys: {layer_types: ~, num_experts: 32, num_experts_per_tok: 4, moe_intermediate_size: 1792,
      first_k_dense_replace: 2}
    spelt: {first_k_dense_replace: num_dense_layers}
  jamba:
    sizes: [4096, 32, 32, 8, ~, 14336, 65536]
    traits: mamba dense_if_one_expert
    keys: {num_experts: 16, num_experts_per_tok: 2, expert_layer_period: 2, expert_layer_offset: 1,
      attn_layer_period: 8, attn_layer_offset: 4, mamba_d_state: 16, mamba_expand: 2, mamba_dt_rank: auto}
    spelt: {num_experts: num_experts num_local_experts}
  bamba:
    sizes: [4096, 32, 32, 8, ~, 14336, 128000]
    traits: mamba2 attention_if_listed
    keys: {mamba_n_heads: 128, mamba_n_groups: 1, mamba_d_state: 256, mamba_expand: 2, attn_layer_indices: ~}
  granitemoehybrid:
    sizes: [4096, 32, 32, ~, ~, 11008, 32000]
    traits: mamba2 attention_if_listed shared_if_no_experts one_gate_up optional_experts
    keys: {mamba_n_heads: 128, mamba_n_groups: 1, mamba_d_state: 256, mamba_expand: 2, layer_types: ~, num_experts: 8,
      num_experts_per_tok: 2, shared_intermediate_size: 1024}
    spelt: {layer_types: layer_types layers_block_type, num_experts: num_local_experts}
  falcon_h1:
    sizes: [4096, 32, 32, 8, ~, 14336, 128000]
    traits: mamba2 parallel_mixers
    keys: {mamba_n_heads: 128, mamba_n_groups: 1, mamba_d_state: 256, mamba_expand: 2, mamba_d_ssm: 1024}
  nemotron_h:
    sizes: [4096, no, 32, 8, 128, 21504, 131072]
    traits: single_parts ungated always_shared
    keys: {layer_types: ~, hybrid_override_pattern: ~, mamba_n_heads: 128, mamba_head_dim: 64, mamba_n_groups: 8,
      mamba_d_state: 128, num_experts: 8, num_experts_per_tok: 2, moe_intermediate_size: 7688, moe_latent_size: ~,
      shared_intermediate_size: 7688}
    spelt: {layer_types: layers_block_type layer_types, mamba_n_heads: mamba_num_heads,
      mamba_n_groups: n_groups mamba_n_groups, mamba_d_state: ssm_state_size,
      num_experts: n_routed_experts num_local_experts, shared_intermediate_size: moe_shared_expert_intermediate_size}
  mamba:
    sizes: [768, 32, no, no, no, no, 50280]
    traits: mamba no_attention
    keys: {mamba_d_state: 16, mamba_expand: 2, mamba_dt_rank: auto, mamba_d_ssm: ~}
    spelt: {mamba_d_state: state_size, mamba_expand: expand, mamba_dt_rank: time_step_rank,
      mamba_d_ssm: intermediate_size}
  falcon_mamba:
    sizes: [768, 32, no, no, no, no, 50280]
    traits: mamba no_attention
    keys: {mamba_d_state: 16, mamba_expand: 2, mamba_dt_rank: auto, mamba_d_ssm: ~}
    spelt: {mamba_d_state: state_size, mamba_expand: expand, mamba_dt_rank: time_step_rank,
      mamba_d_ssm: intermediate_size}
  mamba2:
    sizes: [4096, 64, no, no, no, no, 32768]
    traits: mamba2 no_attention
    keys: {mamba_n_heads: 128, mamba_n_groups: 8, mamba_d_state: 128, mamba_expand: 2}
    spelt: {mamba_n_heads: num_heads, mamba_n_groups: n_groups, mamba_d_state: state_size, mamba_expand: expand}

  # Other names for the above
  kimi_k2: *deepseek_v3
  gpt-sw3: *gpt2
  qwen2_vl: *qwen2_vl_text
  qwen2_5_vl: *qwen2_5_vl_text
