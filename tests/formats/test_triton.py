import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.formats import ReadWarning

SIZES = {"M": [64.0, 512.0], "N": [1536.0] * 2, "K": [4096.0] * 2}
SERIES = {"Alpha": [31.5, 52.25], "Our kernel": [44.0, 48.5]}
ROWS = [
    [1536, 64, "Alpha", 31.5],
    [1536, 64, "Our kernel", 44],
    [1536, 512, "Alpha", 52.25],
    [1536, 512, "Our kernel", 48.5],
]
STYLES = {
    "saved": lambda frame: frame.to_csv(index=False),
    "printed": lambda frame: f"matmul:\n{frame.to_string()}\n",
    "folded": lambda frame: f"matmul:\n{frame.to_string(line_width=30)}\n",
    "in small letters": lambda frame: (
        f"matmul:\n{frame.rename(columns={key: key.lower() for key in SIZES}).to_string()}\n"
    ),
}


def rows(table):
    return table[["m", "n", "solution", "gflops"]].values.tolist()


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("arguments", "column", "value"),
    [
        ({"tp_size": 2.0}, "problem_detail", "tp_size=2"),
        ({"mode": "fwd"}, "problem_detail", "mode=fwd"),
        ({"dtype": "torch.float16"}, "dtype", "f16"),
    ],
)
def test_an_argument_is_no_series(read, style, arguments, column, value):
    table = read(STYLES[style](pd.DataFrame(SIZES | arguments | SERIES)), unit="gflops")
    assert (rows(table), set(table[column])) == (ROWS, {value})


def test_a_column_that_could_be_either_is_asked_about(read):
    text = STYLES["saved"](pd.DataFrame(SIZES | {"world": 8.0} | SERIES))
    with pytest.warns(ReadWarning, match="roles={'world': 'problem'}"):
        assert rows(read(text, unit="gflops")) == ROWS
    assert rows(read(text, unit="gflops", roles={"world": "problem"})) == ROWS
    assert read(text, unit="gflops", roles={"world": "solution"})["solution"].nunique() == 3


def test_a_launch_argument_names_the_solution_and_a_bandwidth_is_none(read):
    with pytest.warns(ReadWarning, match="GB/s"):
        table = read("M,N,K,num_warps,Ours,Ours (GB/s)\n8,8,8,4,1.5,900.5\n8,8,8,8,2.5,950.5\n", unit="tflops")
    assert table["solution"].tolist() == ["Ours num_warps=4", "Ours num_warps=8"]


def test_tables_stay_apart_by_their_titles(read, tmp_path):
    frame = pd.DataFrame(SIZES | SERIES)
    for title in ("fp16", "fp8"):
        frame.to_csv(tmp_path / f"{title}.csv", index=False)
    printed = read("".join(f"{title}:\n{frame}\n" for title in ("fp16", "fp8", "fp8")), unit="ms")
    assert printed["problem_detail"].tolist() == ["fp16"] * 4 + ["fp8"] * 8
    assert gl.read_bench(tmp_path, unit="ms")["problem_detail"].tolist() == ["title=fp16"] * 4 + ["title=fp8"] * 4


@pytest.mark.parametrize("style", ["saved", "printed"])
def test_a_count_of_tokens_is_the_missing_size(read, style):
    text = STYLES[style](pd.DataFrame({"batch_size": SIZES["M"]} | SERIES))
    options = {"unit": "gflops", "defaults": {"m": 1536, "k": 4096}}
    with pytest.warns(ReadWarning, match="'batch_size' is taken for n"):
        assert rows(read(text, **options)) == ROWS
    assert rows(read(text, columns={"n": "batch_size"}, **options)) == ROWS
    with pytest.raises(gl.GemmlabError, match=r"columns={'n': 'batch_size'}"):
        read(text, unit="gflops")


def test_rows_that_pandas_left_out_are_reported(read_faulty):
    frame = pd.DataFrame({"M": range(1, 21), "N": 8, "K": 8, "Ours": 1.5})
    table, unused = read_faulty(f"matmul:\n{frame.to_string(max_rows=4)}\n", unit="ms")
    assert (table["n"].tolist(), list(unused)) == ([1, 2, 19, 20], [5])


def test_a_report_that_was_rearranged_and_annotated(read):
    frame = pd.DataFrame(SERIES | SIZES | {"Remarks": "checked"})
    with pytest.warns(ReadWarning, match="'Remarks'"):
        assert rows(read(STYLES["saved"](frame).replace("64.0", "\uff16\uff14\uff0e\uff10"), unit="gflops")) == ROWS
