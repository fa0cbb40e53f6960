"""Every config here is made up."""

import csv
import pickle

import pytest
import yaml

import gemmlab as gl
from gemmlab.formats import yaml_edit
from gemmlab.formats.safe_yaml import YamlError, load_yaml
from gemmlab.formats.tensile.config import parse_config
from gemmlab.formats.tensile.space import space_from_yaml, space_to_yaml

CONFIG = """\
GlobalParameters: {NumWarmups: 3}
Mine: {kept: [1, 2]}
BenchmarkProblems:
- - OperationType: GEMM
    DataType: h
    TransposeA: True
    TransposeB: False
    Batched: True
  - BenchmarkCommonParameters:
    - KernelLanguage: [Assembly]
    - DepthU: [8]
    ForkParameters:
    - DepthU: [16, 32, 64]
    - OwnParameter: [1, 2]
    - Groups:
      - - MatrixInstruction: [16, 16, 16, 1, 1, 2, 2, 2, 2]
        - {MatrixInstruction: [32, 32, 8, 1, 1, 1, 1, 2, 2], DepthU: 128}
    CustomKernels: [by_hand]
    BenchmarkFinalParameters:
    - ProblemSizes:
      - Exact: [64, 32, 2, 128]
"""


def edited(old, new):
    assert old in CONFIG
    return parse_config(CONFIG.replace(old, new))


def with_size(size):
    return edited("Exact: [64, 32, 2, 128]", size).searches[0].problems


def test_a_block_is_a_search():
    config = parse_config(CONFIG)
    (search,) = config.searches
    assert search.problems == [gl.Problem(64, 32, 128, 2, "f16", "TN")]
    assert search.space.parameters == {"KernelLanguage": ["Assembly"], "DepthU": [16, 32, 64], "OwnParameter": [1, 2]}
    assert (search.space.size, search.custom_kernels, search.operation) == (12, ["by_hand"], "GEMM")
    assert (config.backend, config.backend_settings) == ("tensile", {})


def test_backend():
    config = parse_config(CONFIG + "Backend: {Name: ' Ductile ', Config: {pop_size: 10}}")
    assert (config.backend, config.backend_settings) == ("ductile", {"pop_size": 10})


def test_b_is_transposed_unless_told_otherwise():
    assert edited("    TransposeB: False\n", "").searches[0].problems[0].trans == "TT"


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("Range: [[32], [8], [1], [4]]", [(32, 8, 4)]),
        ("Range: [[32, 100], [8], [1], [4]]", [(32, 8, 4), (64, 8, 4), (96, 8, 4)]),
        ("Range: [[1, 2, 3], [5, 1, 6], [1], [4]]", [(1, 5, 4), (3, 5, 4), (1, 6, 4), (3, 6, 4)]),
        ("Range: [[128, 128, 128, 1408], [1], [1], [1]]", [(m, 1, 1) for m in (128, 256, 512, 896, 1408)]),
        ("Range: [[2, 4], [7], [1], 1]", [(2, 7, 7), (4, 7, 7)]),
        ("Range: [[2, 4], 0, [1]]", [(2, 2, 2), (4, 4, 4)]),
        ("Exact: [9, 9, 1, 9]\n      - Range: [[3], 0, [1], 0]", [(3, 3, 3), (9, 9, 9)]),
        ("Exact: [0, 9, 1, 99999999999]\n      - MinStride: [1, 1, 1, 1]", [(0, 9, 99999999999)]),
    ],
)
def test_sizes(size, expected):
    assert [(p.m, p.n, p.k) for p in with_size(size)] == expected


def test_leading_dimensions_rise_to_their_minimums():
    (listed,) = with_size("Exact: [64, 32, 1, 128, 80, 1, 256, -1]")
    (mapped,) = with_size("Exact: {sizes: [64, 32, 1, 128], stridesD: [1, 80, -1], stridesA: [1, 256, -1]}")
    assert listed == mapped == gl.Problem(64, 32, 128, 1, "f16", "TN", ldd=80, lda=256)


