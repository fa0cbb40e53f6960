"""How fast a million measurements are read and analysed. Prints Markdown.

The files are made up, in the layouts of Tensile's results CSV and of `hipblaslt-bench --print_kernel_info`.
Each is read in a fresh process, whose peak memory counts Python and pandas too.

    python benchmarks/read.py [--rows 100000 1000000] [--solutions 500]
"""

import argparse
import itertools
import json
import platform
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

READ_SECONDS, READ_GIB, ANALYSIS_SECONDS = 10, 1.5, 5  # the marks, for a million rows
GROWTH = 1.5  # linear growth allows this much more time a row in the largest file than in the smallest

# As long as today's names are, since their length sets the size of a log and their fields the width of the table.
NAME = (
    "Cijk_Alik_Bljk_HHS_BH_Bias_HA_S_SAV_UserArgs_MT{0}x{1}x{2}_MI16x16x1_SN_LDSB0_AFC1_AFEM1_AFEM1_ASEM1_CLR1_CADS0"
    "_DTLA0_DTLB0_DTVA0_DTVB0_EPS0_FDSI0_GRPM1_GRVWA8_GRVWB8_GSU{3}_GSUAMB_GSUC0_GSUWGMRR0_GLS0_ISA942_IU1_K1"
    "_LBSPPA128_LBSPPB128_LBSPPM0_LPA16_LPB16_LPM0_LRVW8_LWPMn1_MIAV0_MIWT2_2_MO40_NTn1_NTA0_NTB0_NTC0_NTD0_NTM0"
    "_NEPBS0_NLCA1_NLCB1_ONLL1_PGR2_PLR1_PKA1_SIA3_SS1_SU32_SUM0_SUS256_SPO0_SRVW0_SSO0_SVW2_SK0_SKXCCM0_TLDS1"
    "_ULSGRO0_USL1_UIOFGRO0_USFGROn1_VSn1_VWA2_VWB2_WSGRA0_WSGRB0_WS64_WG32_8_1_WGM{4}_WGMXCC1_WGMXCCGn1"
)
TILES = (16, 32, 64, 128, 256)
NAMES = [NAME.format(*each) for each in itertools.product(TILES, TILES, (32, 64), (1, 2), (1, 2, 4, 8, 16))]
HEADER = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,ldc,stride_c,ldd,stride_d,"
    "a_type,b_type,c_type,d_type,compute_type,scaleA,scaleB,scaleC,scaleD,amaxD,swizzle_a,swizzle_b,activation_type,"
    "bias_vector,bias_type,aux_type,rotating_buffer,flush,use_gpu_timer,hipblaslt-Gflops,hipblaslt-GB/s,us"
)


def problems(rows: int, solutions: int) -> Iterator[tuple[int, int, int, list[float]]]:
    random = np.random.default_rng(0)
    for at in range(rows // solutions):
        yield 64 * (1 + at % 50), 64 * (1 + at // 50), 1024, random.uniform(1e3, 5e5, solutions).tolist()


def tensile_csv(rows: int, solutions: int) -> Iterator[str]:
    yield "GFlops, SizeI, SizeJ, SizeK, SizeL, LDD, LDC, LDA, LDB, TotalFlops, " + ", ".join(NAMES[:solutions]) + "\n"
    for at, (m, n, k, rates) in enumerate(problems(rows, solutions)):
        yield f"{at}, {m}, {n}, 1, {k}, {m}, {m}, {k}, {k}, {2 * m * n * k}, {', '.join(f'{r:g}' for r in rates)}\n"


def bench_log(rows: int, solutions: int) -> Iterator[str]:
    yield "hipBLASLt version: 100200\nDevice ID 0 : Made-up GPU gfx942:sramecc+:xnack-\n"
    for m, n, k, rates in problems(rows, solutions):
        front = f"T,N,0,1,{m},{n},{k},1,{k},{m * k},0,{k},{n * k},{m},{m * n},{m},{m * n},f16_r,f16_r,f16_r,f16_r,f32_r"
        records = [
            f"[{at}]:{HEADER}\n    {front},0,0,0,0,0,0,0,none,0,f16_r,f16_r,0,0,0,{rate:g},{rate / 300:g},"
            f"{2 * m * n * k / rate / 1e3:g}\n    --Solution index: {1000 + at}\n"
            f"    --Solution name:  {NAMES[at]}\n    --kernel name:    {NAMES[at].partition('_WGM')[0]}\n"
            for at, rate in enumerate(rates)
        ]
        yield f"Is supported {solutions} / Total solutions: {solutions}\n{''.join(records)}"
        yield f"Winner: \n{records[int(np.argmax(rates))]}"


def measure(path: str) -> dict[str, float]:
    import gemmlab as gl

    read_bench, pareto, cover = gl.read_bench, gl.pareto, gl.cover  # imports are not what is timed
    start = time.perf_counter()
    table = read_bench(path)
    read = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    begun = time.perf_counter()
    fronts, chosen = pareto(table), cover(table, kernels=8)
    analysis = time.perf_counter() - begun
    assert len(fronts) and len(chosen) and not table.attrs["unused_count"]
    rows = int((table["status"] == "ok").sum())
    return {"rows": rows, "columns": table.shape[1], "read": read - start, "gib": peak, "analysis": analysis}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 300_000, 1_000_000])
    parser.add_argument("--solutions", type=int, default=len(NAMES), choices=range(2, len(NAMES) + 1), metavar="A_SIZE")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure)))
        return

    solutions = arguments.solutions
    print(
        f"Made-up files of {solutions} solutions a size, on {platform.machine()}, Python {platform.python_version()}.\n"
    )
    print("| File | Rows | Columns | MiB | Read, s | µs a row | Peak, GiB | Fronts and a cover of 8, s |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    verdicts = []
    for label, lines in (("Tensile CSV", tensile_csv), ("hipblaslt-bench log", bench_log)):
        results = []
        for rows in sorted(arguments.rows):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "made-up.txt")
                with path.open("w") as file:
                    file.writelines(lines(rows, solutions))
                output = subprocess.check_output([sys.executable, __file__, "--measure", path])
                results.append(result := json.loads(output))
                assert result["rows"] == rows - rows % solutions
                print(
                    f"| {label} | {result['rows']:,} | {result['columns']} | {path.stat().st_size / 2**20:,.0f} "
                    f"| {result['read']:.2f} | {1e6 * result['read'] / result['rows']:.1f} | {result['gib']:.2f} "
                    f"| {result['analysis']:.2f} |",
                    flush=True,
                )
        verdicts.append(f"- {label}, at {results[-1]['rows']:,} rows: {verdict(results[0], results[-1])}.")
    print("", *verdicts, sep="\n")


def verdict(small: dict[str, float], large: dict[str, float]) -> str:
    marks = {
        f"read in under {READ_SECONDS} s": large["read"] < READ_SECONDS,
        f"under {READ_GIB} GiB": large["gib"] < READ_GIB,
        "linear growth": large["read"] / large["rows"] < GROWTH * small["read"] / small["rows"],
        f"fronts and a cover in under {ANALYSIS_SECONDS} s": large["analysis"] < ANALYSIS_SECONDS,
    }
    return "; ".join(f"{mark}: {'met' if met else 'MISSED'}" for mark, met in marks.items())


if __name__ == "__main__":
    main()
