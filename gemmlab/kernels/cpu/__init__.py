"""The CPU writer: Goto's blocked GEMM as the tile body, in x86-64 or AArch64 assembly."""
