"""One bisection: a line of growing subsets, and the stretch of it that is still in doubt."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise

from ksect.jobs.subsets import Subset, first_of, positions_view, prefix, span
from ksect.orchestrator.search.exact.evidence import Evidence, Seen, first_hole

# Between two prefixes that both say nothing, a few samples must do: trying every one could take
# thousands of trials. A stretch of fewer than 32 patches is still tried in full.
_SAMPLES_AMONG_SKIPS = 16
_SAMPLES_AMONG_CRASHES = 4


class Line:
    """The subsets `base` plus the `members` before some position, which is called a cut."""

    def __init__(self, members: Subset, base: Subset) -> None:
        self.members = members
        self.base = base
        self.end = members.bit_length()
        self.marks: dict[int, Seen] = {}  # by cut, which always follows a member or is 0
        self._first_hole = first_hole(members | base)
        self._read = 0

    def at(self, cut: int) -> Subset:
        return self.members & prefix(cut) | self.base

    def cut_of(self, subset: Subset) -> int:
        return (subset & ~self.base if self.base else subset).bit_length()

    def catch_up(self, evidence: Evidence) -> None:
        for seen in evidence.seen[self._read :]:
            if self._holds(seen):
                self.marks[self.cut_of(seen.subset)] = seen
        self._read = len(evidence.seen)

    def _holds(self, seen: Seen) -> bool:
        # The first hole settles most cases without a pass over a long bit set.
        if seen.first_hole == seen.subset.bit_length():
            return self.base.bit_length() <= seen.first_hole <= self._first_hole
        if not self.base and seen.first_hole != self._first_hole:
            return False
        if seen.subset & self.base != self.base:
            return False
        return seen.subset == self.at(self.cut_of(seen.subset))

    def last_good(self) -> int:
        return max((cut for cut, seen in self.marks.items() if seen.good), default=0)

    def stretch_to(self, failure: Seen | None) -> "Stretch":
        """Where the line turns from good to that failure, or with None to any, for the last time.

        Counting from the last good cut passes over whatever a later patch repairs.
        """
        low = self.last_good()
        failing = (
            cut
            for cut, seen in self.marks.items()
            if cut > low and seen.fails_like(failure or seen)
        )
        return Stretch(self, low, min(failing, default=self.end))


class Stretch:
    """The members between two cuts, one of which turns the line.

    Whatever was tried between the two is an obstacle: it shows neither what `low` does nor what
    `high` does.
    """

    def __init__(self, line: Line, low: int, high: int, among: Subset = -1) -> None:
        self.line = line
        self.low = low
        self.high = high
        self.patches = line.members & span(low, high) & among
        self.size = self.patches.bit_count()
        self.obstacles = sorted(cut for cut in line.marks if low < cut < high)

    @property
    def first(self) -> int:
        return first_of(self.patches)

    @property
    def last(self) -> int:
        return self.patches.bit_length() - 1

    def narrowed(self, among: Subset) -> "Stretch":
        """Follow a hint at where the turn is, unless the line has shown it to be of no use."""
        if self.obstacles or self.patches & among in (0, self.patches):
            return self
        return Stretch(self.line, self.low, self.high, among)

    @cached_property
    def gaps(self) -> list[tuple[int, int]]:
        """The parts worth dividing, as ranges of indexes into the patches."""
        gaps = []
        for before, after in pairwise([self.low, *self.obstacles, self.high]):
            start, stop = self._index(before), self._index(after)
            widest_left_alone = 1
            if self.low < before and after < self.high:
                crashes = self.line.marks[before].bad and self.line.marks[after].bad
                samples = _SAMPLES_AMONG_CRASHES if crashes else _SAMPLES_AMONG_SKIPS
                widest_left_alone = max(1, self.size // samples)
            if stop - start > widest_left_alone:
                gaps.append((start, stop))
        return gaps

    def divider(self, subset: Subset) -> int | None:
        """The index at which a trial of `subset` would divide a gap, if it would."""
        index = self._index(self.line.cut_of(subset))
        return index if any(start < index < stop for start, stop in self.gaps) else None

    def widths(self, dividers: Iterable[int]) -> list[int]:
        return [stop - start for start, stop in self._divided(dividers)]

    def probes(self, count: int, dividers: Iterable[int]) -> list[Subset]:
        """Space `count` probes among the running ones so that the widest part is narrowest."""
        parts = [(float(start - stop), 1, start, stop) for start, stop in self._divided(dividers)]
        heapq.heapify(parts)
        for _ in range(count):
            _, pieces, start, stop = parts[0]
            heapq.heapreplace(parts, ((start - stop) / (pieces + 1), pieces + 1, start, stop))
        indexes = [
            start + (stop - start) * piece // pieces
            for _, pieces, start, stop in parts
            for piece in range(1, pieces)
        ]
        indexes.sort(key=lambda index: abs(2 * index - self.size))  # the middle says most
        return [self.line.at(self.positions[index - 1] + 1) for index in indexes]

    @cached_property
    def positions(self) -> Sequence[int]:
        return positions_view(self.patches)

    def _index(self, cut: int) -> int:
        return bisect_left(self.positions, cut)

    def _divided(self, dividers: Iterable[int]) -> list[tuple[int, int]]:
        inner = sorted(dividers)
        return [
            part
            for start, stop in self.gaps
            for part in pairwise([start, *(i for i in inner if start < i < stop), stop])
        ]
