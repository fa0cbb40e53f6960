"""Record the samples that gemmlab.samples serves, on an H100: python benchmarks/record_h100.py FOLDER [sweep|fusion]"""

import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
from layers import Layer

import gemmlab as gl
from gemmlab.targets.base import Job
from gemmlab.targets.cuda.pytorch import activate

SIZES = "1536x1536x1536", "2560x1792x4096", "4096x4096x2048", "4096x16x4096", "512x512x16384"
# The second size is 140 of these tiles.
TRACED = {"MacroTile0": 128, "MacroTile1": 256, "SourceSwap": 0, "L2Promotion": 256, "StreamKFullTiles": 0}
ROW_SIDES = [{"MacroTile0": rows, "Consumers": count} for rows, count in ((64, 1), (128, 2), (192, 3), (256, 2))]
SCHEDULES = [{"StreamK": mode, "GlobalSplitU": split} for mode, split in ((0, 1), (0, 4), (1, 1), (3, 1), (4, 1))]
LISTS = {
    "MacroTile1": [16, 64, 128, 192, 256],
    "SourceSwap": [0],
    "Stages": [3, 0],
    "ClusterM": [1, 2],
    "L2Promotion": [256],
    "WorkGroupMapping": [8],
}
FEATURES, TOKENS, DEPTHS = 4096, (16, 256, 4096), (256, 1024, 4096, 16384)
STARTS, ROUNDS = 8, 21


def record_sweep(folder: Path) -> None:
    target, problems = gl.target("sm_90a"), [gl.Problem.parse(size, dtype="bf16", trans="TN") for size in SIZES]
    space = gl.SearchSpace(LISTS, groups=[ROW_SIDES, SCHEDULES])
    study = gl.tune(problems, target=target, space=space, backend="exhaustive", budget=space.size, progress=False)
    sweep = study.results.query("not confirmation").drop(columns=["generation", "confirmation"])
    gl.formats.write_csv(sweep.round({"gflops": 0, "us": 2, "spread": 4}), folder / "sweep.csv")

    races = study.versus_vendor().drop(columns="spread")
    gl.formats.write_csv(races.round({"gflops": 0, "us": 2}), folder / "cublas.csv")

    traces = {mode: target.kernel(problems[1], TRACED | {"StreamK": mode}).trace() for mode in (0, 3)}
    pd.concat(traces, names=["StreamK", None]).reset_index(level=0).round(3).to_csv(folder / "traces.csv", index=False)


def best_start(target: Any, problem: gl.Problem) -> gl.Library:
    jobs = [Job(problem, start) for start in target.starts(problem)[:STARTS]]
    times = [result.us for result in target.measure(jobs)]
    return gl.Library(target, {problem: jobs[times.index(min(times))].candidate})


def fusion_times(target: Any, problem: gl.Problem) -> dict[str, float]:
    """Microseconds, timed in turn. The product adds the bias in every way, so the ways differ only in the gelu."""
    layer, linear = Layer(problem), Layer(replace(problem, epilogue="bias"))
    ours, theirs = linear.through(best_start(target, linear.problem)), linear.pytorch_ways()[0]
    graphs = {
        "product alone": linear.graph(ours),
        "fused": layer.graph(layer.through(best_start(target, problem))),
        "product, then gelu": layer.graph(lambda operands: activate("gelu", ours(operands))),
        "PyTorch": layer.graph(lambda operands: activate("gelu", theirs(operands))),
    }
    times = layer.race(list(graphs.values()), ROUNDS)
    return {name: median(times[graph]) for name, graph in graphs.items()}


def record_fusion(folder: Path) -> None:
    target, rows = gl.target("sm_90a"), []
    for tokens, k in product(TOKENS, DEPTHS):
        problem = gl.Problem(FEATURES, tokens, k, dtype="bf16", trans="TN", epilogue="bias+gelu")
        for name, us in fusion_times(target, problem).items():
            timing = {
                "status": "ok",
                "gflops": round(problem.flops / us / 1e3),
                "us": round(us, 2),
                "basis": "measured",
            }
            epilogue = {"epilogue": "bias"} if name == "product alone" else {}
            rows.append(problem.to_dict() | epilogue | {"device": target.device, "solution": name} | timing)
            print(f"{problem}, {name}: {us:.1f} µs", flush=True)
        gl.formats.write_csv(pd.DataFrame(rows), folder / "fusion.csv", overwrite=True)


if __name__ == "__main__":
    recorders = {"sweep": record_sweep, "fusion": record_fusion}
    for part in sys.argv[2:] or recorders:
        recorders[part](Path(sys.argv[1]))
