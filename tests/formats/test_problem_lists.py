import pytest
import yaml

import gemmlab as gl
from gemmlab.formats import write_bench_yaml, write_problem_sizes
from gemmlab.formats.tensile.config import parse_config
from gemmlab.gemm.table import problems_of

COMMAND = "hipblaslt-bench --api_method c -m 64 -n 32  -k 16 --beta -1.5 --transA T --a_type bf16_r --b_type bf16_r"
ENTRY = "- { function: matmul, M: 64, N: 32, K: 16, transA: T, transB: N, , : , : , a_type: f16_r, call_count: 7 }"
PROBLEMS = [
    gl.Problem(64, 32, 16, dtype="f16", trans="TN", out_dtype="f32"),
    gl.Problem(8, 9, 10, 3, dtype="f8/bf8", trans="NT", out_dtype="bf16", epilogue="bias+scale_ab"),
    gl.Problem(8, 9, 10, dtype="xf32", lda=16, out_dtype="f32"),
    gl.Problem(8, 9, 10, dtype="cf64", trans="CN", out_dtype="f64"),
]


def test_repeated_commands_are_the_call_count(read, column):
    other = "./hipblaslt-bench -m 8 \\\n  --sizen=4 -r 'f32_r' --bias_vector --solution_index 12 | tee -m 9\n"
    table = read(f"{COMMAND}\n# a comment\n{other}12:00 {COMMAND}\n{COMMAND}")
    assert table[["m", "n", "k", "dtype", "trans", "beta", "calls", "status"]].values.tolist() == [
        [64, 32, 16, "bf16", "TN", -1.5, 3, "untimed"],
        [8, 4, 128, "f32", "NN", 0, 1, "untimed"],
    ]
    assert (column(table, "solution_index"), column(table, "epilogue")) == ([None, 12], [None, "bias"])


def test_a_mask_64_log_with_empty_pairs_and_other_output(read_faulty):
    table, unused = read_faulty(f"Loading model\n{ENTRY}\n{ENTRY}\n{ENTRY[:-4]}")
    assert table[["m", "dtype", "trans", "calls"]].values.tolist() == [[64, "f16", "TN", 14]]
    assert list(unused) == [1, 4]


def test_both_masks_together_count_each_call_once(read):
    assert read(f"{COMMAND}\n{ENTRY}\n")["calls"].tolist() == [7]


def test_rocblas_logs(read_faulty):
    entry = "- {{ rocblas_function: \"{}\", transA: 'N', transB: 'T', M: 4, N: 5, K: 6, call_count: 2 }}\n".format
    table, unused = read_faulty(entry("rocblas_dgemm_strided_batched") + entry("rocblas_sgemv"))
    assert table[["dtype", "trans", "calls"]].values.tolist() == [["f64", "NT", 2]]
    assert "not a GEMM" in unused[2]


LONG = """---
include: common.yaml
Tests:
- name: sweep
  function:
    matmul: *halves
  matrix_size:
  - {M: 16..48..16, N: [1, 2], K: 8}
  transA_transB: [{transA: N, transB: N}, {transA: T, transB: N}]
  iters: [10, 100]
...
"""


def test_the_long_form_multiplies_out(tmp_path):
    (tmp_path / "common.yaml").write_text(
        "Halves: &halves\n- {a_type: f16_r}\n- {a_type: bf16_r}\nDefaults: {beta: 2}\n"
    )
    (tmp_path / "tests.yaml").write_text(LONG)
    assert set(problems_of(table := gl.read_bench(tmp_path / "tests.yaml"))) == {
        gl.Problem(m, n, 8, dtype=dtype, trans=trans, beta=2)
        for m in (16, 32, 48)
        for n in (1, 2)
        for dtype in ("f16", "bf16")
        for trans in ("NN", "TN")
    }
    assert len(table) == 24


def test_an_anchor_of_an_absent_include_is_named(read):
    with pytest.warns(gl.formats.ReadWarning, match=r"\*halves"):
        table = read(LONG)
    assert len(table) == 12
    assert table["dtype"].isna().all()


