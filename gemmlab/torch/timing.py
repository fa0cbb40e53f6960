"""Timing accelerated layers beside PyTorch's own, to decide which of the two runs them."""

import time
from collections.abc import Callable
from statistics import median

import torch

ROUNDS, LEAST_ROUNDS = 9, 3
SECONDS = 0.15  # after which no more rounds begin
HEAD_START_CYCLES = 2_000_000


def speed_ratio(ours: Callable[[], object], theirs: Callable[[], object], device: torch.device) -> float:
    """Their time over ours, in alternating rounds."""
    seconds = _seconds_on_gpu if device.type == "cuda" else _seconds
    ratios, began = list[float](), time.perf_counter()
    while len(ratios) < LEAST_ROUNDS or (len(ratios) < ROUNDS and time.perf_counter() - began < SECONDS):
        ratios.append(seconds(theirs, device) / seconds(ours, device))
    return median(ratios)


def _seconds(call: Callable[[], object], device: torch.device) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def _seconds_on_gpu(call: Callable[[], object], device: torch.device) -> float:
    """The device's time alone: it is kept waiting until the host has queued all the launches."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.device(device):
        torch.cuda._sleep(HEAD_START_CYCLES)
        start.record()
        call()
        stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) / 1000
