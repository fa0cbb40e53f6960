"""A library's kernels inside a PyTorch model. It needs PyTorch: pip install 'gemmlab[torch]'."""

from gemmlab.torch.acceleration import accelerate, restore
from gemmlab.torch.recording import workload

__all__ = ["accelerate", "restore", "workload"]
