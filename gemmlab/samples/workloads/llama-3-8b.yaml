version: 1
workload:
  name: llama-3-8b
  tags: [decoder, transformer]
  source: 'Llama 3 8B (4096 wide, 32 layers): the linear layers of one pass at 1, 32 and 2048 tokens'
  input_data: random
  problems:
  - m: 4096
    n: 1
    k: 4096
    batch: 1
    dtype: bf16
    trans: TN
    weight: 64
  - m: 1024
    n: 1
    k: 4096
    batch: 1
    dtype: bf16
    trans: TN
    weight: 64
  - m: 14336
    n: 1
    k: 4096
    batch: 1
    dtype: bf16
    trans: TN
    weight: 64
  - m: 4096
    n: 1
    k: 14336
    batch: 1
    dtype: bf16
    trans: TN
    weight: 32
  - m: 128256
    n: 1
    k: 4096
    batch: 1
    dtype: bf16
    trans: TN
    weight: 1
  - m: 4096
    n: 32
    k: 4096
    batch: 1
    dtype: bf16
    trans: TN
    weight: 64
  - m: 1024
    n: 32
    k: 4096
    batch: 1
    dtype: bf16
    trans: TN
    weight: 64
  - m: 14336
    n: 32
    k: 4096
    batch: 1
    dtype: bf16
    trans: TN
    weight: 64
  - m: 4096
    n: 32
    k: 14336
    batch: 1
    dtype: bf16
    trans: TN
    weight: 32
  - m: 128256
    n: 32
    k: 4096
    batch: 1
    dtype: bf16
    trans: TN
    weight: 1
  - m: 4096
    n: 2048
    k: 4096
    batch: 1
    dtype: bf16
    trans: TN
    weight: 64
  - m: 1024
    n: 2048
    k: 4096
    batch: 1
    dtype: bf16
    trans: TN
    weight: 64
  - m: 14336
    n: 2048
    k: 4096
    batch: 1
    dtype: bf16
    trans: TN
    weight: 64
  - m: 4096
    n: 2048
    k: 14336
    batch: 1
    dtype: bf16
    trans: TN
    weight: 32
  - m: 128256
    n: 2048
    k: 4096
    batch: 1
    dtype: bf16
    trans: TN
    weight: 1