def test_features_are_told_apart_from_operations():
    (search,) = edited("DataType: h", "DataType: F8\n    DestDataType: s\n    UseBias: 1\n    Sparse: 2").searches
    (problem,) = search.problems
    assert (problem.dtype, problem.out_dtype, problem.epilogue) == ("f8", "f32", "sparse+bias")
    assert (search.operation, search.epilogue, search.plain_problems[0].epilogue) == ("sparse GEMM", ["bias"], "sparse")


def test_a_contraction_is_read_as_the_gemm_of_equal_work():
    indices = "IndexAssignmentsA: [0, 1, 3]\n    IndexAssignmentsB: [3, 2]\n    NumIndicesC: 3"
    (search,) = edited("GEMM", f"TensorContraction\n    {indices}").searches
    assert search.operation == "contraction"
    assert [(p.m, p.n, p.k, p.batch) for p in search.problems] == [(64 * 32, 2, 128, 1)]


def test_the_newest_spelling_of_stream_k_is_read_and_written():
    spelt = "TileProcessingStrategy: [StreamK]\n    - WorkAssignment: [StaticGrid, DynamicWorkQueue, Hybrid]"
    config = edited("OwnParameter: [1, 2]", spelt)
    assert config.searches[0].space.parameters["StreamK"] == [3, 4, 5]
    text = config.with_space(0, {"StreamK": [0, 4]}).to_yaml()
    assert "WorkAssignment: [DynamicWorkQueue]" in text and "StreamK:" not in text
    assert parse_config(text).searches[0].space.parameters["StreamK"] == [0, 4]


def test_data_parallel_has_no_number_and_keeps_its_name():
    space = space_from_yaml("- TileProcessingStrategy: [None, DataParallel]")
    assert list(space) == [{"StreamK": 0}, {"TileProcessingStrategy": "DataParallel", "WorkAssignment": "StaticGrid"}]


def test_a_narrowed_config_keeps_everything_else(tmp_path):
    config = parse_config(CONFIG + "Backend: {Name: Ductile, Config: {weights: [{DepthU: [1, 2, 3]}]}}")
    config.with_space(0, {"DepthU": [64, 16]}).write(path := tmp_path / "narrow.yaml")
    narrow = gl.read_config(path)
    assert (narrow.searches[0].space.size, config.searches[0].space.size) == (8, 12)
    assert narrow.searches[0].problems == config.searches[0].problems
    assert narrow.backend_settings == {"weights": [{"DepthU": [3, 1]}]}
    assert yaml.safe_load(path.read_text())["Mine"] == {"kept": [1, 2]}
    with pytest.raises(gl.GemmlabError, match="exists already"):
        config.write(path)


def test_a_space_round_trips_through_text():
    space = parse_config(CONFIG).searches[0].space
    assert space_from_yaml(space_to_yaml(space)).to_dict() == space.to_dict()


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("    ForkParameters", "    ForkParamters", 12, "Did you mean 'ForkParameters'"),
        ("BenchmarkProblems", "BenchmarkProblem", 3, "Did you mean 'BenchmarkProblems'"),
        ("TransposeA", "TranposeA", 6, "Did you mean 'TransposeA'"),
        ("GEMM", "GEMM.", 4, "Did you mean 'GEMM'"),
        ("DataType", "Datatype", 5, "Did you mean 'DataType'"),
        ("ProblemSizes", "ProblemSize", 20, "ProblemSizes"),
        ("Exact", "Exakt", 21, "Did you mean 'Exact'"),
        ("[64, 32, 2, 128]", "[64, 32, 128]", 21, "M, N, batch, K"),
        ("Exact: [64, 32, 2, 128]", "Range: [64, 32, 2, 128]", 21, r"write \[64\]"),
        ("Exact: [64, 32, 2, 128]", "Range: [[1, 0, 9]]", 21, "never reaches"),
        ("Exact: [64, 32, 2, 128]", "Range: [[1, 1, 9999], [1, 1, 9999]]", 21, "limit of 1,000,000"),
        ("Exact: [64, 32, 2, 128]", f"Range: [[1, 1, {10**30}]]", 21, "limit of 1,000,000"),
        ("[16, 32, 64]", "[]", 13, "DepthU.*no values"),
        ("OwnParameter", "gflops", 14, "reserved"),
        ("OwnParameter: [1, 2]", "OwnParameter [1, 2]", 14, "list of"),
        ("[1, 2]\n    - Groups", "[1, 2\n    - Groups", 15, "starts on line 14"),
    ],
)
def test_faults_name_their_line(old, new, line, words):
    with pytest.raises(YamlError, match=words) as caught:
        edited(old, new)
    assert pickle.loads(pickle.dumps(caught.value)).line == line


