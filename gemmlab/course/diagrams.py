"""The diagrams of lessons 6 and 9: how workers wait for each other and for loads, and how data moves through a GPU."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from gemmlab.analysis.figures import canvas
from gemmlab.course.blocking import PALE_BLUE, PALE_GREEN, PALE_ORANGE

PALE_GREY = "#EEEEEE"
Place = tuple[float, float]


def plot_hand_over() -> Figure:
    """One tile's fix-up, in the case where the owner has to wait."""
    note = "Not to scale. Here the contributor is late. If its flag is already set, the owner reads it only once."
    figure, axes = _sheet(2.7, "Two workers finish one tile", note, (-3, 24.2), (7.2, -0.2))
    contributor = [
        ("multiply its part", 9, PALE_BLUE),
        ("save\nthe sums", 3, PALE_ORANGE),
        ("set the\nflag", 2.5, PALE_GREEN),
    ]
    owner = [("multiply its part", 6, PALE_BLUE), ("spin: read the flag again and again", 9.5, PALE_GREY)]
    owner += [("add the\nsaved sums", 4.5, PALE_ORANGE), ("store the\ntile in D", 4, PALE_BLUE)]
    for name, top, phases in (
        ("contributor", 0, [*contributor, ("next work item", 9.5, PALE_BLUE)]),
        ("owner", 4, owner),
    ):
        axes.text(-0.3, top + 1, name, ha="right", va="center", size=9, weight="bold")
        left = 0.0
        for text, length, colour in phases:
            _box(axes, (left, top), (length, 2), text, colour)
            left += length
    _arrow(axes, (14.5, 2), (15.5, 4))
    axes.text(15.4, 3, "the owner sees the flag", va="center", size=9)
    _arrow(axes, (0, 6.8), (3, 6.8))
    axes.text(3.2, 6.8, "time", va="center", size=9)
    return figure


def plot_loads_in_flight(loads: int = 5, counts: tuple[int, ...] = (4, 2, 0)) -> Figure:
    """For each count of a wait: the loads that are known to have finished after it."""
    title = f"What is known after a wait, when {loads} loads were started"
    figure, axes = _sheet(2.6, title, "", (-1.8, loads + 0.1), (len(counts), -0.7))
    for load in range(loads):
        age = {0: ", the oldest", loads - 1: ", the newest"}.get(load, "")
        axes.text(load + 0.5, -0.2, f"load {load + 1}{age}", ha="center", size=9)
    for row, count in enumerate(counts):
        axes.text(-0.1, row + 0.4, f"s_waitcnt vmcnt({count})", ha="right", va="center", size=9, family="monospace")
        for load in range(loads):
            state = ("finished", PALE_GREEN) if load < loads - count else ("may be in flight", PALE_ORANGE)
            _box(axes, (load, row), (1, 0.8), *state)
    return figure


def plot_data_path() -> Figure:
    """From memory to the tensor cores, through a ring of four stages."""
    note = "Stage 0 follows stage 3. When the consumers have read a stage, the producer fills it again."
    figure, axes = _sheet(3.8, "How A and B reach the tensor cores of an H100", note, (-0.1, 27.1), (11.1, -0.1))
    _box(axes, (0, 2), (3.5, 8), "memory\n80 GB\n\nA, B and D", PALE_GREY)
    _box(axes, (4.7, 2), (3.5, 8), "L2 cache\n50 MB\n\nused by all\nmultiprocessors", PALE_GREY)
    axes.add_patch(Rectangle((9, 0), 18, 11, fill=False, color=canvas.INK))
    axes.text(26.7, 0.9, "one of 132 multiprocessors", ha="right", size=9, weight="bold")
    axes.text(16.25, 1.7, "shared memory", ha="center", size=9)
    stages = ("being filled", PALE_ORANGE), ("free", PALE_GREY), ("being read", PALE_GREEN), ("full", PALE_BLUE)
    for stage, (state, colour) in enumerate(stages):
        _box(axes, (13.5, 2 + 2 * stage), (5.5, 2), f"stage {stage}: {state}", colour)
    _box(axes, (22.5, 2), (4, 2), "registers:\nthe tile's sums", PALE_BLUE)
    _box(axes, (22.5, 5.5), (4, 3), "tensor cores", PALE_GREEN)
    for start, end in ((3.5, 3), (4.7, 3)), ((8.2, 3), (13.5, 3)), ((19, 7), (22.5, 7)), ((24.5, 5.5), (24.5, 4)):
        _arrow(axes, start, end)
    axes.text(11.2, 3.4, "the producer\nstarts the copies", ha="center", va="top", size=9)
    axes.text(20.75, 7.4, "the consumers\nrun wgmma", ha="center", va="top", size=9)
    return figure


def plot_strips() -> Figure:
    """A is left of D and B is above it, so that a tile is in line with the strips that it is made from."""
    note = "Not to scale. All tiles in a row of D fetch the same strip of A, and all in a column the same strip of B."
    figure, axes = _sheet(3.6, "What one workgroup fetches for a tile of h × w", note, (-5, 27), (14.1, -0.1))
    (m, n, k), (h, w), (left, top) = (8, 12, 5), (2, 4), (9, 6)  # D's corner
    for x in range(left, left + n, w):
        for y in range(top, top + m, h):
            _box(axes, (x, y), (w, h), "", PALE_GREY)
    _box(axes, (0, top + h), (left - 1, h), "a strip of A: h × K", PALE_BLUE)
    _box(axes, (left + w, 0), (w, k), "a strip of B:\nK × w", PALE_ORANGE)
    _box(axes, (left + w, top + h), (w, h), "the tile: h × w", PALE_GREEN)
    for name, x, y, width, height in ("A", 0, top, left - 1, m), ("B", left, 0, n, k), ("D", left, top, n, m):
        axes.add_patch(Rectangle((x, y), width, height, fill=False, color=canvas.INK))
        axes.text(x + width - 0.3, y + height - 0.5, name, ha="right", size=10, weight="bold")
    return figure


def _sheet(height: float, title: str, note: str, across: Place, down: Place) -> tuple[Figure, Axes]:
    figure = canvas.new_figure(9, height, title, note)
    axes = figure.add_subplot(xlim=across, ylim=down)
    axes.set_axis_off()
    return figure, axes


def _box(axes: Axes, corner: Place, size: Place, text: str, colour: str) -> None:
    axes.add_patch(Rectangle(corner, *size, facecolor=colour, edgecolor="white", linewidth=1.5))
    axes.text(corner[0] + size[0] / 2, corner[1] + size[1] / 2, text, ha="center", va="center", size=9)


def _arrow(axes: Axes, start: Place, end: Place) -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": canvas.INK, "shrinkA": 0, "shrinkB": 0})
