"""Where along a chain the failure rate steps up, with every unknown rate summed out.

It is a hidden Markov model that walks the chain from cut to cut. Its state is a rate and a
phase: before any culprit, in a stretch that a later patch repairs, or after a culprit. Any
number of culprits may each raise the rate. A model with only one would put its step between
two real ones, on an innocent patch.

Patches between two neighbouring cuts that were tried are alike in the evidence, so the work
grows with the trials and not with the patches.
"""

import numpy as np

from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.flaky.evidence import Chain, Kind
from ksect.orchestrator.search.flaky.priors import (
    FURTHER_CULPRIT_ODDS,
    JUMPS,
    LIKENESS,
    RATES,
    REPAIRED_ODDS,
    Floats,
    Prior,
)

_LEVELS = len(RATES)
_BEFORE, _REPAIRED, _AFTER = (slice(i * _LEVELS, (i + 1) * _LEVELS) for i in range(3))
_LOG_CHANCES = np.log([RATES, 1 - RATES])
_TINY = 1e-90  # keeps products above zero when hundreds of outcomes contradict the model


def _moves() -> Floats:
    """The weight of each change of state, were the whole chain one stretch."""
    moves = np.zeros((3 * _LEVELS, 3 * _LEVELS))
    moves[_BEFORE, _AFTER] = JUMPS
    moves[_AFTER, _AFTER] = FURTHER_CULPRIT_ODDS * JUMPS
    moves[_BEFORE, _REPAIRED] = REPAIRED_ODDS * np.eye(_LEVELS)
    moves[_REPAIRED, _BEFORE] = np.eye(_LEVELS)
    return moves


_MOVES = _moves()

# `[a, b, level]` is 1 when a step from rate `a` to rate `b` is the one that reaches `level`.
_level = np.arange(_LEVELS)
_CROSSES = (_level[:, None, None] < _level) & (_level <= _level[None, :, None])


class Posterior:
    """Stretch `i` holds the patches between `cuts[i]` and `cuts[i + 1]`."""

    def __init__(self, chain: Chain, kind: Kind, prior: Prior) -> None:
        self.chain = chain
        self.kind = kind
        told = (cut for cut, tally in chain.tallies.items() if tally.tells_of(kind))
        self.cuts = np.array(sorted({0, chain.length, *told}))
        self.widths = np.diff(self.cuts)
        shares = self.widths / max(1, chain.length)
        forward, backward = _walk(self._likelihoods(), shares, prior)

        left, right = forward[:-1], backward[1:]
        totals = ((left + shares[:, None] * (left @ _MOVES)) * right).sum(axis=1)
        left = left * (shares / totals)[:, None]
        may_step = left[:, _BEFORE] + FURTHER_CULPRIT_ODDS * left[:, _AFTER]
        # `[i, a, b]` is the chance of a step in stretch `i` from rate `a` to rate `b`.
        self._jumps: Floats = may_step[:, :, None] * JUMPS * right[:, None, _AFTER]
        self.steps: Floats = self._jumps.sum(axis=(1, 2))
        self.repaired: Floats = REPAIRED_ODDS * (left[:, _BEFORE] * right[:, _REPAIRED]).sum(axis=1)

        end = forward[-1] * _endings(prior)
        self._flat_rates: Floats = end[_BEFORE] / end.sum()
        self.flat = float(self._flat_rates.sum())  # the chance that there is no step at all

    def _likelihoods(self) -> Floats:
        tallies = map(self.chain.at, self.cuts.tolist())
        logs = np.array([(t.bad.get(self.kind, 0), t.good) for t in tallies]) @ _LOG_CHANCES
        of_rate = np.exp(logs - logs.max(axis=1, keepdims=True)) + _TINY
        return np.hstack([of_rate, of_rate @ JUMPS.T, of_rate])

    def bounds(self, stretch: int) -> tuple[int, int]:
        return int(self.cuts[stretch]), int(self.cuts[stretch + 1])

    def doubt(self, stretch: int) -> float:
        """The chance that no patch in the stretch brings the failure."""
        return max(0.0, 1 - float(self.steps[stretch] + self.repaired[stretch]))

    def flat_rate(self) -> float:
        return float(self._flat_rates @ RATES / self._flat_rates.sum())

    def rates_around(self, stretch: int | None = None) -> tuple[Floats, Floats]:
        """The chance of each rate just before and just after a step, in `stretch` or anywhere."""
        jumps = self._jumps.sum(axis=0) if stretch is None else self._jumps[stretch]
        jumps = jumps / jumps.sum()
        return jumps.sum(axis=1), jumps.sum(axis=0)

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
    return np.concatenate([flat, np.zeros(_LEVELS), np.ones(_LEVELS)])


def _walk(likelihoods: Floats, shares: Floats, prior: Prior) -> tuple[Floats, Floats]:
    """Each state's weight at each cut, by the outcomes up to it, and by those from it on."""
    forward, backward = likelihoods.copy(), likelihoods.copy()
    forward[0] *= np.concatenate([prior.with_step + _TINY, np.zeros(2 * _LEVELS)])
    backward[-1] *= _endings(prior)
    for weights, steps, moves in (
        (forward, shares, _MOVES),
        (backward[::-1], shares[::-1], _MOVES.T),
    ):
        weights[0] /= weights[0].sum()
        for here, there, share in zip(weights, weights[1:], steps.tolist(), strict=False):
            there *= here + share * (here @ moves)
            there /= there.sum()
    return forward + _TINY, backward + _TINY
