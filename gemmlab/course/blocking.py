"""Lesson 3's diagrams: how a kernel cuts the matrices into pieces, and what packing does to the order in memory."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from gemmlab.analysis.figures import canvas

PALE_BLUE, PALE_ORANGE, PALE_GREEN = "#C6DBEF", "#FDD49E", "#A1D99B"


def plot_blocks() -> Figure:
    """A is left of D and B is above it, so that a piece of D is in line with the pieces that it is made from."""
    note = "Not to scale. The main loop follows the arrows, one step of K at a time, and adds to the register tile."
    figure = canvas.new_figure(9, 4.2, "D = A·B, and the pieces in which a kernel computes it", note)
    axes = _sheet(figure)
    (m, n, k), left, top = (12, 8, 12), 13, 13  # D's corner
    depth, block, tile, columns = (3, 3), (top + 3, 6), (top + 3, 2), (left + 2, 2)  # each is a start and a length
    pieces = [
        (
            "a slice of K: DepthU columns of A, and as many rows of B",
            PALE_BLUE,
            [(depth, (top, m)), ((left, n), depth)],
        ),
        ("a block: BlockM rows of that slice, and of D", PALE_ORANGE, [(depth, block), ((left, n), block)]),
        ("what the main loop reads for one register tile", PALE_GREEN, [(depth, tile), (columns, depth)]),
        ("the register tile: ThreadTile0 vectors by ThreadTile1 columns", canvas.RED, [(columns, tile)]),
    ]
    for label, colour, places in pieces:
        for (x, width), (y, height) in places:
            axes.add_patch(Rectangle((x, y), width, height, color=colour, linewidth=0, label=label))
    for name, x, y, width, height in ("A, M×K", 0, top, k, m), ("B, K×N", left, 0, n, k), ("D, M×N", left, top, n, m):
        axes.add_patch(Rectangle((x, y), width, height, fill=False, color=canvas.INK))
        axes.text(x + width - 0.4, y + height - 0.5, name, ha="right", size=10, weight="bold")
    axes.arrow(depth[0] + 0.3, tile[0] + 1, 1.7, 0, head_width=0.5, color=canvas.INK)
    axes.arrow(columns[0] + 1, depth[0] + 0.3, 0, 1.7, head_width=0.5, color=canvas.INK)
    axes.set(xlim=(-0.2, left + n + 0.2), ylim=(top + m + 0.2, -0.2))
    canvas.legend(figure)
    return figure


def plot_packing() -> Figure:
    """A slice of 6×3 in panels of 2 rows. Each element is numbered by when the main loop reads it."""
    m, depth, rows = 6, 3, 2
    order = np.arange(m * depth).reshape(m // rows, depth, rows).swapaxes(1, 2).reshape(m, depth)
    note = f"The numbers give the order in which the main loop reads. A colour is one panel, here of {rows} rows."
    figure = canvas.new_figure(9, 2.9, "A slice of A in memory, before and after packing", note)
    axes, colours = _sheet(figure), (PALE_BLUE, PALE_ORANGE, PALE_GREEN)

    def draw(title: str, numbers: np.ndarray, left: float, top: float) -> None:
        axes.text(left, top - 0.3, title, size=9)
        for (row, column), number in np.ndenumerate(numbers):
            x, y, colour = left + column, top + row, colours[number // (rows * depth)]
            axes.add_patch(Rectangle((x, y), 1, 1, facecolor=colour, edgecolor="white"))
            axes.text(x + 0.5, y + 0.5, str(number + 1), ha="center", va="center", size=9)

    draw("As a matrix", order, 0, 0)
    draw("In memory, column by column: the loop jumps from 2 to 3, and from 4 to 5", order.T.reshape(1, -1), 5, 1)
    draw("In the packed copy: the loop reads from left to right", np.sort(order, axis=None)[None], 5, 4)
    axes.set(xlim=(-0.1, 5.1 + order.size), ylim=(m + 0.1, -1))
    return figure


def _sheet(figure: Figure) -> Axes:
    axes = figure.add_subplot(aspect="equal")
    axes.set_axis_off()
    return axes
