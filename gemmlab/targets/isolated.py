"""A target whose kernels run on a device, in a measuring process that is replaced whenever one misbehaves."""

import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from gemmlab import host
from gemmlab.checks import checked_rate
from gemmlab.errors import MachineError, UnsupportedError
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import complete
from gemmlab.targets.base import Job, Measurement
from gemmlab.targets.codegen import CodegenTarget
from gemmlab.targets.timing import Harness, with_drift
from gemmlab.targets.toolchain import temporary_files

SET_UP_SECONDS = 300.0  # for starting, building and making operands
HANG_SECONDS = 5.0  # on top of what the arithmetic can explain
LOADING_SECONDS = 30.0  # for reading a job's operand files
HOPELESS = 40  # times the best so far
OUTPACED = 1.2
MOST_EXTENSIONS = 10  # of a time limit, for a process that other programs kept waiting


class Lost(Exception):
    """The measuring process gave no result. The arguments are a row's status and note."""


class MeasuringProcess:
    def __init__(self, spec: Mapping[str, Any]) -> None:
        # The worker must import this very copy of gemmlab, and nothing from the current folder (-P).
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        with temporary_files():
            self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._child = host.start_group(
                [sys.executable, "-P", "-m", "gemmlab.targets.worker", json.dumps(spec)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONIOENCODING": "utf-8"},
            )
        except OSError as error:
            self._errors.close()
            raise MachineError(f"Cannot start the measuring process: {error}.") from error
        self.end = weakref.finalize(self, _end, self._child, self._errors, os.getpid())
        assert self._child.stdout
        self._replies = host.Pipes([self._child.stdout.fileno()])

    @property
    def alive(self) -> bool:
        return self.end.alive and self._child.poll() is None

    def ask(self, request: Mapping[str, Any], seconds: float) -> list[Measurement]:
        """Anything but a clean answer ends the process: its memory or its device may be damaged."""
        try:
            reply = json.loads(self._exchange(json.dumps(request), seconds))
            if "machine" in reply:
                raise MachineError(reply["machine"])
            if "error" in reply:
                raise Lost("failed", reply["error"])
        except BaseException:
            self.end()
            raise
        results = [Measurement(**result) for result in reply["results"]]
        if any(result.status == "wrong" for result in results):
            self.end()
        return results

    def _exchange(self, line: str, seconds: float) -> bytes:
        assert self._child.stdin
        with suppress(OSError):  # it has ended, and its status will say why
            self._child.stdin.write(line.encode() + b"\n")
            self._child.stdin.flush()
        reply = b""
        while data := self._read(seconds):
            if (reply := reply + data).endswith(b"\n"):
                return reply
        code = self._child.wait()
        self._errors.seek(0)
        last_words = self._errors.read().decode(errors="replace").strip().splitlines()[-1:]
        if cause := host.killed_from_outside(code, silent=not last_words):
            raise MachineError(
                f"The measuring process was killed from outside ({cause}), "
                "as the system does when memory or another limit runs out."
            )
        if crash := host.crash_of(code):
            raise Lost("failed", f"crashed: {crash}")
        raise Lost("failed", ": ".join([f"the measuring process ended with status {code}", *last_words]))

    def _read(self, seconds: float) -> bytes:
        """The next part of a reply, which is empty if the process has ended."""
        left, queued = seconds, host.seconds_queued(self._child)
        for _ in range(MOST_EXTENSIONS):
            for _, data in self._replies.read(left):
                return data
            # Time spent waiting for a core is the machine's doing, and does not count towards a hang.
            before, queued = queued, host.seconds_queued(self._child)
            left = min(queued - before, seconds)
        raise Lost("timeout", f"no result within {seconds:.3g} s")


def _end(child: "subprocess.Popen[bytes]", errors: IO[bytes], parent: int) -> None:
    if os.getpid() == parent:
        if child.poll() is None:
            host.kill_group(child)
        with suppress(OSError):
            child.__exit__(None, None, None)
        errors.close()


def require_memory(problem: Problem, needed: int, available: int, owner: str) -> None:
    if needed > available:
        raise UnsupportedError(
            f"{problem} is too large for {owner}'s memory: measuring it needs {needed / 2**30:,.1f} GiB, "
            f"and {owner} has {available / 2**30:,.1f} GiB."
        )


class IsolatedTarget(CodegenTarget):
    noisy = True
    builds_disturb = True  # whether assembling must finish before timing begins
    drifts = False  # whether the device's speed changes so much that a search must allow for it
    kept_bytes = 128 << 20  # of operands for problems that the current jobs do not need
    slowest_gflops: float  # a kernel below this rate is taken to hang

    def __init__(self, timeout: float | None) -> None:
        super().__init__()
        self.timeout = None if timeout is None else checked_rate("timeout", timeout)
        self._process: MeasuringProcess | None = None
        self._prepared: list[Job] = []
        self._references: dict[Problem, Job] = {}
        self._turn = threading.RLock()

    @abstractmethod
    def harness(self, problem: Problem) -> Harness:
        """Called in the measuring process only."""

    def enter_worker(self) -> None:
        """Called once in the measuring process, before anything else."""

    def measure(self, jobs: Sequence[Job]) -> Iterator[Measurement]:
        for index, job in enumerate(jobs):
            reference = self._references.get(job.problem)
            timed = [job, reference] if reference else [job]
            (result,) = self._run("measure", timed, ahead=jobs[index + 1 : index + 64])
            # A reference must slow down as the leaders do, so it is replaced once they have left it behind.
            ahead = not reference or (result.estimate_us or math.inf) * OUTPACED < (reference.best_us or 0)
            if self.drifts and ahead and result.estimate_us and not result.disturbed and not job.source:
                self._references[job.problem] = replace(job, best_us=result.estimate_us)
            yield result

    def build_ahead(self, jobs: Sequence[Job]) -> None:
        """Assemble kernels side by side, for problems whose operands would not all fit in memory at once."""
        with self._turn, suppress(Lost):  # measuring them will tell which is to blame
            self._prepare([], [])
            self._ask("assemble", jobs, SET_UP_SECONDS)

    def confirm(self, jobs: Sequence[Job]) -> list[Measurement]:
        if not jobs:
            return []
        reference = self._references.get(jobs[0].problem)
        timed = [*jobs, reference] if reference else jobs
        results = self._run("interleave", timed)
        if len(results) == len(timed):
            if not reference or not reference.best_us:
                return results
            # With the reference among them, the finalists' estimates can be ranked with those of later candidates.
            now = results.pop()
            drift = now.us / reference.best_us if now.us and not now.disturbed else 1.0
            return [with_drift(result, drift) for result in results]
        # One of them spoiled the interleaved timing. Find which, and run the others again.
        alone = [self._run("interleave", [job])[0] for job in jobs]
        sound = [job for job, result in zip(jobs, alone, strict=True) if result.status == "ok"]
        again = iter(self.confirm(sound)) if len(sound) < len(jobs) else None
        return [next(again) if again and result.status == "ok" else result for result in alone]

    def versus_vendor(self, job: Job) -> dict[str, Measurement]:
        ours, *theirs = self._run("versus", [job])
        return {"gemmlab": ours} | {result.note: result for result in theirs}

    def sample(self, jobs: Sequence[Job]) -> list[Measurement]:
        return self._run("sample", jobs)

    def probe(self, dtype: str) -> Measurement:
        """Called in the measuring process only. The `readings` are the device's ceilings."""
        raise NotImplementedError

    def close(self) -> None:
        with self._turn:
            if self._process:
                self._process.end()

    def _run(self, task: str, jobs: Sequence[Job], ahead: Sequence[Job] = ()) -> list[Measurement]:
        """The worker's results, or a single one that says what went wrong."""
        with self._turn:
            self._prepare(jobs, ahead)
            try:
                if failed := [r for r in self._ask("assemble", jobs, SET_UP_SECONDS) if r.status == "failed"]:
                    return failed[:1]
                seconds = sum(map(self._patience, jobs)) * (1 if task == "measure" else 4)
                return self._ask(task, jobs, SET_UP_SECONDS if task == "probe" else seconds)  # probes assemble too
            except Lost as lost:
                return [Measurement(lost.args[0], note=lost.args[1])]

    def _prepare(self, jobs: Sequence[Job], ahead: Sequence[Job]) -> None:
        if not (self._process and self._process.alive):
            self.require_device()
            self._process, self._prepared = MeasuringProcess(self.recipe() or {}), []
        if any(job not in self._prepared for job in jobs):
            self._prepared = [*jobs, *ahead]
            for problem in {job.problem for job in self._prepared}:
                self.require(problem)
            arithmetic = sum(problem.flops for problem in {job.problem for job in self._prepared})
            try:
                self._ask("prepare", self._prepared, SET_UP_SECONDS + arithmetic / self.slowest_gflops / 1e9)
            except Lost as lost:
                raise MachineError(f"Could not set up {jobs[0].problem} for measuring: {lost.args[1]}") from None

    def _ask(self, task: str, jobs: Sequence[Job], seconds: float) -> list[Measurement]:
        assert self._process
        plain = [
            vars(job) | {"problem": job.problem.to_dict(), "candidate": complete(self.forks, job.candidate)}
            for job in jobs
        ]
        return self._process.ask({"do": task, "jobs": plain}, seconds)

    def _patience(self, job: Job) -> float:
        p = job.problem
        work = p.flops + 64 * p.batch * (p.m * p.k + p.k * p.n + p.m * p.n)  # moving and checking an element costs too
        explained = 3 * work / self.slowest_gflops / 1e9
        grace = HANG_SECONDS + LOADING_SECONDS if job.operands else HANG_SECONDS
        return self.timeout or grace + min(explained, HOPELESS * (job.best_us or math.inf) / 1e6 + explained / 20)
