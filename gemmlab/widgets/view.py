"""The base of all views. Python draws named panes, the browser swaps in those that changed, and clicks call methods."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import wraps
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import anywidget
import ipywidgets
import pandas as pd
import traitlets
from markupsafe import Markup

from gemmlab.errors import GemmlabError, UnsupportedError
from gemmlab.formats.own_csv import write_csv
from gemmlab.study import Study
from gemmlab.widgets import manual
from gemmlab.widgets.markup import alert, button, h, join, note, progress_bar, slot
from gemmlab.widgets.state.selection import Selection
from gemmlab.widgets.state.tasks import TaskRunner
from gemmlab.widgets.still import Pictured

Method = TypeVar("Method", bound=Callable[..., Any])
_HERE = Path(__file__).parent


class Question(NamedTuple):
    """Asks before something is done. The button named `yes` calls `do`: an action's name, then its arguments."""

    text: str
    yes: str
    do: tuple[Any, ...]


class Download(NamedTuple):
    """A file for the browser to save."""

    name: str
    text: str

    @classmethod
    def of_table(cls, name: str, table: pd.DataFrame) -> "Download":
        """The table's columns, without its index, as name.csv."""
        return cls(f"{name}.csv", write_csv(table))


def _reply_for(answer: object) -> dict[str, Any]:
    """An action may return a Question, a Download, a page of the manual, or text to show beside the control."""
    if isinstance(answer, Question):
        return {"question": answer._asdict()}
    if isinstance(answer, Download):
        return {"download": answer._asdict()}
    if isinstance(answer, manual.Page):
        return {"page": answer._asdict()}
    return {"text": answer} if isinstance(answer, str) else {}


def pane(*needs: str) -> Callable[[Method], Method]:
    """Mark `_name` as drawing the pane "name". It is drawn again when it is in sight and one of these has changed."""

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


def task_status(tasks: TaskRunner, *names: str) -> Markup | None:
    """While one of these tasks runs, its progress and a Stop button. After it, any error. Its pane needs `state`."""
    if tasks.doing in names:
        stopping = tasks.stopping.is_set()
        words = "stopping…" if stopping else f"{tasks.doing}…"
        return h(
            "span.job", progress_bar(tasks.share), h("span.note", words), button("Stop", "_stop", disabled=stopping)
        )
    return alert(explained(tasks.error)) if tasks.error and tasks.did in names else None


def _sources(suffix: str) -> str:
    """All the files of one kind in this folder, the shared one first."""
    paths = sorted(_HERE.glob(f"*{suffix}"), key=lambda path: (path.stem != "view", path.name))
    return "\n".join(path.read_text("utf-8") for path in paths)


