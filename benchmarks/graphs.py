"""Timing on an NVIDIA GPU: CUDA graphs of back-to-back launches, whose operands rotate past the L2 cache."""

import math
import time
from statistics import median

import torch

import gemmlab as gl
from gemmlab.gemm.operands import matrices

ROTATION_BYTES = 800e6  # 16 times an H100's L2 cache, so that not even evict-first loads can leave much of a set there
GRAPH_US = 2000
REST_SECONDS = 0.04
WARM_UP_SECONDS = 0.25  # the power limit takes hold within this time
SUSTAINED_SECONDS = 1.0  # at the limit the clock dips once a second, so a whole period is timed
Graph = torch.cuda.CUDAGraph
Marks = tuple[torch.cuda.Event, torch.cuda.Event]


class WrongResult(Exception):
    pass


class Rotation:
    """A problem's graphs all have `launches` launches, which go through `count` sets of operands in turn."""

    def __init__(self, problem: gl.Problem) -> None:
        a, b, d = matrices(problem)
        self.problem, self.count = problem, min(int(ROTATION_BYTES / (a.nbytes + b.nbytes + d.nbytes)) + 1, 128)
        rough_us = 3 + max(problem.flops * a.dtype.bytes / 14e8, (a.nbytes + b.nbytes) / 3e6)
        self.launches = self.count * (int(GRAPH_US / rough_us / self.count) + 1)

    def _queue(self, graph: Graph, warm_ups: int = 1, replays: int = 1) -> Marks:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(warm_ups):
            graph.replay()
        start.record()
        for _ in range(replays):
            graph.replay()
        stop.record()
        return start, stop

    def _us(self, marks: Marks, replays: int = 1) -> float:
        start, stop = marks
        stop.synchronize()
        return 1000 * start.elapsed_time(stop) / (replays * self.launches)

    def race(self, graphs: list[Graph], rounds: int) -> dict[Graph, list[float]]:
        """Microseconds a launch in each round. Everything is queued at once, so the GPU never rests."""
        marks: dict[Graph, list[Marks]] = {graph: [] for graph in graphs}
        for turn in range(rounds):
            for graph in graphs[turn % len(graphs) :] + graphs[: turn % len(graphs)]:
                marks[graph].append(self._queue(graph))
        return {graph: [self._us(pair) for pair in pairs] for graph, pairs in marks.items()}

    def burst(self, graph: Graph) -> float:
        """Microseconds a launch on a rested GPU."""
        time.sleep(REST_SECONDS)
        return self._us(self._queue(graph))

    def sustained(self, graph: Graph, rough_us: float) -> float:
        """Microseconds a launch when it runs alone for long enough to settle the clock by its own use of power."""
        per_second = 1e6 / (rough_us * self.launches)
        warm_ups, replays = (math.ceil(seconds * per_second) for seconds in (WARM_UP_SECONDS, SUSTAINED_SECONDS))
        return self._us(self._queue(graph, warm_ups, replays), replays)

    def ranked(self, graphs: list[Graph], rounds: int) -> list[Graph]:
        times = self.race(graphs, rounds)
        return sorted(graphs, key=lambda graph: speed_ratio(times[graphs[0]], times[graph]))


def speed_ratio(times: list[float], peer_times: list[float]) -> float:
    """The clock wanders by a tenth during a race, so times are compared only within a round."""
    return median(theirs / ours for ours, theirs in zip(times, peer_times, strict=True))
