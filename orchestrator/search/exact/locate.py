"""Find the patch at which a failing list turns bad.

Only prefixes of the list decide, because they keep every patch with those that it needs.
"""

from dataclasses import dataclass

from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.exact.evidence import Reach, Seen
from ksect.orchestrator.search.exact.interval import Line, Stretch
from ksect.orchestrator.search.exact.state import Case

_FEW_SUSPECTS = 8  # quicker read than searched, when skips hide the turn among them
_MOST_DETOURS = 8


@dataclass(frozen=True)
class Turn:
    """`good` was seen good, and with `patch` it was seen as `bad`."""

    patch: int
    good: Subset
    bad: Seen


@dataclass(frozen=True)
class Open:
    """The turn is among `suspects`, and the agenda has the trials that will tell more."""

    suspects: Subset
    likely: Stretch | None = None  # where the probes go


@dataclass(frozen=True)
class Hidden:
    """The turn is among `suspects`, and no prefix can tell them apart."""

    suspects: Subset


def locate(case: Case, patches: Subset, failure: Seen | None) -> Turn | Open | Hidden:
    """`failure` is what all of `patches` gave, or None while that is not known."""
    line = case.line(patches)
    stretch = line.stretch_to(failure)
    if stretch.gaps:
        likely = _likeliest(case, stretch, failure)
        pursue(case, likely, line)
        return Open(stretch.patches, None if stretch.obstacles else likely)
    if failure is None or not case.look(line.at(stretch.low)):
        return Open(stretch.patches)
    if stretch.size == 1:
        return Turn(stretch.first, line.at(stretch.low), line.marks[stretch.high])
    return _past_obstacles(case, stretch, failure)


def follow(case: Case, lead: Seen) -> Stretch | None:
    """Where the culprit of a bad subset is, if no patch of a good subset is one."""
    if not lead.subset & ~case.evidence.cleared:
        return None
    stretch = case.line(lead.subset).stretch_to(lead)
    if stretch.obstacles or not stretch.patches & ~case.evidence.cleared:
        return None
    return stretch.narrowed(~case.evidence.cleared)


def pursue(case: Case, likely: Stretch, line: Line) -> None:
    """Narrow a stretch to one patch, and then see whether `line` turns there."""
    if likely.size > 1:
        case.agenda.bisect(likely, line.members | line.base)
    else:
        case.look(line.at(likely.first))
        case.look(line.at(likely.first + 1))


def _likeliest(case: Case, stretch: Stretch, failure: Seen | None) -> Stretch:
    """The narrowest part of `stretch` that trials of other subsets point to."""
    best = stretch.narrowed(~case.evidence.cleared)
    if failure is None or stretch.obstacles or best.size == 1:
        return best
    for lead in case.evidence.leads:
        if lead.fails_like(failure) and lead.subset & stretch.line.members == lead.subset:
            hinted = follow(case, lead)
            if hinted and hinted.size < best.size and not hinted.patches & ~stretch.patches:
                best = hinted
    return best


def _past_obstacles(case: Case, stretch: Stretch, failure: Seen) -> Turn | Open | Hidden:
    """Between the last good prefix and `failure` the prefixes skip, or fail in another way."""
    problem, line = case.problem, stretch.line
    obstacle = line.marks[stretch.obstacles[0]]
    # The whole list would have shown a failure that comes before its own, so that one was
    # repaired. Any other may still be there, unseen.
    standing = None
    if obstacle.bad and obstacle.reach >= failure.reach:
        standing = Turn(stretch.first, line.at(stretch.low), obstacle)
    if standing and problem.find == "first":
        unmasked = case.look(case.without(1 << stretch.last, line.members))
        if unmasked is None:
            return Open(stretch.patches)
        if not unmasked.good:
            return standing
    many = problem.find == "all" and stretch.size > _FEW_SUSPECTS
    if obstacle.bad or many or problem.strategy == "pooled":
        found = _detour(case, stretch, failure)
        return standing if standing and isinstance(found, Hidden) else found
    return Hidden(stretch.patches)


def _detour(case: Case, hidden: Stretch, failure: Seen) -> Turn | Open | Hidden:
    """Move each patch at which the obstacles begin to the end of the list, and search that."""
    patches = kept = hidden.line.members
    last_obstacle = hidden.line.marks[hidden.obstacles[-1]]
    stretch = hidden
    for _ in range(_MOST_DETOURS):
        kept = case.without(1 << stretch.first, kept)
        top = case.look(kept)
        if top is None:
            break
        line = case.line(patches & ~kept, base=kept) if top.good else case.line(kept)
        stretch = line.stretch_to(failure)
        if stretch.gaps:
            pursue(case, stretch.narrowed(1 << hidden.last), line)
            break
        good, bad = line.at(stretch.low), line.marks[stretch.high]
        if not case.look(good):
            break
        # A patch that was seen to get past this failure has only lost what it needs.
        got_past = last_obstacle.reach > failure.reach and last_obstacle.subset >> stretch.first
        if stretch.size == 1 and bad.fails_like(failure) and (top.good or not got_past):
            return Turn(stretch.first, good, bad)
        if top.good:
            return Hidden(stretch.patches)
    else:
        return Hidden(hidden.patches)
    return Open(hidden.patches)


def locate_break(case: Case, patches: Subset, reach: Reach) -> int | None:
    """The patch from which on `patches` stop short of `reach`, or None while it is sought."""
    line = case.line(patches)
    low = max((cut for cut, seen in line.marks.items() if seen.reach >= reach), default=0)
    stretch = Stretch(line, low, min(cut for cut in line.marks if cut > low))
    if stretch.size > 1:
        case.agenda.bisect(stretch, patches)
        return None
    case.confirm(line.at(stretch.high))
    # If the untouched list breaks there too, a later patch repairs that, and so may here.
    untouched = case.look(case.line(case.whole).at(stretch.high))
    if untouched and untouched.reach < reach and patches != case.whole:
        for doubling in range((line.end - stretch.high).bit_length()):
            case.look(line.at(stretch.high + (1 << doubling)))
    return stretch.first
