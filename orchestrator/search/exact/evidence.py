"""The outcomes so far, one entry for each subset that was tried."""

import re
from dataclasses import dataclass
from enum import IntEnum

from ksect.jobs.subsets import Subset
from ksect.jobs.verdict import LACKING, UNFINISHED, Failure, Verdict
from ksect.orchestrator.search.protocol import Outcome

# How code fails when something that it uses is not there.
_SOMETHING_MISSING = re.compile(
    r"\b(?:(?:Import|ModuleNotFound|Name|Attribute|FileNotFound|Key|Type)Error|exit 127)\b"
    f"|{LACKING}"
)


class Reach(IntEnum):
    """How far a trial got. One that got further was seen not to break in the earlier ways."""

    APPLY = 0
    BUILD = 1
    DECLINED = 2
    MISSING = 3
    CRASH = 4
    MISMATCH = 5
    PASS = 6


_REACH: dict[Failure | None, Reach] = {
    "apply": Reach.APPLY,
    "build": Reach.BUILD,
    "declined": Reach.DECLINED,
    "mismatch": Reach.MISMATCH,
}


@dataclass(eq=False)
class Seen:
    subset: Subset
    verdict: Verdict
    failure: Failure | None
    signature: str | None  # None once it has varied, as when ranks race to crash
    reach: Reach
    first_hole: int
    times: int = 1

    @property
    def good(self) -> bool:
        return self.verdict == "good"

    @property
    def bad(self) -> bool:
        return self.verdict == "bad"

    def fails_like(self, other: "Seen") -> bool:
        return (
            self.bad
            and self.failure == other.failure
            and (self.signature == other.signature or None in (self.signature, other.signature))
        )


class Evidence:
    def __init__(self) -> None:
        self.seen: list[Seen] = []
        self.contradiction: tuple[Seen, Outcome] | None = None
        # Two hints at where to look. They choose probes and never prove anything.
        self.cleared: Subset = 0  # the patches that were part of a good subset
        self.leads: list[Seen] = []  # the bad subsets that hold no smaller one of their kind
        # Keyed by length, since hashing a long bit set is slow and prefixes collide.
        self._by_length: dict[int, list[Seen]] = {}

    def of(self, subset: Subset) -> Seen | None:
        for seen in self._by_length.get(subset.bit_length(), ()):
            if seen.subset == subset:
                return seen
        return None

    def times(self, subset: Subset) -> int:
        seen = self.of(subset)
        return seen.times if seen else 0

    def record(self, outcome: Outcome) -> None:
        seen = self.of(outcome.subset)
        if seen is None:
            self._add(outcome)
        elif _contradicts(seen, outcome):
            self.contradiction = self.contradiction or (seen, outcome)
        else:
            seen.times += 1
            if seen.signature != outcome.signature:
                seen.signature = None

    def _add(self, outcome: Outcome) -> None:
        subset, hole = outcome.subset, first_hole(outcome.subset)
        seen = Seen(
            subset, outcome.verdict, outcome.failure, outcome.signature, reach_of(outcome), hole
        )
        self.seen.append(seen)
        self._by_length.setdefault(subset.bit_length(), []).append(seen)
        if seen.good:
            self.cleared |= subset
        elif seen.bad and not any(_implies(lead, seen) for lead in self.leads):
            self.leads = [lead for lead in self.leads if not _implies(seen, lead)] + [seen]


def first_hole(subset: Subset) -> int:
    """The first position that is not in `subset`."""
    return (subset ^ (subset + 1)).bit_length() - 1


def reach_of(outcome: Outcome) -> Reach:
    if outcome.verdict == "good":
        return Reach.PASS
    # A launcher may hide a crash's exit status, and then only the missing output shows it.
    if outcome.failure == "exit" or outcome.signature.startswith(UNFINISHED):
        return Reach.MISSING if _SOMETHING_MISSING.search(outcome.signature) else Reach.CRASH
    return _REACH.get(outcome.failure, Reach.CRASH if outcome.verdict == "bad" else Reach.BUILD)


def _contradicts(seen: Seen, outcome: Outcome) -> bool:
    if not seen.subset:  # a baseline that fails in two ways still just fails
        return seen.good != (outcome.verdict == "good")
    return seen.verdict != outcome.verdict or (seen.bad and seen.failure != outcome.failure)


def _implies(small: Seen, large: Seen) -> bool:
    return small.fails_like(large) and small.subset & large.subset == small.subset
