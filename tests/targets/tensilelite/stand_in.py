"""A stand-in for TensileLite: `stand_in.py CONFIG OUTPUT [options]`. It builds nothing, and its rates are made up.

It has the real folder layout, messages and exit codes, and a few rules like the real ones. `faults.json`, in the
working folder, lists the faults, each as {"fault": ..., "on": {parameter: value}, "m": ..., "runs": [1, ...]}. Without
`on`, `m` or `runs`, a fault strikes every candidate, size or run.
"""

import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

import yaml

TYPE = "Cijk_Ailk_Bljk_HHS_BH"
DEFAULTS = {"MatrixInstruction": [16, 16, 16, 1, 1, 2, 2, 2, 2], "DepthU": 16, "GlobalSplitU": 1, "StreamK": 0}
DEFAULTS |= {"PrefetchGlobalRead": 1, "1LDSBuffer": 0, "GlobalReadVectorWidthA": -1, "WorkGroupMapping": 8}
DEFAULTS |= {"AssertFree0ElementMultiple": 1, "LdsPadA": 0}
HEADER = "run,problem-progress,solution-progress,operation,problem-sizes,bias-type,solution,validation,time-us,gflops"


def rate(values, m):
    """Made up. It peaks at DepthU 64, and differs for any two solutions that the tests search."""
    shape = 1000 - 5 * abs(values["DepthU"] - 64) + 10 * values["GlobalReadVectorWidthA"] + values["WorkGroupMapping"]
    return shape + 100 * values["StreamK"] + values["GlobalSplitU"] / 4 + values["PrefetchGlobalRead"] / 32 + m


def derived(candidate):
    values = DEFAULTS | candidate
    if values["GlobalReadVectorWidthA"] == -1:
        values["GlobalReadVectorWidthA"] = 4
    if values["StreamK"]:
        values["GlobalSplitU"] = 0
    if values["LdsPadA"] == -1:
        values["LdsPadA"] = 16
    return values


def tile(values):
    m, n, _, _, _, blocks_m, blocks_n, waves_m, waves_n = values["MatrixInstruction"]
    return m * blocks_m * waves_m, n * blocks_n * waves_n


def name(values):
    m, n, _, blocks, _, blocks_m, blocks_n, _, _ = values["MatrixInstruction"]
    rest = sorted(values.keys() - {"MatrixInstruction", "DepthU"})
    words = ["".join(filter(str.isupper, key)) + str(values[key]) for key in rest]
    start = "{}_MT{}x{}x{}".format(TYPE, *tile(values), values["DepthU"])
    return "_".join([start, f"MI{m}x{n}x{blocks}_SN_MIWT{blocks_m}_{blocks_n}", *words])


def fields(values, index):
    numbers = values["MatrixInstruction"]
    shape = {"MatrixInstruction": numbers[:4], "MIBlock": [*numbers[:5], 1], "MIWaveTile": numbers[5:7]}
    shape |= {"MIWaveGroup": numbers[7:], "MacroTile0": tile(values)[0], "MacroTile1": tile(values)[1]}
    names = {"SolutionIndex": index, "SolutionNameMin": name(values), "KernelNameMin": f"kernel{index}"}
    return values | shape | names | {"LdsNumBytes": 256 * values["DepthU"]}


def candidates_of(block):
    lists = {key: values for entry in block["ForkParameters"] for key, values in entry.items()}
    axes = [[{key: value} for value in values] for key, values in lists.items() if key != "Groups"]
    products = itertools.product(*reversed(axes + lists.get("Groups", [])))
    return [{key: value for part in reversed(parts) for key, value in part.items()} for parts in products]


def fatal(message):
    print(f"Tensile::FATAL: {message}")
    sys.exit(255)


