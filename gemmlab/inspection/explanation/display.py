"""Explanations as text and as HTML. `why` is an Explanation, and `change` a Difference."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from gemmlab.text import counted

WIDTH, BAR, LONGEST_NAME = 100, 32, 30  # letters
# Okabe and Ito's colours, which show on both themes. All else takes the text's colour.
COLOURS = {"rate": "#0072B2", "limit": "#D55E00", "loss": "#E69F00", "other": "#A8A8A8", "gain": "#009E73"}
MARKS = {"rate": "█", "limit": "▓", "loss": "▒", "other": "░", "gain": "▓"}


class Bar(NamedTuple):
    """A row of a waterfall. It runs from `start` to `stop`, in shares of the width."""

    name: str
    start: float
    stop: float
    kind: str
    figure: str
    remark: str = ""
    detail: str = ""


def rate(gflops: float, like: float | None = None) -> str:
    """In the unit that suits `like`, or else itself."""
    value, unit = (gflops / 1000, "TFLOPS") if (like or gflops) >= 5000 else (gflops, "GFLOPS")
    decimals = 0 if value >= 99.95 else 1 if value >= 1 or like else 3
    return f"{value:,.{decimals}f} {unit}"


def in_sentence(name: str) -> str:
    """A limit or a loss."""
    return f"the {name}" if name in ("dependency chain", "fix-up", "launch", "epilogue") else name


def percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 <= share < 0.0095 else f"{share:.0%}"


def ratio(speedup: float, uncertainty: float) -> str:
    return f"{speedup:.2f}× ± {uncertainty:.0%}" if uncertainty else f"{speedup:.2f}×"


def loss_bars(why: Any) -> list[Bar]:
    """From the peak down. A loss that takes a tenth of the time takes a tenth of the peak, whatever their order."""
    peak, level = why.peak_gflops, 1.0
    bars = [Bar("peak", 0, 1, "other", rate(peak))]
    for loss in why.losses:
        kind = "other" if not loss.limit else "limit" if loss.limit == why.limit and not why.unsure else "loss"
        remark = percent(loss.share)
        if loss.uncertainty >= 0.015:
            remark += f" ± {100 * loss.uncertainty:.0f}"
        if loss.basis != why.basis:
            remark += ", modelled"
        bars.append(
            Bar(loss.name, level - loss.share, level, kind, f"−{rate(loss.gflops, peak)}", remark, loss.evidence)
        )
        level -= loss.share
    return [*bars, Bar(why.basis, 0, level, "rate", rate(why.gflops), percent(level))]


def step_bars(change: Any) -> list[Bar]:
    """On a logarithmic scale, where the steps' lengths add up to the whole."""
    levels = [0.0]
    for step in change.path:
        levels.append(levels[-1] + math.log(step.speedup))
    low, width = min(levels), max(max(levels) - min(levels), math.log(1.1))
    bars = []
    for step, before, after in zip(change.path, levels, levels[1:], strict=False):
        start, stop = sorted((level - low) / width for level in (before, after))
        kind = {"faster": "gain", "slower": "limit"}.get(step.verdict, "other")
        bars.append(
            Bar(step.label, start, stop, kind, ratio(step.speedup, step.uncertainty), step.verdict, _detail(step))
        )
    return bars


def _detail(step: Any) -> str:
    if step.verdict == "same kernel":
        return ""
    sentences = []
    if step.limit_before and step.limit_after and step.limit_before != step.limit_after:
        sentences.append(f"The limit moves from {step.limit_before} to {step.limit_after}.")
    if step.moved:
        sentences.append(f"{step.moved[0].upper()}{step.moved[1:]}.")
    if step.sections:
        where = " and ".join(step.sections[:2])
        sentences.append(f"{counted(step.removed, 'instruction')} removed and {step.added:,} added, most in {where}.")
    return " ".join(sentences)


def subject(kernel: Any, result: Any) -> str:
    return f"{kernel.problem} on {result.device}"


def _sections(why: Any) -> str:
    total = sum(why.parts.values())
    shares = (f"{name} {percent(us / total)}" for name, us in why.parts.items() if us >= 0.0005 * total)
    return f"Time by section: {', '.join(shares)}."


def _small_print(result: Any) -> str:
    return f"{result.method} Explaining took {result.seconds:.1f} s."


NO_ADVICE = "No change of parameters promises more."

# Text


