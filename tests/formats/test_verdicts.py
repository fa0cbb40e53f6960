import pytest

import gemmlab as gl
from gemmlab.gemm.readings import parameter_columns


def sweep(heading, good, bad, time="1"):
    """The faster kernel has one bad repeat."""
    return f"m,n,k,Tile,us,{heading}\n8,8,8,16,2,{good}\n8,8,8,32,1,{good}\n8,8,8,32,{time},{bad}\n"


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (sweep("Validation", "PASSED", "FAILED"), None),
        (sweep("Validation", "NO_CHECK", "FAILED (error 0.3)", time="ERR"), None),
        (sweep("Validation", "PASSED", "FAILED"), {"status": "Validation"}),
        (sweep("Correct?", "yes", "no"), None),
        (sweep("is_valid", "1.0", "0.0"), None),
        (sweep("Pass/Fail", "", "Fail: 12 elements"), None),
        (sweep("Status,Verification Result", "ok,pass", "ok,fail"), None),
        (sweep("Result", "OK.", "Mismatch."), None),
        (sweep("Validation", "✓", "FAILED at element 3"), None),
        (sweep("Status", "OK", "Verification failed"), None),
        (sweep("isCorrect", "True", "False"), None),
        (sweep("Mismatches", "0", "17"), None),
        (sweep("QA", "true", "false"), {"validation": "QA"}),
        (sweep("Status", "PASS", "FAIL"), {"validation": "Status"}),
    ],
)
def test_one_failed_check_rules_out_the_other_repeats(read, text, columns):
    table = read(text, columns=columns)
    assert table["status"].tolist() == ["ok", "ok", "wrong"] and parameter_columns(table) == ["Tile"]
    assert gl.analysis.winners(table)["solution"].tolist() == ["Tile=16"]


@pytest.mark.parametrize("heading", ["Status", "Result"])
def test_a_bare_failure_costs_its_row_and_says_so(read, heading):
    with pytest.warns(gl.formats.ReadWarning, match=f"'validation': '{heading}'"):
        assert read(sweep(heading, "PASS", "FAIL"))["status"].tolist() == ["ok", "ok", "failed"]


@pytest.mark.parametrize(
    "column",
    [("verify", 1, 0), ("validation", 0, 0), ("bounds_check", "none", "full"), ("pass", 2, 0), ("accuracy", 0.5, 0)],
)
def test_switches_and_numbers_are_no_verdicts(read, column):
    table = read(sweep(*column))
    assert set(table["status"]) == {"ok"} and column[0] in table


def test_a_plain_csv_states_its_basis(read):
    for heading, columns in ("Basis", None), ("Origin", None), ("Origin", {"basis": "Origin"}):
        table = read(sweep(heading, "Measured", "modeled"), columns=columns)
        assert table["basis"].tolist() == ["measured", "measured", "modelled"] and parameter_columns(table) == ["Tile"]
    assert read(sweep("Simulated", "no", "yes"))["basis"].tolist() == ["measured", "measured", "modelled"]
    assert read("m,n,k,us\n8,8,8,1\n", defaults={"basis": "Simulated"})["basis"].tolist() == ["modelled"]
    with pytest.raises(gl.GemmlabError, match="basis"):
        read("m,n,k,us\n8,8,8,1\n", defaults={"basis": "guessed"})


def test_our_headings_do_not_hide_a_unit_or_a_check(read):
    assert read("m,n,k,solution,status,basis,ms\n8,8,8,a,ok,modelled,2\n")["us"].tolist() == [2000]
    assert read("m,n,k,solution,status,basis,us,Valid\n8,8,8,a,ok,measured,2,no\n")["status"].tolist() == ["wrong"]
    assert read("m,n,k,solution,status,basis,us\n8,8,8,a,ok,Modeled,2\n")["basis"].tolist() == ["modelled"]
