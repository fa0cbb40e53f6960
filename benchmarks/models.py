"""Tuned kernels inside PyTorch, with the peers alternating in the same run. Prints Markdown.

    python benchmarks/models.py cpu                 two models' forward passes, and the host time of a call
    python benchmarks/models.py gpu                 layers at untuned token counts, a Llama-style block, and host time
    python benchmarks/models.py cpu --parts passes --models minilm --threads 1 --libraries tuned --no-compile

`--libraries` is a folder: a library that is there is used, and one that is not is tuned and saved there.
The passes need transformers, and download the two models. The GPU parts need neither. Run it on a quiet machine.
"""

import argparse
import copy
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import tokens
import torch
from suite import heading, row
from torch import nn
from torch.nn import functional

import gemmlab as gl
from gemmlab.host import permitted_cores

MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM"),
}
TUNED_LENGTHS = 8, 64, 256
LENGTHS = 1, 3, 6, 13, 24, 45, 77, 120, 200, 333, 512
TURN_SECONDS = 0.04
PARTS = {"cpu": ("passes", "host"), "gpu": ("layers", "drawn", "block", "host")}
CLOCKS = {"wall": time.perf_counter, "thread": time.thread_time}
Call = Callable[[], object]


def race(calls: dict[str, Call], rounds: int, clock: Callable[[], float]) -> dict[str, list[float]]:
    """Seconds a call in each round. A short call is warmed up again in each turn, and then repeated."""
    began = clock()
    next(iter(calls.values()))()
    repeats, order = int(TURN_SECONDS / (clock() - began)), list(calls)
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(rounds):
        for name in order[turn % len(order) :] + order[: turn % len(order)]:
            if repeats:
                calls[name]()
            began = clock()
            for _ in range(max(repeats, 1)):
                calls[name]()
            seconds[name].append((clock() - began) / max(repeats, 1))
    return seconds


def library_for(name: str, problems: object, target: object, options: argparse.Namespace) -> gl.Library:
    path = options.libraries and options.libraries / f"{name}.yaml"
    if path and path.exists():
        print(f"The library is that of {path}.")
        return gl.Library.load(path, target=target)
    began = time.perf_counter()
    study = gl.tune(problems, target=target, seconds=options.seconds)
    library = study.library()
    print(f"Tuning {len(study.problems)} sizes took {time.perf_counter() - began:.0f} s: {study.measured} candidates.")
    target.close()
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        library.save(path)
    return library


def text_of(model: nn.Module, length: int) -> torch.Tensor:
    return torch.randint(model.config.vocab_size, (1, length))


def variants_of(model: nn.Module, library: gl.Library, options: argparse.Namespace) -> dict[str, nn.Module]:
    """Each has weights of its own, so that none warms the cache for another."""
    variants = {"Eager": model}
    for name, pack in ("Packed", True), ("Unpacked", False):
        variants[name], began = copy.deepcopy(model), time.perf_counter()
        table = gl.torch.accelerate(variants[name], library, pack)
        print(
            f"{name}: accelerate took {time.perf_counter() - began:.1f} s, took over "
            f"{(table['runs_on'] == 'gemmlab').sum()} of {len(table)} layers, fused {table['activation'].count()} "
            f"activations, and holds {table['packed_bytes'].sum() / 1e6:.0f} MB."
        )
        if options.verbose:
            print(table.drop_duplicates(list(table.columns[1:])).to_string())
    if options.compile:
        torch.compiler.reset()
        variants["torch.compile"] = torch.compile(copy.deepcopy(model), dynamic=True)
    return variants


@torch.inference_mode()
def tabulate(variants: dict[str, nn.Module], options: argparse.Namespace) -> None:
    """The error is the packed model's largest, as a share of the largest output."""
    peers = list(variants)[1:]
    ratios: dict[str, list[float]] = {name: [] for name in peers}
    heading("Tokens", "Eager, ms", *peers, "Error")
    for length in options.lengths:
        text = text_of(variants["Eager"], length)
        calls = {name: partial(each, text) for name, each in variants.items()}
        expected = calls["Eager"]()[0]
        errors = {name: float((calls[name]()[0] - expected).abs().max() / expected.abs().max()) for name in peers}
        assert all(error < 1e-4 for error in errors.values()), f"wrong outputs at {length} tokens: {errors}"
        seconds = race(calls, options.rounds, CLOCKS[options.clock])
        for name in peers:
            ratios[name].append(median(a / b for a, b in zip(seconds["Eager"], seconds[name], strict=True)))
        found = (f"{ratios[name][-1]:.2f}" for name in peers)
        row([length, f"{1e3 * median(seconds['Eager']):.2f}", *found, f"{errors['Packed']:.0e}"])
    for name, summary in ("Geometric mean", geometric_mean), ("Lowest", min):
        row([name, "", *(f"{summary(found):.2f}" for found in ratios.values()), ""])