class Run:
    def __init__(self, config, output):
        self.faults = json.loads(Path("faults.json").read_text()) if Path("faults.json").exists() else []
        document = yaml.load(Path(config).read_text(), yaml.CSafeLoader)
        ((kind, block),) = document["BenchmarkProblems"]
        self.settings, self.candidates = document["GlobalParameters"], candidates_of(block)
        self.sizes = [entry["Exact"] for entry in block["BenchmarkFinalParameters"][0]["ProblemSizes"]]
        self.problems = self.sizes[:1] if kind.get("GroupedGemm") else self.sizes  # a group goes by its first size
        self.biases = next((each["BiasTypeArgs"] for each in block["BenchmarkFinalParameters"][1:2]), ["None"])
        self.output, self.work = Path(output), Path(output, "1_BenchmarkProblems", f"{TYPE}_00")
        with open("calls.jsonl", "a") as calls:
            print(json.dumps({"argv": sys.argv[1:], "candidates": self.candidates, "sizes": self.sizes}), file=calls)
        number = len(Path("calls.jsonl").read_text().splitlines())
        self.faults = [each for each in self.faults if number in each.get("runs", [number])]

    def has(self, fault, values=None, m=None):
        """Whether the fault strikes this solution on this size. With no `values`, whether it strikes the whole run."""
        named = [each for each in self.faults if each["fault"] == fault and each.get("m", m) == m]
        return any(each.get("on", {}).items() <= (values or {}).items() for each in named)

    def solutions(self):
        for key, value in (pair for candidate in self.candidates for pair in candidate.items()):
            if key not in DEFAULTS:
                fatal(f"Invalid parameter name: {key}\nValid parameters are {sorted(DEFAULTS)}.")
            if key == "StreamK" and value > 3:
                fatal(f"Invalid parameter value: {key} = {value}\nValid values for {key} are [0, 1, 2, 3].")
        (self.work / "Data").mkdir(parents=True)
        valid = []
        for candidate in self.candidates:
            values = derived(candidate)
            if self.has("exception", values):
                raise ZeroDivisionError("integer modulo by zero")
            if reason := self.rejection(values):
                shown = {"ProblemType": {"DataType": object()}} | candidate if self.has("newer") else name(values)
                print(f"\nreject: {reason}\nrejecting solution {shown}")
            elif values not in valid:
                valid.append(values)
        print(f"# Actual Solutions: {len(valid)} / {len(self.candidates)} after SolutionStructs")
        if not valid:
            fatal("Your parameters resulted in 0 valid solutions.")
        written = [values for values in valid if self.write_kernel(values)]
        if not written:
            fatal("write solutions and kernels results 0 valid soultion.")
        print(f"# Actual Solutions: {len(written)} / {len(valid)} after KernelWriter")
        items = [{"MinimumRequiredVersion": "4.33.0"}, *(fields(each, index) for index, each in enumerate(written))]
        (self.work / "Data/00_Final.yaml").write_text(json.dumps(items))
        if self.settings.get("KeepBuildTmp"):
            (folder := self.work / "00_Final/source/build_tmp/SOURCE/assembly").mkdir(parents=True)
            for index, values in enumerate(written):
                (folder / f"kernel{index}.s").write_text(f"// {name(values)}\ns_endpgm\n")
        return written

    def rejection(self, values):
        if values["1LDSBuffer"] and not values["PrefetchGlobalRead"]:
            return "PGR=0 already use 1 LDS buffer only"
        used = (values["DepthU"] + values["LdsPadA"]) * sum(tile(values)) * 2
        return f"Kernel Uses {used} > 65536 bytes of LDS" if used > 65536 else None

    def write_kernel(self, values):
        if self.has("overflow", values):
            print(f'Tensile::WARNING: {name(values)} overflowed resources.  errorCode=2, msg="too many sgprs"')
        elif self.has("nameless", values):
            print("Generating asm kernel error: total vgpr: 300 not in [0, 256].")
        return not (self.has("overflow", values) or self.has("nameless", values))

    def client(self, solutions, results):
        """It finishes one size before the next, and writes that size's line then. Returns its exit code."""
        errors, letters = 0, "IJKL"[: 3 if len(self.sizes[0]) in (3, 7) else 4]
        print(HEADER)
        heading = ["GFlops", *(f"Size{each}" for each in letters), "LDD", "LDC", "LDA", "LDB", "TotalFlops"]
        print(*heading, *map(name, solutions), sep=", ", file=results, flush=True)
        for number, (size, bias) in enumerate(itertools.product(self.problems, self.biases)):
            extents, cells = size[: len(letters)], []
            m, flops = size[0], 2 * size[0] * size[1] * extents[-1]
            for index, values in enumerate(solutions):
                if self.has("crash", values, m):
                    print("Memory access fault by GPU node-2")
                    return 134
                if self.has("hang", values, m):
                    self.hang()
                verdict = self.verdict(values, m, bias)
                errors += verdict in ("FAILED", "INVALID")
                gflops = rate(values, m) + (size[-2] if len(size) > 4 else 0)
                timing = f"{flops / gflops / 1e3},{gflops}" if verdict != "DID_NOT_SATISFY_ASSERTS" else "-nan,-nan"
                progress = f"0,{number}/{len(self.sizes) - 1},{index}/{len(solutions) - 1}"
                shown = ",".join(map(str, extents))
                print(
                    f'{progress},Contraction_l_Ailk_Bljk_Cijk_Dijk,"({shown})",{bias},{name(values)},{verdict},{timing}'
                )
                cells.append(gflops if verdict in ("PASSED", "NO_CHECK") else -1)
            print(number, *extents, m, m, m, extents[-1], flops, *cells, sep=", ", file=results, flush=True)
        return errors

    def verdict(self, values, m, bias):
        if m % values["AssertFree0ElementMultiple"]:
            return "DID_NOT_SATISFY_ASSERTS"
        if self.has("invalid", values, m):
            return "INVALID"
        if self.settings.get("NumElementsToValidate") == 0:
            return "NO_CHECK"
        return "FAILED" if self.has("wrong", values, m) and bias == self.biases[-1] else "PASSED"

    def hang(self):
        request = signal.SIGBREAK if sys.platform == "win32" else signal.SIGTERM
        signal.signal(request, lambda *_: (Path("asked to end").touch(), sys.exit(143)))
        Path("hanging").write_text(str(os.getpid()))
        for _ in range(600):  # on Windows, Python handles Ctrl-Break only after a sleep
            time.sleep(0.1)

    def invent(self, solutions, results):
        print(
            "GFlops,Size0,Size1,Size2,Size3", *(f"Solution_{i}" for i in range(len(solutions))), sep=",", file=results
        )
        for size in self.sizes:
            print("gfx942", *size, *[1000.0] * len(solutions), sep=",", file=results)

    def main(self):
        if self.has("detached"):
            print("Submitted batch job 17")
            return 0
        if self.has("broken"):
            sys.exit("ModuleNotFoundError: No module named 'joblib'")
        if self.has("silent") or self.has("queued"):
            sys.stdout = open(f"{self.output}.out" if self.has("queued") else os.devnull, "w")  # noqa: SIM115
        solutions, code = self.solutions(), 0
        with open(self.work / "Data/00_Final.csv", "w") as results:
            if "--cpu-only" in sys.argv or self.has("invented"):
                self.invent(solutions, results)
            elif "--build-only" not in sys.argv:
                code = self.client(solutions, results)
        if code:
            print(f"Tensile::WARNING: ClientWriter Benchmark Process exited with code {code}")
        print(f"clientExit={int(bool(code))} {'(ERROR)' if code else '(PASS)'}")
        (self.output / "2_BenchmarkData").mkdir()
        for suffix in (".csv", ".yaml"):
            copy = self.output / "2_BenchmarkData" / f"{TYPE}_00{suffix}"
            copy.write_text((self.work / f"Data/00_Final{suffix}").read_text())
        return int(bool(code) and self.settings["ExitOnFails"])


if __name__ == "__main__":
    config, output = [word for word in sys.argv[1:] if not word.startswith("-")][:2]
    sys.exit(Run(config, output).main())