def test_a_misspelt_feature_warns():
    with pytest.warns(UserWarning, match="line 9.*Did you mean 'UseBias'"):
        edited("Batched: True", "Batched: True\n    UseBiass: 1")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
TOWER = "a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(99))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BOMB, "aliases expand"),
        (TOWER, "nesting"),
        ("[" * 5000, "nesting"),
        ("&a [*a]", "inside"),
        ("a: !!python/name:len", "not valid YAML"),
        ("a: 2024-13-45", "put it in quotes"),
        ("a:\n\tb: 1", "not tabs"),
        ("a: \0", "not valid YAML"),
    ],
    ids=range(8),
)
def test_yaml_limits(text, words):
    with pytest.raises(YamlError, match=words):
        load_yaml(text)


def test_real_configs(corpus):
    with open(corpus / "tensile/expected.csv") as file:
        expected = list(csv.DictReader(file))
    for name in {row["file"] for row in expected}:
        config = gl.read_config(corpus / "tensile" / name)
        rewritten = parse_config(config.with_space(0, config.searches[0].space).to_yaml())
        counts = [(int(row["combinations"]), int(row["distinct_mnk"])) for row in expected if row["file"] == name]
        for each in (config, rewritten):
            assert [(s.space.size, len({(p.m, p.n, p.k) for p in s.problems})) for s in each.searches] == counts


@pytest.mark.parametrize(
    ("keys", "arguments", "expected"),
    [
        ("UseBias: 1, Activation: true, ActivationType: Gelu", "", ["bias+gelu"]),
        ("UseBias: 2, Activation: true, ActivationType: all", "", ["bias_along_n"]),
        ("Activation: true, ActivationType: hipblaslt_all", "[[Enum: none], [Enum: Relu]]", [None, "relu"]),
        ("ActivationType: relu, UseScaleAB: Vector", "", ["scale_ab+rowwise"]),
    ],
)
def test_the_epilogues_that_a_block_times_are_spelled_out(tmp_path, keys, arguments, expected):
    final = f"[{{ProblemSizes: [{{Exact: [8, 8, 8]}}]}}, {{ActivationArgs: {arguments or 'null'}}}]"
    (path := tmp_path / "c.yaml").write_text(
        f"BenchmarkProblems: [[{{DataType: F8, {keys}}}, {{ForkParameters: null, BenchmarkFinalParameters: {final}}}]]"
    )
    timed = gl.read_config(path).searches[0].timed_problems
    assert [(problem.epilogue, problem.out_dtype) for problem in timed] == [(each, "f8") for each in expected]


ALTERNATE = """\
GlobalParameters: {NumElementsToValidate: 0}
ProblemType: {OperationType: GEMM, DataType: s, TransposeA: false, TransposeB: true, Batched: true}
ForkParameters:
- DepthU: [8, 16, 32]  # mine
"""


@pytest.fixture
def alternate(tmp_path):
    (tmp_path / "config.yaml").write_text(ALTERNATE, newline="\n")
    (tmp_path / "sizes.yaml").write_text("- Exact: [96, 64, 1, 32]\n- Range: [[16, 32], [8], [1], [4]]\n")
    return gl.read_config(tmp_path / "config.yaml", sizes=tmp_path / "sizes.yaml")


