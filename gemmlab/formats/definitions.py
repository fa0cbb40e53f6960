"""Devices, workloads and runs as versioned YAML, and workloads from wherever problems are written down."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from gemmlab import host
from gemmlab.checks import checked_rate
from gemmlab.errors import FormatError, InputError, unknown
from gemmlab.files import PathLike, head_of, name_of, path_of, write_text
from gemmlab.formats.bench import read_bench
from gemmlab.formats.safe_yaml import YamlError, blame, dump_yaml, line_of, read_yaml
from gemmlab.formats.transformer.workload import transformer_workload
from gemmlab.gemm.device import Device
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import problem_of, problems_of, records_of
from gemmlab.gemm.workload import ARRAYS, Run, Workload

VERSION = 1
SHIPPED = Path(__file__).parent.parent / "samples" / "workloads"

Definition = Device | Workload | Run

_KINDS = {"device": Device, "workload": Workload, "run": Run}
_PROBLEM_FIELDS = [field.name for field in fields(Problem)]
_DEVICE_FIELDS = [field.name for field in fields(Device)]
_WORKLOAD_FIELDS = ["name", "problems", "tags", "source", "input_data", "tolerance"]


def write_definition(definition: Definition, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a device, a workload or a run. Data files are named relative to it, so the folder can move."""
    kind = next((kind for kind, type_ in _KINDS.items() if isinstance(definition, type_)), None)
    if kind is None:
        raise InputError(f"Expected a gl.Device, gl.Workload or gl.Run, got {type(definition).__name__}.")
    folder = _folder_of(path)

    def relative(file: str) -> str:
        on_another_drive = Path(file).drive.lower() != Path(folder).drive.lower()
        return Path(file if on_another_drive else os.path.relpath(file, folder)).as_posix()

    body = definition.to_dict() if isinstance(definition, Device) else definition.to_dict(relative)
    write_text(path, dump_yaml({"version": VERSION, kind: body}), overwrite=overwrite)


