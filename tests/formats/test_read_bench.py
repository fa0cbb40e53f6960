import csv
import gzip
import io
import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmlab as gl
from gemmlab.files import read_text
from gemmlab.formats import write_csv
from gemmlab.formats.detect import FORMATS
from gemmlab.gemm.readings import parameter_columns
from gemmlab.gemm.table import problem_key, problems_of

NAME = "Cijk_Ailk_Bljk_SB_MT64x32x8_SN_WG16_16_1"
SAMPLES = {
    "hipblaslt": "[0]:transA,transB,m,n,k,d_type,hipblaslt-Gflops,us\n    N,T,100,200,50,f32_r,1250.5,1.59936\n",
    "tensile": f"GFlops, SizeI, SizeJ, SizeK, SizeL, TotalFlops, {NAME}\n0, 100, 200, 1, 50, 2000000, 1250.5\n",
    "tensile log": f'run,a,b,problem-sizes,solution,validation,gflops\n0,0/0,0/0,"(100,200,50)",{NAME},PASSED,1250.5\n',
    "tunableop": "Validator,PT_VERSION,2.9.0\nGemmTunableOp_Half_TN,tn_100_200_50,Default,0.00159936\n",
    "cutlass": "Operation,Disposition,m,n,k,Runtime,GFLOPs\ntile,passed,100,200,50,0.00159936,1250.5\n",
    "aiter": "cu_num,M,N,K,kernelId,kernelName,us\n80,200,100,50,3,a8w8_tile,1.59936\n",
    "triton": "M,N,K,Triton (TFLOPS)\n200.0,100.0,50.0,1.2505\n",
    "plain": "m,n,k,Tile,Time (ms)\n100,200,50,16,0.00159936\n",
}
SAMPLES["own"] = write_csv(gl.read_bench(io.StringIO(SAMPLES["tensile"])))


def respelt(text, delimiter, decimal):
    rows = list(csv.reader(io.StringIO(text), skipinitialspace=True))
    width = max(map(len, rows))
    cells = [
        [re.sub(r"^(\d+)\.(\d+)$", rf"\1{decimal}\2", cell) for cell in row] + [""] * (width - len(row)) for row in rows
    ]
    csv.writer(out := io.StringIO(), delimiter=delimiter).writerows(cells)
    return out.getvalue().encode()


RESAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "semicolons": lambda text: respelt(text, ";", ","),
    "tabs": lambda text: respelt(text, "\t", "."),
    "quoted decimal commas": lambda text: respelt(text, ",", ","),
    "titles and empty rows": lambda text: ("Résultats,,\n\n" + text.replace("\n", "\n,,,\n")).encode("cp1252"),
    "capitals": lambda text: text.upper().encode(),
    "small letters": lambda text: text.lower().encode(),
    "words set apart": lambda text: re.sub(r"(Size|Total|kernel|trans)(?=[A-Z])", r"\1 ", text).encode(),
    "words run together": lambda text: re.sub(r"(cu|problem|d)[-_](?=num|sizes|type)", r"\1", text).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("how", RESAVED)
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_file_saved_again_gives_the_same_table(read, sample, how):
    tables = read(SAMPLES[sample]), gl.read_bench(io.BytesIO(RESAVED[how](SAMPLES[sample])))
    assert tables[1][["m", "n", "k", "gflops"]].values.tolist() == [[100, 200, 50, pytest.approx(1250.5)]]
    assert problems_of(tables[0]) == problems_of(tables[1])
    if how not in ("capitals", "small letters"):
        pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("above", [0, (1 << 20) - 1, 3 << 20])
def test_letters_are_decoded_however_far_down_they_begin(encoding, above):
    text = ("1,2,3,4\n" * 400_000)[:above] + "µs 128×64\n" * 150_000
    assert read_text(io.BytesIO(text.encode(encoding)), limit=1 << 30) == text


@pytest.mark.parametrize("text", ["m,n,k,us,ok\n1,2,3,4,✓\n1,2,3,4,✗\n", "1,2,3,4\n" * 50 + "\0" * 4096])
def test_utf_8_is_not_mistaken_for_another_encoding(text):
    assert read_text(io.BytesIO(text.encode()), limit=1 << 20) == text


@pytest.mark.parametrize("start", ["", "\0", "\0" * 5000, "a\0b\n"])
def test_a_log_that_two_programs_wrote_keeps_the_letters_of_both(start):
    data = start.encode() + "größe 64×64 ✓ 行列\n".encode() + "größe 64×64 µs\n".encode("cp1252")
    assert read_text(io.BytesIO(data), limit=1 << 20) == f"{start}größe 64×64 ✓ 行列\ngröße 64×64 µs\n"


