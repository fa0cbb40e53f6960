# A Tensile tuning config for an NVIDIA Hopper GPU:  gemmlab tune cuda.yaml --target cuda
# Without one, it can still be built:  gemmlab tune cuda.yaml --target sm_90a --build-only

Backend:
  Name: guided  # without a Backend, the search is exhaustive, as in Tensile

BenchmarkProblems:
  - - OperationType: GEMM
      DataType: B
      HighPrecisionAccumulate: true
      TransposeA: true
      TransposeB: false
      Batched: true

    # A large square is bound by the tensor cores: search wide tiles, and how they share their operands.
    - ForkParameters:
        - ClusterM: [1, 2]
        - WorkGroupMapping: [1, 4, 8]
        - StreamK: [0, 3]
        - Groups:
            - - {MacroTile0: 128, MacroTile1: 128}
              - {MacroTile0: 256, MacroTile1: 128}
              - {MacroTile0: 128, MacroTile1: 256}
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Exact: [4096, 4096, 1, 4096]  # M, N, batch, K

    # A thin product has fewer tiles than the GPU has multiprocessors, so K must be shared out too.
    - BenchmarkCommonParameters:
        - MacroTile0: [64]
        - MacroTile1: [16]
        - SourceSwap: [0]
        - Consumers: [1]
      ForkParameters:
        - DepthU: [64, 128]
        - Groups:
            - - {StreamK: 0, GlobalSplitU: 1}
              - {StreamK: 0, GlobalSplitU: 2}
              - {StreamK: 3, GlobalSplitU: 1}
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Exact: [4096, 16, 1, 4096]
