"""What a user must know before trusting a study's figures, each as a few plain sentences."""

from collections.abc import Sequence

from gemmlab.studies import ranking
from gemmlab.studies.history import Row
from gemmlab.studies.progress import counted

# The machine counts as busy beyond either of these.
STALLED_SHARE = 0.1  # of the time, for which other programs had the cores
DISTURBED_SHARE = 0.2  # of the timings


class StudyWarning(UserWarning):
    """A study's figures are not all that they seem."""


def busy(rows: Sequence[Row]) -> str | None:
    timed = [row for row in rows if row.stalled is not None]
    if not timed:
        return None
    stalled = sum(row.stalled or 0.0 for row in timed) / len(timed)
    disturbed = sum(row.disturbed for row in timed)
    if stalled < STALLED_SHARE and disturbed < max(DISTURBED_SHARE * len(timed), 2):
        return None
    cause = "its speed kept changing"
    if stalled >= STALLED_SHARE:
        cause = f"other programs had the cores {stalled:.0%} of the time"
    effect = "Interrupted samples were left out, so the figures hold, but the search was slower."
    if disturbed:
        effect = (
            f"{disturbed:,} of {counted(len(timed), 'timing')} stayed disturbed when tried again, and are marked so. "
            "Those figures are lower than a quiet machine would give, and close rivals may be in the wrong order."
        )
    return f"The machine was busy: {cause} while kernels were timed. {effect}"


def implausible(rows: Sequence[Row]) -> str | None:
    """Of the rows that still count, those whose time cannot be true or is not the clock's."""
    if not any(row.doubtful for row in rows):
        return None
    standing = [row for own in ranking.by_task(rows).values() for row in ranking.standings(own)]
    remedy = "study.confirm() times the leaders again."
    if rates := [row.gflops or 0.0 for row in standing if row.impossible]:
        return (
            f"This study holds {counted(len(rates), 'rate')} above the device's peak, up to {max(rates):,.0f} GFLOPS. "
            f"Such a rate cannot be true, so it is marked as disturbed and ranked last. {remedy}"
        )
    if any(row.doubtful for row in ranking.winners(rows)):
        return (
            "An earlier release scaled some of this study's times, a winner's among them, so they are not what the "
            f"clock gave. {remedy}"
        )
    return None


def edits(names: Sequence[str]) -> str | None:
    if not names:
        return None
    return (
        f"This study's file holds {counted(len(names), 'edited listing')}, such as {names[0]!r}. A listing is code, so "
        "it is not run, confirmed or put in a library until you have read it with study.source(name) and agreed with "
        "trust_edits=True (--trust-edits) or study.trust_edits()."
    )
