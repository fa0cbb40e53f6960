"""Drawing the best few kernels: their list, and the map of each kernel's regret on each size."""

import base64
import io
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from matplotlib import colormaps
from matplotlib.image import imsave

from gemmlab.inspection.sweep import Regrets
from gemmlab.text import counted
from gemmlab.widgets.markup import Markup, button, clipped, h, legend

WORST_REGRET = 0.25  # where the map's colours end
ROW_PIXELS = 16
LONG_NAME = 200  # a longer one loses most of what it shares with the others
MOST_LABELS = 400
MOST_SIZES = 100  # that are named under one kernel


def kernel_list(regrets: Regrets, labels: Sequence[str], selected: str | None) -> Iterator[Markup]:
    """Each chosen kernel by name, with the sizes that it serves and what it loses on each, the worst first."""
    names = regrets.kernels[: regrets.chosen]
    for column, (name, shown) in enumerate(zip(names, contrasted(names), strict=True)):
        sizes = np.flatnonzero(regrets.serving == column)
        sizes = sizes[np.argsort(-regrets.regret[sizes, column], kind="stable")]
        losses = regrets.regret[sizes, column]
        worst = f"loses at most {losses.max():.1%}" if losses.max() > 0 else "the fastest on each"
        chips = [
            button((labels[size], _loss(loss)), "_select_cell", int(size), column, kind="chip")
            for size, loss in zip(sizes[:MOST_SIZES], losses, strict=False)
        ]
        if len(sizes) > MOST_SIZES:
            chips.append(h("span.note", f"and {len(sizes) - MOST_SIZES:,} more in the CSV"))
        yield h(
            "li",
            h("div", h("b.number", column + 1), h("b", counted(len(sizes), "size")), h("span.note", f", {worst}")),
            h("code", shown, do=("_select_cell", int(sizes[0]), column), tip=name),
            h("div.sizes", chips),
            aria_current=name == selected and "true",
        )


def _loss(regret: float) -> Markup | None:
    return h("span.note", f" −{regret:.1%}") if regret >= 0.0005 else None


def contrasted(names: Sequence[str]) -> list[list[str]]:
    """Names in which the words that tell them apart stand out. A word keeps its numbers, as in WG32_8_1."""
    words = [re.split(r"( |_(?!\d+(?:_| |$)))", name) for name in names]
    shared = set.intersection(*map(set, words)) | {"_", " "}
    shown: list[list[str]] = []
    for name, own in zip(names, words, strict=True):
        shown.append([])
        for is_shared, run in groupby(own, shared.__contains__):
            text = "".join(run)
            if not is_shared:
                shown[-1].append(h("b", text))
            else:
                shown[-1].append(clipped(text, 24) if len(name) > LONG_NAME and len(names) > 1 else text)
    return shown


def regret_map(regrets: Regrets, labels: Sequence[str], columns: int) -> Markup:
    """One pixel of a picture for each size and kernel, so that it stays light at any count."""
    regret = regrets.regret[:, : max(columns, regrets.chosen)]
    rows, columns = regret.shape
    imsave(picture := io.BytesIO(), colormaps["viridis_r"](np.ma.masked_invalid(regret / WORST_REGRET)), format="png")
    image = h(
        "image", width=columns, height=rows, preserveAspectRatio="none", do=("_select_cell",),
        href="data:image/png;base64," + base64.b64encode(picture.getvalue()).decode(), data_grid=f"[{rows},{columns}]",
    )  # fmt: skip
    step = -(-rows // MOST_LABELS)
    dots = "".join(f"M{column + 0.5} {row + 0.5}h0.01" for row, column in enumerate(regrets.serving) if column >= 0)
    cells = h(
        "svg", image, h("path.serving", d=dots), h("path.divide", d=f"M{regrets.chosen} 0V{rows}"),
        viewBox=f"0 0 {columns} {rows}", preserveAspectRatio="none", style=f"height:{ROW_PIXELS * rows / step:.0f}px",
    )  # fmt: skip
    heads = [h("b", number + 1) for number in range(regrets.chosen)]
    if (others := columns - regrets.chosen) > 5:
        heads.append(h("span.note", "others, best first", style=f"grid-column:span {others}"))
    return h(
        "div.map",
        h("span"),
        h("div.heads", heads, style=f"grid-template-columns:repeat({columns},1fr)"),
        h("div.labels", (h("div", label) for label in labels[::step])),
        cells,
        style=f"--columns:{columns}",
    )


def regret_legend(basis: str) -> Markup:
    ramp = f"{basis} loss of speed, 0 to {WORST_REGRET:.0%} or more".strip()
    return legend(("ramp", ramp), ("blank", "no valid timing"), ("dot.black", "serves the size"))
