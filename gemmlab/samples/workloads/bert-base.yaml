version: 1
workload:
  name: bert-base
  tags: [encoder, transformer]
  source: 'BERT-base (768 wide, 12 layers): the linear layers of one pass at 128 and at 384 tokens'
  input_data: random
  problems:
  - m: 768
    n: 128
    k: 768
    batch: 1
    dtype: f32
    trans: TN
    weight: 48
  - m: 3072
    n: 128
    k: 768
    batch: 1
    dtype: f32
    trans: TN
    weight: 12
  - m: 768
    n: 128
    k: 3072
    batch: 1
    dtype: f32
    trans: TN
    weight: 12
  - m: 768
    n: 384
    k: 768
    batch: 1
    dtype: f32
    trans: TN
    weight: 48
  - m: 3072
    n: 384
    k: 768
    batch: 1
    dtype: f32
    trans: TN
    weight: 12
  - m: 768
    n: 384
    k: 3072
    batch: 1
    dtype: f32
    trans: TN
    weight: 12
