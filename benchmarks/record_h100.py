"""Record the samples that gemmlab.samples serves, on an H100: python benchmarks/record_h100.py FOLDER"""

import sys
from pathlib import Path

import pandas as pd

import gemmlab as gl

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


def main(folder: Path) -> None:
    target, problems = gl.target("sm_90a"), [gl.Problem.parse(size, dtype="bf16", trans="TN") for size in SIZES]
    space = gl.SearchSpace(LISTS, groups=[ROW_SIDES, SCHEDULES])
    study = gl.tune(problems, target=target, space=space, backend="exhaustive", budget=space.size, progress=False)
    sweep = study.results.query("not confirmation").drop(columns=["generation", "confirmation"])
    gl.formats.write_csv(sweep.round({"gflops": 0, "us": 2, "spread": 4}), folder / "sweep.csv")

    races = study.versus_vendor().drop(columns="spread")
    gl.formats.write_csv(races.round({"gflops": 0, "us": 2}), folder / "cublas.csv")

    traces = {mode: target.kernel(problems[1], TRACED | {"StreamK": mode}).trace() for mode in (0, 3)}
    pd.concat(traces, names=["StreamK", None]).reset_index(level=0).round(3).to_csv(folder / "traces.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
