"""Where along a chain the failure rate changes: a hidden Markov model, solved by forward-backward.

Its steps i = 0..n are the chain's ends and the cuts that were tried and are not blocked. The
patches between two steps are alike in the evidence, so the work grows with the trials only. The
hidden state is a rate and a phase: before any culprit, after one, or in a failure that a later
patch repairs. Any number of culprits may raise the rate: a model with just one would put its
change between two real ones, on an innocent patch. Up to constant factors, in numpy's notation:

    emission[i, s] = rate(s) ** failures(i) * (1 - rate(s)) ** passes(i)
    transition[i]  = width(i) / chain length * weights     (staying in a state has weight 1)
    forward[0]     = emission[0] * initial
    forward[i + 1] = emission[i + 1] * (forward[i] @ (I + transition[i]))
    backward[n]    = emission[n] * final
    backward[i]    = emission[i] * ((I + transition[i]) @ backward[i + 1])

    P(s -> t in interval i) = forward[i, s] * transition[i, s, t] * backward[i + 1, t] / total[i]
    total[i]                = forward[i] @ (I + transition[i]) @ backward[i + 1]
    P(no change)            = the share of forward[n] * final that is in the phase "before"

Unlike the textbook's, `backward[i]` includes its own emission, and transitions are odds, whose
rows do not sum to 1. Failures are those of one kind, as `NoisyObservation.counts` gives them.
`_weigh_leave_one_out` adjusts the emission and the transitions for trials beside the chain.
"""

from collections.abc import Sequence

import numpy as np

from ksect.jobs.subsets import Subset
from ksect.orchestrator.search.noisy import priors
from ksect.orchestrator.search.noisy.evidence import FailureKind, NoisyChain, NoisyObservation
from ksect.orchestrator.search.noisy.priors import BHATTACHARYYA, RATES, Floats, Prior

LIKELY = 0.5
MOST_LEAVE_ONE_OUT = 30  # trials that count in full, since the model only approximates them

_LEVELS = len(RATES)
_STATES = 4 * _LEVELS
_BEFORE, _AFTER = slice(0, _LEVELS), slice(_LEVELS, 2 * _LEVELS)
# These states emit at one of the two `REPAIRED_LEVELS`, and remember the rate to return to.
_REPAIRED = slice(2 * _LEVELS, _STATES)
_LEVEL_OF_STATE = np.r_[:_LEVELS, :_LEVELS, np.repeat(priors.REPAIRED_LEVELS, _LEVELS)]
_LOG_CHANCES = np.log([RATES, 1 - RATES])
_TINY = 1e-90  # keeps products above zero when hundreds of outcomes contradict the model

# `[a, b, level]` is 1 when a change from level `a` to level `b` is the one that reaches `level`.
_level = np.arange(_LEVELS)
_CROSSES = (_level[:, None, None] < _level) & (_level <= _level[None, :, None])


