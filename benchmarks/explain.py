"""How right, how useful and how quick explanations are. Prints Markdown.

    python benchmarks/explain.py                      # every part that needs only a CPU
    python benchmarks/explain.py limits time          # some parts: limits, advice, time, busy
    python benchmarks/explain.py advice --target cuda --candidates 30
    python benchmarks/explain.py limits --record tests/inspection/recorded.json

Start it on a quiet machine. All the parts take about six minutes. The part `busy` makes its own load.
"""

import argparse
import json
import multiprocessing
import random
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from suite import heading, row, size

import gemmlab as gl
from gemmlab.host import host, permitted_cores
from gemmlab.inspection.explanation import SECONDS, advice
from gemmlab.inspection.explanation.recording import Recorder
from gemmlab.targets.base import Job

P = gl.Problem
CPU_SIZES = [
    P(512, 512, 512), P(256, 256, 256), P(96, 96, 96), P(768, 256, 640, trans="NT"), P(1024, 64, 768, trans="TN"),
    P(3072, 8, 768), P(64, 1568, 576), P(128, 128, 4096), P(1024, 1024, 32), P(257, 255, 511, dtype="f64"),
]  # fmt: skip
GPU_SIZES = [
    P(*sizes, dtype="bf16", trans="TN")
    for sizes in (
        (1024, 1024, 1024), (2048, 2048, 2048), (4096, 4096, 2048), (6144, 1024, 4096), (4096, 16, 14336),
        (4096, 128, 4096), (3000, 3000, 3000), (704, 5120, 2048), (256, 256, 32768), (3072, 768, 8192),
    )
]  # fmt: skip
SLOW = 0.7  # of a size's best
FIRST_GUESSES = 5  # among which a size's best is sought. The true best is no slower.
ADVICE_SECONDS = 220  # for that whole part. Explanations get less than their usual time if that is needed to keep it.
LEAST_SECONDS = 1.2
RECORDED_ROUNDS = 12


class Case(NamedTuple):
    limit: str
    problem: gl.Problem
    candidate: dict[str, Any]
    threads: int = 1


