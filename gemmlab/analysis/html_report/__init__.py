"""`gl.report`: the analyses of a results table as one HTML file that needs nothing else."""

import base64
import hashlib
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from gemmlab.analysis.baseline import baseline_of, table_of, title_of
from gemmlab.analysis.compare import ignored_fields
from gemmlab.analysis.html_report import comparisons, reading, sections
from gemmlab.analysis.html_report.content import Results, Section
from gemmlab.analysis.html_report.svg import default_style
from gemmlab.analysis.pareto import cost_column
from gemmlab.analysis.problems import with_calls
from gemmlab.analysis.roofline import device_of
from gemmlab.analysis.scores import Scores, score
from gemmlab.checks import checked_count, checked_share, checked_text
from gemmlab.errors import FormatError, InputError, UnsupportedError
from gemmlab.files import PathLike, path_of, write_text
from gemmlab.gemm.device import Device
from gemmlab.text import printable
from gemmlab.version import __version__

_HERE = Path(__file__).parent
_TITLES = {
    "changes": "What changed",
    "baseline": "Against the baseline",
    "winners": "The winner of each problem",
    "fronts": "What speed costs",
    "kernels": "How few kernels are enough",
    "parameters": "Which parameters matter",
    "roofline": "How near the device's limit",
}


def report(
    table: Any,
    path: PathLike = "report.html",
    before: Any = None,
    baseline: Any = None,
    *,
    title: str | None = None,
    kernels: int = 4,
    cost: str | None = None,
    device: Device | str | None = None,
    calls: Any = None,
    threshold: float = 0.02,
    ignore: str | Iterable[str] = (),
    overwrite: bool = False,
) -> Path:
    """Write one HTML file that opens offline and begins with the answer, and return its path.

    `table`, `before` and `calls` are each a results table, a study, or whatever `gl.read_bench` takes. `before` is an
    earlier run, whose regressions are ranked and explained. `baseline` is a solution's name or another file, and by
    default the library's first choice. `kernels` and `calls` are as in `gl.cover`, `cost` is the fronts' column,
    `device` gives the roofline its ceilings, and `threshold` and `ignore` are as in `gl.compare`.
    """
    if os.path.isdir(path := path_of(path)):
        raise FormatError(f"{path} is a folder. Name a file, such as {path / 'report.html'}.")
    if os.path.lexists(path) and not overwrite:
        raise FormatError(f"{path} exists already. Choose another name, or pass overwrite=True.")
    options: dict[str, Any] = {"title": title, "kernels": kernels, "cost": cost, "device": device, "calls": calls}
    text = render(table, before, baseline, threshold=threshold, ignore=ignore, **options)
    write_text(path, text, overwrite=overwrite)
    return path


def render(
    table: Any,
    before: Any = None,
    baseline: Any = None,
    *,
    title: str | None = None,
    kernels: Any = 4,
    cost: Any = None,
    device: Any = None,
    calls: Any = None,
    threshold: Any = 0.02,
    ignore: Any = (),
    conditions: str = "",
    progress: Callable[[float], None] = lambda done: None,
) -> str:
    """The report's text. `conditions` is the filter that the table has been through. `progress` may raise to stop."""
    kernels, device = checked_count("kernels", kernels, least=1), device_of(device)
    threshold, ignored = checked_share("threshold", threshold), ignored_fields(ignore)
    scores = score(table_of(table))
    old = None if before is None else score(table_of(before))
    base = None if baseline is None else baseline_of(scores.table, baseline)
    log = None if calls is None else table_of(calls)
    if cost is not None:
        cost_column(scores, cost)
    title = title_of(scores.table, "Benchmark results") if title is None else checked_text("title", title)
    other = base if base and not base.own else None
    read, names = reading.what_was_read(scores, old, other, log, conditions)
    base = other._replace(name=names["baseline"]) if other else base

    parts, earlier = _by_basis(scores, log), _by_basis(old, None) if old else {}
    answers, body = [], []
    for number, (basis, part) in enumerate(parts.items()):
        builders: dict[str, Callable[[Results], Section]] = {}
        if old:
            then = earlier.get(basis) or (old if len(earlier) > 1 else next(iter(earlier.values())))
            builders["changes"] = partial(comparisons.changes, then, names["before"], threshold, ignored)
        builders |= {
            "baseline": partial(comparisons.baseline, base, threshold, ignored),
            "winners": sections.winners,
            "fronts": partial(sections.fronts, wanted=cost),
            "kernels": partial(sections.cover, kernels=kernels),
            "parameters": sections.parameters,
            "roofline": partial(sections.roofline, device=device),
        }
        results, asked = Results(part, basis), ("changes", "baseline") if base else ("changes",)
        made = list[Section]()
        for key, build in builders.items():
            progress((number + len(made) / len(builders)) / len(parts))
            made.append(_section(key, build, results, asked=key in asked))
        if len(parts) > 1:
            made = [replace(each, key=f"{each.key}-{number}", title=f"{each.title} ({basis})") for each in made]
        heading = "modelled, not measured" if basis == "modelled" else basis if len(parts) > 1 else ""
        answers.append((heading, [each for each in made if each.answer]))
        body += sorted(made, key=lambda each: bool(each.why_not and each.key.startswith("baseline")))
    if read.answer:
        answers.append(("all rows" if len(parts) > 1 else "", [read]))
    bases = " and ".join(basis for basis, part in parts.items() if len(part.row))
    return _page(title=title, basis=bases, facts=reading.headline(parts), answers=answers, sections=[read, *body])


def _section(key: str, build: Callable[[Results], Section], results: Results, *, asked: bool) -> Section:
    """An analysis that refuses the data leaves its reason. If the user asked for it, the answer has that too."""
    try:
        if key not in ("winners", "changes") and not len(results.scores.row):
            raise InputError("No row has a valid timing.")
        with default_style():
            section = build(results)
    except InputError as refusal:
        lead = f"There is no comparison with the {'earlier run' if key == 'changes' else key}."
        section = Section((lead, str(refusal)) if asked else (), why_not=str(refusal))
    return replace(section, key=key, title=_TITLES[key])


def _by_basis(scores: Scores, log: pd.DataFrame | None) -> dict[str, Scores]:
    """Measured and modelled rows are analysed apart, so that no mean or count mixes them."""
    table = with_calls(scores, log)
    bases = table.reindex(columns=["basis"])["basis"].astype(object).fillna("").astype(str)
    if bases.nunique() < 2:
        return {bases.iloc[0] if len(bases) else "": scores if table is scores.table else score(table)}
    return {basis or "basis not stated": score(table[np.asarray(bases == basis)]) for basis in sorted(bases.unique())}


def _page(**content: Any) -> str:
    try:
        import jinja2
    except ImportError:
        raise UnsupportedError("A report needs jinja2. Install it with: pip install jinja2") from None
    pages = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined, finalize=_cleaned
    )
    template, style, script = ((_HERE / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()  # the only script that may run
    files = {"style": Markup(style), "script": Markup(script), "digest": digest}
    return pages.from_string(template).render(**content, **files, version=__version__)


def _cleaned(value: Any) -> Any:
    """A file's text may hold control codes, or marks that turn the rest of a line around."""
    return printable(value) if type(value) is str and not value.isprintable() else value
