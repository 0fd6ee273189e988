"""Two arms of a speculative decoder."""

from collections.abc import Iterator
from itertools import zip_longest

from ksect.jobs.parity.drafts.model import DraftsResult, Window
from ksect.jobs.wording import percent
from ksect.orchestrator.report import document as doc


def blocks(result: DraftsResult) -> Iterator[doc.Block]:
    facts: list[doc.Fact] = [
        ("File a", doc.Verbatim(result.a)),
        ("File b", doc.Verbatim(result.b)),
        ("Rounds", result.rounds),
    ]
    if result.first_different_rounds:
        facts.append(("First that differ", ", ".join(map(str, result.first_different_rounds))))
    yield doc.Facts(facts)

    windows = {"A": result.A, "B": result.B}
    totals = [(name, w.blocks, w.blocks_different, w.block_equal) for name, w in windows.items()]
    yield doc.Table("Blocks", ["Window", "Blocks", "Different", "Share equal"], totals)

    columns: dict[str, list[int] | list[float]] = {}
    for name, window in windows.items():
        columns[f"{name}: first differ here"] = window.first_diff_pos
        columns[f"{name}: share equal"] = result.position_equal.get(name, [])
    positions = [[index, *row] for index, row in enumerate(zip_longest(*columns.values()))]
    yield from doc.listing("Positions in a block", ["Position", *columns], positions, positions)
    charts = [_first_differences(name, w) for name, w in windows.items() if w.blocks_different]
    if charts:
        yield doc.Charts("Where blocks first differ", charts)

    stages = result.routing_rows_same_expert_set
    rows = ([stage, percent(share)] for stage, share in stages.items())
    yield from doc.listing("Routing stages", ["Stage", "Rows with the same experts"], rows, stages)


def _first_differences(name: str, window: Window) -> doc.Chart:
    positions = range(len(window.first_diff_pos))
    series = doc.Series("blocks", window.first_diff_pos)
    return doc.Chart(f"Window {name}", "position", positions, [series], bar_width=1)
