"""The search from its first trial to its last, worked out afresh from the outcomes so far.

Find a culprit of the list's failure, take it out, and start again on the rest, until the rest
passes. A step that lacks a trial puts it on the agenda and, where it can, goes on as if the
trial had come out as hoped. That is how several stretches are searched at once.
"""

from dataclasses import dataclass, field

from ksect.jobs.subsets import Subset, first_of, prefix
from ksect.orchestrator.search.exact.evidence import Reach, Seen
from ksect.orchestrator.search.exact.interval import Stretch
from ksect.orchestrator.search.exact.locate import Hidden, Open, Turn, locate, locate_break
from ksect.orchestrator.search.exact.lookahead import look_ahead, to_put_back
from ksect.orchestrator.search.exact.minimise import Explanation, confirm_turn, explain
from ksect.orchestrator.search.exact.pools import read_pools
from ksect.orchestrator.search.exact.state import Case

_CONFIRMATIONS_IN_DOUBT = 3  # times the usual number


@dataclass(eq=False)
class Removal:
    """A patch at which the list turns bad, and what has to go with it."""

    turn: Turn
    explanation: Explanation
    patches: Subset


@dataclass
class Inquiry:
    """What is known. None of it counts unless the baseline passes and the whole list does not."""

    rest: Subset  # the list without all that was taken out
    removals: list[Removal] = field(default_factory=list)
    repaired: list[Removal] = field(default_factory=list)  # the whole list does not mind these
    hidden: Subset = 0  # the list turns bad among these, and no trial can say where
    open: Subset = 0  # still being searched
    unrunnable: int | None = None  # from this patch on, the whole list's prefixes are skipped
    repair: tuple[Seen, Seen] | None = None  # a bad prefix, and a longer one that is good


def inquire(case: Case) -> Inquiry:
    inquiry = Inquiry(rest=case.whole)
    if case.evidence.contradiction:
        return inquiry
    agenda = case.agenda
    agenda.ends.add(0, "baseline")
    baseline, whole = case.evidence.of(0), case.evidence.of(case.whole)
    if baseline and not baseline.good:
        case.confirm(0)
        return inquiry
    agenda.ends.add(case.whole, "whole")
    agenda.patient.add(0, "baseline", case.problem.baseline_trials)

    if whole and not whole.bad:
        agenda.urgent.add(case.whole, "whole", case.problem.confirmations)
    if whole and whole.verdict == "skip":
        inquiry.unrunnable = locate_break(case, case.whole, Reach.MISSING)
        if inquiry.unrunnable is None:
            inquiry.open = agenda.stretches[0].patches
            return inquiry
        inquiry.rest = prefix(inquiry.unrunnable)
    _take_out_culprits(case, inquiry)
    _check_repair(case, inquiry)
    return inquiry


def _take_out_culprits(case: Case, inquiry: Inquiry) -> None:
    reach = Reach.APPLY  # the furthest that the list was seen to get, with its culprits in
    while True:
        seen = case.evidence.of(inquiry.rest)
        if seen and seen.good:
            _put_back(case, inquiry)
            return
        if seen is None and inquiry.rest != case.whole:
            case.look(inquiry.rest, "remove")
            _look_ahead(case, inquiry, reach, None)
            return
        if case.problem.find == "first" and inquiry.removals:
            return
        if seen and seen.reach < reach:
            if not _take_out_dependent(case, inquiry, reach):
                return
            continue
        reach = seen.reach if seen else reach

        pooled = case.problem.strategy == "pooled" and inquiry.rest == case.whole
        spelt = read_pools(case) if pooled else None
        match spelt or locate(case, inquiry.rest, seen):
            case Turn() as turn:
                _take_out_culprit(case, inquiry, turn, minimal=bool(spelt))
            case Hidden(suspects):
                # The rest will not be seen to pass, so no culprit can be put back. If the list
                # passes up to here with them in, this shows that they were repaired.
                case.look(prefix(first_of(suspects)))
                inquiry.hidden = suspects
                return
            case Open(suspects, likely):
                inquiry.open |= suspects
                if likely:
                    _look_ahead(case, inquiry, reach, likely)
                return


def _look_ahead(case: Case, inquiry: Inquiry, reach: Reach, likely: Stretch | None) -> None:
    removed = [removal.patches for removal in inquiry.removals]
    inquiry.open |= look_ahead(case, inquiry.rest, removed, reach, likely)


def _take_out_culprit(case: Case, inquiry: Inquiry, turn: Turn, minimal: bool) -> None:
    if minimal or case.problem.find == "all":
        explanation = explain(case, turn)
    else:
        explanation = Explanation(confirm_turn(case, turn))
    if not _surely_good(case, turn):
        explanation = Explanation(None)
    rest = case.without(1 << turn.patch, inquiry.rest)
    inquiry.removals.append(Removal(turn, explanation, inquiry.rest ^ rest))
    inquiry.rest = rest


def _surely_good(case: Case, turn: Turn) -> bool:
    """If a part of the good subset fails, that was repaired, or the subset passed by luck."""
    doubted = any(
        lead.fails_like(turn.bad) and lead.subset & turn.good == lead.subset
        for lead in case.evidence.leads
    )
    times = _CONFIRMATIONS_IN_DOUBT * case.problem.confirmations if doubted else 1
    return case.agenda.urgent.add(turn.good, "confirm", times)


def _take_out_dependent(case: Case, inquiry: Inquiry, reach: Reach) -> bool:
    """The rest breaks in a way that the list was seen not to: a patch needs one that is gone."""
    patch = locate_break(case, inquiry.rest, reach)
    if patch is None:
        return False
    rest = case.without(1 << patch, inquiry.rest)
    inquiry.removals[-1].patches |= inquiry.rest ^ rest
    inquiry.rest = rest
    return True


def _put_back(case: Case, inquiry: Inquiry) -> None:
    """Clear the culprits with which the rest still passes: another patch repairs them."""
    for back in to_put_back([removal.patches for removal in inquiry.removals]):
        group = [removal for removal in inquiry.removals if removal.patches & back]
        if back & inquiry.rest or len(group) == len(inquiry.removals):
            continue
        seen = case.look(inquiry.rest | back, "confirm")
        if seen and seen.good:
            inquiry.rest |= back
            inquiry.repaired += group
            inquiry.removals = [removal for removal in inquiry.removals if removal not in group]


def _check_repair(case: Case, inquiry: Inquiry) -> None:
    """A good prefix above a bad one is a repair, or a test that lies. Repeats tell which."""
    line = case.line(case.whole)
    good = line.last_good()
    bad = max((cut for cut, seen in line.marks.items() if seen.bad and cut < good), default=0)
    if bad:
        inquiry.repair = line.marks[bad], line.marks[good]
        case.confirm(line.at(bad), line.at(good))
