"""Tuned CPU kernels, through library.matmul, beside NumPy's OpenBLAS and oneDNN. Prints Markdown.

    python benchmarks/cpu.py suite --threads 1
    python benchmarks/cpu.py suite --threads 2
    python benchmarks/cpu.py suite --dtype f64
    python benchmarks/cpu.py suite --target avx2 --blas-kernel Haswell
    .ci/windows python benchmarks/cpu.py suite --suite benchmarks/suites/cpu-short.csv --budget 6
    python benchmarks/cpu.py scaling --threads 16
    python benchmarks/cpu.py stream-k --threads 2
    python benchmarks/cpu.py first
    python benchmarks/cpu.py exported --budget 40

Run it on a quiet machine. oneDNN (pip install onednn) is timed for f32 on one thread.
"""

import os
import sys

# Either of these can hold OpenBLAS to a slower kernel, and it reads them as NumPy is imported.
for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS":
    os.environ.pop(variable, None)
if "--blas-kernel" in sys.argv[:-1]:
    os.environ["OPENBLAS_CORETYPE"] = sys.argv[sys.argv.index("--blas-kernel") + 1]

import argparse
import ctypes
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from queue import SimpleQueue
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from suite import heading, read_suite, row, size
from threadpoolctl import threadpool_info, threadpool_limits

import gemmlab as gl
from gemmlab import host
from gemmlab.targets.arrays import stored_array
from gemmlab.targets.cpu.assemble import SharedObject, assemble
from gemmlab.targets.cpu.harness import wait_until_idle
from gemmlab.targets.cpu.target import CpuTarget

ROUNDS = 21
BATCH_SECONDS = 0.005
STREAM_K_SIZES = gl.Problem(16, 6, 65536), gl.Problem(32, 12, 65536), gl.Problem(1024, 1024, 64)
SCALING_SIZES = gl.Problem(1024, 1024, 1024), gl.Problem(2048, 64, 2048), gl.Problem(128, 128, 16384)
TUNED_COUNTS, OTHER_COUNTS = (16, 256), (1, 3, 10, 37, 100, 333, 700, 1500)
CLOCKS = {"wall": time.perf_counter, "thread": time.thread_time}
Call = Callable[[], object]


class Product:
    """Random operands as a NumPy user has them: `x @ w` is the problem."""

    def __init__(self, problem: gl.Problem) -> None:
        random = np.random.default_rng()
        self.w, self.x, self.out = (stored_array(problem, matrix, random)[0].T for matrix in "abd")
        assert gl.Problem.of(self.x, self.w) == problem
        self.problem, self._expected = problem, self.x.astype(float) @ self.w.astype(float)

    def check(self, call: Call) -> None:
        self.out.fill(np.nan)
        call()
        tolerance = 2 * np.finfo(self.out.dtype).eps * (self.problem.k + 8)
        assert np.abs(self.out - self._expected).max() <= tolerance, f"a wrong result for {self.problem}"

    def through(self, matmul: Callable[..., object]) -> Call:
        x, w, out = self.x, self.w, self.out
        self.check(lambda: matmul(x, w, out=out))
        return lambda: matmul(x, w, out=out)

    def onednn(self) -> Call | None:
        path, p = Path(sys.prefix, "lib", "libdnnl.so"), self.problem
        if p.dtype != "f32" or not path.exists():
            return None
        for needed in "libintlc.so.5", "libimf.so", "libsvml.so", "libtbb.so.12", "libur_loader.so.0", "libsycl.so.9":
            if (path.parent / needed).exists():  # its wheel does not say where they are
                ctypes.CDLL(str(path.parent / needed))
        sgemm, count, address = ctypes.CDLL(str(path)).dnnl_sgemm, ctypes.c_int64, ctypes.c_void_p
        x, w, out = (
            (address(array.ctypes.data), count(p.stored(matrix)[2]))
            for array, matrix in ((self.x, "b"), (self.w, "a"), (self.out, "d"))
        )
        letters = (ctypes.c_char(letter.encode()) for letter in reversed(p.trans))  # it is row-major
        arguments = *letters, count(p.n), count(p.m), count(p.k), ctypes.c_float(1), *x, *w, ctypes.c_float(0), *out
        self.check(lambda: sgemm(*arguments))
        return lambda: sgemm(*arguments)


