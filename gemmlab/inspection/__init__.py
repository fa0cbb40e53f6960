"""Kernels as data for reading, with no user interface: listing rows, diffs, opcodes, timelines and resource use."""
