"""The target of a study that has none."""

from collections.abc import Iterator, Sequence

from gemmlab.errors import UnsupportedError
from gemmlab.targets.base import Job, Measurement, Target


class NoTarget(Target):
    """Stands in where a config is opened only to be edited, counted and saved."""

    name = "none"
    measures = False
    device = "no target"

    def require_device(self) -> None:
        raise UnsupportedError(
            "This study has no target, so it can be edited and saved but not measured. Open the config with "
            "target=gl.target('tensilelite', command=[...]), a gl.ReplayTarget of its results, or a target of ours."
        )

    def measure(self, jobs: Sequence[Job]) -> Iterator[Measurement]:
        self.require_device()
        return iter(())
