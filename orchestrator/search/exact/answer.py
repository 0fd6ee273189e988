"""Put what an inquiry has proved into an answer, and into words."""

from collections.abc import Iterator

from ksect.jobs.subsets import Subset
from ksect.jobs.verdict import Failure
from ksect.orchestrator.search.exact.analysis import Inquiry, Removal
from ksect.orchestrator.search.exact.evidence import Seen
from ksect.orchestrator.search.exact.state import Case
from ksect.orchestrator.search.protocol import Answer, Note, Outcome, Status

_WHAT_IT_DOES: dict[Failure | None, str] = {
    None: "passes",
    "mismatch": "gives a mismatch",
    "exit": "exits with an error",
    "timeout": "runs out of time",
    "apply": "does not apply",
    "build": "does not build",
    "declined": "is declined by the test (exit 125)",
}
_CUT_SHORT = Note(
    "The search stopped before it could confirm an answer. Resume it, or raise search.max_trials."
)


def conclude(case: Case, inquiry: Inquiry) -> Answer:
    evidence, times = case.evidence, case.problem.confirmations
    baseline, whole = evidence.of(0), evidence.of(case.whole)
    if evidence.contradiction:
        return _nobody("inconclusive", _contradiction(*evidence.contradiction))
    if baseline and not baseline.good:
        if baseline.times < times:
            return _nobody("inconclusive", _CUT_SHORT, Note(f"The baseline {_does(baseline)}."))
        text = (
            f"With no patch applied, the source {_does(baseline)}, so no patch can be blamed. "
            "Fix the baseline, or what is expected of it, and run again."
        )
        return _nobody("baseline_fails", Note(text))
    ends_hold = whole and evidence.times(0) >= case.problem.baseline_trials
    if whole and whole.good:
        if not (ends_hold and whole.times >= times):
            return _nobody("inconclusive", _CUT_SHORT, Note("The whole list passes."))
        text = (
            "The whole list passes, so there is nothing to find. Check that the test shows the "
            "failure, and that it runs the workspace's code and not an installed copy. If it "
            "fails only sometimes, set search.flaky."
        )
        return _nobody("no_failure", Note(text), *_also_seen(case, inquiry, []))

    named = [removal for removal in inquiry.removals if ends_hold and removal.explanation.finding]
    suspects = inquiry.hidden | inquiry.open
    suspects |= sum(1 << each.turn.patch for each in inquiry.removals if each not in named)
    if inquiry.unrunnable is not None:
        suspects |= 1 << inquiry.unrunnable
    rest = evidence.of(inquiry.rest)
    complete = bool(named and rest and rest.good and not suspects and case.agenda.done)
    notes = [
        *_what_is_left(case, inquiry, named),
        *(note for removal in named for note in _about(case, removal, complete)),
        *_also_seen(case, inquiry, named),
    ]
    return Answer(
        "found" if named else "inconclusive",
        culprits=tuple(
            sorted(
                filter(None, (removal.explanation.finding for removal in named)),
                key=lambda finding: finding.patches[-1],
            )
        ),
        suspects=suspects,
        remove=case.whole ^ inquiry.rest if complete else 0,
        complete=complete,
        notes=tuple(notes),
    )


def _nobody(status: Status, *notes: Note) -> Answer:
    return Answer(status, notes=notes)


def _does(outcome: Seen | Outcome) -> str:
    return _WHAT_IT_DOES[outcome.failure]


def _last(seen: Seen) -> Subset:
    return 1 << seen.subset.bit_length() - 1


def _contradiction(first: Seen, second: Outcome) -> Note:
    count = first.subset.bit_count()
    subject = f"The same subset of {count} patches" if count > 1 else "The same single patch"
    return Note(
        f"{subject if count else 'The baseline'} {_does(first)} in one trial and {_does(second)} "
        "in another, so the test is not deterministic. Set search.flaky to true, or find what "
        "varies between trials, such as a seed or a faulty node."
    )


def _what_is_left(case: Case, inquiry: Inquiry, named: list[Removal]) -> Iterator[Note]:
    if not case.agenda.done:
        text = "The search stopped early, so there may be more to find. Resume it to go on."
        yield Note(text) if named else _CUT_SHORT
    if inquiry.unrunnable is not None and (whole := case.evidence.of(case.whole)):
        yield Note(
            f"The whole list {_does(whole)}. The trouble starts at {{0}}, so only the patches "
            "before it were searched. Fix or drop that patch, and run again.",
            (1 << inquiry.unrunnable,),
        )
    if inquiry.hidden:
        yield Note(
            "The list turns bad among {0}, but the prefixes that would tell them apart are skipped "
            "or fail in another way. Read those patches, or make them run and search again.",
            (inquiry.hidden,),
        )
    rest = case.evidence.of(inquiry.rest)
    if case.problem.find == "first" and named and rest and not rest.good:
        text = (
            f"Without {{0}} the list still does not pass: it {_does(rest)}."
            if rest.bad
            else f"The list {_does(rest)} without {{0}}, so it may hold more culprits."
        )
        yield Note(f"{text} Set search.find to all to go on.", (named[0].patches,))


def _about(case: Case, removal: Removal, complete: bool) -> Iterator[Note]:
    patch = 1 << removal.turn.patch
    if complete and removal.patches != patch:
        yield Note(
            "Not blamed, but to be removed with {0}, as the list breaks there without it: {1}. "
            "The culprit's failure may hide another there, so search again once it is mended.",
            (patch, removal.patches ^ patch),
        )
    if case.problem.find == "all" and not removal.explanation.minimal:
        yield Note(
            "{0} fails on top of other patches of the list. Which of them it takes is not known.",
            (patch,),
        )
    whole, own = case.evidence.of(case.whole), removal.turn.bad
    if whole and whole.failure == own.failure and not own.fails_like(whole):
        yield Note(
            "{0} does not fail as the whole list does, though both fail in the same kind of way: "
            "another patch hides or changes its failure.",
            (patch,),
        )


def _also_seen(case: Case, inquiry: Inquiry, named: list[Removal]) -> Iterator[Note]:
    """Failures that trials showed and that the whole list does not have."""
    for removal in inquiry.repaired:
        yield Note(
            f"With {{0}} a shorter list {_does(removal.turn.bad)}, but it is not blamed: the "
            "whole list passes with it once the culprits are out.",
            (1 << removal.turn.patch,),
        )
    explained = [removal.turn.bad for removal in inquiry.removals + inquiry.repaired]
    if inquiry.repair:
        bad, good = inquiry.repair
        explained.append(bad)
        yield Note(
            f"The list up to {{0}} {_does(bad)}, but up to {{1}} it passes: a later patch repairs "
            "an earlier one.",
            (_last(bad), _last(good)),
        )
    whole = case.evidence.of(case.whole)
    for _, seen in sorted(case.line(case.whole).marks.items()):
        if whole and seen.bad and not any(map(seen.fails_like, [whole, *explained])):
            explained.append(seen)
            yield Note(
                f"The list up to {{0}} {_does(seen)}. That is not the failure of the whole list, "
                "and no patch is blamed for it.",
                (_last(seen),),
            )
