"""What is believed before the first trial: how often sets fail, and how many patches matter."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The failure rates that a subset may have. Neither end is certain, so that one stray outcome
# never rules out the truth.
RATES = np.array([0.002, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.998])
_BASELINE_RATES = np.array([30, 16, 26, 13, 6, 3, 2, 1, 0.5, 0.5, 0.5, 1.5]) / 100

# Odds against no such patch, for a whole chain.
_FIRST_CULPRIT_ODDS = 9.0
FURTHER_CULPRIT_ODDS = 0.25
_PARTNER_ODDS = 0.05
REPAIRED_ODDS = 0.02

_ALWAYS_FAILS_WEIGHT = 5.0  # against 1 for any other rate that a culprit may bring
_PLAIN_RISE = 0.45  # a rise in arcsin(sqrt(rate)), as from 10% to 50%; smaller ones are rarer

# How alike one trial at each of two rates looks, from 0 to 1: the Bhattacharyya coefficient.
_ANGLES = np.arcsin(np.sqrt(RATES))
_RISES = _ANGLES[None, :] - _ANGLES[:, None]
LIKENESS = np.cos(_RISES)


def _jumps(plain_rise: float, steepness: int) -> Floats:
    """`[a, b]` is the chance that a culprit takes the rate from `RATES[a]` to `RATES[b]`."""
    weights: Floats = np.clip(_RISES / plain_rise, 0, 1) ** steepness
    weights[:, -1] *= _ALWAYS_FAILS_WEIGHT
    # A row with only slight rises left sums to less than 1: such culprits cannot be seen.
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return weights


JUMPS = _jumps(_PLAIN_RISE, 4)


@dataclass(frozen=True)
class Prior:
    with_step: Floats  # weights for the rate at the start of a chain that has a step
    without_step: Floats  # and of one that has none
    first_jump: Floats


FIRST_CULPRIT = Prior(_FIRST_CULPRIT_ODDS * _BASELINE_RATES, _BASELINE_RATES, JUMPS)


def further_prior(found: Iterable[tuple[Floats, Floats]]) -> Prior:
    """A faint culprit takes many trials to rule out, so one is expected only after another."""
    rises = [float((bad - good) @ _ANGLES) for good, bad in found]
    jumps = _jumps(min([_PLAIN_RISE, *rises]), 8)
    return Prior(FURTHER_CULPRIT_ODDS * _BASELINE_RATES, _BASELINE_RATES, jumps)


def partner_prior(good: Floats, bad: Floats) -> Prior:
    """A chain that starts with a culprit fails from the start, unless a partner is missing."""
    return Prior(_PARTNER_ODDS * good, bad, JUMPS)
