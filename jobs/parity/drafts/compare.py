"""Compare the drafts of two arms of a speculative decoder, replayed on the same captures."""

from collections import Counter
from itertools import zip_longest
from pathlib import Path

from ksect.jobs.errors import KsectError
from ksect.jobs.parity.drafts.model import DraftOptions, DraftsResult, Window
from ksect.jobs.parity.drafts.rounds import WINDOWS, Round, Rows, read_rounds
from ksect.jobs.parity.mapper import Mapper, in_process

_MOST_ROUNDS_SHOWN = 10


class _WindowCounts:
    """One window, over all rounds."""

    def __init__(self) -> None:
        self.lengths: Counter[int] = Counter()  # of the longer block of each pair
        self.first_differences: Counter[int] = Counter()  # by position
        self.differences: Counter[int] = Counter()
        self.uneven = 0

    def add(self, a: Rows, b: Rows) -> None:
        if a == b:
            self.lengths.update(map(len, a))
            return
        for ours, theirs in zip(a, b, strict=True):
            self.lengths[max(len(ours), len(theirs))] += 1
            if ours != theirs:
                positions = [at for at, (x, y) in enumerate(zip_longest(ours, theirs)) if x != y]
                self.first_differences[positions[0]] += 1
                for position in positions:
                    self.differences[position] += 1
                self.uneven += len(ours) != len(theirs)

    def window(self) -> Window:
        blocks, different = self.lengths.total(), self.first_differences.total()
        return Window(
            blocks=blocks,
            block_equal=_share(blocks - different, blocks),
            first_diff_pos=[
                self.first_differences[at] for at in range(max(self.lengths, default=0))
            ],
            blocks_different=different,
        )

    def position_equal(self) -> list[float]:
        """Among the blocks that reach each position."""
        shares, reaching = [], self.lengths.total()
        for position in range(max(self.lengths, default=0)):
            reaching -= self.lengths[position]
            shares.append(round((reaching - self.differences[position]) / reaching, 4))
        return shares


def compare(a: Path, b: Path, options: DraftOptions, mapper: Mapper = in_process) -> DraftsResult:
    """Nearly all the time goes into unpickling, which cannot be split, so `mapper` is idle."""
    pairs = _paired_rounds(a, b)
    counters = {name: _WindowCounts() for name in WINDOWS}
    for ours, theirs in pairs:
        for name, counter in counters.items():
            counter.add(ours.windows[name], theirs.windows[name])
    windows = {name: counter.window() for name, counter in counters.items()}
    different = [ours.number for ours, theirs in pairs if ours.windows != theirs.windows]
    passes = all(
        (window.blocks - window.blocks_different) / window.blocks >= options.min_agreement
        for window in windows.values()
        if window.blocks
    )
    return DraftsResult(
        status="pass" if passes else "fail",
        detail=_detail(windows, different, passes, options),
        notes=[
            f"In window {name}, {counter.uneven:,} blocks differ in length, and count as different."
            for name, counter in counters.items()
            if counter.uneven
        ],
        a=a.name,
        b=b.name,
        rounds=len(pairs),
        A=windows["A"],
        B=windows["B"],
        routing_rows_same_expert_set=_routing(pairs),
        position_equal={name: counter.position_equal() for name, counter in counters.items()},
        first_different_rounds=different[:_MOST_ROUNDS_SHOWN],
    )


def validate(path: Path, options: DraftOptions) -> None:
    read_rounds(path)


def _paired_rounds(a: Path, b: Path) -> list[tuple[Round, Round]]:
    ours, theirs = (sorted(read_rounds(path), key=lambda one: one.number) for path in (a, b))
    in_a, in_b = (Counter(one.number for one in rounds) for rounds in (ours, theirs))
    if in_a != in_b:
        number = min((in_a - in_b) + (in_b - in_a))
        raise KsectError(
            f"{a} and {b} hold different rounds ({len(ours):,} and {len(theirs):,}): "
            f"round {number} has {in_a[number]} record(s) in one and {in_b[number]} in the other"
        )
    pairs = list(zip(ours, theirs, strict=True))
    for x, y in pairs:
        for (what, size), (_, other) in zip(_sizes(x), _sizes(y), strict=False):
            if size != other:
                raise KsectError(
                    f"round {x.number} has {size} {what} in {a} but {other} in {b}; "
                    "both arms must replay the same captures"
                )
    return pairs


def _sizes(one: Round) -> list[tuple[str, int]]:
    return [
        *((f"blocks of window {name}", len(blocks)) for name, blocks in one.windows.items()),
        ("stages of experts", len(one.stages)),
        *((f"rows of stage {stage}", len(rows)) for stage, rows in enumerate(one.stages)),
    ]


def _routing(pairs: list[tuple[Round, Round]]) -> dict[str, float | None]:
    rows: Counter[int] = Counter()
    same: Counter[int] = Counter()
    for ours, theirs in pairs:
        for stage, (a, b) in enumerate(zip(ours.stages, theirs.stages, strict=True)):
            rows[stage] += len(a)
            same[stage] += sum(x == y or sorted(x) == sorted(y) for x, y in zip(a, b, strict=True))
    return {f"stage{stage}": _share(same[stage], rows[stage]) for stage in rows}


def _share(part: int, whole: int) -> float | None:
    return round(part / whole, 4) if whole else None


def _detail(
    windows: dict[str, Window], different: list[int], passes: bool, options: DraftOptions
) -> str:
    if not different:
        return f"All {sum(window.blocks for window in windows.values()):,} blocks are equal."
    counts = " and ".join(
        f"{window.blocks_different:,} of {window.blocks:,} in window {name}"
        for name, window in windows.items()
    )
    verdict = "reaches" if passes else "is below"
    return (
        f"Blocks differ, first in round {different[0]}: {counts}; "
        f"agreement {verdict} the minimum of {options.min_agreement}."
    )
