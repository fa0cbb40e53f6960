"""Explanations: what limits a kernel, which parameter made the difference between two, and what to try next.

`recording` does all the measuring. `diagnosis`, `advice` and `steps` reason from what it recorded, with no clock.
"""

from dataclasses import replace
from typing import Any, overload

from gemmlab.checks import checked_rate
from gemmlab.errors import GemmlabError, InputError, MachineError
from gemmlab.inspection.explanation import advice, diagnosis, steps
from gemmlab.inspection.explanation.places import rows_of as rows_of
from gemmlab.inspection.explanation.recording import FEWEST_ROUNDS, Progress, Recorder, reporting
from gemmlab.inspection.explanation.results import Difference, Explanation, Suggestion
from gemmlab.targets.kernel import Kernel

SECONDS = 2.5
FOR_DIAGNOSIS = 0.65  # the share of those seconds; the rest is for timing the advice
FOR_STEPS = 0.5  # with two kernels; the rest is for diagnosing those between them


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
    _require_kernel(kernel)
    if other is not None:
        _require_kernel(other)
        _require_comparable(kernel, other)
    elif kernel.edited:
        raise InputError(
            "An edited listing has no variants to time. Compare it with the kernel that it came from: "
            "gl.explain(unedited, edited)."
        )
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


def _require_comparable(slow: Kernel, fast: Kernel) -> None:
    if slow.problem != fast.problem:
        raise InputError(
            f"These kernels are for {slow.problem} and {fast.problem}, and no parameter leads from one to the other. "
            "Make both for one problem, or explain each by itself."
        )
    # Two targets count as one if they have the same device, and make the same kernel of the same candidate.
    one, other, case = slow.target, fast.target, (fast.problem, fast.candidate)
    if one.device != other.device or one.identity(*case) != other.identity(*case):
        raise InputError(
            f"These kernels are for different targets ({one.device} and {other.device}), and no "
            "parameter leads from one to the other. Make both with one target, or explain each by itself."
        )


def _one(recorder: Recorder, kernel: Kernel) -> Explanation:
    profiler = recorder.profiler
    profiler.adopt(kernel)
    why = diagnosis.diagnose(profiler, kernel, recorder.profile(kernel, until=FOR_DIAGNOSIS))
    suggestions = advice.suggest(profiler, kernel.candidate, why.times, why.us)
    if suggestions and not why.unsure and recorder.has_time_for(FEWEST_ROUNDS * len(suggestions) * why.us / 1e6):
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
    whys = _diagnosed(recorder, steps.worth_diagnosing(distinct, record))
    return replace(steps.compare(profiler, kernels, record, whys), seconds=recorder.elapsed)


def _diagnosed(recorder: Recorder, kernels: list[Kernel]) -> list[Explanation]:
    """Diagnose the first two kernels however long that takes, and then as many more as there is time for."""
    profiler, whys, longest = recorder.profiler, list[Explanation](), 0.0
    for kernel in kernels:
        if len(whys) >= 2 and profiler.basis == "measured" and not recorder.has_time_for(longest):
            break
        began = recorder.elapsed
        record = recorder.profile(kernel, until=recorder.share + (1 - recorder.share) / (len(kernels) - len(whys) + 1))
        whys.append(diagnosis.diagnose(profiler, kernel, record))
        longest = max(longest, recorder.elapsed - began)
    return whys
