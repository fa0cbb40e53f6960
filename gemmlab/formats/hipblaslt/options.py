"""hipblaslt-bench's options as the keys of a `--yaml` entry. Beside a list, it ignores nearly all of its options."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from gemmlab.errors import InputError, unknown
from gemmlab.formats.safe_yaml import YamlError, load_yaml

_SAME_NAME = """
    lda ldb ldc ldd lde stride_a stride_b stride_c stride_d stride_e alpha beta function a_type b_type c_type d_type
    compute_type compute_input_typeA compute_input_typeB scale_type initialization transA transB batch_count HMM iters
    cold_iters algo_method solution_index activation_type activation_arg1 activation_arg2 bias_type bias_source
    bias_vector scaleA scaleB scaleC scaleD scaleAlpha_vector amaxScaleA amaxScaleB amaxD use_e gradient use_user_args
    c_equal_d api_method print_kernel_info rotating use_gpu_timer flush skip_slow_solution_ratio
""".split()  # noqa: SIM905
_TYPES = ("a_type", "b_type", "c_type", "d_type")
_CHECKS = ("norm_check", "allclose_check")
# The keys that each option sets. Any other option, such as --device, stays on the command line.
_KEYS: dict[str, tuple[str, ...]] = {
    **{f"--{name}": (name,) for name in _SAME_NAME},
    **{option: (size.upper(),) for size in "mnk" for option in (f"-{size}", f"--size{size}")},
    "-i": ("iters",), "-j": ("cold_iters",), "-f": ("function",), "-r": _TYPES, "--precision": _TYPES,
    "-v": _CHECKS, "--verify": _CHECKS, "--requested_solution": ("requested_solution_num",),
    "--splitk": ("gsu_vector",), "--wgm": ("wgm_vector",), "--workspace": ("user_allocated_workspace",),
}  # fmt: skip
# An entry has numbers for these words.
_NUMBERS = {
    "algo_method": {"heuristic": 0, "all": 1, "index": 2},
    "api_method": {"c": 0, "mix": 1, "cpp": 2},
    "scaleA": {"s": 1, "v": 2},
    "scaleB": {"s": 1, "v": 2},
}
_OPTION = re.compile(r"--?[A-Za-z]")


def completed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as an entry needs them. `algo_method: 1` alone would time only the first of all the solutions."""
    entry = dict(settings)
    for key, numbers in _NUMBERS.items():
        if isinstance(word := entry.get(key), str):
            if word not in numbers:
                raise InputError(unknown(key, word, numbers))
            entry[key] = numbers[word]
    if entry.get("algo_method") == 1:
        entry.setdefault("requested_solution_num", -1)
        entry.setdefault("print_kernel_info", True)  # without it the solutions have no names
    return entry


def entry_settings(words: Sequence[str]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """What the options set in each entry, and the words that remain for the command line."""
    options: list[list[str]] = []
    for word in words:
        if _OPTION.match(word) or not options:
            options.append([])
        options[-1].append(word)
    settings: dict[str, Any] = {}
    remaining: list[str] = []
    for option in options:
        name, *values = [*option[0].split("=", 1), *option[1:]]
        if name == "--grouped_gemm":
            raise InputError("--grouped_gemm has no effect beside a YAML list. Give each entry its grouped_gemm.")
        if name not in _KEYS:
            remaining += option
        elif _KEYS[name] == _TYPES:  # the type of a single matrix wins, wherever it stands
            settings = dict.fromkeys(_TYPES, _value(values)) | settings
        else:
            settings |= dict.fromkeys(_KEYS[name], _value(values))
    if "compute_type" in settings:
        settings["compute_type"] = f"c_{str(settings['compute_type']).removeprefix('c_')}"
    return completed(settings), tuple(remaining)


def _value(words: Sequence[str]) -> Any:
    """A switch has no value."""
    values = [_scalar(word) for word in words] or [True]
    return values[0] if len(values) == 1 else values


def _scalar(word: str) -> Any:
    if re.fullmatch(r"[-+]?\d+", word):
        return int(word)
    try:
        return float(word)
    except ValueError:
        return {"true": True, "false": False}.get(word.lower(), word)


def with_settings(text: str, settings: Mapping[str, Any], source: str) -> str:
    """The list with `settings` in every entry. The long form cannot be rewritten, as its anchors are in other files."""
    if not settings:
        return text
    try:
        entries = load_yaml(text, source=source)
    except YamlError:
        if not re.search(r"(?m)^(include|Tests)\s*:", text):
            raise
        entries = None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(
            f"hipblaslt-bench ignores these options beside a YAML file, and {source} is not a plain list that they "
            f"could be added to. Put this into each of its tests: {entry_line(settings).strip()}"
        )
    return "".join(f"- {entry_line(entry | dict(settings))}" for entry in entries)


def entry_line(entry: Mapping[str, Any]) -> str:
    """An entry on one line, with its newline."""
    return yaml.safe_dump(dict(entry), default_flow_style=True, sort_keys=False, width=1 << 20)
