"""What `ksect doctor` shows."""

from collections.abc import Iterator
from pathlib import Path

from ksect.jobs.wording import byte_size
from ksect.orchestrator.config.resources import format_resources
from ksect.orchestrator.report import document as doc
from ksect.orchestrator.results import DoctorResult


def blocks(result: DoctorResult, folder: Path | None) -> Iterator[doc.Block]:
    for node in result.nodes:
        facts: list[doc.Fact] = [
            ("Resources", format_resources(node.resources)),
            ("Versions", f"Python {node.python}, Ray {node.ray}, ksect {node.ksect or 'missing'}"),
            ("Free disk", f"{byte_size(node.free_bytes)} in {node.work_dir}"),
        ]
        if node.slots is not None:
            facts.append(("Trials at once", node.slots))
        if node.problem:
            facts.append(("Problem", node.problem))
        yield doc.Heading("Node", node.name)
        yield doc.Facts(facts)