def fma_loop(target: CpuTarget, problem: gl.Problem) -> Call:
    """As many flops as the problem has, from independent multiply-adds on random numbers in registers."""
    vector, suffix = "zmm" if target.name == "avx512" else "ymm", "ps" if problem.dtype == "f32" else "pd"
    sums, values = range(2, 14), np.random.default_rng().uniform(-1, 1, 32).astype(f"f{int(problem.dtype[1:]) // 8}")
    lines = [
        ".intel_syntax noprefix", '.section .note.GNU-stack, "", @progbits', ".text", ".globl peak", "peak:",
        *(f"vmovups {vector}{i}, [rsi + {8 * i}]" for i in (0, 1, *sums)),
        ".p2align 6", "Again:", *(f"vfmadd231{suffix} {vector}{i}, {vector}0, {vector}1" for i in sums),
        "dec rdi", "jg Again", "vzeroupper", "ret",
    ]  # fmt: skip
    code, values = SharedObject(assemble("\n".join(lines) + "\n")), np.tile(values, 2)
    peak = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(code.address("peak"))
    trips = problem.flops // (2 * len(sums) * target.isa.vector_bytes // values.itemsize)
    address = values.ctypes.data
    return lambda keep_alive=(code, values): peak(trips, address)


def race(problem: gl.Problem, calls: dict[str, Call], threads: int, clock: str = "wall") -> dict[str, np.ndarray]:
    """GFLOPS in each of some alternating rounds. Each turn is a warm-up and then a timed batch."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    order, now = list(calls), CLOCKS[clock]
    for turn in range(ROUNDS):
        for name in order[turn % len(order) :] + order[: turn % len(order)]:
            call, count, began = calls[name], 0, now()
            while now() - began < BATCH_SECONDS:
                call()
                count += 1
            began = now()
            for _ in range(count):
                call()
            seconds[name].append((now() - began) / count)
            if threads > 1:
                wait_until_idle()
    return {name: problem.flops / np.array(times) / 1e9 for name, times in seconds.items()}


def ratio(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Round by round, since a shared machine's speed can change between rounds."""
    return float(np.median(ours / theirs))


class Tuned(NamedTuple):
    library: gl.Library
    winner: str
    candidates: int
    seconds: float


def tuned(problem: gl.Problem, target: CpuTarget, limits: argparse.Namespace, **options: object) -> Tuned:
    began = time.perf_counter()
    study = gl.tune([problem], target=target, budget=limits.budget, seconds=limits.seconds, progress=False, **options)
    target.close()
    winner = study.winners()[problem].removeprefix(f"{target.name}_")
    return Tuned(study.library(), winner, study.measured, time.perf_counter() - began)


def tuned_suite(target: CpuTarget, options: argparse.Namespace) -> dict[gl.Problem, Tuned]:
    """With several jobs, the largest sizes go first, and each has a core to itself."""
    problems, free = read_suite(options.suite, dtype=options.dtype), SimpleQueue[int]()
    if options.jobs == 1:
        return {problem: tuned(problem, target, options) for problem in problems}
    for core in sorted(host.host().cores):
        free.put(core)

    def on_a_core(problem: gl.Problem) -> Tuned:
        core = free.get()
        try:
            return tuned(problem, gl.target(target.name, cores=[core]), options)
        finally:
            free.put(core)

    with ThreadPoolExecutor(options.jobs) as jobs:
        found = {problem: jobs.submit(on_a_core, problem) for problem in sorted(problems, key=lambda p: -p.flops)}
    return {problem: found[problem].result() for problem in problems}


