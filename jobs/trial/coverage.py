"""Which patches of a manifest a test called, by the line that each prints when it runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from ksect.jobs.trial.logs import Log
from ksect.jobs.trial.report import Coverage, Tally

_MARK = "=== In patch call, orign_import: "  # the merge tool's spelling


def measure_coverage(manifest: Mapping[str, Sequence[dict[str, Any]]], log: Log) -> Coverage:
    called = _called({_call(key, patch) for key in manifest for patch in manifest[key]}, log)
    missed = {
        key: [patch for patch in patches if _call(key, patch) not in called]
        for key, patches in manifest.items()
    }
    total = sum(map(len, manifest.values()))
    return Coverage(
        targets=Tally(
            hit=sum(len(missed[key]) < len(manifest[key]) for key in manifest), total=len(manifest)
        ),
        patches=Tally(hit=total - sum(map(len, missed.values())), total=total),
        not_hit={key: patches for key, patches in missed.items() if patches},
    )


def _call(key: str, patch: Mapping[str, Any]) -> str:
    """What follows the mark when this patch runs."""
    target = key[1:-1] if key[:1] in ("'", '"') and key[-1] == key[0] else key
    return (
        f"{target}, patch_import: {patch.get('patch_import')}, "
        f"patch_name: {patch.get('patch_name')}, condition: {patch.get('condition', [])}"
    )


def _called(calls: set[str], log: Log) -> set[str]:
    called = set()
    for block in log.blocks():
        # Ranks that share a stream run their lines together, so a call may have text after it.
        for line in {piece.partition("\n")[0] for piece in block.split(_MARK)[1:]}:
            if line in calls:
                called.add(line)
            else:
                called.update(call for call in calls - called if line.startswith(call))
    return called
