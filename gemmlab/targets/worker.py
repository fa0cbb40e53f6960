"""The measuring process: `python -m gemmlab.targets.worker TARGET_SPEC`. It answers each line of JSON with another.

Candidates run here so that one that crashes or hangs costs a row, not the user's notebook.
"""

import json
import os
import queue
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import asdict, replace
from typing import IO, Any, cast

from gemmlab import host
from gemmlab.errors import GemmlabError, MachineError
from gemmlab.gemm.problem import Problem
from gemmlab.targets import operand_files
from gemmlab.targets.base import Job, Measurement
from gemmlab.targets.isolated import IsolatedTarget
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.registry import target
from gemmlab.targets.sampling import Sampler
from gemmlab.targets.timing import Harness, Reference, steady_rounds

KEPT_KERNELS = 512
LISTENER, ASSEMBLER = "listener", "assembler"  # the threads that run no kernel
FINAL_ALPHA, FINAL_BETA = 0.5, -1.5  # a finalist must also be right with these


class RequestHandler:
    """Each public method answers the request of its name."""

    def __init__(self, device: IsolatedTarget) -> None:
        self.target, self.harnesses = device, dict[Problem, Harness]()
        self.kernels: dict[Any, Future[Kernel]] = {}
        self._assemblers = ThreadPoolExecutor(host.permitted_cores(), ASSEMBLER)
        self._sampler = Sampler(device)
        device.enter_worker()

    def prepare(self, jobs: list[Job]) -> list[Measurement]:
        """Make the operands, and build all the kernels side by side."""
        builds = [self._build(job) for job in jobs]
        problems = dict.fromkeys(job.problem for job in jobs)
        # A study goes round its problems, so the newest is the last to be needed again.
        for problem in [problem for problem in reversed(self.harnesses) if problem not in problems]:
            if sum(harness.nbytes for harness in self.harnesses.values()) > self.target.kept_bytes:
                del self.harnesses[problem]
        self.harnesses |= {
            problem: self.target.harness(problem) for problem in problems if problem not in self.harnesses
        }
        if self.target.builds_disturb:
            wait(builds)
        return []

    def assemble(self, jobs: list[Job]) -> list[Measurement]:
        """Wait for these builds, so that a slow assembler is never taken for a hanging kernel."""
        return list(map(self._built, [self._build(job) for job in jobs]))

    def measure(self, jobs: list[Job]) -> list[Measurement]:
        """A second job is the reference kernel, which has been checked before. Its `best_us` is its own time."""
        job, *references = jobs
        harness, kernel = self.harnesses[job.problem], self._build(job).result()
        if fault := harness.check(kernel, 1.0, job.problem.beta or 0.0):
            return [Measurement("wrong", costs=kernel.resources, note=fault)]
        timer, reference, best_us = harness.timer(kernel), None, job.best_us
        if references and (known_us := references[0].best_us):
            reference = Reference(harness.timer(self._build(references[0]).result()), known_us)
            best_us = best_us or known_us
        return [replace(harness.time(timer, best_us, reference, harness.checked), costs=kernel.resources)]

    def interleave(self, jobs: list[Job], *, vendors: bool = False) -> list[Measurement]:
        """Stops at the first that is wrong, and then returns only that one."""
        harness, kernels, timers = self.harnesses[jobs[0].problem], [self._build(job).result() for job in jobs], []
        for kernel in kernels:
            fault = harness.check(kernel, FINAL_ALPHA, FINAL_BETA if harness.takes_beta else 0.0)
            if fault := fault or harness.check(kernel, 1.0, harness.problem.beta or 0.0):
                return [Measurement("wrong", costs=kernel.resources, note=fault)]
            timers.append(harness.timer(kernel))
        peers = harness.vendors() if vendors else {}
        samples = harness.interleave([*timers, *peers.values()], settle=vendors)
        rounds = steady_rounds(samples) if len(kernels) > 2 else None
        results = [harness.summary(times, rounds) for times in samples]
        ours = [replace(result, costs=kernel.resources) for result, kernel in zip(results, kernels, strict=False)]
        return ours + [replace(result, note=name) for name, result in zip(peers, results[len(ours) :], strict=True)]

    def versus(self, jobs: list[Job]) -> list[Measurement]:
        return self.interleave(jobs, vendors=True)

    def sample(self, jobs: list[Job]) -> list[Measurement]:
        return self._sampler.sample(self.harnesses[jobs[0].problem], jobs, [self._build(job).result() for job in jobs])

    def probe(self, jobs: list[Job]) -> list[Measurement]:
        return [self.target.probe(job.problem.dtype) for job in jobs]

    def measure_on_operands(self, jobs: list[Job]) -> list[Measurement]:
        """The job's operands replace the harness's own, so the harness serves no other job."""
        (job,) = jobs
        harness, kernel = self.harnesses.pop(job.problem), self._build(job).result()
        if fault := harness.check(kernel, 1.0, job.problem.beta or 0.0):
            return [Measurement("wrong", note=fault)]
        error, tolerance = operand_files.check(kernel, harness, **job.operands or {})
        if error > tolerance:
            note = f"the error is {error:.3g}, and {tolerance:.3g} is allowed"
            return [Measurement("wrong", note=note, readings={"error": error})]
        result = harness.summary(harness.interleave([harness.timer(kernel)])[0])
        cores = host.cores_of(each for each in threading.enumerate() if not each.name.startswith((LISTENER, ASSEMBLER)))
        readings = {"error": error, "cores": " ".join(map(str, sorted(cores))) or None}
        return [replace(result, costs=kernel.resources, readings=readings)]

    def _build(self, job: Job) -> Future[Kernel]:
        key = (self.target.identity(job.problem, job.candidate), job.source, job.planned_n)
        self.kernels[key] = (
            self.kernels.pop(key) if key in self.kernels else self._assemblers.submit(self.target.built, job)
        )
        if len(self.kernels) > KEPT_KERNELS:
            del self.kernels[next(iter(self.kernels))]
        return self.kernels[key]

    def _built(self, build: Future[Kernel]) -> Measurement:
        try:
            build.result().require_launchable()
        except MachineError:
            raise
        except GemmlabError as error:
            return Measurement("failed", note=str(error))
        return Measurement("untimed")


def _listen(lines: IO[bytes], requests: "queue.SimpleQueue[bytes]") -> None:
    """On a thread, so that the process ends with its parent even while a kernel hangs."""
    for line in lines:
        requests.put(line)
    os._exit(0)


def main() -> None:
    host.forbid_core_dumps()
    host.keep_full_speed()
    lines, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", encoding="utf-8")
    # On Windows, a library that looks at standard input as it loads would wait for the listener's read to end.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever a library prints must not be taken for a reply
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(lines, requests), name=LISTENER, daemon=True).start()
    handler = RequestHandler(cast(IsolatedTarget, target(**json.loads(sys.argv[1]))))
    while True:
        request = json.loads(requests.get())
        jobs = [Job(**job | {"problem": Problem(**job["problem"])}) for job in request["jobs"]]
        try:
            reply: dict[str, Any] = {"results": [asdict(result) for result in getattr(handler, request["do"])(jobs)]}
        except MemoryError as error:
            reply = {"machine": f"This machine is out of memory. {error}".strip()}
        except (MachineError, OSError) as error:
            reply = {"machine": str(error)}
        except GemmlabError as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
