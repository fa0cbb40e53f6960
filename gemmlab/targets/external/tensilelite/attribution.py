"""Attributing a run's solutions and rejections to its candidates.

Tensile merges, rejects and drops candidates, and names only the values that it derived from them.
"""

from collections.abc import Sequence

from gemmlab.formats.tensile.derivation import Derived, Fields, Fit, fit, named_fields
from gemmlab.formats.tensile.log import Log, Refusal
from gemmlab.search.genes import Candidate
from gemmlab.targets.external.tensilelite.request import varying

Distance = tuple[Fit, int] | None
Rejections = tuple[dict[int, str], set[int]]  # the reason for each candidate's place, and the places that are in doubt
Attribution = int | str | None  # the index of its solution, the reason why it has none, or None where that is in doubt


def attribute(candidates: Sequence[Candidate], solutions: Sequence[Fields], log: Log) -> list[Attribution]:
    """What became of each candidate. One in doubt is run again, with fewer others to be mistaken for."""
    if len(candidates) == len(solutions):
        return list(range(len(solutions)))
    varied = varying(candidates)
    fits = [[_distance(candidate, varied, fields) for fields in solutions] for candidate in candidates]
    built = [[place for place, distance in enumerate(row) if distance] for row in fits]
    reasons, doubtful = _rejections_in_order(built, log) or _rejections(candidates, varied, log.rejected, fits)
    found: list[Attribution] = [None] * len(candidates)
    left = [index for index in range(len(candidates)) if index not in reasons or (index in doubtful and built[index])]
    for index in reasons.keys() - set(left):
        found[index] = f"Tensile rejected it: {reasons[index] or 'its log gives no reason'}"
    if all(any(place in built[index] for index in left) for place in range(len(solutions))):
        for index in [index for index in left if not built[index]]:
            # Where the writer lost none, it was merged into a solution in a way that we do not know.
            if log.lost_in_writing != 0:
                found[index] = _why_dropped(candidates[index], varied, log)
                left.remove(index)
    asked = [{name: value for name, value in candidates[index].items() if name in varied} for index in left]
    for index, place in zip(left, _in_order(asked, solutions), strict=True):
        if place is None or (distance := fits[index][place]) is None:
            continue
        alone = sum(place in built[other] for other in left) == 1
        survived = log.lost_in_writing == 0 and index not in doubtful
        if alone or len(left) == len(solutions) or distance[0] <= Fit.FORCED or (survived and built[index] == [place]):
            found[index] = place
    return found


def _in_order(candidates: Sequence[Candidate], solutions: Sequence[Fields]) -> list[int | None]:
    """For each candidate that Tensile did not reject, the place of its solution, or None where that is in doubt.

    Solutions keep the order of the candidates. One that equals an earlier solution is merged into it.
    """
    if len(candidates) == len(solutions):
        return list(range(len(solutions)))
    fits = [[_fit_of(candidate, fields) for fields in solutions] for candidate in candidates]
    earliest, latest = _makers(fits, range(len(solutions)), 1), _makers(fits, range(len(solutions))[::-1], -1)
    made = {maker: place for place, maker in earliest.items() if latest.get(place) == maker}
    found: list[int | None] = []
    for index, row in enumerate(fits):
        possible = [place for place, maker in earliest.items() if maker <= index and row[place] < Fit.DIFFERENT]
        certain = [place for place in possible if row[place] <= Fit.FORCED]
        options = [made[index]] if index in made else certain or possible
        found.append(options[0] if len(options) == 1 else None)
    return found


def _fit_of(candidate: Candidate, fields: Fields) -> Fit:
    distance = _distance(candidate, set(candidate), fields)
    return distance[0] if distance else Fit.DIFFERENT


def _makers(fits: list[list[Fit]], places: range, step: int) -> dict[int, int]:
    """The first candidate, from one end, that can have made each solution in turn."""
    makers, waiting = {}, list(range(len(fits))[::step])
    for place in places:
        maker = next((index for index in waiting if fits[index][place] < Fit.DIFFERENT), None)
        if maker is not None:
            makers[place], waiting = maker, waiting[waiting.index(maker) + 1 :]
    return makers


def _distance(candidate: Candidate, varied: set[str], fields: Fields) -> Distance:
    """The worst fit of a parameter, and how many are not the same. None if the solution cannot be the candidate's."""
    derived = Derived(fields, {name: [value] for name, value in candidate.items()})
    fits = []
    for name in varied:
        # A parameter that it lacks has Tensile's default, which may be any value.
        fits.append(fit(name, candidate[name], derived.outcome(name)) if name in candidate else Fit.POSSIBLE)
        if fits[-1] is Fit.DIFFERENT:
            return None
    return max(fits, default=Fit.SAME), sum(each is not Fit.SAME for each in fits)


def _fields(refusal: Refusal, candidate: Candidate) -> Fields:
    if isinstance(refusal.solution, str):
        return named_fields(refusal.solution, {name: [value] for name, value in candidate.items()})
    return refusal.solution or {}


def _rejections_in_order(built: Sequence[Sequence[int]], log: Log) -> Rejections | None:
    """Mostly the rejected candidates are just those that no solution fits. Releases that name them keep their order."""
    unbuilt = [index for index, places in enumerate(built) if not places]
    named = all(isinstance(refusal.solution, str) for refusal in log.rejected)
    if named and len(unbuilt) == len(log.rejected) and not (log.dropped or log.lost_in_writing):
        return {index: refusal.reason for index, refusal in zip(unbuilt, log.rejected, strict=True)}, set()
    return None


def _rejections(
    candidates: Sequence[Candidate], varied: set[str], rejected: Sequence[Refusal], fits: Sequence[Sequence[Distance]]
) -> Rejections:
    """Each rejection goes to the nearest candidate that has none yet."""
    reasons: dict[int, str] = {}
    ties: list[list[int]] = []
    everything = {name: value for candidate in candidates for name, value in candidate.items()}
    for refusal in rejected:
        fields = _fields(refusal, everything)
        waiting = (index for index in range(len(candidates)) if index not in reasons)
        distances = {index: far for index in waiting if (far := _distance(candidates[index], varied, fields))}
        nearest = min(distances.values(), default=None)
        ties.append([index for index, distance in distances.items() if distance == nearest])
        if nearest and not any((far and far < nearest) or far == (Fit.SAME, 0) for far in fits[ties[-1][0]]):
            reasons[ties[-1][0]] = refusal.reason
        else:  # Tensile changed a value before it rejected it, so it may be any candidate's
            ties[-1] = list(range(len(candidates)))
    return reasons, {index for tie in ties if not reasons.keys() >= set(tie) for index in tie}


def _why_dropped(candidate: Candidate, varied: set[str], log: Log) -> str:
    """A kernel's name leaves out the launch settings, and some messages have no name, so several may fit."""
    distances = [(_distance(candidate, varied, _fields(each, candidate)), each.reason) for each in log.dropped]
    nearest = min((distance for distance, _ in distances if distance), default=None)
    if reasons := list(dict.fromkeys(reason for distance, reason in distances if distance and distance == nearest)):
        return f"Tensile could not write its kernel: {', or '.join(reasons[:3])}"
    return "Tensile built no solution for it, and its log gives no reason"
