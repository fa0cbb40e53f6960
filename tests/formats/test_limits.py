import gzip
import io

import pytest

import gemmlab as gl

HEADER = b"m,n,k,us\n"
NAMES = ",".join(f"c{at}" for at in range(2500)).encode()
REFUSED = {
    "a line of cells": (lambda: b"1," * (4 << 20), "250,000 columns"),
    "a line of cells under a header": (lambda: HEADER + b"1," * (4 << 20), "250,000 columns"),
    "a line of text": (lambda: b"x" * (8 << 20), "2 MiB"),
    "a wide table": (lambda: b"m,n,k,us," + NAMES + b"\n" + b"1," * 2503 + b"1\n", "2,000 columns"),
    "a wide log": (lambda: b"[0]:transA,transB,m,n,k,us," + NAMES + b"\n", "2,000 columns"),
    "a bomb of blank lines": (lambda: gzip.compress(HEADER + b"\n" * (16 << 20)), "500 times"),
    "a bomb of rows": (lambda: gzip.compress(HEADER + b"1,1,1,1\n" * (2 << 20)), "500 times"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_past_a_limit_is_refused_with_that_limit(case):
    content, limit = REFUSED[case]
    with pytest.raises(gl.GemmlabError, match=limit):
        gl.read_bench(io.BytesIO(content()))


def test_tensile_s_results_may_be_very_wide(read):
    names = [f"Cijk_Ailk_Bljk_SB_MT{1 + at % 200}x{1 + at // 200}x8_SN" for at in range(20_000)]
    table = read(f"GFlops, SizeI, SizeJ, SizeK, {', '.join(names)}\n0, 8, 8, 8{', 1.5' * len(names)}\n")
    assert table["solution"].tolist() == names
    assert table["derived_tile_area"].iloc[-1] == 200 * 100


def test_a_log_of_one_call_over_and_over_is_no_bomb():
    call = b"hipblaslt-bench --api_method c -m 1024 -n 512 -k 256 --transA T --transB N --a_type f16_r --b_type f16_r\n"
    assert gl.read_bench(io.BytesIO(gzip.compress(call * 50_000)))["calls"].tolist() == [50_000]
