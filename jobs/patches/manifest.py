"""A JSON manifest, {target: [{patch_import, patch_name, condition}, ...]}, that a build merges."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ksect.jobs.errors import KsectError
from ksect.jobs.patches.base import PatchList
from ksect.jobs.shipping.entry import short_digest
from ksect.jobs.subsets import Subset
from ksect.jobs.text import read_json

_SHAPE = '{"target": [{"patch_import": ..., "patch_name": ..., "condition": ...}]}'


class Manifest(PatchList):
    kind = "manifest"

    def __init__(self, where: str, entries: dict[str, list[dict[str, Any]]]) -> None:
        super().__init__(where, list(entries))
        self.entries = entries

    def write_subset(self, subset: Subset, folder: Path) -> Path:
        path = folder / Path(self.pinned).name
        chosen = {target: self.entries[target] for target in self.names(subset)}
        path.write_text(json.dumps(chosen, indent=4) + "\n", encoding="ascii")
        return path

    def fingerprint(self) -> dict[str, str]:
        return {
            f"patch {target}": short_digest(json.dumps(patches))
            for target, patches in self.entries.items()
        } | super().fingerprint()

    def _whole_text(self, position: int) -> str:
        target = self.ids[position]
        return json.dumps({target: self.entries[target]}, indent=4, ensure_ascii=False)

    def _abbreviated_by(self, name: str) -> list[str]:
        return [target for target in self.ids if target.strip("'\"") == name.strip("'\"")]


def load_manifest(where: str, sources: Sequence[Path]) -> Manifest:
    entries = read_json(Path(where))
    if not isinstance(entries, dict):
        raise KsectError(f"{where}: a manifest is a JSON object, {_SHAPE}")
    for target, patches in entries.items():
        if not isinstance(patches, list) or not all(isinstance(each, dict) for each in patches):
            raise KsectError(f"{where}: {target!r} must hold a list of objects, as in {_SHAPE}")
    return Manifest(where, entries)
