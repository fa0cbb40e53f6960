"""Explanations: what limits a kernel, which parameter made the difference between two, and what to try next.

`recording` does all the measuring. `diagnosis`, `advice` and `steps` reason from what it recorded, with no clock.
"""

from dataclasses import replace
from typing import Any, overload

from gemmlab.checks import checked_rate
from gemmlab.errors import GemmlabError, InputError, MachineError
from gemmlab.inspection.explanation import advice, diagnosis, steps
from gemmlab.inspection.explanation.places import rows_of as rows_of
from gemmlab.inspection.explanation.recording import Progress, Recorder, reporting
from gemmlab.inspection.explanation.results import Difference, Explanation, Suggestion
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.profiler import Profiler

SECONDS = 2.5
FOR_DIAGNOSIS = 0.65  # of those. The rest is for trying the advice.
FOR_STEPS = 0.5  # likewise, with the rest for the limits along the way


@overload
def explain(kernel: Kernel, *, seconds: float = ..., progress: Progress | bool | None = ...) -> Explanation: ...
@overload
def explain(
    kernel: Kernel, other: Kernel, *, seconds: float = ..., progress: Progress | bool | None = ...
) -> Difference: ...
def explain(
    kernel: Kernel, other: Kernel | None = None, *, seconds: float = SECONDS, progress: Progress | bool | None = None
) -> Explanation | Difference:
    """What limits a kernel and what to try next, or with two kernels, what each parameter changed on the way.

    It measures for about `seconds` at most, or for as long as a few launches take. `progress` shows a bar, or is
    called with the share that is done and a few words, and may raise to stop.
    """
    seconds = checked_rate("seconds", seconds)
    kernels = [kernel] if other is None else [kernel, other]
    for each in kernels:
        _require_kernel(each)
    _require_comparable(kernels)
    profiler = kernel.target.profiler(kernel.problem)
    with reporting(progress) as report:
        recorder = Recorder(profiler, report, seconds)
        return _one(recorder, kernel) if other is None else _two(recorder, kernel, other)


def _require_kernel(kernel: Any) -> None:
    if not isinstance(kernel, Kernel):
        raise InputError(
            f"gl.explain takes kernels, got {type(kernel).__name__}. Make one with target.kernel(problem, candidate)."
        )
    kernel.require_launchable()
    if not kernel.problem.flops:
        raise InputError(f"{kernel.problem} has no arithmetic, so there is no rate to explain.")


def _require_comparable(kernels: list[Kernel]) -> None:
    first, last = kernels[0], kernels[-1]
    if len(kernels) == 1 and first.edited:
        raise InputError(
            "An edited listing has no variants to time. Compare it with the kernel that it came from: "
            "gl.explain(unedited, edited)."
        )
    if first.problem != last.problem:
        raise InputError(
            f"These kernels are for {first.problem} and {last.problem}, and no parameter leads from one to the other. "
            "Make both for one problem, or explain each by itself."
        )
    plans = [
        each.target.identity(first.problem, last.candidate)
        for each in kernels
        if each.target.device == last.target.device
    ]
    if len(plans) < len(kernels) or plans[0] != plans[-1]:
        raise InputError(
            f"These kernels are for different targets ({first.target.device} and {last.target.device}), and no "
            "parameter leads from one to the other. Make both with one target, or explain each by itself."
        )


def _one(recorder: Recorder, kernel: Kernel) -> Explanation:
    profiler = recorder.profiler
    profiler.adopt(kernel)
    why = diagnosis.diagnose(profiler, kernel, recorder.profile(kernel, until=FOR_DIAGNOSIS))
    suggestions = advice.suggest(profiler, kernel.candidate, why.times, why.us)
    if suggestions and not why.unsure and recorder.has_time_for(2 * len(suggestions) * why.us):
        suggestions = _tried(recorder, kernel, suggestions)
    return replace(why, suggestions=tuple(suggestions[: advice.SHOWN]), seconds=recorder.elapsed)


def _tried(recorder: Recorder, kernel: Kernel, suggestions: list[Suggestion]) -> list[Suggestion]:
    advised = [kernel.target.kernel(kernel.problem, kernel.candidate | each.changes) for each in suggestions]
    try:
        return advice.by_trial(suggestions, recorder.in_turn([kernel, *advised], "trying the advice", until=1))
    except MachineError:
        raise
    except GemmlabError:  # a device may refuse what the rules allow, and the diagnosis still stands
        return suggestions


def _two(recorder: Recorder, slow: Kernel, fast: Kernel) -> Difference:
    profiler, kernels = recorder.profiler, steps.route(recorder.profiler, slow, fast)
    if profiler.basis != "measured" and (slow.edited or fast.edited):
        raise InputError(f"{slow.target.device} is modelled here, and a model cannot time an edited listing.")
    distinct = steps.distinct(kernels)
    record = recorder.in_turn(distinct, "timing the steps", until=FOR_STEPS)
    whys = _along_the_way(recorder, profiler, steps.worth_diagnosing(distinct, record))
    return replace(steps.compare(profiler, kernels, record, whys), seconds=recorder.elapsed)


def _along_the_way(recorder: Recorder, profiler: Profiler, kernels: list[Kernel]) -> list[Explanation]:
    """The first two whatever that takes, and then as many as there is time for."""
    whys, longest = list[Explanation](), 0.0
    for kernel in kernels:
        if len(whys) >= 2 and profiler.basis == "measured" and not recorder.has_time_for(longest * 1e6, rounds=1):
            break
        began = recorder.elapsed
        record = recorder.profile(kernel, until=recorder.share + (1 - recorder.share) / (len(kernels) - len(whys) + 1))
        whys.append(diagnosis.diagnose(profiler, kernel, record))
        longest = max(longest, recorder.elapsed - began)
    return whys
