"""The launcher against a stand-in program that prints made-up results, stalls and dies."""

import asyncio
import json
import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

import gemmlab as gl
from gemmlab.errors import FormatError, InputError, KernelError, UnsupportedError
from gemmlab.formats.report import ReadWarning
from gemmlab.targets.external.hipblaslt import BenchWarning, run_bench

# It never flushes, so its lines arrive in time only if it believes that it writes to a terminal. Windows gives it none.
STAND_IN = """
import json, os, signal, subprocess, sys, time
if sys.platform == "win32":
    sys.stdout.reconfigure(line_buffering=True)
arguments, here = sys.argv[1:], os.path.dirname(__file__)
option = lambda name, default: arguments[arguments.index(name) + 1] if name in arguments else default
with open(here + "/calls", "a") as file:
    print(json.dumps([arguments, os.environ.get("HIPBLASLT_BENCH_FREQ")]), file=file)
if listed := option("--yaml", ""):
    with open(here + "/seen.yaml", "w") as file:
        for line in open(listed):
            included = os.path.join(os.path.dirname(listed), line.removeprefix("include:").strip())
            file.write(open(included).read() if os.path.isfile(included) else line)
then, header = option("--then", ""), "transA,transB,batch_count,m,n,k,a_type,hipblaslt-Gflops,us"
if then == "refuse":
    sys.exit("error: NO solution found!")
if then in ("stall", "leave"):
    child = subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(60)"])
    with open(here + "/pids", "w") as file:
        print(os.getpid(), child.pid, file=file)
print("Is supported 2 / Total solutions: 2")
for position in range(2):
    print(f"[{position}]:{header}\\n    N,T,1,{option('-m', 100)},100,100,f16_r,{100 + position},20")
if then == "stall":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(60)
while then == "chatter":
    print("still here", file=sys.stderr)
    time.sleep(0.01)
if then == "die":
    print(f"[2]:{header}\\n    N,T,1,100,100,100,f16_r,999,2", end="", flush=True)
    print("x" * 200_000 + "\\nMemory access fault", file=sys.stderr)
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(autouse=True)
def program(python_program, tmp_path, monkeypatch):
    path = python_program("hipblaslt-bench", STAND_IN)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    monkeypatch.chdir(tmp_path)
    return path


def calls():
    return [json.loads(line) for line in Path("calls").read_text().splitlines()]


def script(text):
    Path("commands.sh").write_text(text)
    return "commands.sh"


def survivors():
    """Whether the stand-in or its child is still running after 5 s."""

    def runs(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE

    for _ in range(100):
        if not any(map(runs, Path("pids").read_text().split())):
            return False
        time.sleep(0.05)
    return True


@pytest.mark.parametrize("arguments", ["-m 64 --note 'a  b; $c'", ["-m", 64, "--note", "a  b; $c"]])
def test_arguments_arrive_as_written_and_rows_come_back(arguments):
    table = run_bench(arguments)
    assert calls() == [[["-m", "64", "--note", "a  b; $c"], None]]
    assert table[["m", "trans", "gflops"]].values.tolist() == [[64, "NT", 100], [64, "NT", 101]]
    assert table["first_choice"].tolist() == [True, False]
    assert table.attrs["failures"] == ()


def test_only_the_heuristic_has_a_first_choice():
    Path("my problems.yaml").write_text("- {function: matmul, M: 64, algo_method: 1}\n")
    for table in (run_bench(yaml="my problems.yaml"), run_bench("hipblaslt-bench --algo_method all")):
        assert gl.analysis.winners(table).attrs["gain"] is None
    assert calls()[1][0] == ["--algo_method", "all"]


def test_options_that_a_list_would_override_go_into_its_entries():
    Path("list.yaml").write_text("- {function: matmul, M: 64, iters: 1}\n- {function: matmul, M: 32}\n")
    table = run_bench(
        "-i 50 --device 1 --algo_method all --flush --b_type f8_r -r bf16_r --alpha=-1.5", yaml="list.yaml"
    )
    assert calls()[0][0][2:] == ["--device", "1"]
    added = {"iters": 50, "algo_method": 1, "requested_solution_num": -1, "print_kernel_info": True, "flush": True}
    added |= {"a_type": "bf16_r", "b_type": "f8_r", "c_type": "bf16_r", "d_type": "bf16_r", "alpha": -1.5}
    assert yaml.safe_load(Path("seen.yaml").read_text()) == [{"function": "matmul", "M": m} | added for m in (64, 32)]
    assert "first_choice" not in table
    assert "iters: 1}" in Path("list.yaml").read_text()


def test_a_list_reaches_the_program_under_a_plain_path_with_its_includes():
    Path("my sizes").mkdir()
    Path("my sizes/sizes.yaml").write_text("Definitions: [&sizes {M: 64}]\n")
    text = "include: hipblaslt_common.yaml\ninclude: sizes.yaml\nTests:\n- {function: matmul, matrix_size: *sizes}\n"
    Path("my sizes/a (1).yaml").write_text(text)
    run_bench(yaml="my sizes/a (1).yaml")
    passed = Path(calls()[0][0][1])
    assert re.fullmatch(r"[\w/.-]+", passed.as_posix().removeprefix(passed.drive)) and not passed.exists()
    assert Path("seen.yaml").read_text() == text.replace("include: sizes.yaml", "Definitions: [&sizes {M: 64}]")
    with pytest.raises(InputError, match=r"each of its tests: \{iters: 5\}"):
        run_bench("--iters 5", yaml="my sizes/a (1).yaml")


def test_a_file_of_commands_runs_each_distinct_line_once_and_nothing_else():
    commands = script(
        "#!/bin/sh\nhipblaslt-bench  -m 1 \\\n  --note 'a #b' # a comment\n\ntouch made\n"
        "HIPBLASLT_BENCH_FREQ=1 ./elsewhere/hipblaslt-bench -m 2\n-m 3\n   4 hipblaslt-bench -m  3\n"
    )
    with pytest.warns(ReadWarning, match="line 5: not a hipblaslt-bench command"):
        table = run_bench("-i 5", commands=commands)
    assert calls() == [
        [["-m", "1", "--note", "a #b", "-i", "5"], None],
        [["-m", "2", "-i", "5"], "1"],
        [["-m", "3", "-i", "5"], None],
    ]
    assert table.groupby("m")["calls"].max().to_dict() == {1: 1, 2: 1, 3: 5}
    assert not Path("made").exists()


@pytest.mark.parametrize("line", ["-m 2 > out", "-m $M", "-m 2; ls", "-m '2", "LD_PRELOAD=x.so hipblaslt-bench -m 2"])
def test_a_line_that_needs_a_shell_is_refused_before_anything_runs(line):
    with pytest.raises(FormatError, match=r"commands\.sh, line 2"):
        run_bench(commands=script(f"-m 1\n{line}\n"))
    assert not Path("calls").exists()


def test_the_idle_limit_ends_the_whole_group_and_the_next_command_runs():
    with pytest.warns(BenchWarning, match="after 1.5 s without output"):
        table = run_bench(commands=script("-m 1 --then stall\n-m 2\n"), idle=1.5)
    assert table["m"].tolist() == [1, 1, 2, 2]
    assert not survivors()


def test_the_total_limit_ends_a_program_that_keeps_talking():
    with pytest.warns(BenchWarning, match=r"(?s)total time limit.*remaining 1 of 2 commands were not run"):
        table = run_bench(commands=script("-m 1 --then chatter\n-m 2\n"), seconds=1.5)
    assert table["m"].tolist() == [1, 1]


def test_a_child_left_behind_neither_holds_up_the_run_nor_survives_it():
    assert len(run_bench("--then leave", idle=None)) == 2
    assert not survivors()


def test_a_death_shows_stderr_and_keeps_whole_rows_only():
    ending = "status 9" if sys.platform == "win32" else "signal 9"
    with pytest.warns(ReadWarning), pytest.warns(BenchWarning, match=rf"(?s){ending}.*Memory access fault"):
        table = run_bench("--then die")
    assert table["gflops"].tolist() == [100, 101]
    assert len(table.attrs["failures"]) == 1


def test_a_run_without_rows_raises_with_stderr():
    with pytest.raises(KernelError, match=r"(?s)status 1.*NO solution found"):
        run_bench("--then refuse")


def test_rows_are_seen_while_the_program_runs_and_survive_ctrl_c():
    def watch(table):
        if len(table) == 2:
            raise KeyboardInterrupt

    with pytest.warns(BenchWarning, match="interrupted"):
        assert len(run_bench("--then stall", watch=watch, log="raw.log")) == 2
    assert Path("raw.log").read_text().count("f16_r") == 2
    assert not survivors()


def test_it_works_inside_a_running_event_loop():
    async def cell():
        return run_bench("-m 8")

    assert len(asyncio.run(cell())) == 2


def test_the_log_reads_as_the_same_rows_and_is_never_overwritten():
    table = run_bench(commands=script("-m 1\n-m 2 --algo_method all\n"), log="raw.log")
    columns = ["m", "gflops", "status", "first_choice"]
    assert gl.read_bench("raw.log")[columns].values.tolist() == table[columns].values.tolist()
    with pytest.raises(FormatError, match="exists"):
        run_bench("-m 8", log="raw.log")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, InputError, "Nothing to run"),
        ({"arguments": Path("a.yaml")}, InputError, "yaml="),
        ({"arguments": "-m 8", "idle": 0}, InputError, "idle"),
        ({"arguments": "-m 8", "program": "no-such-bench"}, UnsupportedError, "no program 'no-such-bench'"),
        ({"yaml": "missing.yaml"}, FormatError, "missing.yaml"),
        ({"yaml": "a", "commands": "b"}, InputError, "not both"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        run_bench(**arguments)