def test_the_alternate_format_takes_its_sizes_from_a_second_file(alternate, tmp_path):
    (search,) = alternate.searches
    assert [str(each) for each in search.problems] == ["16×8×4 f32 NT", "32×8×4 f32 NT", "96×64×32 f32 NT"]
    assert alternate.with_space(0, {"DepthU": [16]}).to_yaml() == ALTERNATE.replace("8, 16, 32", "16")
    gl.Study.from_config(alternate, path=tmp_path / "run.gemmlab")
    reopened = gl.Study.open(tmp_path / "run.gemmlab").config
    assert (reopened.to_yaml(), reopened.searches[0].problems) == (ALTERNATE, search.problems)
    with pytest.warns(UserWarning, match="second file"):
        assert parse_config(ALTERNATE).searches[0].problems == []


def test_other_sizes_turn_the_alternate_format_into_the_usual_one(alternate):
    staying = alternate.searches[0].problems[1:]
    text = alternate.with_problems(0, staying).with_space(0, {"DepthU": [8]}).to_yaml()
    (search,) = parse_config(text).searches
    assert (set(search.problems), search.space.parameters) == (set(staying), {"DepthU": [8]})
    assert "# mine" in text and list(yaml.safe_load(text)) == ["GlobalParameters", "BenchmarkProblems"]


@pytest.mark.parametrize(
    ("config", "sizes", "words"),
    [
        (ALTERNATE, "- Exact: [1, 1, 1, 1]\n- Exact: [64]", "sizes.yaml, line 2: Exact takes 4"),
        (ALTERNATE, "Exact: [1, 1, 1, 1]", "sizes.yaml: a file of sizes is a list"),
        (ALTERNATE.replace("ProblemType", "ProblemTyp"), "[]", "line 2: .*Did you mean 'ProblemType'"),
        (ALTERNATE.replace("ForkParameters", "ForkParameter"), "[]", "line 3: .*Did you mean 'ForkParameters'"),
        (ALTERNATE.replace("[8, 16, 32]", "[]"), "[]", "config.yaml, line 4"),
        ("ForkParameters:\n- DepthU: [8]", "[]", "needs BenchmarkProblems, or .* a ProblemType"),
        (CONFIG, "[]", "has its own sizes"),
    ],
)
def test_faults_of_the_alternate_format_name_their_file(config, sizes, words, tmp_path):
    (tmp_path / "config.yaml").write_text(config)
    (tmp_path / "sizes.yaml").write_text(sizes)
    with pytest.raises(gl.GemmlabError, match=words):
        gl.read_config(tmp_path / "config.yaml", sizes=tmp_path / "sizes.yaml")


def test_a_type_with_no_block_has_tensiles_default_one():
    text = CONFIG + "- - {OperationType: GEMM, DataType: d}  # alone\n"
    config = parse_config(text)
    alone = config.searches[1]
    assert (alone.space.size, alone.line) == (1, 22)
    assert alone.problems == [gl.Problem(n, n, n, dtype="f64", trans="NT") for n in (64, 128, 256, 448)]
    assert config.with_space(1, alone.space).to_yaml() == text
    written = config.with_space(1, {"DepthU": [8, 16]}).with_problems(1, alone.problems[:1]).to_yaml()
    again = parse_config(written).searches[1]
    assert written.startswith(text) and (again.space.size, again.problems) == (2, alone.problems[:1])
    with pytest.warns(UserWarning, match="line 22: the blocks of this problem type are empty"):
        assert len(parse_config(text + "  -\n").searches) == 1


def test_a_block_with_no_final_parameters_has_tensiles_default_sizes():
    (search,) = parse_config(CONFIG.partition("    BenchmarkFinalParameters")[0]).searches
    assert [(p.m, p.n, p.k, p.batch) for p in search.problems] == [(n, n, n, 1) for n in (64, 128, 256, 448)]


