"""Timing accelerated layers beside PyTorch's own, to decide which of the two runs them."""

import time
from collections.abc import Callable

import torch

ROUNDS, LEAST_ROUNDS = 25, 3
SECONDS = 0.25  # after which no more rounds begin
HEAD_START_CYCLES = 2_000_000


def speed_ratio(ours: Callable[[], object], theirs: Callable[[], object], device: torch.device) -> float:
    """Their best time over ours, in alternating rounds. Whatever else the machine does can only add to a time."""
    seconds = _seconds_on_gpu if device.type == "cuda" else _seconds
    rounds, began = list[tuple[float, float]](), time.perf_counter()
    while len(rounds) < LEAST_ROUNDS or (len(rounds) < ROUNDS and time.perf_counter() - began < SECONDS):
        rounds.append((seconds(theirs, device), seconds(ours, device)))
    their_best, our_best = map(min, zip(*rounds, strict=True))
    return their_best / our_best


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
