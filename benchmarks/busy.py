"""The tour's search on a busy machine, beside the same search on a quiet one. Prints Markdown.

    python benchmarks/busy.py
    python benchmarks/busy.py --threads 1 --runs 3

Start it on a quiet machine. It makes the load itself: twice as many processes as there are cores, each of which
computes and rests for random spells. The winners are compared afterwards, in turn, with those processes gone.
"""

import argparse
import multiprocessing
import random
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from cpu import Product, fma_loop, race, ratio
from suite import heading, row, size

import gemmlab as gl
from gemmlab.host import permitted_cores
from gemmlab.targets.cpu.target import CpuTarget

PROBLEMS = [gl.Problem(384, 384, 384), gl.Problem(2048, 16, 1024), gl.Problem(150, 100, 3000)]
BUDGET = 40
WORK_SECONDS, REST_SECONDS = 2.0, 1.0  # the longest spells


def compute_and_rest(seed: int) -> None:
    spells, parent = random.Random(seed), multiprocessing.parent_process()
    while parent.is_alive():
        until = time.monotonic() + spells.uniform(0, WORK_SECONDS)
        while time.monotonic() < until:
            pass
        time.sleep(spells.uniform(0, REST_SECONDS))


@contextmanager
def load(seed: int) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    processes = [
        context.Process(target=compute_and_rest, args=(1000 * seed + number,), daemon=True)
        for number in range(2 * permitted_cores())
    ]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.join()


def tour(threads: int, seed: int) -> tuple[gl.Study, float]:
    """The first notebook's search, and the seconds that it took."""
    target, began = gl.target("cpu", threads=threads), time.perf_counter()
    space = target.space(PROBLEMS).replace({"Unroll": [4, 8, 16], "PrefetchB": [0]})
    study = gl.Study(PROBLEMS, target=target, space=space, seed=seed)
    study.step()
    study.run(budget=BUDGET, progress=False)
    return study, time.perf_counter() - began


def peak(target: CpuTarget) -> float:
    """The best rate of a loop of multiply-adds on one core, times the threads."""
    if not target.name.startswith("avx"):
        return target.ceiling_gflops(PROBLEMS[0])
    return target.threads * race(PROBLEMS[0], {"peak": fma_loop(target, PROBLEMS[0])}, 1)["peak"].max()


def shares(busy: gl.Study, quiet: gl.Study, threads: int) -> list[float]:
    """On each problem, the speed of the busy run's winner over that of the quiet run's."""
    found = []
    for problem in PROBLEMS:
        product = Product(problem)
        calls = {"busy": product.through(busy.library().matmul), "quiet": product.through(quiet.library().matmul)}
        rates = race(problem, calls, threads)
        found.append(ratio(rates["busy"], rates["quiet"]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--threads", type=int, default=permitted_cores())
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The machine was busy")  # the table says so
    quiet, seconds = tour(options.threads, seed=0)
    peaks, highest, every = [peak(quiet.target)], [], []
    print(f"{quiet.target.device}, beside {2 * permitted_cores()} busy processes. Rates are GFLOPS.")
    heading("Run", "Seconds", "Highest stored rate", "Disturbed rows", *map(size, PROBLEMS), "Said to be busy")

    def report(name: object, study: gl.Study, seconds: float, cells: list[str]) -> None:
        timed = study.results.query("status == 'ok'")
        figures = f"{seconds:.0f}", f"{timed['gflops'].max():.1f}", f"{timed['disturbed'].mean():.0%}"
        row([name, *figures, *cells, "yes" if "busy" in study.notices else "no"])

    report("quiet", quiet, seconds, [""] * len(PROBLEMS))
    for run in range(1, options.runs + 1):
        with load(run):
            busy, seconds = tour(options.threads, seed=run)
        every.append(shares(busy, quiet, options.threads))
        highest.append(busy.results["gflops"].max())
        peaks.append(peak(quiet.target))
        report(run, busy, seconds, [f"{share:.2f}" for share in every[-1]])
    for name, summary in ("Median", median), ("Lowest", min):
        row([name, "", "", "", *(f"{summary(column):.2f}" for column in zip(*every, strict=True)), ""])
    under = sum(rate <= max(peaks) for rate in highest)
    print(f"\nThe peak is {max(peaks):.1f}. In {under} of {options.runs} busy runs, no stored rate is above it.")


if __name__ == "__main__":
    main()