def test_values_that_are_mappings_survive_a_study_a_table_and_saving(tmp_path):
    values = "[{}, {3: 256}, {0: 16, 3: 64}]"
    text = CONFIG.replace("[1, 2]\n    - Groups", f"{values}\n    - Groups").replace(
        "    CustomKernels: [by_hand]\n", ""
    )
    config = parse_config(text)
    assert config.searches[0].space.parameters["OwnParameter"] == [{}, {3: 256}, {0: 16, 3: 64}]
    assert config.to_yaml() == text

    def score(problem, candidate):
        return 1 + candidate["OwnParameter"].get(3, 0)

    def study():
        target = gl.CustomTarget(score, name="made up", basis="modelled")
        return gl.Study.from_config(config, target=target, backend="exhaustive", path=tmp_path / "run.gemmlab")

    study().run(5, progress=False)
    assert study().run(100, progress=False).measured == 12
    reopened = gl.Study.open(tmp_path / "run.gemmlab")
    assert reopened.config.to_yaml() == text
    gl.formats.write_csv(reopened.results, tmp_path / "results.csv")
    for results in reopened, tmp_path / "results.csv":
        assert "OwnParameter: [{3: 256}]\n" in gl.narrow(config, results).config.to_yaml()
    assert reopened.candidate(reopened.best()["solution"].item())["OwnParameter"] == {3: 256}
    resumed = study()
    resumed.space = resumed.space.replace({"OwnParameter": [{3: 256}, {2: 1}]})
    assert resumed.config.to_yaml() == text.replace(values, "[{3: 256}, {2: 1}]")


LAID_OUT = """\
# Last night's sweep
BenchmarkProblems:
  -
    - {OperationType: GEMM, DataType: h, Batched: True}
    - &first
      ForkParameters:
        - DepthU: &depths [16,32,64]   # deeper is better
        - MatrixInstruction:
          - [16, 16, 16, 1, 1, 2, 2, 2, 2]
          - [32, 32, 8, 1, 1, 1, 1, 2, 2]  # too slow?
          - [32, 32, 8, 1, 1, 2, 2, 2, 2]
      BenchmarkFinalParameters: [{ProblemSizes: [{Exact: [64, 64, 1, 64]}]}]
    - ForkParameters: [{DepthU: *depths}]
      BenchmarkFinalParameters: [{ProblemSizes: [{Exact: [32, 32, 1, 32]}]}]
Unknown: 007
"""


@pytest.mark.parametrize(
    ("codec", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_saving_changes_only_what_was_edited(codec, newline, tmp_path):
    (path := tmp_path / "config.yaml").write_text(LAID_OUT, codec, newline=newline)
    lists = {"DepthU": [32, 64, 128], "MatrixInstruction": [[16, 16, 16, 1, 1, 2, 2, 2, 2]]}
    gl.read_config(path).with_space(0, lists).write(path, overwrite=True)
    expected = (
        LAID_OUT.replace("[16,32,64]", "[32,64,128]")
        .replace("*depths", "[16, 32, 64]")  # the other block was not edited
        .replace("- [32, 32, 8, 1, 1, 1,", "# - [32, 32, 8, 1, 1, 1,")
        .replace("          - [32, 32, 8, 1, 1, 2, 2, 2, 2]\n", "")
    )
    assert path.read_bytes() == expected.replace("\n", newline).encode(codec)


@pytest.mark.parametrize("blank", ["", " null", " ~", "  # to do"])
def test_a_key_with_nothing_after_it_gets_a_block(blank):
    text, forks = f"- Forks:{blank}\n  Sizes: [1]  # kept\n", [{"DepthU": [16, 32]}, {"WGM": [1]}]
    lines = yaml_edit.edited(text, [{"Forks": forks, "Sizes": [1]}], source="x").splitlines()
    first = "- Forks:" + (blank if "#" in blank else "")
    assert lines == [first, "    - DepthU: [16, 32]", "    - WGM: [1]", "  Sizes: [1]  # kept"]
