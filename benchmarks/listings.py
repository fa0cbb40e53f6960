"""Reading assembly: how long a file of 100,000 lines takes to open, and what is found in real files. Prints Markdown.

    python benchmarks/listings.py [--browser] [FOLDER ...]

Every listing under the folders is read and checked against plain counts of its text. The time to open is that of
`AssemblyInspector(path)`, and with --browser also from running a cell to the first painted row in a real JupyterLab.
"""

import argparse
import re
import runpy
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import gemmlab as gl
from gemmlab.host import cpu_name
from gemmlab.inspection.listing import ListingIndex
from gemmlab.widgets import AssemblyInspector

LINES, REPEATS, GOAL_SECONDS = 100_000, 5, 2


def long_listing():
    """Many different AMD kernels, one after the other, so that few lines repeat."""
    target, problem = gl.target("gfx942"), gl.Problem(4000, 3000, 2000, dtype="f16")
    lines = []
    for number, candidate in enumerate(target.space([problem]).sample(100)):
        text = target.kernel(problem, candidate).source
        labels = "|".join(re.findall(r"(?m)^(\w+):", text))
        lines += re.sub(rf"\b({labels})\b", rf"\1_{number}", text).splitlines()
        if len(lines) >= LINES:
            return "\n".join(lines[:LINES]) + "\n"
    raise SystemExit("The kernels are too short.")


def seconds_to_open(path):
    """By the clock, and in CPU time, which other programs disturb less."""
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter(), time.process_time()
        inspector = AssemblyInspector(path)
        times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
        inspector.close()
    return [statistics.median(column) for column in zip(*times, strict=True)]


def seconds_to_paint(paths):
    driver = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "widgets" / "jupyter.py"))
    with tempfile.TemporaryDirectory() as folder, driver["jupyterlab"](Path(folder)) as jupyter:
        jupyter.page.set_default_timeout(120_000)
        for path in paths:
            cell = f"print(time.time())\nAssemblyInspector({str(path)!r})"
            *_, output = jupyter.run("import time\nfrom gemmlab.widgets import AssemblyInspector", cell)
            output.locator(".listing .row").first.wait_for()
            yield time.time() - float(re.match(r"\s*([\d.]+)", output.inner_text())[1])


def findings(path):
    """What is so of one of TensileLite's files. Each check compares the tree with a search of the text."""
    text, listing = path.read_text(errors="replace"), gl.read_listing(path)
    index, code = ListingIndex(listing), re.sub(r"(?s)\.macro.*?\.endm", "", text)
    stated = dict(re.findall(r"\.amdhsa_(next_free_vgpr|group_segment_fixed_size) (\d+)", text))
    found = {
        "Files": True,
        "Resources are the descriptor's": [listing.resources.get(key) for key in ("registers", "shared_bytes")]
        == [int(stated.get(key, -1)) for key in ("next_free_vgpr", "group_segment_fixed_size")],
    }
    if not listing.mix():
        return found | {"Machine words": True, "… and it says so": ".long words" in " ".join(listing.notices)}
    opcodes = Counter(re.findall(r"(?m)^\s*((?:[sv]|ds|buffer|global|flat)_\w+)", code))
    loop = re.search(r"(?s)\nlabel_LoopBeginL:.*\ns_c?branch\w* label_LoopBeginL\b", code)
    loop = loop or re.search(r"(?s)\nlabel_LoopBeginL:.*\nlabel_LoopEndL:", code)
    multiplies = len(re.findall(r"(?m)^v_s?mf?ma", loop[0])) if loop else None
    opening = "Persistent loop" if "label_PersistentLoopStart:" in text else "Main loop"
    symbolic = set(re.findall(r"[vs]\[[vs]gpr[\w+:]+\]", "\n".join(row.operands for row in index.rows)))
    return found | {
        "Instructions": True,
        "… with every opcode counted": opcodes
        == {op: n for op, n in listing.mix().items() if op not in listing.macros},
        "… with the main loop's matrix instructions counted": index.mix().get("multiply") == multiplies,
        "… with every symbolic register resolved": symbolic <= index.homes.keys(),
        "… with every macro found": len(listing.macros) == text.count("\n.macro"),
        "… that open at the right loop": index.rows[index.opening].op == opening,
        "… of which at the persistent loop": index.rows[index.opening].op == "Persistent loop",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--browser", action="store_true")
    arguments = parser.parse_args()
    real = {folder: sorted(folder.rglob("*.s")) for folder in arguments.folders}
    for folder, paths in real.items():
        counts = Counter()
        for path in paths:
            counts.update(found := findings(path))
            for check in (check for check, holds in found.items() if not holds and "of which" not in check):
                print(f"Not so of {path}: {check}")
        print(f"\n| In {folder.name} | Files |\n|---|---:|")
        print(*(f"| {check} | {count} |" for check, count in counts.items()), sep="\n", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        (made := Path(scratch, "ours.s")).write_text(long_listing())
        paths = [made, *(max(paths, key=lambda path: path.read_bytes().count(b"\n")) for paths in real.values())]
        opened = [seconds_to_open(path) for path in paths]
        painted = [f"{s:.2f}" for s in seconds_to_paint(paths)] if arguments.browser else [""] * len(paths)
        print(f"\nOpening a listing on {cpu_name()}. The goal is {GOAL_SECONDS} s for {LINES:,} lines.\n")
        print(f"| File | Lines | Open, median of {REPEATS}, s | CPU time, s | Cell to paint, s |")
        print("|---|---:|---:|---:|---:|")
        for path, (seconds, cpu), paint in zip(paths, opened, painted, strict=True):
            lines = len(path.read_bytes().splitlines())
            print(f"| {path.name[:40]} | {lines:,} | {seconds:.2f} | {cpu:.2f} | {paint} |")


if __name__ == "__main__":
    main()
