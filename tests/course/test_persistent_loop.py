import pytest

import gemmlab as gl
from gemmlab.course import persistent_loop as lesson
from gemmlab.course.excerpts import side_by_side

PLACES = {"loop": "LoopBeginL:", "fix-up": "Save partial sums"}


def adding(text, before, name):
    return lambda source: lesson.insert(source, lesson.line_of(source, before, after=PLACES[name]), text)


def waiting_everywhere(source):
    return source.replace("    v_mfma", "    s_waitcnt vmcnt(0) lgkmcnt(0)\n    v_mfma")


def without_the_multiply(source):
    lines = source.splitlines()
    del lines[lesson.line_of(source, "v_mfma", after="LoopBeginL:") - 1]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("function", "name", "kind"), [("mend", "loop", "waitcnt"), ("mend_fix_up", "fix-up", "release")]
)
def test_the_solution_mends_a_listing_that_the_emulator_refuses(solution, function, name, kind):
    assert lesson.emulate(lesson.specimen(name)).endswith(f"[{kind}]")
    assert lesson.check_mend(solution("06", function, lesson=lesson), name)


@pytest.mark.parametrize(
    ("mend", "name", "said"),
    [
        (adding("s_waitcnt lgkmcnt(3)", "v_mfma", "loop"), "loop", "may still be loading"),  # the first report's advice
        (adding("s_nop 7", "v_mfma", "loop"), "loop", "may still be loading"),
        (adding("s_waitcnt lgkmcnt(0)", "v_mfma", "loop"), "loop", "also accepts it as `s_waitcnt lgkmcnt(1)`"),
        (adding("s_waitcnt vmcnt(0) lgkmcnt(2)", "v_mfma", "loop"), "loop", "vmcnt(1) lgkmcnt(2)"),
        (adding("s_waitcnt lgkmcnt(0)", "ds_read", "loop"), "loop", "also accepts it later"),
        (adding("s_waitcnt 0", "v_mfma", "loop"), "loop", "Name the one"),
        (waiting_everywhere, "loop", "One s_waitcnt is enough"),
        (without_the_multiply, "loop", "elements are wrong"),
        (lambda source: lesson.specimen("example"), "loop", "[waitcnt]"),
        (adding("s_waitcnt vmcnt(0)", "sgprFlag", "fix-up"), "fix-up", "[release]"),  # after the barrier
        (adding("wait please", "s_barrier", "fix-up"), "fix-up", "[syntax]"),
        (lambda source: "", "fix-up", "reports"),
        (lambda source: 410, "fix-up", "as text"),
    ],
)
def test_a_wrong_or_blunt_repair_is_refused(mend, name, said):
    verdict = lesson.check_mend(mend, name)
    assert verdict.outcome == "failed" and said in verdict.message


def test_columns_meet_at_their_shared_labels_and_names_stay_text():
    def listing(name, dtype):
        return gl.target(name).kernel(gl.Problem(640, 384, 256, dtype=dtype), {"StreamK": 4}).listing

    listings = {"<x86>": listing("avx2", "f32"), "PTX": listing("sm_80", "f16")}
    header, *rows = side_by_side(listings, "Work item", "Close loop").markup.split("</tr>")
    assert "&lt;x86&gt;" in header
    assert [row.count("SK_CloseLoop:") for row in rows if "SK_CloseLoop:" in row] == [2]
    with pytest.raises(gl.GemmlabError, match="Close loop"):
        side_by_side(listings, "Close lop")
