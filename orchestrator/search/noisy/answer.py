"""What an inquiry has established so far, and what to say about the rest."""

from ksect.jobs.subsets import Subset, positions, prefix, subset_of
from ksect.orchestrator.search.noisy.analysis import Culprit, Inquiry
from ksect.orchestrator.search.noisy.posterior import LIKELY
from ksect.orchestrator.search.noisy.priors import RATES
from ksect.orchestrator.search.protocol import Answer, Finding, Note, Status

_BROKEN_RATE = 0.4  # with no culprit, a test that fails more often than this is no pass
_MORE_TRIALS = "Resume the run, or raise search.max_trials"


def answer_of(inquiry: Inquiry, finished: bool) -> Answer:
    named, doubt = _confirmed(inquiry)
    rest = inquiry.rest_passes
    rest_doubt = 1.0
    if rest and inquiry.evidence.of(0).good:
        rest_doubt = inquiry.doubt + (0 if inquiry.problem.find == "all" else rest.doubt)
    complete = (
        finished
        and rest_doubt <= inquiry.tolerance
        and len(named) == sum(not culprit.repaired for culprit in inquiry.culprits)
        and bool(inquiry.evidence.of(prefix(inquiry.problem.size) & ~inquiry.removed).good)
    )
    suspects = 0 if complete else suspects_of(inquiry)

    status: Status
    if named:
        status, notes = "found", _notes_on_the_rest(inquiry, finished, complete, suspects)
        confidence = 1 - (rest_doubt if complete else doubt)
    else:
        status, confidence, note = _without_a_name(inquiry, finished, suspects)
        notes = [note]
        complete = False
        suspects = suspects if status == "inconclusive" else 0
    false_failure, false_pass = _rates(inquiry)
    return Answer(
        status,
        tuple(_finding(culprit) for culprit in sorted(named, key=lambda each: each.patch)),
        suspects,
        remove=inquiry.removed if complete else 0,
        complete=complete,
        notes=(*notes, *_notes_on_what_else_was_seen(inquiry, named, complete)),
        confidence=confidence,
        false_failure=false_failure,
        false_pass=false_pass,
    )


def suspects_of(inquiry: Inquiry) -> Subset:
    """Where the next culprit is, with the confidence asked for, if there is one."""
    confidence, named = inquiry.problem.confidence, _confirmed(inquiry)[0]
    for culprit in inquiry.culprits:
        if culprit.repaired or any(culprit is other for other in named):
            continue
        suspects = 1 << culprit.patch | culprit.partners | culprit.maybe_partners
        for claim in culprit.claims:
            if claim.posterior and claim.doubt > inquiry.tolerance:
                suspects |= claim.posterior.credible(confidence)
        return suspects
    if named and inquiry.problem.find == "first":
        return 0
    if inquiry.hidden and inquiry.doubt <= inquiry.tolerance:
        return inquiry.hidden
    posterior = inquiry.posteriors[-1]
    if named and (posterior.flat > LIKELY or posterior.chain.top & inquiry.removed):
        return 0
    return inquiry.hidden | posterior.credible(confidence)


def _confirmed(inquiry: Inquiry) -> tuple[list[Culprit], float]:
    """The culprits that can be named together, and the chance that one of them is wrong."""
    named: list[Culprit] = []
    total = 0.0
    if inquiry.evidence.of(0).good < inquiry.problem.baseline_trials or inquiry.baseline_fails:
        return named, total
    for culprit in inquiry.culprits:
        doubt = sum(claim.doubt for claim in culprit.claims)
        shown = not any(claim.musts for claim in culprit.claims)
        if culprit.repaired or culprit.maybe_partners:
            continue
        if shown and total + doubt <= inquiry.tolerance:
            named.append(culprit)
            total += doubt
    return named, total


def _finding(culprit: Culprit) -> Finding:
    patches, needs = positions(culprit.partners | 1 << culprit.patch), positions(culprit.needs)
    return Finding(tuple(patches), tuple(needs), culprit.kind[0], culprit.good, culprit.bad)


