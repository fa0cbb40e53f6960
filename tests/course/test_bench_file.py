"""Every file here is made up."""

from pathlib import Path

import nbformat
import pytest

import gemmlab as gl
from gemmlab.course import bench_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

HEADER = "transA,transB,batch_count,m,n,k,a_type,b_type,d_type,compute_type,hipblaslt-Gflops,us"
LOG = "".join(
    f"[{place}]:{HEADER}\n    T,N,1,1024,512,256,f16_r,f16_r,f16_r,f32_r,{268435.456 / us:.1f},{us}\n"
    f"    --Solution index: {place}\n    --Solution name:  Cijk_Alik_Bljk_HHS_BH_MT{tile}x64x32_MI16x16x1_SN_WGM8\n"
    for place, (tile, us) in enumerate([(64, 10), (128, 8)])
)


@pytest.fixture(scope="module")
def template():
    """Runs the notebook's own cells, with other settings, and gives its variables."""
    notebook = nbformat.read(Path(__file__).parents[2] / "notebooks" / "10-your-bench-file.ipynb", 4)
    settings, *cells = (cell.source for cell in notebook.cells if cell.cell_type == "code")

    def run(report=False, **chosen):
        names = {"display": lambda *shown: None}
        exec(settings, names)
        names |= chosen
        exec("\n".join(cell for cell in cells if report or "gl.report" not in cell), names)
        names["scratch"].cleanup()
        return names

    return run


def saved(path, text):
    path.write_text(text)
    return path


def test_the_made_up_faults_win_nothing_and_the_exports_read_back(template, tmp_path):
    run = template(OUT=tmp_path)
    assert run["fates"].sum() == len(run["table"]) and run["fates"]["kept"] == len(run["cleaned"])
    assert set(run["table"]["basis"]) == {"modelled"}
    reasons = set(bench_file.false_winners(run["table"])["but"])
    assert reasons == {"its other timings are slower", "another run of it was wrong"}
    assert run["lists"].loc["DepthU"].tolist() == [[16, 32, 64, 128], [64], ""]
    assert run["lists"].loc["GlobalSplitU", "look beyond"] == "above"

    (search,) = gl.read_config(tmp_path / "next-sweep.yaml").searches
    assert search.space.parameters == dict(run["lists"]["keep"])
    assert [(p.m, p.n, p.k) for p in search.problems] == list(bench_file.SIZES)
    assert len(gl.read_bench(tmp_path / "problems.yaml")) == len(bench_file.SIZES)
    assert set(gl.compare(run["table"], gl.read_bench(tmp_path / "clean.csv"))["speedup"]) == {1}


def test_a_log_is_compared_with_its_first_choice_and_keeps_its_constants(template, tmp_path):
    run = template(PATH=saved(tmp_path / "bench.log", LOG))
    assert "first choice" in run["meaning"] and run["change"]["speedup"][0] == pytest.approx(1.25, rel=1e-4)
    assert "MacroTile0: [128]" in run["config"] and "WorkGroupMapping: [8]" in run["config"]


def test_an_earlier_file_is_compared_and_no_export_is_replaced(template, tmp_path, capsys):
    old, new = (saved(tmp_path / f"{us}.csv", f"m,n,k,us\n64,64,64,{us}\n") for us in (5, 10))
    mine = saved(tmp_path / "clean.csv", "mine")
    assert template(PATH=new, EARLIER=old, OUT=tmp_path)["change"]["verdict"].tolist() == ["slower"]
    assert mine.read_text() == "mine" and "Skipped" in capsys.readouterr().out


TUNABLEOP = """Validator,PT_VERSION,2.5.0
GemmTunableOp_Half_TN,tn_1024_1024_1024,Default,0.10
GemmTunableOp_Half_TN,tn_2048_2048_2048,Gemm_Hipblaslt_1,0.50
GemmTunableOp_Half_TN,tn_2048_2048_2048,Gemm_Hipblaslt_2,0.40
"""


def test_a_kernel_is_never_compared_with_itself(template, tmp_path, capsys):
    path = saved(tmp_path / "tunableop.csv", TUNABLEOP)
    assert "change" not in template(PATH=path)
    assert "Skipped. No problem has a valid timing both of" in capsys.readouterr().out
    assert template(PATH=path, BASELINE="Gemm_Hipblaslt_1")["change"]["speedup"].tolist() == pytest.approx([1.25])


def test_the_exports_and_the_report_go_to_the_home_folder(template, tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    template(PATH=saved(tmp_path / "bench.log", LOG), OUT="~/gemm-out", report=True)
    written = {path.name for path in (tmp_path / "home" / "gemm-out").iterdir()}
    assert written == {"clean.csv", "problems.yaml", "next-sweep.yaml", "report.html"}
    assert not (tmp_path / "~").exists()
    with pytest.raises(gl.GemmlabError, match="Cannot make the folder"):
        bench_file.output_folder("bench.log")


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k,dtype\n64,64,64,f16\n",
        "m,n,k,us,status,Tile\n64,64,64,5,wrong,1\n64,64,64,6,failed,2\n",
        f"[0]:{HEADER}\n    T,N,1,8,8,8,f16_r,f16_r,f16_r,f32_r,1.024,1\n",
    ],
    ids=["untimed", "all failing", "one nameless row"],
)
def test_a_file_that_cannot_answer_a_step_skips_it(template, tmp_path, capsys, text):
    template(PATH=saved(tmp_path / "bench.csv", text), OUT=tmp_path / "new")
    assert "Skipped. No problem has two timed solutions" in capsys.readouterr().out
    assert len(gl.read_config(tmp_path / "new" / "next-sweep.yaml").searches[0].problems) == 1


def test_the_solution_passes(solution):
    assert bench_file.check_winners(solution("10", "winners"))


def by(statistic, runs):
    scores = runs.dropna().groupby(["size", "solution"])["gflops"].agg(statistic).sort_values()
    return dict(scores.index.tolist())


def without(runs, statuses, *, everywhere=False):
    key = runs["solution"] if everywhere else runs["size"] + runs["solution"]
    return runs[~key.isin(key[runs["status"].isin(statuses)])]


@pytest.mark.parametrize(
    "answer",
    [
        lambda runs: by("median", runs),
        lambda runs: by("max", without(runs, ["wrong"])),
        lambda runs: by("mean", without(runs, ["wrong"])),
        lambda runs: by("median", without(runs, ["wrong", "timeout"])),
        lambda runs: by("median", without(runs, ["wrong"], everywhere=True)),
    ],
    ids=["drops only the wrong rows", "best run", "mean", "condemns a timeout", "condemns on every size"],
)
def test_wrong_winners_get_the_runs_that_show_it(answer):
    verdict = bench_file.check_winners(answer)
    assert verdict.outcome == "failed" and "For these runs you gave" in verdict.message and "\nA: " in verdict.message
