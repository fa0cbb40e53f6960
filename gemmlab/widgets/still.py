"""The picture that a widget leaves in a saved notebook, kept up with the widget's state.

JupyterLab prefers a dead widget to a picture in the same output, and updating an output draws its widget anew. So a
widget is displayed as three outputs: itself, a style that shows either it or the picture, and the picture.
"""

import base64
import io
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any, Protocol, cast

from anywidget import AnyWidget
from IPython import get_ipython
from IPython.display import DisplayHandle, display
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.text import Text

from gemmlab.errors import GemmlabError
from gemmlab.widgets.markup import h

REST_SECONDS = 0.5  # without a change, before the picture is drawn again
LONGEST_SECONDS = 30  # between two pictures of a widget that never rests, as in a long run
# The picture is hidden after a live widget. A widget with no kernel leaves only bare text, and a caption replaces that.
# The first rule names an output of JupyterLab, of the classic notebook and of Colab.
_STYLE = Markup("""
:is(.jp-OutputArea-child, .output_area, .display_data):has(.gemmlab) + :has(.gemmlab-still) + *,
.jp-OutputArea-child:has(.jp-OutputArea-output *) + :has(.gemmlab-still),
.jp-OutputArea-child:has(+ * .gemmlab-still):not(:has(.jp-OutputArea-output *)) { display: none; }
.jp-OutputArea .gemmlab-still::before { content: "A picture of the last state. Run this cell to use it."; }
""")
_stills: list["_Still"] = []
_drawing = threading.Lock()


class Watched(Protocol):
    """What a picture needs to know of each view in it."""

    _lock: Any
    _state: list[Any]
    _removed: bool

    @property
    def _quiet(self) -> bool: ...
    @property
    def _working(self) -> bool: ...
    def _schedule(self, perform: Callable[[], None]) -> None: ...


class Pictured:
    """Leaves a picture in a saved notebook, for readers who have no kernel."""

    def _figure(self) -> Figure | None:
        return None

    def _views(self) -> Sequence[Watched]:
        raise NotImplementedError

    def _picture(self, checkpoint: Callable[[], None] = lambda: None) -> dict[str, str]:
        """`checkpoint` is called before each piece of text is drawn, and text takes most of the time."""
        figure = None
        with suppress(GemmlabError), ExitStack() as locks:
            for view in self._views():
                locks.enter_context(view._lock)
            figure = self._figure()
        if figure is None:
            return {}
        for text in figure.findobj(Text):
            vars(text)["draw"] = partial(_draw_after, checkpoint, text.draw)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=90)
        return {"image/png": base64.b64encode(picture.getvalue()).decode()}

    def _live(self: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Data and metadata. anywidget's serve a box of views too: ipywidgets 7 has none, and Colab needs these."""
        return cast(tuple[Any, Any], AnyWidget._repr_mimebundle_(self))

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = self._live()
        return data | self._picture(), metadata

    def _ipython_display_(self) -> None:
        data, metadata = self._live()
        display(data, metadata=metadata, raw=True)
        display({"text/html": h("div.gemmlab-still", h("style", _STYLE)), "text/plain": ""}, raw=True)
        _stills.append(_Still(self))
        _watch()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: run this cell to use it>"


def _draw_after(checkpoint: Callable[[], None], draw: Callable[[Any], None], renderer: Any) -> None:
    checkpoint()
    draw(renderer)


class _Still:
    def __init__(self, widget: Pictured) -> None:
        self.widget, self.handle = widget, DisplayHandle()
        self.drawn = self.seen = self.state()
        self.picture, self.drawn_at = widget._picture(), time.monotonic()
        self.handle.display(self.picture | {"text/plain": ""}, raw=True)

    def state(self) -> list[Any]:
        return [view._state for view in self.widget._views()]

    def tick(self) -> None:
        view, before, self.seen = self.widget._views()[0], self.seen, self.state()
        if view._working:
            due = time.monotonic() > self.drawn_at + LONGEST_SECONDS
        else:
            due = before == self.seen and view._quiet
        if due:
            self.drawn_at = time.monotonic()
            view._schedule(self.update)

    def give_way(self) -> None:
        """Wait while a click is answered, and give the picture up if that has outdated it."""
        for view in self.widget._views():
            with view._lock:
                pass
        if self.state() != self.drawn:
            raise InterruptedError

    def update(self) -> None:
        with _drawing, suppress(Exception):  # the last good picture stays, and the view shows its own faults
            if self.state() == self.drawn or self.widget._views()[0]._removed:
                return
            self.drawn, self.drawn_at = self.state(), time.monotonic()
            try:
                picture = self.widget._picture(self.give_way)
            except InterruptedError:
                self.drawn = []
                return
            if picture != self.picture:
                self.picture = picture
                self.handle.update(picture | {"text/plain": ""}, raw=True)


@cache
def _watch() -> None:
    """What a cell changes is drawn as the cell ends, and what a click changes once the clicks pause."""
    if shell := get_ipython():
        shell.events.register("post_run_cell", _after_cell)
        threading.Thread(target=_between_clicks, name="gemmlab pictures", daemon=True).start()


def _after_cell(result: object) -> None:
    for still in _stills:
        if still.widget._views()[0]._quiet:
            still.update()


def _between_clicks() -> None:
    while True:
        time.sleep(REST_SECONDS)
        for still in _stills:
            still.tick()