def explanation_text(why: Any) -> str:
    lines = [subject(why.kernel, why), why.headline, _wrapped(why.unsure or why.evidence), ""]
    lines += [*_text_bars(loss_bars(why), details=False), "", _wrapped(_sections(why)), ""]
    lines.append("Try next:" if why.suggestions else NO_ADVICE)
    for number, each in enumerate(why.suggestions, 1):
        lines += [f"  {number}. {each.label} ({each.outcome})", _wrapped(each.reason, 5)]
    return "\n".join([*lines, "", _wrapped(_small_print(why))])


def difference_text(change: Any) -> str:
    lines = [subject(change.slow, change), _wrapped(" ".join(filter(None, (change.headline, change.unsure))))]
    if change.path:
        lines += ["", *_text_bars(step_bars(change), details=True)]
    return "\n".join([*lines, "", _wrapped(_small_print(change))])


def _wrapped(text: str, indent: int = 0) -> str:
    return textwrap.fill(text, WIDTH, initial_indent=" " * indent, subsequent_indent=" " * indent)


def _text_bars(bars: Sequence[Bar], *, details: bool) -> Iterator[str]:
    names = max((len(bar.name) for bar in bars if len(bar.name) <= LONGEST_NAME), default=0)
    figures = max(len(bar.figure) for bar in bars)
    for bar in bars:
        start, stop = round(bar.start * BAR), round(bar.stop * BAR)
        drawn, name = " " * start + MARKS[bar.kind] * (stop - start), bar.name
        if len(name) > names:
            yield f"  {name}"
            name = ""
        yield f"  {name:<{names}}  {drawn:<{BAR}}  {bar.figure:>{figures}}  {bar.remark}".rstrip()
        if details and bar.detail:
            yield _wrapped(bar.detail, 6)


# HTML. An untrusted notebook loses style sheets and grids, and GitHub loses every style. A table reads well in both.


def _html_bars(bars: Iterable[Bar], *, details: bool) -> Markup:
    row = Markup(
        '<tr style="background:none" title="{bar.detail}"><td style="{cell};text-align:left">{name}</td>'
        '<td style="{cell};width:300px"><div style="margin-left:{start:.2%};width:{width:.2%};min-width:1px;'
        'height:13px;background-color:{colour}"></div></td>'
        '<td style="{cell};text-align:right;white-space:nowrap">{bar.figure}</td>'
        '<td style="{cell};text-align:left;white-space:nowrap">{remark}</td></tr>'
    )
    below = Markup(
        '<tr style="background:none"><td colspan="4" style="padding:0 5px 5px 18px;text-align:left">{}</td></tr>'
    )
    rows = []
    for bar in bars:
        name = Markup("<b>{}</b>").format(bar.name) if bar.kind in ("limit", "rate", "gain") else bar.name
        place = {"start": max(bar.start, 0), "width": bar.stop - bar.start, "colour": COLOURS[bar.kind]}
        rows.append(row.format(bar=bar, name=name, remark=_small(bar.remark), cell="padding:2px 5px", **place))
        if details and bar.detail:
            rows.append(below.format(_small(bar.detail)))
    return Markup('<table style="margin:8px 0;table-layout:auto;font-size:13px">{}</table>').format(Markup().join(rows))


def _small(text: str) -> Markup:
    return Markup('<small style="opacity:0.7;font-size:11.5px">{}</small>').format(text)


def _paragraph(*parts: str) -> Markup:
    return Markup('<p style="margin:4px 0">{}</p>').format(Markup(" ").join(parts))


def _page(kernel: Any, result: Any, text: str, body: Markup) -> Markup:
    head = _paragraph(_small(subject(kernel, result))) + _paragraph(Markup("<b>{}</b>").format(result.headline), text)
    page = Markup('<div style="max-width:760px;font-size:13px;line-height:1.45">{}{}{}</div>')
    return page.format(head, body, _paragraph(_small(_small_print(result))))


def explanation_html(why: Any) -> Markup:
    advice = _paragraph(NO_ADVICE)
    if why.suggestions:
        item = Markup("<li><code>{0.label}</code> <b>{0.outcome}</b><br>{0.reason}</li>")
        items = Markup('<ol style="margin:2px 0 6px">{}</ol>').format(Markup().join(map(item.format, why.suggestions)))
        advice = _paragraph(Markup("<b>Try next</b>")) + items
    body = _html_bars(loss_bars(why), details=False) + _paragraph(_sections(why)) + advice
    return _page(why.kernel, why, why.unsure or why.evidence, body)


def difference_html(change: Any) -> Markup:
    return _page(change.slow, change, change.unsure or "", _html_bars(step_bars(change), details=True))