@pytest.mark.parametrize(
    "text",
    [
        "- function: matmul\n  M: 4\n  N: 5\n  K: 6\n",
        "- {function: matmul,\n   M: 4, N: 5, K: [6]}\n",
        '[{"function": "matmul", "M": 4, "N": 5, "K": 6}]',
    ],
)
def test_any_yaml_style(read, text):
    assert problems_of(read(text)) == [gl.Problem(4, 5, 6)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LONG.replace("16..48..16", "1..99999999999"), "line 4: .*limit"),
        (LONG.replace("K: 8}", "K: 8"), "line 9: not valid YAML"),
        (LONG.replace("common", "tests"), "without end"),
    ],
)
def test_faults_of_the_long_form(tmp_path, text, words):
    (tmp_path / "tests.yaml").write_text(text)
    with pytest.raises(gl.GemmlabError, match=words):
        gl.read_bench(tmp_path / "tests.yaml")


def test_a_bench_list_reads_back(read):
    text = write_bench_yaml(PROBLEMS + PROBLEMS, settings={"algo_method": 1})
    assert problems_of(read(text)) == PROBLEMS
    entries = yaml.safe_load(text)
    assert [entry["compute_type"] for entry in entries] == ["c_f32_r", "c_f32_r", "c_xf32_r", "c_f64_r"]
    assert entries[0].items() >= {"function": "matmul", "M": 64, "a_type": "f16_r", "algo_method": 1}.items()
    assert entries[0].items() >= {"requested_solution_num": -1, "print_kernel_info": True}.items()


def test_a_bench_list_has_only_the_names_that_its_release_knows():
    problems = [gl.Problem(8, 8, 8, dtype="f8_fnuz/bf8_fnuz", epilogue="silu"), gl.Problem(8, 8, 8, dtype="cf32")]
    newer, _ = yaml.safe_load(write_bench_yaml(problems))
    assert (newer["a_type"], newer["b_type"], newer["activation_type"]) == ("f8_fnuz_r", "bf8_fnuz_r", "swish")
    with pytest.warns(UserWarning, match="'silu' cannot be written.*'cf32' cannot be written"):
        (older,) = yaml.safe_load(write_bench_yaml(problems, release="2024"))
    assert (older["a_type"], older["b_type"]) == ("f8_r", "bf8_r") and "activation_type" not in older


def test_an_epilogue_has_all_that_tensile_needs_and_one_entry_for_its_type():
    problems = [gl.Problem(8, 8, 8, dtype="f16", epilogue=f"bias+{name}") for name in ("relu", "gelu", "swish")]
    (kind, relu, gelu), (other, swish) = yaml.safe_load(write_problem_sizes(problems))["BenchmarkProblems"]
    assert kind.items() >= {"UseBias": 1, "Activation": True, "ActivationType": "hipblaslt_all"}.items()
    assert other["ActivationType"] == "all"
    for block, name in (relu, "relu"), (gelu, "gelu"), (swish, "silu"):
        assert block["BenchmarkFinalParameters"][1:] == [
            {"BiasTypeArgs": ["s"]},
            {"ActivationArgs": [[{"Enum": name}]]},
        ]


def test_fp8_is_spelt_as_the_release_spells_it():
    fnuz, ocp = (gl.Problem(8, 8, 8, dtype=dtype, out_dtype="f16") for dtype in ("f8_fnuz", "f8"))
    assert "DataType: F8N\n" in write_problem_sizes(fnuz, release="2026")
    with pytest.warns(UserWarning, match="'f8' cannot be written"):
        assert write_problem_sizes([fnuz, ocp], release="2024").count("DataType: F8\n") == 1
    with pytest.raises(gl.GemmlabError, match="Known: 2024, 2026"):
        write_problem_sizes(fnuz, release="old")


def test_problem_sizes_read_back(read):
    text = write_problem_sizes(read(write_bench_yaml(PROBLEMS)))
    assert "- Exact: [8, 9, 3, 10]" in text
    assert [problem for search in parse_config(text).searches for problem in search.problems] == PROBLEMS


@pytest.mark.parametrize("write", [write_bench_yaml, write_problem_sizes])
def test_what_a_writer_cannot_say_is_told(write, tmp_path):
    odd = [gl.Problem(777, 1, 1, epilogue="grouped"), gl.Problem(2, 2, 2, epilogue="block_scale")]
    with pytest.warns(UserWarning, match="'grouped'.*'block_scale'"):
        assert "777" not in write(odd)
    for nothing in ([], odd[:1], "64x64x64"):
        with pytest.raises(gl.GemmlabError):
            write(nothing)
    (path := tmp_path / "kept").write_text("mine")
    with pytest.raises(gl.GemmlabError, match="exists already"):
        write(PROBLEMS, path)
    assert path.read_text() == "mine"
    assert write(PROBLEMS, path, overwrite=True) == path.read_text()