def suite(target: CpuTarget, options: argparse.Namespace) -> None:
    winners = tuned_suite(target, options)
    if target.threads == 1 and host.CAN_PIN:  # this is also what holds oneDNN to one thread
        host.pin_thread(max(host.host().cores))
    heading(
        "m×n×k",
        "gemmlab",
        "OpenBLAS",
        "oneDNN",
        "÷ OpenBLAS",
        "÷ better",
        "÷ FMA peak (best ÷ best)",
        "Candidates (s)",
        "Winner",
    )
    over_blas, over_better = [], []
    for problem, (library, winner, candidates, seconds) in winners.items():
        product, effort = Product(problem), f"{candidates} ({seconds:.0f})"
        calls = {"gemmlab": product.through(library.matmul), "OpenBLAS": product.through(np.matmul)}
        if target.threads == 1 and target.triple == "x86_64-linux-gnu":  # as the FMA loop and oneDNN's wheel are
            calls |= {"peak": fma_loop(target, problem)} | ({"oneDNN": call} if (call := product.onednn()) else {})
        rates = race(problem, calls, target.threads, options.clock)
        ours, peers = rates["gemmlab"], [rates[name] for name in ("OpenBLAS", "oneDNN") if name in rates]
        over_blas.append(ratio(ours, rates["OpenBLAS"]))
        over_better.append(min(ratio(ours, peer) for peer in peers))
        gflops = (f"{np.median(rates[n]):.1f}" if n in rates else "" for n in ("gemmlab", "OpenBLAS", "oneDNN"))
        peak = f"{ratio(ours, rates['peak']):.2f} ({ours.max() / rates['peak'].max():.2f})" if "peak" in rates else ""
        row([size(problem), *gflops, f"{over_blas[-1]:.2f}", f"{over_better[-1]:.2f}", peak, effort, winner])
        del product, calls
    for name, summary in ("Geometric mean", geometric_mean), ("Lowest", min):
        row([name, "", "", "", f"{summary(over_blas):.3f}", f"{summary(over_better):.3f}", "", "", ""])
    if sys.platform == "win32":
        return
    import resource

    own, worker = (resource.getrusage(who).ru_maxrss >> 10 for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(f"\nPeak memory: {own} MiB in this process and {worker} MiB in the largest measuring process.")


def scaling(target: CpuTarget, options: argparse.Namespace) -> None:
    """Each thread count, in doublings up to the target's, is tuned on its own and raced with as many BLAS threads."""
    heading("Threads", *(f"{size(problem)}: GFLOPS (÷ OpenBLAS)" for problem in SCALING_SIZES), "Geometric mean")
    for threads in sorted({target.threads, *(2**power for power in range(target.threads.bit_length()))}):
        cells, ratios = [], []
        for problem in SCALING_SIZES:
            library = tuned(problem, gl.target(target.name, threads=threads), options).library
            product = Product(problem)
            with threadpool_limits(threads, "blas"):
                calls = {"gemmlab": product.through(library.matmul), "OpenBLAS": product.through(np.matmul)}
                rates = race(problem, calls, threads, options.clock)
            ratios.append(ratio(rates["gemmlab"], rates["OpenBLAS"]))
            cells.append(f"{np.median(rates['gemmlab']):.0f} ({ratios[-1]:.2f})")
        row([threads, *cells, f"{geometric_mean(ratios):.2f}"])


def stream_k(target: CpuTarget, options: argparse.Namespace) -> None:
    """Each kind of schedule is tuned on its own, with the same budget."""
    heading("m×n×k", "Whole tiles", "Stream-K", "Ratio", "Stream-K's winner")
    for problem in STREAM_K_SIZES:
        space, product = target.space([problem]), Product(problem)

        def cuts(candidate: dict[str, object], problem: gl.Problem = problem) -> bool:
            return not target.rejections(problem, candidate) and bool(target.kernel(problem, candidate).schedule.slots)

        whole, *_ = tuned(problem, target, options, space=space.replace(valid=lambda c: not cuts(c)))
        cut, winner, *_ = tuned(problem, target, options, space=space.replace({"StreamK": [1, 2, 3]}, valid=cuts))
        rates = race(
            problem, {"whole": product.through(whole.matmul), "cut": product.through(cut.matmul)}, target.threads
        )
        row(
            [
                size(problem),
                *(f"{np.median(rate):.1f}" for rate in rates.values()),
                f"{ratio(rates['cut'], rates['whole']):.2f}",
                winner,
            ]
        )


def exported(target: CpuTarget, options: argparse.Namespace) -> None:
    """Layers are tuned at a few token counts and exported. The C library is then called at other counts."""
    layers = {replace(p, n=1) for p in read_suite(options.suite) if p.trans[1] == "N" and p.m * p.k >= 1 << 20}
    layers = sorted(layers, key=lambda p: (p.m * p.k, p.m, p.trans))[:4]
    layers = [replace(layer, trans=options.trans or layer.trans) for layer in layers]
    problems = [replace(layer, n=n) for layer in layers for n in TUNED_COUNTS]
    library = reduce(gl.Library.merge, (tuned(problem, target, options).library for problem in problems))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        shared = next(path for path in library.export(folder) if path.suffix in (".so", ".dylib", ".dll"))
        sgemm = ctypes.CDLL(str(shared)).gemmlab_sgemm
    heading("m×k", *(f"n = {n}" for n in OTHER_COUNTS), "Geometric mean")
    count, address, everything = ctypes.c_int64, ctypes.c_void_p, []
    for layer in layers:
        ratios = []
        for n in OTHER_COUNTS:
            product = Product(p := replace(layer, n=n))
            arrays = (product.w, "a"), (product.x, "b"), (product.out, "d")
            w, x, out = ((address(array.ctypes.data), count(p.stored(matrix)[2])) for array, matrix in arrays)
            start = *(ctypes.c_char(letter.encode()) for letter in p.trans), count(p.m), count(n), count(p.k)
            product.check(call := partial(sgemm, *start, ctypes.c_float(1), *w, *x, ctypes.c_float(0), *out))
            rates = race(p, {"gemmlab": call, "OpenBLAS": product.through(np.matmul)}, target.threads, options.clock)
            ratios.append(ratio(rates["gemmlab"], rates["OpenBLAS"]))
        everything += ratios
        row([f"{layer.m}×{layer.k} {layer.trans}", *(f"{each:.2f}" for each in [*ratios, geometric_mean(ratios)])])
    print(f"\nAs multiples of OpenBLAS: geometric mean {geometric_mean(everything):.3f}, lowest {min(everything):.3f}.")


def first(target: CpuTarget, options: argparse.Namespace) -> None:
    product, began = Product(gl.Problem(512, 512, 512)), time.perf_counter()
    product.through(gl.tune([product.problem], progress=False).library().matmul)
    print(
        f"\nFrom gl.tune, with its defaults, to a checked product of 512×512×512: {time.perf_counter() - began:.1f} s."
    )


def main() -> None:
    parts = {"suite": suite, "scaling": scaling, "stream-k": stream_k, "first": first, "exported": exported}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts, nargs="?", default="suite")
    parser.add_argument("--suite", type=Path, default=Path(__file__).parent / "suites" / "cpu.csv")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--budget", type=int, default=200)
    parser.add_argument("--seconds", type=float, help="the most for tuning one size")
    parser.add_argument("--jobs", type=int, default=1, help="tune so many of a suite's sizes at once; races run alone")
    parser.add_argument("--dtype", choices=["f32", "f64"])
    parser.add_argument("--trans", choices=["NN", "TN"], help="for the exported layers; TN is how PyTorch stores them")
    parser.add_argument("--blas-kernel", help="hold OpenBLAS to this kernel, to race a narrower target on equal terms")
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="`thread` suits one thread on a busy machine")
    options = parser.parse_args()
    sys.stdout.reconfigure(encoding="utf-8")
    if options.jobs > 1 and options.threads > 1:
        parser.error("--jobs gives each size one core, so it needs --threads 1")
    if options.clock == "thread" and options.threads > 1:
        parser.error("--clock thread counts one thread's time, so it needs --threads 1")
    target = gl.target(options.target, threads=options.threads)
    warnings.filterwarnings("ignore", "The search is partial")  # the table gives the counts
    threadpool_limits(options.threads, "blas")
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    print(f"{target.device}. NumPy {np.__version__} with {blas['internal_api']} {blas['version']},", end=" ")
    print(f"{blas.get('architecture')} kernel, {blas['num_threads']} thread(s). Rates are GFLOPS.")
    parts[options.part](target, options)


if __name__ == "__main__":
    main()
