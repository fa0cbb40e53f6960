"""From a record to an explanation: the losses, the limit, and whether the record is good enough to name it."""

from collections import Counter, defaultdict

import numpy as np

from gemmlab.inspection.explanation.display import in_sentence, percent
from gemmlab.inspection.explanation.places import Place, places_of
from gemmlab.inspection.explanation.record import Record
from gemmlab.inspection.explanation.results import Explanation, Loss
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.profiler import KERNEL, LOSSES, PARTS, TRACED, UNEXPLAINED, USEFUL, Account, Profiler, Times
from gemmlab.text import counted

NOTABLE = 0.25  # of the arithmetic's time. With no loss as large as this, a kernel is limited by its arithmetic.
SMALLEST_SHARE = 0.0005
OTHERS = "other programs"  # a loss that is no fault of the kernel
RESAMPLES, LONGEST_DRAW = 60, 100
AGREEMENT = 0.75  # of the resamples must name the same limit, or one that costs about as much
ABOUT_AS_MUCH = 0.8
SLOWED = 0.25  # of the arithmetic's time: with more unexplained, the cores were shared or throttled
CLEAR = 2.0  # a limit that is this many times the next is named even then


def weights_of(losses: Times) -> dict[str, float]:
    """The time that counts towards each limit, the greatest first."""
    weights = defaultdict[str, float](float)
    for name, us in losses.items():
        if limit := LOSSES.get(name):
            weights[limit] += us
    weights["arithmetic"] = max(weights["arithmetic"], NOTABLE * losses[USEFUL])
    return dict(sorted(weights.items(), key=lambda item: -item[1]))


def limit_of(losses: Times) -> str:
    return next(iter(weights_of(losses)))


def diagnose(profiler: Profiler, kernel: Kernel, record: Record) -> Explanation:
    account = _account(profiler, kernel, record)
    times, places = account.losses, places_of(kernel, profiler.part_of)
    resampled = _resampled(profiler, kernel, record)
    us = record.clock_time(KERNEL) if record.rounds else sum(times.values())
    stretch = us / sum(times.values())  # above 1 where other programs took some of the time
    gflops = kernel.problem.flops / us / 1e3
    peak = gflops * us / times[USEFUL]  # the profiler's, unless the kernel beat that
    places_by_loss = _by_loss(places) | places_of(kernel, profiler.loss_of)
    losses = [
        Loss(
            name,
            LOSSES[name],
            lost / us,
            _uncertainty(name, resampled) / stretch,
            peak * lost / us,
            "modelled" if name in account.modelled else profiler.basis,
            profiler.evidence(name, kernel.candidate),
            places_by_loss.get(name, ()),
        )
        for name, lost in sorted(_shown(times).items(), key=lambda item: (item[0] == UNEXPLAINED, -item[1]))
    ]
    if (taken := 1 - 1 / stretch) >= SMALLEST_SHARE:
        evidence = "Nearly every launch was interrupted, and waited for a core for this long."
        losses.insert(0, Loss(OTHERS, None, taken, 0.0, peak * taken, profiler.basis, evidence, ()))
    limit = limit_of(times)
    return Explanation(
        kernel,
        profiler.device,
        limit,
        us,
        gflops,
        peak,
        profiler.basis,
        unsure=_doubt(profiler, record, times, resampled) if record.rounds else None,
        evidence=_evidence(profiler, kernel, limit, losses, gflops / peak),
        method=_method(profiler, record, account),
        losses=tuple(losses),
        times=times,
        parts={part: stretch * account.parts[part] for part in PARTS if account.parts.get(part, 0) > 0},
        places=places,
    )


def _by_loss(places: dict[str, tuple[Place, ...]]) -> dict[str, tuple[Place, ...]]:
    """A loss arises in the sections of its part. The loops for the edges have the main loop's losses too."""
    main_loop, edges = places.get("main loop", ()), places.get("edges", ())
    found = {name: places.get(part, ()) for part, names in PARTS.items() for name in names}
    return found | dict.fromkeys(PARTS["main loop"], main_loop + edges) | {"edge waste": edges or main_loop}