class Posterior:
    """Interval `i` holds the patches between `cuts[i]` and `cuts[i + 1]`."""

    def __init__(self, chain: NoisyChain, kind: FailureKind, prior: Prior) -> None:
        self.chain = chain
        self.kind = kind
        top = chain.at(chain.length)
        self.top_stays_blocked = top.is_blocked(kind) and not top.retries()
        tried = (cut for cut, observed in chain.observations.items() if observed.tells_of(kind))
        self.cuts = np.array(sorted({0, chain.length, *tried}))
        self.widths = np.diff(self.cuts)
        transition = (self.widths / max(1, chain.length))[:, None, None] * _weights(prior)
        if self.top_stays_blocked:
            transition[-1:, _REPAIRED] = 0  # a repair that no trial can show is not believed in
        emission = _emission([chain.at(cut) for cut in self.cuts.tolist()], kind)
        self._weigh_leave_one_out(emission[-1], transition, prior)
        initial = np.concatenate([prior.with_change + _TINY, np.zeros(_STATES - _LEVELS)])
        # A path that ends without a change swaps `initial` for its own prior. One that ends in a
        # failure still to be repaired is impossible.
        swap = prior.no_change / initial[_BEFORE]
        final = np.concatenate([swap, np.ones(_LEVELS), np.zeros(2 * _LEVELS)])
        by_state = emission[:, _LEVEL_OF_STATE]
        forward, backward = _forward_backward(initial, by_state, transition, final)

        source, target = forward[:-1], backward[1:]
        total = ((source + np.einsum("is,ist->it", source, transition)) * target).sum(axis=1)
        source = source / total[:, None]
        rises = sum(source[:, s, None] * transition[:, s, _AFTER] for s in (_BEFORE, _AFTER))
        # `[i, a, b]` is the chance of a change in interval `i` from level `a` to level `b`.
        self._changes: Floats = rises * target[:, None, _AFTER]
        self.p_change: Floats = self._changes.sum(axis=(1, 2))
        to_repaired = source[:, _BEFORE], transition[:, _BEFORE, _REPAIRED], target[:, _REPAIRED]
        self._p_repaired: Floats = np.einsum("is,ist,it->i", *to_repaired)

        start, end = initial[_BEFORE] * backward[0, _BEFORE], forward[-1] * final
        self.start_rates: Floats = start / start.sum()
        self._unchanged: Floats = end[_BEFORE] / end.sum()  # the chance of no change, by level
        self.p_no_change = float(self._unchanged.sum())
        # The same, with its odds multiplied by the caution that naming a patch calls for.
        p, caution = self.p_no_change, prior.caution
        self.p_no_change_for_naming = p * caution / (1 + p * (caution - 1))

    def _weigh_leave_one_out(self, top_emission: Floats, transition: Floats, prior: Prior) -> None:
        """Let trials of the rest of the list confirm a culprit. Both arrays change in place.

        The top without an innocent patch fails at the top's rate. Without a culprit, it fails at
        the rate before that culprit, unless there is a further one.
        """
        for cut, observed in self.chain.leave_one_out.items():
            interval = int(self.cuts.searchsorted(cut))
            if self.cuts[interval] != cut or self.widths[interval] != 1:
                continue
            emission = _emission([observed], self.kind)[0]
            emission **= min(1, MOST_LEAVE_ONE_OUT / max(1, observed.verdicts))
            if_culprit = emission + priors.FURTHER_CULPRIT_ODDS * prior.first_change @ emission
            if_culprit /= 1 + priors.FURTHER_CULPRIT_ODDS
            top_emission *= emission
            # A path that changes here must get `if_culprit` in place of that factor. Its rate at
            # the top is the new rate or higher, so dividing by the largest factor of those rates
            # never overstates the path.
            largest = np.maximum.accumulate(emission[::-1])[::-1]
            transition[interval, :, _AFTER] *= np.resize(if_culprit, _STATES)[:, None] / largest

    def bounds(self, interval: int) -> tuple[int, int]:
        return int(self.cuts[interval]), int(self.cuts[interval + 1])

    def p_error(self, interval: int) -> float:
        """The chance that no patch in the interval brings a failure, or that the top has none."""
        elsewhere = 1 - float(self.p_change[interval] + self._p_repaired[interval])
        return min(1.0, max(0.0, elsewhere) + self.p_no_change_for_naming)

    def rate_if_no_change(self) -> float:
        return float(self._unchanged @ RATES / self._unchanged.sum())

    def rates_around(self, interval: int | None = None) -> tuple[Floats, Floats]:
        """The chance of each rate just before and after a change, in `interval` or anywhere."""
        changes = self._changes.sum(axis=0) if interval is None else self._changes[interval]
        changes = changes / changes.sum()
        return changes.sum(axis=1), changes.sum(axis=0)

    def choose_ends(self, running: Sequence[int], count: int) -> list[int]:
        """The trials of the chain's two ends that do most to show whether there is a change."""
        usable = len(self.widths) - self.top_stays_blocked  # intervals
        ends = 0, int(self.cuts[usable])
        confusion = np.sqrt(self._unchanged[:, None, None] * self._changes[:usable].sum(axis=0))
        overlap = BHATTACHARYYA[:, :, None], BHATTACHARYYA[:, None, :]
        for end, at_end in zip(ends, overlap, strict=True):
            confusion *= at_end ** running.count(end)
        chosen = []
        # Invariant: `confusion[r, a, b]` bounds the chance of mistaking no change at level `r`
        # for a change from `a` to `b`, once the running and the chosen trials are in.
        for _ in range(count):
            side = int((confusion * overlap[1]).sum() <= (confusion * overlap[0]).sum())
            chosen.append(ends[side])
            confusion *= overlap[side]
        return chosen

    def crossing(self) -> tuple[Floats, float]:
        """Where the rate crosses a level, and the overlap of one trial on the two sides of that.

        However many changes there are, a rising rate reaches a given level in just one place:
        before the chain, in one of its intervals, or never. This gives the chance of each, for
        the level whose place is best known.
        """
        inside = np.tensordot(self._changes, _CROSSES.astype(float), 2)
        level = int(np.argmax((inside**2 / self.widths[:, None]).sum(axis=0)))
        changes = self._changes.sum(axis=0)
        crossing = changes * _CROSSES[:, :, level]
        before, never = self._unchanged[level:].sum(), self._unchanged[:level].sum()
        # A change that is wholly above or below the level does not cross it either.
        others = max(0.0, 1 - self.p_no_change - crossing.sum())
        above, below = changes[level:].sum(), changes[:, :level].sum()
        before += others * above / (above + below + _TINY)
        never += others * below / (above + below + _TINY)
        overlap = float((crossing * BHATTACHARYYA).sum() / (crossing.sum() + _TINY))
        return np.concatenate([[before], inside[:, level], [never]]), overlap

    def credible(self, confidence: float) -> Subset:
        """The fewest patches that hold a culprit with this confidence, if there is one."""
        if not self.chain.length:
            return 0
        places = self.crossing()[0][1:-1]
        order = np.argsort(-places / self.widths, kind="stable")
        count = int(np.cumsum(places[order]).searchsorted(confidence * places.sum())) + 1
        return sum(self.chain.between(*self.bounds(interval)) for interval in order[:count])


