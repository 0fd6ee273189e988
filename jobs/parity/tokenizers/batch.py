"""Compare one batch of records. Counts are whole numbers, so any batching sums to the same."""

import heapq
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import zip_longest
from operator import sub
from typing import NamedTuple

from ksect.jobs.parity.tokenizers.encoder import Source, encode_all, load
from ksect.jobs.parity.tokenizers.model import DifferentRecord

_MOST_RECORDS_SHOWN = 10
_TEXT_SHOWN = 120


class Batch(NamedTuple):
    a: Source
    b: Source
    lines: list[int]
    texts: list[str]


@dataclass
class BatchCounts:
    # Records, by their number of tokens.
    a: Counter[int] = field(default_factory=Counter)
    b: Counter[int] = field(default_factory=Counter)
    difference: Counter[int] = field(default_factory=Counter)
    different: int = 0
    first_different_line: int | None = None
    most_different: list[DifferentRecord] = field(default_factory=list)

    def add(self, later: "BatchCounts") -> None:
        self.a += later.a
        self.b += later.b
        self.difference += later.difference
        self.different += later.different
        self.first_different_line = self.first_different_line or later.first_different_line
        self.most_different = heapq.nlargest(
            _MOST_RECORDS_SHOWN,
            self.most_different + later.most_different,
            key=lambda record: abs(record.a - record.b),
        )


def compare_batch(batch: Batch) -> BatchCounts:
    for source in (batch.a, batch.b):
        load(source)  # not in the threads: the lazy imports of transformers would race
    # While one thread turns its encodings into lists, the other's keep the cores busy in Rust.
    with ThreadPoolExecutor(2) as threads:
        a, b = threads.map(encode_all, (batch.a, batch.b), (batch.texts, batch.texts))
    differences = list(map(sub, map(len, a), map(len, b)))
    different = [index for index in range(len(a)) if a[index] != b[index]]
    worst = heapq.nlargest(_MOST_RECORDS_SHOWN, different, key=lambda at: abs(differences[at]))
    return BatchCounts(
        a=Counter(map(len, a)),
        b=Counter(map(len, b)),
        difference=Counter(differences),
        different=len(different),
        first_different_line=batch.lines[different[0]] if different else None,
        most_different=[
            DifferentRecord(
                line=batch.lines[index],
                a=len(a[index]),
                b=len(b[index]),
                first_diff_pos=_first_difference(a[index], b[index]),
                text=batch.texts[index][:_TEXT_SHOWN],
            )
            for index in worst
        ],
    )


def _first_difference(a: list[int], b: list[int]) -> int:
    return next(position for position, (x, y) in enumerate(zip_longest(a, b)) if x != y)
