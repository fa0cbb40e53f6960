import pandas as pd
import pytest

import gemmlab as gl
from gemmlab import samples
from gemmlab.course.stream_k import against_the_plan, check_partition
from gemmlab.kernels.schedule import Schedule


def scheduled(tiles, iterations, workers, **options):
    items = Schedule(tiles, 1, 1, iterations, grid=workers, **{"mode": 1} | options).items()
    return [[item[1:4] for item in items if item.worker == worker] for worker in range(workers)]


def rounded_down(tiles, iterations, workers):
    """The usual slip: the remainder is nobody's."""
    shares, stop = scheduled(tiles, iterations, workers), tiles * iterations // workers * workers
    kept = [[(t, begin, min(end, stop - t * iterations)) for t, begin, end in share] for share in shares]
    return [[item for item in share if item[1] < item[2]] for share in kept]


def singly(tiles, iterations, workers):
    shares = scheduled(tiles, iterations, workers)
    return [[(tile, at, at + 1) for tile, begin, end in share for at in range(begin, end)] for share in shares]


def test_the_solution_passes_and_so_does_the_real_schedule(solution):
    assert check_partition(solution("05", "partition"))
    assert check_partition(scheduled)


@pytest.mark.parametrize(
    ("partition", "said"),
    [
        (rounded_down, "Iteration 2 of tile 2 is run 0 times. On random matrices, D[6, 0] is"),
        (lambda t, i, w: [[(tile, 0, i) for tile in range(t)]] * w, "is run 2 times"),
        (lambda t, i, w: [[(n, 0, i) for n in range(t) if n * w // t == me] for me in range(w)], "Worker 0 runs 8"),
        (lambda *sizes: scheduled(*sizes)[::-1], "in order"),
        (singly, "Join them"),
        (lambda t, i, w: [[(0, me * t * i // w, (me + 1) * t * i // w)] for me in range(w)], "has the item (0, 0, 4)"),
        (lambda *sizes: [share for share in scheduled(*sizes) if share], "should be 5 lists"),
    ],
)
def test_a_wrong_partition_gets_a_counterexample(partition, said):
    verdict = check_partition(partition)
    assert verdict.outcome == "failed" and said in verdict.message


def test_the_recordings_still_say_what_the_lesson_says_of_them():
    traces = samples.h100_traces()
    whole, shared = traces.groupby("StreamK")["stop_us"].max()
    assert 0.9 < shared / whole < 1.1 and traces.query("phase == 'add'")["tile"].nunique() == 8
    sweep = samples.h100_sweep().query("status == 'ok' and GlobalSplitU == 1 and StreamK < 4")

    def gains(rows):
        us = rows.groupby([rows["StreamK"] > 0, "m", "n", "k"])["us"].min()
        return {str(gl.Problem(*size)).split()[0]: gain for size, gain in (us[False] / us[True]).items()}

    fixed = gains(sweep.query("MacroTile0 == 128 and MacroTile1 == 256"))
    assert {size for size, gain in fixed.items() if gain < 1} == {"1536×1536×1536", "4096×4096×2048"}
    assert max(gains(sweep).values()) < 1.05


def test_the_sentence_on_a_measurement_follows_the_clock_and_not_the_plan():
    whole, shared = pd.DataFrame({1: [8.0], 2: [8.0], 3: [16.0]}), pd.DataFrame({1: [4.0], 2: [8.0], 3: [20.0]})
    one, two, three = against_the_plan(whole, shared, cores=2).splitlines()
    assert "a gain" in one and one.endswith("faster")
    assert "no gain" in two and two.endswith("no clear difference")
    assert "a gain" in three and three.endswith("0.80× (0.80 to 0.80), slower")
    assert "a gain" not in against_the_plan(whole, shared, cores=1)
