"""The versions of one kernel's text that a user has typed, for undoing and redoing."""

from gemmlab.inspection.edits import Verdict


class Drafts:
    """The first version is the writer's. `typed` is what stands in the editor, which may have been changed since."""

    def __init__(self, unedited: str) -> None:
        self._versions, self._at = [unedited], 0
        self.unedited = self.typed = unedited
        self.verdicts: dict[str, Verdict] = {}

    @property
    def can_undo(self) -> bool:
        return self._at > 0 or self.typed != self.unedited

    @property
    def can_redo(self) -> bool:
        return self._at + 1 < len(self._versions)

    @property
    def is_committed(self) -> bool:
        return self.typed == self._versions[self._at]

    def has(self, text: str) -> bool:
        return text in self._versions

    def add(self, text: str) -> None:
        """Put a text in the editor. Undo brings back what was typed before."""
        self.commit()
        self.typed = text
        self.commit()

    def commit(self) -> None:
        """Make what is typed a version. As in any editor, the versions that were undone end with that."""
        if not self.is_committed:
            self._at += 1
            self._versions[self._at :] = [self.typed]

    def move(self, step: int) -> None:
        self.commit()
        self._at = min(max(self._at + step, 0), len(self._versions) - 1)
        self.typed = self._versions[self._at]
