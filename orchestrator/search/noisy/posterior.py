"""Where along a chain the failure rate steps up, with every unknown rate summed out.

It is a hidden Markov model that walks the chain from cut to cut. Its state is a rate and a
phase: before any culprit, in a stretch that a later patch repairs, or after a culprit. Any
number of culprits may each raise the rate. A model with only one would put its step between
two real ones, on an innocent patch.

Patches between two neighbouring cuts that were tried are alike in the evidence, so the work
grows with the trials and not with the patches.
"""

from collections.abc import Sequence

import numpy as np

from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.noisy.evidence import Chain, Kind, Tally
from ksect.orchestrator.search.noisy.priors import (
    FURTHER_CULPRIT_ODDS,
    JUMPS,
    LIKENESS,
    RATES,
    REPAIRED_ODDS,
    Floats,
    Prior,
)

LIKELY = 0.5

_LEVELS = len(RATES)
# A state is a phase and a rate. In a repaired stretch that rate is the one to return to, while
# the stretch itself fails at one of two rates: sometimes or always.
_REPAIRED_LEVELS = int(RATES.searchsorted(0.5)), _LEVELS - 1
_STATES = 4 * _LEVELS
_BEFORE, _AFTER = slice(0, _LEVELS), slice(_LEVELS, 2 * _LEVELS)
_REPAIRED = slice(2 * _LEVELS, _STATES)
_LEVEL_OF_STATE = np.r_[:_LEVELS, :_LEVELS, np.repeat(_REPAIRED_LEVELS, _LEVELS)]
_LOG_CHANCES = np.log([RATES, 1 - RATES])
MOST_OF_A_HOLE = 30  # trials that count in full: what they say is only nearly in the model
_TINY = 1e-90  # keeps products above zero when hundreds of outcomes contradict the model


def _moves(prior: Prior) -> Floats:
    """The weight of each change of state, were the whole chain one stretch."""
    moves = np.zeros((_STATES, _STATES))
    moves[_BEFORE, _AFTER] = prior.first_jump
    moves[_AFTER, _AFTER] = FURTHER_CULPRIT_ODDS * JUMPS
    rises = np.hstack([np.diag(JUMPS[:, level] > 0) for level in _REPAIRED_LEVELS])
    moves[_BEFORE, _REPAIRED] = REPAIRED_ODDS * rises
    moves[_REPAIRED, _BEFORE] = rises.T
    return moves


# `[a, b, level]` is 1 when a step from rate `a` to rate `b` is the one that reaches `level`.
_level = np.arange(_LEVELS)
_CROSSES = (_level[:, None, None] < _level) & (_level <= _level[None, :, None])