def _account(profiler: Profiler, kernel: Kernel, record: Record) -> Account:
    return profiler.account(kernel.candidate, record.quiet_times(), record.quiet_trace())


def _resampled(profiler: Profiler, kernel: Kernel, record: Record) -> list[Times]:
    """The losses in bootstrap resamples of the rounds, which show how much the noise could change them."""
    if not record.rounds:
        return []
    draws = np.random.default_rng(0).integers(record.rounds, size=(RESAMPLES, min(record.rounds, LONGEST_DRAW)))
    return [_account(profiler, kernel, record.only(draw.tolist())).losses for draw in draws]


def _uncertainty(name: str, resampled: list[Times]) -> float:
    shares = [times.get(name, 0.0) / sum(times.values()) for times in resampled]
    return 2 * float(np.std(shares)) if shares else 0.0


def _shown(times: Times) -> dict[str, float]:
    """Losses too small to tell from nothing go to what is unexplained."""
    least = SMALLEST_SHARE * sum(times.values())
    shown = {name: us for name, us in times.items() if us >= least and name not in (USEFUL, UNEXPLAINED)}
    return shown | {UNEXPLAINED: max(sum(times.values()) - times[USEFUL] - sum(shown.values()), 0.0)}


def _doubt(profiler: Profiler, record: Record, times: Times, resampled: list[Times]) -> str | None:
    again = "Close other programs, or allow more seconds, and try again."
    if record.disturbed:
        return f"{record.disturbance} {again}"
    weights = weights_of(times)
    first, second, *_ = (*weights.values(), 0.0)
    clear = limit_of(times) != "arithmetic" and first >= CLEAR * second
    if profiler.shares_cores and times[UNEXPLAINED] > SLOWED * times[USEFUL] and not clear:
        rate = times[USEFUL] / (times[USEFUL] + times[UNEXPLAINED])
        return (
            f"The machine is busy or throttled: even bare arithmetic ran at only {rate:.0%} of the peak. {again} "
            "If it is always this slow now, call the target's ceilings(again=True)."
        )
    named = Counter(map(limit_of, resampled))
    if sum(count for limit, count in named.items() if weights[limit] >= ABOUT_AS_MUCH * first) < AGREEMENT * RESAMPLES:
        return f"The machine is busy: the timings vary too much to tell one cause from another. {again}"
    return None


def _evidence(profiler: Profiler, kernel: Kernel, limit: str, losses: list[Loss], reached: float) -> str:
    """The cause, and then what it and the next largest loss come to."""
    named = [loss for loss in losses if loss.name != UNEXPLAINED]
    own = [loss for loss in named if loss.limit == limit and (limit != "arithmetic" or loss.share > reached / 4)][:1]
    cause = own[0].evidence if own else profiler.evidence(USEFUL, kernel.candidate)
    largest = [*own, *(loss for loss in named if loss not in own and loss.share >= 0.01)][:2]
    result = f"{profiler.basis.capitalize()}: {percent(reached)} of the peak"
    for words, loss in zip((", with {} of the time lost to {}", " and {} to {}"), largest, strict=False):
        result += words.format(percent(loss.share), in_sentence(loss.name))
    if losses[-1].share > max([SLOWED * reached, *(loss.share for loss in named)]):
        result += f". A further {percent(losses[-1].share)} is unexplained"
    return f"{cause} {result}."


def _method(profiler: Profiler, record: Record, account: Account) -> str:
    peak = f"The peak is {profiler.peak_source}."
    if not record.rounds:
        return f"Nothing was timed: these figures come from a model of {profiler.target.name} kernels. {peak}"
    times, rounds = record.quiet_times(), counted(record.rounds, "round")
    if variants := len(times.keys() - {KERNEL, TRACED}):
        method = f"The kernel was timed as it is, in {rounds} with {variants} variants that each leave some work out."
    else:
        method = f"The kernel was timed as it is, in {rounds}."
    if TRACED in times:
        cost = times[TRACED] / times.get("no fix-up", times[KERNEL]) - 1
        method += f" Time stamps were taken in a further build, and changed its time by {cost:+.1%}."
    if account.modelled:
        method += " A model divides the time among the losses that are marked modelled."
    return f"{method} {peak}"
