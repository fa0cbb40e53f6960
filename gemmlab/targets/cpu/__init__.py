"""The CPU target: assemble, launch, check and time x86-64 and AArch64 kernels."""
