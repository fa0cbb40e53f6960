"""A figure as SVG that can stand inside a page."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from markupsafe import Markup

from gemmlab.errors import UnsupportedError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_MARKS = 2000  # a series of more becomes a picture, which is smaller


@contextmanager
def default_style() -> Iterator[None]:
    """A notebook's own style, such as a dark one or TeX for labels, stays out of the report."""
    try:
        from matplotlib import style
    except ImportError:
        raise UnsupportedError("A report needs matplotlib. Install it with: pip install matplotlib") from None
    with style.context(["default", {"svg.fonttype": "none"}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, with its own fonts
        yield


def svg_of(figure: Figure) -> Markup:
    """matplotlib escapes all text. Equal figures give equal SVG."""
    from matplotlib import rc_context

    for axes in figure.axes:
        for line in axes.lines:
            line.set_rasterized(len(line.get_path()) > MOST_MARKS)
        for marks in axes.collections:
            marks.set_rasterized(max(len(marks.get_paths()), len(marks.get_offsets())) > MOST_MARKS)  # type: ignore[arg-type]
    title, buffer = figure.get_suptitle().replace("\n", " ").replace(r"\$", "$"), io.StringIO()
    with rc_context({"svg.hashsalt": title}):
        figure.savefig(buffer, format="svg", dpi=200, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Every figure numbers its groups from 1, and the ids in a page must differ.
    text = re.sub(r'<g id="[^"]*"', "<g", buffer.getvalue())
    view = re.search(r'<svg [^>]*viewBox="([^"]*)"[^>]*>', text)
    assert view
    opening = Markup('<svg viewBox="{}" role="img" aria-label="{}" style="max-width:{:.0f}px">')
    return opening.format(view[1], title, 110 * figure.get_figwidth()) + Markup(
        re.sub(r">\n +<", "><", text[view.end() :])
    )
