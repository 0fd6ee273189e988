"""Two tokenizers on the same records."""

from collections.abc import Iterator

from ksect.jobs.parity.tokenizers.model import Histogram, TokenizersResult
from ksect.jobs.wording import percent
from ksect.orchestrator.report import document as doc


def blocks(result: TokenizersResult) -> Iterator[doc.Block]:
    mean, std = result.difference.mean, result.difference.std
    yield doc.Facts(
        [
            ("Records", result.records),
            ("Same ids", percent(result.same_ids)),
            ("Different", result.records_different),
            ("A minus B", f"{mean:.6g} tokens a record, standard deviation {std:.6g}"),
        ]
    )
    a, b, vocabulary = result.a, result.b, result.vocabulary
    sides = [
        ("A", doc.Verbatim(result.a_name), a.total, a.mean, a.max, vocabulary.a),
        ("B", doc.Verbatim(result.b_name), b.total, b.mean, b.max, vocabulary.b),
    ]
    yield doc.Table("Tokens", ["", "Tokenizer", "Total", "Mean", "Max", "Vocabulary"], sides)

    bins = result.histograms
    lengths = _histogram("Records by length", "tokens", {"A": bins.a, "B": bins.b})
    gaps = _histogram("Records by difference", "tokens, A minus B", {"records": bins.difference})
    yield doc.Charts("Histograms", [lengths, gaps])

    worst, columns = result.most_different, ["Line", "A", "B", "First at", "Text"]
    records = ((r.line, r.a, r.b, r.first_diff_pos, doc.Verbatim(r.text)) for r in worst)
    yield from doc.listing("Records that differ most", columns, records, worst)
    groups = (
        ("Only in A", vocabulary.only_in_a, "only_in_a"),
        ("Only in B", vocabulary.only_in_b, "only_in_b"),
        ("Another id", vocabulary.different_id, "different_id"),
    )
    words = [
        (label, count, doc.Verbatim("  ".join(vocabulary.examples.get(key, []))))
        for label, count, key in groups
        if count
    ]
    if words:
        yield doc.Table("Vocabulary", ["", "Tokens", "Examples"], words)
    special, columns = result.special_tokens, ["Role", "A", "Id", "B", "Id"]
    tokens = ((t.name, _token(t.a), t.a_id, _token(t.b), t.b_id) for t in special)
    yield from doc.listing("Special tokens that differ", columns, tokens, special)


def _token(text: str | None) -> doc.Cell:
    return None if text is None else doc.Verbatim(text)


def _histogram(title: str, x_label: str, sides: dict[str, Histogram]) -> doc.Chart:
    bins = next(iter(sides.values()))
    xs = range(bins.start, bins.start + bins.width * len(bins.counts), bins.width)
    series = [doc.Series(name, histogram.counts) for name, histogram in sides.items()]
    return doc.Chart(title, x_label, xs, series, bar_width=bins.width)