class View(Pictured, anywidget.AnyWidget):
    """The body is made of pages, and of whatever stays above them. `error` is the latest click's refusal, or empty."""

    _esm = _sources(".js")
    _css = _sources(".css")
    _frame = traitlets.Unicode().tag(sync=True)

    def __init__(self, lock: Any, title: str, *body: Markup, hidden: Iterable[str] = ()) -> None:
        self._lock, self.error, self._drawn = lock, "", dict[str, Any]()
        self._hidden = set(hidden)  # the panes that are out of sight, once a browser has said so
        self._rooms: dict[str, list[int]] = {}
        self._state: list[Any] = []  # what all the panes need, in sight or not
        self._removed = False
        members = (item for kind in type(self).__mro__ for item in vars(kind).items())
        self._panes = list(dict.fromkeys(name for name, member in members if hasattr(member, "needs")))
        pages = [part for part in body if part.startswith("<section")]
        top = [part for part in body if part not in pages]
        link = h("a", "Manual", data_manual=f"widgets.md#{manual.anchor_of(type(self).__name__)}", role="link")
        header = h("header", h("b", title), slot("subtitle", "note"), link) if title else None
        super().__init__(_frame=join(header, h("div.top", top) if top else None, pages))
        self.add_traits(**{f"_pane{name}": traitlets.Unicode().tag(sync=True) for name in self._panes})
        self.on_msg(self._received)
        self._redraw()

    def _room(self, name: str, width: int, height: int) -> tuple[int, int]:
        """The pixels of a pane of the class "fill", or these until a browser has said. Its pane needs "_rooms"."""
        width, height = self._rooms.get(name, (width, height))
        return width, height

    def _in_sight(self, name: str) -> bool:
        return name not in self._hidden

    def _reveal(self, page: str) -> None:
        """Bring a page's tab to the front."""
        self.send({"reveal": page})

    def _views(self) -> list["View"]:
        return [self]

    @property
    def _quiet(self) -> bool:
        """Whether nothing is being timed now, which drawing would disturb."""
        return True

    @property
    def _working(self) -> bool:
        """Whether a task runs in the background, which `_schedule` fits other work into."""
        return False

    def _redraw(self) -> None:
        with self._lock, self.hold_sync():
            self._state = [getattr(self, name).needs(self) for name in self._panes]
            for name, needs in zip(self._panes, self._state, strict=True):
                if self._in_sight(name[1:]) and self._drawn.get(name, self) != needs:
                    self._drawn[name] = needs
                    setattr(self, f"_pane{name}", self._guarded(getattr(self, name)))

    @staticmethod
    def _guarded(draw: Callable[[], Any]) -> str:
        try:
            return str(join(draw()))
        except UnsupportedError as error:
            return str(note(str(error)))
        except Exception as error:  # one pane's fault must not blank the others, nor vanish into the log
            return str(alert(explained(error)))

    @action
    def _seen(self, hidden: list[str], rooms: dict[str, list[int]], removed: bool) -> None:
        self._hidden, self._rooms, self._removed = set(hidden), self._rooms | rooms, removed

    @action
    def _open_manual(self, address: str) -> manual.Page:
        return manual.page_at(address)

    @action
    def _help(self, tab: str) -> manual.Page:
        return manual.page_at(manual.TOPICS.get(tab, "widgets.md"))

    def _received(self, _: Any, message: dict[str, Any], buffers: list[memoryview]) -> None:
        name, *arguments = message["do"]

        def send(reply: dict[str, Any]) -> None:
            self.send(reply | {"reply": message.get("reply")})

        def perform() -> None:
            try:
                method = getattr(self, name)
                answer = method(*arguments, *buffers) if hasattr(method, "is_action") else None
            except Exception as error:
                self.error = explained(error)
                self._redraw()
                return send({"error": self.error})
            if isinstance(answer, Future):  # of work that goes on in the background
                return answer.add_done_callback(lambda done: send(_reply_for(done.result())))
            send(_reply_for(answer))

        if name in ("stop", "_stop"):  # it must not wait for the timing that it is to end
            perform()
        else:
            self._schedule(perform)

    def _schedule(self, perform: Callable[[], None]) -> None:
        perform()


class LinkedView(View):
    """A view of a selection: its own, or one that it shares with others."""

    def __init__(self, selection: Selection, title: str, *body: Markup) -> None:
        self.selection, self.data = selection, selection.data
        super().__init__(self.data.lock, title, *body, hidden=selection.out_of_sight)
        selection.listeners.add(self._redraw)

    @property
    def study(self) -> Study:
        return self.data.require_study()

    @property
    def _provenance(self) -> str:
        return self.data.provenance(self.selection.number)

    @action
    def _select(self, solution: Any) -> None:
        self.selection.select(solution)

    @action
    def _show_problem(self, number: int) -> None:
        self.selection.select(problem=number)

    @action
    def _pin(self, pinned: bool) -> None:
        if pinned:
            self.selection.pin()
        else:
            self.selection.unpin()

    @action
    def _download_parameters(self) -> Download:
        row = {"solution": self.selection.solution} | self.selection.candidate
        return Download.of_table("parameters", pd.DataFrame([row]))

    @action
    def _stop(self) -> None:
        self.data.tasks.stopping.set()

    @property
    def _quiet(self) -> bool:
        return self.data.quiet

    @property
    def _working(self) -> bool:
        return bool(self.data.tasks.doing)

    def _schedule(self, perform: Callable[[], None]) -> None:
        self.data.tasks.when_quiet(perform)


class Frame(Pictured, ipywidgets.Box):
    """Several views as one screen: what each keeps above its pages, then all their pages under shared tabs."""

    def __init__(self, *views: View) -> None:
        super().__init__(views)
        self.add_class("gemmlab-frame")

    def _views(self) -> list[View]:
        return list(self.children)

    def _set_class(self, name: str, on: bool) -> None:
        if on:
            self.add_class(name)
        else:
            self.remove_class(name)