def passes(options: argparse.Namespace) -> None:
    import transformers

    for name in options.models:
        path, loader = MODELS[name]
        model = getattr(transformers, loader).from_pretrained(path, dtype=torch.float32).eval()
        weights = sum(each.nbytes for each in model.parameters())
        for threads in options.threads:
            torch.set_num_threads(threads)
            target = gl.target("cpu", threads=threads)
            print(f"\n{path}, with {weights / 1e6:.0f} MB of weights, on {target.device}.")
            workload = gl.torch.workload(model, [text_of(model, length) for length in TUNED_LENGTHS], pack=True)
            tabulate(variants_of(model, library_for(f"{name}-{threads}", workload, target, options), options), options)


def host_times(library: gl.Library, device: str, dtype: torch.dtype, width: int, options: argparse.Namespace) -> None:
    """The product is so small that a CPU's time is the host's. A GPU's queue is emptied outside the timing."""
    heading("Call", "Host time, µs", "F.linear's", "More by")
    x, clock = torch.randn(1, width, device=device, dtype=dtype), CLOCKS[options.clock]
    for bias in False, True:
        plain = nn.Linear(width, width, bias, device, dtype)
        layer, packed, weight = copy.deepcopy(plain), copy.deepcopy(plain), plain.weight
        gl.torch.accelerate(layer, library, force=True)
        gl.torch.accelerate(packed, library, pack=True, force=True)
        calls = {
            "F.linear": partial(functional.linear, x, weight, plain.bias),
            "library.linear": partial(library.linear, x, weight, plain.bias),
            "An accelerated layer": partial(layer, x),
        }
        if device == "cpu":
            calls["A packed layer"] = partial(packed, x)
        if not bias:
            calls["library.matmul"] = partial(library.matmul, x, weight.detach().T)
        calls["nn.Linear"] = partial(plain, x)
        us: dict[str, list[float]] = {name: [] for name in calls}
        with torch.no_grad():
            for call in calls.values():
                torch.testing.assert_close(call(), calls["F.linear"](), atol=0.02, rtol=0.02)
            for _ in range(101):
                for name, call in calls.items():
                    getattr(torch, device).synchronize()
                    began = clock()
                    for _ in range(100):
                        call()
                    us[name].append((clock() - began) * 1e4)
        theirs = us.pop("F.linear")
        for name, ours in us.items():
            more = median(a - b for a, b in zip(ours, theirs, strict=True))
            label = f"{name}, with a bias" if bias else name
            row([label, f"{median(ours):.1f}", f"{median(theirs):.1f}", f"{more:+.1f}"])


def on_cpu(options: argparse.Namespace) -> None:
    if "passes" in options.parts:
        passes(options)
    if "host" in options.parts:
        torch.set_num_threads(1)
        host_times(gl.Library(gl.target("cpu", threads=1), {}), "cpu", torch.float32, 16, options)


def on_gpu(options: argparse.Namespace) -> None:
    target = gl.target(tokens.DEVICE)
    print(f"{target.device}.")
    if "host" in options.parts:
        host_times(gl.Library(target, {}), tokens.DEVICE, tokens.DTYPE, 256, options)
    if {"layers", "drawn", "block"} & set(options.parts):
        library = library_for("gpu", tokens.tuned_problems(), target, options)
        if "layers" in options.parts:
            tokens.layers(library)
        if "drawn" in options.parts:
            tokens.drawn(library)
        if "block" in options.parts:
            tokens.block(library, compiled=options.compile)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=PARTS)
    parser.add_argument("--parts", nargs="+", choices=sorted({*PARTS["cpu"], *PARTS["gpu"]}), help="by default, all")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, permitted_cores()}))
    parser.add_argument("--lengths", nargs="+", type=int, default=LENGTHS)
    parser.add_argument("--seconds", type=float, default=40, help="for tuning each library")
    parser.add_argument("--libraries", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True, help="time torch.compile")
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="`thread` suits one thread on a busy machine")
    parser.add_argument("--verbose", action="store_true", help="print what accelerate decided")
    options = parser.parse_args()
    options.parts = options.parts or PARTS[options.device]
    warnings.filterwarnings("ignore", "The search is partial")  # the counts are printed
    began = time.perf_counter()
    print(
        f"PyTorch {torch.__version__}. A ratio is the peer's time over ours; for torch.compile, eager's over its own."
    )
    {"cpu": on_cpu, "gpu": on_gpu}[options.device](options)
    print(f"\nAll of it took {time.perf_counter() - began:.0f} s.")


if __name__ == "__main__":
    main()
