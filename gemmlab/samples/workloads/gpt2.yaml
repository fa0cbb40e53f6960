version: 1
workload:
  name: gpt2
  tags: [decoder, transformer]
  source: 'GPT-2 small (768 wide, 12 layers): the linear layers of one pass at 1 and at 256 tokens'
  input_data: random
  problems:
  - m: 2304
    n: 1
    k: 768
    batch: 1
    dtype: f32
    trans: NN
    weight: 12
  - m: 768
    n: 1
    k: 768
    batch: 1
    dtype: f32
    trans: NN
    weight: 12
  - m: 3072
    n: 1
    k: 768
    batch: 1
    dtype: f32
    trans: NN
    weight: 12
  - m: 768
    n: 1
    k: 3072
    batch: 1
    dtype: f32
    trans: NN
    weight: 12
  - m: 50257
    n: 1
    k: 768
    batch: 1
    dtype: f32
    trans: TN
    weight: 1
  - m: 2304
    n: 256
    k: 768
    batch: 1
    dtype: f32
    trans: NN
    weight: 12
  - m: 768
    n: 256
    k: 768
    batch: 1
    dtype: f32
    trans: NN
    weight: 12
  - m: 3072
    n: 256
    k: 768
    batch: 1
    dtype: f32
    trans: NN
    weight: 12
  - m: 768
    n: 256
    k: 3072
    batch: 1
    dtype: f32
    trans: NN
    weight: 12
  - m: 50257
    n: 256
    k: 768
    batch: 1
    dtype: f32
    trans: TN
    weight: 1
