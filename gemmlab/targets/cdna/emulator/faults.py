"""What the emulator reports."""

from typing import Literal

from gemmlab.errors import KernelError

Kind = Literal[
    "syntax", "waitcnt", "race", "wait states", "release", "acquire", "range", "uninitialised", "deadlock", "limit"
]


class Fault(KernelError):
    """A mistake in a listing. Whoever finds it says what it is, and whoever knows the line adds that."""

    def __init__(self, kind: Kind, cause: str, line: int = 0, text: str = "") -> None:
        super().__init__(kind, cause, line, text)
        self.kind, self.cause, self.line, self.text = kind, cause, line, text

    def at(self, line: int, text: str) -> "Fault":
        return self if self.line else Fault(self.kind, self.cause, line, text)

    def __str__(self) -> str:
        place = f"Line {self.line}, `{self.text[:120]}`: " if self.line else ""
        return f"{place}{self.cause} [{self.kind}]"
