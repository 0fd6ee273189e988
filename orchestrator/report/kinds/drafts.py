"""Two arms of a speculative decoder."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from ksect.jobs.parity.drafts.model import DraftsResult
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


def blocks(result: DraftsResult, folder: Path | None) -> Iterator[Block]:
    facts: list[tuple[str, Cell]] = [
        ("File a", Verbatim(result.a)),
        ("File b", Verbatim(result.b)),
        ("Rounds", result.rounds),
    ]
    if result.first_different_rounds:
        facts.append(("First that differ", ", ".join(map(str, result.first_different_rounds))))
    yield Facts(facts)

    windows = {"A": result.A, "B": result.B}
    totals: list[list[Cell]] = [
        [name, window.blocks, window.blocks_different, window.block_equal]
        for name, window in windows.items()
    ]
    yield Table("Blocks", ["Window", "Blocks", "Different", "Share equal"], totals)

    columns: dict[str, list[int] | list[float]] = {}
    for name, window in windows.items():
        columns[f"{name}: first differ here"] = window.first_diff_pos
        columns[f"{name}: share equal"] = result.position_equal.get(name, [])
    positions = [[index, *row] for index, row in enumerate(zip_longest(*columns.values()))]
    yield from listing("Positions in a block", ["Position", *columns], positions, positions)
    charts = [
        Chart(
            f"Window {name}",
            "position",
            range(len(window.first_diff_pos)),
            [Series("blocks", window.first_diff_pos)],
            bar_width=1,
        )
        for name, window in windows.items()
        if window.blocks_different
    ]
    if charts:
        yield Charts("Where blocks first differ", charts)

    stages = result.routing_rows_same_expert_set
    routing = ([stage, percent(share)] for stage, share in stages.items())
    yield from listing("Routing stages", ["Stage", "Rows with the same experts"], routing, stages)
