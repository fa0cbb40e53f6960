"""Background tasks, with redraws and clicks fitted in between their measurements."""

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable

from gemmlab.caching import no_collection
from gemmlab.errors import StudyError

REDRAW_SECONDS = 0.5  # at least, between two redraws of a running study
REDRAW_SHARE = 0.15  # at most, of a run's time
SETTLE_SECONDS = 0.1  # for the browser to paint before the next timing begins
Progress = Callable[[], float | None]


class Listeners:
    """Methods to call when something changes, each for as long as its object lives."""

    def __init__(self) -> None:
        self._methods: list[weakref.WeakMethod[Callable[[], None]]] = []

    def add(self, method: Callable[[], None]) -> None:
        if (reference := weakref.WeakMethod(method)) not in self._methods:
            self._methods.append(reference)

    @no_collection()
    def call(self) -> None:
        for reference in self._methods:
            if method := reference():
                method()


class TaskStopped(Exception):
    """Ends a task at the user's wish."""


class TaskRunner:
    """Runs one task at a time on a thread. The listeners are called when there is news to show."""

    def __init__(self) -> None:
        self.doing = self.did = ""  # the task now, and the latest
        self.error: Exception | None = None
        self.stopping = threading.Event()
        self.listeners = Listeners()
        self._thread, self._timing = threading.Thread(), False
        self._waiting: deque[Callable[[], None]] = deque()
        self._turn = threading.Lock()
        self._next_redraw = 0.0
        self._progress: Progress | None = None

    @property
    def timing(self) -> bool:
        return bool(self.doing) and self._timing

    @property
    def share(self) -> float | None:
        """How much of the task is done, from 0 to 1, if it can tell."""
        return self._progress() if self.doing and self._progress else None

    @property
    def state(self) -> tuple[object, ...]:
        """All that a view can show of the task."""
        return self.doing, self.error, self.share, self.stopping.is_set()

    def start(self, doing: str, task: Callable[[], object], *, timing: bool, progress: Progress | None = None) -> None:
        """With `timing`, the task times something on this machine, which nothing else may disturb."""
        with self._turn:
            if self.doing:
                raise StudyError(f"The study is busy {self.doing}. Stop it, or wait for it to end.")
            self.doing, self.did, self.error, self._timing = doing, doing, None, timing
            self._progress = progress
            self.stopping.clear()
        self._thread = threading.Thread(target=self._run, args=(task,), name="gemmlab worker", daemon=True)
        self._thread.start()

    def turn_to(self, doing: str, progress: Progress | None = None) -> None:
        """Called by a task as it begins another part."""
        self.doing, self._progress, self._next_redraw = doing, progress, 0.0
        self.pause(timing=self._timing)

    def wait(self) -> None:
        """Wait for the task, and raise what it raised. Ctrl-C stops it."""
        try:
            while self._thread.is_alive():
                self._thread.join(0.1)  # on Windows, Ctrl-C is noticed only between waits
        except KeyboardInterrupt:
            self.stopping.set()
            raise
        if self.error:
            raise self.error

    def when_quiet(self, call: Callable[[], None]) -> None:
        """Make a call now, or between two candidates if they are being timed."""
        with self._turn:
            if self.doing and self._timing:
                self._waiting.append(call)
                return
        call()

    def pause(self, *, timing: bool) -> None:
        """Called between two candidates: the only moment at which a running study is redrawn."""
        began = time.monotonic()
        if (self.stopping.is_set() and self.doing) or (began < self._next_redraw and not self._waiting):
            return
        self._catch_up()
        if timing:
            time.sleep(SETTLE_SECONDS)
        self._next_redraw = time.monotonic() + max(REDRAW_SECONDS, (time.monotonic() - began) / REDRAW_SHARE)

    def _catch_up(self) -> None:
        while self._waiting:
            self._waiting.popleft()()
        self.listeners.call()

    def _run(self, task: Callable[[], object]) -> None:
        try:
            self._next_redraw = 0.0
            self.pause(timing=self._timing)
            task()
        except TaskStopped:
            pass
        except Exception as error:  # shown by the views, and raised by `wait`
            self.error = error
        with self._turn:
            self.doing = ""
        self._catch_up()
