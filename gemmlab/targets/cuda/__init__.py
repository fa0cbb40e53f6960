"""The NVIDIA target: compile, launch, check and time PTX kernels through the CUDA driver."""