def test_an_ambiguous_number_is_refused_with_the_way_out(read):
    text = "m\tn\tk\tus\n1\t1\t1\t1,234\n"
    with pytest.raises(gl.GemmlabError, match=r"line 2: '1,234' is ambiguous.*decimal="):
        read(text)
    assert [read(text, decimal=mark)["us"][0] for mark in ",."] == [1.234, 1234]


@pytest.mark.parametrize("content", [b"", b" \n", b"a,b\n1,2\n", b"\x7fELF\0\0\1\2\3", b'{"a": 1}'])
def test_an_empty_or_unknown_file_lists_the_formats(tmp_path, content):
    (path := tmp_path / "what.csv").write_bytes(content)
    with pytest.raises(gl.GemmlabError, match=r"what\.csv") as caught:
        gl.read_bench(path)
    assert all(each.name in str(caught.value) for each in FORMATS)


def test_paths_folders_and_open_files(tmp_path, read):
    (tmp_path / "deeper").mkdir()
    paths = [tmp_path / "a.log", tmp_path / "deeper" / "b.csv.gz"]
    paths[0].write_text(SAMPLES["hipblaslt"])
    paths[1].write_bytes(gzip.compress(SAMPLES["tensile"].encode()))
    (tmp_path / "notes.txt").write_text("Nothing measured.")
    table = gl.read_bench(paths)
    assert table["source_file"].tolist() == list(map(str, paths))
    with paths[0].open() as text, paths[1].open("rb") as binary:
        pd.testing.assert_frame_equal(gl.read_bench(text, binary), table)
    with pytest.warns(gl.formats.ReadWarning, match=r"notes\.txt"):
        pd.testing.assert_frame_equal(gl.read_bench(tmp_path), table)


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("absent.csv", {}, "Cannot read absent.csv"),
        ([], {}, "no file"),
        (3, {}, "path or an open file"),
        (SAMPLES["plain"], {}, "StringIO"),
        (gzip.compress(SAMPLES["plain"].encode(), mtime=0)[:-9], {}, "unfinished gzip"),
        (b"PK\x03\x04", {}, "save the sheet as CSV"),
        (b"m,n,k,us\n", {}, "no usable row"),
        (b"a,b\n1,2\n", {"columns": {"m": "aa"}}, "Unknown column 'aa'. Did you mean 'a'"),
        (b"a,b\n1,2\n", {"columns": {"a": "m"}}, "key of columns 'a'"),
        (b"a,b\n1,2\n", {"unit": "GB/s"}, "Unknown unit"),
        (b"a,b\n1,2\n", {"defaults": {"trans": "X"}}, "two letters"),
        (SAMPLES["own"].replace(",1\n", ",2\n").encode(), {}, "newer version"),
    ],
)
def test_refusals(source, options, words):
    with pytest.raises(gl.GemmlabError, match=words):
        gl.read_bench(io.BytesIO(source) if isinstance(source, bytes) else source, **options)


@pytest.mark.parametrize(
    "text",
    [
        "M,N,K,Batch Size,Data Type,transA,transB,Kernel time (ms)\n100,200,50,4,fp16,T,N,0.008\n",
        "transA,transB,m,n,k,batch,dtype,us\nT,N,100,200,50,4,f16,8\n",
        "m,n,k,batch,dtype,transA,transB,us\n100,200,50,4,f16,CUBLAS_OP_T,CUBLAS_OP_N,8\n",
        "m,n,k,batch,dtype,a_transpose,b_transpose,B,us\n100,200,50,4,f16,Yes,No,col,8\n",
        "B,M,N,K,precision,trans_a,trans_b,avg_gpu_time_us\n4,100,200,50,half,True,False,8\n",
        "m,n,k,batchCount,precision,dtype,Transpose A,Transpose B,TFLOP/s\n100,200,50,4,high,f16,1,0,1\n",
    ],
)
def test_a_plain_csv_s_usual_words_describe_the_problem_and_not_the_solution(read, text):
    table = read(text)
    assert problems_of(table) == [gl.Problem(100, 200, 50, 4, "f16", "TN")]
    assert table[["gflops", "us"]].values.tolist() == [[1000, 8]]


def test_timings_in_no_known_unit_are_not_dropped_silently(read):
    with pytest.warns(gl.formats.ReadWarning, match="'ms': 'Took'"):
        assert read("m,n,k,trans,Took\n8,8,8,NN,0.5\n")["status"].tolist() == ["untimed"]
    with pytest.raises(gl.GemmlabError, match="name its columns"):
        read("m,n,k,transA,transB,Took\n8,8,8,N,N,0.5\n")
    assert read("m,n,k,Time \uff08µs\uff09\n8,8,8,0.5\n")["us"].tolist() == [0.5]


