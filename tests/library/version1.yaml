# Format version 1, which every later release must read. Never edit this file. The device and its speeds are made up.
version: 1
library:
  target: {name: avx512, threads: 48, cores: [900, 901]}
  device: {name: Made-up CPU, architecture: avx512, kind: cpu, platform: linux-x86_64, compute_units: 48}
  winners:
  - problem: {m: 96, n: 40, k: 64, batch: 1, dtype: f32, trans: NN}
    kernel: 1
    device: Made-up CPU, avx512, 48 threads
    basis: measured
    gflops: 122.88
    us: 4.0
    calls: 10
    rivals: {2: 8.0, 3: 5.0}
  - problem: {m: 24, n: 8, k: 300, batch: 1, dtype: f64, trans: TN, lda: 304}
    kernel: 2
    device: Made-up CPU, avx512, 48 threads
    basis: measured
    gflops: 57.6
    us: 2.0
    calls: 1
    rivals: {3: 2.5}
  - problem: {m: 8, n: 8, k: 8, batch: 1, dtype: f32, trans: NN}
    kernel: 3
    device: Made-up CPU, avx512, 48 threads
    basis: measured
    gflops: 2.048
    us: 0.5
    calls: 0
    rivals: {3: 1.0}
    edit:
      made_from: 0123456789abcdef
      source: |
        .error "this must never be assembled"
  kernels:
  - id: 1
    solution: avx512_TTM4_TTN6_PA0
    candidate: {VectorAxis: M, ThreadTile0: 4, ThreadTile1: 6, MacroTile0: 0, MacroTile1: 0, BlockM: 128, DepthU: 256,
      Unroll: 4, PackA: 0, PackB: 0, PrefetchA: 0, PrefetchB: 0, PrefetchNextA: 0, PrefetchNextB: 0, PrefetchC: 0,
      WorkGroupMapping: 1, StreamK: 0, StreamKGrid: 0, StreamKFullTiles: 1, StreamKSplit: 1, StreamKHybridMode: 0,
      GlobalSplitU: 1, DebugPersistentKernelLoopForever: 0}
  - id: 2
    solution: avx512_DU16_SK3
    candidate: {VectorAxis: M, ThreadTile0: 2, ThreadTile1: 4, MacroTile0: 0, MacroTile1: 0, BlockM: 128, DepthU: 16,
      Unroll: 4, PackA: 1, PackB: 0, PrefetchA: 0, PrefetchB: 0, PrefetchNextA: 0, PrefetchNextB: 0, PrefetchC: 0,
      WorkGroupMapping: 1, StreamK: 3, StreamKGrid: 0, StreamKFullTiles: 1, StreamKSplit: 1, StreamKHybridMode: 0,
      GlobalSplitU: 1, DebugPersistentKernelLoopForever: 0}
    defaulted: [PrefetchA, PrefetchB]
    fails_on:
    - {m: 25, n: 8, k: 300, batch: 1, dtype: f64, trans: TN}
  - id: 3
    candidate: {Unroll: 2}
