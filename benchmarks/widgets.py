"""From a click to the repaint, in a real JupyterLab. Prints Markdown.

The scores are made up, since only their number matters. Each click selects a kernel that has not been written yet.
The real writer writes it, again and again until the listing has the stated length. The screen is 1280×800.
Clicks come at a person's pace, so some meet the drawing of the saved notebook's picture.
"""

import runpy
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import gemmlab as gl
from gemmlab.host import cpu_name, permitted_cores
from gemmlab.kernels.cpu.plan import AVX512
from gemmlab.targets.base import Measurement
from gemmlab.targets.cpu.kernel import CpuKernel
from gemmlab.targets.cpu.target import CpuTarget

CLICKS = 20
PAUSES = (100, 400, 700, 1000, 1300)  # milliseconds before a click, in turn
# Resolves when the frame has been painted in which every one of the watched elements has changed.
TIMED_CLICK = """async (root, [targets, index, watched]) => {
    const changed = (selector) => new Promise((done) => {
        const observer = new MutationObserver(() => { observer.disconnect(); done(); });
        observer.observe(root.querySelector(selector), { childList: true, attributes: true, subtree: true });
    });
    for (const selector of watched) {
        const { top, bottom, height } = root.querySelector(selector).getBoundingClientRect();
        if (!height || top < 0 || bottom > innerHeight) throw new Error(`${selector} is not in sight`);
    }
    const all = root.querySelectorAll(targets), changes = watched.map(changed), began = performance.now();
    all[index % all.length].dispatchEvent(new MouseEvent("click", { bubbles: true }));
    await Promise.all(changes);
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - began;
}"""


def lab(candidates, lines):
    class LongKernel(CpuKernel):
        def write(self, *, traced=False):
            listing = super().write()
            length = sum(1 for _ in listing.lines())
            listing.items += [CpuKernel.write(self) for _ in range(lines // length)]
            return listing

    class MadeUp(CpuTarget):
        basis, noisy, device = "modelled", False, "made-up scores"

        def require_device(self):
            """Nothing is run, so any CPU will do."""

        def new_kernel(self, problem, values, plan, source):
            return LongKernel(values, plan, source, (), self.require_device)

        def measure(self, jobs):
            for job in jobs:
                gflops, cost = random.uniform(10, 100), random.uniform(1e3, 1e5)
                yield Measurement("ok", gflops, job.problem.flops / gflops / 1e3, costs={"shared_bytes": cost})

    random, problem = np.random.default_rng(0), gl.Problem(500, 380, 1024)
    study = gl.Study([problem], target=MadeUp(AVX512, 4, (), None), backend="random", settings={"batch": 32})
    return gl.widgets.Lab(study.run(candidates, progress=False))


def bench(sizes, solutions):
    random = np.random.default_rng(0)
    table = pd.MultiIndex.from_product([range(1, sizes + 1), range(solutions)], names=["m", "Tile"]).to_frame(False)
    table = table.assign(n=4096, k=4096, solution=table["Tile"].map("kernel {}".format), status="ok", basis="modelled")
    return gl.widgets.BenchExplorer(table.assign(gflops=random.uniform(10, 100, len(table)), registers=table["Tile"]))


def main():
    here = Path(__file__).resolve()
    driver = runpy.run_path(str(here.parents[1] / "tests" / "widgets" / "jupyter.py"))
    point, size = ("circle.dominated", 7), (".multiples button[aria-pressed]", 1)
    linked = ["[data-pane=chosen].bar", "[data-pane=marks]", "[data-pane=parameters]", ".listing"]
    cases = [
        ("Lab: 2,000 candidates, 5,000 lines", "lab(2_000, 5_000)", "a point", point, linked, "250"),
        ("Lab: 20,000 candidates, 50,000 lines", "lab(20_000, 50_000)", "a point", point, linked, "1,000"),
        ("BenchExplorer: 384 sizes, 160 solutions", "bench(384, 160)", "a size", size, ["[data-pane=detail]"], ""),
    ]
    cells = [
        f"import runpy\nrunpy.run_path({str(here)!r})[{call.split('(')[0]!r}]({call.split('(')[1]}"
        for _, call, *_ in cases
    ]
    print(f"Click to repaint, {CLICKS} clicks, on {cpu_name()} with {permitted_cores()} cores.\n")
    print("| View | Click on | Median, ms | Slowest, ms | Goal, ms |\n|---|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder, driver["jupyterlab"](Path(folder)) as jupyter:
        jupyter.page.set_default_timeout(600_000)
        for output, (name, _, what, (targets, stride), watched, goal) in zip(jupyter.run(*cells), cases, strict=True):
            output.locator(targets).first.wait_for()
            jupyter.page.wait_for_function(driver["IDLE"])
            jupyter.show(output)
            jupyter.page.wait_for_timeout(5000)  # for the charts to take their panes' sizes
            times = []
            for click in range(CLICKS):
                jupyter.page.wait_for_timeout(PAUSES[click % len(PAUSES)])
                times.append(output.evaluate(TIMED_CLICK, [targets, stride * (click + 1), watched]))
            print(f"| {name} | {what} | {statistics.median(times):,.0f} | {max(times):,.0f} | {goal} |", flush=True)


if __name__ == "__main__":
    main()