def _without_a_name(
    inquiry: Inquiry, finished: bool, suspects: Subset
) -> tuple[Status, float, Note]:
    baseline, whole = inquiry.evidence.of(0), inquiry.evidence.of(prefix(inquiry.problem.size))
    posterior = inquiry.posteriors[0]
    fix = "Fix the source or the test, and check it with `ksect test`."
    if inquiry.baseline_fails:
        tried = baseline.verdicts + baseline.skipped
        confidence = 1 - 0.5**tried if baseline.bad else 1.0
        text = f"With no patch applied, none of {tried} trials passed. {fix}"
        return "baseline_fails", confidence, Note(text)
    if finished and posterior.flat >= inquiry.problem.confidence and whole.verdicts:
        rate = posterior.flat_rate()
        if rate > _BROKEN_RATE or not whole.good:
            text = f"The test fails about {rate:.0%} of the time even with no patch applied. {fix}"
            return "baseline_fails", posterior.flat, Note(text)
        text = (
            f"The whole list passed {whole.good} of {whole.verdicts} trials, and fails no more "
            "often than with no patch applied. Check that the test covers the failure you seek."
        )
        return "no_failure", posterior.flat, Note(text)
    # Without a name, the confidence is that in the suspects.
    confidence = min(inquiry.problem.confidence, 1 - posterior.flat)
    return "inconclusive", confidence, _why_unfinished(inquiry, finished, suspects)


def _why_unfinished(inquiry: Inquiry, finished: bool, suspects: Subset) -> Note:
    if finished:
        text = (
            "The trials that would tell {0} apart are skipped or fail in another way. "
            "Make those subsets run, or read these patches."
        )
        return Note(text, (suspects,))
    sure = f"{inquiry.problem.confidence * 100:.10g}% sure"
    if not inquiry.evidence.of(0).good:
        return Note(f"The search stopped before it saw the baseline pass. {_MORE_TRIALS}.")
    return Note(f"The search stopped before it was {sure}. {_MORE_TRIALS}, to go on.")


def _notes_on_the_rest(
    inquiry: Inquiry, finished: bool, complete: bool, suspects: Subset
) -> list[Note]:
    if complete:
        return []
    if inquiry.problem.find == "first":
        return [Note("There may be more culprits. Set search.find to all to check the rest.")]
    if finished and not suspects:
        return [Note("The list was not seen to pass without the culprits. Fix them, and rerun.")]
    return [_why_unfinished(inquiry, finished, suspects)]


def _notes_on_what_else_was_seen(
    inquiry: Inquiry, named: list[Culprit], complete: bool
) -> list[Note]:
    notes = []
    dependents = inquiry.removed & ~subset_of(culprit.patch for culprit in inquiry.culprits)
    if complete and dependents:
        notes.append(Note("Also remove what depends on a culprit: {0}.", (dependents,)))
    repaired = subset_of(culprit.patch for culprit in inquiry.culprits if culprit.repaired)
    if complete and repaired:
        text = "Some subsets fail because of {0}, but the list passes with that left in."
        notes.append(Note(text, (repaired,)))

    chain, kinds = inquiry.posteriors[0].chain, {culprit.kind for culprit in inquiry.culprits}
    others = sorted(
        (cut, failure)
        for cut, tally in chain.tallies.items()
        for failure, signature in tally.bad
        if cut and (failure, signature) not in kinds
    )
    if named and others:
        cut, failure = others[0]
        text = f"Some subsets failed in another way, the earliest ({failure}) ending at {{0}}."
        notes.append(Note(text, (1 << chain.patch_after(cut - 1),)))
    return notes


def _rates(inquiry: Inquiry) -> tuple[float, float]:
    """How often a good set fails, and how often one with the first culprit passes."""
    posterior = inquiry.posteriors[0]
    _, bad = inquiry.culprits[0].rates if inquiry.culprits else posterior.rates_around()
    return float(inquiry.posteriors[-1].start_rates @ RATES), float(1 - bad @ RATES)
