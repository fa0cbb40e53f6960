"""Search spaces and strategies. Nothing here knows about GEMM."""