def read_definition(path: PathLike) -> Definition:
    """The device, workload or run in a YAML file."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a definition, got {type(path).__name__}.")
    document, reader = read_yaml(path, lines=True), DefinitionReader(path)
    with reader.blaming(document):
        kinds = [kind for kind in _KINDS if isinstance(document, dict) and kind in document]
        if len(kinds) != 1 or "version" not in document:
            raise InputError(f"A definition has 'version: {VERSION}' and exactly one of {', '.join(_KINDS)}.")
        if str(document["version"]) != str(VERSION):
            raise InputError(f"It has version {document['version']!r}, and this gemmlab reads {VERSION}. Upgrade it.")
    reader.keys(document, "definition", ["version", *kinds], 2)
    with reader.blaming(document, kinds[0]):
        return getattr(reader, kinds[0])(document[kinds[0]])


def read_workload(
    source: Any,
    *,
    tokens: int | Iterable[int] | None = None,
    fused: bool = False,
    name: str | None = None,
    dtype: str | None = None,
) -> Workload:
    """A workload from a shipped one's name, a definition, a benchmark file, a results table or a config.json.

    A transformer's config needs `tokens`; `fused` joins its projections as serving engines do. Weights are call
    counts where the source has them. `dtype` runs the same sizes in another type.
    """
    if tokens is not None:
        workload = transformer_workload(source, tokens, fused=fused)
    elif isinstance(source, pd.DataFrame):
        workload = _from_table(source, "table", None)
    else:
        workload = _from_file(source)
    if dtype is not None:
        workload = workload.replace(problems=[replace(one, dtype=dtype, out_dtype=None) for one in workload.problems])
    return workload if name is None else workload.replace(name=name)


def _from_file(source: Any) -> Workload:
    head = head_of(source)
    if isinstance(source, str | os.PathLike):
        path = path_of(source)
        if not os.path.exists(path) and re.fullmatch(r"[\w-]+", str(source)):
            return _shipped(str(source))
        if re.search(r"^(workload|run|device):", head, re.MULTILINE) and re.search("^version:", head, re.MULTILINE):
            if isinstance(found := read_definition(path), Device):
                raise FormatError(f"{path} defines a device, not a workload. Read it with gl.read_definition.")
            return found.workload if isinstance(found, Run) else found
    if isinstance(source, Mapping) or re.search(r'"(model_type|hidden_size)"', head):
        raise InputError("A transformer's config gives no sizes without token counts. Pass, say, tokens=[1, 512].")
    file = Path(name_of(source)).name
    return _from_table(read_bench(source), file.split(".")[0].strip("<>") or "log", file)


def _shipped(name: str) -> Workload:
    paths = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    if name.lower() not in paths:
        raise InputError(f"There is no file {name!r}. {unknown('workload', name, paths)}")
    return _from_file(paths[name.lower()])


def _from_table(table: pd.DataFrame, name: str, source: str | None) -> Workload:
    """A log's lines for one problem add up, whereas timed rows each repeat their problem's count."""
    if not problems_of(table):
        raise InputError(f"{source or 'The table'} gives no sizes, so it cannot be a workload.")
    key = [field for field in _PROBLEM_FIELDS if field in table]
    rows = table.reindex(columns=[*key, "calls", "status"]).dropna(subset=list("mnk")).reset_index(drop=True)
    calls = pd.to_numeric(rows["calls"]).astype(float)
    rows = rows.assign(calls=calls, logged=calls.where(rows["status"].isin(["untimed"])))
    groups = rows.groupby(key, dropna=False, sort=False, observed=True)
    rows["calls"] = groups["logged"].transform("sum", min_count=1).fillna(groups["calls"].transform("max")).fillna(1)
    rows = rows.drop_duplicates(key).loc[lambda distinct: distinct["calls"] > 0]
    problems = list(map(problem_of, records_of(rows[key])))
    return Workload(name, problems, weights=rows["calls"], source=source)


def _folder_of(path: PathLike) -> str:
    return os.path.dirname(os.path.abspath(host.expand_home(path)))


class DefinitionReader:
    """Builds definitions from one file's mappings, and puts the line on every refusal."""

    def __init__(self, path: PathLike) -> None:
        self._source, self._folder = os.fspath(path), _folder_of(path)

    def blaming(self, container: Any, key: Any = None) -> AbstractContextManager[None]:
        return blame(self._source, line_of(container, key))

    def keys(self, body: Any, what: str, known: Sequence[str], required: int) -> dict[str, Any]:
        """A mapping's entries, of which the first `required` of the known ones must be there."""
        if not isinstance(body, dict):
            raise InputError(f"A {what} is a mapping with {', '.join(known[:required])}; got {body!r:.60}.")
        for key in body:
            if key not in known:
                raise YamlError(self._source, line_of(body, key), unknown(f"key of a {what}", key, known))
        given = {key: _number(key, value) for key, value in body.items() if value is not None}
        if missing := [key for key in known[:required] if key not in given]:
            raise YamlError(self._source, line_of(body), f"the {what} lacks {', '.join(missing)}.")
        return given

    def device(self, body: Any) -> Device:
        if isinstance(body, str):
            return Device.host() if body == "host" else Device.named(body)
        if isinstance(body, dict) and body.get("name") == "host" and "architecture" not in body:
            given = self.keys(body, "host", ["name", "cores", "tags"], 1)
            return Device.host(cores=given.get("cores", ()), tags=given.get("tags", ()))
        return Device(**self.keys(body, "device", _DEVICE_FIELDS, 2))

    def workload(self, body: Any) -> Workload:
        if isinstance(body, str):
            return _shipped(body)
        given = self.keys(body, "workload", _WORKLOAD_FIELDS, 2)
        listed, problems, weights, files = given.pop("problems"), [], [], []
        if not isinstance(listed, list):
            raise YamlError(self._source, line_of(body, "problems"), "problems must be a list.")
        for index, item in enumerate(listed):
            with self.blaming(listed, index):
                item = Problem.parse(item).to_dict() if isinstance(item, str) else item
                entry = self.keys(item, "problem", [*_PROBLEM_FIELDS, "weight", *ARRAYS], 3)
                weights.append(checked_rate("A weight", entry.pop("weight", 1)))
                files.append({array: self._path(entry.pop(array)) for array in ARRAYS if array in entry})
                problems.append(Problem(**entry))
        return Workload(**given, problems=problems, weights=weights, files=files)

    def run(self, body: Any) -> Run:
        given = self.keys(body, "run", ["workload", "device", "threads", "tags"], 2)
        for part in ("workload", "device"):
            with self.blaming(body, part):
                given[part] = getattr(self, part)(given[part])
        return Run(**given)

    def _path(self, path: Any) -> Any:
        return os.path.join(self._folder, host.expand_home(path)) if isinstance(path, str) else path


def _number(key: str, value: Any) -> Any:
    """YAML 1.1 takes 1e-3 for text, because it has no decimal point."""
    if key == "peak_gflops" and isinstance(value, dict):
        return {dtype: _number("weight", rate) for dtype, rate in value.items()}
    numeric = key in ("tolerance", "weight", "beta", "bandwidth_gbs") and isinstance(value, str)
    return float(value) if numeric and re.fullmatch(r"[-+]?\d+\.?\d*[eE][-+]?\d+", value) else value