def _weights(prior: Prior) -> Floats:
    """The transition of an interval that spans the whole chain."""
    weights = np.zeros((_STATES, _STATES))
    weights[_BEFORE, _AFTER] = prior.first_change
    weights[_AFTER, _AFTER] = priors.FURTHER_CULPRIT_ODDS * priors.CHANGES
    rises = np.hstack([np.diag(priors.CHANGES[:, level] > 0) for level in priors.REPAIRED_LEVELS])
    weights[_BEFORE, _REPAIRED] = priors.REPAIRED_ODDS * rises
    weights[_REPAIRED, _BEFORE] = rises.T
    return weights


def _emission(observations: list[NoisyObservation], kind: FailureKind) -> Floats:
    """`[i, level]` is the likelihood of observation `i`, over that at its likeliest level."""
    logs = np.array([observed.counts(kind) for observed in observations]) @ _LOG_CHANCES
    emission: Floats = np.exp(logs - logs.max(axis=1, keepdims=True)) + _TINY
    return emission


def _forward_backward(
    initial: Floats, emission: Floats, transition: Floats, final: Floats
) -> tuple[Floats, Floats]:
    forward, backward = emission.copy(), emission.copy()
    forward[0] *= initial
    backward[-1] *= final
    # The backward pass is the forward pass on the reversed chain.
    for rows, matrices in (forward, transition), (backward[::-1], transition[::-1].swapaxes(1, 2)):
        rows[0] /= rows[0].sum()
        # Invariant: `here` is finished and sums to 1, and `there` holds only its emission.
        for here, there, matrix in zip(rows[:-1], rows[1:], matrices, strict=True):
            there *= here + here @ matrix
            there /= there.sum()
    return forward + _TINY**1.5, backward + _TINY**1.5
