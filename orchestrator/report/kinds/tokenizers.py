"""Two tokenizers on the same records."""

from collections.abc import Iterator
from pathlib import Path

from ksect.jobs.parity.tokenizers.model import Histogram, TokenizersResult
from ksect.jobs.wording import percent
from ksect.orchestrator.report.document import (
    Block,
    Cell,
    Chart,
    Charts,
    Facts,
    Series,
    Table,
    Verbatim,
    listing,
)


def blocks(result: TokenizersResult, folder: Path | None) -> Iterator[Block]:
    mean, std = result.difference.mean, result.difference.std
    yield Facts(
        [
            ("Records", result.records),
            ("Same ids", percent(result.same_ids)),
            ("Different", result.records_different),
            ("A minus B", f"{mean:.6g} tokens a record, standard deviation {std:.6g}"),
        ]
    )
    vocabulary = result.vocabulary
    sides: list[list[Cell]] = [
        ["A", Verbatim(result.a_name), result.a.total, result.a.mean, result.a.max, vocabulary.a],
        ["B", Verbatim(result.b_name), result.b.total, result.b.mean, result.b.max, vocabulary.b],
    ]
    yield Table("Tokens", ["", "Tokenizer", "Total", "Mean", "Max", "Vocabulary"], sides)
    a, b, difference = result.histograms.a, result.histograms.b, result.histograms.difference
    yield Charts(
        "Histograms",
        [
            _histogram("Records by length", "tokens", {"A": a, "B": b}),
            _histogram("Records by difference", "tokens, A minus B", {"records": difference}),
        ],
    )
    yield from listing(
        "Records that differ most",
        ["Line", "A", "B", "First at", "Text"],
        ([r.line, r.a, r.b, r.first_diff_pos, Verbatim(r.text)] for r in result.most_different),
        result.most_different,
    )
    groups = (
        ("Only in A", vocabulary.only_in_a, "only_in_a"),
        ("Only in B", vocabulary.only_in_b, "only_in_b"),
        ("Another id", vocabulary.different_id, "different_id"),
    )
    words: list[list[Cell]] = [
        [label, count, Verbatim("  ".join(vocabulary.examples.get(key, [])))]
        for label, count, key in groups
        if count
    ]
    if words:
        yield Table("Vocabulary", ["", "Tokens", "Examples"], words)
    yield from listing(
        "Special tokens that differ",
        ["Role", "A", "Id", "B", "Id"],
        ([t.name, _token(t.a), t.a_id, _token(t.b), t.b_id] for t in result.special_tokens),
        result.special_tokens,
    )


def _token(text: str | None) -> Cell:
    return None if text is None else Verbatim(text)


def _histogram(title: str, x_label: str, sides: dict[str, Histogram]) -> Chart:
    bins = next(iter(sides.values()))
    xs = range(bins.start, bins.start + bins.width * len(bins.counts), bins.width)
    series = [Series(name, histogram.counts) for name, histogram in sides.items()]
    return Chart(title, x_label, xs, series, bar_width=bins.width)
