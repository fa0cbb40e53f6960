# A Tensile tuning config for an MI300X:  gemmlab tune amd.yaml --target gfx942
# It needs no GPU. Scores are modelled, and the finalists are proved on the emulator.

BenchmarkProblems:
  - - OperationType: GEMM
      DataType: H
      DestDataType: H
      ComputeDataType: S
      HighPrecisionAccumulate: true
      TransposeA: true
      TransposeB: false
      Batched: true

    - BenchmarkCommonParameters:
        - WorkGroupMapping: [8]
        - 1LDSBuffer: [-1]  # one buffer only where two do not fit
      ForkParameters:
        - MatrixInstruction:
            - [16, 16, 16, 1, 1, 2, 2, 2, 2]  # a tile of 64×64
            - [16, 16, 16, 1, 1, 4, 4, 2, 2]  # 128×128
            - [32, 32, 8, 1, 1, 4, 2, 2, 2]  # 256×128
        - DepthU: [32, 64]
        - PrefetchGlobalRead: [1, 2]
        - StreamK: [0, 3, 4]
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Exact: [4096, 4096, 1, 4096]  # M, N, batch, K
            - Exact: [512, 512, 1, 16384]  # too few tiles for 304 compute units, unless K is shared out
