import numpy as np
import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.course import measuring, racing
from gemmlab.course.racing import Operands, race, speedup


def test_the_solutions_pass(solution):
    assert measuring.check_speedup(solution("02", "speedup"))
    assert measuring.check_roof(solution("02", "roof"))


def in_turn(summary, rounds=150):
    def speedup(old, new):
        olds, news = zip(*[(old(), new()) for _ in range(rounds)], strict=True)
        return summary(olds) / summary(news)

    return speedup


def test_a_ratio_of_medians_passes_too():
    assert measuring.check_speedup(in_turn(np.median))


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (in_turn(np.mean), "first call"),
        (in_turn(lambda times: np.mean(times[5:])), "interrupted"),
        (lambda old, new: np.median([old() for _ in range(99)]) / np.median([new() for _ in range(99)]), "heats up"),
        (in_turn(min), "not the shortest time"),
        (lambda old, new: in_turn(np.median)(new, old), "old time divided by the new"),
        (in_turn(np.median, 1000), "400 calls are used up"),
        (lambda old, new: [old() / new()], "one number"),
    ],
)
def test_each_poor_method_meets_the_machine_that_shows_it_up(answer, said):
    verdict = measuring.check_speedup(answer)
    assert verdict.outcome == "failed" and said in verdict.message


@pytest.mark.parametrize(
    "roof",
    [
        lambda m, n, k, size, peak, rate: min(peak, rate * m * n * k / size / (m * k + k * n + m * n)),
        lambda m, n, k, size, peak, rate: min(peak, rate * 2 * m * n * k / size / (m * k + k * n)),
        lambda m, n, k, size, peak, rate: min(peak, rate * 2 * m * n * k / 4 / (m * k + k * n + m * n)),
        lambda m, n, k, size, peak, rate: rate * 2 * m * n * k / size / (m * k + k * n + m * n),
    ],
)
def test_a_wrong_roof_is_shown_its_arithmetic(roof):
    verdict = measuring.check_roof(roof)
    assert verdict.outcome == "failed" and "should be" in verdict.message and "bytes" in verdict.message


def test_only_a_right_product_is_handed_out_for_timing():
    problem = gl.Problem(37, 5, 600, lda=41)
    operands, target = Operands(problem), gl.target("cpu", threads=1)
    operands.bind(target.kernel(problem, {}))
    with pytest.raises(gl.GemmlabError, match=r"185 of 185 elements are wrong: D\[0, 0\] is nan"):
        operands.checked(lambda: None)  # though D held the right answer
    with pytest.raises(gl.GemmlabError, match="elements are wrong"):
        operands.checked(lambda: np.matmul(operands.a[:, :-1], operands.b[:-1], out=operands.d))
    with pytest.raises(gl.GemmlabError, match="was written for"):
        operands.bind(target.kernel(gl.Problem(99, 5, 600), {}))
    with pytest.raises(gl.GemmlabError, match="f32 NN"):
        Operands(gl.Problem(4, 4, 4, trans="TN"))


def test_rivals_take_turns_and_none_is_always_first():
    order = []

    def contestant(name):
        return lambda: order[-1:] == [name] or order.append(name)

    us = race({name: contestant(name) for name in "abc"}, rounds=3)
    assert "".join(order) == "abc" + "abc" + "bca" + "cab"
    assert list(us) == list("abc") and len(us) == 3


@pytest.mark.parametrize(("batches", "kept"), [([1.5], 1.5), ([9, 1.2], 1.2), ([9, 8, 7], 7)])
def test_an_interrupted_batch_is_timed_again_but_not_for_ever(monkeypatch, batches, kept):
    milliseconds = iter([1, 1, *batches])  # made up: two warm-up calls, and then the batches
    monkeypatch.setattr(racing, "_seconds", lambda call, count: next(milliseconds) / 1e3)
    assert race({"call": None}, rounds=1)["call"].item() == pytest.approx(1e3 * kept)
    assert not list(milliseconds)


@pytest.mark.parametrize(
    ("new", "said"),
    [
        ([5, 5, 5, 5, 50], "2.00× (2.00 to 2.00), faster"),
        ([20, 20, 20, 20, 1], "0.50× (0.50 to 0.50), slower"),
        ([5, 5, 8, 20, 20], "1.25× (0.50 to 2.00), no clear difference"),
        ([2500] * 5, "0.004× (0.004 to 0.004), slower"),
        ([9.96] * 5, "1.00× (1.00 to 1.00), no clear difference"),
    ],
)
def test_a_speedup_is_put_into_words(new, said):
    assert speedup(pd.Series([10] * 5), pd.Series(new)) == said
