"""Kernel Tuner's cache file, finished or not. Its problem size is a launch's extent, so the rows have no m, n and k."""

import json
import re
import statistics
from collections.abc import Iterator
from typing import Any

import pandas as pd

from gemmlab.formats.devices import device_name
from gemmlab.formats.sheet import frozen, parameter_name, value_of
from gemmlab.formats.source import UNITS, Source, unit_of
from gemmlab.gemm.table import PROBLEM_DETAIL

_CACHE = re.compile(r'"cache"\s*:\s*\{')
_ENTRY = re.compile(r'"([^"\n]*)"\s*:\s*(?=\{)')
_OLD_FAILURE = 1e20  # the time that early versions gave to a configuration that did not run


def recognises(head: str) -> bool:
    return head.lstrip().startswith("{") and ('"tune_params' in head or bool(_CACHE.search(head) and '"time"' in head))


def read(source: Source) -> Iterator[pd.DataFrame]:
    try:
        document = _document(source)
    except RecursionError:
        raise source.error("its JSON is nested too deeply for a Kernel Tuner cache.") from None
    keys = document.get("tune_params_keys") or document.get("tune_params") or []
    if not isinstance(document.get("cache"), dict) or not isinstance(keys, list | dict):
        raise source.error("a Kernel Tuner cache needs 'tune_params_keys' and a 'cache' of configurations.")
    parameters, size = [str(key) for key in keys], document.get("problem_size")
    words = (document.get("kernel_name"), "×".join(map(str, size)) if isinstance(size, list) else size)
    common = {
        "device": device_name(document.get("device_name")),
        PROBLEM_DETAIL: " ".join(str(w) for w in words if w) or None,
    }
    rows = []
    for name, entry in document["cache"].items():
        if not isinstance(entry, dict):
            source.report.leave_out(None, "this configuration has no results", name)
            continue
        entry = {key: value if key in parameters else _unquoted(value) for key, value in entry.items()}
        row = common | {"solution": name} | _result(entry)
        row |= {parameter_name(key): frozen(entry.get(key)) for key in parameters}
        metrics = {key: value for key, value in entry.items() if key not in parameters and _is_number(value)}
        for key in entry.keys() - {*parameters, *metrics, "time", "times", "timestamp", "__error__"}:
            if isinstance(entry[key], str | bool):
                metrics[key] = entry[key]
            else:
                source.report.note(f"{key!r} is no number or word, and is left out.")
        for key in metrics.keys() - {"time"}:
            column, factor = UNITS.get(unit_of(key) or "", ("", 0))
            if column == "gflops" and _is_number(metrics[key]):
                row[column] = metrics.pop(key) * factor
        readings = {parameter_name(key): value for key, value in metrics.items() if key != "time"}
        source.report.readings.update(dict.fromkeys(readings))
        rows.append(row | readings)
    yield pd.DataFrame(rows, dtype=object)


def _result(entry: dict[str, Any]) -> dict[str, Any]:
    time, times = entry.get("time"), entry.get("times")
    if error := entry.get("__error__") or (time if isinstance(time, str) else None):
        return {"status": "skipped" if error == "InvalidConfig" else "failed", "note": str(error)}
    if not _is_number(time):
        return {}
    result = {"status": "failed"} if entry["time"] >= _OLD_FAILURE else {"us": entry["time"] * 1e3}
    if isinstance(times, list) and len(times) > 1 and all(_is_number(each) and each > 0 for each in times):
        low, median, high = statistics.quantiles(times, method="inclusive")
        result["spread"] = (high - low) / median
    return result


def _unquoted(value: Any) -> Any:
    """Scripts that rewrite a cache often leave its numbers as text."""
    if isinstance(value, list):
        return [_unquoted(each) if isinstance(each, str) else each for each in value]
    return value_of(value, keep_floats=True) if isinstance(value, str) else value


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**1000)


def _document(source: Source) -> dict[str, Any]:
    text = source.text()
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        fault = source.error(f"line {error.lineno} is not valid JSON: {error.msg}.")
    if not (cache := _CACHE.search(text)):
        raise fault
    try:
        document = json.loads(text[: cache.end()] + "}}")
    except json.JSONDecodeError:
        raise fault from None
    source.report.note("the cache is unfinished or damaged. Every whole configuration in it was read.")
    return document | {"cache": dict(_entries(text, cache.end(), source))}


def _entries(text: str, at: int, source: Source) -> Iterator[tuple[str, Any]]:
    """A running tuner appends each entry with a comma after it, and closes the braces only when it ends."""
    decoder, line, counted = json.JSONDecoder(), 1, 0
    while found := _ENTRY.search(text, at):
        try:
            entry, at = decoder.raw_decode(text, found.end())
            yield found[1], entry
        except json.JSONDecodeError:
            line, counted, at = line + text.count("\n", counted, found.start()), found.start(), found.end()
            source.report.leave_out(line, "this configuration is cut off or damaged", found[1])
