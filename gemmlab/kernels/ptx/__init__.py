"""NVIDIA kernels, in PTX: what all share is here, and each architecture has a folder."""
