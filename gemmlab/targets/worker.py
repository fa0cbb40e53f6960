"""The measuring process: `python -m gemmlab.targets.worker RECIPE`. It answers each line of JSON with another.

Candidates run here so that one that crashes or hangs costs a row, not the user's notebook.
"""

import json
import os
import queue
import resource
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import asdict, replace
from typing import Any, cast

from gemmlab.errors import GemmlabError
from gemmlab.machine import permitted_cores
from gemmlab.problem import Problem
from gemmlab.targets.base import Job, Measurement
from gemmlab.targets.isolated import IsolatedTarget
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.registry import target
from gemmlab.targets.timing import Paced, Rig, levelled

KEPT_BYTES = 128 << 20  # of operands for problems that the current jobs do not need
KEPT_KERNELS = 512
FINAL_FACTORS = (0.5, -1.5)  # a finalist must also be right with this alpha and beta


class Worker:
    def __init__(self, device: IsolatedTarget) -> None:
        self.target, self.rigs = device, dict[Problem, Rig]()
        self.kernels: dict[Any, Future[Kernel]] = {}
        self._assemblers = ThreadPoolExecutor(permitted_cores())
        device.enter_worker()

    def prepare(self, jobs: list[Job]) -> list[Measurement]:
        """Make the operands, and build all the kernels side by side."""
        builds = [self._build(job) for job in jobs]
        problems = dict.fromkeys(job.problem for job in jobs)
        for problem in [problem for problem in self.rigs if problem not in problems]:
            if sum(rig.nbytes for rig in self.rigs.values()) > KEPT_BYTES:
                del self.rigs[problem]
        self.rigs |= {problem: self.target.rig(problem) for problem in problems if problem not in self.rigs}
        if self.target.builds_disturb:
            wait(builds)
        return []

    def assemble(self, jobs: list[Job]) -> list[Measurement]:
        """Wait for these builds, so that a slow assembler is never taken for a hanging kernel."""
        return [self._built(job) for job in jobs]

    def measure(self, jobs: list[Job]) -> list[Measurement]:
        """A second job is a pacer, which has been checked before, and whose `best_us` is its own time."""
        job, *pacers = jobs
        rig, kernel = self.rigs[job.problem], self._build(job).result()
        if fault := rig.check(kernel, 1.0, job.problem.beta or 0.0):
            return [Measurement("wrong", costs=kernel.resources, note=fault)]
        if not pacers:
            return [rig.summary(rig.time(rig.timer(kernel), job.best_us), kernel.resources)]
        known_us = pacers[0].best_us or 1.0
        timer = Paced(rig.timer(kernel), rig.timer(self._build(pacers[0]).result()), known_us)
        return [replace(rig.summary(rig.time(timer, job.best_us or known_us), kernel.resources), note=timer.note)]

    def race(self, jobs: list[Job], *, vendors: bool = False) -> list[Measurement]:
        """Stops at the first that is wrong, and then returns only that one."""
        rig, kernels, timers = self.rigs[jobs[0].problem], [self._build(job).result() for job in jobs], []
        for kernel in kernels:
            if fault := rig.check(kernel, *FINAL_FACTORS) or rig.check(kernel, 1.0, rig.problem.beta or 0.0):
                return [Measurement("wrong", costs=kernel.resources, note=fault)]
            timers.append(rig.timer(kernel))
        peers = rig.vendors() if vendors else {}
        samples = rig.race([*timers, *peers.values()], settle=vendors)
        samples = levelled(samples) if len(kernels) > 2 else samples
        ours = [rig.summary(times, kernel.resources) for times, kernel in zip(samples, kernels, strict=False)]
        theirs = zip(peers, samples[len(kernels) :], strict=True)
        return ours + [replace(rig.summary(times), note=name) for name, times in theirs]

    def versus(self, jobs: list[Job]) -> list[Measurement]:
        return self.race(jobs, vendors=True)

    def _build(self, job: Job) -> Future[Kernel]:
        key = (self.target.identity(job.problem, job.candidate), job.source)
        self.kernels[key] = (
            self.kernels.pop(key) if key in self.kernels else self._assemblers.submit(self.target.built, job)
        )
        if len(self.kernels) > KEPT_KERNELS:
            del self.kernels[next(iter(self.kernels))]
        return self.kernels[key]

    def _built(self, job: Job) -> Measurement:
        try:
            self._build(job).result().require_launchable()
        except GemmlabError as error:
            return Measurement("failed", note=str(error))
        return Measurement("untimed")


def _listen(requests: "queue.SimpleQueue[str]") -> None:
    """On a thread, so that the process ends with its parent even while a kernel hangs."""
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must not be taken for a reply
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    worker = Worker(cast(IsolatedTarget, target(**json.loads(sys.argv[1]))))
    while True:
        request = json.loads(requests.get())
        jobs = [Job(**job | {"problem": Problem(**job["problem"])}) for job in request["jobs"]]
        try:
            reply: dict[str, Any] = {"results": [asdict(result) for result in getattr(worker, request["do"])(jobs)]}
        except (GemmlabError, MemoryError) as error:
            reply = {"error": str(error) or "out of memory"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