def known_limits(name: str) -> list[Case]:
    """Kernels that each have one thing wrong with them, or for arithmetic nothing, on any of the instruction sets."""
    lanes, many = gl.target(name).isa.vector_bytes // 4, max(permitted_cores(), 2)
    deep = max(4096, host().caches[3] // 8192)  # so that 8192 rows of A are four times the last cache or more
    height, width = {16: (4, 6), 8: (2, 6), 4: (3, 8)}[lanes]
    good = {"ThreadTile0": height, "ThreadTile1": width, "PackB": int(lanes == 4)}
    rows, wide = height * lanes, {"ThreadTile0": 1, "ThreadTile1": 12, "PackB": int(lanes == 4)}
    thin = {"ThreadTile0": 7 if lanes == 8 else 12, "ThreadTile1": 1, "BlockM": 0}
    dots = {"VectorAxis": "K", "PackA": 0, "ThreadTile0": 4}
    cases = {
        "arithmetic": [
            (P(192, 384, 256), good | {"BlockM": 192}),
            (P(384, 768, 384), good | {"BlockM": 192, "DepthU": 384}),
            (P(96, 384, 192, dtype="f64"), good),
        ],
        "dependency chain": [
            (P(256, 256, 256), {"ThreadTile0": 1, "ThreadTile1": 1}),
            (P(192, 192, 512, dtype="f64"), {"ThreadTile0": 1, "ThreadTile1": 2}),
            (P(64, 192, 1024, trans="TN"), {"ThreadTile0": 1, "ThreadTile1": 3, "DepthU": 1024, "Unroll": 8}),
        ],
        "loads": [
            (P(thin["ThreadTile0"] * lanes, 384, 256), thin),
            (P(thin["ThreadTile0"] * lanes, 256, 192, dtype="f64"), thin),
            (P(thin["ThreadTile0"] * lanes * 2, 256, 128), thin | {"PackA": 0}),
        ],
        "memory": [
            (P(8192, 4, deep), good | {"PackA": 0, "DepthU": 16, "BlockM": 0}),
            (P(deep, 2, 8192, trans="TN"), dots | {"ThreadTile1": 2, "DepthU": 4096}),
            (P(2048, 48, 2048), good | {"ThreadTile1": 3, "BlockM": 0, "DepthU": 2048}),
            (P(2048, 2048, 32), good | {"DepthU": 8, "BlockM": 0}),
        ],
        "packing": [
            (P(256, 240, 256, trans="TN"), good | {"MacroTile1": width}),
            (P(192, 96, 256, trans="TN"), good | {"MacroTile0": rows, "MacroTile1": width, "PackB": 1}),
            (P(256, 512, 256, trans="NT"), wide | {"MacroTile0": lanes, "PackB": 1, "MacroTile1": 24}),
        ],
        "edge waste": [
            (P(lanes + 1, 240, 256), good | {"ThreadTile0": 2}),
            (P(1, 240, 256), wide),
            (P(lanes // 4, 480, 128, trans="NT"), wide),
        ],
        "fix-up": [
            (P(256, 256, 64), good | {"DepthU": 8, "GlobalSplitU": 8}),
            (P(128, 128, 128), good | {"DepthU": 8, "StreamK": 3, "StreamKGrid": 16}),
            (P(192, 192, 64), good | {"DepthU": 4, "StreamK": 4, "StreamKGrid": 2, "StreamKSplit": 16}),
        ],
        "launch": [(P(lanes, 4, 4), {}), (P(8, 8, 8), {}), (P(lanes, 6, 16, dtype="f64"), {"PackA": 0})],
    }
    idle = [
        (P(384, 384, 384), good),
        (P(9 * rows, 384, 256), good | {"MacroTile0": 8 * rows}),
        (P(384, 384, 512), good | {"MacroTile1": 96, "StreamK": 3, "StreamKGrid": 1}),
    ]
    alone = [Case(limit, *each) for limit, kernels in cases.items() for each in kernels]
    return alone + [Case("idle workers", *each, many) for each in idle]


class Targets(dict[int | None, Any]):
    """By their threads."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __missing__(self, threads: int | None) -> Any:
        self[threads] = gl.target(self.name, **({"threads": threads} if threads else {}))
        return self[threads]


def changed(candidate: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in candidate.items())


def losses(why: Any) -> str:
    return ", ".join(f"{loss.name} {loss.share:.0%}" for loss in why.losses if loss.share >= 0.03)


def limits(targets: Targets, record: Path | None) -> None:
    heading("Built to be limited by", "Size", "Threads", "Named", "Of the peak", "Losses")
    verdicts, recorded = Counter[str](), []
    for case in known_limits(targets.name):
        kernel = targets[case.threads].kernel(case.problem, case.candidate)
        why = gl.explain(kernel, progress=False)
        verdicts["unsure" if why.unsure else "right" if why.limit == case.limit else "wrong"] += 1
        named = f"unsure ({why.limit})" if why.unsure else why.limit
        row([case.limit, size(case.problem), case.threads, named, f"{why.gflops / why.peak_gflops:.0%}", losses(why)])
        if record:
            recorded.append(recording(case, kernel))
    total = verdicts.total()
    print(f"\nRight for {verdicts['right']} of {total}, unsure of {verdicts['unsure']}, wrong for {verdicts['wrong']}.")
    if record:
        record.write_text("[\n" + ",\n".join(map(json.dumps, recorded)) + "\n]\n")


def recording(case: Case, kernel: Any) -> dict[str, Any]:
    """What the tests reason from."""
    profiler = kernel.target.profiler(case.problem)
    record = Recorder(profiler, lambda *_: None, 2.0).profile(kernel, until=1)
    slowness = [sum(own[index].us for own in record.samples.values()) for index in range(record.rounds)]
    record = record.only(sorted(sorted(range(record.rounds), key=slowness.__getitem__)[:RECORDED_ROUNDS]))
    return case._asdict() | {
        "problem": case.problem.to_dict(),
        "isa": kernel.target.name,
        "ceilings": json.loads(json.dumps(asdict(profiler.ceilings)), parse_float=lambda text: round(float(text), 1)),
        "us": {name: [float(f"{sample.us:.4g}") for sample in own] for name, own in record.samples.items()},
        "traces": [{name: round(ticks) for name, ticks in trace.items()} for trace in record.traces],
    }


def slow_candidates(target: Any, problem: gl.Problem, count: int, seed: int) -> tuple[float, list[dict[str, Any]]]:
    """The size's best rate among the target's first guesses, and random candidates well below it."""
    starts, drawn = target.starts(problem)[:FIRST_GUESSES], target.space([problem]).sample(6 * count, seed=seed)
    best = max(each.gflops or 0 for each in target.measure([Job(problem, start) for start in starts]))
    slow: list[dict[str, Any]] = []
    while drawn and len(slow) < count:
        batch, drawn = drawn[: count - len(slow) + 1], drawn[count - len(slow) + 1 :]
        results = target.measure([Job(problem, each, best_us=problem.flops / best / 1e3) for each in batch])
        slow += [each for each, result in zip(batch, results, strict=True) if 0 < (result.gflops or 0) < SLOW * best]
    return best, slow[:count]


def random_change(kernel: Any, space: Any, draw: random.Random) -> dict[str, Any]:
    """One parameter, to another of its values that gives another valid kernel."""
    changes = [{name: value} for name, values in space.parameters.items() for value in values]
    judged = [(each, *kernel.target.judge(kernel.problem, kernel.candidate | each)) for each in changes]
    valid = [each for each, plan, broken in judged if not broken and plan != kernel.plan]
    name = draw.choice(sorted({name for each in valid for name in each}))
    return draw.choice([each for each in valid if name in each])


def follow(kernel: Any, space: Any, draw: random.Random, seconds: float) -> tuple[Any, dict[str, Any]]:
    """An explanation, and from a timing of its own what its advice gains, beside the model's and a random change."""
    why, profiler = gl.explain(kernel, seconds=seconds, progress=False), kernel.target.profiler(kernel.problem)
    untried = [each.changes for each in advice.suggest(profiler, kernel.candidate, why.times)]
    changes = {"advice": why.advice[:1], "untried": untried[:1], "random": [random_change(kernel, space, draw)]}
    changes = {name: first[0] for name, first in changes.items() if first}
    others = [kernel.target.kernel(kernel.problem, kernel.candidate | each) for each in changes.values()]
    record = Recorder(profiler, lambda *_: None, 0.35).in_turn([kernel, *others], "", until=1)
    ratios = record.ratios([("0", str(number + 1)) for number in range(len(others))])
    return why, dict(zip(changes, ratios, strict=True))


def advise(targets: Targets, options: argparse.Namespace) -> None:
    """On a CPU every other size has all the cores. One that fails, or gets no advice, counts against the advice."""
    on_cpu, began = targets[None].default_dtype == "f32", time.monotonic()
    problems, draw, gains = CPU_SIZES if on_cpu else GPU_SIZES, random.Random(options.seed), list[dict[str, Any]]()
    budget, took = min(0.9 * options.limit, ADVICE_SECONDS), list[float]()
    heading("Size", "Of the best", "Limit", "Seconds", "Advice", "Promised", "Gained", "Untried", "Random", "Losses")
    for number, problem in enumerate(problems[: options.candidates]):
        if time.monotonic() - began > options.limit:
            break
        target = targets[(options.threads or (None if number % 2 else 1)) if on_cpu else None]
        count = len(range(number, options.candidates, len(problems)))
        best, candidates = slow_candidates(target, problem, count, 10 * options.seed + number)
        space = target.space([problem])
        for candidate in candidates:
            if time.monotonic() - began > options.limit:
                break
            spent = time.monotonic() - began
            allowed = (budget - spent) / (options.candidates - len(gains)) - (spent - sum(took)) / (len(gains) + 1)
            try:
                seconds = min(max(allowed, LEAST_SECONDS), SECONDS)
                why, ratios = follow(target.kernel(problem, candidate), space, draw, seconds)
            except Exception:
                print(f"\n{target.solution(candidate)} on {problem} failed:\n{traceback.format_exc(limit=-4)}")
                gains.append({})
                continue
            gains.append(ratios)
            took.append(why.seconds)
            first, limit = why.suggestions[:1], f"unsure ({why.limit})" if why.unsure else why.limit
            row([
                size(problem), f"{why.gflops / best:.0%}", limit, f"{why.seconds:.1f}",
                *((first[0].label, first[0].outcome) if first else ("none", "")),
                *(gained(ratios.get(name)) for name in ("advice", "untried", "random")),
                losses(why) + (f"; {target.solution(candidate)}; {why.us:.1f} µs" if options.verbose else ""),
            ])  # fmt: skip
            if options.verbose and len(gains) % 10 == 1:
                print(f"\n{why}\n")
    if not gains:
        raise SystemExit("No slow candidate was found in the time allowed.")
    heading("Change", "Faster by more than the noise", "Median gain", "Of")
    for name, text in {"advice": "First advice", "untried": "The same, untried", "random": "One at random"}.items():
        faster = sum(name in each and each[name].verdict == "faster" for each in gains)
        typical = median(each[name].speedup if name in each else 1.0 for each in gains)
        row([text, f"{faster} ({faster / len(gains):.0%})", f"{typical:.2f}×", f"{len(gains)} candidates"])
    print(f"\nThe median explanation took {median(took or [0]):.1f} s.")


def gained(ratio: Any) -> str:
    return f"{ratio.speedup:.2f}× ± {ratio.uncertainty:.0%}" if ratio else ""


def timing(targets: Targets) -> None:
    """Each has a new target, so that starting the measuring process counts too."""
    problem, took = P(512, 512, 512), {"one kernel": list[float](), "two kernels": list[float]()}
    began = time.perf_counter()
    ceilings = targets[1].ceilings(again=True)
    print(f"\nMeasuring the ceilings took {time.perf_counter() - began:.1f} s: {ceilings}")
    for candidate in [targets[1].starts(problem)[0], *targets[1].space([problem]).sample(3, seed=0)]:
        for name, times in took.items():
            target = gl.target(targets.name, threads=1)
            kernels = [target.kernel(problem, each) for each in (candidate, target.starts(problem)[1])]
            began = time.perf_counter()
            gl.explain(*kernels[: 1 if name == "one kernel" else 2], progress=False)
            times.append(time.perf_counter() - began)
            target.close()
    heading("Explaining, on 512³", "Median", "Longest", "Of")
    for name, times in took.items():
        row([name, f"{median(times):.1f} s", f"{max(times):.1f} s", f"{len(times)} candidates"])


def spin() -> None:
    while multiprocessing.parent_process().is_alive():
        sum(range(100_000))


@contextmanager
def load() -> Iterator[None]:
    processes = [multiprocessing.get_context("spawn").Process(target=spin) for _ in range(2 * permitted_cores())]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()


def busy(targets: Targets) -> None:
    """The first kernel of each limit, with twice as many spinning processes as there are cores."""
    cases = {case.limit: case for case in reversed(known_limits(targets.name))}.values()
    for case in cases:
        targets[case.threads].ceilings(case.problem.dtype)
    with load():
        whys = [gl.explain(targets[c.threads].kernel(c.problem, c.candidate), progress=False) for c in cases]
    sure = [why.limit == case.limit for why, case in zip(whys, cases, strict=True) if not why.unsure]
    print(f"\nOn a busy CPU: right for {sum(sure)}, unsure of {len(whys) - len(sure)}, wrong for {sure.count(False)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int, help="for the advice; by default 1 and all, in turn")
    parser.add_argument("--candidates", type=int, default=100, help="for the advice, over ten sizes")
    parser.add_argument("--limit", type=float, default=600, help="seconds after which the advice starts no more")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--record", type=Path, help="write the known limits' measurements here")
    parser.add_argument("--verbose", action="store_true", help="name each candidate, and print some explanations")
    options = parser.parse_args()
    targets = Targets(options.target)
    parts = {
        "time": lambda: timing(targets),
        "limits": lambda: limits(targets, options.record),
        "advice": lambda: advise(targets, options),
        "busy": lambda: busy(targets),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"the parts are {', '.join(parts)}, not {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")
    print(f"## Explanations on {targets[None].device}")
    for name in options.parts or parts:
        began = time.perf_counter()
        parts[name]()
        print(f"\nThe part `{name}` took {time.perf_counter() - began:.0f} s.")


if __name__ == "__main__":
    main()
