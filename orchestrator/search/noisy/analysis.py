"""From the evidence to the likeliest story of the failure, and the questions it leaves open.

The story is told anew after every outcome, so nothing is ever committed to. It runs ahead of
certainty: once a culprit is likely, the list without it is already looked at.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from ksect.jobs.subsets import Subset, prefix
from ksect.orchestrator.search.dependencies import Dependencies
from ksect.orchestrator.search.noisy.blocked import first_skipped, hidden_stretch, last_blocked
from ksect.orchestrator.search.noisy.evidence import Chain, Evidence, Kind
from ksect.orchestrator.search.noisy.hypothesis import Question
from ksect.orchestrator.search.noisy.posterior import LIKELY, MOST_OF_A_HOLE, Posterior
from ksect.orchestrator.search.noisy.priors import (
    FIRST_CULPRIT,
    Floats,
    Prior,
    further_prior,
    partner_prior,
)
from ksect.orchestrator.search.protocol import Problem, Purpose

_WORTH_A_HUNT = 0.05  # the most doubt in a patch for which partners are sought
_TRIALS_TO_RULE_OUT = 4  # of a list, before saying that it lacks some failure


@dataclass
class Culprit:
    patch: int  # of several that fail only together, the last
    kind: Kind
    good: Subset
    bad: Subset
    rates: tuple[Floats, Floats]  # the chance of each failure rate, without and with it
    claims: list[Question]
    partners: Subset = 0
    needs: Subset = 0
    maybe_partners: Subset = 0  # it passes alone, and one of these is what it fails with
    repaired: bool = False  # the rest of the list passes with it


@dataclass
class Inquiry:
    problem: Problem
    evidence: Evidence
    dependencies: Dependencies
    questions: list[Question] = field(default_factory=list)  # most pressing first
    culprits: list[Culprit] = field(default_factory=list)
    removed: Subset = 0  # the culprits and what depends on them
    posteriors: list[Posterior] = field(default_factory=list)  # one for each list searched
    rest_passes: Question | None = None  # the claim that the list without `removed` has no culprit
    hidden: Subset = 0  # patches among which trials cannot tell, and one is likely to blame
    baseline_fails: bool = False

    def __post_init__(self) -> None:
        self._check_baseline()
        while self._find_next_culprit() and self.problem.find == "all":
            pass
        if self.baseline_fails:
            return
        if self.problem.find == "all":
            harmful = self.removed
            if self.rest_passes:
                for culprit in self.culprits[:-1]:
                    self._put_back(culprit)
            for culprit in self.culprits:
                if not culprit.repaired:
                    self._find_partners(culprit, ~harmful)
        elif self.culprits:
            self._note_whether_rest_passes()

    @property
    def doubt(self) -> float:
        """No less than the chance that some part of the story is wrong."""
        return sum(question.doubt for question in self.questions)

    @property
    def tolerance(self) -> float:
        return 1 - self.problem.confidence

    def _without(self, patches: Subset) -> Chain:
        return self.evidence.chain(0, prefix(self.problem.size) & ~patches)

    def _prior(self) -> Prior:
        if not self.removed:
            return FIRST_CULPRIT
        return further_prior(culprit.rates for culprit in self.culprits)

    def _check_baseline(self) -> None:
        seen = self.evidence.of(0)
        if seen.good:
            lacking = self.problem.baseline_trials - seen.good
        elif seen.skipped and not seen.bad:
            lacking = seen.retries()
        else:
            # Even a baseline that fails every other time would have passed by then.
            enough = math.ceil(-math.log2(max(self.tolerance, 1e-9))) + 1
            tried = seen.verdicts + seen.skipped
            lacking = min(enough - tried, max(self.problem.baseline_trials, 2 * tried))
        self.baseline_fails = not seen.good and lacking <= 0
        if lacking > 0:
            self.questions.append(Question(self._without(0), "baseline", 0, musts=[0] * lacking))

    def _find_next_culprit(self) -> bool:
        """Search the list without `removed`. Say whether that gave one more patch to remove."""
        prior = self._prior()
        aside = 0  # patches whose other failure hides this one, left out while it is sought
        masked: list[Question] = []  # the claims that a culprit is hidden there
        while True:
            chain = self._without(self.removed | aside)
            if self._skips_for_want_of_patches(chain):
                edge = first_skipped(chain)
                if isinstance(edge, Question):
                    self.questions.append(edge)
                    return False
                if aside:
                    aside |= self.dependencies.with_dependents(1 << edge)
                else:
                    self.removed |= self.dependencies.with_dependents(1 << edge)
                continue

            kind = self.posteriors[-1].kind if aside else chain.main_kind()
            posterior = Posterior(chain, kind, prior)
            self.posteriors.append(posterior)
            if self.baseline_fails:
                return False
            if (stretch := self._likely_step(posterior)) is not None:
                self.hidden = 0
                self._blame(posterior, stretch)
                return True
            if hidden := hidden_stretch(posterior):
                self.hidden = self.hidden or hidden.patches
                if hidden.masking_patch is None:
                    self.questions.append(hidden.question)
                    return False
                masked.append(hidden.question)
                aside |= self.dependencies.with_dependents(1 << hidden.masking_patch)
                continue

            flat = self._no_step(posterior, "remove" if self.removed else "whole")
            self.questions += [flat, *masked[:1]]
            if not aside:
                self.rest_passes = flat
            return False

    def _skips_for_want_of_patches(self, chain: Chain) -> bool:
        top = chain.at(chain.length)
        whole = self.evidence.of(prefix(self.problem.size))
        return bool(chain.length and top.skipped and not top.verdicts and whole.verdicts)

    def _likely_step(self, posterior: Posterior) -> int | None:
        """The stretch of the one patch that is likely to raise the rate; of several, the first."""
        chances = posterior.steps * (posterior.widths == 1)
        if posterior.chain.at(posterior.chain.length).is_blocked(posterior.kind):
            chances[-1:] = 0  # it could never be seen to fail
        if not chances.size or chances.max() < LIKELY:
            return None
        sure = min(chances.max(), 1 - 2 * self.tolerance)
        return int(np.argmax(chances >= max(sure, LIKELY)))

    def _step(self, posterior: Posterior, stretch: int) -> Question:
        """The claim that the stretch's one patch is to blame, with a pass and a failure to show."""
        chain, (low, high) = posterior.chain, posterior.bounds(stretch)
        musts = [] if chain.at(low).good else [low]
        if posterior.kind not in chain.at(high).bad:
            musts.append(high)
        doubt = posterior.doubt(stretch)
        return Question(chain, "confirm", doubt, posterior, musts, deciding=(low, high))

    def _no_step(self, posterior: Posterior, purpose: Purpose) -> Question:
        chain = posterior.chain
        top = chain.at(chain.length)
        musts = [] if top.tells_of(posterior.kind) or posterior.top_is_lost else [chain.length]
        doubt = max(0.0, 1 - posterior.flat)
        return Question(chain, purpose, doubt, posterior, musts, deciding=(chain.length,))

    def _blame(self, posterior: Posterior, stretch: int) -> None:
        chain, (low, high) = posterior.chain, posterior.bounds(stretch)
        claim = self._step(posterior, stretch)
        top = chain.at(chain.length)
        if not top.bad and not top.skipped and chain.length not in claim.musts:
            claim.musts = [*claim.musts, chain.length]  # the failure must be the whole list's
        self.questions.append(claim)
        patch = chain.patch_after(low)
        if self.problem.find == "all" and not claim.musts and _hole_passes(posterior, low):
            claim.stand_ins[low] = chain.top ^ 1 << patch
        if fuller := self._fuller_list_without_failure(posterior, patch, high):
            lacking = _TRIALS_TO_RULE_OUT - fuller.at(fuller.length).verdicts
            self.questions.append(Question(fuller, "confirm", 0, musts=[fuller.length] * lacking))
        else:
            good, bad = chain.subset(low), chain.subset(high)
            rates = posterior.rates_around(stretch)
            self.culprits.append(Culprit(patch, posterior.kind, good, bad, rates, [claim]))
        self.removed |= self.dependencies.with_dependents(1 << patch)

    def _fuller_list_without_failure(
        self, posterior: Posterior, patch: int, cut: int
    ) -> Chain | None:
        """A list searched earlier that got past the point where the patch now always fails.

        If there is one, the patch only misses a culprit that was taken out.
        """
        if posterior.chain.at(cut).good:
            return None
        for chain in (earlier.chain for earlier in self.posteriors[:-1]):
            is_fuller = chain.top >> patch & 1 and chain.top & self.removed
            if is_fuller and chain.at(chain.length).gets_past(posterior.kind):
                return chain
        return None

    def _find_partners(self, culprit: Culprit, among: Subset) -> None:
        """Try the culprit alone. While that passes or cannot run, find the patch it lacks."""
        prior = partner_prior(self.posteriors[-1].start_rates, culprit.rates[1])
        base = self.dependencies.with_needs(1 << culprit.patch)
        below = culprit.patch
        while True:
            pool = prefix(below) & among & ~base
            chain = self.evidence.chain(base, pool)
            culprit.needs = base & ~culprit.partners & ~(1 << culprit.patch)
            if not pool:
                return
            if chain.at(0).is_blocked(culprit.kind):
                edge = last_blocked(chain, culprit.kind)
                if not isinstance(edge, int):
                    if edge:
                        self.questions.append(edge)
                    return
                lacking = edge
            else:
                partner = self._find_partner(culprit, chain, prior)
                if partner is None:
                    return
                lacking = below = partner
            base |= self.dependencies.with_needs(1 << lacking)

    def _find_partner(self, culprit: Culprit, chain: Chain, prior: Prior) -> int | None:
        posterior = Posterior(chain, culprit.kind, prior)
        doubtful = culprit.claims[-1].doubt > max(_WORTH_A_HUNT, self.tolerance)
        if doubtful and posterior.flat < LIKELY:
            return None  # that it passes alone may just mean that it is innocent
        if (stretch := self._likely_step(posterior)) is not None:
            low, high = posterior.bounds(stretch)
            claim = self._step(posterior, stretch)
            self.questions.append(claim)
            culprit.claims.append(claim)
            culprit.good, culprit.bad = chain.subset(low), chain.subset(high)
            culprit.partners |= 1 << chain.patch_after(low)
            return chain.patch_after(low)
        if posterior.flat < LIKELY and (hidden := hidden_stretch(posterior)):
            self.questions.append(hidden.question)
            culprit.maybe_partners = hidden.patches
            return None
        alone = Question(chain, "confirm", max(0.0, 1 - posterior.flat), posterior, deciding=(0,))
        self.questions.append(alone)
        if alone.doubt > LIKELY:
            culprit.maybe_partners = posterior.credible(self.problem.confidence)
        return None

    def _put_back(self, culprit: Culprit) -> None:
        """Would the rest of the list fail with it? If not, a later patch repairs it."""
        group = self.dependencies.with_dependents(1 << culprit.patch)
        for other in self.culprits:
            if other is not culprit and not other.repaired:
                group &= ~self.dependencies.with_dependents(1 << other.patch)
        if not group:
            return
        chain = self.evidence.chain(prefix(self.problem.size) & ~self.removed, group, at_once=True)
        posterior = Posterior(chain, culprit.kind, FIRST_CULPRIT)
        if posterior.top_is_lost:
            return
        claim = self._no_step(posterior, "confirm")
        if posterior.flat < LIKELY:
            claim.doubt = posterior.flat
        elif chain.at(1).good:
            culprit.repaired = True
            self.removed &= ~group
        self.questions.append(claim)

    def _note_whether_rest_passes(self) -> None:
        """With `find: first` no trial is spent on it, but those made may have shown it."""
        chain = self._without(self.removed)
        self.rest_passes = self._no_step(
            Posterior(chain, chain.main_kind(), self._prior()), "remove"
        )


def _hole_passes(posterior: Posterior, cut: int) -> bool:
    """If so, the top without the patch clears the patches on both sides of it at once."""
    hole = posterior.chain.holes.get(cut)
    return bool(hole and 2 * hole.bad.total() < hole.good and hole.verdicts < MOST_OF_A_HOLE)
