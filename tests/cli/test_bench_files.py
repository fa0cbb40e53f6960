"""read, compare and bench. All timings here are made up."""

import re
import sys
from pathlib import Path

import pytest

import gemmlab as gl

HEADER = "transA,transB,batch_count,m,n,k,a_type,hipblaslt-Gflops,us"
PROGRAM = f"""
import sys
print("[0]:{HEADER}")
print("    N,N,1," + sys.argv[sys.argv.index("-m") + 1] + ",500,100,f32_r,1000,100")
if "two words" not in sys.argv:
    sys.exit("no device")
"""


def quoted(text):
    """A shell on Windows knows only double quotes."""
    return re.sub(r"'(.+=.+)'", r'"\1"', text) if sys.platform == "win32" else text


def log(name, gflops):
    Path(name).write_text(f"[0]:{HEADER}\n    N,N,1,1000,500,100,f32_r,{gflops},{1e5 / gflops}\n")


def test_read_summarises_and_converts(gemmlab):
    log("a.log", 1000)
    assert "1000×500×100" in gemmlab("read a.log --csv a.csv --problem-sizes sizes.yaml").stdout
    assert gl.read_bench("a.csv")["gflops"].tolist() == [1000]
    assert gl.read_config("sizes.yaml").searches[0].problems == [gl.Problem(1000, 500, 100)]
    assert gemmlab("read - --bench-yaml -", input=Path("a.log").read_text()).stdout.startswith("- {function: matmul")
    assert "--overwrite" in gemmlab("read a.log --csv a.csv", code=2).stderr


def test_read_writes_the_winners_as_an_override(gemmlab):
    record = f"[0]:{HEADER}\n    N,N,1,1000,500,100,f32_r,{{}},{{}}\n    --Solution index: {{}}\n"
    Path("a.log").write_text(
        "hipBLASLt git version: abc1234\n" + record.format(1e3, 100, 7) + record.format(2e3, 50, 9)
    )
    gemmlab("read a.log --override override.txt")
    assert "abc1234" in Path("override.txt").read_text()
    assert gl.read_bench("override.txt")["solution_index"].tolist() == [9]
    log("bare.log", 1000)
    assert "--print_kernel_info" in gemmlab("read bare.log --override none.txt", code=2).stderr
    assert not Path("none.txt").exists()


def test_read_maps_an_unknown_csv(gemmlab):
    Path("odd.csv").write_text("Rows,Wide,Took\n10,20,2\n")
    assert "formats" in gemmlab("read odd.csv", code=2).stderr
    gemmlab("read odd.csv --column m=Rows --column n=Wide --column ms=Took --default k=30 --column-major --csv out.csv")
    assert gl.read_bench("out.csv")[["m", "n", "k", "us"]].values.tolist() == [[10, 20, 30, 2000]]


def test_read_opens_a_study_and_keeps_control_codes_from_the_terminal(gemmlab):
    target, space = gl.CustomTarget(lambda problem, candidate: 5), gl.SearchSpace({"Word": ["a\x1b]0;b"]})
    gl.tune(gl.Problem(8, 8, 8), target=target, space=space, path="run")
    assert "Word=a ]0;b" in gemmlab("read run").stdout


@pytest.mark.parametrize(
    ("after", "options", "code", "verdict"),
    [
        (900, "", 0, "slower"),
        (900, "--fail-on-regression", 1, "slower"),
        (900, "--fail-on-regression --threshold 0.2", 0, "same"),
        (1100, "--fail-on-regression", 0, "faster"),
    ],
)
def test_compare_fails_only_on_a_regression_and_only_if_asked(gemmlab, after, options, code, verdict):
    log("a.log", 1000)
    log("b.log", after)
    assert f"1 {verdict}" in gemmlab(f"compare a.log b.log --csv out.csv {options}", code=code).stdout
    assert verdict in Path("out.csv").read_text()


def test_bench_passes_arguments_whole_and_keeps_the_rows_of_a_failure(gemmlab, python_program):
    name = python_program("stand-in", PROGRAM).name
    assert "1000×500×100" in gemmlab(f"bench --program ./{name} -m 1000 --note", "two words").stdout
    failed = gemmlab(f"bench --program ./{name} --csv out.csv -- -m 1000", code=1)
    assert "no device" in failed.stderr and len(gl.read_bench("out.csv")) == 1
    assert "no program" in gemmlab("bench --program ./absent -m 8", code=2).stderr


@pytest.mark.parametrize(
    ("text", "way_out"),
    [
        ("M,N,K,cu_num,us\n1,2,3,80,4\n", "Pass --default dtype=f8, say."),
        ("SizeI,SizeJ,SizeK,Cijk_Ailk_Bljk_SB,Fan speed\n8,8,8,1,2\n", "with --role 'Fan speed=problem', or"),
        (
            "MinimumRequiredVersion: 5.0.0\nArchitectureName: gfx950\nProblemType: {DataType: 7}\n"
            "Solutions: [{}]\nExactLogic: [[[8192, 8192, 8192], [0, 550.25]]]\n",
            "as in --default clock_mhz=2400. If they are GFLOPS, pass --unit 'gflops'.",
        ),
    ],
    ids=["default", "role", "unit"],
)
def test_a_warning_gives_its_way_out_once_as_an_option(gemmlab, text, way_out):
    assert quoted(way_out) in gemmlab("read -", input=text).stderr


def test_the_way_out_is_given_as_options_that_work(gemmlab):
    Path("a.csv").write_text("m,n,k,kernel,us,My Result\n8,8,8,fast,1,PASS\n8,8,8,fast,1,FAIL\n8,8,8,slow,2,PASS\n")
    assert quoted("--column 'validation=My Result'") in gemmlab("read a.csv").stderr
    shown = gemmlab("read a.csv --column", "validation=My Result").stdout
    assert "1 ok row left out" in shown and "slow" in shown and "fast" not in shown

    Path("b.csv").write_text("m,n,k,dtype,trans,solution_index,us\n8,8,8,f16,NN,7,1\n")
    assert "Pass --git-version," in gemmlab("read b.csv --override -", code=2).stderr
    assert "abc1234" in gemmlab("read b.csv --override - --git-version abc1234").stdout


def test_compare_and_report_take_a_solution_or_a_file_as_the_baseline(gemmlab):
    Path("a.csv").write_text("m,n,k,solution,gflops\n8,8,8,cuBLAS,100\n8,8,8,ours,80\n")
    Path("b.csv").write_text("m,n,k,solution,gflops\n8,8,8,theirs,50\n")
    assert "0.800×" in gemmlab("compare a.csv --baseline cuBLAS --fail-on-regression", code=1).stdout
    assert "baseline: b.csv" in (text := gemmlab("compare a.csv --baseline b.csv").stdout) and "2.000×" in text
    assert "--baseline" in gemmlab("compare a.csv", code=2).stderr
    assert "nothing to compare" in gemmlab("compare a.csv --baseline a.csv", code=2).stderr

    gemmlab("report a.csv --before b.csv --baseline cuBLAS")
    page = Path("report.html").read_text("utf-8")
    assert "0.800× as fast as cuBLAS" in page and "2.000× as fast as before" in page
    assert "--overwrite" in gemmlab("report b.csv", code=2).stderr