def test_numbered_and_dated_repeats_are_one_solution(read):
    table = read("Timestamp,Run ID,m,n,k,Tile,gflops\nMon 09:00,1,8,8,8,16,10\nMon 09:05,2,8,8,8,16,20\n")
    assert table["solution"].tolist() == ["Tile=16"] * 2 and parameter_columns(table) == ["Tile"]


def test_an_unrecognised_csv_is_mapped_by_naming_its_columns(read_faulty):
    text = (
        "Rows;Cols;Inner;Layout;Elapsed;Tile;basis;Watts\n100;200;50;NT;0,002;16;a;1,5\n100;many;50;NT;0,002;16;a;2\n"
    )
    columns = {"m": "Rows", "n": "cols", "k": "Inner", "trans": "Layout", "ms": "Elapsed"}
    table, unused = read_faulty(text, columns=columns, row_major=True, defaults={"dtype": "float16"})
    assert problems_of(table) == [gl.Problem(200, 100, 50, dtype="f16", trans="TN")]
    assert table[["solution", "gflops", "Watts"]].values.tolist() == [["Tile=16 param_basis=a", 1000, 1.5]]
    assert parameter_columns(table) == ["Tile", "param_basis"]
    assert "'many'" in unused[3]


@pytest.mark.parametrize("sample", SAMPLES)
def test_our_csv_reads_back(read, sample):
    table = read(SAMPLES[sample])
    again = read(write_csv(table))
    pd.testing.assert_frame_equal(again, table, check_dtype=False)
    assert parameter_columns(again) == parameter_columns(table)


@settings(max_examples=80)
@given(st.text("=+-@'\" \t\n,;.1ae[]#é", min_size=1, max_size=8) | st.sampled_from(["N/A", "True", "1,000", "1e3"]))
def test_text_stays_text_and_no_cell_is_a_formula(read, text):
    table = read(SAMPLES["plain"]).assign(solution=text, Tile=text, **{"=Pad": -1})
    written = write_csv(table)
    cells = {cell for row in csv.reader(io.StringIO(written)) for cell in row} - {"-1"}
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in cells)
    assert read(written)[["solution", "Tile", "=Pad"]].values.tolist() == [[text, text, -1]]


@pytest.mark.filterwarnings("ignore::gemmlab.formats.report.ReadWarning")
@settings(max_examples=200)
@given(st.sampled_from(list(SAMPLES.values())), st.data())
def test_damage_gives_a_sound_table_or_a_refusal(read, text, data):
    pieces = re.split(r"([,\n_])", text)
    junk = st.sampled_from(["", ",", "\n", '"', "-1", "0", "inf", "nan", "1e400", "9" * 30, "(", "x", "m", "\0"])
    for at, piece in data.draw(st.lists(st.tuples(st.integers(0, len(pieces) - 1), junk), min_size=1, max_size=3)):
        pieces[at] = piece
    try:
        table = read("".join(pieces))
    except gl.GemmlabError:
        return
    ok = table["status"] == "ok"
    assert table.loc[~ok, ["gflops", "us"]].isna().all(axis=None)
    assert not table[["gflops", "us"]].isin([float("inf")]).any(axis=None)
    assert len(problems_of(table)) <= len(table)


def test_a_study_s_table_reads_back(read):
    space = gl.SearchSpace(
        {"Tile": [[16, 16], [32, 8]], "Mode": ["1", "-fast"], "Swap": [True, False], "M": [0.5, 2.0]}
    )

    def target(problem, candidate):
        if candidate["Swap"]:
            raise ValueError('=first, "line"\nsecond')
        return 100.0

    table = gl.tune([gl.Problem(8, 8, 8)], target=gl.CustomTarget(target), space=space, backend="exhaustive").results
    again = read(write_csv(table))
    assert set(again["status"]) == {"ok", "failed"}
    for name in ("solution", "status", "note", *parameter_columns(table)):
        assert again[name].dropna().tolist() == table[name].replace("", None).dropna().tolist(), name


def test_real_files(corpus):
    lines = (corpus / "bench" / "SOURCES.md").read_text().splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:6]] for line in lines if line.startswith("| ")][1:]
    assert rows
    for name, _, results, problems, best in rows:
        table = gl.read_bench(corpus / "bench" / name)
        key = [column for column in problem_key(table) if column != "beta"]
        assert (len(table), len(table[key].drop_duplicates())) == (int(results), int(problems)), name
        assert best == "n/a" or table["gflops"].max() == pytest.approx(float(best), rel=2e-4), name
        if len(table) < 2000:
            pd.testing.assert_frame_equal(gl.read_bench(io.StringIO(write_csv(table))), table, check_dtype=False)
