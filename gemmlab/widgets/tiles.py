"""A candidate's tiles, drawn over A, B and D."""

from typing import Any

from gemmlab.widgets.charts import box, svg, text
from gemmlab.widgets.markup import Markup, h, note

MOST_CUTS = 40  # along one side; more would be a grey wash


def tile_diagram(plan: Any) -> list[Markup]:
    """Sides grow with the square root of their sizes, so that a skinny matrix can still be seen."""
    p, s, (rows, columns) = plan.problem, plan.schedule, plan.tile
    roots = [max(size, 1) ** 0.5 for size in (p.m, p.n, p.k)]
    scale = min(200 / (roots[2] + roots[1]), 160 / (roots[2] + roots[0]))
    height, width, depth = (max(root * scale, 14) for root in roots)
    left = top = 14 + depth + 6
    tile_h, tile_w = min(rows / p.m, 1) * height, min(columns / p.n, 1) * width
    step = min(plan.depth / max(p.k, 1), 1) * depth

    def matrix(name: str, x: float, y: float, w: float, tall: float, across: float, down: float) -> list[Markup]:
        cuts = [f"M{x + at:.1f} {y:.1f}v{tall:.1f}" for at in _cuts(w, across)]
        cuts += [f"M{x:.1f} {y + at:.1f}h{w:.1f}" for at in _cuts(tall, down)]
        label = text(x + w / 2, y + tall / 2 + 4, name, kind="halo", font_weight=700)
        return [box("matrix", x, y, w, tall), h("path.cuts", d="".join(cuts)), label]

    lit = (
        box("lit", 14, top, depth, tile_h), box("lit.strong", 14, top, step, tile_h),
        box("lit", left, 14, tile_w, depth), box("lit.strong", left, 14, tile_w, step),
        box("lit.strong", left, top, tile_w, tile_h),
    )  # fmt: skip
    matrices = (
        matrix("A", 14, top, depth, height, step, tile_h), matrix("B", left, 14, width, depth, tile_w, step),
        matrix("D", left, top, width, height, tile_w, tile_h),
    )  # fmt: skip
    sizes = (
        text(left + width / 2, 10, f"n {p.n:,}"), text(left - 4, top - 10, f"k {p.k:,}", "end"),
        text(0, 0, f"m {p.m:,}", transform=f"translate(10 {top + height / 2:.1f}) rotate(-90)"),
    )  # fmt: skip
    caption = f"{s.tiles_m}×{s.tiles_n} tiles of {rows}×{columns}, K in {s.iterations} × {plan.depth}"
    layers = [m[:2] for m in matrices], lit, [m[2] for m in matrices], sizes
    centred = h("g", layers, transform=f"translate({max(250 - left - width - 10, 0) / 2:.0f} 0)")
    return [svg(250, top + height + 4, centred), note(caption)]


def _cuts(length: float, step: float) -> list[float]:
    count = int(length / step - 1e-9)
    return [step * (number + 1) for number in range(count)] if count <= MOST_CUTS else []
