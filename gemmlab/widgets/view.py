"""What all views share. Python draws named panes, the browser swaps in those that changed, and clicks call methods."""

import base64
import io
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import anywidget
import traitlets

from gemmlab.errors import GemmlabError, UnsupportedError
from gemmlab.inspection.selection import Level, Selection
from gemmlab.study import Study
from gemmlab.widgets.markup import Markup, alert, h, join, note, slot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Method = TypeVar("Method", bound=Callable[..., Any])
_HERE = Path(__file__).parent


def pane(*needs: str) -> Callable[[Method], Method]:
    """Mark `_name` as drawing the pane "name". It is drawn again only when one of these attributes has changed."""

    def mark(method: Method) -> Method:
        vars(method)["needs"] = attrgetter(*needs)
        return method

    return mark


def action(method: Method) -> Method:
    """Mark a method that the browser may call. The view is redrawn after it, whoever calls it."""

    @wraps(method)
    def act(self: "View", *arguments: Any, **options: Any) -> Any:
        with self._lock:
            result = method(self, *arguments, **options)
            self.error = ""
            self._redraw()
        return result

    vars(act)["is_action"] = True
    return cast(Method, act)


def explained(error: Exception) -> str:
    return str(error) if isinstance(error, GemmlabError) else f"{type(error).__name__}: {error}"


class Pictured:
    """Leaves a picture in a saved notebook, for readers who have no kernel."""

    def _figure(self) -> "Figure | None":
        return None

    def _repr_mimebundle_(self, **options: Any) -> Any:
        bundle = super()._repr_mimebundle_(**options)  # type: ignore[misc]
        data = bundle[0] if isinstance(bundle, tuple) else bundle
        data["text/plain"] = repr(self)
        with suppress(GemmlabError):
            if figure := self._figure():
                figure.savefig(picture := io.BytesIO(), format="png", dpi=90)
                data["image/png"] = base64.b64encode(picture.getvalue()).decode()
        return bundle

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: run this cell to use it>"


class View(Pictured, anywidget.AnyWidget):
    """`error` is the message now on show, or empty."""

    _esm = (_HERE / "listing.js").read_text("utf-8") + (_HERE / "view.js").read_text("utf-8")
    _css = (_HERE / "view.css").read_text("utf-8")
    _frame = traitlets.Unicode().tag(sync=True)

    def __init__(self, lock: Any, title: str, *body: Markup) -> None:
        self._lock, self.error, self._drawn = lock, "", dict[str, Any]()
        self._panes = [
            name for kind in type(self).__mro__ for name, member in vars(kind).items() if hasattr(member, "needs")
        ]
        inside = slot("failure"), *body
        frame = (
            h("details", h("summary", title, slot("subtitle", "note")), inside, open=True) if title else join(inside)
        )
        super().__init__(_frame=frame)
        self.add_traits(**{f"_pane{name}": traitlets.Unicode().tag(sync=True) for name in self._panes})
        self.on_msg(self._received)
        self._redraw()

    @pane("error")
    def _failure(self) -> Any:
        return self.error and alert(self.error)

    def _redraw(self) -> None:
        with self._lock, self.hold_sync():
            for name in self._panes:
                draw = getattr(self, name)
                if self._drawn.get(name, self) != (needs := draw.needs(self)):
                    self._drawn[name] = needs
                    setattr(self, f"_pane{name}", self._guarded(draw))

    @staticmethod
    def _guarded(draw: Callable[[], Any]) -> str:
        try:
            return str(join(draw()))
        except UnsupportedError as error:
            return str(note(str(error)))
        except Exception as error:  # one pane's fault must not blank the others, nor vanish into the log
            return str(alert(explained(error)))

    def _received(self, _: Any, message: dict[str, Any], buffers: list[memoryview]) -> None:
        name, *arguments = message["do"]

        def perform() -> None:
            try:
                if hasattr(method := getattr(self, name), "is_action"):
                    answer = method(*arguments, *buffers)
                    if message.get("reply"):
                        self.send({"reply": message["reply"], "answer": answer})
            except Exception as error:
                self.error = explained(error)
                self._redraw()

        self._schedule(name, perform)

    def _schedule(self, name: str, perform: Callable[[], None]) -> None:
        perform()


class LinkedView(View):
    """A view of a selection: its own, or one that it shares with others."""

    def __init__(self, selection: Selection, title: str, *body: Markup) -> None:
        self.selection = selection
        super().__init__(selection.lock, title, *body)
        selection.listen(self._redraw)

    @property
    def study(self) -> Study:
        return self.selection.require_study()

    @action
    def _select(self, solution: Any) -> None:
        self.selection.select(solution)

    @action
    def _show_problem(self, number: int) -> None:
        self.selection.select(problem=number)

    @action
    def _pin(self, pinned: bool) -> None:
        self.selection.pin() if pinned else self.selection.unpin()

    def _fault_of(self, *jobs: str) -> Markup | None:
        """The error of the latest work in the background, if it was one of these jobs."""
        worker = self.selection.worker
        return alert(explained(worker.error)) if worker.error and worker.did in jobs else None

    def _schedule(self, name: str, perform: Callable[[], None]) -> None:
        perform() if name == "stop" else self.selection.worker.when_quiet(perform)


def selection_of(source: Any, *, vendor: Level = None, peak: Level = None) -> Selection:
    return source if isinstance(source, Selection) else Selection(source, vendor=vendor, peak=peak)
