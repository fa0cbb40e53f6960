# A Tensile tuning config for the CPU target:  gemmlab tune cpu.yaml
# Each block is a search of its own. A parameter that a block does not list keeps its default.

Backend:
  Name: guided  # without a Backend, the search is exhaustive, as in Tensile

BenchmarkProblems:
  - - OperationType: GEMM
      DataType: S
      TransposeA: false
      TransposeB: false
      Batched: true

    # Squares are bound by the multiply-adds: search the register tile, and the blocks that keep it fed.
    - ForkParameters:
        - DepthU: [128, 256, 512]
        - BlockM: [96, 192, 384]
        - PackA: [1, 2]
        - PrefetchA: [0, 8]
        - MacroTile1: [0, 128]
        - Groups:  # the tile's two sides go together; the last two need AVX-512's 32 registers
            - - {ThreadTile0: 2, ThreadTile1: 6}
              - {ThreadTile0: 3, ThreadTile1: 4}
              - {ThreadTile0: 3, ThreadTile1: 8}
              - {ThreadTile0: 4, ThreadTile1: 6}
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Range: [[256, 256, 512], 0, [1], 0]  # M is 256 and 512; N and K copy it

    # One tile with a long K leaves all threads but one idle, unless Stream-K shares out its iterations.
    - BenchmarkCommonParameters:
        - ThreadTile0: [2]
        - ThreadTile1: [6]
      ForkParameters:
        - StreamK: [0, 1, 3]
        - DepthU: [128, 256, 512]
        - PackA: [0, 2]
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Exact: [64, 48, 1, 16384]  # M, N, batch, K
