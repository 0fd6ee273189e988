"""When to hand free workers their next trials.

Workers that are refilled one by one crowd into an interval that the next outcome rules out. Holding
them back for the outcomes that are moments away lets the search space them all evenly.
"""

from collections.abc import Sequence

_JITTER_SECONDS = 0.4  # how far apart equal trials end on a busy machine
_PATIENCE = 0.1  # the share of a trial's length that a better spacing is worth
_RECENT = 32


def refill_delay(ages: Sequence[float], durations: Sequence[float], waited: float) -> float:
    """How many more seconds to hold free workers back; 0 means refill now.

    `ages` say how long each trial that still matters has run, `durations` how long the finished
    ones took, and `waited` how long workers have been held back already.
    """
    longest = 0.0
    # Trials may come in several lengths, as when bad ones stop early, so each length counts.
    for length in durations[-_RECENT:]:
        patience = max(_PATIENCE * length, min(_JITTER_SECONDS, length))
        if any(abs(length - age) <= patience for age in ages):
            longest = max(longest, patience)
    return max(0.0, longest - waited)
