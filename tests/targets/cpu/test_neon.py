"""What running under qemu cannot show: the order of memory accesses, and how lean the main loop is."""

import re

import pytest

import gemmlab as gl
from gemmlab.inspection.diff import diff
from gemmlab.inspection.listing import ListingIndex
from gemmlab.inspection.opcodes import explain
from gemmlab.kernels.cpu.plan import NEON
from gemmlab.kernels.cpu.runtime import ASLEEP, BUSY, FINISHED, JOB, UNCLAIMED, write_runtime
from gemmlab.kernels.schedule import FLAG_BYTES

TARGET = gl.target("neon", threads=4)
ATOMIC = ["ldaxr", "stlxr"]


def flag_accesses(section):
    """Each opcode that goes through an address made from arg_flags, with the flag's number where that is constant."""
    accesses, pointer, flag = [], None, None
    for line in section.lines():
        if "arg_flags" in line.operands:
            pointer, flag = line.operands[0], 0
        elif line.op == "add" and line.operands[:2] == (pointer, pointer):
            flag = int(line.operands[2][1:]) // FLAG_BYTES if line.operands[2].startswith("#") else None
        elif any(operand.startswith(f"[{pointer}") for operand in line.operands):
            accesses.append((line.op, flag))
        elif line.operands[:1] == (pointer,):
            pointer = None
    return accesses


@pytest.mark.parametrize(
    ("mode", "opcodes"),
    [
        (0, [*ATOMIC, "stlr"]),  # count this part in, and clear the counter
        (1, ["stlr", "ldar", "stlr"]),  # raise a flag; wait for one, and clear it
        (2, ["stlr", "ldar", "stlr"]),
        (3, ["stlr", "ldar", "stlr"]),
        (4, [*ATOMIC, "stlr"] * 2),  # the queue, and then as in mode 0
        (5, [*ATOMIC, "stlr", "stlr", "ldar", "stlr", *ATOMIC, "stlr"]),
    ],
)
def test_a_kernel_reads_flags_by_acquire_and_writes_them_by_release(mode, opcodes):
    candidate = {"MacroTile0": 32, "DepthU": 32, "StreamK": mode, "StreamKSplit": 4, "GlobalSplitU": 4}
    listing = TARGET.kernel(gl.Problem(96, 40, 512), candidate).listing
    assert [op for op, _ in flag_accesses(listing)] == opcodes
    # The slot is written before the release that publishes it, and read after the acquire that sees that.
    reading = ListingIndex(listing)
    (fix_up,) = reading.sections("Fix-up")
    assert max(reading.sections("Epilogue")) < fix_up
    acquires = [row for row in range(fix_up, reading.ends[fix_up]) if reading.rows[row].op in ("ldar", "ldaxr")]
    order = sorted([(row, "acquire") for row in acquires] + [(row, "add") for row in reading.sections("Add a slot")])
    assert [kind for _, kind in order] == ["acquire", "add"] * (1 + (mode == 5))


def test_the_pool_orders_every_access_to_its_flags():
    def atomic(flag):
        return [(op, flag) for op in ATOMIC]

    choose = [("ldar", None), *atomic(None)]  # a worker's own flag
    work = [*atomic(UNCLAIMED), ("ldar", JOB), *choose, *atomic(FINISHED)]
    # No wake-up is lost: each side's load-acquire follows its own store-release, so at least one sees the other's.
    serve = [("ldar", UNCLAIMED), *atomic(ASLEEP), ("ldar", UNCLAIMED)]
    offer = [*atomic(BUSY), ("stlr", JOB), ("stlr", FINISHED), ("stlr", UNCLAIMED), *atomic(ASLEEP)]
    share = [*offer, *atomic(ASLEEP), ("ldar", FINISHED), ("stlr", None), ("stlr", BUSY)]
    team = [("stlr", JOB), ("stlr", UNCLAIMED), ("stlr", None)]  # PyTorch starts and joins these threads
    assert flag_accesses(write_runtime(NEON)) == [*work, *serve, *share, *team]


@pytest.mark.parametrize(
    ("dtype", "trans", "candidate", "multiplies", "loads"),
    [
        ("f32", "NN", {"ThreadTile0": 2, "ThreadTile1": 12, "PackB": 1}, 96, 12),
        ("f64", "NN", {"ThreadTile0": 4, "ThreadTile1": 6, "PackB": 1}, 96, 16),
        ("f32", "NN", {"ThreadTile0": 4, "ThreadTile1": 5, "PackA": 0}, 80, 9),
        ("f32", "NT", {"ThreadTile0": 2, "ThreadTile1": 12, "PackA": 0}, 96, 8),
        ("f32", "TN", {"ThreadTile0": 4, "ThreadTile1": 6, "PackA": 0, "VectorAxis": "K"}, 96, 40),
    ],
)
def test_the_main_loop_has_no_address_arithmetic(dtype, trans, candidate, multiplies, loads):
    """The leading dimensions are odd, and too large for any immediate offset. docs/targets.md quotes these counts."""
    problem = gl.Problem(960, 960, 1024, dtype=dtype, trans=trans, lda=20011, ldb=30011)
    assert ListingIndex(TARGET.kernel(problem, candidate).listing).mix() == {"multiply": multiplies, "move data": loads}


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_nor_has_that_of_a_start_with_all_its_prefetches(any_host, dtype):
    """But for PrefetchNextA's pointer: no load goes through it, and a prefetch cannot move its own."""
    problem = gl.Problem(1920, 1920, 1536, dtype=dtype)
    for start in gl.target("neon", threads=1).starts(problem)[:5]:
        loop = ListingIndex(TARGET.kernel(problem, start).listing).main_loop()
        changed = [row.operands.split(",")[0] for row in loop if explain(row.op).kind == "integer"]
        assert changed == (["ahead_k"] if start["PrefetchNextA"] else [])


def test_the_inspector_knows_every_opcode_and_x18_is_never_named():
    listings = [write_runtime(NEON)]
    for dtype, trans in ("f32", "NN"), ("f64", "TT"), ("f32", "TN"):
        problem = gl.Problem(303, 203, 517, dtype=dtype, trans=trans)
        listings += [TARGET.kernel(problem, each).write(traced=True) for each in TARGET.space([problem]).sample(6)]
    assert {op for listing in listings for op in listing.mix() if not explain(op).help} == set()
    assert not any(re.search(r"\b[wx]18\b", listing.text()) for listing in listings)


def test_the_inspector_sees_through_the_widths_of_a_register():
    lines = "ldr q3, [x5]", "ldr s3, [x15]", "fmla v30.4s, v0.4s, v3.s[1]", "cbz w5, Done", "ldr d30, [x0]"
    reading = ListingIndex.of_text("\n".join(lines))
    assert [reading.uses(name) for name in ("v3", "d30", "x5")] == [[1, 2, 3], [3, 5], [1, 4]]
    before, after = (ListingIndex.of_text(text) for text in ("ldr d1, [a, x5]", "ldr d2, [a, x6]"))
    assert {sign for sign, _ in diff(before, after)} == {" "}
