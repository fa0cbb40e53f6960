"""`gl.target("tensilelite", command=[...])`: TensileLite builds and times, and gemmlab searches."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from gemmlab.checks import checked_count, checked_line, checked_rate
from gemmlab.errors import InputError, UnsupportedError, warn_caller
from gemmlab.files import PathLike
from gemmlab.formats.tensile.config import Search
from gemmlab.formats.tensile.releases import release_named
from gemmlab.gemm.problem import Problem
from gemmlab.search.genes import Candidate, key, plain
from gemmlab.search.space import SearchSpace
from gemmlab.targets.base import Job, Measurement, Target
from gemmlab.targets.external.tensilelite.generation import Findings, Generation
from gemmlab.targets.external.tensilelite.launch import Launch, checked_command, checked_folder, require_program
from gemmlab.targets.external.tensilelite.request import Requests, unsafe_settings

DEFAULT_GENERATIONS = 4  # of a search with neither a budget nor a time limit


class TensileLiteTarget(Target):
    """It has no target spec, so a study's file never holds its command."""

    whole_generations = True

    def __init__(
        self,
        name: str = "tensilelite",
        *,
        command: Sequence[str | PathLike] | str | None = None,
        folder: PathLike | None = None,
        device: str = "TensileLite",
        timeout: float | None = 3600,
        batch: int = 32,
        release: str | None = None,
        global_parameters: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(global_parameters, Mapping | None):
            raise InputError(f"global_parameters is a dict, such as {{'NumWarmups': 10}}; got {global_parameters!r}.")
        self.name, self.command, self.folder = name, checked_command(command), checked_folder(folder)
        self.timeout = math.inf if timeout is None else checked_rate("timeout", timeout)
        self.batch = checked_count("batch", batch, least=1)
        self.default_budget = DEFAULT_GENERATIONS * self.batch
        self._device, self._names_release = checked_line("device", device), release is not None
        self._requests = Requests(None, release_named(release), plain(dict(global_parameters or {}), "setting"))
        self._findings, self._listings = Findings(), dict[Any, str]()

    @property
    def device(self) -> str:
        return self._device

    @property
    def default_dtype(self) -> str:
        return "bf16"

    def for_block(self, search: Search) -> "TensileLiteTarget":
        own = self._requests
        if unsafe := [name for name in unsafe_settings(search.global_parameters) if name not in own.settings]:
            warn_caller(
                f"The config's {', '.join(unsafe)} could run a program, so a file is not trusted with it. "
                "To use it, give it to the target in global_parameters=, or to the command after --global-parameters."
            )
        bound = copy.copy(self)
        bound._requests = Requests(search, own.release, own.settings)
        bound._findings, bound._listings = Findings(self._findings.unlisted), {}
        return bound

    def space(self, problems: Sequence[Problem]) -> SearchSpace:
        if self._requests.search is None:
            raise UnsupportedError(
                "Target 'tensilelite' searches the fork parameters that you give it. "
                "Start from a Tensile config, or pass space=gl.SearchSpace(...)."
            )
        return self._requests.search.space

    def require(self, problem: Problem) -> None:
        self._requests.require(problem)

    def require_device(self) -> None:
        require_program(self.command)

    def rejections(self, problem: Problem, candidate: Candidate) -> dict[str, str]:
        """Tensile's own rules decide. But a named release spares the run that a mode of Stream-K would end."""
        release, mode = self._requests.release, candidate.get("StreamK", 0)
        if self._names_release and mode not in release.stream_k:
            return {"release": f"{release.title} has no StreamK {mode}"}
        return {}

    def solution(self, candidate: Candidate) -> str:
        """Tensile's name for a candidate changes with its batch. This one has the values that the block varies."""
        search = self._requests.search
        constants = search.space.parameters if search else {}
        varied = {name: value for name, value in candidate.items() if constants.get(name) != [value]}
        return super().solution(varied).replace(", ", ",") or "default"

    def listing_file(self, candidate: Candidate) -> str:
        """Empty where there is none, as no kernel of ours may stand in for Tensile's."""
        return self._listings.get(key(candidate), "")

    def measure(self, jobs: Sequence[Job]) -> Iterator[Measurement]:
        results = dict(self.measure_generation(jobs, lambda: False))
        return (results[at] for at in range(len(jobs)))

    def measure_generation(self, jobs: Sequence[Job], halt: Callable[[], bool]) -> Iterator[tuple[int, Measurement]]:
        start = partial(Launch, self.command, parent=self.folder)
        live = "--cpu-only" not in self.command  # only its CSV shows that the rates are made up
        generation = Generation(self._requests, start, self._findings, halt, timeout=self.timeout, live=live)
        for at, result in generation.results(jobs):
            if result.listing_file:
                self._listings[key(jobs[at].candidate)] = result.listing_file
            yield at, result

    def __repr__(self) -> str:
        return f"<TensileLiteTarget {self.command[0]!r}, in {self.folder}>"


create = TensileLiteTarget
