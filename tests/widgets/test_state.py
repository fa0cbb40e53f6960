import gemmlab as gl
from gemmlab.targets.base import Measurement
from gemmlab.widgets.state.selection import Selection


def test_the_fastest_vendor_is_timed_once_on_each_problem(monkeypatch):
    problems, asked = [gl.Problem(8, 8, 8), gl.Problem(8, 8, 16, lda=12)], []

    def versus_vendor(job):
        asked.append(job.problem)
        rates = {"gemmlab": 9.0} | ({"slow": 2.0, "quick": 3.0} if job.problem.lda else {})
        return {name: Measurement("ok", rate, 1 / rate) for name, rate in rates.items()} | {
            "bad": Measurement("failed")
        }

    target = gl.CustomTarget(lambda problem, candidate: 1.0)
    monkeypatch.setattr(target, "versus_vendor", versus_vendor)
    selection = Selection.of(gl.tune(problems, target=target, space=gl.SearchSpace({"Tile": [1]}), backend="random"))
    selection.data.lines.time_vendor(selection.data.study, selection.data.tasks)
    selection.data.lines.time_vendor(selection.data.study, selection.data.tasks)
    assert asked == problems
    assert [selection.data.levels(number).get("vendor") for number in (0, 1)] == [None, ("quick", 3.0)]
