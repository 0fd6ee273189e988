"""What `ksect doctor` shows."""

from collections.abc import Iterator
from pathlib import Path

from ksect.jobs.wording import byte_size
from ksect.orchestrator.config.resources import format_resources
from ksect.orchestrator.report.document import Block, Cell, Facts, Heading
from ksect.orchestrator.results import DoctorResult


def blocks(result: DoctorResult, folder: Path | None) -> Iterator[Block]:
    for node in result.nodes:
        facts: list[tuple[str, Cell]] = [
            ("Resources", format_resources(node.resources)),
            ("Versions", f"Python {node.python}, Ray {node.ray}, ksect {node.ksect or 'missing'}"),
            ("Free disk", f"{byte_size(node.free_bytes)} in {node.work_dir}"),
        ]
        if node.slots is not None:
            facts.append(("Trials at once", node.slots))
        if node.problem:
            facts.append(("Problem", node.problem))
        yield Heading("Node", node.name)
        yield Facts(facts)