class Posterior:
    """Stretch `i` holds the patches between `cuts[i]` and `cuts[i + 1]`."""

    def __init__(self, chain: Chain, kind: Kind, prior: Prior) -> None:
        self.chain = chain
        self.kind = kind
        top = chain.at(chain.length)
        self.top_is_lost = top.is_blocked(kind) and not top.retries()
        told = (cut for cut, tally in chain.tallies.items() if tally.tells_of(kind))
        self.cuts = np.array(sorted({0, chain.length, *told}))
        self.widths = np.diff(self.cuts)
        moves = (self.widths / max(1, chain.length))[:, None, None] * _moves(prior)
        of_rate = _likelihoods([chain.at(cut) for cut in self.cuts.tolist()], kind)
        if self.top_is_lost:
            moves[-1:, _REPAIRED] = 0  # a repair that no trial can show is not believed in
        self._weigh_holes(of_rate[-1], moves, prior)
        of_state = of_rate[:, _LEVEL_OF_STATE]
        forward, backward = _walk(of_state, moves, prior)

        left, right = forward[:-1], backward[1:]
        totals = ((left + np.einsum("ia,iab->ib", left, moves)) * right).sum(axis=1)
        left = left / totals[:, None]
        rises = sum(left[:, phase, None] * moves[:, phase, _AFTER] for phase in (_BEFORE, _AFTER))
        # `[i, a, b]` is the chance of a step in stretch `i` from rate `a` to rate `b`.
        self._jumps: Floats = rises * right[:, None, _AFTER]
        self.steps: Floats = self._jumps.sum(axis=(1, 2))
        self.repaired: Floats = np.einsum(
            "ia,iab,ib->i", left[:, _BEFORE], moves[:, _BEFORE, _REPAIRED], right[:, _REPAIRED]
        )

        start = (prior.with_step + _TINY) * backward[0, _BEFORE]
        self.start_rates: Floats = start / start.sum()
        end = forward[-1] * _endings(prior)
        self._flat_rates: Floats = end[_BEFORE] / end.sum()
        self.flat = float(self._flat_rates.sum())  # the chance that there is no step at all
        self._caution = prior.caution

    def _weigh_holes(self, of_top: Floats, moves: Floats, prior: Prior) -> None:
        """The top without an innocent patch fails like the top. Without a culprit, it fails as
        the chain did before that culprit, unless there is another.

        So the trials that show the rest of the list to pass also confirm the culprit. Both arrays
        are changed in place.
        """
        for cut, tally in self.chain.holes.items():
            stretch = int(self.cuts.searchsorted(cut))
            if self.cuts[stretch] != cut or self.widths[stretch] != 1:
                continue
            hole = _likelihoods([tally], self.kind)[0]
            hole **= min(1, MOST_OF_A_HOLE / max(1, tally.verdicts))
            without = hole + FURTHER_CULPRIT_ODDS * prior.first_jump @ hole
            without /= 1 + FURTHER_CULPRIT_ODDS
            of_top *= hole
            # A step here takes that factor back, for the top's rate. Later steps may raise that
            # rate, so it takes back the most it could be, and never gains by them.
            as_top = np.maximum.accumulate(hole[::-1])[::-1]
            moves[stretch, :, _AFTER] *= np.tile(without, _STATES // _LEVELS)[:, None] / as_top

    def bounds(self, stretch: int) -> tuple[int, int]:
        return int(self.cuts[stretch]), int(self.cuts[stretch + 1])

    def doubt(self, stretch: int) -> float:
        """The chance that no patch in the stretch brings a failure, or that the top has none."""
        elsewhere = 1 - float(self.steps[stretch] + self.repaired[stretch])
        return min(1.0, max(0.0, elsewhere) + self.doubt_of_any_step)

    @property
    def doubt_of_any_step(self) -> float:
        return self.flat * self._caution / (1 + self.flat * (self._caution - 1))

    def flat_rate(self) -> float:
        return float(self._flat_rates @ RATES / self._flat_rates.sum())

    def rates_around(self, stretch: int | None = None) -> tuple[Floats, Floats]:
        """The chance of each rate just before and just after a step, in `stretch` or anywhere."""
        jumps = self._jumps.sum(axis=0) if stretch is None else self._jumps[stretch]
        jumps = jumps / jumps.sum()
        return jumps.sum(axis=1), jumps.sum(axis=0)

    def telling_ends(self, running: Sequence[int], count: int) -> list[int]:
        """The trials of the chain's two ends that do most to show whether there is a step."""
        seen = len(self.widths) - self.top_is_lost  # stretches
        ends = 0, int(self.cuts[seen])
        # `[r, a, b]` weighs no step, at rate `r`, against a step from rate `a` to rate `b`.
        rivals = np.sqrt(self._flat_rates[:, None, None] * self._jumps[:seen].sum(axis=0))
        likeness = LIKENESS[:, :, None], LIKENESS[:, None, :]
        for end, alike in zip(ends, likeness, strict=True):
            rivals *= alike ** running.count(end)
        chosen = []
        for _ in range(count):
            side = int((rivals * likeness[1]).sum() <= (rivals * likeness[0]).sum())
            chosen.append(ends[side])
            rivals *= likeness[side]
        return chosen

    def crossing(self) -> tuple[Floats, float]:
        """The question that trials should settle, and how alike one trial looks on its two sides.

        However many steps there are, a rising rate reaches a given level in just one place:
        before the chain, in one of its stretches, or never. This gives the chance of each, for
        the level whose place is best known.
        """
        inside = np.tensordot(self._jumps, _CROSSES.astype(float), 2)
        level = int(np.argmax((inside**2 / self.widths[:, None]).sum(axis=0)))
        jumps = self._jumps.sum(axis=0)
        crossing = jumps * _CROSSES[:, :, level]
        before, never = self._flat_rates[level:].sum(), self._flat_rates[:level].sum()
        # Steps wholly above or below the level are as far from crossing it as no step is.
        others = max(0.0, 1 - self.flat - crossing.sum())
        above, below = jumps[level:].sum(), jumps[:, :level].sum()
        before += others * above / (above + below + _TINY)
        never += others * below / (above + below + _TINY)
        likeness = float((crossing * LIKENESS).sum() / (crossing.sum() + _TINY))
        return np.concatenate([[before], inside[:, level], [never]]), likeness

    def credible(self, confidence: float) -> Subset:
        """The fewest patches that hold a culprit with this confidence, if there is one."""
        if not self.chain.length:
            return 0
        places = self.crossing()[0][1:-1]
        order = np.argsort(-places / self.widths, kind="stable")
        count = int(np.cumsum(places[order]).searchsorted(confidence * places.sum())) + 1
        return sum(self.chain.between(*self.bounds(stretch)) for stretch in order[:count])


def _endings(prior: Prior) -> Floats:
    """The walk starts with the prior for a step; one that ends without any is weighed anew."""
    flat = prior.without_step / (prior.with_step + _TINY)
    return np.concatenate([flat, np.ones(_LEVELS), np.zeros(2 * _LEVELS)])


def _likelihoods(tallies: list[Tally], kind: Kind) -> Floats:
    """For each tally and rate, how likely its outcomes are, against the likeliest rate."""
    logs = np.array([tally.counts(kind) for tally in tallies]) @ _LOG_CHANCES
    likelihoods: Floats = np.exp(logs - logs.max(axis=1, keepdims=True)) + _TINY
    return likelihoods


def _walk(likelihoods: Floats, moves: Floats, prior: Prior) -> tuple[Floats, Floats]:
    """Each state's weight at each cut, by the outcomes up to it, and by those from it on."""
    forward, backward = likelihoods.copy(), likelihoods.copy()
    forward[0] *= np.concatenate([prior.with_step + _TINY, np.zeros(_STATES - _LEVELS)])
    backward[-1] *= _endings(prior)
    for weights, changes in (forward, moves), (backward[::-1], moves[::-1].swapaxes(1, 2)):
        weights[0] /= weights[0].sum()
        for here, there, change in zip(weights[:-1], weights[1:], changes, strict=True):
            there *= here + here @ change
            there /= there.sum()
    return forward + _TINY**1.5, backward + _TINY**1.5
