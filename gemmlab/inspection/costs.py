"""Costs in words."""

from gemmlab.analysis.figures.canvas import short_number
from gemmlab.gemm import table
from gemmlab.inspection.resource_use import size
from gemmlab.inspection.sweep import RANK

_CAPTIONS = {
    RANK: "rank by speed",
    table.LDS_BYTES: "LDS for one tile each of A and B (derived; less is better)",
    table.TILE_AREA: "elements in the macro tile (derived; less is better)",
    table.DEPTH_U: "DepthU (derived; less is better)",
    table.EDGE_WASTE: "share of the tiles outside the result (derived; less is better)",
    table.TILES: "tiles (derived; less is better)",
    table.WORKGROUPS: "workgroups (derived; less is better)",
    table.SPLIT_K_BYTES: "split-K workspace (derived; less is better)",
}


def cost_caption(name: str) -> str:
    return _CAPTIONS.get(name, f"{name} (less is better)")


def is_bytes(name: str) -> bool:
    return name.endswith("bytes")


def cost_text(name: str, value: float) -> str:
    if name == table.EDGE_WASTE:
        return f"{100 * value:.3g}%"
    if is_bytes(name) and value >= 0:
        return size(value)
    return f"{value:,.0f}" if value % 1 == 0 and abs(value) < 1e5 else short_number(value)
